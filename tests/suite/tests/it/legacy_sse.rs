//! The HTTP+SSE transport, and its detection as a fallback from Streamable HTTP.

use mcp_client::{Client, Outcome};
use mcp_sse::detect;
use serde_json::json;

use crate::helpers::*;
use crate::mock::{
    MockConfig, MockServer, ResponseBuilder, ResponseRule, TransportKind, for_each_config,
};

async fn start_sse_server() -> MockServer {
    MockServer::start(MockConfig::legacy(TransportKind::LegacySse)).await
}

/// Rejects a POST to the stream's URL with `rule`, as real HTTP+SSE servers do.
fn reject_posts(server: &MockServer, rule: ResponseRule) {
    server.on("*", move |reply| {
        match reply.request.name != "GET" && reply.request.target == "/team/sse" {
            true => rule(reply),
            false => reply.default_response(),
        }
    });
}

fn set_endpoint_event(server: &MockServer, endpoint: String) {
    server.on("GET", move |reply| {
        reply
            .raw(format!(": hi\n\nevent: ping\ndata: 1\n\nevent: endpoint\ndata: {endpoint}\n\n"))
            .keep_open()
    });
}

#[tokio::test]
async fn endpoint_is_resolved_relative_to_the_stream_url() {
    let server = start_sse_server().await;
    let absolute = format!("http://{}/a?s=1", server.address());
    let endpoints = [
        ("msg?s=1", "/team/msg?s=1"),
        ("/messages/?session_id=a%2Fb", "/messages/?session_id=a%2Fb"),
        ("?s=1", "/team/sse?s=1"),
        ("../up ", "/up"),
        (&absolute, "/a?s=1"),
    ];
    for (endpoint, target) in endpoints {
        set_endpoint_event(&server, endpoint.to_owned());
        assert_calls_succeed(&server.connect().await).await;
        assert_eq!(server.find_requests("tools/call").pop().unwrap().target, target);
    }
    assert_eq!(
        server.count_requests("server/discover"),
        0,
        "HTTP+SSE supports only legacy versions"
    );
}

#[tokio::test]
async fn endpoint_is_resolved_relative_to_the_redirect_target() {
    let server = start_sse_server().await;
    server.once("GET", |reply| reply.status(307).header("location", "/team/sse/"));
    assert_calls_succeed(&server.connect().await).await;
    assert_eq!(server.find_requests("tools/call")[0].target, "/team/sse/msg?s=2");
}

#[tokio::test]
async fn cross_origin_endpoint_is_rejected() {
    let (server, other) = (start_sse_server().await, start_sse_server().await);
    for endpoint in [other.url(), format!("//{}/msg", other.address())] {
        set_endpoint_event(&server, endpoint);
        assert_error_contains(server.try_connect().await, &["origin"]);
    }
    assert_eq!(other.connection_count(), 0);
}

#[tokio::test]
async fn stream_without_an_endpoint_event_is_an_error() {
    let server = start_sse_server().await;
    server.on("GET", ResponseBuilder::start_event_stream);
    assert_error_contains(server.try_connect().await, &["endpoint"]);
    server.on("GET", |reply| reply.http_response(200, "text/html", "<title>Docs</title>"));
    assert_error_contains(server.try_connect().await, &["text/html"]);
}

#[tokio::test]
async fn each_new_stream_starts_a_new_session() {
    let server = start_sse_server().await;
    let client = server.connect().await;
    server.once("tools/call", ResponseBuilder::disconnect);
    assert_eq!(add_row(&client).await.unwrap_err().outcome(), Outcome::Unknown);
    assert_calls_succeed(&client).await;
    let targets: Vec<_> =
        server.find_requests("initialize").into_iter().map(|request| request.target).collect();
    assert_eq!(targets, ["/team/msg?s=1", "/team/msg?s=2"]);
    assert_eq!(server.find_requests("tools/call")[1].target, "/team/msg?s=2");
}

#[tokio::test]
async fn session_that_expires_while_its_stream_is_open_is_replaced() {
    let server = start_sse_server().await;
    let client = server.connect().await;
    server.once("tools/call", |reply| {
        reply.http_response(404, "text/plain", "Could not find session")
    });
    assert_eq!(add_row(&client).await.unwrap(), "done");
    assert_eq!((server.count_requests("GET"), server.count_requests("initialize")), (2, 2));
}

#[tokio::test]
async fn response_in_the_post_body_is_accepted() {
    let server = start_sse_server().await;
    server.on("tools/call", |reply| reply.status(200).default_response());
    assert_calls_succeed(&server.connect().await).await;
}

#[tokio::test]
async fn pending_post_does_not_block_other_requests() {
    let server = start_sse_server().await;
    let client = server.connect().await;
    server.once("tools/call", |reply| reply.status(202).hang());
    let other = async {
        server.wait_for_request("tools/call", 1).await;
        assert_calls_succeed(&client).await;
        let id = server.find_requests("tools/call")[0].id().clone();
        server
            .push_message(json!({"jsonrpc": "2.0", "id": id, "result": crate::mock::build_text_result("late")}))
            .await;
    };
    assert_eq!(tokio::join!(add_row(&client), other).0.unwrap(), "late");
}

