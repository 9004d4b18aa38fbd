//! A child process and its descendants: a session and process group on Unix, a job object on Windows.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use process_wrap::tokio::{ChildWrapper, CommandWrap, KillOnDrop};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

#[cfg(unix)]
use crate::watchdog::Watchdog;

/// Dropping it kills the remaining processes, including when the runtime shuts down.
pub(crate) struct ProcessTree {
    child: Box<dyn ChildWrapper>,
    /// On Windows, the kernel kills the job when this process ends.
    #[cfg(unix)]
    watchdog: Option<Watchdog>,
    grace_period: Duration,
}

impl ProcessTree {
    pub(crate) fn spawn(
        mut command: Command,
        grace_period: Duration,
    ) -> io::Result<(Self, ChildStdin, ChildStdout, ChildStderr)> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut command = CommandWrap::from(command);
        command.wrap(KillOnDrop);
        // A new session has no controlling terminal, so a child that prompts on `/dev/tty` fails
        // with an error. In a background group of this session, it would be stopped by SIGTTIN.
        #[cfg(unix)]
        command.wrap(process_wrap::tokio::ProcessSession);
        #[cfg(windows)]
        command
            .wrap(process_wrap::tokio::CreationFlags(
                windows::Win32::System::Threading::CREATE_NO_WINDOW.0,
            ))
            .wrap(process_wrap::tokio::JobObject);
        let child = command.spawn()?;
        let mut tree = Self {
            #[cfg(unix)]
            watchdog: child.id().and_then(|process_group| {
                let report_error = |error: &io::Error| {
                    tracing::warn!("cannot start `/bin/sh`, so child {process_group} can outlive this process if it is killed: {error}")
                };
                Watchdog::spawn(process_group, grace_period).inspect_err(report_error).ok()
            }),
            child,
            grace_period,
        };
        match (tree.child.stdin().take(), tree.child.stdout().take(), tree.child.stderr().take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => Ok((tree, stdin, stdout, stderr)),
            _ => Err(io::Error::other("its standard streams are not pipes")),
        }
    }

    /// Waits for the direct child to exit, ignoring its descendants.
    pub(crate) async fn wait_for_exit(&mut self) -> io::Result<ExitStatus> {
        self.child.inner_mut().wait().await
    }

    /// Terminates all processes and reaps the child. The child's stdin must already be closed.
    pub(crate) async fn shut_down(mut self) {
        let grace_period = self.grace_period;
        let _ = timeout(grace_period, self.wait_for_exit()).await;
        #[cfg(unix)]
        self.terminate(grace_period).await;
        let _ = self.child.start_kill();
        let _ = timeout(grace_period, self.wait_for_exit()).await;
        #[cfg(unix)]
        if let Some(watchdog) = self.watchdog.take() {
            let _ = timeout(grace_period, watchdog.stop()).await;
        }
    }

    #[cfg(unix)]
    async fn terminate(&mut self, grace_period: Duration) {
        use nix::sys::signal::Signal;

        /// Timeout for descendants that outlive the child. It is short because unreaped zombies
        /// never leave the process group.
        const ORPHAN_EXIT_TIMEOUT: Duration = Duration::from_millis(300);
        if self.child.signal(Signal::SIGTERM as i32).is_ok()
            && timeout(grace_period, self.wait_for_exit()).await.is_ok()
        {
            // Signalling fails once the group is empty. A stopped process needs SIGCONT to act on SIGTERM.
            let group_exited = async {
                while self.child.signal(Signal::SIGCONT as i32).is_ok() {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            };
            let _ = timeout(grace_period.min(ORPHAN_EXIT_TIMEOUT), group_exited).await;
        }
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        let _ = self.child.start_kill();
    }
}
