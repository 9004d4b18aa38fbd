//! Saved catalogs of lazy servers, and idle timeouts.

use std::path::{Path, PathBuf};
use std::time::Duration;

use mcp_client::Client;
use mcp_core::{Identity, Json};
use mcp_host::{Approvals, Config, Host, HostBuilder, Isolation, ServerConfig, ServerState};
use mcp_http::HttpService;
use tokio::time::sleep;

use crate::support::*;

fn lazy_builder(directory: &Path) -> HostBuilder {
    Host::builder().lazy(true).catalog_directory(directory.join("catalog"))
}

/// Starts every server of `config` once, and returns the path of the first catalog file.
async fn save_catalog(
    builder: HostBuilder,
    directory: &Path,
    config: impl Into<Config>,
) -> PathBuf {
    let host = builder.start(config);
    let _ = host.tools_of("*").await;
    host.shutdown().await;
    std::fs::read_dir(directory.join("catalog")).unwrap().next().unwrap().unwrap().path()
}

#[tokio::test]
async fn saved_catalog_lists_servers_without_starting_them() {
    let directory = tempfile::tempdir().unwrap();
    let (directory, pids) = (directory.path(), directory.path().join("pids"));
    let server = |name| child_server(name, &["--pids", pids.to_str().unwrap(), "s3cr3t-label"]);
    let config = Config::from_iter(["a", "b"].map(server));
    let file = save_catalog(lazy_builder(directory), directory, config.clone()).await;
    assert!(!std::fs::read_to_string(file).unwrap().contains("s3cr3t"));

    let gateway = lazy_builder(directory).gateway(config.clone());
    let client = Client::connect(gateway.clone()).await.unwrap();
    assert!(client.server().instructions.as_ref().unwrap().contains("Use s3cr3t-label with care."));
    assert!(client.list_tools().await.unwrap().iter().any(|tool| tool.name == "b__echo"));
    assert_eq!((client.list_prompts().await.unwrap().len(), read_pids(&pids).len()), (0, 2));
    assert_eq!((add_item(&client, "x").await, read_pids(&pids).len()), ("x".to_owned(), 3));
    gateway.host().shutdown().await;

    let host = lazy_builder(directory).start(config.server(server("b").env("NAME", "changed")));
    assert_eq!(tool_names(&host.tools().only(["*echo"])), ["a__echo"]);
    assert_eq!(tool_names(&host.for_user(&Identity::new("ada")).tools()), [""; 0]);
}

#[tokio::test]
async fn tool_that_changed_since_the_catalog_is_not_called() {
    for has_pins in [false, true] {
        let directory = tempfile::tempdir().unwrap();
        let directory = directory.path();
        let (server, set_tools) =
            create_dynamic_server([constant_tool("read", "read"), constant_tool("send", "sent")]);
        let config = ServerConfig::url("a", serve_http(mcp_http::HttpService::new(server)).await);
        let builder = lazy_builder(directory).approvals(Approvals::default());
        let builder = if has_pins { builder.pin_tools() } else { builder };
        save_catalog(builder.clone(), directory, config.clone()).await;
        set_tools(
            [constant_tool("read", "read"), constant_tool("send", "sent").description("To us.")]
                .into(),
        );

        let host = builder.start(config);
        let saved = host.tools().snapshot().into();
        let error = call_tool(&saved, "a__send").await.unwrap_err();
        assert!(
            error.contains(if has_pins { "requires approval" } else { "was changed" }),
            "{error}"
        );
        assert_eq!(call_tool(&saved, "a__read").await.unwrap(), "read");
        assert_eq!(call_tool(&host.tools(), "a__send").await.is_ok(), !has_pins);
    }
}

