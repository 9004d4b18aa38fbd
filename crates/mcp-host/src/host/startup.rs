//! Starts an owner's idle servers, and waits for them for a bounded time.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::listing::SLOW_SERVER_TIMEOUT;
use super::registry::{InstanceEntry, ServerEntry, ServerRegistry};
use super::{Host, ServerState};

/// Maximum time from a server's start for which list requests wait for it. Some clients ignore
/// list-changed notifications.
const STARTUP_WAIT_TIMEOUT: Duration = Duration::from_secs(20);

impl Host {
    /// Returns the names of the servers whose entries pass `is_selected`.
    pub(super) fn select_servers(
        &self,
        is_selected: impl Fn(&ServerEntry, &InstanceEntry) -> bool,
    ) -> Vec<Arc<str>> {
        let is_selected = |server: &&ServerEntry| {
            self.get_entry(server).is_some_and(|entry| is_selected(server, entry))
        };
        let registry = self.shared().registry();
        registry.entries.values().filter(is_selected).map(|server| server.name.clone()).collect()
    }

    /// Starts the idle servers that pass `is_selected`. Returns whether any entry passed.
    pub(super) fn start_selected(
        &self,
        is_selected: impl Fn(&ServerEntry, &InstanceEntry) -> bool,
    ) -> bool {
        if !self.owner.key.is_host() {
            self.activate();
        }
        let (shared, names) = (self.shared(), self.select_servers(is_selected));
        let registry = &mut *shared.registry();
        for name in &names {
            if let Ok(id) = shared.ensure_entry(registry, name, &self.owner) {
                shared.start(registry, &id);
            }
        }
        !names.is_empty()
    }

    /// Waits for the starting servers. Once any server has lists, the others are awaited for at
    /// most [`SLOW_SERVER_TIMEOUT`] from this call.
    pub(super) async fn wait_for_startup(&self) {
        let slow_server_deadline = Instant::now() + SLOW_SERVER_TIMEOUT;
        let mut changed = self.shared().changed.subscribe();
        loop {
            let deadline = {
                let registry = self.shared().registry();
                let Some(started_at) = self.find_last_start(&registry) else { return };
                let mut entries = registry.iter_owned(&self.owner.key);
                match entries.any(|(_, entry)| entry.listing.is_some()) {
                    true => slow_server_deadline.min(started_at + STARTUP_WAIT_TIMEOUT),
                    false => started_at + STARTUP_WAIT_TIMEOUT,
                }
            };
            if timeout_at(deadline, changed.changed()).await.is_err() {
                return;
            }
        }
    }

    /// Returns the latest start time of the owner's starting servers.
    pub(super) fn find_last_start(&self, registry: &ServerRegistry) -> Option<Instant> {
        let entries = registry.iter_owned(&self.owner.key).map(|(_, entry)| entry);
        let starting = entries.filter(|entry| entry.state == ServerState::Starting);
        starting.filter_map(|entry| Some(entry.instance()?.created_at)).max()
    }
}
