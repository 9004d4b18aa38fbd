//! Drains a child's stderr and retains the last lines for error messages.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use mcp_core::__private::{Secret, lock};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStderr;

use crate::stderr_forwarder::{OnLine, StderrForwarder};

/// Node.js prints about 15 lines after its error message; Python prints the message last.
const MAX_TAIL_LINES: usize = 20;

/// Longer lines are split into chunks of this many bytes.
const MAX_LINE_LENGTH: u64 = 8 << 10;

/// Maximum bytes retained per line in the tail, half from each end.
const MAX_TAIL_LINE_LENGTH: usize = 400;

#[derive(Clone, Default)]
pub(crate) struct StderrLog {
    pub on_line: Option<OnLine>,
    pub label: String,
    secrets: Vec<String>,
    tail: Arc<Mutex<VecDeque<String>>>,
    /// The tail of the most recently started child. Each child has its own, because several may run
    /// concurrently.
    latest_tail: Arc<Mutex<Arc<Mutex<VecDeque<String>>>>>,
}

impl StderrLog {
    /// Returns the log for a new child process.
    pub(crate) fn for_new_child(&self, label: String, secrets: Vec<String>) -> Self {
        let tail = Arc::<Mutex<_>>::default();
        *lock(&self.latest_tail) = tail.clone();
        Self {
            label,
            secrets,
            tail: tail.clone(),
            latest_tail: Arc::new(Mutex::new(tail)),
            on_line: self.on_line.clone(),
        }
    }

    pub(crate) fn tail(&self) -> String {
        lock(&lock(&self.latest_tail)).make_contiguous().join("\n")
    }

    pub(crate) async fn drain(self, stderr: ChildStderr) {
        let mut stderr = BufReader::with_capacity(1 << 10, stderr);
        let (mut line, mut forwarder) = (Vec::new(), None);
        while (&mut stderr)
            .take(MAX_LINE_LENGTH)
            .read_until(b'\n', &mut line)
            .await
            .is_ok_and(|length| length > 0)
        {
            self.record_line(String::from_utf8_lossy(&line).trim_end(), &mut forwarder);
            line.clear();
        }
        if let Some(forwarder) = forwarder {
            forwarder.finish().await;
        }
    }

    /// Forwards `line` and adds it to the tail. `forwarder` is started for the first line that has a
    /// consumer.
    fn record_line(&self, line: &str, forwarder: &mut Option<StderrForwarder>) {
        let redacted = Secret::redact_all_with(line, &self.secrets);
        let mut redacted = redacted.replace(char::is_control, "");
        if redacted.len() > MAX_TAIL_LINE_LENGTH {
            // Keep the end too: the error message may follow a progress bar with no trailing
            // newline.
            let end = redacted.ceil_char_boundary(redacted.len() - MAX_TAIL_LINE_LENGTH / 2);
            redacted
                .replace_range(redacted.floor_char_boundary(MAX_TAIL_LINE_LENGTH / 2)..end, "…");
        }
        if self.on_line.is_some() || tracing::enabled!(tracing::Level::DEBUG) {
            let forwarder = forwarder.get_or_insert_with(|| {
                let label = self.label.clone();
                let log_line = move |line: &str| tracing::debug!(server = label, "stderr: {line}");
                StderrForwarder::spawn(self.on_line.clone().unwrap_or_else(|| Arc::new(log_line)))
            });
            forwarder.push_line(if self.on_line.is_some() { line } else { &redacted });
        }
        if !redacted.is_empty() {
            let mut tail = lock(&self.tail);
            if tail.len() == MAX_TAIL_LINES {
                tail.pop_front();
            }
            tail.push_back(redacted);
        }
    }
}
