//! Tool search and previews through the gateway.

use std::sync::{Arc, Mutex};

use mcp_client::Client;
use mcp_core::__private::lock;
use mcp_core::types::CallToolResult;
use mcp_core::{Caller, Handler, Identity, Invocation, Json, Next, Request, RequestId, RpcError};
use mcp_host::{Config, Gateway, Host, ServerConfig};
use mcp_http::{Http, HttpService};
use mcp_server::Server;
use mcp_tools::{Tool, ToolSearch};
use serde_json::{Value, json};

use crate::gateway::{ERAS, client_builder};
use crate::support::*;

fn create_gateway() -> Gateway {
    let schema = json!({
        "type": "object",
        "properties": {"region": {"type": "string", "x-mcp-header": "Region"}},
        "required": ["region"],
    });
    let log = format!("{}needle\n{0}", "filler line\n".repeat(5000));
    let fetch_log = Tool::new("fetch_log", "", move || std::future::ready(Ok(json!({"log": log}))));
    let server = Server::new("files", "1.0")
        .tool(constant_tool("read_file", "content").edit(|tool| tool.input_schema = schema.into()))
        .tool(constant_tool("secret_file", "secret"))
        .tool(constant_tool("denied_file", "denied"))
        .tool(
            constant_tool("app_file", "app")
                .edit(|tool| tool.meta = Some(json!({"ui": {"visibility": ["app"]}}).into())),
        )
        .tool(fetch_log);
    let config = Config::from_iter([
        ServerConfig::connect("files", server).deny_tools(["denied_*"]),
        child_server("child", &["--legacy"]),
    ]);
    let gateway = Host::builder()
        .gateway(config)
        .tool_search(ToolSearch::above(0))
        .max_inline_result_size(2000);
    gateway.server(|server| {
        let server =
            server.page_size(3).tool(constant_tool("admin_file", "admin").scopes(["admin"]));
        server.filter_tools(|tool, _| !tool.name().contains("secret"))
    })
}

async fn call_inner(
    client: &Client,
    name: &str,
    arguments: Value,
) -> Result<CallToolResult, String> {
    let arguments = Json::from(json!({"name": name, "arguments": arguments}));
    client.call_tool("call_tool", arguments).await.map_err(|error| error.to_string())
}

#[tokio::test]
async fn search_and_call_tool_respect_filters_and_scopes() {
    let url = serve_http(HttpService::new(create_gateway())).await;
    for era in ERAS {
        let builder = client_builder(era).input(elicitation_handler("ada", |_| async {}));
        let client = builder.connect(Http::new(&url)).await.unwrap();
        let tools = client.list_tools().await.unwrap();
        let names: Vec<_> = tools.iter().map(|tool| &*tool.name).collect();
        assert_eq!(names, ["files__app_file", "search_tools", "call_tool", "read_result"]);
        let hits =
            assert_call_succeeds(&client, "search_tools", json!({"query": "read a file"}).into())
                .await;
        assert!(hits.starts_with(r#"{"tools":[{"name":"files__read_file""#), "{hits}");
        for hidden in ["secret", "denied", "app"] {
            assert!(
                !hits.contains(hidden) && !tools[1].description.as_ref().unwrap().contains(hidden)
            );
            for arguments in [json!({}), json!(1)] {
                let error = call_inner(&client, &format!("files__{hidden}_file"), arguments)
                    .await
                    .unwrap_err();
                assert!(
                    error.contains("There is no tool named") && !error.contains("inputSchema"),
                    "{error}"
                );
            }
        }
        assert!(call_inner(&client, "admin_file", json!({})).await.is_err());

        let read = call_inner(&client, "files__read_file", json!({"region": "eu"})).await.unwrap();
        assert_eq!(read.text(), "content");
        let invalid = call_inner(&client, "files__read_file", json!([])).await.unwrap();
        assert!(
            invalid.is_error() && invalid.text().contains(r#""required":["region"]"#),
            "{invalid:?}"
        );
        let elicited = call_inner(&client, "child__ask", json!({"text": "q"})).await.unwrap();
        assert_eq!(elicited.text(), "ada:q ada:q?");
        assert_eq!(
            assert_call_succeeds(&client, "child__echo", text_arguments("direct")).await,
            "direct"
        );
    }
}

async fn call_as(
    gateway: &Gateway,
    subject: &str,
    name: &str,
    arguments: Value,
) -> Result<CallToolResult, RpcError> {
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let params = Json::from(json!({"name": name, "arguments": arguments, "_meta": meta}));
    let id = RequestId::from(1);
    let request = Request::new(id.clone(), "tools/call", params.into());
    let caller = Caller::new().with_identity(Identity::new(subject));
    let mut messages = gateway.call(request, caller).into_response_stream(id);
    match futures_util::StreamExt::next(&mut messages).await {
        Some(mcp_core::Message::Response(response)) => Ok(response.outcome?.decode().unwrap()),
        other => panic!("expected a response, received {other:?}"),
    }
}

#[tokio::test]
async fn large_result_is_readable_only_by_its_principal() {
    let called_names = Arc::new(Mutex::new(Vec::new()));
    let names = called_names.clone();
    let gateway = create_gateway().server(|server| {
        server.layer(move |call: Invocation, next: Next| {
            lock(&names).extend(call.name());
            next.run(call)
        })
    });
    let result =
        call_as(&gateway, "ada", "call_tool", json!({"name": "files__fetch_log"})).await.unwrap();
    let preview = result.text();
    assert!(preview.len() <= 2000 && result.structured_content.is_none(), "{preview}");
    let id = preview.split_once("result_id: ").unwrap().1.split(' ').next().unwrap();
    let read_as = async |subject| {
        call_as(&gateway, subject, "read_result", json!({"result_id": id, "pattern": "needle"}))
            .await
            .unwrap()
    };
    assert!(read_as("ada").await.text().contains("needle"));
    assert!(read_as("bob").await.text().starts_with("No result has the id"));
    assert_eq!(*lock(&called_names), ["files__fetch_log"]);
}
