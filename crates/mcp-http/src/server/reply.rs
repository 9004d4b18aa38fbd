//! HTTP responses: empty, JSON, or an event stream.

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body::{Body, Frame, SizeHint};
use mcp_core::__private::QuotaOwner;
use mcp_core::__private::framing::write_event;
use mcp_core::{BoxStream, Message, Response, RpcError};
use tokio::time::timeout;

use super::Endpoint;
use super::admission::MAX_UNCOUNTED_BYTES;
use super::error_response::Rejection;
use super::response_budget::apply_budget;

/// An SSE comment, which clients ignore.
pub(super) const SSE_COMMENT: Bytes = Bytes::from_static(b":\n\n");

pub(super) type Reply = http::Response<ReplyBody>;

/// The body of a response from an [`HttpService`](super::HttpService).
pub struct ReplyBody(Content);

enum Content {
    /// A fully buffered body. Some chunks may be empty.
    Buffered([Bytes; 3]),
    /// `remaining` is the number of bytes that are left, if that is known.
    Stream { chunks: BoxStream<'static, Bytes>, remaining: Option<u64> },
}

impl ReplyBody {
    /// Charges the body's large chunks to `owner` until the client has read them.
    pub(super) fn with_budget(self, endpoint: &Arc<Endpoint>, owner: QuotaOwner) -> Self {
        let remaining = self.size_hint().exact();
        if remaining.is_some_and(|size| size <= MAX_UNCOUNTED_BYTES as u64) {
            return self;
        }
        let chunks = match self.0 {
            Content::Buffered(chunks) => {
                stream::iter(chunks.into_iter().filter(|chunk| !chunk.is_empty())).boxed()
            }
            Content::Stream { chunks, .. } => chunks,
        };
        let chunks = apply_budget(endpoint.clone(), owner, chunks).fuse().boxed();
        Self(Content::Stream { chunks, remaining })
    }
}

pub(super) fn from_status(status: StatusCode) -> Reply {
    let mut reply = Reply::new(ReplyBody(Content::Buffered(Default::default())));
    *reply.status_mut() = status;
    reply
}

pub(super) fn from_json(body: Bytes) -> Reply {
    from_json_chunks([body, Bytes::new(), Bytes::new()])
}

fn from_json_chunks(chunks: [Bytes; 3]) -> Reply {
    let mut reply = Reply::new(ReplyBody(Content::Buffered(chunks)));
    reply
        .headers_mut()
        .insert(header::CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
    reply
}

pub(super) fn from_response(response: Response) -> Reply {
    from_json_chunks(Message::from(response).into_chunks())
}

/// Builds an SSE response from encoded `events`. It sends a comment whenever the stream has been
/// idle for `keep_alive`.
pub(super) fn from_events(
    events: impl Stream<Item = Bytes> + Send + 'static,
    keep_alive: Duration,
) -> Reply {
    let events = stream::unfold(Box::pin(events), move |mut events| async move {
        let event = timeout(keep_alive, events.next()).await.unwrap_or(Some(SSE_COMMENT))?;
        Some((event, events))
    });
    let mut reply =
        Reply::new(ReplyBody(Content::Stream { chunks: events.fuse().boxed(), remaining: None }));
    let headers = reply.headers_mut();
    // Without `charset`, some HTTP clients decode `text/*` as Latin-1.
    headers
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream; charset=utf-8"));
    // These headers stop proxies from buffering or compressing the events.
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    reply
}

pub(super) fn encode_event(id: Option<&str>, message: &Message) -> Bytes {
    let mut event = Vec::new();
    write_event(&mut event, id, Some(message));
    event.into()
}

/// Whether the client accepts an event stream. A missing `Accept` header accepts any type.
pub(super) fn accepts_events(request: &HeaderMap) -> bool {
    let values = request.get_all(header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
    let mut ranges = values.flat_map(|value| value.split([',', ';'])).map(str::trim);
    let matches_sse = |range: &str| {
        ["text/event-stream", "text/*", "*/*"]
            .iter()
            .any(|accepted| accepted.eq_ignore_ascii_case(range))
    };
    !request.contains_key(header::ACCEPT) || ranges.any(matches_sse)
}

impl Endpoint {
    /// Sends `response` as a JSON body, with the HTTP status that its error has in all protocol
    /// versions.
    pub(super) fn build_reply(&self, response: Response) -> Reply {
        match &response.outcome {
            Err(error) if error.code == RpcError::INSUFFICIENT_SCOPE => self
                .auth
                .insufficient_scope_error(&error.required_scopes())
                .with_request_id(response.id)
                .into(),
            Err(error) if error.code == RpcError::OVERLOADED => {
                // A rate limit concerns one caller; a load balancer reads 503 as a failed replica.
                match error.data.as_ref().and_then(|data| data.get::<u64>("retryAfterMs")) {
                    Some(delay_ms) => {
                        Rejection::from_response(StatusCode::TOO_MANY_REQUESTS, response)
                            .with_header(http::header::RETRY_AFTER, delay_ms.div_ceil(1000).into())
                    }
                    None => Rejection::from_response(StatusCode::SERVICE_UNAVAILABLE, response),
                }
                .into()
            }
            _ => from_response(response),
        }
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let next = match &mut self.0 {
            Content::Buffered(chunks) => {
                Poll::Ready(chunks.iter_mut().find(|chunk| !chunk.is_empty()).map(std::mem::take))
            }
            Content::Stream { chunks, remaining } => chunks.poll_next_unpin(cx).map(|chunk| {
                chunk.inspect(|chunk| *remaining = remaining.map(|size| size - chunk.len() as u64))
            }),
        };
        next.map(|bytes| bytes.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Content::Buffered(chunks) => {
                SizeHint::with_exact(chunks.iter().map(|chunk| chunk.len() as u64).sum())
            }
            Content::Stream { remaining, .. } => {
                remaining.map(SizeHint::with_exact).unwrap_or_default()
            }
        }
    }
}

impl fmt::Debug for ReplyBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyBody").finish_non_exhaustive()
    }
}
