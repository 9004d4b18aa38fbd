//! Serves a host as a single MCP server.

mod access;
mod budget;
mod errors;
mod forwarded_meta;
mod inbox;
mod limits;
mod notifications;
mod proxy;
mod roots;
mod schema;
mod source;
mod subscriptions;
mod suspended;
mod tasks;

use std::fmt;
use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, stream};
use mcp_core::__private::RequestMeta;
use mcp_core::names::method;
use mcp_core::types::{ClientCapabilities, SubscriptionFilter};
use mcp_core::{
    BoxFuture, Caller, Exchange, Handler, OneWayMessage, Request, Response, RpcError, Session,
};
use mcp_server::Server;

use self::access::AccessInstaller;
pub use self::access::CallTarget;
use self::roots::RootsRelay;
pub(crate) use self::roots::RootsState;
use self::source::HostSource;
use crate::host::{GatewayOptions, Owner, OwnerKey};
use crate::{Config, Host, HostBuilder};

/// The server rejects a `subscriptions/listen` request with more URIs.
const MAX_SUBSCRIBED_URIS: usize = 1024;

/// Aggregates all of a [`Host`]'s servers into one, for legacy and modern clients. Any transport
/// can serve it.
///
/// Arguments and results are forwarded without decoding; a caller's token and headers are not
/// forwarded. Each principal has its own instance of each server, unless the entry's
/// [`Isolation`](crate::Isolation) overrides this, so no caller gets another's state, input requests
/// or notifications.
///
/// ```no_run
/// use mcp_host::{Config, Host};
///
/// # async fn demo() -> Result<(), Box<dyn std::error::Error>> {
/// let gateway = Host::builder().gateway(Config::from_file(".mcp.json")?);
/// mcp_stdio::serve(gateway.clone()).await?;
/// gateway.host().shutdown().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Gateway {
    server: Server,
    source: HostSource,
    roots: Arc<RootsRelay>,
    /// The `Via` header of this gateway's upstream requests.
    via: Arc<str>,
    budget: Option<budget::Budget>,
    access: Arc<AccessInstaller>,
}

impl HostBuilder {
    /// Declares that a gateway will have only one client, as on stdio. Its servers then receive
    /// exactly that client's capabilities. Otherwise the gateway always declares elicitation and
    /// sampling, which a later client may support.
    pub fn single_caller(mut self) -> Self {
        self.has_single_caller = true;
        self
    }

    /// Starts the servers and immediately returns a gateway to them. Input requests are forwarded
    /// to the gateway's callers, so an [`input`](Self::input) handler is not used.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn gateway(mut self, config: impl Into<Config>) -> Gateway {
        let roots = Arc::new(RootsRelay::default());
        let (relay, via) = (roots.clone(), format!("1.1 mcp-gateway-{:016x}", fastrand::u64(..)));
        self.gateway = Some(GatewayOptions {
            create_input_handler: Arc::new(move |instance| relay.create_input_handler(instance)),
            via: via.clone(),
        });
        let host = self.start(Config::new());
        let server = Server::new("mcp-gateway", env!("CARGO_PKG_VERSION"))
            .input_timeout(suspended::INPUT_TIMEOUT);
        tokio::spawn(notifications::publish_list_changes(host.scoped_events(), server.publisher()));
        host.load_initial_config(&config.into());

        let source = HostSource {
            host,
            proxy: Arc::default(),
            subscriptions: Arc::default(),
            publisher: server.publisher(),
        };
        Gateway {
            server,
            source: source.clone(),
            roots,
            via: via.into(),
            budget: None,
            access: Arc::default(),
        }
        .server(|server| source.install(server))
    }
}

impl Gateway {
    /// The underlying host, for statuses, reloading and shutdown. The status of a server is that of
    /// its healthiest instance.
    pub fn host(&self) -> &Host {
        &self.source.host
    }

    /// Configures the server that callers connect to: its name, limits, stores, bus, or additional
    /// tools.
    #[must_use]
    pub fn server(mut self, change: impl FnOnce(Server) -> Server) -> Self {
        self.access.record_derivation(&self.server);
        self.server = change(self.server);
        self.source.proxy.limits.raise_limit(self.server.request_limit());
        self
    }

    /// Handles `request` after the caller's servers have started.
    fn call_when_ready(&self, request: Request, caller: Caller) -> Exchange {
        let mut via = caller.http.iter().flat_map(|http| http.headers.get_all("via"));
        if via.any(|value| value.to_str().is_ok_and(|value| value.contains(&*self.via))) {
            let message = "The gateway's config has an entry with the gateway's own URL; remove it";
            return Exchange::ready(Response::new(
                request.id,
                Err(RpcError::invalid_request(message)),
            ));
        }
        let host = self.host().for_caller(&caller, read_capabilities(&request, &caller));
        let server = self.server.clone();
        let response = async move {
            match &*request.method {
                method::LIST_TOOLS => host.prepare_tool_list().await,
                method::INITIALIZE => {
                    let mut guard = HandshakeGuard(Some(&host));
                    host.prepare_handshake().await;
                    guard.0.take();
                }
                _ => host.prepare_handshake().await,
            }
            server.call(request, caller)
        };
        Exchange::new(response.flatten_stream())
    }

