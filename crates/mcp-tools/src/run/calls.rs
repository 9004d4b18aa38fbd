//! Parses, approves and runs the tool calls of one step, and replies to them in the model's order.

use std::sync::Arc;

use futures_util::future;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use mcp_core::Json;
use mcp_core::types::CallToolResult;
use serde::{Deserialize, Serialize};

use super::engine::Engine;
use super::stream::PartSender;
use super::{
    Approval, CallStatus, Decision, InvalidToolCall, Part, RunErrorKind, StepResult, StopReason,
    ToolOutcome, ToolUse,
};
use crate::Tool;
use crate::model::{ChatMessage, ChatPart, FinishReason, ModelResponse, ToolCall, ToolChoice};
use crate::provider::{CallTarget, ModelTools, ResolvedCall};
use crate::reply::{DEFAULT_RESULT_LIMIT, build_reply};
use crate::tool::run_link::{InputRound, Suspension};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PendingStep {
    pub step: StepResult,
    pub calls: Vec<ToolCallEntry>,
    /// Messages that were added on resume, and must follow this step's results.
    #[serde(rename = "later", default, skip_serializing_if = "Vec::is_empty")]
    pub deferred_messages: Vec<ChatMessage>,
    #[serde(skip)]
    pub is_resumed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ToolCallEntry {
    pub call: ToolUse,
    /// The tool name that the model used, which the reply must contain.
    #[serde(rename = "called_as")]
    provider_name: String,
    result_limit: usize,
    pub state: CallState,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum CallState {
    #[serde(rename = "unread")]
    Unparsed,
    #[serde(rename = "waiting")]
    AwaitingApproval,
    AwaitingInput(Box<InputRound>),
    AwaitingOutput,
    Ready,
    Running,
    Done(CallStatus, Arc<CallToolResult>),
}

impl CallState {
    fn is_ready(&self) -> bool {
        match self {
            Self::AwaitingInput(round) => round.pending.is_empty(),
            state => matches!(state, Self::Ready),
        }
    }

    /// The status and the reply of a call that is left in this state, unless it has a result.
    fn describe_unfinished(&self) -> Option<(CallStatus, &'static str)> {
        use CallStatus::{Interrupted, NotRun};
        Some(match self {
            Self::Done(..) => return None,
            Self::Running => (Interrupted, "The call was interrupted; its outcome is unknown."),
            Self::AwaitingApproval => {
                (NotRun, "The call was not run: it needs the user's approval.")
            }
            Self::AwaitingInput(_) => {
                (Interrupted, "The call did not finish: it needs input from the user.")
            }
            Self::AwaitingOutput => {
                (Interrupted, "The front end returned no result; the call's outcome is unknown.")
            }
            Self::Unparsed | Self::Ready => (NotRun, "The call was not run."),
        })
    }
}

impl PendingStep {
    pub fn new(step: StepResult, response: &ModelResponse) -> Self {
        let entries = response.tool_calls().map(|call| ToolCallEntry {
            call: ToolUse {
                id: call.id.clone(),
                name: call.name.clone(),
                title: None,
                server: None,
                arguments: Json::default(),
            },
            provider_name: call.name.clone(),
            result_limit: DEFAULT_RESULT_LIMIT,
            state: CallState::Unparsed,
        });
        Self { step, calls: entries.collect(), deferred_messages: Vec::new(), is_resumed: false }
    }

    pub fn pause_reason(&self) -> Option<StopReason> {
        let reasons = self.calls.iter().filter_map(|entry| match entry.state {
            CallState::AwaitingApproval => Some(StopReason::Approval),
            CallState::AwaitingInput(_) | CallState::AwaitingOutput => Some(StopReason::Input),
            _ => None,
        });
        reasons.max_by_key(|reason| *reason == StopReason::Approval)
    }

    /// Builds the replies that are true if the process ends while the step's calls run.
    pub fn build_provisional_replies(&self) -> ChatMessage {
        ChatMessage::tool_replies(self.calls.iter().map(|entry| {
            let state = if entry.state.is_ready() { &CallState::Running } else { &entry.state };
            let result = match state {
                CallState::Done(_, result) => result.clone(),
                _ => {
                    CallToolResult::error(state.describe_unfinished().map_or("", |(_, text)| text))
                        .into()
                }
            };
            build_reply(
                entry.call.id.clone(),
                entry.provider_name.clone(),
                &result,
                entry.result_limit,
            )
        }))
    }

    pub fn emit_denials(&self, part_sender: &PartSender) {
        let denied = self
            .calls
            .iter()
            .filter(|entry| matches!(entry.state, CallState::Done(CallStatus::Denied, _)));
        denied.for_each(|entry| entry.emit_result(part_sender));
    }
}

impl ToolCallEntry {
    pub fn decide(&mut self, decision: Decision) {
        match decision {
            Decision::Approve => self.state = CallState::Ready,
            Decision::Deny(reason) => {
                let text =
                    format!("The user did not approve this call, so it was not run. {reason}");
                self.fail(CallStatus::Denied, text.trim_end());
            }
            Decision::Pause => {}
        }
    }

    fn fail(&mut self, status: CallStatus, text: impl Into<String>) {
        self.state = CallState::Done(status, Arc::new(CallToolResult::error(text.into())));
    }

    fn to_outcome(&self) -> Option<ToolOutcome> {
        let CallState::Done(status, result) = &self.state else { return None };
        Some(ToolOutcome { call: self.call.clone(), status: *status, result: result.clone() })
    }

    fn emit_result(&self, part_sender: &PartSender) {
        if let Some(outcome) = part_sender.is_streaming().then(|| self.to_outcome()).flatten() {
            part_sender.push(|| match outcome.status {
                CallStatus::Succeeded => Part::ToolResult(outcome),
                _ => Part::ToolError(outcome),
            });
        }
    }

    pub fn complete(&mut self, result: CallToolResult) {
        let status = if result.is_error() { CallStatus::Failed } else { CallStatus::Succeeded };
        self.state = CallState::Done(status, Arc::new(result));
    }

    /// Marks the call as running, and returns the round that it continues from.
    fn start(&mut self) -> InputRound {
        match std::mem::replace(&mut self.state, CallState::Running) {
            CallState::AwaitingInput(round) => *round,
            _ => InputRound::default(),
        }
    }
}

impl Engine<'_> {
    /// Resolves each call in the model's last message to a tool, and checks whether it needs
    /// approval.
    pub async fn parse_calls(&mut self, step_tools: &ModelTools) -> Result<(), RunErrorKind> {
        let (Some(pending_step), Some(message)) =
            (&mut self.pending_step, self.request.messages.last_mut())
        else {
            return Ok(());
        };
        let default_policy =
            if self.options.approve.is_some() { Approval::writes } else { Approval::destructive };
        let policy = self.options.approval.get_or_insert_with(default_policy);
        let (choice, finish_reason) = (&self.request.tool_choice, pending_step.step.finish_reason);

        for (entry, call) in pending_step.calls.iter_mut().zip(tool_calls_mut(&mut message.parts)) {
            let mut resolved = resolve_call(call, step_tools, choice, finish_reason);
            if let (Err(error), Some(repair)) = (&resolved.arguments, &mut self.options.repair) {
                let invalid_call = InvalidToolCall {
                    call: resolved.inner_call.clone().unwrap_or_else(|| call.clone()),
                    error: error.clone(),
                    schema: resolved.target.map(|(_, converted)| converted.spec().schema.clone()),
                };
                if let Some(repaired) = self.timeouts.run_with_timeout(repair(invalid_call)).await?
                {
                    if resolved.inner_call.is_some() {
                        call.arguments = wrap_call(&repaired);
                    } else {
                        (call.name, call.arguments) = (repaired.name, repaired.arguments);
                        entry.provider_name.clone_from(&call.name);
                    }
                    resolved = resolve_call(call, step_tools, choice, FinishReason::ToolCalls);
                }
            }
            let call = resolved.inner_call.as_ref().unwrap_or(call);
            let tool = match resolved.target {
                Some((CallTarget::Tool(tool), _)) => Some(tool),
                _ => None,
            };
            entry.call.name = tool.map_or(call.name.as_str(), Tool::name).into();
            if let Some(tool) = tool {
                entry.call.title = Some(tool.definition().display_name())
                    .filter(|title| *title != tool.name())
                    .map(Into::into);
                entry.call.server = tool.server().map(Into::into);
                entry.result_limit = tool.result_limit(step_tools.supports_reads());
            }
            match resolved.arguments {
                Ok(arguments) => {
                    entry.call.arguments = arguments;
                    entry.state = if tool.is_some_and(|tool| policy.is_required(tool, &entry.call))
                    {
                        CallState::AwaitingApproval
                    } else {
                        CallState::Ready
                    };
                }
                Err(error) => {
                    entry.call.arguments = Json::from(call.arguments.as_str());
                    entry.fail(CallStatus::Invalid, error);
                }
            }
            self.part_sender.push(|| Part::ToolCall(entry.call.clone()));
            entry.emit_result(&self.part_sender);
        }
        Ok(())
    }

    pub async fn request_approval(&mut self) {
        let entries = self.pending_step.iter_mut().flat_map(|pending_step| &mut pending_step.calls);
        for entry in entries {
            if !matches!(entry.state, CallState::AwaitingApproval) {
                continue;
            }
            if let Some(approve) = &mut self.options.approve {
                // Deliver `Part::ToolCall` to the stream's consumer before requesting approval.
                self.part_sender.flush().await;
                entry.decide(approve(entry.call.clone()).await);
                entry.emit_result(&self.part_sender);
            }
            if matches!(entry.state, CallState::AwaitingApproval) {
                self.part_sender.push(|| Part::ApprovalRequest(entry.call.clone()));
            }
        }
    }

    pub async fn run_calls(&mut self, step_tools: &ModelTools) -> Result<(), RunErrorKind> {
        let Some(PendingStep { calls: entries, .. }) = &mut self.pending_step else {
            return Ok(());
        };
        let limit = self.options.parallel_calls;
        let mut indices = 0..entries.len();
        let mut running = FuturesUnordered::new();
        self.part_sender.flush().await;
        loop {
            while running.len() < limit
                && let Some(index) = indices.next()
            {
                let entry = &mut entries[index];
                if !entry.state.is_ready() {
                    // Serialized calls keep their order, so none runs before one that is paused.
                    if limit == 1 && !matches!(entry.state, CallState::Done(..)) {
                        return Ok(());
                    }
                    continue;
                }
                // After a pause the name may refer to another server's tool, which was not
                // approved.
                let call = match step_tools.resolve_original_name(&entry.call.name) {
                    Some((CallTarget::Tool(tool), _))
                        if tool.server() == entry.call.server.as_deref() =>
                    {
                        let (tool, round) = (step_tools.prepare_tool(tool), entry.start());
                        self.options.calls.start_call(tool, &entry.call, round, &self.part_sender)
                    }
                    Some((CallTarget::ReadResult, _)) if entry.call.server.is_none() => {
                        let (history, arguments) = (&self.request.messages, &entry.call.arguments);
                        let result = self.context.read_result(history, step_tools, arguments);
                        entry.state = CallState::Running;
                        future::ok(result).boxed()
                    }
                    _ => {
                        entry.fail(
                            CallStatus::Invalid,
                            "This tool is no longer available, so the call was not run.",
                        );
                        entry.emit_result(&self.part_sender);
                        continue;
                    }
                };
                running.push(call.map(move |result| (index, result)));
            }
            if running.is_empty() {
                return Ok(());
            }
            if let Some((index, result)) = self.timeouts.run_with_timeout(running.next()).await? {
                let entry = &mut entries[index];
                match result {
                    Ok(result) => entry.complete(result),
                    Err(suspension) => {
                        entry.state = match suspension {
                            Suspension::Input(round) => CallState::AwaitingInput(round),
                            Suspension::Output => CallState::AwaitingOutput,
                        };
                        if limit == 1 {
                            return Ok(());
                        }
                    }
                }
                entry.emit_result(&self.part_sender);
            }
        }
    }

    /// Adds a reply for every call of the pending step, finished or not, so that the conversation
    /// stays valid.
    pub fn finish_step(&mut self) {
        let Some(PendingStep { mut step, calls, deferred_messages, is_resumed }) =
            self.pending_step.take()
        else {
            return;
        };
        let mut replies = Vec::with_capacity(calls.len());
        for mut entry in calls {
            let should_emit =
                !matches!(entry.state, CallState::Unparsed) && self.answer.paused.is_none();
            if let Some((status, text)) = entry.state.describe_unfinished() {
                entry.fail(status, text);
                if should_emit {
                    entry.emit_result(&self.part_sender);
                }
            }
            if let CallState::Done(status, result) = entry.state {
                replies.push(build_reply(
                    entry.call.id.clone(),
                    entry.provider_name,
                    &result,
                    entry.result_limit,
                ));
                step.tools.push(ToolOutcome { call: entry.call, status, result });
            }
        }
        if !replies.is_empty() {
            self.request.messages.push(ChatMessage::tool_replies(replies));
        }
        self.request.messages.extend(deferred_messages);
        if !is_resumed {
            let number = self.answer.steps.len();
            self.part_sender.push(|| Part::StepEnd {
                number,
                finish_reason: step.finish_reason,
                usage: step.usage,
            });
        }
        self.end_hooks.report_step(&step, is_resumed);
        self.answer.steps.push(step);
    }
}

fn tool_calls_mut(parts: &mut [ChatPart]) -> impl Iterator<Item = &mut ToolCall> {
    parts.iter_mut().filter_map(as_tool_call_mut)
}

fn as_tool_call_mut(part: &mut ChatPart) -> Option<&mut ToolCall> {
    if let ChatPart::ToolCall(call) = part { Some(call) } else { None }
}

/// Resolves `call`, and rejects it if the step does not allow it.
fn resolve_call<'o>(
    call: &ToolCall,
    step_tools: &'o ModelTools,
    choice: &ToolChoice,
    finish_reason: FinishReason,
) -> ResolvedCall<'o> {
    let resolved = step_tools.resolve_call(call);
    let provider_name = resolved.target.map(|(_, converted)| &*converted.spec().name);
    let error = match (finish_reason, choice) {
        // Arguments that were truncated to an empty string would be parsed as `{}`.
        (FinishReason::Length, _) => {
            "The response was truncated, so this call was not run. Send a shorter one.".into()
        }
        (_, ToolChoice::None) => "No tool may be called now. Answer in text.".into(),
        (_, ToolChoice::Tool(name)) if provider_name != Some(name) => {
            format!("Only `{name}` may be called now.")
        }
        _ => return resolved,
    };
    ResolvedCall { arguments: Err(error), ..resolved }
}

/// Returns the arguments of a `call_tool` call that runs `call`.
fn wrap_call(call: &ToolCall) -> String {
    let arguments = call.arguments.parse().unwrap_or_else(|_| Json::from(call.arguments.as_str()));
    Json::default().with("name", call.name.as_str()).with("arguments", arguments).to_string()
}
