//! A real server's tools in the tool loop, with modern and legacy protocol versions.

use std::time::Duration;

use futures_util::StreamExt;
use mcp_client::Client;
use mcp_core::Era;
use mcp_core::types::{CallToolResult, LogLevel, Progress};
use mcp_server::Server;
use mcp_tools::model::ScriptedModel;
use mcp_tools::{
    ClientTools, Context, Part, Tool, ToolErrorKind, ToolSet, generate_text, stream_text,
};
use serde_json::json;

use crate::support::*;

const ERAS: [Era; 2] = [Era::Modern, Era::Legacy];

async fn connect_to_server(tools: impl Into<ToolSet>, era: Era) -> Client {
    let server = Server::new("demo", "1").instructions("Search first.").page_size(2).tools(tools);
    Client::builder().name("docs").era(era).connect(server).await.unwrap()
}

#[tokio::test]
async fn all_pages_are_listed_with_metadata_and_app_only_tools_are_omitted() {
    let tool_visible_to = |name, visibility: &[&str]| {
        named_tool(name)
            .edit(|tool| tool.meta = Some(parse_json(json!({"ui": {"visibility": visibility}}))))
    };
    let plain = named_tool("plain").title("Plain").read_only().app("ui://plain");
    let served = [
        plain.clone(),
        tool_visible_to("app", &["app"]),
        tool_visible_to("both", &["model", "app"]),
    ];
    for era in ERAS {
        let tools = connect_to_server(served.clone(), era).await.tools().await.unwrap().snapshot();
        let mut names: Vec<_> = tools.names().collect();
        names.sort();
        assert_eq!(names, ["both", "plain"]);
        let listed = tools.get("plain").unwrap();
        assert_eq!(listed.definition(), plain.definition());
        assert_eq!((listed.server(), listed.is_trusted()), (Some("docs"), false));
        assert_eq!(tools.instructions()[0].text, "Search first.");
    }
}

#[tokio::test]
async fn saved_definitions_call_the_original_name_when_prefixed() {
    let saved = serde_json::to_string(
        &connect_to_server(named_tool("a"), Era::Modern).await.list_tools().await.unwrap(),
    )
    .unwrap();
    let client = connect_to_server([named_tool("a"), named_tool("added_since")], Era::Modern).await;
    let tools = client.tools_from(serde_json::from_str::<Vec<_>>(&saved).unwrap()).prefix("docs_");
    assert_eq!(tool_names(&tools), ["docs_a"]);
    let model = ScriptedModel::new().call("docs_a", "").text("done");
    assert_eq!(
        reply_texts(&generate_text(model).tools(tools).prompt("go").await.unwrap().messages),
        ["a"]
    );
}

#[tokio::test]
async fn a_remote_tool_streams_the_same_parts_as_a_local_one() {
    let count = Tool::new("count", "", async |cx: Context| {
        cx.progress(1, 2);
        Ok(std::collections::BTreeMap::from([("n", 2)]))
    });
    let failing_tool = Tool::new("fails", "", async || Ok(CallToolResult::error("No such city.")));
    let transcript = async |tools: ToolSet| {
        let model = ScriptedModel::new().call("count", "{}").call("fails", "{}").text("done");
        let format_part = |part: Part| match part {
            Part::ToolProgress { progress, total, .. } => format!("{progress} of {total:?}"),
            part => format!("{:?} {part}", std::mem::discriminant(&part)),
        };
        stream_text(model).tools(tools).prompt("go").map(format_part).collect::<Vec<_>>().await
    };
    let local = ToolSet::from([count, failing_tool]);
    let expected = transcript(local.clone()).await;
    assert!(expected.contains(&"1 of Some(2.0)".into()));
    for era in ERAS {
        assert_eq!(
            transcript(connect_to_server(&local, era).await.tools().await.unwrap()).await,
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn dropped_run_or_tool_timeout_cancels_the_call_on_the_server() {
    let second = Duration::from_secs(1);
    for era in ERAS {
        let log = EventLog::default();
        let tools = connect_to_server(log.slow_tool("a", 30), era).await.tools().await.unwrap();
        let run = |tools| {
            generate_text(ScriptedModel::new().call("a", "{}").text("done"))
                .tools(tools)
                .prompt("go")
        };
        tokio::time::timeout(second, run(tools.clone())).await.unwrap_err();
        run(tools.clone().timeout(second)).await.unwrap();
        tokio::time::sleep(second).await;
        assert_eq!(log.take(), ["start a", "cancel a", "start a", "cancel a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn client_error_names_the_server_and_reports_whether_the_call_may_have_run() {
    let client = connect_to_server(EventLog::default().slow_tool("a", 3600), Era::Modern).await;
    let tool = client.tools().await.unwrap().snapshot()[0].clone();
    let timed_out = call_tool(&tool, "{}").await.unwrap_err();
    assert!(
        timed_out.kind() == ToolErrorKind::OutcomeUnknown && timed_out.to_string().contains("docs")
    );
    assert_eq!(call_tool(&tool, "[]").await.unwrap_err().kind(), ToolErrorKind::InvalidArguments);

    client.close().await.unwrap();
    assert_eq!(
        call_tool(&tool.fallback(named_tool("fallback")), "{}").await.unwrap().text(),
        "fallback"
    );
}

#[cfg(feature = "validate")]
#[tokio::test]
async fn output_that_violates_its_schema_reaches_the_model_with_a_warning() {
    let client = connect_to_server(
        constant_tool(r#"{"content":[],"structuredContent":{"n":"two"}}"#),
        Era::Modern,
    )
    .await;
    let mut saved = client.list_tools().await.unwrap();
    saved[0].output_schema =
        Some(parse_json(r#"{"type":"object","properties":{"n":{"type":"integer"}}}"#));
    let model = ScriptedModel::new().call("tool", "{}").text("done");
    let answer = generate_text(model).tools(client.tools_from(saved)).prompt("go").await.unwrap();
    let reply = tool_replies(&answer.messages)[0];
    assert!(
        reply.is_error && reply.text.contains("schema") && reply.text.contains(r#"{"n":"two"}"#),
        "{reply:?}"
    );
}

#[tokio::test]
async fn injected_secret_echoed_by_a_server_is_redacted_from_parts_and_logs() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct KeyArguments {
        key: String,
    }
    let logging_tool = Tool::new("log_key", "", async |KeyArguments { key }, cx: Context| {
        let message = format!("using {key}");
        cx.log(LogLevel::Error, &*message);
        cx.report(Progress { progress: 1.0, message: Some(message), ..Progress::default() });
        tokio::task::yield_now().await;
        Ok("done")
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    let _logging =
        tracing::subscriber::set_default(subscriber.with_writer(file.reopen().unwrap()).finish());

    let client = connect_to_server(logging_tool, Era::Legacy).await;
    let tools = client.tools().await.unwrap().inject("key", "sk-not-for-logs");
    let model = ScriptedModel::new().call("log_key", "{}").text("done");
    let parts: Vec<_> = stream_text(model).tools(tools.clone()).prompt("go").collect().await;
    for text in [format!("{parts:?}"), std::fs::read_to_string(file.path()).unwrap()] {
        assert!(text.contains("using [redacted]") && !text.contains("sk-not"), "{text}");
    }
}
