//! HTTP request headers.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use mcp_client::Client;
use mcp_core::http_client::HostTokens;
use mcp_http::Http;
use serde_json::json;

use crate::helpers::*;
use crate::mock::{MockConfig, MockServer, TransportKind, build_tool, for_each_config};

/// Sends a request with each HTTP method that the transport uses.
async fn send_all_http_methods(server: &MockServer, http: Http) {
    let client = Client::connect(server.connector_with(http)).await.unwrap();
    assert_calls_succeed(&client).await;
    if server.config().is_legacy() {
        server.wait_for_request("GET", 1).await;
    }
    client.close().await.unwrap();
}

fn list_http_requests(server: &MockServer) -> impl Iterator<Item = crate::mock::RecordedRequest> {
    server.request_log().into_iter().filter(|request| request.name != "disconnect")
}

#[tokio::test]
async fn every_request_has_user_agent_host_and_accept_headers() {
    for_each_config(MockConfig::is_http, async |server| {
        send_all_http_methods(&server, server.http()).await;
        for request in list_http_requests(&server) {
            assert!(request.header("user-agent").unwrap().starts_with("mcp-stack/"), "{request:?}");
            assert_eq!(request.header("host"), Some(&*server.address().to_string()));
            assert!(request.header("accept").unwrap().contains("text/event-stream"));
            if !request.body.is_empty() {
                assert!(request.header("accept").unwrap().contains("application/json"));
                assert_eq!(request.header("content-type"), Some("application/json"));
            }
        }
    })
    .await;
}

#[tokio::test]
async fn static_and_dynamic_headers_are_sent_with_every_http_method() {
    for_each_config(MockConfig::is_http, async |server| {
        let counter = Arc::new(AtomicUsize::new(0));
        let http = server.http().header("User-Agent", "mine").header("X-Team", "a").bearer("t1");
        let http = http.headers_with(move || {
            let number = counter.fetch_add(1, SeqCst);
            async move { Ok([("x-number", number.to_string())]) }
        });
        send_all_http_methods(&server, http).await;
        let mut numbers = std::collections::HashSet::new();
        for request in list_http_requests(&server) {
            assert_eq!(request.headers.get_all("user-agent").iter().collect::<Vec<_>>(), ["mine"]);
            assert_eq!(request.header("x-team"), Some("a"));
            assert_eq!(request.header("authorization"), Some("Bearer t1"));
            assert!(numbers.insert(request.header("x-number").unwrap().to_owned()));
        }
    })
    .await;
}

#[tokio::test]
async fn per_call_header_applies_only_to_that_call() {
    for_each_config(MockConfig::is_streamable, async |server| {
        let client = Client::connect(server.http().header("x-team", "a")).await.unwrap();
        client.call_tool("add_row", json!({})).header("x-team", "b").await.unwrap();
        add_row(&client).await.unwrap();
        let calls = server.find_requests("tools/call");
        assert_eq!(calls[0].headers.get_all("x-team").iter().collect::<Vec<_>>(), ["b"]);
        assert_eq!(calls[1].header("x-team"), Some("a"));
    })
    .await;
}

#[tokio::test]
async fn configured_headers_cannot_override_protocol_headers() {
    for_each_config(MockConfig::is_streamable, async |server| {
        let http = server.http().header("Accept", "application/json").header("Content-Length", "1");
        send_all_http_methods(&server, http).await;
        assert!(
            list_http_requests(&server)
                .all(|request| request.header("accept").unwrap().contains("event-stream"))
        );
    })
    .await;
}

#[tokio::test]
async fn invalid_header_is_rejected_before_connecting() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    let injected = Client::connect(server.http().header("x-key", "hidden\r\nx-evil: 1")).await;
    assert!(!assert_error_contains(injected, &["x-key"]).to_string().contains("hidden"));
    assert_error_contains(
        Client::connect(server.http().header("bad name", "1")).await,
        &["header"],
    );
    assert_eq!(server.connection_count(), 0);
}

#[tokio::test]
async fn header_values_are_trimmed() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    Client::connect(server.http().bearer("t1\r\n").header("x-key", " k1\n")).await.unwrap();
    assert_eq!(server.request_log()[0].header("authorization"), Some("Bearer t1"));
    assert_eq!(server.request_log()[0].header("x-key"), Some("k1"));
}

