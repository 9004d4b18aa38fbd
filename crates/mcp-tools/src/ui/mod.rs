//! The AI SDK's UI message protocol, so that its front ends (`useChat` and the rest) work unchanged.

mod browser_tool;
mod chat;
pub(crate) mod chunk;
pub(crate) mod encoder;
pub(crate) mod keep_alive;
#[cfg_attr(
    not(feature = "client"),
    allow(dead_code, reason = "only the chat handler uses all of it")
)]
pub(crate) mod message;

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

pub use chat::UiChat;
use chunk::Chunk;
use encoder::Encoder;
use futures_core::Stream;
use futures_util::StreamExt;

use self::keep_alive::KeepAlive;
use crate::{StreamText, ToolUse, generate_id};

/// The headers of a response whose body is a [`UiStream`].
pub const UI_STREAM_HEADERS: [(&str, &str); 4] = [
    ("content-type", "text/event-stream"),
    ("cache-control", "no-cache"),
    ("x-vercel-ai-ui-message-stream", "v1"),
    ("x-accel-buffering", "no"),
];

/// A run as server-sent events in the AI SDK's UI message format. In axum, return
/// `(UI_STREAM_HEADERS, Body::from_stream(stream))`.
///
/// As in the AI SDK, a local tool's parts have the type `tool-NAME` and its plain value as output,
/// and a server's tool has `dynamic-tool` parts with the full result. The message's metadata is
/// `{"usage": ..}`.
///
/// ```
/// use mcp_tools::{model::ScriptedModel, stream_text};
///
/// let events = stream_text(ScriptedModel::new()).prompt("Hello.").ui().message_id("reply-1");
/// let events = events.describe_tool_error(|call, _text| format!("{} failed.", call.name));
/// ```
#[must_use = "a stream does nothing until it is read"]
pub struct UiStream<'a> {
    parts: StreamText<'a>,
    encoder: Encoder<'a>,
    keep_alive: KeepAlive,
}

impl<'a> StreamText<'a> {
    /// Encodes the run for an AI SDK front end. As with an [`identity`](Self::identity), the model
    /// is not told why a server's connection failed.
    pub fn ui(self) -> UiStream<'a> {
        // The browser appends to its last message only if the stream has that message's id or none.
        let message_id = self.starts_new_turn().then(generate_id);
        let mut encoder = Encoder::default();
        encoder.chunks.push(Chunk::Start { message_id });
        let keep_alive = KeepAlive::new(KeepAlive::DEFAULT_INTERVAL);
        UiStream { parts: self.mask_connection_errors(), encoder, keep_alive }
    }
}

impl<'a> UiStream<'a> {
    /// Sets the error message that the browser receives when the run fails. The default is generic,
    /// since a provider's error can name accounts and addresses; the error itself is logged.
    pub fn describe_error(mut self, describe: impl Fn(&str) -> String + Send + 'a) -> Self {
        self.encoder.describe_error = Some(Box::new(describe));
        self
    }

    /// Sets the error message that the browser receives for a failed call, from the text that the
    /// model receives. The default states only whether the call ran.
    pub fn describe_tool_error(
        mut self,
        describe: impl Fn(&ToolUse, &str) -> String + Send + 'a,
    ) -> Self {
        self.encoder.describe_tool_error = Some(Box::new(describe));
        self
    }

    /// Sets the id of the assistant's message. The default is a random id for a response to a user
    /// message, and otherwise the id of the message that the browser is continuing.
    pub fn message_id(mut self, id: impl Into<String>) -> Self {
        if let Some(Chunk::Start { message_id }) = self.encoder.chunks.first_mut() {
            *message_id = Some(id.into());
        }
        self
    }

    /// Sets the idle time after which a comment is sent; 15 s by default.
    pub fn keep_alive(self, interval: Duration) -> Self {
        Self { keep_alive: KeepAlive::new(interval), ..self }
    }

    fn poll_events(&mut self, cx: &mut Context<'_>) -> Poll<Option<String>> {
        while self.encoder.chunks.is_empty() {
            match ready!(self.parts.poll_next_unpin(cx)) {
                Some(part) => self.encoder.write(part),
                None => return Poll::Ready(None),
            }
        }
        let mut events = String::new();
        self.encoder.chunks.drain(..).for_each(|chunk| chunk.write_event(&mut events));
        Poll::Ready(Some(events))
    }
}

impl Stream for UiStream<'_> {
    type Item = Result<String, Infallible>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let events = self.poll_events(cx);
        self.keep_alive.poll_events(cx, events).map(|events| events.map(Ok))
    }
}

impl fmt::Debug for UiStream<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UiStream").finish_non_exhaustive()
    }
}
