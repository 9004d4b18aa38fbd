//! Runs one round of a task in the background and renews its lease.

use std::collections::HashSet;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{self, Either};
use futures_util::{StreamExt, stream};
use mcp_core::__private::{Quota, QuotaOwner, QuotaPermit};
use mcp_core::types::{CallToolResult, Progress, TaskStatus};
use mcp_core::{BoxStream, Bytes, Caller, Json, Object, RpcError};
use mcp_tools::__private::serving::{self, AbandonGuard, RoundState};
use mcp_tools::{Context, Tool, ToolOutput};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use super::record::Record;
use super::repository::{LEASE_RENEWAL_INTERVAL, TaskRepository, wait_for_change};
use crate::handler::handler_panic_error;
use crate::rounds::{
    InputRequests, MAX_ROUNDS, extract_input_requests, round_limit_error, to_error_result,
};
use crate::server::HandlerFuture;

/// The interval for copying progress to the task's status message, and for retries.
const TICK_INTERVAL: Duration = Duration::from_secs(1);

/// The number of times that an available store can reject an outcome, one per `TICK_INTERVAL`,
/// before the task fails with the store's error.
const MAX_REJECTED_SAVES: u32 = 60;

/// The tasks that a server is running in this process.
#[derive(Clone, Default)]
pub(crate) struct ActiveTasks {
    quota: Quota,
    /// The keys of the leases that this process holds. Receivers are notified when a permit is released.
    leases: watch::Sender<HashSet<String>>,
}

impl ActiveTasks {
    pub(super) fn try_acquire_permit(
        &self,
        caller: &Caller,
        limit: usize,
    ) -> Result<TaskPermit, RpcError> {
        let permit =
            self.quota.try_acquire(QuotaOwner::from(caller), 1, limit).map_err(|error| {
                let reason =
                    error.describe(format_args!("limit of {limit} running tasks (`max_tasks`)"));
                RpcError::overloaded(format!("The server is overloaded: {reason}; retry later"))
            })?;
        Ok(TaskPermit { permit, leases: self.leases.clone(), lease_key: None })
    }

    pub fn holds_lease(&self, lease_key: &str) -> bool {
        self.leases.borrow().contains(lease_key)
    }

    pub async fn wait_until_idle(&self) {
        let _ = self.leases.subscribe().wait_for(|_| self.quota.total() == 0).await;
    }
}

pub(super) struct TaskPermit {
    permit: QuotaPermit,
    leases: watch::Sender<HashSet<String>>,
    lease_key: Option<String>,
}

impl Drop for TaskPermit {
    fn drop(&mut self) {
        self.permit.force_resize(0);
        self.leases.send_modify(|leases| {
            self.lease_key.take().map(|key| leases.remove(&key));
        });
    }
}

/// One round of a task.
pub(super) struct TaskRound {
    pub tool: Tool,
    pub cx: Context,
    /// The in-progress call, if it started before it became a task.
    pub started_call: Option<HandlerFuture<ToolOutput>>,
    /// How long to watch for abandonment, if the handler holds a resource while it awaits input.
    pub input_timeout: Duration,
}

#[derive(Clone)]
enum RoundResult {
    Finished(Result<CallToolResult, RpcError>),
    InputRequired(InputRequests, RoundState),
}

impl TaskRound {
    pub fn spawn(self, repository: TaskRepository, record: &Record, mut permit: TaskPermit) {
        let (id, round, lease_key) = (record.id.clone(), record.round, record.lease_key());
        permit.leases.send_modify(|leases| leases.extend([lease_key.clone()]));
        permit.lease_key = Some(lease_key.clone());
        let renewer = LeaseRenewer { repository, id, round, lease_key, cx: self.cx.clone() };
        let (input_timeout, remaining_ttl, spawned_at) =
            (self.input_timeout, record.remaining_ttl(), Instant::now());
        // Spawn the tool separately from the lease renewer, so that a tool that blocks its thread
        // does not lose its lease.
        let mut join_handle =
            tokio::spawn(self.run_round(record.arguments.clone()).in_current_span());
        tokio::spawn(async move {
            let round_result =
                match future::select(&mut join_handle, pin!(renewer.renew_lease_loop())).await {
                    Either::Left((round_result, _)) => Some(round_result),
                    Either::Right(_) => None,
                };
            let needs_input = matches!(round_result, Some(Ok(RoundResult::InputRequired(..))));
            match round_result {
                Some(round_result) => {
                    let result =
                        round_result.unwrap_or(RoundResult::Finished(Err(handler_panic_error())));
                    let remaining_ttl = remaining_ttl.saturating_sub(spawned_at.elapsed());
                    let _ = timeout(remaining_ttl, renewer.store_result(result)).await;
                }
                None => join_handle.abort(),
            }
            drop(permit);
            let abandon_guard = AbandonGuard::from_context(&renewer.cx);
            if needs_input
                && abandon_guard.has_callback()
                && timeout(input_timeout, renewer.is_abandoned()).await != Ok(true)
            {
                abandon_guard.disarm();
            }
        });
    }

