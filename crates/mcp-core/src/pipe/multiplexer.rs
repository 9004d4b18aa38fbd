//! The client side of a pipe.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use futures_util::stream;

use super::Driver;
use super::pending_requests::{PendingRequests, SequenceNumber};
use crate::__private::lock;
use crate::{
    BoxFuture, CloseMode, Exchange, Message, OneWayMessage, Request, Transport, TransportError,
    TransportErrorKind, Version,
};

/// A [`Transport`] over any duplex message channel. Its [`Driver`] performs the I/O.
///
/// Closing or dropping it fails all pending requests; the driver then writes the remaining messages
/// and exits.
///
/// ```
/// use futures_util::{Sink, Stream};
/// use mcp_core::pipe::Multiplexer;
/// use mcp_core::{Bytes, Message, Transport, TransportError};
///
/// fn over_my_socket(
///     incoming: impl Stream<Item = Result<Bytes, TransportError>> + Send + 'static,
///     outgoing: impl Sink<Message, Error = TransportError> + Send + 'static,
/// ) -> Box<dyn Transport> {
///     let (transport, driver) = Multiplexer::new();
///     tokio::spawn(driver.run(incoming, outgoing));
///     Box::new(transport)
/// }
/// ```
pub struct Multiplexer(Arc<Mutex<PendingRequests>>);

impl Multiplexer {
    /// Creates a transport and its driver, which the caller must spawn.
    pub fn new() -> (Self, Driver) {
        let requests = Arc::<Mutex<PendingRequests>>::default();
        (Self(requests.clone()), Driver::new(requests))
    }

    fn close_now(&self) {
        lock(&self.0).close(TransportError::outcome_unknown(
            TransportErrorKind::Closed,
            "the connection was closed",
        ));
    }
}

impl Transport for Multiplexer {
    fn call(&self, request: Request) -> Exchange {
        let inserted = lock(&self.0).insert_request(request);
        inserted.map_or_else(Exchange::failed, |key| {
            Exchange::new(RequestStream { requests: self.0.clone(), key: Some(key) })
        })
    }

    fn send(&self, message: OneWayMessage) -> BoxFuture<'_, Result<(), TransportError>> {
        Box::pin(async move {
            let sequence = lock(&self.0).enqueue_one_way(message.into())?;
            FlushFuture { requests: &self.0, sequence, waker_key: None }.await
        })
    }

    fn unsolicited(&self) -> Exchange {
        let requests = self.0.clone();
        Exchange::new(stream::poll_fn(move |cx| lock(&requests).poll_unsolicited(cx)))
    }

    fn set_protocol_version(&self, version: Version) {
        lock(&self.0).is_modern = version.is_modern();
    }

    fn is_multiplexed(&self) -> bool {
        true
    }

    fn is_closed(&self) -> bool {
        lock(&self.0).close_error.is_some()
    }

    fn close(&self, _: CloseMode) -> BoxFuture<'_, Result<(), TransportError>> {
        self.close_now();
        Box::pin(async { Ok(()) })
    }
}

impl Drop for Multiplexer {
    fn drop(&mut self) {
        self.close_now();
    }
}

impl fmt::Debug for Multiplexer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Multiplexer").finish_non_exhaustive()
    }
}

/// The message stream of one pending request. `key` is `None` after the final item.
struct RequestStream {
    requests: Arc<Mutex<PendingRequests>>,
    key: Option<usize>,
}

impl Stream for RequestStream {
    type Item = Result<Message, TransportError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(key) = self.key else { return Poll::Ready(None) };
        let (item, is_last) = ready!(lock(&self.requests).poll_request(key, cx));
        if is_last {
            self.key = None;
        }
        Poll::Ready(Some(item))
    }
}

impl Drop for RequestStream {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            lock(&self.requests).cancel_request(key);
        }
    }
}

/// Completes when a one-way message is flushed, which applies backpressure if the peer does not
/// read.
struct FlushFuture<'a> {
    requests: &'a Mutex<PendingRequests>,
    sequence: SequenceNumber,
    waker_key: Option<usize>,
}

impl Future for FlushFuture<'_> {
    type Output = Result<(), TransportError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        lock(this.requests).poll_flushed(this.sequence, &mut this.waker_key, cx)
    }
}

impl Drop for FlushFuture<'_> {
    fn drop(&mut self) {
        lock(self.requests).remove_flush_waker(&mut self.waker_key);
    }
}
