//! Multi round-trip requests: invokes a handler repeatedly until it has all its input responses.
//!
//! A modern client receives the input requests in an `input_required` result and retries the
//! request. A legacy client receives them as server-to-client requests while its request is
//! pending.

use mcp_core::names::method;
use mcp_core::types::{CallToolResult, ClientCapabilities, InputRequest, InputRequired};
use mcp_core::{Json, Object, Payload, RpcError};
use mcp_tools::__private::serving::{self, RoundState};
use mcp_tools::{Context, ToolError, ToolErrorKind};

use crate::StateKeys;
use crate::client_requests::ClientRequester;
use crate::encoder::{ResultEncoder, ResultSuffix};
use crate::request::{ParsedRequest, RpcResult};

/// Stops a handler that requests input indefinitely. It is far above the needs of a normal handler.
pub(crate) const MAX_ROUNDS: u32 = 64;

pub(crate) type InputRequests = Object<InputRequest>;

/// The reason that a handler exited without a final result.
pub(crate) enum HandlerExit {
    /// The client must retry with input responses. Contains the `input_required` result.
    InputRequired(Payload),
    Failed(ToolError),
}

impl From<RpcError> for HandlerExit {
    fn from(error: RpcError) -> Self {
        Self::Failed(ToolError::protocol(error))
    }
}

/// Runs the rounds of the handler of `request`.
pub(crate) struct RoundRunner<'a> {
    pub request: &'a ParsedRequest,
    pub encoder: ResultEncoder<'a>,
    pub requester: ClientRequester<'a>,
    pub keys: &'a StateKeys,
    pub server_name: &'a str,
}

impl RoundRunner<'_> {
    pub async fn run_handler<T, F>(&self, mut invoke: impl FnMut() -> F) -> Result<T, HandlerExit>
    where
        F: Future<Output = Result<T, ToolError>>,
    {
        self.restore_round_state()?;
        for round in 0..=MAX_ROUNDS {
            let error = match invoke().await {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            Box::pin(self.request_input(error, round < MAX_ROUNDS)).await?;
        }
        Err(HandlerExit::Failed(round_limit_error()))
    }

    /// Loads the `requestState` and `inputResponses` of a modern client's retry into the context.
    pub fn restore_round_state(&self) -> Result<(), RpcError> {
        if self.request.is_retry && self.request.version.is_modern() {
            let round_state = match self.request.parse_field::<String>("requestState")? {
                Some(state) => self.keys.decrypt_state(&state, &self.build_state_binding())?,
                None => RoundState::default(),
            };
            serving::begin_round(
                &self.request.cx,
                round_state,
                self.request.parse_field("inputResponses")?.unwrap_or_default(),
            );
        }
        Ok(())
    }

    /// Handles the `error` that ended a round. `Ok` means that the next round can start.
    async fn request_input(
        &self,
        error: ToolError,
        can_request_input: bool,
    ) -> Result<(), HandlerExit> {
        let abandon_guard = serving::AbandonGuard::from_context(&self.request.cx);
        let (input_requests, round_state) =
            extract_input_requests(&self.request.cx, error).map_err(HandlerExit::Failed)?;
        if !can_request_input {
            return Err(HandlerExit::Failed(round_limit_error()));
        }
        if !matches!(
            &*self.request.method,
            method::CALL_TOOL | method::GET_PROMPT | method::READ_RESOURCE
        ) {
            let message = format!(
                "The protocol does not allow input requests during `{}`",
                self.request.method
            );
            return Err(RpcError::internal(message).into());
        }
        if !self.request.version.is_modern() {
            let responses = self
                .requester
                .send_input_requests(input_requests, None)
                .await
                .map_err(HandlerExit::Failed)?;
            abandon_guard.disarm();
            serving::begin_round(&self.request.cx, round_state, responses);
            return Ok(());
        }
        abandon_guard.disarm();
        let state = self.keys.encrypt_state(
            &round_state,
            &self.build_state_binding(),
            self.requester.input_timeout,
        )?;
        let result = InputRequired {
            input_requests: (!input_requests.is_empty())
                .then(|| to_modern_requests(input_requests)),
            request_state: Some(state),
            ..InputRequired::default()
        };
        Err(HandlerExit::InputRequired(
            self.encoder
                .encode_result(&result, ResultSuffix::from_result_type("input_required"))?,
        ))
    }

    /// Builds the response for a handler that exited without a final result.
    pub fn exit_to_response(&self, exit: HandlerExit) -> RpcResult {
        match exit {
            HandlerExit::InputRequired(result) => Ok(result),
            HandlerExit::Failed(error) if self.request.method == method::CALL_TOOL => {
                self.encoder.encode_tool_result(to_error_result(self.request.mask_error(error))?)
            }
            HandlerExit::Failed(error) => Err(self.request.to_rpc_error(error)),
        }
    }

    /// Identifies the request that a `requestState` is valid for. Object keys are sorted, because a
    /// client can reorder the arguments when it retries.
    fn build_state_binding(&self) -> String {
        // Fall back to the raw text for JSON that `Value` cannot represent, such as `1e999`: a tool
        // that ignores the field still accepts it.
        let raw_arguments = self.request.parse_arguments();
        let mut arguments = mcp_core::__private::parse_value(raw_arguments.as_str())
            .unwrap_or_else(|_| raw_arguments.as_str().into());
        arguments.sort_all_objects();
        let (server, name) = (self.server_name, self.request.name().ok());
        serde_json::json!([
            server,
            self.request.principal_key(),
            self.request.method,
            name,
            arguments
        ])
        .to_string()
    }
}