#[tokio::test]
async fn detect_connects_to_either_transport_with_the_configured_headers() {
    for_each_config(MockConfig::is_http, async |server| {
        reject_posts(&server, |reply| reply.status(405));
        let client = Client::connect(detect(server.http().header("x-team", "a"))).await.unwrap();
        assert_calls_succeed(&client).await;
        assert!(server.request_log().iter().all(|request| request.header("x-team") == Some("a")));
        assert_calls_succeed(&Client::connect(detect(server.url())).await.unwrap()).await;
    })
    .await;
}

#[tokio::test]
async fn detect_falls_back_to_sse_on_legacy_server_responses() {
    let rules: [ResponseRule; 5] = [
        |reply| reply.http_response(400, "text/plain", "session_id is required"),
        |reply| reply.status(400).error(-32602, "Missing sessionId"),
        |reply| reply.http_response(404, "text/html", "Cannot POST /team/sse"),
        |reply| reply.status(405),
        // Some servers open the stream for any HTTP method.
        |reply| {
            reply.status(200).start_event_stream().raw("event: endpoint\ndata: msg?s=0\n\n").hang()
        },
    ];
    for rule in rules {
        let server = start_sse_server().await;
        reject_posts(&server, rule);
        assert_calls_succeed(&Client::connect(detect(server.url())).await.unwrap()).await;
    }
}

#[tokio::test]
async fn streamable_http_error_is_reported_first_when_both_transports_fail() {
    let server = start_sse_server().await;
    server
        .on("*", |reply| reply.http_response(400, "text/plain", "tenant missing"))
        .on("GET", |reply| reply.status(405));
    let message = assert_error_contains(
        Client::connect(detect(server.url())).await,
        &["tenant missing", "405"],
    )
    .to_string();
    assert!(message.find("tenant missing") < message.find("405"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn idle_sse_stream_does_not_hide_the_streamable_http_error() {
    let server = MockServer::start(MockConfig::legacy(TransportKind::LegacySse).in_memory()).await;
    server
        .on("*", |reply| reply.http_response(400, "text/plain", "tenant missing"))
        .on("GET", |reply| reply.start_event_stream().hang());
    assert_error_contains(Client::connect(detect(server.http())).await, &["tenant missing"]);
}

#[tokio::test(start_paused = true)]
async fn other_errors_do_not_fall_back_to_sse() {
    let rules: [ResponseRule; 5] = [
        |reply| reply.status(401),
        |reply| reply.status(403),
        |reply| reply.status(500),
        |reply| reply.status(400).error(-32020, "Header mismatch"),
        |reply| reply.status(400).error(-32022, "Unsupported protocol version"),
    ];
    for rule in rules {
        let server = MockServer::start(MockConfig::modern(TransportKind::Json).in_memory()).await;
        server.on("*", rule);
        Client::connect(detect(server.http())).await.unwrap_err();
        assert_eq!(server.count_requests("GET"), 0);
    }
}

#[tokio::test]
async fn stream_that_closes_during_startup_is_reconnected() {
    let cases: [(&str, ResponseRule); 6] = [
        ("GET", |reply| reply.raw("event: endpoint\ndata: msg?s=1\n\n")),
        ("initialize", ResponseBuilder::disconnect),
        ("initialize", |reply| reply.status(404)),
        ("initialize", |reply| reply.default_response().disconnect()),
        ("notifications/initialized", ResponseBuilder::disconnect),
        ("tools/list", ResponseBuilder::disconnect),
    ];
    for (trigger, rule) in cases {
        for uses_detection in [false, true] {
            let server = start_sse_server().await;
            server.on("*", move |reply| match reply.request.target.as_str() {
                "/team/sse" if reply.request.name != "GET" => reply.status(405),
                "/team/sse" | "/team/msg?s=1"
                    if reply.request.name == trigger && reply.server.count_requests("GET") == 1 =>
                {
                    rule(reply)
                }
                _ => reply.default_response(),
            });
            let client = match uses_detection {
                true => Client::connect(detect(server.url())).await.unwrap(),
                false => server.connect().await,
            };
            assert_calls_succeed(&client).await;
            assert_eq!(server.find_requests("tools/call")[0].target, "/team/msg?s=2", "{trigger}");
        }
    }
}

#[tokio::test]
async fn detected_sse_server_can_send_requests() {
    let server = start_sse_server().await;
    reject_posts(&server, |reply| reply.status(405));
    let _client = Client::connect(detect(server.url())).await.unwrap();
    server.push_message(json!({"jsonrpc": "2.0", "id": "p", "method": "ping"})).await;
    assert_eq!(server.wait_for_request("response", 1).await.id(), "p");
}
