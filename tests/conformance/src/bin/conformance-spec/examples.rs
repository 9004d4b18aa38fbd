//! Checks that every example in the specification round-trips through the corresponding Rust type.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use mcp_core::types::*;
use mcp_core::{Frame, Json, Message, Object, RpcError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub fn check_examples(spec_directory: &Path) -> Result<String> {
    let (mut count, mut errors) = (0, Vec::new());
    let examples = spec_directory.join("examples");
    for kind in fs::read_dir(&examples).with_context(|| examples.display().to_string())? {
        let kind = kind?;
        for example in fs::read_dir(kind.path())? {
            let path = example?.path();
            if let Err(error) =
                check_round_trip(&kind.file_name().to_string_lossy(), &fs::read_to_string(&path)?)
            {
                errors.push(format!("{}: {error:#}", path.display()));
            }
            count += 1;
        }
    }
    ensure!(
        count > 0 && errors.is_empty(),
        "failures among {count} examples:\n{}",
        errors.join("\n")
    );
    Ok(format!("{count} examples round-trip"))
}

/// Round-trips a JSON-RPC message through `Frame`, then its params or result through their own
/// type.
fn check_round_trip(kind: &str, text: &str) -> Result<()> {
    let example: Value = serde_json::from_str(text)?;
    if example.get("jsonrpc").is_none() {
        return round_trip_by_type_name(kind, text);
    }
    let Frame::One(message) = Frame::parse(text.to_owned().into())? else {
        bail!("unexpected batch")
    };
    ensure_json_equal(&example, &message.to_bytes())?;
    let (kind, payload) = match message {
        Message::Request(request) => (format!("{kind}Params"), request.params),
        Message::Notification(notification) => (format!("{kind}Params"), notification.params),
        Message::Response(response) => match response.outcome {
            Ok(result) if result.get("resultType") == Some(ResultType::InputRequired) => {
                ("InputRequiredResult".to_owned(), result)
            }
            Ok(result) => (kind.trim_end_matches("Response").to_owned(), result),
            Err(_) => return Ok(()),
        },
    };
    round_trip_by_type_name(&kind, payload.decode::<Json>()?.as_str())
}

fn round_trip_by_type_name(kind: &str, text: &str) -> Result<()> {
    let check_type = match kind {
        "AudioContent" | "EmbeddedResource" | "ImageContent" | "ResourceLink" | "TextContent"
        | "ToolResultContent" | "ToolUseContent" => round_trip_content,
        "BlobResourceContents" | "TextResourceContents" => round_trip_as::<ResourceContents>,
        "CallToolRequestParams" => round_trip_as::<CallToolParams>,
        "CallToolResult" => round_trip_as::<CallToolResult>,
        "CancelledNotificationParams" => round_trip_as::<Cancelled>,
        "ClientCapabilities" => round_trip_as::<ClientCapabilities>,
        "CompleteRequestParams" => round_trip_as::<CompleteParams>,
        "CompleteResult" => round_trip_as::<CompleteResult>,
        "CreateMessageRequest" | "ElicitRequest" | "ListRootsRequest" => round_trip_input_request,
        "CreateMessageRequestParams" => round_trip_as::<SamplingRequest>,
        "CreateMessageResult" => round_trip_as::<SamplingResult>,
        "DiscoverResult" => round_trip_as::<DiscoverResult>,
        "ElicitRequestFormParams" | "ElicitRequestURLParams" => round_trip_as::<ElicitRequest>,
        "ElicitResult" => round_trip_as::<ElicitResult>,
        "GetPromptResult" => round_trip_as::<GetPromptResult>,
        "InputRequests" => round_trip_as::<Object<InputRequest>>,
        "InputRequiredResult" => round_trip_as::<InputRequired>,
        "ListPromptsResult" => round_trip_as::<Page<Prompt>>,
        "ListResourceTemplatesResult" => round_trip_as::<Page<ResourceTemplate>>,
        "ListResourcesResult" => round_trip_as::<Page<Resource>>,
        "ListRootsResult" => round_trip_as::<ListRootsResult>,
        "ListToolsResult" => round_trip_as::<Page<ToolDefinition>>,
        "LoggingMessageNotificationParams" => round_trip_as::<LogMessage>,
        "ProgressNotificationParams" => round_trip_as::<Progress>,
        "ReadResourceResult" => round_trip_as::<ReadResourceResult>,
        "Resource" => round_trip_as::<Resource>,
        "Root" => round_trip_as::<Root>,
        "SamplingMessage" => round_trip_as::<SamplingMessage>,
        "ServerCapabilities" => round_trip_as::<ServerCapabilities>,
        "Tool" => round_trip_as::<ToolDefinition>,
        // These have no dedicated type: they stay as JSON, or individual fields are read from them.
        "InputResponses" | "ModelPreferences" | "SubscriptionsListenResult" => {
            round_trip_as::<Object>
        }
        _ if kind.ends_with("Schema") || kind.ends_with("Params") => round_trip_as::<Object>,
        _ if kind.ends_with("Error") => round_trip_as::<RpcError>,
        _ => bail!("no type is known for {kind}"),
    };
    check_type(text)
}

fn round_trip_as<T: Serialize + DeserializeOwned>(text: &str) -> Result<()> {
    ensure_json_equal(
        &serde_json::from_str(text)?,
        &serde_json::to_vec(&serde_json::from_str::<T>(text)?)?,
    )
}

/// Also rejects `Content::Other`, through which any block would round-trip.
fn round_trip_content(text: &str) -> Result<()> {
    ensure!(!matches!(serde_json::from_str(text)?, Content::Other(_)), "unknown content type");
    round_trip_as::<Content>(text)
}

/// `InputRequest` stores only the method and params, so the example's `id` is removed.
fn round_trip_input_request(text: &str) -> Result<()> {
    let mut example: Object = serde_json::from_str(text)?;
    example.remove("id");
    round_trip_as::<InputRequest>(Json::from(example).as_str())
}

fn ensure_json_equal(example: &Value, serialized: &[u8]) -> Result<()> {
    let serialized: Value = serde_json::from_slice(serialized)?;
    ensure!(
        normalize_json(example) == normalize_json(&serialized),
        "the round trip produced {serialized}"
    );
    Ok(())
}

/// Normalizes `json` for comparison: 50 equals 50.0, and empty `params` equal absent `params`.
fn normalize_json(json: &Value) -> Value {
    match json {
        Value::Number(number) => number.as_f64().into(),
        Value::Array(items) => items.iter().map(normalize_json).collect(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, value)| {
                *key != "params" || value.as_object().is_none_or(|params| !params.is_empty())
            })
            .map(|(key, value)| (key.clone(), normalize_json(value)))
            .collect(),
        other => other.clone(),
    }
}
