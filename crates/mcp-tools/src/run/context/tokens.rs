//! Estimates the size of a request in tokens, and corrects the estimate by reported usage.

use crate::model::{ChatMessage, ChatPart, ModelRequest, ToolSpec};

pub(super) const BYTES_PER_TOKEN: usize = 4;
const PART_OVERHEAD_TOKENS: usize = 8;
/// Providers scale an image down to about this many tokens.
const IMAGE_TOKENS: usize = 1600;
const ATTACHMENT_BYTES_PER_TOKEN: usize = 64;

/// The last request's estimate, and its size as the provider reported it.
#[derive(Default)]
pub(super) struct TokenCalibration(Option<(u64, u64)>);

impl TokenCalibration {
    pub fn record_usage(&mut self, estimated_tokens: u64, reported_tokens: u64) {
        if reported_tokens > 0 {
            self.0 = Some((estimated_tokens.max(1), reported_tokens));
        }
    }

    /// Growth is added to the reported size without scaling, since a small request's fixed overhead
    /// would distort the scale.
    pub fn correct_estimate(&self, estimated_tokens: u64) -> u64 {
        match self.0 {
            None => estimated_tokens,
            Some((estimated, reported)) if estimated_tokens >= estimated => {
                reported.saturating_add(estimated_tokens - estimated)
            }
            Some((estimated, reported)) => reported.saturating_mul(estimated_tokens) / estimated,
        }
    }
}

/// Estimates the system prompt and the tool definitions.
pub(super) fn estimate_preamble(request: &ModelRequest) -> u64 {
    let tool_bytes: usize = request.tools.iter().map(ToolSpec::size).sum();
    ((tool_bytes + request.system.as_ref().map_or(0, String::len)) / BYTES_PER_TOKEN) as u64
}

pub(super) fn estimate_messages(messages: &[ChatMessage]) -> u64 {
    messages.iter().map(|message| estimate_parts(&message.parts)).sum()
}

pub(super) fn estimate_parts(parts: &[ChatPart]) -> u64 {
    let estimate_part = |part: &ChatPart| match part {
        ChatPart::Text(text) => text.len() / BYTES_PER_TOKEN,
        ChatPart::Reasoning(reasoning) => reasoning.text.len() / BYTES_PER_TOKEN,
        ChatPart::Image(_) => IMAGE_TOKENS,
        ChatPart::ToolCall(call) => (call.name.len() + call.arguments.len()) / BYTES_PER_TOKEN,
        ChatPart::ToolReply(reply) => {
            let attachment_tokens = reply.attachments.iter().map(|attachment| {
                IMAGE_TOKENS.max(attachment.data.len() / ATTACHMENT_BYTES_PER_TOKEN)
            });
            reply.text.len() / BYTES_PER_TOKEN
                + reply.images.len() * IMAGE_TOKENS
                + attachment_tokens.sum::<usize>()
        }
        // Its size poorly predicts its tokens, which the reported usage includes.
        ChatPart::ProviderState(_) => 0,
    };
    parts.iter().map(|part| (PART_OVERHEAD_TOKENS + estimate_part(part)) as u64).sum()
}
