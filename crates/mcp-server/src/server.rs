//! The [`Server`] type and its general settings.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use mcp_core::__private::{Quota, lock};
use mcp_core::types::{CacheScope, Implementation, ServerCapabilities};
use mcp_core::{BoxFuture, Bus, Middleware, Payload};
use mcp_tools::{Context, ToolError};

use crate::client_requests::PendingClientRequests;
use crate::completion::Completers;
use crate::encoder::{CacheHints, EncodedServerInfo};
use crate::lineage::Node;
use crate::prompts::Prompts;
use crate::publisher::Change;
use crate::resources::Resources;
use crate::source::DynSource;
use crate::system::to_milliseconds;
use crate::tasks::{ActiveTasks, TaskSettings};
use crate::tools::Tools;
use crate::{Publisher, Source, StateKeys};

/// An MCP server for clients of all five protocol versions.
///
/// # Clones and derived servers
///
/// - A clone is a handle to the same server.
/// - A builder method, which takes `self`, returns a derived server and never changes other clones:
///   `base.clone().tool(delete_all)` does not add the tool to `base`.
/// - A method that takes `&self`, such as [`add_tool`](Self::add_tool) or [`update`](Self::update),
///   changes the running server, its clones and the servers derived from it, and notifies clients
///   of changed lists. It never changes the server that this one was derived from.
///
/// A derived server has its own request, subscription and task counts. Like a replica, it shares the
/// bus, task store and state keys of its origin until a builder method replaces them.
///
/// ```
/// use mcp_server::Server;
/// use mcp_tools::Tool;
///
/// let server = Server::new("clock", "1.0").instructions("Times are in UTC.");
/// server.add_tool(Tool::new("now", "The time.", async || Ok("12:00")));
/// ```
#[derive(Clone)]
#[must_use = "builder methods return a derived server; use `update` to change a running server"]
pub struct Server(pub(crate) Arc<Shared>);

/// The state that the clones of a server share.
pub(crate) struct Shared {
    pub config: Arc<Node<Config>>,
    pub publisher: Publisher,
    pub client_requests: PendingClientRequests,
    pub active_tasks: ActiveTasks,
    pub requests: Quota,
    pub subscriptions: Quota,
}

/// The part of a server that the `&self` methods of its ancestors can access.
pub(crate) struct Config {
    /// Copy-on-write, so that a request uses one snapshot throughout.
    settings: Mutex<Arc<Settings>>,
    /// Changes before the first request are setup, and are not published to other replicas' clients.
    pub has_served: AtomicBool,
}

impl Config {
    fn new(settings: Arc<Settings>) -> Self {
        Self { settings: Mutex::new(settings), has_served: AtomicBool::new(false) }
    }
}

/// A modification of the settings that can be applied to several servers.
#[derive(Clone)]
struct Edit {
    /// Returns whether it changed the settings.
    apply: Arc<dyn Fn(&mut Settings) -> bool + Send + Sync>,
    /// The notification to publish if it did.
    change: Option<Change>,
}

type MethodHandler = dyn Fn(Payload, Context) -> HandlerFuture<Payload> + Send + Sync;
type InstructionsFn = dyn Fn(&Context) -> Option<String> + Send + Sync;
type CapabilitiesHook = dyn Fn(&mut ServerCapabilities) + Send + Sync;

/// The future of an application's handler.
pub(crate) type HandlerFuture<T> = BoxFuture<'static, Result<T, ToolError>>;

#[derive(Clone)]
pub(crate) struct Settings {
    pub info: Implementation,
    pub encoded_info: EncodedServerInfo,
    pub instructions: Arc<InstructionsFn>,
    pub instructions_differ_by_caller: bool,
    pub capabilities_hooks: Vec<Arc<CapabilitiesHook>>,
    pub tools: Tools,
    pub prompts: Prompts,
    pub resources: Resources,
    pub completers: Completers,
    pub sources: Vec<Arc<dyn DynSource>>,
    pub methods: HashMap<String, Arc<MethodHandler>>,
    pub layers: Vec<Arc<dyn Middleware>>,
    pub tasks: TaskSettings,
    pub state_keys: Option<StateKeys>,
    pub default_keys: StateKeys,
    pub cache: CacheHints,
    pub page_size: usize,
    pub max_requests: usize,
    pub max_subscriptions: usize,
    pub input_timeout: Duration,
    pub masks_errors: bool,
    /// The edits so far, recorded only by the temporary server of [`Server::update`].
    edit_log: Option<Vec<Edit>>,
}

