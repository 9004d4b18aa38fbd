//! A server that hangs, floods or fails does not affect the others, and a reload loses no call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use mcp_client::{Change, Client, Step};
use mcp_core::names::method;
use mcp_core::types::Resource;
use mcp_core::{Era, Exchange, Json, RpcError, TransportError, TransportErrorKind};
use mcp_host::{Config, ConfigLoader, Host, ServerConfig, ServerState};
use mcp_host_tests::{Legacy, create_server};
use mcp_http::HttpService;
use mcp_server::Server;
use mcp_tools::Tool;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::gateway::{ERAS, client_builder};
use crate::support::*;

fn create_resource_server(label: &'static str) -> Server {
    create_server(label)
        .resource(Resource::new(format!("note://{label}"), label), move || {
            std::future::ready(Ok(label))
        })
        .prompt("greet", "", async || Ok("Hello"))
}

#[tokio::test(start_paused = true)]
async fn hung_server_delays_lists_and_reads_by_five_seconds_and_is_restarted() {
    let (is_hung, start_count) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU32::new(0)));
    let (flag, count) = (is_hung.clone(), start_count.clone());
    let hung = ServerFactory(move || {
        let (flag, is_first) = (flag.clone(), count.fetch_add(1, Ordering::SeqCst) == 0);
        intercept(create_resource_server("hung"), move |_| {
            (is_first && flag.load(Ordering::SeqCst)).then(never_respond)
        })
    });
    let gateway = Host::builder().gateway(Config::from_iter([
        ServerConfig::connect("a", create_resource_server("a")),
        ServerConfig::connect("hung", hung),
    ]));
    let client = Client::connect(gateway.clone()).await.unwrap();
    is_hung.store(true, Ordering::SeqCst);
    let started_at = Instant::now();
    let (prompts, read) = tokio::join!(client.list_prompts(), client.read_resource("note://a"));
    assert_eq!((prompts.unwrap().len(), read.unwrap().contents.len()), (1, 1));
    client.list_prompts().await.unwrap();
    assert!(started_at.elapsed() < Duration::from_millis(5100));

    sleep(Duration::from_secs(90)).await;
    assert_eq!(start_count.load(Ordering::SeqCst), 2);
    assert_eq!(assert_call_succeeds(&client, "hung__label", Json::default()).await, "hung");
}

#[tokio::test(start_paused = true)]
async fn timeouts_do_not_restart_a_server_that_responds_to_pings() {
    let gateway =
        Host::builder().gateway(stateful_server("a").call_timeout(Duration::from_secs(1)));
    let client = Client::connect(gateway).await.unwrap();
    add_item(&client, "kept").await;
    for _ in 0..5 {
        assert!(client.call_tool("a__wait", ()).await.unwrap().is_error());
        sleep(Duration::from_secs(60)).await;
    }
    assert_eq!(add_item(&client, "").await, "kept");
}

#[tokio::test]
async fn calls_to_one_server_cannot_take_the_whole_limit() {
    let gateway = Host::builder().gateway(Config::from_iter(["a", "b"].map(stateful_server)));
    let client = Client::builder().retries(0).connect(gateway.clone()).await.unwrap();
    let mut calls: futures_util::stream::FuturesUnordered<_> =
        (0..1500).map(|_| client.call_tool("b__wait", ())).collect();
    let error = calls.next().await.unwrap().unwrap_err();
    assert_eq!(error.rpc_error().unwrap().code, RpcError::OVERLOADED);
    assert_eq!(add_item(&client, "x").await, "x");
}

#[tokio::test]
async fn abandoned_elicitations_block_nothing() {
    let gateway = Host::builder().gateway(child_server("a", &["--legacy"]));
    let builder = client_builder(Era::Modern).input(elicitation_handler("ada", |_| async {}));
    let client = builder.connect(gateway.clone()).await.unwrap();
    for _ in 0..300 {
        let step = client.call_tool("a__ask", text_arguments("q")).step().await.unwrap();
        assert!(matches!(step, Step::InputRequired(_)));
    }
    assert_eq!(add_item(&client, "x").await, "x");
    gateway.host().shutdown().await;
}

#[tokio::test(start_paused = true)]
async fn change_notifications_are_coalesced_with_backoff() {
    let (server, list_count) = (create_resource_server("a"), Arc::new(AtomicU32::new(0)));
    let (publisher, count) = (server.publisher(), list_count.clone());
    let upstream = intercept(server.clone(), move |request| {
        if request.method == method::LIST_TOOLS {
            count.fetch_add(1, Ordering::SeqCst);
            publisher.tools_changed();
        }
        None
    });
    let gateway = Host::builder().gateway(ServerConfig::connect("a", upstream));
    let client = Client::connect(gateway).await.unwrap();
    let changes = client.changes().await.unwrap().take_until(sleep(Duration::from_secs(60)));
    let flood = async {
        for _ in 0..2000 {
            server.publisher().resources_changed();
            sleep(Duration::from_millis(5)).await;
        }
    };
    let (changes, ()) = tokio::join!(changes.collect::<Vec<_>>(), flood);
    let change_count = changes.iter().filter(|change| matches!(change, Change::Resources)).count();
    assert!((1..=12).contains(&change_count), "{change_count}");
    assert!((2..=16).contains(&list_count.load(Ordering::SeqCst)), "{list_count:?}");
}

