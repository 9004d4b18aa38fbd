//! Fetching and caching of the issuer's JSON Web Key Set (JWKS).

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Header};
use mcp_core::__private::{lock, sanitize_for_display};
use mcp_core::http_client::{HttpClient, read_body};
use mcp_core::{Bytes, Json, TokenError};
use tokio::time::{Instant, timeout};
use url::Url;

use crate::issuer::{build_metadata_urls, is_secure};

/// Time after which the JWKS is fetched again. It bounds how long a removed key is accepted.
const JWKS_TTL: Duration = Duration::from_secs(10 * 60);
/// Maximum age of the cached keys while the issuer is unreachable.
const JWKS_MAX_STALE: Duration = Duration::from_secs(24 * 60 * 60);
/// Minimum interval between fetches, so that tokens with unknown `kid`s cannot flood the issuer.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BODY_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct KeySource {
    pub issuer: String,
    /// The JWKS URL. If `None`, it is discovered from the issuer's metadata.
    pub url: Option<String>,
    pub http: Arc<dyn HttpClient>,
}

#[derive(Clone, Default)]
pub(super) struct KeyProvider {
    cache: Arc<Mutex<JwksCache>>,
    /// Held during a fetch. Contains the time at which the last fetch finished.
    fetch_lock: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

#[derive(Default)]
struct JwksCache {
    keys: Vec<Jwk>,
    fetched_at: Option<Instant>,
    /// The error of the last fetch, if it failed.
    last_error: Option<String>,
}

impl KeyProvider {
    /// Returns the keys that can verify a token with `header`, fetching the JWKS if necessary.
    pub async fn find_matching_keys(
        &self,
        source: &KeySource,
        header: &Header,
    ) -> Result<Vec<DecodingKey>, TokenError> {
        let (keys, is_fresh, is_failing) = {
            let cache = lock(&self.cache);
            (cache.select_keys(header), cache.is_younger_than(JWKS_TTL), cache.last_error.is_some())
        };
        if !keys.is_empty() && is_fresh {
            return Ok(keys);
        }
        // During an outage, return the stale keys immediately and retry in the background.
        if !keys.is_empty() && is_failing {
            if let Ok(guard) = self.fetch_lock.clone().try_lock_owned() {
                tokio::spawn(self.clone().refresh_cache(source.clone(), guard));
            }
            return Ok(keys);
        }
        // Spawn a task, so that cancelling this request does not cancel a fetch that other requests
        // wait for.
        let guard = self.fetch_lock.clone().lock_owned().await;
        let _ = tokio::spawn(self.clone().refresh_cache(source.clone(), guard)).await;
        let cache = lock(&self.cache);
        match (cache.select_keys(header), &cache.last_error) {
            (keys, Some(last_error)) if keys.is_empty() => {
                Err(TokenError::Unavailable(last_error.clone()))
            }
            (keys, _) => Ok(keys),
        }
    }

    async fn refresh_cache(
        self,
        source: KeySource,
        mut last_fetch_at: tokio::sync::OwnedMutexGuard<Option<Instant>>,
    ) {
        if last_fetch_at.is_some_and(|last_fetch_at| last_fetch_at.elapsed() < MIN_FETCH_INTERVAL) {
            return;
        }
        let result = timeout(FETCH_TIMEOUT, source.fetch_keys()).await;
        let result =
            result.unwrap_or_else(|_| Err(format!("no response within {FETCH_TIMEOUT:?}")));
        *last_fetch_at = Some(Instant::now());
        match result {
            Ok(keys) => {
                *lock(&self.cache) =
                    JwksCache { keys, fetched_at: *last_fetch_at, last_error: None }
            }
            Err(cause) => {
                let last_error = format!("cannot fetch the JWKS of {}: {cause}", source.issuer);
                tracing::warn!("{last_error}");
                lock(&self.cache).last_error = Some(last_error);
            }
        }
    }
}

impl JwksCache {
    fn is_younger_than(&self, age: Duration) -> bool {
        self.fetched_at.is_some_and(|fetched_at| fetched_at.elapsed() < age)
    }

