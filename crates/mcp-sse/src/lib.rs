#![doc = include_str!("../README.md")]

mod detect;
mod transport;

use std::time::Duration;

use mcp_core::{BoxFuture, Connect, ConnectOptions, Transport, TransportError};
use mcp_http::Http;

pub use detect::{Detect, detect};

/// A connector for the HTTP+SSE transport of protocol version 2024-11-05.
///
/// The session ends with its event stream, so the client starts a new session after a disconnect.
#[derive(Clone, Debug)]
#[must_use]
pub struct Sse(Http);

impl Sse {
    /// Creates a connector for the event stream at a URL. To set headers, credentials or a proxy,
    /// pass an [`Http`].
    pub fn new(server: impl Into<Http>) -> Self {
        Self(server.into())
    }
}

impl Connect for Sse {
    fn connect(
        &self,
        options: ConnectOptions,
    ) -> BoxFuture<'_, Result<Box<dyn Transport>, TransportError>> {
        Box::pin(async move { Ok(Box::new(transport::open(&self.0, &options).await?) as _) })
    }

    fn label(&self) -> String {
        self.0.label()
    }

    fn time_since_user_interaction(&self) -> Option<Duration> {
        self.0.time_since_user_interaction()
    }
}
