//! Content blocks of tool results, prompts and sampling messages.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::wire::SerializeFields;
use super::{
    Resource, ResourceContents, ToolResultContent, ToolUseContent, wire_enum, wire_object,
};
use crate::json::CowStr;
use crate::{Json, Object};

/// A content block.
///
/// ```
/// use mcp_core::types::Content;
///
/// assert_eq!(Content::text("21 °C").as_text(), Some("21 °C"));
/// let table: Content = serde_json::from_str(r#"{"type":"table","rows":[]}"#)?;
/// assert!(matches!(table, Content::Other(_)));
/// # Ok::<(), mcp_core::JsonError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// Text.
    Text(TextContent),
    /// An image.
    Image(MediaContent),
    /// Audio.
    Audio(MediaContent),
    /// A resource that the client can read.
    ResourceLink(Box<Resource>),
    /// A resource with its contents.
    Resource(Box<EmbeddedResource>),
    /// A tool call by the model; sampling only.
    ToolUse(Box<ToolUseContent>),
    /// The result of a tool call by the model; sampling only.
    ToolResult(Box<ToolResultContent>),
    /// A block with an unknown `type`, or with missing required fields.
    Other(Json),
}

wire_object! {
    /// A block of text.
    pub struct TextContent {
        /// The text.
        defaulted "text" text: String,
        /// Audience and priority hints.
        hint "annotations" annotations: Option<Box<Annotations>>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// Image or audio data.
    pub struct MediaContent {
        /// The bytes, as Base64.
        defaulted "data" data: String,
        /// The media type, such as `image/png`.
        required "mimeType" mime_type: String,
        /// Audience and priority hints.
        hint "annotations" annotations: Option<Box<Annotations>>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// A resource with its contents.
    pub struct EmbeddedResource {
        /// The contents.
        required "resource" resource: ResourceContents,
        /// Audience and priority hints.
        hint "annotations" annotations: Option<Box<Annotations>>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// Hints on how to use a block or a resource.
    pub struct Annotations {
        /// The intended audience.
        hint "audience" audience: Option<Vec<Role>>,
        /// The importance, from 0 to 1.
        hint "priority" priority: Option<f64>,
        /// The last modification time, in ISO 8601 format.
        hint "lastModified" last_modified: Option<String>,
    }
}

wire_enum! {
    /// The role of a message's author.
    pub enum Role {
        /// The user.
        #[default]
        User = "user",
        /// The model.
        Assistant = "assistant",
    } else Other
}

impl Content {
    /// Creates a text block.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(TextContent { text: text.into(), ..TextContent::default() })
    }

    /// Creates an image block from raw `bytes`.
    pub fn image(bytes: impl AsRef<[u8]>, mime_type: impl Into<String>) -> Self {
        Self::Image(MediaContent::new(bytes, mime_type))
    }

    /// Creates an audio block from raw `bytes`.
    pub fn audio(bytes: impl AsRef<[u8]>, mime_type: impl Into<String>) -> Self {
        Self::Audio(MediaContent::new(bytes, mime_type))
    }

    /// Creates a link to `resource`.
    pub fn link(resource: Resource) -> Self {
        Self::ResourceLink(Box::new(resource))
    }

    /// Creates an embedded resource block.
    pub fn resource(resource: ResourceContents) -> Self {
        Self::Resource(Box::new(EmbeddedResource { resource, ..EmbeddedResource::default() }))
    }

    /// The text, if this is a block of text.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(block) => Some(&block.text),
            _ => None,
        }
    }
}

impl Default for Content {
    fn default() -> Self {
        Self::text("")
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self::text(text)
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        Self::text(text)
    }
}

impl MediaContent {
    fn new(bytes: impl AsRef<[u8]>, mime_type: impl Into<String>) -> Self {
        Self { data: BASE64_STANDARD.encode(bytes), mime_type: mime_type.into(), ..Self::default() }
    }

    /// The bytes, or `None` if the data is not Base64.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(&self.data).ok()
    }
}

impl Serialize for Content {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fn serialize_tagged<S: Serializer>(
            serializer: S,
            kind: &str,
            block: &impl SerializeFields,
        ) -> Result<S::Ok, S::Error> {
            let mut map = serializer.serialize_map(None)?;
            map.serialize_entry("type", kind)?;
            block.serialize_fields(&mut map)?;
            map.end()
        }

        match self {
            Self::Text(block) => serialize_tagged(serializer, "text", block),
            Self::Image(block) => serialize_tagged(serializer, "image", block),
            Self::Audio(block) => serialize_tagged(serializer, "audio", block),
            Self::ResourceLink(block) => serialize_tagged(serializer, "resource_link", &**block),
            Self::Resource(block) => serialize_tagged(serializer, "resource", &**block),
            Self::ToolUse(block) => serialize_tagged(serializer, "tool_use", &**block),
            Self::ToolResult(block) => serialize_tagged(serializer, "tool_result", &**block),
            Self::Other(json) => json.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(BlockVisitor::default())
    }
}

