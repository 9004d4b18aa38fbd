//! Elicitation: a server's requests for user input.

use super::{wire_enum, wire_object};
use crate::{Json, Object};

wire_object! {
    /// The params of `elicitation/create`: a form to fill in, or a URL to open.
    pub struct ElicitRequest {
        /// The elicitation mode. Defaults to form mode.
        optional "mode" mode: Option<ElicitMode>,
        /// The message to display to the user.
        defaulted "message" message: String,
        /// The form, as the JSON Schema of a flat object.
        optional "requestedSchema" requested_schema: Option<Json>,
        /// The URL to open. Display it in full, and open it only with the user's consent.
        optional "url" url: Option<String>,
        /// Identifies a URL elicitation in `notifications/elicitation/complete`. 2025-11-25 only.
        optional "elicitationId" elicitation_id: Option<String>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// The result of `elicitation/create`.
    pub struct ElicitResult {
        /// The user's action.
        required "action" action: ElicitAction,
        /// The submitted form data.
        optional "content" content: Option<Json>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }
}

wire_enum! {
    /// How an elicitation is presented to the user.
    #[derive(Copy)]
    pub enum ElicitMode {
        /// A form that the client renders.
        #[default]
        Form = "form",
        /// A web page, whose input is not exposed to the client.
        Url = "url",
    }

    /// The user's response to an elicitation.
    #[derive(Copy)]
    pub enum ElicitAction {
        /// The user accepted the request.
        Accept = "accept",
        /// The user declined the request.
        Decline = "decline",
        /// The user dismissed the request without choosing.
        #[default]
        Cancel = "cancel",
    }
}

impl ElicitRequest {
    /// Creates a form elicitation with the fields of `schema`.
    pub fn form(message: impl Into<String>, schema: impl Into<Json>) -> Self {
        Self { message: message.into(), requested_schema: Some(schema.into()), ..Self::default() }
    }

    /// Creates a URL elicitation for `url`.
    pub fn url(message: impl Into<String>, url: impl Into<String>) -> Self {
        Self {
            mode: Some(ElicitMode::Url),
            message: message.into(),
            url: Some(url.into()),
            ..Self::default()
        }
    }

    /// Whether this is a URL elicitation.
    pub fn is_url(&self) -> bool {
        self.mode == Some(ElicitMode::Url)
    }

    /// The form's fields, in order, each with its schema.
    pub fn fields(&self) -> Object {
        self.requested_schema
            .as_ref()
            .and_then(|schema| schema.get("properties"))
            .unwrap_or_default()
    }
}

impl ElicitResult {
    /// Creates an `accept` result with the form data `content`.
    pub fn accept(content: impl Into<Json>) -> Self {
        Self { content: Some(content.into()), ..ElicitAction::Accept.into() }
    }

    /// Creates a `decline` result.
    pub fn decline() -> Self {
        ElicitAction::Decline.into()
    }
}

impl From<ElicitAction> for ElicitResult {
    fn from(action: ElicitAction) -> Self {
        Self { action, ..Self::default() }
    }
}
