//! Converts tools to and from rig's types.

use std::sync::Arc;

use mcp_core::Json;
use mcp_core::types::{CallToolResult, Content, MediaContent, ToolAnnotations, ToolDefinition};
use mcp_tools::model::{ToolCall, ToolReply};
use mcp_tools::provider::{Dispatcher, Provider};
use mcp_tools::{Tool, ToolError, ToolSet};
use rig_core::message::{DocumentSourceKind, MimeType, ToolName, ToolResultContent};
use rig_core::tool::{
    DynamicTool, IntoToolOutput, ToolContext, ToolErrorKind, ToolExecutionError, ToolOutput,
};

use crate::messages::build_result_content;

/// Converts a snapshot of `tools` for `AgentBuilder::dynamic_tools`.
///
/// Names and schemas follow [`Provider::Portable`], so the agent may use any model. A call that
/// needs approval is rejected, because rig's loop does not request approval. Annotations are
/// omitted, because rig's policies would trust a server's unverified hints.
///
/// The default context budget of a [`Dispatcher`] applies. The returned tools store large results, so
/// convert once per conversation or user.
pub fn to_rig(tools: impl Into<ToolSet>) -> Vec<DynamicTool> {
    dispatcher_to_rig(&tools.into().for_provider(Provider::Portable))
}

/// Like [`to_rig`], with the provider and the context budget of `dispatcher`.
///
/// ```
/// use mcp_tools::{ToolSet, provider::Provider};
///
/// // rig's hooks see each tool's own name, never `call_tool`.
/// let dispatcher = ToolSet::new().for_provider(Provider::Portable).disable_context_budget();
/// let tools = mcp_rig::dispatcher_to_rig(&dispatcher);
/// ```
pub fn dispatcher_to_rig(dispatcher: &Dispatcher) -> Vec<DynamicTool> {
    let convert = |spec: &mcp_tools::model::ToolSpec| {
        let name = ToolName::new(&*spec.name).ok()?;
        let description = spec.description.as_deref().unwrap_or_default();
        let (dispatcher, tool_name) = (dispatcher.clone(), spec.name.clone());
        Some(DynamicTool::new(name, description, spec.schema.decode().ok()?, move |arguments| {
            let (dispatcher, call) =
                (dispatcher.clone(), ToolCall::new("", &*tool_name, arguments.to_string()));
            Box::pin(async move { to_rig_result(dispatcher.call(&call).await) })
        }))
    };
    dispatcher.tools().iter().filter_map(|tool| convert(tool.spec())).collect()
}

fn to_rig_result(reply: ToolReply) -> Result<ToolOutput, ToolExecutionError> {
    let output = ToolOutput::content(build_result_content(reply.text.clone(), &reply.images))?;
    // rig may hide an error's text from the model unless it is set as model output.
    if reply.is_error {
        Err(ToolExecutionError::other(reply.text).with_model_output(output))
    } else {
        Ok(output)
    }
}

/// Converts a rig tool for the tool loop or an MCP server. It runs with an empty `ToolContext`.
pub fn from_rig(tool: impl rig_core::tool::Tool + 'static) -> Tool {
    let definition = convert_definition(rig_core::tool::tool_definition(&tool));
    let tool = Arc::new(tool);
    Tool::raw(definition, move |arguments: Json, _| {
        let tool = tool.clone();
        async move {
            let arguments = arguments.decode().map_err(ToolError::invalid_arguments)?;
            let output = tool.call(&mut ToolContext::new(), arguments).await;
            from_rig_result(
                output
                    .map_err(|error| tool.map_error(error))
                    .and_then(IntoToolOutput::into_tool_output),
            )
        }
    })
}

/// Like [`from_rig`], for a tool that is defined at run time.
pub fn from_rig_dynamic(tool: DynamicTool) -> Tool {
    Tool::raw(convert_definition(tool.definition()), move |arguments: Json, _| {
        let tool = tool.clone();
        async move {
            from_rig_result(
                tool.run(arguments.decode().map_err(ToolError::invalid_arguments)?).await,
            )
        }
    })
}

fn convert_definition(tool: rig_core::completion::ToolDefinition) -> ToolDefinition {
    let hints = tool.annotations;
    ToolDefinition {
        annotations: (!hints.is_empty()).then(|| ToolAnnotations {
            title: hints.title,
            read_only_hint: hints.read_only_hint,
            destructive_hint: hints.destructive_hint,
            idempotent_hint: hints.idempotent_hint,
            open_world_hint: hints.open_world_hint,
            ..ToolAnnotations::default()
        }),
        description: Some(tool.description),
        // rig allows null for "no arguments", and a root schema without `type`. MCP allows neither.
        input_schema: Json::from(tool.parameters).with("type", "object"),
        ..ToolDefinition::new(tool.name)
    }
}

/// Converts a rig tool's result. For an error, only its model-visible output is included.
fn from_rig_result(
    result: Result<ToolOutput, ToolExecutionError>,
) -> Result<mcp_tools::ToolOutput, ToolError> {
    let (output, is_error) = match result {
        Ok(output) => (output, None),
        Err(error) if error.kind() == ToolErrorKind::InvalidArgs => {
            return Err(ToolError::invalid_arguments(error.model_output().render()));
        }
        Err(error) => (error.model_output().clone(), Some(true)),
    };
    let structured_content = output.as_json().filter(|value| value.is_object()).map(Json::from);
    let content = output.into_content().into_iter().map(convert_content);
    Ok(CallToolResult { structured_content, is_error, ..CallToolResult::new(content) }.into())
}

fn convert_content(block: ToolResultContent) -> Content {
    match block {
        ToolResultContent::Text(text) => Content::text(text.text),
        ToolResultContent::Json { value } => Content::text(value.to_string()),
        ToolResultContent::Image(image) => {
            match (image.data, image.media_type.map(|kind| kind.to_mime_type())) {
                (DocumentSourceKind::Base64(data), Some(mime_type)) => {
                    Content::Image(MediaContent {
                        data,
                        mime_type: mime_type.into(),
                        ..MediaContent::default()
                    })
                }
                (DocumentSourceKind::Raw(bytes), Some(mime_type)) => {
                    Content::image(bytes, mime_type)
                }
                (DocumentSourceKind::Url(url), _) => Content::text(format!("[image at {url}]")),
                _ => Content::text("[an image with no data or no type was left out]"),
            }
        }
    }
}
