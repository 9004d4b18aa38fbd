//! Compaction, the summarizer, the request hook and the token budget.

use std::sync::Mutex;

use mcp_core::BoxFuture;
use mcp_tools::model::{
    ChatMessage, ChatPart, Image, LanguageModel, ModelError, ModelErrorKind, ModelRequest,
    ModelResponse, ScriptedModel, ToolCall, Usage,
};
use mcp_tools::{Answer, RunErrorKind, StopReason, Tool, generate_text};
use serde_json::json;

use crate::support::*;

const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

/// Makes `call_count` calls to `fetch`, and rejects a request that exceeds `window_tokens`.
struct WindowedModel {
    window_tokens: u64,
    declares_window: bool,
    bytes_per_token: u64,
    call_count: usize,
    /// Text before each call, which cannot be elided.
    commentary: String,
    accepted_requests: Mutex<Vec<ModelRequest>>,
    overflow_count: Mutex<usize>,
}

impl WindowedModel {
    fn new(window_tokens: u64, call_count: usize) -> Self {
        Self {
            window_tokens,
            declares_window: true,
            bytes_per_token: 4,
            call_count,
            commentary: "Next.".into(),
            accepted_requests: Mutex::default(),
            overflow_count: Mutex::default(),
        }
    }

    fn count_cache_misses(&self) -> usize {
        let requests = self.accepted_requests.lock().unwrap();
        requests
            .array_windows()
            .filter(|[previous, next]| !is_request_prefix(previous, next))
            .count()
    }

    fn get_last_request(&self) -> ModelRequest {
        self.accepted_requests.lock().unwrap().last().unwrap().clone()
    }

    fn count_overflows(&self) -> usize {
        *self.overflow_count.lock().unwrap()
    }
}

impl LanguageModel for WindowedModel {
    fn context_window(&self) -> Option<u64> {
        self.declares_window.then_some(self.window_tokens)
    }

    fn generate<'a>(
        &'a self,
        request: &'a ModelRequest,
    ) -> BoxFuture<'a, Result<ModelResponse, ModelError>> {
        Box::pin(async move {
            let text_bytes: usize =
                request.messages.iter().map(|message| message.text().len() + 20).sum();
            let reply_bytes: usize =
                reply_texts(&request.messages).iter().map(|text| text.len()).sum();
            let tokens = (text_bytes + reply_bytes) as u64 / self.bytes_per_token;
            if tokens > self.window_tokens {
                *self.overflow_count.lock().unwrap() += 1;
                return Err(build_overflow_error());
            }
            let mut requests = self.accepted_requests.lock().unwrap();
            requests.push(request.clone());
            let mut parts = vec![ChatPart::Text(self.commentary.clone())];
            if requests.len() <= self.call_count {
                parts.push(ChatPart::ToolCall(ToolCall::new(
                    format!("c{}", requests.len()),
                    "fetch",
                    "{}",
                )));
            }
            Ok(ModelResponse::new(parts).with_usage(Usage::new(tokens, 10)))
        })
    }
}

fn build_overflow_error() -> ModelError {
    ModelError::new("prompt is too long").with_kind(ModelErrorKind::ContextOverflow)
}

fn build_fetch_tool(size: usize) -> Tool {
    Tool::new("fetch", "", move || {
        std::future::ready(Ok(format!("{}\nneedle", "x".repeat(size - 7))))
    })
}

/// Reads `id` in a new turn of the conversation `messages`, after a round trip through JSON.
async fn read_in_next_turn(
    messages: &[ChatMessage],
    id: &str,
    pattern: Option<&str>,
) -> (Answer, ModelRequest) {
    let messages: Vec<ChatMessage> = serde_json::from_value(json!(messages)).unwrap();
    let model = ScriptedModel::new()
        .call("read_result", json!({"result_id": id, "pattern": pattern}))
        .text("ok");
    let run = generate_text(&model).tools(build_fetch_tool(100)).messages(messages).prompt("more");
    (run.await.unwrap(), model.requests().remove(0))
}

