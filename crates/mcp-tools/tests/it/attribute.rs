//! Valid uses of `#[tool]`. Its compile errors are tested in `mcp-macros`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use mcp_tools::{Context, Tool, ToolError, ToolErrorKind, ToolSet, tool};
use serde_json::{Value, json};

use crate::support::*;

#[derive(serde::Serialize, schemars::JsonSchema)]
struct Weather {
    city: String,
    days: u8,
}

/// Current weather
/// in a city.
///
/// # Arguments
///
/// * `days` - How far ahead,
///   in days.
///
/// # Panics
///
/// Never.
#[tool(read_only, open_world = false, title = "Weather")]
async fn get_weather(
    /// In any language.
    city: &str,
    cx: &Context,
    days: Option<u8>,
) -> Result<Weather, std::num::ParseIntError> {
    cx.progress(1, 2);
    if city.is_empty() {
        city.parse::<u8>()?;
    }
    Ok(Weather { city: city.into(), days: days.unwrap_or(1) })
}

#[tool(name = "text.join", description = concat!("Joins", "."), needs_approval)]
fn join(
    r#type: &[String],
    #[serde(default, rename = "with")] mut arguments: String,
    context: u8,
) -> String {
    arguments.push_str(&context.to_string());
    r#type.join(&arguments)
}

#[tool]
async fn offline() -> Result<(), ToolError> {
    Err(ToolError::not_run("offline"))
}

#[derive(Default)]
struct Counter(AtomicU32);

#[tool]
impl Counter {
    /// Adds.
    #[tool]
    async fn add(&self, amount: u32) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    #[tool(read_only)]
    fn get(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }

    #[tool]
    fn version() -> &'static str {
        "1"
    }

    #[cfg(any())]
    #[tool]
    fn absent(&self) {}
}

fn definition_json(tool: Tool) -> Value {
    serde_json::to_value(tool.definition()).unwrap()
}

#[test]
fn definition_is_derived_from_types_doc_comments_and_options() {
    let tool = definition_json(get_weather());
    assert_eq!((&tool["name"], &tool["title"]), (&json!("get_weather"), &json!("Weather")));
    assert_eq!(tool["description"], "Current weather\nin a city.");
    assert_eq!(tool["annotations"], json!({"readOnlyHint": true, "openWorldHint": false}));
    let (input, properties) = (&tool["inputSchema"], &tool["inputSchema"]["properties"]);
    assert_eq!(properties["city"], json!({"type": "string", "description": "In any language."}));
    assert_eq!(properties["days"]["description"], "How far ahead, in days.");
    assert_eq!((properties.as_object().unwrap().len(), &input["required"]), (2, &json!(["city"])));
    assert_eq!(tool["outputSchema"]["required"], json!(["city", "days"]));
    assert!(!tool.to_string().contains("Arguments"), "{tool}");

    let tool = definition_json(join());
    assert_eq!((&tool["name"], &tool["description"]), (&json!("text.join"), &json!("Joins.")));
    assert!(join().requires_approval(&parse_json("{}")));
}

#[tokio::test]
async fn the_function_gets_its_arguments_and_context() {
    let log = EventLog::default();
    let hook_log = log.clone();
    let cx = Context::builder().on_progress(move |report| hook_log.push(report.progress)).build();
    let result = get_weather()
        .call(parse_json(r#"{"city":"上海"}"#), cx)
        .await
        .unwrap()
        .into_result()
        .unwrap();
    assert_eq!(result.structured_content.unwrap().as_str(), r#"{"city":"上海","days":1}"#);
    assert_eq!(log.take(), ["1"]);
    assert_eq!(
        call_tool(&join(), r#"{"type":["a","b"],"with":"-","context":7}"#).await.unwrap().text(),
        "a-7b"
    );
}

#[tokio::test]
async fn errors_keep_their_kind() {
    let error_kind =
        async |tool: Tool, arguments| call_tool(&tool, arguments).await.unwrap_err().kind();
    assert_eq!(error_kind(get_weather(), r#"{"city":""}"#).await, ToolErrorKind::Failed);
    assert_eq!(error_kind(get_weather(), r#"{"city":1}"#).await, ToolErrorKind::InvalidArguments);
    assert_eq!(error_kind(offline(), "{}").await, ToolErrorKind::NotRun);
}

#[tokio::test]
async fn method_tools_share_state_and_remain_callable_as_methods() {
    let counter = Arc::new(Counter::default());
    let tools = counter.tool_set().snapshot();
    call_tool(tools.get("add").unwrap(), r#"{"amount":40}"#).await.unwrap();
    counter.add(2).await;
    assert_eq!(call_tool(tools.get("get").unwrap(), "{}").await.unwrap().text(), "42");
    let all = ToolSet::from([get_weather, offline]).with(join).with(Counter::default());
    assert_eq!(tool_names(&all), ["get_weather", "offline", "text.join", "add", "get", "version"]);
}