    /// Handles `subscriptions/listen`, and keeps the relays of its resources until it ends.
    fn listen(&self, request: Request, caller: Caller) -> Exchange {
        let filter = request.params.get::<SubscriptionFilter>("notifications");
        let uris = filter.and_then(|filter| filter.resource_subscriptions).unwrap_or_default();
        let relays: Vec<_> = (uris.into_iter().take(MAX_SUBSCRIBED_URIS))
            .map(|uri| self.source.subscriptions.get_relay(self.host(), &caller, uri))
            .collect();
        Exchange::new(self.server.call(request, caller).inspect(move |_| _ = relays.len()))
    }

    /// Notifies the legacy instances of `owner` that its roots changed.
    fn notify_roots_changed(&self, owner: &OwnerKey) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        for client in self.host().list_clients_with_roots(owner) {
            runtime.spawn(async move { client.roots_changed().await });
        }
    }
}

/// Stops a session's instances if its client disconnects during `initialize`. That session is never
/// created, so no transport reports its end.
struct HandshakeGuard<'a>(Option<&'a Host>);

impl Drop for HandshakeGuard<'_> {
    fn drop(&mut self) {
        self.0.into_iter().for_each(Host::stop_unused_session_instances);
    }
}

/// Returns the capabilities that `request` declares, or else those of its session.
fn read_capabilities(request: &Request, caller: &Caller) -> ClientCapabilities {
    let declared = match &*request.method {
        method::INITIALIZE => request.params.get("capabilities"),
        _ => (request.params.get::<RequestMeta<'_>>("_meta"))
            .and_then(|meta| meta.capabilities?.decode().ok()),
    };
    let from_session = || Some(caller.session.as_ref()?.read(|state| state.capabilities.clone()));
    declared.or_else(from_session).unwrap_or_default()
}

impl Handler for Gateway {
    fn call(&self, request: Request, caller: Caller) -> Exchange {
        self.access.install_if_needed(&self.server, self.host());
        if let Some(budget) = &self.budget {
            return self.call_with_budget(budget, request, caller);
        }
        match &*request.method {
            method::INITIALIZE | method::DISCOVER | method::LIST_TOOLS => {
                self.call_when_ready(request, caller)
            }
            method::LISTEN => self.listen(request, caller),
            method::UNSUBSCRIBE => {
                if let Some((session, uri)) =
                    caller.session.as_ref().zip(request.params.get::<String>("uri"))
                {
                    self.source.subscriptions.unsubscribe(session.id(), &uri);
                }
                self.server.call(request, caller)
            }
            _ => self.server.call(request, caller),
        }
    }

    fn receive(&self, message: OneWayMessage, caller: Caller) {
        let message = match (message, &caller.session) {
            (OneWayMessage::Response(response), Some(session)) => {
                self.roots.deliver_response(session.id(), response).map(OneWayMessage::Response)
            }
            (OneWayMessage::Notification(notification), Some(session))
                if matches!(&*notification.method, method::INITIALIZED | method::ROOTS_CHANGED)
                    && roots::has_roots(session) =>
            {
                self.roots.notify_sessions_changed();
                self.notify_roots_changed(&Owner::from_caller(&caller).key);
                Some(OneWayMessage::Notification(notification))
            }
            (message, _) => Some(message),
        };
        if let Some(message) = message {
            self.server.receive(message, caller);
        }
    }

    fn unsolicited(&self, caller: Caller) -> Exchange {
        let roots_requests = self.roots.open_stream(&caller);
        Exchange::new(stream::select(self.server.unsolicited(caller), roots_requests))
    }

    fn on_session_end(&self, session: &Session) {
        self.server.on_session_end(session);
        self.source.subscriptions.remove_session(session.id());
        self.host().end_session(session.id());
        if let Some(owner) = self.roots.remove_session(session.id()) {
            self.notify_roots_changed(&owner);
        }
    }

    fn wait_until_idle(&self) -> BoxFuture<'_, ()> {
        self.server.wait_until_idle()
    }

    fn validates_routing_headers(&self) -> bool {
        self.server.validates_routing_headers()
    }
}

/// The inner server, whose settings are the gateway's. Serve the gateway, not the inner server.
impl AsRef<Server> for Gateway {
    fn as_ref(&self) -> &Server {
        &self.server
    }
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gateway").field(self.host()).finish()
    }
}