/// Returns the input requests that ended a round if the client supports all of them, and otherwise
/// the final error.
pub(crate) fn extract_input_requests(
    cx: &Context,
    error: ToolError,
) -> Result<(InputRequests, RoundState), ToolError> {
    let (input_requests, round_state) = serving::end_round(cx, error)?;
    check_input_capabilities(cx, &input_requests).map_err(|error| {
        match cx.version().is_some_and(|version| version.is_modern()) {
            true => ToolError::protocol(error),
            false => ToolError::failed(error.message),
        }
    })?;
    Ok((input_requests, round_state))
}

/// Fails if the client has not declared a capability that one of `input_requests` requires.
pub(crate) fn check_input_capabilities(
    cx: &Context,
    input_requests: &InputRequests,
) -> Result<(), RpcError> {
    let declared = cx.client_capabilities();
    let mut missing = Json::default();
    for (_, input_request) in input_requests.iter() {
        let required =
            input_request.missing_capability(&declared).map(Json::from).unwrap_or_default();
        for (key, settings) in required.decode::<Object>().unwrap_or_default() {
            missing = missing.with(&key, settings);
        }
    }
    let missing: ClientCapabilities = missing.decode().unwrap_or_default();
    if missing == ClientCapabilities::default() {
        return Ok(());
    }
    Err(RpcError::missing_client_capability(&missing))
}

/// Removes `elicitationId`, which exists only in 2025-11-25.
pub(crate) fn to_modern_requests(input_requests: InputRequests) -> InputRequests {
    let convert = |(key, mut input_request)| {
        if let InputRequest::Elicit(request) = &mut input_request {
            request.elicitation_id = None;
        }
        (key, input_request)
    };
    input_requests.into_iter().map(convert).collect()
}

pub(crate) fn round_limit_error() -> ToolError {
    ToolError::failed(format!("The handler still needs input after {MAX_ROUNDS} rounds"))
}

/// Converts a tool error to an `isError` result for the model. A protocol error is returned as
/// `Err`.
pub(crate) fn to_error_result(error: ToolError) -> Result<CallToolResult, RpcError> {
    match error.rpc_error() {
        Some(error) => Err(error.clone()),
        None => Ok(CallToolResult::error(error.to_string())),
    }
}

impl ParsedRequest {
    fn mask_error(&self, error: ToolError) -> ToolError {
        if self.masks_errors { error.mask_if_internal() } else { error }
    }

    /// Converts the error of a non-tool handler to a JSON-RPC error.
    pub fn to_rpc_error(&self, error: ToolError) -> RpcError {
        let error = self.mask_error(error);
        error.rpc_error().cloned().unwrap_or_else(|| match error.kind() {
            ToolErrorKind::InvalidArguments => RpcError::invalid_params(error.to_string()),
            _ => RpcError::internal(error.to_string()),
        })
    }
}
