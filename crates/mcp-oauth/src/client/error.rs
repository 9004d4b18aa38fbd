use std::error::Error;
use std::fmt;
use std::sync::Arc;

use url::Url;

/// An error from a login, token refresh or logout. It never contains a token or a secret.
///
/// The error of a failed call has it in its source chain; use [`OAuthError::find`] to get it.
#[derive(Clone, Debug)]
pub struct OAuthError {
    kind: OAuthErrorKind,
    message: String,
    code: Option<String>,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

/// The category of an [`OAuthError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OAuthErrorKind {
    /// The user must log in, and this [`OAuth`](crate::OAuth) cannot prompt the user.
    LoginRequired,
    /// The authorization server or the user rejected the request. See [`OAuthError::code`].
    Rejected,
    /// The user did not complete the login before the timeout.
    TimedOut,
    /// No usable metadata was found.
    Discovery,
    /// A URL, issuer, resource or `state` failed a security check.
    Untrusted,
    /// A server is unreachable or failing. A retry may succeed.
    Unavailable,
    /// The [`TokenStore`](crate::TokenStore) failed.
    Store,
    /// A setting is invalid or missing, or an application callback failed.
    Settings,
}

impl OAuthError {
    /// Returns the first `OAuthError` in the source chain of `error`, including `error` itself.
    pub fn find<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        std::iter::successors(Some(error), |&error| error.source())
            .find_map(<dyn Error>::downcast_ref)
    }

    /// Returns the error's category.
    pub fn kind(&self) -> OAuthErrorKind {
        self.kind
    }

    /// Whether the user must log in before the call can succeed.
    pub fn is_login_required(&self) -> bool {
        self.kind == OAuthErrorKind::LoginRequired
    }

    /// The OAuth error code that a server sent, such as `access_denied`.
    pub fn code(&self) -> Option<&str> {
        self.code.as_deref()
    }

    pub(crate) fn new(kind: OAuthErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), code: None, source: None }
    }

    /// Creates an error with `cause` as its source and `context` as its message prefix.
    pub(crate) fn from_cause(
        kind: OAuthErrorKind,
        context: impl fmt::Display,
        cause: impl Into<BoxError>,
    ) -> Self {
        let cause = cause.into();
        let message = format!("{context}: {cause}");
        Self { source: Some(cause.into()), ..Self::new(kind, message) }
    }

    /// Creates an error from an OAuth error response to `action`, with a hint for common codes.
    pub(crate) fn from_error_response(
        action: impl fmt::Display,
        code: &str,
        description: Option<&str>,
    ) -> Self {
        let code = sanitize_for_display(code);
        let description = description
            .map(|text| format!(" ({})", sanitize_for_display(text)))
            .unwrap_or_default();
        let (kind, hint) = match code.as_str() {
            "server_error" | "temporarily_unavailable" => {
                (OAuthErrorKind::Unavailable, "; try again later")
            }
            "invalid_target" => {
                (OAuthErrorKind::Rejected, "; this provider may need `resource` or `omit_resource`")
            }
            "invalid_scope" => (
                OAuthErrorKind::Rejected,
                "; check `scopes`, and the scopes that the provider allows for this client",
            ),
            "invalid_client" => {
                (OAuthErrorKind::Rejected, "; check `client_id`, `client_secret` and `client_auth`")
            }
            "invalid_redirect_uri" => {
                (OAuthErrorKind::Rejected, "; set a `redirect_uri` that the provider allows")
            }
            _ => (OAuthErrorKind::Rejected, ""),
        };
        let message = format!("{action} was rejected: {code}{description}{hint}");
        Self { code: Some(code), ..Self::new(kind, message) }
    }

    pub(crate) fn with_kind(self, kind: OAuthErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn with_hint(mut self, hint: &str) -> Self {
        self.message = format!("{}; {hint}", self.message);
        self
    }

    /// Prefixes the message with the `server` URL, for errors that no transport adds it to.
    pub(crate) fn with_server(mut self, server: &Url) -> Self {
        self.message = format!("`{}`: {}", redact_url(server), self.message);
        self
    }
}

impl fmt::Display for OAuthError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for OAuthError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

pub(crate) type BoxError = Box<dyn Error + Send + Sync>;
pub(crate) type Result<T, E = OAuthError> = std::result::Result<T, E>;

/// Returns an error of the given kind, with a formatted message.
macro_rules! fail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::OAuthError::new($crate::OAuthErrorKind::$kind, format!($($message)+)))
    };
}
pub(crate) use fail;

/// Truncates untrusted `text` and removes its control characters.
pub(crate) fn sanitize_for_display(text: &str) -> String {
    mcp_core::__private::sanitize_for_display(text.as_bytes())
}

/// Formats `url` without its credentials, query and fragment, which may contain secrets.
pub(crate) fn redact_url(url: &Url) -> String {
    sanitize_for_display(&mcp_core::__private::redact_url(url.as_str()))
}
