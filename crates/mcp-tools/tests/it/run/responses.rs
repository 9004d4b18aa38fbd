//! Abnormal responses, retries, and call ids.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use mcp_tools::model::{
    ChatMessage, ChatPart, FinishReason, LanguageModel, ModelDelta, ModelError, ModelErrorKind,
    ModelRequest, ModelResponse, Reasoning, ScriptedModel, ToolCall, ToolChoice, ToolReply, Usage,
};
use mcp_tools::{Part, RunErrorKind, StopReason, generate_text, stream_text};

use crate::support::*;

fn build_call(id: &str) -> ChatPart {
    ChatPart::ToolCall(ToolCall::new(id, "a", "{}"))
}

fn build_reasoning() -> ChatPart {
    ChatPart::Reasoning(Reasoning::new("Hm."))
}

#[tokio::test(start_paused = true)]
async fn unusable_response_fails_the_run_and_is_not_in_the_history() {
    use ModelErrorKind::{InvalidResponse, Refusal, Unavailable};
    let call = || ModelResponse::new(vec![build_call("1")]).with_finish_detail("DETAIL");
    let cases = [
        (
            call().with_finish_reason(FinishReason::Refusal),
            Refusal,
            "refused the request: DETAIL",
            1,
        ),
        (
            ModelResponse::from_text("No.").with_finish_reason(FinishReason::Refusal),
            Refusal,
            "No.",
            1,
        ),
        (call().with_finish_reason(FinishReason::Other), InvalidResponse, "reason: DETAIL", 1),
        (call().with_finish_reason(FinishReason::Error), Unavailable, "DETAIL", 3),
        (ModelResponse::new(Vec::new()), InvalidResponse, "no text", 3),
        (ModelResponse::from_text(" \n"), InvalidResponse, "no text", 3),
        (ModelResponse::new(vec![build_reasoning()]), InvalidResponse, "no text", 3),
        (
            ModelResponse::default().with_finish_reason(FinishReason::ToolCalls),
            InvalidResponse,
            "has none",
            3,
        ),
    ];
    for (response, kind, message, request_count) in cases {
        for is_streamed in [false, true] {
            let log = EventLog::default();
            let response = response.clone().with_usage(Usage::new(10, 1));
            let has_call = response.tool_calls().next().is_some();
            let model =
                (0..3).fold(ScriptedModel::new(), |model, _| model.response(response.clone()));
            let result = match is_streamed {
                true => stream_text(&model).tools(log.tool("a")).prompt("go").answer().await,
                false => generate_text(&model).tools(log.tool("a")).prompt("go").await,
            };
            let error = result.unwrap_err();
            let RunErrorKind::Model(model_error) = error.kind() else { panic!("{error}") };
            assert!(model_error.kind() == kind && error.to_string().contains(message), "{error}");
            let request_count = if is_streamed && has_call { 1 } else { request_count };
            assert_eq!(error.partial().usage, Usage::new(10 * request_count, request_count));
            assert_eq!(error.partial().messages, [ChatMessage::user("go")]);
            assert!(log.take().is_empty());
        }
    }
}

#[tokio::test]
async fn truncated_reasoning_is_not_in_the_history() {
    let response = ModelResponse::new(vec![build_reasoning()]);
    let model = ScriptedModel::new().response(response.with_finish_reason(FinishReason::Length));
    let answer = generate_text(model).prompt("go").await.unwrap();
    assert_eq!((answer.stop, answer.messages.len()), (StopReason::Length, 1));
}

