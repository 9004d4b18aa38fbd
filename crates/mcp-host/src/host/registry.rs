//! The host's servers and their instances, under one lock that is never held across an `await`.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::future;
use mcp_client::Client;
use mcp_core::__private::lock;
use mcp_core::types::ClientCapabilities;
use mcp_core::{BoxFuture, SessionId};
use tokio::runtime::Handle;
use tokio::sync::{broadcast, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::exposed_tools::ExposedTools;
use super::instance::Instance;
use super::listing::Listing;
use super::names::Namespace;
use super::owner::{Owner, OwnerKey};
use super::views::Principal;
use super::{HostBuilder, HostEvent, ServerState, ServerStatus};
use crate::{HostError, HostErrorKind, Isolation, ServerConfig};

/// Large enough for all events from several hundred servers that start concurrently.
const EVENT_CHANNEL_CAPACITY: usize = 1024;

pub(crate) struct Shared {
    pub options: HostBuilder,
    pub(super) events: broadcast::Sender<ScopedEvent>,
    registry: Mutex<ServerRegistry>,
    /// Whether any entry has `required_scopes` or a `rate_limit`. It is written under the lock.
    pub(super) has_access_rules: AtomicBool,
    pub(super) changed: watch::Sender<()>,
    pub(super) config_changed: watch::Sender<()>,
    pub(super) shutdown: CancellationToken,
    pub(super) runtime: Handle,
}

/// An event with the owner that it concerns, or `None` if it concerns every owner.
pub(crate) type ScopedEvent = (Option<Owner>, HostEvent);

#[derive(Default)]
pub(super) struct ServerRegistry {
    pub entries: BTreeMap<Arc<str>, ServerEntry>,
    pub principals: HashMap<Option<Arc<str>>, Principal>,
    /// Incremented when the tools of every owner change.
    pub tools_version: u64,
    pub stopping: Vec<StoppingInstance>,
    /// Recently ended sessions, whose late requests must not start an instance.
    pub ended_sessions: VecDeque<SessionId>,
    pub has_session_isolation: bool,
    /// Whether two principals have ever been active at the same time.
    pub has_multiple_principals: bool,
    /// The only URL that receives the builder's credential headers.
    pub credential_url: Option<String>,
}

pub(super) type ShutdownFuture = future::Shared<BoxFuture<'static, ()>>;

pub(super) struct StoppingInstance {
    pub id: InstanceId,
    /// Whether it had calls in flight when its stop was requested.
    pub is_draining: bool,
    pub stopped: ShutdownFuture,
}

#[derive(Clone, PartialEq)]
pub(crate) struct InstanceId {
    pub server: Arc<str>,
    pub key: OwnerKey,
}

pub(super) struct ServerEntry {
    pub name: Arc<str>,
    pub config: Arc<ServerConfig>,
    pub namespace: Namespace,
    pub instances: HashMap<OwnerKey, InstanceEntry>,
    pub running_count: usize,
    /// The first listing of the host's own instance, which a user sees until theirs has started.
    pub initial_listing: Option<Listing>,
}

/// One owner's state for one server. It outlives the processes that it runs.
pub(super) struct InstanceEntry {
    pub owner: Owner,
    /// Whether a gateway started the instance before any caller arrived. The first caller takes it.
    pub is_unassigned: bool,
    /// The union of the capabilities that the owner has declared to a gateway.
    pub capabilities: ClientCapabilities,
    pub state: ServerState,
    pub error: Option<HostError>,
    /// The earliest time to retry a start that was rejected.
    pub retry_at: Option<Instant>,
    pub running: Option<(Arc<Instance>, JoinHandle<()>)>,
    pub client: Option<Client>,
    /// The lists of the running instance, or the saved ones if it is not running.
    pub listing: Option<Listing>,
    /// The lists of a failed instance, which keep its URIs from being routed to another server.
    pub failed_listing: Option<Listing>,
    pub exposed: ExposedTools,
    pub start_time: Option<Duration>,
}

impl Shared {
    pub(super) fn new(options: HostBuilder) -> Self {
        Self {
            options,
            events: broadcast::Sender::new(EVENT_CHANNEL_CAPACITY),
            registry: Mutex::default(),
            has_access_rules: AtomicBool::new(false),
            changed: watch::Sender::new(()),
            config_changed: watch::Sender::new(()),
            shutdown: CancellationToken::new(),
            runtime: Handle::current(),
        }
    }

    pub(super) fn registry(&self) -> MutexGuard<'_, ServerRegistry> {
        lock(&self.registry)
    }

    /// Waits until `check` returns `Some`, calling it after every state change.
    pub(super) async fn wait_until<T>(
        &self,
        mut check: impl FnMut(&mut ServerRegistry) -> Option<T>,
    ) -> T {
        let mut changed = self.changed.subscribe();
        loop {
            if let Some(value) = check(&mut self.registry()) {
                return value;
            }
            let _ = changed.changed().await;
        }
    }

    /// Sends `event` to the owner of the instance `id`.
    pub(super) fn publish(&self, registry: &mut ServerRegistry, id: &InstanceId, event: HostEvent) {
        let Some((server, instance)) = registry.get(id) else { return };
        let is_shared = server.config.isolation == Isolation::Shared;
        let audience = (!is_shared).then(|| instance.owner.clone());
        if event == HostEvent::Tools {
            registry.invalidate_tools(audience.as_ref().map(|owner| &owner.key));
        }
        let _ = self.events.send((audience, event));
    }
}

