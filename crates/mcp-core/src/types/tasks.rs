//! Tasks: long-running requests that continue after their initial response.

use super::{InputRequest, ResultType, wire_enum, wire_object};
use crate::{Json, Object, RpcError};

wire_object! {
    /// A task's state, in the form of the tasks extension.
    pub struct Task {
        /// [`ResultType::Task`] when the task is new, and complete when it is polled.
        optional "resultType" result_type: Option<ResultType>,
        /// The id to pass to `tasks/get`.
        required "taskId" task_id: String,
        /// The current status.
        required "status" status: TaskStatus,
        /// A human-readable description of the status.
        hint "statusMessage" status_message: Option<String>,
        /// The creation time, in ISO 8601 format.
        defaulted "createdAt" created_at: String,
        /// The last update time, in ISO 8601 format.
        defaulted "lastUpdatedAt" last_updated_at: String,
        /// The retention period from creation, in milliseconds; `None` means unlimited.
        defaulted "ttlMs" ttl_ms: Option<u64>,
        /// The polling interval, in milliseconds.
        hint "pollIntervalMs" poll_interval_ms: Option<u64>,
        /// The pending input requests, if the status is `input_required`.
        optional "inputRequests" input_requests: Option<Object<InputRequest>>,
        /// The request's result, when it has completed.
        optional "result" result: Option<Json>,
        /// The request's error, when it has failed.
        optional "error" error: Option<RpcError>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// A task's state in 2025-11-25, where the result is fetched with `tasks/result`.
    pub struct LegacyTask {
        /// The id to pass to `tasks/get`.
        required "taskId" task_id: String,
        /// The current status.
        required "status" status: TaskStatus,
        /// A human-readable description of the status.
        hint "statusMessage" status_message: Option<String>,
        /// The creation time, in ISO 8601 format.
        defaulted "createdAt" created_at: String,
        /// The last update time, in ISO 8601 format.
        defaulted "lastUpdatedAt" last_updated_at: String,
        /// The retention period from creation, in milliseconds; `None` means unlimited.
        defaulted "ttl" ttl_ms: Option<u64>,
        /// The polling interval, in milliseconds.
        hint "pollInterval" poll_interval_ms: Option<u64>,
    }
}

wire_enum! {
    /// The status of a task.
    #[derive(Copy)]
    pub enum TaskStatus {
        /// The task is running.
        #[default]
        Working = "working",
        /// The task is waiting for input from the client.
        InputRequired = "input_required",
        /// The task completed with a result.
        Completed = "completed",
        /// The task failed with an error.
        Failed = "failed",
        /// The task was cancelled.
        Cancelled = "cancelled",
    }
}

impl TaskStatus {
    /// Whether the status is terminal.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

macro_rules! impl_task_conversion {
    ($($source:ty => $target:ty),*) => {$(
        impl From<$source> for $target {
            fn from(task: $source) -> Self {
                Self {
                    task_id: task.task_id,
                    status: task.status,
                    status_message: task.status_message,
                    created_at: task.created_at,
                    last_updated_at: task.last_updated_at,
                    ttl_ms: task.ttl_ms,
                    poll_interval_ms: task.poll_interval_ms,
                    ..Self::default()
                }
            }
        }
    )*};
}

impl_task_conversion!(LegacyTask => Task, Task => LegacyTask);
