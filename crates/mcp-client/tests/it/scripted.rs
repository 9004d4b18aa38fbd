//! A mock transport with scripted responses, including ones that a conforming server never sends.

use std::sync::{Arc, Mutex};

use mcp_client::{Client, ClientBuilder};
use mcp_core::__private::lock;
use mcp_core::{
    BoxFuture, CloseMode, Connect, ConnectOptions, Era, Exchange, Json, OneWayMessage, Request,
    Response, RpcError, SessionId, Transport, TransportError,
};
use serde_json::{Value, json};

pub const ERAS: [Era; 2] = [Era::Modern, Era::Legacy];

type ResponseFn = dyn Fn(&str, &Value) -> Result<Value, RpcError> + Send + Sync;

/// Handles the legacy and modern handshakes itself. If `respond` returns `null`, the request stays
/// pending.
#[derive(Clone)]
pub struct ScriptedServer {
    respond: Arc<ResponseFn>,
    requests: Recorder<Request>,
    session: Option<SessionId>,
    pub credentials: Arc<Mutex<Option<u64>>>,
}

impl ScriptedServer {
    pub fn new(
        respond: impl Fn(&str, &Value) -> Result<Value, RpcError> + Send + Sync + 'static,
    ) -> Self {
        let credentials = Arc::new(Mutex::new(Some(0)));
        Self {
            respond: Arc::new(respond),
            requests: Recorder::default(),
            session: None,
            credentials,
        }
    }

    pub async fn connect_client(&self) -> Client {
        self.connect_with(Client::builder()).await
    }

    pub async fn connect_with(&self, builder: ClientBuilder) -> Client {
        builder.connect(self.clone()).await.unwrap()
    }

    pub fn requests(&self, method: &str) -> Vec<Request> {
        self.requests.values().into_iter().filter(|request| request.method == method).collect()
    }

    pub fn params(&self, method: &str) -> Vec<Value> {
        self.requests(method).iter().map(|request| request.params.decode().unwrap()).collect()
    }
}

impl Connect for ScriptedServer {
    fn connect(
        &self,
        options: ConnectOptions,
    ) -> BoxFuture<'_, Result<Box<dyn Transport>, TransportError>> {
        Box::pin(async { Ok(Box::new(Self { session: options.resume, ..self.clone() }) as _) })
    }

    fn label(&self) -> String {
        "scripted".into()
    }
}

impl Transport for ScriptedServer {
    fn call(&self, request: Request) -> Exchange {
        self.requests.push(request.clone());
        let capabilities = json!({
            "tools": {}, "resources": {}, "prompts": {},
            "extensions": {"io.modelcontextprotocol/skills": {}},
        });
        let outcome = match &*request.method {
            "server/discover" => {
                Ok(json!({"supportedVersions": ["2026-07-28"], "capabilities": capabilities}))
            }
            "initialize" => {
                Ok(json!({"protocolVersion": "2025-11-25", "capabilities": capabilities}))
            }
            method => (self.respond)(method, &request.params.decode().unwrap()),
        };
        match outcome {
            Ok(Value::Null) => Exchange::respond(std::future::pending()),
            _ => Exchange::ready(Response::new(
                request.id,
                outcome.map(|result| Json::from(result).into()),
            )),
        }
    }

    fn send(&self, _: OneWayMessage) -> BoxFuture<'_, Result<(), TransportError>> {
        Box::pin(async { Ok(()) })
    }

    fn session(&self) -> Option<SessionId> {
        self.session.clone()
    }

    fn credentials_generation(&self) -> Option<u64> {
        *lock(&self.credentials)
    }

    fn close(&self, _: CloseMode) -> BoxFuture<'_, Result<(), TransportError>> {
        Box::pin(async { Ok(()) })
    }
}

pub fn text_result(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

/// Records the values passed to a callback.
pub struct Recorder<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone + Send + 'static> Recorder<T> {
    pub fn push(&self, item: T) {
        lock(&self.0).push(item);
    }

    pub fn callback(&self) -> impl Fn(T) + Send + Sync + use<T> {
        let recorder = self.clone();
        move |item| recorder.push(item)
    }

    pub fn values(&self) -> Vec<T> {
        lock(&self.0).clone()
    }
}

impl<T> Clone for Recorder<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Default for Recorder<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}
