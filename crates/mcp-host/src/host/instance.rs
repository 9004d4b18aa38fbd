//! One process or HTTP session of a server, and the calls that use it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mcp_client::Client;
use mcp_core::__private::lock;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::capabilities::DeclaredCapabilities;
use super::registry::InstanceId;
use super::tracked_connector::TrackedConnector;
use crate::ServerConfig;

pub(crate) struct Instance {
    /// It changes once, if a gateway's first caller takes an unassigned instance.
    id: Mutex<InstanceId>,
    /// The entry at the time of the start, without user variables.
    pub config: Arc<ServerConfig>,
    /// The user's variables and the entry that they resolve to, if there are any.
    pub(super) resolved: Mutex<Option<(BTreeMap<String, String>, ServerConfig)>>,
    pub(super) connector: TrackedConnector,
    pub(super) capabilities: DeclaredCapabilities,
    pub(super) created_at: Instant,
    /// Notified when a request ends without a response.
    pub(super) missed_response: Notify,
    /// Each resource subscription holds a clone, which keeps the instance from being idle.
    pub subscriptions: Arc<()>,
    #[cfg(feature = "gateway")]
    pub roots: tokio::sync::watch::Sender<crate::gateway::RootsState>,
    usage: Mutex<Usage>,
}

struct Usage {
    lease_count: usize,
    is_used: bool,
    last_used: Instant,
    /// The connector's call count at `last_used`, which reveals calls made without a lease.
    call_count: u64,
    /// Each lease holds a clone, so that the leases older than a point in time can be counted.
    generation: Arc<()>,
}

/// Keeps an instance from being stopped by an idle timeout or a reload during a call.
pub(crate) struct Lease {
    pub instance: Arc<Instance>,
    pub client: Client,
    has_response: bool,
    _generation: Arc<()>,
}

impl Instance {
    pub(super) fn new(
        id: InstanceId,
        config: Arc<ServerConfig>,
        capabilities: DeclaredCapabilities,
    ) -> Self {
        let created_at = Instant::now();
        let usage = Usage {
            lease_count: 0,
            is_used: false,
            last_used: created_at,
            call_count: 0,
            generation: Arc::default(),
        };
        Self {
            id: Mutex::new(id),
            config,
            resolved: Mutex::default(),
            connector: TrackedConnector::new(),
            capabilities,
            created_at,
            missed_response: Notify::new(),
            subscriptions: Arc::default(),
            #[cfg(feature = "gateway")]
            roots: Default::default(),
            usage: Mutex::new(usage),
        }
    }

    pub fn id(&self) -> InstanceId {
        lock(&self.id).clone()
    }

    /// Whether the `roots` capability was declared to the instance.
    #[cfg(feature = "gateway")]
    pub fn has_roots(&self) -> bool {
        self.capabilities.has_roots()
    }

    pub(super) fn set_id(&self, id: InstanceId) {
        *lock(&self.id) = id;
    }

    pub(super) fn create_lease(self: &Arc<Self>, client: Client) -> Lease {
        let mut usage = lock(&self.usage);
        usage.lease_count += 1;
        usage.is_used = true;
        let _generation = usage.generation.clone();
        Lease { instance: self.clone(), client, has_response: false, _generation }
    }

    /// Whether the instance may hold a caller's state.
    pub(super) fn is_used(&self) -> bool {
        lock(&self.usage).is_used || self.connector.call_count() > 0
    }

    pub(super) fn is_busy(&self, client: &Client) -> bool {
        lock(&self.usage).lease_count > 0 || client.open_call_count() > 0
    }

    /// Whether `client` has calls that were made without a lease.
    pub(super) fn has_direct_calls(&self, client: &Client) -> bool {
        client.open_call_count() > lock(&self.usage).lease_count
    }

    /// Returns the time since the last call ended.
    pub(super) fn get_idle_time(&self, client: Option<&Client>) -> Duration {
        let is_busy = Arc::strong_count(&self.subscriptions) > 1
            || client.is_some_and(|client| self.is_busy(client));
        let mut usage = lock(&self.usage);
        if is_busy || usage.call_count != self.connector.call_count() {
            usage.record_use(&self.connector);
        }
        usage.last_used.elapsed()
    }

    /// Restarts the idle timer.
    pub(super) fn record_activity(&self) {
        lock(&self.usage).record_use(&self.connector);
    }

    /// Returns a value whose strong count is 1 once all current leases have ended.
    pub(super) fn take_generation(&self) -> Arc<()> {
        std::mem::take(&mut lock(&self.usage).generation)
    }
}

impl Usage {
    fn record_use(&mut self, connector: &TrackedConnector) {
        (self.last_used, self.call_count) = (Instant::now(), connector.call_count());
    }
}

impl Lease {
    /// Records that the server responded. Dropping a lease without this triggers a health check.
    pub fn mark_responded(&mut self) {
        self.has_response = true;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut usage = lock(&self.instance.usage);
        usage.lease_count -= 1;
        usage.record_use(&self.instance.connector);
        if !self.has_response {
            self.instance.missed_response.notify_one();
        }
    }
}
