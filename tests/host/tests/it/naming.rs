//! Prefixed names, tool subsets, and aggregation of instructions, prompts and resources.

use std::future::ready;

use mcp_client::Client;
use mcp_core::types::{Resource, ResourceTemplate};
use mcp_host::{Config, Host, HostErrorKind, ServerConfig, ServerState};
use mcp_host_tests::create_server;
use mcp_server::Server;
use serde_json::json;

use crate::support::*;

fn server_with_tools(name: &str, tools: &[&str]) -> ServerConfig {
    let tools: Vec<_> =
        tools.iter().map(|tool| constant_tool(tool, &format!("{name}/{tool}"))).collect();
    ServerConfig::connect(name, Server::new("same", "1.0").tools(tools))
}

#[tokio::test]
async fn names_are_unique_and_independent_of_running_servers() {
    let long_name = "x".repeat(70);
    let config = Config::from_iter([
        server_with_tools("a", &["b__c", "_d", "files.read", "files_read"]),
        server_with_tools("a__b", &["c"]),
        server_with_tools("a_", &["d"]),
        server_with_tools("my.docs", &["search"]),
        server_with_tools("my_docs", &["search", &long_name]),
        server_with_tools("größe", &["search"]),
        server_with_tools(&long_name, &["one", "two"]),
    ]);
    let all_tools = Host::builder().connect(config.clone()).await.unwrap().tools();
    assert_eq!(tool_names(&all_tools).len(), 12);
    assert_eq!(call_tool(&all_tools, "a__b__c").await.unwrap(), "a__b/c");
    for name in tool_names(&all_tools) {
        assert!(
            name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)),
            "{name}"
        );
        let expected = call_tool(&all_tools, &name).await.unwrap();
        let lazy_host = Host::builder().lazy(true).start(config.clone());
        let tool = lazy_host.find_tool(&name).await.unwrap();
        assert_eq!(format!("{}/{}", tool.server, tool.definition.name), expected);
    }
}

#[tokio::test]
async fn single_server_can_use_unprefixed_names() {
    let host = Host::builder()
        .unprefixed()
        .connect(server_with_tools("a", &["files.read"]))
        .await
        .unwrap();
    assert_eq!(call_tool(&host.tools(), "files.read").await.unwrap(), "a/files.read");
    assert_eq!(host.find_tool("files.read").await.unwrap().server, "a");
}

#[tokio::test]
async fn filters_trust_and_instructions_apply_to_tool_set() {
    let a = ServerConfig::connect("a", create_server("A"))
        .allow_tools(["echo", "pid", "w*"])
        .deny_tools(["wait*"])
        .auto_approve(["pid"]);
    let host = Host::builder()
        .connect(Config::from_iter([
            a,
            ServerConfig::connect("b", create_server("B")).trusted(true),
        ]))
        .await
        .unwrap();
    assert_eq!(tool_names(&host.tools().from_server("a")), ["a__echo", "a__pid", "a__work"]);
    assert!(host.find_tool("a__wait").await.is_err());
    assert_eq!(tool_names(&host.tools().only_read_only()), ["a__echo", "b__echo", "b__label"]);
    assert_eq!(
        tool_names(&host.tools().only(["*echo"]).filter(|tool| tool.is_trusted())),
        ["b__echo"]
    );
    let b = host.tools().from_server("b").snapshot();
    assert_eq!(
        b.instructions().iter().map(|instructions| &*instructions.text).collect::<Vec<_>>(),
        ["Use B with care."]
    );
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Page {
    page: String,
}

fn resource_server(name: &'static str) -> ServerConfig {
    let server = Server::new(name, "1.0")
        .resource(Resource::new("note://shared", "shared"), move || ready(Ok(name)))
        .resource(Resource::new(format!("note://only/{name}"), "own"), move || ready(Ok(name)))
        .template(
            ResourceTemplate::new(format!("{name}://pages/{{page}}"), "page"),
            move |Page { page }| ready(Ok(format!("{name} {page}"))),
        )
        .prompt("review", "", move |Page { page }| ready(Ok(format!("{name} {page}"))));
    ServerConfig::connect(name, server)
}

#[tokio::test]
async fn prompts_and_resources_are_routed_to_their_servers() {
    let gateway = Host::builder()
        .lazy(true)
        .gateway(Config::from_iter([resource_server("a"), resource_server("b")]));
    let (host, client) = (gateway.host(), Client::connect(gateway.clone()).await.unwrap());
    let prompt = client.get_prompt("b__review", json!({"page": "7"})).await.unwrap();
    assert_eq!(prompt.messages[0].content.as_text(), Some("b 7"));
    assert_eq!(get_state(host, "a"), ServerState::Idle);
    assert_eq!(
        host.get_prompt("b__review", json!({"page": "7"})).await.unwrap().messages,
        prompt.messages
    );

    let uris: Vec<_> =
        client.list_resources().await.unwrap().into_iter().map(|resource| resource.uri).collect();
    assert_eq!(uris.len(), 4);
    assert_eq!(
        host.prompts().await.iter().map(|prompt| &*prompt.item.name).collect::<Vec<_>>(),
        ["a__review", "b__review"]
    );
    for (uri, expected) in [
        ("note://shared#mcp-server=a", "a"),
        ("note://shared#mcp-server=b", "b"),
        ("mcp-host://b/note://shared", "b"),
        ("note://only/b", "b"),
        ("b://pages/3", "b 3"),
        ("b://pages/3#mcp-server=b", "b 3"),
    ] {
        assert_eq!(uris.iter().any(|listed| listed == uri), uri.starts_with("note://shared#"));
        for result in
            [host.read_resource(uri).await.unwrap(), client.read_resource(uri).await.unwrap()]
        {
            assert_eq!(result.contents[0].text.as_deref(), Some(expected));
        }
    }
    let error = host.read_resource("note://shared").await.unwrap_err().to_string();
    assert!(error.contains("`note://shared#mcp-server=a` or"), "{error}");
    assert_eq!(
        host.read_resource("note://absent").await.unwrap_err().kind(),
        HostErrorKind::NotFound
    );
}

#[tokio::test]
async fn app_only_tool_is_hidden_from_the_model() {
    let hidden = constant_tool("refresh", "")
        .edit(|tool| tool.meta = Some(json!({"ui": {"visibility": ["app"]}}).into()));
    let host = Host::builder()
        .connect(ServerConfig::connect("a", Server::new("a", "1").tool(hidden)))
        .await
        .unwrap();
    assert_eq!((tool_names(&host.tools()).len(), tool_names(&host.all_tools()).len()), (0, 1));
}