/// A block inside a `tool_result` block, where the protocol forbids another `tool_result`. Decoding
/// one copies its text, so nesting would multiply memory use by the depth.
struct NestedBlock(Content);

impl<'de> Deserialize<'de> for NestedBlock {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer
            .deserialize_any(BlockVisitor { is_nested: true, ..BlockVisitor::default() })
            .map(Self)
    }
}

/// Accumulates a block's fields until its type is known, because `type` may be the last field. The
/// potentially large fields, `text` and `data`, are decoded immediately, so they are scanned once
/// regardless of field order.
#[derive(Default)]
struct BlockVisitor<'de> {
    kind: Option<CowStr<'de>>,
    text: Option<Value>,
    data: Option<Value>,
    extra: Object,
    is_nested: bool,
}

/// A field that is a string in every known block type.
struct StringField(Value);

impl<'de> Deserialize<'de> for StringField {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Non-strings fall back to serde_json, whose depth limit and float rounding differ from
        // sonic-rs's.
        #[cfg(feature = "simd")]
        if crate::json::simd::is_simd_deserializer::<D>() {
            return String::deserialize(deserializer).map(|text| Self(text.into()));
        }
        Value::deserialize(deserializer).map(Self)
    }
}

impl<'de> Visitor<'de> for BlockVisitor<'de> {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a content block")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Content, E> {
        Ok(Content::text(text))
    }

    fn visit_unit<E: serde::de::Error>(self) -> Result<Content, E> {
        Ok(Content::Other(Json::null()))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Content, A::Error> {
        while let Some(key) = map.next_key::<CowStr<'de>>()? {
            match &*key {
                "type" => self.kind = map.next_value()?,
                "text" if self.expects_string_fields() => {
                    self.text = Some(map.next_value::<StringField>()?.0)
                }
                "data" if self.expects_string_fields() => {
                    self.data = Some(map.next_value::<StringField>()?.0)
                }
                _ => self.extra.push(key.0, map.next_value()?),
            }
        }
        Ok(self.take_known_block().unwrap_or_else(|| self.into_other()))
    }
}

impl BlockVisitor<'_> {
    /// Whether `text` and `data` are expected to be strings. In other block types they may have any
    /// type, and remain raw JSON.
    fn expects_string_fields(&self) -> bool {
        matches!(self.kind.as_deref(), None | Some("text" | "image" | "audio"))
    }

    fn take_known_block(&mut self) -> Option<Content> {
        match self.kind.as_deref()? {
            "text" => {
                let Some(Value::String(text)) = &mut self.text else { return None };
                move_to_extra(&mut self.extra, "data", self.data.take());
                let block = if self.extra.is_empty() {
                    TextContent::default()
                } else {
                    self.extra.decode()?
                };
                Some(Content::Text(TextContent { text: std::mem::take(text), ..block }))
            }
            kind @ ("image" | "audio") => {
                let Some(Value::String(data)) = &mut self.data else { return None };
                move_to_extra(&mut self.extra, "text", self.text.take());
                let block: MediaContent = self.extra.decode()?;
                let block = MediaContent { data: std::mem::take(data), ..block };
                Some(if kind == "image" { Content::Image(block) } else { Content::Audio(block) })
            }
            kind => {
                move_to_extra(&mut self.extra, "text", self.text.take());
                move_to_extra(&mut self.extra, "data", self.data.take());
                match kind {
                    "resource_link" => self.extra.decode().map(Content::ResourceLink),
                    "resource" => self.extra.decode().map(Content::Resource),
                    "tool_use" => self.extra.decode().map(Content::ToolUse),
                    "tool_result" if !self.is_nested => {
                        self.decode_tool_result().map(Content::ToolResult)
                    }
                    _ => None,
                }
            }
        }
    }

    fn decode_tool_result(&self) -> Option<Box<ToolResultContent>> {
        let blocks: Option<Vec<NestedBlock>> =
            self.extra.get("content").map_or(Ok(None), Json::decode).ok()?;
        let other_fields = self.extra.iter().filter(|(key, _)| *key != "content");
        let other_fields: Object = other_fields.map(|(key, value)| (key, value.clone())).collect();
        let content =
            blocks.unwrap_or_default().into_iter().map(|NestedBlock(block)| block).collect();
        Some(Box::new(ToolResultContent { content, ..other_fields.decode()? }))
    }

    fn into_other(mut self) -> Content {
        move_to_extra(&mut self.extra, "text", self.text);
        move_to_extra(&mut self.extra, "data", self.data);
        let kind = self.kind.map(|kind| ("type".to_owned(), Json::from(&*kind)));
        Content::Other(kind.into_iter().chain(self.extra).collect::<Object>().into())
    }
}

/// Appends `value` to the `extra` fields, for a block type that does not define `key`.
fn move_to_extra(extra: &mut Object, key: &str, value: Option<Value>) {
    if let Some(value) = value {
        extra.push(key, value.into());
    }
}
