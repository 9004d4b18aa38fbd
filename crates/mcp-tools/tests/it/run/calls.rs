//! Parsing and execution of a model's tool calls.

use mcp_tools::model::{ChatPart, FinishReason, ModelResponse, ScriptedModel, ToolCall};
use mcp_tools::provider::Provider;
use mcp_tools::{Answer, CallStatus, Tool, ToolError, generate_text};
use serde_json::json;

use crate::support::*;

fn collect_call_statuses(answer: &Answer) -> Vec<CallStatus> {
    answer.tool_outcomes().map(|outcome| outcome.status).collect()
}

#[tokio::test]
async fn malformed_arguments_are_normalized_if_safe_and_otherwise_rejected() {
    let cases = [
        ("", Some("{}")),
        (" \n", Some("{}")),
        (r#"{"opts":"{\"n\":1}"}"#, Some(r#"{"opts":{"n":1}}"#)),
        (r#"{"q":"{\"n\":1}"}"#, Some(r#"{"q":"{\"n\":1}"}"#)),
        (r#"{"id":9223372036854775001}"#, Some(r#"{"id":9223372036854775001}"#)),
        ("[1]", None),
        (r#"{"q":"#, None),
        (r#"{"q":"a"}{"q":"b"}"#, None),
        ("7", None),
    ];
    let schema = json!({"type": "object", "properties": {"q": {"type": "string"}, "opts": {"type": "object"}}});
    for (arguments, expected) in cases {
        let log = EventLog::default();
        let model = ScriptedModel::new().call("find", arguments).text("done");
        let answer = generate_text(&model)
            .tools(with_schema(log.tool("find"), &schema))
            .prompt("go")
            .await
            .unwrap();
        assert_eq!(
            log.take(),
            Vec::from_iter(expected.map(|expected| format!("find {expected}"))),
            "{arguments}"
        );
        assert_eq!(
            tool_replies(&model.requests()[1].messages)[0].is_error,
            expected.is_none(),
            "{arguments}"
        );
        assert_eq!(answer.text, "done");
    }
}

#[tokio::test]
async fn names_and_keys_changed_for_the_provider_are_restored() {
    let log = EventLog::default();
    let tool = with_schema(
        log.tool("files.read/all"),
        json!({"properties": {"sort[by]": {"type": "string"}}}),
    );
    let model = ScriptedModel::new().for_provider(Provider::Anthropic).with(|request| {
        let call = ToolCall::new("1", &*request.tools[0].name, r#"{"sort_by_":"age"}"#);
        Ok(ModelResponse::new(vec![ChatPart::ToolCall(call)]))
    });
    let answer = generate_text(&model).tools(tool).prompt("go").max_steps(1).await.unwrap();
    assert_eq!(log.take(), [r#"files.read/all {"sort[by]":"age"}"#]);
    assert_eq!(answer.steps[0].tools[0].call.name, "files.read/all");
    assert_eq!(tool_replies(&answer.messages)[0].name, request_tool_names(&model.requests()[0])[0]);
}

#[tokio::test]
async fn unknown_tool_error_and_panic_are_reported_to_the_model() {
    let failing_tool =
        EventLog::default().tool_with_result("fails", Err(ToolError::failed("disk full")));
    let panicking_tool = Tool::new("panics", "", async || Ok(Vec::<u8>::new()[0]));
    let calls = ["nope", "fails", "panics", "fine"].map(|name| (name, "{}"));
    let model = ScriptedModel::new().calls(calls).text("done");
    let answer = generate_text(&model)
        .tools([failing_tool, panicking_tool, named_tool("fine")])
        .prompt("go")
        .await
        .unwrap();
    let unknown = "There is no tool named `nope`. Available: fails, panics, fine.";
    assert_eq!(
        reply_texts(&answer.messages),
        [unknown, "disk full", "`panics` panicked; its outcome is unknown.", "fine"]
    );
    assert_eq!(
        collect_call_statuses(&answer),
        [CallStatus::Invalid, CallStatus::Failed, CallStatus::Failed, CallStatus::Succeeded]
    );
}

#[tokio::test]
async fn repair_gets_one_attempt_and_the_history_has_the_repaired_call() {
    let log = EventLog::default();
    let model =
        ScriptedModel::new().calls([("Find", "{}"), ("find", "{q"), ("gone", "{}")]).text("done");
    let answer = generate_text(&model)
        .tools(log.tool("find"))
        .repair(|invalid_call| {
            log.push(format!(
                "repair {} {}",
                invalid_call.call.name,
                invalid_call.schema.is_some()
            ));
            async move { Some(ToolCall::new("", invalid_call.call.name.to_lowercase(), "{}")) }
        })
        .prompt("go")
        .await
        .unwrap();
    assert_eq!(
        log.take(),
        ["repair Find false", "repair find true", "repair gone false", "find {}", "find {}"]
    );
    assert_eq!(
        collect_call_statuses(&answer),
        [CallStatus::Succeeded, CallStatus::Succeeded, CallStatus::Invalid]
    );
    assert_eq!(
        answer.messages[1].tool_calls().next(),
        Some(&ToolCall::new("call_1", "find", "{}"))
    );
}

#[tokio::test(start_paused = true)]
async fn calls_run_concurrently_up_to_the_limit_and_results_keep_call_order() {
    let log = EventLog::default();
    let model = ScriptedModel::new().calls([("a", "{}"), ("b", "{}"), ("c", "{}")]).text("done");
    let tools = [log.slow_tool("a", 9), log.slow_tool("b", 1), log.slow_tool("c", 1)];
    let answer = generate_text(&model).tools(tools).parallel_calls(2).prompt("go").await.unwrap();
    assert_eq!(log.take(), ["start a", "start b", "end b", "start c", "end c", "end a"]);
    assert_eq!(reply_texts(&answer.messages), ["a", "b", "c"]);
}

#[tokio::test]
async fn missing_or_duplicate_call_ids_are_made_unique() {
    let calls = ["", "", "a", "a"].map(|id| ChatPart::ToolCall(ToolCall::new(id, "a", "{}")));
    let model = ScriptedModel::new().response(ModelResponse::new(calls.into())).text("done");
    let answer = generate_text(&model).tools(named_tool("a")).prompt("go").await.unwrap();
    let ids: Vec<_> = answer.messages[1].tool_calls().map(|call| &call.id).collect();
    assert_eq!(ids, ["call_1_0", "call_1_1", "a", "call_1_2"]);
    assert_eq!(
        ids,
        tool_replies(&answer.messages).iter().map(|reply| &reply.call_id).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn call_in_a_truncated_or_filtered_response_is_not_run() {
    for finish_reason in [FinishReason::Length, FinishReason::ContentFilter] {
        let log = EventLog::default();
        let reply = ModelResponse::new(vec![ChatPart::ToolCall(ToolCall::new("1", "delete", ""))]);
        let model =
            ScriptedModel::new().response(reply.with_finish_reason(finish_reason)).text("done");
        let answer = generate_text(&model).tools(log.tool("delete")).prompt("go").await.unwrap();
        assert!(log.take().is_empty() && tool_replies(&answer.messages)[0].is_error);
    }
}
