//! Adapts an MCP server's tools, through a client, to [`Tool`].

mod rounds;

use std::sync::Arc;

use futures_util::FutureExt;
use mcp_client::{Call, Client, ClientError, ClientErrorKind, Outcome};
use mcp_core::types::{CallToolResult, ToolDefinition};
use mcp_core::{Identity, Json, RpcError, TransportErrorKind};

use crate::render::format_with_error_data;
use crate::typed::mark_as_error;
use crate::{Context, Tool, ToolError, ToolOutput, ToolSet};

/// Extends [`Client`] to return its server's tools as a [`ToolSet`].
///
/// ```
/// use mcp_client::Client;
/// use mcp_tools::{ClientTools, generate_text, model::LanguageModel};
///
/// async fn run_prompt(client: &Client, model: impl LanguageModel) -> Result<String, Box<dyn std::error::Error>> {
///     Ok(generate_text(model).tools(client.tools().await?).prompt("What is 2 + 40?").await?.text)
/// }
/// ```
pub trait ClientTools {
    /// Lists the server's tools, following pagination. The set includes the server's instructions
    /// and keeps the connection open. Tools that only an MCP App may call are omitted.
    fn tools(&self) -> impl Future<Output = Result<ToolSet, ClientError>> + Send;

    /// Builds the same set from saved definitions, without a request.
    fn tools_from(&self, definitions: impl IntoIterator<Item = ToolDefinition>) -> ToolSet;
}

impl ClientTools for Client {
    async fn tools(&self) -> Result<ToolSet, ClientError> {
        Ok(self.tools_from(self.list_tools().await?))
    }

    fn tools_from(&self, definitions: impl IntoIterator<Item = ToolDefinition>) -> ToolSet {
        let tools = definitions.into_iter().filter(ToolDefinition::is_for_model);
        let tools: ToolSet =
            tools.map(|definition| Tool::remote(self.clone(), definition)).collect();
        match self.server().instructions.as_deref().filter(|text| !text.trim().is_empty()) {
            Some(text) => tools.with_instructions(self.name(), text),
            None => tools,
        }
    }
}

impl Tool {
    /// Creates a tool that calls `definition` on the client's server. The server still receives the
    /// original name after a [`rename`](Self::rename). Progress is forwarded, and dropping a call
    /// cancels it on the server. In a run, the server's input requests go to the run's handler.
    pub fn remote(client: Client, definition: impl Into<Arc<ToolDefinition>>) -> Self {
        let (server, definition) = (Arc::<str>::from(client.name()), definition.into());
        let tool = Self::raw(definition.clone(), move |arguments, cx| {
            let pauses_for_input = cx.run_link().is_some_and(|link| link.pauses_for_input);
            if pauses_for_input && client.version().is_modern() {
                let (client, definition) = (client.clone(), definition.clone());
                let rounds = async move {
                    let handler = cx.input_handler().unwrap_or_default();
                    let build_call = || build_call(&client, &definition, arguments.clone(), &cx);
                    rounds::call_by_rounds(&client, &handler, &cx, build_call).await
                };
                return rounds.boxed().left_future();
            }
            build_call(&client, &definition, arguments, &cx)
                .map(|result| result.map_or_else(map_client_error, |result| Ok(result.into())))
                .right_future()
        });
        tool.with_server_name(server)
    }
}

fn build_call(
    client: &Client,
    definition: &ToolDefinition,
    arguments: Json,
    cx: &Context,
) -> Call<CallToolResult> {
    let progress_cx = cx.clone();
    let call = client.call(definition, arguments);
    let call = call.on_progress(move |progress| progress_cx.report(progress));
    let identity = cx.run_link().and(cx.identity());
    match (cx.input_handler(), identity.map(Identity::principal_key)) {
        // Runs without an identity are one principal.
        (Some(handler), owner) => call.input(handler).owner(owner.unwrap_or_default()),
        (None, Some(owner)) => call.owner(owner),
        (None, None) => call,
    }
}

fn map_client_error(error: ClientError) -> Result<ToolOutput, ToolError> {
    if let Some(result) = error.result() {
        return Ok(mark_as_error(result.clone(), &error));
    }
    let is_invalid_request = error.kind() == ClientErrorKind::InvalidRequest
        || error.rpc_error().is_some_and(|rpc| rpc.code == RpcError::INVALID_PARAMS);
    let message = format_with_error_data(&error, error.rpc_error());
    let tool_error = match error.outcome() {
        Outcome::Unknown => ToolError::outcome_unknown(message),
        _ if is_invalid_request => ToolError::invalid_arguments(message),
        Outcome::NotRun => ToolError::not_run(message),
        Outcome::Answered => ToolError::failed(message),
    };
    // A transport error can contain a child's stderr, or a proxy's error page.
    let is_internal = error.transport_error().is_some_and(|cause| {
        !matches!(cause.kind(), TransportErrorKind::TooLarge | TransportErrorKind::Unauthorized)
            && cause.rpc_error().is_none()
    });
    Err(if is_internal { tool_error.mark_internal() } else { tool_error })
}
