//! Creates, starts and stops instances, and records their states.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use mcp_client::Client;
use tokio::time::{Instant, sleep};

use super::browser_profile::create_profile_variable;
use super::capabilities::{DeclaredCapabilities, create_baseline, merge_capabilities};
use super::exposed_tools::ExposedTools;
use super::instance::{Instance, Lease};
use super::listing::Listing;
use super::owner::{Owner, OwnerKey};
use super::registry::{InstanceEntry, InstanceId, ServerRegistry, Shared, StoppingInstance};
use super::supervisor::Supervisor;
use super::{HostEvent, ServerState, headers};
use crate::{HostError, HostErrorKind, Isolation, ServerConfig};

const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Minimum interval between attempts to resolve a user's entry, or to read a server's pins.
pub(super) const START_RETRY_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum StopMode {
    /// Calls in flight fail.
    Immediate,
    /// Calls in flight finish first.
    Drain,
}

impl Shared {
    /// Returns the id of the entry of `owner` for `server`, creating the entry if necessary.
    pub(super) fn ensure_entry(
        self: &Arc<Self>,
        registry: &mut ServerRegistry,
        server: &str,
        owner: &Owner,
    ) -> Result<InstanceId, HostError> {
        self.record_activity(registry, owner);
        let server = registry
            .entries
            .get_mut(server)
            .filter(|server| owner.grant.allows(&server.config, None))
            .ok_or_else(|| HostError::not_found("server", server))?;
        let (id, isolation) = (server.id_for(&owner.key), server.config.isolation);
        if !server.instances.contains_key(&id.key) {
            if id.key.session.as_ref().is_some_and(|id| registry.ended_sessions.contains(id)) {
                let message = "the session has ended";
                return Err(HostError::for_server(&id.server, HostErrorKind::Stopped, message));
            }
            let owner = owner.for_isolation(isolation);
            let can_take_unassigned = create_profile_variable(&server.config, &owner, true)
                .is_none()
                && !self.options.has_user_credentials(&server.config, &owner)
                && server.get_owned(&OwnerKey::default()).is_some_and(|entry| {
                    entry.is_unassigned && entry.instance().is_some_and(|found| !found.is_used())
                });
            match can_take_unassigned.then(|| server.instances.remove(&OwnerKey::default())) {
                Some(Some(entry)) => {
                    entry.instance().into_iter().for_each(|instance| instance.set_id(id.clone()));
                    server.instances.insert(id.key.clone(), InstanceEntry { owner, ..entry });
                }
                _ => self.insert_entry(registry, &id, owner),
            }
        }
        let Some(entry) = registry.get_mut(&id) else { return Ok(id) };
        let was_unassigned = std::mem::take(&mut entry.is_unassigned);
        if id.key.principal.is_some() {
            entry.owner.identity.clone_from(&owner.identity);
        }
        if let Some(declared) = &owner.capabilities
            && let Some(merged) = merge_capabilities(&entry.capabilities, declared, isolation)
        {
            entry.instance().into_iter().for_each(|found| found.capabilities.set(merged.clone()));
            entry.capabilities = merged;
            self.restart_if_capabilities_changed(registry, &id);
        }
        if was_unassigned {
            registry.invalidate_tools(None);
        }
        Ok(id)
    }

    pub(super) fn insert_entry(
        &self,
        registry: &mut ServerRegistry,
        id: &InstanceId,
        owner: Owner,
    ) {
        let Some(server) = registry.entries.get_mut(&id.server) else { return };
        let capabilities = create_baseline(&self.options, server.config.isolation, &owner);
        let entry = InstanceEntry { capabilities, ..InstanceEntry::new(owner) };
        server.instances.insert(id.key.clone(), entry);
        self.check_start_allowed(registry, id);
    }

    /// Repeats the handshake of an instance that has no state yet, to declare the new
    /// capabilities. Returns whether it did.
    fn restart_if_capabilities_changed(
        self: &Arc<Self>,
        registry: &mut ServerRegistry,
        id: &InstanceId,
    ) -> bool {
        let is_outdated = registry.get(id).is_some_and(|(_, entry)| {
            entry.instance().zip(entry.client.as_ref()).is_some_and(|(instance, client)| {
                !instance.is_used() && instance.capabilities.is_outdated(client.version())
            })
        });
        if is_outdated {
            self.restart(registry, id, StopMode::Immediate);
        }
        is_outdated
    }

