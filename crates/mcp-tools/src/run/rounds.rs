//! Responds to a tool's input requests with the run's handler, or suspends the call.

use mcp_client::__private::{encode_elicit_response, handle_input_request};
use mcp_core::__private::lock;
use mcp_core::Json;
use mcp_core::types::{ElicitResult, InputRequest};

use super::generate_id;
use crate::tool::run_link::{InputRound, PendingElicitation, Suspension};
use crate::{Context, NeedsInput, Tool, ToolError, ToolOutput, serving};

/// Maximum number of consecutive rounds without a pause.
const MAX_ROUNDS: usize = 10;

pub(super) async fn call_with_input(
    tool: Tool,
    arguments: Json,
    cx: Context,
) -> Result<ToolOutput, ToolError> {
    for _ in 0..=MAX_ROUNDS {
        let error = match tool.call(arguments.clone(), cx.clone()).await {
            Ok(output) => return Ok(output),
            Err(error) => error,
        };
        let (Some(link), Some(handler)) = (cx.run_link(), cx.input_handler()) else {
            return Err(error);
        };
        if lock(&link.suspension).is_some() {
            return Err(error);
        }
        let (requests, memory) = serving::end_round(&cx, error)?;
        let mut round = InputRound { memory, ..InputRound::default() };
        for (key, request) in requests {
            let method = request.method();
            let input_error = |error: mcp_core::RpcError| {
                ToolError::failed(format!("The tool needs `{method}`, but {}", error.message))
            };
            match request {
                InputRequest::Elicit(request) if link.pauses_for_input => {
                    // A request that a handler would reject, such as one with a `javascript:` URL,
                    // must not reach the front end.
                    let check =
                        encode_elicit_response(request.clone().into(), ElicitResult::decline());
                    check.await.map_err(input_error)?;
                    round.pending.push(PendingElicitation { id: generate_id(), key, request });
                }
                request => {
                    let response = handle_input_request(&handler, None, request).await;
                    round.responses.insert(key, response.map_err(input_error)?);
                }
            }
        }
        if !round.pending.is_empty() {
            *lock(&link.suspension) = Some(Suspension::Input(Box::new(round)));
            return Err(NeedsInput.into());
        }
        serving::begin_round(&cx, round.memory, round.responses);
    }
    Err(ToolError::failed(format!("The tool still needs input after {MAX_ROUNDS} rounds.")))
}
