//! The requests of a run with tool search, as each API receives them.

use mcp_tools::model::{LanguageModel, ScriptedModel};
use mcp_tools::{Tool, ToolSet, generate_text};
use serde_json::{Value, json};

use crate::mock::{Mock, Reply, capture_body};

/// Removes the cache breakpoints, which move with each request and are not part of the prompt.
fn remove_breakpoints(value: &mut Value) {
    match value {
        Value::Array(items) => {
            items.retain(|item| item.get("cachePoint").is_none());
            items.iter_mut().for_each(remove_breakpoints);
        }
        Value::Object(fields) => {
            fields.retain(|key, _| key != "cache_control");
            fields.values_mut().for_each(remove_breakpoints);
        }
        _ => {}
    }
}

#[tokio::test]
async fn each_request_is_a_prefix_of_the_next_over_20_steps_with_10_searches() {
    let build_tool = |index| {
        Tool::new(format!("report_{index}"), "Builds a report. ".repeat(60), move || async move {
            // One result is large enough for a preview.
            Ok("line\n".repeat(if index == 3 { 20_000 } else { 1 }))
        })
    };
    let tools: ToolSet = (0..40).map(build_tool).collect();
    for (name, history_key) in [
        ("openai::gpt-4o", "messages"),
        ("openai_resp::gpt-5.5", "input"),
        ("anthropic::claude-sonnet-4-5", "messages"),
        ("gemini::gemini-2.5-pro", "contents"),
        ("bedrock_api::us.anthropic.claude-opus-4-8", "messages"),
        ("ollama::qwen3", "messages"),
        ("open_router::anthropic/claude-opus-4.7", "messages"),
    ] {
        let provider = Mock::start(Vec::<Reply>::new()).await.create_model(name).provider();
        let script = (0..10).fold(ScriptedModel::new().for_provider(provider), |script, index| {
            let script = script.call("search_tools", json!({"query": format!("report {index}")}));
            script.call("call_tool", json!({"name": format!("report_{index}"), "arguments": {}}))
        });
        let script = script.text("Done.");
        generate_text(&script)
            .tools(&tools)
            .system("Be brief.")
            .max_steps(21)
            .prompt("Go.")
            .await
            .unwrap();

        let mut prompts = Vec::new();
        for request in script.requests() {
            let mut body = capture_body(name, &request).await;
            remove_breakpoints(&mut body);
            let history = body[history_key].take();
            let history: Vec<_> =
                history.as_array().unwrap().iter().map(Value::to_string).collect();
            prompts.push((body.to_string(), history));
        }
        assert!(prompts.len() == 21 && prompts[0].0.contains("search_tools"), "{name}");
        for [(previous_fields, previous_history), (fields, history)] in prompts.array_windows() {
            assert_eq!(previous_fields, fields, "{name}");
            assert!(
                history.len() > previous_history.len() && history.starts_with(previous_history),
                "{name}"
            );
        }
    }
}
