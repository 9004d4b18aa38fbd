//! Lets a run pause at an elicitation whose call stays open: that of a legacy server, or of a task.
//!
//! The call moves to a task of the process that started it. The run that resumes it, on any replica,
//! exchanges the response and the result with that task over the store's bus.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use mcp_core::__private::{Quota, QuotaOwner, lock};
use mcp_core::types::{CallToolResult, ElicitRequest, ElicitResult, Progress};
use mcp_core::{BoxFuture, BoxStream, Bus, Bytes, Json, Object, RpcError};
use mcp_tools::__private::chat::{ToolWrapper, generate_id, update_input_handler};
use mcp_tools::__private::serving;
use mcp_tools::{Context, Tool, ToolError, ToolOutput};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::ChatKey;

/// The key of a relayed input request.
const INPUT_KEY: &str = "mcp-chat/open-call";
const MAX_OPEN_CALLS: usize = 1024;
/// An open call is cancelled if its elicitation has no response within this time.
const RESPONSE_TIMEOUT: Duration = Duration::from_mins(30);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// An open call that sends no heartbeat for this long is lost.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);

type CallResult = Result<ToolOutput, ToolError>;
type Elicitation = (ElicitRequest, oneshot::Sender<ElicitResult>);

/// A message to a conversation's open calls.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Command {
    Respond(String, ElicitResult),
    Cancel(String),
    CancelAll,
}

/// A message from an open call.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Update {
    Heartbeat(Option<Progress>),
    Elicit(ElicitRequest),
    Result(CallToolResult),
    /// The call failed while its elicitation was pending, or was never reached.
    Lost,
}

/// The state that a paused run keeps for an open call.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct OpenCallState {
    open_call_id: String,
    request: ElicitRequest,
}

/// A response whose call was lost, for an identical request of an identical call.
struct UnusedResponse {
    call: (String, Json),
    request: ElicitRequest,
    response: ElicitResult,
}

/// The relay for one request on a conversation.
#[derive(Clone)]
pub(crate) struct Relay {
    bus: Arc<dyn Bus>,
    topic: String,
    open_calls: Quota,
    unused_responses: Arc<Mutex<Vec<UnusedResponse>>>,
}

struct OpenCall {
    result: BoxFuture<'static, CallResult>,
    elicitations: mpsc::UnboundedReceiver<Elicitation>,
    cx: Context,
}

impl Relay {
    pub fn new(bus: Arc<dyn Bus>, open_calls: Quota, key: &ChatKey) -> Self {
        let topic = format!("chat1:{}:{}", key.principal, key.chat_id);
        Self { bus, topic, open_calls, unused_responses: Arc::default() }
    }

    pub fn into_wrapper(self) -> ToolWrapper {
        Arc::new(move |tool| {
            let relay = self.clone();
            tool.wrap(move |tool, arguments, cx| relay.clone().call_tool(tool, arguments, cx))
        })
    }

    /// Cancels the conversation's open calls, on every replica.
    pub async fn cancel_open_calls(&self) {
        self.publish(&self.topic, Command::CancelAll).await;
    }

    async fn call_tool(self, tool: Tool, arguments: Json, cx: Context) -> CallResult {
        let (sender, elicitations) = mpsc::unbounded_channel();
        let call = (tool.name().to_owned(), arguments.clone());
        let elicit = self.create_elicit_callback(call.clone(), sender);
        update_input_handler(&cx, |handler| handler.form(elicit.clone()).url(elicit));

        let state = cx.state::<String>().and_then(|state| serde_json::from_str(&state).ok());
        let response =
            cx.input_responses().get(INPUT_KEY).and_then(|json| json.decode::<ElicitResult>().ok());
        if let (Some(OpenCallState { open_call_id, request }), Some(response)) = (state, response) {
            match self.resume_call(&open_call_id, response.clone(), &cx).await? {
                Update::Result(result) => return Ok(result.into()),
                Update::Elicit(request) => return Err(request_input(open_call_id, request)),
                Update::Lost | Update::Heartbeat(_) => {}
            }
            lock(&self.unused_responses).push(UnusedResponse { call, request, response });
            if !tool.is_idempotent() {
                return Err(ToolError::outcome_unknown(
                    "The call was interrupted while it waited for the user's input; its outcome is unknown. \
                     If you repeat it with the same arguments, the user's response is reused.",
                ));
            }
            serving::begin_round(&cx, serving::RoundState::default(), Object::new());
        }

        let mut call = OpenCall { result: tool.call(arguments, cx.clone()), elicitations, cx };
        let (request, responder) = tokio::select! {
            biased;
            result = &mut call.result => return result,
            Some(elicitation) = call.elicitations.recv() => elicitation,
        };
        let permit = self.open_calls.try_acquire(
            QuotaOwner::new(call.cx.identity(), None),
            1,
            MAX_OPEN_CALLS,
        );
        let permit = permit.map_err(|error| {
            ToolError::outcome_unknown(
                error.describe(format_args!("limit of {MAX_OPEN_CALLS} calls that wait for input")),
            )
        })?;
        let (id, commands) = (generate_id(), self.subscribe(&self.topic).await?);
        let error = request_input(id.clone(), request);
        tokio::spawn(async move {
            self.serve_call(&id, call, responder, commands).await;
            drop(permit);
        });
        Err(error)
    }

