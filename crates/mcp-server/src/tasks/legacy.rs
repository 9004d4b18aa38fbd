//! The task features specific to 2025-11-25: `tasks/result`, which also delivers input requests.

use std::pin::pin;

use futures_util::future::{Either, select};
use mcp_core::__private::sanitize_for_display;
use mcp_core::names::meta;
use mcp_core::types::{CallToolResult, LegacyTask, TaskStatus};
use mcp_core::{BoxStream, Bytes, Json, RpcError};

use super::TaskService;
use super::record::Record;
use super::repository::wait_for_change;
use crate::request::RpcResult;
use crate::rounds::{check_input_capabilities, to_error_result};

/// Converts `record` to a 2025-11-25 task. In that version an `isError` result also fails the task.
pub(super) fn to_legacy_task(mut record: Record) -> LegacyTask {
    if let Some(result) = record.result.take().filter(CallToolResult::is_error) {
        record.status = TaskStatus::Failed;
        record.message = Some(sanitize_for_display(result.text().as_bytes()));
    }
    record.into_task().into()
}

impl TaskService<'_> {
    pub async fn get_task_result(&self) -> RpcResult {
        let id =
            self.load_authorized_task(&self.request.require_field::<String>("taskId")?).await?.id;
        let related = Json::default().with("taskId", &*id);
        let mut changes = self.repository().watch_task(&id).await?;
        let record = loop {
            let record = self.load_current_task(&id).await?;
            match record.status {
                TaskStatus::Working => wait_for_change(&mut changes).await,
                TaskStatus::InputRequired => {
                    self.forward_input_requests(record, &related, &mut changes).await?
                }
                _ => break self.mark_delivered(record).await,
            }
        };
        let cancelled = || RpcError::invalid_params("The task was cancelled");
        let mut result = record.result.ok_or_else(|| record.error.unwrap_or_else(cancelled))?;
        result.meta = Some(result.meta.unwrap_or_default().with(meta::RELATED_TASK, related));
        self.encoder.encode_tool_result(result)
    }

    async fn forward_input_requests(
        &self,
        snapshot: Record,
        related: &Json,
        changes: &mut BoxStream<'static, Option<Bytes>>,
    ) -> Result<(), RpcError> {
        // Leave the task unchanged: another client of the same owner may have created it and can
        // still respond.
        check_input_capabilities(&self.request.cx, &snapshot.input_requests)
            .map_err(|error| RpcError::invalid_request(error.message))?;
        let is_pending =
            |record: &Record| record.status == snapshot.status && record.round == snapshot.round;
        let meta = Some((meta::RELATED_TASK, related.clone()));
        let responses = self.requester.send_input_requests(snapshot.input_requests.clone(), meta);
        // Meanwhile the task can be cancelled, expire, or receive responses through another
        // request.
        let superseded = async {
            loop {
                wait_for_change(changes).await;
                let current = self.repository().read_record(&snapshot.id).await;
                if current.is_ok_and(|current| !current.as_ref().is_some_and(is_pending)) {
                    return;
                }
            }
        };
        let error = match select(pin!(responses), pin!(superseded)).await {
            Either::Left((Ok(responses), _)) => {
                return self.submit_responses(snapshot.clone(), &responses).await;
            }
            Either::Left((Err(error), _)) => error,
            Either::Right(_) => return Ok(()),
        };
        let fail = |record: &mut Record| {
            is_pending(record).then(|| record.set_outcome(to_error_result(error.clone()))).is_some()
        };
        self.repository().update_record(&snapshot.id, fail).await.map(drop)
    }
}
