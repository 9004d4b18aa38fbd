//! Server-side bearer token verification.

use std::fmt;
use std::hint::black_box;
use std::sync::Arc;

use crate::{BoxFuture, Identity};

/// Checks the bearer token of each HTTP request.
///
/// A closure that takes the token is a verifier:
///
/// ```
/// use mcp_core::{Identity, TokenError, TokenVerifier};
///
/// fn api_keys() -> impl TokenVerifier {
///     |token: String| async move {
///         let subject = look_up(&token).await.ok_or(TokenError::Invalid("unknown key".into()))?;
///         Ok(Identity { subject, ..Identity::default() })
///     }
/// }
/// # async fn look_up(_: &str) -> Option<String> { None }
/// ```
pub trait TokenVerifier: Send + Sync + 'static {
    /// Verifies `token` and returns its identity. The token must be unexpired and have this server
    /// as its audience.
    fn verify<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<Identity, TokenError>>;

    /// The OAuth protected resource metadata that the server publishes, if tokens are issued
    /// through OAuth.
    fn resource(&self) -> Option<ProtectedResource> {
        None
    }
}

impl<F, R> TokenVerifier for F
where
    F: Fn(String) -> R + Send + Sync + 'static,
    R: Future<Output = Result<Identity, TokenError>> + Send + 'static,
{
    fn verify<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<Identity, TokenError>> {
        Box::pin(self(token.to_owned()))
    }
}

/// OAuth protected resource metadata (RFC 9728).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProtectedResource {
    /// The URL at which clients reach the server, such as `https://mcp.example.com/mcp`.
    pub url: String,
    /// The authorization servers whose tokens the server accepts.
    pub issuers: Vec<String>,
}

/// A token verification failure. The message is sent to the client, so it must not contain the
/// token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TokenError {
    /// The token is invalid; the client should obtain a new one.
    Invalid(String),
    /// Verification is temporarily unavailable; the client should retry with the same token.
    Unavailable(String),
}

impl fmt::Display for TokenError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(reason) => write!(f, "the token is not valid: {reason}"),
            Self::Unavailable(reason) => {
                write!(f, "token verification is temporarily unavailable: {reason}")
            }
        }
    }
}

impl std::error::Error for TokenError {}

/// A [`TokenVerifier`] that accepts one static token, shared by all clients.
#[derive(Clone)]
#[doc(alias = "StaticTokenVerifier")]
pub struct FixedToken {
    secret: Arc<str>,
    scopes: Vec<String>,
}

impl FixedToken {
    /// Accepts only `secret`. Surrounding whitespace is trimmed, and an empty secret matches no
    /// token.
    pub fn new(secret: impl AsRef<str>) -> Self {
        Self { secret: secret.as_ref().trim().into(), scopes: Vec::new() }
    }

    /// Sets the scopes that the token grants. Defaults to none.
    pub fn scopes(self, scopes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { scopes: scopes.into_iter().map(Into::into).collect(), ..self }
    }

    /// Compares in constant time with respect to the first differing byte, to prevent timing
    /// attacks.
    fn matches(&self, token: &str) -> bool {
        let pairs = token.bytes().zip(self.secret.bytes());
        let difference = pairs.fold(0, |difference, (a, b)| black_box(difference | (a ^ b)));
        difference == 0 && token.len() == self.secret.len() && !token.is_empty()
    }
}

impl TokenVerifier for FixedToken {
    fn verify<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<Identity, TokenError>> {
        Box::pin(async move {
            if !self.matches(token) {
                return Err(TokenError::Invalid(
                    "it does not match the server's static token".into(),
                ));
            }
            let scopes = self.scopes.clone();
            Ok(Identity { subject: "bearer".into(), scopes, ..Identity::default() })
        })
    }
}

impl fmt::Debug for FixedToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FixedToken").field("scopes", &self.scopes).finish_non_exhaustive()
    }
}
