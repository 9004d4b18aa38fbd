//! Runs and aggregates multiple servers.

mod aggregate;
mod approval;
mod browser_profile;
mod builder;
mod capabilities;
mod catalog;
mod changes;
mod exposed_tools;
#[cfg(feature = "gateway")]
mod gateway_api;
mod headers;
mod instance;
mod lifecycle;
mod listing;
mod loop_detection;
mod names;
mod owner;
mod registry;
mod reload;
mod startup;
mod status;
mod supervisor;
mod tool_route;
mod tracked_connector;
mod transport;
mod uris;
mod views;

use std::cmp::Reverse;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use futures_util::{StreamExt, future, stream};
use mcp_client::Client;
use mcp_core::{BoxStream, Identity};
use mcp_tools::{ToolSet, matches_pattern};
use tokio::sync::broadcast::error::RecvError;

pub use self::builder::HostBuilder;
pub use self::status::{
    HostEvent, HostedTool, ServerItem, ServerState, ServerStatus, UnapprovedInstructions,
    UnapprovedTool,
};
#[cfg(feature = "gateway")]
pub(crate) use self::{
    aggregate::RouteTarget, builder::GatewayOptions, gateway_api::PagedItem, instance::Instance,
    owner::OwnerKey,
};
pub(crate) use self::{
    instance::Lease, owner::Owner, registry::ScopedEvent, tool_route::ToolRoute,
};
use self::{
    lifecycle::StopMode,
    registry::{InstanceEntry, ServerEntry, Shared},
};
use crate::{Config, HostError, HostErrorKind};

/// Runs every server of a [`Config`], and exposes their tools as one live [`ToolSet`].
///
/// A server that fails is excluded and retried with exponential backoff; the others are unaffected.
/// Clones share the servers. The servers stop when the last clone, and the last set from
/// [`tools`](Self::tools), is dropped, but only [`shutdown`](Self::shutdown) waits for their
/// processes to exit.
///
/// ```no_run
/// use mcp_host::{Config, Host};
///
/// # async fn demo() -> Result<(), mcp_host::HostError> {
/// let host = Host::start(Config::from_file(".mcp.json")?);
/// let reviewer = host.tools().from_server("git").only_read_only();
/// host.ready().await?;
/// for status in host.statuses() {
///     println!("{}: {}, {} tools", status.name(), status.state, status.tools);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Host {
    guard: Arc<ShutdownGuard>,
    owner: Owner,
}

/// Shuts the servers down when the last `Host` is dropped. `Shared` cannot do this, because the
/// supervisor tasks also hold it.
struct ShutdownGuard(Arc<Shared>);

impl Drop for ShutdownGuard {
    fn drop(&mut self) {
        drop(self.0.shut_down());
    }
}

impl Host {
    /// Reads the file at `path`, starts its servers, and waits until each is ready, has failed or
    /// has timed out.
    pub async fn from_file(path: impl AsRef<Path>) -> Result<Self, HostError> {
        Self::builder().connect(Config::from_file(path)?).await
    }

