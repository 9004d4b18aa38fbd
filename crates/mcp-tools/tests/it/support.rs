//! Test tools and accessors.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use mcp_core::Json;
use mcp_core::types::{CallToolResult, ToolDefinition};
use mcp_tools::model::{ChatMessage, ChatPart, ModelRequest, ToolReply};
use mcp_tools::{Context, Tool, ToolError, ToolSet};

pub fn parse_json(text: impl ToString) -> Json {
    text.to_string().parse().unwrap()
}

/// Creates a tool that returns its name.
pub fn named_tool(name: &str) -> Tool {
    let text = name.to_owned();
    Tool::new(name, "", move || std::future::ready(Ok(text.clone())))
}

pub fn with_schema(tool: Tool, schema: impl ToString) -> Tool {
    tool.edit(|definition| definition.input_schema = parse_json(schema))
}

/// Creates a tool that always returns `result`, given in its wire format.
pub fn constant_tool(result: impl ToString) -> Tool {
    let result: CallToolResult = parse_json(result).decode().unwrap();
    Tool::raw(ToolDefinition::new("tool"), move |_, _| {
        std::future::ready(Ok(result.clone().into()))
    })
}

pub async fn call_tool(tool: &Tool, arguments: &str) -> Result<CallToolResult, ToolError> {
    tool.call(parse_json(arguments), Context::default()).await?.into_result()
}

pub fn tool_names(tools: &ToolSet) -> Vec<String> {
    tools.snapshot().names().map(String::from).collect()
}

pub fn request_tool_names(request: &ModelRequest) -> Vec<&str> {
    request.tools.iter().map(|tool| &*tool.name).collect()
}

/// Whether a provider's prompt cache for `previous` is valid for `next`.
pub fn is_request_prefix(previous: &ModelRequest, next: &ModelRequest) -> bool {
    (&previous.tools, &previous.system) == (&next.tools, &next.system)
        && next.messages.starts_with(&previous.messages)
}

/// Returns the first id in a preview or an elision notice.
pub fn extract_result_id(text: &str) -> &str {
    text.split_once("result_id: ").unwrap().1.split(' ').next().unwrap()
}

pub fn tool_replies(messages: &[ChatMessage]) -> Vec<&ToolReply> {
    messages.iter().flat_map(|message| &message.parts).filter_map(ChatPart::as_tool_reply).collect()
}

pub fn reply_texts(messages: &[ChatMessage]) -> Vec<&str> {
    tool_replies(messages).into_iter().map(|reply| reply.text.as_str()).collect()
}

/// Records events in order.
#[derive(Clone, Default)]
pub struct EventLog(Arc<Mutex<Vec<String>>>);

impl EventLog {
    pub fn push(&self, event: impl ToString) {
        self.0.lock().unwrap().push(event.to_string());
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    /// Creates a tool that logs its name and arguments, and returns its name.
    pub fn tool(&self, name: &'static str) -> Tool {
        self.tool_with_result(name, Ok(name))
    }

    pub fn tool_with_result(
        &self,
        name: &'static str,
        result: Result<&'static str, ToolError>,
    ) -> Tool {
        let log = self.clone();
        Tool::raw(ToolDefinition::new(name), move |arguments, _| {
            log.push(format!("{name} {arguments}"));
            std::future::ready(result.clone().map(|text| CallToolResult::new([text.into()]).into()))
        })
    }

    /// Creates a tool that sleeps for `seconds`, and logs its start and its end or cancellation.
    pub fn slow_tool(&self, name: &'static str, seconds: u64) -> Tool {
        struct LogOnDrop(EventLog, String);
        impl Drop for LogOnDrop {
            fn drop(&mut self) {
                self.0.push(&self.1);
            }
        }
        let log = self.clone();
        Tool::new(name, "", move || {
            let log = log.clone();
            async move {
                log.push(format!("start {name}"));
                let mut guard = LogOnDrop(log, format!("cancel {name}"));
                tokio::time::sleep(Duration::from_secs(seconds)).await;
                guard.1 = format!("end {name}");
                drop(guard);
                Ok(name)
            }
        })
    }
}

/// Creates a live set, and a function that replaces its tools.
pub fn live_set(tools: impl Into<ToolSet>) -> (ToolSet, impl Fn(Vec<Tool>) + Send + Sync + Clone) {
    let stored = Arc::new(Mutex::new(tools.into()));
    let shared = stored.clone();
    (ToolSet::live(move || shared.lock().unwrap().clone()), move |tools: Vec<Tool>| {
        *stored.lock().unwrap() = tools.into();
    })
}

/// Encodes `bytes` as standard Base64.
pub fn encode_base64(bytes: impl AsRef<[u8]>) -> String {
    base64::Engine::encode(&base64::engine::general_purpose::STANDARD, bytes)
}

/// Encodes a PNG header, padded to `encoded_size` bytes of Base64 (a multiple of 4, at least 32).
pub fn encode_png(width: u32, height: u32, encoded_size: usize) -> String {
    let header =
        [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", &width.to_be_bytes()[..], &height.to_be_bytes()];
    encode_base64(header.concat()) + &"A".repeat(encoded_size - 32)
}
