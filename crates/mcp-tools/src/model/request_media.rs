//! Selects the images and attachments of a history that one request contains. The history itself is
//! not modified.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet, VecDeque};

use http::StatusCode;

use super::{
    ChatMessage, ChatPart, ChatRole, LanguageModel, ModelError, ModelErrorKind, ModelRequest,
    ToolReply,
};
use crate::media::{UNSUPPORTED_TYPE, format_omission_notice, read_max_dimension};
use crate::provider::Provider;

const OVER_REQUEST_LIMIT: &str = "it was removed to keep the request within the provider's limits";
const REJECTED: &str = "the provider rejected it";

/// Anthropic rejects more than this many images if one of them is larger than
/// [`LARGE_IMAGE_DIMENSION`].
const MAX_COUNT_WITH_LARGE_IMAGE: usize = 20;
const LARGE_IMAGE_DIMENSION: usize = 2000;

/// The indices of a message, of its part, and of the image or attachment in that part.
type MediaIndex = (usize, usize, usize);

/// The ids of the calls whose images and attachments the provider has rejected.
#[derive(Default)]
pub(crate) struct RejectedMedia(HashSet<String>);

impl RejectedMedia {
    /// If the media of tool replies in `request` may have caused `error`, marks some of it as
    /// rejected and returns true. The most likely cause is marked first.
    pub fn mark_suspects(&mut self, request: &ModelRequest, error: &ModelError) -> bool {
        let is_too_large = error.status() == Some(StatusCode::PAYLOAD_TOO_LARGE);
        let is_suspected = match error.kind() {
            ModelErrorKind::InvalidRequest => true,
            ModelErrorKind::ContextOverflow => is_too_large,
            // Local servers report a model with no vision as status 500.
            ModelErrorKind::Unavailable | ModelErrorKind::Refusal | ModelErrorKind::Other => {
                let message = error.to_string().to_lowercase();
                [" image", " audio", " pdf", "multimodal"].iter().any(|word| message.contains(word))
            }
            _ => false,
        };
        let response_index =
            request.messages.iter().rposition(|message| message.role == ChatRole::Assistant);
        let (older, newest) = request.messages.split_at(response_index.unwrap_or(0));
        let groups = if is_too_large { [older, newest] } else { [newest, older] };
        is_suspected && groups.into_iter().any(|messages| self.mark_replies(messages))
    }

    fn mark_replies(&mut self, messages: &[ChatMessage]) -> bool {
        let previous_count = self.0.len();
        let parts = messages.iter().flat_map(|message| &message.parts);
        let replies = parts.filter(|part| list_media(part).next().is_some());
        self.0
            .extend(replies.filter_map(ChatPart::as_tool_reply).map(|reply| reply.call_id.clone()));
        self.0.len() > previous_count
    }
}

/// Returns `request` with a notice in place of each image or attachment that `model` does not
/// accept, that its provider rejected, or that exceeds the limits of a request.
pub(crate) fn limit_media<'a>(
    request: &'a ModelRequest,
    model: &dyn LanguageModel,
    rejected: &RejectedMedia,
) -> Cow<'a, ModelRequest> {
    let omissions = select_omissions(&request.messages, model, rejected);
    if omissions.is_empty() {
        return Cow::Borrowed(request);
    }
    let messages = request.messages.iter().enumerate().map(|(message_index, message)| {
        let parts = message.parts.iter().enumerate().map(|(part_index, part)| {
            copy_part(part, |index| omissions.get(&(message_index, part_index, index)).copied())
        });
        ChatMessage::new(message.role, parts.collect())
    });
    Cow::Owned(request.copy_with_messages(messages.collect()))
}

/// Replays the history, and at each message that exceeds a limit omits the oldest media down to
/// half of that limit. The selection for a prefix of the history therefore changes rarely, and the
/// provider's prompt cache stays valid in between.
fn select_omissions(
    messages: &[ChatMessage],
    model: &dyn LanguageModel,
    rejected: &RejectedMedia,
) -> HashMap<MediaIndex, &'static str> {
    let provider = model.provider();
    let mut omissions = HashMap::new();
    let mut window = MediaWindow::new(provider);
    for (message_index, message) in messages.iter().enumerate() {
        if message.role == ChatRole::User {
            window.unpin_entries();
        }
        for (part_index, part) in message.parts.iter().enumerate() {
            let reply = part.as_tool_reply();
            for (media_index, (mime_type, data)) in list_media(part).enumerate() {
                let index = (message_index, part_index, media_index);
                let is_supported = match (reply, provider) {
                    (None, _) => true,
                    (Some(reply), _) if media_index >= reply.images.len() => {
                        model.supports_attachment(mime_type)
                    }
                    (_, Provider::Gemini | Provider::GeminiOpenApi) => mime_type != "image/gif",
                    _ => true,
                };
                if !is_supported {
                    omissions.insert(index, UNSUPPORTED_TYPE);
                } else if reply.is_some_and(|reply| rejected.0.contains(&reply.call_id)) {
                    omissions.insert(index, REJECTED);
                } else {
                    window.push_entry(index, data, message.role == ChatRole::User);
                }
            }
        }
        if window.exceeds_limits(1) {
            // This message's own media is evicted only down to the full limits, and never all of it.
            while let Some(index) = window.evict_oldest(|index| index.0 < message_index, 2) {
                omissions.insert(index, OVER_REQUEST_LIMIT);
            }
            while window.entries.len() > 1
                && let Some(index) = window.evict_oldest(|_| true, 1)
            {
                omissions.insert(index, OVER_REQUEST_LIMIT);
            }
        }
    }
    omissions
}

