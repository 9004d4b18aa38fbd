//! A chat store in this process's memory.

use std::collections::HashMap;
use std::fmt;
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mcp_core::__private::{is_within_share, lock};
use mcp_core::{Bus, MemoryBus, StoreError};
use tokio::time::Instant;

use super::{ChatKey, ChatStore, StoreFuture};

/// A [`ChatStore`] whose conversations end with the process. Clones share them.
///
/// It never evicts: a write fails once its user holds three quarters of the bytes that other users
/// leave free.
#[derive(Clone)]
pub struct MemoryChatStore {
    state: Arc<Mutex<State>>,
    bus: MemoryBus,
    max_bytes: usize,
}

#[derive(Default)]
struct State {
    /// The holder, and the start and duration of its lease.
    leases: HashMap<ChatKey, (String, Instant, Duration)>,
    users: HashMap<String, UserChats>,
    total_bytes: usize,
    write_count: u64,
}

#[derive(Default)]
struct UserChats {
    /// The number of each chat's last write, and its records.
    chats: HashMap<String, (u64, Vec<String>)>,
    bytes: usize,
}

impl MemoryChatStore {
    /// Creates an empty store with a capacity of 1 GiB.
    pub fn new() -> Self {
        Self::with_max_bytes(1 << 30)
    }

    /// Creates an empty store with a capacity of `max_bytes`.
    pub fn with_max_bytes(max_bytes: usize) -> Self {
        Self { state: Arc::default(), bus: MemoryBus::new(), max_bytes }
    }

    fn write(
        &self,
        key: &ChatKey,
        holder: &str,
        retained_count: usize,
        records: Vec<String>,
    ) -> Result<bool, StoreError> {
        let state = &mut *lock(&self.state);
        if state.get_holder(key) != Some(holder) {
            return Ok(false);
        }
        let count_bytes = |records: &[String]| records.iter().map(String::len).sum::<usize>();
        let user = state.users.get(&key.principal);
        let stored = user.and_then(|user| user.chats.get(&key.chat_id)?.1.get(retained_count..));
        let (added, removed) = (count_bytes(&records), stored.map_or(0, count_bytes));
        let user_bytes = user.map_or(0, |user| user.bytes) + added - removed;
        let total_bytes = state.total_bytes + added - removed;
        if added > removed
            && !is_within_share(user_bytes, self.max_bytes.saturating_sub(total_bytes))
        {
            return Err(StoreError::new(format_args!(
                "the user's share of the memory chat store's `max_bytes` of {} is used",
                self.max_bytes
            )));
        }
        let user = state.users.entry(key.principal.clone()).or_default();
        (user.bytes, state.total_bytes) = (user_bytes, total_bytes);
        state.write_count += 1;
        let (write_number, stored) = user.chats.entry(key.chat_id.clone()).or_default();
        *write_number = state.write_count;
        stored.truncate(retained_count);
        stored.extend(records);
        if stored.is_empty() {
            user.chats.remove(&key.chat_id);
        }
        if user.chats.is_empty() {
            state.users.remove(&key.principal);
        }
        Ok(true)
    }
}

impl State {
    fn get_holder(&self, key: &ChatKey) -> Option<&str> {
        let (holder, start, ttl) = self.leases.get(key)?;
        (start.elapsed() < *ttl).then_some(holder)
    }

    /// Sets the lease if its current holder is `expected_holder`.
    fn set_lease(
        &mut self,
        key: &ChatKey,
        expected_holder: Option<&str>,
        holder: &str,
        ttl: Duration,
    ) -> bool {
        let is_expected = self.get_holder(key) == expected_holder;
        if is_expected && ttl.is_zero() {
            self.leases.remove(key);
        } else if is_expected {
            self.leases.insert(key.clone(), (holder.into(), Instant::now(), ttl));
        }
        is_expected
    }
}

impl ChatStore for MemoryChatStore {
    fn acquire_lease<'a>(
        &'a self,
        key: &'a ChatKey,
        holder: &'a str,
        ttl: Duration,
    ) -> StoreFuture<'a, bool> {
        Box::pin(ready(Ok(lock(&self.state).set_lease(key, None, holder, ttl))))
    }

    fn renew_lease<'a>(
        &'a self,
        key: &'a ChatKey,
        holder: &'a str,
        ttl: Duration,
    ) -> StoreFuture<'a, bool> {
        Box::pin(ready(Ok(lock(&self.state).set_lease(key, Some(holder), holder, ttl))))
    }

    fn load_records<'a>(&'a self, key: &'a ChatKey) -> StoreFuture<'a, Vec<String>> {
        let state = lock(&self.state);
        let chat = state.users.get(&key.principal).and_then(|user| user.chats.get(&key.chat_id));
        Box::pin(ready(Ok(chat.map(|(_, records)| records.clone()).unwrap_or_default())))
    }

    fn write_records<'a>(
        &'a self,
        key: &'a ChatKey,
        holder: &'a str,
        retained_count: usize,
        records: Vec<String>,
    ) -> StoreFuture<'a, bool> {
        Box::pin(ready(self.write(key, holder, retained_count, records)))
    }

    fn list_chats<'a>(&'a self, principal: &'a str) -> StoreFuture<'a, Vec<String>> {
        let state = lock(&self.state);
        let mut chats: Vec<_> =
            state.users.get(principal).into_iter().flat_map(|user| &user.chats).collect();
        chats.sort_by_key(|(_, (write_number, _))| std::cmp::Reverse(*write_number));
        Box::pin(ready(Ok(chats.into_iter().map(|(id, _)| id.clone()).collect())))
    }

    fn bus(&self) -> Option<Arc<dyn Bus>> {
        Some(Arc::new(self.bus.clone()))
    }
}

impl Default for MemoryChatStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryChatStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryChatStore")
            .field("max_bytes", &self.max_bytes)
            .finish_non_exhaustive()
    }
}
