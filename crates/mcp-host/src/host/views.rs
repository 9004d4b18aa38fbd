//! Each owner's merged lists, and the expiry of idle principals and ended sessions.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use mcp_core::{Identity, SessionId};
use mcp_tools::{Tool, ToolSet};
use tokio::time::{Instant, sleep};

use super::owner::{Grant, Owner, OwnerKey};
use super::registry::{InstanceEntry, ServerEntry, ServerRegistry, Shared};
use super::tool_route::ToolRoute;

/// The number of expiry checks in one `user_idle_timeout`.
const CHECKS_PER_TIMEOUT: u32 = 16;
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Principal {
    last_active: Instant,
    /// The identity of the latest request. Its scopes and claims change with the token.
    identity: Option<Arc<Identity>>,
    /// Keyed by session only if a server has session isolation.
    pub views: HashMap<Option<SessionId>, View>,
}

/// Merged lists. They are built lazily, so that many concurrent starts cost one pass.
#[derive(Default)]
pub(super) struct View {
    tools_version: u64,
    /// The scopes for which the lists were built. The tokens of one principal can differ in them.
    grant: Grant,
    pub tools: Option<ToolSet>,
    #[cfg(feature = "gateway")]
    pub gateway_tools: Option<ToolSet>,
    #[cfg(feature = "gateway")]
    pub pages: super::gateway_api::PagedLists,
}

impl View {
    fn clear_tools(&mut self) {
        self.tools = None;
        #[cfg(feature = "gateway")]
        self.gateway_tools.take();
    }
}

impl ServerRegistry {
    /// Discards the merged tools of `owner`, or of every owner if it is `None`.
    pub fn invalidate_tools(&mut self, owner: Option<&OwnerKey>) {
        let Some(owner) = owner else { return self.tools_version += 1 };
        if let Some(principal) = self.principals.get_mut(&owner.principal) {
            match owner.session {
                Some(_) => {
                    principal.views.get_mut(&owner.session).into_iter().for_each(View::clear_tools)
                }
                None => principal.views.values_mut().for_each(View::clear_tools),
            }
        }
        // The host's own view can show another owner's tools.
        if let Some(view) =
            self.principals.get_mut(&None).and_then(|host| host.views.get_mut(&None))
        {
            view.tools = None;
        }
    }
}