    /// Sets the state of an instance that is not running: `Idle` with its saved lists if it may
    /// start, otherwise the state that prevents it.
    pub(super) fn check_start_allowed(&self, registry: &mut ServerRegistry, id: &InstanceId) {
        let Some((server, entry)) = registry.get(id) else { return };
        if entry.running.is_some() || self.shutdown.is_cancelled() {
            return;
        }
        let (config, owner) = (&server.config, &entry.owner);
        let result = match owner.identity.is_some() && self.options.needs_user_variables(config) {
            true => Ok(()),
            false => self.validate_config(registry, config),
        };
        let (state, error) = match result {
            _ if !config.enabled => (ServerState::Disabled, None),
            Ok(()) => (ServerState::Idle, None),
            Err((state, error)) => (state, Some(error)),
        };
        if state != ServerState::Idle {
            self.replace_listing(registry, id, None);
        } else if entry.listing.is_none() {
            let catalog = self.options.get_catalog(config, &id.key);
            let listing = catalog.and_then(|catalog| catalog.load()).or_else(|| {
                let is_equivalent = !self.options.has_user_credentials(config, owner);
                server.initial_listing.clone().filter(|_| is_equivalent && !id.key.is_host())
            });
            if !self.replace_listing(registry, id, listing) {
                return;
            }
        }
        self.transition_to(registry, id, state, error);
    }

    /// Checks that a server may start with `config`, and otherwise returns its state and error.
    pub(super) fn validate_config(
        &self,
        registry: &ServerRegistry,
        config: &ServerConfig,
    ) -> Result<(), (ServerState, HostError)> {
        let invalid = |error| (ServerState::Invalid, error);
        config.error().map_or(Ok(()), |error| Err(invalid(error.clone().into())))?;
        super::loop_detection::check_config(config, &self.options).map_err(invalid)?;
        headers::select_headers(&self.options, config, registry.credential_url.as_deref())
            .map_err(invalid)?;
        let unapproved = |error| (ServerState::Unapproved, error);
        if self.options.approvals.is_approved(config).map_err(unapproved)? {
            return Ok(());
        }
        let file = config.file().map(|file| file.display().to_string()).unwrap_or_default();
        let message = format!(
            "the server was discovered in {file}, and its current entry must be approved before it starts"
        );
        Err(unapproved(HostError::for_server(config.name(), HostErrorKind::Unapproved, message)))
    }

    /// Starts the instance `id`, if it is idle or a rejected start is due for a retry.
    pub(super) fn start(self: &Arc<Self>, registry: &mut ServerRegistry, id: &InstanceId) {
        let can_start = |entry: &InstanceEntry| {
            entry.state == ServerState::Idle
                || entry.retry_at.is_some_and(|at| at <= Instant::now())
        };
        if !registry.get(id).is_some_and(|(_, entry)| can_start(entry)) {
            return;
        }
        let replaced = match self.reserve_capacity(registry, id) {
            Ok(replaced) => replaced,
            Err(error) => {
                return self.reject_start(registry, id, ServerState::Failed, error, Duration::ZERO);
            }
        };
        // Many servers cannot run concurrently with themselves, so the previous process exits
        // first. A draining one is not awaited, because its calls can take minutes.
        let select_shutdowns = |is_draining| {
            let previous = registry.stopping.iter().filter(|previous| {
                (previous.id == *id || Some(&previous.id) == replaced.as_ref())
                    && previous.is_draining == is_draining
            });
            previous.map(|previous| previous.stopped.clone()).collect::<Vec<_>>()
        };
        let (exiting, draining) = (select_shutdowns(false), select_shutdowns(true));
        let Some(server) = registry.entries.get_mut(&id.server) else { return };
        let Some(entry) = server.instances.get_mut(&id.key) else { return };
        let capabilities = DeclaredCapabilities::new(entry.capabilities.clone());
        let instance = Arc::new(Instance::new(id.clone(), server.config.clone(), capabilities));
        let supervisor = Supervisor::new(self.clone(), instance.clone(), entry.owner.clone());
        let task = self.runtime.spawn(join_all(exiting).then(|_| supervisor.run(draining)));
        entry.running = Some((instance, task));
        server.running_count += 1;
        self.transition_to(registry, id, ServerState::Starting, None);
    }

