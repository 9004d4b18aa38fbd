//! Connect and request timeouts, with a paused clock.

use mcp_client::{Client, Outcome};
use serde_json::json;
use tokio::time::Instant;

use crate::helpers::*;
use crate::mock::{ResponseBuilder, all_configs, for_each_config_in_memory};

fn report_progress_for(reply: ResponseBuilder, seconds: u32) -> ResponseBuilder {
    (1..=seconds / 5).fold(reply, |reply, progress| reply.delay(secs(5)).progress(progress.into()))
}

#[tokio::test(start_paused = true)]
async fn default_connect_timeout_is_60_seconds() {
    for_each_config_in_memory(all_configs, async |server| {
        server.on("*", ResponseBuilder::hang);
        let start = Instant::now();
        assert_error_contains(server.try_connect().await, &["60"]);
        assert!((60..66).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn request_timeout_does_not_apply_to_connect() {
    for_each_config_in_memory(all_configs, async |server| {
        let first_method = if server.config().modern { "server/discover" } else { "initialize" };
        server.on(first_method, |reply| reply.delay(secs(40)).default_response());
        assert_calls_succeed(&server.connect_with(Client::builder().timeout(secs(2))).await).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn call_times_out_after_60_idle_seconds_without_retry() {
    for_each_config_in_memory(all_configs, async |server| {
        let client = server.connect().await;
        server.on("tools/call", ResponseBuilder::hang);
        let start = Instant::now();
        assert_eq!(
            assert_error_contains(add_row(&client).await, &["60"]).outcome(),
            Outcome::Unknown
        );
        assert_eq!((start.elapsed().as_secs(), server.count_requests("tools/call")), (60, 1));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn progress_resets_the_idle_timeout_without_a_progress_handler() {
    for_each_config_in_memory(all_configs, async |server| {
        server.on("tools/call", |reply| report_progress_for(reply, 90).default_response());
        assert_eq!(add_row(&server.connect().await).await.unwrap(), "done");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn progress_on_the_get_stream_resets_the_idle_timeout() {
    for_each_config_in_memory(
        |config| config.is_streamable() && config.is_legacy(),
        async |server| {
            server.on("tools/call", |reply| reply.delay(secs(90)).default_response());
            let client = server.connect().await;
            let send_progress = async {
                let token = server.wait_for_request("tools/call", 1).await.params()["_meta"]["progressToken"].clone();
                tokio::time::sleep(secs(45)).await;
                let params = json!({"progressToken": token, "progress": 1});
                server.push_message(json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})).await;
            };
            assert_eq!(tokio::join!(add_row(&client), send_progress).0.unwrap(), "done");
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn total_timeout_is_600_seconds_despite_progress() {
    for_each_config_in_memory(all_configs, async |server| {
        let client = server.connect().await;
        server.on("tools/call", |reply| report_progress_for(reply, 3600).default_response());
        let start = Instant::now();
        add_row(&client).await.unwrap_err();
        assert_eq!(start.elapsed().as_secs(), 600);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn unrelated_messages_do_not_reset_the_idle_timeout() {
    for_each_config_in_memory(all_configs, async |server| {
        let client = server.connect().await;
        server.on("tools/call", |reply| {
            (0..100).fold(reply, |reply, progress| {
                reply
                    .delay(secs(5))
                    .notify("notifications/message", json!({"level": "info", "data": "busy"}))
                    .notify(
                        "notifications/progress",
                        json!({"progressToken": "other", "progress": progress}),
                    )
                    .raw(": keep-alive\n\n")
            })
        });
        let start = Instant::now();
        add_row(&client).await.unwrap_err();
        assert_eq!(start.elapsed().as_secs(), 60);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn progress_is_routed_to_its_call_and_is_monotonic() {
    for_each_config_in_memory(all_configs, async |server| {
        server.on("tools/call", |reply| {
            [0.25, 2.0, 1.0, 3.5]
                .into_iter()
                .fold(reply, ResponseBuilder::progress)
                .default_response()
        });
        let client = server.connect().await;
        let collect_progress = async || {
            let (sender, updates) = std::sync::mpsc::channel();
            let call = client.call_tool("add_row", json!({}));
            call.on_progress(move |update| sender.send(update.progress).unwrap()).await.unwrap();
            updates.try_iter().collect::<Vec<_>>()
        };
        assert_eq!(
            tokio::join!(collect_progress(), collect_progress()),
            (vec![0.25, 2.0, 3.5], vec![0.25, 2.0, 3.5])
        );
    })
    .await;
}
