//! Builds the assistant's UI message from chunks, as the AI SDK's client does.

use std::collections::BTreeSet;

use mcp_tools::__private::chat::{
    Chunk, PartState, UiApproval, UiMessage, UiPart, describe_status, encode_metadata,
};
use mcp_tools::CallStatus;
use mcp_tools::model::{ChatRole, Usage};

/// The assistant's message of one turn.
#[derive(Default)]
pub(crate) struct Reply {
    pub id: String,
    pub parts: Vec<UiPart>,
    pub usage: Usage,
    /// The indices of the parts that changed since the last record.
    pub changed_indices: BTreeSet<usize>,
}

impl Reply {
    pub fn into_message(self) -> UiMessage {
        let metadata = Some(encode_metadata(self.usage));
        UiMessage { id: self.id, role: ChatRole::Assistant, metadata, parts: self.parts }
    }

    pub fn find_call(&self, call_id: &str) -> Option<&UiPart> {
        self.parts.iter().rfind(|part| part.tool_call_id.as_deref() == Some(call_id))
    }

    pub fn apply_chunk(&mut self, chunk: Chunk) {
        match chunk {
            Chunk::StartStep => _ = self.push_part("step-start"),
            Chunk::TextStart { .. } => self.start_block("text"),
            Chunk::ReasoningStart { .. } => self.start_block("reasoning"),
            Chunk::TextDelta { delta, .. } | Chunk::ReasoningDelta { delta, .. } => {
                self.update_part(is_open_block, |part| {
                    part.text.get_or_insert_default().push_str(&delta)
                });
            }
            Chunk::TextEnd { .. } | Chunk::ReasoningEnd { .. } => {
                self.update_part(is_open_block, |part| part.state = Some(PartState::Done));
            }
            Chunk::ToolInputStart { tool_call_id, tool_name, dynamic } => {
                self.start_call(tool_call_id, tool_name, dynamic).state =
                    Some(PartState::InputStreaming);
            }
            Chunk::ToolInputAvailable { tool_call_id, tool_name, dynamic, title, input } => {
                let part = self.start_call(tool_call_id, tool_name, dynamic);
                (part.state, part.title, part.input) =
                    (Some(PartState::InputAvailable), title, Some(input));
            }
            Chunk::ToolApprovalRequest { approval_id, tool_call_id, is_automatic } => {
                self.update_call(&tool_call_id, PartState::ApprovalRequested, |part| {
                    part.approval =
                        Some(UiApproval { id: approval_id, is_automatic, ..UiApproval::default() });
                });
            }
            Chunk::ToolApprovalResponse { approval_id, approved, reason, provider_executed } => {
                let has_id = |part: &UiPart| {
                    part.approval.as_ref().is_some_and(|approval| approval.id == approval_id)
                };
                self.update_part(has_id, |part| {
                    let approval = part.approval.get_or_insert_default();
                    (approval.approved, approval.reason) = (Some(approved), reason);
                    part.state = Some(PartState::ApprovalResponded);
                    part.provider_executed = provider_executed.then_some(true);
                });
            }
            Chunk::ToolOutputAvailable { tool_call_id, output } => {
                self.update_call(&tool_call_id, PartState::OutputAvailable, |part| {
                    part.output = Some(output)
                });
            }
            Chunk::ToolOutputError { tool_call_id, error_text } => {
                self.update_call(&tool_call_id, PartState::OutputError, |part| {
                    set_error(part, error_text)
                });
            }
            Chunk::ToolOutputDenied { tool_call_id } => {
                self.update_call(&tool_call_id, PartState::OutputDenied, |_| {});
            }
            Chunk::Data { r#type, id, data, transient: false } => {
                let is_replaced = |part: &UiPart| part.id == id && part.r#type == r#type;
                let index = id.as_ref().and_then(|_| self.parts.iter().rposition(is_replaced));
                let index = index.unwrap_or_else(|| self.push_part(&r#type));
                let part = self.edit_part(index);
                (part.id, part.data) = (id, Some(data));
            }
            _ => {}
        }
    }

    /// Gives a final state to each part that no run will continue.
    pub fn close_parts(&mut self) {
        for index in 0..self.parts.len() {
            let part = &self.parts[index];
            let is_denied =
                part.approval.as_ref().is_some_and(|approval| approval.approved == Some(false));
            let (state, status) = match part.state {
                Some(PartState::Streaming) => (PartState::Done, None),
                Some(PartState::ApprovalResponded) if is_denied => (PartState::OutputDenied, None),
                Some(PartState::InputStreaming | PartState::ApprovalRequested) => {
                    (PartState::OutputError, Some(CallStatus::NotRun))
                }
                Some(PartState::InputAvailable | PartState::ApprovalResponded) => {
                    (PartState::OutputError, Some(CallStatus::Interrupted))
                }
                _ => continue,
            };
            let part = self.edit_part(index);
            part.state = Some(state);
            if let Some(status) = status {
                set_error(part, describe_status(status).into());
            }
        }
    }

    fn push_part(&mut self, r#type: &str) -> usize {
        self.changed_indices.insert(self.parts.len());
        self.parts.push(UiPart { r#type: r#type.into(), ..UiPart::default() });
        self.parts.len() - 1
    }

    fn edit_part(&mut self, index: usize) -> &mut UiPart {
        self.changed_indices.insert(index);
        &mut self.parts[index]
    }

    fn start_block(&mut self, r#type: &str) {
        let index = self.push_part(r#type);
        let part = self.edit_part(index);
        (part.text, part.state) = (Some(String::new()), Some(PartState::Streaming));
    }

    /// Returns the current step's part for the call, which is added if it is new.
    fn start_call(&mut self, call_id: String, name: String, is_dynamic: bool) -> &mut UiPart {
        let mut step =
            self.parts.iter().enumerate().rev().take_while(|(_, part)| part.r#type != "step-start");
        let found = step.find(|(_, part)| part.tool_call_id.as_ref() == Some(&call_id));
        let index = found.map(|(index, _)| index).unwrap_or_else(|| self.push_part(""));
        let part = self.edit_part(index);
        part.tool_call_id = Some(call_id);
        (part.r#type, part.tool_name) = match is_dynamic {
            true => ("dynamic-tool".into(), Some(name)),
            false => (format!("tool-{name}"), None),
        };
        part
    }

    fn update_part(
        &mut self,
        is_target: impl Fn(&UiPart) -> bool,
        update: impl FnOnce(&mut UiPart),
    ) {
        if let Some(index) = self.parts.iter().rposition(is_target) {
            update(self.edit_part(index));
        }
    }

    fn update_call(&mut self, call_id: &str, state: PartState, update: impl FnOnce(&mut UiPart)) {
        let has_id = |part: &UiPart| part.tool_call_id.as_deref() == Some(call_id);
        self.update_part(has_id, |part| {
            part.state = Some(state);
            update(part);
        });
    }
}

fn is_open_block(part: &UiPart) -> bool {
    part.state == Some(PartState::Streaming)
}

fn set_error(part: &mut UiPart, error_text: String) {
    part.error_text = Some(error_text);
    // A failed part is valid only with a granted approval, or with none.
    part.approval.take_if(|approval| approval.approved != Some(true));
}