    /// Checks `max_instances`. Returns the id of the unused instance that it stopped, if any.
    fn reserve_capacity(
        &self,
        registry: &mut ServerRegistry,
        id: &InstanceId,
    ) -> Result<Option<InstanceId>, HostError> {
        let Some((server, entry)) = registry.get(id) else { return Ok(None) };
        let limit = self.options.get_max_instances(&server.config);
        let limit_error = |cause: &str| {
            let message =
                format!("{cause} limit of {limit} instances (`max_instances`) is reached");
            HostError::for_server(&id.server, HostErrorKind::Limit, message)
        };
        let host_id = server.id_for(&OwnerKey::default());
        let host_instance = server.instances.get(&host_id.key).and_then(InstanceEntry::instance);
        let is_full = server.running_count >= limit;
        if is_full && host_instance.is_none_or(|instance| instance.is_used()) {
            return Err(limit_error("the"));
        }
        let has_other_principals = registry.has_multiple_principals
            || entry.owner.identity.as_ref().is_some_and(|identity| identity.issuer.is_some());
        if server.config.isolation == Isolation::Session && has_other_principals {
            let is_owned = |entry: &&InstanceEntry| {
                entry.running.is_some() && entry.owner.key.principal == id.key.principal
            };
            if server.instances.values().filter(is_owned).count() >= (limit - limit / 4).max(1) {
                return Err(limit_error("this principal's share of the"));
            }
        }
        if is_full {
            self.stop_idle(registry, &host_id);
        }
        Ok(is_full.then_some(host_id))
    }

    /// Records that `id` cannot start. A use after `retry_delay` tries again.
    pub(super) fn reject_start(
        &self,
        registry: &mut ServerRegistry,
        id: &InstanceId,
        state: ServerState,
        error: HostError,
        retry_delay: Duration,
    ) {
        self.stop_process(registry, id, StopMode::Immediate);
        self.replace_listing(registry, id, None);
        self.transition_to(registry, id, state, Some(error));
        if let Some(entry) = registry.get_mut(id) {
            entry.retry_at = Some(Instant::now() + retry_delay);
        }
    }

    pub(super) fn restart(
        self: &Arc<Self>,
        registry: &mut ServerRegistry,
        id: &InstanceId,
        mode: StopMode,
    ) {
        self.stop(registry, id, mode);
        self.check_start_allowed(registry, id);
        self.start(registry, id);
    }

    /// Stops the instance `id` and removes its lists.
    pub(super) fn stop(&self, registry: &mut ServerRegistry, id: &InstanceId, mode: StopMode) {
        self.stop_process(registry, id, mode);
        self.replace_listing(registry, id, None);
        self.transition_to(registry, id, ServerState::Stopped, None);
    }

    /// Stops the instance `id` until its next use. Its lists remain exposed.
    pub(super) fn stop_idle(&self, registry: &mut ServerRegistry, id: &InstanceId) {
        self.stop_process(registry, id, StopMode::Drain);
        if self.refresh_exposed_tools(registry, id) {
            self.transition_to(registry, id, ServerState::Idle, None);
        }
    }

    /// Stops the instance `id` and removes its entry. No list change is published, because a
    /// connected client would list again and thereby start a new instance.
    pub(super) fn remove_entry(&self, registry: &mut ServerRegistry, id: &InstanceId) {
        self.stop_process(registry, id, StopMode::Drain);
        self.transition_to(registry, id, ServerState::Stopped, None);
        registry.invalidate_tools(Some(&id.key));
        registry.entries.get_mut(&id.server).and_then(|server| server.instances.remove(&id.key));
    }

    fn stop_process(&self, registry: &mut ServerRegistry, id: &InstanceId, mode: StopMode) {
        let Some(server) = registry.entries.get_mut(&id.server) else { return };
        let Some(entry) = server.instances.get_mut(&id.key) else { return };
        let Some((instance, task)) = entry.running.take() else { return };
        server.running_count -= 1;
        task.abort();
        let (client, shutdown) = (entry.client.take(), self.shutdown.clone());
        let is_draining =
            mode == StopMode::Drain && client.as_ref().is_some_and(|found| instance.is_busy(found));
        let stopped = async move {
            let _ = task.await;
            if let Some(client) = client {
                let drained = async {
                    while is_draining && instance.is_busy(&client) {
                        sleep(DRAIN_POLL_INTERVAL).await;
                    }
                };
                shutdown.run_until_cancelled(drained).await;
                let _ = client.close().await;
            }
            instance.connector.close().await;
        };
        let stopped = stopped.boxed().shared();
        self.runtime.spawn(stopped.clone());
        registry.stopping.retain(|previous| previous.stopped.peek().is_none());
        registry.stopping.push(StoppingInstance { id: id.clone(), is_draining, stopped });
    }

    /// Stops every instance permanently. The future completes when their processes have exited.
    pub(super) fn shut_down(&self) -> impl Future<Output = Vec<()>> + use<> {
        let mut registry = self.registry();
        self.shutdown.cancel();
        for id in registry.select_ids(|_| true) {
            self.stop(&mut registry, &id, StopMode::Immediate);
        }
        join_all(registry.stopping.iter().map(|previous| previous.stopped.clone()))
    }

