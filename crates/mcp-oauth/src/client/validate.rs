use url::Url;

use super::error::{Result, fail, redact_url, sanitize_for_display};
use crate::issuer::is_secure;

/// Validates the `iss` parameter of an authorization response (RFC 9207).
///
/// `expected` is the issuer recorded before the authorization request, and `advertised` is the
/// metadata's `authorization_response_iss_parameter_supported`. `received` must equal `expected`
/// exactly, without normalization. Call this before using any other parameter of the response,
/// including `error`.
///
/// ```
/// use mcp_oauth::validate_issuer;
///
/// assert!(validate_issuer("https://id.example", Some("https://id.example"), true).is_ok());
/// assert!(validate_issuer("https://id.example", Some("https://id.example/"), false).is_err());
/// assert!(validate_issuer("https://id.example", None, true).is_err());
/// ```
pub fn validate_issuer(expected: &str, received: Option<&str>, advertised: bool) -> Result<()> {
    match received {
        Some(received) if received != expected => fail!(
            Untrusted,
            "expected `iss` to be `{}` in the authorization response, but received `{}`",
            sanitize_for_display(expected),
            sanitize_for_display(received)
        ),
        None if advertised => {
            fail!(
                Untrusted,
                "`{}` advertises the `iss` parameter, but the authorization response has none",
                sanitize_for_display(expected)
            )
        }
        _ => Ok(()),
    }
}

/// Validates that `uri` is absolute, has no fragment or credentials, and uses HTTPS or a loopback
/// host.
///
/// ```
/// use mcp_oauth::validate_redirect_uri;
///
/// assert!(validate_redirect_uri("http://127.0.0.1:7001/callback").is_ok());
/// assert!(validate_redirect_uri("http://app.example/callback").is_err());
/// ```
pub fn validate_redirect_uri(uri: &str) -> Result<Url> {
    let url = parse_url("redirect URI", uri)?;
    if url.fragment().is_some() || has_credentials(&url) {
        fail!(
            Settings,
            "the redirect URI `{}` must have no fragment and no credentials",
            redact_url(&url)
        );
    }
    if !is_secure(&url) {
        fail!(
            Settings,
            "the redirect URI `{}` must use HTTPS, or HTTP on loopback",
            redact_url(&url)
        );
    }
    Ok(url)
}

/// Validates that `text` can be used as the URL of a client ID metadata document.
pub(crate) fn validate_metadata_url(text: &str) -> Result<()> {
    let url = parse_url("client metadata URL", text)?;
    // `Url::parse` removes dot segments, but the original text is sent as `client_id`.
    let has_dot_segments = text
        .split('?')
        .take(1)
        .flat_map(|path| path.split('/'))
        .any(|part| matches!(part, "." | ".."));
    if url.scheme() != "https" || url.path() == "/" {
        fail!(Settings, "the client metadata URL must use HTTPS and have a path");
    }
    if has_dot_segments || url.fragment().is_some() || has_credentials(&url) {
        fail!(
            Settings,
            "the client metadata URL must have no `.` or `..` segment, fragment or credentials"
        );
    }
    Ok(())
}

/// Parses a URL from the application's settings. `name` identifies it in the error message.
pub(crate) fn parse_url(name: &str, text: &str) -> Result<Url> {
    match Url::parse(text) {
        Ok(url) => Ok(url),
        Err(error) => fail!(Settings, "the {name} is not a URL: {error}"),
    }
}

pub(crate) fn has_credentials(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

/// Whether `resource` identifies `server`: it has the same origin, and its path is the server's
/// path or an ancestor of it. RFC 8707 forbids a fragment in `resource`.
pub(crate) fn is_resource_for_server(resource: &str, server: &Url) -> bool {
    Url::parse(resource).is_ok_and(|resource| {
        let path_suffix = server.path().strip_prefix(resource.path().trim_end_matches('/'));
        resource.origin() == server.origin()
            && resource.fragment().is_none()
            && path_suffix.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resource_matches_only_same_origin_and_ancestor_paths() {
        let server = "https://a.test/v2/mcp?key=1".parse().unwrap();
        for resource in
            ["https://a.test", "HTTPS://A.test:443/", "https://a.test/v2", "https://a.test/v2/mcp/"]
        {
            assert!(is_resource_for_server(resource, &server), "{resource}");
        }
        for resource in [
            "https://a.test/v",
            "https://a.test/v2/mcp/x",
            "http://a.test",
            "https://b.test",
            "api://a",
        ] {
            assert!(!is_resource_for_server(resource, &server), "{resource}");
        }
    }

    #[test]
    fn redirect_uris_are_https_or_loopback() {
        for uri in ["https://app.test/cb?x=1", "http://localhost:1/cb", "http://[::1]/"] {
            assert!(validate_redirect_uri(uri).is_ok(), "{uri}");
        }
        for uri in [
            "/cb",
            "http://localhost.test/",
            "https://app.test/#x",
            "https://u:p@app.test",
            "javascript:1",
        ] {
            assert!(validate_redirect_uri(uri).is_err(), "{uri}");
        }
    }
}
