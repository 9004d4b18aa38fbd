//! Serves tools, resources and prompts to MCP clients of every protocol version from one
//! [`Server`].
//!
//! A `Server` is a [`Handler`](mcp_core::Handler). `mcp-stdio` and `mcp-http` serve it over stdio
//! and HTTP, and a client can connect to it in-process.
//!
//! "Legacy" means protocol versions 2024-11-05 to 2025-11-25, which start with `initialize`.
//! "Modern" means 2026-07-28.
//!
//! ```
//! use mcp_core::types::Resource;
//! use mcp_server::Server;
//! use mcp_tools::Tool;
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Sum {
//!     a: f64,
//!     b: f64,
//! }
//!
//! let server = Server::new("calculator", "1.0")
//!     .tool(Tool::new("add", "Adds two numbers.", async |Sum { a, b }| Ok(a + b)).read_only())
//!     .resource(Resource::new("docs://limits", "limits"), async || Ok("Numbers are 64-bit floats."));
//! ```

mod call;
mod client_requests;
mod completion;
mod encoder;
mod handler;
mod layers;
mod lifecycle;
mod lineage;
mod pagination;
mod prompts;
mod publisher;
mod request;
mod resources;
mod rounds;
mod server;
#[cfg(feature = "skills")]
mod skills;
mod source;
mod span;
mod state_keys;
mod subscriptions;
mod system;
mod tasks;
mod test_user;
mod text_arguments;
mod tools;
mod version_compat;

pub use pagination::PageRequest;
pub use prompts::IntoPrompt;
pub use publisher::Publisher;
pub use resources::IntoContents;
pub use server::Server;
pub use source::Source;
pub use state_keys::StateKeys;
pub use tasks::{MemoryTaskStore, StoredTask, TaskStore};
pub use test_user::ServerAsUser;