/// The media that a request contains, oldest first.
#[derive(Default)]
struct MediaWindow {
    entries: VecDeque<WindowEntry>,
    /// The images of the latest user message, which count towards the limits but are not evicted.
    pinned_entries: Vec<WindowEntry>,
    total_bytes: usize,
    large_image_count: usize,
    max_bytes: usize,
    max_count: usize,
    limits_large_images: bool,
}

struct WindowEntry {
    index: MediaIndex,
    size: usize,
    is_large_image: bool,
}

impl MediaWindow {
    fn new(provider: Provider) -> Self {
        // Each size leaves capacity for text in the request limit: 50, 32 and 20 MB.
        let (max_bytes, max_count) = match provider {
            Provider::OpenAi | Provider::OpenAiStrict => (40 << 20, 500),
            Provider::Anthropic => (24 << 20, 100),
            Provider::Gemini | Provider::GeminiOpenApi => (15 << 20, 500),
            Provider::Bedrock | Provider::Portable => (15 << 20, 20),
        };
        let limits_large_images = provider == Provider::Anthropic;
        Self { max_bytes, max_count, limits_large_images, ..Self::default() }
    }

    fn push_entry(&mut self, index: MediaIndex, data: &str, is_pinned: bool) {
        let is_large_image = self.limits_large_images
            && read_max_dimension(data).is_none_or(|pixels| pixels > LARGE_IMAGE_DIMENSION);
        self.total_bytes += data.len();
        self.large_image_count += usize::from(is_large_image);
        let entry = WindowEntry { index, size: data.len(), is_large_image };
        if is_pinned { self.pinned_entries.push(entry) } else { self.entries.push_back(entry) }
    }

    fn unpin_entries(&mut self) {
        for entry in self.pinned_entries.drain(..) {
            let position = self.entries.partition_point(|other| other.index < entry.index);
            self.entries.insert(position, entry);
        }
    }

    /// Whether the window exceeds its limits divided by `divisor`.
    fn exceeds_limits(&self, divisor: usize) -> bool {
        let max_count =
            if self.large_image_count > 0 { MAX_COUNT_WITH_LARGE_IMAGE } else { self.max_count };
        self.total_bytes > self.max_bytes / divisor
            || self.entries.len() + self.pinned_entries.len() > max_count / divisor
    }

    fn evict_oldest(
        &mut self,
        is_evictable: impl Fn(MediaIndex) -> bool,
        divisor: usize,
    ) -> Option<MediaIndex> {
        let exceeds_limits = self.exceeds_limits(divisor);
        let entry =
            self.entries.pop_front_if(|entry| exceeds_limits && is_evictable(entry.index))?;
        self.total_bytes -= entry.size;
        self.large_image_count -= usize::from(entry.is_large_image);
        Some(entry.index)
    }
}

/// The media type and data of each image in `part`, and then of each attachment.
fn list_media(part: &ChatPart) -> impl Iterator<Item = (&str, &str)> {
    let (images, attachments) = match part {
        ChatPart::Image(image) => (std::slice::from_ref(image), &[][..]),
        ChatPart::ToolReply(reply) => (&reply.images[..], &reply.attachments[..]),
        _ => (&[][..], &[][..]),
    };
    let images = images.iter().map(|image| (&*image.mime_type, &*image.data));
    images.chain(attachments.iter().map(|file| (&*file.mime_type, &*file.data)))
}

/// Copies `part`, without the media for whose index `get_omission` returns a reason.
fn copy_part(part: &ChatPart, get_omission: impl Fn(usize) -> Option<&'static str>) -> ChatPart {
    let mut notices = list_media(part).enumerate().filter_map(|(index, (mime_type, data))| {
        Some(format_omission_notice(mime_type, data, get_omission(index)?))
    });
    let ChatPart::ToolReply(reply) = part else {
        return notices.next().map_or_else(|| part.clone(), ChatPart::Text);
    };
    let lines = (!reply.text.is_empty()).then(|| reply.text.clone()).into_iter().chain(notices);
    let mut is_included = (0..).map(|index| get_omission(index).is_none());
    let images =
        reply.images.iter().filter(|_| is_included.next() == Some(true)).cloned().collect();
    let attachments = reply.attachments.iter().filter(|_| is_included.next() == Some(true));
    ChatPart::ToolReply(ToolReply {
        call_id: reply.call_id.clone(),
        name: reply.name.clone(),
        text: lines.collect::<Vec<_>>().join("\n"),
        images,
        attachments: attachments.cloned().collect(),
        is_error: reply.is_error,
    })
}
