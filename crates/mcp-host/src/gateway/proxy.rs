//! Forwards one request to its caller's instance, and returns the server's notifications, input
//! requests and response.
//!
//! The state for the next round of a modern server's call or task is carried in the caller's sealed
//! `requestState`. A call to a legacy server stays open, and is [suspended](super::suspended) until
//! the caller sends the input response.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

use mcp_client::{Call, Client, ClientError, Outcome, Step};
use mcp_core::names::method;
use mcp_core::types::{InputRequest, LogMessage, Progress, TaskSupport, ToolDefinition};
use mcp_core::{Json, Notification, Object, Payload, RpcError, Version};
use mcp_tools::__private::serving;
use mcp_tools::{Context, ToolError};
use serde::{Deserialize, Serialize};

use super::errors::{map_client_error, map_host_error};
use super::forwarded_meta::{CapabilityCache, ForwardedMeta};
use super::inbox::{Inbox, PendingInput};
use super::limits::CallLimits;
use super::roots;
use super::suspended::{self, Account, OpenCall, Suspended, SuspendedCalls};
use super::tasks::{self, TaskGuard, TaskStep};
use crate::host::{Lease, RouteTarget, ToolRoute};
use crate::{Endpoint, Host, Isolation};

/// Key prefix for a legacy server's input request. The resume token follows it, because keys must
/// be unique within a task.
const INPUT_KEY_PREFIX: &str = "input-";
const ROOTS_KEY: &str = "roots";
/// Maximum number of input requests in one round, equal to the client's limit on pending requests.
/// Key lookup is linear, so the total cost is quadratic.
const MAX_INPUT_REQUESTS: usize = 1024;

#[derive(Default)]
pub(super) struct Proxy {
    pub limits: CallLimits,
    suspended_calls: SuspendedCalls,
    capability_cache: CapabilityCache,
}

