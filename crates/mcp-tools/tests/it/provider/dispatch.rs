use mcp_core::types::{CallToolResult, Content};
use mcp_tools::model::ToolCall;
use mcp_tools::provider::Provider;
use mcp_tools::{Tool, ToolSet};
use serde_json::json;

use super::build_definition;

#[tokio::test]
async fn calls_are_dispatched_by_provider_name_and_failures_become_error_replies() {
    let echo = |name, schema| {
        Tool::raw(build_definition(name, schema), |arguments, _| async move {
            Ok(CallToolResult::new([Content::text(arguments.to_string())]).into())
        })
    };
    let tools = ToolSet::from([
        echo("omitted", json!({"type": "string"})),
        echo("files.list", json!({"properties": {"$top": {"type": "integer"}}})),
        echo("delete", json!({})).needs_approval(),
    ]);
    let dispatcher = tools.for_provider(Provider::Anthropic);
    assert_eq!(dispatcher.definitions()[0]["name"], "files_list");

    let reply = dispatcher.call(&ToolCall::new("7", "files_list", r#"{"_top":3}"#)).await;
    assert_eq!(
        (reply.call_id.as_str(), reply.text.as_str(), reply.is_error),
        ("7", r#"{"$top":3}"#, false)
    );

    for (name, arguments, reason) in [
        ("nope", "{}", "nope"),
        ("files_list", "{", "not valid JSON"),
        ("delete", "{}", "approval"),
    ] {
        let reply = dispatcher.call(&ToolCall::new("8", name, arguments)).await;
        assert!(reply.is_error && reply.text.contains(reason), "{reply:?}");
    }
}
