//! Records compactions in the history, so that a later turn or another process sends the same
//! request prefix, from the messages alone.
//!
//! A checkpoint is a [`ProviderState`] part of the message that was last at the time. It counts
//! messages back from there, so removing messages from the start of a history does not invalidate it.

use serde::{Deserialize, Serialize};

use crate::model::{ChatMessage, ChatPart, ChatRole, ProviderState};

/// A checkpoint of any other version is ignored, and the history is then compacted again.
const FORMAT: &str = "mcp-tools/compaction/1";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Checkpoint {
    /// The number of messages, up to and including the checkpoint's, that were not compacted.
    retained_count: usize,
    /// Replaces the earlier messages. Without it, only their results and images are elided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    summary: Option<String>,
}

/// The combined effect of a history's checkpoints.
#[derive(Clone, Default)]
pub(super) struct Compaction {
    /// The number of leading messages whose results and images are elided.
    pub elided_count: usize,
    pub summary: Option<Summary>,
}

#[derive(Clone)]
pub(super) struct Summary {
    pub text: String,
    /// The number of leading messages that `text` replaces.
    pub message_count: usize,
    /// The index of the user's prompt at the time, if it is among those messages.
    pub prompt_index: Option<usize>,
}

impl Compaction {
    pub fn from_history(history: &[ChatMessage]) -> Self {
        let mut compaction = Self::default();
        for (index, message) in history.iter().enumerate().rev() {
            for checkpoint in message.parts.iter().rev().filter_map(parse_checkpoint) {
                let count = (index + 1).saturating_sub(checkpoint.retained_count);
                compaction.elided_count = compaction.elided_count.max(count);
                if let Some(text) = checkpoint.summary {
                    let message_count = align_to_call(history, count.min(index));
                    let prompt_index = history[..=index]
                        .iter()
                        .rposition(|message| message.role == ChatRole::User)
                        .filter(|prompt_index| *prompt_index < message_count);
                    compaction.summary = Some(Summary { text, message_count, prompt_index });
                    return compaction;
                }
            }
        }
        compaction
    }

    pub fn summarized_count(&self) -> usize {
        self.summary.as_ref().map_or(0, |summary| summary.message_count)
    }
}

/// Moves `index` back past tool replies, since they cannot be separated from their calls.
pub(super) fn align_to_call(history: &[ChatMessage], index: usize) -> usize {
    let mut messages = history.iter().take(index + 1);
    messages.rposition(|message| message.role != ChatRole::Tool).unwrap_or(0)
}

/// Records that the first `compacted_count` messages are elided, or replaced by `summary`.
pub(super) fn append_checkpoint(
    history: &mut [ChatMessage],
    compacted_count: usize,
    summary: Option<String>,
) {
    let checkpoint = Checkpoint { retained_count: history.len() - compacted_count, summary };
    if let (Some(last), Ok(data)) = (history.last_mut(), serde_json::to_string(&checkpoint)) {
        last.parts.push(ChatPart::ProviderState(ProviderState::new(FORMAT, data)));
    }
}

pub(super) fn is_checkpoint(part: &ChatPart) -> bool {
    matches!(part, ChatPart::ProviderState(state) if state.format == FORMAT)
}

fn parse_checkpoint(part: &ChatPart) -> Option<Checkpoint> {
    match part {
        ChatPart::ProviderState(state) if is_checkpoint(part) => {
            serde_json::from_str(&state.data).ok()
        }
        _ => None,
    }
}