#[tokio::test]
async fn paging_fetches_the_upstream_list_once() {
    let server = (0..95).fold(Server::new("a", "1"), |server, index| {
        server.resource(Resource::new(format!("row://{index}"), "row"), async || Ok(""))
    });
    let list_count = Arc::new(AtomicU32::new(0));
    let count = list_count.clone();
    let upstream = intercept(server, move |request| {
        count.fetch_add((request.method == method::LIST_RESOURCES).into(), Ordering::SeqCst);
        None
    });
    let gateway = Host::builder().gateway(ServerConfig::connect("a", upstream));
    let client = Client::connect(gateway.server(|server| server.page_size(10))).await.unwrap();
    assert_eq!(client.list_resources().await.unwrap().len(), 95);
    assert_eq!(list_count.load(Ordering::SeqCst), 1);
}

#[tokio::test]
async fn tool_of_unavailable_server_is_not_reported_as_unknown() {
    let missing = ServerConfig::command("a", "no-such-mcp-server", ["x"]);
    let gateway = Host::builder().gateway(missing);
    let client = Client::connect(as_user(&gateway, "ada")).await.unwrap();
    let result = client.call_tool("a__echo", ()).await.unwrap();
    assert!(result.is_error() && result.text().contains("not available"), "{}", result.text());
    assert!(!result.text().contains("no-such"));
}

#[tokio::test(start_paused = true)]
async fn task_is_followed_through_an_outage_and_never_reported_as_not_run() {
    for (failure_count, expected) in [(8, "charged"), (u32::MAX, "outcome is unknown")] {
        let (tool, poll_count) =
            (constant_tool("charge", "charged").task_required(), AtomicU32::new(0));
        let upstream = intercept(Server::new("a", "1").tool(tool), move |request| {
            let error = TransportError::not_run(TransportErrorKind::Connect, "refused");
            (request.method == method::GET_TASK
                && poll_count.fetch_add(1, Ordering::SeqCst) < failure_count)
                .then(|| Exchange::failed(error))
        });
        let gateway = Host::builder().gateway(ServerConfig::connect("a", upstream));
        let builder = Client::builder().timeout(Duration::from_hours(1));
        let client = builder.connect(as_user(&gateway, "ada")).await.unwrap();
        let text = client.call_tool("a__charge", ()).await.unwrap().text();
        assert!(text.contains(expected), "{text}");
    }
}

#[tokio::test]
async fn reload_drains_calls_and_input_rounds_on_the_previous_process() {
    for (era, args) in ERAS.into_iter().flat_map(|era| [(era, &["--legacy"][..]), (era, &[])]) {
        let gateway = Host::builder().gateway(child_server("a", args));
        let (elicited, reloaded) =
            (Arc::new(Notify::new()), Arc::new(tokio::sync::Semaphore::new(0)));
        let signals = (elicited.clone(), reloaded.clone());
        let handler = elicitation_handler("ada", move |_| {
            let (elicited, reloaded) = signals.clone();
            elicited.notify_one();
            async move { drop(reloaded.acquire().await) }
        });
        let client = client_builder(era).input(handler).connect(gateway.clone()).await.unwrap();
        let get_pid = async || assert_call_succeeds(&client, "a__pid", Json::default()).await;
        let old_pid = get_pid().await;
        let reload = async {
            elicited.notified().await;
            gateway.host().reload(child_server("a", &[args, &["new"]].concat()));
            assert_ne!(get_pid().await, old_pid);
            reloaded.add_permits(1);
        };
        let (text, ()) =
            tokio::join!(assert_call_succeeds(&client, "a__ask", text_arguments("q")), reload);
        assert_eq!(text, "ada:q ada:q?");
        wait_until("the previous process exits", async || !is_running(&old_pid)).await;
        gateway.host().shutdown().await;
    }
}

#[tokio::test]
async fn reload_keeps_running_server_whose_entry_became_invalid() {
    let parse =
        |entry| ConfigLoader::new().ignore_process_env().parse(&json!({"a": entry}).to_string());
    let host = Host::builder().connect(parse(json!({"command": FIXTURE})).unwrap()).await.unwrap();
    let pid = call_tool(&host.tools(), "a__pid").await.unwrap();
    host.reload(parse(json!({"command": FIXTURE, "env": {"KEY": "${UNSET}"}})).unwrap());
    assert_eq!(call_tool(&host.tools(), "a__pid").await.unwrap(), pid);
    host.reload(parse(json!({"command": FIXTURE, "disabled": true})).unwrap());
    assert_eq!(get_state(&host, "a"), ServerState::Disabled);
    host.shutdown().await;
}

#[tokio::test]
async fn entry_with_the_url_of_the_gateway_is_rejected() {
    let tool = Tool::new("now", "", async || Ok("12:00"));
    let a = ServerConfig::connect("a", Legacy(Server::new("a", "1").tool(tool)));
    let gateway = Host::builder().gateway(a.clone());
    let url = serve_http(HttpService::new(gateway.clone())).await;
    gateway.host().reload(Config::from_iter([a, ServerConfig::url("all", url).required(true)]));
    let error = gateway.host().ready().await.unwrap_err().to_string();
    assert!(error.contains("own URL"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn tool_list_without_notifications_expires_after_its_ttl() {
    let server = Server::new("a", "1")
        .capabilities(|capabilities| capabilities.tools = Some(Json::default()))
        .cache_lists(Duration::from_secs(5), mcp_core::types::CacheScope::Public);
    let gateway = Host::builder().gateway(ServerConfig::connect("a", server.clone()));
    let client = Client::connect(gateway.clone()).await.unwrap();
    server.add_tool(constant_tool("one", ""));
    assert_eq!(client.list_tools().await.unwrap().len(), 0);
    sleep(Duration::from_secs(6)).await;
    assert_eq!(client.list_tools().await.unwrap().len(), 1);
    server.add_tool(constant_tool("two", ""));
    sleep(Duration::from_secs(60)).await;
    assert_eq!(tool_names(&gateway.host().tools()), ["a__one", "a__two"]);
}