    /// Starts the servers concurrently and returns immediately. Tools appear as their servers
    /// become ready.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn start(config: impl Into<Config>) -> Self {
        Self::builder().start(config)
    }

    /// Returns a builder for a host with non-default options.
    pub fn builder() -> HostBuilder {
        HostBuilder::new()
    }

    fn launch(options: HostBuilder, config: Config) -> Self {
        let guard = Arc::new(ShutdownGuard(Arc::new(Shared::new(options))));
        guard.0.apply_config(&config, false);
        Self { guard, owner: Owner::default() }
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.guard.0
    }

    /// Returns this host as the user `identity` sees it: with that user's own instance of each
    /// server, [OAuth logins](HostBuilder::user_oauth) and [variables](HostBuilder::user_variables).
    /// Only a server with [`Isolation::Shared`](crate::Isolation::Shared) is common to all users.
    /// Servers and tools whose [scopes](crate::ServerConfig::require_scopes) the user lacks are
    /// hidden.
    ///
    /// The user's servers that are not lazy start now, unless they are running; [`ready`](Self::ready)
    /// waits for them. They stop after [`user_idle_timeout`](HostBuilder::user_idle_timeout).
    /// Reloading, approvals and shutdown apply to the whole host.
    ///
    /// ```
    /// use mcp_core::Identity;
    /// use mcp_host::{Host, HostError};
    /// use mcp_tools::ToolSet;
    ///
    /// async fn get_tools(host: &Host, identity: &Identity) -> Result<ToolSet, HostError> {
    ///     let host = host.for_user(identity);
    ///     host.ready().await?;
    ///     Ok(host.tools())
    /// }
    /// ```
    #[must_use]
    pub fn for_user(&self, identity: &Identity) -> Self {
        let host = self.with_owner(Owner::new(Some(Arc::new(identity.clone())), None));
        host.activate();
        host
    }

    pub(crate) fn with_owner(&self, owner: Owner) -> Self {
        Self { guard: self.guard.clone(), owner }
    }

    /// Starts the owner's servers that are not lazy.
    pub(crate) fn activate(&self) {
        self.shared().activate(&mut self.shared().registry(), &self.owner);
    }

    /// Waits until no server is starting. Returns an error as soon as a required server fails.
    pub async fn ready(&self) -> Result<(), HostError> {
        let (options, key) = (&self.shared().options, &self.owner.key);
        let startup = self.shared().wait_until(|registry| {
            let mut is_starting = false;
            for server in registry.entries.values() {
                let Some(entry) = server.get_visible(key) else { continue };
                let is_required = server.config.required
                    && !(key.is_host() && options.needs_user_variables(&server.config));
                match &entry.error {
                    Some(error) if is_required || error.kind() == HostErrorKind::Loop => {
                        return Some(Err(error.clone()));
                    }
                    _ => is_starting |= entry.state == ServerState::Starting,
                }
            }
            (!is_starting).then_some(Ok(()))
        });
        startup.await
    }

    /// The tools of the servers, as `server__tool`, with the servers' instructions. It includes the
    /// saved tools of idle servers, which start on their first call.
    ///
    /// The set is live, and so is any subset of it: a model sees changes on its next step.
    pub fn tools(&self) -> ToolSet {
        self.all_tools().filter(|tool| tool.definition().is_for_model())
    }

    /// Like [`tools`](Self::tools), but includes the tools that only an MCP App may call.
    pub fn all_tools(&self) -> ToolSet {
        let host = self.clone();
        ToolSet::live(move || host.shared().get_tools(&host.owner))
    }

    /// Waits until the servers whose names match `pattern` have started or failed, and returns
    /// their live tools. Starts matching lazy servers.
    pub async fn tools_of(&self, pattern: &str) -> ToolSet {
        let is_selected = |server: &ServerEntry| matches_pattern(pattern, &server.name);
        self.start_selected(|server, _| is_selected(server));
        let startup = self.shared().wait_until(|registry| {
            let is_starting = |(server, entry): (&ServerEntry, &InstanceEntry)| {
                entry.state == ServerState::Starting && is_selected(server)
            };
            (!registry.iter_owned(&self.owner.key).any(is_starting)).then_some(())
        });
        startup.await;
        self.tools().from_server(pattern)
    }

    /// Finds the tool with the prefixed `name`. Only a server whose prefix matches is started or
    /// awaited.
    pub async fn find_tool(&self, name: &str) -> Result<HostedTool, HostError> {
        let route = self.find_tool_route(name, false).await?;
        let (lease, tool) = route.acquire().await?;
        let (server, definition) = (tool.config.name.clone(), tool.definition.clone());
        Ok(HostedTool { server, client: self.release_client(lease), definition })
    }

    /// Finds the tool with the prefixed `name`. If `accepts_saved` is true, a server with a saved
    /// list is not started.
    pub(crate) async fn find_tool_route(
        &self,
        name: &str,
        accepts_saved: bool,
    ) -> Result<ToolRoute, HostError> {
        let (shared, mut first_error) = (self.shared(), None);
        for server in self.candidate_servers(name) {
            let find_listed = || {
                let registry = &mut *shared.registry();
                let id = shared.ensure_entry(registry, &server, &self.owner).ok()?;
                let (server, entry) = registry.get(&id)?;
                let mut tools = (entry.exposed.tools.iter()).filter(|tool| {
                    self.owner.grant.allows(&server.config, Some(&tool.definition.name))
                });
                if let Some(tool) = tools.find(|tool| tool.public_definition.name == name) {
                    return Some(Ok(ToolRoute::new(shared, &self.owner, tool)));
                }
                let unapproved = entry.exposed.unapproved.iter().map(|tool| &*tool.definition.name);
                (server.namespace.prefix_names(unapproved).iter().any(|found| found == name))
                    .then(|| Err(HostError::unapproved_tool(&server.name, name)))
            };
            if accepts_saved && let Some(Ok(route)) = find_listed() {
                return Ok(route);
            }
            match self.client(&server).await.and_then(|_| find_listed().transpose()) {
                Ok(Some(route)) => return Ok(route),
                Ok(None) => {}
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        Err(first_error.unwrap_or_else(|| HostError::not_found("tool", name)))
    }

    /// Waits until `server` is ready and returns its client. Starts the server if it is idle.
    ///
    /// The client survives a crash of the server. It is closed when the host stops the instance: on
    /// a reload that changes it, or after an idle timeout.
    pub async fn client(&self, server: &str) -> Result<Client, HostError> {
        Ok(self.release_client(self.acquire(server).await?))
    }

    pub(crate) async fn acquire(&self, server: &str) -> Result<Lease, HostError> {
        Ok(self.shared().acquire(server, &self.owner, |_| Ok(())).await?.0)
    }

    /// Ends `lease`, and returns its client for the calls of this handle's user.
    fn release_client(&self, mut lease: Lease) -> Client {
        lease.mark_responded();
        match &self.owner.key.principal {
            Some(principal) => lease.client.with_owner(principal.clone()),
            None => lease.client.clone(),
        }
    }

    /// The status of each server, sorted by name.
    pub fn statuses(&self) -> Vec<ServerStatus> {
        let registry = self.shared().registry();
        registry.entries.values().map(|server| server.status(&self.owner.key)).collect()
    }

    /// The status of `server`.
    pub fn status(&self, server: &str) -> Option<ServerStatus> {
        Some(self.shared().registry().entries.get(server)?.status(&self.owner.key))
    }

    /// Subscribes to subsequent events. The stream does not keep the host alive, and ends after the
    /// host is dropped.
    pub fn events(&self) -> BoxStream<'static, HostEvent> {
        let key = self.owner.key.clone();
        let sees_all = key.is_host() && self.shared().options.gateway.is_some();
        let select = move |(owner, event): ScopedEvent| {
            let is_visible = sees_all || owner.is_none_or(|owner| owner.key.includes(&key));
            future::ready(is_visible.then_some(event))
        };
        self.scoped_events().filter_map(select).boxed()
    }

    pub(crate) fn scoped_events(&self) -> BoxStream<'static, ScopedEvent> {
        let next = |mut events: tokio::sync::broadcast::Receiver<ScopedEvent>| async move {
            match events.recv().await {
                Ok(event) => Some((event, events)),
                Err(RecvError::Lagged(_)) => Some(((None, HostEvent::Lagged), events)),
                Err(RecvError::Closed) => None,
            }
        };
        stream::unfold(self.shared().events.subscribe(), next).boxed()
    }

    /// Applies a new `config` and returns immediately.
    ///
    /// Only servers whose command, URL, timeouts or isolation changed are restarted. Their calls in
    /// flight finish on the previous instance. A running server whose entry has become invalid keeps
    /// its previous entry, unless the new one adds `required_scopes` or has an invalid access rule.
    pub fn reload(&self, config: impl Into<Config>) {
        self.shared().apply_config(&config.into(), true);
    }

    /// Restarts `server` immediately, skipping its backoff delay. Use it after a login, or after a
    /// user's variables have changed. Other users' instances are not affected.
    pub async fn restart(&self, server: &str) -> Result<Client, HostError> {
        let owner = {
            let registry = &mut *self.shared().registry();
            let entry = registry.entries.get(server);
            let visible = entry.and_then(|server| server.get_visible(&self.owner.key));
            let owner = visible.map_or_else(|| self.owner.clone(), |entry| entry.owner.clone());
            let id = self.shared().ensure_entry(registry, server, &owner)?;
            self.shared().restart(registry, &id, StopMode::Immediate);
            if self.owner.key.is_host() { owner } else { self.owner.clone() }
        };
        self.with_owner(owner).client(server).await
    }

    /// Stops all servers concurrently, including those still starting, and waits for their
    /// processes to exit.
    pub async fn shutdown(&self) {
        self.shared().shut_down().await;
    }

    /// Returns the entry of `server` whose lists this handle shows.
    fn get_entry<'a>(&self, server: &'a ServerEntry) -> Option<&'a InstanceEntry> {
        match self.owner.capabilities {
            _ if !self.owner.grant.allows(&server.config, None) => None,
            // A gateway's caller sees no other owner's entry, even if it has the host's key.
            Some(_) => server.get_owned(&self.owner.key),
            None => server.get_visible(&self.owner.key),
        }
    }

    /// Returns the servers whose prefix matches the tool or prompt `name`, longest prefix first.
    /// There is rarely more than one.
    fn candidate_servers(&self, name: &str) -> Vec<Arc<str>> {
        let registry = self.shared().registry();
        let mut entries: Vec<_> =
            registry.entries.values().filter(|entry| entry.namespace.may_contain(name)).collect();
        entries.sort_by_key(|entry| Reverse(entry.namespace.label().len()));
        entries.iter().map(|entry| entry.name.clone()).collect()
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map()
            .entries(self.statuses().iter().map(|status| (status.name(), status.state)))
            .finish()
    }
}
