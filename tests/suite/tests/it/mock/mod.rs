//! A scriptable mock server for every transport. It shares no code with the client.
//!
//! By default it is a conforming server with three tools. [`MockServer::on`] overrides the response
//! to one method, and every request is recorded for assertions.

mod defaults;
mod http_response;
mod pipe;
mod response_builder;
mod socket;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use http::HeaderMap;
use mcp_client::{Client, ClientBuilder, ClientError};
use mcp_core::Connect;
use mcp_http::Http;
use mcp_sse::Sse;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

pub use self::defaults::{build_text_result, build_tool};
pub use self::response_builder::ResponseBuilder;
pub use self::socket::{MAX_HTTP2_REQUESTS, MAX_HTTP2_STREAMS, serve_http1, serve_http2};

use self::response_builder::Action;

/// Timeout for one test on one configuration. Only a failing test reaches it.
const TEST_TIMEOUT: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TransportKind {
    /// A child process.
    Child,
    /// An in-memory pipe.
    Pipe,
    /// Streamable HTTP that responds with JSON where possible.
    Json,
    /// Streamable HTTP that responds with SSE streams.
    Events,
    /// The HTTP+SSE transport of 2024-11-05.
    LegacySse,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MockConfig {
    pub transport: TransportKind,
    pub modern: bool,
    /// Uses no socket, so that a test can pause the clock.
    pub in_memory: bool,
}

impl MockConfig {
    pub const fn modern(transport: TransportKind) -> Self {
        Self { transport, modern: true, in_memory: false }
    }

    pub const fn legacy(transport: TransportKind) -> Self {
        Self { transport, modern: false, in_memory: false }
    }

    pub const fn in_memory(self) -> Self {
        Self { in_memory: true, ..self }
    }

    pub fn is_pipe(self) -> bool {
        matches!(self.transport, TransportKind::Child | TransportKind::Pipe)
    }

    pub fn is_streamable(self) -> bool {
        matches!(self.transport, TransportKind::Json | TransportKind::Events)
    }

    pub fn is_http(self) -> bool {
        !self.is_pipe()
    }

    pub fn is_legacy(self) -> bool {
        !self.modern
    }
}

pub fn all_configs(_: MockConfig) -> bool {
    true
}

fn list_configs() -> impl Iterator<Item = MockConfig> {
    [TransportKind::Child, TransportKind::Pipe, TransportKind::Json, TransportKind::Events]
        .into_iter()
        .flat_map(|transport| [MockConfig::modern(transport), MockConfig::legacy(transport)])
        .chain([MockConfig::legacy(TransportKind::LegacySse)])
}

/// Runs `test` concurrently against one server for each configuration that `filter` accepts.
pub async fn for_each_config(filter: impl Fn(MockConfig) -> bool, test: impl AsyncFn(MockServer)) {
    run_test(list_configs().filter(|config| filter(*config)), TEST_TIMEOUT, test).await;
}

/// Like [`for_each_config`], without sockets or processes, for tests that pause the clock.
pub async fn for_each_config_in_memory(
    filter: impl Fn(MockConfig) -> bool,
    test: impl AsyncFn(MockServer),
) {
    let configs =
        list_configs().filter(|config| config.transport != TransportKind::Child && filter(*config));
    run_test(configs.map(MockConfig::in_memory), Duration::from_secs(24 * 3600), test).await;
}

async fn run_test(
    configs: impl Iterator<Item = MockConfig>,
    timeout: Duration,
    test: impl AsyncFn(MockServer),
) {
    /// On drop, prints the configuration and recorded requests of a test that did not pass.
    struct FailureReporter(Option<MockServer>);

    impl Drop for FailureReporter {
        fn drop(&mut self) {
            if let Some(server) = &self.0 {
                let names: Vec<_> = server.request_names().into_iter().take(30).collect();
                eprintln!("did not pass: {:?} after {names:?}", server.config());
            }
        }
    }

    let results = join_all(configs.map(async |config| {
        let server = MockServer::start(config).await;
        let mut reporter = FailureReporter(Some(server.clone()));
        let test_future = std::panic::AssertUnwindSafe(tokio::time::timeout(timeout, test(server)));
        let passed = matches!(futures_util::FutureExt::catch_unwind(test_future).await, Ok(Ok(())));
        reporter.0.take_if(|_| passed);
        passed
    }))
    .await;
    assert!(!results.is_empty(), "the filter selected no configuration");
    assert!(
        results.iter().all(|passed| *passed),
        "failed or timed out on the configurations listed above"
    );
}

/// A message, HTTP request or connection event that the server received.
#[derive(Clone, Debug)]
pub struct RecordedRequest {
    /// The JSON-RPC method, or else `response`, `GET`, `DELETE`, `started`, `eof` or `disconnect`.
    pub name: String,
    pub message: Value,
    pub body: String,
    pub target: String,
    pub headers: HeaderMap,
    /// The 1-based number of the connection or process that it arrived on.
    pub connection: usize,
    pub received_at: Instant,
}

impl RecordedRequest {
    fn new(fallback_name: &str, body: &[u8], connection: usize) -> Self {
        let message: Value = serde_json::from_slice(body).unwrap_or_default();
        let name = match &message["method"] {
            Value::String(method) => method,
            _ if message.is_null() => fallback_name,
            _ => "response",
        };
        Self {
            name: name.to_owned(),
            body: String::from_utf8_lossy(body).into_owned(),
            message,
            target: String::new(),
            headers: HeaderMap::new(),
            connection,
            received_at: Instant::now(),
        }
    }

    pub fn id(&self) -> &Value {
        &self.message["id"]
    }

    pub fn params(&self) -> &Value {
        &self.message["params"]
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

/// A stateless rule, for the case tables of tests.
pub type ResponseRule = fn(ResponseBuilder) -> ResponseBuilder;

type SharedRule = Arc<dyn Fn(ResponseBuilder) -> ResponseBuilder + Send + Sync>;

#[derive(Clone)]
pub struct MockServer(Arc<State>);

struct State {
    config: MockConfig,
    address: Option<SocketAddr>,
    rules: Mutex<Vec<(String, SharedRule)>>,
    log: watch::Sender<Vec<RecordedRequest>>,
    counts: Mutex<std::collections::HashMap<String, usize>>,
    connection_count: Mutex<usize>,
    /// For each issued session, whether it is still valid.
    sessions: Mutex<Vec<bool>>,
    /// The stream for messages that are not associated with a request.
    stream: watch::Sender<Option<mpsc::UnboundedSender<Action>>>,
}

impl MockServer {
    pub async fn start(config: MockConfig) -> Self {
        let listener = match config.in_memory || config.transport == TransportKind::Pipe {
            true => None,
            false => Some(TcpListener::bind("127.0.0.1:0").await.unwrap()),
        };
        let server = Self(Arc::new(State {
            config,
            address: listener.as_ref().map(|listener| listener.local_addr().unwrap()),
            rules: Mutex::default(),
            log: watch::Sender::default(),
            counts: Mutex::default(),
            connection_count: Mutex::default(),
            sessions: Mutex::default(),
            stream: watch::Sender::default(),
        }));
        if let Some(listener) = listener {
            tokio::spawn(socket::accept_connections(server.clone(), listener));
        }
        server
    }

    pub fn config(&self) -> MockConfig {
        self.0.config
    }

    /// Applies `rule` to every request named `name`, or to all requests if `name` is `*`. The most
    /// recently added matching rule wins.
    pub fn on(
        &self,
        name: &str,
        rule: impl Fn(ResponseBuilder) -> ResponseBuilder + Send + Sync + 'static,
    ) -> &Self {
        self.0.rules.lock().unwrap().push((name.to_owned(), Arc::new(rule)));
        self
    }

    /// Applies `rule` to the next request named `name`. Later ones get the default response.
    pub fn once(
        &self,
        name: &str,
        rule: impl Fn(ResponseBuilder) -> ResponseBuilder + Send + Sync + 'static,
    ) -> &Self {
        let next = self.count_requests(name) + 1;
        self.on(
            name,
            move |reply| if reply.nth == next { rule(reply) } else { reply.default_response() },
        )
    }

    /// Sends a message that is not associated with a request, as soon as a stream is open.
    pub async fn push_message(&self, message: Value) {
        self.wait_for_stream().await.send(Action::Message(message.to_string())).unwrap();
    }

    /// Closes the stream for messages that are not associated with a request.
    pub async fn close_stream(&self) {
        self.wait_for_stream().await.send(Action::Disconnect).unwrap();
        self.0.stream.send_replace(None);
    }

    async fn wait_for_stream(&self) -> mpsc::UnboundedSender<Action> {
        let mut streams = self.0.stream.subscribe();
        let open = streams.wait_for(|stream| stream.as_ref().is_some_and(|s| !s.is_closed()));
        open.await.unwrap().clone().unwrap()
    }

    pub fn expire_sessions(&self) {
        self.0.sessions.lock().unwrap().fill(false);
    }

    pub fn clear_log(&self) {
        self.0.log.send_replace(Vec::new());
    }

    pub fn request_log(&self) -> Vec<RecordedRequest> {
        self.0.log.borrow().clone()
    }

    pub fn request_names(&self) -> Vec<String> {
        self.0.log.borrow().iter().map(|request| request.name.clone()).collect()
    }

    pub fn find_requests(&self, name: &str) -> Vec<RecordedRequest> {
        self.0.log.borrow().iter().filter(|request| request.name == name).cloned().collect()
    }

    pub fn count_requests(&self, name: &str) -> usize {
        self.0.counts.lock().unwrap().get(name).copied().unwrap_or(0)
    }

    /// Waits for the `nth` (1-based) request named `name`.
    pub async fn wait_for_request(&self, name: &str, nth: usize) -> RecordedRequest {
        self.0.log.subscribe().wait_for(|_| self.count_requests(name) >= nth).await.unwrap();
        self.find_requests(name).swap_remove(nth - 1)
    }

    pub fn connection_count(&self) -> usize {
        *self.0.connection_count.lock().unwrap()
    }

    pub fn address(&self) -> SocketAddr {
        self.0.address.unwrap()
    }

    pub fn url(&self) -> String {
        let host = self.0.address.map_or("memory.test".to_owned(), |address| address.to_string());
        let path =
            if self.config().transport == TransportKind::LegacySse { "team/sse" } else { "mcp" };
        format!("http://{host}/{path}")
    }

    pub fn http(&self) -> Http {
        match self.config().in_memory {
            true => Http::new(self.url()).http_client(self.clone()),
            false => Http::new(self.url()),
        }
    }

    /// Returns the connector for this server's HTTP transport, with the settings of `http`.
    pub fn connector_with(&self, http: Http) -> Arc<dyn Connect> {
        match self.config().transport {
            TransportKind::LegacySse => Arc::new(Sse::new(http)),
            _ => Arc::new(http),
        }
    }

    pub fn connector(&self) -> Arc<dyn Connect> {
        match self.config().transport {
            TransportKind::Child => Arc::new(self.command()),
            TransportKind::Pipe => Arc::new(self.pipe()),
            _ => self.connector_with(self.http()),
        }
    }

    pub async fn try_connect(&self) -> Result<Client, ClientError> {
        Client::connect(self.connector()).await
    }

    pub async fn connect(&self) -> Client {
        self.try_connect().await.unwrap()
    }

    pub async fn connect_with(&self, builder: ClientBuilder) -> Client {
        builder.connect(self.connector()).await.unwrap()
    }

    fn allocate_connection_id(&self) -> usize {
        let mut connections = self.0.connection_count.lock().unwrap();
        *connections += 1;
        *connections
    }

    fn record_request(&self, request: &RecordedRequest) -> usize {
        let mut nth = 0;
        self.0.log.send_modify(|log| {
            log.push(request.clone());
            let mut counts = self.0.counts.lock().unwrap();
            nth = *counts.entry(request.name.clone()).and_modify(|count| *count += 1).or_insert(1);
        });
        nth
    }

    fn dispatch_request(&self, request: RecordedRequest) -> ResponseBuilder {
        let nth = self.record_request(&request);
        let rules = self.0.rules.lock().unwrap().clone();
        let rule = rules.iter().rev().find(|(name, _)| *name == request.name || name == "*");
        let reply = ResponseBuilder::new(self.clone(), request, nth);
        match rule {
            Some((_, rule)) => rule(reply),
            None => reply.default_response(),
        }
    }
}
