//! Approval by callback, and runs that pause.

use std::assert_matches;
use std::time::Duration;

use mcp_tools::model::{ChatRole, ScriptedModel};
use mcp_tools::{
    Approval, CallStatus, Decision, PausedRun, PausedRunError, StopReason, Tool, generate_text,
};

use crate::support::*;

const KEY: [u8; 32] = [7; 32];
const HOUR: Duration = Duration::from_secs(3600);

async fn pauses_for_approval(tool: Tool, policy: Option<Approval>) -> bool {
    let run = generate_text(ScriptedModel::new().call("t", r#"{"n":5}"#).text("done"))
        .tools(tool)
        .prompt("go");
    let run = if let Some(policy) = policy { run.approval(policy) } else { run };
    run.await.unwrap().stop == StopReason::Approval
}

#[tokio::test]
async fn annotations_can_require_approval_but_waive_it_only_when_trusted() {
    let (local, remote) = (|| named_tool("t"), || named_tool("t").with_server_name("s"));
    // Whether the call needs approval: by default, and under `writes`, `all` and `marked_only`.
    let cases = [
        (remote(), [false, true, true, false]),
        (remote().destructive(true), [true, true, true, false]),
        (remote().read_only(), [false, true, true, false]),
        (remote().read_only().destructive(true), [true, true, true, false]),
        (remote().read_only().trusted(), [false, false, true, false]),
        (remote().trusted(), [false, true, true, false]),
        (local().read_only(), [false, false, true, false]),
        (remote().read_only().trusted().needs_approval().retries(1), [true; 4]),
        (remote().destructive(true).pre_approved(), [false; 4]),
        (local().needs_approval_if(|arguments| arguments.get::<u8>("n") > Some(4)), [true; 4]),
        (local().needs_approval_if(|arguments| arguments.get::<u8>("n") > Some(5)), [false; 4]),
        (local().pre_approved().fallback(remote().needs_approval()), [true; 4]),
        (local().read_only().fallback(remote().read_only()), [false, true, true, false]),
    ];
    for (case, (tool, expected)) in cases.into_iter().enumerate() {
        let policies =
            [None, Some(Approval::writes()), Some(Approval::all()), Some(Approval::marked_only())];
        for (policy, expected) in policies.into_iter().zip(expected) {
            assert_eq!(pauses_for_approval(tool.clone(), policy).await, expected, "case {case}");
        }
    }
    assert!(
        pauses_for_approval(
            local(),
            Some(Approval::when(|_, call| call.arguments.get("n") == Some(5)))
        )
        .await
    );
}

#[tokio::test(start_paused = true)]
async fn approval_callback_decides_and_is_excluded_from_the_timeout() {
    let log = EventLog::default();
    let model = ScriptedModel::new().calls([("a", "{}"), ("b", "{}")]).text("done");
    let answer = generate_text(&model)
        .tools([log.tool("a"), log.tool("b")])
        .timeout(Duration::from_secs(1))
        .approve(|call| async move {
            tokio::time::sleep(HOUR).await;
            if call.name == "a" { Decision::Deny("Not today.".into()) } else { Decision::Approve }
        })
        .prompt("go")
        .await
        .unwrap();
    assert_eq!(log.take(), ["b {}"]);
    assert_eq!(
        reply_texts(&answer.messages),
        ["The user did not approve this call, so it was not run. Not today.", "b"]
    );
    assert_eq!(answer.steps[0].tools[0].status, CallStatus::Denied);
}

fn build_tools(log: &EventLog) -> [Tool; 2] {
    [log.tool("read"), log.tool("write").with_server_name("files").needs_approval()]
}

async fn run_until_paused(log: &EventLog, parallel_calls: usize) -> PausedRun {
    let calls =
        [("write", r#"{"n":9223372036854775001}"#), ("read", "{}"), ("write", r#"{"n":2}"#)];
    let model = ScriptedModel::new().call("read", "{}").calls(calls);
    let answer = generate_text(&model)
        .tools(build_tools(log))
        .parallel_calls(parallel_calls)
        .prompt("go")
        .await
        .unwrap();
    assert_eq!((answer.stop, tool_replies(&answer.messages).len()), (StopReason::Approval, 4));
    answer.paused.unwrap()
}

/// Resumes the run from `paused` alone, and checks its result.
async fn assert_resumes(mut paused: PausedRun) {
    let log = EventLog::default();
    assert_eq!(paused.pending().map(|call| &*call.id).collect::<Vec<_>>(), ["call_2", "call_4"]);
    assert_matches!(paused.decide("call_3", true), Err(PausedRunError::NotPending(_)));
    paused.decide("call_2", true).unwrap();
    let model = ScriptedModel::new().text("done");
    let resumed = generate_text(&model)
        .tools(build_tools(&log))
        .resume(paused)
        .prompt("and hurry")
        .await
        .unwrap();
    let paused = resumed.paused.unwrap().decide_each(|_| false);
    let answer = generate_text(&model).tools(build_tools(&log)).resume(paused).await.unwrap();

    assert_eq!(log.take(), [r#"write {"n":9223372036854775001}"#]);
    assert_eq!((&*answer.text, answer.steps.len()), ("done", 3));
    let sent = &model.requests()[0].messages;
    assert_eq!(
        reply_texts(sent),
        ["read", "write", "read", "The user did not approve this call, so it was not run."]
    );
    assert_eq!((sent[4].role, &*sent[5].text()), (ChatRole::Tool, "and hurry"));
}

#[tokio::test]
async fn a_paused_run_resumes_from_json_without_running_finished_calls_again() {
    let log = EventLog::default();
    let stored = serde_json::to_string(&run_until_paused(&log, 16).await).unwrap();
    assert_eq!(log.take(), ["read {}", "read {}"]);
    assert_resumes(serde_json::from_str(&stored).unwrap()).await;
}

#[tokio::test]
async fn stored_run_of_format_1_resumes_and_a_later_format_is_rejected() {
    let stored = include_str!("../../fixtures/paused-run-1.json");
    assert_resumes(serde_json::from_str(stored).unwrap()).await;
    let error =
        serde_json::from_str::<PausedRun>(&stored.replace("\"version\": 1", "\"version\": 3"))
            .unwrap_err();
    assert!(error.to_string().contains("has format 3"));
}

#[tokio::test]
async fn serialized_calls_do_not_run_before_one_awaiting_approval() {
    let log = EventLog::default();
    let paused = run_until_paused(&log, 1).await.decide_each(|_| true);
    assert_eq!(log.take(), ["read {}"]);
    let model = ScriptedModel::new().text("done");
    generate_text(model).tools(build_tools(&log)).parallel_calls(1).resume(paused).await.unwrap();
    assert_eq!(log.take(), [r#"write {"n":9223372036854775001}"#, "read {}", r#"write {"n":2}"#]);
}

#[tokio::test]
async fn approval_does_not_apply_to_a_same_named_tool_of_another_server() {
    let log = EventLog::default();
    let paused = run_until_paused(&EventLog::default(), 16).await.decide_each(|_| true);
    let other = log.tool("write").with_server_name("other");
    let answer =
        generate_text(ScriptedModel::new().text("done")).tools(other).resume(paused).await.unwrap();
    assert!(
        log.take().is_empty() && reply_texts(&answer.messages)[1].contains("no longer available")
    );
}

#[tokio::test]
async fn signed_run_is_rejected_if_modified_expired_or_signed_with_another_key() {
    let paused = run_until_paused(&EventLog::default(), 16).await;
    let token = paused.sign(KEY, HOUR).unwrap();
    for index in (0..token.len()).step_by(7) {
        let mut tampered = token.clone();
        tampered.replace_range(index..=index, if &token[index..=index] == "9" { "8" } else { "9" });
        assert_matches!(PausedRun::verify(&tampered, KEY), Err(PausedRunError::BadSignature));
    }
    assert_matches!(PausedRun::verify(&token, [8; 32]), Err(PausedRunError::BadSignature));
    assert_matches!(PausedRun::verify("", KEY), Err(PausedRunError::BadSignature));
    assert_matches!(paused.sign("short", HOUR), Err(PausedRunError::ShortKey));
    assert!(matches!(
        PausedRun::verify(&paused.sign(KEY, Duration::ZERO).unwrap(), KEY),
        Err(PausedRunError::Expired)
    ));
    let verified = PausedRun::verify(&token, KEY).unwrap();
    assert_eq!(verified.id(), paused.id());
    assert_resumes(verified).await;
}
