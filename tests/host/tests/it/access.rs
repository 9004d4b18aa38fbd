//! `required_scopes` and `rate_limit`.

use std::time::Duration;

use mcp_client::{Client, ClientError};
use mcp_core::types::{Resource, ResourceContents};
use mcp_core::{Identity, RpcError};
use mcp_host::{Config, Gateway, Host, Isolation, ServerConfig};
use mcp_http::Http;
use mcp_server::Server;
use mcp_tools::ToolSearch;
use serde_json::{Value, json};

use crate::gateway::{ERAS, client_builder};
use crate::support::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct NoArguments {}

fn create_entry(name: &str) -> ServerConfig {
    let server = Server::new(name, "1.0")
        .instructions(format!("Instructions of {name}."))
        .tool(constant_tool("read", "rows"))
        .tool(constant_tool("drop.table", "dropped"))
        .prompt("plan", "", |_: NoArguments| async { Ok("A plan.") })
        .resource(Resource::new(format!("{name}://schema"), "schema"), || async {
            Ok(ResourceContents::blob("any://schema", [1]))
        });
    ServerConfig::connect(name, server)
}

fn create_config(isolation: Isolation) -> Config {
    let db = create_entry("db").require_scopes("*", ["read"]).require_scopes("drop.*", ["admin"]);
    Config::from(db.isolation(isolation)).server(create_entry("web"))
}

async fn connect_user(gateway: &Gateway, subject: &str, scopes: &[&str]) -> Client {
    let identity = Identity::new(subject).with_scopes(scopes.iter().copied());
    Client::connect(as_identity(gateway, identity)).await.unwrap()
}

async fn list_all(client: &Client) -> String {
    let mut text = String::new();
    for method in ["tools/list", "prompts/list", "resources/list"] {
        let page = client.request(method, json!({})).await.unwrap();
        text += &page.decode::<Value>().unwrap().to_string();
    }
    text
}

#[track_caller]
fn assert_denied<T: std::fmt::Debug>(result: Result<T, ClientError>, expected_scopes: &[&str]) {
    assert_eq!(result.unwrap_err().rpc_error().unwrap().required_scopes(), expected_scopes);
}

#[tokio::test]
async fn each_token_of_a_principal_has_only_its_own_scopes() {
    for isolation in [Isolation::User, Isolation::Shared] {
        let gateway = Host::builder().gateway(create_config(isolation));
        let admin = connect_user(&gateway, "ada", &["read", "admin"]).await;
        assert!(list_all(&admin).await.contains("db__drop_table"));
        for era in ERAS {
            let guest = as_identity(&gateway, Identity::new("ada"));
            let guest = client_builder(era).connect(guest).await.unwrap();
            let listed = list_all(&guest).await;
            assert!(listed.contains("web__plan") && listed.contains("web://schema"), "{listed}");
            assert!(!listed.contains("db__") && !listed.contains("db://"), "{listed}");
            assert!(!guest.server().instructions.as_ref().unwrap().contains("of db"));
            assert_denied(guest.call_tool("db__read", ()).await, &["read"]);
            assert_denied(guest.get_prompt("db__plan", ()).await, &["read"]);
            assert_denied(guest.read_resource("db://schema#mcp-server=db").await, &["read"]);
        }
        let reader = connect_user(&gateway, "ada", &["read"]).await;
        let listed = list_all(&reader).await;
        assert!(listed.contains("db__read") && !listed.contains("db__drop_table"), "{listed}");
        assert_denied(reader.call_tool("db__drop_table", ()).await, &["read", "admin"]);
        assert_eq!(admin.call_tool("db__drop_table", ()).await.unwrap().text(), "dropped");
    }
}

#[tokio::test]
async fn caller_without_the_scope_starts_no_instance() {
    let db = create_entry("db").require_scopes("*", ["read"]).lazy(true);
    let (gateway, url) = start_gateway(Config::from(db).server(create_entry("web"))).await;
    let anonymous = Client::connect(Http::new(url)).await.unwrap();
    for client in [connect_user(&gateway, "bob", &[]).await, anonymous] {
        assert!(!list_all(&client).await.contains("db__"));
        assert!(client.call_tool("db__read", ()).await.is_err());
        assert!(client.get_prompt("db__plan", ()).await.is_err());
        // An unqualified URI can be routed to the other server.
        let _ = client.read_resource("db://schema").await;
    }
    assert_eq!(gateway.host().status("db").unwrap().instance_count, 0);
    let local = Client::connect(gateway).await.unwrap();
    assert_eq!(local.call_tool("db__read", ()).await.unwrap().text(), "rows");
}

#[tokio::test]
async fn first_call_of_a_renamed_tool_is_rejected() {
    let db = create_entry("db").require_scopes("db__drop.table", ["admin"]).lazy(true);
    let gateway = Host::builder().gateway(db);
    let client = connect_user(&gateway, "bob", &[]).await;
    assert!(client.call_tool("db__drop_table", ()).await.is_err());
}

