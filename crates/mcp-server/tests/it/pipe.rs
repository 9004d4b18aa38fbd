//! A server on a byte stream, as on stdio.

use std::sync::Arc;
use std::time::Duration;

use mcp_server::Server;
use mcp_tools::Tool;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, duplex};
use tokio::time::sleep;

use crate::support::*;

const META: &str = r#""_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"extensions":{"io.modelcontextprotocol/tasks":{}}}}"#;

/// Serves `input` until EOF and returns the messages that the server wrote.
async fn serve_input(server: Server, input: &str) -> Vec<Value> {
    let (mut output, writer) = duplex(1 << 20);
    let input = std::io::Cursor::new(input.replace("META", META));
    let result = mcp_stdio::serve_pipe(server, input, writer).await;
    let mut text = String::new();
    output.read_to_string(&mut text).await.unwrap();
    assert_eq!(result.is_err(), text.contains("input ended"), "{result:?}");
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn invalid_json_gets_a_parse_error_and_reading_continues() {
    let input = "warming cache...\n\n{\"id\":1,\"method\":\"ping\",\"params\":{\"a\":}}\n\u{feff}{\"id\":2,\"method\":\"ping\"}\r\n";
    let messages = serve_input(create_server(), input).await;
    let codes: Vec<_> = messages.iter().map(|reply| reply["error"]["code"].as_i64()).collect();
    assert_eq!(codes, [Some(-32700), Some(-32700), None]);
    assert_eq!(messages[2], json!({ "jsonrpc": "2.0", "id": 2, "result": {} }));
}

#[tokio::test]
async fn client_can_mix_legacy_and_modern_requests() {
    let input = r#"{"id":0,"method":"no/such/thing"}
        {"id":1,"method":"server/discover","params":{META}}
        {"id":2,"method":"initialize","params":{"protocolVersion":"2025-03-26"}}
        {"id":3,"method":"tools/list"}
        {"id":4,"method":"tools\/list","params":{META}}
        [{"id":5,"method":"ping"},{"id":6,"method":"tools/call","params":{"name":"a"}}]
    "#;
    let messages = serve_input(create_server().tool(constant_tool("a")), input).await;
    assert_eq!(messages[0]["error"]["code"], -32601);
    assert_eq!(messages[1]["result"]["supportedVersions"].as_array().unwrap().len(), 5);
    assert_eq!(messages[2]["result"]["protocolVersion"], "2025-03-26");
    assert_eq!(messages[3]["result"].as_object().unwrap().keys().collect::<Vec<_>>(), ["tools"]);
    assert_eq!(messages[4]["result"]["resultType"], "complete");
    assert_eq!(get_text(&messages[5][1]["result"]), "a");
}

#[tokio::test]
async fn request_id_is_echoed_unchanged() {
    let ids = [json!(7), json!("7"), json!(""), json!(-1), json!(u64::MAX), json!(7.5)];
    let input = ids.each_ref().map(|id| format!("{}\n", json!({ "id": id, "method": "ping" })));
    let messages = serve_input(create_server(), &input.concat()).await;
    assert_eq!(messages.iter().map(|reply| reply["id"].clone()).collect::<Vec<_>>(), ids);
}

#[tokio::test(start_paused = true)]
async fn serving_stops_at_eof_with_a_pending_call_task_and_subscription() {
    let call_counter = Arc::new(());
    let input = r#"{"id":1,"method":"tools/call","params":{"name":"pending"}}
        {"id":2,"method":"tools/call","params":{"name":"pending",META}}
        {"id":3,"method":"subscriptions/listen","params":{"notifications":{},META}}
    "#;
    let serve_future = serve_input(create_server().tool(pending_tool(&call_counter).task()), input);
    let messages = tokio::time::timeout(Duration::from_secs(5), serve_future).await.unwrap();
    assert_eq!(messages[0]["result"]["status"], "working");
    assert_eq!([&messages[2]["id"], &messages[2]["error"]["code"]], [1, -32603]);
    assert_eq!(Arc::strong_count(&call_counter), 2, "only the task is left");
}

#[tokio::test(start_paused = true)]
async fn slow_reader_receives_every_response_after_eof() {
    let tool = Tool::new("large", "", async || {
        sleep(Duration::from_millis(10)).await;
        Ok("x".repeat(100_000))
    });
    let format_call = |id| {
        format!("{}\n", json!({ "id": id, "method": "tools/call", "params": { "name": "large" } }))
    };
    let input = std::io::Cursor::new((0..20).map(format_call).collect::<String>());
    let (output, writer) = duplex(1 << 10);
    let serving = tokio::spawn(mcp_stdio::serve_pipe(create_server().tool(tool), input, writer));
    let (mut lines, mut result_count) = (BufReader::new(output).lines(), 0);
    while let Some(line) = lines.next_line().await.unwrap() {
        result_count += usize::from(line.len() > 100_000);
        sleep(Duration::from_secs(60)).await;
    }
    assert_eq!(result_count, 20);
    serving.await.unwrap().unwrap();
}

#[tokio::test]
async fn client_on_a_byte_stream_is_not_exempt_from_scopes() {
    let server = create_server().tool(constant_tool("a").scopes(["admin"]));
    let messages =
        serve_input(server, r#"{"id":1,"method":"tools/call","params":{"name":"a"}}"#).await;
    assert_eq!(messages[0]["error"]["code"], mcp_core::RpcError::INSUFFICIENT_SCOPE);
}
