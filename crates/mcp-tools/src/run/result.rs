//! The result types of a run.

use std::fmt;
use std::sync::Arc;

use mcp_core::Json;
use mcp_core::types::CallToolResult;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{PausedRun, RunError, RunErrorKind};
use crate::model::{ChatMessage, FinishReason, Usage};

/// The result of a run. Its `Display` output is its text.
#[doc(alias = "RunResult", alias = "GenerateTextResult")]
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Answer {
    /// The text of the model's last response. It is complete only if `stop` is
    /// [`StopReason::Answered`].
    pub text: String,
    /// Why the run ended.
    pub stop: StopReason,
    /// Each model response, with its tool calls.
    pub steps: Vec<StepResult>,
    /// The token usage of every request that this run sent. It excludes the steps before a pause,
    /// which the paused run has reported.
    pub usage: Usage,
    /// The full conversation. Every tool call in it has a reply, however the run ended, so it can
    /// always be continued.
    pub messages: Vec<ChatMessage>,
    /// The run to resume, when `stop` is [`StopReason::Approval`] or [`StopReason::Input`].
    pub paused: Option<PausedRun>,
    /// The structured output, if [`Run::output`](super::Run::output) requested one.
    pub output: Option<Json>,
}

impl Answer {
    /// Every call of the run with its result, in order.
    pub fn tool_outcomes(&self) -> impl Iterator<Item = &ToolOutcome> {
        self.steps.iter().flat_map(|step| &step.tools)
    }

    /// Decodes the structured output that [`Run::output`](super::Run::output) requested.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, RunError> {
        let parsed = match &self.output {
            Some(output) => output.decode().map_err(|error| error.to_string()),
            None if self.stop == StopReason::Answered => {
                Err("no output type was requested; add `.output::<T>()`".into())
            }
            None => Err(self.stop.to_string()),
        };
        parsed.map_err(|reason| RunError::new(RunErrorKind::Output(reason), self.clone()))
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StopReason {
    /// The model returned a final response.
    #[default]
    Answered,
    /// The response was truncated at the model's output token limit.
    Length,
    /// The provider's content filter blocked the response.
    ContentFilter,
    /// The model was still calling tools at the last step allowed.
    StepLimit,
    /// The run used its [`token_budget`](super::Run::token_budget).
    TokenBudget,
    /// A stop condition was met.
    Condition,
    /// Tool calls are awaiting approval; see [`Answer::paused`].
    Approval,
    /// Tool calls are awaiting their output from the front end, and none is awaiting approval; see
    /// [`Answer::paused`].
    Input,
    /// The run was cancelled or dropped.
    Cancelled,
    /// The run ended with a [`RunError`].
    Failed,
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Answered => "the model answered",
            Self::Length => "the response was truncated at the model's output limit",
            Self::ContentFilter => "the provider's content filter blocked the response",
            Self::StepLimit => "the step limit was reached before the model answered",
            Self::TokenBudget => "the token budget was used before the model answered",
            Self::Condition => "a stop condition was met",
            Self::Approval => "a tool call is awaiting approval",
            Self::Input => "a tool call is awaiting input from the front end",
            Self::Cancelled => "the run was cancelled",
            Self::Failed => "the run failed",
        })
    }
}

/// One model response, and the results of its tool calls.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepResult {
    /// The generated text.
    pub text: String,
    /// The reasoning text, if the provider returns it.
    pub reasoning: String,
    /// The tool calls, in the order of the response.
    pub tools: Vec<ToolOutcome>,
    /// Why generation stopped.
    pub finish_reason: FinishReason,
    /// The token usage of this step, including its summaries and discarded responses.
    pub usage: Usage,
}

/// A model's tool call, with the original tool name and argument keys restored.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolUse {
    /// Unique within the conversation.
    pub id: String,
    /// The tool's name in its set.
    pub name: String,
    /// The tool's display name, if it has one.
    pub title: Option<String>,
    /// The server that provides the tool; `None` for a local tool.
    pub server: Option<String>,
    /// The arguments, without injected ones. Unparsable arguments are the model's text as a JSON
    /// string.
    pub arguments: Json,
}

/// A call and its result.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolOutcome {
    /// The call.
    pub call: ToolUse,
    /// The call's final status.
    pub status: CallStatus,
    /// The tool's full result, or an error result that explains why there is none.
    pub result: Arc<CallToolResult>,
}

/// The final status of a tool call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallStatus {
    /// The tool returned a result.
    Succeeded,
    /// The tool or its transport failed.
    Failed,
    /// The call named an unavailable tool, or had unparsable arguments. The tool did not run.
    Invalid,
    /// Approval was denied. The tool did not run.
    Denied,
    /// The run ended before the call started.
    NotRun,
    /// The run ended during the call, whose side effects may have occurred.
    Interrupted,
}
