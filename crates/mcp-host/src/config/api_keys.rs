//! The `api_keys` of a config file.

use std::collections::HashMap;
use std::fmt;

use mcp_core::{BoxFuture, Identity, TokenError, TokenVerifier};
use sha2::{Digest, Sha256};

use super::ConfigError;
use super::access::read_scopes;
use super::document::Node;
use super::fields::{Field, Fields};
use super::variables::Variables;

/// Keeps a key's principal distinct from a JWT subject with the same name.
const ISSUER: &str = "api-key";
const MIN_KEY_LENGTH: usize = 16;

/// A [`TokenVerifier`] for the named keys of a config file. Each key is a separate principal, with
/// its name as the subject. An invalid key matches no token.
///
/// ```
/// let config = mcp_host::Config::parse(r#"{
///     "mcpServers": {},
///     "api_keys": { "ci": { "key": "${CI_GATEWAY_KEY}", "scopes": ["db:read"] } }
/// }"#)?;
/// let verifier = config.api_keys().clone(); // Pass this to `HttpService::protect`.
/// assert!(!verifier.is_empty());
/// # Ok::<(), mcp_host::ConfigError>(())
/// ```
#[derive(Clone, Default, PartialEq)]
pub struct ApiKeys {
    /// Keyed by SHA-256 hash, so that the duration of a lookup reveals nothing about a key.
    identities: HashMap<[u8; 32], Identity>,
    errors: Vec<ConfigError>,
}

impl ApiKeys {
    /// Whether the config declares no key, valid or invalid.
    pub fn is_empty(&self) -> bool {
        self.identities.is_empty() && self.errors.is_empty()
    }

    /// The error of each invalid key.
    pub fn errors(&self) -> &[ConfigError] {
        &self.errors
    }

    pub(super) fn read(node: &Node, variables: &Variables<'_>) -> Self {
        let mut keys = Self::default();
        match (Field { key: "api_keys", node }).fields() {
            Ok(fields) => {
                for field in fields {
                    let result = keys.read_key(field, variables);
                    keys.errors.extend(result.err());
                }
            }
            Err(error) => keys.errors.push(error),
        }
        let add_file = |error: ConfigError| error.in_file(variables.file.path.as_deref());
        Self { errors: keys.errors.into_iter().map(add_file).collect(), ..keys }
    }

    fn read_key(&mut self, field: Field<'_>, variables: &Variables<'_>) -> Result<(), ConfigError> {
        let fields = Fields::new(field.node);
        let key = fields
            .get(&["key"])
            .ok_or_else(|| field.error("in `api_keys` must be an object with a `key`"))?;
        let scopes = fields.get(&["scopes"]).map(read_scopes).transpose()?.unwrap_or_default();
        if let Some(unknown) = fields.unread().next() {
            return Err(unknown.error("is not a setting of an API key; expected `key` or `scopes`"));
        }
        let secret = key.convert(|text| variables.expand(text))?;
        let secret = secret.trim();
        if secret.len() < MIN_KEY_LENGTH || secret.starts_with('$') {
            return Err(field.error(&format!(
                "in `api_keys` needs a `key` of at least {MIN_KEY_LENGTH} characters that does not start with `$`"
            )));
        }
        if let Some(other) = self.identities.remove(&hash_key(secret)) {
            let name = other.subject.escape_debug();
            return Err(field.error(&format!("in `api_keys` has the same `key` as `{name}`")));
        }
        let identity = Identity::new(field.key).with_issuer(ISSUER).with_scopes(scopes);
        self.identities.insert(hash_key(secret), identity);
        Ok(())
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.identities.extend(other.identities);
        self.errors.extend(other.errors);
    }
}

fn hash_key(key: &str) -> [u8; 32] {
    Sha256::digest(key).into()
}

impl TokenVerifier for ApiKeys {
    fn verify<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<Identity, TokenError>> {
        let identity = self.identities.get(&hash_key(token)).cloned();
        let result = identity.ok_or_else(|| TokenError::Invalid("it matches no API key".into()));
        Box::pin(std::future::ready(result))
    }
}

impl fmt::Debug for ApiKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.identities.values().map(|identity| &identity.subject)).finish()
    }
}
