//! The I/O driver of a multiplexer.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_core::Stream;
use futures_util::Sink;
use futures_util::future::select;
use serde::de::IgnoredAny;

use super::POLL_BUDGET;
use super::pending_requests::{PendingRequests, get_related_request_id};
use crate::__private::{lock, sanitize_for_display};
use crate::{Frame, Message, Outcome, ParseError, RequestId, TransportError, TransportErrorKind};

/// The I/O half of a [`Multiplexer`](super::Multiplexer).
///
/// Most channels need only [`run`](Self::run). A channel that can report a more specific cause of
/// termination, such as a child process's exit status, joins [`read`](Self::read) and
/// [`write`](Self::write) itself and then calls [`finish`](Self::finish). Dropping the driver fails
/// all pending requests.
pub struct Driver(Arc<Mutex<PendingRequests>>);

impl Driver {
    pub(super) fn new(requests: Arc<Mutex<PendingRequests>>) -> Self {
        Self(requests)
    }

    /// Drives the channel until either direction ends, or the multiplexer has closed.
    pub async fn run(
        self,
        incoming: impl Stream<Item = Result<Bytes, TransportError>>,
        outgoing: impl Sink<Message, Error = TransportError>,
    ) {
        let result =
            select(pin!(self.read(incoming)), pin!(self.write(outgoing))).await.factor_first().0;
        if let Err(cause) = result {
            self.finish(cause);
        }
    }

    /// Dispatches each frame of `incoming` to its request, until the stream ends. It never waits
    /// for a consumer, and skips input that is not a JSON-RPC message.
    pub async fn read(
        &self,
        incoming: impl Stream<Item = Result<Bytes, TransportError>>,
    ) -> Result<(), TransportError> {
        let mut incoming = pin!(incoming);
        poll_fn(|cx| {
            for _ in 0..POLL_BUDGET {
                let Some(bytes) = ready!(incoming.as_mut().poll_next(cx)).transpose()? else {
                    return Poll::Ready(Ok(()));
                };
                match Frame::parse(bytes.clone()) {
                    Ok(Frame::One(message)) => self.dispatch_message(message, bytes.len()),
                    Ok(batch) => batch.into_messages().for_each(|entry| match entry {
                        Ok(message) => self.dispatch_message(message, bytes.len()),
                        Err(error) => self.handle_parse_error(&bytes, &error),
                    }),
                    Err(error) => match find_embedded_response(&bytes) {
                        Some(response) => self.dispatch_message(response, bytes.len()),
                        None => self.handle_parse_error(&bytes, &error),
                    },
                }
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    }

    /// Writes queued messages to `outgoing`, flushing only when the queue is empty. When the
    /// multiplexer closes, it closes the sink and returns.
    ///
    /// A sink error with [`Outcome::NotRun`] means that nothing has been sent since the last flush.
    pub async fn write(
        &self,
        outgoing: impl Sink<Message, Error = TransportError>,
    ) -> Result<(), TransportError> {
        let mut outgoing = pin!(outgoing);
        let mut needs_flush = false;
        let result = poll_fn(|cx| self.poll_write(outgoing.as_mut(), &mut needs_flush, cx)).await;
        match &result {
            Err(error) if error.outcome() == Outcome::NotRun => lock(&self.0).mark_unsent(),
            _ => {}
        }
        result?;
        poll_fn(|cx| outgoing.as_mut().poll_close(cx)).await
    }

    /// Fails the request `id` with `error`, for channels that report delivery per message.
    pub fn fail(&self, id: &RequestId, error: TransportError) {
        lock(&self.0).fail_request(id, error);
    }

    /// Whether the multiplexer was closed or dropped.
    pub fn is_closed(&self) -> bool {
        lock(&self.0).close_error.is_some()
    }

    /// Fails all pending and future requests with `cause`.
    pub fn finish(&self, cause: TransportError) {
        lock(&self.0).shut_down(cause);
    }

    fn poll_write(
        &self,
        mut outgoing: Pin<&mut impl Sink<Message, Error = TransportError>>,
        needs_flush: &mut bool,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), TransportError>> {
        loop {
            ready!(outgoing.as_mut().poll_ready(cx))?;
            let next = lock(&self.0).poll_outgoing(cx);
            if let Poll::Ready(Some(message)) = next {
                *needs_flush = true;
                outgoing.as_mut().start_send(message)?;
                continue;
            }
            if *needs_flush {
                ready!(outgoing.as_mut().poll_flush(cx))?;
                *needs_flush = false;
                lock(&self.0).mark_flushed();
            }
            return next.map(|_| Ok(()));
        }
    }

    /// Dispatches `message`, which arrived in a frame of `frame_size` bytes.
    fn dispatch_message(&self, message: Message, frame_size: usize) {
        match message {
            Message::Response(response) => lock(&self.0).deliver_response(response, frame_size),
            Message::Notification(notification) => {
                let request_id = get_related_request_id(&notification);
                lock(&self.0).deliver_notification(request_id, notification, frame_size);
            }
            request => lock(&self.0).deliver_unsolicited(Ok(request), frame_size),
        }
    }

    #[cold]
    fn handle_parse_error(&self, bytes: &[u8], error: &ParseError) {
        match error.response_id() {
            Some(id) => {
                let message = format!("the response is malformed: {error}");
                self.fail(
                    id,
                    TransportError::outcome_unknown(TransportErrorKind::Malformed, message),
                );
            }
            None => tracing::info!(
                output = sanitize_for_display(bytes),
                "skipped output that is not a message"
            ),
        }
    }
}

/// Finds a response in a `line` that also contains other output, such as an unterminated prompt,
/// progress bar or log entry. Embedded requests are ignored, because they are the server's log of
/// its input.
#[cold]
fn find_embedded_response(line: &Bytes) -> Option<Message> {
    let mut rest = line.clone();
    loop {
        rest = rest.slice(memchr::memmem::find(&rest, b"{\"")?..);
        let mut values = serde_json::Deserializer::from_slice(&rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let object = rest.split_to(values.byte_offset());
        if memchr::memmem::find(&object, b"\"jsonrpc\"").is_some()
            && let Ok(Frame::One(Message::Response(response))) = Frame::parse(object)
            && response.id.is_some()
        {
            return Some(response.into());
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.finish(TransportError::outcome_unknown(
            TransportErrorKind::Closed,
            "the server closed the connection",
        ));
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}
