//! Serves a [`Handler`] over HTTP, to clients of every protocol version.

mod admission;
mod auth;
mod endpoint;
mod error_response;
mod health;
mod lifecycle;
mod listener;
mod modern;
mod origin;
mod reply;
mod request_body;
mod response_budget;
mod session;
mod signal;
mod transfer_timeout;

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use mcp_core::{BoxFuture, Bus, Handler, MemoryBus, ProtectedResource, TokenVerifier};

pub use auth::AuthFailure;
pub use listener::{HttpListener, serve};
pub use reply::ReplyBody;
pub use session::{EventLog, MemorySessionStore, SessionLimits, SessionStore};

use admission::Load;
use auth::AuthConfig;
use lifecycle::Lifecycle;
use origin::OriginPolicy;

/// A [`Handler`] as an HTTP endpoint: a tower `Service` that mounts in axum, or runs standalone.
///
/// It serves any path on which it is mounted. Clones share runtime state: sessions, the counts of
/// calls and streams, and shutdown. A builder method changes the settings of its return value only.
///
/// ```no_run
/// use mcp_core::{FixedToken, Handler};
/// use mcp_http::HttpService;
///
/// async fn serve_standalone(server: impl Handler, secret: &str) -> std::io::Result<()> {
///     let service = HttpService::new(server).protect(FixedToken::new(secret));
///     service.allow_host("mcp.example.com").serve("0.0.0.0:8000").await
/// }
///
/// fn mount_in_axum(server: impl Handler) -> axum::Router {
///     axum::Router::new().nest_service("/mcp", HttpService::new(server))
/// }
/// ```
#[derive(Clone)]
pub struct HttpService(Arc<Endpoint>);

/// The settings and the state of an [`HttpService`].
#[derive(Clone)]
struct Endpoint {
    handler: Arc<dyn Handler>,
    origin_policy: OriginPolicy,
    auth: AuthConfig,
    allow_unauthenticated: bool,
    legacy_sse: bool,
    readiness_check: Option<Arc<health::ReadinessCheck>>,
    /// Whether the service owns its socket, in which case no router has checked the path.
    standalone: bool,
    max_message_size: usize,
    max_buffered_bytes: Option<usize>,
    transfer_timeout: Duration,
    max_calls: usize,
    max_streams: usize,
    keep_alive: Duration,
    shutdown_timeout: Duration,
    session_limits: SessionLimits,
    store: Arc<dyn SessionStore>,
    has_custom_store: bool,
    bus: Arc<dyn Bus>,
    session_tracker: session::SessionTracker,
    load: Load,
    lifecycle: Lifecycle,
}

impl HttpService {
    /// Serves `handler`. By default, `Host` must be a loopback host and cross-site requests are
    /// rejected.
    pub fn new(handler: impl Handler) -> Self {
        Self(Arc::new(Endpoint {
            handler: Arc::new(handler),
            origin_policy: OriginPolicy::default(),
            auth: AuthConfig::default(),
            allow_unauthenticated: false,
            legacy_sse: false,
            readiness_check: None,
            standalone: false,
            max_message_size: mcp_core::limits::SERVER_MESSAGE_SIZE,
            max_buffered_bytes: None,
            transfer_timeout: Duration::from_secs(30),
            max_calls: 10_000,
            max_streams: 10_000,
            // A quarter of the 60 s idle timeout of nginx and cloud load balancers.
            keep_alive: Duration::from_secs(15),
            // Within the 30 s termination grace period of Kubernetes.
            shutdown_timeout: Duration::from_secs(25),
            session_limits: SessionLimits::default(),
            store: Arc::new(MemorySessionStore::new()),
            has_custom_store: false,
            bus: Arc::new(MemoryBus::new()),
            session_tracker: session::SessionTracker::default(),
            load: Load::default(),
            lifecycle: Lifecycle::default(),
        }))
    }

    /// Also accepts requests for `host`, on any port. `"*"` allows all hosts, which disables DNS
    /// rebinding protection.
    pub fn allow_host(self, host: impl AsRef<str>) -> Self {
        self.configure(|endpoint| endpoint.origin_policy.add_host(host.as_ref()))
    }

    /// Allows CORS requests from `origin`, such as `https://app.example.com`. `"*"` allows all
    /// origins.
    pub fn allow_origin(self, origin: impl AsRef<str>) -> Self {
        self.configure(|endpoint| endpoint.origin_policy.add_origin(origin.as_ref()))
    }

    /// Requires a bearer token that `verifier` accepts. Handlers receive the
    /// [`mcp_core::Identity`].
    #[doc(alias = "require_auth")]
    pub fn protect(self, verifier: impl TokenVerifier) -> Self {
        let resource = verifier.resource();
        let service = self.configure(|endpoint| endpoint.auth.verifier = Some(Arc::new(verifier)));
        resource.into_iter().fold(service, Self::resource)
    }

    /// Publishes protected resource metadata (RFC 9728), for a verifier that provides none, and
    /// allows the resource's host.
    ///
    /// In a router, mount the service at `/.well-known/oauth-protected-resource` too.
    pub fn resource(self, resource: ProtectedResource) -> Self {
        self.configure(|endpoint| {
            if let Some(host) =
                resource.url.parse::<http::Uri>().ok().as_ref().and_then(http::Uri::host)
            {
                endpoint.origin_policy.add_host(host);
            }
            endpoint.auth.resource = Some(resource);
        })
    }

