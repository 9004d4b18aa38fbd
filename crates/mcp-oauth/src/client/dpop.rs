//! DPoP proofs of possession (RFC 9449), which bind a token to a private key.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use serde::Serialize;
use serde_json::json;

use super::error::{Result, fail};
use super::jwt::{SigningKey, encode_segment};
use super::login::get_unix_time;
use super::secret::Secret;

pub(crate) const DPOP: HeaderName = HeaderName::from_static("dpop");

/// Signs DPoP proofs with the key of one login.
pub(crate) struct DpopSigner {
    key: SigningKey,
    header: String,
    token_hash: Option<String>,
}

#[derive(Serialize)]
struct Claims<'a> {
    jti: Secret,
    htm: &'a str,
    htu: String,
    iat: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    ath: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nonce: Option<&'a str>,
}

impl DpopSigner {
    /// Generates a P-256 key as Base64url PKCS#8, the format in which it is stored.
    pub(crate) fn generate_key() -> Result<Secret> {
        match EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &SystemRandom::new()) {
            Ok(der) => Ok(Secret::new(BASE64_URL_SAFE_NO_PAD.encode(der))),
            Err(_) => fail!(Unavailable, "cannot generate a DPoP key"),
        }
    }

    /// Creates a signer. Pass `token` for proofs to the MCP server, which contain its hash; pass
    /// `None` for the token endpoint.
    pub(crate) fn new(key: &Secret, token: Option<&Secret>) -> Result<Self> {
        let pair = BASE64_URL_SAFE_NO_PAD.decode(key.expose()).ok().and_then(|der| {
            EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &der, &SystemRandom::new())
                .ok()
        });
        let Some(pair) = pair else { fail!(Store, "the stored DPoP key is corrupt; log in again") };
        // An uncompressed point: a tag byte, then both coordinates.
        let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
        let [x, y] = [x, y].map(|coordinate| BASE64_URL_SAFE_NO_PAD.encode(coordinate));
        let jwk = json!({ "kty": "EC", "crv": "P-256", "x": x, "y": y });
        let header = encode_segment(&json!({ "typ": "dpop+jwt", "alg": "ES256", "jwk": jwk }));
        Ok(Self {
            key: SigningKey::from_es256_pair(pair),
            header,
            token_hash: token.map(Secret::hash),
        })
    }

    pub(crate) fn create_proof(
        &self,
        method: &Method,
        uri: &Uri,
        nonce: Option<&str>,
    ) -> Result<HeaderValue> {
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        let claims = Claims {
            jti: Secret::random()?,
            htm: method.as_str(),
            htu: format!("{}://{authority}{}", uri.scheme_str().unwrap_or_default(), uri.path()),
            iat: get_unix_time(),
            ath: self.token_hash.as_deref(),
            nonce,
        };
        super::http_client::build_sensitive_header(self.key.sign(&self.header, &claims)?)
    }
}

/// Returns the `DPoP-Nonce` header, which subsequent proofs must contain.
pub(crate) fn get_nonce(headers: &HeaderMap) -> Option<&str> {
    headers.get("dpop-nonce")?.to_str().ok()
}
