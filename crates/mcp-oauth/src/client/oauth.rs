use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use mcp_core::http_client::HttpClient;
use url::{Position, Url};

use super::error::{BoxError, Result, fail};
use super::flow::{
    Callback, DeviceCode, Flow, IdentityProvider, NonInteractiveGrant, open_system_browser,
};
use super::jwt::SigningKey;
use super::session::{LogoutOutcome, Session};
use super::settings::Settings;
use super::store::StoreKey;
use super::validate::parse_url;
use mcp_core::__private::lock;

/// An OAuth 2.1 client that obtains, stores and refreshes access tokens for MCP servers.
///
/// Select a flow with a constructor, and pass the value to a transport:
///
/// ```no_run
/// use mcp_http::Http;
/// use mcp_oauth::OAuth;
///
/// let server = Http::new("https://mcp.example.com/mcp").auth(OAuth::browser());
/// ```
///
/// No login starts until a server responds with 401. One value can be used for many servers, and
/// sends each only its own token. Clones share their logins. A builder method changes the settings
/// of the returned value only, never those of other clones.
#[derive(Clone)]
#[must_use]
pub struct OAuth {
    shared: Arc<Shared>,
    user: Option<Arc<str>>,
    /// The sessions that this value has used, keyed by the unnormalized server URL.
    pub(crate) sessions: Arc<Mutex<Sessions>>,
}

type Sessions = Vec<(http::Uri, Arc<Session>)>;

/// State shared by all values derived with [`OAuth::user`].
pub(crate) struct Shared {
    pub(crate) settings: Settings,
    /// The issuer to which the configured client is bound.
    pub(crate) issuer: OnceLock<String>,
    /// Active sessions, so that two values for the same user see each other's logins and logouts
    /// immediately.
    active_sessions: Mutex<HashMap<StoreKey, Weak<Session>>>,
    default_http: OnceLock<Arc<dyn HttpClient>>,
}

/// Flows.
impl OAuth {
    /// Authorization code flow: opens the user's browser and receives the response on a loopback
    /// port. If stderr is a terminal, the authorization URL is also printed there.
    pub fn browser() -> Self {
        Self::browser_with(open_system_browser)
    }

    /// Like [`browser`](Self::browser), but calls `open` with the authorization URL.
    pub fn browser_with<F>(open: impl Fn(Url) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        Self::new(Flow::Browser(Callback::new(open)))
    }

    /// Device authorization grant (RFC 8628): `show` displays a code that the user enters on
    /// another device.
    ///
    /// ```
    /// let oauth = mcp_oauth::OAuth::device_code(|code| eprintln!("{code}"));
    /// ```
    pub fn device_code(show: impl Fn(&DeviceCode) + Send + Sync + 'static) -> Self {
        Self::new(Flow::Device(Arc::new(show)))
    }

    /// Authorization code flow for a machine without a browser, if the provider has no device
    /// authorization grant. `prompt` displays the authorization URL, and returns the URL to which
    /// the user's browser was redirected.
    #[doc(alias = "manual_redirect")]
    pub fn paste<F>(prompt: impl Fn(Url) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        Self::new(Flow::Paste(Callback::new(prompt)))
    }

    /// Uses and refreshes stored logins, and never prompts the user. Without a stored login, a call
    /// fails immediately with [`LoginRequired`](crate::OAuthErrorKind::LoginRequired).
    #[doc(alias = "refresh_only")]
    pub fn stored() -> Self {
        Self::new(Flow::Stored)
    }

    /// Authorization code flow for a web application. Derive a value for each [`user`](Self::user).
    /// When a call fails with [`LoginRequired`](crate::OAuthErrorKind::LoginRequired), redirect the
    /// user to the URL from [`begin`](Self::begin), and call [`finish`](Self::finish) in the
    /// handler of `redirect_uri`.
    pub fn web(redirect_uri: impl Into<String>) -> Self {
        Self::new(Flow::Web).redirect_uri(redirect_uri)
    }

    /// Client credentials grant, authenticated with `secret`.
    pub fn client_credentials(id: impl Into<String>, secret: impl Into<String>) -> Self {
        Self::new(Flow::NonInteractive(NonInteractiveGrant::ClientCredentials))
            .client_id(id)
            .client_secret(secret)
    }

    /// Client credentials grant, authenticated with an assertion signed by `key`. The key is never
    /// sent or stored.
    pub fn private_key_jwt(id: impl Into<String>, key: SigningKey) -> Self {
        Self::new(Flow::NonInteractive(NonInteractiveGrant::ClientCredentials))
            .client_id(id)
            .signing_key(key)
    }

    /// JWT bearer grant with a workload's platform-issued JWT. `jwt` receives the issuer that the
    /// JWT is sent to, which should be its audience.
    pub fn workload_identity<F>(jwt: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        Self::new(Flow::NonInteractive(NonInteractiveGrant::Workload(Callback::new(jwt))))
    }

