//! Authorization server metadata URLs, and URL security checks.

use std::net::IpAddr;

use url::Url;

/// Returns the well-known metadata URLs of `issuer`, in the order that the MCP specification
/// requires.
pub(crate) fn build_metadata_urls(issuer: &Url) -> [Url; 3] {
    let path = issuer.path().trim_end_matches('/');
    let paths = [
        format!("/.well-known/oauth-authorization-server{path}"),
        format!("/.well-known/openid-configuration{path}"),
        format!("{path}/.well-known/openid-configuration"),
    ];
    paths.map(|path| replace_path(issuer, &path))
}

/// Returns `url` with its path replaced by `path`, and without a query or fragment.
pub(crate) fn replace_path(url: &Url, path: &str) -> Url {
    let mut url = url.clone();
    url.set_path(path);
    url.set_query(None);
    url.set_fragment(None);
    url
}

/// Whether `url` uses HTTPS, or HTTP with a loopback host.
pub(crate) fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(mcp_core::__private::is_loopback_host)
}

/// Returns the IP address of the host of `url`, if it is known without DNS resolution.
pub(crate) fn literal_address(url: &Url) -> Option<IpAddr> {
    mcp_core::__private::literal_address(url.host_str()?)
}
