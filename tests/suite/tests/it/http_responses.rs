//! Handling of HTTP responses to a POST.

use std::assert_matches;

use mcp_client::{Client, ClientError, Outcome};
use serde_json::{Value, json};

use crate::helpers::*;
use crate::mock::{
    MockConfig, MockServer, ResponseBuilder, ResponseRule, TransportKind, build_text_result,
    for_each_config,
};

/// Connects to a server that responds to `notifications/initialized` with `rule`, makes calls, and
/// returns the errors passed to `on_error`. A rejected notification does not fail the connection,
/// so these errors are the only evidence of it.
async fn connect_and_collect_errors(server: &MockServer, rule: ResponseRule) -> Vec<ClientError> {
    server.on("notifications/initialized", rule);
    let (sender, receiver) = std::sync::mpsc::channel();
    let builder = Client::builder().on_error(move |error| drop(sender.send(error)));
    assert_calls_succeed(&server.connect_with(builder).await).await;
    receiver.try_iter().collect()
}

#[tokio::test]
async fn any_success_acknowledges_a_notification() {
    let acknowledgements: [ResponseRule; 7] = [
        |reply| reply.socket("HTTP/1.1 204 No Content\r\n\r\n"),
        |reply| reply.socket("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n"),
        |reply| reply.http_response(200, "application/json", "null"),
        |reply| {
            reply.http_response(
                200,
                "application/json",
                r#"{"jsonrpc":"2.0","id":null,"result":{}}"#,
            )
        },
        |reply| reply.http_response(202, "text/plain", "Accepted"),
        |reply| reply.status(201),
        |reply| reply.status(200).start_event_stream().hang(),
    ];
    for acknowledge in acknowledgements {
        for_each_config(
            |config| config.is_http() && config.is_legacy(),
            async |server| {
                let errors = connect_and_collect_errors(&server, acknowledge).await;
                assert!(errors.is_empty(), "{errors:?}");

                // Without an acknowledgement, the first request is delayed by a 4-second timeout.
                let [notified_at, listed_at] = ["notifications/initialized", "tools/list"]
                    .map(|name| server.find_requests(name)[0].received_at);
                let delay = listed_at - notified_at;
                assert!(delay < millis(3500), "`tools/list` was delayed by {delay:?}");
            },
        )
        .await;
    }
}

#[tokio::test]
async fn acknowledgement_with_an_unknown_encoding_is_not_an_error() {
    for_each_config(
        |config| config.is_http() && config.is_legacy(),
        async |server| {
            let errors = connect_and_collect_errors(&server, |reply| {
                reply.status(202).header("content-encoding", "rot13").raw("Npprcgrq")
            })
            .await;
            assert!(errors.is_empty(), "{errors:?}");
        },
    )
    .await;
}

#[tokio::test]
async fn rejected_notification_is_reported_to_on_error() {
    for_each_config(
        |config| config.is_streamable() && config.is_legacy(),
        async |server| {
            let errors = connect_and_collect_errors(&server, |reply| reply.status(500)).await;
            assert_matches!(&errors[..], [error] if error.to_string().contains("500"));
        },
    )
    .await;
}

#[tokio::test]
async fn http_error_reports_the_status_and_a_sanitized_excerpt() {
    for_each_config(MockConfig::is_http, async |server| {
        let client = server.connect().await;
        server.once("tools/call", |reply| {
            reply.http_response(
                502,
                "text/html",
                format!("<h1>Bad gateway</h1>{}", "é\x1b[2J".repeat(50_000)),
            )
        });
        let error =
            assert_error_contains(add_row(&client).await, &["127.0.0.1", "502", "Bad gateway"]);
        assert!(error.to_string().len() < 1000 && !error.to_string().contains('\x1b'));
        assert_eq!(error.outcome(), Outcome::Unknown);
        assert_calls_succeed(&client).await;
    })
    .await;
}

