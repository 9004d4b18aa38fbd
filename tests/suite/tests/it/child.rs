//! Spawning, monitoring and terminating a child process.

use mcp_client::{Client, Outcome};
use mcp_stdio::Stdio;

use crate::helpers::*;
use crate::mock::{MockConfig, MockServer, TransportKind, for_each_config};

fn is_child(config: MockConfig) -> bool {
    config.transport == TransportKind::Child
}

#[tokio::test]
async fn large_stderr_output_neither_blocks_nor_fails_calls() {
    for_each_config(is_child, async |server| {
        server.on("started", |reply| reply.stderr(vec![b'x'; 1 << 20]));
        server.on("tools/call", |reply| {
            reply.stderr(b"ERROR \xff\xfe\n".repeat(100_000)).default_response()
        });
        assert_calls_succeed(&server.connect().await).await;
    })
    .await;
}

#[tokio::test]
async fn exit_at_startup_reports_the_exit_code_and_stderr_tail() {
    for trigger in ["started", "*"] {
        for_each_config(is_child, async |server| {
            server.on(trigger, |reply| {
                reply.stderr(vec![b'x'; 1_000_000]).stderr("DEMO_KEY is unset\n").exit(3)
            });
            let expected = ["scripted-child", "code 3", "DEMO_KEY is unset"];
            let error = assert_error_contains(server.try_connect().await, &expected);
            assert!(
                error.to_string().len() < 10_000,
                "the error must hold only the tail of stderr"
            );
            assert!(server.count_requests("started") <= 3);
        })
        .await;
    }
}

#[tokio::test]
async fn crash_fails_pending_calls_and_the_next_call_respawns() {
    for_each_config(is_child, async |server| {
        let client = server.connect().await;
        server.on("tools/call", |reply| match reply.nth {
            1 | 2 => reply.hang(),
            3 => reply.raw(r#"{"jsonrpc":"2.0","id":"#).stderr("out of memory\n").exit(7),
            _ => reply.default_response(),
        });
        let (a, b, c) = tokio::join!(add_row(&client), add_row(&client), add_row(&client));
        for result in [a, b, c] {
            let error = assert_error_contains(result, &["code 7", "out of memory"]);
            assert_eq!(error.outcome(), Outcome::Unknown);
        }
        assert_calls_succeed(&client).await;
        assert_eq!(server.count_requests("started"), 2);
    })
    .await;
}

#[tokio::test]
async fn crash_loop_is_respawned_with_backoff() {
    for_each_config(is_child, async |server| {
        let client = server.connect().await;
        server.on("*", |reply| reply.exit(1));
        let calls = async {
            for _ in 0..200 {
                add_row(&client).await.unwrap_err();
            }
        };
        let _ = tokio::time::timeout(secs(1), calls).await;
        assert!(
            server.count_requests("started") < 12,
            "{} starts",
            server.count_requests("started")
        );
    })
    .await;
}

#[tokio::test]
async fn child_inherits_only_allowlisted_and_configured_variables() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Child)).await;
    let _client = Client::connect(server.command().env("MODE", "x")).await.unwrap();
    let started = server.wait_for_request("started", 1).await.message;
    let has_variable = |name: &str| {
        let names = started["env"].as_array().unwrap();
        names.iter().any(|variable| variable.as_str().unwrap().eq_ignore_ascii_case(name))
    };
    assert_eq!(started["mode"], "x");
    assert!(has_variable("PATH"));
    assert_eq!(has_variable("HOME"), std::env::var_os("HOME").is_some());
    assert!(std::env::var_os("CARGO_PKG_NAME").is_some() && !has_variable("CARGO_PKG_NAME"));
}

#[tokio::test]
async fn missing_command_error_names_the_search_path() {
    let command = Stdio::new("no-such-server").env("PATH", "/opt/nowhere");
    let error =
        assert_error_contains(Client::connect(command).await, &["no-such-server", "/opt/nowhere"]);
    assert_eq!(error.outcome(), Outcome::NotRun);
}

#[tokio::test]
async fn missing_working_directory_error_names_the_directory() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Child)).await;
    let command = server.command().current_dir("/no/such/directory");
    assert_error_contains(Client::connect(command).await, &["/no/such/directory"]);
}

/// On Windows the launcher is `launcher.cmd`, like `npx.cmd`.
#[tokio::test]
async fn launcher_is_resolved_in_a_path_directory_with_a_space() {
    let server = MockServer::start(MockConfig::legacy(TransportKind::Child)).await;
    let directory = tempfile::Builder::new().prefix("Program Files é").tempdir().unwrap();
    let child = env!("CARGO_BIN_EXE_scripted-child");
    #[cfg(unix)]
    std::os::unix::fs::symlink(child, directory.path().join("launcher")).unwrap();
    #[cfg(windows)]
    std::fs::write(directory.path().join("launcher.cmd"), format!("@\"{child}\" %*\r\n")).unwrap();
    let arguments = [&server.address().to_string(), "two words", "a&b"];
    let command = Stdio::new("launcher").args(arguments).env("PATH", directory.path());
    assert_calls_succeed(&Client::connect(command).await.unwrap()).await;
    assert_eq!(
        server.find_requests("started")[0].message["args"],
        serde_json::json!(["two words", "a&b"])
    );
}

