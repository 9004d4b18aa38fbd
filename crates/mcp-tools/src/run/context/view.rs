//! Derives a request's messages from the complete history, and reads back what they omit.
//!
//! The history is the result store: an id is a hash of what it identifies, so it is valid wherever
//! the messages are, and in no other conversation.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Write;

use mcp_core::Json;
use mcp_core::types::{CallToolResult, Content, MediaContent, ResourceContents};
use sha2::{Digest, Sha256};

use super::checkpoint::{Compaction, Summary, is_checkpoint};
use crate::ToolError;
use crate::budget::preview::format_preview;
use crate::budget::read::ReadRequest;
use crate::budget::truncate_text;
use crate::model::{ChatMessage, ChatPart, ChatRole, Image, ToolReply};
use crate::provider::ModelTools;

/// A shorter result is not elided, since its notice would be almost as long.
const MIN_ELIDED_BYTES: usize = 512;
const ELIDED_EXCERPT_BYTES: usize = 80;
/// A longer prompt is summarized with the other messages.
const MAX_RETAINED_PROMPT_BYTES: usize = 4096;

pub(super) struct MessageView<'a> {
    pub tools: &'a ModelTools,
    pub max_inline_bytes: usize,
    /// Previews by result id and limit. Formatting one reads the whole result.
    pub previews: &'a mut HashMap<(String, usize), String>,
}

impl MessageView<'_> {
    /// Returns the messages to send. They are borrowed if they equal `history`.
    pub fn build_messages<'h>(
        &mut self,
        history: &'h [ChatMessage],
        compaction: &Compaction,
    ) -> Cow<'h, [ChatMessage]> {
        let mut parts = history.iter().flat_map(|message| &message.parts);
        let is_unchanged = compaction.elided_count == 0
            && !parts.any(|part| {
                is_checkpoint(part)
                    || part.as_tool_reply().is_some_and(|reply| self.is_large(reply))
            });
        if is_unchanged {
            return Cow::Borrowed(history);
        }
        let mut messages = Vec::with_capacity(history.len());
        if let Some(summary) = &compaction.summary {
            let summarized = history[..summary.message_count].iter();
            let system_messages = summarized.filter(|message| message.role == ChatRole::System);
            messages.extend(system_messages.map(|message| self.convert_message(message, true)));
            messages.push(ChatMessage::user(format!(
                "[The earlier messages were replaced by this summary. result_id: {} ({} returns their transcript)]\n{}",
                compute_summary_id(summary),
                self.tools.names().read,
                summary.text,
            )));
            let prompt =
                summary.prompt_index.map(|index| self.convert_message(&history[index], true));
            messages
                .extend(prompt.filter(|prompt| prompt.text().len() <= MAX_RETAINED_PROMPT_BYTES));
        }
        for (index, message) in history.iter().enumerate().skip(compaction.summarized_count()) {
            messages.push(self.convert_message(message, index < compaction.elided_count));
        }
        Cow::Owned(messages)
    }

    fn is_large(&self, reply: &ToolReply) -> bool {
        reply.text.len() > self.tools.get_inline_limit(&reply.name, self.max_inline_bytes)
    }

    pub fn convert_message(&mut self, message: &ChatMessage, is_elided: bool) -> ChatMessage {
        let parts =
            message.parts.iter().filter(|part| !is_checkpoint(part)).map(|part| match part {
                ChatPart::ToolReply(reply) => {
                    ChatPart::ToolReply(self.convert_reply(reply, is_elided))
                }
                ChatPart::Image(image) if is_elided && message.role == ChatRole::User => {
                    ChatPart::Text(format!(
                        "[An image was removed from the context. result_id: {} ({} returns it)]",
                        compute_id([image.data.as_str()]),
                        self.tools.names().read,
                    ))
                }
                _ => part.clone(),
            });
        ChatMessage::new(message.role, parts.collect())
    }

    fn convert_reply(&mut self, reply: &ToolReply, is_elided: bool) -> ToolReply {
        let read_tool = &self.tools.names().read;
        let media_count = reply.images.len() + reply.attachments.len();
        let (text, images, attachments) = if is_elided
            && (media_count > 0 || reply.text.len() >= MIN_ELIDED_BYTES)
        {
            let media = (media_count > 0).then(|| format!(" and {media_count} images or files"));
            let notice = format!(
                "[Removed from the context: {} bytes{}. result_id: {} (search or read it with {read_tool})]\n{}",
                reply.text.len(),
                media.unwrap_or_default(),
                compute_reply_id(reply),
                truncate_text(&reply.text, ELIDED_EXCERPT_BYTES),
            );
            (notice, Vec::new(), Vec::new())
        } else if self.is_large(reply) {
            let preview = (self.previews.entry((compute_reply_id(reply), self.max_inline_bytes)))
                .or_insert_with_key(|(id, limit)| {
                    format_preview(&reply.text, id, read_tool, *limit)
                });
            (preview.clone(), reply.images.clone(), reply.attachments.clone())
        } else {
            return reply.clone();
        };
        let (call_id, name) = (reply.call_id.clone(), reply.name.clone());
        ToolReply { call_id, name, text, images, attachments, is_error: reply.is_error }
    }

    /// Formats `messages` as text, with their results and images elided.
    pub fn format_transcript(&mut self, messages: &[ChatMessage]) -> String {
        let mut transcript = String::new();
        for message in messages {
            for part in self.convert_message(message, true).parts {
                let _ = match part {
                    ChatPart::Text(text) => writeln!(transcript, "{:?}: {text}", message.role),
                    ChatPart::ToolCall(call) => {
                        writeln!(transcript, "Tool call: {} {}", call.name, call.arguments)
                    }
                    ChatPart::ToolReply(reply) => {
                        let label = if reply.is_error { "Tool error" } else { "Tool result" };
                        writeln!(transcript, "{label}: {}", reply.text)
                    }
                    _ => Ok(()),
                };
            }
        }
        transcript
    }

    /// Runs a `read_result` call, and returns at most about `max_bytes` of text.
    pub fn read_result(
        &mut self,
        history: &[ChatMessage],
        arguments: &Json,
        max_bytes: usize,
    ) -> Result<CallToolResult, ToolError> {
        let request = ReadRequest::parse(arguments)?;
        for part in history.iter().rev().flat_map(|message| &message.parts) {
            match part {
                ChatPart::ToolReply(reply) if compute_reply_id(reply) == request.result_id => {
                    let mut content =
                        vec![Content::text(request.read_text(&reply.text, max_bytes)?)];
                    if request.reads_start() {
                        content.extend(convert_media(reply));
                    }
                    return Ok(CallToolResult::new(content));
                }
                ChatPart::Image(image)
                    if compute_id([image.data.as_str()]) == request.result_id =>
                {
                    return Ok(CallToolResult::new([convert_image(image)]));
                }
                _ => {}
            }
        }
        let summary = Compaction::from_history(history).summary;
        let summary = summary.filter(|summary| compute_summary_id(summary) == request.result_id);
        let message_count = summary.ok_or_else(|| request.build_not_found_error())?.message_count;
        let transcript = self.format_transcript(&history[..message_count]);
        Ok(CallToolResult::new([request.read_text(&transcript, max_bytes)?.into()]))
    }
}

