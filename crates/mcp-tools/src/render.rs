//! Renders a tool result as text and media. Omitted content leaves a notice, and duplicate content
//! is removed.

use std::borrow::Cow;

use mcp_core::__private::{check_value_count, sanitize_for_display};
use mcp_core::types::{CallToolResult, Content, ResourceContents, Role};
use mcp_core::{Json, Object};

use crate::media::{
    Blob, Media, OVER_SIZE_LIMIT, compute_decoded_size, format_omission_notice, identify_blob,
};

/// Gemini limits a request to 20 MB, which must also hold the rest of the conversation.
pub(crate) const MAX_TOTAL_MEDIA_BYTES: usize = 15 << 20;
const MAX_MEDIA_COUNT: usize = 20;

/// Maximum number of blocks to search for in structured content. Each search scans all of it.
const MAX_SEARCHED_BLOCKS: usize = 24;
const MIN_SEARCHED_BLOCK_BYTES: usize = 64;

pub(crate) struct RenderedResult<'a> {
    pub text: String,
    /// The images, documents and audio clips, each with the URI of its resource, if any.
    pub media: Vec<(Media<'a>, Option<&'a str>)>,
    /// The length of the text before truncation.
    total_bytes: usize,
    text_limit: usize,
    media_capacity: usize,
}

impl<'a> RenderedResult<'a> {
    /// Renders the content for a model: at most `text_limit` bytes of text and `media_capacity`
    /// bytes of Base64. Call [`truncate_with_notice`](Self::truncate_with_notice) to add the
    /// truncation notice.
    pub fn new(result: &'a CallToolResult, text_limit: usize, media_capacity: usize) -> Self {
        let blocks: Vec<_> = result.content.iter().filter(|block| is_for_model(block)).collect();
        let mut rendered = Self::from_blocks(result, &blocks, text_limit, media_capacity);
        if rendered.total_bytes == 0 && blocks.is_empty() && !result.content.is_empty() {
            rendered.append_text("[The result has content only for the user.]");
        }
        rendered
    }

    /// Renders the content of every audience, for a transcript.
    #[cfg(feature = "generate")]
    pub fn for_user(result: &'a CallToolResult, text_limit: usize) -> Self {
        let blocks: Vec<_> = result.content.iter().collect();
        Self::from_blocks(result, &blocks, text_limit, MAX_TOTAL_MEDIA_BYTES)
    }

