//! The transport to a child process, and its supervisor task.

use std::io;
use std::pin::pin;
use std::process::ExitStatus;
use std::time::Duration;

use futures_util::future::{self, FusedFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use mcp_core::pipe::{Driver, Multiplexer};
use mcp_core::{
    BoxFuture, CloseMode, Exchange, OneWayMessage, Request, Transport, TransportError,
    TransportErrorKind, Version,
};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::lines::{LineReader, LineWriter};
use crate::process_tree::ProcessTree;
use crate::stderr::StderrLog;

/// A child's exit status, final responses and final stderr output arrive in any order. After the
/// first of them, wait this long for the others. It expires only if another process holds the pipes
/// open.
const EXIT_GRACE_PERIOD: Duration = Duration::from_millis(250);

/// What a shell, ssh, sudo and git print when they cannot prompt.
const TERMINAL_ERRORS: [&str; 5] = [
    "/dev/tty",
    "Host key verification failed",
    "Permission denied (publickey",
    "a terminal is required",
    "could not read Username",
];

pub(crate) fn spawn_transport(
    command: Command,
    log: StderrLog,
    grace_period: Duration,
    max_message_size: usize,
) -> io::Result<Box<dyn Transport>> {
    let (tree, stdin, stdout, stderr) = ProcessTree::spawn(command, grace_period)?;
    let (multiplexer, driver) = Multiplexer::new();
    let (stop, stop_receiver) = watch::channel(());
    let stderr_task = tokio::spawn(log.clone().drain(stderr));
    let supervisor = Supervisor { tree, log, stderr_task };
    tokio::spawn(supervisor.run(
        driver,
        LineReader::new(stdout, max_message_size),
        LineWriter::new(stdin),
        stop_receiver,
    ));
    Ok(Box::new(Child { multiplexer, stop }))
}

struct Child {
    multiplexer: Multiplexer,
    /// Sending or dropping signals the supervisor to stop. The supervisor drops the receiver on
    /// exit.
    stop: watch::Sender<()>,
}

impl Transport for Child {
    fn call(&self, request: Request) -> Exchange {
        self.multiplexer.call(request)
    }

    fn send(&self, message: OneWayMessage) -> BoxFuture<'_, Result<(), TransportError>> {
        self.multiplexer.send(message)
    }

    fn unsolicited(&self) -> Exchange {
        self.multiplexer.unsolicited()
    }

    fn set_protocol_version(&self, version: Version) {
        self.multiplexer.set_protocol_version(version);
    }

    fn is_multiplexed(&self) -> bool {
        true
    }

    fn is_closed(&self) -> bool {
        self.multiplexer.is_closed()
    }

    fn close(&self, mode: CloseMode) -> BoxFuture<'_, Result<(), TransportError>> {
        Box::pin(async move {
            self.multiplexer.close(mode).await?;
            self.stop.send_replace(());
            self.stop.closed().await;
            Ok(())
        })
    }
}

struct Supervisor {
    tree: ProcessTree,
    log: StderrLog,
    stderr_task: JoinHandle<()>,
}

impl Supervisor {
    async fn run(
        mut self,
        driver: Driver,
        incoming: LineReader<ChildStdout>,
        outgoing: LineWriter<ChildStdin>,
        mut stop_receiver: watch::Receiver<()>,
    ) {
        let mut reading = pin!(driver.read(incoming).fuse());
        let mut writing = Box::pin(driver.write(outgoing).fuse());
        let read_error = {
            // These events occur once. `FuturesUnordered` polls them only when woken, not for every
            // message.
            let mut stop_events = FuturesUnordered::new();
            stop_events.push(async {
                tokio::select! { _ = self.tree.wait_for_exit() => {}, _ = stop_receiver.changed() => {} }
            });
            tokio::select! {
                biased;
                read = &mut reading => read.err(),
                _ = &mut writing => None,
                _ = stop_events.next() => None,
            }
        };
        if driver.is_closed() && !writing.is_terminated() {
            // Cancellations may still be queued.
            let _ = timeout(EXIT_GRACE_PERIOD, &mut writing).await;
        }
        if let Some(read_error) = read_error {
            driver.finish(read_error);
        } else if !driver.is_closed() {
            let final_responses =
                OptionFuture::from((!reading.is_terminated()).then_some(&mut reading));
            let (_, status, _) = tokio::join!(
                timeout(EXIT_GRACE_PERIOD, final_responses),
                timeout(EXIT_GRACE_PERIOD, self.tree.wait_for_exit()),
                timeout(EXIT_GRACE_PERIOD, &mut self.stderr_task),
            );
            driver.finish(self.build_exit_error(status.ok().and_then(Result::ok)));
        }
        drop(writing);
        // Keep reading, so that a full stdout pipe cannot block the child's exit.
        tokio::select! {
            () = self.tree.shut_down() => {}
            () = reading.then(|_| future::pending()) => {}
        }
        if !self.stderr_task.is_finished() {
            let _ = timeout(EXIT_GRACE_PERIOD, &mut self.stderr_task).await;
        }
        self.stderr_task.abort();
    }

    fn build_exit_error(&self, status: Option<ExitStatus>) -> TransportError {
        let description = match status.map(|status| (status.code(), status)) {
            Some((Some(code), _)) => format!("exited with code {code}"),
            Some((None, status)) => format!("was terminated by {status}"),
            None => "closed its standard streams".to_owned(),
        };
        let tail = self.log.tail();
        let separator = match tail.lines().count() {
            0 => "",
            1 => ": ",
            _ => "; its last output was:\n",
        };
        let hint = match TERMINAL_ERRORS.iter().any(|text| tail.contains(text)) {
            true => {
                "\nA server has no terminal to prompt on. Run its command once in a terminal, or \
                 give it credentials that need no prompt; ssh needs a known host and a key."
            }
            false => "",
        };
        TransportError::outcome_unknown(
            TransportErrorKind::Closed,
            format!("`{}` {description}{separator}{tail}{hint}", self.log.label),
        )
    }
}
