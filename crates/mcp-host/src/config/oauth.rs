//! An entry's OAuth settings.

use std::collections::BTreeMap;
use std::fmt;

use super::ConfigError;
use super::approval::FileUsage;
use super::document;
use super::fields::{Field, Fields};
use super::unknown_keys::warn_of_unknown_keys;
use super::variables::Variables;

/// An entry's OAuth settings. Unset values are discovered.
#[derive(Clone, Default, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct OAuthSettings {
    /// The ID of a pre-registered client.
    pub client_id: Option<String>,
    /// The secret of a pre-registered client.
    pub client_secret: Option<String>,
    /// The scopes to request.
    pub scopes: Vec<String>,
    /// The registered redirect URI.
    pub redirect_uri: Option<String>,
    /// The loopback port of the redirect URI.
    pub callback_port: Option<u16>,
    /// The authorization server's issuer URL.
    pub issuer: Option<String>,
    /// The authorization endpoint URL.
    pub authorization_endpoint: Option<String>,
    /// The token endpoint URL.
    pub token_endpoint: Option<String>,
    /// The `resource` parameter.
    pub resource: Option<String>,
    /// The `audience` parameter that some providers require.
    pub audience: Option<String>,
    /// The URL of the authorization server's metadata.
    pub metadata_url: Option<String>,
    /// The URL of a client ID metadata document.
    pub client_metadata_url: Option<String>,
    /// The name of a dynamically registered client.
    pub client_name: Option<String>,
    /// The `token_endpoint_auth_method`: `none`, `client_secret_basic` or `client_secret_post`.
    pub client_auth: Option<String>,
    /// Additional parameters of the authorization request.
    pub params: BTreeMap<String, String>,
    /// Whether to allow a provider that does not advertise PKCE.
    pub assume_pkce: bool,
    /// Whether to omit the `resource` parameter.
    pub omit_resource: bool,
    /// Whether to request DPoP-bound tokens.
    pub dpop: bool,
    /// Whether a public server may list a provider on a private network.
    pub allow_private_addresses: bool,
    /// Whether to allow plain HTTP to non-loopback hosts.
    pub allow_insecure_http: bool,
}

/// Parses the OAuth settings of `entry`. Returns `None` if it disables OAuth.
pub(super) fn read_oauth(
    entry: &Fields<'_>,
    variables: &Variables<'_>,
    warnings: &mut Vec<ConfigError>,
) -> Result<Option<OAuthSettings>, ConfigError> {
    let field = entry.get(&["oauth", "auth"]);
    if let Some(toggle) = field.filter(|field| !field.node.is_map())
        && toggle.node.text() != Some("oauth")
        && !toggle
            .to_bool()
            .map_err(|_| toggle.error("must be an object of OAuth settings, or false"))?
    {
        return Ok(None);
    }
    let fields = Fields::new(field.map_or(&document::NULL, |field| field.node));
    if fields.get_bool(&["enabled"])? == Some(false) {
        return Ok(None);
    }
    // Codex and mcporter put settings in the entry itself, as `oauth_resource` or `oauthClientId`.
    let get = |keys: &[&str]| {
        let flat_field = keys.iter().find_map(|key| entry.get(&[&format!("oauth{key}")]));
        fields.get(keys).or(flat_field)
    };
    let expand = |field: Field<'_>| field.convert(|text| variables.expand(text));
    // Settings forms write an empty string for an unused field.
    let read_text = |keys: &[&str]| {
        Ok::<_, ConfigError>(get(keys).map(expand).transpose()?.filter(|text| !text.is_empty()))
    };
    let read_flag = |key: &str| {
        Ok::<_, ConfigError>(get(&[key]).map(Field::to_bool).transpose()? == Some(true))
    };

    let mut scopes = Vec::new();
    if let Some(field) = get(&["scopes", "scope", "requestedScope"]).or(entry.get(&["scopes"])) {
        for item in field.to_items()? {
            scopes.extend(expand(item)?.split_whitespace().map(str::to_owned));
        }
    }
    let mut params = BTreeMap::new();
    for map in fields.get_all(&["params", "extraParams", "authorizationParams"]) {
        for field in map.fields()? {
            params.insert(field.key.to_owned(), expand(field)?);
        }
    }
    let client_secret = match get(&["clientSecretEnv"]) {
        Some(field) => Some(variables.require_named_by(field)?),
        None => variables.with_usage(FileUsage::Credential, || read_text(&["clientSecret"]))?,
    };
    let client_auth =
        get(&["clientAuth", "tokenEndpointAuthMethod"]).map(|field| match field.text()? {
            method @ ("none" | "client_secret_basic" | "client_secret_post") => {
                Ok(method.to_owned())
            }
            _ => Err(field.error("must be `none`, `client_secret_basic` or `client_secret_post`")),
        });
    let parse_port = |field: Field<'_>| {
        expand(field)?.trim().parse().map_err(|_| field.error("must be a port number"))
    };
    let metadata_url = read_text(&["metadataUrl", "authServerMetadataUrl"])?;
    let audience = get(&["audience", "audiences"])
        .map(|field| Field { node: field.node.items().first().unwrap_or(field.node), ..field })
        .filter(|field| field.node.text().is_some());
    let settings = OAuthSettings {
        client_id: read_text(&["clientId"])?,
        client_secret,
        scopes,
        redirect_uri: read_text(&["redirectUri", "redirectUrl", "callbackUrl"])?,
        callback_port: get(&["callbackPort"]).map(parse_port).transpose()?,
        issuer: read_text(&["issuer"])?.or(metadata_url.as_deref().and_then(derive_issuer)),
        authorization_endpoint: read_text(&["authorizationUrl", "authorizationEndpoint"])?,
        token_endpoint: read_text(&["tokenUrl", "tokenEndpoint"])?,
        resource: read_text(&["resource"])?,
        audience: audience.map(expand).transpose()?,
        metadata_url,
        client_metadata_url: read_text(&["clientMetadataUrl"])?,
        client_name: read_text(&["clientName"])?,
        client_auth: client_auth.transpose()?,
        params,
        assume_pkce: read_flag("assumePkce")?,
        omit_resource: read_flag("omitResource")?,
        dpop: read_flag("dpop")?,
        allow_private_addresses: read_flag("allowPrivateAddresses")?,
        allow_insecure_http: read_flag("allowInsecureHttp")?,
    };
    warn_of_unknown_keys(&fields, "is not an OAuth setting, and is ignored", warnings);
    Ok(Some(settings))
}