    fn from_blocks(
        result: &'a CallToolResult,
        blocks: &[&'a Content],
        text_limit: usize,
        media_capacity: usize,
    ) -> Self {
        let mut rendered = Self {
            text: String::new(),
            media: Vec::new(),
            total_bytes: 0,
            text_limit,
            media_capacity,
        };
        blocks.iter().for_each(|block| rendered.add_block(block));
        if let Some(data) =
            result.structured_content.as_ref().filter(|data| !is_duplicated_in_text(data, blocks))
        {
            rendered.append_text(&remove_duplicate_blocks(data, &result.content));
        }
        // `toolResult` is the result field of the protocol's first drafts, which some servers still
        // send.
        if let Some(data) = result.extra.get("toolResult").filter(|_| rendered.total_bytes == 0) {
            rendered.append_text(data.as_str());
        }
        rendered
    }

    /// Truncates the text to `limit` bytes, including the notice. The notice itself is never
    /// truncated.
    pub fn truncate_with_notice(&mut self, limit: usize) {
        if self.total_bytes > limit {
            let notice = format!(
                "\n[Truncated: the full result has {} bytes. Request less data to see the rest.]",
                self.total_bytes
            );
            self.text.truncate(self.text.floor_char_boundary(limit.saturating_sub(notice.len())));
            self.text.push_str(&notice);
        }
    }

    fn add_block(&mut self, block: &'a Content) {
        match block {
            Content::Text(block) => self.append_text(&block.text),
            Content::Image(media) | Content::Audio(media) => {
                self.add_blob(&media.mime_type, &media.data, None)
            }
            Content::ResourceLink(link) => {
                let description =
                    link.description.as_deref().map(|text| format!(": {text}")).unwrap_or_default();
                self.append_text(&format!(
                    "[Link to the resource {:?} at {}{description}]",
                    link.name, link.uri
                ));
            }
            Content::Resource(embedded) => {
                let ResourceContents { uri, mime_type, text, blob, .. } = &embedded.resource;
                self.append_text(&format!("[Resource {uri}]"));
                text.iter().for_each(|text| self.append_text(text));
                let mime_type = mime_type.as_deref().unwrap_or("an unknown type");
                blob.iter().for_each(|data| self.add_blob(mime_type, data, Some(uri)));
            }
            other => {
                let json = Json::encode(other).unwrap_or_default();
                let kind =
                    sanitize_for_display(json.get::<String>("type").unwrap_or_default().as_bytes());
                // A small block is probably data that the model can read, and a large one Base64.
                match json.as_str().len() {
                    ..4096 => self.append_text(&format!(
                        "[Content of the unsupported type {kind:?}: {json}]"
                    )),
                    size => self.append_text(&format!(
                        "[Content of the unsupported type {kind:?}, {size} bytes, not shown]"
                    )),
                }
            }
        }
    }

    fn add_blob(&mut self, declared_type: &str, data: &'a str, uri: Option<&'a str>) {
        let reason = match identify_blob(declared_type, data) {
            Ok(Blob::Text(text)) => return self.append_text(&text),
            Ok(Blob::Media(media))
                if media.data.len() <= self.media_capacity
                    && self.media.len() < MAX_MEDIA_COUNT =>
            {
                // Code that sends only a reply's text and images must not lose this unnoticed.
                if !media.is_image() {
                    let size = compute_decoded_size(&media.data);
                    self.append_text(&format!("[Attachment: {size} bytes of {}]", media.mime_type));
                }
                self.media_capacity -= media.data.len();
                return self.media.push((media, uri));
            }
            Ok(Blob::Media(_)) => OVER_SIZE_LIMIT.into(),
            Err(reason) => reason,
        };
        self.append_text(&format_omission_notice(declared_type, data, &reason));
    }

    fn append_text(&mut self, text: &str) {
        for segment in [if self.total_bytes == 0 { "" } else { "\n" }, text] {
            self.text.push_str(
                &segment[..segment
                    .floor_char_boundary(self.text_limit.saturating_sub(self.total_bytes))],
            );
            self.total_bytes += segment.len();
        }
    }
}

/// Whether the block's `audience` is unspecified or includes the model.
pub(crate) fn is_for_model(block: &Content) -> bool {
    let annotations = match block {
        Content::Text(block) => &block.annotations,
        Content::Image(media) | Content::Audio(media) => &media.annotations,
        Content::ResourceLink(link) => &link.annotations,
        Content::Resource(embedded) => &embedded.annotations,
        _ => &None,
    };
    let audience = annotations.as_ref().and_then(|annotations| annotations.audience.as_ref());
    audience.is_none_or(|roles| roles.contains(&Role::Assistant) || !roles.contains(&Role::User))
}

/// Appends the `data` of a JSON-RPC error to its `message`; it often names the invalid argument.
#[cfg(any(feature = "generate", feature = "client"))]
pub(crate) fn format_with_error_data(
    message: impl std::fmt::Display,
    error: Option<&mcp_core::RpcError>,
) -> String {
    match error.and_then(|error| error.data.as_ref()).filter(|data| data.as_str() != "null") {
        Some(data) => format!("{message}\nError data: {data}"),
        None => message.to_string(),
    }
}

/// Whether the text blocks already contain `data`: serialized, as the specification recommends, or
/// as the value of a single-key object, in which some SDKs wrap a scalar or a list with one block
/// per item.
fn is_duplicated_in_text(data: &Json, content: &[&Content]) -> bool {
    let texts = || content.iter().filter_map(|block| block.as_text());
    // Comparing as JSON parses both sides into a `Value`, so the value limit applies.
    let is_within_value_limit = |json: &str| check_value_count(json.as_bytes()).is_ok();
    if !is_within_value_limit(data.as_str()) {
        return texts().any(|text| text == data.as_str());
    }
    let text_equals = |text: &str, value: &Json| {
        text == value.as_str()
            || value.decode::<String>().is_ok_and(|value| value == text)
            || text
                .parse::<Json>()
                .is_ok_and(|text| is_within_value_limit(text.as_str()) && text == *value)
    };
    // Each comparison may decode `data`, so their number is bounded.
    let equals_any_block =
        |value: &Json| texts().take(MAX_SEARCHED_BLOCKS).any(|text| text_equals(text, value));
    let equals_block_list = |value: &Json| {
        let items = value.decode::<Vec<Json>>().unwrap_or_default();
        items.len() == texts().count()
            && texts().zip(&items).all(|(text, item)| text_equals(text, item))
    };
    let sole_value =
        || data.decode::<Object>().ok().filter(|object| object.len() == 1)?.into_iter().next();
    texts().next().is_some()
        && (equals_any_block(data)
            || sole_value()
                .is_some_and(|(_, value)| equals_any_block(&value) || equals_block_list(&value)))
}

/// Returns `data` without its copies of long blocks. A copy of an image would reach the model as
/// Base64 text.
fn remove_duplicate_blocks<'a>(data: &'a Json, content: &[Content]) -> Cow<'a, str> {
    let payloads = content.iter().filter_map(|block| match block {
        Content::Text(block) => Some(block.text.as_str()),
        Content::Image(media) | Content::Audio(media) => Some(media.data.as_str()),
        Content::Resource(embedded) => {
            embedded.resource.text.as_deref().or(embedded.resource.blob.as_deref())
        }
        _ => None,
    });
    let mut text = Cow::Borrowed(data.as_str());
    let searched_payloads = payloads
        .filter(|payload| (MIN_SEARCHED_BLOCK_BYTES..data.as_str().len()).contains(&payload.len()));
    for payload in searched_payloads.take(MAX_SEARCHED_BLOCKS) {
        text = text.replace(Json::from(payload).as_str(), r#""[sent separately]""#).into();
    }
    text
}
