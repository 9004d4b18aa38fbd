//! Tool calls that outlive their request: the tasks extension, and the tasks of 2025-11-25.
//!
//! A task that waits for input is not bound to a process. Its handler has returned, and the replica
//! that receives the last input response invokes it again.

mod legacy;
mod record;
mod repository;
mod runner;
mod store;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt, stream};
use mcp_core::names::extension;
use mcp_core::types::{ClientCapabilities, ServerCapabilities, TaskStatus, TaskSupport};
use mcp_core::{Json, Object, RpcError, StoreError, Version};
use mcp_tools::__private::serving::{self, DeferredTaskMarker, RequestInfo, RequiredScopes};
use mcp_tools::{Context, Tool, ToolOutput};

use self::record::{FORMAT, Record};
use self::repository::TaskRepository;
pub(crate) use self::runner::ActiveTasks;
use self::runner::TaskRound;
pub use self::store::{MemoryTaskStore, StoredTask, TaskStore};
use crate::client_requests::ClientRequester;
use crate::encoder::{ResultEncoder, ResultSuffix};
use crate::request::{ParsedRequest, RpcResult};
use crate::rounds::RoundRunner;
use crate::server::HandlerFuture;
use crate::system::{now_ms, random_bytes, to_milliseconds};
use crate::tools::ToolCatalog;
use crate::{Publisher, Server};

#[derive(Clone)]
pub(crate) struct TaskSettings {
    store: Arc<dyn TaskStore>,
    max_concurrent: usize,
    lifetime: Duration,
}

impl Default for TaskSettings {
    fn default() -> Self {
        Self {
            store: Arc::new(MemoryTaskStore::new()),
            max_concurrent: 1024,
            lifetime: Duration::from_secs(24 * 3600),
        }
    }
}

impl Server {
    /// Sets the task store, which replicas must share. The default is a [`MemoryTaskStore`].
    pub fn task_store(self, store: impl TaskStore) -> Self {
        let store = Arc::new(store);
        self.with_setting(move |settings| settings.tasks.store = store.clone())
    }

    /// Sets the maximum number of concurrent tasks in this process. Excess tasks are rejected. The
    /// default is 1,024.
    pub fn max_tasks(self, count: usize) -> Self {
        self.with_setting(move |settings| settings.tasks.max_concurrent = count)
    }

    /// Sets the time from a task's creation until it is stopped and deleted. The default is 24
    /// hours. After a client fetches the outcome, the task is retained for at most 10 more minutes.
    #[doc(alias = "task_ttl")]
    pub fn task_lifetime(self, lifetime: Duration) -> Self {
        self.with_setting(move |settings| settings.tasks.lifetime = lifetime)
    }
}

/// Whether `request` must run `tool` as a task. `capabilities` returns the server's
/// capabilities.
pub(crate) fn should_run_as_task(
    request: &ParsedRequest,
    tool: &Tool,
    capabilities: impl Fn() -> ServerCapabilities,
) -> Result<bool, RpcError> {
    let support = tool.definition().task_support();
    let reject = |rule| {
        let message = format!("The tool `{}` {rule} be called as a task", tool.name());
        Err(RpcError::new(RpcError::METHOD_NOT_FOUND, message))
    };
    let supports_tasks = || capabilities().declares("tasks.requests.tools.call");
    match (request.version, support) {
        (Version::V2025_11_25, _) if !supports_tasks() => Ok(false),
        (Version::V2025_11_25, TaskSupport::Forbidden) if request.has_task_param => {
            reject("cannot")
        }
        (Version::V2025_11_25, TaskSupport::Required) if !request.has_task_param => reject("must"),
        (Version::V2025_11_25, _) => Ok(request.has_task_param),
        // Versions before 2025-11-25 have no tasks.
        (version, _) if !version.is_modern() => Ok(false),
        (_, TaskSupport::Forbidden) => Ok(false),
        // Most such calls never start a task, so the client's capabilities are parsed only if
        // one does.
        (_, TaskSupport::Optional) if tool.extension::<DeferredTaskMarker>().is_some() => Ok(true),
        (_, TaskSupport::Optional) => Ok(check_declares_tasks(&request.cx).is_ok()),
        (_, TaskSupport::Required) => check_declares_tasks(&request.cx).map(|()| true),
    }
}

fn check_declares_tasks(cx: &Context) -> Result<(), RpcError> {
    if cx.client_capabilities().extension(extension::TASKS).is_some() {
        return Ok(());
    }
    let mut required = ClientCapabilities::default();
    required.set_extension(extension::TASKS, Json::default());
    Err(RpcError::missing_client_capability(&required))
}

