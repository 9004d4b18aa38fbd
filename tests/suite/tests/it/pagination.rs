//! Pagination of list results.

use serde_json::{Value, json};

use crate::helpers::*;
use crate::mock::{
    MockConfig, MockServer, TransportKind, all_configs, build_tool, for_each_config,
    for_each_config_in_memory,
};

/// Serves `tools/list` from `page`, which maps a cursor to tool names and the next cursor.
fn serve_pages(
    server: &MockServer,
    page: impl Fn(Option<&str>) -> (Vec<String>, Value) + Send + Sync + 'static,
) {
    server.on("tools/list", move |reply| {
        let (names, next) = page(reply.request.params()["cursor"].as_str());
        let tools: Vec<_> = names.iter().map(|name| build_tool(name)).collect();
        reply.result(json!({"tools": tools, "nextCursor": next}))
    });
}

fn split_names(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

#[tokio::test]
async fn cursors_are_sent_back_verbatim() {
    for_each_config(all_configs, async |server| {
        serve_pages(&server, |cursor| match cursor {
            None => (split_names("a"), json!("")),
            Some("") => (split_names(""), json!("0")),
            Some("0") => (split_names("b a"), json!(" \"é\"\n=")),
            Some(" \"é\"\n=") => (split_names("c"), Value::Null),
            Some(other) => panic!("unknown cursor {other:?}"),
        });
        assert_eq!(list_tool_names(&server.connect().await).await.unwrap(), ["a", "b", "c"]);
        assert!(server.find_requests("tools/list")[0].params().get("cursor").is_none());
    })
    .await;
}

#[tokio::test]
async fn cursor_loop_with_no_new_entries_ends_pagination() {
    for_each_config(all_configs, async |server| {
        serve_pages(&server, |_| (split_names("a b"), json!("")));
        assert_eq!(list_tool_names(&server.connect().await).await.unwrap(), ["a", "b"]);
        assert_eq!(server.count_requests("tools/list"), 4);

        serve_pages(&server, |cursor| match cursor {
            Some("x") => (split_names("b"), json!("y")),
            _ => (split_names("a"), json!("x")),
        });
        assert_eq!(list_tool_names(&server.connect().await).await.unwrap(), ["a", "b"]);
    })
    .await;
}

#[tokio::test]
async fn constant_cursor_is_followed_and_its_pages_are_not_cached() {
    for_each_config_in_memory(all_configs, async |server| {
        server.on("tools/list", |reply| {
            let page_index = (reply.nth - 1) % 6;
            let names = split_names(["a", "b", "", "b", "c", "d"][page_index]);
            let tools: Vec<_> = names.iter().map(|name| build_tool(name)).collect();
            let cursor = (page_index < 5).then_some("c");
            reply.result(json!({"tools": tools, "nextCursor": cursor, "ttlMs": 600_000}))
        });
        let client = server.connect().await;
        for _ in 0..2 {
            assert_eq!(list_tool_names(&client).await.unwrap(), ["a", "b", "c", "d"]);
        }
    })
    .await;
}

#[tokio::test]
async fn all_pages_of_a_long_list_are_fetched() {
    for_each_config_in_memory(all_configs, async |server| {
        serve_pages(&server, |cursor| {
            let page = cursor.map_or(1, |cursor| cursor.parse().unwrap());
            (
                vec![format!("t{page}")],
                if page < 300 { json!((page + 1).to_string()) } else { Value::Null },
            )
        });
        assert_eq!(list_tool_names(&server.connect().await).await.unwrap().len(), 300);
    })
    .await;
}

#[tokio::test]
async fn endless_unique_cursors_with_no_new_entries_are_an_error() {
    for_each_config_in_memory(
        |config| config.modern && config.is_pipe(),
        async |server| {
            serve_pages(&server, |cursor| {
                let page: u32 = cursor.map_or(1, |cursor| cursor.parse().unwrap());
                (split_names("a"), json!((page + 1).to_string()))
            });
            assert_error_contains(server.connect().await.list_tools().await, &["no new entry"]);
            assert_eq!(server.count_requests("tools/list"), 101);
        },
    )
    .await;
}

#[tokio::test]
async fn failed_page_fails_the_whole_list() {
    for_each_config(all_configs, async |server| {
        server.on("tools/list", |reply| match reply.request.params()["cursor"].as_str() {
            None => reply.result(json!({"tools": [build_tool("a")], "nextCursor": "2"})),
            Some(_) => reply.error(-32603, "the index is down"),
        });
        assert_error_contains(server.connect().await.list_tools().await, &["the index is down"]);
    })
    .await;
}

#[tokio::test]
async fn resources_and_prompts_are_paginated_like_tools() {
    for_each_config(all_configs, async |server| {
        for (method, key) in [("resources/list", "resources"), ("prompts/list", "prompts")] {
            server.on(method, move |reply| {
                let name = if reply.request.params()["cursor"] == "" { "b" } else { "a" };
                reply.result(
                    json!({key: [{"name": name, "uri": format!("x:{name}")}], "nextCursor": ""}),
                )
            });
        }
        let client = server.connect().await;
        assert_eq!(client.list_resources().await.unwrap().len(), 2);
        assert_eq!(client.list_prompts().await.unwrap().len(), 2);
    })
    .await;
}

#[tokio::test]
async fn endless_list_fails_at_the_page_or_entry_limit() {
    for (per_page, limit) in [(1, "5000 pages"), (10_000, "200000 entries")] {
        let server = MockServer::start(MockConfig::modern(TransportKind::Pipe)).await;
        server.on("tools/list", move |reply| {
            let page: u32 = reply.request.params()["cursor"]
                .as_str()
                .map_or(0, |cursor| cursor.parse().unwrap());
            let tools: Vec<_> =
                (0..per_page).map(|n| format!(r#"{{"name":"{page}.{n}"}}"#)).collect();
            reply.raw_result(&format!(
                r#"{{"tools":[{}],"nextCursor":"{}"}}"#,
                tools.join(","),
                page + 1
            ))
        });
        assert_error_contains(server.connect().await.list_tools().await, &[limit]);
    }
}
