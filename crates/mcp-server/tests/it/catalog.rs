//! Resources, resource templates, prompts, completion and pagination.

use mcp_core::types::{CompleteParams, Reference, Resource, ResourceTemplate};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn pagination_is_stable_when_an_earlier_entry_is_removed() {
    let server = create_server().tools(["a", "b", "c", "d", "e"].map(constant_tool)).page_size(2);
    let client = TestClient::new(&server, MODERN).await;
    let (mut names, mut params) = (Vec::new(), json!({}));
    for _ in 0..3 {
        let page = client.request_ok("tools/list", params).await;
        names.extend(page["tools"].as_array().unwrap().iter().map(|tool| tool["name"].clone()));
        params = json!({ "cursor": page["nextCursor"] });
        server.remove_tool("a");
    }
    assert_eq!((json!(names), &params["cursor"]), (json!(["a", "b", "c", "d", "e"]), &Value::Null));
    for cursor in [json!("invalid!"), json!(2)] {
        assert_eq!(
            client.request_error("tools/list", json!({ "cursor": cursor })).await["code"],
            -32602
        );
    }
}

#[tokio::test]
async fn template_decodes_variables_and_rejects_path_traversal() {
    for (template, uri, expected) in [
        ("a://{x}/b/{y}.txt", "a://%E4%B8%8A%20/b/1.2.txt", json!({ "x": "上 ", "y": "1.2" })),
        ("a://{x}", "a://b/c", json!(null)),
        ("a.b://{x}", "aXb://c", json!(null)),
        ("file:///{+path}", "file:///a/b..c", json!({ "path": "a/b..c" })),
        ("file://{+path}", "file:///a", json!({ "path": "/a" })),
        ("a://s{?q,n}", "a://s?n=2&other=1&q=..%2F", json!({ "q": "../", "n": "2" })),
        ("a://s/{x}{?q}", "a://s/1", json!({ "x": "1" })),
        ("a://s{/x}{.y}", "a://s/n", json!({ "x": "n" })),
        ("a://{x}", "a://..%2Fsecret", json!(null)),
        ("a://{x}", "a://%2Fetc", json!(null)),
        ("a://{x}", "a://..%5Csecret", json!(null)),
        ("file:///{+path}", "file:///a/../../b", json!(null)),
        ("file:///{+path}", "file:////etc", json!(null)),
        ("docs://{+path}", "docs://a/b", json!({ "path": "a/b" })),
        ("docs://{+path}", "docs:///etc", json!(null)),
        ("docs:{+path}", "docs:/etc", json!(null)),
    ] {
        let read = async |variables: Value| Ok(variables.to_string());
        let server = create_server().template(ResourceTemplate::new(template, "t"), read);
        let reply = TestClient::new(&server, MODERN)
            .await
            .send("resources/read", json!({ "uri": uri }))
            .next()
            .await;
        let actual = reply["result"]["contents"][0]["text"].as_str().unwrap_or("null");
        assert_eq!(serde_json::from_str::<Value>(actual).unwrap(), expected, "{uri}");
    }
}

#[tokio::test]
async fn missing_resource_error_code_depends_on_protocol_version() {
    #[derive(Deserialize, JsonSchema)]
    struct Order {
        id: u32,
    }
    let orders = ResourceTemplate {
        mime_type: Some("a/b".into()),
        ..ResourceTemplate::new("o://{id}", "o")
    };
    let server =
        create_server().template(orders, async |Order { id }| Ok((id == 1).then_some(vec![1_u8])));
    for (version, code) in [(MODERN, -32602), (LEGACY, -32002)] {
        let client = TestClient::new(&server, version).await;
        let contents =
            client.request_ok("resources/read", json!({ "uri": "o://1" })).await["contents"].take();
        assert_eq!(contents, json!([{ "uri": "o://1", "mimeType": "a/b", "blob": "AQ==" }]));
        for uri in ["o://2", "other://1"] {
            let error = client.request_error("resources/read", json!({ "uri": uri })).await;
            assert_eq!((&error["code"], &error["data"]["uri"]), (&json!(code), &json!(uri)));
        }
    }
}

#[tokio::test]
async fn prompt_parses_typed_arguments_from_strings() {
    #[derive(Deserialize, JsonSchema)]
    struct Essay {
        words: u32,
        /// What it is about.
        topic: String,
        formal: Option<bool>,
    }
    let write = async |Essay { words, topic, formal }| Ok(format!("{words} {topic} {formal:?}"));
    let client = TestClient::new(&create_server().prompt("essay", "Writes.", write), MODERN).await;
    let expected = json!([
        { "name": "words", "required": true },
        { "name": "topic", "description": "What it is about.", "required": true },
        { "name": "formal", "required": false },
    ]);
    assert_eq!(
        client.request_ok("prompts/list", json!({})).await["prompts"][0]["arguments"],
        expected
    );
    for (arguments, expected) in [
        (json!({ "words": "9", "topic": "1984", "formal": "" }), "9 1984 None"),
        (json!({ "words": 9, "topic": 1984, "formal": "true" }), "9 1984 Some(true)"),
    ] {
        let result = client
            .request_ok("prompts/get", json!({ "name": "essay", "arguments": arguments }))
            .await;
        assert_eq!(result["messages"][0]["content"]["text"], expected);
    }
    for params in [json!({ "name": "essay" }), json!({ "name": "poem" })] {
        assert_eq!(client.request_error("prompts/get", params).await["code"], -32602);
    }
}

#[tokio::test]
async fn completion_is_truncated_to_100_values() {
    let complete = async |params: CompleteParams| {
        Ok((0..150).map(|n| format!("{}{n}", params.argument.value)).collect())
    };
    let server = create_server().prompt("p", "", async || Ok("")).completion(
        Reference::prompt("p"),
        "a",
        complete,
    );
    let client = TestClient::new(&server, MODERN).await;
    let params = |prompt, name| json!({ "ref": Reference::prompt(prompt), "argument": { "name": name, "value": "x" } });
    let actual =
        client.request_ok("completion/complete", params("p", "a")).await["completion"].take();
    assert_eq!(actual["values"].as_array().unwrap().last().unwrap(), "x99");
    assert_eq!((&actual["total"], &actual["hasMore"]), (&json!(150), &json!(true)));
    assert_eq!(
        client.request_ok("completion/complete", params("p", "b")).await["completion"]["values"],
        json!([])
    );
    assert_eq!(client.request_error("completion/complete", params("q", "a")).await["code"], -32602);
}

#[tokio::test]
async fn app_is_declared_linked_and_read_with_its_csp() {
    let policy = json!({ "ui": { "csp": { "connectDomains": ["https://example.com"] } } });
    let page = Resource { meta: Some((&policy).into()), ..Resource::new("ui://chart", "chart") };
    let client = TestClient::new(
        &create_server().app(page, "<p>").tool(constant_tool("plot").app("ui://chart")),
        MODERN,
    )
    .await;
    let capabilities = client.request_ok("server/discover", json!({})).await["capabilities"].take();
    assert!(capabilities["extensions"]["io.modelcontextprotocol/ui"].is_object());
    let uri =
        client.request_ok("tools/list", json!({})).await["tools"][0]["_meta"]["ui"]["resourceUri"]
            .take();
    let expected = json!({ "uri": uri, "mimeType": "text/html;profile=mcp-app", "text": "<p>", "_meta": policy });
    assert_eq!(
        client.request_ok("resources/read", json!({ "uri": uri })).await["contents"][0],
        expected
    );
}
