//! Tracks a client's transports, so that the host can detect disconnects and wait for them to
//! close.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll;
use std::time::Duration;

use futures_util::future::{FutureExt, Shared, join_all};
use futures_util::{StreamExt, stream};
use mcp_core::__private::lock;
use mcp_core::names::method;
use mcp_core::{
    BoxFuture, CloseMode, Connect, ConnectOptions, Exchange, OneWayMessage, Request, SessionId,
    Transport, TransportError, TransportErrorKind, Version,
};
use tokio::runtime::Handle;
use tokio::sync::Notify;

/// A [`Connect`] that can close all its transports, including one that the client abandoned during
/// the handshake.
#[derive(Clone)]
pub(crate) struct TrackedConnector(Arc<Inner>);

struct Inner {
    target: OnceLock<Arc<dyn Connect>>,
    /// `None` after the connector is closed.
    transports: Mutex<Option<Vec<Arc<TrackedTransport>>>>,
    disconnected: Notify,
    call_count: AtomicU64,
}

struct TrackedTransport {
    transport: Arc<dyn Transport>,
    runtime: Handle,
    close_future: OnceLock<CloseFuture>,
}

type CloseFuture = Shared<BoxFuture<'static, Result<(), TransportError>>>;

impl TrackedConnector {
    pub fn new() -> Self {
        Self(Arc::new(Inner {
            target: OnceLock::new(),
            transports: Mutex::new(Some(Vec::new())),
            disconnected: Notify::new(),
            call_count: AtomicU64::new(0),
        }))
    }

    /// Sets the server to connect to, which is known once the owner's entry is resolved.
    pub fn set_target(&self, target: Arc<dyn Connect>) {
        let _ = self.0.target.set(target);
    }

    /// The number of requests sent so far, except those that the host sends on its own.
    pub fn call_count(&self) -> u64 {
        self.0.call_count.load(Ordering::Relaxed)
    }

    /// Waits until a transport disconnects unexpectedly, as when a child process crashes.
    pub async fn wait_for_disconnect(&self) {
        loop {
            self.0.disconnected.notified().await;
            // The client may have reconnected already, as it does when the `server/discover` probe
            // crashes a server.
            let latest =
                lock(&self.0.transports).as_ref().and_then(|transports| transports.last().cloned());
            if latest.is_none_or(|tracked| tracked.transport.is_closed()) {
                return;
            }
        }
    }

    /// Closes the current connection. The client reconnects on its next call.
    pub fn reset(&self) {
        lock(&self.0.transports)
            .iter()
            .flatten()
            .for_each(|tracked| drop(tracked.close(CloseMode::EndSession)));
    }

    /// Waits until every transport that is closing has closed.
    async fn wait_until_closed(&self) {
        let next_closing = || {
            let transports = lock(&self.0.transports);
            transports
                .iter()
                .flatten()
                .filter(|tracked| !tracked.has_closed())
                .find_map(|tracked| tracked.close_future.get().cloned())
        };
        while let Some(closed) = next_closing() {
            let _ = closed.await;
        }
    }

    /// Closes every transport, waits for the processes to exit, and rejects further connections.
    pub async fn close(&self) {
        let transports = lock(&self.0.transports).take();
        join_all(transports.iter().flatten().map(|tracked| tracked.close(CloseMode::EndSession)))
            .await;
    }
}

impl TrackedTransport {
    /// Starts closing, at most once. It runs in a spawned task, so it completes even if the
    /// returned future is dropped.
    fn close(&self, mode: CloseMode) -> CloseFuture {
        let start = || {
            let transport = self.transport.clone();
            let closed = async move { transport.close(mode).await }.boxed().shared();
            self.runtime.spawn(closed.clone());
            closed
        };
        self.close_future.get_or_init(start).clone()
    }

    fn has_closed(&self) -> bool {
        self.close_future.get().is_some_and(|closed| closed.peek().is_some())
    }
}

impl Connect for TrackedConnector {
    fn connect(
        &self,
        options: ConnectOptions,
    ) -> BoxFuture<'_, Result<Box<dyn Transport>, TransportError>> {
        let stopped_error = || {
            TransportError::not_run(TransportErrorKind::Config, "the host has stopped this server")
        };
        Box::pin(async move {
            // Many servers cannot run concurrently with themselves, so wait for the previous
            // process to exit.
            self.wait_until_closed().await;
            if lock(&self.0.transports).is_none() {
                return Err(stopped_error());
            }

            let target = self.0.target.get().ok_or_else(stopped_error)?;
            let transport = target.connect(options).await?.into();
            let tracked = Arc::new(TrackedTransport {
                transport,
                runtime: Handle::current(),
                close_future: OnceLock::new(),
            });
            let handle = TransportHandle { tracked: tracked.clone(), connector: self.clone() };
            let mut transports = lock(&self.0.transports);
            let transports = transports.as_mut().ok_or_else(stopped_error)?;
            transports.retain(|tracked| !tracked.has_closed());
            transports.push(tracked);
            Ok(Box::new(handle) as _)
        })
    }

    fn label(&self) -> String {
        self.0.target.get().map(Connect::label).unwrap_or_default()
    }

    fn time_since_user_interaction(&self) -> Option<Duration> {
        self.0.target.get()?.time_since_user_interaction()
    }
}

/// The client's handle to a tracked transport.
struct TransportHandle {
    tracked: Arc<TrackedTransport>,
    connector: TrackedConnector,
}

impl Transport for TransportHandle {
    fn call(&self, request: Request) -> Exchange {
        let is_maintenance = request.method.ends_with("/list")
            || matches!(
                &*request.method,
                method::DISCOVER
                    | method::INITIALIZE
                    | method::LISTEN
                    | method::PING
                    | method::SET_LOG_LEVEL
            );
        if !is_maintenance {
            self.connector.0.call_count.fetch_add(1, Ordering::Relaxed);
        }
        self.tracked.transport.call(request)
    }

    fn send(&self, message: OneWayMessage) -> BoxFuture<'_, Result<(), TransportError>> {
        self.tracked.transport.send(message)
    }

    fn unsolicited(&self) -> Exchange {
        let (tracked, connector) = (self.tracked.clone(), self.connector.clone());
        let end = stream::poll_fn(move |_| {
            if tracked.transport.is_closed() && tracked.close_future.get().is_none() {
                connector.0.disconnected.notify_one();
            }
            Poll::Ready(None)
        });
        Exchange::new(self.tracked.transport.unsolicited().chain(end))
    }

    fn set_protocol_version(&self, version: Version) {
        self.tracked.transport.set_protocol_version(version);
    }

    fn session(&self) -> Option<SessionId> {
        self.tracked.transport.session()
    }

    fn session_cookies(&self) -> Vec<http::HeaderValue> {
        self.tracked.transport.session_cookies()
    }

    fn is_multiplexed(&self) -> bool {
        self.tracked.transport.is_multiplexed()
    }

    fn is_closed(&self) -> bool {
        self.tracked.close_future.get().is_some() || self.tracked.transport.is_closed()
    }

    fn credentials_generation(&self) -> Option<u64> {
        self.tracked.transport.credentials_generation()
    }

    fn close(&self, mode: CloseMode) -> BoxFuture<'_, Result<(), TransportError>> {
        Box::pin(self.tracked.close(mode))
    }
}

impl Drop for TransportHandle {
    fn drop(&mut self) {
        drop(self.tracked.close(CloseMode::EndSession));
    }
}
