//! Aggregates the prompts and resources of all servers, and routes a name or URI to its server.

use std::cmp::Reverse;
use std::sync::Arc;

use futures_util::future::join_all;
use mcp_client::{ClientError, Outcome};
use mcp_core::__private::sanitize_for_display;
use mcp_core::__private::uri_template::score_match;
use mcp_core::types::{
    GetPromptResult, ListItem, Prompt, ReadResourceResult, Resource, ResourceTemplate,
};
use mcp_core::{Json, JsonError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::instance::Lease;
use super::listing::{HostedItem, Listing, SLOW_SERVER_TIMEOUT};
use super::names::Namespace;
use super::registry::{InstanceEntry, ServerEntry};
use super::uris::split_uri;
use super::{Host, ServerItem, ServerState};
use crate::{HostError, HostErrorKind};

/// The server that provides a prompt or resource.
pub(crate) struct RouteTarget {
    pub server: Arc<str>,
    pub namespace: Namespace,
    /// The name or URI on that server.
    pub name: String,
}

impl Host {
    /// Lists the prompts of all servers, as `server__prompt`.
    ///
    /// A server that fails, or takes over 5 s, contributes its previous list. A late response is
    /// then announced as [`HostEvent::Prompts`](crate::HostEvent::Prompts).
    pub async fn prompts(&self) -> Vec<ServerItem<Prompt>> {
        self.list_items(false).await
    }

    /// Lists the resources of all servers, as [`prompts`](Self::prompts) does.
    ///
    /// If the config has several servers, each URI ends in `#mcp-server=NAME`, as do the URIs in
    /// results.
    pub async fn resources(&self) -> Vec<ServerItem<Resource>> {
        self.list_items(false).await
    }

    /// Lists the resource templates of all servers, as [`resources`](Self::resources) does.
    pub async fn resource_templates(&self) -> Vec<ServerItem<ResourceTemplate>> {
        self.list_items(false).await
    }

    /// Gets the prompt with the prefixed `name`. Only a server whose prefix matches is started.
    pub async fn get_prompt(
        &self,
        name: &str,
        arguments: impl Serialize,
    ) -> Result<GetPromptResult, HostError> {
        let target = self.find_prompt(name).await?;
        let lease = self.acquire(&target.server).await?;
        let result = lease.client.get_prompt(&target.name, arguments).await;
        target.finish_request(lease, result)
    }

    /// Reads a resource from the server that `uri` names. An unqualified URI is read from the only
    /// server that lists it or has a matching template.
    pub async fn read_resource(&self, uri: &str) -> Result<ReadResourceResult, HostError> {
        let target = self.find_resource(uri).await?;
        let lease = self.acquire(&target.server).await?;
        let result = lease.client.read_resource(&target.name).await;
        target.finish_request(lease, result)
    }

    /// Lists `T` for all servers. An idle server without a saved list is started, if it is not lazy
    /// or `starts_lazy` is true.
    pub(super) async fn list_items<T: HostedItem>(&self, starts_lazy: bool) -> Vec<ServerItem<T>> {
        let options = &self.shared().options;
        let needs_start = |server: &ServerEntry, entry: &InstanceEntry| {
            let has_list = entry.listing.as_ref().is_some_and(|listing| {
                !T::is_supported(&listing.capabilities) || T::cache(listing).items.is_some()
            });
            entry.state == ServerState::Idle
                && !has_list
                && (starts_lazy || !options.is_lazy(&server.config))
        };
        let has_started = self.start_selected(needs_start);
        // Connected servers are queried while the others start, so that the delays do not add up.
        let connected = self.select_servers(|_, entry| entry.client.is_some());
        let query_started = async {
            if has_started || starts_lazy {
                self.wait_for_startup().await;
                self.refresh_lists::<T>(true, |server| !connected.contains(&server.name)).await;
            }
        };
        tokio::join!(
            self.refresh_lists::<T>(true, |server| connected.contains(&server.name)),
            query_started
        );
        let lists: Vec<_> = (self.shared().registry().entries.values())
            .filter_map(|server| {
                let entry = self.get_entry(server)?;
                let items = T::cache(entry.listing.as_ref()?).items.clone()?;
                Some((server.name.clone(), server.namespace.clone(), items))
            })
            .collect();
        let rename = |(server, namespace, items): (Arc<str>, Namespace, Arc<[T]>)| {
            let items = T::rename_all(&items, &namespace).into_iter();
            items.map(move |item| ServerItem { server: server.to_string(), item })
        };
        lists.into_iter().flat_map(rename).collect()
    }

    /// Fetches the lists of the connected servers that pass `is_selected`. Unless `bypass_cache` is
    /// true, a list is fetched only if it is missing or the server has announced a change.
    async fn refresh_lists<T: HostedItem>(
        &self,
        bypass_cache: bool,
        is_selected: impl Fn(&ServerEntry) -> bool,
    ) {
        let shared = self.shared();
        let refresh = |server: &ServerEntry| {
            let entry = self.get_entry(server)?;
            let listing = entry.listing.as_ref()?;
            let cache = T::cache(listing);
            let (instance, client) = (entry.instance()?.clone(), entry.client.clone()?);
            let has_deadline = server.namespace.has_siblings();
            (T::is_supported(&listing.capabilities)
                && (bypass_cache || !cache.is_current)
                && !cache.is_overdue)
                .then(|| shared.refresh_list::<T>(instance, client, has_deadline))
        };
        let requests: Vec<_> = (shared.registry().entries.values())
            .filter(|server| is_selected(server))
            .filter_map(refresh)
            .collect();
        join_all(requests).await;
    }

    pub(crate) async fn find_prompt(&self, name: &str) -> Result<RouteTarget, HostError> {
        let mut first_error = None;
        for server in self.candidate_servers(name) {
            if let Err(error) = self.client(&server).await {
                first_error.get_or_insert(error);
                continue;
            }
            for bypass_cache in [false, true] {
                self.refresh_lists::<Prompt>(bypass_cache, |entry| entry.name == server).await;
                let registry = self.shared().registry();
                let target = registry.entries.get(&server).and_then(|server| {
                    let prompts =
                        self.get_entry(server)?.listing.as_ref()?.prompts.items.as_ref()?;
                    let names =
                        server.namespace.prefix_names(prompts.iter().map(Prompt::identifier));
                    let index = names.iter().position(|prefixed| prefixed == name)?;
                    Some(RouteTarget::new(server, &prompts[index].name))
                });
                if let Some(target) = target {
                    return Ok(target);
                }
            }
        }
        Err(first_error.unwrap_or_else(|| HostError::not_found("prompt", name)))
    }

    /// Routes `uri`, which may also be a template as listed. It is never sent to a server
    /// speculatively.
    pub(crate) async fn find_resource(&self, uri: &str) -> Result<RouteTarget, HostError> {
        if let Some(target) = self.route_qualified_uri(uri)? {
            return Ok(target);
        }
        // One deadline covers both passes, so that slow servers delay the read only once.
        let _ = timeout(SLOW_SERVER_TIMEOUT, async {
            for bypass_cache in [false, true] {
                if bypass_cache {
                    self.start_selected(|_, entry| entry.listing.is_none());
                    self.wait_for_startup().await;
                }
                tokio::join!(
                    self.refresh_lists::<Resource>(bypass_cache, |_| true),
                    self.refresh_lists::<ResourceTemplate>(bypass_cache, |_| true)
                );
                if self
                    .rank_servers(uri)
                    .first()
                    .is_some_and(|(found, _)| *found > UriMatch::Scheme)
                {
                    break;
                }
            }
        })
        .await;
        let mut ranked = self.rank_servers(uri).into_iter();
        let not_found = || HostError::not_found("server that is known to have the resource", uri);
        match (ranked.next(), ranked.next()) {
            (None, _) => Err(not_found()),
            (Some((best, first)), Some((next, second))) if best == next => Err(match best {
                UriMatch::Capability | UriMatch::Scheme => not_found(),
                _ => {
                    let [first, second] = [first, second].map(|target| {
                        sanitize_for_display(target.namespace.qualify_uri(uri).as_bytes())
                    });
                    let message =
                        format!("several servers have the resource; read `{first}` or `{second}`");
                    HostError::new(HostErrorKind::NotFound, message)
                }
            }),
            (Some((_, target)), _) => Ok(target),
        }
    }

    /// Routes `uri` if it names its server, or if the config has only one server.
    pub(super) fn route_qualified_uri(&self, uri: &str) -> Result<Option<RouteTarget>, HostError> {
        let registry = self.shared().registry();
        let mut servers = registry.entries.values();
        let only_server = servers.clone().next().filter(|first| !first.namespace.has_siblings());
        let is_prefixed = only_server.is_none_or(|server| !server.namespace.label().is_empty());
        if let Some((label, original)) = split_uri(uri).filter(|_| is_prefixed) {
            let server = servers.find(|server| server.namespace.label() == label);
            let server = server.ok_or_else(|| HostError::not_found("server", label))?;
            return Ok(Some(RouteTarget::new(server, original)));
        }
        Ok(only_server.map(|server| RouteTarget::new(server, uri)))
    }

    /// Returns the servers that may have the unqualified `uri`, best match first.
    pub(super) fn rank_servers(&self, uri: &str) -> Vec<(UriMatch, RouteTarget)> {
        let rank = |server: &ServerEntry| {
            let entry = self.get_entry(server)?;
            let listing = entry.listing.as_ref().or(entry.failed_listing.as_ref())?;
            Some((match_uri(listing, uri)?, RouteTarget::new(server, uri)))
        };
        let mut ranked: Vec<_> =
            self.shared().registry().entries.values().filter_map(rank).collect();
        ranked.sort_by_key(|(found, _)| Reverse(*found));
        ranked
    }
}

/// The evidence that a server has a URI, from weakest to strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum UriMatch {
    Capability,
    Scheme,
    /// A template matches, with this many literal bytes.
    Template(usize),
    Listed,
}