    /// Records that `instance` has connected and listed its tools.
    pub(super) fn set_ready(
        self: &Arc<Self>,
        instance: &Instance,
        client: &Client,
        listing: Listing,
        start_time: Duration,
    ) {
        let registry = &mut *self.registry();
        let Some(id) = registry.find_id(instance) else { return };
        let Some(entry) = registry.get_mut(&id) else { return };
        (entry.client, entry.start_time) = (Some(client.clone()), Some(start_time));
        instance.record_activity();
        if self.restart_if_capabilities_changed(registry, &id) {
            return;
        }
        if let Some(server) = registry.entries.get_mut(&id.server)
            && id.key.is_host()
            && self.options.gateway.is_none()
        {
            server.initial_listing.get_or_insert_with(|| listing.with_tools_only());
        }
        if self.replace_listing(registry, &id, Some(listing)) {
            self.transition_to(registry, &id, ServerState::Ready, None);
        }
    }

    /// Records that `instance` has disconnected, or failed to start with `error`.
    pub(super) fn set_disconnected(&self, instance: &Instance, error: Option<HostError>) {
        let registry = &mut *self.registry();
        let Some(id) = registry.find_id(instance) else { return };
        match error {
            Some(error) => self.set_failed(registry, &id, error),
            None => self.transition_to(registry, &id, ServerState::Restarting, None),
        }
    }

    fn set_failed(&self, registry: &mut ServerRegistry, id: &InstanceId, error: HostError) {
        let Some(entry) = registry.get_mut(id) else { return };
        entry.client = None;
        entry.failed_listing = entry.listing.clone().or(entry.failed_listing.take());
        self.replace_listing(registry, id, None);
        self.transition_to(registry, id, ServerState::Failed, Some(error));
    }

    /// Sets the lists of `id`, and publishes the changes. Returns false if that failed the instance.
    pub(super) fn replace_listing(
        &self,
        registry: &mut ServerRegistry,
        id: &InstanceId,
        listing: Option<Listing>,
    ) -> bool {
        let Some(entry) = registry.get_mut(id) else { return false };
        let previous = std::mem::replace(&mut entry.listing, listing);
        for event in Listing::find_changes(previous.as_ref(), entry.listing.as_ref()) {
            self.publish(registry, id, event);
        }
        self.refresh_exposed_tools(registry, id)
    }

    /// Rebuilds the exposed tools of `id` from its listing. Returns false if the pins cannot be
    /// read, which fails the instance until a later use.
    pub(super) fn refresh_exposed_tools(
        &self,
        registry: &mut ServerRegistry,
        id: &InstanceId,
    ) -> bool {
        let Some((server, entry)) = registry.get(id) else { return false };
        match ExposedTools::build(server, entry, &self.options) {
            Ok(exposed) => {
                let has_changed = !exposed.is_equivalent(&entry.exposed);
                if let Some(entry) = registry.get_mut(id) {
                    entry.exposed = exposed;
                }
                if has_changed {
                    self.publish(registry, id, HostEvent::Tools);
                }
                true
            }
            Err(error) => {
                self.reject_start(registry, id, ServerState::Failed, error, START_RETRY_DELAY);
                false
            }
        }
    }

    fn transition_to(
        &self,
        registry: &mut ServerRegistry,
        id: &InstanceId,
        state: ServerState,
        error: Option<HostError>,
    ) {
        let Some(entry) = registry.get_mut(id) else { return };
        (entry.error, entry.retry_at) = (error, None);
        if std::mem::replace(&mut entry.state, state) != state {
            entry.error.iter().for_each(|error| tracing::warn!("server unavailable: {error}"));
            self.publish(registry, id, HostEvent::State { server: id.server.to_string(), state });
            self.changed.send_replace(());
        }
    }

    /// Starts the instance of `owner` if necessary, and waits until it is ready. `inspect` runs
    /// under the same lock that creates the lease.
    pub(super) async fn acquire<T>(
        self: &Arc<Self>,
        server: &str,
        owner: &Owner,
        inspect: impl Fn(&InstanceEntry) -> Result<T, HostError>,
    ) -> Result<(Lease, T), HostError> {
        let try_acquire = |registry: &mut ServerRegistry| {
            let id = match self.ensure_entry(registry, server, owner) {
                Ok(id) => id,
                Err(error) => return Some(Err(error)),
            };
            self.start(registry, &id);
            let (_, entry) = registry.get(&id)?;
            match entry.instance().zip(entry.client.as_ref()) {
                _ if entry.state == ServerState::Starting => None,
                Some((instance, client)) => {
                    Some(inspect(entry).map(|value| (instance.create_lease(client.clone()), value)))
                }
                None => Some(Err(entry.to_error(server))),
            }
        };
        let result = try_acquire(&mut self.registry());
        match result {
            Some(result) => result,
            None => Box::pin(self.wait_until(try_acquire)).await,
        }
    }
}
