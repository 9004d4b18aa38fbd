//! The request that an AI SDK front end posts.

use std::fmt;
use std::sync::Arc;

use mcp_core::__private::check_value_count;
use mcp_core::{Bytes, Identity};
use mcp_tools::__private::chat::{UiMessage, generate_id};
use mcp_tools::model::ChatRole;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::ChatError;

const MAX_ID_BYTES: usize = 256;

/// The request for which the application builds a run.
#[derive(Clone)]
pub struct ChatRequest {
    pub(crate) identity: Arc<Identity>,
    pub(crate) chat_id: String,
    pub(crate) head: http::request::Parts,
    pub(crate) body: Bytes,
}

impl ChatRequest {
    /// The authenticated user.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The conversation's id, which is unique only for this user.
    pub fn chat_id(&self) -> &str {
        &self.chat_id
    }

    /// The head of the HTTP request: its headers, and the extensions that middleware added.
    pub fn http(&self) -> &http::request::Parts {
        &self.head
    }

    /// Decodes the JSON body, for the fields that the front end added with its `body` option. The
    /// error is a 400.
    pub fn decode_body<T: DeserializeOwned>(&self) -> Result<T, ChatError> {
        serde_json::from_slice(&self.body).map_err(invalid_body_error)
    }
}

impl fmt::Debug for ChatRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChatRequest").field("chat_id", &self.chat_id).finish_non_exhaustive()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    id: String,
    #[serde(borrow, default)]
    messages: Vec<&'a RawValue>,
    /// The last message alone, as a front end can be configured to send.
    #[serde(borrow)]
    message: Option<&'a RawValue>,
    trigger: Option<String>,
    message_id: Option<String>,
}

/// The part of a request that is used. The rest of the browser's history is ignored.
pub(crate) struct Submission {
    pub chat_id: String,
    pub action: Action,
}

pub(crate) enum Action {
    /// Respond to the user's trailing messages, of which there is at least one.
    Prompt { messages: Vec<UiMessage>, is_regeneration: bool, message_id: Option<String> },
    /// Continue the assistant's message.
    Continue(UiMessage),
}

impl Submission {
    pub fn parse(body: &[u8]) -> Result<Self, ChatError> {
        check_value_count(body).map_err(invalid_body_error)?;
        let body: Body<'_> = serde_json::from_slice(body).map_err(invalid_body_error)?;
        let chat_id = validate_id(body.id)?;
        let mut messages = Vec::new();
        for raw in body.messages.into_iter().chain(body.message).rev() {
            let mut message: UiMessage =
                serde_json::from_str(raw.get()).map_err(invalid_body_error)?;
            match message.role {
                ChatRole::User => {
                    message.id = if message.id.is_empty() {
                        generate_id()
                    } else {
                        validate_id(message.id)?
                    };
                    messages.push(message);
                }
                ChatRole::Assistant if messages.is_empty() => {
                    return Ok(Self { chat_id, action: Action::Continue(message) });
                }
                _ => break,
            }
        }
        if messages.is_empty() {
            return Err(ChatError::bad_request(
                "The last of `messages` must be from the user or the assistant.",
            ));
        }
        messages.reverse();
        let is_regeneration = body.trigger.as_deref() == Some("regenerate-message");
        Ok(Self {
            chat_id,
            action: Action::Prompt { messages, is_regeneration, message_id: body.message_id },
        })
    }
}

fn validate_id(id: String) -> Result<String, ChatError> {
    if (1..=MAX_ID_BYTES).contains(&id.len()) && !id.contains(char::is_control) {
        return Ok(id);
    }
    Err(ChatError::bad_request(format!(
        "An `id` must have 1 to {MAX_ID_BYTES} bytes and no control characters."
    )))
}

fn invalid_body_error(error: impl fmt::Display) -> ChatError {
    let error = mcp_core::__private::sanitize_for_display(error.to_string().as_bytes());
    ChatError::bad_request(format!("The body is not a valid chat request: {error}"))
}