pub(super) enum UpstreamRequest<'a> {
    Tool { route: &'a ToolRoute, arguments: Json },
    Other { host: &'a Host, target: &'a RouteTarget, method: &'static str, params: Json },
}

/// The state of a call between rounds. It is serialized into `requestState`.
#[derive(Serialize, Deserialize)]
enum ResumeState {
    /// A modern server's `requestState`, if it returned one.
    Input(Option<String>),
    Task(tasks::UpstreamTask),
    #[serde(rename = "Parked")]
    Suspended(u128),
    /// Another state, with the resume token of the lease on the process that it came from.
    Leased(u128, Box<Self>),
    /// The caller's roots are requested before the request is sent.
    Roots,
}

impl Proxy {
    pub async fn forward(
        &self,
        request: UpstreamRequest<'_>,
        cx: &Context,
    ) -> Result<Payload, ToolError> {
        let (server, namespace) = match &request {
            UpstreamRequest::Tool { route, .. } => {
                (route.tool.config.name(), &*route.tool.namespace)
            }
            UpstreamRequest::Other { target, .. } => (&*target.server, &target.namespace),
        };
        let round = cx.state::<String>().and_then(|state| serde_json::from_str(&state).ok());
        let (state, lease) = match round {
            Some(ResumeState::Suspended(token)) => {
                return Ok(
                    namespace.qualify_result(Box::pin(self.resume_call(token, server, cx)).await?)
                );
            }
            Some(ResumeState::Leased(token, state)) => match self.suspended_calls.take(token) {
                Some(Suspended::Lease(lease)) => (Some(*state), Some(lease)),
                _ => (Some(*state), None),
            },
            state => (state, None),
        };
        let is_limited = state.is_none() && namespace.has_siblings();
        let _permits = is_limited.then(|| self.limits.acquire(server, cx.caller())).transpose()?;
        let forwarded = ForwardedMeta::from_context(cx, &self.capability_cache)?;
        let (mut lease, tool) = match (lease, &request) {
            (Some(lease), UpstreamRequest::Tool { route, .. }) => {
                Ok((lease, Some(route.tool.clone())))
            }
            (Some(lease), UpstreamRequest::Other { .. }) => Ok((lease, None)),
            (None, UpstreamRequest::Tool { route, .. }) => {
                route.acquire().await.map(|(lease, tool)| (lease, Some(tool)))
            }
            (None, UpstreamRequest::Other { host, .. }) => {
                host.acquire(server).await.map(|lease| (lease, None))
            }
        }
        .map_err(|error| map_host_error(&error, RpcError::INVALID_PARAMS, cx))?;

        let is_modern = lease.client.version().is_modern();
        let has_roots = forwarded.capabilities.has_roots && lease.instance.has_roots();
        if matches!(state, Some(ResumeState::Roots)) {
            Box::pin(roots::supply_roots(&lease, cx.input_responses().remove(ROOTS_KEY))).await;
        } else if has_roots
            && !is_modern
            && request.allows_input()
            && roots::needs_round(&lease, cx)
        {
            lease.mark_responded();
            let requests = [(ROOTS_KEY, InputRequest::Roots)].into_iter().collect();
            return Err(ResumeState::Roots.request_input(requests));
        }
        let definition = tool.as_ref().map(|tool| &*tool.definition);
        let call = request.into_call(&lease.client, definition, forwarded.meta);
        let call = call.capabilities(forwarded.capabilities.upstream);
        let result = match is_modern {
            true => self.forward_to_modern(call, lease, state, cx).await,
            false => {
                let is_task =
                    definition.is_some_and(|tool| tool.task_support() != TaskSupport::Forbidden);
                Box::pin(self.forward_to_legacy(call, lease, is_task, has_roots, cx)).await
            }
        };
        Ok(namespace.qualify_result(result?))
    }

    async fn forward_to_modern(
        &self,
        mut call: Call<Payload>,
        mut lease: Lease,
        state: Option<ResumeState>,
        cx: &Context,
    ) -> Result<Payload, ToolError> {
        match state {
            Some(ResumeState::Task(task)) => {
                let step = Box::pin(tasks::resume_task(&lease.client, task, cx)).await?;
                return self.finish_task_step(step, lease, cx);
            }
            Some(ResumeState::Input(state)) => call = call.answers(cx.input_responses(), state),
            _ => {}
        }
        if cx.is_progress_requested() {
            let cx = cx.clone();
            call = call.on_progress(move |update| cx.report(update));
        }
        if let Some(level) = cx.log_level() {
            let cx = cx.clone();
            call = call.log_level(level).on_log(move |message| forward_log(&cx, message));
        }
        // The owner key decides only who receives the log messages of a multiplexed transport.
        if cx.log_level().is_some() || lease.instance.config.isolation == Isolation::Shared {
            call = call.owner(get_owner_key(cx));
        }
        let result = call.step().await;
        record_outcome(&mut lease, &result);
        match result.map_err(|error| map_client_error(&error, cx))? {
            Step::Complete(result) => Ok(result),
            Step::InputRequired(required) => {
                let state = ResumeState::Input(required.request_state);
                let requests = required.input_requests.unwrap_or_default();
                Err(self.end_modern_round(state, requests, lease, || {}, cx))
            }
            Step::Task(task) => {
                let step = Box::pin(tasks::follow_task(TaskGuard::new(task), cx)).await?;
                self.finish_task_step(step, lease, cx)
            }
        }
    }

    fn finish_task_step(
        &self,
        step: TaskStep,
        mut lease: Lease,
        cx: &Context,
    ) -> Result<Payload, ToolError> {
        lease.mark_responded();
        match step {
            TaskStep::Complete(result) => Ok(result),
            TaskStep::InputRequired(requests, task, guard) => {
                let state = ResumeState::Task(task);
                Err(self.end_modern_round(state, requests, lease, guard.into_canceller(), cx))
            }
        }
    }

    /// Requests input from the caller. A local process is kept until the next round, because only
    /// it can verify its state; a remote server's rounds can go to any replica.
    fn end_modern_round(
        &self,
        mut state: ResumeState,
        requests: Object<InputRequest>,
        lease: Lease,
        on_abandoned: impl FnOnce() + Send + 'static,
        cx: &Context,
    ) -> ToolError {
        let config = lease.instance.config.clone();
        let token = (!matches!(config.endpoint(), Endpoint::Url(_))).then(|| {
            self.suspended_calls.insert(get_account(config.name(), cx), Suspended::Lease(lease))
        });
        if let Some(token) = token {
            state = ResumeState::Leased(token, Box::new(state));
        }
        let suspended_calls = self.suspended_calls.clone();
        serving::on_input_abandoned(cx, move || {
            on_abandoned();
            token.and_then(|token| suspended_calls.take(token));
        });
        state.request_input(requests)
    }

    async fn forward_to_legacy(
        &self,
        call: Call<Payload>,
        mut lease: Lease,
        is_task: bool,
        has_roots: bool,
        cx: &Context,
    ) -> Result<Payload, ToolError> {
        if is_task {
            cx.start_task().await;
        }
        let log_level = match cx.version().is_some_and(Version::is_modern) {
            true => cx.log_level(),
            false => (cx.caller().session.as_ref())
                .and_then(|session| session.read(|state| state.log_level)),
        };
        let inbox = Arc::new(Inbox::new(cx.clone()));
        let mut call = call.owner(get_owner_key(cx)).input(inbox.create_handler(has_roots));
        if let Some(level) = log_level {
            let inbox = inbox.clone();
            call =
                call.log_level(level).on_log(move |message| forward_log(&inbox.context(), message));
        }
        if is_task {
            let (inbox, poll_count) = (inbox.clone(), AtomicU32::new(1));
            call = call.as_task().on_task(move |task| {
                let progress = poll_count.fetch_add(1, Ordering::Relaxed).into();
                inbox.context().report(Progress {
                    progress,
                    message: task.status_message,
                    ..Progress::default()
                });
            });
        } else if cx.is_progress_requested() {
            let inbox = inbox.clone();
            call = call.on_progress(move |update| inbox.context().report(update));
        }
        let config = lease.instance.config.clone();
        let call = Box::pin(async move {
            let result = call.await;
            record_outcome(&mut lease, &result);
            result
        });
        self.wait_for_response_or_input(call, inbox, false, config.name(), cx).await
    }

    async fn resume_call(
        &self,
        token: u128,
        server: &str,
        cx: &Context,
    ) -> Result<Payload, ToolError> {
        let Some(Suspended::Call { call, inbox, reply }) = self.suspended_calls.take(token) else {
            return Err(ToolError::outcome_unknown(
                "The call that sent this input request is no longer pending at this gateway; its outcome is unknown",
            ));
        };
        inbox.set_context(cx.clone());
        match cx.input_responses().remove(&format!("{INPUT_KEY_PREFIX}{token:x}")) {
            Some(response) => drop(reply.send(response)),
            None => drop(reply),
        }
        self.wait_for_response_or_input(call, inbox, true, server, cx).await
    }

    /// Waits for a legacy server's response, or suspends the call at its next input request.
    async fn wait_for_response_or_input(
        &self,
        mut call: OpenCall,
        inbox: Arc<Inbox>,
        is_spawned: bool,
        server: &str,
        cx: &Context,
    ) -> Result<Payload, ToolError> {
        let (request, reply) = loop {
            let PendingInput { request, reply } = tokio::select! {
                biased;
                result = &mut call => return result.map_err(|error| map_client_error(&error, cx)),
                pending = inbox.receive_request() => pending,
            };
            // Dropping `reply` rejects a request that the caller does not support.
            if request.missing_capability(&cx.client_capabilities()).is_none() {
                break (request, reply);
            }
        };
        let call = if is_spawned { call } else { suspended::spawn_call(call) };
        let suspended_calls = self.suspended_calls.clone();
        let token =
            suspended_calls.insert(get_account(server, cx), Suspended::Call { call, inbox, reply });
        serving::on_input_abandoned(cx, move || drop(suspended_calls.take(token)));
        let requests = [(format!("{INPUT_KEY_PREFIX}{token:x}"), request)].into_iter().collect();
        Err(ResumeState::Suspended(token).request_input(requests))
    }
}

impl UpstreamRequest<'_> {
    fn allows_input(&self) -> bool {
        !matches!(self, Self::Other { method: method::COMPLETE, .. })
    }

    /// Builds the call. `current` is the instance's own definition of the tool.
    fn into_call(
        self,
        client: &Client,
        current: Option<&ToolDefinition>,
        meta: Vec<(String, Json)>,
    ) -> Call<Payload> {
        let call = match self {
            Self::Tool { route, arguments } => {
                let arguments = route.tool.namespace.restore_uris(arguments);
                client.call(current.unwrap_or(&route.tool.definition), arguments).raw()
            }
            Self::Other { method, params, target, .. } => {
                client.request(method, restore_argument_uris(params, target))
            }
        };
        meta.into_iter().fold(call, |call, (key, value)| call.meta(key, value))
    }
}

