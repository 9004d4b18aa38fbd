//! Decodes a response body as server-sent events.

use std::fmt;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::TryStreamExt;
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use mcp_core::__private::framing::{Event, EventDecoder};
use mcp_core::http_client::HttpBody;
use mcp_core::{Frame, TransportError};

use super::body;
use crate::buffer_pool;

/// Bytes to read before yielding to the runtime. Tokio's cooperative budget counts reads, and one
/// read can contain, or decompress to, megabytes of SSE comments. Without a yield, such a stream
/// would prevent timeouts from firing.
const YIELD_AFTER_BYTES: usize = 2 << 20;

/// The server-sent events of one response.
pub struct Events {
    /// `None` after the body has ended.
    body: Option<HttpBody>,
    decoder: EventDecoder,
    /// Bytes read since the last event.
    pending_bytes: usize,
    /// Bytes read since the last yield.
    bytes_since_yield: usize,
}

/// The position in an event stream. It is preserved across reconnects.
#[derive(Default)]
pub(super) struct Cursor {
    pub(super) last_id: Option<HeaderValue>,
    pub(super) retry: Option<Duration>,
}

impl Events {
    /// Decodes `body`. An event of more than `limit` bytes is an error.
    pub fn new(body: HttpBody, limit: usize) -> Self {
        Self {
            body: Some(body),
            decoder: EventDecoder::new(limit),
            pending_bytes: 0,
            bytes_since_yield: 0,
        }
    }

    /// Prepends `prefix`, which was read from the body to detect its format.
    pub(super) fn with_prefix(mut self, prefix: &[u8]) -> Self {
        self.push(prefix);
        self
    }

    fn push(&mut self, bytes: &[u8]) {
        let was_small = self.pending_bytes < buffer_pool::MIN_POOLED_BYTES;
        self.pending_bytes = self.pending_bytes.saturating_add(bytes.len());
        if was_small && self.pending_bytes >= buffer_pool::MIN_POOLED_BYTES {
            self.decoder.swap_buffer(buffer_pool::acquire(usize::MAX));
        }
        self.decoder.push(bytes);
    }

    /// Returns the next event, or `None` at the end of the stream.
    pub async fn next(&mut self) -> Result<Option<Event>, TransportError> {
        while let Some(body) = &mut self.body {
            if let Some(event) = self.decoder.next_event()? {
                if std::mem::take(&mut self.pending_bytes) >= buffer_pool::MIN_POOLED_BYTES {
                    buffer_pool::release(
                        self.decoder.swap_buffer(BytesMut::new()),
                        event.data.len(),
                    );
                }
                return Ok(Some(event));
            }
            if self.bytes_since_yield >= YIELD_AFTER_BYTES {
                self.bytes_since_yield = 0;
                tokio::task::yield_now().await;
            }
            let Some(chunk) = body.try_next().await? else {
                self.body = None;
                return Ok(self.decoder.take_unterminated_event().filter(is_complete));
            };
            self.bytes_since_yield += chunk.len();
            self.push(&chunk);
        }
        Ok(None)
    }

    /// Advances `cursor` to the current position. Returns whether its event id changed.
    pub(super) fn advance(&self, cursor: &mut Cursor) -> bool {
        cursor.retry = self.decoder.retry().or(cursor.retry);
        let id = self.decoder.last_event_id().and_then(|id| HeaderValue::from_str(id).ok());
        let has_advanced = id.is_some() && id != cursor.last_id;
        if has_advanced {
            cursor.last_id = id;
        }
        has_advanced
    }

    /// Stops decoding and drains the body, so that the connection can be reused.
    pub(super) fn finish(&mut self) {
        if let Some(body) = self.body.take() {
            body::drain(body);
        }
    }
}

/// Whether `event`, which lacks its terminating blank line, contains a complete message.
fn is_complete(event: &Event) -> bool {
    serde_json::from_slice::<serde::de::IgnoredAny>(&event.data).is_ok()
        && Frame::parse(event.data.clone()).is_ok()
}

pub(super) fn is_event_stream(headers: &http::HeaderMap) -> bool {
    const MEDIA_TYPE: &[u8] = b"text/event-stream";
    let prefix =
        headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..MEDIA_TYPE.len()));
    prefix.is_some_and(|prefix| prefix.eq_ignore_ascii_case(MEDIA_TYPE))
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}
