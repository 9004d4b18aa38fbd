//! Graceful shutdown: streams are closed, in-flight calls finish, and work that exceeds the timeout
//! is cancelled.

use std::time::{Duration, SystemTime};

use mcp_core::Identity;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Endpoint;

/// Exceeds the clock skew that any verifier tolerates, so that a stream opened with a just-expired
/// token does not end immediately.
const EXPIRY_GRACE_PERIOD: Duration = Duration::from_secs(120);

#[derive(Clone, Default)]
pub(super) struct Lifecycle(watch::Sender<Phase>);

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Phase {
    #[default]
    Serving,
    Draining,
    Stopped,
}

impl Lifecycle {
    pub fn is_draining(&self) -> bool {
        *self.0.borrow() != Phase::Serving
    }

    /// Completes when shutdown begins.
    pub fn wait_for_draining(&self) -> impl Future<Output = ()> + Send + use<> {
        self.wait_for_phase(Phase::Draining)
    }

    /// Completes when the shutdown timeout has elapsed.
    pub fn wait_for_stop(&self) -> impl Future<Output = ()> + Send + use<> {
        self.wait_for_phase(Phase::Stopped)
    }

    /// Completes when a long-lived stream must close: at shutdown, or when the token of `identity`
    /// has expired.
    pub fn wait_for_stream_end(
        &self,
        identity: Option<&Identity>,
    ) -> impl Future<Output = ()> + Send + use<> {
        let expiry = identity.and_then(|identity| identity.claims.get::<f64>("exp"));
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        // JWT timestamps may be fractional.
        let remaining = expiry.map_or(Duration::MAX, |seconds| {
            Duration::from_secs(seconds as u64).saturating_sub(now)
        });
        let shutdown = self.wait_for_draining();
        async move {
            let _ = timeout(remaining.saturating_add(EXPIRY_GRACE_PERIOD), shutdown).await;
        }
    }

    fn wait_for_phase(&self, phase: Phase) -> impl Future<Output = ()> + Send + use<> {
        // Hold the sender, so that dropping the service does not complete this future.
        let sender = self.0.clone();
        async move {
            let _ = sender.subscribe().wait_for(|current| *current >= phase).await;
        }
    }
}

impl Endpoint {
    /// Waits for `connections` to close, and then for calls and tasks that outlive their
    /// connection.
    pub(super) async fn shut_down(&self, connections: impl Future<Output = ()>) {
        self.lifecycle.0.send_replace(Phase::Draining);
        let finished = async {
            connections.await;
            self.wait_for_calls().await;
            self.handler.wait_until_idle().await;
        };
        if timeout(self.shutdown_timeout, finished).await.is_err() {
            tracing::warn!(
                "cancelling calls and tasks that exceeded the `shutdown_timeout` of {:?}",
                self.shutdown_timeout
            );
            self.lifecycle.0.send_replace(Phase::Stopped);
            // Give the cancelled calls time to send their error responses.
            let _ = timeout(Duration::from_millis(500), self.wait_for_calls()).await;
        }
    }

    /// Waits until no call is in flight. It polls, so that calls incur no notification overhead.
    pub(super) async fn wait_for_calls(&self) {
        while self.load.calls.total() > 0 {
            sleep(Duration::from_millis(10)).await;
        }
    }
}
