//! Limits on the client's queues when a server sends faster than the client consumes.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::FutureExt;
use mcp_client::{Change, Client, InputHandler};
use mcp_core::RpcError;
use mcp_core::types::ElicitResult;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::helpers::*;
use crate::mock::{MockConfig, MockServer, TransportKind};

/// A client whose elicitation handler blocks until `semaphore` is closed.
struct BlockedClient {
    server: MockServer,
    client: Client,
    semaphore: Arc<Semaphore>,
    started_count: Arc<AtomicUsize>,
    error_count: Arc<AtomicUsize>,
}

impl BlockedClient {
    async fn new() -> Self {
        let server = MockServer::start(MockConfig::legacy(TransportKind::Pipe)).await;
        let semaphore = Arc::new(Semaphore::new(0));
        let [started_count, error_count] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
        let (handler_semaphore, handler_started, handler_errors) =
            (semaphore.clone(), started_count.clone(), error_count.clone());
        let input = InputHandler::new().form(move |_| {
            handler_started.fetch_add(1, SeqCst);
            handler_semaphore.clone().acquire_owned().map(|_| Ok(ElicitResult::default()))
        });
        let builder = Client::builder().input(input.as_tasks()).on_error(move |_| {
            handler_errors.fetch_add(1, SeqCst);
        });
        Self {
            client: server.connect_with(builder).await,
            server,
            semaphore,
            started_count,
            error_count,
        }
    }

    async fn send_elicitations(&self, count: usize, mut params: Value) {
        params["requestedSchema"] = json!({"type": "object"});
        for id in 0..count {
            self.server
                .push_message(json!({"id": id, "method": "elicitation/create", "params": params}))
                .await;
            sleep(millis(1)).await;
        }
    }

    /// Unblocks the handler, and returns how many times it was invoked.
    async fn unblock_handlers(&self) -> usize {
        self.semaphore.close();
        sleep(secs(1)).await;
        assert_calls_succeed(&self.client).await;
        self.started_count.load(SeqCst)
    }
}

#[tokio::test(start_paused = true)]
async fn at_most_1024_server_requests_are_pending_and_32_run_concurrently() {
    for sent_count in [1024, 10_000] {
        let fixture = BlockedClient::new().await;
        fixture.send_elicitations(sent_count, json!({"message": "?"})).await;
        assert_eq!(
            (fixture.started_count.load(SeqCst), fixture.error_count.load(SeqCst)),
            (32, sent_count - 1024)
        );
        let responses = fixture.server.find_requests("response");
        let codes = responses.iter().map(|response| response.message["error"]["code"].as_i64());
        assert!(codes.eq(vec![Some(RpcError::OVERLOADED); sent_count - 1024]));
        assert_eq!(
            (fixture.unblock_handlers().await, fixture.server.count_requests("response")),
            (1024, sent_count)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn user_input_timeout_is_30_minutes() {
    for (minutes, field) in [(29, "result"), (31, "error")] {
        let fixture = BlockedClient::new().await;
        fixture.send_elicitations(1, json!({"message": "?"})).await;
        sleep(secs(60 * minutes)).await;
        fixture.unblock_handlers().await;
        assert!(
            fixture.server.find_requests("response")[0].message[field].is_object(),
            "{minutes}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn at_most_256_server_requests_run_as_tasks() {
    for sent_count in [256, 3000] {
        let fixture = BlockedClient::new().await;
        fixture.send_elicitations(sent_count, json!({"message": "?", "task": {}})).await;
        let responses = fixture.server.find_requests("response");
        let rejected = responses.iter().filter(|response| response.message["error"].is_object());
        assert_eq!((rejected.count(), fixture.unblock_handlers().await), (sent_count - 256, 256));
    }
}

#[tokio::test(start_paused = true)]
async fn large_server_request_holds_several_permits_until_its_response() {
    let message = "?".repeat(1 << 20);
    for params in [json!({"message": message}), json!({"message": message, "task": {}})] {
        let fixture = BlockedClient::new().await;
        for id in 0..1014 {
            let params = json!({"message": "?", "requestedSchema": {}});
            let id = format!("small {id}");
            fixture
                .server
                .push_message(json!({"id": id, "method": "elicitation/create", "params": params}))
                .await;
        }
        // Each request needs five of the ten remaining permits.
        fixture.send_elicitations(4, params).await;
        assert_eq!((fixture.error_count.load(SeqCst), fixture.unblock_handlers().await), (2, 1016));
    }
}

#[tokio::test(start_paused = true)]
async fn unread_notifications_are_bounded_in_count_and_size() {
    let cases = [(256, 0, 256), (5000, 0, 256), (16, 1 << 20, 16), (20, 1 << 20, 16)];
    for method in ["notifications/resources/updated", "notifications/other"] {
        for (sent_count, size, expected_count) in cases {
            let server = MockServer::start(MockConfig::legacy(TransportKind::Pipe)).await;
            let client = server.connect().await;
            let mut changes = client.changes().await.unwrap();
            let padding = "x".repeat(size);
            server.on("tools/call", move |reply| {
                let notification =
                    |n| format!(r#"{{"method":"{method}","params":{{"uri":"{n}{padding}"}}}}"#);
                (0..sent_count)
                    .map(notification)
                    .fold(reply, |reply, notification| reply.send(notification))
                    .default_response()
            });
            add_row(&client).await.unwrap();
            sleep(secs(1)).await;
            let mut unread: Vec<_> =
                std::iter::from_fn(|| changes.recv().now_or_never()?).collect();
            let lagged = unread.pop_if(|last| matches!(last, Change::Lagged)).is_some();
            assert_eq!(
                (unread.len(), lagged),
                (expected_count, sent_count > expected_count),
                "{method}"
            );
        }
    }
}