#[tokio::test]
async fn close_sends_eof_before_killing_the_child() {
    for_each_config(is_child, async |server| {
        server.connect().await.close().await.unwrap();
        assert_eq!(server.count_requests("eof"), 1);
    })
    .await;
}

#[cfg(unix)]
#[tokio::test]
async fn connect_fails_when_a_running_child_closes_stdout() {
    let command =
        Stdio::new("sh").args(["-c", "exec >&-; exec sleep 120"]).shutdown_grace(millis(50));
    let connecting = tokio::time::timeout(secs(30), Client::connect(command));
    assert_error_contains(connecting.await.unwrap(), &["closed"]);
}

#[cfg(unix)]
mod lifetime {
    use std::path::Path;
    use std::process::Command;

    use super::*;

    /// Runs the server under a shell, with a helper process. All three ignore SIGTERM.
    fn build_sigterm_ignoring_command(server: &MockServer, pid_file: &Path) -> Stdio {
        server.on("eof", |reply| reply.hang());
        build_shell_command(
            server,
            pid_file,
            r#"trap '' TERM; sleep 120 & echo $! > "$2"; "$0" "$1"; wait"#,
        )
    }

    /// Runs a server that exits normally but leaves an orphan that holds its stdout open.
    fn build_orphaning_command(server: &MockServer, pid_file: &Path) -> Stdio {
        build_shell_command(server, pid_file, r#"sleep 120 & echo $! > "$2"; exec "$0" "$1""#)
    }

    fn build_shell_command(server: &MockServer, pid_file: &Path, script: &str) -> Stdio {
        let child = env!("CARGO_BIN_EXE_scripted-child");
        Stdio::new("sh").args(["-c", script, child, &server.address().to_string()]).arg(pid_file)
    }

    fn is_running(pid: &str) -> bool {
        let state = Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap().stdout;
        // An orphan remains a zombie if no init process reaps it, as in a container.
        !matches!(state.trim_ascii().first(), None | Some(b'Z'))
    }

    fn read_pids(server: &MockServer, pid_file: &Path) -> [String; 2] {
        let helper = std::fs::read_to_string(pid_file).unwrap().trim().to_owned();
        [server.find_requests("started")[0].message["pid"].to_string(), helper]
    }

    fn assert_all_exit(pids: &[String]) {
        for _ in 0..600 {
            if !pids.iter().any(|pid| is_running(pid)) {
                return;
            }
            std::thread::sleep(millis(50));
        }
        panic!("one of {pids:?} is still running");
    }

    async fn assert_no_process_leaks(
        command: fn(&MockServer, &Path) -> Stdio,
        run_client: impl AsyncFnOnce(&MockServer, Stdio),
    ) {
        let server = MockServer::start(MockConfig::modern(TransportKind::Child)).await;
        let pid_file = tempfile::NamedTempFile::new().unwrap();
        run_client(&server, command(&server, pid_file.path())).await;
        let pids = read_pids(&server, pid_file.path());
        tokio::task::spawn_blocking(move || assert_all_exit(&pids)).await.unwrap();
    }

    #[tokio::test]
    async fn no_process_outlives_a_closed_dropped_or_failed_client() {
        let close_client = async |_: &MockServer, command| {
            let _ = Client::connect(command).await.unwrap().close().await;
        };
        let drop_client =
            async |_: &MockServer, command| drop(Client::connect(command).await.unwrap());
        let cancel_connect = async |server: &MockServer, command| {
            server
                .on("server/discover", |reply| reply.hang())
                .on("initialize", |reply| reply.hang());
            tokio::select! {
                _ = Client::connect(command) => panic!("the request completed although the server hangs"),
                _ = server.wait_for_request("server/discover", 1) => {}
            }
        };
        let fail_connect = async |server: &MockServer, command| {
            server.on("server/discover", |reply| reply.error(-32601, "no"));
            Client::connect(command).await.unwrap_err();
        };
        tokio::join!(
            assert_no_process_leaks(build_sigterm_ignoring_command, close_client),
            assert_no_process_leaks(build_orphaning_command, close_client),
            assert_no_process_leaks(build_sigterm_ignoring_command, drop_client),
            assert_no_process_leaks(build_orphaning_command, drop_client),
            assert_no_process_leaks(build_sigterm_ignoring_command, cancel_connect),
            assert_no_process_leaks(build_sigterm_ignoring_command, fail_connect),
        );
    }

    #[tokio::test]
    async fn exit_is_detected_while_an_orphan_holds_stdout_open() {
        assert_no_process_leaks(build_orphaning_command, async |server, command| {
            server.on("tools/call", |reply| reply.exit(9));
            let client = Client::connect(command).await.unwrap();
            assert_error_contains(add_row(&client).await, &["code 9"]);
        })
        .await;
    }

    #[tokio::test]
    async fn no_process_outlives_the_runtime() {
        assert_no_process_leaks(build_sigterm_ignoring_command, async |_, command| {
            let main = move || {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
                runtime.unwrap().block_on(async { drop(Client::connect(command).await.unwrap()) });
            };
            tokio::task::spawn_blocking(main).await.unwrap();
        })
        .await;
    }
}
