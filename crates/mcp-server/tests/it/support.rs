//! A test client that exposes the server's raw messages, and shared fixtures.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use mcp_core::{
    Caller, Exchange, Handler, Identity, Json, Payload, Request, RequestId, Response, RpcError,
    Session, Version,
};
use mcp_server::Server;
use mcp_tools::{Context, Tool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

pub const MODERN: Version = Version::LATEST;
pub const LEGACY: Version = Version::LATEST_LEGACY;

#[derive(Clone)]
pub struct TestClient {
    pub server: Server,
    pub caller: Caller,
    pub version: Version,
    pub capabilities: Value,
}

impl TestClient {
    /// Connects a client that declares all capabilities.
    pub async fn new(server: &Server, version: Version) -> Self {
        let capabilities = json!({
            "elicitation": { "form": {}, "url": {} },
            "sampling": {},
            "roots": {},
            "extensions": { "io.modelcontextprotocol/tasks": {} },
        });
        Self::with_capabilities(server, version, capabilities).await
    }

    pub async fn with_capabilities(server: &Server, version: Version, capabilities: Value) -> Self {
        let client = Self {
            server: server.clone(),
            caller: Caller::local().with_session(Session::local()),
            version,
            capabilities,
        };
        if !version.is_modern() {
            let params = json!({ "protocolVersion": version, "capabilities": client.capabilities });
            assert_eq!(
                client.request_ok("initialize", params).await["protocolVersion"],
                version.as_str()
            );
        }
        client
    }

    pub fn with_identity(mut self, subject: &str, scopes: &[&str]) -> Self {
        let scopes = scopes.iter().map(|scope| scope.to_string()).collect();
        let identity = Identity { subject: subject.into(), scopes, ..Identity::default() };
        self.caller.identity = Some(Arc::new(identity));
        self
    }

    pub fn into_remote(mut self) -> Self {
        self.caller.is_local = false;
        self
    }

    pub fn with_http_request(mut self, request: http::request::Builder) -> Self {
        self.caller.is_local = false;
        self.caller.http = Some(Arc::new(request.body(()).unwrap().into_parts().0));
        self
    }

    pub fn send(&self, method: &'static str, params: Value) -> MessageStream {
        self.send_edited(method, params, |text| text)
    }

    /// Sends a request after applying `edit` to the JSON text of `params`.
    pub fn send_edited(
        &self,
        method: &'static str,
        mut params: Value,
        edit: impl FnOnce(String) -> String,
    ) -> MessageStream {
        if self.version.is_modern() {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!(self.version);
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                self.capabilities.clone();
        }
        let request =
            Request::new(1, method, Payload::from_encoded(edit(params.to_string()).into_bytes()));
        MessageStream(self.server.call(request, self.caller.clone()))
    }

    pub async fn request_ok(&self, method: &'static str, params: Value) -> Value {
        self.send(method, params).expect_result().await
    }

    pub async fn request_error(&self, method: &'static str, params: Value) -> Value {
        self.send(method, params).expect_error().await
    }

    pub async fn call_tool(&self, name: &str, arguments: Value) -> Value {
        self.request_ok("tools/call", json!({ "name": name, "arguments": arguments })).await
    }

    /// Responds to a server-to-client `request`.
    pub fn send_response(&self, request: &Value, outcome: Result<Value, RpcError>) {
        let id: RequestId = Json::from(&request["id"]).decode().unwrap();
        let response = Response::new(id, outcome.map(|result| Json::from(result).into()));
        self.server.receive(response.into(), self.caller.clone());
    }

    pub fn unsolicited(&self) -> MessageStream {
        MessageStream(self.server.unsolicited(self.caller.clone()))
    }

    pub async fn list_names(&self, method: &'static str, key: &str) -> Vec<String> {
        let list = self.request_ok(method, json!({})).await;
        list[key].as_array().unwrap().iter().map(|e| e["name"].as_str().unwrap().into()).collect()
    }
}

pub struct MessageStream(Exchange);

impl MessageStream {
    pub async fn next(&mut self) -> Value {
        let message = self.0.next().await.expect("a message").unwrap().to_bytes();
        assert!(!message.contains(&b'\n'));
        serde_json::from_slice(&message).unwrap()
    }

    pub async fn expect_result(mut self) -> Value {
        let mut message = self.next().await;
        assert!(message["result"].is_object(), "{message}");
        message["result"].take()
    }

    pub async fn expect_error(mut self) -> Value {
        let mut message = self.next().await;
        assert!(message["error"].is_object(), "{message}");
        message["error"].take()
    }

    /// Asserts that no message arrives within 5 s. Requires a paused Tokio clock.
    pub async fn assert_no_message(&mut self) {
        let message = tokio::time::timeout(Duration::from_secs(5), self.next()).await;
        assert!(message.is_err(), "{message:?}");
    }
}

pub fn create_server() -> Server {
    Server::new("test", "1.0")
}

pub fn constant_tool(name: &str) -> Tool {
    let text = name.to_owned();
    Tool::new(name, "", move || std::future::ready(Ok(text.clone())))
}

/// A tool that never completes. Each running call adds one to `Arc::strong_count(call_counter)`.
pub fn pending_tool(call_counter: &Arc<()>) -> Tool {
    let call_counter = Arc::downgrade(call_counter);
    Tool::new("pending", "", move || {
        let guard = call_counter.upgrade();
        async move {
            std::future::pending::<()>().await;
            Ok(guard.is_some())
        }
    })
}

#[derive(Deserialize, JsonSchema)]
pub struct Name {
    pub name: String,
}

/// A tool that elicits two names, one per round.
pub fn introduce_tool() -> Tool {
    Tool::new("introduce", "", async |cx: Context| {
        let first: Name = cx.elicit("first", "Who?")?.ok_or("Declined")?;
        let second: Name = cx.elicit("second", "To whom?")?.ok_or("Declined")?;
        Ok(format!("{}, meet {}", first.name, second.name))
    })
}

pub fn accept_with_name(name: &str) -> Value {
    json!({ "action": "accept", "content": { "name": name } })
}

#[track_caller]
pub fn get_text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {result}"))
}

#[track_caller]
pub fn assert_contains(text: &Value, expected: &str) {
    assert!(
        text.as_str().is_some_and(|text| text.contains(expected)),
        "{text} does not contain {expected}"
    );
}
