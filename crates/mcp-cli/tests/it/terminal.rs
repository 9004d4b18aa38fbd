use std::fs::File;
use std::io::{BufRead, BufReader, Write};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::fixture::{build_command, run_mcpctl, run_to_completion};

#[test]
fn elicitation_prompts_at_terminal_until_input_is_valid() {
    for era in ["legacy", "modern"] {
        let pty = nix::pty::openpty(None, None).unwrap();
        let mut terminal_input = File::from(pty.master);
        terminal_input.write_all(b"y\nAda\nold\n36\n").unwrap();
        let output = run_to_completion(
            build_command(&format!("call greet.guest --protocol {era} --url URL"), &[])
                .stdin(pty.slave),
            "",
        )
        .assert_success();
        assert_eq!(output.stdout, "Ada is 36\n");
        assert!(
            output.stderr.contains("/mcp` requests input: Who are you?")
                && output.stderr.contains("Expected an integer."),
            "{output:?}"
        );
    }
}

#[test]
fn elicitation_without_terminal_fails_instead_of_blocking() {
    assert_eq!(run_mcpctl("call greet.guest --url URL").exit_code, 1);
}

#[test]
fn signal_terminates_child_process() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut process =
            build_command("tools -v -- sh -c", &["trap '' TERM; echo $$ >&2; exec sleep 999"])
                .spawn()
                .unwrap();
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines().map(Result::unwrap);
        let child = lines
            .find_map(|line| line.split_once("stderr: ")?.1.split(' ').next()?.parse().ok())
            .unwrap();
        kill(Pid::from_raw(process.id().cast_signed()), signal).unwrap();
        assert_eq!(process.wait().unwrap().code(), Some(128 + signal as i32));

        let is_zombie = || {
            std::fs::read_to_string(format!("/proc/{child}/stat"))
                .is_ok_and(|stat| stat.contains(") Z "))
        };
        let has_exited = (0..3000).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            is_zombie() || kill(Pid::from_raw(child), None).is_err()
        });
        assert!(has_exited);
    }
}
