//! A process that terminates a child's process group if this process ends without doing so.
//!
//! It waits for EOF on a pipe that only this process holds open, which the kernel closes however
//! this process ends. `PR_SET_PDEATHSIG` is not enough: it is specific to Linux, signals only the
//! direct child, such as `npx`, and fires when the spawning thread exits.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::{Child, Command};

/// `$1` is the process group and `$2` the grace period in seconds. The child receives EOF at the
/// same time as the script, so this is the sequence of a graceful shutdown. The group is polled so
/// that its id is not signalled long after it has become free for reuse.
const SCRIPT: &str = r#"trap '' HUP INT TERM
read -r line
for signal in TERM KILL; do
    elapsed=0
    while [ "$elapsed" -lt "$2" ]; do
        kill -s 0 -- "-$1" || exit
        sleep 1
        elapsed=$((elapsed + 1))
    done
    kill -s "$signal" -- "-$1" || exit
done"#;

/// Dropping it kills the watchdog process, which then signals nothing.
pub(crate) struct Watchdog(Child);

impl Watchdog {
    pub(crate) fn spawn(process_group: u32, grace_period: Duration) -> io::Result<Self> {
        let grace_seconds = grace_period.as_secs_f64().ceil() as u32;
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", SCRIPT, "mcp-watchdog"])
            .args([process_group.to_string(), grace_seconds.to_string()])
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // A signal to this process's group must not reach the watchdog.
            .process_group(0)
            .kill_on_drop(true);
        command.spawn().map(Self)
    }

    /// Kills and reaps the watchdog process.
    pub(crate) async fn stop(mut self) {
        let _ = self.0.kill().await;
    }
}
