use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, Ed25519KeyPair, RsaKeyPair};
use rustls_pki_types::PrivateKeyDer;
use rustls_pki_types::pem::PemObject;
use serde::Serialize;
use serde_json::json;

use super::error::{Result, fail};
use super::login::get_unix_time;
use super::secret::Secret;

/// A client's private key, for `private_key_jwt` authentication.
///
/// The key type determines the algorithm: ES256, ES384, EdDSA or RS256.
#[derive(Clone)]
pub struct SigningKey {
    pair: Arc<KeyPair>,
    algorithm: &'static str,
    id: Option<String>,
}

enum KeyPair {
    Ecdsa(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
    Rsa(RsaKeyPair),
}

impl SigningKey {
    /// Reads an unencrypted PKCS#8 key (`BEGIN PRIVATE KEY`) or PKCS#1 key (`BEGIN RSA PRIVATE KEY`).
    pub fn from_pem(pem: impl AsRef<[u8]>) -> Result<Self> {
        let key = match PrivateKeyDer::from_pem_slice(pem.as_ref()) {
            Ok(PrivateKeyDer::Pkcs8(der)) => Self::from_pkcs8(der.secret_pkcs8_der()),
            Ok(PrivateKeyDer::Pkcs1(der)) => RsaKeyPair::from_der(der.secret_pkcs1_der())
                .ok()
                .map(|pair| Self::new(KeyPair::Rsa(pair), "RS256")),
            _ => None,
        };
        let Some(key) = key else {
            fail!(
                Settings,
                "the signing key is not an unencrypted P-256, P-384, Ed25519 or RSA (2048 to 4096 bits) key in \
                 PKCS#8 PEM; `openssl pkcs8 -topk8 -nocrypt` converts other forms"
            );
        };
        Ok(key)
    }

    /// Sets the `kid` that identifies this key at the authorization server.
    #[must_use]
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    fn new(pair: KeyPair, algorithm: &'static str) -> Self {
        Self { pair: Arc::new(pair), algorithm, id: None }
    }

    fn from_pkcs8(der: &[u8]) -> Option<Self> {
        let parse_ecdsa =
            |curve| EcdsaKeyPair::from_pkcs8(curve, der, &SystemRandom::new()).map(KeyPair::Ecdsa);
        let key = parse_ecdsa(&signature::ECDSA_P256_SHA256_FIXED_SIGNING)
            .map(|pair| Self::new(pair, "ES256"))
            .or_else(|_| {
                parse_ecdsa(&signature::ECDSA_P384_SHA384_FIXED_SIGNING)
                    .map(|pair| Self::new(pair, "ES384"))
            })
            .or_else(|_| {
                RsaKeyPair::from_pkcs8(der).map(|pair| Self::new(KeyPair::Rsa(pair), "RS256"))
            })
            .or_else(|_| {
                Ed25519KeyPair::from_pkcs8_maybe_unchecked(der)
                    .map(|pair| Self::new(KeyPair::Ed25519(pair), "EdDSA"))
            });
        key.ok()
    }

    pub(crate) fn from_es256_pair(pair: EcdsaKeyPair) -> Self {
        Self::new(KeyPair::Ecdsa(pair), "ES256")
    }

    /// Creates a single-use client assertion (RFC 7523) with `issuer` as audience, valid for 60
    /// seconds.
    pub(crate) fn create_assertion(&self, client_id: &str, issuer: &str) -> Result<Secret> {
        let mut header = json!({ "alg": self.algorithm, "typ": "JWT" });
        if let Some(id) = &self.id {
            header["kid"] = id.as_str().into();
        }
        let claims = json!({
            "iss": client_id, "sub": client_id, "aud": issuer,
            "jti": Secret::random()?, "iat": get_unix_time(), "exp": get_unix_time() + 60,
        });
        self.sign(&encode_segment(&header), &claims).map(Secret::new)
    }

    /// Returns a signed JWT in compact serialization. `header` is the output of [`encode_segment`].
    pub(crate) fn sign(&self, header: &str, claims: &impl Serialize) -> Result<String> {
        let mut jwt = format!("{header}.{}", encode_segment(claims));
        let (random, message) = (SystemRandom::new(), jwt.as_bytes());
        let signature = match &*self.pair {
            KeyPair::Ecdsa(pair) => {
                pair.sign(&random, message).map(|signature| signature.as_ref().to_vec())
            }
            KeyPair::Ed25519(pair) => Ok(pair.sign(message).as_ref().to_vec()),
            KeyPair::Rsa(pair) => {
                let mut bytes = vec![0; pair.public().modulus_len()];
                pair.sign(&signature::RSA_PKCS1_SHA256, &random, message, &mut bytes)
                    .map(|()| bytes)
            }
        };
        let Ok(signature) = signature else {
            fail!(Unavailable, "signing with the {} key failed", self.algorithm)
        };
        jwt.push('.');
        BASE64_URL_SAFE_NO_PAD.encode_string(signature, &mut jwt);
        Ok(jwt)
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SigningKey")
            .field("algorithm", &self.algorithm)
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}

pub(crate) fn encode_segment(value: &impl Serialize) -> String {
    BASE64_URL_SAFE_NO_PAD
        .encode(serde_json::to_vec(value).expect("headers and claims serialize to JSON"))
}
