//! Server-to-client requests of legacy servers. Each is handled in its own task, so it never blocks
//! the reader.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use futures_util::{FutureExt, future};
use mcp_core::__private::{lock, sanitize_for_display};
use mcp_core::names::{meta, method};
use mcp_core::types::InputRequest;
use mcp_core::{BoxFuture, Json, Notification, Request, RequestId, Response, RpcError};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::InputHandler;
use super::client_tasks::ClientTasks;
use crate::connection::{Channel, Route};
use crate::options::Options;
use crate::queue::RawMessageQueue;
use crate::{ClientError, ClientErrorKind, Outcome};

/// Maximum number of requests that are pending or whose response is being written.
const MAX_PENDING: usize = 1024;

/// A request holds one permit, plus one per `BYTES_PER_PERMIT` of its size, so `MAX_PENDING`
/// permits cap memory at 256 MiB.
const BYTES_PER_PERMIT: usize = 256 << 10;

/// Maximum number of concurrent callbacks of the client's `InputHandler`, and of each call's. Further
/// requests are queued.
const MAX_CONCURRENT_CALLBACKS: usize = 32;

/// Maximum number of unwritten error responses, which bounds memory if the server does not read.
/// Each holds one permit, plus one per `ID_BYTES_PER_PERMIT` of its request id.
const MAX_PENDING_REJECTIONS: usize = 4096;
const ID_BYTES_PER_PERMIT: usize = 1 << 10;

/// Maximum number of error responses that are written concurrently. On HTTP each is a request.
const MAX_CONCURRENT_REJECTIONS: usize = 32;

pub(crate) fn new_callback_permits() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(MAX_CONCURRENT_CALLBACKS))
}

pub(super) type ResponseFuture = BoxFuture<'static, Result<Json, RpcError>>;

/// A request's permits, held until its response is written and any task that it started has
/// finished.
type CapacityPermit = Arc<OwnedSemaphorePermit>;

