//! URIs, schemas, capabilities, roots and resource subscriptions through the gateway.

use std::sync::{Arc, Mutex};

use mcp_client::{Change, Client, InputHandler};
use mcp_core::__private::lock;
use mcp_core::names::{extension, method};
use mcp_core::types::{Resource, Root, ToolDefinition};
use mcp_core::{Caller, Era, Exchange, Handler, Json, OneWayMessage, Request, Response, RpcError};
use mcp_host::{Config, Host, ServerConfig};
use mcp_host_tests::Legacy;
use mcp_server::Server;
use mcp_tools::{Context, Tool, ToolOutput};
use serde_json::json;

use crate::gateway::{ERAS, client_builder};
use crate::support::*;

/// Creates a server whose URIs are the same for every `label`.
fn create_database(label: &'static str) -> Server {
    let link = Tool::raw(ToolDefinition::new("link"), async |arguments: Json, _| {
        let content = json!([
            {"type": "resource_link", "uri": "db://schema", "name": "schema"},
            {"type": "resource", "resource": {"uri": "db://schema#users", "text": ""}},
            {"type": "text", "text": arguments.get::<String>("text").unwrap_or_default()}
        ]);
        Ok(ToolOutput::raw(Json::from(json!({"content": content})).into()))
    });
    Server::new(label, "1")
        .tool(link.app("ui://main"))
        .app(Resource::new("ui://main", "main"), label)
        .resource(Resource::new("db://schema", "schema"), move || std::future::ready(Ok(label)))
        .resource(Resource::new("db://schema#users", "users"), move || {
            std::future::ready(Ok(label))
        })
}

#[tokio::test]
async fn uris_read_from_the_server_that_gave_them() {
    let [production, staging] =
        ["production", "staging"].map(|name| ServerConfig::connect(name, create_database(name)));
    let gateway = Host::builder().gateway(Config::from_iter([production.clone(), staging]));
    let client = Client::connect(gateway.clone()).await.unwrap();
    let result = Json::from(client.call_tool("staging__link", ()).await.unwrap());
    let result: serde_json::Value = result.decode().unwrap();
    let uris = [
        result["content"][0]["uri"].as_str().unwrap(),
        result["content"][1]["resource"]["uri"].as_str().unwrap(),
        &client.list_tools().await.unwrap()[1].app_uri().unwrap(),
    ];
    for uri in uris {
        let contents = client.read_resource(uri).await.unwrap().contents.remove(0);
        assert_eq!((&*contents.uri, contents.text.as_deref()), (uri, Some("staging")));
    }
    let echoed = assert_call_succeeds(&client, "staging__link", text_arguments(uris[0])).await;
    assert!(echoed.ends_with("db://schema"), "{echoed}");
    let link = gateway.host().tools().snapshot().get("staging__link").unwrap().clone();
    let output = link.call(Json::default(), Context::default()).await.unwrap();
    assert!(Json::from(output.into_result().unwrap()).as_str().contains(uris[0]));

    let down = ServerConfig::command("staging", "no-such-mcp-server", ["x"]);
    for config in [Config::from_iter([production.clone(), down]), production.into()] {
        let client = Client::connect(Host::builder().gateway(config)).await.unwrap();
        assert!(client.read_resource(uris[0]).await.is_err());
    }
}

#[tokio::test]
async fn nested_gateways_route_each_others_uris() {
    let servers = ["a", "b"].map(|name| ServerConfig::connect(name, create_database(name)));
    let inner = Host::builder().gateway(Config::from_iter(servers));
    let outer = Host::builder().gateway(ServerConfig::connect("a", inner));
    let client = Client::connect(outer).await.unwrap();
    let mut texts = String::new();
    for resource in client.list_resources().await.unwrap() {
        texts +=
            &client.read_resource(&resource.uri).await.unwrap().contents[0].text.clone().unwrap();
    }
    assert_eq!(texts, "aaabbb");
}

#[tokio::test]
async fn invalid_schemas_are_repaired() {
    let tool = |name: &str, input: serde_json::Value, output: serde_json::Value| {
        constant_tool(name, "").edit(|tool| {
            (tool.input_schema, tool.output_schema) = (input.into(), Some(output.into()));
        })
    };
    let valid =
        json!({"type": "object", "properties": {"id": {"type": "string", "pattern": "^[(a]+$"}}});
    let server = Server::new("a", "1").tools([
        tool(
            "one",
            json!({"type": "object", "properties": [], "required": null}),
            json!({"$ref": "#/none"}),
        ),
        tool(
            "two",
            json!({"type": "object", "properties": {"x": true}, "required": ["x", 1]}),
            json!({"type": "dict"}),
        ),
        tool("valid", valid.clone(), valid.clone()),
    ]);
    let gateway = Host::builder().gateway(ServerConfig::connect("a", server));
    let tools = Client::connect(gateway).await.unwrap().list_tools().await.unwrap();
    let schemas: Vec<_> =
        tools.iter().map(|tool| json!([tool.input_schema, tool.output_schema])).collect();
    let expected = json!([
        [{"type": "object"}, null],
        [{"type": "object", "properties": {"x": {}}, "required": ["x"]}, null],
        [valid, valid]
    ]);
    assert_eq!(json!(schemas), expected);
}