/// Creates tasks and handles the `tasks/*` methods.
pub(crate) struct TaskService<'a> {
    pub request: &'a ParsedRequest,
    pub encoder: ResultEncoder<'a>,
    pub rounds: RoundRunner<'a>,
    pub requester: ClientRequester<'a>,
    pub tools: ToolCatalog<'a>,
    pub settings: &'a TaskSettings,
    pub active_tasks: &'a ActiveTasks,
    pub publisher: &'a Publisher,
}

impl TaskService<'_> {
    pub async fn call_as_task(&self, tool: Tool, arguments: Json) -> RpcResult {
        if tool.extension::<DeferredTaskMarker>().is_none() || !self.request.version.is_modern() {
            self.rounds.restore_round_state()?;
            return self.create_task(tool, None).await;
        }
        serving::allow_task(&self.request.cx);
        let mut first_arguments = Some(arguments);
        let invoke = || {
            let arguments =
                first_arguments.take().unwrap_or_else(|| self.request.parse_arguments());
            let mut call = Some(tool.call(arguments, self.request.cx.clone()));
            poll_fn(move |task| match call.as_mut().map(|call| call.poll_unpin(task)) {
                Some(Poll::Ready(outcome)) => Poll::Ready(outcome.map(Ok)),
                _ if serving::is_task_requested(&self.request.cx) => {
                    Poll::Ready(Ok(Err(call.take())))
                }
                _ => Poll::Pending,
            })
        };
        match self.rounds.run_handler(invoke).await {
            Ok(Ok(output)) => self.encoder.encode_tool_output(output),
            Ok(Err(started_call)) => self.create_task(tool, started_call).await,
            Err(exit) => self.rounds.exit_to_response(exit),
        }
    }

    async fn create_task(
        &self,
        tool: Tool,
        started_call: Option<HandlerFuture<ToolOutput>>,
    ) -> RpcResult {
        let permit = self
            .active_tasks
            .try_acquire_permit(self.request.cx.caller(), self.settings.max_concurrent)?;
        let now = now_ms();
        let record = Record {
            format: FORMAT,
            id: format!("{:032x}", u128::from_le_bytes(random_bytes()?)),
            owner: self.request.principal_key(),
            tool: tool.name().to_owned(),
            scopes: tool.extension().map_or_else(Vec::new, |RequiredScopes(scopes)| scopes.clone()),
            arguments: self.request.parse_arguments(),
            created_ms: now,
            updated_ms: now,
            ttl_ms: to_milliseconds(self.settings.lifetime),
            ..Record::default()
        };
        self.repository().create_record(&record, self.request.cx.caller()).await?;
        let input_timeout = self.requester.input_timeout;
        TaskRound { tool, cx: self.request.cx.clone(), started_call, input_timeout }.spawn(
            self.repository(),
            &record,
            permit,
        );
        match self.request.version.is_modern() {
            true => self
                .encoder
                .encode_result(&record.into_task(), ResultSuffix::from_result_type("task")),
            false => self.encoder.encode_result(
                &Json::default().with("task", legacy::to_legacy_task(record)),
                ResultSuffix::default(),
            ),
        }
    }

    pub async fn get_task(&self) -> RpcResult {
        let record = self.load_current_task(self.request.name()?).await?;
        match self.request.version.is_modern() {
            true => self.encoder.encode_result(
                &self.mark_delivered(record).await.into_task(),
                ResultSuffix::default(),
            ),
            false => {
                self.encoder.encode_result(&legacy::to_legacy_task(record), ResultSuffix::default())
            }
        }
    }

    pub async fn cancel_task(&self) -> RpcResult {
        let snapshot = self.load_authorized_task(self.request.name()?).await?;
        let mut was_active = false;
        let cancel = |record: &mut Record| {
            was_active = !record.status.is_final();
            was_active.then(|| record.set_final_status(TaskStatus::Cancelled)).is_some()
        };
        let record = self
            .repository()
            .update_record(&snapshot.id, cancel)
            .await?
            .ok_or_else(task_not_found_error)?;
        match (self.request.version.is_modern(), was_active) {
            (true, _) => self.encoder.encode_empty(),
            (false, true) => {
                self.encoder.encode_result(&legacy::to_legacy_task(record), ResultSuffix::default())
            }
            (false, false) => {
                Err(RpcError::invalid_params(format!("The task is already {}", record.status)))
            }
        }
    }

    pub async fn update_task(&self) -> RpcResult {
        let record = self.load_authorized_task(self.request.name()?).await?;
        self.submit_responses(
            record,
            &self.request.parse_field("inputResponses")?.unwrap_or_default(),
        )
        .await?;
        self.encoder.encode_empty()
    }

    /// Stores `responses`, and starts the next round if no input request remains.
    async fn submit_responses(&self, snapshot: Record, responses: &Object) -> Result<(), RpcError> {
        if snapshot.status != TaskStatus::InputRequired {
            return Ok(());
        }
        // Do both before the update, so that a rejection leaves the input requests pending.
        let tool = self.tools.find_tool(&snapshot.tool).await?;
        let permit = self
            .active_tasks
            .try_acquire_permit(self.request.cx.caller(), self.settings.max_concurrent)?;
        let mut should_resume = false;
        let apply_responses = |record: &mut Record| {
            let changed = record.apply_responses(responses);
            should_resume = changed && record.status == TaskStatus::Working;
            changed
        };
        let record = self
            .repository()
            .update_record(&snapshot.id, apply_responses)
            .await?
            .ok_or_else(task_not_found_error)?;
        if should_resume {
            let cx = Context::from(RequestInfo {
                caller: self.request.cx.caller().clone(),
                version: Some(self.request.version),
                params: self.request.params.clone(),
                ..RequestInfo::default()
            });
            serving::begin_round(&cx, record.round_state.clone(), record.responses.clone());
            let input_timeout = self.requester.input_timeout;
            TaskRound { tool, cx, started_call: None, input_timeout }.spawn(
                self.repository(),
                &record,
                permit,
            );
        }
        Ok(())
    }

    /// Returns the `ids` that the caller owns, and a stream of each task's current and subsequent
    /// states.
    pub async fn watch_tasks(
        &self,
        ids: Option<Vec<String>>,
    ) -> Result<(Option<Vec<String>>, impl Stream<Item = Json> + Send + Unpin), RpcError> {
        let (mut granted, mut states) = (Vec::new(), Vec::new());
        for id in ids.iter().flatten() {
            match self.load_authorized_task(id).await {
                Err(error) if error.code == RpcError::INVALID_PARAMS => continue,
                found => granted.push(found?.id),
            }
            let start = (id.clone(), Some(self.repository().watch_task(id).await?), None);
            let next = move |(id, changes, last): (String, Option<_>, Option<Json>)| async move {
                let mut changes = changes?;
                loop {
                    match self.load_current_task(&id).await.map(Record::into_task) {
                        Ok(task) => {
                            let (is_final, state) = (task.status.is_final(), Json::from(task));
                            if last.as_ref() != Some(&state) {
                                let changes = (!is_final).then_some(changes);
                                return Some((state.clone(), (id, changes, Some(state))));
                            }
                        }
                        Err(error) if error.code == RpcError::INVALID_PARAMS => return None,
                        // A store error can be transient, so retry on the next iteration.
                        Err(_) => {}
                    }
                    repository::wait_for_change(&mut changes).await;
                }
            };
            states.push(stream::unfold(start, next).boxed());
        }
        Ok((ids.map(|_| granted), stream::select_all(states)))
    }

    /// Loads the task `id`. Another caller's task produces the same error as a nonexistent one.
    async fn load_authorized_task(&self, id: &str) -> Result<Record, RpcError> {
        if self.request.version.is_modern() {
            check_declares_tasks(&self.request.cx)?;
        }
        let is_task_id = id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let record = if is_task_id { self.repository().read_record(id).await? } else { None };
        let record = record
            .filter(|record| record.owner == self.request.principal_key())
            .ok_or_else(task_not_found_error)?;
        self.request.check_scopes(&record.scopes)?;
        Ok(record)
    }

    /// Like [`Self::load_authorized_task`], but first fails the task if its process has stopped.
    async fn load_current_task(&self, id: &str) -> Result<Record, RpcError> {
        let record = self.load_authorized_task(id).await?;
        let is_local = self.active_tasks.holds_lease(&record.lease_key());
        if record.status != TaskStatus::Working || is_local {
            return Ok(record);
        }
        self.repository().fail_if_orphaned(record).await?.ok_or_else(task_not_found_error)
    }

    /// Marks the outcome as fetched. A failure is ignored, because it only extends the retention.
    async fn mark_delivered(&self, record: Record) -> Record {
        if !record.status.is_final() || record.is_delivered {
            return record;
        }
        self.repository()
            .update_record(&record.id, Record::mark_delivered)
            .await
            .ok()
            .flatten()
            .unwrap_or(record)
    }

    fn repository(&self) -> TaskRepository {
        TaskRepository { store: self.settings.store.clone(), publisher: self.publisher.clone() }
    }
}

fn task_not_found_error() -> RpcError {
    RpcError::invalid_params("Unknown or expired `taskId`")
}

pub(crate) fn map_store_error(error: StoreError) -> RpcError {
    RpcError::internal(error.to_string())
}
