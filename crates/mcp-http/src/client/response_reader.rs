//! Reads the JSON-RPC messages in an HTTP response body, which is JSON or an event stream.

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use http::header::CONTENT_LENGTH;
use mcp_core::__private::sanitize_for_display;
use mcp_core::http_client::HttpResponse;
use mcp_core::{Frame, Message, ParseError, RequestId, TransportError};

use super::endpoint::Endpoint;
use super::events::{Cursor, Events, is_event_stream};
use super::{body, error, error_response};

#[derive(Default)]
pub(super) struct ResponseReader {
    /// Parsed messages that have not been returned yet: one message, or the rest of a batch in
    /// reverse order.
    single: Option<Message>,
    batch: Vec<Message>,
    events: Option<Box<Events>>,
}

impl ResponseReader {
    /// Starts reading the successful `response` to the request `id`.
    pub(super) async fn read(
        endpoint: &Endpoint,
        response: HttpResponse,
        id: &RequestId,
    ) -> Result<Self, TransportError> {
        let (head, mut rest) = response.into_parts();
        let (limit, is_stream) = (endpoint.limit, is_event_stream(&head.headers));
        let length =
            head.headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
        if !is_stream && length.is_some_and(|length| length > limit) {
            return Err(TransportError::too_large(limit));
        }
        let first = rest.try_next().await?.unwrap_or_default();
        // Some servers send the wrong `Content-Type` for either format, so the content takes
        // precedence.
        let prefix = first.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&first).trim_ascii_start();
        if is_stream && !prefix.starts_with(b"{") {
            return Ok(Self::from_events(Events::new(rest, limit).with_prefix(&first)));
        }
        let bytes = match first.is_empty() && length == Some(0) {
            true => first,
            false => {
                body::read_to_end(first, &mut rest, length.filter(|_| !is_stream), limit).await?
            }
        };
        let mut reader = Self::default();
        let parse_result = reader.parse_frame(bytes.clone(), id);
        if reader.single.iter().chain(&reader.batch).any(|message| may_be_response_to(message, id))
        {
            return Ok(reader);
        }
        if bytes.split(|byte| *byte == b'\n').take(8).any(|line| line.starts_with(b"data:")) {
            return Ok(Self::from_events(
                Events::new(Box::pin(stream::empty()), limit).with_prefix(&bytes),
            ));
        }
        let fallback_error =
            error_response::unexpected_body_error(endpoint, &head, &bytes, "a JSON-RPC response");
        Err(parse_result.err().unwrap_or(fallback_error))
    }

    fn from_events(events: Events) -> Self {
        Self { events: Some(Box::new(events)), ..Self::default() }
    }

    /// Returns the next message, or `None` at the end of the body.
    pub(super) async fn next(&mut self, id: &RequestId) -> Result<Option<Message>, TransportError> {
        loop {
            if let Some(message) = self.single.take().or_else(|| self.batch.pop()) {
                return Ok(Some(message));
            }
            let Some(events) = &mut self.events else { return Ok(None) };
            match events.next().await? {
                None => return Ok(None),
                Some(event) if event.is_message() => self.parse_frame(event.data, id)?,
                Some(event) if event.kind.as_deref() == Some("endpoint") => {
                    return Err(error::malformed(
                        "the server uses the deprecated HTTP+SSE transport; connect with `Sse` or `detect`",
                    )
                    .with_status(http::StatusCode::METHOD_NOT_ALLOWED));
                }
                Some(_) => {}
            }
        }
    }

    /// Parses `frame` and queues its messages. Invalid data is skipped, unless it is a malformed
    /// response to `id`.
    fn parse_frame(&mut self, frame: Bytes, id: &RequestId) -> Result<(), TransportError> {
        let skip = |cause: ParseError| {
            if cause.response_id().is_some_and(|response_id| response_id.matches(id)) {
                return Err(error::malformed(format!("the response is malformed: {cause}")));
            }
            tracing::debug!(
                data = sanitize_for_display(&frame),
                "skipped data that is not a message"
            );
            Ok(())
        };
        match Frame::parse(frame.clone()) {
            Ok(Frame::One(message)) => self.single = Some(message),
            Ok(Frame::Batch(entries)) => {
                for entry in entries.into_iter().rev() {
                    entry.map(|message| self.batch.push(message)).or_else(skip)?;
                }
                // The response ends the exchange, so it is returned last.
                self.batch.sort_by_key(|message| !matches!(message, Message::Response(_)));
            }
            Err(cause) => skip(cause)?,
        }
        Ok(())
    }

    /// See [`Events::advance`].
    pub(super) fn advance(&self, cursor: &mut Cursor) -> bool {
        self.events.as_ref().is_some_and(|events| events.advance(cursor))
    }

    /// Stops decoding and drains the body, so that the connection can be reused.
    pub(super) fn finish(&mut self) {
        if let Some(events) = &mut self.events {
            events.finish();
        }
    }
}

fn may_be_response_to(message: &Message, id: &RequestId) -> bool {
    matches!(message, Message::Response(response)
        if response.outcome.is_err() || response.id.as_ref().is_some_and(|response_id| response_id.matches(id)))
}