#[tokio::test]
async fn tool_search_applies_scopes() {
    let gateway =
        Host::builder().gateway(create_config(Isolation::User)).tool_search(ToolSearch::above(0));
    let client = connect_user(&gateway, "bob", &["read"]).await;
    let hits =
        client.call_tool("search_tools", json!({"query": "drop table"})).await.unwrap().text();
    assert!(hits.contains("web__drop_table") && !hits.contains("db__drop_table"), "{hits}");
    let arguments = json!({"name": "db__drop_table", "arguments": {}});
    assert_denied(client.call_tool("call_tool", arguments).await, &["read", "admin"]);
}

#[tokio::test]
async fn reload_restricts_a_connected_caller_and_a_host_user() {
    let entry = create_entry("db");
    let gateway = Host::builder().gateway(entry.clone());
    let client = connect_user(&gateway, "bob", &[]).await;
    assert!(list_all(&client).await.contains("db__read"));
    let tools = gateway.host().for_user(&Identity::new("bob")).tools();
    gateway.host().reload(entry.require_scopes("read", ["read"]));
    assert_denied(client.call_tool("db__read", ()).await, &["read"]);
    assert_eq!(tool_names(&tools), ["db__drop_table"]);
}

#[tokio::test(start_paused = true)]
async fn rate_limit_is_per_principal_and_server() {
    let hour = Duration::from_secs(3600);
    let config = Config::from(create_entry("db").rate_limit(2, hour)).server(create_entry("web"));
    let base = Host::builder().gateway(config);
    let derived = base.clone().server(|server| server.instructions("Derived."));
    let ada = connect_user(&derived, "ada", &[]).await;
    let bob = connect_user(&base, "bob", &[]).await;
    for client in [&ada, &bob] {
        client.call_tool("db__read", ()).await.unwrap();
        client.get_prompt("db__plan", ()).await.unwrap();
        let error = client.call_tool("db__read", ()).await.unwrap_err();
        assert_eq!(error.rpc_error().unwrap().code, RpcError::OVERLOADED);
        client.call_tool("web__read", ()).await.unwrap();
    }
    tokio::time::advance(hour / 2).await;
    ada.call_tool("db__read", ()).await.unwrap();
    assert!(ada.call_tool("db__read", ()).await.is_err());
}

#[test]
fn malformed_access_rule_invalidates_the_entry() {
    let parse = |key: &str, value: Value| {
        Config::parse(&json!({"mcpServers": {"db": {"command": "db", key: value}}}).to_string())
            .unwrap()
    };
    for (key, value) in [
        ("required_scopes", json!({"drop_*": null})),
        ("required_scopes", json!([""])),
        ("required_scopes", json!([["read"]])),
        ("required_scope", json!(["read"])),
        ("rate_limit", json!(0)),
        ("rate_limit", json!("5/week")),
        ("rate_limits", json!(5)),
    ] {
        assert!(parse(key, value.clone()).servers()[0].error().is_some(), "{key}: {value}");
    }
    let config = parse("requiredScopes", json!({"*": "a b", "drop_*": ["c"]}));
    assert_eq!(config.servers()[0].get_required_scopes(Some("drop_x")), ["a", "b", "c"]);
    assert!(Config::parse(r#"{"mcpServers": {}, "required_scopes": ["a"]}"#).is_err());
}

#[test]
fn weak_duplicate_or_unset_api_key_is_an_error() {
    let key = json!({"key": "0123456789abcdef"});
    for keys in [
        json!({"a": {"key": "short"}}),
        json!({"a": {"key": "${UNSET_GATEWAY_API_KEY}"}}),
        json!({"a": {"key": "0123456789abcdef", "scope": "read"}}),
        json!({"a": key, "b": key}),
        json!(["0123456789abcdef"]),
    ] {
        let config =
            Config::parse(&json!({"mcpServers": {}, "api_keys": keys}).to_string()).unwrap();
        assert_eq!(config.api_keys().errors().len(), 1, "{keys}");
        assert!(!format!("{config:?} {:?}", config.api_keys().errors()).contains("0123456789"));
    }
}

#[tokio::test]
async fn reload_with_an_invalid_access_rule_stops_the_server() {
    let parse = |key: &str, value: Value| {
        let entry = json!({"command": FIXTURE, key: value});
        Config::parse(&json!({"mcpServers": {"db": entry}}).to_string()).unwrap()
    };
    for (key, value) in [("required_scopes", json!([""])), ("required_scope", json!(["read"]))] {
        let host = Host::builder().connect(parse("required", json!(true))).await.unwrap();
        host.reload(parse(key, value));
        assert_eq!(get_state(&host, "db"), mcp_host::ServerState::Invalid, "{key}");
        host.shutdown().await;
    }
}