#[tokio::test]
async fn unterminated_error_body_still_fails_the_call() {
    let rules: [ResponseRule; 2] = [
        |reply| reply.http_response(500, "text/plain", "internal failure").hang(),
        |reply| {
            reply
                .http_response(500, "text/plain", "internal failure")
                .send_repeatedly(vec![b' '; 65_536])
        },
    ];
    for rule in rules {
        for_each_config(MockConfig::is_http, async |server| {
            server.on("tools/call", rule);
            assert_error_contains(
                add_row(&server.connect().await).await,
                &["500", "internal failure"],
            );
        })
        .await;
    }
}

#[tokio::test]
async fn error_with_another_id_fails_the_call_of_its_post() {
    for id in [json!("zzz"), Value::Null, json!(987_654)] {
        for status in [None, Some(400), Some(500)] {
            for_each_config(MockConfig::is_streamable, async |server| {
                let id = id.clone();
                server.on("tools/call", move |reply| {
                    let error = json!({"code": -32050, "message": "tenant missing", "data": [1]});
                    status
                        .into_iter()
                        .fold(reply, ResponseBuilder::status)
                        .error_with_id(id.clone(), error)
                });
                let error = assert_error_contains(
                    add_row(&server.connect().await).await,
                    &["tenant missing"],
                );
                assert_eq!(error.rpc_error().unwrap().code, -32050);
                assert!(
                    status.is_none_or(|status| error.to_string().contains(&status.to_string()))
                );
            })
            .await;
        }
    }
}

