//! Which failed requests are retried.

use mcp_client::{Client, Outcome};
use serde_json::json;

use crate::helpers::*;
use crate::mock::{
    MockConfig, ResponseBuilder, all_configs, for_each_config, for_each_config_in_memory,
};

#[tokio::test]
async fn non_idempotent_call_with_an_unknown_outcome_is_not_retried() {
    for rule in [ResponseBuilder::reset, ResponseBuilder::disconnect] {
        for_each_config(all_configs, async |server| {
            let client = server.connect().await;
            assert_calls_succeed(&client).await;
            server.once("tools/call", rule);
            let error = assert_error_contains(add_row(&client).await, &["outcome unknown"]);
            assert_eq!(error.outcome(), Outcome::Unknown);
            assert_eq!(server.count_requests("tools/call"), 2);
            assert_calls_succeed(&client).await;
        })
        .await;
    }
}

#[tokio::test]
async fn truncated_response_is_an_unknown_outcome() {
    for_each_config(MockConfig::is_streamable, async |server| {
        server.on("tools/call", |reply| {
            reply.socket("HTTP/1.1 200 OK\r\ncontent-length: 500\r\n\r\n{\"jsonrpc\":").disconnect()
        });
        assert_error_contains(add_row(&server.connect().await).await, &["outcome unknown"]);
        assert_eq!(server.count_requests("tools/call"), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn reads_and_idempotent_tools_are_retried_with_a_new_id() {
    for_each_config_in_memory(all_configs, async |server| {
        let client = server.connect().await;
        server
            .once("tools/list", ResponseBuilder::disconnect)
            .once("resources/read", ResponseBuilder::disconnect);
        client.list_tools().await.unwrap();
        client.read_resource("file:///a").await.unwrap();
        for tool in ["echo", "put_row"] {
            client.list_tools().await.unwrap();
            server.once("tools/call", ResponseBuilder::disconnect);
            assert_eq!(get_text(&client.call_tool(tool, json!({})).await.unwrap()), "done");
        }
        let calls = server.find_requests("tools/call");
        assert_eq!(calls.len(), 4);
        assert_ne!(calls[0].id(), calls[1].id());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn retry_count_defaults_to_two_and_is_configurable() {
    for (builder, expected_attempts) in [(Client::builder(), 3), (Client::builder().retries(0), 1)]
    {
        for_each_config_in_memory(all_configs, async |server| {
            server.on("tools/list", ResponseBuilder::disconnect);
            server.connect_with(builder.clone()).await.list_tools().await.unwrap_err();
            assert_eq!(server.count_requests("tools/list"), expected_attempts);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn retry_unhinted_retries_tools_without_annotations() {
    for_each_config_in_memory(all_configs, async |server| {
        server.once("tools/call", ResponseBuilder::disconnect);
        let client = server.connect_with(Client::builder().retry_unhinted(true)).await;
        assert_eq!(add_row(&client).await.unwrap(), "done");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn json_rpc_error_is_not_retried() {
    for_each_config_in_memory(all_configs, async |server| {
        let client = server.connect().await;
        client.list_tools().await.unwrap();
        server.on("tools/call", |reply| reply.error(-32603, "internal failure"));
        assert_eq!(
            assert_error_contains(call_echo(&client, "a").await, &["internal failure"]).outcome(),
            Outcome::Answered
        );
        assert_eq!(server.count_requests("tools/call"), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn retry_waits_for_retry_after() {
    for status in [429, 503] {
        for_each_config_in_memory(MockConfig::is_http, async |server| {
            let client = server.connect().await;
            server.once("tools/list", move |reply| reply.status(status).header("retry-after", 7));
            client.list_tools().await.unwrap();
            let lists = server.find_requests("tools/list");
            assert_eq!((lists[1].received_at - lists[0].received_at).as_secs(), 7);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn rate_limited_call_is_retried() {
    for_each_config_in_memory(MockConfig::is_http, async |server| {
        server.once("tools/call", |reply| reply.status(429).error(-32000, "slow down"));
        assert_eq!(add_row(&server.connect().await).await.unwrap(), "done");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn retry_after_beyond_the_timeout_fails_immediately() {
    for retry_after in ["3600", "Fri, 31 Dec 2100 23:59:59 GMT", "99999999999999999999999"] {
        for_each_config_in_memory(MockConfig::is_http, async |server| {
            let client = server.connect().await;
            server.on("tools/call", move |reply| {
                reply.status(429).header("retry-after", retry_after)
            });
            let result = tokio::time::timeout(secs(1), add_row(&client)).await.unwrap();
            assert_eq!(assert_error_contains(result, &["429"]).outcome(), Outcome::NotRun);
            assert_eq!(server.count_requests("tools/call"), 1);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn http_408_or_5xx_retries_reads_but_not_writes() {
    for status in [408, 500, 502, 503, 504] {
        for_each_config_in_memory(MockConfig::is_http, async |server| {
            let client = server.connect().await;
            server.once("tools/list", move |reply| reply.status(status));
            client.list_tools().await.unwrap();
            server.once("tools/call", move |reply| reply.status(status));
            assert_error_contains(add_row(&client).await, &[&status.to_string()]);
            assert_eq!(server.count_requests("tools/call"), 1);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn http_4xx_is_not_retried() {
    for status in [400, 401, 403, 413, 422] {
        for_each_config_in_memory(MockConfig::is_http, async |server| {
            server.on("tools/list", move |reply| reply.status(status));
            assert_error_contains(
                server.connect().await.list_tools().await,
                &[&status.to_string()],
            );
            assert_eq!(server.count_requests("tools/list"), 1);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn status_means_not_run_only_if_it_precedes_processing() {
    let unknown = [303, 408, 409, 424, 460, 499, 501].map(|status| (status, Outcome::Unknown));
    let not_run = [400, 401, 403, 405, 413, 415].map(|status| (status, Outcome::NotRun));
    for (status, expected) in unknown.into_iter().chain(not_run) {
        for_each_config_in_memory(MockConfig::is_http, async |server| {
            server.on("tools/call", move |reply| reply.status(status));
            let error = add_row(&server.connect().await).await.unwrap_err();
            assert_eq!(
                (error.outcome(), server.count_requests("tools/call")),
                (expected, 1),
                "{status}"
            );
        })
        .await;
    }
}
