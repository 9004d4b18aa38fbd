//! Notifications outside a call: the GET stream and `subscriptions/listen`.

use std::assert_matches;

use futures_util::StreamExt;
use mcp_client::Change;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::helpers::*;
use crate::mock::{
    MockConfig, MockServer, ResponseBuilder, ResponseRule, all_configs, for_each_config,
    for_each_config_in_memory,
};

fn has_get_stream(config: MockConfig) -> bool {
    config.is_streamable() && config.is_legacy()
}

fn build_list_changed_notification(server: &MockServer) -> Value {
    let mut notification = json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"});
    if let Some(listen) = server.find_requests("subscriptions/listen").last() {
        notification["params"] =
            json!({"_meta": {"io.modelcontextprotocol/subscriptionId": listen.id()}});
    }
    notification
}

/// Returns the intervals, in seconds, between consecutive requests named `name`.
fn get_intervals(server: &MockServer, name: &str) -> Vec<f64> {
    server
        .find_requests(name)
        .windows(2)
        .map(|pair| (pair[1].received_at - pair[0].received_at).as_secs_f64())
        .collect()
}

#[tokio::test]
async fn list_changed_notification_is_delivered() {
    for_each_config(all_configs, async |server| {
        let client = server.connect().await;
        let mut changes = client.changes().await.unwrap();
        server.push_message(build_list_changed_notification(&server)).await;
        assert_matches!(changes.next().await, Some(Change::Tools));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn calls_succeed_when_the_get_stream_is_rejected() {
    let rules: [ResponseRule; 10] = [
        |reply| reply.status(400),
        |reply| reply.status(401),
        |reply| reply.status(404),
        |reply| reply.status(405),
        |reply| reply.status(406),
        |reply| reply.status(501),
        |reply| reply.status(302).header("location", "/docs"),
        |reply| reply.http_response(200, "text/plain", "ok"),
        |reply| reply.http_response(200, "application/json", "{}"),
        ResponseBuilder::hang,
    ];
    for rule in rules {
        for_each_config_in_memory(has_get_stream, async |server| {
            server.on("GET", rule);
            let client = server.connect().await;
            assert_calls_succeed(&client).await;
            sleep(secs(600)).await;
            assert_calls_succeed(&client).await;
            client.close().await.unwrap();
            assert_eq!((server.count_requests("GET"), server.count_requests("initialize")), (1, 1));
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn get_stream_reconnects_with_exponential_backoff_and_jitter() {
    let rules: [ResponseRule; 6] = [
        ResponseBuilder::start_event_stream,
        |reply| reply.raw(": hello\n\nid: 1\ndata:\n\n"),
        |reply| reply.raw("retry: 0\n\n"),
        |reply| reply.status(503),
        |reply| reply.status(409),
        ResponseBuilder::disconnect,
    ];
    for rule in rules {
        for_each_config_in_memory(has_get_stream, async |server| {
            server.on("GET", rule);
            let client = server.connect().await;
            sleep(secs(600)).await;
            let intervals = get_intervals(&server, "GET");
            assert!((20..45).contains(&intervals.len()), "{intervals:?}");
            assert!(intervals.iter().all(|interval| *interval <= 30.01), "{intervals:?}");
            assert!(intervals[12..].iter().all(|interval| *interval >= 15.0), "{intervals:?}");
            assert!(
                intervals[12..].windows(2).any(|pair| pair[0] != pair[1]),
                "no jitter: {intervals:?}"
            );
            assert_calls_succeed(&client).await;
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn reconnects_are_rate_limited_when_each_stream_sends_a_message() {
    for_each_config_in_memory(has_get_stream, async |server| {
        server.on("GET", |reply| {
            reply
                .raw("retry: 0\n\n")
                .notify("notifications/message", json!({"level": "info", "data": 1}))
        });
        let _client = server.connect().await;
        sleep(secs(60)).await;
        assert!(server.count_requests("GET") < 250, "{}", server.count_requests("GET"));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn get_stream_resumes_with_the_last_event_id_and_retry_delay() {
    for_each_config_in_memory(has_get_stream, async |server| {
        server.on("GET", |reply| match reply.nth {
            1 => reply.raw("retry: 45000\nid: 4\ndata:\n\n"),
            2 => reply.raw("event: tick\nid: 5\ndata: {}\n\n"),
            3 => reply.start_event_stream(),
            _ => reply.default_response(),
        });
        let _client = server.connect().await;
        server.wait_for_request("GET", 4).await;
        let gets = server.find_requests("GET");
        let ids: Vec<_> = gets.iter().map(|get| get.header("last-event-id")).collect();
        assert_eq!(ids, [None, Some("4"), Some("5"), Some("5")]);
        assert!(get_intervals(&server, "GET").iter().all(|interval| *interval as u64 == 45));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn backoff_resets_after_a_long_lived_stream() {
    for_each_config_in_memory(has_get_stream, async |server| {
        server.on("GET", |reply| {
            if reply.nth == 9 {
                reply.start_event_stream().delay(secs(100))
            } else {
                reply.start_event_stream()
            }
        });
        let _client = server.connect().await;
        server.wait_for_request("GET", 10).await;
        assert!(get_intervals(&server, "GET")[8] <= 101.01);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn notifications_continue_after_an_idle_period_and_a_disconnect() {
    for restarted in [false, true] {
        for_each_config_in_memory(all_configs, async |server| {
            let client = server.connect().await;
            let mut changes = client.changes().await.unwrap();
            sleep(secs(3600)).await;
            assert!(
                server.count_requests("subscriptions/listen") <= 1,
                "a subscription must not time out"
            );
            if restarted {
                server.expire_sessions();
            }
            server.close_stream().await;
            sleep(secs(60)).await;
            server.push_message(build_list_changed_notification(&server)).await;
            while !matches!(changes.next().await.unwrap(), Change::Tools) {}
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn subscription_reconnects_with_backoff() {
    for_each_config_in_memory(
        |config| config.modern,
        async |server| {
            server.on("subscriptions/listen", |reply| {
                let meta = json!({"io.modelcontextprotocol/subscriptionId": reply.request.id()});
                let acknowledgement =
                    json!({"_meta": meta, "notifications": {"toolsListChanged": true}});
                reply
                    .notify("notifications/subscriptions/acknowledged", acknowledgement)
                    .disconnect()
            });
            let client = server.connect().await;
            let _changes = client.changes().await.unwrap();
            sleep(secs(600)).await;
            assert!((10..60).contains(&server.count_requests("subscriptions/listen")));
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_after_a_client_is_dropped() {
    for_each_config_in_memory(all_configs, async |server| {
        server.on("GET", |reply| reply.default_response());
        drop(server.connect().await);
        sleep(secs(10)).await;
        let names_before = server.request_names();
        sleep(secs(600)).await;
        assert_eq!(server.request_names(), names_before);
        assert_eq!(server.count_requests("disconnect"), server.count_requests("GET"));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn failed_replay_is_reported_as_lagged() {
    for_each_config_in_memory(has_get_stream, async |server| {
        server.on("GET", |reply| match (reply.nth, reply.request.header("last-event-id")) {
            (1, _) => reply.raw("id: 1\ndata:\n\n").delay(secs(60)),
            (_, Some(_)) => reply.http_response(400, "text/plain", "Invalid event ID"),
            (_, None) => reply.default_response(),
        });
        let client = server.connect().await;
        assert_matches!(client.changes().await.unwrap().next().await, Some(Change::Lagged));
        assert_eq!(server.count_requests("GET"), 3);
    })
    .await;
}
