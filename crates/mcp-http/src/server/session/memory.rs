//! The default [`SessionStore`].

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{self, BoxFuture};
use mcp_core::StoreError;

use super::lru_map::LruMap;
use super::store::{EventLog, SessionLimits, SessionStore};

/// An in-process [`SessionStore`]. Clones share their contents.
#[derive(Clone, Default)]
pub struct MemorySessionStore(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    sessions: LruMap<Bytes>,
    logs: LruMap<VecDeque<(u64, Bytes)>>,
}

impl MemorySessionStore {
    /// Creates an empty store.
    pub fn new() -> Self {
        Self::default()
    }

    fn lock(&self) -> MutexGuard<'_, Contents> {
        mcp_core::__private::lock(&self.0)
    }
}

impl Contents {
    fn remove_expired(&mut self, limits: SessionLimits) {
        while self.sessions.pop_idle(None, limits.idle_timeout).is_some() {}
        self.remove_expired_logs();
    }

    fn remove_expired_logs(&mut self) {
        while self.logs.pop_idle(None, EventLog::RETENTION).is_some() {}
    }

    fn append_event(&mut self, log: &str, number: u64, event: Bytes) {
        self.remove_expired_logs();
        let (logs, owner) = (&mut self.logs, EventLog::owner_of(log));
        let mut events = logs.remove(log).unwrap_or_default();
        if events.len() == EventLog::MAX_LENGTH {
            events.pop_front();
        }
        events.push_back((number, event));
        let charged_size = |(_, event): &(u64, Bytes)| event.len() + EventLog::EVENT_OVERHEAD_BYTES;
        let mut size: usize = events.iter().map(charged_size).sum();
        while logs.owner_weight(owner) + size > EventLog::MAX_OWNER_BYTES {
            if logs.pop_idle(Some(owner), Duration::ZERO).is_none() {
                if events.len() == 1 {
                    break;
                }
                size -= events.pop_front().as_ref().map_or(0, charged_size);
            }
        }
        while logs.total_weight() + size > EventLog::MAX_TOTAL_BYTES
            && logs.pop_idle(None, Duration::ZERO).is_some()
        {}
        logs.insert(log, owner, size, events);
    }
}

impl SessionStore for MemorySessionStore {
    fn create<'a>(
        &'a self,
        key: &'a str,
        record: Bytes,
        limits: SessionLimits,
    ) -> BoxFuture<'a, Result<bool, StoreError>> {
        let mut contents = self.lock();
        contents.remove_expired(limits);
        let (sessions, principal) = (&mut contents.sessions, SessionLimits::principal_of(key));
        let is_at_share = sessions.owner_weight(principal) >= limits.max_sessions_of(principal);
        let has_capacity = (!is_at_share && sessions.total_weight() < limits.max_sessions)
            || sessions.pop_idle(is_at_share.then_some(principal), limits.displace_after).is_some();
        if has_capacity {
            sessions.insert(key, principal, 1, record);
        }
        Box::pin(future::ok(has_capacity))
    }

    fn load<'a>(
        &'a self,
        key: &'a str,
        limits: SessionLimits,
    ) -> BoxFuture<'a, Result<Option<Bytes>, StoreError>> {
        let mut contents = self.lock();
        contents.remove_expired(limits);
        Box::pin(future::ok(contents.sessions.touch(key).cloned()))
    }

    fn replace<'a>(
        &'a self,
        key: &'a str,
        old: Bytes,
        new: Bytes,
    ) -> BoxFuture<'a, Result<bool, StoreError>> {
        let mut contents = self.lock();
        let entry = contents.sessions.peek(key).filter(|record| **record == old);
        Box::pin(future::ok(entry.map(|record| *record = new).is_some()))
    }

    fn remove<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<(), StoreError>> {
        self.lock().sessions.remove(key);
        Box::pin(future::ok(()))
    }

    fn append<'a>(
        &'a self,
        log: &'a str,
        number: u64,
        event: Bytes,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        self.lock().append_event(log, number, event);
        Box::pin(future::ok(()))
    }

    fn events<'a>(
        &'a self,
        log: &'a str,
        from: u64,
    ) -> BoxFuture<'a, Result<Vec<Bytes>, StoreError>> {
        let mut contents = self.lock();
        contents.remove_expired_logs();
        let events = contents.logs.peek(log).into_iter().flat_map(|events| events.iter());
        let requested =
            events.filter(|(number, _)| *number >= from).map(|(_, event)| event.clone());
        Box::pin(future::ok(requested.collect()))
    }
}

impl fmt::Debug for MemorySessionStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sessions = self.lock().sessions.total_weight();
        f.debug_struct("MemorySessionStore").field("sessions", &sessions).finish_non_exhaustive()
    }
}