#[tokio::test]
async fn paused_turn_continues_up_to_the_step_limit() {
    let paused = || ModelResponse::from_text("One, ").with_finish_reason(FinishReason::Paused);
    let model = ScriptedModel::new().response(paused()).text("two.");
    let answer = generate_text(&model).prompt("go").await.unwrap();
    assert_eq!((answer.stop, &*answer.text), (StopReason::Answered, "One, two."));
    assert_eq!(model.requests()[1].messages[1..], [ChatMessage::assistant("One, ")]);

    let model = (0..9).fold(ScriptedModel::new(), |model, _| model.response(paused()));
    let run = generate_text(&model).tools(named_tool("a")).tool_choice(ToolChoice::Required);
    assert_eq!(run.max_steps(3).prompt("go").await.unwrap().stop, StopReason::StepLimit);
    let choices: Vec<_> = model.requests().into_iter().map(|request| request.tool_choice).collect();
    assert_eq!(choices, vec![ToolChoice::Required; 3]);
}

#[tokio::test(start_paused = true)]
async fn retries_follow_the_kind_and_the_delay() {
    let error =
        |kind| ModelError::new("x").with_kind(kind).with_retry_after(Duration::from_secs(7));
    let start = tokio::time::Instant::now();
    let model = ScriptedModel::new().error(error(ModelErrorKind::RateLimit)).text("done");
    generate_text(model).prompt("go").await.unwrap();
    assert_eq!(start.elapsed(), Duration::from_secs(7));
    let model = ScriptedModel::new().error(error(ModelErrorKind::Quota)).text("done");
    generate_text(model).prompt("go").await.unwrap_err();
}

/// A model whose streams yield the given deltas, last stream first.
struct StreamingModel(Mutex<Vec<Vec<ModelDelta>>>);

impl LanguageModel for StreamingModel {
    fn generate<'a>(
        &'a self,
        _: &'a ModelRequest,
    ) -> BoxFuture<'a, Result<ModelResponse, ModelError>> {
        unreachable!()
    }

    fn stream<'a>(&'a self, _: &'a ModelRequest) -> BoxStream<'a, Result<ModelDelta, ModelError>> {
        stream::iter(self.0.lock().unwrap().pop().unwrap()).map(Ok).boxed()
    }
}

#[tokio::test(start_paused = true)]
async fn stream_that_ends_after_reasoning_is_retried() {
    let finish = ModelDelta::Finish(ModelResponse::from_text("done"));
    let model =
        StreamingModel(vec![vec![finish], vec![ModelDelta::Reasoning("Hm.".into())]].into());
    assert_eq!(stream_text(model).prompt("go").answer().await.unwrap().text, "done");
}

#[tokio::test]
async fn call_ids_are_unique_over_the_history_and_match_in_stream_parts() {
    let call = ToolCall::new("x", "a", "{}");
    let stored_step = [
        ModelResponse::new(vec![build_call("x")]).into(),
        ChatMessage::tool_replies([ToolReply::new(&call, "a")]),
    ];
    let history =
        [ChatMessage::user("go")].into_iter().chain(stored_step.clone()).chain(stored_step);
    let response = ModelResponse::new(vec![build_call("x"), build_call("x")]);
    let model = ScriptedModel::new().response(response.clone()).response(response).text("done");
    let mut parts = stream_text(&model).tools(named_tool("a")).messages(history);
    let mut streamed_ids: [Vec<String>; 4] = Default::default();
    while let Some(part) = parts.next().await {
        match part {
            Part::ToolInputStart { id, .. } => streamed_ids[0].push(id),
            Part::ToolInput { id, .. } => streamed_ids[1].push(id),
            Part::ToolCall(call) => streamed_ids[2].push(call.id),
            Part::ToolResult(outcome) => streamed_ids[3].push(outcome.call.id),
            _ => {}
        }
    }
    let messages = parts.answer().await.unwrap().messages;
    let expected = ["x", "call_3_0", "call_5_0", "call_5_1", "call_7_0", "call_7_1"];
    assert!(messages.iter().flat_map(ChatMessage::tool_calls).map(|call| &call.id).eq(expected));
    assert!(tool_replies(&messages).iter().map(|reply| &reply.call_id).eq(expected));
    assert_eq!(streamed_ids, [&expected[2..]; 4]);
}
