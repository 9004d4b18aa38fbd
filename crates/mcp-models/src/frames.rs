//! Splits a response body into the JSON documents that it carries.

use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder};
use aws_smithy_eventstream::smithy::parse_response_headers;
use bytes::{Bytes, BytesMut};
use mcp_core::__private::framing::{Event, EventDecoder, LineDecoder};

use crate::api::{Api, DecodeError};

/// The maximum size of one event, in bytes.
const MAX_FRAME_SIZE: usize = 64 << 20;

pub(crate) enum Frame {
    /// One event of a stream, with its name if the framing has one.
    Event { name: Option<String>, data: Bytes },
    /// A complete response.
    Body(Bytes),
}

pub(crate) enum FrameDecoder {
    ServerSentEvents(EventDecoder),
    JsonLines(LineDecoder),
    AwsEventStream(MessageFrameDecoder, BytesMut),
    Body(BytesMut),
}

impl FrameDecoder {
    /// Selects the framing by the first chunk of the body, because servers ignore `stream` and
    /// mislabel the content type.
    pub fn new(api: Api, is_streaming: bool, first_chunk: &[u8]) -> Self {
        match (api, first_chunk.trim_ascii_start().first()) {
            (Api::Ollama, _) if is_streaming => Self::JsonLines(LineDecoder::new(MAX_FRAME_SIZE)),
            (Api::Ollama, _) | (_, Some(b'{' | b'[' | b'<')) => Self::Body(BytesMut::new()),
            (Api::Bedrock, _) => Self::AwsEventStream(MessageFrameDecoder::new(), BytesMut::new()),
            _ => Self::ServerSentEvents(EventDecoder::new(MAX_FRAME_SIZE)),
        }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        match self {
            Self::ServerSentEvents(events) => events.push(chunk),
            Self::JsonLines(lines) => lines.buffer().extend_from_slice(chunk),
            Self::AwsEventStream(_, buffer) | Self::Body(buffer) => buffer.extend_from_slice(chunk),
        }
    }

    /// Returns the next frame, or `None` if more input is needed.
    pub fn decode_frame(&mut self) -> Result<Option<Frame>, DecodeError> {
        let to_error = |error: &dyn std::error::Error| DecodeError::Invalid(error.to_string());
        match self {
            Self::ServerSentEvents(events) => {
                Ok(events.next_event().map_err(|error| to_error(&error))?.map(Frame::from))
            }
            Self::JsonLines(lines) => {
                let line = lines.next_line().map_err(|error| to_error(&error))?;
                Ok(line.map(|data| Frame::Event { name: None, data }))
            }
            Self::AwsEventStream(decoder, buffer) => {
                let DecodedFrame::Complete(message) =
                    decoder.decode_frame(buffer).map_err(|error| to_error(&error))?
                else {
                    return Ok(None);
                };
                let headers = parse_response_headers(&message).map_err(|error| to_error(&error))?;
                let name = Some(headers.smithy_type.as_str().to_owned());
                Ok(Some(Frame::Event { name, data: message.payload().clone() }))
            }
            Self::Body(_) => Ok(None),
        }
    }

    /// Returns the unterminated frame at the end of the body, which may be truncated.
    pub fn take_last_frame(&mut self) -> Option<Frame> {
        match self {
            Self::ServerSentEvents(events) => events.take_unterminated_event().map(Frame::from),
            Self::JsonLines(lines) => {
                Some(Frame::Event { name: None, data: lines.take_last_line().ok()?? })
            }
            Self::AwsEventStream(..) => None,
            Self::Body(buffer) => Some(Frame::Body(buffer.split().freeze())),
        }
    }
}

impl From<Event> for Frame {
    fn from(event: Event) -> Self {
        Self::Event { name: event.kind, data: event.data }
    }
}