    /// Like [`workload_identity`](Self::workload_identity), but reads the JWT from `path`, a file
    /// that the platform (such as Kubernetes) rotates. The JWT is sent only to `issuer`.
    pub fn workload_identity_file(issuer: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let read_jwt = move |_| {
            let path = path.clone();
            async move {
                Ok(tokio::fs::read_to_string(&path)
                    .await
                    .map_err(|e| format!("{}: {e}", path.display()))?)
            }
        };
        Self::workload_identity(read_jwt).issuer(issuer)
    }

    /// Enterprise-managed authorization: the organization's identity provider asserts the identity
    /// of a user who is signed in to the application, without user interaction. Set
    /// [`client_id`](Self::client_id) to the application's ID at the MCP server's authorization
    /// server.
    ///
    /// The value represents one user. Create one per user, and distinguish them with
    /// [`user`](Self::user) if they share a [`store`](Self::store).
    pub fn enterprise(provider: IdentityProvider) -> Self {
        Self::new(Flow::NonInteractive(NonInteractiveGrant::Enterprise(Box::new(provider))))
    }
}

/// Logins.
impl OAuth {
    /// Returns a value with the same settings and separate logins for the user `id`. `id` must come
    /// from the application's own session, never from request parameters.
    pub fn user(&self, id: impl AsRef<str>) -> Self {
        Self {
            shared: self.shared.clone(),
            user: Some(id.as_ref().into()),
            sessions: Arc::default(),
        }
    }

    /// Logs in to `server`, replacing any stored login. Dropping the future cancels the login.
    pub async fn login(&self, server: impl AsRef<str>) -> Result<()> {
        let session = self.get_session(server.as_ref())?;
        session
            .log_in(&self.get_http_client())
            .await
            .map_err(|error| error.with_server(&session.server))
    }

    /// Removes the login for `server` from the store, and requests revocation of its tokens.
    pub async fn logout(&self, server: impl AsRef<str>) -> Result<LogoutOutcome> {
        let session = self.get_session(server.as_ref())?;
        session
            .log_out(&self.get_http_client())
            .await
            .map_err(|error| error.with_server(&session.server))
    }
}

impl OAuth {
    fn new(flow: Flow) -> Self {
        Self::from_parts(Settings::new(flow), None)
    }

    fn from_parts(settings: Settings, user: Option<Arc<str>>) -> Self {
        let shared = Shared {
            settings,
            issuer: OnceLock::new(),
            active_sessions: Mutex::default(),
            default_http: OnceLock::new(),
        };
        Self { shared: Arc::new(shared), user, sessions: Arc::default() }
    }

    pub(crate) fn update_settings(self, update: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.settings().clone();
        update(&mut settings);
        Self::from_parts(settings, self.user)
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    pub(crate) fn user_id(&self) -> Result<&str> {
        match (self.user.as_deref(), &self.settings().flow) {
            // Without a user ID, all users would share the first user's login.
            (None | Some(""), Flow::Web) => {
                fail!(Settings, "a web application must identify the user with `OAuth::user`")
            }
            (user, _) => Ok(user.unwrap_or_default()),
        }
    }

    pub(crate) fn get_session(&self, server: &str) -> Result<Arc<Session>> {
        let mut server = parse_url("server URL", server)?;
        // Remove the URL's credentials, which would otherwise be sent with discovery requests.
        let _ = (server.set_username(""), server.set_password(None));
        let settings = self.settings();
        // All interactive flows share one record. Non-interactive flows have one per flow and
        // client.
        let (flow, client) = match settings.flow {
            Flow::NonInteractive(_) => {
                (settings.flow.name(), settings.client_id.as_deref().unwrap_or_default())
            }
            _ => ("", ""),
        };
        let (base_url, query) = (
            server[..Position::AfterPath].trim_end_matches('/'),
            server.query().unwrap_or_default(),
        );
        let key = StoreKey::new("login", &[base_url, query, self.user_id()?, flow, client]);

        let mut active_sessions = lock(&self.shared.active_sessions);
        if let Some(session) = active_sessions.get(&key).and_then(Weak::upgrade) {
            return Ok(session);
        }
        let session = Arc::new(Session::new(self.shared.clone(), server, key.clone()));
        active_sessions.insert(key, Arc::downgrade(&session));
        Ok(session)
    }

    /// Returns the HTTP client for requests that are made without a transport.
    pub(crate) fn get_http_client(&self) -> Arc<dyn HttpClient> {
        let default =
            || self.shared.default_http.get_or_init(|| Arc::new(mcp_http::HyperClient::new()));
        self.settings().http.as_ref().unwrap_or_else(default).clone()
    }
}

impl Shared {
    /// Removes the entry of a dropped session, unless a new session already uses `key`.
    pub(crate) fn remove_session(&self, key: &StoreKey) {
        let mut active_sessions = lock(&self.active_sessions);
        if active_sessions.get(key).is_some_and(|session| session.strong_count() == 0) {
            active_sessions.remove(key);
        }
    }
}

impl fmt::Debug for OAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { flow, client_id, scopes, .. } = self.settings();
        let mut debug = f.debug_struct("OAuth");
        debug
            .field("flow", &flow.name())
            .field("client_id", client_id)
            .field("scopes", scopes)
            .finish_non_exhaustive()
    }
}
