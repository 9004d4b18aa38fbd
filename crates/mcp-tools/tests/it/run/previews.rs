//! Previews of large results, and `read_result`, in the loop and in a `Dispatcher`.

use std::time::Duration;

use mcp_tools::model::{ChatMessage, ScriptedModel, ToolCall, ToolReply};
use mcp_tools::provider::{Dispatcher, Provider};
use mcp_tools::{PausedRun, ResultStore, Tool, ToolSet, generate_text};
use serde_json::{Value, json};

use super::search::build_500_tools;
use crate::support::*;

fn build_text_tool(text: &str) -> Tool {
    let text = text.to_owned();
    Tool::new("fetch", "", move || std::future::ready(Ok(text.clone())))
}

fn build_log(line_count: usize) -> String {
    (0..line_count).map(|index| format!("{index:06} é status=200\n")).collect()
}

async fn call_dispatcher(dispatcher: &Dispatcher, name: &str, arguments: Value) -> ToolReply {
    dispatcher.call(&ToolCall::new("1", name, arguments.to_string())).await
}

/// Returns the preview of `text` under a limit of 1000 bytes, and a function that reads it.
async fn store_text(text: &str) -> (String, impl AsyncFn(Value) -> ToolReply + use<>) {
    let tools = ToolSet::from(build_text_tool(text));
    let dispatcher = tools.for_provider(Provider::OpenAiStrict).max_inline_result_size(1000);
    let preview = call_dispatcher(&dispatcher, "fetch", json!({})).await.text;
    assert!(preview.len() <= 1000, "{preview}");
    let id = extract_result_id(&preview).to_owned();
    (preview, async move |mut arguments: Value| {
        arguments["result_id"] = id.as_str().into();
        let reply = call_dispatcher(&dispatcher, "read_result", arguments).await;
        assert!(reply.text.len() <= 1000, "{}", reply.text);
        reply
    })
}

fn parse_next_offset(text: &str) -> Option<usize> {
    text.rsplit_once("Continue with offset ")?.1.trim_end_matches(".]").parse().ok()
}

#[tokio::test]
async fn large_result_is_previewed_and_readable_from_stored_messages() {
    let log = build_log(100_000);
    let tools = ToolSet::from([build_text_tool(&log), named_tool("pay").needs_approval()]);
    let model = ScriptedModel::new().call("fetch", "{}").call("pay", "{}");
    let answer = generate_text(&model).tools(&tools).prompt("go").await.unwrap();
    assert!(log.len() > 2_000_000 && reply_texts(&answer.messages)[0] == log);
    let request = model.requests().remove(1);
    let preview = reply_texts(&request.messages)[0];
    assert!(preview.starts_with("[Preview of 2100000 bytes, 100000 lines. result_id: "));
    assert!(
        preview.len() < 4096 && preview.contains("]\n000000 é") && preview.contains("099999 é")
    );

    let arguments = json!({"result_id": extract_result_id(preview), "pattern": "^090000"});
    let build_model = || ScriptedModel::new().call("read_result", &arguments).text("done");
    let paused: PausedRun = serde_json::from_value(json!(answer.paused)).unwrap();
    let messages: Vec<ChatMessage> = serde_json::from_value(json!(answer.messages)).unwrap();
    let models = [build_model(), build_model()];
    let runs = [
        generate_text(&models[0]).resume(paused.decide_each(|_| true)),
        generate_text(&models[1]).messages(messages).prompt("more"),
    ];
    for (run, model) in runs.into_iter().zip(&models) {
        let answer = run.tools(&tools).await.unwrap();
        assert!(
            reply_texts(&answer.messages)[2].starts_with("1890000: 090000 é status=200\n[No more")
        );
        assert!(is_request_prefix(&request, &model.requests()[0]));
    }

    let other_conversation = generate_text(build_model()).tools(&tools).prompt("go").await.unwrap();
    assert!(reply_texts(&other_conversation.messages)[0].starts_with("No result has the id"));
}

#[tokio::test]
async fn inline_limit_follows_the_setting_and_the_window() {
    for (size, window, max_inline_bytes, is_previewed) in [
        (64 << 10, 200_000, None, false),
        ((64 << 10) + 1, 200_000, None, true),
        (9000, 8000, None, true),
        (100_000, 200_000, Some(100_000), false),
    ] {
        let model = ScriptedModel::new().call("fetch", "{}").text("done");
        let run =
            generate_text(&model).tools(build_text_tool(&"x".repeat(size))).context_window(window);
        let run =
            max_inline_bytes.into_iter().fold(run, |run, bytes| run.max_inline_result_size(bytes));
        run.prompt("go").await.unwrap();
        assert_eq!(
            reply_texts(&model.requests()[1].messages)[0].len() < size,
            is_previewed,
            "{size}"
        );
    }
}

#[tokio::test]
async fn preview_describes_the_shape_of_json() {
    let items: Vec<_> =
        (0..500).map(|id| json!({"id": id, "tags": ["a"], "owner": null})).collect();
    let (preview, _) = store_text(&json!({"total": 500, "items": items}).to_string()).await;
    let shape = r#"1 line, JSON {"total": number, "items": array of 500 x {"id": number, "tags": array of 1 x string, "owner": null}}."#;
    assert!(preview.contains(shape), "{preview}");

    let (preview, _) = store_text(&format!("{}{}", "[".repeat(50_000), "]".repeat(50_000))).await;
    assert!(preview.starts_with("[Preview of 100000 bytes, 1 line"));
}

