//! The chunks of the UI message stream.

use mcp_core::Json;
use serde::Serialize;

/// The last event of a stream.
pub const DONE_EVENT: &str = "data: [DONE]\n\n";

/// One event of the stream, with the names that the AI SDK defines.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type", rename_all = "kebab-case", rename_all_fields = "camelCase")]
#[allow(missing_docs)]
pub enum Chunk {
    Start {
        #[serde(skip_serializing_if = "Option::is_none")]
        message_id: Option<String>,
    },
    StartStep,
    TextStart {
        id: String,
    },
    TextDelta {
        id: String,
        delta: String,
    },
    TextEnd {
        id: String,
    },
    ReasoningStart {
        id: String,
    },
    ReasoningDelta {
        id: String,
        delta: String,
    },
    ReasoningEnd {
        id: String,
    },
    ToolInputStart {
        tool_call_id: String,
        tool_name: String,
        dynamic: bool,
    },
    ToolInputDelta {
        tool_call_id: String,
        input_text_delta: String,
    },
    ToolInputAvailable {
        tool_call_id: String,
        tool_name: String,
        dynamic: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        title: Option<String>,
        input: Json,
    },
    ToolApprovalRequest {
        approval_id: String,
        tool_call_id: String,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_automatic: bool,
    },
    ToolApprovalResponse {
        approval_id: String,
        approved: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        provider_executed: bool,
    },
    ToolOutputAvailable {
        tool_call_id: String,
        output: Json,
    },
    ToolOutputError {
        tool_call_id: String,
        error_text: String,
    },
    ToolOutputDenied {
        tool_call_id: String,
    },
    FinishStep,
    MessageMetadata {
        message_metadata: Json,
    },
    Error {
        error_text: String,
    },
    Finish {
        finish_reason: &'static str,
    },
    Abort,
    #[serde(untagged)]
    Data {
        r#type: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<String>,
        data: Json,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        transient: bool,
    },
}

impl Chunk {
    /// Appends the chunk as a server-sent event, and [`DONE_EVENT`] if it ends the stream.
    pub fn write_event(&self, events: &mut String) {
        let json = serde_json::to_string(self).expect("a chunk has only string keys");
        events.extend(["data: ", &json, "\n\n"]);
        if matches!(self, Self::Finish { .. } | Self::Abort) {
            events.push_str(DONE_EVENT);
        }
    }
}
