//! Runs the store test suite against the Redis at `REDIS_URL`. `cargo xtask replicas` starts one
//! and runs this.

mod private_servers;
#[macro_use]
#[path = "suite/chats.rs"]
mod chats;
#[macro_use]
mod suite;

use futures_util::StreamExt;
use mcp_core::{Bus, Caller, Handler, Payload, Request, RpcError};
use mcp_oauth::TokenStore;
use mcp_redis::Redis;
use mcp_server::Server;
use mcp_tools::{Context, Tool};
use serde_json::{Value, json};

/// Opens two connections to a namespace that is unique to this test run.
async fn connect_replicas() -> [Redis; 2] {
    let url = std::env::var("REDIS_URL")
        .expect("REDIS_URL must be set to the URL of a test Redis server");
    let namespace = format!("test-{}", getrandom::u64().unwrap());
    let connect = async || Redis::connect(&url).await.unwrap().namespace(&namespace);
    [connect().await, connect().await]
}

suite!(
    #[tokio::test]
    connect_replicas,
    connect_replicas,
    connect_replicas,
    connect_replicas
);

chat_suite!(redis_chats, (connect_replicas().await, ()));

#[tokio::test]
async fn namespaces_share_neither_keys_nor_messages() {
    let ([own, _], [other, _]) = (connect_replicas().await, connect_replicas().await);
    let mut messages = own.subscribe("topic").await.unwrap();
    other.save("user", "other".into()).await.unwrap();
    other.publish("topic", "other".into()).await.unwrap();
    own.publish("topic", "own".into()).await.unwrap();
    assert_eq!(own.load("user").await.unwrap(), None);
    assert_eq!(messages.next().await.unwrap(), "own");
}

#[tokio::test]
async fn request_state_is_valid_on_any_replica_until_its_key_is_rotated_out() {
    let [redis, operator] = connect_replicas().await;
    let call_on_new_replica = async |mut params: Value| -> Result<Value, RpcError> {
        let count_tool =
            Tool::new("count", "Counts roots.", async |cx: Context| Ok(cx.roots("roots")?.len()));
        let server = Server::new("counter", "1.0").tool(count_tool);
        redis.replicate(server.clone()).await.unwrap();
        params["name"] = "count".into();
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {"roots": {}},
        });
        let request = Request::new(1, "tools/call", Payload::encode(&params).unwrap());
        Ok(server.call(request, Caller::default()).outcome().await.unwrap()?.decode()?)
    };
    let state = call_on_new_replica(json!({})).await.unwrap()["requestState"].take();
    let retry_params = json!({"requestState": state, "inputResponses": {"roots": {"roots": []}}});
    for _ in 0..3 {
        assert_eq!(
            call_on_new_replica(retry_params.clone()).await.unwrap()["resultType"],
            "complete"
        );
        operator.rotate_state_key().await.unwrap();
    }
    assert_eq!(call_on_new_replica(retry_params).await.unwrap_err().code, RpcError::INVALID_PARAMS);
}

#[tokio::test]
async fn replicate_shares_tasks_and_notifications_with_existing_clones() {
    let servers = [(); 2]
        .map(|()| Server::new("jobs", "1.0").tool(Tool::new("job", "", async || Ok(7)).task()));
    for (redis, server) in connect_replicas().await.iter().zip(&servers) {
        redis.replicate(server.clone()).await.unwrap();
    }
    let send = |replica: usize, method: &'static str, mut params: Value| {
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}},
        });
        servers[replica]
            .call(Request::new(1, method, Payload::encode(&params).unwrap()), Caller::new())
    };
    let created = send(0, "tools/call", json!({"name": "job"})).outcome().await.unwrap().unwrap();
    let params = json!({"taskId": created.get::<String>("taskId")});
    send(1, "tasks/get", params)
        .outcome()
        .await
        .unwrap()
        .expect("the other replica must find the task");

    let mut changes =
        send(1, "subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    changes.next().await.expect("the acknowledgement").unwrap();
    servers[0].publisher().tools_changed();
    let change = tokio::time::timeout(std::time::Duration::from_secs(60), changes.next()).await;
    let change = change.unwrap().unwrap().unwrap().to_bytes();
    assert!(String::from_utf8_lossy(&change).contains("tools/list_changed"));
}

#[tokio::test]
async fn retried_append_is_ignored() {
    use mcp_http::SessionStore;

    let [redis, _] = connect_replicas().await;
    for _ in 0..2 {
        redis.append("log", 1, "event".into()).await.unwrap();
    }
    assert_eq!(redis.events("log", 0).await.unwrap(), ["event"]);
}