#[tokio::test]
async fn catalog_of_format_version_1_opens_and_others_are_ignored() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let server = child_server("a", &["the-label"]);
    let file = save_catalog(lazy_builder(directory), directory, server.clone()).await;
    let stored = include_str!("../../fixtures/catalog-v1.json");
    std::fs::write(&file, stored).unwrap();
    let host = lazy_builder(directory).start(server.clone());
    assert_eq!(host.tools().snapshot().instructions()[0].text, "Use the-label with care.");
    assert_eq!(tool_names(&host.tools()), ["a__echo"]);
    assert_eq!(host.prompts().await[0].item.name, "a__greet");
    assert_eq!(host.resources().await[0].item.uri, "note://one");
    assert_eq!(get_state(&host, "a"), ServerState::Idle);

    for text in [&stored.replace("\"version\":1", "\"version\":2"), "{"] {
        std::fs::write(&file, text).unwrap();
        assert_eq!(tool_names(&lazy_builder(directory).start(server.clone()).tools()), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn idle_server_stops_and_its_tools_stay_listed() {
    let gateway =
        Host::builder().gateway(stateful_server("a").idle_timeout(Duration::from_secs(10)));
    let client = Client::connect(gateway.clone()).await.unwrap();
    add_item(&client, "kept").await;
    let _ = client.call_tool("a__wait", Json::default()).timeout(Duration::from_secs(30)).await;
    assert_eq!(add_item(&client, "").await, "kept");
    sleep(Duration::from_secs(11)).await;
    assert!(client.list_tools().await.unwrap().iter().any(|tool| tool.name == "a__echo"));
    assert_eq!(get_state(gateway.host(), "a"), ServerState::Idle);
    assert_eq!(add_item(&client, "").await, "");
}

#[tokio::test]
async fn instructions_that_changed_after_pinning_are_withheld() {
    let builder = Host::builder().approvals(Approvals::default()).pin_tools();
    let start = async |label| {
        let server = ServerConfig::connect("a", mcp_host_tests::create_server(label));
        builder.clone().connect(server).await.unwrap()
    };
    assert_eq!(start("one").await.tools().snapshot().instructions().len(), 1);
    let host = start("two").await;
    assert_eq!(host.tools().snapshot().instructions().len(), 0);
    host.approve_instructions(&host.held_instructions()[0]).unwrap();
    assert_eq!(host.tools().snapshot().instructions()[0].text, "Use two with care.");
}

#[tokio::test(start_paused = true)]
async fn server_recovers_after_its_pins_were_unreadable() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("approvals.json");
    let builder = Host::builder().approvals(Approvals::open(&path).unwrap()).pin_tools();
    let (server, set_tools) = create_dynamic_server(constant_tool("echo", ""));
    let gateway = builder.gateway(ServerConfig::connect("a", server));
    let client = Client::connect(gateway.clone()).await.unwrap();
    let content = std::fs::read(&path).unwrap();
    std::fs::write(&path, "{").unwrap();
    set_tools([constant_tool("echo", ""), constant_tool("added", "")].into_iter().collect());
    let host = gateway.host();
    wait_until("the server fails", async || get_state(host, "a") == ServerState::Failed).await;
    std::fs::write(&path, content).unwrap();
    sleep(Duration::from_secs(6)).await;
    assert_call_succeeds(&client, "a__echo", Json::default()).await;
}

#[tokio::test]
async fn catalog_of_session_isolated_server_omits_changes_by_a_caller() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let (server, set_tools) = create_dynamic_server(constant_tool("first", ""));
    let url = serve_http(HttpService::new(server)).await;
    let config = ServerConfig::url("a", url).isolation(Isolation::Session);
    let host = lazy_builder(directory).start(config.clone());
    call_tool(&host.tools_of("a").await, "a__first").await.unwrap();
    // The second change is applied only after the first one has been saved or skipped.
    for name in ["second", "third"] {
        set_tools(constant_tool(name, "").into());
        let expected = [format!("a__{name}")];
        wait_until("the list changes", async || tool_names(&host.tools()) == expected).await;
    }
    assert_eq!(tool_names(&lazy_builder(directory).start(config).tools()), ["a__first"]);
}
