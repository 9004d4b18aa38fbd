//! The stored form of a task, and its state transitions.

use std::time::{Duration, SystemTime};

use mcp_core::types::{CallToolResult, ResultType, Task, TaskStatus};
use mcp_core::{Json, Object, RpcError};
use mcp_tools::__private::serving::RoundState;
use serde::{Deserialize, Serialize};

use crate::rounds::{InputRequests, to_modern_requests};
use crate::system::{now_ms, to_milliseconds};

pub(super) const FORMAT: u32 = 1;

/// How long a result is retained after a client fetches it, in case that response is lost.
const RETENTION_AFTER_DELIVERY: Duration = Duration::from_secs(600);

const POLL_INTERVAL_MS: u64 = 500;

/// The state that a replica needs to report a task's status or to run its next round.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Record {
    pub format: u32,
    pub id: String,
    pub owner: Option<String>,
    pub tool: String,
    /// The scopes that the tool required at task creation. The owner's other tokens can have fewer.
    pub scopes: Vec<String>,
    pub arguments: Json,
    pub status: TaskStatus,
    pub message: Option<String>,
    pub created_ms: u64,
    pub updated_ms: u64,
    /// Measured from `created_ms`.
    pub ttl_ms: u64,
    /// The number of times that the task has requested input.
    pub round: u32,
    #[serde(rename = "memory")]
    pub round_state: RoundState,
    /// The pending input requests, by the keys sent to the client.
    #[serde(rename = "questions")]
    pub input_requests: InputRequests,
    /// The responses received in this round, by the handler's keys.
    #[serde(rename = "answers")]
    pub responses: Object,
    pub result: Option<CallToolResult>,
    pub error: Option<RpcError>,
    pub is_delivered: bool,
}

impl Record {
    /// The store key of the lease for the current round.
    pub fn lease_key(&self) -> String {
        format!("{}.{}", self.id, self.round)
    }

    pub fn remaining_ttl(&self) -> Duration {
        Duration::from_millis((self.created_ms + self.ttl_ms).saturating_sub(now_ms()).max(1))
    }

    pub fn set_final_status(&mut self, status: TaskStatus) {
        (self.status, self.message) = (status, None);
        (self.arguments, self.round_state, self.input_requests, self.responses) =
            Default::default();
    }

    pub fn set_outcome(&mut self, outcome: Result<CallToolResult, RpcError>) {
        self.set_final_status(if outcome.is_ok() {
            TaskStatus::Completed
        } else {
            TaskStatus::Failed
        });
        match outcome {
            Ok(result) => self.result = Some(result),
            Err(error) => (self.message, self.error) = (Some(error.message.clone()), Some(error)),
        }
    }

    pub fn request_input(&mut self, input_requests: InputRequests, round_state: RoundState) {
        self.round += 1;
        (self.status, self.message, self.round_state) =
            (TaskStatus::InputRequired, None, round_state);
        // Keys must be unique over the task's lifetime, but a handler can reuse one, so prefix the
        // round.
        let prefix_key = |(key, input_request)| (format!("{}:{key}", self.round), input_request);
        (self.input_requests, self.responses) =
            (input_requests.into_iter().map(prefix_key).collect(), Object::new());
    }

    /// Stores the `responses` that match pending input requests, and returns whether any matched.
    /// The task resumes when none remains pending.
    pub fn apply_responses(&mut self, responses: &Object) -> bool {
        let pending_count = self.input_requests.len();
        for (key, response) in responses.iter() {
            if let Some((_, handler_key)) =
                key.split_once(':').filter(|_| self.input_requests.remove(key).is_some())
            {
                self.responses.insert(handler_key, response.clone());
            }
        }
        if pending_count > 0 && self.input_requests.is_empty() {
            self.status = TaskStatus::Working;
        }
        self.input_requests.len() < pending_count
    }

    /// Marks a final task as fetched and shortens its TTL. Returns whether the record changed.
    pub fn mark_delivered(&mut self) -> bool {
        let is_first = self.status.is_final() && !std::mem::replace(&mut self.is_delivered, true);
        if is_first {
            let age = now_ms().saturating_sub(self.created_ms);
            self.ttl_ms = self.ttl_ms.min(age + to_milliseconds(RETENTION_AFTER_DELIVERY));
        }
        is_first
    }

    /// Converts the record to a modern task, including its input requests or outcome.
    pub fn into_task(self) -> Task {
        let format_timestamp = |ms| {
            let time = SystemTime::UNIX_EPOCH + Duration::from_millis(ms);
            humantime::format_rfc3339_millis(time).to_string()
        };
        let complete =
            |result| CallToolResult { result_type: Some(ResultType::Complete), ..result };
        Task {
            task_id: self.id,
            status: self.status,
            status_message: self.message,
            created_at: format_timestamp(self.created_ms),
            last_updated_at: format_timestamp(self.updated_ms),
            ttl_ms: Some(self.ttl_ms),
            poll_interval_ms: Some(POLL_INTERVAL_MS),
            input_requests: (!self.input_requests.is_empty())
                .then(|| to_modern_requests(self.input_requests)),
            result: self.result.map(complete).map(Json::from),
            error: self.error,
            ..Task::default()
        }
    }
}
