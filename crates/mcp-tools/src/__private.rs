//! Items for `#[tool]` expansions and the toolkit's other crates. They are not public API.

#[cfg(feature = "macros")]
pub use mcp_macros::stack_tool;
pub use schemars;
pub use serde;

pub use crate::names::unique_tool_names;
pub use crate::tool::into_result::{InfallibleResult, ReturnValue};

/// What a model's name implies, for the model adapters.
#[cfg(feature = "generate")]
pub mod family {
    pub use crate::model::family::*;
}

/// The server's API to a [`Context`](crate::Context).
pub mod serving {
    pub use crate::tool::serving::*;
}

/// The context budget's tools, for the gateway.
#[cfg(feature = "budget")]
pub mod budget {
    pub use crate::budget::BuiltinNames;
    pub use crate::budget::call::*;
    pub use crate::budget::read::build_read_definition;
    pub use crate::budget::search::{build_search_definition, measure_definition};
}

/// The UI message format and a run's stored state, for the chat handler.
#[cfg(all(feature = "generate", feature = "client"))]
pub mod chat {
    pub use crate::run::generate_id;
    pub use crate::run::managed::*;
    pub use crate::ui::chunk::*;
    pub use crate::ui::encoder::*;
    pub use crate::ui::keep_alive::*;
    pub use crate::ui::message::*;
}
