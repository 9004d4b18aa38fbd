//! A mock handler whose behaviour is selected by the method name, and a builder for raw HTTP
//! requests.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Method};
use http_body_util::{BodyExt, Full};
use mcp_core::__private::framing::EventDecoder;
use mcp_core::__private::lock;
use mcp_core::{
    Bus, Caller, Exchange, Handler, MemoryBus, Message, Notification, OneWayMessage, Payload,
    Request, RequestId, Response, RpcError, Session,
};
use mcp_http::{HttpService, MemorySessionStore, ReplyBody};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use tower_service::Service;

pub const LATEST_LEGACY: &str = "2025-11-25";

#[derive(Clone, Default)]
pub struct MockHandler {
    pub running: Arc<AtomicUsize>,
    pub finished: Arc<AtomicUsize>,
    pub ended: Arc<AtomicUsize>,
    pending_requests: Arc<Mutex<HashMap<RequestId, oneshot::Sender<Response>>>>,
    updates: MemoryBus,
}

impl MockHandler {
    /// Publishes an update to the sessions that have subscribed to `uri`.
    pub async fn publish_update(&self, uri: &'static str) {
        self.updates.publish("updates", uri.into()).await.unwrap();
        yield_to_tasks().await;
    }

    async fn handle_request(
        self,
        request: Request,
        caller: Caller,
        sender: mpsc::UnboundedSender<Message>,
    ) -> Result<Value, RpcError> {
        let params: Value = request.params.decode()?;
        let notify = |step: u64| {
            sender
                .send(Notification::new("step", encode_payload(json!({"n": step}))).into())
                .unwrap()
        };
        let session = || caller.session.clone().unwrap();
        match &*request.method {
            "initialize" => {
                let version = params["protocolVersion"].as_str().unwrap().parse();
                let version = version.unwrap_or(mcp_core::Version::LATEST_LEGACY);
                session().update(|state| state.version = Some(version));
                return Ok(json!({"protocolVersion": version}));
            }
            "tools/call" | "echo" => {}
            "large" => return Ok(json!("x".repeat(params["size"].as_u64().unwrap() as usize))),
            "whoami" => return Ok(json!(caller.identity.map(|identity| identity.subject.clone()))),
            "extension" => return Ok(json!(caller.http.unwrap().extensions.get::<&str>())),
            "sleep" => sleep(Duration::from_secs(params["seconds"].as_u64().unwrap())).await,
            "steps" => {
                for step in 1..=3 {
                    notify(step);
                    sleep(Duration::from_secs(10)).await;
                }
            }
            "close-stream" => {
                sender.send(Notification::close_stream().into()).unwrap();
                sleep(Duration::from_secs(2)).await;
            }
            "elicit" => {
                let (response_sender, response_receiver) = oneshot::channel();
                lock(&self.pending_requests).insert(1.into(), response_sender);
                sender
                    .send(Request::new(1, "elicitation/create", Payload::default()).into())
                    .unwrap();
                return Ok(response_receiver.await.unwrap().outcome?.decode()?);
            }
            "subscribe" => {
                sleep(Duration::from_millis(1)).await;
                session().update(|state| {
                    state.subscriptions.push(params["uri"].as_str().unwrap().into())
                });
            }
            "state" => return Ok(session().read(|state| json!(state))),
            "subscriptions/listen" => {
                notify(0);
                std::future::pending::<()>().await;
            }
            "write" => return Err(RpcError::insufficient_scope(&["write".into()])),
            "fail" => {
                return Err(RpcError::new(params["code"].as_i64().unwrap(), "requested failure"));
            }
            other => return Err(RpcError::method_not_found(other)),
        }
        Ok(json!({"echo": params["text"]}))
    }
}

struct RunningGuard(Arc<AtomicUsize>);

impl Drop for RunningGuard {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Handler for MockHandler {
    fn call(&self, request: Request, caller: Caller) -> Exchange {
        self.running.fetch_add(1, Ordering::Relaxed);
        let (handler, running) = (self.clone(), RunningGuard(self.running.clone()));
        let (sender, mut messages) = mpsc::unbounded_channel();
        let mut future = Some(Box::pin(async move {
            let (id, _running) = (request.id.clone(), running);
            let outcome = handler.clone().handle_request(request, caller, sender.clone()).await;
            handler.finished.fetch_add(1, Ordering::Relaxed);
            sender.send(Response::new(id, outcome.map(encode_payload)).into()).unwrap();
        }));
        Exchange::new(stream::poll_fn(move |cx| {
            future.take_if(|future| future.as_mut().poll(cx).is_ready());
            messages.poll_recv(cx).map(|message| message.map(Ok))
        }))
    }

    fn receive(&self, message: OneWayMessage, _: Caller) {
        if let OneWayMessage::Response(response) = message {
            let response_sender =
                lock(&self.pending_requests).remove(response.id.as_ref().unwrap()).unwrap();
            response_sender.send(response).unwrap();
        }
    }

