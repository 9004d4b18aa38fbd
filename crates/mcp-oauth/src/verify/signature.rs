//! A `jsonwebtoken` signature backend based on ring, which is already a dependency through TLS.
//!
//! `jsonwebtoken` has one backend per process, and panics if Cargo features select two. This crate
//! therefore enables no backend feature, and installs its own only if the application has none.

use jsonwebtoken::crypto::{CryptoProvider, JwtVerifier, KeyUtils};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::signature::{Error, Verifier};
use jsonwebtoken::{Algorithm, DecodingKey, DecodingKeyKind};
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};

static RING: CryptoProvider = CryptoProvider {
    signer_factory: |_, _| Err(ErrorKind::UnsupportedAlgorithm.into()),
    verifier_factory: |&algorithm, key| Ok(Box::new(PublicKey { algorithm, key: key.clone() })),
    key_utils: KeyUtils::new_unimplemented(),
};

/// Installs the ring backend if there is no default. Called at verification time, so that the
/// application can install its own backend first.
pub(super) fn ensure_backend() {
    if CryptoProvider::try_get_default().is_none() {
        // Fails only if another backend was installed concurrently, which is equally usable.
        let _ = RING.install_default();
    }
}

struct PublicKey {
    algorithm: Algorithm,
    key: DecodingKey,
}

impl JwtVerifier for PublicKey {
    fn algorithm(&self) -> Algorithm {
        self.algorithm
    }
}

impl Verifier<Vec<u8>> for PublicKey {
    fn verify(&self, message: &[u8], signature_bytes: &Vec<u8>) -> Result<(), Error> {
        let verify_rsa = |padding| match self.key.kind() {
            DecodingKeyKind::RsaModulusExponent { n, e } => {
                RsaPublicKeyComponents { n, e }.verify(padding, message, signature_bytes).ok()
            }
            DecodingKeyKind::SecretOrDer(_) => None,
        };
        let verify_curve = |curve| {
            let point = self.key.try_get_as_bytes().ok()?;
            UnparsedPublicKey::new(curve, point).verify(message, signature_bytes).ok()
        };
        match self.algorithm {
            Algorithm::RS256 => verify_rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
            Algorithm::RS384 => verify_rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
            Algorithm::RS512 => verify_rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
            Algorithm::PS256 => verify_rsa(&signature::RSA_PSS_2048_8192_SHA256),
            Algorithm::PS384 => verify_rsa(&signature::RSA_PSS_2048_8192_SHA384),
            Algorithm::PS512 => verify_rsa(&signature::RSA_PSS_2048_8192_SHA512),
            Algorithm::ES256 => verify_curve(&signature::ECDSA_P256_SHA256_FIXED),
            Algorithm::ES384 => verify_curve(&signature::ECDSA_P384_SHA384_FIXED),
            Algorithm::EdDSA => verify_curve(&signature::ED25519),
            _ => None,
        }
        .ok_or_else(Error::new)
    }
}
