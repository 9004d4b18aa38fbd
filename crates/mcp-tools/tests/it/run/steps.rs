//! Steps, hooks, limits and stop reasons.

use std::assert_matches;
use std::sync::Arc;
use std::time::Duration;

use mcp_tools::model::{
    ChatRole, FinishReason, ModelError, ModelResponse, ResponseFormat, ScriptedModel, ToolChoice,
    Usage,
};
use mcp_tools::{CallStatus, RunErrorKind, StopReason, ToolSet, generate_text};
use tokio::time::{Instant, sleep};

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

fn model_that_calls(name: &str, call_count: usize) -> ScriptedModel {
    (0..call_count).fold(ScriptedModel::new(), |model, _| model.call(name, "{}"))
}

#[tokio::test]
async fn loop_runs_until_a_final_response_and_its_messages_continue_the_conversation() {
    let usage = Usage::new(3, 0);
    let text_response = |text| ModelResponse::from_text(text).with_usage(usage);
    let model =
        model_that_calls("a", 2).response(text_response("first")).response(text_response("second"));
    let answer = generate_text(&model).tools(named_tool("a")).prompt("one").await.unwrap();
    assert_eq!(
        (&*answer.text, answer.stop, answer.steps.len()),
        ("first", StopReason::Answered, 3)
    );
    assert_eq!(
        answer.usage,
        answer.steps.iter().fold(Usage::default(), |mut sum, step| {
            sum += step.usage;
            sum
        })
    );
    assert!(answer.usage.input_tokens >= 3);

    generate_text(&model).messages(answer.messages).prompt("two").await.unwrap();
    use ChatRole::*;
    let roles: Vec<_> = model.requests()[3].messages.iter().map(|message| message.role).collect();
    assert_eq!(roles, [User, Assistant, Tool, Assistant, Tool, Assistant, User]);
}

#[tokio::test]
async fn run_reports_its_stop_reason() {
    let run = |model| generate_text(model).tools([named_tool("a"), named_tool("b")]).prompt("go");
    let truncated = ModelResponse::from_text("half").with_finish_reason(FinishReason::Length);
    let cases = [
        (run(model_that_calls("a", 30)), StopReason::StepLimit, 20),
        (run(model_that_calls("a", 30)).max_steps(2), StopReason::StepLimit, 2),
        (
            run(model_that_calls("a", 1).call("b", "[").call("b", "{}")).stop_after_tool("b"),
            StopReason::Condition,
            3,
        ),
        (
            run(model_that_calls("a", 30)).stop_when(|_| false).stop_when(|steps| steps.len() == 4),
            StopReason::Condition,
            4,
        ),
        (run(ScriptedModel::new().response(truncated)), StopReason::Length, 1),
    ];
    for (run, stop, steps) in cases {
        let answer = run.await.unwrap();
        assert_eq!((answer.stop, answer.steps.len()), (stop, steps));
    }
    assert!(matches!(
        generate_text(model_that_calls("a", 1)).await.unwrap_err().kind(),
        RunErrorKind::NoPrompt
    ));
}

#[tokio::test]
async fn before_step_hook_modifies_each_request() {
    let (model, other) = (model_that_calls("b", 2), ScriptedModel::new().text("from the other"));
    let answer = generate_text(&model)
        .tools([named_tool("a"), named_tool("b")])
        .active_tools(["a"])
        .before_step(|step| match step.steps.len() {
            0 => *step.system = Some("Be brief.".into()),
            1 => (step.active_tools, step.settings.seed) = (Some(vec!["b".into()]), Some(7)),
            _ => step.model = Some(Arc::new(other.clone())),
        })
        .before_step_async(|step| Box::pin(async move { step.messages[0].parts.truncate(1) }))
        .prompt("go")
        .await
        .unwrap();
    let requests = [model.requests(), other.requests()].concat();
    assert_eq!(
        requests.iter().map(request_tool_names).collect::<Vec<_>>(),
        ["a", "b", "a"].map(|name| [name, "read_result"])
    );
    assert_eq!(
        requests.iter().map(|request| request.settings.seed).collect::<Vec<_>>(),
        [None, Some(7), None]
    );
    assert_eq!(requests[2].system.as_deref(), Some("Be brief."));
    assert_eq!(reply_texts(&answer.messages), ["There is no tool named `b`. Available: a.", "b"]);
    assert_eq!(answer.text, "from the other");
}

