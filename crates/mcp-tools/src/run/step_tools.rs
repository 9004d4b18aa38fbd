//! Keeps a run's tool definitions current, and unchanged from step to step where possible.

use std::sync::Arc;

use super::RunErrorKind;
use crate::model::{ToolChoice, ToolSpec};
use crate::provider::ModelTools;

/// The tools that are sent in full although search is enabled.
#[derive(Default)]
pub(super) struct SentTools {
    /// The forced tools. Each stays for the rest of the run, so that the prompt cache stays valid.
    pub included_names: Vec<String>,
    /// The tools whose definitions the request contains.
    source: Option<Arc<ModelTools>>,
}

impl SentTools {
    /// Converts `choice` to the provider's tool names, and includes a forced tool.
    pub fn convert_tool_choice(
        &mut self,
        choice: ToolChoice,
        tools: &ModelTools,
    ) -> Result<ToolChoice, RunErrorKind> {
        match choice {
            ToolChoice::Tool(name) => {
                let (_, converted) = tools.resolve_original_name(&name).ok_or_else(|| {
                    RunErrorKind::ToolChoice(format!("`{name}` is not among the active tools"))
                })?;
                if !self.included_names.contains(&name) {
                    self.included_names.push(name);
                    self.source = None;
                }
                Ok(ToolChoice::Tool(converted.spec().name.to_string()))
            }
            ToolChoice::Required if !tools.has_active_tools() => {
                Err(RunErrorKind::ToolChoice("there are no active tools".into()))
            }
            choice => Ok(choice),
        }
    }

    /// Updates the request's tool definitions, if they have changed.
    pub fn update_specs(&mut self, specs: &mut Vec<ToolSpec>, tools: &Arc<ModelTools>) {
        if !self.source.as_ref().is_some_and(|source| Arc::ptr_eq(source, tools)) {
            let sent_tools = tools.list_sent_tools(&self.included_names);
            *specs = sent_tools.map(|tool| tool.spec().clone()).collect();
            self.source = Some(tools.clone());
        }
    }
}
