//! Runs the store test suite against the in-memory stores, and the tests that need no Redis server.

#[macro_use]
#[path = "../suite/chats.rs"]
mod chats;
#[macro_use]
#[path = "../suite/mod.rs"]
mod suite;

use std::sync::Arc;

use mcp_chat::{MemoryChatStore, SqliteChatStore};
use mcp_core::MemoryBus;
use mcp_http::MemorySessionStore;
use mcp_oauth::MemoryTokenStore;
use mcp_redis::Redis;
use mcp_server::MemoryTaskStore;

fn clone_pair<T: Clone>(store: T) -> [T; 2] {
    [store.clone(), store]
}

async fn create_session_stores() -> [MemorySessionStore; 2] {
    clone_pair(MemorySessionStore::new())
}

async fn create_task_stores() -> [MemoryTaskStore; 2] {
    clone_pair(MemoryTaskStore::default())
}

async fn create_buses() -> [MemoryBus; 2] {
    clone_pair(MemoryBus::new())
}

async fn create_token_stores() -> [Arc<MemoryTokenStore>; 2] {
    clone_pair(Arc::default())
}

suite!(
    #[tokio::test(start_paused = true)]
    create_session_stores,
    create_task_stores,
    create_buses,
    create_token_stores
);

async fn open_sqlite_stores() -> ([SqliteChatStore; 2], tempfile::TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let open = async || SqliteChatStore::open(directory.path().join("chats.db")).await.unwrap();
    ([open().await, open().await], directory)
}

chat_suite!(memory_chats, (clone_pair(MemoryChatStore::new()), ()));
chat_suite!(sqlite_chats, open_sqlite_stores().await);

#[tokio::test]
async fn connect_error_includes_the_address_but_not_the_password() {
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap().to_string();
    tokio::spawn(async move { drop(socket.accept().await) });
    for (url, expected) in [
        (format!("redis://:hunter2@{address}"), address.as_str()),
        (format!("http://:hunter2@{address}"), "not a Redis URL"),
    ] {
        let error = Redis::connect(url).await.unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}
