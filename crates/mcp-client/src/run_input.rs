//! Input handling for a tool loop that drives a call's rounds itself.

use mcp_core::types::{CallToolResult, ClientCapabilities, ElicitResult, InputRequest};
use mcp_core::{Json, RpcError, Version};

use crate::{Client, InputHandler, Result, TaskHandle};

/// Handles `request` as a call of `client` with `handler` would. With no client there is no
/// fallback handler and no timeout.
pub async fn handle_input_request(
    handler: &InputHandler,
    client: Option<&Client>,
    request: InputRequest,
) -> Result<Json, RpcError> {
    match client.map(|client| &client.0.client_state.settings) {
        Some(settings) => {
            let handler = handler.clone().with_fallback(&settings.input);
            handler.handle_request(request, settings.input_timeout).await
        }
        None => handler.handle_request(request, std::time::Duration::MAX).await,
    }
}

/// Checks an elicitation as a handler does before its callback, and returns the encoding of
/// `response` with the form's defaults.
pub async fn encode_elicit_response(
    request: InputRequest,
    response: ElicitResult,
) -> Result<Json, RpcError> {
    let respond = move |_| std::future::ready(Ok(response.clone()));
    let handler = InputHandler::new().form(respond.clone()).url(respond);
    handle_input_request(&handler, None, request).await
}

/// The capabilities that `handler` declares to a modern server.
pub fn get_capabilities(handler: &InputHandler) -> ClientCapabilities {
    handler.capabilities(Version::V2026_07_28)
}

/// Waits for a tool's task, and cancels it if the wait is dropped.
pub async fn wait_for_task(task: TaskHandle) -> Result<CallToolResult> {
    task.wait_or_cancel().await
}