    fn select_keys(&self, header: &Header) -> Vec<DecodingKey> {
        let usable_keys = self
            .keys
            .iter()
            .filter(|key| self.is_younger_than(JWKS_MAX_STALE) && can_verify(key, header));
        usable_keys.filter_map(|key| DecodingKey::from_jwk(key).ok()).collect()
    }
}

/// Whether `key` may verify a token with `header`. The header is untrusted, so the key's type,
/// `alg` and `use` restrict the algorithm. Symmetric keys are never accepted from a JWKS.
fn can_verify(key: &Jwk, header: &Header) -> bool {
    use Algorithm::*;
    let is_compatible_type = matches!(
        (&key.algorithm, header.alg),
        (AlgorithmParameters::RSA(_), RS256 | RS384 | RS512 | PS256 | PS384 | PS512)
            | (AlgorithmParameters::EllipticCurve(_), ES256 | ES384)
            | (AlgorithmParameters::OctetKeyPair(_), EdDSA)
    );
    let common = &key.common;
    is_compatible_type
        && common
            .key_algorithm
            .is_none_or(|algorithm| algorithm.to_string().parse() == Ok(header.alg))
        && matches!(common.public_key_use, None | Some(PublicKeyUse::Signature))
        && (header.kid.is_none() || header.kid == common.key_id)
}

impl KeySource {
    async fn fetch_keys(&self) -> Result<Vec<Jwk>, String> {
        let url = match &self.url {
            Some(url) => url.clone(),
            None => self.discover_jwks_url().await?,
        };
        let keys: Vec<Json> = self
            .fetch_json(&url)
            .await?
            .get("keys")
            .ok_or(format!("{url} is not a JWKS: it has no `keys` array"))?;
        // Skip unsupported keys instead of rejecting the whole JWKS.
        Ok(keys.iter().filter_map(|key| key.decode().ok()).collect())
    }

    async fn discover_jwks_url(&self) -> Result<String, String> {
        let issuer = Url::parse(&self.issuer)
            .map_err(|cause| format!("the issuer is not a URL: {cause}"))?;
        let mut errors = Vec::new();
        for url in build_metadata_urls(&issuer) {
            let metadata = self.fetch_json(url.as_str()).await;
            match metadata.map(|json| (json.get::<String>("issuer"), json.get("jwks_uri"))) {
                Ok((Some(metadata_issuer), _)) if metadata_issuer != self.issuer => {
                    let metadata_issuer = sanitize_for_display(metadata_issuer.as_bytes());
                    return Err(format!(
                        "its metadata has the issuer {metadata_issuer}, which `issuer` must match exactly"
                    ));
                }
                Ok((Some(_), Some(jwks_uri))) => return Ok(jwks_uri),
                Ok(_) => errors.push(format!("{url} lacks `issuer` or `jwks_uri`")),
                Err(error) => errors.push(error),
            }
        }
        errors.dedup();
        Err(format!("{}; check the issuer, or set `jwks_url`", errors.join(", ")))
    }

    async fn fetch_json(&self, url: &str) -> Result<Json, String> {
        let format_error = |cause: &dyn std::fmt::Display| {
            format!("{}: {cause}", sanitize_for_display(url.as_bytes()))
        };
        if !Url::parse(url).is_ok_and(|url| is_secure(&url)) {
            return Err(format_error(&"not an HTTPS URL"));
        }
        let request = http::Request::get(url).header(http::header::ACCEPT, "application/json");
        let request = request.body(Bytes::new()).map_err(|cause| format_error(&cause))?;
        let response = self.http.send(request).await.map_err(|cause| format_error(&cause))?;
        if !response.status().is_success() {
            return Err(format_error(&response.status()));
        }
        let body = read_body(response.into_body(), MAX_BODY_BYTES)
            .await
            .map_err(|cause| format_error(&cause))?;
        serde_json::from_slice(&body).map_err(|_| format_error(&"not JSON"))
    }
}
