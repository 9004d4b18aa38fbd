//! The Streamable HTTP transport of the Model Context Protocol, on hyper.
//!
//! The `client` feature connects to servers, and the `server` feature serves a handler.

#[cfg(feature = "client")]
mod client;
#[cfg(feature = "client")]
pub use client::{Http, HyperClient, HyperClientBuilder, Redirects, Resolve};

/// Items that `mcp-sse` uses. They are not public API.
#[cfg(feature = "client")]
#[doc(hidden)]
pub mod __private {
    pub use crate::client::endpoint::*;
}

#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
pub use server::{
    AuthFailure, EventLog, HttpListener, HttpService, MemorySessionStore, ReplyBody, SessionLimits,
    SessionStore, serve,
};

#[cfg(any(feature = "client", feature = "server"))]
mod buffer_pool;