#[tokio::test]
async fn extensions_pass_both_ways_and_apps_call_tools_by_their_own_names() {
    let report = Tool::new("report", "", async |cx: Context| {
        Ok(Json::from(cx.client_capabilities()).to_string())
    });
    let upstream = ServerConfig::connect("a", Legacy(create_database("a").tool(report)));
    let gateway = Host::builder().single_caller().gateway(upstream);
    gateway.host().ready().await.unwrap();
    let builder =
        Client::builder().capabilities(|all| all.set_extension(extension::APPS, Json::default()));
    let client = builder.connect(gateway).await.unwrap();
    assert!(client.server().capabilities.extension(extension::APPS).is_some());
    let declared = assert_call_succeeds(&client, "report", Json::default()).await;
    assert_eq!(declared, json!({"extensions": {extension::APPS: {}}}).to_string());
}

#[tokio::test]
async fn server_that_rejects_newer_capabilities_still_connects() {
    let strict = intercept(Legacy(create_database("a")), |request| {
        let is_unknown = String::from_utf8_lossy(request.params.as_bytes()).contains("\"url\"");
        let error =
            Response::new(request.id.clone(), Err(RpcError::invalid_params("unknown field")));
        (request.method == method::INITIALIZE && is_unknown).then(|| Exchange::ready(error))
    });
    let gateway = Host::builder().gateway(ServerConfig::connect("a", strict));
    let handler = InputHandler::new().url(async |_| Err(RpcError::internal("unused")));
    let client = Client::builder().input(handler).connect(gateway).await.unwrap();
    assert_eq!(client.list_tools().await.unwrap().len(), 1);
}

/// A legacy server that requests roots when it connects and when they change.
#[derive(Clone)]
struct RootsReader {
    server: Legacy<Server>,
    roots: Arc<Mutex<String>>,
    requests: tokio::sync::broadcast::Sender<()>,
}

impl Handler for RootsReader {
    fn call(&self, request: Request, caller: Caller) -> Exchange {
        self.server.call(request, caller)
    }

    fn receive(&self, message: OneWayMessage, caller: Caller) {
        let has_roots = caller.session.unwrap().read(|state| state.capabilities.roots.is_some());
        match message {
            OneWayMessage::Response(Response { outcome: Ok(result), .. }) => {
                let roots = result.get::<Vec<Root>>("roots").unwrap();
                *lock(&self.roots) = roots.into_iter().map(|root| root.uri).collect();
            }
            OneWayMessage::Notification(_) if has_roots => drop(self.requests.send(())),
            _ => {}
        }
    }

    fn unsolicited(&self, _: Caller) -> Exchange {
        let next = async |(mut requests, id): (tokio::sync::broadcast::Receiver<()>, i64)| {
            requests.recv().await.ok()?;
            let request = Request::new(id, method::LIST_ROOTS, Default::default());
            Some((Ok(request.into()), (requests, id + 1)))
        };
        let initial = self.requests.subscribe();
        let _ = self.requests.send(());
        Exchange::new(futures_util::stream::unfold((initial, 1), next))
    }
}

#[tokio::test]
async fn legacy_server_gets_the_roots_of_its_owner_outside_a_call() {
    for era in ERAS {
        let create_reader = || {
            let roots = Arc::new(Mutex::new(String::new()));
            let current = roots.clone();
            let tool =
                Tool::new("roots", "", move || std::future::ready(Ok(lock(&current).clone())));
            let requests = tokio::sync::broadcast::Sender::new(16);
            RootsReader { server: Legacy(Server::new("a", "1").tool(tool)), roots, requests }
        };
        let gateway =
            Host::builder().gateway(ServerConfig::connect("a", ServerFactory(create_reader)));
        for name in ["ada", "bob"] {
            let root = Arc::new(Mutex::new(format!("file:///{name}")));
            let current = root.clone();
            let handler = InputHandler::new().roots(move || {
                std::future::ready(Ok(vec![Root {
                    uri: lock(&current).clone(),
                    ..Root::default()
                }]))
            });
            let client =
                client_builder(era).input(handler).connect(as_user(&gateway, name)).await.unwrap();
            let has_root = async || {
                assert_call_succeeds(&client, "a__roots", Json::default()).await == *lock(&root)
            };
            wait_until("the server has the root", has_root).await;
            if era == Era::Legacy {
                lock(&root).push_str("/other");
                client.roots_changed().await.unwrap();
                wait_until("the server has the new root", has_root).await;
            }
        }
    }
}

#[tokio::test]
async fn resource_updates_are_relayed_under_the_uri_of_the_caller() {
    for (era, is_legacy) in ERAS.into_iter().flat_map(|era| [(era, true), (era, false)]) {
        let server = create_database("a");
        let upstream = match is_legacy {
            true => ServerConfig::connect("a", Legacy(server.clone())),
            false => ServerConfig::connect("a", server.clone()),
        };
        let other = ServerConfig::connect("b", create_database("b"));
        let gateway = Host::builder().gateway(Config::from_iter([upstream, other]));
        let client = client_builder(era).connect(as_user(&gateway, "ada")).await.unwrap();
        let uri = "db://schema#mcp-server=a";
        let mut updates = client.watch_resource(uri).await.unwrap();
        server.publisher().resource_updated("db://schema");
        assert!(matches!(updates.recv().await, Some(Change::Resource(updated)) if updated == uri));
    }
}
