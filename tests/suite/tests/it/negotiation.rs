//! Protocol version negotiation.

use mcp_client::Client;
use mcp_core::{Era, Version};
use serde_json::{Value, json};

use crate::helpers::*;
use crate::mock::{
    MockConfig, MockServer, ResponseBuilder, ResponseRule, TransportKind, all_configs,
    for_each_config, for_each_config_in_memory,
};

fn get_version(client: &Client) -> String {
    client.server().version.to_string()
}

fn is_probed_legacy(config: MockConfig) -> bool {
    config.is_legacy() && config.transport != TransportKind::LegacySse
}

fn reject_version(reply: ResponseBuilder, supported: &[&str]) -> ResponseBuilder {
    let data = json!({"supported": supported, "requested": "2026-07-28"});
    let id = reply.request.id().clone();
    reply
        .status(400)
        .error_with_id(id, json!({"code": -32022, "message": "Unsupported", "data": data}))
}

#[tokio::test]
async fn modern_and_legacy_servers_connect_with_default_settings() {
    for_each_config(all_configs, async |server| {
        let client = server.connect().await;
        assert_calls_succeed(&client).await;
        let call = &server.find_requests("tools/call")[0];
        let declared = &call.params()["_meta"]["io.modelcontextprotocol/protocolVersion"];
        if server.config().modern {
            assert_eq!((declared, server.count_requests("initialize")), (&json!("2026-07-28"), 0));
        } else {
            let names = server.request_names();
            let position = |name| names.iter().position(|recorded| recorded == name).unwrap();
            assert!(position("notifications/initialized") < position("tools/list"));
            assert!(declared.is_null());
        }
    })
    .await;
}

#[tokio::test]
async fn probe_error_falls_back_to_initialize() {
    let rules: [ResponseRule; 11] = [
        |reply| reply.error(-32600, "Invalid request"),
        |reply| reply.error(-32602, "Invalid params"),
        |reply| reply.error(-32603, "Internal error"),
        |reply| reply.error(-32002, "Server not initialized"),
        |reply| reply.error(0, "method is invalid during initialization"),
        |reply| {
            reply
                .status(400)
                .error_with_id(Value::Null, json!({"code": -32000, "message": "No session"}))
        },
        |reply| reply.result(json!({})),
        |reply| reply.result(Value::Null),
        |reply| reply.result(json!({"supportedVersions": []})),
        |reply| reply.result(json!({"supportedVersions": ["2025-11-25"], "capabilities": {}})),
        |reply| reject_version(reply, &["2025-11-25"]),
    ];
    for rule in rules {
        for_each_config(is_probed_legacy, async |server| {
            server.on("server/discover", rule);
            let client = server.connect().await;
            assert_calls_succeed(&client).await;
            assert_eq!(get_version(&client), "2025-11-25");
        })
        .await;
    }
}

