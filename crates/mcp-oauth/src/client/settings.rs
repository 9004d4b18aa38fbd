use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use mcp_core::http_client::HttpClient;

use super::flow::Flow;
use super::jwt::SigningKey;
use super::login::{ClientAuth, Grant};
use super::oauth::OAuth;
use super::secret::Secret;
use super::store::{Account, FileTokenStore, MemoryTokenStore, RecordStore, TokenStore};

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) flow: Flow,
    pub(crate) records: RecordStore,
    pub(crate) account: Option<Account>,
    pub(crate) http: Option<Arc<dyn HttpClient>>,
    pub(crate) client_id: Option<String>,
    pub(crate) client_secret: Option<Secret>,
    pub(crate) signing_key: Option<SigningKey>,
    pub(crate) client_auth: Option<ClientAuth>,
    pub(crate) client_metadata_url: Option<String>,
    pub(crate) client_name: String,
    pub(crate) scopes: BTreeSet<String>,
    pub(crate) redirect_uri: Option<String>,
    pub(crate) issuer: Option<String>,
    pub(crate) metadata_url: Option<String>,
    pub(crate) authorization_endpoint: Option<String>,
    pub(crate) token_endpoint: Option<String>,
    pub(crate) resource: Resource,
    pub(crate) params: Vec<(String, String)>,
    pub(crate) login_timeout: Duration,
    pub(crate) assume_pkce: bool,
    pub(crate) dpop: bool,
    pub(crate) allow_private_addresses: bool,
    pub(crate) allow_http: bool,
}

/// The source of the `resource` parameter (RFC 8707).
#[derive(Clone)]
pub(crate) enum Resource {
    Published,
    Fixed(String),
    Omitted,
}

impl Settings {
    pub(crate) fn new(flow: Flow) -> Self {
        // A non-interactive flow can always request a new token, and often has no persistent disk.
        let store: Arc<dyn TokenStore> = match flow {
            Flow::NonInteractive(_) => Arc::new(MemoryTokenStore::new()),
            _ => Arc::new(FileTokenStore::per_user()),
        };
        Self {
            flow,
            records: RecordStore(store),
            account: None,
            http: None,
            client_id: None,
            client_secret: None,
            signing_key: None,
            client_auth: None,
            client_metadata_url: None,
            client_name: "MCP client".to_owned(),
            scopes: BTreeSet::new(),
            redirect_uri: None,
            issuer: None,
            metadata_url: None,
            authorization_endpoint: None,
            token_endpoint: None,
            resource: Resource::Published,
            params: Vec::new(),
            login_timeout: Duration::from_secs(600),
            assume_pkce: false,
            dpop: false,
            allow_private_addresses: false,
            allow_http: false,
        }
    }

    /// Whether the application configured the issuer, its metadata or its token endpoint, so that the MCP server
    /// cannot choose where credentials are sent.
    pub(crate) fn is_pinned(&self) -> bool {
        self.issuer.is_some() || self.metadata_url.is_some() || self.token_endpoint.is_some()
    }

    /// Whether a stored grant matches the configured `client_id`, `issuer` and `token_endpoint`.
    pub(crate) fn matches_grant(&self, Grant { client, provider, .. }: &Grant) -> bool {
        self.client_id.as_ref().is_none_or(|id| *id == client.id && client.registration.is_none())
            && self.issuer.as_ref().is_none_or(|issuer| *issuer == provider.issuer)
            && self
                .token_endpoint
                .as_ref()
                .is_none_or(|url| url.parse().as_ref() == Ok(&provider.token_endpoint))
    }
}

/// Settings. URLs are validated on first use.
impl OAuth {
    /// Sets the token store. The default is [`FileTokenStore::per_user`], or a [`MemoryTokenStore`]
    /// for non-interactive flows.
    pub fn store(self, store: impl TokenStore) -> Self {
        self.update_settings(|settings| settings.records = RecordStore(Arc::new(store)))
    }

    /// Names the account, for a user who has several at one server. Logins of different accounts
    /// are separate. An account that has no login uses one that was made without an account.
    ///
    /// ```
    /// let work = mcp_oauth::OAuth::browser().account("work");
    /// ```
    pub fn account(self, name: impl Into<String>) -> Self {
        self.set_account(name.into(), false)
    }

    /// Like [`account`](Self::account), but neither uses nor replaces a login that was made without
    /// an account.
    pub fn exclusive_account(self, name: impl Into<String>) -> Self {
        self.set_account(name.into(), true)
    }

    fn set_account(self, name: String, is_exclusive: bool) -> Self {
        self.update_settings(|settings| settings.account = Some(Account { name, is_exclusive }))
    }

    /// Uses the pre-registered client `id` instead of dynamic client registration.
    ///
    /// The credentials are bound to the first issuer that they are used with. Also set
    /// [`issuer`](Self::issuer), so that the MCP server cannot choose that issuer.
    pub fn client_id(self, id: impl Into<String>) -> Self {
        self.update_settings(|settings| settings.client_id = Some(id.into()))
    }

    /// Sets the client secret for [`client_id`](Self::client_id).
    pub fn client_secret(self, secret: impl Into<String>) -> Self {
        self.update_settings(|settings| settings.client_secret = Some(Secret::new(secret)))
    }

