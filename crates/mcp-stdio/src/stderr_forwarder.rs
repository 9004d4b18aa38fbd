//! Passes a child's stderr lines to a callback on a dedicated thread, because a callback that
//! writes to a full pipe or a paused terminal blocks.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// Maximum memory of the queued lines. Further lines are dropped and counted.
const MAX_QUEUED_BYTES: usize = 8 << 20;

pub(crate) type OnLine = Arc<dyn Fn(&str) + Send + Sync>;

pub(crate) struct StderrForwarder {
    sender: mpsc::Sender<String>,
    queued_bytes: Arc<AtomicUsize>,
    dropped_count: usize,
    thread_exit: oneshot::Receiver<()>,
}

impl StderrForwarder {
    pub(crate) fn spawn(on_line: OnLine) -> Self {
        let (sender, receiver) = mpsc::channel::<String>();
        let (exit_guard, thread_exit) = oneshot::channel();
        let queued_bytes = Arc::new(AtomicUsize::new(0));
        let (shared_bytes, runtime) = (queued_bytes.clone(), Handle::current());
        let dispatch = tracing::dispatcher::get_default(Clone::clone);
        // Not `spawn_blocking`: a runtime waits for those threads when it shuts down.
        let thread = std::thread::Builder::new().name("mcp-stderr".into()).spawn(move || {
            let _guards =
                (exit_guard, runtime.enter(), tracing::dispatcher::set_default(&dispatch));
            for line in receiver {
                on_line(&line);
                shared_bytes.fetch_sub(compute_size(&line), Ordering::Relaxed);
            }
        });
        if let Err(error) = thread {
            tracing::warn!("cannot start the thread that forwards a child's stderr: {error}");
        }
        Self { sender, queued_bytes, dropped_count: 0, thread_exit }
    }

    pub(crate) fn push_line(&mut self, line: &str) {
        if self.queued_bytes.load(Ordering::Relaxed) >= MAX_QUEUED_BYTES {
            self.dropped_count += 1;
        } else {
            self.report_dropped_lines();
            self.enqueue(line.to_owned());
        }
    }

    /// Waits until the callback has received every queued line.
    pub(crate) async fn finish(mut self) {
        self.report_dropped_lines();
        drop(self.sender);
        let _ = self.thread_exit.await;
    }

    fn report_dropped_lines(&mut self) {
        if let count @ 1.. = std::mem::take(&mut self.dropped_count) {
            self.enqueue(format!(
                "[{count} lines of stderr were dropped: their consumer is too slow]"
            ));
        }
    }

    fn enqueue(&self, line: String) {
        self.queued_bytes.fetch_add(compute_size(&line), Ordering::Relaxed);
        let _ = self.sender.send(line);
    }
}

fn compute_size(line: &str) -> usize {
    line.len() + size_of::<String>()
}