#[tokio::test]
async fn probe_http_failure_falls_back_to_initialize() {
    let rules: [ResponseRule; 12] = [
        ResponseBuilder::start_event_stream,
        |reply| reply.raw("id: 1\ndata:\n\n"),
        |reply| reply.status(200),
        |reply| reply.status(202),
        |reply| reply.status(400),
        |reply| reply.http_response(404, "text/html", "<h1>Not found</h1>"),
        |reply| reply.status(405),
        |reply| {
            reply.http_response(422, "text/plain", "Unexpected message, expect initialize request")
        },
        |reply| reply.http_response(500, "text/plain", "Internal Server Error"),
        |reply| reply.http_response(200, "application/json", r#"{"error":"unknown method"}"#),
        ResponseBuilder::disconnect,
        ResponseBuilder::reset,
    ];
    for rule in rules {
        for_each_config(
            |config| config.is_streamable() && config.is_legacy(),
            async |server| {
                server.on("server/discover", rule);
                assert_calls_succeed(&server.connect().await).await;
            },
        )
        .await;
    }
}

#[tokio::test]
async fn probe_auth_error_does_not_fall_back_to_initialize() {
    for status in [401, 403] {
        for_each_config(MockConfig::is_streamable, async |server| {
            server.on("*", move |reply| {
                reply.header("www-authenticate", "Bearer").status(status).error(-32001, "Who?")
            });
            assert_error_contains(server.try_connect().await, &[&status.to_string()]);
            assert_eq!(server.request_names(), ["server/discover"]);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn transient_probe_failure_is_retried() {
    for status in [429, 503] {
        for_each_config_in_memory(
            |config| config.is_streamable() && config.modern,
            async |server| {
                server.once("server/discover", move |reply| {
                    reply.status(status).header("retry-after", 1)
                });
                assert_eq!(get_version(&server.connect().await), "2026-07-28");
            },
        )
        .await;
    }
}

#[tokio::test]
async fn version_error_is_retried_once_with_a_supported_version() {
    for_each_config(
        |config| config.modern,
        async |server| {
            server.once("server/discover", |reply| {
                reject_version(reply, &["2099-01-01", "2026-07-28"])
            });
            assert_calls_succeed(&server.connect().await).await;
            server.on("server/discover", |reply| reject_version(reply, &["2026-07-28"]));
            server.try_connect().await.unwrap_err();
            assert_eq!(server.count_requests("server/discover"), 4);
            server.on("server/discover", |reply| reject_version(reply, &["2099-01-01"]));
            assert_error_contains(server.try_connect().await, &["2099-01-01"]);
            assert_eq!(server.count_requests("initialize"), 0);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn probe_without_response_on_a_pipe_falls_back_after_one_second() {
    for_each_config_in_memory(
        |config| config.is_pipe() && config.is_legacy(),
        async |server| {
            server.on("server/discover", ResponseBuilder::hang);
            assert_calls_succeed(&server.connect().await).await;
            assert_eq!(
                (server.find_requests("initialize")[0].received_at
                    - server.request_log()[0].received_at)
                    .as_secs(),
                1
            );
            assert_eq!(
                (server.connection_count(), server.count_requests("notifications/cancelled")),
                (1, 0)
            );
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn slow_starting_modern_server_negotiates_the_modern_version() {
    // After starting, the server reads both requests and may respond in either order.
    for rejection_delay in [4, 6] {
        for_each_config_in_memory(
            |config| config.modern,
            async |server| {
                server.on("server/discover", |reply| reply.delay(secs(6)).default_response());
                server.on("initialize", move |reply| {
                    reply.delay(secs(rejection_delay)).default_response()
                });
                let client = server.connect().await;
                assert_calls_succeed(&client).await;
                assert_eq!(get_version(&client), "2026-07-28");
                assert_eq!(
                    server.count_requests("initialize"),
                    usize::from(server.config().is_pipe())
                );
                assert_eq!(server.count_requests("notifications/cancelled"), 0);
            },
        )
        .await;
    }
}

#[tokio::test]
async fn server_that_exits_on_the_probe_is_restarted_without_probing() {
    let rules: [ResponseRule; 3] = [
        |reply| reply.exit(1),
        |reply| reply.exit(0),
        |reply| reply.error(-32600, "expected initialize").exit(1),
    ];
    for rule in rules {
        for_each_config(
            |config| config.is_pipe() && config.is_legacy(),
            async |server| {
                server.on("server/discover", rule);
                let client = server.connect().await;
                assert_calls_succeed(&client).await;
                server.once("tools/call", |reply| reply.exit(1));
                add_row(&client).await.unwrap_err();
                assert_calls_succeed(&client).await;
                assert_eq!(
                    (server.count_requests("server/discover"), server.connection_count()),
                    (1, 3)
                );
            },
        )
        .await;
    }
}

#[tokio::test]
async fn version_header_is_omitted_from_initialize_and_sent_afterwards() {
    for negotiated in ["2024-11-05", "2025-03-26", "2025-06-18"] {
        for_each_config(MockConfig::is_legacy, async |server| {
            server.on("initialize", move |reply| {
                reply.create_session().initialize_result(negotiated, json!({"tools": {}}))
            });
            let client = server.connect().await;
            assert_calls_succeed(&client).await;
            client.close().await.unwrap();
            assert_eq!(get_version(&client), negotiated);
            let handshake = &server.find_requests("initialize")[0];
            assert_eq!(handshake.params()["protocolVersion"], "2025-11-25");
            assert_eq!(handshake.header("mcp-protocol-version"), None);
            assert_eq!(handshake.header("mcp-method"), None);
            let session_requests = server
                .request_log()
                .into_iter()
                .filter(|request| request.header("mcp-session-id").is_some());
            session_requests.for_each(|request| {
                assert_eq!(request.header("mcp-protocol-version"), Some(negotiated))
            });
        })
        .await;
    }
}

#[tokio::test]
async fn rejected_initialize_is_retried_with_a_supported_version() {
    for_each_config(MockConfig::is_legacy, async |server| {
        server.on("initialize", |reply| match reply.request.params()["protocolVersion"].as_str() {
            Some("2025-03-26") => reply.create_session().initialize_result("2025-03-26", json!({"tools": {}})),
            _ => {
                let (id, data) = (reply.request.id().clone(), json!({"supported": ["2025-03-26"]}));
                reply.error_with_id(id, json!({"code": -32602, "message": "Unsupported protocol version", "data": data}))
            }
        });
        assert_calls_succeed(&server.connect().await).await;
    })
    .await;
}

#[tokio::test]
async fn unknown_version_error_names_the_version() {
    for_each_config(MockConfig::is_legacy, async |server| {
        server.on("initialize", |reply| {
            reply.create_session().initialize_result("1999-01-01", json!({}))
        });
        assert_error_contains(server.try_connect().await, &["1999-01-01"]);
        assert_eq!(server.count_requests("notifications/initialized"), 0);
    })
    .await;
}

#[tokio::test]
async fn minimal_initialize_result_is_accepted() {
    let results = [
        json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}),
        json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": true, "prompts": null}, "serverInfo": {"name": "a"}}),
        json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {"listChanged": null}}, "serverInfo": null, "instructions": null}),
    ];
    for result in results {
        for_each_config(MockConfig::is_legacy, async |server| {
            let result = result.clone();
            server.on("initialize", move |reply| reply.create_session().result(result.clone()));
            assert_calls_succeed(&server.connect().await).await;
        })
        .await;
    }
}

#[tokio::test]
async fn builder_can_pin_the_era_or_version_or_disable_the_probe() {
    let server = MockServer::start(MockConfig::legacy(TransportKind::Json)).await;
    server.connect_with(Client::builder().era(Era::Legacy)).await;
    server.connect_with(Client::builder().probe(false)).await;
    assert_eq!(server.count_requests("server/discover"), 0);

    let pinned = Client::builder().version(Version::V2025_06_18).connect(server.http());
    assert_error_contains(pinned.await, &["no common", "2025-11-25"]);
    Client::builder().era(Era::Modern).connect(server.http()).await.unwrap_err();
    assert_eq!(server.count_requests("initialize"), 3);
}

#[tokio::test]
async fn undeclared_capabilities_are_not_requested() {
    for_each_config(all_configs, async |server| {
        server.on("*", |reply| reply.declare_capabilities(json!({"tools": {}})));
        let client = server.connect().await;
        assert_error_contains(client.list_prompts().await, &["prompts"]);
        assert_error_contains(client.read_resource("a:b").await, &["resources"]);
        assert_calls_succeed(&client).await;
        let was_requested =
            |prefix| server.request_names().iter().any(|name| name.starts_with(prefix));
        assert!(
            !was_requested("prompts/")
                && !was_requested("resources/")
                && !was_requested("logging/")
        );
    })
    .await;
}

#[tokio::test]
async fn rejected_declared_capability_does_not_affect_other_calls() {
    for_each_config(all_configs, async |server| {
        for method in ["prompts/list", "logging/setLevel", "subscriptions/listen"] {
            server.on(method, |reply| reply.error(-32601, "Method not found"));
        }
        let level = serde_json::from_value(json!("debug")).unwrap();
        let client = server.connect_with(Client::builder().log_level(level)).await;
        assert_eq!(client.list_prompts().await.unwrap_err().rpc_error().unwrap().code, -32601);
        assert_calls_succeed(&client).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn slow_starting_legacy_server_connects_after_any_probe_response() {
    let rules: [ResponseRule; 4] = [
        ResponseBuilder::default_response,
        |reply| reply,
        |reply| reply.exit(1),
        |reply| {
            reply.error_with_id(Value::Null, json!({"code": -32600, "message": "Invalid request"}))
        },
    ];
    for rule in rules {
        for_each_config_in_memory(
            |config| config.is_pipe() && config.is_legacy(),
            async |server| {
                server.on("server/discover", move |reply| rule(reply.delay(secs(20))));
                server.on("initialize", |reply| reply.delay(secs(20)).default_response());
                assert_calls_succeed(&server.connect().await).await;
            },
        )
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn initialize_error_is_reported_while_the_probe_is_pending() {
    for_each_config_in_memory(
        |config| config.is_pipe() && config.is_legacy(),
        async |server| {
            server.on("server/discover", ResponseBuilder::hang);
            server.on("initialize", |reply| reply.error(-32603, "DEMO_KEY is unset"));
            assert_error_contains(server.try_connect().await, &["DEMO_KEY is unset"]);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn requests_wait_for_the_initialized_notification() {
    for_each_config_in_memory(
        |config| config.is_http() && config.is_legacy(),
        async |server| {
            server.on("notifications/initialized", |reply| reply.status(202).delay(secs(3)));
            assert_calls_succeed(&server.connect().await).await;
            let initialized_at = server.find_requests("notifications/initialized")[0].received_at;
            assert_eq!(
                (server.find_requests("tools/list")[0].received_at - initialized_at).as_secs(),
                3
            );
        },
    )
    .await;
}

#[tokio::test]
async fn slow_modern_server_that_exits_on_initialize_is_restarted_with_only_the_probe() {
    for_each_config(
        |config| config.modern && config.transport == TransportKind::Child,
        async |server| {
            server.once("server/discover", |reply| {
                reply.wait_for_request("initialize", 1).default_response().exit(1)
            });
            server.on("initialize", ResponseBuilder::hang);
            let client = server.connect().await;
            assert_calls_succeed(&client).await;
            assert_eq!(get_version(&client), "2026-07-28");
            assert_eq!(
                (server.count_requests("started"), server.count_requests("initialize")),
                (2, 1)
            );
        },
    )
    .await;
}
