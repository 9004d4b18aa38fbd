use std::collections::BTreeMap;
use std::error::Error;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use mcp_client::{Client, ClientBuilder, InputHandler};
use mcp_core::{BoxFuture, Identity};

use super::Host;
use super::catalog::Catalog;
use super::instance::Instance;
use super::owner::{Owner, OwnerKey};
use crate::{Approvals, Config, ConfigLoader, Endpoint, HostError, Isolation, ServerConfig};

/// Long enough for `npx` or `uvx` to download a server that is not cached.
const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(60);
/// Equal to the default idle timeout of a legacy HTTP session.
const DEFAULT_USER_IDLE_TIMEOUT: Duration = Duration::from_hours(1);
const DEFAULT_MAX_PROCESSES: usize = 32;
/// A session costs far less than a process.
const DEFAULT_MAX_SESSIONS: usize = 1024;

/// The options of a [`Host`]. They apply to every server, including those of a reloaded config.
#[derive(Clone)]
#[must_use]
pub struct HostBuilder {
    client: ClientBuilder,
    input: Option<Arc<InputHandlerFactory>>,
    pub(super) headers: Vec<(String, String)>,
    pub(super) start_timeout: Duration,
    call_timeout: Option<Duration>,
    pub(super) lazy: bool,
    pub(super) unprefixed: bool,
    pub(super) approvals: Approvals,
    pub(super) pin_tools: bool,
    max_instances: Option<usize>,
    pub(super) user_idle_timeout: Duration,
    pub(super) user_variables: Option<Arc<VariableLoader>>,
    #[cfg(feature = "oauth")]
    user_oauth: Option<Arc<OAuthFactory>>,
    catalog_directory: Option<PathBuf>,
    pub(crate) has_single_caller: bool,
    pub(crate) gateway: Option<GatewayOptions>,
}

/// The settings of a host that a gateway serves.
#[derive(Clone)]
#[cfg_attr(not(all(feature = "gateway", feature = "http")), allow(dead_code))]
pub(crate) struct GatewayOptions {
    /// Creates the handler for the requests of an instance that belong to no call.
    pub create_input_handler: Arc<dyn Fn(Weak<Instance>) -> InputHandler + Send + Sync>,
    /// The `Via` header by which the gateway recognizes its own requests.
    pub via: String,
}

type InputHandlerFactory = dyn Fn(&str) -> InputHandler + Send + Sync;
type BoxError = Box<dyn Error + Send + Sync>;
type VariablesFuture = BoxFuture<'static, Result<BTreeMap<String, String>, BoxError>>;
type VariableLoader = dyn Fn(Arc<Identity>, String) -> VariablesFuture + Send + Sync;
#[cfg(feature = "oauth")]
type OAuthFactory = dyn Fn(&Identity) -> mcp_oauth::OAuth + Send + Sync;

impl HostBuilder {
    pub(super) fn new() -> Self {
        Self {
            client: Client::builder(),
            input: None,
            headers: Vec::new(),
            start_timeout: DEFAULT_START_TIMEOUT,
            call_timeout: None,
            lazy: false,
            unprefixed: false,
            approvals: Approvals::default(),
            pin_tools: false,
            max_instances: None,
            user_idle_timeout: DEFAULT_USER_IDLE_TIMEOUT,
            user_variables: None,
            #[cfg(feature = "oauth")]
            user_oauth: None,
            catalog_directory: None,
            has_single_caller: false,
            gateway: None,
        }
    }

    /// Sets the handler for every server's elicitation, sampling and roots requests.
    pub fn input(self, handler: InputHandler) -> Self {
        self.input_for(move |_| handler.clone())
    }

    /// Like [`input`](Self::input), but creates a handler from each server's name, so that it can
    /// show the user which server sent a request.
    pub fn input_for(
        mut self,
        handler: impl Fn(&str) -> InputHandler + Send + Sync + 'static,
    ) -> Self {
        self.input = Some(Arc::new(handler));
        self
    }

    /// Configures any other setting of the servers' clients.
    pub fn client(mut self, change: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Self {
        self.client = change(self.client);
        self
    }

    /// Sends a header to every remote server whose entry has no header of the same name.
    ///
    /// A credential, such as `Authorization`, `Cookie` or `X-Api-Key`, goes to one URL only. If the
    /// config has several, the entries that would receive it are invalid; use
    /// [`ServerConfig::header`].
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push((name.to_ascii_lowercase(), value.into()));
        self
    }

