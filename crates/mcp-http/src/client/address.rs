//! Parsing and redaction of a server's URL.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use mcp_core::TransportError;
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::error;

/// Parses an `http` or `https` URL. The error omits `text`, which may contain an API key.
pub(super) fn parse_url(text: &str) -> Result<Url, TransportError> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
            Err(error::config("the URL must begin with `http://` or `https://`"))
        }
        Err(cause) => Err(error::config(format!("the URL is invalid: {cause}"))),
    }
}

/// Formats `url` without the components that may be secret: user, password, query and fragment.
pub(super) fn redact_url(url: &Url) -> String {
    mcp_core::__private::redact_url(url.as_str())
}

/// Converts `url` to a request URI, which has no user, password or fragment.
pub(super) fn to_request_uri(url: &Url) -> Result<Uri, TransportError> {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery])
        .parse()
        .map_err(|cause| error::config(format!("the URL is invalid: {cause}")))
}

/// Returns the `Authorization` header value for the user name and password in `url`, if it has any.
pub(super) fn basic_credentials(url: &Url) -> Option<String> {
    let (user, password) = (url.username(), url.password());
    (!user.is_empty() || password.is_some()).then(|| {
        let pair = format!("{user}:{}", password.unwrap_or_default());
        format!("Basic {}", BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>()))
    })
}
