//! Routing of server requests and log messages that do not identify their call.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{sink, stream};
use mcp_client::{Call, Client, InputHandler};
use mcp_core::__private::lock;
use mcp_core::pipe::Multiplexer;
use mcp_core::types::{CallToolResult, ClientCapabilities, ElicitResult};
use mcp_core::{
    BoxFuture, Bytes, Connect, ConnectOptions, Era, Message, Transport, TransportError,
};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::scripted::Recorder;

/// A legacy server on a pipe, which responds only to `initialize` by itself.
#[derive(Clone)]
struct PipeServer {
    sender: mpsc::UnboundedSender<Value>,
    receiver: Arc<Mutex<Option<mpsc::UnboundedReceiver<Value>>>>,
    received: Recorder<Value>,
}

impl Connect for PipeServer {
    fn connect(
        &self,
        _: ConnectOptions,
    ) -> BoxFuture<'_, Result<Box<dyn Transport>, TransportError>> {
        let mut receiver = lock(&self.receiver).take().unwrap();
        let incoming = stream::poll_fn(move |cx| {
            receiver.poll_recv(cx).map(|message| Some(Ok(Bytes::from(message?.to_string()))))
        });
        let outgoing = sink::unfold(self.clone(), async |server, message: Message| {
            let message: Value = serde_json::from_slice(&message.to_bytes()).unwrap();
            if message["method"] == "initialize" {
                server
                    .send(json!({"id": message["id"], "result": {"capabilities": {"tools": {}}}}));
            }
            server.received.push(message);
            Ok(server)
        });
        let (transport, driver) = Multiplexer::new();
        tokio::spawn(driver.run(incoming, outgoing));
        Box::pin(async { Ok(Box::new(transport) as _) })
    }

    fn label(&self) -> String {
        "pipe".into()
    }
}

impl PipeServer {
    fn send(&self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        self.sender.send(message).unwrap();
    }
}

struct Fixture {
    server: PipeServer,
    client: Client,
    /// The name of each callback that received a message.
    recipients: Recorder<&'static str>,
}

/// Returns a handler that records `name` and never responds.
fn build_handler(recipients: &Recorder<&'static str>, name: &'static str) -> InputHandler {
    let recipients = recipients.clone();
    InputHandler::new().form(move |_| {
        recipients.push(name);
        std::future::pending::<Result<ElicitResult, _>>()
    })
}

/// With paused time, returns when all other tasks are idle.
async fn wait_until_idle() {
    sleep(Duration::from_millis(1)).await;
}

async fn start_call(call: Call<CallToolResult>) -> JoinHandle<()> {
    let task = tokio::spawn(async { drop(call.await) });
    wait_until_idle().await;
    task
}

async fn cancel_call(task: JoinHandle<()>) {
    task.abort();
    wait_until_idle().await;
}

impl Fixture {
    async fn new() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        let receiver = Arc::new(Mutex::new(Some(receiver)));
        let server = PipeServer { sender, receiver, received: Recorder::default() };
        let recipients = Recorder::default();
        let builder =
            Client::builder().era(Era::Legacy).input(build_handler(&recipients, "client"));
        Self { client: builder.connect(server.clone()).await.unwrap(), server, recipients }
    }

    fn build_call(&self, name: &'static str) -> Call<CallToolResult> {
        let recipients = self.recipients.clone();
        let call = self.client.call_tool(name, ()).input(build_handler(&self.recipients, name));
        call.on_log(move |_| recipients.push(name))
    }

    async fn elicit_with(&self, params: Value) {
        let id = format!("q{}", fastrand::u64(..));
        self.server.send(json!({"id": id, "method": "elicitation/create", "params": params}));
        wait_until_idle().await;
    }

    async fn elicit(&self) {
        self.elicit_with(json!({"message": "?"})).await;
    }

    async fn log(&self) {
        let params = json!({"level": "error", "data": "text"});
        self.server.send(json!({"method": "notifications/message", "params": params}));
        wait_until_idle().await;
    }

    async fn respond_to(&self, name: &str) {
        let received = self.server.received.values();
        let call = received.iter().find(|message| message["params"]["name"] == name).unwrap();
        self.server.send(json!({"id": call["id"], "result": {"content": []}}));
        wait_until_idle().await;
    }

    fn count_rejections(&self) -> usize {
        let is_rejection =
            |message: &&Value| message["error"].to_string().contains("several users");
        self.server.received.values().iter().filter(is_rejection).count()
    }
}

#[tokio::test(start_paused = true)]
async fn one_owner_gets_requests_on_its_oldest_capable_idle_call() {
    let fixture = Fixture::new().await;
    let incapable = fixture.build_call("incapable").capabilities(ClientCapabilities::default());
    for call in [incapable, fixture.build_call("first"), fixture.build_call("second")] {
        start_call(call.owner("alice")).await;
    }
    for _ in 0..3 {
        fixture.elicit().await;
    }
    assert_eq!(fixture.recipients.values(), ["first", "second", "first"]);
}