impl ServerRegistry {
    pub fn get(&self, id: &InstanceId) -> Option<(&ServerEntry, &InstanceEntry)> {
        let server = self.entries.get(&id.server)?;
        Some((server, server.instances.get(&id.key)?))
    }

    pub fn get_mut(&mut self, id: &InstanceId) -> Option<&mut InstanceEntry> {
        self.entries.get_mut(&id.server)?.instances.get_mut(&id.key)
    }

    /// Returns the id under which `instance` runs, or `None` if it has been replaced.
    pub fn find_id(&self, instance: &Instance) -> Option<InstanceId> {
        let id = instance.id();
        let current = self.get(&id)?.1.instance()?;
        std::ptr::eq(&**current, instance).then_some(id)
    }

    /// Iterates over the servers for which `owner` has an entry.
    pub fn iter_owned<'a>(
        &'a self,
        owner: &'a OwnerKey,
    ) -> impl Iterator<Item = (&'a ServerEntry, &'a InstanceEntry)> {
        self.entries.values().filter_map(|server| Some((server, server.get_owned(owner)?)))
    }

    /// Returns the ids of the instances that pass `is_selected`.
    pub fn select_ids(&self, is_selected: impl Fn(&InstanceId) -> bool) -> Vec<InstanceId> {
        self.entries.values().flat_map(ServerEntry::ids).filter(is_selected).collect()
    }
}

impl ServerEntry {
    pub fn new(config: Arc<ServerConfig>, namespace: Namespace) -> Self {
        Self {
            name: config.name().into(),
            config,
            namespace,
            instances: HashMap::new(),
            running_count: 0,
            initial_listing: None,
        }
    }

    pub fn id_for(&self, owner: &OwnerKey) -> InstanceId {
        InstanceId { server: self.name.clone(), key: owner.for_isolation(self.config.isolation) }
    }

    pub fn ids(&self) -> impl Iterator<Item = InstanceId> {
        self.instances.keys().map(|key| InstanceId { server: self.name.clone(), key: key.clone() })
    }

    pub fn get_owned(&self, owner: &OwnerKey) -> Option<&InstanceEntry> {
        self.instances.get(&owner.for_isolation(self.config.isolation))
    }

    /// Returns the entry that `owner` sees. A gateway's callers can own all instances, so the host
    /// itself then sees the healthiest one.
    pub fn get_visible(&self, owner: &OwnerKey) -> Option<&InstanceEntry> {
        let rank = |entry: &&InstanceEntry| match entry.state {
            ServerState::Ready => 0,
            ServerState::Restarting | ServerState::Starting => 1,
            ServerState::Idle => 2,
            _ => 3,
        };
        let find_healthiest = || self.instances.values().min_by_key(rank);
        self.get_owned(owner).or_else(|| owner.is_host().then(find_healthiest).flatten())
    }

    pub fn status(&self, owner: &OwnerKey) -> ServerStatus {
        let entry = self.get_visible(owner);
        ServerStatus {
            config: self.config.clone(),
            state: entry.map_or(ServerState::Idle, |entry| entry.state),
            error: entry.and_then(|entry| entry.error.clone()),
            client: entry.and_then(|entry| entry.client.clone()),
            tools: entry.map_or(0, |entry| entry.exposed.tools.len()),
            start_time: entry.and_then(|entry| entry.start_time),
            instance_count: self.running_count,
        }
    }
}

impl InstanceEntry {
    pub fn new(owner: Owner) -> Self {
        Self {
            owner,
            is_unassigned: false,
            capabilities: ClientCapabilities::default(),
            state: ServerState::Stopped,
            error: None,
            retry_at: None,
            running: None,
            client: None,
            listing: None,
            failed_listing: None,
            exposed: ExposedTools::default(),
            start_time: None,
        }
    }

    pub fn instance(&self) -> Option<&Arc<Instance>> {
        self.running.as_ref().map(|(instance, _)| instance)
    }

    /// Returns the reason that `server` has no client.
    pub fn to_error(&self, server: &str) -> HostError {
        self.error.clone().unwrap_or_else(|| {
            let message = format_args!("the server is {}", self.state);
            HostError::for_server(server, HostErrorKind::Stopped, message)
        })
    }
}