    fn unsolicited(&self, caller: Caller) -> Exchange {
        let (bus, session) = (self.updates.clone(), caller.session.unwrap());
        let uris = stream::once(async move { bus.subscribe("updates").await.unwrap() }).flatten();
        Exchange::new(uris.filter_map(move |uri| {
            let uri = String::from_utf8(uri.into()).unwrap();
            let is_subscribed = session.read(|state| state.subscriptions.contains(&uri));
            let update = Notification::new("updated", encode_payload(json!({"uri": uri})));
            std::future::ready(is_subscribed.then(|| Ok(update.into())))
        }))
    }

    fn on_session_end(&self, _: &Session) {
        self.ended.fetch_add(1, Ordering::Relaxed);
    }
}

fn encode_payload(value: Value) -> Payload {
    Payload::encode(&value).unwrap()
}

pub fn load_count(counter: &AtomicUsize) -> usize {
    counter.load(Ordering::Relaxed)
}

/// Runs every task until it is pending. Time must be paused.
pub async fn yield_to_tasks() {
    sleep(Duration::from_millis(1)).await;
}

pub fn create_service() -> (HttpService, MockHandler) {
    let handler = MockHandler::default();
    (HttpService::new(handler.clone()), handler)
}

/// Creates two services that share only a session store and a bus.
pub fn create_replicas() -> [(HttpService, MockHandler); 2] {
    let (store, bus) = (MemorySessionStore::new(), MemoryBus::new());
    [create_service(), create_service()]
        .map(|(service, handler)| (service.session_store(store.clone(), bus.clone()), handler))
}

/// A builder for an HTTP request.
#[derive(Clone)]
pub struct TestRequest(pub http::Request<Bytes>);

impl TestRequest {
    pub fn new(method: Method) -> Self {
        let request = http::Request::builder().method(method).uri("/mcp").body(Bytes::new());
        Self(request.unwrap())
            .header("host", "127.0.0.1:8000")
            .header("accept", "application/json, text/event-stream")
    }

    pub fn post(body: impl ToString) -> Self {
        let mut call = Self::new(Method::POST).header("content-type", "application/json");
        *call.0.body_mut() = body.to_string().into();
        call
    }

    pub fn legacy(method: &str, params: Value) -> Self {
        Self::post(json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}))
    }

    pub fn modern(method: &str, mut params: Value) -> Self {
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        Self::legacy(method, params)
            .header("mcp-protocol-version", "2026-07-28")
            .header("mcp-method", method)
    }

    pub fn initialize(version: &str) -> Self {
        Self::legacy("initialize", json!({"protocolVersion": version}))
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.0.headers_mut().insert(name, value.as_bytes().try_into().unwrap());
        self
    }

    pub fn without_header(mut self, name: &str) -> Self {
        self.0.headers_mut().remove(name);
        self
    }

    pub fn uri(mut self, uri: &str) -> Self {
        *self.0.uri_mut() = uri.parse().unwrap();
        self
    }

    /// Authenticates the request as middleware would.
    pub fn subject(mut self, subject: &str) -> Self {
        self.0.extensions_mut().insert(mcp_core::Identity::new(subject));
        self
    }

    pub fn session(self, id: &str) -> Self {
        self.header("mcp-session-id", id)
    }

    pub fn send(self, service: &HttpService) -> impl Future<Output = TestResponse> + use<> {
        let reply = service.clone().call(self.0.map(Full::new));
        async {
            let (head, body) = reply.await.unwrap().into_parts();
            TestResponse {
                status: head.status.as_u16(),
                headers: head.headers,
                body,
                events: EventDecoder::new(1 << 20),
            }
        }
    }
}

pub async fn open_session(service: &HttpService, version: &str) -> String {
    TestRequest::initialize(version).send(service).await.header("mcp-session-id").to_owned()
}

pub struct TestResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: ReplyBody,
    events: EventDecoder,
}

impl TestResponse {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub async fn text(self) -> String {
        String::from_utf8(self.body.collect().await.unwrap().to_bytes().into()).unwrap()
    }

    pub async fn json(self) -> Value {
        assert_eq!(self.header("content-type"), "application/json");
        serde_json::from_str(&self.text().await).unwrap()
    }

    /// Returns the HTTP status and the JSON-RPC error code.
    pub async fn status_and_error_code(self) -> (u16, i64) {
        (self.status, self.json().await["error"]["code"].as_i64().unwrap())
    }

    /// Returns the data of the next non-empty event.
    pub async fn next_data(&mut self) -> Option<String> {
        assert_eq!(self.header("content-type"), "text/event-stream; charset=utf-8");
        loop {
            match self.events.next_event().unwrap() {
                Some(event) if event.data.is_empty() => {}
                Some(event) => return Some(String::from_utf8(event.data.into()).unwrap()),
                None => self.events.push(&self.body.frame().await?.unwrap().into_data().unwrap()),
            }
        }
    }

    pub async fn next_message(&mut self) -> Option<Value> {
        Some(serde_json::from_str(&self.next_data().await?).unwrap())
    }

    pub fn last_event_id(&self) -> String {
        self.events.last_event_id().unwrap().to_owned()
    }
}
