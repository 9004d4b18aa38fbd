//! Calls a modern server one round at a time, so that a run can pause at an elicitation and
//! continue in another process.

use std::mem;
use std::time::Duration;

use mcp_client::__private::{handle_input_request, wait_for_task};
use mcp_client::{Call, Client, InputHandler, Step};
use mcp_core::types::{CallToolResult, InputRequest};
use mcp_core::{Json, Object, RpcError};
use serde::{Deserialize, Serialize};

use super::map_client_error;
use crate::{Context, ToolError, ToolOutput};

/// Maximum number of consecutive rounds that need no response from the user.
const MAX_ROUNDS: usize = 32;

/// Delay before the next round when the server returns state but no input request.
const EMPTY_ROUND_DELAY: Duration = Duration::from_millis(250);

/// The state of a call between two rounds. It is part of a paused run.
#[derive(Default, Serialize, Deserialize)]
struct RemoteRound {
    request_state: Option<String>,
    /// The elicitations that were forwarded to the user.
    forwarded: Object<InputRequest>,
    responses: Object,
    /// Every elicitation of the call so far, with the user's response.
    history: Vec<(InputRequest, Json)>,
}

pub(super) async fn call_by_rounds(
    client: &Client,
    handler: &InputHandler,
    cx: &Context,
    build_call: impl Fn() -> Call<CallToolResult>,
) -> Result<ToolOutput, ToolError> {
    let state = cx.state::<String>().and_then(|state| serde_json::from_str(&state).ok());
    let mut round: RemoteRound = state.unwrap_or_default();
    let mut user_responses = cx.input_responses();
    for (key, request) in mem::take(&mut round.forwarded) {
        if let Some(response) = user_responses.remove(&key) {
            round.history.push((request, response.clone()));
            round.responses.insert(key, response);
        }
    }
    let mut reusable_responses = Vec::new();
    for round_index in 0..MAX_ROUNDS {
        let is_resumed = round_index == 0 && round.request_state.is_some();
        let call =
            build_call().answers(mem::take(&mut round.responses), round.request_state.take());
        let required = match call.step().await {
            Ok(Step::Complete(result)) => return Ok(result.into()),
            Ok(Step::Task(task)) => {
                let result = wait_for_task(task).await;
                return result.map_or_else(map_client_error, |result| Ok(result.into()));
            }
            Ok(Step::InputRequired(required)) => required,
            // The state has expired, or came from another process of the server. No round has
            // completed the call, so it starts again.
            Err(error)
                if is_resumed
                    && error
                        .rpc_error()
                        .is_some_and(|rpc| rpc.code == RpcError::INVALID_PARAMS) =>
            {
                reusable_responses = mem::take(&mut round.history);
                continue;
            }
            Err(error) => return map_client_error(error),
        };
        round.request_state = required.request_state;
        let requests = required.input_requests.unwrap_or_default();
        if requests.is_empty() {
            tokio::time::sleep(EMPTY_ROUND_DELAY).await;
        }
        for (key, request) in requests {
            if let Some(index) = reusable_responses.iter().position(|(sent, _)| *sent == request) {
                let (request, response) = reusable_responses.remove(index);
                round.responses.insert(key, response.clone());
                round.history.push((request, response));
            } else if matches!(request, InputRequest::Elicit(_)) {
                round.forwarded.insert(key, request);
            } else {
                let response = handle_input_request(handler, Some(client), request).await;
                round.responses.insert(key, response.map_err(ToolError::failed)?);
            }
        }
        if !round.forwarded.is_empty() {
            let state = serde_json::to_string(&round)?;
            return Err(ToolError::needs_input(round.forwarded, Some(state)));
        }
    }
    Err(ToolError::failed(format!("The server still requires input after {MAX_ROUNDS} rounds.")))
}
