//! Input requests (elicitation, sampling and roots). A handler returns when a response is missing,
//! and is called again with it.

use std::fmt;

use mcp_core::types::{
    ElicitAction, ElicitRequest, ElicitResult, InputRequest, ListRootsResult, Root,
    SamplingRequest, SamplingResult,
};
use mcp_core::{Json, JsonError, Object};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::serving::{self, RoundState};
use super::{Context, ToolError, ToolErrorKind};

/// An input response is missing. Return this with `?`, inside any error type: the input request is
/// sent to the client, and the handler runs again from the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NeedsInput;

impl fmt::Display for NeedsInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("The tool needs input that only an MCP client can provide")
    }
}

impl std::error::Error for NeedsInput {}

/// The state of one invocation of a handler in a multi round-trip request.
#[derive(Default)]
pub(super) struct Round {
    /// The input responses that the client sent for this round.
    pub responses: Object,
    /// The state from earlier rounds.
    pub saved: RoundState,
    pub pending_requests: Object<InputRequest>,
}

impl Context {
    /// Sends a form elicitation, whose fields are those of `T`. `None` means that the user declined
    /// or cancelled it.
    ///
    /// `key` identifies the input request within this call. The handler runs again from the start
    /// for each round of responses, so request input before any side effect that must happen only
    /// once. Requests that are made before the first `?` are sent together.
    ///
    /// ```
    /// use mcp_tools::{Context, Tool};
    ///
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Confirm {
    ///     sure: bool,
    /// }
    ///
    /// let reset = Tool::new("reset", "Deletes everything.", async |cx: Context| {
    ///     match cx.elicit("confirm", "Delete everything?")? {
    ///         Some(Confirm { sure: true }) => Ok("Deleted"),
    ///         _ => Ok("Kept"),
    ///     }
    /// });
    /// ```
    pub fn elicit<T: DeserializeOwned + JsonSchema>(
        &self,
        key: &str,
        message: impl Into<String>,
    ) -> Result<Option<T>, NeedsInput> {
        let (schema, decode) = serving::argument_decoder::<T>();
        self.get_or_request_input(key, ElicitRequest::form(message, schema).into(), |response| {
            let ElicitResult { action, content, .. } = response.decode().ok()?;
            match action {
                ElicitAction::Accept => decode(&content.unwrap_or_default()).ok().map(Some),
                _ => Some(None),
            }
        })
    }

    /// Sends a sampling request to the client's model. It works like [`elicit`](Self::elicit).
    pub fn sample(
        &self,
        key: &str,
        request: SamplingRequest,
    ) -> Result<SamplingResult, NeedsInput> {
        self.ask(key, request)
    }

    /// Requests the client's root directories. It works like [`elicit`](Self::elicit).
    pub fn roots(&self, key: &str) -> Result<Vec<Root>, NeedsInput> {
        self.ask(key, InputRequest::Roots).map(|response: ListRootsResult| response.roots)
    }

    /// Sends any input request, such as a URL elicitation. It works like [`elicit`](Self::elicit).
    /// A response that does not decode as `T` counts as missing.
    #[doc(alias = "request_input")]
    pub fn ask<T: DeserializeOwned>(
        &self,
        key: &str,
        request: impl Into<InputRequest>,
    ) -> Result<T, NeedsInput> {
        self.get_or_request_input(key, request.into(), |response| response.decode().ok())
    }

    /// The input responses that the client sent for this round, by key, not validated.
    pub fn input_responses(&self) -> Object {
        self.lock_state().round.responses.clone()
    }

    /// The last value passed to [`set_state`](Self::set_state) during this call.
    pub fn state<T: DeserializeOwned>(&self) -> Option<T> {
        self.lock_state().round.saved.state.clone()?.decode().ok()
    }

    /// Stores a value for later rounds of this call. It may be sent to the client, which can read
    /// it but cannot modify it.
    pub fn set_state(&self, state: &impl Serialize) -> Result<(), JsonError> {
        let state = Json::encode(state)?;
        self.lock_state().round.saved.state = Some(state);
        Ok(())
    }

    fn get_or_request_input<T>(
        &self,
        key: &str,
        request: InputRequest,
        decode: impl FnOnce(&Json) -> Option<T>,
    ) -> Result<T, NeedsInput> {
        let round = &mut self.lock_state().round;
        // An earlier response takes precedence, since later rounds may have acted on it.
        let raw_response =
            round.saved.used_responses.remove(key).or_else(|| round.responses.get(key).cloned());
        if let Some(raw_response) = raw_response
            && let Some(response) = decode(&raw_response)
        {
            round.saved.used_responses.insert(key, raw_response);
            return Ok(response);
        }
        round.pending_requests.insert(key, request);
        Err(NeedsInput)
    }

    /// Recovers [`NeedsInput`] from any error type that the handler wrapped it in.
    pub(super) fn detect_needs_input(&self, error: ToolError) -> ToolError {
        let has_pending_requests = !self.lock_state().round.pending_requests.is_empty();
        if has_pending_requests && error.kind() == ToolErrorKind::Failed {
            NeedsInput.into()
        } else {
            error
        }
    }
}
