//! The lists of one instance, and how they are fetched.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mcp_client::{Client, ClientError, List};
use mcp_core::types::{
    ListItem, Prompt, Resource, ResourceTemplate, ServerCapabilities, ToolDefinition,
};
use tokio::time::timeout;

use super::HostEvent;
use super::instance::Instance;
use super::names::Namespace;
use super::registry::Shared;

/// Maximum time for which one server delays a request that involves other servers.
pub(crate) const SLOW_SERVER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub(crate) struct Listing {
    pub capabilities: ServerCapabilities,
    pub instructions: Option<String>,
    pub tools: Vec<Arc<ToolDefinition>>,
    pub prompts: CachedList<Prompt>,
    pub resources: CachedList<Resource>,
    pub templates: CachedList<ResourceTemplate>,
}

#[derive(Clone)]
pub(crate) struct CachedList<T> {
    /// The most recent list, or `None` if it has not been fetched.
    pub items: Option<Arc<[T]>>,
    /// Whether the server has not announced a change since `items` was fetched.
    pub is_current: bool,
    /// Whether a request for the list has been pending for longer than [`SLOW_SERVER_TIMEOUT`].
    pub is_overdue: bool,
}

/// A prompt, a resource or a resource template.
pub(crate) trait HostedItem: ListItem + Clone + PartialEq + Send + Sync + 'static {
    const EVENT: HostEvent;
    fn is_supported(capabilities: &ServerCapabilities) -> bool;
    fn cache(listing: &Listing) -> &CachedList<Self>;
    fn cache_mut(listing: &mut Listing) -> &mut CachedList<Self>;
    fn create_request(client: &Client) -> List<Self>;
    /// Returns `items` with their host-level names or URIs.
    fn rename_all(items: &[Self], namespace: &Namespace) -> Vec<Self>;
}

macro_rules! impl_hosted_item {
    ($($type:ident: $event:ident, $capability:ident, $cache:ident, $list:ident, $rename:ident($field:ident);)*) => {$(
        impl HostedItem for $type {
            const EVENT: HostEvent = HostEvent::$event;

            fn is_supported(capabilities: &ServerCapabilities) -> bool {
                capabilities.$capability.is_some()
            }

            fn cache(listing: &Listing) -> &CachedList<Self> {
                &listing.$cache
            }

            fn cache_mut(listing: &mut Listing) -> &mut CachedList<Self> {
                &mut listing.$cache
            }

            fn create_request(client: &Client) -> List<Self> {
                client.$list()
            }

            fn rename_all(items: &[Self], namespace: &Namespace) -> Vec<Self> {
                let names = namespace.$rename(items.iter().map(ListItem::identifier));
                items.iter().zip(names).map(|(item, $field)| Self { $field, ..item.clone() }).collect()
            }
        }
    )*};
}

impl_hosted_item! {
    Prompt: Prompts, prompts, prompts, list_prompts, prefix_names(name);
    Resource: Resources, resources, resources, list_resources, qualify_uris(uri);
    ResourceTemplate: Resources, resources, templates, list_resource_templates, qualify_uris(uri_template);
}

impl<T> Default for CachedList<T> {
    fn default() -> Self {
        Self { items: None, is_current: false, is_overdue: false }
    }
}

impl<T> From<Option<Vec<T>>> for CachedList<T> {
    fn from(items: Option<Vec<T>>) -> Self {
        Self { is_current: items.is_some(), items: items.map(Arc::from), is_overdue: false }
    }
}

impl<T: HostedItem> CachedList<T> {
    async fn fetch_if_missing(&mut self, client: &Client) {
        if !self.is_current
            && T::is_supported(&client.server().capabilities)
            && let Ok(Ok(items)) = timeout(SLOW_SERVER_TIMEOUT, T::create_request(client)).await
        {
            *self = Some(items).into();
        }
    }

    fn merge(&mut self, other: Self) {
        if !self.is_current && other.is_current {
            (self.items, self.is_current) = (other.items, true);
        }
    }
}

impl Listing {
    /// Fetches the tools of a server that has just connected.
    pub(super) async fn fetch_tools(client: &Client) -> Result<Self, ClientError> {
        let tools = fetch_tool_list(client, true).await?;
        let server = client.server();
        let instructions = server.instructions.clone().filter(|text| !text.trim().is_empty());
        Ok(Self {
            capabilities: server.capabilities.clone(),
            instructions,
            tools,
            ..Self::default()
        })
    }

    pub(super) async fn fetch_missing_lists(&mut self, client: &Client) {
        tokio::join!(
            self.prompts.fetch_if_missing(client),
            self.resources.fetch_if_missing(client),
            self.templates.fetch_if_missing(client)
        );
    }

    /// Takes the prompts, resources and templates of `other` where these are not current.
    pub(super) fn merge_lists(&mut self, other: Self) {
        self.prompts.merge(other.prompts);
        self.resources.merge(other.resources);
        self.templates.merge(other.templates);
    }