#[tokio::test]
async fn long_run_compacts_in_few_batches_and_keeps_its_history() {
    // The estimate assumes 4 bytes per token, so only reported usage prevents an overflow at 2.
    for (bytes_per_token, max_cache_misses) in [(4, 4), (2, 9)] {
        let model = WindowedModel { bytes_per_token, ..WindowedModel::new(40_000, 60) };
        let run = generate_text(&model).tools(build_fetch_tool(6000)).max_steps(61);
        let answer = run.prompt("go").await.unwrap();
        assert_eq!((answer.stop, model.count_overflows()), (StopReason::Answered, 0));
        assert!(
            (3..=max_cache_misses).contains(&model.count_cache_misses()),
            "{}",
            model.count_cache_misses()
        );
        assert!(reply_texts(&answer.messages).iter().map(|text| text.len()).eq([6000; 60]));
        for request in &model.accepted_requests.lock().unwrap()[1..] {
            assert_eq!(reply_texts(&request.messages).last().unwrap().len(), 6000);
        }

        let last_request = model.get_last_request();
        let id = extract_result_id(reply_texts(&last_request.messages)[0]);
        let (answer, next_request) = read_in_next_turn(&answer.messages, id, Some("needle")).await;
        assert!(reply_texts(&answer.messages)[60].starts_with("5994: needle\n"));
        assert!(is_request_prefix(&last_request, &next_request));
        assert!(!json!(next_request).to_string().contains("compaction"));
    }
}

#[tokio::test]
async fn overflow_error_compacts_and_sets_the_window() {
    let model = WindowedModel { declares_window: false, ..WindowedModel::new(20_000, 60) };
    let run = generate_text(&model).tools(build_fetch_tool(6000)).max_steps(61);
    assert_eq!(run.prompt("go").await.unwrap().stop, StopReason::Answered);
    assert_eq!(model.count_overflows(), 1);
}

#[tokio::test]
async fn history_that_overflowed_is_recovered_in_the_next_turn() {
    let model = WindowedModel { declares_window: false, ..WindowedModel::new(20_000, 20) };
    let run = || generate_text(&model).tools(build_fetch_tool(6000)).max_steps(61);
    let error = run().disable_context_budget().prompt("go").await.unwrap_err();
    assert_eq!(request_tool_names(&model.get_last_request()), ["fetch"]);
    let answer = run().messages(error.partial().messages.clone()).await.unwrap();
    assert_eq!((answer.stop, reply_texts(&answer.messages).len()), (StopReason::Answered, 20));
}

#[tokio::test]
async fn newest_result_is_elided_only_if_it_cannot_fit() {
    let model = WindowedModel { declares_window: false, ..WindowedModel::new(2000, 1) };
    generate_text(&model).tools(build_fetch_tool(30_000)).prompt("go").await.unwrap();
    let request = model.get_last_request();
    assert!(
        reply_texts(&request.messages)[0].starts_with("[Removed from the context: 30000 bytes.")
    );
}

#[tokio::test]
async fn overflow_that_compaction_cannot_fix_fails_without_a_retry() {
    let model = WindowedModel::new(1000, 0);
    let run = generate_text(&model).summarizer(ScriptedModel::new()).prompt("x".repeat(9000));
    let error = run.await.unwrap_err();
    assert!(
        matches!(error.kind(), RunErrorKind::Model(error) if error.kind() == ModelErrorKind::ContextOverflow)
    );
    assert_eq!(model.count_overflows(), 1);
}

#[tokio::test]
async fn text_that_cannot_be_elided_does_not_invalidate_the_cache_at_every_step() {
    let model = WindowedModel::new(1_000_000, 20);
    let run = generate_text(&model).tools(build_fetch_tool(1000)).compaction_threshold(10_000);
    run.max_steps(21).prompt("x".repeat(50_000)).await.unwrap();
    assert!(model.count_cache_misses() <= 1, "{}", model.count_cache_misses());
}

#[tokio::test]
async fn images_are_elided_and_readable() {
    let image = Image { mime_type: "image/png".into(), data: PNG.into() };
    let tool = constant_tool(
        json!({"content": [{"type": "image", "mimeType": "image/png", "data": PNG}]}),
    );
    let model = ScriptedModel::new()
        .call("tool", "{}")
        .call("tool", "{}")
        .error(build_overflow_error())
        .text("ok");
    let run = generate_text(&model)
        .tools(tool)
        .messages([ChatMessage::user("go").with_image(image.clone())]);
    let answer = run.await.unwrap();
    let messages = model.requests().remove(3).messages;
    let replies = tool_replies(&messages);
    assert_eq!((replies[0].images.len(), replies[1].images.len()), (0, 1));
    for notice in [&messages[0].text(), &replies[0].text] {
        let (answer, _) =
            read_in_next_turn(&answer.messages, extract_result_id(notice), None).await;
        assert_eq!(tool_replies(&answer.messages)[2].images, std::slice::from_ref(&image));
    }
}

