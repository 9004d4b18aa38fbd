//! Accumulates the blocks of a response, and queues their deltas.

use std::collections::VecDeque;

use mcp_core::{Json, Object};
use mcp_tools::model::{
    ChatPart, FinishReason, Image, ModelDelta, ModelResponse, Reasoning, ToolCall, Usage,
};

use crate::api::DecodeError;
use crate::call_ids::generate_call_id;
use crate::history::Origin;

pub(crate) enum BlockKind {
    Text,
    Reasoning,
    Image {
        mime_type: String,
    },
    Call {
        id: String,
        name: String,
    },
    /// A block that only its provider reads. It is replayed as `fields`.
    Opaque,
}

impl BlockKind {
    pub fn call(id: Option<String>, name: Option<String>) -> Self {
        let id = id.filter(|id| !id.is_empty()).unwrap_or_else(generate_call_id);
        Self::Call { id, name: name.unwrap_or_default() }
    }
}

pub(crate) struct Block {
    pub kind: BlockKind,
    /// The text, the arguments of a call, or the Base64 data of an image.
    pub text: String,
    /// The provider's other fields, which are replayed unchanged.
    pub fields: Object,
}

impl Block {
    /// Excludes the block from the response. The indexes of the other blocks remain valid.
    pub fn discard(&mut self) {
        *self = Self { kind: BlockKind::Opaque, text: String::new(), fields: Object::new() };
    }
}

#[derive(Default)]
pub(crate) struct Output {
    pub blocks: Vec<Block>,
    pub usage: Usage,
    /// The finish reason, with the provider's own reason or refusal text.
    pub finish: Option<(FinishReason, String)>,
    /// Gemini's token for the request that continues this response.
    pub continuation_token: Option<String>,
    /// Whether the API's last event has arrived.
    pub is_terminated: bool,
    /// The deltas that the caller has not read yet.
    pub deltas: VecDeque<ModelDelta>,
    pub emits_deltas: bool,
}

impl Output {
    /// Appends an empty block, and returns its index.
    pub fn start_block(&mut self, kind: BlockKind, fields: Object) -> usize {
        self.blocks.push(Block { kind, text: String::new(), fields });
        self.emit_call_start(self.blocks.len() - 1);
        self.blocks.len() - 1
    }

    /// Appends a block whose text is complete, and returns its index.
    pub fn push_block(&mut self, kind: BlockKind, text: &str, fields: Object) -> usize {
        let index = self.start_block(kind, fields);
        self.append_text(index, text);
        index
    }

    /// Emits the start of the call at `index`, and its arguments so far, if its name is known.
    pub fn emit_call_start(&mut self, index: usize) {
        if let Block { kind: BlockKind::Call { id, name }, text, .. } = &self.blocks[index]
            && self.emits_deltas
            && !name.is_empty()
        {
            self.deltas
                .push_back(ModelDelta::ToolInputStart { id: id.clone(), name: name.clone() });
            if !text.is_empty() {
                self.deltas
                    .push_back(ModelDelta::ToolInput { id: id.clone(), delta: text.clone() });
            }
        }
    }

    pub fn append_text(&mut self, index: usize, text: &str) {
        let block = &mut self.blocks[index];
        block.text.push_str(text);
        if self.emits_deltas && !text.is_empty() {
            self.deltas.extend(match &block.kind {
                BlockKind::Text => Some(ModelDelta::Text(text.to_owned())),
                BlockKind::Reasoning => Some(ModelDelta::Reasoning(text.to_owned())),
                BlockKind::Call { id, name } if !name.is_empty() => {
                    Some(ModelDelta::ToolInput { id: id.clone(), delta: text.to_owned() })
                }
                _ => None,
            });
        }
    }

    /// Appends `text` to the block at `index`, which is started as `kind` if it is `None`.
    pub fn append_or_start(&mut self, index: &mut Option<usize>, kind: BlockKind, text: &str) {
        if !text.is_empty() {
            let index = *index.get_or_insert_with(|| self.start_block(kind, Object::new()));
            self.append_text(index, text);
        }
    }

    /// Sets the finish reason. A normal reason does not replace an abnormal one.
    pub fn set_finish(&mut self, reason: FinishReason, detail: impl Into<String>) {
        if !is_normal(reason) || self.finish.as_ref().is_none_or(|(earlier, _)| is_normal(*earlier))
        {
            self.finish = Some((reason, detail.into()));
        }
    }

    pub fn into_response(self, origin: &Origin) -> Result<ModelResponse, DecodeError> {
        let (reason, detail) = self.finish.ok_or(DecodeError::Truncated)?;
        let mut parts = Vec::with_capacity(self.blocks.len());
        for Block { kind, mut text, fields } in self.blocks {
            text.shrink_to_fit();
            let fields = Some(fields).filter(|fields| !fields.is_empty());
            let to_signature = |fields| origin.encode_signature(fields);
            match kind {
                BlockKind::Text if text.is_empty() && fields.is_none() => {}
                BlockKind::Text => {
                    parts.extend(fields.map(|fields| origin.encode_fields(fields)));
                    parts.push(ChatPart::Text(text));
                }
                BlockKind::Image { mime_type } => {
                    parts.extend(fields.map(|fields| origin.encode_fields(fields)));
                    parts.push(ChatPart::Image(Image { mime_type, data: text }));
                }
                BlockKind::Reasoning => {
                    let signature = to_signature(fields.unwrap_or_default());
                    parts.push(ChatPart::Reasoning(
                        Reasoning::new(text).with_signature(Some(signature)),
                    ));
                }
                BlockKind::Call { name, .. } if name.is_empty() && is_normal(reason) => {
                    return Err(DecodeError::Invalid("a tool call has no name".into()));
                }
                BlockKind::Call { name, .. } if name.is_empty() => {}
                BlockKind::Call { id, name } => {
                    let call =
                        ToolCall::new(id, name, text).with_signature(fields.map(to_signature));
                    parts.push(ChatPart::ToolCall(call));
                }
                BlockKind::Opaque => {
                    parts.extend(fields.map(|fields| origin.encode_opaque(fields)))
                }
            }
        }
        // Several APIs report a normal stop after tool calls, so the parts determine the reason.
        let response = ModelResponse::new(parts).with_usage(self.usage);
        Ok(if reason == FinishReason::Stop || reason == response.finish_reason {
            response
        } else {
            response.with_finish_reason(reason).with_finish_detail(detail)
        })
    }
}

fn is_normal(reason: FinishReason) -> bool {
    matches!(reason, FinishReason::Stop | FinishReason::ToolCalls)
}

/// Removes the field `key`, and returns it if it is a string.
pub(crate) fn take_string(fields: &mut Object, key: &str) -> Option<String> {
    fields.remove(key)?.decode().ok()
}

/// Removes the field `key`, and returns it as the text of a call's arguments. Some servers send an
/// object where the API specifies a string, or the reverse.
pub(crate) fn take_arguments(fields: &mut Object, key: &str) -> String {
    let arguments = fields.remove(key).filter(|arguments| !arguments.is_null());
    arguments.map(|json| json.decode().unwrap_or_else(|_| json.to_string())).unwrap_or_default()
}

/// Appends `text` to the string field `key`.
pub(crate) fn append_to_field(fields: &mut Object, key: &str, text: &str) {
    let prefix: String = fields.get(key).and_then(|value| value.decode().ok()).unwrap_or_default();
    fields.insert(key, Json::from(prefix + text));
}
