//! Tools that run as tasks.

use std::time::Duration;

use mcp_core::Json;
use mcp_core::types::{ElicitRequest, ElicitResult};
use mcp_tools::{Context, NeedsInput, Tool, ToolError};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

use crate::input::elicit_name;

#[derive(Deserialize, JsonSchema)]
struct GreetArguments {
    name: String,
}

#[derive(Deserialize, JsonSchema)]
struct ComputeArguments {
    #[serde(default)]
    seconds: f64,
}

pub fn create_tools() -> Vec<Tool> {
    vec![
        Tool::new("greet", "Greets immediately.", async |GreetArguments { name }| {
            Ok(format!("Hello, {name}!"))
        }),
        Tool::new("slow_compute", "Sleeps.", async |ComputeArguments { seconds }| {
            sleep(Duration::try_from_secs_f64(seconds)?).await;
            Ok(format!("Slept for {seconds} s"))
        })
        .task(),
        Tool::new("failing_job", "Fails after a second.", async || {
            sleep(Duration::from_secs(1)).await;
            Err::<(), _>("The job failed".into())
        })
        .task_required(),
        Tool::new("protocol_error_job", "Panics.", panic_always).task(),
        Tool::new("confirm_delete", "Elicits once.", async |cx: Context| {
            Ok(format!("Response: {}", elicit_confirmation(&cx, "delete")?))
        })
        .task(),
        Tool::new("multi_input", "Elicits twice in one round.", async |cx: Context| {
            let (first, second) =
                (elicit_confirmation(&cx, "first"), elicit_confirmation(&cx, "second"));
            Ok(format!("Responses: {} and {}", first?, second?))
        })
        .task(),
        Tool::new("test_tool_with_task", "Elicits, then becomes a task.", async |cx: Context| {
            let name = elicit_name(&cx, "user_name")?;
            cx.start_task().await;
            Ok(format!("Hello, {name}!"))
        })
        .task_required()
        .defer_task(),
    ]
}

async fn panic_always() -> Result<(), ToolError> {
    panic!("this job always panics");
}

fn elicit_confirmation(cx: &Context, key: &str) -> Result<Json, NeedsInput> {
    let schema = json!({ "type": "object", "properties": { "confirm": { "type": "boolean" } } });
    cx.ask::<ElicitResult>(key, ElicitRequest::form("Continue?", schema)).map(Json::from)
}
