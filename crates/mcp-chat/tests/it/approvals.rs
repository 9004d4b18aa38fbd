//! An approval works once, for its user and conversation, whatever else happens.

use std::time::Duration;

use futures_util::future::join_all;
use http::Method;
use mcp_chat::{ChatKey, ChatStore, MemoryChatStore};
use mcp_tools::model::ScriptedModel;
use serde_json::json;
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn concurrent_replayed_and_foreign_approvals_run_the_tool_once() {
    let (store, log) = (MemoryChatStore::new(), CallLog::default());
    let model = ScriptedModel::new().call("pay", "{}").call("pay", "{}").text("Paid.");
    let connect =
        |user| Browser::new(create_chat(store.clone(), &model, log.create_tool("pay", 25)), user);
    let (replicas, other) = ([connect("a"), connect("a")], connect("b"));
    replicas[0].send_prompt("go").await;
    other.send_prompt("go").await;
    let approval = replicas[0].build_approval().await;
    assert_eq!(other.post_message(&approval).await, 409);
    let mut statuses =
        join_all(replicas.iter().cycle().take(4).map(|tab| tab.post_message(&approval))).await;
    statuses.sort();
    assert_eq!(statuses, [200, 409, 409, 409]);
    assert_eq!(replicas[1].post_message(&approval).await, 409);
    assert_eq!(log.take(), ["pay", "finished"]);
    assert_eq!(replicas[1].load_texts().await, ["go", "pay", "Paid."]);
}

#[tokio::test(start_paused = true)]
async fn calls_are_decided_separately_and_a_new_prompt_abandons_the_rest() {
    let log = CallLog::default();
    let model = ScriptedModel::new().calls([("first", "{}"), ("second", "{}")]).text("Fine.");
    let tools = [log.create_tool("first", 0), log.create_tool("second", 0)];
    let browser = Browser::new(create_chat(MemoryChatStore::new(), &model, tools), "a");
    browser.send_prompt("go").await;
    assert_eq!(browser.post_message(&browser.build_approval().await).await, 200);
    let late_approval = browser.build_approval().await;
    browser.send_prompt("stop").await;
    assert_eq!(browser.post_message(&late_approval).await, 409);
    assert_eq!(log.take(), ["second", "finished"]);
    let not_run = "The call was not run: it needs the user's approval.";
    assert_eq!(browser.load_texts().await, ["go", not_run, "second", "stop", "Fine."]);
    assert_eq!(browser.load_messages().await[1]["parts"][1]["state"], "output-error");
}

#[tokio::test(start_paused = true)]
async fn disconnect_or_lost_lease_cancels_the_tool_and_leaves_a_valid_history() {
    for is_disconnect in [true, false] {
        let (store, log) = (MemoryChatStore::new(), CallLog::default());
        let model = ScriptedModel::new().call("pay", "{}").text("Unknown.");
        let mut browser =
            Browser::new(create_chat(store.clone(), &model, log.create_tool("pay", 600)), "a");
        browser.send_prompt("go").await;
        let approval = browser.build_approval().await;
        let body = json!({"id": "chat", "message": approval}).to_string();
        let response = browser.start_request(Method::POST, "/", body).await;
        sleep(Duration::from_secs(1)).await;
        if is_disconnect {
            drop(response);
        } else {
            // The clock jumps past the lease, as it does for a suspended process.
            tokio::time::advance(Duration::from_secs(60)).await;
            browser.chat = create_chat(store.clone(), &model, log.create_tool("pay", 0));
        }
        assert_eq!(browser.post_message(&approval).await, 409);
        browser.send_prompt("and?").await;
        sleep(Duration::from_secs(3600)).await;
        assert_eq!(log.take(), ["pay"]);
        let interrupted = "The call was interrupted; its outcome is unknown.";
        assert_eq!(browser.load_texts().await, ["go", interrupted, "and?", "Unknown."]);
        assert_eq!(browser.load_messages().await[1]["parts"][1]["state"], "output-error");
    }
}

#[tokio::test(start_paused = true)]
async fn stored_size_is_linear_in_the_number_of_approvals() {
    let (store, log) = (MemoryChatStore::new(), CallLog::default());
    let model = (0..60).fold(ScriptedModel::new(), |model, _| model.call("pay", "{}"));
    let browser = Browser::new(create_chat(store.clone(), &model, log.create_tool("pay", 0)), "a");
    browser.send_prompt("go").await;
    let mut sizes = Vec::new();
    for _ in 0..50 {
        assert_eq!(browser.post_message(&browser.build_approval().await).await, 200);
        sizes.push(
            store.load_records(&ChatKey::new(&browser.user, "chat")).await.unwrap().concat().len(),
        );
    }
    assert!(sizes[49] - sizes[48] < (sizes[1] - sizes[0]) * 11 / 10, "{sizes:?}");
}

#[tokio::test(start_paused = true)]
async fn disconnect_before_the_resumed_run_starts_keeps_the_history() {
    let log = CallLog::default();
    let model = ScriptedModel::new().text("Hello.").call("pay", "{}").text("Not paid.");
    let browser =
        Browser::new(create_chat(MemoryChatStore::new(), &model, log.create_tool("pay", 0)), "a");
    browser.send_prompt("hi").await;
    browser.send_prompt("go").await;
    let body = json!({"id": "chat", "message": browser.build_approval().await}).to_string();
    drop(browser.start_request(Method::POST, "/", body).await);
    browser.send_prompt("and?").await;
    assert!(log.take().is_empty());
    assert_eq!(
        browser.load_texts().await,
        ["hi", "Hello.", "go", "The call was not run.", "and?", "Not paid."]
    );
}
