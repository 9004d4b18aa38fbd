//! The operations that a gateway performs on behalf of a caller.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use mcp_client::Client;
use mcp_core::types::{ClientCapabilities, Prompt, Resource, ResourceTemplate};
use mcp_core::{Caller, Object, SessionId};
use mcp_server::PageRequest;
use mcp_tools::{Tool, ToolSet};
use tokio::time::{Instant, timeout, timeout_at};

use super::listing::{HostedItem, SLOW_SERVER_TIMEOUT, needs_polling};
use super::{Host, Owner, OwnerKey, ServerState, ToolRoute};
use crate::ServerConfig;

/// The number of ended sessions that are remembered. It needs to cover only requests in flight.
const MAX_ENDED_SESSIONS: usize = 1024;
/// The time for which a merged list serves the following pages.
const PAGED_LIST_TTL: Duration = Duration::from_secs(300);

/// The merged lists through which an owner is paging.
#[derive(Default)]
pub(crate) struct PagedLists {
    prompts: Option<Arc<PagedList<Prompt>>>,
    resources: Option<Arc<PagedList<Resource>>>,
    templates: Option<Arc<PagedList<ResourceTemplate>>>,
}

pub(crate) struct PagedList<T> {
    items: Vec<T>,
    /// Indexes into `items`, by identifier.
    indexes: HashMap<String, usize>,
    created_at: Instant,
}

pub(crate) trait PagedItem: HostedItem {
    fn paged_list(lists: &mut PagedLists) -> &mut Option<Arc<PagedList<Self>>>;
}

macro_rules! impl_paged_item {
    ($($type:ty: $field:ident),*) => {$(
        impl PagedItem for $type {
            fn paged_list(lists: &mut PagedLists) -> &mut Option<Arc<PagedList<Self>>> {
                &mut lists.$field
            }
        }
    )*};
}

impl_paged_item!(Prompt: prompts, Resource: resources, ResourceTemplate: templates);

impl Owner {
    pub fn from_caller(caller: &Caller) -> Self {
        let session = caller.session.as_ref().map(|found| found.id().clone());
        let mut owner = Self::new(caller.identity.clone(), session);
        owner.grant.is_restricted |= !caller.is_local;
        owner
    }
}

impl Host {
    /// Returns the handle for a request of `caller`, whose instances receive `capabilities`.
    pub(crate) fn for_caller(&self, caller: &Caller, capabilities: ClientCapabilities) -> Self {
        let capabilities = Some(Arc::new(capabilities));
        self.with_owner(Owner { capabilities, ..Owner::from_caller(caller) })
    }

    /// Applies the first config of a host that was started without servers.
    pub(crate) fn load_initial_config(&self, config: &crate::Config) {
        self.shared().apply_config(config, false);
    }

    /// Returns the key that is equal for all callers that reach the same instances as `caller`.
    pub(crate) fn get_view_key(&self, caller: &Caller) -> OwnerKey {
        let mut key = Owner::from_caller(caller).key;
        key.session.take_if(|_| !self.shared().registry().has_session_isolation);
        key
    }

    /// Returns the tools of the instances of `caller`, each built by `create_tool`.
    pub(crate) fn get_caller_tools(
        &self,
        caller: &Caller,
        create_tool: impl Fn(ToolRoute) -> Tool,
    ) -> ToolSet {
        let (shared, owner) = (self.shared(), Owner::from_caller(caller));
        let registry = &mut *shared.registry();
        if let Some(tools) = &shared.get_view(registry, &owner).gateway_tools {
            return tools.clone();
        }
        let entries = registry.iter_owned(&owner.key).filter(|(_, entry)| !entry.is_unassigned);
        let tools = shared.merge_tools(entries, &owner, create_tool);
        shared.get_view(registry, &owner).gateway_tools.insert(tools).clone()
    }

    /// Waits for the starting servers, until [`SLOW_SERVER_TIMEOUT`] after the latest start. Some
    /// clients time out a handshake after 10 s.
    pub(crate) async fn prepare_handshake(&self) {
        self.activate();
        let shared = self.shared();
        let Some(started_at) = self.find_last_start(&shared.registry()) else { return };
        let startup = shared.wait_until(|all| self.find_last_start(all).is_none().then_some(()));
        let _ = timeout_at(started_at + SLOW_SERVER_TIMEOUT, startup).await;
    }

    /// Starts the servers that have no saved tool list, and refreshes the lists that have expired.
    pub(crate) async fn prepare_tool_list(&self) {
        self.activate();
        self.start_selected(|_, entry| entry.state == ServerState::Idle && entry.listing.is_none());
        let shared = self.shared();
        let polled: Vec<_> = (shared.registry().iter_owned(&self.owner.key))
            .filter_map(|(_, entry)| entry.instance().cloned().zip(entry.client.clone()))
            .filter(|(_, client)| needs_polling(client))
            .collect();
        let refreshes = polled.iter().map(|(instance, client)| {
            timeout(SLOW_SERVER_TIMEOUT, shared.refresh_tools(instance, client, false))
        });
        tokio::join!(self.wait_for_startup(), join_all(refreshes));
    }

