//! The context budget's settings of a run.

use std::sync::Arc;

use super::Run;
use crate::ToolSearch;
use crate::model::{LanguageModel, ModelRequest};

/// The context budget. It changes only requests: [`Answer::messages`](super::Answer::messages) stays
/// complete.
///
/// ```
/// use mcp_tools::{generate_text, model::ScriptedModel};
///
/// let (model, small_model) = (ScriptedModel::new(), ScriptedModel::new());
/// let run = generate_text(&model)
///     .context_window(32_000)
///     .summarizer(&small_model)
///     .token_budget(2_000_000)
///     .before_request(|request| request.system = Some("Answer in French.".into()));
/// ```
impl<'a, Mode> Run<'a, Mode> {
    /// Sets when the model gets `search_tools` and `call_tool` instead of every definition. The
    /// default is above 32 KiB of definitions, or above 128 tools.
    pub fn tool_search(self, search: ToolSearch) -> Self {
        self.configure(|engine| engine.options.search = search)
    }

    /// Sets the size above which a result's text is sent as a preview, whose rest the model reads
    /// with `read_result`. The default is 64 KiB, or a quarter of the context window if that is less.
    pub fn max_inline_result_size(self, bytes: usize) -> Self {
        self.configure(|engine| engine.context.settings.max_inline_bytes = Some(bytes))
    }

    /// Sets the context window, overriding [`LanguageModel::context_window`]. Compaction then starts
    /// at three quarters of it.
    pub fn context_window(self, tokens: u64) -> Self {
        self.configure(|engine| engine.context.settings.window_tokens = Some(tokens))
    }

    /// Sets the request size above which old results and images are elided. The default is 120,000
    /// tokens. It is never more than three quarters of a known context window.
    pub fn compaction_threshold(self, tokens: u64) -> Self {
        self.configure(|engine| engine.context.settings.threshold_tokens = Some(tokens))
    }

    /// Sets the model that summarizes old messages when eliding results is not enough. Its usage
    /// counts towards the step that needed the summary.
    pub fn summarizer(self, model: impl LanguageModel + 'a) -> Self {
        self.configure(|engine| engine.context.settings.summarizer = Some(Arc::new(model)))
    }

    /// Stops with [`StopReason::TokenBudget`](super::StopReason::TokenBudget) once the run's input
    /// and output tokens, cached ones included, reach `tokens`. It is checked before each step, so the
    /// last step can exceed it. Usage that the provider does not report is estimated.
    pub fn token_budget(self, tokens: u64) -> Self {
        self.configure(|engine| engine.options.token_budget = Some(tokens))
    }

    /// Adds a hook that can modify each request after compaction, without changing the history.
    pub fn before_request(self, hook: impl FnMut(&mut ModelRequest) + Send + 'a) -> Self {
        self.configure(|engine| engine.options.before_request.push(Box::new(hook)))
    }

    /// Sends every definition and the whole history, with no `read_result` tool. A result is then
    /// truncated at 1 MiB, and a context overflow fails the run.
    pub fn disable_context_budget(self) -> Self {
        self.tool_search(ToolSearch::never())
            .configure(|engine| engine.context.settings.is_disabled = true)
    }
}
