//! Server-side verification of JWT access tokens.

mod claims;
mod keys;
mod signature;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Header, Validation};
use mcp_core::__private::lock;
use mcp_core::http_client::HttpClient;
use mcp_core::{BoxFuture, Identity, Json, ProtectedResource, TokenError, TokenVerifier};
use mcp_http::HyperClient;
use ring::digest::{SHA256, digest};
use tokio::time::Instant;

use keys::{KeyProvider, KeySource};

/// Allowed clock skew between the issuer and this server.
const LEEWAY: Duration = Duration::from_secs(30);

/// Maximum time for which a verified token is cached. Signature verification costs several times as
/// much as a small call.
const TOKEN_CACHE_TTL: Duration = Duration::from_secs(30);
const MAX_CACHED_TOKENS: usize = 10_000;

/// Verifies the JWT access tokens that one authorization server issues for one MCP server.
///
/// A token must be signed with a key from the issuer's JWKS, have that issuer as `iss` and this
/// server as `aud`, and be unexpired. The JWKS URL is discovered from the issuer's metadata on
/// first use, and the keys are fetched again to follow key rotation.
///
/// ```
/// use mcp_oauth::JwtVerifier;
///
/// let verifier = JwtVerifier::new("https://login.example.com", "https://mcp.example.com/mcp")
///     .scope_implies("files:write", ["files:read"]);
/// ```
#[derive(Clone)]
pub struct JwtVerifier {
    source: KeySource,
    resource: String,
    audiences: Vec<String>,
    scope_implications: Vec<(String, Vec<String>)>,
    keys: KeyProvider,
    token_cache: Arc<Mutex<TokenCache>>,
}

/// Maps the SHA-256 hash of a token to its identity and the expiry time of the entry.
type TokenCache = HashMap<Vec<u8>, (Identity, Instant)>;

impl JwtVerifier {
    /// Creates a verifier for tokens whose `iss` is exactly `issuer`. `resource` is the URL at
    /// which clients reach this server, and the expected `aud`.
    pub fn new(issuer: impl Into<String>, resource: impl Into<String>) -> Self {
        let resource = resource.into();
        // Clients that normalize the resource as a URL may add or remove the trailing slash.
        let trimmed_resource = resource.trim_end_matches('/');
        Self {
            source: KeySource {
                issuer: issuer.into(),
                url: None,
                http: Arc::new(HyperClient::new()),
            },
            audiences: vec![trimmed_resource.to_owned(), format!("{trimmed_resource}/")],
            resource,
            scope_implications: Vec::new(),
            keys: KeyProvider::default(),
            token_cache: Arc::default(),
        }
    }

    /// Also accepts `audience` as `aud`, for a provider that assigns the server its own identifier.
    /// `audience` must not identify any other service.
    ///
    /// An Amazon Cognito access token without `aud` is accepted if its `client_id` is `audience`.
    pub fn audience(self, audience: impl Into<String>) -> Self {
        self.update_settings(|verifier| verifier.audiences.push(audience.into()))
    }

    /// Sets the JWKS URL, for an issuer that publishes no metadata.
    pub fn jwks_url(self, url: impl Into<String>) -> Self {
        self.update_settings(|verifier| verifier.source.url = Some(url.into()))
    }

    /// Grants `implied_scopes` to every token that has `scope`.
    pub fn scope_implies(
        self,
        scope: impl Into<String>,
        implied_scopes: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let implied_scopes = implied_scopes.into_iter().map(Into::into).collect();
        self.update_settings(|verifier| {
            verifier.scope_implications.push((scope.into(), implied_scopes))
        })
    }

    /// Sets the HTTP client that fetches metadata and keys, for example to use a proxy or a private
    /// CA.
    pub fn http_client(self, http: impl HttpClient) -> Self {
        self.update_settings(|verifier| verifier.source.http = Arc::new(http))
    }