/// The recipient of a server request.
#[derive(Clone, Copy)]
pub(crate) enum RequestTarget<'a> {
    /// The call on whose exchange the request arrived.
    Call(i64, &'a Options),
    /// The call that the router selected. Another call of its owner may have caused the request.
    Inferred(i64, &'a Options),
    /// The client's handler.
    Client,
    /// None, because calls of several owners may have caused the request.
    Ambiguous,
}

pub(crate) struct PendingServerRequests {
    state: Mutex<State>,
    capacity: Arc<Semaphore>,
    concurrency_limit: Arc<Semaphore>,
    rejection_capacity: Arc<Semaphore>,
    rejection_concurrency_limit: Arc<Semaphore>,
    client_tasks: ClientTasks,
}

#[derive(Default)]
struct State {
    pending: HashMap<RequestId, PendingServerRequest>,
    /// The time at which a request that waited for a user or a model last finished.
    last_input_wait: Option<Instant>,
}

struct PendingServerRequest {
    /// The id of the call that handles the request.
    call_id: Option<i64>,
    /// Whether that call is known to have caused the request.
    is_cause_known: bool,
    reroutable: Option<ReroutableRequest>,
    waits_for_input: bool,
    responder: Responder,
}

/// A request whose call was inferred among the calls with one owner key.
struct ReroutableRequest {
    request: Request,
    owner: Arc<str>,
    /// Whether every call of `owner` already had a request pending.
    is_queued: bool,
}

enum Responder {
    Task(AbortHandle),
    RawMessageQueue { raw_queue: Arc<RawMessageQueue>, _permit: CapacityPermit },
}

impl PendingServerRequests {
    /// Registers and starts handling a request received on `channel`.
    pub fn handle_request(channel: &Arc<Channel>, request: Request, target: RequestTarget<'_>) {
        let this = &channel.server_requests;
        let size =
            request.id.to_string().len() + request.method.len() + request.params.as_bytes().len();
        let permit_count = (1 + size / BYTES_PER_PERMIT).min(MAX_PENDING) as u32;
        let Ok(permit) = this.capacity.clone().try_acquire_many_owned(permit_count).map(Arc::new)
        else {
            let cause = format!(
                "rejected server request `{}` ({size} bytes): the limit of {MAX_PENDING} pending \
                 requests or 256 MiB is reached",
                sanitize_for_display(request.method.as_bytes())
            );
            Self::send_rejection(channel, request.id, RpcError::overloaded(cause.clone()));
            return channel.client_state.report_error(ClientError::new(
                ClientErrorKind::Input,
                Outcome::NotRun,
                cause,
            ));
        };
        let id = request.id.clone();
        let mut reroutable = match target {
            RequestTarget::Inferred(_, Options { owner: Some(owner), raw_queue: None, .. }) => {
                let (request, owner) = (request.clone(), owner.clone());
                Some(ReroutableRequest { request, owner, is_queued: false })
            }
            _ => None,
        };
        let call = match target {
            RequestTarget::Call(id, options) | RequestTarget::Inferred(id, options) => {
                Some((id, options))
            }
            RequestTarget::Client | RequestTarget::Ambiguous => None,
        };
        let is_ambiguous = matches!(target, RequestTarget::Ambiguous);
        let options = call.map(|(_, options)| options);
        let raw_queue = options.and_then(|options| options.raw_queue.clone());

        let input = options.and_then(|options| options.input.as_ref());
        let input = input.unwrap_or(&channel.client_state.settings.input);
        let waits_for_input = match raw_queue {
            Some(_) => matches!(&*request.method, method::ELICIT | method::SAMPLE),
            None => !is_ambiguous && input.waits_for_input(&request.method),
        };

        // Hold the lock until the request is registered, so that its response cannot be sent first.
        let mut state = lock(&this.state);
        let responder = match raw_queue.filter(|_| request.method != method::PING) {
            Some(raw_queue) => {
                raw_queue.push(request.into());
                Responder::RawMessageQueue { raw_queue, _permit: permit }
            }
            None => {
                let result = match is_ambiguous {
                    true => future::err(RpcError::internal(
                        "the request does not identify its call, and calls of several users are \
                         running or were recently cancelled on this connection",
                    ))
                    .boxed(),
                    false => this.build_response(channel, &request, input, options, permit.clone()),
                };
                let channel = Arc::downgrade(channel);
                let task = tokio::spawn(async move {
                    let response = Response::new(request.id, result.await.map(Into::into));
                    let Some(channel) = channel.upgrade() else { return };
                    if let Err(error) = channel.reply(response).await
                        && !channel.is_closed()
                    {
                        channel
                            .client_state
                            .report_error(error.with_operation("responding to a server request"));
                    }
                    drop(permit);
                    Self::reroute_requests(&channel, None);
                });
                Responder::Task(task.abort_handle())
            }
        };
        let call_id = call.map(|(id, _)| id);
        if let Some(reroutable) = &mut reroutable {
            reroutable.is_queued = state.pending.values().any(|entry| entry.call_id == call_id);
        }
        let entry = PendingServerRequest {
            call_id,
            is_cause_known: matches!(target, RequestTarget::Call(..)),
            reroutable,
            waits_for_input,
            responder,
        };
        if let Some(previous) = state.pending.insert(id.clone(), entry) {
            previous.abort(id);
        }
    }

    fn build_response(
        &self,
        channel: &Channel,
        request: &Request,
        input: &InputHandler,
        options: Option<&Options>,
        permit: CapacityPermit,
    ) -> ResponseFuture {
        if request.method == method::PING {
            return future::ok(Json::default()).boxed();
        }
        if input.as_tasks && request.method.starts_with("tasks/") {
            return self.client_tasks.handle_request(request);
        }
        let input_request = InputRequest::decode(&request.method, &request.params);
        let task =
            request.params.get::<Json>("task").filter(|_| input.as_tasks && input_request.is_ok());
        let related = request.params.get::<Json>("_meta");
        let related = related.and_then(|json| json.get::<Json>(meta::RELATED_TASK));
        let call_permits = options.and_then(|options| options.input_permits.as_ref());
        let concurrency_limit = call_permits.unwrap_or(&self.concurrency_limit).clone();
        let input = input.clone();
        let limit = channel.client_state.settings.input_timeout;
        let result = async move {
            let (input_request, _permit) = (input_request?, permit);
            let _callback_permit = concurrency_limit.acquire().await;
            let result = input.handle_request(input_request, limit).await?;
            Ok(match related {
                Some(task) => with_related_task(&result, task),
                None => result,
            })
        };
        match task {
            Some(task) => future::ready(self.client_tasks.start(&task, result.boxed())).boxed(),
            None => result.boxed(),
        }
    }

    /// Routes misattributed requests to another open call of their owner: those of `finished_call`,
    /// which the server finished without their responses, and queued ones for which a call is now idle.
    ///
    /// The call that sent such a request would otherwise wait until the input timeout if the first
    /// recipient never responds. That recipient's callback keeps running, and the first response is sent.
    pub fn reroute_requests(channel: &Arc<Channel>, finished_call: Option<i64>) {
        let this = &channel.server_requests;
        let candidates: Vec<_> = (lock(&this.state).pending.values())
            .filter_map(|entry| Some((entry.call_id?, entry.reroutable.as_ref()?)))
            .filter(|(call_id, entry)| entry.is_queued || Some(*call_id) == finished_call)
            .map(|(call_id, entry)| (call_id, entry.request.clone(), entry.owner.clone()))
            .collect();
        // A call can be dropped outside the runtime, where no callback can be spawned.
        if candidates.is_empty() || Handle::try_current().is_err() {
            return;
        }
        let mut busy_calls = this.busy_calls();
        for (call_id, request, owner) in candidates {
            let input = &channel.client_state.settings.input;
            if let Route::Call(id, options) =
                channel.router.route_request(&request, input, &busy_calls)
                && options.owner == Some(owner)
                && (Some(call_id) == finished_call || !busy_calls.contains(&id))
                && this.mark_responded(&request.id)
            {
                busy_calls.insert(id);
                Self::handle_request(channel, request, RequestTarget::Inferred(id, &options));
            }
        }
    }

    /// Returns the ids of the calls that have a pending request.
    pub fn busy_calls(&self) -> HashSet<i64> {
        lock(&self.state).pending.values().filter_map(|entry| entry.call_id).collect()
    }

    /// Removes request `id` before its response is sent. Returns false if it is no longer pending.
    pub fn mark_responded(&self, id: &RequestId) -> bool {
        lock(&self.state).remove(id).is_some()
    }

    /// Cancels request `id` after the server's `notifications/cancelled`.
    pub fn cancel(&self, id: &RequestId) {
        let entry = lock(&self.state).remove(id);
        if let Some(entry) = entry {
            entry.abort(id.clone());
        }
    }

    /// Cancels the pending requests of the abandoned call `call_id`, and sends an error response
    /// for each.
    pub fn cancel_for_call(channel: &Arc<Channel>, call_id: i64) {
        let this = &channel.server_requests;
        let cancelled: Vec<_> = lock(&this.state)
            .pending
            .extract_if(|_, entry| entry.call_id == Some(call_id))
            .collect();
        for (id, entry) in cancelled {
            entry.abort(id.clone());
            Self::send_rejection(channel, id, RpcError::internal("the call was cancelled"));
        }
    }

    /// Responds to request `id` with `error` in the background, unless `MAX_PENDING_REJECTIONS`
    /// error responses are unwritten.
    fn send_rejection(channel: &Arc<Channel>, id: RequestId, error: RpcError) {
        let this = &channel.server_requests;
        let permit_count = 1 + id.to_string().len() / ID_BYTES_PER_PERMIT;
        let permit_count = u32::try_from(permit_count).unwrap_or(u32::MAX);
        let permit = this.rejection_capacity.clone().try_acquire_many_owned(permit_count);
        let (Ok(runtime), Ok(permit)) = (Handle::try_current(), permit) else { return };
        let concurrency_limit = this.rejection_concurrency_limit.clone();
        let channel = Arc::downgrade(channel);
        runtime.spawn(async move {
            let _permits = (permit, concurrency_limit.acquire().await);
            if let Some(channel) = channel.upgrade() {
                let _ = channel.send(Response::new(id, Err(error)).into()).await;
            }
        });
    }

    pub fn cancel_all(&self) {
        let pending = std::mem::take(&mut lock(&self.state).pending);
        pending.into_iter().for_each(|(id, entry)| entry.abort(id));
        self.client_tasks.cancel_all();
    }

    /// Returns the last time the client waited for a user or a model on a request that may belong
    /// to `call_id`.
    pub fn last_input_wait(&self, call_id: i64) -> Option<Instant> {
        let state = lock(&self.state);
        let may_belong_to_call =
            |entry: &PendingServerRequest| !entry.is_cause_known || entry.call_id == Some(call_id);
        let is_waiting =
            state.pending.values().any(|entry| entry.waits_for_input && may_belong_to_call(entry));
        if is_waiting {
            Some(Instant::now())
        } else {
            state.last_input_wait.max(self.client_tasks.last_input_wait())
        }
    }
}

impl State {
    fn remove(&mut self, id: &RequestId) -> Option<PendingServerRequest> {
        let entry = self.pending.remove(id)?;
        if entry.waits_for_input {
            self.last_input_wait = Some(Instant::now());
        }
        Some(entry)
    }
}

impl PendingServerRequest {
    fn abort(self, id: RequestId) {
        match self.responder {
            Responder::Task(task) => task.abort(),
            Responder::RawMessageQueue { raw_queue, .. } => {
                raw_queue.push(Notification::cancelled(id).into())
            }
        }
    }
}

/// Adds the related-task `_meta` field to `result`, as 2025-11-25 requires.
pub(super) fn with_related_task(result: &Json, task: Json) -> Json {
    let fields = result.get::<Json>("_meta").unwrap_or_default();
    result.with("_meta", fields.with(meta::RELATED_TASK, task))
}

impl Default for PendingServerRequests {
    fn default() -> Self {
        Self {
            state: Mutex::default(),
            capacity: Arc::new(Semaphore::new(MAX_PENDING)),
            concurrency_limit: new_callback_permits(),
            rejection_capacity: Arc::new(Semaphore::new(MAX_PENDING_REJECTIONS)),
            rejection_concurrency_limit: Arc::new(Semaphore::new(MAX_CONCURRENT_REJECTIONS)),
            client_tasks: ClientTasks::default(),
        }
    }
}

impl Drop for PendingServerRequests {
    fn drop(&mut self) {
        self.cancel_all();
    }
}
