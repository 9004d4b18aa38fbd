//! Notifies the handler when a session that it has served ends.

use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use mcp_core::__private::lock;
use mcp_core::Session;

use super::SessionLimits;
use super::lru_map::LruMap;
use crate::server::Endpoint;

/// The sessions that this replica's handler has served. A store does not report expiry, so a
/// session with no request on this replica for the idle timeout is treated as ended here.
#[derive(Clone)]
pub(in crate::server) struct SessionTracker {
    sessions: Arc<Mutex<LruMap<Session>>>,
    sweeper: Arc<Once>,
}

impl Default for SessionTracker {
    fn default() -> Self {
        Self { sessions: Arc::default(), sweeper: Arc::new(Once::new()) }
    }
}

impl Endpoint {
    /// Records a request of `session`, whose key in the store is `key`.
    pub(super) fn record_session_use(&self, key: &str, session: &Session) {
        let mut sessions = lock(&self.session_tracker.sessions);
        if sessions.touch(session.id().as_str()).is_some() {
            return;
        }
        // Keep only the id: the state may be large, and the handler needs only the id to release
        // its resources.
        let (id, limits) = (session.id(), self.session_limits);
        let principal = SessionLimits::principal_of(key);
        sessions.insert(id.as_str(), principal, 1, Session::new(id.clone(), Default::default()));
        // Evict as the store does, so that one principal's new sessions do not end another's.
        let is_over_share = sessions.owner_weight(principal) > limits.max_sessions_of(principal);
        let is_over_limit = is_over_share || sessions.total_weight() > limits.max_sessions;
        let owner = is_over_share.then_some(principal);
        let evicted = is_over_limit.then(|| sessions.pop_idle(owner, Duration::ZERO)).flatten();
        drop(sessions);
        evicted.iter().for_each(|session| self.handler.on_session_end(session));
        self.session_tracker.sweeper.call_once(|| self.spawn_sweeper());
    }

    /// Ends idle sessions for as long as any service uses this tracker.
    fn spawn_sweeper(&self) {
        let sessions = Arc::downgrade(&self.session_tracker.sessions);
        let (handler, idle_timeout) =
            (Arc::downgrade(&self.handler), self.session_limits.idle_timeout);
        let remove_idle_sessions = move || {
            let (sessions, handler) = (sessions.upgrade()?, handler.upgrade()?);
            let pop_idle = || lock(&sessions).pop_idle(None, idle_timeout);
            std::iter::from_fn(pop_idle).for_each(|session| handler.on_session_end(&session));
            Some(())
        };
        let period = self.heartbeat_interval(Duration::from_secs(60));
        tokio::spawn(async move {
            while remove_idle_sessions().is_some() {
                tokio::time::sleep(period).await;
            }
        });
    }

    pub(super) fn record_session_end(&self, session: &Session) {
        if lock(&self.session_tracker.sessions).remove(session.id().as_str()).is_some() {
            self.handler.on_session_end(session);
        }
    }

    /// Shortens `period` if necessary, so that a session refreshed at that interval neither expires
    /// nor is evicted.
    pub(super) fn heartbeat_interval(&self, period: Duration) -> Duration {
        let limits = self.session_limits;
        period
            .min(limits.idle_timeout.min(limits.displace_after) / 3)
            .max(Duration::from_millis(10))
    }
}
