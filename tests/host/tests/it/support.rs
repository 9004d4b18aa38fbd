use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mcp_client::{Client, InputHandler};
use mcp_core::__private::lock;
use mcp_core::types::ElicitResult;
use mcp_core::{
    BoxFuture, Caller, Connect, ConnectOptions, Exchange, Handler, Identity, Json, OneWayMessage,
    Request, Session, Transport, TransportError,
};
use mcp_host::{Gateway, Host, ServerConfig, ServerState};
use mcp_http::HttpService;
use mcp_server::Server;
use mcp_tools::{Context, Tool, ToolSet};

pub const FIXTURE: &str = env!("CARGO_BIN_EXE_host-fixture");

pub fn child_server(name: &str, args: &[&str]) -> ServerConfig {
    ServerConfig::command(name, FIXTURE, args.iter().copied())
}

pub fn text_arguments(text: &str) -> Json {
    Json::default().with("text", text)
}

/// Creates a tool that always returns `output`.
pub fn constant_tool(name: &str, output: &str) -> Tool {
    let output = output.to_owned();
    Tool::new(name, "", move || std::future::ready(Ok(output.clone())))
}

/// Creates a server, and a function that replaces its tools and sends a list-changed notification.
pub fn create_dynamic_server(tools: impl Into<ToolSet>) -> (Server, impl Fn(ToolSet)) {
    let shared_tools = Arc::new(Mutex::new(tools.into()));
    let current = shared_tools.clone();
    let server =
        Server::new("changing", "1.0").tools(ToolSet::live(move || lock(&current).clone()));
    let publisher = server.publisher();
    (server, move |tools| {
        *lock(&shared_tools) = tools;
        publisher.tools_changed();
    })
}

pub fn tool_names(tools: &ToolSet) -> Vec<String> {
    tools.snapshot().names().map(str::to_owned).collect()
}

pub fn get_state(host: &Host, server: &str) -> ServerState {
    host.status(server).unwrap().state
}

/// Calls a tool as the tool loop does.
pub async fn call_tool(tools: &ToolSet, name: &str) -> Result<String, String> {
    let tool = tools.snapshot().get(name).cloned().ok_or(format!("{name} is not exposed"))?;
    let output = tool.call(Json::default(), Context::default()).await;
    Ok(output.and_then(|output| output.into_result()).map_err(|error| error.to_string())?.text())
}

/// Calls `tool`, asserts that it succeeds, and returns the result text.
pub async fn assert_call_succeeds(client: &Client, tool: &str, arguments: Json) -> String {
    let result = client.call_tool(tool, arguments).await.unwrap();
    assert!(!result.is_error(), "{tool}: {}", result.text());
    result.text()
}

