//! What a child can and cannot do to its parent: outlive it, use its terminal, or block it.

use std::io::{BufRead, BufReader};
use std::process::Command;
use std::sync::{Mutex, mpsc};

use nix::sys::signal::{Signal, kill};

use super::*;

/// Runs the test `name` in a new process, with `variables` set.
fn build_test_command(name: &str, variables: &[(&str, &str)]) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", &format!("parent_process::{name}"), "--nocapture"]);
    command.envs(variables.iter().copied()).stdout(std::process::Stdio::piped());
    command
}

#[tokio::test]
async fn process_tree_ends_when_the_parent_is_killed() {
    if std::env::var_os("TEST_IS_PARENT").is_some() {
        let script = format!("trap '' TERM HUP; sleep 99 & {}; wait", response_script("$$ $!"));
        let transport = shell_server(&script).connect(ConnectOptions::default()).await.unwrap();
        println!("pids: {}", send_ping(&*transport).await.unwrap());
        return tokio::time::sleep(Duration::from_secs(60)).await;
    }
    let mut pids = Vec::new();
    for signal in [Signal::SIGHUP, Signal::SIGKILL] {
        let name = "process_tree_ends_when_the_parent_is_killed";
        let mut parent = build_test_command(name, &[("TEST_IS_PARENT", "1")]).spawn().unwrap();
        let mut lines = BufReader::new(parent.stdout.take().unwrap()).lines().map(Result::unwrap);
        let line = lines.find_map(|line| Some(line.split_once("pids: ")?.1.to_owned())).unwrap();
        pids.extend(line.split(' ').map(str::to_owned));
        kill(Pid::from_raw(parent.id() as i32), signal).unwrap();
        parent.wait().unwrap();
    }
    for pid in pids {
        assert_process_exits(&pid).await;
    }
}

#[tokio::test]
async fn child_outlives_the_thread_that_started_it() {
    let runtime = tokio::runtime::Handle::current();
    let server = shell_server(&response_script("running"));
    let connect = move || runtime.block_on(server.connect(ConnectOptions::default())).unwrap();
    let transport = std::thread::spawn(connect).join().unwrap();
    assert_eq!(send_ping(&*transport).await.unwrap(), "running");
}

#[tokio::test]
async fn display_variables_are_inherited() {
    let variables = [("DISPLAY", ":9"), ("WAYLAND_DISPLAY", "w9"), ("XAUTHORITY", "/x")];
    if std::env::var("WAYLAND_DISPLAY").is_ok_and(|value| value == "w9") {
        let server = shell_server(&response_script("$DISPLAY $WAYLAND_DISPLAY $XAUTHORITY"));
        return assert_eq!(start_and_ping(&server).await.unwrap(), ":9 w9 /x");
    }
    let output =
        build_test_command("display_variables_are_inherited", &variables).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}

#[tokio::test]
async fn terminal_prompt_fails_with_a_hint() {
    let error = start_and_ping(&shell_server("read password </dev/tty")).await.unwrap_err();
    assert!(error.to_string().contains("no terminal to prompt on"), "{error}");

    // A test may itself have no terminal, so also check that the child leads a new session.
    if cfg!(target_os = "linux") {
        let server = shell_server(&response_script("$$ $(cut -d' ' -f6 /proc/$$/stat)"));
        let ids = start_and_ping(&server).await.unwrap();
        let (pid, session_id) = ids.split_once(' ').unwrap();
        assert_eq!(pid, session_id);
    }
}

#[tokio::test]
async fn blocked_stderr_callback_blocks_no_call_and_is_notified_of_dropped_lines() {
    let (unblock, blocker) = mpsc::channel::<()>();
    let blocker = Mutex::new(blocker);
    let (line_sender, mut lines) = tokio::sync::mpsc::unbounded_channel();
    let script = format!(
        "head -c 10000000 /dev/zero | tr '\\0' x >&2; {}; exec 2>&-; read line",
        response_script("done")
    );
    let server = shell_server(&script).on_stderr(move |line| {
        let _ = blocker.lock().unwrap().recv();
        line_sender.send(line.to_owned()).unwrap();
    });
    let transport = server.connect(ConnectOptions::default()).await.unwrap();
    assert_eq!(send_ping(&*transport).await.unwrap(), "done");
    drop(unblock);
    let mut byte_count = 0;
    while let line = lines.recv().await.unwrap()
        && !line.contains("lines of stderr were dropped")
    {
        byte_count += line.len();
    }
    assert!((8_000_000..10_000_000).contains(&byte_count), "{byte_count}");
}
