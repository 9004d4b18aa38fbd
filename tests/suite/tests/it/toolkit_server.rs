//! Tests against `mcp_server::Server`, for errors that the server side must prevent.

use std::sync::Arc;

use mcp_client::{Client, InputHandler};
use mcp_core::{Connect, ConnectOptions, Era, Json, Request, Version};
use mcp_http::{Http, HttpService};
use mcp_server::Server;
use mcp_sse::detect;
use mcp_stdio::Pipe;
use mcp_tools::{Context, Tool};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::helpers::*;

#[derive(Serialize, JsonSchema)]
struct Statistics {
    mean: f64,
}

#[derive(Deserialize, JsonSchema)]
struct User {
    name: String,
}

fn build_server() -> Server {
    Server::new("ours", "1")
        .tool(Tool::new("average", "Returns NaN.", || async { Ok(Statistics { mean: f64::NAN }) }))
        .tool(Tool::new("greet", "Elicits a name.", |context: Context| async move {
            let user = context.elicit::<User>("who", "Name?")?;
            Ok(format!("hello {}", user.map_or_else(String::new, |user| user.name)))
        }))
}

/// Serves on a pipe, Streamable HTTP and HTTP+SSE, and returns a connector for each.
async fn start_transports() -> [Arc<dyn Connect>; 3] {
    let pipe = Pipe::dial("ours", || async {
        let (client_io, server_io) = tokio::io::duplex(64 << 10);
        let (reader, writer) = tokio::io::split(server_io);
        tokio::spawn(mcp_stdio::serve_pipe(build_server(), reader, writer));
        Ok(client_io)
    });
    let listener = HttpService::new(build_server()).legacy_sse().bind("127.0.0.1:0").await.unwrap();
    let (url, sse_url) = (listener.url(), format!("http://{}/sse", listener.local_addr()));
    tokio::spawn(listener.run_until(std::future::pending()));
    [Arc::new(pipe), Arc::new(Http::new(url)), Arc::new(detect(sse_url))]
}

#[tokio::test]
async fn nan_result_is_a_tool_error_that_names_the_field() {
    for transport in start_transports().await {
        for builder in [Client::builder(), Client::builder().era(Era::Legacy)] {
            let client = builder.connect(Arc::clone(&transport)).await.unwrap();
            let result = client.call_tool("average", ()).await.unwrap();
            assert!(result.is_error() && get_text(&result).contains("mean"), "{result:?}");
        }
    }
}

#[tokio::test]
async fn elicitation_completes_on_every_transport() {
    let build_response =
        || serde_json::from_value(json!({"action": "accept", "content": {"name": "Ann"}}));
    let input = InputHandler::new().form(move |_| async move { Ok(build_response()?) });
    for transport in start_transports().await {
        for builder in [Client::builder(), Client::builder().era(Era::Legacy)] {
            let client =
                builder.input(input.clone()).connect(Arc::clone(&transport)).await.unwrap();
            assert_eq!(get_text(&client.call_tool("greet", ()).await.unwrap()), "hello Ann");
        }
    }
}

#[tokio::test]
async fn server_accepts_initialize_after_a_probe() {
    let [pipe, http, _] = start_transports().await;
    for connector in [pipe, http] {
        let transport = connector.connect(ConnectOptions::default()).await.unwrap();
        let send_request = async |id: i64, method: &'static str, params: serde_json::Value| {
            let mut request = Request::new(id, method, Json::from(params).into());
            request.route.version = (method == "server/discover").then_some(Version::LATEST);
            let result = transport.call(request).outcome().await.unwrap().unwrap();
            result.decode::<serde_json::Value>().unwrap()
        };
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": Version::LATEST,
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        assert!(
            send_request(1, "server/discover", json!({"_meta": meta})).await["supportedVersions"]
                .is_array()
        );
        let info = json!({"name": "old", "version": "1"});
        let params =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info});
        assert_eq!(send_request(2, "initialize", params).await["protocolVersion"], "2025-06-18");
        transport.set_protocol_version(Version::V2025_06_18);
        assert_eq!(
            send_request(3, "tools/list", json!({})).await["tools"].as_array().unwrap().len(),
            2
        );
    }
}