impl Settings {
    /// The keys for `requestState`.
    pub fn request_state_keys(&self) -> &StateKeys {
        self.state_keys.as_ref().unwrap_or(&self.default_keys)
    }
}

impl Server {
    /// Creates a server with no tools, resources or prompts.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Self {
        let info = Implementation::new(name, version);
        let settings = Settings {
            encoded_info: EncodedServerInfo::new(&info),
            info,
            instructions: Arc::new(|_| None),
            instructions_differ_by_caller: false,
            capabilities_hooks: Vec::new(),
            tools: Tools::default(),
            prompts: Prompts::default(),
            resources: Resources::default(),
            completers: Completers::default(),
            sources: Vec::new(),
            methods: HashMap::new(),
            layers: Vec::new(),
            tasks: TaskSettings::default(),
            state_keys: None,
            default_keys: StateKeys::random(),
            cache: CacheHints::default(),
            // Some clients read only the first page, so most lists should fit in one page.
            page_size: 1000,
            max_requests: 4096,
            max_subscriptions: 16_384,
            input_timeout: Duration::from_secs(600),
            masks_errors: false,
            edit_log: None,
        };
        Self::from_parts(Node::new_root(Config::new(Arc::new(settings))), Publisher::new())
    }

    fn from_parts(config: Arc<Node<Config>>, publisher: Publisher) -> Self {
        Self(Arc::new(Shared {
            config,
            publisher,
            client_requests: PendingClientRequests::default(),
            active_tasks: ActiveTasks::default(),
            requests: Quota::default(),
            subscriptions: Quota::default(),
        }))
    }

    /// The server name that is reported to clients.
    pub fn name(&self) -> String {
        self.settings().info.name.clone()
    }

    /// Edits the server info that is reported to clients, such as the title, website and icons.
    pub fn info(self, edit: impl FnOnce(&mut Implementation)) -> Self {
        let mut info = self.settings().info.clone();
        edit(&mut info);
        self.with_setting(move |settings| {
            (settings.encoded_info, settings.info) = (EncodedServerInfo::new(&info), info.clone())
        })
    }

    /// Sets the instructions for the model on how to use this server.
    pub fn instructions(self, text: impl Into<String>) -> Self {
        let text = text.into();
        self.instructions_with(move || Some(text.clone()))
    }

    /// Like [`instructions`](Self::instructions), but calls `current` each time they are requested.
    pub fn instructions_with(
        self,
        current: impl Fn() -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.with_instructions(Arc::new(move |_| current()), false)
    }

    /// Like [`instructions_with`](Self::instructions_with), for instructions that differ by caller.
    pub fn instructions_for(
        self,
        select: impl Fn(&Context) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.with_instructions(Arc::new(select), true)
    }

    fn with_instructions(self, instructions: Arc<InstructionsFn>, differ_by_caller: bool) -> Self {
        self.with_setting(move |settings| {
            settings.instructions = instructions.clone();
            settings.instructions_differ_by_caller = differ_by_caller;
        })
    }

    /// Adds a hook that edits the capabilities, which are otherwise inferred from what is
    /// registered.
    pub fn capabilities(
        self,
        hook: impl Fn(&mut ServerCapabilities) + Send + Sync + 'static,
    ) -> Self {
        let hook = Arc::new(hook);
        self.with_setting(move |settings| settings.capabilities_hooks.push(hook.clone()))
    }

    /// Adds a source of tools, resources and prompts that is queried on each request. On a name
    /// conflict, items added directly take precedence, then those of earlier sources.
    pub fn source(self, source: impl Source) -> Self {
        let source = Arc::new(source);
        self.with_setting(move |settings| settings.sources.push(source.clone()))
    }

    /// Adds a handler for a custom method, or overrides a standard method.
    ///
    /// The result must be an object. The fields that the client's protocol version requires in
    /// every result are added to it.
    ///
    /// ```
    /// use mcp_core::Payload;
    ///
    /// let server = mcp_server::Server::new("shop", "1.0").method("shop/stock", async |params: Payload, _| {
    ///     let item: String = params.get("item").ok_or("`item` is missing")?;
    ///     Ok(Payload::encode(&serde_json::json!({ "item": item, "count": 3 }))?)
    /// });
    /// ```
    pub fn method<F, Fut>(self, name: impl Into<String>, handler: F) -> Self
    where
        F: Fn(Payload, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Payload, ToolError>> + Send + 'static,
    {
        let handler: Arc<MethodHandler> = Arc::new(move |params, cx| handler(params, cx).boxed());
        let name = name.into();
        self.with_setting(move |settings| {
            drop(settings.methods.insert(name.clone(), handler.clone()))
        })
    }

    /// Applies [`Tool::mask_errors`](mcp_tools::Tool::mask_errors) to every handler: of tools,
    /// prompts, resources, completions, sources and custom methods.
    ///
    /// ```
    /// let server = mcp_server::Server::new("shop", "1.0").mask_errors();
    /// ```
    pub fn mask_errors(self) -> Self {
        self.with_setting(|settings| settings.masks_errors = true)
    }

    /// Allows clients to cache lists for `ttl`. The default is no caching. A list that can differ
    /// by caller is private regardless of `scope`.
    pub fn cache_lists(self, ttl: Duration, scope: CacheScope) -> Self {
        let ttl_ms = to_milliseconds(ttl);
        self.with_setting(move |settings| settings.cache = CacheHints { ttl_ms, scope })
    }

    /// Sets the number of entries per page of a list. The default is 1,000.
    #[doc(alias = "pagination")]
    pub fn page_size(self, entries: usize) -> Self {
        self.with_setting(move |settings| settings.page_size = entries.max(1))
    }

    /// Sets the maximum number of concurrent requests. Excess requests are rejected. The default is
    /// 4,096.
    ///
    /// A remote caller can take three quarters of what other callers leave free, of this limit and
    /// of those on subscriptions and tasks.
    pub fn max_requests(self, count: usize) -> Self {
        self.with_setting(move |settings| settings.max_requests = count)
    }

    /// The value of [`max_requests`](Self::max_requests).
    #[doc(hidden)]
    pub fn request_limit(&self) -> usize {
        self.settings().max_requests
    }

    /// Sets the maximum number of open `subscriptions/listen` streams. The default is 16,384.
    pub fn max_subscriptions(self, count: usize) -> Self {
        self.with_setting(move |settings| settings.max_subscriptions = count)
    }

    /// Sets the timeout for a client to respond to one round of input requests. The default is 10
    /// minutes.
    pub fn input_timeout(self, timeout: Duration) -> Self {
        self.with_setting(move |settings| settings.input_timeout = timeout)
    }

    /// Sets the keys that encrypt `requestState`, which replicas must share. The default is a random
    /// key, so a retry with input responses must reach the process that requested them.
    pub fn state_keys(self, keys: impl Into<StateKeys>) -> Self {
        let keys = keys.into();
        self.with_setting(move |settings| settings.state_keys = Some(keys.clone()))
    }

    /// Whether [`state_keys`](Self::state_keys) was called.
    #[doc(hidden)]
    pub fn has_state_keys(&self) -> bool {
        self.settings().state_keys.is_some()
    }

    /// Sets the bus that carries change notifications and task cancellations between replicas. Call
    /// it before serving.
    pub fn bus(self, bus: impl Bus) -> Self {
        let server = self.into_exclusive();
        server.0.publisher.set_bus(Arc::new(bus));
        server
    }

    /// Returns the handle that sends change notifications to clients.
    pub fn publisher(&self) -> Publisher {
        self.0.publisher.clone()
    }

    /// Applies builder methods to a running server, its clones and the servers derived from it, and
    /// notifies clients of changed lists. A request sees either all of the changes or none.
    ///
    /// `build` receives a temporary copy of the server and must return it. The changes made to that
    /// copy are then applied; a clone of the copy is not a handle to the running server.
    ///
    /// ```
    /// let server = mcp_server::Server::new("shop", "1.0");
    /// server.update(|server| server.prompt("greet", "Greets.", async || Ok("Hello")).page_size(50));
    /// ```
    pub fn update(&self, build: impl FnOnce(Self) -> Self) {
        let Ok(()) = self.try_update(|server| Ok::<_, Infallible>(build(server)));
    }

    /// Like [`update`](Self::update), for fallible builder methods. Changes nothing if `build` fails.
    pub fn try_update<E>(&self, build: impl FnOnce(Self) -> Result<Self, E>) -> Result<(), E> {
        let settings = Settings { edit_log: Some(Vec::new()), ..Settings::clone(&self.settings()) };
        let publisher = self.0.publisher.derive_child();
        let original_bus = publisher.bus();
        let config = Node::new_root(Config::new(Arc::new(settings)));
        // No lock is held while `build` runs, so it can call methods of `self`.
        let staged = build(Self::from_parts(config, publisher))?;
        let bus = staged.0.publisher.bus();
        if !Arc::ptr_eq(&bus, &original_bus) {
            self.0.publisher.set_bus(bus);
        }
        self.apply_edits(staged.settings().edit_log.as_deref().unwrap_or_default());
        Ok(())
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        lock(&self.0.config.settings).clone()
    }

    /// Returns a server that can be changed without affecting any other: `self` if it has no clones
    /// and no descendants, and otherwise a new derived server.
    fn into_exclusive(self) -> Self {
        // Every derived server has a derived publisher, so the publisher's descendants cover both.
        if Arc::strong_count(&self.0) == 1 && !self.0.publisher.has_descendants() {
            return self;
        }
        let config =
            self.0.config.derive_child(|config| Config::new(lock(&config.settings).clone()));
        Self::from_parts(config, self.0.publisher.derive_child())
    }

    /// Implements a builder method that changes no list.
    pub(crate) fn with_setting(self, edit: impl Fn(&mut Settings) + Send + Sync + 'static) -> Self {
        self.with_edit(None, edit)
    }

    /// Implements a builder method that changes the list that `change` identifies.
    pub(crate) fn with_list_edit(
        self,
        change: Change,
        edit: impl Fn(&mut Settings) + Send + Sync + 'static,
    ) -> Self {
        self.with_edit(Some(change), edit)
    }

    fn with_edit(
        self,
        change: Option<Change>,
        edit: impl Fn(&mut Settings) + Send + Sync + 'static,
    ) -> Self {
        let apply = Arc::new(move |settings: &mut Settings| {
            edit(settings);
            true
        });
        let server = self.into_exclusive();
        server.apply_edits(&[Edit { apply, change }]);
        server
    }

    /// Implements a `&self` method that edits a list. Returns whether `edit` changed any server.
    pub(crate) fn edit_list(
        &self,
        change: Change,
        edit: impl Fn(&mut Settings) -> bool + Send + Sync + 'static,
    ) -> bool {
        self.apply_edits(&[Edit { apply: Arc::new(edit), change: Some(change) }])
    }

    /// Applies `edits` to this server and its descendants, and publishes each list change once.
    /// Returns whether any settings changed.
    fn apply_edits(&self, edits: &[Edit]) -> bool {
        let (mut has_changed, mut changes) = (false, Vec::new());
        self.0.config.visit_subtree(|config| {
            let mut guard = lock(&config.settings);
            let settings = Arc::make_mut(&mut guard);
            if let Some(edit_log) = &mut settings.edit_log {
                edit_log.extend_from_slice(edits);
            }
            for edit in edits.iter().filter(|edit| (edit.apply)(settings)) {
                has_changed = true;
                if let Some(change) = &edit.change
                    && config.has_served.load(Ordering::Relaxed)
                    && !changes.contains(change)
                {
                    changes.push(change.clone());
                }
            }
        });
        changes.into_iter().for_each(|change| self.0.publisher.publish(change));
        has_changed
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("name", &self.name()).finish_non_exhaustive()
    }
}

/// Allows a function to accept either a server or a handler that wraps one.
impl AsRef<Server> for Server {
    fn as_ref(&self) -> &Server {
        self
    }
}
