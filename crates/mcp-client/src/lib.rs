//! A Model Context Protocol client for every protocol version, over any
//! [`Connect`](mcp_core::Connect).
//!
//! It negotiates the version, enforces timeouts, retries requests when that is safe, handles
//! elicitation, sampling and roots requests, waits for tasks, and reconnects. It runs on tokio.
//!
//! ```
//! use mcp_client::{Client, ClientError};
//! use serde_json::json;
//!
//! async fn add(server: impl mcp_core::Connect) -> Result<(), ClientError> {
//!     let client = Client::connect(server).await?;
//!     for tool in client.list_tools().await? {
//!         println!("{}", tool.name);
//!     }
//!     let sum = client.call_tool("get-sum", json!({"a": 2, "b": 40})).await?;
//!     println!("{}", sum.text());
//!     client.close().await
//! }
//! ```

#[cfg(feature = "apps")]
mod apps;
mod builder;
mod cache;
mod call;
mod changes;
mod cleanup;
mod client;
mod client_state;
mod connection;
mod deadline;
mod error;
mod input;
mod list;
mod options;
#[cfg(feature = "validate")]
mod output_schema;
mod params;
mod persistence;
mod queue;
mod retry;
mod run_input;
#[cfg(feature = "skills")]
mod skills;
mod subscribers;
mod task;
mod tool_cache;
#[cfg(feature = "validate")]
mod validate;

#[cfg(feature = "apps")]
pub use apps::App;
pub use builder::ClientBuilder;
pub use call::{Call, Step};
pub use changes::ChangeStream;
pub use client::Client;
pub use error::{ClientError, ClientErrorKind};
pub use input::InputHandler;
pub use list::List;
pub use mcp_core::Outcome;
pub use options::EncodedCapabilities;
pub use persistence::{SavedSession, SavedTask};
#[cfg(feature = "skills")]
pub use skills::LoadedSkill;
pub use subscribers::Change;
pub use task::TaskHandle;

type Result<T, E = ClientError> = std::result::Result<T, E>;

/// Items for the toolkit's other crates. They are not public API.
#[doc(hidden)]
pub mod __private {
    pub use crate::call::get_error_type;
    #[cfg(feature = "validate")]
    pub use crate::output_schema::OutputSchema;
    pub use crate::run_input::*;
}
