//! Encodes stream parts as the chunks of the UI message stream.

use std::collections::HashSet;
use std::fmt;

use mcp_core::Json;
use mcp_core::types::CallToolResult;
use serde_json::json;

use super::chunk::Chunk;
use crate::model::Usage;
use crate::reply::{DEFAULT_RESULT_LIMIT, build_reply};
use crate::{CallStatus, Part, StopReason, ToolOutcome, ToolUse};

/// The text that replaces the error of a failed run.
pub const MASKED_RUN_ERROR: &str = "An error occurred.";

type DescribeError<'a> = Box<dyn Fn(&str) -> String + Send + 'a>;
type DescribeToolError<'a> = Box<dyn Fn(&ToolUse, &str) -> String + Send + 'a>;

/// Converts the parts of one run.
#[derive(Default)]
pub struct Encoder<'a> {
    /// The chunks that have not been sent yet.
    pub chunks: Vec<Chunk>,
    /// Replaces [`MASKED_RUN_ERROR`].
    pub describe_error: Option<DescribeError<'a>>,
    /// Replaces [`describe_status`].
    pub describe_tool_error: Option<DescribeToolError<'a>>,
    /// The format encloses each text or reasoning block in a start and an end chunk.
    open_block: Option<BlockKind>,
    block_count: usize,
    /// The calls whose input has started. The AI SDK's parser fails on a delta for any other id.
    started_call_ids: HashSet<String>,
    /// The calls of the current step, unless it was resumed.
    step_call_ids: HashSet<String>,
    /// The calls that are awaiting approval. They are sent last, since the run may still fail.
    approval_call_ids: Vec<String>,
    /// Sent last, because the AI SDK's client reads nothing after it.
    error_text: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum BlockKind {
    Text,
    Reasoning,
}

