//! The settings of the default HTTP client.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use mcp_core::TransportError;
use rustls::pki_types::CertificateDer;

use super::dial::{Dialer, Proxies, SystemResolver};
use super::tls::{self, Tls};
use super::{HyperClient, Redirects, Resolve, Shared};
use crate::client::error;

/// Just under the 5 s after which Node.js and uvicorn close an idle connection. A request that
/// races with the server's close is indistinguishable from one that was executed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// Settings for a [`HyperClient`].
#[derive(Clone)]
#[must_use]
pub struct HyperClientBuilder {
    roots: Vec<Vec<u8>>,
    proxy: Option<String>,
    redirects: Redirects,
    resolver: Arc<dyn Resolve>,
    idle_timeout: Duration,
    max_decoded_size: usize,
}

impl HyperClientBuilder {
    /// Trusts the certificates in `pem` in addition to the system's root certificates. May be
    /// called repeatedly.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.roots.push(pem.into());
        self
    }

    /// Sends every request through the HTTP or HTTPS proxy at `url`, ignoring environment
    /// variables.
    ///
    /// By default, `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY` apply, and loopback
    /// addresses bypass the proxy. A user name and password in `url` are sent to the proxy.
    pub fn proxy(mut self, url: impl Into<String>) -> Self {
        self.proxy = Some(url.into());
        self
    }

    /// Disables proxies, including those set by environment variables.
    pub fn no_proxy(self) -> Self {
        self.proxy("")
    }

    /// Sets the redirect policy. The default follows 307 and 308 within the same origin.
    pub fn redirects(mut self, redirects: Redirects) -> Self {
        self.redirects = redirects;
        self
    }

    /// Resolves host names with `resolver` instead of the system resolver.
    pub fn resolver(mut self, resolver: impl Resolve) -> Self {
        self.resolver = Arc::new(resolver);
        self
    }

    /// Sets the idle timeout of HTTP/1 connections. The default is 4 s; zero disables reuse.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle_timeout = timeout;
        self
    }

    /// Sets the maximum output of one decompression step, in bytes. The default is 64 MiB.
    pub fn max_decoded_size(mut self, bytes: usize) -> Self {
        self.max_decoded_size = bytes;
        self
    }

    /// Builds the client. Fails if the proxy URL or a certificate cannot be parsed.
    pub fn build(self) -> Result<HyperClient, TransportError> {
        let mut roots = Vec::new();
        for pem in &self.roots {
            roots.extend(tls::parse_roots(pem)?);
        }
        let proxy = self.proxy.as_ref().map(|url| Matcher::builder().all(url).build_strict());
        // The URL may contain a password, so the error omits it.
        let proxy = proxy
            .transpose()
            .map_err(|_| error::config("the proxy URL is invalid; expected `http://host:port`"))?;
        Ok(self.build_with(proxy, roots))
    }

    pub(super) fn build_with(
        self,
        proxy: Option<Matcher>,
        roots: Vec<CertificateDer<'static>>,
    ) -> HyperClient {
        let dialer = Dialer {
            resolver: self.resolver,
            proxies: proxy.map_or(Proxies::Environment, |proxy| Proxies::Explicit(Box::new(proxy))),
            tls: Tls::new(roots),
            idle_timeout: self.idle_timeout,
        };
        HyperClient(Arc::new(Shared {
            dialer: Arc::new(dialer),
            pools: Mutex::default(),
            redirects: self.redirects,
            max_decoded_size: self.max_decoded_size,
        }))
    }
}

impl Default for HyperClientBuilder {
    fn default() -> Self {
        Self {
            roots: Vec::new(),
            proxy: None,
            redirects: Redirects::default(),
            resolver: Arc::new(SystemResolver),
            idle_timeout: IDLE_TIMEOUT,
            max_decoded_size: mcp_core::limits::MAX_CLIENT_MESSAGE_SIZE,
        }
    }
}

impl fmt::Debug for HyperClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HyperClientBuilder")
            .field("redirects", &self.redirects)
            .field("idle_timeout", &self.idle_timeout)
            .finish_non_exhaustive()
    }
}
