use std::assert_matches;
use std::collections::BTreeMap;
use std::time::Duration;

use mcp_client::{Call, Client, ClientErrorKind, Outcome, Step};
use mcp_core::types::{CallToolResult, LogLevel};
use mcp_core::{Era, Json, RpcError};
use mcp_server::Server;
use mcp_tools::{Context, Tool};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::Instant;
use tracing_subscriber::fmt::format::FmtSpan;

use crate::scripted::{ERAS, Recorder, ScriptedServer, text_result};

fn succeeding_server() -> ScriptedServer {
    ScriptedServer::new(|_, _| Ok(text_result("done")))
}

#[tokio::test]
async fn legacy_request_has_minimal_params() {
    let server = succeeding_server();
    let client = server.connect_with(Client::builder().era(Era::Legacy)).await;
    client.call_tool("a\"b", ()).await.unwrap();
    client.list_tools().page(Some("")).await.unwrap();
    client.ping().await.unwrap();
    let sent =
        |method| String::from_utf8(server.requests(method)[0].params.as_bytes().to_vec()).unwrap();
    assert_eq!(sent("tools/call"), r#"{"name":"a\"b","arguments":{},"_meta":{"progressToken":2}}"#);
    assert_eq!(sent("tools/list"), r#"{"cursor":""}"#);
    assert_eq!(sent("ping"), "{}");
}

#[tokio::test]
async fn request_meta_overrides_client_meta_without_duplicate_keys() {
    let server = succeeding_server();
    let client = server.connect_with(Client::builder().meta("tenant", "a").meta("zone", 1)).await;
    client.call_tool("t", ()).meta("tenant", "b").meta("progressToken", "mine").await.unwrap();
    client.call_tool("t", ()).await.unwrap();
    let request = &server.requests("tools/call")[0];
    let sent = String::from_utf8_lossy(request.params.as_bytes());
    assert_eq!((sent.matches("tenant").count(), sent.matches("progressToken").count()), (1, 1));
    let [per_call, default] = &server.params("tools/call")[..] else { panic!() };
    assert_eq!([&per_call["_meta"]["tenant"], &default["_meta"]["tenant"]], ["b", "a"]);
    assert_eq!(per_call["_meta"]["zone"], 1);
    assert_eq!(per_call["_meta"]["progressToken"], json!(request.id));
}

#[tokio::test]
async fn forward_preserves_json_text_and_strips_hop_by_hop_meta() {
    let server = succeeding_server();
    let client = server.connect_client().await;
    let params: Json = r#"{"_meta":{"progressToken":"theirs","traceparent":"00-1",
        "io.modelcontextprotocol/clientInfo":{"name":"other"}},
        "arguments":{"z":9223372036854775001,"a":1.50},"name":"größe","requestState":"q"}"#
        .parse()
        .unwrap();
    client.forward("tools/call", &params.into()).await.unwrap();
    let request = &server.requests("tools/call")[0];
    let sent = String::from_utf8_lossy(request.params.as_bytes());
    assert!(sent.contains(r#"{"z":9223372036854775001,"a":1.50}"#), "{sent}");
    assert!(sent.contains(r#""traceparent":"00-1""#) && sent.contains(r#""requestState":"q""#));
    assert!(!sent.contains("theirs") && !sent.contains("other"), "{sent}");
    assert_eq!(request.route.name.as_deref(), Some("größe"));
}

#[tokio::test]
async fn raw_result_ignores_nested_result_type() {
    let server = ScriptedServer::new(|_, params| Ok(params["arguments"].clone()));
    let client = server.connect_client().await;
    let step = |result| client.call_tool("t", result).raw().step();
    let inner = |kind| json!({"resultType": kind});
    let complete = json!({"a": inner("input_required"), "resultType": "complete"});
    assert_matches!(step(complete).await, Ok(Step::Complete(_)));
    let unfinished = json!({"a": inner("complete"), "resultType": "input_required"});
    assert_matches!(step(unfinished).await, Ok(Step::InputRequired(_)));
    assert_eq!(step(inner("completed")).await.unwrap_err().kind(), ClientErrorKind::Malformed);
}

#[tokio::test]
async fn line_breaks_in_raw_arguments_are_replaced() {
    let server = succeeding_server();
    let arguments = RawValue::from_string("{\r\n\"a\": \"x\\ny\"\n}".into()).unwrap();
    server.connect_client().await.call_tool("t", arguments).await.unwrap();
    assert!(
        !server.requests("tools/call")[0]
            .params
            .as_bytes()
            .iter()
            .any(|byte| b"\r\n".contains(byte))
    );
    assert_eq!(server.params("tools/call")[0]["arguments"]["a"], "x\ny");
}

#[tokio::test]
async fn a_request_that_cannot_be_encoded_is_not_sent() {
    let server = succeeding_server();
    let client = server.connect_client().await;
    let errors = [
        client.call_tool("t", [1]).await.unwrap_err(),
        client.call_tool("t", "{}").await.unwrap_err(),
        client.call_tool("t", BTreeMap::from([((1, 2), 3)])).await.unwrap_err(),
        client.call_tool("t", ()).header("x-key", "a\r\nsecret").await.unwrap_err(),
        client.request("tools/call", 7).await.unwrap_err(),
    ];
    for error in errors {
        assert_eq!(
            (error.kind(), error.outcome()),
            (ClientErrorKind::InvalidRequest, Outcome::NotRun)
        );
        assert!(
            error.to_string().starts_with("`scripted`: tools/call")
                && !error.to_string().contains("secret")
        );
    }
    assert!(server.requests("tools/call").is_empty());
}

#[tokio::test(start_paused = true)]
async fn retry_sends_same_params_with_new_id() {
    for era in ERAS {
        let server = ScriptedServer::new(|_, _| Err(RpcError::overloaded("busy")));
        let client = server.connect_with(Client::builder().era(era)).await;
        let error = client.list_tools().page(Some("c")).await.unwrap_err();
        assert_eq!(error.outcome(), Outcome::NotRun);
        let (requests, params) = (server.requests("tools/list"), server.params("tools/list"));
        assert_eq!(params.len(), 3);
        assert!(params.iter().all(|sent| *sent == params[0] && sent["cursor"] == "c"));
        assert_ne!(requests[0].id, requests[2].id);
    }
}

#[tokio::test(start_paused = true)]
async fn configured_timeout_overrides_default() {
    let seconds = Duration::from_secs;
    let server = ScriptedServer::new(|_, _| Ok(json!(null)));
    let default = server.connect_client().await;
    let long_timeout = server.connect_with(Client::builder().timeout(seconds(3600))).await;
    let short_max_timeout = server.connect_with(Client::builder().max_timeout(seconds(7))).await;
    for (call, expected_seconds) in [
        (default.call_tool("t", ()).max_timeout(seconds(5)), 5),
        (default.call_tool("t", ()).timeout(seconds(1200)), 1200),
        (default.call_tool("t", ()).timeout(Duration::MAX).max_timeout(seconds(9)), 9),
        (long_timeout.call_tool("t", ()), 3600),
        (short_max_timeout.call_tool("t", ()), 7),
    ] {
        let start = Instant::now();
        let error = call.await.unwrap_err();
        assert_eq!(
            (error.kind(), start.elapsed().as_secs()),
            (ClientErrorKind::Timeout, expected_seconds)
        );
        assert!(error.to_string().contains("outcome unknown"), "{error}");
    }
}

#[tokio::test]
async fn error_message_omits_escape_codes_and_uri_query() {
    let server = ScriptedServer::new(|_, _| Err(RpcError::invalid_params("no\x1b[2J\nsuch")));
    let error = server.connect_client().await.read_resource("db://t?key=secret").await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "`scripted`: resources/read `db://t`: no [2J such (error -32602)"
    );
}

#[tokio::test]
async fn every_clone_fails_after_a_close() {
    let client = succeeding_server().connect_client().await;
    let clone = client.clone();
    client.close().await.unwrap();
    assert_eq!(clone.call_tool("t", ()).await.unwrap_err().kind(), ClientErrorKind::Closed);
    assert!(!clone.is_connected());
    clone.close().await.unwrap();
}

#[tokio::test]
async fn logs_are_routed_to_call_or_client_and_filtered_by_level() {
    let server = Server::new("s", "1").tool(Tool::new("log", "", async |cx: Context| {
        cx.log(LogLevel::Debug, "detail");
        cx.log(LogLevel::Error, "trouble");
        Ok(())
    }));
    for era in ERAS {
        let (client_logs, per_call) = (Recorder::default(), Recorder::default());
        let builder = Client::builder().era(era).on_log(client_logs.callback());
        let client = builder.connect(server.clone()).await.unwrap();
        client
            .call_tool("log", ())
            .log_level(LogLevel::Debug)
            .on_log(per_call.callback())
            .await
            .unwrap();
        client.call_tool("log", ()).await.unwrap();
        assert_eq!(
            per_call.values().iter().map(|log| log.level).collect::<Vec<_>>(),
            [LogLevel::Debug, LogLevel::Error]
        );
        assert_eq!(
            client_logs.values().iter().map(|log| log.level).collect::<Vec<_>>(),
            [LogLevel::Error]
        );
    }
}

#[tokio::test]
async fn trace_context_is_called_inside_request_span() {
    struct LogWriter(Recorder<String>);

    impl std::io::Write for LogWriter {
        fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
            self.0.push(String::from_utf8_lossy(line).into());
            Ok(line.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    // Use a global subscriber, because `tracing` caches callsite interest across test threads.
    let lines = Recorder::default();
    let sink = lines.clone();
    let subscriber = tracing_subscriber::fmt().with_span_events(FmtSpan::CLOSE);
    subscriber.with_writer(move || LogWriter(sink.clone())).init();

    let span = || tracing::Span::current().metadata().map(|span| span.name().to_owned());
    let context = move || {
        [("traceparent".into(), span().unwrap_or_default()), ("tracestate".into(), String::new())]
    };
    let server = succeeding_server();
    let client = server.connect_with(Client::builder().name("traced").trace_context(context)).await;
    client.call_tool("echo", json!({"key": "secret"})).await.unwrap();

    let meta = &server.params("tools/call")[0]["_meta"];
    assert_eq!((&meta["traceparent"], meta.get("tracestate")), (&json!("mcp.request"), None));
    let line = lines.values().into_iter().find(|line| line.contains("traced")).unwrap();
    assert!(
        line.contains("tools/call") && line.contains("echo") && !line.contains("secret"),
        "{line}"
    );
}

/// Callers hold thousands of `Call` futures and move each at least once.
#[test]
fn call_future_is_at_most_512_bytes() {
    assert!(size_of::<Call<CallToolResult>>() <= 512, "{}", size_of::<Call<CallToolResult>>());
}
