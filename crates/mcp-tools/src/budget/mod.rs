//! The context budget's tools: `search_tools`, `call_tool` and `read_result`.
//!
//! This module depends on no model or provider, so that the tool loop, `Dispatcher` and the gateway share
//! it.

pub(crate) mod call;
pub(crate) mod keywords;
pub(crate) mod preview;
mod ranker;
pub(crate) mod read;
pub(crate) mod search;
mod store;
mod topics;
mod words;

pub use ranker::{KeywordRanker, ToolRanker};
pub use search::ToolSearch;
pub use store::ResultStore;

/// A result with more bytes of text is sent to a model as a preview.
#[cfg(feature = "generate")]
pub(crate) const DEFAULT_MAX_INLINE_BYTES: usize = 64 << 10;

/// Maximum bytes of one result's text that are retained for `read_result`.
pub(crate) const MAX_STORED_BYTES: usize = 16 << 20;

/// The names of the budget's tools.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuiltinNames {
    /// `search_tools`
    pub search: String,
    /// `call_tool`
    pub call: String,
    /// `read_result`
    pub read: String,
}

impl BuiltinNames {
    /// Appends `_` to each name until `is_used` returns false for it.
    pub fn new(is_used: impl Fn(&str) -> bool) -> Self {
        let [search, call, read] = ["search_tools", "call_tool", "read_result"].map(|name| {
            let mut name = name.to_owned();
            while is_used(&name) {
                name.push('_');
            }
            name
        });
        Self { search, call, read }
    }
}

fn build_definition(
    name: &str,
    description: String,
    schema: serde_json::Value,
) -> mcp_core::types::ToolDefinition {
    mcp_core::types::ToolDefinition {
        description: Some(description),
        input_schema: schema.into(),
        ..mcp_core::types::ToolDefinition::new(name)
    }
}

/// Returns the longest prefix of `text` that has at most `max_bytes` bytes.
pub(crate) fn truncate_text(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