/// Derives the issuer from a metadata `url` in RFC 8414 or OpenID Connect form.
fn derive_issuer(url: &str) -> Option<String> {
    let (start, rest) = url.split_once("/.well-known/")?;
    Some(format!("{start}{}", rest.find('/').map_or("", |path| &rest[path..])))
}

#[cfg(feature = "oauth")]
impl OAuthSettings {
    /// Applies these settings to `oauth`. Prefer
    /// [`ServerConfig::create_oauth`](super::ServerConfig::create_oauth), which also selects the
    /// entry's account.
    pub fn apply(&self, mut oauth: mcp_oauth::OAuth) -> mcp_oauth::OAuth {
        use mcp_oauth::OAuth;

        type Setter = fn(OAuth, String) -> OAuth;
        let setters: [(&Option<String>, Setter); 11] = [
            (&self.client_id, OAuth::client_id),
            (&self.client_secret, OAuth::client_secret),
            (&self.client_metadata_url, OAuth::client_metadata_url),
            (&self.client_name, OAuth::client_name),
            (&self.redirect_uri, OAuth::redirect_uri),
            (&self.issuer, OAuth::issuer),
            (&self.metadata_url, OAuth::metadata_url),
            (&self.authorization_endpoint, OAuth::authorization_endpoint),
            (&self.token_endpoint, OAuth::token_endpoint),
            (&self.resource, OAuth::resource),
            (&self.audience, |oauth, audience| oauth.param("audience", audience)),
        ];
        for (value, set) in setters {
            oauth = value.iter().cloned().fold(oauth, set);
        }
        type FlagSetter = fn(OAuth) -> OAuth;
        let flags: [(bool, FlagSetter); 5] = [
            (self.assume_pkce, OAuth::assume_pkce),
            (self.omit_resource, OAuth::omit_resource),
            (self.dpop, OAuth::dpop),
            (self.allow_private_addresses, OAuth::allow_private_addresses),
            (self.allow_insecure_http, OAuth::allow_insecure_http),
        ];
        for (_, set_flag) in flags.into_iter().filter(|(is_enabled, _)| *is_enabled) {
            oauth = set_flag(oauth);
        }
        let client_auth =
            self.client_auth.as_deref().and_then(|name| serde_json::from_value(name.into()).ok());
        oauth = client_auth.into_iter().fold(oauth, OAuth::client_auth);
        oauth = self.params.iter().fold(oauth, |oauth, (name, value)| oauth.param(name, value));
        self.callback_port.into_iter().fold(oauth, OAuth::callback_port).scopes(&self.scopes)
    }
}

impl fmt::Debug for OAuthSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuthSettings")
            .field("client_id", &self.client_id)
            .field("scopes", &self.scopes)
            .finish_non_exhaustive()
    }
}