    /// Returns the entries for `page`. The servers are queried for the first page only.
    pub(crate) async fn list_page<T: PagedItem>(&self, page: &PageRequest) -> Vec<T> {
        let shared = self.shared();
        let replace_list = |list: Option<Arc<PagedList<T>>>| {
            let registry = &mut *shared.registry();
            std::mem::replace(
                T::paged_list(&mut shared.get_view(registry, &self.owner).pages),
                list,
            )
        };
        let current = page.start.as_ref().and_then(|_| {
            T::paged_list(&mut shared.get_view(&mut shared.registry(), &self.owner).pages).clone()
        });
        let list = match current.filter(|list| list.created_at.elapsed() < PAGED_LIST_TTL) {
            Some(list) => list,
            None => {
                self.activate();
                let items: Vec<T> =
                    self.list_items(true).await.into_iter().map(|listed| listed.item).collect();
                if page.start.is_none() && items.len() <= page.size {
                    return items;
                }
                let identifiers = items.iter().map(|item| item.identifier().to_owned());
                let indexes = identifiers.zip(0..).collect();
                let list = Arc::new(PagedList { items, indexes, created_at: Instant::now() });
                replace_list(Some(list.clone()));
                list
            }
        };
        let start =
            page.start.as_ref().and_then(|start| list.indexes.get(start)).map_or(0, |at| *at);
        let remaining = &list.items[start..];
        if page.start.is_some() && remaining.len() <= page.size {
            replace_list(None);
        }
        remaining.iter().take(page.size.saturating_add(1)).cloned().collect()
    }

    /// Finds the tool that an MCP App calls by its unprefixed `name`, if only one server has it.
    pub(crate) fn find_app_tool(&self, name: &str) -> Option<ToolRoute> {
        let registry = self.shared().registry();
        let mut tools = registry.iter_owned(&self.owner.key).filter_map(|(server, entry)| {
            let tool = entry.exposed.get(name).filter(|tool| {
                tool.definition.is_for_app() && self.owner.grant.allows(&server.config, Some(name))
            })?;
            let has_app =
                entry.exposed.tools.iter().any(|other| other.definition.app_uri().is_some());
            (has_app || !tool.definition.is_for_model()).then_some(tool)
        });
        let tool = tools.next().filter(|_| tools.next().is_none())?;
        Some(ToolRoute::new(self.shared(), &self.owner, tool))
    }

    /// Whether any entry has `required_scopes` or a `rate_limit`.
    pub(crate) fn has_access_rules(&self) -> bool {
        self.shared().has_access_rules.load(Ordering::Relaxed)
    }

    /// Returns the server and the unprefixed name of the tool or prompt `name`, regardless of the
    /// owner's scopes. It starts no server.
    pub(crate) fn locate_name(
        &self,
        name: &str,
        is_tool: bool,
    ) -> Option<(Arc<ServerConfig>, String)> {
        let located = {
            let registry = self.shared().registry();
            let candidates =
                registry.entries.values().filter(|server| server.namespace.may_contain(name));
            let listed = candidates.clone().filter(|_| is_tool).find_map(|server| {
                let mut tools = server.get_owned(&self.owner.key)?.exposed.tools.iter();
                let tool = tools.find(|tool| tool.public_definition.name == name)?;
                Some((server.config.clone(), tool.definition.name.clone()))
            });
            listed.or_else(|| {
                let server = candidates.max_by_key(|server| server.namespace.label().len())?;
                Some((server.config.clone(), server.namespace.strip_prefix(name).to_owned()))
            })
        };
        located.or_else(|| {
            let route = is_tool.then(|| self.find_app_tool(name))??;
            Some((self.status(route.tool.config.name())?.config, name.to_owned()))
        })
    }

    /// Returns the server and its own form of `uri`, by the cached lists. It starts no server.
    pub(crate) fn locate_uri(&self, uri: &str) -> Option<(Arc<ServerConfig>, String)> {
        let find_listed = || Some(self.rank_servers(uri).into_iter().next()?.1);
        let target = self.route_qualified_uri(uri).ok()?.or_else(find_listed)?;
        Some((self.status(&target.server)?.config, target.name))
    }

    /// Returns the extensions that any server declares.
    pub(crate) fn list_extensions(&self) -> Object {
        let mut extensions = Object::new();
        for server in self.shared().registry().entries.values() {
            let listing = server.instances.values().find_map(|entry| entry.listing.as_ref());
            let declared = listing.and_then(|listing| listing.capabilities.extensions.as_ref());
            for (name, settings) in declared.into_iter().flat_map(Object::iter).take(64) {
                extensions.insert(name, settings.clone());
            }
        }
        extensions
    }

    /// Returns the clients of the instances of `owner` to which roots were declared.
    pub(crate) fn list_clients_with_roots(&self, owner: &OwnerKey) -> Vec<Client> {
        (self.shared().registry().iter_owned(owner))
            .filter(|(_, entry)| entry.instance().is_some_and(|instance| instance.has_roots()))
            .filter_map(|(_, entry)| entry.client.clone())
            .collect()
    }

    /// Stops the unused instances of this handle's session.
    pub(crate) fn stop_unused_session_instances(&self) {
        let (shared, key) = (self.shared(), &self.owner.key);
        let registry = &mut *shared.registry();
        let unused: Vec<_> = (registry.iter_owned(key))
            .filter(|(_, entry)| entry.instance().is_none_or(|instance| !instance.is_used()))
            .map(|(server, _)| server.id_for(key))
            .filter(|id| id.key.session.is_some())
            .collect();
        unused.iter().for_each(|id| shared.remove_entry(registry, id));
    }

    /// Stops the instances of `session`.
    pub(crate) fn end_session(&self, session: &SessionId) {
        let (shared, session_key) = (self.shared(), Some(session.clone()));
        let registry = &mut *shared.registry();
        if registry.ended_sessions.len() == MAX_ENDED_SESSIONS {
            registry.ended_sessions.pop_front();
        }
        registry.ended_sessions.push_back(session.clone());
        if registry.has_session_isolation {
            for id in registry.select_ids(|id| id.key.session == session_key) {
                shared.remove_entry(registry, &id);
            }
            registry.principals.values_mut().for_each(|found| _ = found.views.remove(&session_key));
        }
    }
}
