//! Client configuration.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use mcp_core::__private::negotiation::VersionPolicy;
use mcp_core::names::extension;
use mcp_core::types::{ClientCapabilities, Implementation, LogLevel, LogMessage};
use mcp_core::{Connect, Era, Json, Middleware, Object, Version, limits};

use crate::client_state::ClientState;
use crate::{Client, ClientError, InputHandler, Result, SavedSession};

/// Configures a [`Client`]. All settings have safe defaults.
///
/// ```
/// use std::time::Duration;
///
/// use mcp_client::{Client, ClientError};
///
/// async fn connect(server: impl mcp_core::Connect) -> Result<Client, ClientError> {
///     Client::builder()
///         .name("docs")
///         .timeout(Duration::from_secs(10))
///         .on_log(|log| eprintln!("{}: {}", log.level, log.data))
///         .connect(server)
///         .await
/// }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct ClientBuilder(Settings);

pub(crate) type Callback<T> = Option<Arc<dyn Fn(T) + Send + Sync>>;
type UpdateFn<T> = Arc<dyn Fn(&mut T) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Settings {
    pub name: Option<String>,
    pub info: Implementation,
    pub policy: VersionPolicy,
    pub connect_timeout: Duration,
    pub timeout: Duration,
    pub max_timeout: Option<Duration>,
    pub input_timeout: Duration,
    pub task_timeout: Duration,
    pub retries: u32,
    pub retry_unhinted: bool,
    pub max_rounds: u32,
    pub max_message_size: usize,
    pub cache: bool,
    #[cfg(feature = "validate")]
    pub validate_output: bool,
    pub input: InputHandler,
    pub capabilities: Vec<UpdateFn<ClientCapabilities>>,
    pub meta: Object,
    pub layers: Vec<Arc<dyn Middleware<ClientError>>>,
    pub trace_context: Option<UpdateFn<Object>>,
    pub log_level: Option<LogLevel>,
    pub on_log: Callback<LogMessage>,
    pub on_error: Callback<ClientError>,
    pub on_session: Callback<SavedSession>,
    pub on_session_expired: Callback<SavedSession>,
    pub resume: Option<SavedSession>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: None,
            info: Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION")),
            policy: VersionPolicy::Auto,
            connect_timeout: Duration::from_secs(60),
            timeout: Duration::from_secs(60),
            max_timeout: None,
            input_timeout: Duration::from_mins(30),
            task_timeout: Duration::from_hours(1),
            retries: 2,
            retry_unhinted: false,
            max_rounds: 10,
            max_message_size: limits::MAX_CLIENT_MESSAGE_SIZE,
            cache: true,
            #[cfg(feature = "validate")]
            validate_output: true,
            input: InputHandler::new(),
            capabilities: Vec::new(),
            meta: Object::new(),
            layers: Vec::new(),
            trace_context: None,
            log_level: None,
            on_log: None,
            on_error: None,
            on_session: None,
            on_session_expired: None,
            resume: None,
        }
    }
}

impl Settings {
    #[inline]
    pub fn max_timeout(&self) -> Duration {
        self.max_timeout.unwrap_or(self.timeout.max(Duration::from_mins(10)))
    }

    /// Returns the capabilities that the client declares for `version` with the handler `input`.
    pub fn capabilities(&self, version: Version, input: &InputHandler) -> ClientCapabilities {
        let mut capabilities = input.capabilities(version);
        if version.is_modern() {
            capabilities.set_extension(extension::TASKS, Json::default());
        }
        self.capabilities.iter().for_each(|update| update(&mut capabilities));
        capabilities
    }
}

impl ClientBuilder {
    /// Connects and negotiates a protocol version. The client retains `server` for reconnects.
    pub async fn connect(self, server: impl Connect) -> Result<Client> {
        Client::open(ClientState::new(self.0, Box::new(server))).await
    }