    /// Applies `update` and resets both caches, which are shared with clones that have other
    /// settings.
    fn update_settings(mut self, update: impl FnOnce(&mut Self)) -> Self {
        update(&mut self);
        Self { keys: KeyProvider::default(), token_cache: Arc::default(), ..self }
    }

    async fn verify_claims(&self, token: &str) -> Result<Json, TokenError> {
        signature::ensure_backend();
        let header = jsonwebtoken::decode_header(token)
            .map_err(|_| invalid_token_error("the token is not a signed JWT"))?;
        let mut result =
            Err(invalid_token_error("the issuer does not publish the token's signing key"));
        for key in self.keys.find_matching_keys(&self.source, &header).await? {
            match jsonwebtoken::decode(token, &key, &self.build_validation(&header)) {
                Ok(token) => return self.check_audience(&token.claims).map(|()| token.claims),
                // If the token has no `kid`, a later key may match.
                Err(error) if *error.kind() == ErrorKind::InvalidSignature => {
                    result = Err(invalid_token_error("the token's signature is invalid"));
                }
                Err(error) => return Err(self.map_jwt_error(error.kind())),
            }
        }
        result
    }

    fn build_validation(&self, header: &Header) -> Validation {
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss"]);
        validation.set_issuer(&[&self.source.issuer]);
        validation.validate_aud = false;
        (validation.leeway, validation.validate_nbf) = (LEEWAY.as_secs(), true);
        validation
    }

    fn check_audience(&self, claims: &Json) -> Result<(), TokenError> {
        let audiences = claims::read_audiences(claims)?;
        if audiences.iter().any(|audience| self.audiences.contains(audience)) {
            return Ok(());
        }
        Err(invalid_token_error(format!("the token's audience is not {}", self.resource)))
    }

    fn map_jwt_error(&self, kind: &ErrorKind) -> TokenError {
        match kind {
            ErrorKind::ExpiredSignature => invalid_token_error("the token has expired"),
            ErrorKind::ImmatureSignature => invalid_token_error("the token is not valid yet"),
            ErrorKind::InvalidIssuer => {
                invalid_token_error(format!("the token's issuer is not {}", self.source.issuer))
            }
            ErrorKind::MissingRequiredClaim(name) => {
                invalid_token_error(format!("the token has no `{name}` claim"))
            }
            ErrorKind::InvalidClaimFormat(name) => {
                invalid_token_error(format!("the token's `{name}` claim is malformed"))
            }
            _ => invalid_token_error("the token is malformed"),
        }
    }
}

impl TokenVerifier for JwtVerifier {
    fn verify<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<Identity, TokenError>> {
        Box::pin(async move {
            let hash = digest(&SHA256, token.as_bytes());
            if let Some((identity, expires_at)) = lock(&self.token_cache).get(hash.as_ref())
                && Instant::now() < *expires_at
            {
                return Ok(identity.clone());
            }
            let claims = Box::pin(self.verify_claims(token)).await?;
            let expires_at =
                Instant::now() + claims::get_remaining_lifetime(&claims).min(TOKEN_CACHE_TTL);
            let identity =
                claims::build_identity(claims, &self.source.issuer, &self.scope_implications)?;
            let mut token_cache = lock(&self.token_cache);
            if token_cache.len() >= MAX_CACHED_TOKENS {
                token_cache.clear();
            }
            token_cache.insert(hash.as_ref().to_vec(), (identity.clone(), expires_at));
            Ok(identity)
        })
    }

    fn resource(&self) -> Option<ProtectedResource> {
        Some(ProtectedResource {
            url: self.resource.clone(),
            issuers: vec![self.source.issuer.clone()],
        })
    }
}

impl fmt::Debug for JwtVerifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JwtVerifier")
            .field("issuer", &self.source.issuer)
            .field("audiences", &self.audiences)
            .finish_non_exhaustive()
    }
}

fn invalid_token_error(reason: impl Into<String>) -> TokenError {
    TokenError::Invalid(reason.into())
}
