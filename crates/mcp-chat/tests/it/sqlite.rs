//! The SQLite store's stored format and its queue of operations.

use std::time::Duration;

use futures_util::FutureExt;
use mcp_chat::{ChatKey, ChatStore, SqliteChatStore};
use mcp_core::Identity;

#[tokio::test]
async fn database_of_schema_version_1_opens() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("chats.db");
    let dump = include_str!("../fixtures/sqlite-1.sql");
    rusqlite::Connection::open(&path).unwrap().execute_batch(dump).unwrap();

    let store = SqliteChatStore::open(path).await.unwrap();
    let key = ChatKey::new(&Identity::new("user-1"), "chat-1");
    assert_eq!(store.load_records(&key).await.unwrap(), ["first", "second"]);
    assert_eq!(store.list_chats(&key.principal).await.unwrap(), ["chat-1"]);
}

#[tokio::test]
async fn operation_that_is_no_longer_polled_does_not_block_other_users() {
    let directory = tempfile::tempdir().unwrap();
    let store = SqliteChatStore::open(directory.path().join("chats.db")).await.unwrap();
    // A run is not polled while its browser reads nothing.
    let mut suspended_operations = Vec::new();
    for _ in 0..16 {
        let mut operation = store.list_chats("a");
        let _ = (&mut operation).now_or_never();
        suspended_operations.push(operation);
    }
    let chat_ids = tokio::time::timeout(Duration::from_secs(60), store.list_chats("b")).await;
    assert!(chat_ids.expect("the store is blocked").unwrap().is_empty());
}
