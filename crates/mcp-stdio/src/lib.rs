//! The Model Context Protocol as newline-delimited JSON over a byte stream.
//!
//! A client connects with [`Stdio`] to start a server as a child process, or with [`Pipe`] over any
//! byte stream. A server runs with [`serve`] or [`serve_pipe`].
//!
//! ```
//! use mcp_stdio::Stdio;
//!
//! let server = Stdio::new("npx").args(["-y", "@modelcontextprotocol/server-everything"]).env("MODE", "demo");
//! ```

mod child;
mod environment;
mod lines;
mod pipe;
mod process_tree;
mod serve;
mod std_streams;
mod stderr;
mod stderr_forwarder;
mod stdio;
#[cfg(unix)]
mod watchdog;

pub use pipe::Pipe;
pub use serve::{serve, serve_pipe, serve_pipe_as};
pub use stdio::Stdio;

/// Items for this workspace's other crates. They are not part of the public API.
#[doc(hidden)]
pub mod __private {
    pub use crate::environment::inherited_variables;
}
