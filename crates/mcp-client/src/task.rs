//! Tasks, in both the extension format and the 2025-11-25 format.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use mcp_core::__private::{check_result_value_count, sanitize_for_display};
use mcp_core::names::method;
use mcp_core::types::{
    CallToolResult, InputRequest, InputRequired, LegacyTask, Reply, Task, TaskStatus,
};
use mcp_core::{JsonError, Object, Payload, RpcError, Version};
use tokio::time::{sleep, timeout};

use crate::call::{Output, RequestSpec, handle_input_requests};
use crate::connection::RequestRegistration;
use crate::options::Options;
use crate::params::Params;
use crate::{Call, Client, ClientError, ClientErrorKind, Outcome, Result, SavedTask, Step, retry};

/// The server's poll interval is clamped to this range, to avoid both busy polling and long stalls.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_POLL_INTERVAL: Duration = Duration::from_mins(5);
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The first interval of [`TaskHandle::wait_step`], which doubles up to that of the server.
const FIRST_STEP_INTERVAL: Duration = Duration::from_millis(25);

/// Maximum number of consecutive failed polls, which take about 30 s with backoff.
const MAX_FAILED_POLLS: u32 = 6;

/// Maximum number of input requests per task.
const MAX_INPUT_REQUESTS: usize = 1024;

/// A handle to a task that runs on the server. Dropping the handle does not cancel the task.
///
/// ```
/// use mcp_client::{Client, ClientError, Step};
///
/// async fn render(client: &Client) -> Result<(), ClientError> {
///     if let Step::Task(task) = client.call_tool("render", ()).as_task().step().await? {
///         let saved = task.save();
///         // Later, perhaps in another process:
///         let result = client.resume_task(saved).wait().await?;
///         println!("{}", result.text());
///     }
///     Ok(())
/// }
/// ```
pub struct TaskHandle(Box<Inner>);

struct Inner {
    /// The request that created the task, without its params.
    origin: RequestSpec,
    state: Task,
    version: Version,
    /// The progress token of `origin`, which a legacy task continues to use.
    progress_token: Option<i64>,
    responded_keys: HashSet<String>,
}

/// The poll callback of [`TaskHandle::wait_step`].
type OnPoll<'a> = &'a mut (dyn FnMut(&Task) + Send);

impl Client {
    /// Resumes a saved task. Its state is unknown until it is polled.
    pub fn resume_task(&self, saved: SavedTask) -> TaskHandle {
        let state = Task { task_id: saved.id, poll_interval_ms: Some(0), ..Task::default() };
        let origin = RequestSpec::new(self, method::CALL_TOOL, Params::new());
        TaskHandle::new(&origin, state, saved.version, None)
    }
}

impl TaskHandle {
    pub(crate) fn new(
        origin: &RequestSpec,
        state: Task,
        version: Version,
        progress_token: Option<i64>,
    ) -> Self {
        let params =
            origin.params.name().map_or_else(Params::new, |name| Params::named("name", &name));
        let origin = RequestSpec {
            tool: origin.tool.clone(),
            options: origin.options.clone(),
            ..RequestSpec::new(&origin.client, origin.method.clone(), params)
        };
        Self(Box::new(Inner {
            origin,
            state,
            version,
            progress_token,
            responded_keys: HashSet::new(),
        }))
    }

    /// Returns the last known state of the task.
    pub fn state(&self) -> &Task {
        &self.0.state
    }

    /// Returns a serializable handle for [`Client::resume_task`].
    pub fn save(&self) -> SavedTask {
        SavedTask { id: self.0.state.task_id.clone(), version: self.0.version }
    }

    /// Fetches the task's state with `tasks/get`.
    pub async fn poll(&mut self) -> Result<&Task> {
        let RawTaskState(result) = self.build_call(method::GET_TASK, None).await?;
        let state =
            check_result_value_count(&result).and_then(|()| match self.0.version.is_modern() {
                true => result.decode(),
                false => result.decode::<LegacyTask>().map(Task::from),
            });
        let state = state
            .map_err(|cause| self.0.origin.add_error_context(ClientError::malformed(cause)))?;
        // Keep the original id, so that the server cannot redirect the handle to another task.
        self.0.state = Task { task_id: std::mem::take(&mut self.0.state.task_id), ..state };
        if let Some(callback) = &self.0.origin.options().on_task {
            callback(self.0.state.clone());
        }
        Ok(&self.0.state)
    }

    /// Sends `responses` to the `input_requests` of the task's state, each under its request's key.
    #[doc(alias = "send_input_responses")]
    pub async fn answer(&mut self, responses: Object) -> Result<()> {
        let mut failure_count = 0;
        while let Err(error) =
            self.build_call::<Payload>(method::UPDATE_TASK, Some(&responses)).await
        {
            if failure_count == MAX_FAILED_POLLS || !retry::is_retryable(&error) {
                return Err(mark_task_started(error));
            }
            failure_count += 1;
            sleep(retry::backoff_delay(failure_count)).await;
        }
        self.0.responded_keys.extend(responses.into_iter().map(|(key, _)| key));
        Ok(())
    }

