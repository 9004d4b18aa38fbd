//! Cookies that a server or its load balancer sets.

use mcp_client::Client;

use crate::helpers::*;
use crate::mock::{MockConfig, MockServer, TransportKind, for_each_config};

fn get_last_cookie(server: &MockServer) -> Option<String> {
    server.find_requests("tools/call").last().unwrap().header("cookie").map(str::to_owned)
}

#[tokio::test]
async fn handshake_cookies_are_sent_with_every_later_request() {
    for_each_config(MockConfig::is_http, async |server| {
        let first_request = match server.config() {
            config if config.modern => "server/discover",
            config if config.is_streamable() => "initialize",
            _ => "GET",
        };
        server.on(first_request, |reply| {
            reply
                .header("set-cookie", "route=r1; Path=/; HttpOnly")
                .header("set-cookie", "other=1; Path=/other")
                .header("set-cookie", "zone=z=2")
                .default_response()
        });
        let client = server.connect().await;
        assert_calls_succeed(&client).await;
        client.close().await.unwrap();
        let log = server.request_log();
        let later = log.iter().skip_while(|request| request.name != first_request).skip(1);
        for request in later.filter(|request| request.name != "disconnect") {
            assert_eq!(request.header("cookie"), Some("route=r1; zone=z=2"), "{}", request.name);
        }
    })
    .await;
}

#[tokio::test]
async fn cookies_are_replaced_expired_and_merged_with_a_configured_header() {
    let server = MockServer::start(MockConfig::legacy(TransportKind::Json)).await;
    let client = Client::connect(server.http().header("Cookie", "own=1")).await.unwrap();
    for (set_cookie, expected) in [
        ("a=1", "own=1; a=1"),
        ("a=2; Max-Age=600; Expires=Thu, 01 Jan 1970 00:00:00 GMT", "own=1; a=2"),
        ("own=2", "own=1; a=2"),
        ("a=; Max-Age=0", "own=1"),
        ("b=1; Expires=Thu, 01-Jan-1970 00:00:01 GMT", "own=1"),
        ("invalid", "own=1"),
    ] {
        server.once("tools/call", move |reply| {
            reply.header("set-cookie", set_cookie).default_response()
        });
        add_row(&client).await.unwrap();
        add_row(&client).await.unwrap();
        assert_eq!(get_last_cookie(&server).as_deref(), Some(expected), "{set_cookie}");
    }
}

#[tokio::test]
async fn cookie_of_one_user_is_not_sent_for_another() {
    for_each_config(MockConfig::is_http, async |server| {
        let http = server.connector();
        let client = Client::connect(http.clone()).await.unwrap();
        server.on("tools/call", |reply| reply.header("set-cookie", "user=a").default_response());
        client.call_tool("add_row", ()).header("authorization", "Bearer a").await.unwrap();
        add_row(&client).await.unwrap();
        assert_eq!(get_last_cookie(&server), None);
        add_row(&Client::connect(http).await.unwrap()).await.unwrap();
        assert_eq!(get_last_cookie(&server), None);
    })
    .await;
}

#[tokio::test]
async fn resumed_session_sends_the_cookies_of_its_handshake() {
    let server = MockServer::start(MockConfig::legacy(TransportKind::Json)).await;
    server.on("initialize", |reply| reply.header("set-cookie", "route=r1").default_response());
    let first = Client::connect(mcp_sse::detect(server.http())).await.unwrap();
    let stored = serde_json::to_string(&first.detach().await.unwrap()).unwrap();
    let saved: mcp_client::SavedSession = serde_json::from_str(&stored).unwrap();
    add_row(&server.connect_with(Client::builder().resume(saved)).await).await.unwrap();
    assert_eq!(get_last_cookie(&server).as_deref(), Some("route=r1"));
    assert_eq!(server.count_requests("initialize"), 1);
}