impl Encoder<'_> {
    /// Adds the chunks for `part`.
    pub fn write(&mut self, part: Part) {
        match part {
            Part::Text(_) => self.switch_block(Some(BlockKind::Text)),
            Part::Reasoning(_) => self.switch_block(Some(BlockKind::Reasoning)),
            // These come from other tasks, at any point of a block.
            Part::Data(_) | Part::ToolProgress { .. } => {}
            _ => self.close_block(),
        }
        let chunk = match part {
            Part::StepStart { .. } => Chunk::StartStep,
            Part::Text(delta) => Chunk::TextDelta { id: self.block_count.to_string(), delta },
            Part::Reasoning(delta) => {
                Chunk::ReasoningDelta { id: self.block_count.to_string(), delta }
            }
            Part::ToolInputStart { id, name, server } => {
                self.started_call_ids.insert(id.clone());
                Chunk::ToolInputStart {
                    tool_call_id: id,
                    tool_name: name,
                    dynamic: server.is_some(),
                }
            }
            Part::ToolInput { id, .. } if !self.started_call_ids.contains(&id) => return,
            Part::ToolInput { id, delta } => {
                Chunk::ToolInputDelta { tool_call_id: id, input_text_delta: delta }
            }
            Part::ToolCall(ToolUse { id, name, title, server, arguments }) => {
                self.step_call_ids.insert(id.clone());
                let (dynamic, input) = (server.is_some(), arguments);
                Chunk::ToolInputAvailable {
                    tool_call_id: id,
                    tool_name: name,
                    dynamic,
                    title,
                    input,
                }
            }
            Part::ApprovalRequest(call) => return self.approval_call_ids.push(call.id),
            Part::ToolProgress { id, progress, total, message } => {
                let data = json!({"toolCallId": id, "progress": progress, "total": total, "message": message});
                let r#type = "data-tool-progress".into();
                Chunk::Data { r#type, id: Some(id), data: data.into(), transient: true }
            }
            Part::Data(part) => Chunk::Data {
                r#type: format!("data-{}", part.name),
                id: part.id,
                data: part.data,
                transient: part.is_transient,
            },
            Part::ToolResult(ToolOutcome { call, result, .. }) => {
                let output = encode_output(&call, &result);
                Chunk::ToolOutputAvailable { tool_call_id: call.id, output }
            }
            Part::ToolError(outcome) => self.encode_tool_error(outcome),
            Part::StepEnd { .. } => {
                self.started_call_ids.clear();
                self.step_call_ids.clear();
                Chunk::FinishStep
            }
            Part::Error(error) => {
                tracing::error!(error, "a run that was streamed to a front end failed");
                let description = self.describe_error.as_ref().map(|describe| describe(&error));
                self.error_text = Some(description.unwrap_or_else(|| MASKED_RUN_ERROR.into()));
                return;
            }
            Part::Finish { stop, usage } => return self.finish(stop, usage),
        };
        self.chunks.push(chunk);
    }

    /// Ends the open text or reasoning block.
    pub fn close_block(&mut self) {
        self.switch_block(None);
    }

    /// Adds the last chunks. `usage` becomes the message's metadata.
    pub fn finish(&mut self, stop: StopReason, usage: Usage) {
        for id in self.approval_call_ids.drain(..).filter(|_| stop == StopReason::Approval) {
            let (approval_id, tool_call_id) = (id.clone(), id);
            let is_automatic = false;
            self.chunks.push(Chunk::ToolApprovalRequest {
                approval_id,
                tool_call_id,
                is_automatic,
            });
        }
        self.chunks.push(Chunk::MessageMetadata { message_metadata: encode_metadata(usage) });
        self.chunks.extend(self.error_text.take().map(|error_text| Chunk::Error { error_text }));
        let finish_reason = match stop {
            StopReason::Answered => "stop",
            StopReason::Length => "length",
            StopReason::ContentFilter => "content-filter",
            StopReason::StepLimit
            | StopReason::TokenBudget
            | StopReason::Condition
            | StopReason::Approval
            | StopReason::Input => "tool-calls",
            StopReason::Failed => "error",
            StopReason::Cancelled => return self.chunks.push(Chunk::Abort),
        };
        self.chunks.push(Chunk::Finish { finish_reason });
    }

    fn encode_tool_error(&mut self, ToolOutcome { call, status, result }: ToolOutcome) -> Chunk {
        if status == CallStatus::Denied {
            // A callback denied the call, and a denied part is valid only with an approval.
            if self.step_call_ids.contains(&call.id) {
                self.chunks.extend([
                    Chunk::ToolApprovalRequest {
                        approval_id: call.id.clone(),
                        tool_call_id: call.id.clone(),
                        is_automatic: true,
                    },
                    Chunk::ToolApprovalResponse {
                        approval_id: call.id.clone(),
                        approved: false,
                        reason: None,
                        provider_executed: false,
                    },
                ]);
            }
            return Chunk::ToolOutputDenied { tool_call_id: call.id };
        }
        let error_text = match &self.describe_tool_error {
            Some(describe) => {
                let reply =
                    build_reply(String::new(), String::new(), &result, DEFAULT_RESULT_LIMIT);
                describe(&call, &reply.text)
            }
            None => describe_status(status).into(),
        };
        Chunk::ToolOutputError { tool_call_id: call.id, error_text }
    }

    fn switch_block(&mut self, block: Option<BlockKind>) {
        if self.open_block == block {
            return;
        }
        if let Some(kind) = std::mem::replace(&mut self.open_block, block) {
            let id = self.block_count.to_string();
            self.block_count += 1;
            self.chunks.push(match kind {
                BlockKind::Text => Chunk::TextEnd { id },
                BlockKind::Reasoning => Chunk::ReasoningEnd { id },
            });
        }
        self.chunks.extend(block.map(|kind| {
            let id = self.block_count.to_string();
            match kind {
                BlockKind::Text => Chunk::TextStart { id },
                BlockKind::Reasoning => Chunk::ReasoningStart { id },
            }
        }));
    }
}

impl fmt::Debug for Encoder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Encoder").finish_non_exhaustive()
    }
}

/// The text that replaces the error of a call with `status`.
pub fn describe_status(status: CallStatus) -> &'static str {
    match status {
        CallStatus::Invalid => "The tool call was invalid.",
        CallStatus::NotRun | CallStatus::Denied => "The tool call was not run.",
        CallStatus::Interrupted => "The tool call was interrupted; its outcome is unknown.",
        CallStatus::Failed | CallStatus::Succeeded => "The tool call failed.",
    }
}

/// The metadata of an assistant message.
pub fn encode_metadata(usage: Usage) -> Json {
    json!({ "usage": usage }).into()
}

/// A local tool's output is its plain value, and any other is the full result.
fn encode_output(call: &ToolUse, result: &CallToolResult) -> Json {
    let text = result.content.first().and_then(|block| block.as_text());
    let is_plain = call.server.is_none()
        && result.content.iter().all(crate::render::is_for_model)
        && result.content.len() == usize::from(text.is_some());
    match (&result.structured_content, text) {
        (Some(value), _) if is_plain => value.clone(),
        (None, Some(text)) if is_plain => text.into(),
        _ => Json::encode(result).expect("a result has only string keys"),
    }
}
