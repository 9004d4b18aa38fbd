//! The server's API to a [`Context`]. Only code that serves tools to clients needs it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use mcp_core::types::{InputRequest, LogLevel, LogMessage, Progress};
use mcp_core::{Caller, Json, Notification, Object, Payload, Request, RequestId, Version};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::arguments::decode;
use super::context::Inner;
use super::validator::SchemaValidator;
use super::{Context, ToolError, ToolErrorKind, schema};

/// Maximum number of events queued for a slow client. It allows bursts, and bounds the memory of a
/// handler that logs in a loop.
const MAX_QUEUED_EVENTS: usize = 1024;

/// The request data of a context.
#[derive(Debug, Default)]
pub struct RequestInfo {
    /// The sender of the request.
    pub caller: Caller,
    /// The client's protocol version.
    pub version: Option<Version>,
    /// The minimum log level that the client requested.
    pub log_level: Option<LogLevel>,
    /// The request's progress token.
    pub progress_token: Option<RequestId>,
    /// The params, of which only `_meta` is read, and only on demand.
    pub params: Payload,
    /// The capabilities in `_meta`, stored separately so that reading them does not parse the rest.
    pub capabilities: Option<Json>,
    /// Whether `_meta` is known to contain only the protocol's standard per-request keys.
    pub has_plain_meta: bool,
}

impl From<RequestInfo> for Context {
    fn from(call: RequestInfo) -> Self {
        Self(Arc::new(Inner { call, ..Inner::default() }))
    }
}

/// An action that a running handler requests from the server.
#[derive(Debug)]
pub enum Event {
    /// Send a progress notification, which the client requested.
    Progress(Progress),
    /// Send a log message, at a level that the client requested.
    Log(LogMessage),
    /// Send this notification unchanged.
    Notification(Notification),
    /// Close the connection without cancelling the call.
    CloseStream,
    /// Send a server-to-client request to a legacy client.
    Request(Request),
}

/// The state that a call preserves between rounds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RoundState {
    /// The input responses that the handler has used.
    #[serde(rename = "answers", default, skip_serializing_if = "Object::is_empty")]
    pub used_responses: Object,
    /// The handler's own state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<Json>,
}

/// The scopes that [`Tool::scopes`](super::Tool::scopes) attached.
#[derive(Clone, Debug)]
pub struct RequiredScopes(pub Vec<String>);

/// The marker extension of [`Tool::defer_task`](super::Tool::defer_task).
#[derive(Clone, Debug)]
pub struct DeferredTaskMarker;

/// Appends `event` to the handler's event queue.
pub fn send_event(cx: &Context, event: Event) {
    if cx.version().is_some() {
        cx.lock_state().event_queue.push(event);
    }
}

/// Drains the event queue. If it is empty, the next event wakes `waker`.
pub fn take_events(cx: &Context, waker: Option<&Waker>) -> VecDeque<Event> {
    let event_queue = &mut cx.lock_state().event_queue;
    let dropped_count = std::mem::take(&mut event_queue.dropped_count);
    if dropped_count > 0 && cx.log_level().is_some_and(|min_level| min_level <= LogLevel::Warning) {
        let data = format!("{dropped_count} messages were dropped: the queue limit of {MAX_QUEUED_EVENTS} events was reached").into();
        let warning = LogMessage { level: LogLevel::Warning, data, ..LogMessage::default() };
        event_queue.events.push_back(Event::Log(warning));
    }
    if let Some(waker) = waker.filter(|_| event_queue.events.is_empty()) {
        event_queue.waker = Some(waker.clone());
    }
    std::mem::take(&mut event_queue.events)
}

/// The handler's latest progress, whether or not the client requested progress.
pub fn latest_progress(cx: &Context) -> Option<Progress> {
    cx.lock_state().progress.clone()
}

/// The JSON text of the capabilities in this request's `_meta`, where a modern client sends them.
pub fn declared_capabilities(cx: &Context) -> Option<&str> {
    cx.0.call.capabilities.as_ref().map(Json::as_str)
}