#[tokio::test(start_paused = true)]
async fn pending_request_of_a_finished_call_goes_to_the_same_owner_only() {
    for (second_owner, expected) in [("alice", vec!["first", "second"]), ("bob", vec!["first"])] {
        let fixture = Fixture::new().await;
        start_call(fixture.build_call("first").owner("alice")).await;
        fixture.elicit().await;
        start_call(fixture.build_call("second").owner(second_owner)).await;
        fixture.respond_to("first").await;
        assert_eq!(fixture.recipients.values(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn queued_request_goes_to_a_call_that_becomes_idle() {
    let fixture = Fixture::new().await;
    let recipients = fixture.recipients.clone();
    let slow_handler = InputHandler::new().form(move |_| {
        recipients.push("slow");
        async {
            sleep(Duration::from_secs(5)).await;
            Ok(ElicitResult::decline())
        }
    });
    start_call(fixture.build_call("abandoned").owner("alice")).await;
    start_call(fixture.client.call_tool("slow", ()).input(slow_handler).owner("alice")).await;
    for _ in 0..3 {
        fixture.elicit().await;
    }
    assert_eq!(fixture.recipients.values(), ["abandoned", "slow", "abandoned"]);
    sleep(Duration::from_secs(20)).await;
    assert_eq!(fixture.recipients.values(), ["abandoned", "slow", "abandoned", "slow"]);
}

#[tokio::test(start_paused = true)]
async fn request_is_rejected_while_two_owners_have_open_calls() {
    let fixture = Fixture::new().await;
    start_call(fixture.build_call("a").owner("alice")).await;
    start_call(fixture.build_call("b").owner("bob")).await;
    fixture.elicit().await;
    assert_eq!((fixture.recipients.values(), fixture.count_rejections()), (vec![], 1));
    fixture.respond_to("a").await;
    fixture.elicit().await;
    assert_eq!(fixture.recipients.values(), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn cancelled_call_counts_until_its_late_response() {
    let fixture = Fixture::new().await;
    cancel_call(start_call(fixture.build_call("a").owner("alice")).await).await;
    start_call(fixture.build_call("b").owner("bob")).await;
    fixture.elicit().await;
    assert_eq!((fixture.recipients.values(), fixture.count_rejections()), (vec![], 1));
    fixture.respond_to("a").await;
    fixture.elicit().await;
    assert_eq!(fixture.recipients.values(), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn late_messages_of_a_cancelled_call_do_not_reach_another_call() {
    for has_callbacks in [true, false] {
        let fixture = Fixture::new().await;
        let plain = fixture.client.call_tool("a", ());
        let call = if has_callbacks { fixture.build_call("a") } else { plain };
        cancel_call(start_call(call).await).await;
        let second = start_call(fixture.build_call("b")).await;
        fixture.elicit().await;
        fixture.log().await;
        assert_eq!(fixture.recipients.values(), ["client"]);

        fixture.respond_to("b").await;
        second.await.unwrap();
        sleep(Duration::from_mins(10)).await;
        start_call(fixture.build_call("c")).await;
        fixture.elicit().await;
        assert_eq!(fixture.recipients.values(), ["client", "c"]);
    }
}

#[tokio::test(start_paused = true)]
async fn many_cancellations_block_other_owners_only() {
    for (owner, expected) in [("alice", vec!["b"]), ("bob", vec![])] {
        let fixture = Fixture::new().await;
        cancel_call(start_call(fixture.build_call("a").owner("alice")).await).await;
        for _ in 0..4200 {
            cancel_call(start_call(fixture.client.call_tool("a", ()).owner(owner)).await).await;
        }
        start_call(fixture.build_call("b").owner(owner)).await;
        fixture.elicit().await;
        assert_eq!(fixture.recipients.values(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn logs_reach_no_call_after_a_second_owner_has_used_the_connection() {
    let fixture = Fixture::new().await;
    start_call(fixture.build_call("a").owner("alice")).await;
    fixture.log().await;
    fixture.respond_to("a").await;
    start_call(fixture.build_call("b").owner("bob")).await;
    fixture.log().await;
    assert_eq!(fixture.recipients.values(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn request_of_an_unawaited_task_reaches_no_call() {
    let fixture = Fixture::new().await;
    start_call(fixture.build_call("a")).await;
    let related = json!({"io.modelcontextprotocol/related-task": {"taskId": "t"}});
    fixture.elicit_with(json!({"message": "?", "_meta": related})).await;
    assert_eq!(fixture.recipients.values(), ["client"]);
}

#[tokio::test(start_paused = true)]
async fn pending_requests_of_other_calls_do_not_delay_a_handler() {
    let mut fixture = Fixture::new().await;
    fixture.client = fixture.client.with_owner("alice");
    for _ in 0..40 {
        start_call(fixture.build_call("a")).await;
        fixture.elicit().await;
    }
    assert_eq!(
        (fixture.recipients.values(), fixture.client.open_call_count()),
        (vec!["a"; 40], 40)
    );
}

#[tokio::test(start_paused = true)]
async fn calls_with_clones_of_one_handler_have_one_owner() {
    let fixture = Fixture::new().await;
    let handler = build_handler(&fixture.recipients, "shared");
    let build_call = || fixture.client.call_tool("a", ()).input(handler.clone());
    cancel_call(start_call(build_call()).await).await;
    start_call(build_call()).await;
    start_call(build_call()).await;
    fixture.elicit().await;
    assert_eq!(fixture.recipients.values(), ["shared"]);
}