    /// Adds scopes that every request requires. They are advertised in the initial challenge.
    pub fn require_scopes(self, scopes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.configure(|endpoint| endpoint.auth.scopes.extend(scopes.into_iter().map(Into::into)))
    }

    /// Calls `hook` for each request that is rejected because of its token. Such a request reaches
    /// no handler, so middleware does not see it.
    ///
    /// ```
    /// # fn configure(service: mcp_http::HttpService) -> mcp_http::HttpService {
    /// service.on_auth_failure(|failure| eprintln!("{}: {:?}", failure.status, failure.reason))
    /// # }
    /// ```
    pub fn on_auth_failure(self, hook: impl Fn(&AuthFailure<'_>) + Send + Sync + 'static) -> Self {
        self.configure(|endpoint| endpoint.auth.failure_hook = Some(Arc::new(hook)))
    }

    /// Allows [`bind`](Self::bind) to use a non-loopback address without a token verifier.
    pub fn allow_unauthenticated(self) -> Self {
        self.configure(|endpoint| endpoint.allow_unauthenticated = true)
    }

    /// Also serves the HTTP+SSE transport of 2024-11-05, at the same path and, when the service
    /// runs standalone, at `/sse`.
    pub fn legacy_sse(self) -> Self {
        self.configure(|endpoint| endpoint.legacy_sse = true)
    }

    /// Sets the maximum size of a request body. The default is 16 MiB.
    pub fn max_message_size(self, bytes: usize) -> Self {
        self.configure(|endpoint| endpoint.max_message_size = bytes)
    }

    /// Sets the memory budget for large request bodies and large unread responses. The default is
    /// 64 times [`max_message_size`](Self::max_message_size), so 1 GiB, and at least 64 MiB.
    pub fn max_buffered_bytes(self, bytes: usize) -> Self {
        self.configure(|endpoint| endpoint.max_buffered_bytes = Some(bytes))
    }

    /// Sets how long a client can stall while it sends a body or reads a response. Each 4 KiB that
    /// it transfers restores one second, so a slow client times out too. The default is 30 s.
    pub fn transfer_timeout(self, timeout: Duration) -> Self {
        self.configure(|endpoint| endpoint.transfer_timeout = timeout)
    }

    /// Sets the maximum number of concurrent requests; excess requests receive a 503. The default
    /// is 10,000.
    ///
    /// One caller can take three quarters of what other callers leave free, of this limit and of
    /// those on streams and buffered bytes.
    pub fn max_calls(self, count: usize) -> Self {
        self.configure(|endpoint| endpoint.max_calls = count)
    }

    /// Sets the maximum number of concurrent subscriptions and GET streams. The default is 10,000.
    pub fn max_streams(self, count: usize) -> Self {
        self.configure(|endpoint| endpoint.max_streams = count)
    }

    /// Sets how long a response may be idle before an SSE comment is sent to keep it open. The
    /// default is 15 s.
    pub fn keep_alive(self, interval: Duration) -> Self {
        self.configure(|endpoint| endpoint.keep_alive = interval.max(Duration::from_millis(1)))
    }

    /// Sets how long [`shutdown`](Self::shutdown) waits for in-flight calls and tasks. The default
    /// is 25 s.
    pub fn shutdown_timeout(self, timeout: Duration) -> Self {
        self.configure(|endpoint| endpoint.shutdown_timeout = timeout)
    }

    /// Sets the maximum number of legacy sessions and their idle timeout.
    ///
    /// The returned service has its own sessions, so that `limits` cannot expire those of other
    /// clones. Services that use one [`session_store`](Self::session_store) must have equal limits.
    pub fn session_limits(self, limits: SessionLimits) -> Self {
        self.configure(|endpoint| {
            (endpoint.session_limits, endpoint.session_tracker) = (limits, Default::default());
            if !endpoint.has_custom_store {
                endpoint.store = Arc::new(MemorySessionStore::new());
            }
        })
    }

    /// Keeps legacy sessions in a `store` that replicas share, and sends messages between replicas
    /// over `bus`.
    pub fn session_store(self, store: impl SessionStore, bus: impl Bus) -> Self {
        self.configure(|endpoint| {
            (endpoint.store, endpoint.bus) = (Arc::new(store), Arc::new(bus));
            (endpoint.has_custom_store, endpoint.session_tracker) = (true, Default::default());
        })
    }

    /// Shuts down gracefully. Closes subscriptions and GET streams, which would otherwise keep the
    /// server running indefinitely, and waits for in-flight calls and tasks. Those that exceed the
    /// shutdown timeout are cancelled.
    ///
    /// In axum, await this at the end of the future given to `with_graceful_shutdown`.
    pub async fn shutdown(&self) {
        self.0.shut_down(async {}).await;
    }

    /// Applies `update` copy-on-write, so that other clones keep their settings.
    fn configure(mut self, update: impl FnOnce(&mut Endpoint)) -> Self {
        update(Arc::make_mut(&mut self.0));
        self
    }
}

impl<B> tower_service::Service<http::Request<B>> for HttpService
where
    B: http_body::Body<Data = Bytes> + Send + 'static,
{
    type Response = http::Response<ReplyBody>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    /// Always ready: under overload, requests are rejected with a 503 rather than queued.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let endpoint = self.0.clone();
        Box::pin(async move { Ok(endpoint.respond(request).await) })
    }
}

impl fmt::Debug for HttpService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpService")
            .field("origin_policy", &self.0.origin_policy)
            .field("requires_auth", &self.0.auth.verifier.is_some())
            .finish_non_exhaustive()
    }
}
