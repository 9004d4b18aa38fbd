//! Caller isolation: an input request or log message for one caller never reaches another.

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use mcp_client::Client;
use mcp_core::__private::lock;
use mcp_core::types::LogLevel;
use mcp_core::{Era, FixedToken, Json};
use mcp_host::{Gateway, Host, Isolation, ServerConfig};
use mcp_http::{Http, HttpService};
use mcp_server::Server;
use tokio::sync::{Barrier, Notify};

use crate::gateway::{ERAS, SERVERS, client_builder, start_gateway_to_all_servers};
use crate::support::*;

const NAMES: [&str; 2] = ["ada", "bob"];

async fn assert_concurrent_elicitations_are_isolated(
    gateway: &Gateway,
    tool: &str,
    eras: [Era; 2],
) {
    // Neither caller responds until both have received an elicitation request.
    let barrier = Arc::new(Barrier::new(2));
    let run_caller = async |(name, era): (&'static str, Era)| {
        let barrier = barrier.clone();
        let handler = elicitation_handler(name, move |_| {
            let barrier = barrier.clone();
            async move { _ = barrier.wait().await }
        });
        let client =
            client_builder(era).input(handler).connect(as_user(gateway, name)).await.unwrap();
        assert_eq!(
            assert_call_succeeds(&client, tool, text_arguments(name)).await,
            format!("{name}:{name} {name}:{name}?"),
            "{tool} {eras:?}"
        );
        client.close().await.unwrap();
    };
    join_all(NAMES.into_iter().zip(eras).map(run_caller)).await;
}

#[tokio::test]
async fn concurrent_callers_receive_only_their_own_elicitations() {
    let (gateway, _) = start_gateway_to_all_servers().await;
    for server in SERVERS {
        for eras in [[Era::Legacy; 2], [Era::Modern; 2], ERAS] {
            assert_concurrent_elicitations_are_isolated(&gateway, &format!("{server}__ask"), eras)
                .await;
        }
    }
    gateway.host().shutdown().await;
}

#[tokio::test]
async fn callers_with_a_fixed_token_use_the_first_process() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("pids");
    let (gateway, _) =
        start_gateway(child_server("a", &["--legacy", "--pids", file.to_str().unwrap()])).await;
    let url = serve_http(HttpService::new(gateway.clone()).protect(FixedToken::new("token"))).await;
    for era in ERAS {
        let builder = client_builder(era).input(elicitation_handler("ada", |_| async {}));
        let client = builder.connect(Http::new(&url).bearer("token")).await.unwrap();
        let calls = (0..8).map(|_| assert_call_succeeds(&client, "a__pid", Json::default()));
        assert_eq!(join_all(calls).await, vec![read_pids(&file).concat(); 8]);
    }
    gateway.host().shutdown().await;
}

#[tokio::test]
async fn ambiguous_elicitation_on_shared_instance_is_rejected() {
    let (gateway, _) =
        start_gateway(child_server("a", &["--legacy"]).isolation(Isolation::Shared)).await;
    for era in ERAS {
        let received = Arc::new(Mutex::new(Vec::new()));
        let (sink, running) = (received.clone(), Arc::new(Notify::new()));
        let ada = elicitation_handler("ada", move |message| {
            lock(&sink).push(message);
            async {}
        });
        let ada = client_builder(era).input(ada).connect(as_user(&gateway, "ada")).await.unwrap();
        let started = running.clone();
        let in_flight = tokio::spawn(
            ada.call_tool("a__wait", Json::default())
                .on_progress(move |_| started.notify_one())
                .into_future(),
        );
        running.notified().await;

        let bob = client_builder(era).connect(as_user(&gateway, "bob")).await.unwrap();
        let result = bob.call_tool("a__ask", text_arguments("bob's secret")).await;
        assert!(result.is_err() || result.is_ok_and(|result| result.is_error()));
        assert_eq!(*lock(&received), [""; 0]);
        in_flight.abort();
    }
    gateway.host().shutdown().await;
}

#[tokio::test]
async fn legacy_cancellation_during_elicitation_does_not_affect_the_next_call() {
    let gateway = Host::builder().gateway(child_server("a", &["--legacy"]));
    let elicited = Arc::new(Notify::new());
    let signal = elicited.clone();
    let stalling_handler = elicitation_handler("ada", move |_| {
        signal.notify_one();
        std::future::pending()
    });
    let ada =
        client_builder(Era::Legacy).input(stalling_handler).connect(gateway.clone()).await.unwrap();
    tokio::select! {
        _ = ada.call_tool("a__ask", text_arguments("ada")) => unreachable!(),
        () = elicited.notified() => {}
    }
    let bob = client_builder(Era::Legacy)
        .input(elicitation_handler("bob", |_| async {}))
        .connect(gateway.clone())
        .await
        .unwrap();
    assert_eq!(
        assert_call_succeeds(&bob, "a__ask", text_arguments("bob")).await,
        "bob:bob bob:bob?"
    );
    gateway.host().shutdown().await;
}

#[tokio::test]
async fn crash_details_are_redacted_for_remote_callers_only() {
    let (gateway, url) = start_gateway(child_server("a", &[])).await;
    let crash =
        async |client: Client| client.call_tool("a__crash", Json::default()).await.unwrap().text();
    let remote = crash(Client::connect(Http::new(&url)).await.unwrap()).await;
    assert!(remote.contains("outcome is unknown") && !remote.contains("code 3"), "{remote}");
    let local = crash(Client::connect(gateway.clone()).await.unwrap()).await;
    assert!(local.contains("code 3"), "{local}");
    gateway.host().shutdown().await;
}

#[tokio::test]
async fn logs_of_shared_stdio_server_are_dropped_after_second_principal() {
    let (gateway, _) = start_gateway(child_server("a", &[]).isolation(Isolation::Shared)).await;
    let logs = Arc::new(Mutex::new(0));
    let count = logs.clone();
    let ada = Client::builder().log_level(LogLevel::Info).on_log(move |_| *lock(&count) += 1);
    let ada = ada.connect(gateway.clone()).await.unwrap();
    assert_call_succeeds(&ada, "a__work", text_arguments("ada")).await;
    assert_eq!(*lock(&logs), 3);
    assert_call_succeeds(
        &Client::connect(as_user(&gateway, "bob")).await.unwrap(),
        "a__echo",
        text_arguments("bob"),
    )
    .await;
    assert_call_succeeds(&ada, "a__work", text_arguments("ada")).await;
    assert_eq!(*lock(&logs), 3);
    gateway.host().shutdown().await;
}

#[tokio::test]
async fn upstream_insufficient_scope_error_is_not_forwarded() {
    let server =
        Server::new("vault", "1.0").tool(constant_tool("open", "").scopes(["vault:write"]));
    let upstream =
        serve_http(HttpService::new(server).protect(FixedToken::new("gateway-token"))).await;
    let vault =
        ServerConfig::url("vault", upstream).header("authorization", "Bearer gateway-token");
    let (gateway, url) = start_gateway(vault).await;
    for era in ERAS {
        let client = client_builder(era).connect(Http::new(&url)).await.unwrap();
        let result = client.call_tool("vault__open", ()).await.unwrap();
        assert!(result.is_error() && !result.text().contains("vault:write"), "{}", result.text());
    }
    gateway.host().shutdown().await;
}
