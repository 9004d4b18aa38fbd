//! An HTTP/2 connection, and the accounting of its streams against the server's limit.

use std::error::Error as _;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::Response;
use http_body_util::{BodyDataStream, Full};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use mcp_core::__private::lock;
use mcp_core::http_client::HttpBody;
use tokio::time::Instant;

use super::http1::OutgoingRequest;
use super::map_hyper_error;
use super::socket::Io;

/// On close, HTTP/2 reports which requests were not processed, so a long idle timeout is safe.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// A connection that has sent no response to pending requests for this long gets no new requests.
/// It may be dead, which TCP takes many minutes to detect. Its open streams continue.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(20);

type Driver = http2::Connection<TokioIo<Box<dyn Io>>, Full<Bytes>, TokioExecutor>;

pub(super) struct Http2Connection {
    sender: http2::SendRequest<Full<Bytes>>,
    /// Owned by the connection's task, and read for the server's current stream limit.
    driver: Weak<Mutex<Driver>>,
    /// Each open stream holds one further reference.
    health: Arc<Mutex<Health>>,
    last_used_at: Instant,
}

#[derive(Default)]
struct Health {
    has_failed: bool,
    /// When the oldest request since the last response was sent.
    awaiting_response_since: Option<Instant>,
}

/// Capacity for one stream, which is released when the response body is dropped.
pub(super) struct StreamPermit {
    sender: http2::SendRequest<Full<Bytes>>,
    health: Arc<Mutex<Health>>,
}

impl Http2Connection {
    /// Opens a connection. `stream_limit` is assumed until the server's settings arrive.
    pub(super) async fn new(io: Box<dyn Io>, stream_limit: Option<usize>) -> hyper::Result<Self> {
        let (sender, driver) = http2::Builder::new(TokioExecutor::new())
            .initial_max_send_streams(stream_limit)
            .handshake(TokioIo::new(io))
            .await?;
        let owned_driver = Arc::new(Mutex::new(driver));
        let driver = Arc::downgrade(&owned_driver);
        // The task ends when the last sender is dropped. Open streams outlive it.
        tokio::spawn(poll_fn(move |cx| Pin::new(&mut *lock(&owned_driver)).poll(cx)));
        Ok(Self { sender, driver, health: Arc::default(), last_used_at: Instant::now() })
    }

    /// Returns the server's limit of concurrent streams, or `None` if the connection has closed.
    pub(super) fn stream_limit(&self) -> Option<usize> {
        Some(lock(&*self.driver.upgrade()?).current_max_send_streams())
    }

    pub(super) fn is_usable(&self, now: Instant) -> bool {
        let health = lock(&self.health);
        !health.has_failed
            && !self.sender.is_closed()
            && health.awaiting_response_since.is_none_or(|since| now - since < RESPONSE_TIMEOUT)
    }

    /// Whether another stream is within the server's limit. hyper would queue a request beyond it
    /// until a stream ends, which may be after the request's timeout.
    pub(super) fn has_capacity(&self) -> bool {
        let stream_count = Arc::strong_count(&self.health) - 1;
        self.stream_limit().is_some_and(|limit| stream_count < limit)
    }

    pub(super) fn reserve_stream(&mut self, now: Instant) -> StreamPermit {
        self.last_used_at = now;
        lock(&self.health).awaiting_response_since.get_or_insert(now);
        StreamPermit { sender: self.sender.clone(), health: self.health.clone() }
    }

    /// Returns the time until the idle timeout, or `None` if it has expired.
    pub(super) fn time_until_expiry(&self) -> Option<Duration> {
        IDLE_TIMEOUT.checked_sub(self.last_used_at.elapsed()).filter(|time| !time.is_zero())
    }
}

impl StreamPermit {
    /// Sends `request`. On an error, the flag is whether the server certainly did not process it.
    pub(super) async fn send(
        self,
        request: OutgoingRequest,
    ) -> Result<Response<HttpBody>, (hyper::Error, bool)> {
        let Self { mut sender, health } = self;
        match sender.try_send_request(request).await {
            Ok(response) => {
                lock(&health).awaiting_response_since = None;
                let map_error = move |error| {
                    lock(&health).has_failed = true;
                    map_hyper_error(&error)
                };
                Ok(response.map(|body| Box::pin(BodyDataStream::new(body).map_err(map_error)) as _))
            }
            Err(mut error) => {
                lock(&health).has_failed = true;
                let is_unsent = error.take_message().is_some();
                let error = error.into_error();
                let is_unsent = is_unsent || is_unprocessed(&error);
                Err((error, is_unsent))
            }
        }
    }
}

/// Whether the server did not process the request: `REFUSED_STREAM`, a stream above the last id in
/// a GOAWAY (RFC 9113, section 8.7), or one that hyper cancelled while it was waiting to open.
fn is_unprocessed(error: &hyper::Error) -> bool {
    let h2_error = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
    error.is_canceled()
        || h2_error.is_some_and(|error| {
            error.is_remote()
                && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
        })
}
