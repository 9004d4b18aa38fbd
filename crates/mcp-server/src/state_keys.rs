//! Encrypts and authenticates the `requestState` that a client returns in the next round.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, Payload};
use hmac::{Hmac, KeyInit, Mac};
use mcp_core::__private::lock;
use mcp_core::RpcError;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::Sha256;

use crate::encoder::malformed_result_error;
use crate::system::{now_ms, random_bytes, to_milliseconds};

/// The format version that prefixes every state, so that replicas on different releases can detect
/// a mismatch.
const FORMAT: &str = "2";
/// The previous format, which is signed but not encrypted. It is only read.
const SIGNED_FORMAT: &str = "1";

const NONCE_LENGTH: usize = 24;

/// The secret keys for `requestState`. The first key encrypts, and all keys decrypt.
///
/// Clones share the keys, so they can be rotated at runtime: add the new key as the second key on
/// every replica, then make it the first, then remove the old key. Use at least 32 random bytes per
/// key.
///
/// ```
/// use mcp_server::{Server, StateKeys};
///
/// # let (old, new) = ([1; 32], [2; 32]);
/// let keys = StateKeys::new([old]);
/// let server = Server::new("shop", "1.0").state_keys(keys.clone());
/// keys.set([new, old]);
/// ```
#[derive(Clone)]
pub struct StateKeys(Arc<Mutex<Vec<Hmac<Sha256>>>>);

impl StateKeys {
    /// Creates a key set. The first of `keys` encrypts.
    pub fn new(keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let this = Self(Arc::default());
        this.set(keys);
        this
    }

    /// Replaces the keys. Empty keys, such as from an unset environment variable, are ignored.
    pub fn set(&self, keys: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let keys = keys.into_iter().filter(|key| !key.as_ref().is_empty());
        let keys = keys.filter_map(|key| Hmac::new_from_slice(key.as_ref()).ok()).collect();
        *lock(&self.0) = keys;
    }

    pub(crate) fn random() -> Self {
        Self::new(random_bytes::<32>())
    }

    /// Encodes and encrypts `value`. The result decrypts only with the same `binding` and within
    /// `lifetime`.
    pub(crate) fn encrypt_state(
        &self,
        value: &impl Serialize,
        binding: &str,
        lifetime: Duration,
    ) -> Result<String, RpcError> {
        let expiry = now_ms().saturating_add(to_milliseconds(lifetime));
        let body = serde_json::to_vec(&(expiry, value)).map_err(malformed_result_error)?;
        let key = lock(&self.0).first().cloned();
        let key =
            key.ok_or_else(|| RpcError::internal("The server has no key for `requestState`"))?;
        let nonce = random_bytes::<NONCE_LENGTH>()?;
        let payload = Payload { msg: &body, aad: binding.as_bytes() };
        let ciphertext = derive_cipher(key).encrypt(&nonce.into(), payload);
        let ciphertext =
            ciphertext.map_err(|_| RpcError::internal("`requestState` is too large to encrypt"))?;
        Ok(format!(
            "{FORMAT}.{}",
            BASE64_URL_SAFE_NO_PAD.encode([&nonce[..], &ciphertext].concat())
        ))
    }

    pub(crate) fn decrypt_state<T: DeserializeOwned>(
        &self,
        state: &str,
        binding: &str,
    ) -> Result<T, RpcError> {
        let reject = |reason| {
            RpcError::invalid_params(format!(
                "`requestState` {reason}; retry the request without it"
            ))
        };
        let (expiry, value) = self.decrypt_and_decode(state, binding).ok_or_else(|| {
            reject("was altered, or belongs to another caller, request or server")
        })?;
        if now_ms() < expiry { Ok(value) } else { Err(reject("has expired")) }
    }

    fn decrypt_and_decode<T: DeserializeOwned>(
        &self,
        state: &str,
        binding: &str,
    ) -> Option<(u64, T)> {
        let decode = |text| BASE64_URL_SAFE_NO_PAD.decode(text).ok();
        let mut keys = lock(&self.0).clone().into_iter();
        let body = match state.split_once('.')? {
            (FORMAT, encoded) => {
                let bytes = decode(encoded)?;
                let (nonce, msg) = bytes.split_first_chunk::<NONCE_LENGTH>()?;
                let aad = binding.as_bytes();
                keys.find_map(|key| {
                    derive_cipher(key).decrypt(nonce.into(), Payload { msg, aad }).ok()
                })?
            }
            (SIGNED_FORMAT, _) => {
                let (signed, tag) = state.rsplit_once('.')?;
                let tag = decode(tag)?;
                keys.find_map(|key| compute_mac(key, signed, binding).verify_slice(&tag).ok())?;
                decode(signed.split_once('.')?.1)?
            }
            _ => return None,
        };
        serde_json::from_slice(&body).ok()
    }
}

/// Derives a cipher from `key`, which can have any length.
fn derive_cipher(key: Hmac<Sha256>) -> XChaCha20Poly1305 {
    XChaCha20Poly1305::new(&compute_mac(key, FORMAT, "encryption key").finalize().into_bytes())
}

fn compute_mac(key: Hmac<Sha256>, signed: &str, binding: &str) -> Hmac<Sha256> {
    // The length prefix makes the boundary between `signed` and `binding` unambiguous.
    key.chain_update((signed.len() as u64).to_le_bytes()).chain_update(signed).chain_update(binding)
}

impl<K: AsRef<[u8]>, const N: usize> From<[K; N]> for StateKeys {
    fn from(keys: [K; N]) -> Self {
        Self::new(keys)
    }
}

impl fmt::Debug for StateKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StateKeys(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_is_unreadable_without_the_key() {
        let keys = StateKeys::new([[1; 32]]);
        let state = keys.encrypt_state(&"secret", "binding", Duration::MAX).unwrap();
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(state.strip_prefix("2.").unwrap()).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("secret"));
        assert_eq!(keys.decrypt_state::<String>(&state, "binding").unwrap(), "secret");
    }

    #[test]
    fn state_of_each_format_opens_only_with_its_binding() {
        let keys = StateKeys::new([[2; 32], [1; 32]]);
        for state in [
            "1.WzkwMDcxOTkyNTQ3NDA5OTEsInNlY3JldCJd.nJEUJiw6MjHYnHQuiSiAelsDuqQ2Z8DILzJIo7KMjok",
            "2.9o2yZKV1dH7hM71mC0fo5fyUjbmMmZE3x9d59pbbPTMu-ZHOotAcfhAf9Wdv6UJmCstasOj9SPf1KqYzRy1A0gDguQ",
        ] {
            assert_eq!(keys.decrypt_state::<String>(state, "binding").unwrap(), "secret");
            assert!(keys.decrypt_state::<String>(state, "other").is_err());
        }
    }
}
