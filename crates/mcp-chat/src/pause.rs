//! Presents a paused run to the front end, and applies the front end's responses to it.
//!
//! An elicitation is a call of the front-end tool `elicitation`, so it needs no protocol beyond
//! `addToolOutput`.

use std::collections::HashMap;

use mcp_core::Json;
use mcp_core::types::{ElicitAction, ElicitResult};
use mcp_tools::__private::chat::{
    self as internal, Chunk, PartState, PendingElicitation, UiMessage, UiPart, generate_id,
};
use mcp_tools::model::ChatMessage;
use mcp_tools::{Decision, PausedRun, ToolUse};
use serde::{Deserialize, Serialize};

use crate::ChatError;
use crate::reply::Reply;

const ELICITATION_TOOL: &str = "elicitation";

/// A paused run without its history, which the conversation already has.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Pause {
    message_count: usize,
    run: PausedRun,
}

impl Pause {
    pub fn new(mut run: PausedRun) -> Self {
        Self { message_count: internal::detach_history(&mut run), run }
    }

    /// Returns the chunks for the approvals and elicitations that `reply` does not have yet.
    pub fn encode_requests(&self, reply: &Reply) -> Vec<Chunk> {
        let mut chunks = Vec::new();
        let get_approval = |call: &ToolUse| reply.find_call(&call.id)?.approval.as_ref();
        let request_approval = |call: &ToolUse, approval_id, is_automatic| {
            Chunk::ToolApprovalRequest { approval_id, tool_call_id: call.id.clone(), is_automatic }
        };
        for call in self.run.pending().filter(|call| get_approval(call).is_none()) {
            chunks.push(request_approval(call, generate_id(), false));
        }
        let mut previous_call_id = None;
        for (call, elicitation) in internal::iter_elicitations(&self.run) {
            if reply.find_call(&elicitation.id).is_some() {
                continue;
            }
            // The AI SDK's `sendAutomaticallyWhen` conditions wait for every call of the step, except
            // one that is approved and provider-executed.
            if previous_call_id.replace(&call.id) != Some(&call.id) {
                let approval_id = get_approval(call).map(|approval| approval.id.clone());
                let approval_id = approval_id.unwrap_or_else(|| {
                    let approval_id = generate_id();
                    chunks.push(request_approval(call, approval_id.clone(), true));
                    approval_id
                });
                let (approved, reason, provider_executed) = (true, None, true);
                chunks.push(Chunk::ToolApprovalResponse {
                    approval_id,
                    approved,
                    reason,
                    provider_executed,
                });
            }
            chunks.push(encode_elicitation(call, elicitation));
        }
        chunks
    }

    /// Applies the responses in the browser's `message` to the run and to `reply`, and returns the
    /// run. Only ids, decisions and outputs are read from `message`.
    pub async fn apply_responses(
        self,
        message: &UiMessage,
        reply: &mut Reply,
        history: Vec<ChatMessage>,
    ) -> Result<PausedRun, ChatError> {
        let Self { mut run, message_count } = self;
        let parts: HashMap<_, _> = message
            .parts
            .iter()
            .filter_map(|part| Some((part.tool_call_id.as_deref()?, part)))
            .collect();
        let find_part = |id: &String| Some((id.clone(), *parts.get(id.as_str())?));
        let mut chunks = Vec::new();

        let approvals: Vec<_> = run.pending().filter_map(|call| find_part(&call.id)).collect();
        for (call_id, part) in approvals {
            let stored = reply.find_call(&call_id).and_then(|part| part.approval.as_ref());
            let is_current = |(id, _): &(&str, _)| stored.is_some_and(|stored| stored.id == *id);
            let Some((approval_id, decision)) = part.to_decision().filter(is_current) else {
                continue;
            };
            chunks.push(Chunk::ToolApprovalResponse {
                approval_id: approval_id.into(),
                approved: decision == Decision::Approve,
                reason: part.approval.as_ref().and_then(|approval| approval.reason.clone()),
                provider_executed: false,
            });
            run.decide(&call_id, decision)?;
        }

        let outputs: Vec<_> =
            run.pending_outputs().filter_map(|call| find_part(&call.id)).collect();
        for (call_id, part) in outputs {
            let Some(result) = part.to_result() else { continue };
            run.set_output(&call_id, result)?;
            chunks.push(encode_output(call_id, part));
        }

        let elicitations = internal::iter_elicitations(&run);
        let elicitations: Vec<_> =
            elicitations.filter_map(|(_, pending)| find_part(&pending.id)).collect();
        for (id, part) in elicitations {
            let Some(response) = decode_elicit_result(part)? else { continue };
            internal::respond_to_elicitation(&mut run, &id, response).await?;
            chunks.push(encode_output(id, part));
        }

        if chunks.is_empty() {
            return Err(not_pending_error());
        }
        chunks.into_iter().for_each(|chunk| reply.apply_chunk(chunk));
        internal::attach_history(&mut run, history.into_iter().take(message_count).collect());
        Ok(run)
    }
}

pub(crate) fn not_pending_error() -> ChatError {
    ChatError::conflict(
        "The request responds to no approval, elicitation or tool call that is pending in this conversation.",
    )
}

fn encode_elicitation(call: &ToolUse, elicitation: &PendingElicitation) -> Chunk {
    let input = Json::from(elicitation.request.clone())
        .with("mode", if elicitation.request.is_url() { "url" } else { "form" })
        .with("toolCallId", call.id.as_str())
        .with("toolName", call.name.as_str())
        .with("server", call.server.as_deref().map_or_else(Json::null, Json::from));
    let (tool_call_id, tool_name) = (elicitation.id.clone(), ELICITATION_TOOL.into());
    Chunk::ToolInputAvailable { tool_call_id, tool_name, dynamic: false, title: None, input }
}

fn encode_output(tool_call_id: String, part: &UiPart) -> Chunk {
    match part.state {
        Some(PartState::OutputError) => Chunk::ToolOutputError {
            tool_call_id,
            error_text: part.error_text.clone().unwrap_or_default(),
        },
        _ => Chunk::ToolOutputAvailable {
            tool_call_id,
            output: part.output.clone().unwrap_or_else(Json::null),
        },
    }
}

fn decode_elicit_result(part: &UiPart) -> Result<Option<ElicitResult>, ChatError> {
    match part.state {
        Some(PartState::OutputAvailable) => {
            let response = part.output.as_ref().and_then(|output| output.decode().ok());
            response.map(Some).ok_or_else(|| {
                ChatError::bad_request(
                    r#"The output of an elicitation must be {"action": "accept", "content": {..}}, or have the action "decline" or "cancel"."#,
                )
            })
        }
        Some(PartState::OutputError) => Ok(Some(ElicitAction::Cancel.into())),
        _ => Ok(None),
    }
}
