//! The async hooks, and the usage that they report.

use std::time::Duration;

use mcp_tools::model::{ChatPart, ModelResponse, ScriptedModel, ToolCall, Usage};
use mcp_tools::{GenerateText, generate_text};
use tokio::time::{sleep, timeout};

use crate::support::*;

fn build_call_response(name: &str, input_tokens: u64) -> ModelResponse {
    let call = ChatPart::ToolCall(ToolCall::new("1", name, "{}"));
    ModelResponse::new(vec![call]).with_usage(Usage::new(input_tokens, 0))
}

fn add_hooks<'a>(run: GenerateText<'a>, log: &EventLog) -> GenerateText<'a> {
    let (step_log, end_log) = (log.clone(), log.clone());
    run.on_step_end(move |step| {
        let log = step_log.clone();
        async move {
            sleep(Duration::from_secs(1)).await;
            log.push(format!("step {}", step.usage.input_tokens));
        }
    })
    .on_end_async(async move |answer, _| {
        end_log.push(format!("{:?} {}", answer.stop, answer.usage.input_tokens))
    })
}

#[tokio::test(start_paused = true)]
async fn each_token_is_reported_once_across_a_retry_and_a_pause() {
    let log = EventLog::default();
    let model = ScriptedModel::new()
        .response(ModelResponse::from_text("").with_usage(Usage::new(1, 0)))
        .response(build_call_response("pay", 10))
        .response(ModelResponse::from_text("Paid.").with_usage(Usage::new(100, 0)));
    let build_run =
        || add_hooks(generate_text(&model).tools(named_tool("pay").needs_approval()), &log);
    let paused = build_run().prompt("go").await.unwrap().paused.unwrap();
    build_run().resume(paused.decide_each(|_| true)).await.unwrap();
    assert_eq!(log.take(), ["step 11", "Approval 11", "step 0", "step 100", "Answered 100"]);
}

#[tokio::test(start_paused = true)]
async fn hooks_complete_in_order_after_the_run_is_dropped() {
    let log = EventLog::default();
    let model = ScriptedModel::new().response(build_call_response("slow", 10));
    let run = add_hooks(generate_text(model).tools(log.slow_tool("slow", 60)).prompt("go"), &log);
    timeout(Duration::from_secs(5), run).await.unwrap_err();
    sleep(Duration::from_secs(5)).await;
    assert_eq!(log.take(), ["start slow", "cancel slow", "step 10", "Cancelled 10"]);
}

#[tokio::test]
async fn resumed_run_that_is_dropped_before_it_starts_reports_the_paused_history() {
    let (model, log) = (ScriptedModel::new().call("pay", "{}"), EventLog::default());
    let build_run = || generate_text(&model).tools(named_tool("pay").needs_approval());
    let answer = build_run().prompt("go").await.unwrap();
    let run = build_run().resume(answer.paused.unwrap());
    drop(run.on_end(|resumed, _| log.push(format!("{:?}", resumed.messages))));
    assert_eq!(log.take(), [format!("{:?}", answer.messages)]);
}