#[tokio::test]
async fn summarizer_replaces_old_messages_which_stay_readable() {
    let model = WindowedModel { commentary: "word ".repeat(800), ..WindowedModel::new(20_000, 40) };
    let summarizer = (0..20).fold(ScriptedModel::new(), |summarizer, index| {
        summarizer.response(
            ModelResponse::from_text(format!("Summary {index}.")).with_usage(Usage::new(0, 1000)),
        )
    });
    let run =
        generate_text(&model).tools(build_fetch_tool(1000)).summarizer(&summarizer).max_steps(41);
    let answer = run.messages([ChatMessage::system("Rules.")]).prompt("The task.").await.unwrap();
    assert_eq!((answer.messages.len(), model.count_overflows()), (83, 0));
    assert!(model.count_cache_misses() <= 5, "{}", model.count_cache_misses());
    let summary_requests = summarizer.requests();
    assert!(summary_requests[1].messages[0].text().contains("Summary 0."));
    assert_eq!(answer.usage.output_tokens, 410 + 1000 * summary_requests.len() as u64);

    let request = model.get_last_request();
    let texts: Vec<_> = request.messages.iter().map(ChatMessage::text).collect();
    assert_eq!([&texts[0], &texts[2]], ["Rules.", "The task."]);
    assert!(texts[1].ends_with(&format!("Summary {}.", summary_requests.len() - 1)));
    assert_eq!(request.messages[3].tool_calls().count(), 1);
    let (answer, next_request) =
        read_in_next_turn(&answer.messages, extract_result_id(&texts[1]), Some("^User")).await;
    assert!(reply_texts(&answer.messages)[40].contains("User: The task."));
    assert!(is_request_prefix(&request, &next_request));
}

#[tokio::test]
async fn failed_summary_does_not_fail_a_request_that_fits() {
    let model = WindowedModel { commentary: "word ".repeat(800), ..WindowedModel::new(20_000, 17) };
    let summarizer = ScriptedModel::new().error(ModelError::new("offline"));
    let run = generate_text(&model).tools(build_fetch_tool(100)).summarizer(&summarizer);
    assert_eq!(run.prompt("go").await.unwrap().stop, StopReason::Answered);
    assert_eq!(summarizer.requests().len(), 1);
}

#[tokio::test]
async fn stored_checkpoints_and_result_ids_of_version_1_stay_valid() {
    let messages: Vec<ChatMessage> =
        serde_json::from_str(include_str!("../../fixtures/compacted-messages-1.json")).unwrap();
    let (answer, request) = read_in_next_turn(&messages, "r597ce21782", Some("needle")).await;
    assert!(request.messages[0].text().ends_with("The user wants the logs."));
    assert_eq!(extract_result_id(reply_texts(&request.messages)[0]), "r597ce21782");
    assert!(reply_texts(&answer.messages).last().unwrap().starts_with("601: needle"));
}

#[tokio::test]
async fn request_hook_does_not_change_the_history() {
    let model = ScriptedModel::new().call("tool", "{}").text("done");
    let run = generate_text(&model).tools(named_tool("tool"));
    let run = run.before_request(|request| request.messages.push(ChatMessage::user("Reminder.")));
    let answer = run.prompt("go").await.unwrap();
    let count_reminders = |messages: &[ChatMessage]| {
        messages.iter().filter(|message| message.text() == "Reminder.").count()
    };
    assert_eq!(
        (count_reminders(&model.requests()[1].messages), count_reminders(&answer.messages)),
        (1, 0)
    );
}

#[tokio::test]
async fn token_budget_stops_a_run_with_or_without_reported_usage() {
    let reporting_model = WindowedModel::new(100_000, 10);
    let silent_model = (0..10).fold(ScriptedModel::new(), |model, _| model.call("fetch", "{}"));
    for model in [&reporting_model as &dyn LanguageModel, &silent_model] {
        let run = generate_text(model).tools(build_fetch_tool(4000)).token_budget(5000);
        let answer = run.prompt("go").await.unwrap();
        assert_eq!(
            (answer.stop, reply_texts(&answer.messages).len()),
            (StopReason::TokenBudget, 4)
        );
    }
}
