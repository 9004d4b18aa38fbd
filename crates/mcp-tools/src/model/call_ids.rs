//! Keeps tool call ids unique over a conversation. Some providers send no id, or restart their
//! numbering in each response, and others reject a history with a duplicate.

use std::collections::{HashMap, HashSet, VecDeque};

use super::{ChatMessage, ChatPart, ModelDelta};

/// Assigns the ids of one response.
#[derive(Default)]
pub(crate) struct CallIds {
    used_ids: HashSet<String>,
    /// The number of messages before the response, which makes a replacement id unique.
    message_index: usize,
    replacement_count: usize,
    /// The ids that were assigned to streamed calls, in order, by the provider's id.
    streamed_ids: HashMap<String, VecDeque<String>>,
}

impl CallIds {
    /// Collects the ids in `messages`, and replaces a duplicate in its call and in its reply.
    pub fn from_history(messages: &mut [ChatMessage]) -> Self {
        let mut call_ids = Self::default();
        let mut pending_ids: HashMap<String, VecDeque<String>> = HashMap::new();
        for message in messages {
            if message.tool_calls().next().is_some() {
                pending_ids.clear();
            }
            for part in &mut message.parts {
                match part {
                    ChatPart::ToolCall(call) => {
                        let id = call_ids.allocate_id(&call.id);
                        let original_id = std::mem::replace(&mut call.id, id.clone());
                        pending_ids.entry(original_id).or_default().push_back(id);
                    }
                    ChatPart::ToolReply(reply) => {
                        let ids = pending_ids.get_mut(&reply.call_id);
                        if let Some(id) = ids.and_then(VecDeque::pop_front) {
                            reply.call_id = id;
                        }
                    }
                    _ => {}
                }
            }
            call_ids.message_index += 1;
            call_ids.replacement_count = 0;
        }
        call_ids
    }

    /// Replaces the id of a streamed call with the one that [`assign_ids`](Self::assign_ids) will
    /// give it. An empty id stays empty, since it does not identify a call.
    pub fn assign_delta_id(&mut self, delta: &mut ModelDelta) {
        match delta {
            ModelDelta::ToolInputStart { id, .. } if !id.is_empty() => {
                let unique_id = self.allocate_id(id);
                let original_id = std::mem::replace(id, unique_id.clone());
                self.streamed_ids.entry(original_id).or_default().push_back(unique_id);
            }
            ModelDelta::ToolInput { id, .. } => {
                if let Some(unique_id) = self.streamed_ids.get(id).and_then(VecDeque::back) {
                    id.clone_from(unique_id);
                }
            }
            _ => {}
        }
    }

    /// Gives each call of the complete response a unique id.
    pub fn assign_ids(&mut self, parts: &mut [ChatPart]) {
        for part in parts {
            if let ChatPart::ToolCall(call) = part {
                let streamed_id = self.streamed_ids.get_mut(&call.id).and_then(VecDeque::pop_front);
                call.id = streamed_id.unwrap_or_else(|| self.allocate_id(&call.id));
            }
        }
    }

    fn allocate_id(&mut self, original_id: &str) -> String {
        let mut id = original_id.to_owned();
        while id.is_empty() || !self.used_ids.insert(id.clone()) {
            id = format!("call_{}_{}", self.message_index, self.replacement_count);
            self.replacement_count += 1;
        }
        id
    }
}