    fn create_elicit_callback(
        &self,
        call: (String, Json),
        sender: mpsc::UnboundedSender<Elicitation>,
    ) -> impl Fn(ElicitRequest) -> BoxFuture<'static, Result<ElicitResult, RpcError>>
    + Clone
    + Send
    + Sync
    + use<> {
        let unused_responses = self.unused_responses.clone();
        move |request| {
            let (responder, response) = oneshot::channel();
            let mut unused = lock(&unused_responses);
            match unused.iter().position(|unused| unused.call == call && unused.request == request)
            {
                Some(index) => drop(responder.send(unused.remove(index).response)),
                None => drop(sender.send((request, responder))),
            }
            Box::pin(async {
                response.await.map_err(|_| RpcError::internal("the call was cancelled"))
            })
        }
    }

    /// Drives an open call until it has a result, is cancelled or times out.
    async fn serve_call(
        &self,
        id: &str,
        mut call: OpenCall,
        mut responder: oneshot::Sender<ElicitResult>,
        mut commands: BoxStream<'static, Bytes>,
    ) -> Option<()> {
        let update_topic = format_update_topic(id);
        loop {
            let mut early_result = None;
            let wait_for_response = async {
                loop {
                    tokio::select! {
                        result = &mut call.result, if early_result.is_none() => early_result = Some(result),
                        response = receive_response(&mut commands, id) => return response,
                    }
                }
            };
            let response = timeout(RESPONSE_TIMEOUT, wait_for_response).await.ok()??;
            if let Some(result) = early_result {
                let result = result
                    .and_then(ToolOutput::into_result)
                    .ok()
                    .filter(|result| !result.is_error());
                self.publish(&update_topic, result.map_or(Update::Lost, Update::Result)).await;
                return None;
            }
            let _ = responder.send(response);
            let mut heartbeats = tokio::time::interval(HEARTBEAT_INTERVAL);
            responder = loop {
                tokio::select! {
                    biased;
                    result = &mut call.result => {
                        let result = result.and_then(ToolOutput::into_result);
                        let result = result.unwrap_or_else(|error| CallToolResult::error(error.to_string()));
                        self.publish(&update_topic, Update::Result(result)).await;
                        return None;
                    }
                    Some((request, responder)) = call.elicitations.recv() => {
                        self.publish(&update_topic, Update::Elicit(request)).await;
                        break responder;
                    }
                    response = receive_response(&mut commands, id) => drop(response?),
                    _ = heartbeats.tick() => {
                        self.publish(&update_topic, Update::Heartbeat(serving::latest_progress(&call.cx))).await;
                    }
                }
            };
        }
    }

    /// Sends `response` to the open call `id`, and returns its next update that is not a heartbeat.
    async fn resume_call(
        &self,
        id: &str,
        response: ElicitResult,
        cx: &Context,
    ) -> Result<Update, ToolError> {
        let mut updates = self.subscribe(&format_update_topic(id)).await?;
        let mut guard = CancelOnDrop(Some((self.clone(), id.into())));
        self.publish(&self.topic, Command::Respond(id.into(), response)).await;
        loop {
            match timeout(HEARTBEAT_TIMEOUT, receive_message(&mut updates)).await.ok().flatten() {
                Some(Update::Heartbeat(progress)) => {
                    progress.into_iter().for_each(|progress| cx.report(progress))
                }
                Some(update) => {
                    guard.0 = None;
                    return Ok(update);
                }
                None => return Ok(Update::Lost),
            }
        }
    }

    async fn subscribe(&self, topic: &str) -> Result<BoxStream<'static, Bytes>, ToolError> {
        let messages = self.bus.subscribe(topic).await;
        messages
            .map_err(|error| ToolError::outcome_unknown(error).mark_internal().mask_if_internal())
    }

    /// A message that is lost is detected by its receiver's timeout.
    async fn publish(&self, topic: &str, message: impl Serialize) {
        let message = serde_json::to_vec(&message).expect("a message has only string keys");
        if let Err(error) = self.bus.publish(topic, message.into()).await {
            tracing::warn!(%error, "cannot publish a message of an open call");
        }
    }
}

/// Cancels an open call when the run that resumed it is dropped.
struct CancelOnDrop(Option<(Relay, String)>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let (Some((relay, id)), Ok(runtime)) =
            (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move { relay.publish(&relay.topic, Command::Cancel(id)).await });
        }
    }
}

fn format_update_topic(open_call_id: &str) -> String {
    format!("chat1:{open_call_id}")
}

fn request_input(open_call_id: String, request: ElicitRequest) -> ToolError {
    let requests = [(INPUT_KEY, request.clone().into())].into_iter().collect();
    let state = serde_json::to_string(&OpenCallState { open_call_id, request });
    ToolError::needs_input(requests, state.ok())
}

async fn receive_message<T: DeserializeOwned>(
    messages: &mut BoxStream<'static, Bytes>,
) -> Option<T> {
    loop {
        if let Ok(message) = serde_json::from_slice(&messages.next().await?) {
            return Some(message);
        }
    }
}

/// Returns the next response for the call `id`, or `None` if the call is cancelled.
async fn receive_response(
    commands: &mut BoxStream<'static, Bytes>,
    id: &str,
) -> Option<ElicitResult> {
    loop {
        match receive_message(commands).await? {
            Command::Respond(target, response) if target == id => return Some(response),
            Command::Cancel(target) if target == id => return None,
            Command::CancelAll => return None,
            _ => {}
        }
    }
}
