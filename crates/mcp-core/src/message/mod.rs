//! JSON-RPC messages.

mod encode;
mod fast_parse;
mod id;
mod parse;
mod payload;
mod rpc_error;

use std::borrow::Cow;

use http::HeaderMap;

pub use id::RequestId;
pub use parse::ParseError;
pub use payload::Payload;
pub use rpc_error::RpcError;

use crate::names::{meta, method};
use crate::types::Cancelled;
use crate::{Json, Version};

/// Any JSON-RPC message.
#[derive(Clone, Debug)]
pub enum Message {
    /// A request, which receives one response.
    Request(Request),
    /// A notification, which receives no response.
    Notification(Notification),
    /// The response to a request.
    Response(Response),
}

/// The contents of one line, SSE event or HTTP body.
#[derive(Clone, Debug)]
pub enum Frame {
    /// A single message.
    One(Message),
    /// A batch (2025-03-26 only). Each entry is parsed independently.
    Batch(Vec<Result<Message, ParseError>>),
}

impl Frame {
    /// The messages, in order.
    pub fn into_messages(self) -> impl Iterator<Item = Result<Message, ParseError>> {
        let (one, batch) = match self {
            Self::One(message) => (Some(Ok(message)), Vec::new()),
            Self::Batch(messages) => (None, messages),
        };
        one.into_iter().chain(batch)
    }
}

/// A message that expects a response.
///
/// ```
/// use mcp_core::{Message, Payload, Request};
///
/// let request = Request::new(7, "tools/list", Payload::encode(&serde_json::json!({"cursor": "2"}))?);
/// let line = Message::from(request).to_bytes();
/// assert_eq!(line, r#"{"jsonrpc":"2.0","id":7,"method":"tools/list","params":{"cursor":"2"}}"#);
/// # Ok::<(), mcp_core::JsonError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Request {
    /// Unique among the sender's pending requests. The progress token, if present, must have the
    /// same value, because a pipe routes progress notifications by request id.
    pub id: RequestId,
    /// The method's name.
    pub method: Cow<'static, str>,
    /// The params, `_meta` included.
    pub params: Payload,
    /// The routing headers for HTTP, which are not part of the JSON-RPC message. In a received
    /// request, it contains the header values of a modern HTTP request and is otherwise empty.
    pub route: RoutingHeaders,
}

impl Request {
    /// Creates a request with an empty [`RoutingHeaders`].
    pub fn new(
        id: impl Into<RequestId>,
        method: impl Into<Cow<'static, str>>,
        params: Payload,
    ) -> Self {
        Self { id: id.into(), method: method.into(), params, route: RoutingHeaders::default() }
    }

    /// Whether dropping this request's exchange should notify the server. Handshake requests are
    /// excluded: `initialize` must not be cancelled, and a legacy server may crash on any other
    /// first message. So is `ping`, which starts no work and is part of the handshake on a pipe.
    pub fn is_cancellable(&self) -> bool {
        !matches!(&*self.method, method::INITIALIZE | method::DISCOVER | method::PING)
    }
}

/// The values of a request's HTTP routing headers, so that a transport can route it without parsing
/// the body.
#[derive(Clone, Default)]
pub struct RoutingHeaders {
    /// The request's protocol version, if it may differ from the negotiated version, as for the
    /// discovery probe.
    pub version: Option<Version>,
    /// The name of the target tool, prompt, resource or task, before header encoding.
    pub name: Option<String>,
    /// Per-request headers, including `Mcp-Param-*`.
    pub headers: Option<Box<HeaderMap>>,
}

impl RoutingHeaders {
    /// Fails if the headers of a received request do not match its params. `version` is the
    /// protocol version in `_meta`, and `name` is the param selected by
    /// [`name_key`](crate::routing::name_key). Succeeds if no routing headers are set.
    #[inline]
    pub fn check(&self, version: Option<&str>, name: Option<&str>) -> Result<(), RpcError> {
        let Some(expected) = self.version else { return Ok(()) };
        crate::routing::validate_headers((expected.as_str(), self.name.as_deref()), version, name)
    }
}

impl std::fmt::Debug for RoutingHeaders {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // Header values may be secrets.
        f.debug_struct("RoutingHeaders")
            .field("version", &self.version)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

const CLOSE_STREAM: &str = "$/closeStream";

/// A message that receives no response.
#[derive(Clone, Debug)]
pub struct Notification {
    /// The method's name.
    pub method: Cow<'static, str>,
    /// The params, `_meta` included.
    pub params: Payload,
}

impl Notification {
    /// Creates a notification.
    pub fn new(method: impl Into<Cow<'static, str>>, params: Payload) -> Self {
        Self { method: method.into(), params }
    }

    /// Creates the notification that cancels the request `id`.
    pub fn cancelled(id: RequestId) -> Self {
        Self::new(
            method::CANCELLED,
            Json::of(&Cancelled { request_id: Some(id), ..Cancelled::default() }).into(),
        )
    }

    /// Creates an internal signal that makes the HTTP transport close a legacy request's stream
    /// while the request continues; the client then resumes the stream. It is never sent on the
    /// wire, so yield it only to an HTTP caller.
    pub fn close_stream() -> Self {
        Self::new(CLOSE_STREAM, Payload::default())
    }

    /// Whether this is [`close_stream`](Self::close_stream).
    pub fn closes_stream(&self) -> bool {
        self.method == CLOSE_STREAM
    }

    /// Returns the id of the cancelled request, if this is `notifications/cancelled`.
    pub fn cancelled_request_id(&self) -> Option<RequestId> {
        (self.method == method::CANCELLED).then(|| self.params.get("requestId"))?
    }

    /// Returns the id of the `subscriptions/listen` request that this notification belongs to.
    pub fn subscription_id(&self) -> Option<RequestId> {
        self.params.get::<Json>("_meta")?.get(meta::SUBSCRIPTION_ID)
    }
}

/// The response to a request.
#[derive(Clone, Debug)]
pub struct Response {
    /// The request's id; `None` in the error response to an unparsable request.
    pub id: Option<RequestId>,
    /// The result or the error.
    pub outcome: Result<Payload, RpcError>,
}

impl Response {
    /// Creates the response to the request `id`.
    pub fn new(id: RequestId, outcome: Result<Payload, RpcError>) -> Self {
        Self { id: Some(id), outcome }
    }
}

/// A message that expects no response.
#[derive(Clone, Debug)]
pub enum OneWayMessage {
    /// A notification.
    Notification(Notification),
    /// The response to a legacy server-to-client request.
    Response(Response),
}

macro_rules! impl_from_variant {
    ($($outer:ident :: $variant:ident($inner:ty),)*) => {$(
        impl From<$inner> for $outer {
            fn from(inner: $inner) -> Self {
                Self::$variant(inner)
            }
        }
    )*};
}

impl_from_variant! {
    Message::Request(Request),
    Message::Notification(Notification),
    Message::Response(Response),
    OneWayMessage::Notification(Notification),
    OneWayMessage::Response(Response),
    Frame::One(Message),
}

impl From<OneWayMessage> for Message {
    fn from(message: OneWayMessage) -> Self {
        match message {
            OneWayMessage::Notification(notification) => notification.into(),
            OneWayMessage::Response(response) => response.into(),
        }
    }
}
