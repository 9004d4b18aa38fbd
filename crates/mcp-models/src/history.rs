//! How provider-specific data is stored in messages, and read back for replay.
//!
//! Format 1. A block's text, name and arguments are in its [`ChatPart`]. Its other fields are a JSON
//! object, tagged with the [`Origin`] that alone accepts them:
//!
//! | Block | Its fields |
//! |---|---|
//! | Reasoning, tool call | `signature`, as `ORIGIN {…}` |
//! | Text, image | A preceding `ProviderState` of format `ORIGIN/fields` |
//! | Any other | A `ProviderState` of format `ORIGIN` |

use mcp_core::{Json, Object};
use mcp_tools::model::{
    ChatMessage, ChatPart, ChatRole, Image, ProviderState, ToolCall, ToolReply,
};
use serde_json::value::RawValue;

use crate::api::Api;
use crate::family::Family;
use crate::writer::RawFields;

/// The API, provider and model vendor that produced a block.
pub(crate) struct Origin {
    tag: String,
    fields_tag: String,
    /// The tag that `GenaiModel` uses for the same provider.
    genai_tag: String,
}

/// A part of a message, with the provider's fields if it came from the same [`Origin`].
pub(crate) enum Item<'a> {
    Text(&'a str, Stored<'a>),
    Reasoning(&'a str, Stored<'a>),
    Image(&'a Image, Stored<'a>),
    Call(&'a ToolCall, Stored<'a>),
    Reply(&'a ToolReply),
    Opaque(RawFields<'a>),
}

#[derive(Default)]
pub(crate) enum Stored<'a> {
    /// The part has no provider data.
    #[default]
    Absent,
    /// The part has data of another origin.
    Foreign,
    Fields(RawFields<'a>),
    /// A signature that `GenaiModel` stored.
    Signature(&'a str),
}

impl<'a> Stored<'a> {
    pub fn into_fields(self) -> RawFields<'a> {
        if let Self::Fields(fields) = self { fields } else { RawFields::new() }
    }
}

impl Origin {
    pub fn new(api: Api, prefix: &str, family: Family) -> Self {
        let tag = format!("mcp-models/1/{}/{prefix}/{}", api.name(), family.vendor());
        let genai_prefix = if prefix.is_empty() { "openai" } else { prefix };
        Self {
            fields_tag: format!("{tag}/fields"),
            tag,
            genai_tag: format!("genai/{genai_prefix}"),
        }
    }

    pub fn encode_signature(&self, fields: Object) -> String {
        format!("{} {}", self.tag, Json::from(fields))
    }

    /// Returns the part that stores the fields of the text or image after it.
    pub fn encode_fields(&self, fields: Object) -> ChatPart {
        ChatPart::ProviderState(ProviderState::new(&self.fields_tag, Json::from(fields).as_str()))
    }

    pub fn encode_opaque(&self, block: Object) -> ChatPart {
        ChatPart::ProviderState(ProviderState::new(&self.tag, Json::from(block).as_str()))
    }

    fn decode_signature<'a>(&self, signature: Option<&'a str>) -> Stored<'a> {
        match signature.map(|signature| signature.split_once(' ')) {
            None => Stored::Absent,
            Some(Some((tag, data))) if tag == self.tag => {
                serde_json::from_str(data).map_or(Stored::Foreign, Stored::Fields)
            }
            Some(Some((tag, signature))) if tag == self.genai_tag => Stored::Signature(signature),
            Some(_) => Stored::Foreign,
        }
    }

    /// Returns the parts of `message` in order, without the provider data of other origins.
    pub fn read_items<'a>(&self, message: &'a ChatMessage) -> Vec<Item<'a>> {
        let mut items = Vec::with_capacity(message.parts.len());
        let mut pending = Stored::Absent;
        for part in &message.parts {
            let stored = std::mem::take(&mut pending);
            match part {
                ChatPart::Text(text) => items.push(Item::Text(text, stored)),
                ChatPart::Image(image) => items.push(Item::Image(image, stored)),
                ChatPart::Reasoning(reasoning) => {
                    items.push(Item::Reasoning(
                        &reasoning.text,
                        self.decode_signature(reasoning.signature.as_deref()),
                    ));
                }
                ChatPart::ToolCall(call) => {
                    items.push(Item::Call(call, self.decode_signature(call.signature.as_deref())));
                }
                ChatPart::ToolReply(reply) => items.push(Item::Reply(reply)),
                ChatPart::ProviderState(state) if message.role == ChatRole::Assistant => {
                    let Ok(fields) = serde_json::from_str::<RawFields<'a>>(&state.data) else {
                        continue;
                    };
                    if state.format == self.tag {
                        items.push(Item::Opaque(fields));
                    } else if state.format == self.fields_tag {
                        pending = Stored::Fields(fields);
                    } else if state.format == self.genai_tag {
                        pending = decode_field(&fields, "ThoughtSignature")
                            .map_or(Stored::Absent, Stored::Signature);
                        let custom_part = decode_field::<RawFields<'a>>(&fields, "Custom");
                        items.extend(
                            custom_part
                                .and_then(|part| decode_field(&part, "data"))
                                .map(Item::Opaque),
                        );
                    }
                }
                _ => {}
            }
        }
        items
    }

    /// Like [`read_items`](Self::read_items), for an API that rejects blank text, and reasoning with
    /// no content after it, which remains of an interrupted response.
    pub fn read_complete_items<'a>(&self, message: &'a ChatMessage) -> Vec<Item<'a>> {
        let mut items = self.read_items(message);
        items.retain(|item| !matches!(item, Item::Text(text, _) if text.trim().is_empty()));
        while items.pop_if(|item| matches!(item, Item::Reasoning(..))).is_some() {}
        items
    }
}

pub(crate) fn decode_field<'a, T: serde::Deserialize<'a>>(
    fields: &RawFields<'a>,
    key: &str,
) -> Option<T> {
    let value: &'a RawValue = fields.get(key)?;
    serde_json::from_str(value.get()).ok()
}

/// The arguments of an earlier call as an object, since providers reject any other value.
#[derive(serde::Serialize)]
#[serde(untagged)]
pub(crate) enum Arguments<'a> {
    Valid(&'a RawValue),
    Empty {},
    Invalid {
        #[serde(rename = "INVALID_JSON")]
        text: &'a str,
    },
}

impl<'a> Arguments<'a> {
    pub fn parse(text: &'a str) -> Self {
        match serde_json::from_str::<&RawValue>(text) {
            Ok(object) if object.get().starts_with('{') => Self::Valid(object),
            _ if matches!(text.trim(), "" | "null") => Self::Empty {},
            _ => Self::Invalid { text },
        }
    }

    /// The arguments as JSON text, for an API that takes them as a string.
    pub fn to_text(&self) -> std::borrow::Cow<'a, str> {
        match self {
            Self::Valid(object) => object.get().into(),
            _ => serde_json::to_string(self).unwrap_or_default().into(),
        }
    }
}
