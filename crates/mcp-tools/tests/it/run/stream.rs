//! `stream_text`.

use std::assert_matches;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use mcp_tools::model::{
    ChatPart, LanguageModel, ModelDelta, ModelError, ModelRequest, ModelResponse, Reasoning,
    ScriptedModel, ToolCall,
};
use mcp_tools::{Context, Part, StreamText, Tool, stream_text};
use serde_json::Value;

use crate::support::*;

fn progress_tool(report_count: u32) -> Tool {
    Tool::new("count", "", move |cx: Context| async move {
        (1..=report_count).for_each(|done| cx.progress(done, report_count));
        Ok("counted\u{1b}[2J")
    })
}

fn multi_step_model() -> ScriptedModel {
    let parts = vec![
        ChatPart::Reasoning(Reasoning::new("Hm.")),
        ChatPart::Text("Counting.".into()),
        ChatPart::ToolCall(ToolCall::new("1", "count", "{}")),
    ];
    ScriptedModel::new().response(ModelResponse::new(parts)).call("nope", "{").text("Done.")
}

#[tokio::test]
async fn parts_are_ordered_and_round_trip_through_json() {
    let parts: Vec<_> =
        stream_text(multi_step_model()).tools(progress_tool(1)).prompt("go").collect().await;
    let mut kinds = Vec::new();
    for part in &parts {
        let json = serde_json::to_string(part).unwrap();
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<Part>(&json).unwrap()).unwrap(),
            json
        );
        kinds.extend(
            serde_json::from_str::<Value>(&json).unwrap().as_object().unwrap().keys().cloned(),
        );
    }
    kinds.dedup();
    let expected = "step_start reasoning text tool_input_start tool_input tool_call tool_progress tool_result step_end \
                    step_start tool_input_start tool_input tool_call tool_error step_end step_start text step_end finish";
    assert_eq!(kinds.join(" "), expected);

    let transcript: String = parts.iter().map(Part::to_string).collect();
    assert!(
        transcript.starts_with("Counting.\n-> count {}\n<- count counted\\u{1b}[2J\n"),
        "{transcript}"
    );
    assert!(transcript.contains("\n!! nope There is no tool") && transcript.ends_with("Done.\n"));
}

#[tokio::test]
async fn text_stream_yields_the_text_and_the_error() {
    let text: Vec<_> =
        stream_text(multi_step_model()).prompt("go").text().map(Result::unwrap).collect().await;
    assert_eq!(text.concat(), "Counting.\n\nDone.");
    let failing = ScriptedModel::new().error(ModelError::new("bad key"));
    let text: Vec<_> = stream_text(failing).prompt("go").text().collect().await;
    assert_matches!(&text[..], [Err(error)] if error.to_string() == "bad key");
}

#[tokio::test]
async fn progress_queue_is_bounded_and_keeps_the_latest() {
    let parts: Vec<_> =
        stream_text(multi_step_model()).tools(progress_tool(50_000)).prompt("go").collect().await;
    assert!(parts.len() < 1100);
    assert!(parts.iter().any(|part| matches!(part, Part::ToolProgress { progress: 50_000.0, .. })));
}

#[tokio::test(start_paused = true)]
async fn end_hook_runs_once_on_success_error_and_drop() {
    let log = EventLog::default();
    let run = |model: ScriptedModel| -> StreamText<'static> {
        let hook_log = log.clone();
        stream_text(model).tools(log.slow_tool("a", 9)).prompt("go").on_end(move |answer, error| {
            hook_log.push(format!(
                "{:?} {} {:?}",
                answer.stop,
                answer.messages.len(),
                error.map(|e| e.to_string())
            ));
        })
    };
    assert_eq!(run(ScriptedModel::new().text("hi")).answer().await.unwrap().text, "hi");
    let parts: Vec<_> = run(ScriptedModel::new().error(ModelError::new("bad key"))).collect().await;
    assert_matches!(&parts[..], [Part::StepStart { .. }, Part::Error(_), Part::Finish { .. }]);
    drop(run(ScriptedModel::new()));
    assert_eq!(log.take(), ["Answered 2 None", "Failed 1 Some(\"bad key\")", "Cancelled 1 None"]);

    let running = tokio::spawn(run(ScriptedModel::new().call("a", "{}")).answer());
    tokio::time::sleep(Duration::from_secs(1)).await;
    running.abort();
    running.await.unwrap_err();
    assert_eq!(log.take(), ["start a", "cancel a", "Cancelled 3 None"]);
}

#[tokio::test]
async fn call_is_emitted_before_approval_and_execution() {
    let log = EventLog::default();
    let run = stream_text(ScriptedModel::new().call("a", "{}").text("done")).tools(log.tool("a"));
    let mut parts = run.prompt("go").approve(|_| async {
        log.push("approval requested");
        true
    });
    while let Some(part) = parts.next().await {
        if let Part::ToolCall(_) = part {
            log.push("call emitted");
        }
    }
    assert!(parts.next().await.is_none());
    assert_eq!(log.take(), ["call emitted", "approval requested", "a {}"]);
}

/// A model whose stream yields some text, and then ends without `Finish`.
struct TruncatedStreamModel(EventLog);

impl LanguageModel for TruncatedStreamModel {
    fn generate<'a>(
        &'a self,
        _: &'a ModelRequest,
    ) -> BoxFuture<'a, Result<ModelResponse, ModelError>> {
        unreachable!()
    }

    fn stream<'a>(&'a self, _: &'a ModelRequest) -> BoxStream<'a, Result<ModelDelta, ModelError>> {
        let words = futures_util::stream::iter(["one", "two"]).inspect(|word| self.0.push(word));
        words.map(|word| Ok(ModelDelta::Text(word.into()))).boxed()
    }
}

#[tokio::test]
async fn stream_applies_backpressure_and_is_not_retried_after_emitting_text() {
    let log = EventLog::default();
    let mut parts = stream_text(TruncatedStreamModel(log.clone())).prompt("go");
    while !matches!(parts.next().await, Some(Part::Text(_))) {}
    assert_eq!(log.take(), ["one"]);
    assert!(parts.answer().await.unwrap_err().to_string().contains("ended before"));
    assert_eq!(log.take(), ["two"]);
}
