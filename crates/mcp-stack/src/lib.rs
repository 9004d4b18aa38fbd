#![doc = include_str!("../README.md")]

pub mod prelude;

#[cfg(feature = "chat")]
pub use mcp_chat as chat;
#[cfg(feature = "client")]
pub use mcp_client as client;
pub use mcp_core as protocol;
#[cfg(feature = "genai")]
pub use mcp_genai as genai;
#[cfg(feature = "host")]
pub use mcp_host as host;
#[cfg(any(feature = "http", feature = "http-server"))]
pub use mcp_http as http;
#[cfg(feature = "models")]
pub use mcp_models as models;
#[cfg(any(feature = "oauth", feature = "jwt"))]
pub use mcp_oauth as oauth;
#[cfg(feature = "otel")]
pub use mcp_otel as otel;
#[cfg(feature = "redis")]
pub use mcp_redis as redis;
#[cfg(feature = "rig")]
pub use mcp_rig as rig;
#[cfg(feature = "server")]
pub use mcp_server as server;
#[cfg(feature = "sse")]
pub use mcp_sse as sse;
#[cfg(feature = "stdio")]
pub use mcp_stdio as stdio;

/// Tools, tool sets and the tool loop.
#[cfg(feature = "tools")]
pub mod tools {
    /// Makes a [`Tool`] of a function; see [`mcp_tools::tool`].
    // An attribute has no `$crate`, so this one is a variant whose expansion names `mcp_stack`.
    #[cfg(feature = "macros")]
    pub use mcp_tools::__private::stack_tool as tool;
    pub use mcp_tools::*;
}
