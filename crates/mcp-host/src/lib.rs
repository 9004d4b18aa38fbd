//! Runs and supervises every MCP server in a config file, as one tool set or one gateway.
//!
//! A [`Config`] lists the servers, a [`Host`] runs them, and with the `gateway` feature a `Gateway`
//! serves them as one server.
//!
//! ```no_run
//! use mcp_host::Host;
//!
//! # async fn demo() -> Result<(), mcp_host::HostError> {
//! let host = Host::from_file(".mcp.json").await?;
//! for name in host.tools().snapshot().names() {
//!     println!("{name}");
//! }
//! host.shutdown().await;
//! # Ok(()) }
//! ```

mod approvals;
mod config;
mod error;
#[cfg(feature = "gateway")]
mod gateway;
mod host;

pub use approvals::Approvals;
pub use config::{
    ApiKeys, CommandEndpoint, Config, ConfigError, ConfigLoader, CustomEndpoint, Endpoint,
    HeadersHelper, HttpKind, Isolation, OAuthSettings, ServerConfig, UrlEndpoint,
};
pub use error::{HostError, HostErrorKind};
#[cfg(feature = "gateway")]
pub use gateway::{CallTarget, Gateway};
pub use host::{
    Host, HostBuilder, HostEvent, HostedTool, ServerItem, ServerState, ServerStatus,
    UnapprovedInstructions, UnapprovedTool,
};

/// Items for this workspace's other crates. They are not part of the public API.
#[doc(hidden)]
pub mod __private {
    pub use crate::config::is_empty_authorization;
}