fn convert_image(image: &Image) -> Content {
    let (mime_type, data) = (image.mime_type.clone(), image.data.clone());
    Content::Image(MediaContent { mime_type, data, ..MediaContent::default() })
}

fn convert_media(reply: &ToolReply) -> impl Iterator<Item = Content> {
    let attachments = reply.attachments.iter().map(|attachment| {
        Content::resource(ResourceContents {
            uri: format!("attachment:{}", attachment.name.as_deref().unwrap_or_default()),
            mime_type: Some(attachment.mime_type.clone()),
            blob: Some(attachment.data.clone()),
            ..ResourceContents::default()
        })
    });
    reply.images.iter().map(convert_image).chain(attachments)
}

fn compute_reply_id(reply: &ToolReply) -> String {
    compute_id([reply.call_id.as_str(), &reply.text])
}

fn compute_summary_id(summary: &Summary) -> String {
    compute_id([summary.text.as_str()])
}

/// Hashes the length, start, middle and end of each text, in constant time. Stored conversations
/// contain these ids, so this function must not change.
fn compute_id<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    const SAMPLE_BYTES: usize = 64;
    let mut hasher = Sha256::new();
    for bytes in texts.into_iter().map(str::as_bytes) {
        hasher.update((bytes.len() as u64).to_le_bytes());
        for start in [0, bytes.len() / 2, bytes.len().saturating_sub(SAMPLE_BYTES)] {
            hasher.update(&bytes[start..bytes.len().min(start + SAMPLE_BYTES)]);
        }
    }
    hasher.finalize()[..5].iter().fold(String::from("r"), |id, byte| format!("{id}{byte:02x}"))
}
