//! Input requests that a 2025-11-25 server sends as tasks. The client runs them and the server
//! polls.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use futures_util::{FutureExt, future};
use mcp_core::__private::lock;
use mcp_core::names::method;
use mcp_core::types::{LegacyTask, TaskStatus};
use mcp_core::{Json, Request, RpcError};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::server_requests::{ResponseFuture, with_related_task};

const MAX_TASKS: usize = 256;
const MAX_TTL: Duration = Duration::from_hours(1);

/// The tasks by id. Ids need not be unguessable, because only this connection's server can query
/// them.
#[derive(Default)]
pub(super) struct ClientTasks(Mutex<HashMap<String, ClientTask>>);

struct ClientTask {
    created: SystemTime,
    started: Instant,
    ttl: Duration,
    completion: watch::Sender<Option<TaskCompletion>>,
    handle: Option<AbortOnDropHandle<()>>,
}

#[derive(Clone)]
struct TaskCompletion {
    finished_at: Instant,
    status: TaskStatus,
    outcome: Result<Json, RpcError>,
}

impl ClientTasks {
    /// Spawns `response` as a task and returns the task creation result.
    pub fn start(&self, settings: &Json, response: ResponseFuture) -> Result<Json, RpcError> {
        let mut tasks = lock(&self.0);
        tasks.retain(|_, task| task.started.elapsed() < task.ttl);
        if tasks.len() >= MAX_TASKS {
            return Err(RpcError::internal(format!(
                "the client's limit of {MAX_TASKS} tasks is reached"
            )));
        }
        let completion = watch::Sender::new(None);
        let sender = completion.clone();
        let handle = AbortOnDropHandle::new(tokio::spawn(response.map(move |outcome| {
            let status = if outcome.is_ok() { TaskStatus::Completed } else { TaskStatus::Failed };
            complete_task(&sender, status, outcome);
        })));
        let ttl = settings.get("ttl").map_or(MAX_TTL, Duration::from_millis).min(MAX_TTL);
        let task = ClientTask {
            created: SystemTime::now(),
            started: Instant::now(),
            ttl,
            completion,
            handle: Some(handle),
        };
        let id = format!("{:032x}", fastrand::u128(..));
        let created = Json::default().with("task", task.state(&id));
        tasks.insert(id, task);
        Ok(created)
    }

    /// Handles `tasks/get`, `tasks/result` and `tasks/cancel`.
    pub fn handle_request(&self, request: &Request) -> ResponseFuture {
        let id = request.params.get::<String>("taskId").unwrap_or_default();
        let mut tasks = lock(&self.0);
        let not_found = || RpcError::invalid_params("unknown `taskId`");
        let response = match (&*request.method, tasks.get_mut(&id)) {
            (method::GET_TASK | method::TASK_RESULT | method::CANCEL_TASK, None) => {
                Err(not_found())
            }
            (method::GET_TASK, Some(task)) => Ok(task.state(&id).into()),
            (method::CANCEL_TASK, Some(task)) => {
                task.handle = None;
                let cancelled = Err(RpcError::invalid_params("the task was cancelled"));
                match complete_task(&task.completion, TaskStatus::Cancelled, cancelled) {
                    true => Ok(task.state(&id).into()),
                    false => Err(RpcError::invalid_params("the task has already finished")),
                }
            }
            (method::TASK_RESULT, Some(task)) => {
                let mut completion = task.completion.subscribe();
                return Box::pin(async move {
                    let completion = completion
                        .wait_for(Option::is_some)
                        .await
                        .ok()
                        .and_then(|completion| completion.clone());
                    let result = completion.ok_or_else(not_found)?.outcome?;
                    Ok(with_related_task(&result, Json::default().with("taskId", id)))
                });
            }
            (other, _) => Err(RpcError::method_not_found(other)),
        };
        future::ready(response).boxed()
    }

    pub fn last_input_wait(&self) -> Option<Instant> {
        let finished_at = |task: &ClientTask| {
            task.completion
                .borrow()
                .as_ref()
                .map_or_else(Instant::now, |completion| completion.finished_at)
        };
        lock(&self.0).values().map(finished_at).max()
    }

    pub fn cancel_all(&self) {
        lock(&self.0).clear();
    }
}

impl ClientTask {
    fn state(&self, id: &str) -> LegacyTask {
        let completion = self.completion.borrow();
        let age = completion
            .as_ref()
            .map_or(Duration::ZERO, |completion| completion.finished_at - self.started);
        let format_time = |time| humantime::format_rfc3339_millis(time).to_string();
        LegacyTask {
            task_id: id.to_owned(),
            status: completion.as_ref().map_or(TaskStatus::Working, |completion| completion.status),
            created_at: format_time(self.created),
            last_updated_at: format_time(self.created + age),
            ttl_ms: self.ttl.as_millis().try_into().ok(),
            ..LegacyTask::default()
        }
    }
}

/// Records the task's final status. Returns false if the task had already finished.
fn complete_task(
    completion: &watch::Sender<Option<TaskCompletion>>,
    status: TaskStatus,
    outcome: Result<Json, RpcError>,
) -> bool {
    completion.send_if_modified(|completion| {
        let is_first = completion.is_none();
        completion.get_or_insert(TaskCompletion { finished_at: Instant::now(), status, outcome });
        is_first
    })
}