/// Whether [`Context::meta`] contains only the protocol's standard per-request keys.
pub fn has_plain_meta(cx: &Context) -> bool {
    cx.0.call.has_plain_meta
}

/// Allows the handler to convert its call into a task, if the client supports tasks.
pub fn allow_task(cx: &Context) {
    cx.lock_state().task = DeferredTaskState::Allowed;
}

/// Whether the handler has requested a task. It is then suspended, to be moved into the task.
pub fn is_task_requested(cx: &Context) -> bool {
    cx.lock_state().task == DeferredTaskState::Requested
}

#[derive(Default, PartialEq)]
pub(super) enum DeferredTaskState {
    #[default]
    None,
    Allowed,
    Requested,
}

/// Prepares `cx` for an invocation of the handler with the input `responses`.
pub fn begin_round(cx: &Context, saved: RoundState, responses: Object) {
    let round = &mut cx.lock_state().round;
    (round.saved, round.responses) = (saved, responses);
}

/// Registers `callback` to run if this round's input requests are abandoned: when a legacy client
/// cancels its call, or any client cancels its task. A client that never retries is not detected.
pub fn on_input_abandoned(cx: &Context, callback: impl FnOnce() + Send + 'static) {
    cx.lock_state().on_input_abandoned = Some(Box::new(callback));
}

/// Runs the [`on_input_abandoned`] callback on drop, unless it is [dismissed](Self::disarm).
pub struct AbandonGuard(Option<Box<dyn FnOnce() + Send>>);

impl AbandonGuard {
    /// Takes the callback of the round that has just ended.
    pub fn from_context(cx: &Context) -> Self {
        Self(cx.lock_state().on_input_abandoned.take())
    }

    /// Whether the handler registered a callback.
    pub fn has_callback(&self) -> bool {
        self.0.is_some()
    }

    /// Discards the callback, because the responses have arrived or may still arrive.
    pub fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for AbandonGuard {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|callback| callback());
    }
}

impl std::fmt::Debug for AbandonGuard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AbandonGuard").finish_non_exhaustive()
    }
}

/// Returns the input requests that ended a round and the state for the next round, or `error` if it
/// is final.
pub fn end_round(
    cx: &Context,
    error: ToolError,
) -> Result<(Object<InputRequest>, RoundState), ToolError> {
    let error = cx.detect_needs_input(error);
    if error.kind() != ToolErrorKind::NeedsInput {
        return Err(error);
    }
    let mut round = std::mem::take(&mut cx.lock_state().round);
    let (forwarded_requests, state) = error.into_input_requests();
    // An upstream server's state is valid for one round: if it sent none, none must be sent back.
    if state.is_some() || !forwarded_requests.is_empty() {
        round.saved.state = state;
    }
    for (key, request) in forwarded_requests {
        round.pending_requests.insert(key, request);
    }
    Ok((round.pending_requests, round.saved))
}

/// Returns the schema of `T`, and a function that validates and decodes arguments as a tool does.
pub fn argument_decoder<T: DeserializeOwned + JsonSchema>()
-> (Json, impl Fn(&Json) -> Result<T, ToolError> + Send + Sync + use<T>) {
    let exact_schema = schema::exact_schema::<T>();
    let validator = SchemaValidator::for_derived_schema(exact_schema.as_value());
    (schema::object_schema(exact_schema), move |arguments: &Json| decode(arguments, &validator))
}

#[derive(Default)]
pub(super) struct EventQueue {
    events: VecDeque<Event>,
    dropped_count: usize,
    waker: Option<Waker>,
}

impl EventQueue {
    pub(super) fn push(&mut self, event: Event) {
        if self.events.len() >= MAX_QUEUED_EVENTS {
            let is_progress = |event: &Event| matches!(event, Event::Progress(_));
            // Newer progress supersedes older progress, so that is dropped first.
            match (self.events.iter().rposition(is_progress), &event) {
                (Some(stale), Event::Progress(_)) => drop(self.events.remove(stale)),
                (_, Event::Log(_) | Event::Notification(_)) => return self.dropped_count += 1,
                (_, Event::CloseStream) => return,
                _ => {}
            }
        }
        self.events.push_back(event);
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}
