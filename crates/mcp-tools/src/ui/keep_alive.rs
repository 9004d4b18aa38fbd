//! Sends a comment on an idle event stream, so that proxies do not close it.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Sleep;

/// The idle timer of one stream.
#[derive(Debug)]
pub struct KeepAlive {
    interval: Duration,
    timer: Option<Pin<Box<Sleep>>>,
}

impl KeepAlive {
    /// Below the idle timeouts of common proxies, which start at 30 s.
    pub const DEFAULT_INTERVAL: Duration = Duration::from_secs(15);

    /// Creates a timer for `interval`, which is at least one millisecond.
    pub fn new(interval: Duration) -> Self {
        Self { interval: interval.max(Duration::from_millis(1)), timer: None }
    }

    /// Returns `events`, or a comment once they have been pending for the interval.
    pub fn poll_events(
        &mut self,
        cx: &mut Context<'_>,
        events: Poll<Option<String>>,
    ) -> Poll<Option<String>> {
        if events.is_ready() {
            self.timer = None;
            return events;
        }
        let timer = self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep(self.interval)));
        timer.as_mut().poll(cx).map(|()| {
            self.timer = None;
            Some(": keep-alive\n\n".into())
        })
    }
}
