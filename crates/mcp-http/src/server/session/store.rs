//! Storage for legacy sessions and their resumable events.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use mcp_core::StoreError;

/// Stores the sessions of legacy clients (before 2026-07-28), and the events that they can replay.
///
/// Records and events are opaque, and include their own format version. A key consists of the
/// session id and its principal. Replicas share a store, so each method must be atomic.
pub trait SessionStore: Send + Sync + 'static {
    /// Adds a session. A full store first evicts its least recently used session, if that has been
    /// idle for [`SessionLimits::displace_after`]; otherwise it adds nothing and returns `false`.
    /// Likewise, a principal that has [`SessionLimits::max_sessions_of`] sessions can only replace
    /// one of its own.
    fn create<'a>(
        &'a self,
        key: &'a str,
        record: Bytes,
        limits: SessionLimits,
    ) -> BoxFuture<'a, Result<bool, StoreError>>;

    /// Loads a session that has not expired, and resets its idle timeout.
    fn load<'a>(
        &'a self,
        key: &'a str,
        limits: SessionLimits,
    ) -> BoxFuture<'a, Result<Option<Bytes>, StoreError>>;

    /// Compare-and-swap: replaces a session's record with `new` if it equals `old`. Returns whether
    /// it did.
    fn replace<'a>(
        &'a self,
        key: &'a str,
        old: Bytes,
        new: Bytes,
    ) -> BoxFuture<'a, Result<bool, StoreError>>;

    /// Removes a session, if it exists.
    fn remove<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<(), StoreError>>;

    /// Appends `event` to `log`. `number` is greater than all previous numbers in the log. The
    /// exception is a retry after an error, which can be ignored if the first attempt took effect.
    /// See [`EventLog`] for the retention limits.
    fn append<'a>(
        &'a self,
        log: &'a str,
        number: u64,
        event: Bytes,
    ) -> BoxFuture<'a, Result<(), StoreError>>;

    /// Returns the events in `log` whose number is `from` or greater, in order.
    #[doc(alias = "load_events")]
    fn events<'a>(
        &'a self,
        log: &'a str,
        from: u64,
    ) -> BoxFuture<'a, Result<Vec<Bytes>, StoreError>>;
}

/// The maximum number of legacy sessions, and their idle timeout.
///
/// A session with an in-flight call or an open stream is not idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionLimits {
    /// The maximum number of sessions across all replicas. The default is 10,000.
    pub max_sessions: usize,
    /// A session expires after being idle for this long. The default is one hour.
    pub idle_timeout: Duration,
    /// When the store is full, a session that has been idle for this long is evicted for a new one,
    /// so that abandoned sessions cannot block new clients. The default is one minute.
    #[doc(alias = "evict_after")]
    pub displace_after: Duration,
}

impl SessionLimits {
    /// The length of the session id with which a key starts.
    pub const ID_LENGTH: usize = super::ID_LENGTH;

    /// Returns the principal in a session's `key`. It is empty for an unauthenticated caller.
    pub fn principal_of(key: &str) -> &str {
        key.get(super::ID_LENGTH..).unwrap_or_default()
    }

    /// Returns the share of `max_sessions` for `principal`: three quarters. Unauthenticated callers
    /// are indistinguishable, so they can use all.
    pub fn max_sessions_of(&self, principal: &str) -> usize {
        self.max_sessions - if principal.is_empty() { 0 } else { self.max_sessions / 4 }
    }
}

impl Default for SessionLimits {
    fn default() -> Self {
        Self {
            max_sessions: 10_000,
            idle_timeout: Duration::from_secs(60 * 60),
            displace_after: Duration::from_secs(60),
        }
    }
}

/// The retention limits that a [`SessionStore`] applies to the events of one stream.
#[derive(Debug)]
pub enum EventLog {}

impl EventLog {
    /// The number of most recent events that are retained. A call's result is its last event, so it
    /// is always included.
    pub const MAX_LENGTH: usize = 256;
    /// How long a log is retained after its last event: ten times a client's maximum backoff.
    pub const RETENTION: Duration = Duration::from_secs(5 * 60);
    /// The maximum total size of all logs, with [`EVENT_OVERHEAD_BYTES`](Self::EVENT_OVERHEAD_BYTES)
    /// for each event.
    /// Above it, the least recently written logs are evicted. A new event is always retained.
    pub const MAX_TOTAL_BYTES: usize = 128 << 20;
    /// The maximum size of one [owner](Self::owner_of)'s logs. Above it, that owner's other logs are
    /// evicted, and then the oldest events of the log that is being written.
    pub const MAX_OWNER_BYTES: usize = Self::MAX_TOTAL_BYTES / 4 * 3;
    /// The size charged for an event's key and metadata, which bounds the number of small events.
    pub const EVENT_OVERHEAD_BYTES: usize = 256;

    /// Returns the principal that `log` belongs to, or else its session.
    pub fn owner_of(log: &str) -> &str {
        let key = log.rsplit_once(':').map_or(log, |(key, _stream)| key);
        Some(SessionLimits::principal_of(key)).filter(|name| !name.is_empty()).unwrap_or(key)
    }
}
