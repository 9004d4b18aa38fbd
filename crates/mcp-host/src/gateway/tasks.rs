//! Follows a modern server's task on behalf of a caller, who either holds a gateway task or waits
//! for the result.

use mcp_client::{Client, SavedTask, Step, TaskHandle};
use mcp_core::types::{InputRequest, Progress, Task};
use mcp_core::{Object, Payload};
use mcp_tools::{Context, ToolError};
use serde::{Deserialize, Serialize};

use super::errors::map_client_error;

/// A task between two input rounds.
#[derive(Serialize, Deserialize)]
pub(super) struct UpstreamTask {
    id: String,
}

pub(super) enum TaskStep {
    Complete(Payload),
    InputRequired(Object<InputRequest>, UpstreamTask, TaskGuard),
}

/// Cancels the upstream task on drop, unless it has finished.
pub(super) struct TaskGuard(Option<TaskHandle>);

/// Sends the caller's input responses to `task`, and continues to follow it.
pub(super) async fn resume_task(
    client: &Client,
    task: UpstreamTask,
    cx: &Context,
) -> Result<TaskStep, ToolError> {
    let mut handle = client.resume_task(SavedTask::new(task.id, client.version()));
    let result = handle.answer(cx.input_responses()).await;
    let guard = TaskGuard(Some(handle));
    result.map_err(|error| map_client_error(&error, cx))?;
    follow_task(guard, cx).await
}

pub(super) async fn follow_task(mut guard: TaskGuard, cx: &Context) -> Result<TaskStep, ToolError> {
    cx.start_task().await;
    let missing_error = || ToolError::outcome_unknown("The upstream task has no result");
    let handle = guard.0.as_mut().ok_or_else(missing_error)?;
    // Progress resets a waiting caller's idle timeout.
    let mut progress = Progress::default();
    let report_poll = |task: &Task| {
        progress.progress += 1.0;
        progress.message = task.status_message.clone().or(progress.message.take());
        cx.report(progress.clone());
    };
    match handle.wait_step(report_poll).await.map_err(|error| map_client_error(&error, cx))? {
        Step::Complete(result) => Ok(TaskStep::Complete(result)),
        Step::InputRequired(required) => {
            let task = UpstreamTask { id: handle.state().task_id.clone() };
            Ok(TaskStep::InputRequired(required.input_requests.unwrap_or_default(), task, guard))
        }
        Step::Task(_) => Err(missing_error()),
    }
}

impl TaskGuard {
    pub fn new(handle: TaskHandle) -> Self {
        Self(Some(handle))
    }

    /// Returns a function that cancels the task. Dropping the function does not.
    pub fn into_canceller(mut self) -> impl FnOnce() + Send + 'static {
        let handle = self.0.take();
        move || drop(Self(handle))
    }
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        if let Some(handle) = self.0.take().filter(|handle| !handle.state().status.is_final())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move { handle.cancel().await });
        }
    }
}
