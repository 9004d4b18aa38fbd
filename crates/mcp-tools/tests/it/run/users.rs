//! A run's identity and input handler, and tools that the front end runs.

use std::assert_matches;

use mcp_client::{Client, InputHandler};
use mcp_core::types::{CallToolResult, ElicitResult};
use mcp_core::{
    Caller, Exchange, Handler, Identity, Request, TransportError, TransportErrorKind, Version,
};
use mcp_server::Server;
use mcp_tools::model::ScriptedModel;
use mcp_tools::{
    ClientTools, Context, PausedRun, RunErrorKind, StopReason, Tool, ToolSet, generate_text,
};
use serde_json::json;

use crate::support::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Colour {
    colour: String,
}

fn build_input_handler(colour: &'static str) -> InputHandler {
    InputHandler::new()
        .form(move |_| async move { Ok(ElicitResult::accept(json!({"colour": colour}))) })
}

#[tokio::test]
async fn local_and_remote_elicitations_reach_their_own_run() {
    let ask = Tool::new("ask", "", async |cx: Context| {
        let Colour { colour } = cx.elicit("colour", "Which?")?.ok_or("declined")?;
        Ok(format!("{} {colour}", cx.identity().ok_or("no user")?.subject))
    });
    let server = Server::new("colours", "1.0").tool(ask.clone());
    for version in [None, Some(Version::LATEST), Some(Version::LATEST_LEGACY)] {
        let run_as = async |user: &str, colour| {
            let tools = match version {
                None => ToolSet::from(ask.clone()),
                Some(version) => {
                    let client =
                        Client::builder().version(version).input(build_input_handler("client"));
                    client
                        .connect(server.as_user(Identity::new(user)))
                        .await
                        .unwrap()
                        .tools()
                        .await
                        .unwrap()
                }
            };
            let run =
                generate_text(ScriptedModel::new().call("ask", "{}").text("Done.")).tools(tools);
            let answer = run
                .identity(Identity::new(user))
                .input(build_input_handler(colour))
                .prompt("go")
                .await;
            reply_texts(&answer.unwrap().messages).concat()
        };
        assert_eq!(
            tokio::join!(run_as("a", "red"), run_as("b", "blue")),
            ("a red".into(), "b blue".into())
        );
    }
}

#[tokio::test]
async fn tool_whose_scopes_the_user_lacks_is_not_callable() {
    let log = EventLog::default();
    for scope in ["read", "write"] {
        let run =
            generate_text(ScriptedModel::new().call("delete", json!({scope: 1})).text("Done."));
        let run = run.tools(log.tool("delete").scopes(["write"])).prompt("go");
        run.identity(Identity::new("a").with_scopes([scope])).await.unwrap();
    }
    assert_eq!(log.take(), [r#"delete {"write":1}"#]);
}

#[tokio::test]
async fn browser_tool_pauses_a_run_that_only_its_user_can_resume() {
    let model = ScriptedModel::new()
        .calls([("paint", "{}"), ("paint", r#"{"colour":"red"}"#)])
        .text("Done.");
    let build_run = |user| {
        generate_text(&model)
            .tools(Tool::in_browser::<Colour>("paint", ""))
            .identity(Identity::new(user))
    };
    let answer = build_run("a").prompt("go").await.unwrap();
    assert_eq!(answer.stop, StopReason::Input);
    let stored = serde_json::to_string(&answer.paused).unwrap();
    for stored in [&stored, include_str!("../../fixtures/paused-run-2.json")] {
        let mut paused: PausedRun = serde_json::from_str(stored).unwrap();
        assert_eq!(paused.pending_outputs().map(|call| &*call.id).collect::<Vec<_>>(), ["call_2"]);
        paused.set_output("call_2", CallToolResult::new(["painted".into()])).unwrap();
        let error = build_run("b").resume(paused.clone()).await.unwrap_err();
        assert_matches!(error.kind(), RunErrorKind::ForeignPausedRun);
        assert!(error.partial().messages.is_empty());
        let answer = build_run("a").resume(paused).max_steps(1).await.unwrap();
        assert_matches!(reply_texts(&answer.messages)[..], [invalid, "painted"] if invalid.contains("colour"));
    }
}

/// A server whose connection fails on each tool call, as that of a crashed child does.
#[derive(Clone)]
struct CrashingServer(Server);

impl Handler for CrashingServer {
    fn call(&self, request: Request, caller: Caller) -> Exchange {
        if request.method != "tools/call" {
            return self.0.call(request, caller);
        }
        let message = "exited with code 1: hunter2";
        Exchange::failed(TransportError::outcome_unknown(TransportErrorKind::Closed, message))
    }
}

#[tokio::test(start_paused = true)]
async fn cause_of_a_connection_error_is_withheld_from_the_model_of_a_user() {
    let server = CrashingServer(Server::new("db", "1.0").tool(named_tool("query")));
    let tools = Client::connect(server).await.unwrap().tools().await.unwrap();
    let build_run = || {
        generate_text(ScriptedModel::new().call("query", "{}").text("Sorry."))
            .tools(&tools)
            .prompt("go")
    };
    assert!(reply_texts(&build_run().await.unwrap().messages)[0].contains("hunter2"));
    let answer = build_run().identity(Identity::new("a")).await.unwrap();
    assert_eq!(
        reply_texts(&answer.messages),
        ["The connection to the tool failed; the call's outcome is unknown."]
    );
}
