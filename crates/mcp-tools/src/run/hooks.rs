//! The arguments of the application's hooks.

use std::fmt;
use std::sync::Arc;

use super::StepResult;
use crate::model::{ChatMessage, LanguageModel, ModelSettings, ToolCall, ToolChoice};

/// The next model request, which [`Run::before_step`](super::Run::before_step) can modify.
///
/// Changes to `messages` and `system` persist for the rest of the run; the others apply only to
/// this step.
#[non_exhaustive]
pub struct NextStep<'a> {
    /// The steps so far.
    pub steps: &'a [StepResult],
    /// The conversation.
    pub messages: &'a mut Vec<ChatMessage>,
    /// The system prompt.
    pub system: &'a mut Option<String>,
    /// Whether the model may, must or must not call a tool.
    pub tool_choice: ToolChoice,
    /// Name patterns of the tools to send to the model, overriding the run's setting.
    pub active_tools: Option<Vec<String>>,
    /// The model's settings.
    pub settings: ModelSettings,
    /// The model for this step, overriding the run's model.
    pub model: Option<Arc<dyn LanguageModel>>,
}

impl fmt::Debug for NextStep<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NextStep")
            .field("steps", &self.steps.len())
            .field("tool_choice", &self.tool_choice)
            .field("active_tools", &self.active_tools)
            .finish_non_exhaustive()
    }
}

/// An invalid tool call, passed to [`Run::repair`](super::Run::repair).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InvalidToolCall {
    /// The call as the model generated it, with the provider's tool name and argument keys.
    pub call: ToolCall,
    /// The error message.
    pub error: String,
    /// The schema that was sent to the model, if the tool exists.
    pub schema: Option<mcp_core::Json>,
}
