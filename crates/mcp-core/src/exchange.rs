//! The response stream of a request.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use futures_util::{StreamExt, stream};

use crate::{
    BoxStream, Message, Payload, RequestId, Response, RpcError, TransportError, TransportErrorKind,
};

/// The messages received for one request: notifications (and, in legacy versions, server-to-client
/// requests), followed by one response. An error also ends the stream.
///
/// Dropping it before the response cancels the request.
///
/// ```
/// use mcp_core::{Exchange, Payload, Response};
///
/// # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
/// let exchange = Exchange::respond(async { Response::new(1.into(), Ok(Payload::default())) });
/// assert!(exchange.outcome().await?.is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(()) })?; Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping an exchange cancels its request"]
pub struct Exchange(Repr);

type Item = Result<Message, TransportError>;

enum Repr {
    /// An immediately available item, which needs no allocation.
    Ready(Option<Item>),
    Stream(BoxStream<'static, Item>),
}

impl Exchange {
    /// Creates an exchange from the stream `messages`.
    pub fn new(
        messages: impl Stream<Item = Result<Message, TransportError>> + Send + 'static,
    ) -> Self {
        Self(Repr::Stream(Box::pin(messages)))
    }

    /// Creates an exchange that yields only `response`.
    pub fn ready(response: Response) -> Self {
        Self(Repr::Ready(Some(Ok(response.into()))))
    }

    /// Creates an exchange that yields only the output of the future `response`.
    pub fn respond(response: impl Future<Output = Response> + Send + 'static) -> Self {
        Self::new(stream::once(response).map(|response| Ok(response.into())))
    }

    /// Creates an exchange that immediately fails with `error`.
    pub fn failed(error: TransportError) -> Self {
        Self(Repr::Ready(Some(Err(error))))
    }

    /// Creates an exchange that yields nothing.
    pub fn empty() -> Self {
        Self(Repr::Ready(None))
    }

    /// Wraps a handler's exchange in an [`ResponseStream`] stream for the request `id`.
    #[doc(hidden)]
    pub fn into_response_stream(self, id: RequestId) -> ResponseStream {
        ResponseStream { exchange: self, id: Some(id) }
    }

    /// Waits for the response, discarding all preceding messages.
    pub async fn outcome(mut self) -> Result<Result<Payload, RpcError>, TransportError> {
        while let Some(message) = self.next().await {
            if let Message::Response(response) = message? {
                return Ok(response.outcome);
            }
        }
        Err(TransportError::outcome_unknown(
            TransportErrorKind::Closed,
            "the stream ended before the response",
        ))
    }
}

impl Stream for Exchange {
    type Item = Result<Message, TransportError>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        match &mut self.get_mut().0 {
            Repr::Ready(item) => Poll::Ready(item.take()),
            Repr::Stream(messages) => messages.as_mut().poll_next(cx),
        }
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exchange").finish_non_exhaustive()
    }
}

/// An exchange that is guaranteed to end with exactly one response, even if the handler fails or
/// yields none.
#[derive(Debug)]
#[must_use = "dropping a response stream cancels its request"]
pub struct ResponseStream {
    exchange: Exchange,
    /// `None` after the response has been yielded.
    id: Option<RequestId>,
}

impl Stream for ResponseStream {
    type Item = Message;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Message>> {
        if self.id.is_none() {
            return Poll::Ready(None);
        }
        let outcome = match ready!(self.exchange.poll_next_unpin(cx)) {
            Some(Ok(Message::Response(response))) => response.outcome,
            Some(Ok(message)) => return Poll::Ready(Some(message)),
            Some(Err(error)) => Err(RpcError::internal(error.to_string())),
            None => Err(RpcError::internal("The handler returned no response")),
        };
        Poll::Ready(Some(Response { id: self.id.take(), outcome }.into()))
    }
}