#[tokio::test]
async fn live_set_change_applies_to_the_next_step() {
    let (tools, replace) = live_set(named_tool("old"));
    let model = model_that_calls("old", 1).call("new", "{}").text("done");
    let run = generate_text(&model).tools(tools.timeout(SECOND)).prompt("go");
    let change = |steps: &[_]| {
        if steps.len() == 1 {
            replace(vec![named_tool("new")]);
        }
        false
    };
    assert_eq!(reply_texts(&run.stop_when(change).await.unwrap().messages), ["old", "new"]);
    assert_eq!(
        model.requests().iter().map(request_tool_names).collect::<Vec<_>>(),
        ["old", "new", "new"].map(|name| [name, "read_result"])
    );
}

#[tokio::test]
async fn definitions_are_converted_once_for_all_steps_and_runs() {
    let (tools, _) = live_set(named_tool("a"));
    let tools = tools.prefix("x").timeout(SECOND);
    let model = model_that_calls("xa", 1).text("done").text("again");
    for _ in 0..2 {
        generate_text(&model).tools(&tools).prompt("go").await.unwrap();
    }
    let requests = model.requests();
    assert!(
        requests[1..]
            .iter()
            .all(|request| Arc::ptr_eq(&request.tools[0].name, &requests[0].tools[0].name))
    );
}

