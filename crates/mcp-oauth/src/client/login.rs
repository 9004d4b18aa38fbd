//! The stored login of one user at one server. The serialized field names are the storage format.

use std::collections::BTreeSet;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use url::Url;

use super::address_scope::AddressScope;
use super::secret::Secret;

/// The scope with which OpenID providers issue a refresh token.
pub(crate) const OFFLINE_ACCESS: &str = "offline_access";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Login {
    pub(crate) grant: Grant,
    pub(crate) tokens: Tokens,
    /// Scopes from `insufficient_scope` challenges, to request at the next login.
    #[serde(rename = "wanted_scopes")]
    pub(crate) required_scopes: BTreeSet<String>,
    /// The account that logged in: empty if none was named, and `None` in format 1.
    #[serde(default)]
    pub(crate) account: Option<String>,
    /// Whether the login is stored in the server's default record.
    #[serde(skip, default = "return_true")]
    pub(crate) is_default: bool,
}

fn return_true() -> bool {
    true
}

/// All inputs of a token request, so that a refresh needs no discovery and is only sent to the
/// original issuer.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) provider: Provider,
    pub(crate) client: Client,
    /// A string instead of a `Url`, because it must be sent exactly as the server published it.
    pub(crate) resource: Option<String>,
    /// The requested scopes, which may be a superset of the granted scopes.
    pub(crate) scopes: BTreeSet<String>,
    pub(crate) dpop_key: Option<Secret>,
    /// Whether the provider rejected `offline_access`, so that later logins do not request it.
    #[serde(default)]
    pub(crate) is_offline_rejected: bool,
}

/// An authorization server.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Provider {
    pub(crate) issuer: String,
    /// The authorization servers that the MCP server listed at login time.
    pub(crate) advertised: Vec<String>,
    pub(crate) token_endpoint: Url,
    pub(crate) revocation_endpoint: Option<Url>,
    #[serde(rename = "reach")]
    pub(crate) address_scope: AddressScope,
    #[serde(default)]
    pub(crate) has_entra_metadata: bool,
}

impl Provider {
    pub(crate) fn is_entra(&self) -> bool {
        self.has_entra_metadata || super::vendor::is_entra_url(&self.token_endpoint)
    }
}

/// The client's identity and credentials at one authorization server.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Client {
    pub(crate) id: String,
    pub(crate) secret: Option<Secret>,
    pub(crate) auth: ClientAuth,
    /// Whether `auth` was neither configured nor registered, so that the other secret method may be
    /// tried.
    pub(crate) auth_is_guessed: bool,
    /// The store key of the registration, for a dynamically registered client.
    pub(crate) registration: Option<super::store::StoreKey>,
}

/// The client authentication method at the token endpoint (`token_endpoint_auth_method`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ClientAuth {
    /// A public client, which sends only its `client_id`.
    None,
    /// The secret is sent in an `Authorization: Basic` header.
    ClientSecretBasic,
    /// The secret is sent in the request body.
    ClientSecretPost,
    /// The client signs an assertion with its [`SigningKey`](crate::SigningKey).
    PrivateKeyJwt,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tokens {
    pub(crate) access: Secret,
    pub(crate) refresh: Option<Secret>,
    pub(crate) is_dpop: bool,
    /// Seconds since the Unix epoch, which remain valid across restarts and system suspend.
    pub(crate) expires_at: Option<u64>,
    /// The time of proactive renewal, shortly before `expires_at`.
    pub(crate) renew_at: Option<u64>,
    /// The granted scopes, if a token response listed them.
    #[serde(default)]
    pub(crate) scope: Option<String>,
}

impl Tokens {
    pub(crate) fn is_renewal_due(&self) -> bool {
        has_passed(self.renew_at)
    }

    pub(crate) fn is_expired(&self) -> bool {
        has_passed(self.expires_at)
    }
}

impl Grant {
    /// Returns the `scope` parameter, or `None` if there are no scopes.
    pub(crate) fn scope_param(&self) -> Option<String> {
        join_scopes(&self.scopes)
    }
}

pub(crate) fn join_scopes(scopes: &BTreeSet<String>) -> Option<String> {
    (!scopes.is_empty()).then(|| Vec::from_iter(scopes.iter().map(String::as_str)).join(" "))
}

pub(crate) fn has_passed(time: Option<u64>) -> bool {
    time.is_some_and(|time| time <= get_unix_time())
}

/// Returns the current time in seconds since the Unix epoch.
pub(crate) fn get_unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}