    /// Sets the server name used in errors and spans. The default is the server's command, or its
    /// URL without the query.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.0.name = Some(name.into());
        self
    }

    /// Sets the client name and version sent to the server.
    pub fn info(mut self, info: Implementation) -> Self {
        self.0.info = info;
        self
    }

    /// Restricts negotiation to the protocol versions of `era`.
    pub fn era(mut self, era: Era) -> Self {
        self.0.policy = VersionPolicy::Era(era);
        self
    }

    /// Restricts negotiation to `version`.
    pub fn version(mut self, version: Version) -> Self {
        self.0.policy = VersionPolicy::Version(version);
        self
    }

    /// Sets whether `server/discover` is sent first. If `probe` is false, the first message is
    /// `initialize` and a legacy version is used. A pinned era or version takes precedence.
    pub fn probe(mut self, probe: bool) -> Self {
        if !probe && self.0.policy == VersionPolicy::Auto {
            self.0.policy = VersionPolicy::Era(Era::Legacy);
        }
        self
    }

    /// Sets the timeout for server startup and version negotiation. It applies again if
    /// negotiation restarts the server, which happens at most once. The default is 60 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.0.connect_timeout = timeout;
        self
    }

    /// Sets the idle timeout: the maximum time a request waits for a response or a progress
    /// notification. The default is 60 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout = timeout;
        self
    }

    /// Sets the total timeout of a request, regardless of progress. The default is 10 minutes, or
    /// [`timeout`](Self::timeout) if that is longer.
    pub fn max_timeout(mut self, timeout: Duration) -> Self {
        self.0.max_timeout = Some(timeout);
        self
    }

    /// Sets the timeout for a user or a model to respond to an input request. That time does not
    /// count against other timeouts. The default is 30 minutes.
    pub fn input_timeout(mut self, timeout: Duration) -> Self {
        self.0.input_timeout = timeout;
        self
    }

    /// Sets the timeout for a task to complete. The default is 1 hour.
    pub fn task_timeout(mut self, timeout: Duration) -> Self {
        self.0.task_timeout = timeout;
        self
    }

    /// Sets the maximum number of retries after a transient failure. The default is 2.
    ///
    /// A request that may have run is retried only if its method is read-only, or its tool is
    /// read-only or idempotent.
    pub fn retries(mut self, count: u32) -> Self {
        self.0.retries = count;
        self
    }

    /// Sets whether a call that may have run is also retried when its tool has no `idempotentHint`.
    /// A side effect can then occur twice.
    #[doc(alias = "retry_without_idempotent_hint")]
    pub fn retry_unhinted(mut self, retry: bool) -> Self {
        self.0.retry_unhinted = retry;
        self
    }

    /// Sets the maximum number of input rounds for one request. The default is 10.
    pub fn max_rounds(mut self, count: u32) -> Self {
        self.0.max_rounds = count;
        self
    }

    /// Sets the maximum size of an incoming message, in bytes. The default is 64 MiB.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.0.max_message_size = bytes;
        self
    }

    /// Sets whether lists and resources are cached for the server's `ttlMs`. The default is true.
    pub fn cache(mut self, cache: bool) -> Self {
        self.0.cache = cache;
        self
    }

    /// Sets whether a listed tool's structured content is validated against its output schema. The
    /// default is true.
    #[cfg(feature = "validate")]
    pub fn validate_output(mut self, validate: bool) -> Self {
        self.0.validate_output = validate;
        self
    }

    /// Sets the handler for elicitation, sampling and roots requests, and declares the matching
    /// capabilities.
    pub fn input(mut self, handler: InputHandler) -> Self {
        self.0.input = handler;
        self
    }

    /// Modifies the declared capabilities, for example to add an extension.
    pub fn capabilities(
        mut self,
        update: impl Fn(&mut ClientCapabilities) + Send + Sync + 'static,
    ) -> Self {
        self.0.capabilities.push(Arc::new(update));
        self
    }

    /// Adds a field to every request's `_meta`.
    pub fn meta(mut self, key: impl Into<String>, value: impl Into<Json>) -> Self {
        self.0.meta.insert(key, value.into());
        self
    }

    /// Adds middleware around each request after the handshake. The first layer added is the
    /// outermost.
    ///
    /// An awaited call is one invocation, with its retries, input rounds and task. Each round of
    /// [`Call::step`](crate::Call::step) is one invocation, and the rounds share a `call_id`.
    /// Requests that a call needs, such as `tasks/get`, are invocations inside it. To reject a
    /// request, convert an [`RpcError`](mcp_core::RpcError) with `into`.
    ///
    /// ```
    /// use mcp_client::{Client, ClientError};
    /// use mcp_core::{Invocation, Next};
    ///
    /// let builder = Client::builder().layer(async |call: Invocation, next: Next<ClientError>| {
    ///     let outcome = next.run(call.clone()).await;
    ///     eprintln!("{} took {:?}", call.method(), call.elapsed());
    ///     outcome
    /// });
    /// ```
    #[doc(alias = "middleware")]
    pub fn layer(mut self, middleware: impl Middleware<ClientError>) -> Self {
        self.0.layers.push(Arc::new(middleware));
        self
    }

    /// Adds `traceparent`, `tracestate` and `baggage` to each request's `_meta`. `get_context` runs
    /// inside the request's span, and may return the map that an OpenTelemetry propagator fills.
    pub fn trace_context<M>(mut self, get_context: impl Fn() -> M + Send + Sync + 'static) -> Self
    where
        M: IntoIterator<Item = (String, String)>,
    {
        self.0.trace_context = Some(Arc::new(move |meta| {
            for (key, value) in get_context().into_iter().filter(|(_, value)| !value.is_empty()) {
                meta.insert(key, value.into());
            }
        }));
        self
    }

    /// Requests log messages of `level` and above from the server.
    pub fn log_level(mut self, level: LogLevel) -> Self {
        self.0.log_level = Some(level);
        self
    }

    /// Sets the callback for log messages that are not routed to a call's own callback. The minimum
    /// level is `info` unless [`log_level`](Self::log_level) is set. `callback` must not block.
    pub fn on_log(mut self, callback: impl Fn(LogMessage) + Send + Sync + 'static) -> Self {
        self.0.log_level.get_or_insert_default();
        self.0.on_log = Some(Arc::new(callback));
        self
    }

    /// Sets the callback for non-fatal errors, such as an invalid tool omitted from a list. By
    /// default they are logged as `tracing` warnings.
    pub fn on_error(mut self, callback: impl Fn(ClientError) + Send + Sync + 'static) -> Self {
        self.0.on_error = Some(Arc::new(callback));
        self
    }

    /// Sets the callback for each new legacy HTTP session, which can be stored for
    /// [`resume`](Self::resume).
    pub fn on_session(mut self, callback: impl Fn(SavedSession) + Send + Sync + 'static) -> Self {
        self.0.on_session = Some(Arc::new(callback));
        self
    }

    /// Sets the callback for each session that expires on the server. The client starts a new
    /// session automatically.
    pub fn on_session_expired(
        mut self,
        callback: impl Fn(SavedSession) + Send + Sync + 'static,
    ) -> Self {
        self.0.on_session_expired = Some(Arc::new(callback));
        self
    }

    /// Resumes a saved session without a handshake. If `session` has expired or belongs to another
    /// server, a new session is started.
    pub fn resume(mut self, session: impl Into<Option<SavedSession>>) -> Self {
        self.0.resume = session.into();
        self
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { name, policy, timeout, .. } = &self.0;
        f.debug_struct("ClientBuilder")
            .field("name", name)
            .field("policy", policy)
            .field("timeout", timeout)
            .finish_non_exhaustive()
    }
}
