//! The task store interface and its in-memory implementation.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future;
use mcp_core::__private::{Quota, QuotaError, QuotaOwner, QuotaPermit, lock};
use mcp_core::{BoxFuture, Bytes, Caller, StoreError};
use tokio::time::Instant;

/// Task storage that replicas share: opaque records with a TTL and compare-and-swap.
///
/// A running task also has a lease, a small record with a short TTL that its process renews. If the
/// lease expires before the task ends, and is not renewed although the store is available, the
/// process is considered dead and the task is reported as failed.
pub trait TaskStore: Send + Sync + 'static {
    /// Returns the record for `key`, or `None` if it is absent or expired.
    fn load<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<Option<StoredTask>, StoreError>>;

    /// Stores `task` with the given `ttl` if the stored revision equals `task.revision - 1`. An
    /// absent record has revision 0. Returns whether it was stored.
    fn save<'a>(
        &'a self,
        key: &'a str,
        task: StoredTask,
        ttl: Duration,
    ) -> BoxFuture<'a, Result<bool, StoreError>>;

    /// Saves the first revision of a task that `caller` started. Override it to limit the storage
    /// that one caller can use.
    fn create<'a>(
        &'a self,
        key: &'a str,
        task: StoredTask,
        ttl: Duration,
        _caller: &'a Caller,
    ) -> BoxFuture<'a, Result<bool, StoreError>> {
        self.save(key, task, ttl)
    }
}

/// A record of a [`TaskStore`].
#[derive(Clone, PartialEq, Eq)]
pub struct StoredTask {
    /// The number of saves, starting at 1.
    pub revision: u64,
    /// Opaque server data, which includes the tool's arguments and result.
    pub record: Bytes,
}

impl fmt::Debug for StoredTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredTask").field("revision", &self.revision).finish_non_exhaustive()
    }
}

/// The default, in-process [`TaskStore`]. Clones share their records.
#[derive(Clone)]
pub struct MemoryTaskStore(Arc<Mutex<Records>>);

struct Records {
    by_key: HashMap<Arc<str>, Entry>,
    by_expiry: BTreeSet<(Instant, Arc<str>)>,
    bytes: Quota,
    /// The records that outgrew `bytes`. They do not count against new records.
    overflow_bytes: Quota,
    capacity: usize,
}

struct Entry {
    task: StoredTask,
    expiry: Instant,
    owner: QuotaOwner,
    permit: QuotaPermit,
}

/// The approximate size in bytes of a record's key and its entries in the two indexes.
const ENTRY_OVERHEAD_BYTES: usize = 200;

impl MemoryTaskStore {
    /// Creates a store with a capacity of 256 MiB.
    pub fn new() -> Self {
        Self::with_capacity(256 << 20)
    }

    /// Creates a store that rejects new records beyond a total size of `bytes`. Existing records
    /// can grow to twice that total, so that running tasks can still store their results. A remote
    /// caller can fill three quarters of what other callers leave free.
    pub fn with_capacity(bytes: usize) -> Self {
        let (by_key, by_expiry) = Default::default();
        Self(Arc::new(Mutex::new(Records {
            by_key,
            by_expiry,
            bytes: Quota::default(),
            overflow_bytes: Quota::default(),
            capacity: bytes,
        })))
    }
}

impl Default for MemoryTaskStore {
    fn default() -> Self {
        Self::new()
    }
}

impl Records {
    fn remove_expired(&mut self) {
        let now = Instant::now();
        while let Some((_, key)) =
            self.by_expiry.first().filter(|(expiry, _)| *expiry <= now).cloned()
        {
            self.remove(&key);
        }
    }

    fn remove(&mut self, key: &str) -> Option<Entry> {
        let (key, entry) = self.by_key.remove_entry(key)?;
        self.by_expiry.remove(&(entry.expiry, key));
        Some(entry)
    }

    /// Saves `task`. A new record is charged to `owner`.
    fn save(
        &mut self,
        key: &str,
        task: StoredTask,
        ttl: Duration,
        owner: QuotaOwner,
    ) -> Result<bool, StoreError> {
        self.remove_expired();
        let revision = self.by_key.get(key).map_or(0, |entry| entry.task.revision);
        if task.revision != revision + 1 {
            return Ok(false);
        }
        let expiry = Instant::now().checked_add(ttl);
        let expiry = expiry.ok_or_else(|| {
            StoreError::new(format!("the task's `ttl` of {ttl:?} overflows the clock"))
        })?;
        let (size, capacity) = (task.record.len() + ENTRY_OVERHEAD_BYTES, self.capacity);
        let full_error = |error: QuotaError| {
            let reason = error.describe(format_args!("capacity of {capacity} bytes"));
            StoreError::new(format!("the in-memory task store is full: {reason}"))
        };
        if let Some(entry) = self.by_key.get_mut(key) {
            let growth = task.record.len().saturating_sub(entry.task.record.len());
            if entry.permit.try_grow(growth, capacity).is_err() {
                // A record that is larger than `capacity` can use what is left of twice that.
                let other_bytes = self.bytes.total().saturating_sub(size - growth);
                let limit = size.min(capacity.saturating_mul(2).saturating_sub(other_bytes));
                entry.permit = self
                    .overflow_bytes
                    .try_acquire(entry.owner, size, limit.max(capacity))
                    .map_err(full_error)?;
            }
            entry.permit.force_resize(size);
        }
        let (owner, permit) = match self.remove(key) {
            Some(entry) => (entry.owner, entry.permit),
            None => (owner, self.bytes.try_acquire(owner, size, capacity).map_err(full_error)?),
        };
        let key = Arc::<str>::from(key);
        self.by_expiry.insert((expiry, key.clone()));
        self.by_key.insert(key, Entry { task, expiry, owner, permit });
        Ok(true)
    }
}

impl TaskStore for MemoryTaskStore {
    fn load<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<Option<StoredTask>, StoreError>> {
        let mut records = lock(&self.0);
        records.remove_expired();
        Box::pin(future::ok(records.by_key.get(key).map(|entry| entry.task.clone())))
    }

    fn save<'a>(
        &'a self,
        key: &'a str,
        task: StoredTask,
        ttl: Duration,
    ) -> BoxFuture<'a, Result<bool, StoreError>> {
        Box::pin(future::ready(lock(&self.0).save(key, task, ttl, QuotaOwner::default())))
    }

    fn create<'a>(
        &'a self,
        key: &'a str,
        task: StoredTask,
        ttl: Duration,
        caller: &'a Caller,
    ) -> BoxFuture<'a, Result<bool, StoreError>> {
        Box::pin(future::ready(lock(&self.0).save(key, task, ttl, caller.into())))
    }
}

impl fmt::Debug for MemoryTaskStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let records = lock(&self.0);
        f.debug_struct("MemoryTaskStore")
            .field("bytes", &(records.bytes.total() + records.overflow_bytes.total()))
            .finish()
    }
}