#[tokio::test]
async fn ranges_cover_the_whole_text() {
    let text = "日本語é\n".repeat(400);
    let (_, read) = store_text(&text).await;
    let (mut collected, mut next_offset) = (String::new(), Some(0));
    while let Some(offset) = next_offset {
        let reply = read(json!({"offset": offset, "limit": u64::MAX, "pattern": null})).await.text;
        collected.push_str(reply.rsplit_once("\n[Bytes ").unwrap().0);
        next_offset = parse_next_offset(&reply);
    }
    assert_eq!(collected, text);
    assert!(read(json!({"offset": 1, "limit": 1})).await.text.starts_with("日\n[Bytes 0 to 3 of"));
    for arguments in [json!({"offset": 4801}), json!({"offset": -1}), json!({"pattern": "("})] {
        assert!(read(arguments.clone()).await.is_error, "{arguments}");
    }
}

#[tokio::test]
async fn pattern_pages_through_every_matching_line() {
    let log = build_log(300);
    let (_, read) = store_text(&log).await;
    for (pattern, expected_count) in
        [("status", 300), ("^0001", 100), ("x*", 300), ("(?i)STATUS=200$", 300)]
    {
        let (mut match_count, mut next_offset) = (0, Some(0));
        while let Some(offset) = next_offset {
            let reply = read(json!({"pattern": pattern, "offset": offset})).await.text;
            for (offset, line) in reply.lines().filter_map(|line| line.split_once(": ")) {
                assert_eq!(log[offset.parse().unwrap()..].lines().next(), Some(line));
                match_count += 1;
            }
            next_offset = parse_next_offset(&reply);
        }
        assert_eq!(match_count, expected_count, "{pattern}");
    }
    assert!(read(json!({"pattern": "STATUS"})).await.text.starts_with("[No match"));
}

#[tokio::test]
async fn pattern_finds_literal_text_inside_one_long_line() {
    let padding = "é".repeat(5000);
    let (_, read) = store_text(&format!("{padding}items[0]=f(x{padding}items[0]=last")).await;
    assert!(read(json!({"pattern": "f(x"})).await.text.contains("éitems[0]=f(xé"));
    let first_page = read(json!({"pattern": "items[0]"})).await.text;
    let offset = parse_next_offset(&first_page).unwrap_or_default();
    assert!(first_page.contains("items[0]=f(x"));
    assert!(
        read(json!({"pattern": "items[0]", "offset": offset})).await.text.contains("items[0]=last")
    );
}

#[tokio::test]
async fn dispatcher_searches_and_applies_approval_through_call_tool() {
    let tools = build_500_tools().map_named("*_delete_*", Tool::needs_approval);
    let dispatcher = tools.for_provider(Provider::Anthropic);
    assert_eq!(dispatcher.definitions().as_array().unwrap().len(), 3);
    let hits =
        call_dispatcher(&dispatcher, "search_tools", json!({"query": "copy a drive file"})).await;
    assert!(hits.text.starts_with(r#"{"tools":[{"name":"drive_copy_file""#));
    let call_inner =
        async |name| call_dispatcher(&dispatcher, "call_tool", json!({"name": name})).await;
    assert_eq!(call_inner("drive_copy_file").await.text, "drive_copy_file");
    assert!(call_inner("drive_delete_file").await.text.contains("needs the user's approval"));
    assert_eq!(dispatcher.disable_context_budget().tools().iter().len(), 500);
}

#[tokio::test]
async fn dispatcher_of_the_next_step_reads_a_previewed_result() {
    let tools = ToolSet::from(build_text_tool(&"x".repeat(100_000)));
    let first = tools.for_provider(Provider::OpenAi);
    let preview = call_dispatcher(&first, "fetch", json!({})).await.text;
    let arguments = json!({"result_id": extract_result_id(&preview)});
    let second = tools.for_provider(Provider::OpenAi);
    assert!(call_dispatcher(&second, "read_result", arguments.clone()).await.is_error);

    drop(first);
    assert!(call_dispatcher(&second, "read_result", arguments.clone()).await.text.contains("xxxx"));
    let with_own_store = second.result_store(ResultStore::default());
    assert!(call_dispatcher(&with_own_store, "read_result", arguments).await.is_error);
}

#[tokio::test(start_paused = true)]
async fn store_is_isolated_fair_and_bounded() {
    let tools = ToolSet::from(build_text_tool(&"x".repeat(100_000)));
    let store = ResultStore::new(450_000).idle_timeout(Duration::from_secs(60));
    let create_dispatcher =
        |owner| tools.for_provider(Provider::OpenAi).result_store(store.for_owner(owner));
    let fetch_id = async |owner| {
        let reply = call_dispatcher(&create_dispatcher(owner), "fetch", json!({})).await;
        extract_result_id(&reply.text).to_owned()
    };
    let is_readable = async |owner, id: &str| {
        !call_dispatcher(&create_dispatcher(owner), "read_result", json!({"result_id": id}))
            .await
            .is_error
    };
    let ada_id = fetch_id("ada").await;
    let mut bob_ids = Vec::new();
    for _ in 0..10 {
        bob_ids.push(fetch_id("bob").await);
    }
    assert!(is_readable("ada", &ada_id).await && !is_readable("bob", &ada_id).await);
    assert!(is_readable("bob", &bob_ids[7]).await && !is_readable("bob", &bob_ids[6]).await);

    tokio::time::advance(Duration::from_secs(40)).await;
    assert!(is_readable("ada", &ada_id).await);
    tokio::time::advance(Duration::from_secs(40)).await;
    assert!(is_readable("ada", &ada_id).await && !is_readable("bob", &bob_ids[9]).await);
}
