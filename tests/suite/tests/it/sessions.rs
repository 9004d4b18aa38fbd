//! Legacy sessions over Streamable HTTP.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::join_all;
use mcp_client::Client;
use serde_json::{Value, json};

use crate::helpers::*;
use crate::mock::{
    MockConfig, ResponseBuilder, ResponseRule, for_each_config, for_each_config_in_memory,
};

fn has_sessions(config: MockConfig) -> bool {
    config.is_streamable() && config.is_legacy()
}

#[tokio::test]
async fn concurrent_calls_on_an_expired_session_share_one_new_session() {
    for_each_config(has_sessions, async |server| {
        let expiry_count = Arc::new(AtomicUsize::new(0));
        let hook_count = Arc::clone(&expiry_count);
        let builder = Client::builder().on_session_expired(move |_| {
            hook_count.fetch_add(1, SeqCst);
        });
        let client = server.connect_with(builder).await;
        server.expire_sessions();
        // All five calls are sent before any is rejected, and one rejection arrives after the
        // others complete.
        server.on("tools/call", |reply| match reply.nth {
            1 => reply.wait_for_request("tools/call", 9).default_response(),
            _ => reply.wait_for_request("tools/call", 5).default_response(),
        });
        for result in join_all((0..5).map(|_| add_row(&client))).await {
            assert_eq!(result.unwrap(), "done");
        }
        assert_calls_succeed(&client).await;
        let handshakes = server.find_requests("initialize");
        assert_eq!((handshakes.len(), expiry_count.load(SeqCst)), (2, 1));
        assert_eq!(handshakes[1].header("mcp-session-id"), None);
        assert_eq!(server.count_requests("tools/call"), 11);
        assert_eq!(server.find_requests("tools/call")[10].header("mcp-session-id"), Some("s2"));
    })
    .await;
}

#[tokio::test]
async fn session_expiry_is_detected_in_each_error_format() {
    fn send_error(
        reply: ResponseBuilder,
        status: u16,
        code: i64,
        message: &str,
    ) -> ResponseBuilder {
        reply.status(status).error_with_id(Value::Null, json!({"code": code, "message": message}))
    }
    let rules: [ResponseRule; 7] = [
        |reply| send_error(reply, 400, -32000, "Bad Request: Server not initialized"),
        |reply| reply.status(400).error(-32000, "Server not initialized"),
        |reply| reply.status(404),
        |reply| send_error(reply, 404, -32001, "Session not found"),
        |reply| reply.status(404).error(-32600, "Not Found"),
        |reply| send_error(reply, 400, -32000, "Bad Request: No valid session ID provided"),
        |reply| reply.http_response(400, "text/plain", "Invalid or missing session ID"),
    ];
    for rule in rules {
        for_each_config(has_sessions, async |server| {
            let client = server.connect().await;
            server.once("tools/call", rule);
            assert_eq!(add_row(&client).await.unwrap(), "done");
            assert_eq!(server.count_requests("initialize"), 2);
        })
        .await;
    }
}

#[tokio::test]
async fn call_error_that_mentions_a_session_does_not_expire_the_session() {
    for_each_config(has_sessions, async |server| {
        let client = server.connect().await;
        server.once("tools/call", |reply| reply.status(400).error(-32602, "invalid session name"));
        assert_error_contains(add_row(&client).await, &["invalid session name"]);
        server.once("tools/call", |reply| reply.status(404).error(-32601, "Method not found"));
        assert_error_contains(add_row(&client).await, &["Method not found"]);
        assert_eq!(
            (server.count_requests("initialize"), server.count_requests("tools/call")),
            (1, 2)
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn reinitialization_is_bounded_when_every_session_expires() {
    for_each_config_in_memory(has_sessions, async |server| {
        server.on("tools/call", |reply| reply.status(404));
        assert_error_contains(add_row(&server.connect().await).await, &["session"]);
        assert!(
            server.count_requests("tools/call") <= 3 && server.count_requests("initialize") <= 3
        );
    })
    .await;
}

#[tokio::test]
async fn sessionless_server_receives_no_session_id_or_delete() {
    for_each_config(has_sessions, async |server| {
        server.on("*", ResponseBuilder::stateless_response);
        server
            .on("initialize", |reply| reply.initialize_result("2025-06-18", json!({"tools": {}})));
        let client = server.connect().await;
        assert_calls_succeed(&client).await;
        server.on("tools/call", |reply| reply.http_response(404, "text/plain", "gone"));
        assert_error_contains(add_row(&client).await, &["404"]);
        client.close().await.unwrap();
        assert!(
            server.request_log().iter().all(|request| request.header("mcp-session-id").is_none())
        );
        assert_eq!((server.count_requests("initialize"), server.count_requests("DELETE")), (1, 0));
    })
    .await;
}

#[tokio::test]
async fn session_id_is_read_only_from_the_initialize_response() {
    for_each_config(MockConfig::is_streamable, async |server| {
        server.on("server/discover", |reply| {
            reply.header("mcp-session-id", "s99").default_response()
        });
        let client = server.connect().await;
        assert_calls_succeed(&client).await;
        client.close().await.unwrap();
        assert!(
            server
                .request_log()
                .iter()
                .all(|request| request.header("mcp-session-id") != Some("s99"))
        );
        if server.config().modern {
            assert_eq!((server.count_requests("GET"), server.count_requests("DELETE")), (0, 0));
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn close_deletes_the_session_and_succeeds_on_any_response() {
    let rules: [ResponseRule; 5] = [
        ResponseBuilder::default_response,
        |reply| reply.status(405),
        |reply| reply.status(500),
        ResponseBuilder::hang,
        ResponseBuilder::disconnect,
    ];
    for rule in rules {
        for_each_config_in_memory(has_sessions, async |server| {
            server.on("DELETE", rule);
            let client = server.connect().await;
            tokio::time::timeout(secs(5), client.close()).await.unwrap().unwrap();
            let deletes = server.find_requests("DELETE");
            assert_eq!(deletes.len(), 1);
            assert_eq!(deletes[0].header("mcp-session-id"), Some("s1"));
            assert_eq!(deletes[0].header("mcp-protocol-version"), Some("2025-11-25"));
            add_row(&client).await.unwrap_err();
        })
        .await;
    }
}

#[tokio::test]
async fn dropping_a_client_deletes_its_session() {
    for_each_config(has_sessions, async |server| {
        drop(server.connect().await);
        assert_eq!(server.wait_for_request("DELETE", 1).await.header("mcp-session-id"), Some("s1"));
    })
    .await;
}

#[tokio::test]
async fn saved_session_is_resumed_without_initialize_or_replaced_if_expired() {
    for_each_config(has_sessions, async |server| {
        let first = server.connect().await;
        let saved = serde_json::to_string(&first.session().unwrap()).unwrap();
        first.detach().await.unwrap();
        let resume = || {
            Client::builder()
                .resume(serde_json::from_str::<mcp_client::SavedSession>(&saved).unwrap())
        };

        let second = server.connect_with(resume()).await;
        assert_calls_succeed(&second).await;
        assert_eq!((server.count_requests("initialize"), server.count_requests("DELETE")), (1, 0));
        assert_eq!(
            server.find_requests("tools/call")[0].header("mcp-protocol-version"),
            Some("2025-11-25")
        );

        server.expire_sessions();
        assert_calls_succeed(&server.connect_with(resume()).await).await;
        assert_eq!(server.count_requests("initialize"), 2);
    })
    .await;
}