fn restore_argument_uris(params: Json, target: &RouteTarget) -> Json {
    match params.get::<Json>("arguments") {
        Some(arguments) => params.with("arguments", target.namespace.restore_uris(arguments)),
        None => params,
    }
}

impl ResumeState {
    /// Ends this round with `input_requests`. The next round resumes from `self`.
    fn request_input(&self, input_requests: Object<InputRequest>) -> ToolError {
        if input_requests.len() > MAX_INPUT_REQUESTS {
            return ToolError::failed(format!(
                "The server sent {} input requests in one round; the limit is {MAX_INPUT_REQUESTS}",
                input_requests.len()
            ));
        }
        ToolError::needs_input(input_requests, serde_json::to_string(self).ok())
    }
}

fn record_outcome<T>(lease: &mut Lease, result: &Result<T, ClientError>) {
    if !result.as_ref().is_err_and(|error| error.outcome() == Outcome::Unknown) {
        lease.mark_responded();
    }
}

/// Returns the key by which the client keeps principals' input requests and logs apart.
fn get_owner_key(cx: &Context) -> Arc<str> {
    static ANONYMOUS: LazyLock<Arc<str>> = LazyLock::new(|| "".into());
    cx.identity().map_or_else(|| ANONYMOUS.clone(), |identity| identity.principal_key().into())
}

fn get_account(server: &str, cx: &Context) -> Account {
    (server.to_owned(), cx.identity().map(mcp_core::Identity::principal_key))
}

fn forward_log(cx: &Context, message: LogMessage) {
    if cx.log_level().is_some_and(|min_level| message.level >= min_level) {
        cx.notify(Notification::new(method::LOG, Json::from(message).into()));
    }
}
