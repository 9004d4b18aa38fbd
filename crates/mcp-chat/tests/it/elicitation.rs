//! Elicitations and front-end tools pause a run, and resume on any replica.

use std::time::Duration;

use futures_util::FutureExt;
use http::Method;
use mcp_chat::{ChatKey, ChatStore, MemoryChatStore};
use mcp_client::{Client, InputHandler};
use mcp_core::Version;
use mcp_core::types::{ElicitRequest, ElicitResult};
use mcp_server::Server;
use mcp_tools::model::ScriptedModel;
use mcp_tools::{ClientTools, Context, Tool, ToolError, ToolSet};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::support::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Word {
    word: String,
}

fn build_response(word: &str) -> Value {
    json!({"action": "accept", "content": {"word": word}})
}

/// Creates a tool that elicits `count` words: a local one, or one of a new server of `version`.
async fn create_tools(version: Option<Version>, count: usize) -> ToolSet {
    let tool = Tool::new("ask", "", move |cx: Context| async move {
        let mut words = Vec::new();
        for key in (0..count).map(|index| index.to_string()) {
            words.push(cx.elicit::<Word>(&key, &key)?.ok_or("declined")?.word);
        }
        Ok(words.join(" "))
    });
    let Some(version) = version else { return tool.into() };
    let input = InputHandler::new().form(async |_| Ok(ElicitResult::decline()));
    let client = Client::builder()
        .version(version)
        .input(input)
        .connect(Server::new("words", "1.0").tool(tool));
    client.await.unwrap().tools().await.unwrap()
}

/// Copies the conversation to a store with another bus, which no open call can reach.
async fn copy_store(store: &MemoryChatStore, key: &ChatKey) -> MemoryChatStore {
    write_store(key, store.load_records(key).await.unwrap()).await
}

async fn write_store(key: &ChatKey, records: Vec<String>) -> MemoryChatStore {
    let store = MemoryChatStore::new();
    store.acquire_lease(key, "test", Duration::from_secs(1)).await.unwrap();
    assert!(store.write_records(key, "test", 0, records).await.unwrap());
    store
}

#[tokio::test(start_paused = true)]
async fn each_round_resumes_on_a_replica_with_its_own_server() {
    for version in [None, Some(Version::LATEST), Some(Version::LATEST_LEGACY)] {
        let (store, model) =
            (MemoryChatStore::new(), ScriptedModel::new().call("ask", "{}").text("Done."));
        let connect = async || {
            Browser::new(create_chat(store.clone(), &model, create_tools(version, 2).await), "a")
        };
        let replicas = [connect().await, connect().await, connect().await];
        replicas[0].send_prompt("go").await;
        for (browser, word) in replicas[1..].iter().zip(["red", "fox"]) {
            tokio::time::sleep(Duration::from_secs(120)).await;
            assert_eq!(browser.post_message(&browser.build_output(json!(7)).await).await, 400);
            let response = browser.build_output(build_response(word)).await;
            assert_eq!(browser.post_message(&response).await, 200);
            assert_eq!(browser.post_message(&response).await, 409);
        }
        assert_eq!(replicas[0].load_texts().await, ["go", "red fox", "Done."], "{version:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn lost_open_call_is_repeated_only_if_idempotent_and_the_response_is_reused() {
    for is_idempotent in [true, false] {
        let model = ScriptedModel::new().call("ask", "{}");
        let model = if is_idempotent { model } else { model.call("ask", "{}") }.text("Done.");
        let connect = async |store| {
            let tools = create_tools(Some(Version::LATEST_LEGACY), 1).await;
            let tools = if is_idempotent { tools.map(Tool::idempotent) } else { tools };
            Browser::new(create_chat(store, &model, tools), "a")
        };
        let store = MemoryChatStore::new();
        let browser = connect(store.clone()).await;
        browser.send_prompt("go").await;
        let browser = connect(copy_store(&store, &ChatKey::new(&browser.user, "chat")).await).await;
        assert_eq!(
            browser.post_message(&browser.build_output(build_response("red")).await).await,
            200
        );
        let mut texts = browser.load_texts().await;
        if !is_idempotent {
            assert!(texts.remove(1).contains("its outcome is unknown"));
        }
        assert_eq!(texts, ["go", "red", "Done."]);
    }
}

#[tokio::test(start_paused = true)]
async fn disconnect_cancels_an_open_call_whose_elicitation_was_not_sent_yet() {
    let call_dropped = CancellationToken::new();
    let token = call_dropped.clone();
    let tools = create_tools(Some(Version::LATEST_LEGACY), 1).await.map(move |tool| {
        let token = token.clone();
        tool.wrap(move |tool: Tool, arguments, cx| {
            let guard = token.clone().drop_guard();
            tool.call(arguments, cx).inspect(move |_| drop(guard))
        })
    });
    let tools = tools.with(Tool::new("wait", "", std::future::pending::<Result<(), ToolError>>));
    let model = ScriptedModel::new().calls([("ask", "{}"), ("wait", "{}")]);
    let browser = Browser::new(create_chat(MemoryChatStore::new(), &model, tools), "a");
    let body = json!({"id": "chat", "message": build_prompt("go")}).to_string();
    let response = browser.start_request(Method::POST, "/", body).await;
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert!(!call_dropped.is_cancelled());
    drop(response);
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert!(call_dropped.is_cancelled());
}

#[tokio::test]
async fn elicitation_with_a_script_url_does_not_reach_the_browser() {
    let tool = Tool::new("ask", "", async |cx: Context| {
        cx.ask::<ElicitResult>("link", ElicitRequest::url("Open", "javascript:alert(1)"))?;
        Ok("opened")
    });
    let model = ScriptedModel::new().call("ask", "{}").text("Done.");
    let browser = Browser::new(create_chat(MemoryChatStore::new(), &model, tool), "a");
    browser.send_prompt("go").await;
    assert!(!json!(browser.load_messages().await).to_string().contains("javascript"));
    assert!(browser.load_texts().await[1].contains("must be https or http"));
}

#[tokio::test(start_paused = true)]
async fn stored_chat_of_format_1_resumes_and_a_later_format_is_rejected() {
    let log = CallLog::default();
    let tools = create_tools(None, 1)
        .await
        .with([log.create_tool("pay", 0), Tool::in_browser::<Word>("show", "")]);
    let key = ChatKey::new(&mcp_core::Identity::new("a"), "chat");
    let stored = include_str!("../fixtures/chat-1.jsonl");
    let connect = async |stored: &str| {
        let store = write_store(&key, stored.lines().map(String::from).collect()).await;
        Browser::new(create_chat(store, &ScriptedModel::new().text("Done."), &tools), "a")
    };
    let browser = connect(stored).await;
    assert_eq!(browser.post_message(&browser.build_output(build_response("red")).await).await, 200);
    assert_eq!(browser.post_message(&browser.build_approval().await).await, 200);
    assert_eq!(
        browser.post_message(&browser.build_output(json!({"shown": true})).await).await,
        200
    );
    assert_eq!(
        browser.load_texts().await,
        ["hi", "Hello.", "go", "red", "pay", r#"{"shown":true}"#, "Done."]
    );

    let later = connect(&stored.replace(r#"{"version":1,"#, r#"{"version":2,"#)).await;
    assert_eq!(later.post_message(&build_prompt("next")).await, 500);
}
