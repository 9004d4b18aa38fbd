use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use mcp_client::{Client, ClientErrorKind, Outcome, Step};
use mcp_core::types::{ElicitRequest, ElicitResult, TaskStatus};
use mcp_core::{Era, Json, RpcError};
use mcp_server::Server;
use mcp_tools::{Context, Tool};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::input::elicitation_handler;
use crate::scripted::{ERAS, Recorder, ScriptedServer, text_result};

async fn connect(era: Era) -> Client {
    let render = Tool::new("render", "", async || {
        sleep(Duration::from_secs(900)).await;
        Ok("rendered")
    });
    let elicit = Tool::new("ask", "", async |cx: Context| {
        let form = ElicitRequest::form("Who?", json!({"type": "object", "properties": {}}));
        Ok(Json::from(cx.ask::<ElicitResult>("who", form)?).to_string())
    });
    let server = Server::new("s", "1").tool(render.task_required()).tool(elicit.task());
    Client::builder().era(era).input(elicitation_handler("x")).connect(server).await.unwrap()
}

/// Creates a modern server whose `tasks/get` result is `get_state(poll_index)`.
fn task_server(
    get_state: impl Fn(u32) -> Result<Value, RpcError> + Send + Sync + 'static,
) -> ScriptedServer {
    let poll_count = AtomicU32::new(0);
    ScriptedServer::new(move |method, _| match method {
        "tools/call" => Ok(
            json!({"resultType": "task", "taskId": "t1", "status": "working", "pollIntervalMs": 5000}),
        ),
        "tasks/get" => get_state(poll_count.fetch_add(1, Ordering::Relaxed)).map(|mut state| {
            state["taskId"] = "t1".into();
            state
        }),
        _ => Ok(json!({})),
    })
}

#[tokio::test(start_paused = true)]
async fn call_waits_for_task_beyond_request_timeouts() {
    for era in ERAS {
        let states = Recorder::default();
        let result = connect(era).await.call_tool("render", ()).on_task(states.callback()).await;
        assert_eq!(result.unwrap().text(), "rendered");
        assert_eq!(states.values()[0].status, TaskStatus::Working);
    }
}

