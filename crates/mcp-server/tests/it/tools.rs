//! Tool schemas, arguments, results and authorization.

use std::collections::BTreeMap;

use mcp_core::types::{LogLevel, ToolDefinition};
use mcp_core::{Json, RpcError};
use mcp_server::Source;
use mcp_tools::{Context, Tool, ToolError, ToolSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::support::*;

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Order {
    /// Oldest first.
    Asc,
    Desc,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Window {
    from: i64,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Search {
    /// How many.
    n: Option<u32>,
    order: Option<Order>,
    window: Option<Window>,
    weights: Option<Vec<Option<f32>>>,
    anything: Option<serde_json::Value>,
}

fn search_tool() -> Tool {
    Tool::new("search", "", async |search: Search| Ok(search))
}

#[test]
fn input_schema_has_no_rust_specific_details() {
    let expected = json!({
        "type": "object",
        "properties": {
            "n": { "type": "integer", "minimum": 0, "description": "How many." },
            "order": { "type": "string", "enum": ["desc", "asc"], "description": "asc: Oldest first." },
            "window": { "type": "object", "properties": { "from": { "type": "integer" } }, "required": ["from"] },
            "weights": { "type": "array", "items": { "anyOf": [{ "type": "number" }, { "type": "null" }] } },
            "anything": {},
        },
    });
    assert_eq!(search_tool().definition().input_schema, expected.into());
    let none = json!({ "type": "object", "properties": {} });
    assert_eq!(constant_tool("a").definition().input_schema, none.into());
}

#[test]
fn output_schema_allows_serialized_nulls() {
    let schema: serde_json::Value =
        search_tool().definition().output_schema.as_ref().unwrap().decode().unwrap();
    let nullable_integer = json!([{ "type": "integer", "minimum": 0 }, { "type": "null" }]);
    assert_eq!(
        schema["properties"]["n"],
        json!({ "description": "How many.", "anyOf": nullable_integer })
    );
    assert_eq!(constant_tool("text").definition().output_schema, None);
}

#[tokio::test]
async fn invalid_arguments_return_an_error_result_and_unknown_tool_a_protocol_error() {
    for version in [MODERN, LEGACY] {
        let client = TestClient::new(&create_server().tool(search_tool()), version).await;
        for (arguments, expected_text) in [
            (json!({ "n": "many" }), "`n`"),
            (json!({ "n": -1 }), "`n`"),
            (json!({ "n": 1.5 }), "`n`"),
            (json!({ "order": "up" }), "`asc`"),
            (json!({ "window": {} }), "`from`"),
            (json!({ "weights": [1, "x"] }), "`weights[1]`"),
        ] {
            let result = client.call_tool("search", arguments).await;
            assert_eq!(result["isError"], true);
            assert_contains(&result["content"][0]["text"], expected_text);
        }
        for params in
            [json!({ "name": "nope" }), json!({}), json!({ "name": "search", "arguments": [1] })]
        {
            assert_eq!(client.request_error("tools/call", params).await["code"], -32602);
        }
    }
}

#[tokio::test]
async fn nulls_integral_floats_and_large_integers_are_decoded() {
    let client = TestClient::new(&create_server().tool(search_tool()), MODERN).await;
    let big = json!({ "from": 9_223_372_036_854_775_001_i64 });
    for (arguments, key, expected) in [
        (json!(null), "n", json!(null)),
        (json!({ "n": null }), "n", json!(null)),
        (json!({ "n": 2.0 }), "n", json!(2)),
        (json!({ "window": big }), "window", big.clone()),
        (json!({ "n": 2.0, "window": big }), "window", big.clone()),
    ] {
        let result = client.call_tool("search", arguments).await;
        assert_eq!(result["structuredContent"].get(key), Some(&expected), "{result}");
    }
}

#[cfg(feature = "validate")]
#[tokio::test]
async fn constraints_that_serde_ignores_are_enforced() {
    #[derive(Deserialize, JsonSchema)]
    struct Page {
        #[schemars(range(max = 10))]
        size: Option<u32>,
    }
    let schema = json!({ "type": "object", "required": ["id"] });
    let explicit_definition =
        ToolDefinition { input_schema: schema.into(), ..ToolDefinition::new("explicit") };
    let server = create_server()
        .tool(Tool::new("page", "", async |Page { size }| Ok(size)))
        .tool(Tool::with_definition(explicit_definition, async |arguments: Json| Ok(arguments)));
    let client = TestClient::new(&server, MODERN).await;
    assert_contains(
        &client.call_tool("page", json!({ "size": 11 })).await["content"][0]["text"],
        "`size`",
    );
    assert_eq!(get_text(&client.call_tool("page", json!({ "size": 10 })).await), "10");
    assert_eq!(get_text(&client.call_tool("page", json!({ "size": null })).await), "null");
    assert_eq!(client.call_tool("explicit", json!({})).await["isError"], true);
    assert_eq!(get_text(&client.call_tool("explicit", json!({ "id": 1 })).await), r#"{"id":1}"#);
}

#[cfg(feature = "validate")]
#[tokio::test]
async fn result_that_violates_its_output_schema_is_not_sent() {
    use mcp_core::types::CallToolResult;

    #[derive(Deserialize, Serialize, JsonSchema)]
    struct Score {
        #[schemars(range(max = 10))]
        n: u8,
    }
    let schema = json!({ "type": "object", "properties": { "n": { "maximum": 10 } } });
    let explicit_definition = |name| ToolDefinition {
        output_schema: Some(schema.clone().into()),
        ..ToolDefinition::new(name)
    };
    let server = create_server().tools([
        Tool::with_definition(explicit_definition("explicit"), async |arguments: Json| {
            Ok(arguments)
        }),
        Tool::with_definition(explicit_definition("text"), async || {
            Ok(mcp_core::types::Content::text("7"))
        }),
        Tool::with_definition(explicit_definition("failing"), async || {
            Ok(CallToolResult::error("No score"))
        }),
        Tool::new("doubled", "", async |Score { n }| Ok(Score { n: n * 2 })),
    ]);
    for version in [MODERN, LEGACY] {
        let client = TestClient::new(&server, version).await;
        for (name, n) in [("doubled", 5), ("explicit", 10)] {
            let result = client.call_tool(name, json!({ "n": n })).await;
            assert_eq!(result["structuredContent"], json!({ "n": 10 }));
        }
        for (name, n, expected_text) in [
            ("doubled", 6, "output schema: at `n`"),
            ("explicit", 11, "output schema: at `n`"),
            ("text", 1, "no structured content"),
            ("failing", 1, "No score"),
        ] {
            let result = client.call_tool(name, json!({ "n": n })).await;
            assert_eq!((&result["isError"], result.get("structuredContent")), (&json!(true), None));
            assert_contains(&result["content"][0]["text"], expected_text);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn rate_limit_is_per_caller_and_shared_across_the_set() {
    let minute = std::time::Duration::from_secs(60);
    let limited = ToolSet::from([constant_tool("a"), constant_tool("b")]).rate_limit(2, minute);
    let server = create_server().tools(limited).tool(constant_tool("never").rate_limit(0, minute));
    let anonymous = TestClient::new(&server, MODERN).await;
    let ada = anonymous.clone().with_identity("ada", &[]);
    let call_for_text = async |client: &TestClient, name| {
        get_text(&client.call_tool(name, json!({})).await).to_owned()
    };
    let rate_limit_error = "The limit of 2 calls in 60s is reached; try again in 30 s";

    assert_eq!([call_for_text(&ada, "a").await, call_for_text(&ada, "b").await], ["a", "b"]);
    // Use enough other callers to trigger eviction in the rate limiter's table.
    for other in 0..100 {
        assert_eq!(
            call_for_text(&anonymous.clone().with_identity(&other.to_string(), &[]), "a").await,
            "a"
        );
    }
    assert_eq!(
        [call_for_text(&ada, "a").await, call_for_text(&anonymous, "a").await],
        [rate_limit_error, "a"]
    );
    tokio::time::sleep(minute / 2).await;
    assert_eq!(
        [call_for_text(&ada, "b").await, call_for_text(&ada, "b").await],
        ["b", rate_limit_error]
    );
    assert_eq!(ada.call_tool("never", json!({})).await["isError"], true);
}

#[tokio::test]
async fn non_finite_number_fails_with_its_field_path() {
    #[derive(Serialize, JsonSchema)]
    struct Report {
        note: Option<String>,
        rows: Vec<BTreeMap<String, Option<f32>>>,
    }
    let report = |name, mean| {
        let rows = move || vec![BTreeMap::new(), [("mean".to_owned(), mean)].into()];
        Tool::new(name, "", move || std::future::ready(Ok(Report { note: None, rows: rows() })))
    };
    let server = create_server()
        .tools([
            report("nan", Some(f32::NAN)),
            report("infinite", Some(f32::INFINITY)),
            report("none", None),
        ])
        .tool(Tool::new("bare", "", async || Ok(f64::NAN)))
        .tool(constant_tool("NaN"));
    let client = TestClient::new(&server, MODERN).await;
    for (name, expected_text) in
        [("nan", "`rows[1].mean` is NaN"), ("infinite", "`rows[1].mean` is inf"), ("bare", "NaN")]
    {
        let result = client.call_tool(name, json!({})).await;
        assert_eq!(result["isError"], true);
        assert_contains(&result["content"][0]["text"], expected_text);
    }
    assert_eq!(
        client.call_tool("none", json!({})).await["structuredContent"]["rows"][1],
        json!({ "mean": null })
    );
    assert_eq!(get_text(&client.call_tool("NaN", json!({})).await), "NaN");
}

#[tokio::test]
async fn error_result_includes_the_cause_chain() {
    let failing = Tool::new("fail", "", async || {
        let cause = anyhow::anyhow!("the disk is full").context("saving failed");
        Err::<(), _>(cause.into())
    });
    let result = TestClient::new(&create_server().tool(failing), MODERN)
        .await
        .call_tool("fail", json!({}))
        .await;
    assert_eq!(
        (get_text(&result), &result["isError"]),
        ("saving failed: the disk is full", &json!(true))
    );
}

fn reporting_tool() -> Tool {
    Tool::new("report", "", async |cx: Context| {
        for done in [1.0, 1.0, f64::NAN, 0.5, 2.0] {
            cx.progress(done, 2);
        }
        cx.log(LogLevel::Debug, "detail");
        cx.log(LogLevel::Error, "failure");
        Ok("done")
    })
}

#[tokio::test]
async fn progress_is_monotonic_and_logs_are_filtered_by_level() {
    let client = TestClient::new(&create_server().tool(reporting_tool()), MODERN).await;
    assert_eq!(get_text(&client.call_tool("report", json!({})).await), "done");

    let meta = json!({ "progressToken": "p", "io.modelcontextprotocol/logLevel": "warning" });
    let mut messages = client.send("tools/call", json!({ "name": "report", "_meta": meta }));
    for done in [1.0, 2.0] {
        assert_eq!(
            messages.next().await["params"],
            json!({ "progressToken": "p", "progress": done, "total": 2.0 })
        );
    }
    assert_eq!(messages.next().await["params"], json!({ "level": "error", "data": "failure" }));
    assert_eq!(get_text(&messages.expect_result().await), "done");

    let legacy = TestClient::new(&client.server, LEGACY).await;
    legacy.request_ok("logging/setLevel", json!({ "level": "debug" })).await;
    assert_eq!(
        legacy.send("tools/call", json!({ "name": "report" })).next().await["params"]["data"],
        "detail"
    );
    assert_eq!(
        legacy.request_error("logging/setLevel", json!({ "level": "loud" })).await["code"],
        -32602
    );
}

#[tokio::test]
async fn tool_reports_progress_without_a_server() {
    let (sender, receiver) = std::sync::mpsc::channel();
    let cx = Context::builder().on_progress(move |report| sender.send(report.progress).unwrap());
    let output = reporting_tool().call(Json::default(), cx.build()).await.unwrap();
    assert_eq!(output.into_result().unwrap().text(), "done");
    assert_eq!(receiver.try_iter().collect::<Vec<_>>(), [1.0, 2.0]);
}

#[tokio::test]
async fn scoped_tool_is_listed_but_requires_all_scopes() {
    let server = create_server().tool(constant_tool("write").scopes(["read", "write"]));
    let stdio_client = TestClient::new(&server, MODERN).await;
    let anonymous = stdio_client.clone().with_http_request(http::Request::builder());
    for rejected in [anonymous.clone(), anonymous.clone().with_identity("ada", &["read"])] {
        assert_eq!(rejected.list_names("tools/list", "tools").await, ["write"]);
        let error = rejected.request_error("tools/call", json!({ "name": "write" })).await;
        assert_eq!(error["code"], RpcError::INSUFFICIENT_SCOPE);
        assert_eq!(error["data"]["requiredScopes"], json!(["read", "write"]));
    }
    for allowed in [stdio_client, anonymous.with_identity("ada", &["write", "read"])] {
        assert_eq!(get_text(&allowed.call_tool("write", json!({})).await), "write");
    }
}

#[tokio::test]
async fn per_caller_tool_lists_have_private_cache_scope() {
    struct PerUserSource;
    impl Source for PerUserSource {
        async fn tools(&self, cx: &Context) -> Result<ToolSet, ToolError> {
            Ok(constant_tool(&cx.identity().ok_or("Log in")?.subject).into())
        }
    }
    let shared = create_server()
        .tool(constant_tool("admin"))
        .cache_lists(std::time::Duration::from_secs(2), mcp_core::types::CacheScope::Public);
    let bob = TestClient::new(&shared, MODERN).await.with_identity("bob", &[]);
    let list = bob.request_ok("tools/list", json!({})).await;
    assert_eq!((&list["ttlMs"], &list["cacheScope"]), (&json!(2000), &json!("public")));

    shared.update(|server| {
        server.filter_tools(|tool, cx| {
            tool.name() != "admin" || cx.identity().unwrap().subject == "ada"
        })
    });
    assert_eq!(bob.request_ok("tools/list", json!({})).await["cacheScope"], "private");
    bob.server.update(|server| server.source(PerUserSource));
    assert_eq!(
        bob.clone().with_identity("ada", &[]).list_names("tools/list", "tools").await,
        ["admin", "ada"]
    );
    assert_eq!(bob.list_names("tools/list", "tools").await, ["bob"]);
    assert_eq!(get_text(&bob.call_tool("bob", json!({})).await), "bob");
    for hidden in ["admin", "ada"] {
        assert_eq!(
            bob.request_error("tools/call", json!({ "name": hidden })).await["code"],
            -32602
        );
    }
}

#[tokio::test]
async fn handler_reads_headers_and_extensions_and_mirrored_headers_must_match() {
    #[derive(Deserialize, JsonSchema)]
    struct RegionArguments {
        #[schemars(extend("x-mcp-header" = "Region"))]
        region: String,
    }
    let tool = Tool::new("where", "", async |RegionArguments { region }, cx: Context| {
        Ok(format!("{region} {:?} {:?}", cx.header("x-tenant"), cx.extension::<u8>()))
    });
    let request =
        http::Request::builder().header("mcp-param-region", "eu").header("x-tenant", "acme");
    let client = TestClient::new(&create_server().tool(tool), MODERN)
        .await
        .with_http_request(request.extension(7_u8));
    assert_eq!(
        get_text(&client.call_tool("where", json!({ "region": "eu" })).await),
        r#"eu Some("acme") Some(7)"#
    );
    let other = json!({ "name": "where", "arguments": { "region": "us" } });
    assert_eq!(client.request_error("tools/call", other).await["code"], -32020);
}

#[tokio::test]
async fn fallback_tool_scopes_are_enforced() {
    let unavailable = Tool::new("read", "", async || Err::<(), _>(ToolError::not_run("down")));
    let server = create_server()
        .tool(unavailable.scopes(["a"]).fallback(constant_tool("archive").scopes(["b"])));
    let client = TestClient::new(&server, MODERN).await;
    let rejected = client
        .clone()
        .with_identity("ada", &["a"])
        .request_error("tools/call", json!({ "name": "read" }))
        .await;
    assert_eq!(rejected["code"], mcp_core::RpcError::INSUFFICIENT_SCOPE);
    assert_eq!(
        get_text(&client.with_identity("ada", &["a", "b"]).call_tool("read", json!({})).await),
        "archive"
    );
}
