//! The protocol's types, with one representation for all protocol versions.
//!
//! Deserialization is lenient: `null` is treated as absent, and unknown fields and content types
//! are preserved. Serialization omits absent fields. Arguments, schemas and structured content
//! remain raw [`Json`](crate::Json). Every struct implements `Default`, for use with struct update
//! syntax.
//!
//! ```
//! use mcp_core::types::{ToolAnnotations, ToolDefinition};
//!
//! let tool = ToolDefinition {
//!     annotations: Some(ToolAnnotations { read_only_hint: Some(true), ..Default::default() }),
//!     ..ToolDefinition::new("clock")
//! };
//! assert!(tool.is_idempotent());
//! ```

mod content;
mod elicitation;
mod input;
mod lifecycle;
mod notifications;
mod page;
mod prompts;
mod resources;
mod sampling;
#[cfg(feature = "skills")]
mod skills;
mod tasks;
mod tools;
pub(crate) mod wire;

pub use content::*;
pub use elicitation::*;
pub use input::*;
pub use lifecycle::*;
pub use notifications::*;
pub use page::*;
pub use prompts::*;
pub use resources::*;
pub use sampling::*;
#[cfg(feature = "skills")]
pub use skills::*;
pub use tasks::*;
pub use tools::*;
pub(crate) use wire::{wire_enum, wire_object};
