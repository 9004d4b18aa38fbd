//! Tools that return each content type, and tools that send progress and log notifications.

use std::time::Duration;

use mcp_core::Json;
use mcp_core::types::{Content, LogLevel, ResourceContents, ToolDefinition};
use mcp_tools::{Context, Tool, ToolError};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

/// One red pixel.
pub const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x02\0\0\0\x90wS\xde\
    \0\0\0\x0cIDATx\x9cc\xf8\xcf\xc0\0\0\x03\x01\x01\0\xc9\xfe\x92\xef\0\0\0\0IEND\xaeB`\x82";

/// One sample of silence.
const WAV: &[u8] =
    b"RIFF&\0\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0@\x1f\0\0\x80>\0\0\x02\0\x10\0data\x02\0\0\0\0\0";

const STEP_DELAY: Duration = Duration::from_millis(50);

#[derive(Deserialize, JsonSchema)]
struct RegionArguments {
    #[schemars(extend("x-mcp-header" = "Region"))]
    region: String,
}

pub fn create_tools() -> Vec<Tool> {
    vec![
        Tool::new("test_simple_text", "Returns text.", async || {
            Ok("This is a simple text response for testing.")
        }),
        Tool::new("test_image_content", "Returns an image.", async || {
            Ok(Content::image(PNG, "image/png"))
        }),
        Tool::new("test_audio_content", "Returns audio.", async || {
            Ok(Content::audio(WAV, "audio/wav"))
        }),
        Tool::new("test_embedded_resource", "Returns a resource.", async || {
            Ok(embed_resource(
                "test://embedded-resource",
                "text/plain",
                "This is an embedded resource content.",
            ))
        }),
        Tool::new("test_multiple_content_types", "Returns three kinds of content.", async || {
            Ok(vec![
                Content::text("Multiple content types test:"),
                Content::image(PNG, "image/png"),
                embed_resource(
                    "test://mixed-content-resource",
                    "application/json",
                    r#"{"test":"data","value":123}"#,
                ),
            ])
        }),
        Tool::new("test_error_handling", "Always fails.", async || {
            Err::<(), _>("This tool intentionally returns an error for testing".into())
        }),
        Tool::new("test_tool_with_logging", "Logs three messages.", send_logs),
        Tool::new("test_logging_tool", "Logs three messages.", send_logs),
        Tool::new("test_tool_with_progress", "Reports progress.", async |cx: Context| {
            for done in [0, 50, 100] {
                cx.progress(done, 100);
                sleep(STEP_DELAY).await;
            }
            Ok("Done")
        }),
        Tool::new("test_reconnection", "Closes its stream, then responds.", async |cx: Context| {
            cx.close_stream();
            sleep(2 * STEP_DELAY).await;
            Ok("Reconnected")
        }),
        Tool::new(
            "test_custom_header",
            "Mirrors its argument in a header.",
            async |RegionArguments { region }| Ok(region),
        ),
        Tool::with_definition(build_json_schema_tool(), async |contact: Json| Ok(contact)),
    ]
}

pub fn embed_resource(uri: &str, mime_type: &str, text: &str) -> Content {
    Content::resource(ResourceContents::text(uri, text).with_mime_type(mime_type))
}

async fn send_logs(cx: Context) -> Result<&'static str, ToolError> {
    for message in ["Tool execution started", "Tool processing data", "Tool execution completed"] {
        cx.log(LogLevel::Info, message);
        sleep(STEP_DELAY).await;
    }
    Ok("Logged")
}

fn build_json_schema_tool() -> ToolDefinition {
    let text = json!({ "type": "string" });
    let schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {
            "address": { "$anchor": "addressDef", "type": "object", "properties": { "street": text, "city": text } },
        },
        "properties": {
            "name": text,
            "address": { "$ref": "#/$defs/address" },
            "contactMethod": { "type": "string", "enum": ["phone", "email"] },
            "phone": text,
            "email": text,
        },
        "allOf": [{ "anyOf": [{ "required": ["phone"] }, { "required": ["email"] }] }],
        "if": { "properties": { "contactMethod": { "const": "phone" } }, "required": ["contactMethod"] },
        "then": { "required": ["phone"] },
        "else": { "required": ["email"] },
        "additionalProperties": false,
    });
    ToolDefinition {
        description: Some("Tool with JSON Schema 2020-12 features".to_owned()),
        input_schema: schema.into(),
        ..ToolDefinition::new("json_schema_2020_12_tool")
    }
}