#[tokio::test(start_paused = true)]
async fn task_input_request_is_handled() {
    for era in ERAS {
        let result = connect(era).await.call_tool("ask", ()).as_task().await.unwrap();
        assert!(result.text().contains(r#""name":"x""#), "{era:?}: {result:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn task_handle_supports_poll_save_resume_and_cancel() {
    for era in ERAS {
        let client = connect(era).await;
        let start = async || match client.call_tool("render", ()).step().await.unwrap() {
            Step::Task(task) => task,
            other => panic!("{other:?}"),
        };
        let mut task = start().await;
        assert_eq!(task.poll().await.unwrap().status, TaskStatus::Working);
        let stored = serde_json::to_string(&task.save()).unwrap();
        drop(task);
        let mut resumed = client.resume_task(serde_json::from_str(&stored).unwrap());
        assert_eq!(resumed.wait().await.unwrap().text(), "rendered");

        let mut task = start().await;
        task.cancel().await.unwrap();
        assert_eq!(task.wait().await.unwrap_err().kind(), ClientErrorKind::Cancelled);
    }
}

#[tokio::test(start_paused = true)]
async fn abandoned_task_is_cancelled_before_close() {
    let server = task_server(|_| Ok(json!({"status": "working"})));
    let client = server.connect_client().await;
    let error = client.call_tool("t", ()).task_timeout(Duration::from_secs(30)).await.unwrap_err();
    assert_eq!((error.kind(), error.outcome()), (ClientErrorKind::Timeout, Outcome::Unknown));
    timeout(Duration::from_secs(30), client.call_tool("t", ())).await.unwrap_err();
    client.close().await.unwrap();
    let cancels = server.requests("tasks/cancel");
    assert_eq!((cancels.len(), cancels[0].route.name.as_deref()), (2, Some("t1")));
}

#[tokio::test(start_paused = true)]
async fn polling_uses_latest_poll_interval() {
    let server = task_server(|poll_index| match poll_index {
        0 => Ok(json!({"status": "working", "pollIntervalMs": 20_000})),
        _ => {
            Ok(json!({"resultType": "task", "status": "completed", "result": text_result("done")}))
        }
    });
    let (client, start) = (server.connect_client().await, Instant::now());
    assert_eq!(client.call_tool("t", ()).await.unwrap().text(), "done");
    assert_eq!(start.elapsed().as_secs(), 25);
    client.close().await.unwrap();
    assert!(server.requests("tasks/cancel").is_empty());
}

#[tokio::test(start_paused = true)]
async fn repeated_task_input_request_is_handled_once() {
    let input_requests = json!({"q": {"method": "elicitation/create", "params": {"message": "?"}}});
    let server = task_server(move |poll_index| match poll_index {
        0..3 => Ok(json!({"status": "input_required", "inputRequests": input_requests})),
        _ => Ok(json!({"status": "completed", "result": text_result("done")})),
    });
    server.connect_client().await.call_tool("t", ()).input(elicitation_handler("x")).await.unwrap();
    let [update] = &server.params("tasks/update")[..] else { panic!() };
    assert_eq!(update["inputResponses"]["q"]["content"]["name"], "x");
}

#[tokio::test(start_paused = true)]
async fn task_survives_transient_poll_failures() {
    let server = task_server(|poll_index| match poll_index {
        0..10 => Err(RpcError::overloaded("busy")),
        _ => Ok(json!({"status": "completed", "result": text_result("done")})),
    });
    assert_eq!(server.connect_client().await.call_tool("t", ()).await.unwrap().text(), "done");
}

#[tokio::test(start_paused = true)]
async fn failed_task_returns_its_error_and_failed_poll_has_unknown_outcome() {
    let failed = task_server(|_| {
        Ok(json!({"status": "failed", "error": {"code": 7, "message": "no paper"}}))
    });
    let error = failed.connect_client().await.call_tool("t", ()).await.unwrap_err();
    assert_eq!((error.rpc_error().unwrap().code, error.outcome()), (7, Outcome::Answered));

    for poll_error in [RpcError::invalid_params("expired"), RpcError::overloaded("busy")] {
        let server = task_server(move |_| Err(poll_error.clone()));
        let error = server.connect_client().await.call_tool("t", ()).await.unwrap_err();
        assert_eq!(error.outcome(), Outcome::Unknown);
        assert!(!error.to_string().contains("t1"), "{error}");
    }
}

#[tokio::test]
async fn task_result_is_malformed_for_non_tool_methods() {
    let server = ScriptedServer::new(|_, _| {
        Ok(json!({"resultType": "task", "taskId": "t1", "status": "working"}))
    });
    let client = server.connect_client().await;
    assert_eq!(client.read_resource("a").await.unwrap_err().kind(), ClientErrorKind::Malformed);
    assert_eq!(client.list_tools().await.unwrap_err().kind(), ClientErrorKind::Malformed);
}

#[tokio::test(start_paused = true)]
async fn wait_step_returns_input_requests_and_then_the_raw_result() {
    let client = connect(Era::Modern).await;
    let Step::Task(mut task) = client.call_tool("ask", ()).step().await.unwrap() else { panic!() };
    let Step::InputRequired(required) = task.wait_step(|_| {}).await.unwrap() else { panic!() };
    let requests = required.input_requests.unwrap().into_iter();
    let responses = requests.map(|(key, _)| (key, ElicitResult::decline().into())).collect();

    let saved = mcp_client::SavedTask::new(&task.state().task_id, client.version());
    let (mut resumed, mut last_status) = (client.resume_task(saved), None);
    resumed.answer(responses).await.unwrap();
    let step = resumed.wait_step(|state| last_status = Some(state.status)).await.unwrap();
    let Step::Complete(result) = step else { panic!() };
    assert!(result.get::<Json>("content").unwrap().as_str().contains("decline"));
    assert_eq!(last_status, Some(TaskStatus::Completed));
}
