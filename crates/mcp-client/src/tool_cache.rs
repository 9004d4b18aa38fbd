//! Cache of the tool metadata that calls need: retry hints, task support, header annotations and
//! output schema.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use mcp_core::__private::lock;
use mcp_core::__private::routing::HeaderParams;
use mcp_core::types::{TaskSupport, ToolDefinition};

/// Bounds memory if a server keeps returning new tool names. Far more than a model can use.
const MAX_TOOLS: usize = 100_000;

/// Metadata of the most recently listed tools. A tool with only default metadata has no entry.
#[derive(Default)]
pub(crate) struct ToolMetadataCache {
    state: Mutex<State>,
    /// Held while a call fetches `tools/list`, so that concurrent calls share one fetch.
    pub fetch_lock: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    tools: HashMap<Box<str>, ToolMetadata>,
    is_complete: bool,
    is_stale: bool,
}

#[derive(Clone)]
pub(crate) enum ToolCacheLookup {
    Hit(ToolMetadata),
    /// The tools were never listed, or this tool had no entry before the list changed.
    Miss,
    /// The tool had an entry, and the server has since sent `notifications/tools/list_changed`.
    Stale,
}

#[derive(Clone, Default)]
pub(crate) struct ToolMetadata {
    /// Whether the tool is read-only or idempotent; `None` if it has no such hint.
    pub is_idempotent: Option<bool>,
    pub task: TaskSupport,
    /// The arguments that are mirrored in headers, or the error from invalid `x-mcp-header`
    /// annotations.
    pub header_params: Option<Arc<Result<HeaderParams, String>>>,
    pub output_schema: Option<Arc<str>>,
}

impl ToolMetadata {
    pub fn from_definition(tool: &ToolDefinition) -> Self {
        let header_params = HeaderParams::from_schema(&tool.input_schema);
        let has_header_params = !header_params.as_ref().is_ok_and(HeaderParams::is_empty);
        let idempotent = tool.annotations.as_ref().and_then(|hints| hints.idempotent_hint);
        let output_schema = tool.output_schema.as_ref().filter(|_| cfg!(feature = "validate"));
        Self {
            is_idempotent: tool.is_idempotent().then_some(true).or(idempotent),
            task: tool.task_support(),
            header_params: has_header_params.then(|| Arc::new(header_params)),
            output_schema: output_schema.map(|schema| schema.as_str().into()),
        }
    }

    fn is_empty(&self) -> bool {
        self.is_idempotent.is_none()
            && self.task == TaskSupport::Forbidden
            && self.header_params.is_none()
            && self.output_schema.is_none()
    }
}

impl ToolCacheLookup {
    pub fn metadata(&self) -> Option<&ToolMetadata> {
        match self {
            Self::Hit(metadata) => Some(metadata),
            Self::Miss | Self::Stale => None,
        }
    }
}

impl ToolMetadataCache {
    pub fn get(&self, name: &str) -> ToolCacheLookup {
        let state = lock(&self.state);
        match state.tools.get(name) {
            Some(_) if state.is_stale => ToolCacheLookup::Stale,
            Some(metadata) => ToolCacheLookup::Hit(metadata.clone()),
            None if state.is_complete => ToolCacheLookup::Hit(ToolMetadata::default()),
            None => ToolCacheLookup::Miss,
        }
    }

    /// Stores the metadata of one page of tools, or of all tools if `is_complete` is true.
    pub fn update<'a>(
        &self,
        tools: impl Iterator<Item = (&'a str, ToolMetadata)>,
        is_complete: bool,
    ) {
        let mut state = lock(&self.state);
        if is_complete || state.is_stale {
            *state = State { is_complete, ..State::default() };
        }
        for (name, metadata) in tools {
            if metadata.is_empty() {
                state.tools.remove(name);
            } else if state.tools.len() < MAX_TOOLS {
                state.tools.insert(name.into(), metadata);
            }
        }
    }

    pub fn expire(&self) {
        let mut state = lock(&self.state);
        (state.is_complete, state.is_stale) = (false, true);
    }
}