    async fn run_round(mut self, arguments: Json) -> RoundResult {
        for _ in 0..MAX_ROUNDS {
            let call = self.started_call.take();
            let call = call.unwrap_or_else(|| self.tool.call(arguments.clone(), self.cx.clone()));
            let error = match call.await.and_then(ToolOutput::into_result) {
                Ok(result) => return RoundResult::Finished(Ok(result)),
                Err(error) => error,
            };
            match extract_input_requests(&self.cx, error) {
                // No input requests: the handler only needs to be invoked again.
                Ok((input_requests, round_state)) if input_requests.is_empty() => {
                    serving::begin_round(&self.cx, round_state, Object::new());
                    sleep(TICK_INTERVAL).await;
                }
                Ok((input_requests, round_state)) => {
                    return RoundResult::InputRequired(input_requests, round_state);
                }
                Err(error) => return RoundResult::Finished(to_error_result(error)),
            }
        }
        RoundResult::Finished(to_error_result(round_limit_error()))
    }
}

struct LeaseRenewer {
    repository: TaskRepository,
    id: String,
    round: u32,
    lease_key: String,
    cx: Context,
}

impl LeaseRenewer {
    /// Renews the lease and stores progress until the task is cancelled, fails or expires.
    async fn renew_lease_loop(&self) {
        let mut changes = self.watch_changes().await;
        let (mut renewed_at, mut stored_message, mut should_reload) = (Instant::now(), None, true);
        loop {
            if renewed_at.elapsed() >= LEASE_RENEWAL_INTERVAL
                && self.repository.renew_lease(&self.lease_key).await.is_ok()
            {
                (renewed_at, should_reload) = (Instant::now(), true);
            }
            if should_reload
                && let Ok(record) = self.repository.read_record(&self.id).await
                && !record.is_some_and(|record| self.is_current_round(&record))
            {
                return;
            }
            should_reload = timeout(TICK_INTERVAL, changes.next()).await.is_ok();
            let message = serving::latest_progress(&self.cx).map(format_progress);
            if !should_reload && message != stored_message {
                stored_message = message;
                let _ = self
                    .update_current_round(|record| record.message.clone_from(&stored_message))
                    .await;
            }
            // Discard the events, because a task has no response stream.
            serving::take_events(&self.cx, None);
        }
    }

    /// Waits while this round's input requests are pending. Returns whether the task ended without
    /// responses to them.
    async fn is_abandoned(&self) -> bool {
        let mut changes = self.watch_changes().await;
        loop {
            match self.repository.read_record(&self.id).await {
                Ok(None) => return true,
                Ok(Some(record)) if record.round > self.round + 1 => return false,
                Ok(Some(record)) if record.status != TaskStatus::InputRequired => {
                    return matches!(record.status, TaskStatus::Cancelled | TaskStatus::Failed);
                }
                _ => wait_for_change(&mut changes).await,
            }
        }
    }

    /// Subscribes to the task's changes. If the bus fails, a cancellation is detected at the next
    /// renewal.
    async fn watch_changes(&self) -> BoxStream<'static, Option<Bytes>> {
        self.repository.watch_task(&self.id).await.unwrap_or_else(|_| stream::pending().boxed())
    }

    /// Stores `result`, however long the store is unavailable.
    async fn store_result(&self, mut result: RoundResult) {
        let (mut rejected_count, mut has_warned) = (0, false);
        loop {
            let end = |record: &mut Record| match result.clone() {
                RoundResult::Finished(outcome) => record.set_outcome(outcome),
                RoundResult::InputRequired(input_requests, round_state) => {
                    record.request_input(input_requests, round_state)
                }
            };
            let Err(error) = self.update_current_round(end).await else { return };
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(%error, "failed to store a task's outcome; retrying");
            }
            // A store that renews the lease is available, so it is the outcome that it rejects.
            if self.repository.renew_lease(&self.lease_key).await.is_ok() {
                rejected_count += 1;
                if rejected_count == MAX_REJECTED_SAVES {
                    let message = format!(
                        "The tool ran, but its outcome cannot be stored: {}",
                        error.message
                    );
                    result = RoundResult::Finished(Err(RpcError::internal(message)));
                }
            }
            sleep(TICK_INTERVAL).await;
        }
    }

    async fn update_current_round(&self, edit: impl Fn(&mut Record)) -> Result<(), RpcError> {
        let edit =
            |record: &mut Record| self.is_current_round(record).then(|| edit(record)).is_some();
        self.repository.update_record(&self.id, edit).await.map(drop)
    }

    fn is_current_round(&self, record: &Record) -> bool {
        record.status == TaskStatus::Working && record.round == self.round
    }
}

fn format_progress(Progress { progress, total, message, .. }: Progress) -> String {
    message.unwrap_or_else(|| match total {
        Some(total) => format!("{progress} of {total}"),
        None => progress.to_string(),
    })
}