fn match_uri(listing: &Listing, uri: &str) -> Option<UriMatch> {
    listing.capabilities.resources.as_ref()?;
    let resources = listing.resources.items.as_deref().unwrap_or_default();
    let templates = listing.templates.items.as_deref().unwrap_or_default();
    let (mut uris, mut patterns) =
        (resources.iter().map(Resource::identifier), templates.iter().map(ListItem::identifier));
    if uris.clone().any(|listed| listed == uri) {
        return Some(UriMatch::Listed);
    }
    if let Some(score) = patterns.clone().filter_map(|pattern| score_match(pattern, uri)).max() {
        return Some(UriMatch::Template(score));
    }
    let scheme = uri.split_inclusive(':').next().unwrap_or_default();
    let has_scheme = |listed: &str| listed.starts_with(scheme);
    Some(match uris.any(has_scheme) || patterns.any(has_scheme) {
        true => UriMatch::Scheme,
        false => UriMatch::Capability,
    })
}

impl RouteTarget {
    fn new(server: &ServerEntry, name: &str) -> Self {
        let (namespace, name) = (server.namespace.clone(), name.to_owned());
        Self { server: server.name.clone(), namespace, name }
    }

    /// Releases `lease`, and qualifies the URIs in `result`.
    fn finish_request<T: Into<Json> + DeserializeOwned>(
        &self,
        mut lease: Lease,
        result: Result<T, ClientError>,
    ) -> Result<T, HostError> {
        if !result.as_ref().is_err_and(|error| error.outcome() == Outcome::Unknown) {
            lease.mark_responded();
        }
        let result = self.namespace.qualify_result(result?.into().into());
        result.decode().map_err(|error: JsonError| {
            HostError::for_server(&self.server, HostErrorKind::Server, error)
        })
    }
}
