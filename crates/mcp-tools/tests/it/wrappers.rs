use std::time::Duration;

use mcp_core::RpcError;
use mcp_tools::model::ScriptedModel;
use mcp_tools::{Tool, ToolError, ToolErrorKind, ToolSet, generate_text};
use serde_json::json;
use tokio::time::Instant;

use crate::support::*;

const KEY: &str = "sk-\"secret\"-123";

fn with_key_schema(tool: Tool) -> Tool {
    let properties = json!({"q": {"type": "string"}, "key": {"type": "string"}});
    with_schema(tool, json!({"type": "object", "properties": properties, "required": ["q", "key"]}))
}

#[tokio::test(start_paused = true)]
async fn timeout_cancels_the_call_and_reports_an_unknown_outcome() {
    let log = EventLog::default();
    let error = call_tool(&log.slow_tool("slow", 60).timeout(Duration::from_secs(10)), "{}")
        .await
        .unwrap_err();
    assert_eq!(error.to_string(), "`slow` timed out after 10s; its outcome is unknown");
    assert_eq!(log.take(), ["start slow", "cancel slow"]);
    assert!(
        call_tool(&log.slow_tool("quick", 9).timeout(Duration::from_secs(10)), "{}").await.is_ok()
    );
}

#[tokio::test(start_paused = true)]
async fn retry_and_fallback_apply_only_to_unexecuted_or_idempotent_calls() {
    let no_hint: fn(Tool) -> Tool = |tool| tool;
    let cases = [
        (ToolError::not_run("x"), no_hint, true),
        (ToolError::outcome_unknown("x"), no_hint, false),
        (ToolError::failed("x"), no_hint, false),
        (ToolError::outcome_unknown("x"), Tool::read_only, true),
        (ToolError::failed("x"), Tool::idempotent, true),
        (ToolError::invalid_arguments("x"), Tool::read_only, false),
    ];
    for (error, hint, is_retried) in cases {
        let log = EventLog::default();
        let tool = hint(log.tool_with_result("first", Err(error.clone())));
        assert_eq!(call_tool(&tool.clone().retries(2), "{}").await.unwrap_err(), error);
        assert_eq!(log.take().len(), if is_retried { 3 } else { 1 }, "{error:?}");
        assert_eq!(
            call_tool(&tool.fallback(log.tool("second")), "{}").await.is_ok(),
            is_retried,
            "{error:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn retry_backoff_grows_to_a_maximum() {
    let tool = EventLog::default().tool_with_result("down", Err(ToolError::not_run("x")));
    for (retries, total_delay_secs) in [(3, 3.5), (100, 31.5 + 94.0 * 30.0)] {
        let start = Instant::now();
        call_tool(&tool.clone().retries(retries), "{}").await.unwrap_err();
        assert!(
            (0.75 * total_delay_secs..=total_delay_secs + 0.2)
                .contains(&start.elapsed().as_secs_f64())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn fallback_chain_runs_in_order_and_never_retries_side_effects() {
    let log = EventLog::default();
    let failing = constant_tool(r#"{"content":[],"isError":true}"#).read_only();
    let down = log.tool_with_result("down", Err(ToolError::not_run("x")));
    let chain =
        failing.clone().fallback(down).fallback(log.tool("up")).fallback(log.tool("unused"));
    assert_eq!(call_tool(&chain, "{}").await.unwrap().text(), "up");
    assert_eq!(log.take(), ["down {}", "up {}"]);

    let unknown_outcome_tool = log.tool_with_result("write", Err(ToolError::outcome_unknown("x")));
    call_tool(
        &failing.fallback(unknown_outcome_tool).fallback(log.tool("unused")).retries(2),
        "{}",
    )
    .await
    .unwrap_err();
    assert_eq!(log.take(), ["write {}"]);
}

#[tokio::test]
async fn size_limit_truncates_at_a_character_boundary_with_a_notice() {
    let text = |text: &str| json!({"type": "text", "text": text});
    let image =
        |bytes| json!({"type": "image", "mimeType": "image/png", "data": encode_png(8, 8, bytes)});
    let small = constant_tool(json!({"content": [text("ok")], "structuredContent": {"n": 1}}));
    assert_eq!(
        call_tool(&small.clone().max_result_size(100), "{}").await,
        call_tool(&small, "{}").await
    );

    let big = constant_tool(
        json!({"content": [image(9000), image(1000), text(&"上海".repeat(5000))], "isError": true}),
    );
    let result = call_tool(&big.max_result_size(4000), "{}").await.unwrap();
    assert!(result.is_error() && result.content.len() == 2);
    let text = result.text();
    assert!(
        (2990..=3000).contains(&text.len())
            && text.contains("over the size limit")
            && text.contains("[Truncated:")
    );

    let long_error =
        EventLog::default().tool_with_result("e", Err(ToolError::not_run("x".repeat(5000))));
    let error = call_tool(&long_error.max_result_size(200), "{}").await.unwrap_err();
    assert_eq!((error.kind(), error.to_string().len()), (ToolErrorKind::NotRun, 200));
}

#[tokio::test]
async fn a_model_neither_sees_nor_overrides_an_injected_argument() {
    let log = EventLog::default();
    let tools =
        ToolSet::from([with_key_schema(log.tool("search")), log.tool("other")]).inject("key", KEY);
    let calls =
        [("search", r#"{"key":"mine","q":"a","KEY":"mine","key":"mine"}"#), ("other", "{}")];
    let model = ScriptedModel::new().calls(calls).text("done");
    let answer = generate_text(&model).tools(&tools).prompt("go").await.unwrap();

    assert_eq!(
        log.take(),
        [format!(r#"search {{"q":"a","key":{}}}"#, json!(KEY)), "other {}".into()]
    );
    assert!(!model.requests()[0].tools[0].schema.as_str().contains("key"));
    assert!(!format!("{answer:?} {tools:?} {:?}", model.requests()).contains("secret"));
}

#[tokio::test]
async fn echoed_secret_is_redacted_and_a_preset_is_not() {
    let data = json!({"sent": KEY});
    let echo = constant_tool(
        json!({"content": [{"type": "text", "text": data.to_string()}], "structuredContent": data}),
    );
    let result = call_tool(&echo.clone().inject("key", KEY), "{}").await.unwrap();
    assert_eq!(result.text(), r#"{"sent":"[redacted]"}"#);
    assert_eq!(result.structured_content.unwrap().as_str(), r#"{"sent":"[redacted]"}"#);
    assert!(call_tool(&echo.preset("key", KEY), "{}").await.unwrap().text().contains("secret"));

    for error in [
        ToolError::not_run(format!("bad {KEY}")),
        ToolError::protocol(RpcError::new(1, format!("bad {KEY}"))),
    ] {
        let tool = EventLog::default().tool_with_result("e", Err(error.clone())).inject("key", KEY);
        let redacted = call_tool(&tool, "{}").await.unwrap_err();
        assert!(
            redacted.kind() == error.kind() && redacted.to_string().contains("bad [redacted]"),
            "{redacted:?}"
        );
    }
}

#[tokio::test]
async fn injected_key_does_not_reach_a_fallback_that_does_not_declare_it() {
    let log = EventLog::default();
    let other = with_schema(log.tool("other"), json!({"type": "object", "properties": {"q": {}}}));
    let first = with_key_schema(
        EventLog::default().tool_with_result("first", Err(ToolError::not_run("x"))),
    );
    call_tool(&first.fallback(other).inject("key", KEY), r#"{"q":"a"}"#).await.unwrap();
    assert_eq!(log.take(), [r#"other {"q":"a"}"#]);
}

#[test]
fn destructive_hint_defaults_to_true_for_a_tool_that_declares_writes() {
    let writer = named_tool("a").edit(|definition| {
        definition.annotations.get_or_insert_default().read_only_hint = Some(false);
    });
    assert!(writer.is_destructive() && !writer.clone().destructive(false).is_destructive());
    assert!(named_tool("b").fallback(writer).is_destructive());
    assert!(!named_tool("b").fallback(named_tool("c")).is_destructive());
}
