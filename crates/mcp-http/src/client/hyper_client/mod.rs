//! The default [`HttpClient`], built on hyper's connection API.

mod dial;
mod http1;
mod http2;
mod pool;
mod redirect;
mod settings;
mod socket;
mod tls;

use std::fmt;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{self, HeaderValue};
use http::{Request, Response, StatusCode, Uri};
use mcp_core::__private::lock;
use mcp_core::http_client::{HttpBody, HttpClient, NoRedirect};
use mcp_core::{Outcome, TransportError};

pub use self::dial::Resolve;
pub use self::redirect::Redirects;
pub(super) use self::redirect::{Redirected, SeeOther};
pub use self::settings::HyperClientBuilder;

use self::dial::Dialer;
use self::pool::OriginPool;
use super::decode;
use crate::client::error;

/// The default `User-Agent`. Some firewalls reject requests without one.
pub(super) const USER_AGENT: HeaderValue =
    HeaderValue::from_static(concat!("mcp-stack/", env!("CARGO_PKG_VERSION")));

/// The maximum number of per-origin pools. One MCP server and its authorization server need two or
/// three; the limit is for widely shared clients.
const MAX_POOLS: usize = 64;

/// The default [`HttpClient`]: pooled connections, TLS, HTTP/2, proxies, redirects and decompression.
///
/// [`Http`](crate::Http) creates one by default. Build your own to share connections between
/// servers, or to replace the resolver. Clones share one connection pool.
///
/// ```
/// use mcp_http::{Http, HyperClient};
///
/// # fn main() -> Result<(), mcp_core::TransportError> {
/// let shared = HyperClient::builder().proxy("http://proxy.example.com:3128").build()?;
/// let docs = Http::new("https://example.com/docs/mcp").http_client(shared.clone());
/// let mail = Http::new("https://example.com/mail/mcp").http_client(shared);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct HyperClient(Arc<Shared>);

struct Shared {
    dialer: Arc<Dialer>,
    pools: Mutex<Vec<Arc<OriginPool>>>,
    redirects: Redirects,
    max_decoded_size: usize,
}

impl HyperClient {
    /// Creates a client that trusts the system's root certificates and reads its proxy from the
    /// environment.
    pub fn new() -> Self {
        HyperClientBuilder::default().build_with(None, Vec::new())
    }

    /// Returns a builder for a client with custom settings.
    pub fn builder() -> HyperClientBuilder {
        HyperClientBuilder::default()
    }
}

impl HttpClient for HyperClient {
    fn send(
        &self,
        mut request: Request<Bytes>,
    ) -> BoxFuture<'static, Result<Response<HttpBody>, TransportError>> {
        let shared = Arc::clone(&self.0);
        Box::pin(async move {
            request.headers_mut().entry(header::USER_AGENT).or_insert(USER_AGENT);
            let mut redirect_count = 0;
            // A 303 means that the request was executed, even if following the redirect fails.
            let mut has_run = false;
            let adjust_error = |error: TransportError, has_run| match has_run {
                true => error.with_outcome(Outcome::Unknown),
                false => error,
            };
            loop {
                let pool = shared
                    .get_or_create_pool(request.uri())
                    .map_err(|error| adjust_error(error, has_run))?;
                let mut response =
                    pool.send(&request).await.map_err(|error| adjust_error(error, has_run))?;
                if !redirect::is_redirect(&response)
                    || request.extensions().get::<NoRedirect>().is_some()
                {
                    if has_run {
                        response.extensions_mut().insert(SeeOther);
                    }
                    if redirect_count > 0 {
                        response.extensions_mut().insert(Redirected(request.uri().clone()));
                    }
                    return Ok(decode::decode_response(response, shared.max_decoded_size));
                }
                redirect_count += 1;
                has_run |= response.status() == StatusCode::SEE_OTHER;
                shared
                    .redirects
                    .follow(&mut request, &response, redirect_count)
                    .map_err(|error| adjust_error(error, has_run))?;
                super::body::drain(response.into_body());
            }
        })
    }
}

impl Shared {
    fn get_or_create_pool(&self, uri: &Uri) -> Result<Arc<OriginPool>, TransportError> {
        let mut pools = lock(&self.pools);
        if let Some(pool) = pools.iter().find(|pool| pool.matches_origin(uri)) {
            return Ok(Arc::clone(pool));
        }
        let pool = Arc::new(OriginPool::new(uri, Arc::clone(&self.dialer))?);
        if pools.len() == MAX_POOLS {
            pools.remove(0);
        }
        pools.push(Arc::clone(&pool));
        Ok(pool)
    }
}

impl Default for HyperClient {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for HyperClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HyperClient").field("redirects", &self.0.redirects).finish_non_exhaustive()
    }
}

/// Formats `error` with its sources, because hyper and rustls put the details in the innermost one.
fn format_error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Converts an error that occurred after the request, or part of it, was written.
fn map_hyper_error(error: &hyper::Error) -> TransportError {
    if error.is_parse() {
        return error::malformed(format!(
            "the response is not valid HTTP: {}",
            format_error_chain(error)
        ));
    }
    error::disconnected(format!("the connection was lost: {}", format_error_chain(error)))
}