#[tokio::test]
async fn tool_choice_uses_provider_names_and_is_enforced() {
    let log = EventLog::default();
    let run = |model: &ScriptedModel, choice| {
        generate_text(model.clone())
            .tools([log.tool("a.b"), log.tool("c")])
            .tool_choice(choice)
            .prompt("go")
    };
    let model = model_that_calls("c", 1).text("done");
    run(&model, ToolChoice::Tool("a.b".into())).await.unwrap();
    let requests = model.requests();
    assert_eq!(
        requests[0].tool_choice,
        ToolChoice::Tool(request_tool_names(&requests[0])[0].into())
    );
    assert_eq!(requests[1].tool_choice, ToolChoice::Auto);
    run(&model_that_calls("c", 2).text("done"), ToolChoice::None).await.unwrap();
    assert!(log.take().is_empty());

    for (choice, reason) in [
        (ToolChoice::Required, "returned no tool call"),
        (ToolChoice::Tool("d".into()), "`d` is not among"),
    ] {
        assert!(
            run(&ScriptedModel::new().text("no"), choice)
                .await
                .unwrap_err()
                .to_string()
                .contains(reason)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn transient_model_error_is_retried_twice() {
    let transient_error = || ModelError::retryable("busy").with_retry_after(7 * SECOND);
    let start = Instant::now();
    let model = ScriptedModel::new().error(transient_error()).error(transient_error()).text("done");
    assert_eq!(generate_text(&model).prompt("go").await.unwrap().text, "done");
    assert_eq!(start.elapsed(), 14 * SECOND);

    let out_of_quota = transient_error().with_retry_after(3600 * SECOND);
    for (error, requests) in
        [(transient_error(), 3), (ModelError::new("bad key"), 1), (out_of_quota, 1)]
    {
        let model = (0..4).fold(model_that_calls("a", 1), |model, _| model.error(error.clone()));
        let run_error =
            generate_text(&model).tools(named_tool("a")).prompt("go").await.unwrap_err();
        assert_eq!(
            (run_error.to_string(), model.requests().len()),
            (error.to_string(), 1 + requests)
        );
        assert_eq!(reply_texts(&run_error.partial().messages), ["a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn timeouts_cancel_calls_and_leave_a_valid_conversation() {
    let log = EventLog::default();
    let run = || {
        generate_text(model_that_calls("a", 3).text("done"))
            .tools(log.slow_tool("a", 4))
            .prompt("go")
    };
    assert!(run().step_timeout(5 * SECOND).timeout(13 * SECOND).await.is_ok());
    assert!(matches!(
        run().step_timeout(3 * SECOND).await.unwrap_err().kind(),
        RunErrorKind::StepTimeout(_)
    ));
    log.take();

    let run_error = run().step_timeout(5 * SECOND).timeout(6 * SECOND).await.unwrap_err();
    assert_matches!(run_error.kind(), RunErrorKind::Timeout(_));
    assert_eq!(log.take(), ["start a", "end a", "start a", "cancel a"]);
    assert_eq!(
        reply_texts(&run_error.partial().messages),
        ["a", "The call was interrupted; its outcome is unknown."]
    );
}

#[tokio::test(start_paused = true)]
async fn cancellation_distinguishes_interrupted_calls_from_unstarted_calls() {
    let log = EventLog::default();
    let model = ScriptedModel::new().calls([("a", "{}"), ("a", "{}"), ("a", "{}")]);
    let run = generate_text(&model).tools(log.slow_tool("a", 4)).parallel_calls(1).prompt("go");
    let answer = run.cancel_on(sleep(5 * SECOND)).await.unwrap();
    assert_eq!(answer.stop, StopReason::Cancelled);
    let statuses: Vec<_> = answer.tool_outcomes().map(|outcome| outcome.status).collect();
    assert_eq!(statuses, [CallStatus::Succeeded, CallStatus::Interrupted, CallStatus::NotRun]);
    assert_eq!(log.take(), ["start a", "end a", "start a", "cancel a"]);
}

#[tokio::test]
async fn server_instructions_are_sent_only_on_request() {
    let tools = ToolSet::from(named_tool("a")).with_instructions("docs", "Search first.");
    let model = ScriptedModel::new().text("1").text("2");
    let run = || generate_text(&model).tools(&tools).system("Be brief.").prompt("go");
    run().await.unwrap();
    run().server_instructions().await.unwrap();
    let systems: Vec<_> =
        model.requests().into_iter().filter_map(|request| request.system).collect();
    assert_eq!(
        systems,
        ["Be brief.", "Be brief.\n\nThe server \"docs\" says this about its tools:\nSearch first."]
    );
}

#[tokio::test]
async fn structured_output_follows_tool_calls_and_is_retried_on_a_schema_mismatch() {
    #[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
    struct Sum {
        sum: u8,
    }
    let model =
        model_that_calls("a", 1).text(r#"{"sum":"many"}"#).text("```json\n{\"sum\":42}\n```");
    assert_eq!(
        generate_text(&model).tools(named_tool("a")).prompt("go").typed::<Sum>().await.unwrap(),
        Sum { sum: 42 }
    );
    let last = model.requests().pop().unwrap();
    assert!(
        matches!(&last.response_format, ResponseFormat::Json { schema, .. } if schema.as_str().contains("sum"))
    );
    assert!(last.messages.last().unwrap().text().contains("invalid type"));

    let list = ScriptedModel::new().text(r#"{"value":[1,2]}"#);
    assert_eq!(generate_text(list).prompt("go").typed::<Vec<u8>>().await.unwrap(), [1, 2]);
    let prose = ScriptedModel::new().text("no").text("no").text("no");
    let run_error = generate_text(prose).prompt("go").typed::<Sum>().await.unwrap_err();
    assert_matches!(run_error.kind(), RunErrorKind::Output(_));
    let run_error = generate_text(model_that_calls("a", 1))
        .prompt("go")
        .max_steps(1)
        .typed::<Sum>()
        .await
        .unwrap_err();
    assert!(run_error.to_string().contains("step limit"));
}
