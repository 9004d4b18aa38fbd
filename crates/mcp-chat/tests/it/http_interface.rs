//! Authentication, routes, limits and failures.

use http::{Method, Request};
use mcp_chat::{Chat, MemoryChatStore};
use mcp_core::FixedToken;
use mcp_tools::model::ScriptedModel;
use mcp_tools::{ToolSet, stream_text};
use serde_json::json;
use tower_service::Service;

use crate::support::*;

#[tokio::test]
async fn request_needs_an_identity_and_a_valid_json_body() {
    let chat =
        create_chat(MemoryChatStore::new(), &ScriptedModel::new().text("OK"), ToolSet::new());
    let valid_body = json!({"id": "chat", "message": build_prompt("go")}).to_string();
    let response =
        chat.clone().call(Request::post("/").body(valid_body.clone()).unwrap()).await.unwrap();
    assert_eq!(response.status(), 401);
    let mut chat = chat.auth(FixedToken::new("secret")).max_body_size(200);
    for (token, content_type, body, expected) in [
        ("wrong", "application/json", valid_body.clone(), 401),
        ("secret", "text/plain", valid_body.clone(), 415),
        ("secret", "application/json", " ".repeat(201), 413),
        ("secret", "application/json", "{".into(), 400),
        ("secret", "application/json", valid_body.replace("user", "system"), 400),
        ("secret", "application/json", valid_body.replace(r#""text":"go""#, r#""text":" ""#), 400),
        ("secret", "application/json", valid_body.replace("chat", ""), 400),
        ("secret", "application/json", valid_body, 200),
    ] {
        let request = Request::post("/").header("authorization", format!("Bearer {token}"));
        let request = request.header("content-type", content_type).body(body.clone()).unwrap();
        assert_eq!(chat.call(request).await.unwrap().status(), expected, "{body}");
    }
}

#[tokio::test]
async fn user_lists_reads_and_deletes_only_their_own_chats() {
    let chat =
        create_chat(MemoryChatStore::new(), &ScriptedModel::new().text("OK"), ToolSet::new());
    let (own, other) = (Browser::new(chat.clone(), "a"), Browser::new(chat, "b"));
    own.send_prompt("go").await;
    assert!(other.load_messages().await.is_empty());
    assert_eq!(other.send_request(Method::DELETE, "/chat", String::new()).await.0, 204);
    assert_eq!(own.send_request(Method::GET, "/", String::new()).await.1, r#"["chat"]"#);
    own.send_request(Method::DELETE, "/chat", String::new()).await;
    assert_eq!(own.send_request(Method::GET, "/", String::new()).await.1, "[]");
}

#[tokio::test(start_paused = true)]
async fn full_store_or_panic_is_a_masked_error_and_releases_the_conversation() {
    let long_reply = ScriptedModel::new().text("x".repeat(10_000));
    let full = create_chat(MemoryChatStore::with_max_bytes(4000), &long_reply, ToolSet::new());
    let panicking = Chat::new(MemoryChatStore::new(), async |_| {
        Ok(stream_text(ScriptedModel::new()).before_step(|_| panic!("expected by the test")))
    });
    for chat in [full, panicking] {
        let browser = Browser::new(chat, "a");
        let body = json!({"id": "chat", "message": build_prompt("1")}).to_string();
        let (_, events) = browser.send_request(Method::POST, "/", body).await;
        assert!(events.contains(r#"{"type":"error","errorText":"An error occurred."}"#));
        browser.send_prompt("2").await;
        assert_eq!(browser.load_texts().await, ["1", "2"]);
    }
}
