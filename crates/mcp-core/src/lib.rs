//! The definitions shared by all crates of the toolkit: JSON-RPC messages, the protocol [`types`],
//! and the traits that connect clients, transports and servers. It needs no async runtime.
//!
//! A client uses a [`Transport`], which a [`Connect`] creates. A server transport dispatches to a
//! [`Handler`]. Both take a [`Request`] and return an [`Exchange`].
//!
//! ```
//! use mcp_core::types::CallToolResult;
//! use mcp_core::{Frame, Message};
//!
//! let line = r#"{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"42"}]}}"#;
//! let Frame::One(Message::Response(response)) = Frame::parse(line.into())? else { panic!() };
//! let result: CallToolResult = response.outcome?.decode()?;
//! assert_eq!(result.text(), "42");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[doc(hidden)]
pub mod __private;
mod bus;
mod caller;
mod exchange;
mod framing;
mod handler;
pub mod http_client;
mod json;
pub mod limits;
mod message;
mod middleware;
pub mod names;
mod negotiation;
pub mod pipe;
mod routing;
mod transport;
mod transport_error;
pub mod types;
mod verifier;
mod version;

pub use bytes::Bytes;
pub use futures_core::future::BoxFuture;
pub use futures_core::stream::BoxStream;

pub use bus::{Bus, MemoryBus, StoreError};
pub use caller::{Caller, Identity, Session, SessionId, SessionState};
pub use exchange::Exchange;
pub use handler::Handler;
pub use json::{Json, JsonError, Object};
pub use message::{
    Frame, Message, Notification, OneWayMessage, ParseError, Payload, Request, RequestId, Response,
    RoutingHeaders, RpcError,
};
pub use middleware::{CallStatus, Invocation, Middleware, Next};
pub use negotiation::NegotiatedServer;
pub use transport::{CloseMode, Connect, ConnectOptions, Fallback, Transport};
pub use transport_error::{Outcome, TransportError, TransportErrorKind};
pub use verifier::{FixedToken, ProtectedResource, TokenError, TokenVerifier};
pub use version::{Era, UnknownVersion, Version};