#[tokio::test]
async fn url_query_is_kept_and_userinfo_becomes_basic_auth() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    let url = format!(" http://ann:p%40ss@{}/größe/mcp?key=a%20b#part ", server.address());
    Client::connect(Http::new(url)).await.unwrap();
    assert_eq!(server.request_log()[0].target, "/gr%C3%B6%C3%9Fe/mcp?key=a%20b");
    assert_eq!(server.request_log()[0].header("authorization"), Some("Basic YW5uOnBAc3M="));
}

#[tokio::test]
async fn modern_requests_have_routing_headers_with_unsafe_values_in_base64() {
    for_each_config(MockConfig::is_streamable, async |server| {
        let client = server.connect().await;
        let names = [
            ("plain", "plain"),
            ("größe", "=?base64?Z3LDtsOfZQ==?="),
            (" padded ", "=?base64?IHBhZGRlZCA=?="),
            ("line1\nline2", "=?base64?bGluZTEKbGluZTI=?="),
            ("=?base64?literal?=", "=?base64?PT9iYXNlNjQ/bGl0ZXJhbD89?="),
        ];
        let modern = |value| server.config().modern.then_some(value);
        for (name, header) in names {
            client.call_tool(name, json!({})).await.unwrap();
            let call = server.find_requests("tools/call").pop().unwrap();
            assert_eq!(call.header("mcp-name"), modern(header));
            assert_eq!(call.header("mcp-method"), modern("tools/call"));
        }
        client.read_resource("file:///a").await.unwrap();
        assert_eq!(
            server.find_requests("resources/read")[0].header("mcp-name"),
            modern("file:///a")
        );
        client.list_prompts().await.unwrap();
        assert_eq!(server.find_requests("prompts/list")[0].header("mcp-name"), None);

        let probe = &server.find_requests("server/discover")[0];
        assert_eq!(probe.header("mcp-method"), Some("server/discover"));
        assert_eq!(probe.header("mcp-protocol-version"), Some("2026-07-28"));
    })
    .await;
}

#[tokio::test]
async fn x_mcp_header_arguments_are_mirrored_without_a_prior_list() {
    for is_listed in [true, false] {
        for_each_config(
            |config| config.is_streamable() && config.modern,
            async |server| {
                let build_tool_with_header = |name, kind| {
                    let mut tool = build_tool(name);
                    tool["inputSchema"]["properties"] =
                        json!({"r": {"type": kind, "x-mcp-header": "Region"}});
                    tool
                };
                let tools =
                    json!({"tools": [build_tool_with_header("query", "string"), build_tool_with_header("invalid", "object")]});
                server.on("tools/list", move |reply| reply.result(tools.clone()));
                server.on("tools/call", |reply| match reply.request.header("mcp-param-region") {
                    Some("=?base64?w5w=?=") => reply.default_response(),
                    _ => reply.status(400).error(-32020, "Header mismatch"),
                });
                let client = server.connect().await;
                if is_listed {
                    assert_eq!(list_tool_names(&client).await.unwrap(), ["query"]);
                }
                client.call_tool("query", json!({"r": "Ü"})).await.unwrap();
            },
        )
        .await;
    }
}

#[tokio::test]
async fn rejected_token_is_refreshed_once_and_the_request_is_retried() {
    for_each_config(MockConfig::is_http, async |server| {
        let refresh_count = Arc::new(AtomicUsize::new(0));
        let (read_count, write_count) = (Arc::clone(&refresh_count), Arc::clone(&refresh_count));
        let tokens = HostTokens::new(move || {
            ready(std::io::Result::Ok(format!("t{}", read_count.load(SeqCst))))
        })
        .on_unauthorized(move || {
            write_count.fetch_add(1, SeqCst);
            ready(std::io::Result::Ok(()))
        });
        server.on("*", |reply| match reply.request.header("authorization") {
            Some("Bearer t1") => reply.default_response(),
            _ => reply.status(401),
        });
        send_all_http_methods(&server, server.http().auth(tokens)).await;
        assert_eq!(refresh_count.load(SeqCst), 1);
        assert!(
            list_http_requests(&server)
                .skip(1)
                .all(|request| request.header("authorization") == Some("Bearer t1"))
        );
    })
    .await;
}