    /// Requests cancellation of the task. The task may still complete.
    pub async fn cancel(&self) -> Result<()> {
        self.build_call::<RawTaskState>(method::CANCEL_TASK, None).await.map(drop)
    }

    /// Polls until the task finishes, handling its input requests, and returns the tool's result.
    pub async fn wait(&mut self) -> Result<CallToolResult> {
        self.wait_for_output().await.map_err(|error| self.0.origin.add_error_context(error))
    }

    /// Like [`wait`](Self::wait), for a proxy: returns the result undecoded, or the input requests
    /// that have no response yet. It never returns [`Step::Task`]. `on_poll` receives each state.
    #[doc(hidden)]
    pub async fn wait_step(
        &mut self,
        mut on_poll: impl FnMut(&Task) + Send,
    ) -> Result<Step<Payload>> {
        let step = self.poll_with_timeout(Some(&mut on_poll)).await;
        step.map_err(|error| self.0.origin.add_error_context(error))
    }

    /// Waits for the result on behalf of a `Call`. Cancels the task if the wait is dropped or
    /// fails, because the caller has no handle to it.
    pub(crate) async fn wait_or_cancel<T: Output>(self) -> Result<T> {
        struct CancelTaskOnDrop(TaskHandle);

        impl Drop for CancelTaskOnDrop {
            fn drop(&mut self) {
                if !self.0.state().status.is_final() {
                    let cancel = self.0.build_call::<RawTaskState>(method::CANCEL_TASK, None);
                    self.0.0.origin.client.0.cleanup_tasks.spawn(cancel);
                }
            }
        }

        CancelTaskOnDrop(self).0.wait_for_output().await
    }

    async fn wait_for_output<T: Output>(&mut self) -> Result<T> {
        if let Step::Complete(result) = self.poll_with_timeout(None).await?
            && let Reply::Complete(output) = T::decode(&result).map_err(ClientError::malformed)?
        {
            return self.0.origin.validate_output(output);
        }
        Err(ClientError::malformed("a task's result must be complete"))
    }

    /// Polls within `task_timeout`. Input requests are returned if `on_poll` is set, and otherwise
    /// handled.
    async fn poll_with_timeout(&mut self, on_poll: Option<OnPoll<'_>>) -> Result<Step<Payload>> {
        let origin = &self.0.origin;
        let limit =
            origin.options().task_timeout.unwrap_or(origin.client_state().settings.task_timeout);
        let step =
            timeout(limit, self.poll_until_final(limit, on_poll)).await.unwrap_or_else(|_| {
                let cause =
                    format!("timed out after {limit:?} waiting for the task (`task_timeout`)");
                Err(ClientError::new(ClientErrorKind::Timeout, Outcome::Unknown, cause))
            });
        step.map_err(mark_task_started)
    }

    async fn poll_until_final(
        &mut self,
        limit: Duration,
        on_poll: Option<OnPoll<'_>>,
    ) -> Result<Step<Payload>> {
        let Inner { origin, version, progress_token, state, .. } = &*self.0;
        // A legacy task sends progress and input requests as if its request were still in flight.
        let mut registration = (!version.is_modern()).then(|| {
            RequestRegistration::register(
                origin.client.0.connections.latest(),
                progress_token.unwrap_or_else(|| origin.client_state().next_id()),
                origin.options.as_ref(),
                Some(state.task_id.clone()),
            )
        });
        let result = self.run_poll_loop(limit, on_poll).await;
        if let Some(registration) = registration.as_mut().filter(|_| self.state().status.is_final())
        {
            registration.mark_finished();
        }
        result
    }