#[tokio::test]
async fn http_success_without_a_response_fails_immediately() {
    let cases: [(ResponseRule, &str); 8] = [
        (|reply| reply.http_response(200, "text/html", "<title>Sign in</title>"), "Sign in"),
        (|reply| reply.http_response(200, "application/json", r#"{"status":"fine"}"#), "fine"),
        (
            |reply| reply.http_response(200, "application/json", r#"{"jsonrpc":"2.0","id":"#),
            "jsonrpc",
        ),
        (|reply| reply.http_response(200, "application/json", "[]"), "[]"),
        (|reply| reply.status(200), "200"),
        (|reply| reply.status(202), "202"),
        (|reply| reply.socket("HTTP/1.1 204 No Content\r\n\r\n"), "204"),
        (
            |reply| {
                reply.send(
                    json!({"jsonrpc": "2.0", "id": 987_654, "result": build_text_result("x")}),
                )
            },
            "",
        ),
    ];
    for (rule, expected) in cases {
        for_each_config(MockConfig::is_streamable, async |server| {
            let client = server.on("GET", |reply| reply.status(405)).connect().await;
            server.once("tools/call", rule);
            assert_eq!(
                assert_error_contains(add_row(&client).await, &[expected]).outcome(),
                Outcome::Unknown
            );
            assert_calls_succeed(&client).await;
        })
        .await;
    }
}

#[tokio::test]
async fn response_is_parsed_regardless_of_content_type() {
    let content_types = [
        "Application/JSON; charset=UTF-8",
        "application/json-rpc",
        "text/plain",
        "TEXT/EVENT-STREAM;charset=utf-8",
        "",
    ];
    for content_type in content_types {
        for frame in ["{}", "\u{feff}\r\n {}\n", "event: message\ndata: {}\n\n"] {
            for_each_config(
                |config| config.transport == TransportKind::Json,
                async |server| {
                    server.on("tools/call", move |reply| {
                        let body =
                            frame.replace("{}", &reply.encode_response(build_text_result("read")));
                        reply.http_response(200, content_type, body)
                    });
                    assert_eq!(add_row(&server.connect().await).await.unwrap(), "read");
                },
            )
            .await;
        }
    }
}

#[tokio::test]
async fn http_1_0_and_nonstandard_response_heads_are_parsed() {
    let heads = [
        "HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n",
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200\r\n\r\n",
        "HTTP/1.1 200 OK\nConnection: close\nX-Odd : a\n b\n\n",
    ];
    for head in heads {
        for_each_config(MockConfig::is_streamable, async |server| {
            server.on("tools/call", move |reply| {
                let body = reply.encode_response(build_text_result("read"));
                reply.socket(head).flush().socket(body).disconnect()
            });
            let client = server.connect().await;
            assert_eq!(add_row(&client).await.unwrap(), "read");
            assert_eq!(add_row(&client).await.unwrap(), "read");
        })
        .await;
    }
}

#[tokio::test]
async fn non_mcp_endpoint_errors_name_the_cause() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    server
        .on("*", |reply| reply.http_response(200, "text/html", "<title>Welcome to nginx</title>"));
    assert_error_contains(
        server.try_connect().await,
        &["127.0.0.1", "text/html", "Welcome to nginx"],
    );
    server.on("*", |reply| reply.socket("SSH-2.0-OpenSSH\r\n").disconnect());
    assert_error_contains(server.try_connect().await, &["127.0.0.1", "HTTP"]);

    // Bind without listening, so that the port is reserved and connections to it are refused.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let connecting = Client::connect(mcp_http::Http::new(format!("http://{address}/mcp")));
    assert_eq!(
        assert_error_contains(connecting.await, &[&address, "refused"]).outcome(),
        Outcome::NotRun
    );

    for url in ["localhost:8000/mcp", "ws://localhost/mcp", "http://", ""] {
        assert_error_contains(Client::connect(mcp_http::Http::new(url)).await, &["URL"]);
    }
}

#[tokio::test]
async fn response_on_the_get_stream_after_a_202_is_matched() {
    for_each_config(
        |config| config.is_streamable() && config.is_legacy(),
        async |server| {
            server.on("tools/call", |reply| reply.status(202));
            let client = server.connect().await;
            let send_response = async {
                let id = server.wait_for_request("tools/call", 1).await.id().clone();
                server
                    .push_message(
                        json!({"jsonrpc": "2.0", "id": id, "result": build_text_result("found")}),
                    )
                    .await;
            };
            assert_eq!(tokio::join!(add_row(&client), send_response).0.unwrap(), "found");
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn rejected_or_unacknowledged_notification_does_not_block_calls() {
    let rules: [ResponseRule; 5] = [
        |reply| reply.error(-32601, "Method not found"),
        |reply| reply.status(400).error(-32600, "id is required"),
        |reply| reply.status(500),
        |reply| reply.result(json!({})),
        ResponseBuilder::hang,
    ];
    for rule in rules {
        crate::mock::for_each_config_in_memory(MockConfig::is_legacy, async |server| {
            server.on("notifications/initialized", rule);
            let builder = Client::builder().connect_timeout(secs(8));
            assert_calls_succeed(&server.connect_with(builder).await).await;
        })
        .await;
    }
}

#[tokio::test]
async fn body_of_a_401_is_reported_when_the_authorizer_fails() {
    use std::sync::Arc;

    use mcp_core::http_client::{AuthChallenge, Authorizer, HttpClient, HttpRequest};
    use mcp_core::{BoxFuture, TransportError, TransportErrorKind};

    struct FailingAuthorizer;

    impl Authorizer for FailingAuthorizer {
        fn authorize<'a>(
            &'a self,
            _: &'a mut HttpRequest,
            _: &'a Arc<dyn HttpClient>,
        ) -> BoxFuture<'a, Result<(), TransportError>> {
            Box::pin(async { Ok(()) })
        }

        fn on_auth_challenge<'a>(
            &'a self,
            _: AuthChallenge<'a>,
            _: &'a Arc<dyn HttpClient>,
        ) -> BoxFuture<'a, Result<bool, TransportError>> {
            Box::pin(async {
                Err(TransportError::not_run(TransportErrorKind::Unauthorized, "no login"))
            })
        }
    }

    for_each_config(MockConfig::is_http, async |server| {
        server.on("*", |reply| reply.http_response(401, "text/plain", "key-0123456 has expired"));
        let http = server.http().header("x-api-key", "key-0123456").auth(FailingAuthorizer);
        let connected = mcp_client::Client::connect(server.connector_with(http)).await;
        assert_error_contains(connected, &["no login", "[redacted] has expired"]);
    })
    .await;
}
