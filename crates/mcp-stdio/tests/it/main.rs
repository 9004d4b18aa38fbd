//! Child process tests, with shell scripts as servers.
#![cfg(unix)]

mod limits;
mod parent_process;

use std::time::Duration;

use mcp_core::{
    CloseMode, Connect, ConnectOptions, Outcome, Payload, Request, Transport, TransportError,
    TransportErrorKind,
};
use mcp_stdio::Stdio;
use nix::unistd::Pid;

fn shell_server(script: &str) -> Stdio {
    Stdio::new("sh").args(["-c", script]).shutdown_grace(Duration::from_millis(50))
}

/// Returns a shell command that responds to the first request with the string `text`.
fn response_script(text: &str) -> String {
    format!(r#"read line; printf '{{"id":1,"result":{{"text":"%s"}}}}\n' "{text}""#)
}

async fn send_ping(transport: &dyn Transport) -> Result<String, TransportError> {
    Ok(transport
        .call(Request::new(1, "ping", Payload::default()))
        .outcome()
        .await?
        .unwrap()
        .get("text")
        .unwrap())
}

async fn start_and_ping(server: &Stdio) -> Result<String, TransportError> {
    send_ping(&*server.connect(ConnectOptions::default()).await?).await
}

/// Waits up to 30 s until `pid` has exited or is a zombie, and panics otherwise.
async fn assert_process_exits(pid: &str) {
    for _ in 0..3000 {
        let is_zombie = std::fs::read_to_string(format!("/proc/{pid}/stat"))
            .is_ok_and(|stat| stat.contains(") Z "));
        if is_zombie || nix::sys::signal::kill(Pid::from_raw(pid.parse().unwrap()), None).is_err() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("process {pid} is still running");
}

#[tokio::test]
async fn exit_error_includes_status_and_redacted_stderr() {
    let server = shell_server(r#"echo "DEMO_KEY is unset; got $OTHER and $2" >&2; exit 3"#)
        .args(["sh", "--api-key", "arg-secret"])
        .env("OTHER", "env-secret");
    let error = start_and_ping(&server).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "`sh` exited with code 3: DEMO_KEY is unset; got [redacted] and [redacted]"
    );
    assert!(!format!("{server:?}").contains("secret"));
}

#[tokio::test]
async fn child_exit_is_detected_while_grandchild_holds_pipes() {
    let error =
        start_and_ping(&shell_server("read line; sleep 999 & kill -9 $$")).await.unwrap_err();
    assert!(error.to_string().contains("SIGKILL"), "{error}");
    assert_eq!(error.outcome(), Outcome::Unknown);
}

#[tokio::test]
async fn spawn_error_names_cause_and_omits_arguments() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("server.py"), "").unwrap();
    for (server, expected) in [
        (
            Stdio::new("no-such-server").env("PATH", "/a:/b"),
            "`no-such-server` was not found; install it or give its full path (searched PATH: /a:/b)",
        ),
        (Stdio::new("npx --key secret"), "pass only the program"),
        (Stdio::new("./server.py").current_dir(directory.path()), "is not executable"),
        (
            Stdio::new("sh").current_dir("/no/such/directory"),
            "the working directory `/no/such/directory` does not exist",
        ),
    ] {
        let error = start_and_ping(&server).await.unwrap_err();
        assert!(
            error.to_string().contains(expected) && !error.to_string().contains("secret"),
            "{error}"
        );
        assert_eq!(error.kind(), TransportErrorKind::Config);
    }
}

#[tokio::test]
async fn child_environment_has_only_configured_and_allowlisted_variables() {
    // Cargo sets this variable for the test.
    let server = shell_server(&response_script("$MODE ${PATH:+path} ${CARGO_PKG_NAME:-withheld}"))
        .env("MODE", "x");
    assert_eq!(start_and_ping(&server).await.unwrap(), "x path withheld");
    assert_eq!(start_and_ping(&server.inherit_env(true)).await.unwrap(), "x path mcp-stdio");
}

#[tokio::test]
async fn large_stderr_output_does_not_block_and_is_truncated() {
    let server = shell_server(&format!(
        "head -c 1048576 /dev/zero | tr '\\0' x >&2; echo noise; {}",
        response_script("done")
    ));
    assert_eq!(start_and_ping(&server).await.unwrap(), "done");
    assert!(server.stderr_tail().len() < 10_000);
}

#[tokio::test]
async fn unterminated_line_fails_at_max_message_size() {
    let mut options = ConnectOptions::default();
    options.max_message_size = 1 << 20;
    let transport = shell_server("cat /dev/zero").connect(options).await.unwrap();
    assert!(send_ping(&*transport).await.unwrap_err().to_string().contains("limit of 1 MiB"));
}

#[tokio::test]
async fn close_or_drop_kills_process_tree_that_ignores_sigterm() {
    for close in [true, false] {
        let server =
            shell_server(&format!("trap '' TERM; sleep 999 & {}; wait", response_script("$$ $!")));
        let transport = server.connect(ConnectOptions::default()).await.unwrap();
        let pids = send_ping(&*transport).await.unwrap();
        if close {
            transport.close(CloseMode::EndSession).await.unwrap();
            assert_eq!(send_ping(&*transport).await.unwrap_err().outcome(), Outcome::NotRun);
        } else {
            drop(transport);
        }
        for pid in pids.split(' ') {
            assert_process_exits(pid).await;
        }
    }
}

#[tokio::test]
async fn child_receives_eof_before_any_signal() {
    let directory = tempfile::tempdir().unwrap();
    let server = shell_server("cat > /dev/null; touch clean-exit")
        .current_dir(directory.path())
        .shutdown_grace(Duration::from_secs(60));
    server
        .connect(ConnectOptions::default())
        .await
        .unwrap()
        .close(CloseMode::EndSession)
        .await
        .unwrap();
    assert!(directory.path().join("clean-exit").exists());
}

#[test]
fn runtime_shutdown_kills_child_processes() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (pid, _transport) = runtime().block_on(async {
        let transport = shell_server(&format!("sleep 999 & {}; wait", response_script("$!")))
            .connect(ConnectOptions::default())
            .await
            .unwrap();
        (send_ping(&*transport).await.unwrap(), transport)
    });
    runtime().block_on(assert_process_exits(&pid));
}

#[tokio::test]
async fn or_connect_falls_back_when_command_is_missing() {
    let missing = |name: &str| Stdio::new(format!("no-such-{name}"));
    for server in [
        Box::new(missing("first").or_connect(shell_server(&response_script("it"))))
            as Box<dyn Connect>,
        Box::new(
            shell_server(&response_script("it"))
                .or_connect(shell_server(&response_script("the other"))),
        ),
    ] {
        let transport = server.connect(ConnectOptions::default()).await.unwrap();
        assert_eq!(send_ping(&*transport).await.unwrap(), "it");
    }
    let both_missing = missing("first").or_connect(missing("second"));
    let error = both_missing.connect(ConnectOptions::default()).await.err().unwrap().to_string();
    assert!(error.contains("no-such-first") && error.contains("no-such-second"), "{error}");
}
