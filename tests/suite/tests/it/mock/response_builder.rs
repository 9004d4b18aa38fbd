//! Builds the server's response to one request as a sequence of actions.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{MockServer, RecordedRequest};

#[derive(Clone, Debug)]
pub enum Action {
    /// A serialized message, which the transport frames.
    Message(String),
    /// Unframed bytes for stdout, an event stream or a body.
    Raw(Bytes),
    Status(u16),
    Header(&'static str, String),
    /// Bytes written directly to the socket, instead of an HTTP response.
    Socket(Bytes),
    Stderr(Bytes),
    Exit(u32),
    /// Closes the connection or the pipe.
    Disconnect,
    /// Closes the connection with a TCP reset.
    Reset,
}

pub struct ResponseBuilder {
    pub server: MockServer,
    pub request: RecordedRequest,
    /// The 1-based number of this request among those with the same name.
    pub nth: usize,
    actions: Vec<BoxStream<'static, Action>>,
}

impl ResponseBuilder {
    pub(super) fn new(server: MockServer, request: RecordedRequest, nth: usize) -> Self {
        Self { server, request, nth, actions: Vec::new() }
    }

    pub(super) fn into_actions(self) -> BoxStream<'static, Action> {
        stream::iter(self.actions).flatten().boxed()
    }

    fn push_action(mut self, action: Action) -> Self {
        self.actions.push(stream::iter([action]).boxed());
        self
    }

    fn push_wait(mut self, wait: impl Future<Output = ()> + Send + 'static) -> Self {
        self.actions.push(stream::once(wait).flat_map(|()| stream::empty()).boxed());
        self
    }

    pub fn send(self, message: impl ToString) -> Self {
        self.push_action(Action::Message(message.to_string()))
    }

    /// Serializes a response with `result`. A modern server adds `resultType: "complete"` if it is
    /// absent.
    pub fn encode_response(&self, mut result: Value) -> String {
        if self.server.config().modern && result.is_object() && result.get("resultType").is_none() {
            result["resultType"] = json!("complete");
        }
        json!({"jsonrpc": "2.0", "id": self.request.id(), "result": result}).to_string()
    }

    pub fn result(self, result: Value) -> Self {
        let response = self.encode_response(result);
        self.send(response)
    }

    /// Sends `result` verbatim, for JSON that `Value` cannot represent or would normalize.
    pub fn raw_result(self, result: &str) -> Self {
        let id = self.request.id().clone();
        self.send(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#))
    }

    pub fn text(self, text: &str) -> Self {
        self.result(super::build_text_result(text))
    }

    pub fn error(self, code: i64, message: &str) -> Self {
        let id = self.request.id().clone();
        self.error_with_id(id, json!({"code": code, "message": message}))
    }

    pub fn error_with_id(self, id: Value, error: Value) -> Self {
        self.send(json!({"jsonrpc": "2.0", "id": id, "error": error}))
    }

    pub fn notify(self, method: &str, params: Value) -> Self {
        self.send(json!({"jsonrpc": "2.0", "method": method, "params": params}))
    }

    pub fn send_request(self, id: Value, method: &str, params: Value) -> Self {
        self.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
    }

    pub fn progress(self, progress: f64) -> Self {
        let token = self.request.params()["_meta"]["progressToken"].clone();
        self.notify("notifications/progress", json!({"progressToken": token, "progress": progress}))
    }

    pub fn raw(self, bytes: impl Into<Bytes>) -> Self {
        self.push_action(Action::Raw(bytes.into()))
    }

    /// Sends `bytes` one at a time.
    pub fn send_bytewise(self, bytes: impl AsRef<[u8]>) -> Self {
        bytes.as_ref().iter().fold(self, |reply, byte| reply.raw(vec![*byte]).flush())
    }

    /// Sends `bytes` repeatedly until the client disconnects or 256 MiB are sent, then hangs.
    pub fn send_repeatedly(mut self, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        let repeat_count = (256 << 20) / bytes.len();
        let chunks = stream::repeat(Action::Raw(bytes)).take(repeat_count).then(async |action| {
            tokio::task::yield_now().await;
            action
        });
        self.actions.push(chunks.boxed());
        self.hang()
    }

    pub fn status(self, status: u16) -> Self {
        self.push_action(Action::Status(status))
    }

    pub fn header(self, name: &'static str, value: impl ToString) -> Self {
        self.push_action(Action::Header(name, value.to_string()))
    }

    pub fn http_response(self, status: u16, content_type: &str, body: impl Into<Bytes>) -> Self {
        self.status(status).header("content-type", content_type).raw(body)
    }

    /// Forces an SSE response, whatever the transport's default content type.
    pub fn start_event_stream(self) -> Self {
        self.header("content-type", "text/event-stream").raw("")
    }

    pub fn socket(self, bytes: impl Into<Bytes>) -> Self {
        self.push_action(Action::Socket(bytes.into()))
    }

    pub fn stderr(self, bytes: impl Into<Bytes>) -> Self {
        self.push_action(Action::Stderr(bytes.into()))
    }

    pub fn exit(self, code: u32) -> Self {
        self.push_action(Action::Exit(code))
    }

    pub fn disconnect(self) -> Self {
        self.flush().push_action(Action::Disconnect)
    }

    pub fn reset(self) -> Self {
        self.flush().push_action(Action::Reset)
    }

    /// Yields, so that the preceding actions are sent in a separate write.
    pub fn flush(self) -> Self {
        self.push_wait(tokio::task::yield_now())
    }

    pub fn delay(self, duration: Duration) -> Self {
        self.push_wait(async move { tokio::time::sleep(duration).await })
    }

    pub fn hang(self) -> Self {
        self.push_wait(std::future::pending())
    }

    /// Waits until the server has received `nth` requests named `name`.
    pub fn wait_for_request(self, name: &'static str, nth: usize) -> Self {
        let server = self.server.clone();
        self.push_wait(async move { drop(server.wait_for_request(name, nth).await) })
    }

    /// Keeps the stream open for the messages of [`MockServer::push_message`].
    pub fn keep_open(mut self) -> Self {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        self.server.0.stream.send_replace(Some(sender));
        self.actions.push(stream::poll_fn(move |cx| receiver.poll_recv(cx)).boxed());
        self.hang()
    }
}
