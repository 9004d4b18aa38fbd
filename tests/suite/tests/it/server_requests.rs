//! Server-to-client requests.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use mcp_client::{Client, ClientBuilder, InputHandler};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::helpers::*;
use crate::mock::{
    MockConfig, ResponseBuilder, all_configs, for_each_config, for_each_config_in_memory,
};

fn build_elicitation_params() -> Value {
    json!({"message": "Name?", "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}}})
}

/// Sends an elicitation by the mechanism of the server's protocol version, and completes the call
/// after the client responds.
fn elicit_then_respond(reply: ResponseBuilder) -> ResponseBuilder {
    if reply.server.config().is_legacy() {
        reply
            .send_request(json!("q"), "elicitation/create", build_elicitation_params())
            .wait_for_request("response", 1)
            .default_response()
    } else if reply.request.params()["inputResponses"].is_null() {
        let requests =
            json!({"q": {"method": "elicitation/create", "params": build_elicitation_params()}});
        reply.result(json!({"resultType": "input_required", "inputRequests": requests}))
    } else {
        reply.default_response()
    }
}

fn build_client_with_delayed_input<F: Future<Output = ()> + Send + 'static>(
    wait: impl Fn() -> F + Send + Sync + 'static,
) -> ClientBuilder {
    Client::builder().input(InputHandler::new().form(move |_| {
        let wait = wait();
        async move {
            wait.await;
            Ok(serde_json::from_value(json!({"action": "accept", "content": {"name": "Ann"}}))
                .unwrap())
        }
    }))
}

#[tokio::test]
async fn notifications_and_ping_are_handled_during_initialize() {
    for_each_config(MockConfig::is_legacy, async |server| {
        server.on("initialize", |reply| {
            reply
                .create_session()
                .notify("notifications/message", json!({"level": "info", "data": "starting"}))
                .notify("notifications/unheard_of", Value::Null)
                .send_request(json!("p1"), "ping", json!({}))
                .wait_for_request("response", 1)
                .initialize_result("2025-11-25", json!({"tools": {}}))
        });
        assert_calls_succeed(&server.connect().await).await;
        let response = &server.find_requests("response")[0];
        assert_eq!(response.message, json!({"jsonrpc": "2.0", "id": "p1", "result": {}}));
        assert_eq!(response.header("mcp-session-id").is_some(), server.config().is_streamable());
    })
    .await;
}

#[tokio::test]
async fn ping_is_handled_with_no_call_in_flight() {
    for_each_config(MockConfig::is_legacy, async |server| {
        let _client = server.connect().await;
        for (nth, id) in
            [json!(0), json!("7"), json!(u64::MAX >> 1), json!(-1)].into_iter().enumerate()
        {
            server.push_message(json!({"jsonrpc": "2.0", "id": id, "method": "ping"})).await;
            assert_eq!(server.wait_for_request("response", nth + 1).await.id(), &id);
        }
    })
    .await;
}

#[tokio::test]
async fn server_request_with_the_id_of_a_pending_call_is_not_its_response() {
    for_each_config(MockConfig::is_legacy, async |server| {
        server.on("tools/call", |reply| {
            let id = reply.request.id().clone();
            reply
                .send_request(id, "ping", json!({}))
                .wait_for_request("response", 1)
                .default_response()
        });
        assert_eq!(add_row(&server.connect().await).await.unwrap(), "done");
    })
    .await;
}

#[tokio::test]
async fn unsupported_server_request_gets_an_error_response() {
    for method in ["roots/list", "sampling/createMessage", "elicitation/create", "made/up"] {
        for_each_config(MockConfig::is_legacy, async |server| {
            server.on("tools/call", move |reply| {
                reply
                    .send_request(json!(5), method, build_elicitation_params())
                    .wait_for_request("response", 1)
                    .default_response()
            });
            add_row(&server.connect().await).await.unwrap();
            assert!(server.find_requests("response")[0].message["error"]["code"].is_i64());
        })
        .await;
    }
}

#[tokio::test]
async fn slow_input_handler_does_not_block_other_calls() {
    for_each_config(all_configs, async |server| {
        let signals = Arc::new((tokio::sync::Notify::new(), tokio::sync::Notify::new()));
        let handler_signals = Arc::clone(&signals);
        let builder = build_client_with_delayed_input(move || {
            let signals = Arc::clone(&handler_signals);
            async move {
                signals.0.notify_one();
                signals.1.notified().await;
            }
        });
        server.on("tools/call", |reply| {
            if reply.request.params()["name"] == "add_row" {
                elicit_then_respond(reply)
            } else {
                reply.default_response()
            }
        });
        let client = server.connect_with(builder).await;
        let concurrent_calls = async {
            signals.0.notified().await;
            assert_calls_succeed(&client).await;
            signals.1.notify_one();
        };
        assert_eq!(tokio::join!(add_row(&client), concurrent_calls).0.unwrap(), "done");
        assert!(
            server.request_log().iter().any(|request| request.body.contains(r#""name":"Ann""#))
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn user_input_time_is_excluded_from_the_timeout() {
    for_each_config_in_memory(all_configs, async |server| {
        server.on("tools/call", elicit_then_respond);
        let client =
            server.connect_with(build_client_with_delayed_input(|| sleep(secs(300)))).await;
        assert_eq!(add_row(&client).await.unwrap(), "done");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn waiting_for_user_input_times_out() {
    for_each_config_in_memory(all_configs, async |server| {
        server.on("tools/call", |reply| elicit_then_respond(reply).hang());
        let client =
            server.connect_with(build_client_with_delayed_input(std::future::pending)).await;
        let _ = tokio::time::timeout(secs(2 * 3600), add_row(&client))
            .await
            .expect("the call did not end within 2 hours");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn concurrent_input_handlers_are_bounded() {
    for_each_config_in_memory(MockConfig::is_legacy, async |server| {
        let started_count = Arc::new(AtomicUsize::new(0));
        let handler_started = Arc::clone(&started_count);
        let builder = build_client_with_delayed_input(move || {
            handler_started.fetch_add(1, SeqCst);
            std::future::pending()
        });
        let client = server.connect_with(builder).await;
        for id in 0..1000 {
            server.push_message(json!({"jsonrpc": "2.0", "id": id, "method": "elicitation/create", "params": build_elicitation_params()})).await;
        }
        sleep(secs(1)).await;
        assert!((1..=256).contains(&started_count.load(SeqCst)), "{started_count:?}");
        assert_calls_succeed(&client).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn unhandled_server_requests_do_not_extend_the_timeout() {
    for_each_config_in_memory(MockConfig::is_legacy, async |server| {
        server.on("tools/call", |reply| {
            let send_elicitation = |reply: ResponseBuilder, id| {
                reply
                    .send_request(json!(id), "elicitation/create", build_elicitation_params())
                    .delay(secs(25))
            };
            (0..20).fold(reply, send_elicitation).hang()
        });
        let client = server.connect().await;
        let start = tokio::time::Instant::now();
        assert_error_contains(add_row(&client).await, &["timed out"]);
        assert_eq!(start.elapsed().as_secs(), 60);
    })
    .await;
}
