//! Parsing of unusual but valid messages, and of slightly invalid ones.

use mcp_core::types::CallToolResult;
use serde_json::{Value, json};

use crate::helpers::*;
use crate::mock::{
    MockConfig, MockServer, TransportKind, all_configs, build_text_result, build_tool,
    for_each_config,
};

async fn call_with_raw_result(server: &MockServer, result: &'static str) -> CallToolResult {
    server.on("tools/call", move |reply| reply.raw_result(result));
    server.connect().await.call_tool("echo", json!({})).await.unwrap()
}

#[tokio::test]
async fn result_is_decoded_by_result_type_not_by_its_fields() {
    for_each_config(
        |config| config.modern,
        async |server| {
            let client = server.connect().await;
            server.once("tools/call", |reply| {
                reply.raw_result(r#"{"content":[],"requestState":"q \"é\"","_meta":{},"resultType":"input_required"}"#)
            });
            assert_eq!(add_row(&client).await.unwrap(), "done");
            let calls = server.find_requests("tools/call");
            assert_eq!(calls[1].params()["requestState"], "q \"é\"");
            assert_ne!(calls[0].id(), calls[1].id());

            server.once("tools/call", |reply| {
                reply.raw_result(r#"{"content":[{"type":"text","text":"a"}],"requestState":"q","tools":[],"taskId":"t"}"#)
            });
            assert_eq!(add_row(&client).await.unwrap(), "a");

            server.once("tools/call", |reply| reply.raw_result(r#"{"resultType":"later","content":[]}"#));
            assert_error_contains(add_row(&client).await, &["later"]);
        },
    )
    .await;
}

#[tokio::test]
async fn floats_are_preserved_with_any_serde_json_features() {
    for_each_config(all_configs, async |server| {
        let result = r#"{"content":[
            {"type":"text","text":"a","annotations":{"priority":0.25}},
            {"annotations":{"priority":1},"type":"resource_link","uri":"a:b","name":"b","size":12}
        ],"structuredContent":{"x":1.5e3}}"#;
        server.on("tools/call", |reply| reply.progress(0.5).raw_result(&result.replace('\n', "")));
        let result = server.connect().await.call_tool("echo", json!({})).await.unwrap();
        let serialized: Value = serde_json::to_string(&result).unwrap().parse().unwrap();
        assert_eq!(result.text(), "a");
        assert_eq!(serialized["content"][0]["annotations"]["priority"].as_f64(), Some(0.25));
        assert_eq!(serialized["content"][1]["size"], 12);
        assert_eq!(serialized["structuredContent"]["x"].as_f64(), Some(1500.0));
    })
    .await;
}

#[tokio::test]
async fn response_id_matches_across_json_types() {
    for id_template in [r#""ID""#, "ID.0"] {
        for_each_config(all_configs, async |server| {
            let client = server.connect().await;
            server.on("tools/call", move |reply| {
                let id = id_template.replace("ID", &reply.request.id().to_string());
                reply.send(format!(
                    r#"{{"jsonrpc":"2.0","id":{id},"result":{}}}"#,
                    build_text_result("mine")
                ))
            });
            assert_eq!(add_row(&client).await.unwrap(), "mine");
        })
        .await;
    }
}

#[tokio::test]
async fn nonstandard_envelopes_are_accepted() {
    let envelopes = [
        r#"{"result":RESULT,"id":ID,"jsonrpc":"2.0"}"#,
        r#"{"id":ID,"result":RESULT}"#,
        r#"{"jsonrpc":"2.0","id":ID,"result":RESULT,"error":null}"#,
        r#"{"jsonrpc":"2.0","id":ID,"result":RESULT,"method":null,"params":null}"#,
        r#"{"jsonrpc":"2.0","id":ID,"result":RESULT,"took":{"ms":3}}"#,
        r#" { "jsonrpc" : "2.0" , "\u0069d" : ID , "result" : RESULT } "#,
        r#"[{"jsonrpc":"2.0","id":ID,"result":RESULT}]"#,
        r#"[{"jsonrpc":"2.0","method":"notifications\/message","params":{"level":"info","data":1}},{"jsonrpc":"2.0","id":ID,"result":RESULT}]"#,
    ];
    for envelope in envelopes {
        for_each_config(all_configs, async |server| {
            server.on("tools/call", move |reply| {
                let message = envelope.replace("ID", &reply.request.id().to_string());
                reply.send(message.replace("RESULT", &build_text_result("read").to_string()))
            });
            assert_eq!(add_row(&server.connect().await).await.unwrap(), "read", "{envelope}");
        })
        .await;
    }
}

#[tokio::test]
async fn malformed_response_fails_its_call_immediately() {
    let cases = [
        (r#""result":null,"error":{"code":-1,"message":"internal failure"}"#, "internal failure"),
        (r#""error":"internal failure""#, "internal failure"),
        (r#""error":{"message":"internal failure"}"#, "internal failure"),
        (r#""error":{"code":"E_BROKE","message":"internal failure"}"#, "internal failure"),
        (r#""error":{"code":-32050}"#, "-32050"),
        (r#""result":7"#, "tools/call"),
        (r#""result":{"content":[],"structuredContent":{"x":NaN}}"#, ""),
        (r#""neither":1"#, ""),
    ];
    for (fields, expected) in cases {
        for_each_config(all_configs, async |server| {
            let client = server.connect().await;
            server.once("tools/call", move |reply| {
                let id = reply.request.id().clone();
                reply.send(format!(r#"{{"jsonrpc":"2.0","id":{id},{fields}}}"#))
            });
            assert_error_contains(client.call_tool("add_row", json!({})).await, &[expected]);
            assert_calls_succeed(&client).await;
        })
        .await;
    }
}

#[tokio::test]
async fn reordered_duplicate_and_unmatched_responses_are_routed_by_id() {
    for_each_config(
        |config| config.transport != TransportKind::Json,
        async |server| {
            server.on("tools/call", |reply| {
                let unmatched =
                    json!({"jsonrpc": "2.0", "id": 987_654, "result": build_text_result("unmatched")});
                let reply = if reply.nth == 1 {
                    reply.wait_for_request("tools/call", 2).flush()
                } else {
                    reply
                };
                reply.send(unmatched).default_response().text("again")
            });
            let client = server.connect().await;
            let (a, b) = tokio::join!(call_echo(&client, "a"), call_echo(&client, "b"));
            assert_eq!((a.unwrap(), b.unwrap()), ("a".to_owned(), "b".to_owned()));
            assert_calls_succeed(&client).await;
        },
    )
    .await;
}

#[tokio::test]
async fn null_fields_are_omitted_and_unknown_content_is_preserved() {
    for_each_config(all_configs, async |server| {
        let result = r#"{"content":[{"type":"table","rows":[]},{"type":"text","text":"a","annotations":null,"_meta":null,"lang":"en"}],"isError":null,"_meta":null,"took":3}"#;
        let expected = json!({
            "content": [{"type": "table", "rows": []}, {"type": "text", "text": "a", "lang": "en"}],
            "took": 3,
        });
        assert_eq!(to_json(&call_with_raw_result(&server, result).await), expected);
    })
    .await;
}

#[tokio::test]
async fn invalid_content_block_does_not_discard_the_others() {
    for_each_config(all_configs, async |server| {
        let result = r#"{"content":[{"type":"image","data":"AA=="},{"type":"text","text":null},{"text":"untyped"},{"type":"text","text":"a"}]}"#;
        let result = to_json(&call_with_raw_result(&server, result).await);
        assert_eq!(result["content"][0]["data"], "AA==");
        assert_eq!(result["content"][3]["text"], "a");
    })
    .await;
}

#[tokio::test]
async fn result_may_omit_content() {
    for result in
        [r#"{"structuredContent":{"n":2}}"#, r#"{"content":null,"structuredContent":{"n":2}}"#]
    {
        for_each_config(all_configs, async |server| {
            assert_eq!(
                to_json(&call_with_raw_result(&server, result).await)["structuredContent"]["n"],
                2
            );
        })
        .await;
    }
}

#[tokio::test]
async fn client_serializes_no_nulls() {
    for_each_config(all_configs, async |server| {
        let client = server.connect().await;
        assert_calls_succeed(&client).await;
        client.call_tool("add_row", ()).await.unwrap();
        assert!(server.request_log().iter().all(|request| !request.body.contains("null")));
    })
    .await;
}

#[tokio::test]
async fn invalid_tool_does_not_fail_the_list() {
    let remote_server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    for_each_config(all_configs, async |server| {
        let object = json!({"type": "object"});
        let tools = json!([
            build_tool("first"),
            {"name": "boolean", "inputSchema": {"type": "object", "properties": {"x": true}}},
            {"name": "dangling", "inputSchema": object, "outputSchema": {"$ref": "#/$defs/gone"}},
            {"name": "remote", "inputSchema": object, "outputSchema": {"$ref": remote_server.url()}},
            {"name": "looping", "inputSchema": object, "outputSchema": {"$ref": "#"}},
            {"name": "pattern", "inputSchema": object, "outputSchema": {"pattern": "("}},
            {"name": "nulls", "inputSchema": object, "description": null, "outputSchema": null, "annotations": null},
            {"name": "bare"},
            {"description": "no name"}, {"name": 7}, null, "text",
            build_tool("last"),
        ]);
        server.on("tools/list", move |reply| reply.result(json!({"tools": tools})));
        server.on("tools/call", |reply| reply.result(json!({"content": [], "structuredContent": {}})));
        let client = server.connect().await;
        let names = ["first", "boolean", "dangling", "remote", "looping", "pattern", "nulls", "bare", "last"];
        assert_eq!(list_tool_names(&client).await.unwrap(), names);
        for name in names {
            client.call_tool(name, json!({})).await.unwrap();
        }
    })
    .await;
    assert_eq!(remote_server.connection_count(), 0, "remote `$ref`s must not be fetched");
}

#[tokio::test]
async fn structured_output_is_validated_and_the_error_keeps_the_content() {
    for_each_config(all_configs, async |server| {
        let mut pair = build_tool("pair");
        pair["outputSchema"] = json!({"type": "array", "items": {"type": "integer"}});
        server.on("tools/list", move |reply| reply.result(json!({"tools": [pair]})));
        server.on("tools/call", |reply| {
            let mut result = reply.request.params()["arguments"].clone();
            result["content"] = build_text_result("words")["content"].take();
            reply.result(result)
        });
        let client = server.connect().await;
        client.list_tools().await.unwrap();
        let valid = client.call_tool("pair", json!({"structuredContent": [1, 2]})).await.unwrap();
        assert_eq!(to_json(&valid)["structuredContent"], json!([1, 2]));
        client.call_tool("pair", json!({"isError": true})).await.unwrap();
        for invalid in [json!({"structuredContent": ["x"]}), json!({})] {
            let error = assert_error_contains(client.call_tool("pair", invalid).await, &["pair"]);
            assert_eq!(get_text(error.result().unwrap()), "words");
        }
    })
    .await;
}

#[tokio::test]
async fn large_numbers_and_key_order_are_preserved() {
    const EXACT: &str = r#"{"z":9223372036854775001,"a":18446744073709551615,"m":-9223372036854775807,"b":123456789012345678901234567890,"c":1e400}"#;
    for_each_config(all_configs, async |server| {
        server.on("tools/call", |reply| {
            reply.raw_result(&format!(r#"{{"content":[],"structuredContent":{EXACT}}}"#))
        });
        let client = server.connect().await;
        let result =
            client.call_tool("echo", json!({"ticket": 9_223_372_036_854_775_001_u64})).await;
        assert!(serde_json::to_string(&result.unwrap()).unwrap().contains(EXACT));
        assert!(
            server.find_requests("tools/call")[0].body.contains(r#""ticket":9223372036854775001"#)
        );
    })
    .await;
}

#[tokio::test]
async fn lone_surrogate_becomes_a_replacement_character() {
    for_each_config(all_configs, async |server| {
        let result = r#"{"content":[{"type":"text","text":"cut \ud83c|\udf89|\ud83c\ud83c\udf89|\\ud83c|\uD83C"}],"structuredContent":{"k\ud83c":"\ud83c"}}"#;
        let result = call_with_raw_result(&server, result).await;
        assert_eq!(get_text(&result), "cut \u{fffd}|\u{fffd}|\u{fffd}🎉|\\ud83c|\u{fffd}");
        assert_eq!(to_json(&result)["structuredContent"], json!({"k\u{fffd}": "\u{fffd}"}));

        server.on("tools/list", |reply| reply.raw_result(r#"{"tools":[{"name":"a","description":"\ud83c","inputSchema":{}}]}"#));
        server.on("tools/call", |reply| {
            let id = reply.request.id().clone();
            reply.send(format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":1,"message":"cut \ud83c"}}}}"#))
        });
        let client = server.connect().await;
        assert_eq!(list_tool_names(&client).await.unwrap(), ["a"]);
        assert_error_contains(add_row(&client).await, &["cut \u{fffd}"]);
    })
    .await;
}

#[tokio::test]
async fn invalid_utf8_becomes_replacement_characters() {
    for_each_config(all_configs, async |server| {
        server.on("tools/call", |reply| {
            let message = reply.encode_response(build_text_result("caf?"));
            let message: Vec<u8> =
                message.bytes().map(|byte| if byte == b'?' { 0xe9 } else { byte }).collect();
            match reply.server.config().transport {
                TransportKind::Json => reply.http_response(200, "application/json", message),
                TransportKind::Events | TransportKind::LegacySse => {
                    reply.raw("data: ").raw(message).raw("\n\n")
                }
                TransportKind::Child | TransportKind::Pipe => reply.raw(message).raw("\n"),
            }
        });
        assert_eq!(add_row(&server.connect().await).await.unwrap(), "caf\u{fffd}");
    })
    .await;
}

#[tokio::test]
async fn json_like_text_is_not_parsed() {
    for_each_config(all_configs, async |server| {
        let message = r#"{"mean": NaN, "max": -Infinity}"#;
        assert_eq!(call_echo(&server.connect().await, message).await.unwrap(), message);
    })
    .await;
}

#[tokio::test]
async fn tool_over_the_depth_limit_is_omitted_from_the_list() {
    for_each_config(all_configs, async |server| {
        let deep = format!("{}1{}", r#"{"a":"#.repeat(500), "}".repeat(500));
        let tools =
            format!(r#"{{"tools":[{{"name":"deep","inputSchema":{deep}}},{{"name":"last"}}]}}"#);
        server.on("tools/list", move |reply| reply.raw_result(&tools));
        assert_eq!(list_tool_names(&server.connect().await).await.unwrap(), ["last"]);
    })
    .await;
}

#[tokio::test]
async fn unknown_content_block_is_preserved_verbatim() {
    const CONTENT: &str =
        r#"[{"type":"table","data":{"z":123456789012345678901234567890,"a":1e400}},null]"#;
    for_each_config(all_configs, async |server| {
        server.on("tools/call", |reply| reply.raw_result(&format!(r#"{{"content":{CONTENT}}}"#)));
        let result = server.connect().await.call_tool("echo", ()).await.unwrap();
        assert_eq!(serde_json::to_string(&result.content).unwrap(), CONTENT);
    })
    .await;
}