    pub(super) fn with_tools_only(&self) -> Self {
        let Self { capabilities, instructions, tools, .. } = self.clone();
        Self { capabilities, instructions, tools, ..Self::default() }
    }

    pub(super) fn invalidate(&mut self, event: &HostEvent) {
        match event {
            HostEvent::Prompts => self.prompts.is_current = false,
            _ => (self.resources.is_current, self.templates.is_current) = (false, false),
        }
    }

    /// Returns the events for the prompt and resource lists that may differ between two listings.
    pub(super) fn find_changes(old: Option<&Self>, new: Option<&Self>) -> Vec<HostEvent> {
        fn may_differ<T: HostedItem>(listings: [Option<&Listing>; 2]) -> bool {
            let [old, new] = listings.map(|listing| {
                let listing = listing.filter(|listing| T::is_supported(&listing.capabilities));
                listing.map(|listing| &T::cache(listing).items)
            });
            old != new || new == Some(&None)
        }
        let listings = [old, new];
        let has_resource_changes =
            may_differ::<Resource>(listings) || may_differ::<ResourceTemplate>(listings);
        let prompts = may_differ::<Prompt>(listings).then_some(HostEvent::Prompts);
        prompts.into_iter().chain(has_resource_changes.then_some(HostEvent::Resources)).collect()
    }
}

/// Whether the server announces no tool changes, so that its list expires by its `ttlMs`.
pub(super) fn needs_polling(client: &Client) -> bool {
    let server = client.server();
    server.version.is_modern()
        && (server.capabilities.tools.as_ref())
            .is_some_and(|tools| tools.get("listChanged") != Some(true))
}

async fn fetch_tool_list(
    client: &Client,
    bypass_cache: bool,
) -> Result<Vec<Arc<ToolDefinition>>, ClientError> {
    if client.server().capabilities.tools.is_none() {
        return Ok(Vec::new());
    }
    let request = if bypass_cache { client.list_tools().fresh() } else { client.list_tools() };
    Ok(request.await?.into_iter().map(Arc::new).collect())
}

impl Shared {
    /// Calls `update` with the listing of `instance`, and publishes the event that it returns.
    pub(super) fn update_listing(
        &self,
        instance: &Instance,
        update: impl FnOnce(&mut Listing) -> Option<HostEvent>,
    ) {
        let registry = &mut *self.registry();
        let Some(id) = registry.find_id(instance) else { return };
        match registry.get_mut(&id).and_then(|entry| update(entry.listing.as_mut()?)) {
            Some(HostEvent::Tools) => _ = self.refresh_exposed_tools(registry, &id),
            Some(event) => self.publish(registry, &id, event),
            None => {}
        }
    }

    /// Lists the tools of `instance` again, and returns whether they changed.
    pub(super) async fn refresh_tools(
        &self,
        instance: &Instance,
        client: &Client,
        bypass_cache: bool,
    ) -> Result<bool, ClientError> {
        let tools = fetch_tool_list(client, bypass_cache).await;
        let tools = tools.inspect_err(|_| instance.missed_response.notify_one())?;
        // A reconnect can change the instructions.
        let instructions =
            client.server().instructions.clone().filter(|text| !text.trim().is_empty());
        let mut has_changed = false;
        self.update_listing(instance, |listing| {
            has_changed = (&listing.tools, &listing.instructions) != (&tools, &instructions);
            (listing.tools, listing.instructions) = (tools, instructions);
            has_changed.then_some(HostEvent::Tools)
        });
        Ok(has_changed)
    }

    /// Fetches one list of `instance` into its listing. With `has_deadline`, waits at most
    /// [`SLOW_SERVER_TIMEOUT`]; a later response is announced as a change.
    pub(super) async fn refresh_list<T: HostedItem>(
        self: &Arc<Self>,
        instance: Arc<Instance>,
        client: Client,
        has_deadline: bool,
    ) {
        let (host, fetched) = (self.clone(), instance.clone());
        // It is set under the registry lock, which the end of the task is not.
        let is_finished = Arc::new(AtomicBool::new(false));
        let finished_flag = is_finished.clone();
        let mut task = self.runtime.spawn(async move {
            let result = T::create_request(&client).await.inspect_err(|error| {
                fetched.missed_response.notify_one();
                tracing::warn!(%error, "list request failed; using the previous list");
            });
            host.update_listing(&fetched, |listing| {
                finished_flag.store(true, Ordering::Relaxed);
                let cache = T::cache_mut(listing);
                let was_overdue = std::mem::take(&mut cache.is_overdue);
                let previous = std::mem::replace(cache, Some(result.ok()?).into());
                (was_overdue && previous.items != cache.items).then_some(T::EVENT)
            });
        });
        if !has_deadline {
            let _ = task.await;
        } else if timeout(SLOW_SERVER_TIMEOUT, &mut task).await.is_err() {
            instance.missed_response.notify_one();
            self.update_listing(&instance, |listing| {
                T::cache_mut(listing).is_overdue =
                    !is_finished.load(Ordering::Relaxed) && !task.is_finished();
                None
            });
        }
    }
}