/// Polls `condition` until it is true. The iteration limit only turns a hang into a failure.
pub async fn wait_until(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    for _ in 0..3000 {
        if condition().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("timed out waiting until {description}");
}

pub fn read_pids(file: &Path) -> Vec<String> {
    std::fs::read_to_string(file).unwrap_or_default().lines().map(str::to_owned).collect()
}

#[cfg(unix)]
pub fn is_running(pid: &str) -> bool {
    std::process::Command::new("sh")
        .args(["-c", "kill -0 $0", pid])
        .output()
        .unwrap()
        .status
        .success()
}

#[cfg(unix)]
pub fn kill_process(pid: &str) {
    assert!(
        std::process::Command::new("sh")
            .args(["-c", "kill -9 $0", pid])
            .status()
            .unwrap()
            .success()
    );
}

#[cfg(windows)]
pub fn is_running(pid: &str) -> bool {
    let list = std::process::Command::new("tasklist")
        .args(["/FI", &format!("PID eq {pid}")])
        .output()
        .unwrap();
    String::from_utf8_lossy(&list.stdout).contains("host-fixture")
}

#[cfg(windows)]
pub fn kill_process(pid: &str) {
    assert!(
        std::process::Command::new("taskkill")
            .args(["/F", "/PID", pid])
            .status()
            .unwrap()
            .success()
    );
}

/// Serves `service` until the test's runtime shuts down, and returns its URL.
pub async fn serve_http(service: HttpService) -> String {
    let listener = service.bind("127.0.0.1:0").await.unwrap();
    let url = listener.url().to_string();
    tokio::spawn(listener.run_until(std::future::pending()));
    url
}

pub async fn start_gateway(config: impl Into<mcp_host::Config>) -> (Gateway, String) {
    let gateway = Host::builder().gateway(config);
    gateway.host().ready().await.unwrap();
    let url = serve_http(HttpService::new(gateway.clone())).await;
    (gateway, url)
}

/// A gateway as a remote caller with a verified identity reaches it.
#[derive(Clone)]
pub struct AsUser(Gateway, Arc<Identity>);

pub fn as_user(gateway: &Gateway, subject: &str) -> AsUser {
    as_identity(gateway, Identity::new(subject).with_issuer("https://issuer.example"))
}

pub fn as_identity(gateway: &Gateway, identity: Identity) -> AsUser {
    AsUser(gateway.clone(), Arc::new(identity))
}

impl AsUser {
    fn authenticate(&self, mut caller: Caller) -> Caller {
        caller.is_local = false;
        caller.with_identity(self.1.clone())
    }
}

impl Handler for AsUser {
    fn call(&self, request: Request, caller: Caller) -> Exchange {
        self.0.call(request, self.authenticate(caller))
    }

    fn receive(&self, message: OneWayMessage, caller: Caller) {
        self.0.receive(message, self.authenticate(caller));
    }

    fn unsolicited(&self, caller: Caller) -> Exchange {
        self.0.unsolicited(self.authenticate(caller))
    }

    fn on_session_end(&self, session: &Session) {
        self.0.on_session_end(session);
    }
}

/// Creates a handler that awaits `before`, then accepts each elicitation with `name:message`.
pub fn elicitation_handler<F: Future<Output = ()> + Send + 'static>(
    name: &'static str,
    before: impl Fn(String) -> F + Send + Sync + 'static,
) -> InputHandler {
    InputHandler::new().form(move |request| {
        let before = before(request.message.clone());
        async move {
            before.await;
            Ok(ElicitResult::accept(text_arguments(&format!("{name}:{}", request.message))))
        }
    })
}

/// Stores `item` on the server `a`, unless it is empty, and returns all of its items.
pub async fn add_item(client: &Client, item: &str) -> String {
    assert_call_succeeds(client, "a__add_item", text_arguments(item)).await
}

/// A connector that creates a new server for each connection, as starting a process does.
pub struct ServerFactory<F>(pub F);

impl<F, C> Connect for ServerFactory<F>
where
    F: Fn() -> C + Send + Sync + 'static,
    C: Connect,
{
    fn connect(
        &self,
        options: ConnectOptions,
    ) -> BoxFuture<'_, Result<Box<dyn Transport>, TransportError>> {
        Box::pin(async { (self.0)().connect(options).await })
    }

    fn label(&self) -> String {
        "factory".to_owned()
    }
}

/// An in-process server whose instances each have their own state.
pub fn stateful_server(name: &str) -> ServerConfig {
    ServerConfig::connect(name, ServerFactory(|| mcp_host_tests::create_server("")))
}

type Interceptor = dyn Fn(&Request) -> Option<Exchange> + Send + Sync;

/// A handler that responds itself to the requests for which its function returns an exchange.
#[derive(Clone)]
pub struct Intercepted<H>(H, Arc<Interceptor>);

pub fn intercept<H>(
    handler: H,
    respond: impl Fn(&Request) -> Option<Exchange> + Send + Sync + 'static,
) -> Intercepted<H> {
    Intercepted(handler, Arc::new(respond))
}

impl<H: Handler> Handler for Intercepted<H> {
    fn call(&self, request: Request, caller: Caller) -> Exchange {
        (self.1)(&request).unwrap_or_else(|| self.0.call(request, caller))
    }

    fn receive(&self, message: OneWayMessage, caller: Caller) {
        self.0.receive(message, caller);
    }

    fn unsolicited(&self, caller: Caller) -> Exchange {
        self.0.unsolicited(caller)
    }
}

pub fn never_respond() -> Exchange {
    Exchange::respond(std::future::pending())
}