impl Shared {
    /// Restarts the idle timer of the principal of `owner`.
    pub(super) fn record_activity<'a>(
        self: &Arc<Self>,
        registry: &'a mut ServerRegistry,
        owner: &Owner,
    ) -> &'a mut Principal {
        let key = &owner.key.principal;
        if key.is_some() && !registry.has_multiple_principals {
            // A gateway's own view is not a caller.
            let is_other = |other: &Option<Arc<str>>| other.is_some() && other != key;
            if self.options.gateway.is_none() || registry.principals.keys().any(is_other) {
                registry.has_multiple_principals = true;
                let timeout = self.options.user_idle_timeout;
                let expiry = expire_principals(Arc::downgrade(self), timeout);
                self.runtime.spawn(self.shutdown.clone().run_until_cancelled_owned(expiry));
            }
        }
        let last_active = Instant::now();
        let create = || Principal { last_active, identity: None, views: HashMap::new() };
        let principal = registry.principals.entry(key.clone()).or_insert_with(create);
        principal.last_active = last_active;
        principal.identity.clone_from(&owner.identity);
        principal
    }

    /// Returns `owner` with the identity of its principal's latest request.
    pub(super) fn with_latest_identity(&self, owner: &Owner) -> Owner {
        let latest = (owner.identity.as_ref())
            .and_then(|_| self.registry().principals.get(&owner.key.principal)?.identity.clone());
        Owner { identity: latest.or_else(|| owner.identity.clone()), ..owner.clone() }
    }

    pub(super) fn get_view<'a>(
        self: &Arc<Self>,
        registry: &'a mut ServerRegistry,
        owner: &Owner,
    ) -> &'a mut View {
        let session = owner.key.session.clone().filter(|_| registry.has_session_isolation);
        let tools_version = registry.tools_version;
        let view = self.record_activity(registry, owner).views.entry(session).or_default();
        if self.has_access_rules.load(Ordering::Relaxed) && view.grant != owner.grant {
            *view = View { grant: owner.grant.clone(), ..View::default() };
        }
        if std::mem::replace(&mut view.tools_version, tools_version) != tools_version {
            view.clear_tools();
        }
        view
    }

    /// Creates the missing entries of `owner`, and starts the non-lazy ones that have never run.
    pub(super) fn activate(self: &Arc<Self>, registry: &mut ServerRegistry, owner: &Owner) {
        for name in registry.entries.keys().cloned().collect::<Vec<_>>() {
            if let Ok(id) = self.ensure_entry(registry, &name, owner)
                && let Some((server, entry)) = registry.get(&id)
                && !self.options.is_lazy(&server.config)
                && (entry.start_time.is_none() || entry.listing.is_none())
            {
                self.start(registry, &id);
            }
        }
    }

    /// Returns the tools that `owner` sees.
    pub(super) fn get_tools(self: &Arc<Self>, owner: &Owner) -> ToolSet {
        let registry = &mut *self.registry();
        if let Some(tools) = &self.get_view(registry, owner).tools {
            return tools.clone();
        }
        if !owner.key.is_host() {
            self.activate(registry, owner);
        }
        let servers = registry.entries.values();
        let visible = servers.filter_map(|server| Some((server, server.get_visible(&owner.key)?)));
        let tools = self.merge_tools(visible, owner, ToolRoute::into_tool);
        self.get_view(registry, owner).tools.insert(tools).clone()
    }

    pub(super) fn merge_tools<'a>(
        self: &Arc<Self>,
        entries: impl Iterator<Item = (&'a ServerEntry, &'a InstanceEntry)>,
        owner: &Owner,
        create_tool: impl Fn(ToolRoute) -> Tool,
    ) -> ToolSet {
        let (mut tools, mut instructions) = (Vec::new(), ToolSet::new());
        for (server, entry) in
            entries.filter(|(server, _)| owner.grant.allows(&server.config, None))
        {
            let routes = (entry.exposed.tools.iter())
                .filter(|tool| owner.grant.allows(&server.config, Some(&tool.definition.name)))
                .map(|tool| ToolRoute::new(self, owner, tool));
            tools.extend(routes.map(&create_tool));
            if let Some(text) = &entry.exposed.instructions {
                instructions = instructions.with_instructions(&*server.name, text);
            }
        }
        ToolSet::from(tools).with(instructions)
    }

    /// Removes the principals that have been idle for `timeout`, and stops their instances.
    fn remove_idle_principals(&self, timeout: Duration) {
        let registry = &mut *self.registry();
        let mut is_expired: HashMap<_, _> = (registry.principals.iter())
            .filter(|(key, principal)| key.is_some() && principal.last_active.elapsed() >= timeout)
            .map(|(key, _)| (key.clone(), true))
            .collect();
        for server in registry.entries.values() {
            let timeout = timeout.max(server.config.idle_timeout.unwrap_or_default());
            for (key, entry) in &server.instances {
                let idle_time =
                    entry.instance().map(|found| found.get_idle_time(entry.client.as_ref()));
                if idle_time.is_some_and(|idle_time| idle_time < timeout) {
                    is_expired.insert(key.principal.clone(), false);
                }
            }
        }
        is_expired.retain(|_, is_expired| *is_expired);
        for id in registry.select_ids(|id| is_expired.contains_key(&id.key.principal)) {
            self.remove_entry(registry, &id);
        }
        registry.principals.retain(|key, _| !is_expired.contains_key(key));
    }
}

async fn expire_principals(shared: Weak<Shared>, timeout: Duration) {
    loop {
        sleep((timeout / CHECKS_PER_TIMEOUT).max(MIN_CHECK_INTERVAL)).await;
        let Some(shared) = shared.upgrade() else { return };
        shared.remove_idle_principals(timeout);
    }
}
