//! Reconciles the running servers with a new config.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use mcp_core::__private::lock;

use super::instance::Instance;
use super::lifecycle::StopMode;
use super::names::Namespace;
use super::owner::{Owner, OwnerKey};
use super::registry::{InstanceEntry, ServerEntry, ServerRegistry, Shared};
use super::{HostEvent, headers};
use crate::{Config, Isolation, ServerConfig};

impl Shared {
    /// Applies `config`. An instance whose connection settings are unchanged keeps running.
    pub(super) fn apply_config(self: &Arc<Self>, config: &Config, is_reload: bool) {
        config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let registry = &mut *self.registry();
        if self.shutdown.is_cancelled() {
            return;
        }
        if registry.credential_url.is_none() {
            registry.credential_url = headers::find_only_url(config);
        }
        let namespaces = match config.servers() {
            [_] if self.options.unprefixed => vec![Namespace::default()],
            servers => Namespace::for_servers(servers.iter().map(ServerConfig::name)),
        };
        let mut actions = Vec::new();
        let names = registry.entries.keys().filter(|name| config.get(name).is_none());
        for name in names.cloned().collect::<Vec<_>>() {
            self.remove_server(registry, &name);
            actions.push(format!("removed `{}`", name.escape_debug()));
        }
        for (config, namespace) in config.servers().iter().zip(namespaces) {
            if let Some(action) = self.update_server(registry, config, namespace) {
                actions.push(format!("{action} `{}`", config.name().escape_debug()));
            }
        }
        registry.has_session_isolation =
            registry.entries.values().any(|server| server.config.isolation == Isolation::Session);
        let has_access_rules = registry.entries.values().any(|server| {
            !server.config.tools.required_scopes.is_empty() || server.config.rate_limit.is_some()
        });
        self.has_access_rules.store(has_access_rules, Ordering::Relaxed);
        if has_access_rules && !actions.is_empty() {
            // A cached page may list a server that its owner can no longer access.
            registry.principals.values_mut().for_each(|principal| principal.views.clear());
        }
        if is_reload && !actions.is_empty() {
            // An owner has no entry for a new server until it lists again.
            registry.invalidate_tools(None);
            for event in [HostEvent::Tools, HostEvent::Prompts, HostEvent::Resources] {
                let _ = self.events.send((None, event));
            }
            tracing::info!("reloaded the config: {}", actions.join(", "));
        } else if is_reload {
            tracing::info!("reloaded the config: no server changed");
        }
        self.changed.send_replace(());
        self.config_changed.send_replace(());
    }

    fn remove_server(&self, registry: &mut ServerRegistry, name: &str) {
        let ids: Vec<_> =
            registry.entries.get(name).into_iter().flat_map(ServerEntry::ids).collect();
        ids.iter().for_each(|id| self.stop(registry, id, StopMode::Drain));
        registry.entries.remove(name);
    }

    fn add_server(
        self: &Arc<Self>,
        registry: &mut ServerRegistry,
        config: &ServerConfig,
        namespace: Namespace,
    ) {
        let server = ServerEntry::new(Arc::new(config.clone()), namespace);
        let id = server.id_for(&OwnerKey::default());
        registry.entries.insert(server.name.clone(), server);
        self.insert_entry(registry, &id, Owner::default());
        if let Some(entry) = registry.get_mut(&id) {
            entry.is_unassigned = self.options.gateway.is_some();
        }
        if !self.options.is_lazy(config) {
            self.start(registry, &id);
        }
    }

    /// Applies one entry, and returns the action for the log if there was one.
    fn update_server(
        self: &Arc<Self>,
        registry: &mut ServerRegistry,
        config: &ServerConfig,
        namespace: Namespace,
    ) -> Option<&'static str> {
        let Some(server) = registry.entries.get_mut(config.name()) else {
            self.add_server(registry, config, namespace);
            return Some("added");
        };
        let is_connected = server.instances.values().any(|entry| entry.client.is_some());
        // Keeping the previous entry must not leave a new access rule unenforced.
        let has_same_access = !config.has_invalid_access
            && (config.tools.required_scopes.iter())
                .all(|rule| server.config.tools.required_scopes.contains(rule));
        let error = config.error().filter(|_| {
            is_connected
                && has_same_access
                && config.enabled
                && !self.options.needs_user_variables(config)
        });
        if let Some(error) = error {
            tracing::warn!("keeping the running server, because its new entry is invalid: {error}");
        } else if server.config.isolation != config.isolation {
            self.remove_server(registry, config.name());
            self.add_server(registry, config, namespace);
            return Some("restarted");
        }
        let previous = server.config.clone();
        if error.is_none() {
            server.config = Arc::new(config.clone());
        }
        let config = server.config.clone();
        let is_same = has_same_connection(&previous, &config);
        let is_renamed = std::mem::replace(&mut server.namespace, namespace) != server.namespace;
        server.initial_listing.take_if(|_| !is_same);
        let mut has_restarted = false;
        for id in server.ids().collect::<Vec<_>>() {
            let instance = registry.get_mut(&id).and_then(|entry| entry.instance().cloned());
            let is_current = instance.as_ref().map_or(is_same, |found| is_current(found, &config));
            if is_current {
                self.refresh_exposed_tools(registry, &id);
            } else {
                has_restarted |= instance.is_some();
                self.stop(registry, &id, StopMode::Drain);
            }
            self.check_start_allowed(registry, &id);
            let has_no_lists = |entry: &mut InstanceEntry| entry.listing.is_none();
            if (instance.is_some() && !is_current)
                || (!self.options.is_lazy(&config)
                    && registry.get_mut(&id).is_some_and(has_no_lists))
            {
                self.start(registry, &id);
            }
        }
        match error {
            Some(_) => Some("kept"),
            None if previous.enabled && !config.enabled => Some("disabled"),
            None if has_restarted => Some("restarted"),
            None => {
                let has_same_rules =
                    (&previous.tools, previous.rate_limit) == (&config.tools, config.rate_limit);
                (!is_same || is_renamed || !has_same_rules).then_some("updated")
            }
        }
    }
}

/// Whether `instance` can keep running under `config`.
fn is_current(instance: &Instance, config: &ServerConfig) -> bool {
    match &*lock(&instance.resolved) {
        Some((variables, previous)) => {
            let resolved = config.with_variables(variables);
            (resolved.enabled && resolved.error().is_some())
                || has_same_connection(previous, &resolved)
        }
        None => has_same_connection(&instance.config, config),
    }
}

fn has_same_connection(old: &ServerConfig, new: &ServerConfig) -> bool {
    old.enabled == new.enabled
        && old.endpoint == new.endpoint
        && old.timeouts() == new.timeouts()
        && (&old.approval_digest, &old.file) == (&new.approval_digest, &new.file)
}
