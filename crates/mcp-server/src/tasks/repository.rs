//! Compare-and-swap access to task records, safe for concurrent replicas.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use mcp_core::types::TaskStatus;
use mcp_core::{BoxStream, Bytes, Caller, RpcError};

use super::record::{FORMAT, Record};
use super::{StoredTask, TaskStore, map_store_error};
use crate::Publisher;
use crate::encoder::malformed_result_error;
use crate::system::now_ms;

/// The TTL of a lease. A process is considered dead after three missed renewals.
const LEASE_TTL: Duration = Duration::from_secs(15);
pub(super) const LEASE_RENEWAL_INTERVAL: Duration = Duration::from_secs(4);

/// A lease also expires while the store is down. So after a lease is found missing, the store must
/// respond this many more times, one second apart, before the task fails. That exceeds the time
/// that a live process needs to reconnect and renew.
const MISSING_LEASE_RECHECKS: u32 = 6;

/// The maximum number of compare-and-swap attempts per update.
const MAX_UPDATE_ATTEMPTS: usize = 32;

#[derive(Clone)]
pub(super) struct TaskRepository {
    pub store: Arc<dyn TaskStore>,
    pub publisher: Publisher,
}

impl TaskRepository {
    pub async fn create_record(&self, record: &Record, caller: &Caller) -> Result<(), RpcError> {
        self.renew_lease(&record.lease_key()).await?;
        let created = self.store.create(
            &record.id,
            encode_record(record, 1)?,
            record.remaining_ttl(),
            caller,
        );
        created.await.map_err(map_store_error)?.then_some(()).ok_or_else(write_conflict_error)
    }

    /// Applies `edit`, which returns whether it changed the record, and returns the resulting
    /// record. `edit` is called again after a write conflict.
    pub async fn update_record(
        &self,
        id: &str,
        mut edit: impl FnMut(&mut Record) -> bool,
    ) -> Result<Option<Record>, RpcError> {
        for _ in 0..MAX_UPDATE_ATTEMPTS {
            let Some((mut record, revision)) = self.load_record(id).await? else { return Ok(None) };
            let (status, was_delivered) = (record.status, record.is_delivered);
            if !edit(&mut record) {
                return Ok(Some(record));
            }
            if record.status == TaskStatus::Working && status != TaskStatus::Working {
                self.renew_lease(&record.lease_key()).await?;
            }
            let is_visible_change = record.is_delivered == was_delivered;
            if is_visible_change {
                record.updated_ms = now_ms();
            }
            if self.save_record(&record, revision + 1).await? {
                if is_visible_change {
                    self.publisher.send_message(format_topic(id), Bytes::new());
                }
                return Ok(Some(record));
            }
        }
        Err(write_conflict_error())
    }

    pub async fn read_record(&self, id: &str) -> Result<Option<Record>, RpcError> {
        self.update_record(id, |_| false).await
    }

    /// Fails a working task whose lease has expired. It is never rerun, because it may have had
    /// side effects.
    pub async fn fail_if_orphaned(&self, snapshot: Record) -> Result<Option<Record>, RpcError> {
        let is_same_round = |record: &Record| {
            record.status == TaskStatus::Working && record.round == snapshot.round
        };
        for recheck_count in 0..=MISSING_LEASE_RECHECKS {
            if recheck_count > 0 {
                tokio::time::sleep(Duration::from_secs(1)).await;
                let current = self.read_record(&snapshot.id).await?;
                if !current.as_ref().is_some_and(is_same_round) {
                    return Ok(current);
                }
            }
            if self.store.load(&snapshot.lease_key()).await.map_err(map_store_error)?.is_some() {
                return Ok(Some(snapshot));
            }
        }
        let fail = |record: &mut Record| {
            let message = "The process that ran this task has stopped, so its outcome is unknown";
            is_same_round(record)
                .then(|| record.set_outcome(Err(RpcError::internal(message))))
                .is_some()
        };
        self.update_record(&snapshot.id, fail).await
    }

    pub async fn renew_lease(&self, lease_key: &str) -> Result<(), RpcError> {
        let current = self.store.load(lease_key).await.map_err(map_store_error)?;
        let lease = StoredTask {
            revision: current.map_or(0, |lease| lease.revision) + 1,
            record: "lease".into(),
        };
        // A write conflict means that another writer has just renewed the lease.
        self.store.save(lease_key, lease, LEASE_TTL).await.map(drop).map_err(map_store_error)
    }

    /// Returns a stream that yields whenever the task `id` may have changed.
    pub async fn watch_task(
        &self,
        id: &str,
    ) -> Result<BoxStream<'static, Option<Bytes>>, RpcError> {
        self.publisher.subscribe_topic(format_topic(id)).await.map_err(map_store_error)
    }

    async fn load_record(&self, id: &str) -> Result<Option<(Record, u64)>, RpcError> {
        let Some(stored) = self.store.load(id).await.map_err(map_store_error)? else {
            return Ok(None);
        };
        match serde_json::from_slice::<Record>(&stored.record) {
            Ok(record) if record.format == FORMAT => Ok(Some((record, stored.revision))),
            _ => Err(RpcError::internal(format!(
                "Unsupported task record format; expected format {FORMAT}"
            ))),
        }
    }

    async fn save_record(&self, record: &Record, revision: u64) -> Result<bool, RpcError> {
        let task = encode_record(record, revision)?;
        self.store.save(&record.id, task, record.remaining_ttl()).await.map_err(map_store_error)
    }
}

fn encode_record(record: &Record, revision: u64) -> Result<StoredTask, RpcError> {
    let bytes = serde_json::to_vec(record).map_err(malformed_result_error)?;
    Ok(StoredTask { revision, record: bytes.into_boxed_slice().into() })
}

/// Waits for a change, with a timeout so that the caller detects a dead process or a lost message.
pub(super) async fn wait_for_change(changes: &mut BoxStream<'static, Option<Bytes>>) {
    let _ = tokio::time::timeout(LEASE_RENEWAL_INTERVAL, changes.next()).await;
}

fn format_topic(id: &str) -> String {
    format!("task:{id}")
}

fn write_conflict_error() -> RpcError {
    RpcError::internal("Write conflict: too many concurrent updates of the task; retry the request")
}