    /// Sets the timeout for connecting and listing tools, for entries without their own. The
    /// default is 60 s.
    pub fn start_timeout(mut self, timeout: Duration) -> Self {
        self.start_timeout = timeout;
        self
    }

    /// Sets the idle timeout of a request (the maximum time without a response or progress), for
    /// entries without their own.
    pub fn call_timeout(mut self, timeout: Duration) -> Self {
        self.call_timeout = Some(timeout);
        self
    }

    /// Starts every server, including required ones, only on first use.
    pub fn lazy(mut self, lazy: bool) -> Self {
        self.lazy = lazy;
        self
    }

    /// Sets the directory in which the lists of all lazy servers are saved, so that a later run can
    /// expose them without starting the servers.
    ///
    /// By default only the entries of a config file with `"lazy": true` are saved, in
    /// `mcp-stack/catalog` of the user's application settings directory.
    pub fn catalog_directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.catalog_directory = Some(directory.into());
        self
    }

    /// Sets the maximum number of instances of one server, for entries without their own
    /// `max_instances`. The default is 32 for a command and 1,024 for any other server.
    pub fn max_instances(mut self, limit: usize) -> Self {
        self.max_instances = Some(limit.max(1));
        self
    }

    /// Another name for [`max_instances`](Self::max_instances).
    pub fn connections_per_server(self, limit: usize) -> Self {
        self.max_instances(limit)
    }

    /// Sets the time without activity after which a user's instances stop. The default is 1 hour.
    pub fn user_idle_timeout(mut self, timeout: Duration) -> Self {
        self.user_idle_timeout = timeout;
        self
    }

    /// Sets the source of each user's values for the `${NAME}` placeholders of an entry. `load`
    /// receives the user and the server's name each time that user's instance is created. Its
    /// values take precedence over the environment.
    ///
    /// ```
    /// let builder = mcp_host::Host::builder().user_variables(async |user, _server| {
    ///     Ok::<_, std::io::Error>([("WORKSPACE", format!("/srv/{}", user.subject))])
    /// });
    /// ```
    pub fn user_variables<F, Variables, Name, Value, E>(
        mut self,
        load: impl Fn(Arc<Identity>, String) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Variables, E>> + Send + 'static,
        Variables: IntoIterator<Item = (Name, Value)>,
        Name: Into<String>,
        Value: Into<String>,
        E: Into<BoxError>,
    {
        self.user_variables = Some(Arc::new(move |identity, server| {
            let convert = |(name, value): (Name, Value)| (name.into(), value.into());
            let variables = load(identity, server).map_err(|error| error.into());
            variables.map_ok(move |all| all.into_iter().map(convert).collect()).boxed()
        }));
        self
    }

    /// Sets the source of each user's OAuth logins. An entry's own OAuth settings apply to the
    /// result.
    ///
    /// By default [`Host::for_user`] uses `OAuth::stored().user(id)`, where `id` is the subject, or
    /// the [principal key](Identity::principal_key) of an identity with an issuer. A gateway's
    /// callers by default use the host's logins.
    ///
    /// ```
    /// let logins = mcp_oauth::OAuth::stored();
    /// let builder = mcp_host::Host::builder().user_oauth(move |user| logins.user(&user.subject));
    /// ```
    #[cfg(feature = "oauth")]
    pub fn user_oauth(
        mut self,
        select: impl Fn(&Identity) -> mcp_oauth::OAuth + Send + Sync + 'static,
    ) -> Self {
        self.user_oauth = Some(Arc::new(select));
        self
    }

    /// Omits the server prefix from tool and prompt names while the config has exactly one server.
    pub fn unprefixed(mut self) -> Self {
        self.unprefixed = true;
        self
    }

    /// Sets the store for approvals and pins. The default is in memory.
    pub fn approvals(mut self, approvals: Approvals) -> Self {
        self.approvals = approvals;
        self
    }

    /// Pins each server's tool definitions and instructions on first connection. A tool that is
    /// later changed or added is [hidden until approved](Host::held_tools), and so are
    /// [instructions](Host::held_instructions).
    pub fn pin_tools(mut self) -> Self {
        self.pin_tools = true;
        self
    }

    /// Starts the servers concurrently and returns immediately. Tools appear as their servers
    /// become ready.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn start(self, config: impl Into<Config>) -> Host {
        Host::launch(self, config.into())
    }

    /// Starts the servers and waits until each is ready, has failed or has timed out. If a required
    /// server is not ready, shuts the others down and returns its error.
    pub async fn connect(self, config: impl Into<Config>) -> Result<Host, HostError> {
        let host = self.start(config);
        match host.ready().await {
            Ok(()) => Ok(host),
            Err(error) => {
                host.shutdown().await;
                Err(error)
            }
        }
    }

    pub(super) fn start_timeout_for(&self, server: &ServerConfig) -> Duration {
        server.start_timeout.unwrap_or(self.start_timeout)
    }

    pub(super) fn is_lazy(&self, server: &ServerConfig) -> bool {
        self.lazy || server.lazy
    }

    pub(super) fn get_max_instances(&self, server: &ServerConfig) -> usize {
        server.max_instances.or(self.max_instances).unwrap_or(match server.endpoint() {
            Endpoint::Url(_) | Endpoint::Custom(_) => DEFAULT_MAX_SESSIONS,
            Endpoint::Command(_) | Endpoint::Invalid(_) => DEFAULT_MAX_PROCESSES,
        })
    }

    /// Whether `server` is invalid only for lack of a variable that a user may have.
    pub(super) fn needs_user_variables(&self, server: &ServerConfig) -> bool {
        self.user_variables.is_some()
            && server.isolation != Isolation::Shared
            && server.error().is_some_and(|error| error.missing_variable().is_some())
    }

    /// Whether the instance of `owner` may connect with other credentials than the host's own.
    pub(super) fn has_user_credentials(&self, server: &ServerConfig, owner: &Owner) -> bool {
        #[cfg(feature = "oauth")]
        let has_logins = self.user_oauth.is_some() || self.gateway.is_none();
        #[cfg(not(feature = "oauth"))]
        let has_logins = false;
        let uses_oauth = matches!(server.endpoint(), Endpoint::Url(remote)
            if remote.oauth.is_some() && !remote.headers.contains_key("authorization"));
        owner.identity.is_some() && (self.user_variables.is_some() || (has_logins && uses_oauth))
    }

    /// Returns the OAuth logins of `owner`.
    #[cfg(feature = "oauth")]
    pub(super) fn select_oauth(&self, owner: &Owner) -> mcp_oauth::OAuth {
        let stored = mcp_oauth::OAuth::stored;
        match (&owner.identity, &self.user_oauth) {
            (Some(identity), Some(select)) => select(identity),
            (Some(identity), None) if self.gateway.is_none() => match identity.issuer {
                Some(_) => stored().user(identity.principal_key()),
                None => stored().user(&identity.subject),
            },
            _ => stored(),
        }
    }

    /// Returns the catalog of `owner` for `server`, if its lists are saved.
    pub(super) fn get_catalog(&self, server: &ServerConfig, owner: &OwnerKey) -> Option<Catalog> {
        let directory = match &self.catalog_directory {
            Some(directory) if self.is_lazy(server) => directory.clone(),
            None if server.lazy && server.file().is_some() => {
                ConfigLoader::new().settings_dir()?.join("mcp-stack").join("catalog")
            }
            _ => return None,
        };
        Catalog::new(&directory, server, owner, &self.headers)
    }

    pub(super) fn create_client_builder(&self, server: &ServerConfig) -> ClientBuilder {
        let client =
            self.client.clone().name(server.name()).connect_timeout(self.start_timeout_for(server));
        let client =
            self.input.iter().fold(client, |client, handler| client.input(handler(server.name())));
        match server.call_timeout.or(self.call_timeout) {
            Some(timeout) => client.timeout(timeout),
            None => client,
        }
    }
}

impl fmt::Debug for HostBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostBuilder")
            .field("start_timeout", &self.start_timeout)
            .field("lazy", &self.lazy)
            .field("pin_tools", &self.pin_tools)
            .finish_non_exhaustive()
    }
}
