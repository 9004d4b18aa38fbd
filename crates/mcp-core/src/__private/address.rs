//! Classifies hosts and redacts URLs.

use std::net::{IpAddr, Ipv4Addr};

/// The IP address that `host` denotes without a DNS lookup: an address literal, or loopback for
/// `localhost` and its subdomains (RFC 6761).
///
/// ```
/// use mcp_core::__private::literal_address;
///
/// assert_eq!(literal_address("app.localhost."), literal_address("[::ffff:127.0.0.1]"));
/// assert_eq!(literal_address("localhost.example.com"), None);
/// ```
pub fn literal_address(host: &str) -> Option<IpAddr> {
    let is_local = host.trim_end_matches('.').rsplit('.').next()?.eq_ignore_ascii_case("localhost");
    let address = host.trim_matches(['[', ']']).parse().ok();
    address.or(is_local.then_some(Ipv4Addr::LOCALHOST.into())).map(|ip: IpAddr| ip.to_canonical())
}

/// Whether `host` denotes a loopback address without a DNS lookup.
pub fn is_loopback_host(host: &str) -> bool {
    literal_address(host).is_some_and(|address| address.is_loopback())
}

/// Whether `host` denotes this machine, so that a proxy would connect to its own machine instead.
///
/// ```
/// use mcp_core::__private::bypasses_proxy;
///
/// assert!(["localhost", "LOCALHOST.", "app.localhost", "127.8.0.1", "::1", "0.0.0.0"].into_iter().all(bypasses_proxy));
/// assert!(!["localhost.example.com", "notlocalhost", "192.0.2.1"].into_iter().any(bypasses_proxy));
/// ```
pub fn bypasses_proxy(host: &str) -> bool {
    // Servers print `0.0.0.0` as their listening address, and users paste it.
    literal_address(host).is_some_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

/// `url` without the components that can hold a secret: user info, query and fragment.
///
/// ```
/// use mcp_core::__private::redact_url;
///
/// assert_eq!(redact_url("https://user:p@ss@example.com/a@b?key=1#top"), "https://example.com/a@b");
/// assert_eq!(redact_url("urn:report?token=1"), "urn:report");
/// ```
pub fn redact_url(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let authority = rest.split('/').next().unwrap_or_default();
    let host_start = authority.rfind('@').map_or(0, |index| index + 1);
    format!("{scheme}://{}", &rest[host_start..])
}