    /// Sets the `private_key_jwt` key for [`client_id`](Self::client_id) or
    /// [`client_metadata_url`](Self::client_metadata_url).
    pub fn signing_key(self, key: SigningKey) -> Self {
        self.update_settings(|settings| settings.signing_key = Some(key))
    }

    /// Overrides the registered or advertised client authentication method.
    pub fn client_auth(self, auth: ClientAuth) -> Self {
        self.update_settings(|settings| settings.client_auth = Some(auth))
    }

    /// Sets the HTTPS URL of the application's client ID metadata document (CIMD). It is used as
    /// `client_id` if the authorization server supports such documents.
    pub fn client_metadata_url(self, url: impl Into<String>) -> Self {
        self.update_settings(|settings| settings.client_metadata_url = Some(url.into()))
    }

    /// Sets the name that the consent page shows for a dynamically registered client.
    pub fn client_name(self, name: impl Into<String>) -> Self {
        self.update_settings(|settings| settings.client_name = name.into())
    }

    /// Adds scopes to request, in addition to those in the server's challenge. If any are set, the
    /// server's `scopes_supported` is not used as the default.
    pub fn scopes(self, scopes: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.update_settings(|settings| {
            for scope in scopes {
                settings.scopes.extend(scope.as_ref().split_whitespace().map(str::to_owned));
            }
        })
    }

    /// Sets [`redirect_uri`](Self::redirect_uri) to `http://localhost:{port}/callback`.
    pub fn callback_port(self, port: u16) -> Self {
        self.redirect_uri(format!("http://localhost:{port}/callback"))
    }

    /// Sets the redirect URI, which is sent verbatim. The default uses a free port on `127.0.0.1`.
    pub fn redirect_uri(self, uri: impl Into<String>) -> Self {
        self.update_settings(|settings| settings.redirect_uri = Some(uri.into()))
    }

    /// Uses `issuer` instead of the authorization servers that the MCP server lists. It may be on a
    /// private network.
    pub fn issuer(self, issuer: impl Into<String>) -> Self {
        self.update_settings(|settings| settings.issuer = Some(issuer.into()))
    }

    /// Reads the authorization server's metadata from `url`, for an issuer that does not publish it
    /// at a well-known URL. If [`issuer`](Self::issuer) is set, the metadata must contain it.
    pub fn metadata_url(self, url: impl Into<String>) -> Self {
        self.update_settings(|settings| settings.metadata_url = Some(url.into()))
    }

    /// Overrides the discovered authorization endpoint.
    pub fn authorization_endpoint(self, url: impl Into<String>) -> Self {
        self.update_settings(|settings| settings.authorization_endpoint = Some(url.into()))
    }

    /// Overrides the discovered token endpoint, and makes authorization server metadata optional.
    pub fn token_endpoint(self, url: impl Into<String>) -> Self {
        self.update_settings(|settings| settings.token_endpoint = Some(url.into()))
    }

    /// Overrides the `resource` parameter that the server publishes.
    pub fn resource(self, resource: impl Into<String>) -> Self {
        self.update_settings(|settings| settings.resource = Resource::Fixed(resource.into()))
    }

    /// Omits the `resource` parameter, for providers that reject it.
    pub fn omit_resource(self) -> Self {
        self.update_settings(|settings| settings.resource = Resource::Omitted)
    }

    /// Adds a custom parameter, such as Auth0's `audience`, to the first request of a login. It
    /// replaces the default `prompt` or `access_type`, but no other standard parameter.
    pub fn param(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.update_settings(|settings| settings.params.push((name.into(), value.into())))
    }

    /// Allows a provider that supports PKCE but does not advertise it. S256 is still used.
    pub fn assume_pkce(self) -> Self {
        self.update_settings(|settings| settings.assume_pkce = true)
    }

    /// Requests DPoP-bound tokens (RFC 9449) even if the server does not require them.
    pub fn dpop(self) -> Self {
        self.update_settings(|settings| settings.dpop = true)
    }

    /// Sets the time limit for the user to complete a login; 10 minutes by default. This time does
    /// not count against the client's connect and request timeouts.
    pub fn login_timeout(self, timeout: Duration) -> Self {
        self.update_settings(|settings| settings.login_timeout = timeout)
    }

    /// Disables SSRF protection, so that a public MCP server can list an authorization server on a
    /// private network.
    pub fn allow_private_addresses(self) -> Self {
        self.update_settings(|settings| settings.allow_private_addresses = true)
    }

    /// Allows plain HTTP to non-loopback hosts, which exposes tokens to network eavesdroppers.
    pub fn allow_insecure_http(self) -> Self {
        self.update_settings(|settings| settings.allow_http = true)
    }

    /// Sets the HTTP client for OAuth requests. By default they use the transport's client, except
    /// that [`login`](Self::login), [`logout`](Self::logout), [`begin`](Self::begin) and
    /// [`finish`](Self::finish) use a default client.
    pub fn http_client(self, client: impl HttpClient) -> Self {
        self.update_settings(|settings| settings.http = Some(Arc::new(client)))
    }
}
