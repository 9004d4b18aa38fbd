use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use serde::{Deserialize, Serialize};

use super::error::{Result, fail};

/// A string that is redacted in `Debug` output and does not implement `Display`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Secret(String);

impl Secret {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// Generates 256 random bits as 43 URL-safe characters, for a PKCE verifier, `state` or `jti`.
    pub(crate) fn random() -> Result<Self> {
        let Ok(bytes) = ring::rand::generate::<[u8; 32]>(&SystemRandom::new()) else {
            fail!(Unavailable, "the system's random number generator failed");
        };
        Ok(Self(BASE64_URL_SAFE_NO_PAD.encode(bytes.expose())))
    }

    pub(crate) fn expose(&self) -> &str {
        &self.0
    }

    /// Returns the Base64url SHA-256 hash, as used by PKCE's `S256` challenge and DPoP's `ath`.
    pub(crate) fn hash(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, self.0.as_bytes()))
    }

    /// Compares hashes instead of values, to prevent timing attacks.
    pub(crate) fn matches(&self, candidate: &str) -> bool {
        self.hash() == Self::new(candidate).hash()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[redacted]")
    }
}

/// Redacts `secrets` in a server's `text`. Some servers include the rejected token in their error.
pub(crate) fn redact_secrets<'a>(text: &str, secrets: impl IntoIterator<Item = &'a str>) -> String {
    let encodings = secrets.into_iter().flat_map(|secret| [secret.to_owned(), form_encode(secret)]);
    mcp_core::__private::Secret::redact_values(text, encodings)
}

pub(crate) fn form_encode(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redacts_encoded_and_overlapping_secrets() {
        assert_eq!(
            redact_secrets("a=x%2Fsy b=x/sy", ["s", "x/sy", ""]),
            "a=[redacted] b=[redacted]"
        );
    }

    #[test]
    fn hash_matches_the_example_of_rfc_7636() {
        let verifier = Secret::new("dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk");
        assert_eq!(verifier.hash(), "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM");
    }
}
