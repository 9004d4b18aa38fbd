//! `mcpctl call`

use anyhow::{Result, anyhow, bail};
use mcp_core::types::CallToolResult;

use super::NamedItemArgs;
use crate::output;
use crate::servers::{Connections, ResolvedTool};

pub async fn call_tool(
    NamedItemArgs { name, arguments, output_args }: &NamedItemArgs,
    connections: &Connections,
) -> Result<()> {
    let tool = connections.open(&output_args.target).await?.find_tool(name).await?;
    let arguments = arguments.to_tool_arguments(&tool.definition.input_schema)?;
    let call_result = tool
        .client
        .call(&tool.definition, arguments)
        .on_progress(output::create_progress_handler())
        .await;
    let print_result = |result: &CallToolResult| {
        if output_args.json {
            output::print_json(result)
        } else {
            output::print_tool_result(result)
        }
    };
    match (call_result, &tool.listed_names) {
        (Ok(result), _) if !result.is_error() => print_result(&result),
        (Ok(result), Some(listed_names)) => {
            output_args.json.then(|| print_result(&result)).transpose()?;
            Err(build_unknown_tool_error(&tool, listed_names, &result.text()))
        }
        (Ok(result), None) => {
            print_result(&result)?;
            bail!("`{}`: the tool `{}` reported an error", tool.client.name(), tool.definition.name)
        }
        (Err(error), Some(listed_names)) if error.rpc_error().is_some() => {
            Err(build_unknown_tool_error(
                &tool,
                listed_names,
                &error.rpc_error().map(ToString::to_string).unwrap_or_default(),
            ))
        }
        (Err(error), _) => {
            // Print the result even if it fails output schema validation.
            error.result().map(print_result).transpose()?;
            Err(error.into())
        }
    }
}

fn build_unknown_tool_error(
    tool: &ResolvedTool,
    listed_names: &[String],
    server_message: &str,
) -> anyhow::Error {
    let (server, name) = (tool.client.name(), &tool.definition.name);
    let available_tools = if listed_names.is_empty() {
        "none".to_owned()
    } else {
        mcp_core::__private::sanitize_for_display(listed_names.join(", ").as_bytes())
    };
    anyhow!(
        "`{server}`: unknown tool `{name}` (server error: {server_message}); available tools: {available_tools}"
    )
}
