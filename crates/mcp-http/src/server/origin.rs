//! `Host` and `Origin` validation (DNS rebinding and CSRF protection), and CORS headers.

use std::net::IpAddr;

use http::StatusCode;
use http::header::{self, HeaderMap, HeaderValue};
use http::request::Parts;
use mcp_core::__private::is_loopback_host;

use super::error_response::Rejection;

const WILDCARD: &str = "*";

/// The allowed values of `Host` and `Origin`.
#[derive(Clone, Debug, Default)]
pub(super) struct OriginPolicy {
    hosts: Vec<String>,
    origins: Vec<String>,
    /// Whether any IP address is allowed as `Host`. Set when bound to a non-loopback address. It is
    /// safe because DNS rebinding requires a host name.
    pub allows_any_ip_address: bool,
}

impl OriginPolicy {
    pub fn add_host(&mut self, host: &str) {
        self.hosts.push(strip_port(host).to_owned());
    }

    pub fn add_origin(&mut self, origin: &str) {
        self.origins.push(origin.trim_end_matches('/').to_owned());
    }

    /// Rejects a disallowed host or origin. Returns the origin if the response needs CORS headers.
    pub fn check(&self, request: &Parts) -> Result<Option<HeaderValue>, Rejection> {
        let authority = match request.headers.get(header::HOST) {
            Some(host) => host.to_str().unwrap_or_default(),
            // HTTP/2 has the host in the URI. A request with neither is in-process, or at least not
            // from a browser.
            None => request.uri.authority().map_or("localhost", |authority| authority.as_str()),
        };
        let host = strip_port(authority);
        if !(is_loopback_host(host)
            || is_listed(&self.hosts, host)
            || (self.allows_any_ip_address && parse_ip_address(host).is_some()))
        {
            let message = format!(
                "the host {host:?} is not allowed; the server can allow it with `allow_host`"
            );
            return Err(Rejection::new(StatusCode::FORBIDDEN, message));
        }

        let Some(value) = request.headers.get(header::ORIGIN) else { return Ok(None) };
        let origin = value.to_str().unwrap_or_default();
        if is_listed(&self.origins, origin) {
            return Ok(Some(value.clone()));
        }
        // Loopback and same-origin requests are accepted without CORS headers, so browsers still
        // block them cross-origin.
        match origin.split_once("://") {
            Some(("http" | "https", origin_authority))
                if is_loopback_host(strip_port(origin_authority)) =>
            {
                Ok(None)
            }
            Some(("http" | "https", origin_authority))
                if origin_authority.eq_ignore_ascii_case(authority) && !self.allows_any_host() =>
            {
                Ok(None)
            }
            _ => {
                let message = format!(
                    "the origin {origin:?} is not allowed; the server can allow it with `allow_origin`"
                );
                Err(Rejection::new(StatusCode::FORBIDDEN, message))
            }
        }
    }

    fn allows_any_host(&self) -> bool {
        self.hosts.iter().any(|host| host == WILDCARD)
    }
}

/// Adds the CORS headers that allow a page at `origin` to read the response.
pub(super) fn add_cors_headers(origin: HeaderValue, reply: &mut HeaderMap) {
    reply.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    reply.insert(
        header::ACCESS_CONTROL_EXPOSE_HEADERS,
        HeaderValue::from_static("mcp-session-id, www-authenticate, retry-after"),
    );
    reply.append(header::VARY, HeaderValue::from_static("origin"));
}

/// Adds the headers of a CORS preflight response. They take effect only with [`add_cors_headers`].
pub(super) fn add_preflight_headers(request: &HeaderMap, reply: &mut HeaderMap) {
    reply.insert(
        header::ACCESS_CONTROL_ALLOW_METHODS,
        HeaderValue::from_static("GET, POST, DELETE"),
    );
    reply.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("7200"));
    // Tools define their own `Mcp-Param-*` headers, so a fixed list is not sufficient.
    if let Some(requested) = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        reply.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, requested.clone());
    }
}

fn is_listed(list: &[String], name: &str) -> bool {
    list.iter().any(|entry| entry == WILDCARD || entry.eq_ignore_ascii_case(name))
}

fn strip_port(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => authority,
    }
}

fn parse_ip_address(host: &str) -> Option<IpAddr> {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host).parse().ok()
}