    async fn run_poll_loop(
        &mut self,
        limit: Duration,
        mut on_poll: Option<OnPoll<'_>>,
    ) -> Result<Step<Payload>> {
        let mut max_delay = if on_poll.is_some() { FIRST_STEP_INTERVAL } else { MAX_POLL_INTERVAL };
        let is_modern = self.0.version.is_modern();
        let (mut is_polled, mut failed_poll_count) = (false, 0);
        loop {
            let Task { status, result, error, poll_interval_ms, .. } = &self.0.state;
            let interval = poll_interval_ms.map_or(DEFAULT_POLL_INTERVAL, Duration::from_millis);
            let mut delay = interval.clamp(MIN_POLL_INTERVAL, max_delay);
            max_delay = MAX_POLL_INTERVAL.min(2 * max_delay);
            match (status, result, error) {
                (TaskStatus::Working, ..) => {}
                (TaskStatus::Cancelled, ..) => return Err(self.cancellation_error()),
                _ if !is_modern => {
                    return self.fetch_legacy_result(limit).await.map(Step::Complete);
                }
                (TaskStatus::Completed, Some(result), _) => {
                    return Ok(Step::Complete(result.clone().into()));
                }
                (TaskStatus::Failed, _, Some(error)) => {
                    return Err(ClientError::from_rpc(error.clone()));
                }
                (TaskStatus::InputRequired, ..) => match self.collect_new_input_requests()? {
                    requests if requests.is_empty() => {}
                    requests if on_poll.is_some() => {
                        let input_requests = Some(requests);
                        return Ok(Step::InputRequired(InputRequired {
                            input_requests,
                            ..InputRequired::default()
                        }));
                    }
                    requests => {
                        let responses = handle_input_requests(&self.0.origin, requests).await?;
                        self.answer(responses).await?;
                    }
                },
                // The creation result contains no `result` or `error`, so poll immediately.
                _ if !is_polled => delay = Duration::ZERO,
                (TaskStatus::Completed, ..) => {
                    return Err(ClientError::malformed("the task has no result"));
                }
                (TaskStatus::Failed, ..) => {
                    return Err(ClientError::from_rpc(RpcError::internal(
                        self.format_status_message("the task failed"),
                    )));
                }
            }
            sleep(if failed_poll_count > 0 {
                delay.max(retry::backoff_delay(failed_poll_count))
            } else {
                delay
            })
            .await;
            match self.poll().await {
                Ok(state) => {
                    (is_polled, failed_poll_count) = (true, 0);
                    if let Some(on_poll) = &mut on_poll {
                        on_poll(state);
                    }
                }
                // The task outlives the connection, so tolerate a short outage.
                Err(error) if failed_poll_count < MAX_FAILED_POLLS && is_poll_retryable(&error) => {
                    failed_poll_count += 1
                }
                Err(error) if error.kind() == ClientErrorKind::Rpc => {
                    return Err(error.with_outcome(Outcome::Unknown));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Sends `tasks/result`, which blocks until the task finishes. Its stream carries the task's
    /// input requests.
    async fn fetch_legacy_result(&mut self, limit: Duration) -> Result<Payload> {
        let mut spec = self.build_spec(method::TASK_RESULT, None);
        let origin_options = self.0.origin.options();
        *spec.options_mut() =
            Options { timeout: Some(limit), input_responses: Vec::new(), ..origin_options.clone() };
        let result = Call::new(spec).await;
        if result.as_ref().err().is_none_or(|error| error.outcome() == Outcome::Answered) {
            self.0.state.status =
                if result.is_ok() { TaskStatus::Completed } else { TaskStatus::Failed };
        }
        result
    }

    /// Returns the input requests that have no response yet. A request stays in the task's state
    /// until the server has processed its response.
    fn collect_new_input_requests(&self) -> Result<Object<InputRequest>> {
        let input_requests = self.0.state.input_requests.clone().unwrap_or_default().into_iter();
        let new_requests: Object<InputRequest> =
            input_requests.filter(|(key, _)| !self.0.responded_keys.contains(key)).collect();
        if self.0.responded_keys.len() + new_requests.len() > MAX_INPUT_REQUESTS {
            let cause =
                format!("the task exceeds the limit of {MAX_INPUT_REQUESTS} input requests");
            return Err(ClientError::new(ClientErrorKind::Input, Outcome::Answered, cause));
        }
        Ok(new_requests)
    }

    fn cancellation_error(&self) -> ClientError {
        ClientError::new(
            ClientErrorKind::Cancelled,
            Outcome::Answered,
            self.format_status_message("the task was cancelled"),
        )
    }

    fn format_status_message(&self, summary: &str) -> String {
        match &self.0.state.status_message {
            Some(reason) => format!("{summary}: {}", sanitize_for_display(reason.as_bytes())),
            None => summary.to_owned(),
        }
    }

    fn build_call<T: Output>(&self, method: &'static str, responses: Option<&Object>) -> Call<T> {
        Call::new(self.build_spec(method, responses))
    }

    fn build_spec(&self, method: &'static str, responses: Option<&Object>) -> RequestSpec {
        let Inner { origin, state, version, .. } = &*self.0;
        let mut params = Params::named("taskId", &state.task_id);
        if let Some(responses) = responses {
            params = params.with("inputResponses", responses);
        }
        let current_version = origin.client.version();
        if current_version.era() != version.era() {
            let cause = format!(
                "the task was created with protocol version {version}, but this connection uses {current_version}"
            );
            params.error = Some(ClientError::invalid_request(cause));
        }
        let options = origin.options.as_ref().map(|options| Arc::new(options.for_subrequest()));
        RequestSpec { options, ..RequestSpec::new(&origin.client, method, params) }
    }
}

/// Replaces `NotRun`, which describes only one request about a task that has already started.
fn mark_task_started(error: ClientError) -> ClientError {
    match error.outcome() {
        Outcome::NotRun => error.with_outcome(Outcome::Unknown),
        _ => error,
    }
}

fn is_poll_retryable(error: &ClientError) -> bool {
    error.kind() == ClientErrorKind::Timeout || retry::is_retryable(error)
}

/// An undecoded task state. `resultType` is ignored, because some servers return `task` on every
/// poll.
struct RawTaskState(Payload);

impl Output for RawTaskState {
    fn decode(result: &Payload) -> Result<Reply<Self>, JsonError> {
        Ok(Reply::Complete(Self(result.clone())))
    }
}

/// Omits the task id, which may grant access to the result.
impl fmt::Debug for TaskHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskHandle").field("status", &self.0.state.status).finish_non_exhaustive()
    }
}
