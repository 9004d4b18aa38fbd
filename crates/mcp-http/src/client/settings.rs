//! The configuration of a Streamable HTTP client transport.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue};
use mcp_core::http_client::{AuthorizedClient, Authorizer, HttpClient, HttpRequest, HttpResponse};
use mcp_core::{BoxFuture, Connect, ConnectOptions, Transport, TransportError};

use super::endpoint::{ComputeHeaders, Endpoint};
use super::session::HttpTransport;
use super::{HyperClientBuilder, Redirects, address, decode, error, hyper_client};

/// Connects to the server at a URL over Streamable HTTP, with any protocol version that defines it.
///
/// An invalid setting is reported on connect, before any request is sent.
///
/// ```
/// use mcp_http::Http;
///
/// let server = Http::new("https://example.com/mcp").bearer("token").header("X-Team", "docs");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Http {
    url: String,
    headers: Vec<(String, String)>,
    compute_headers: Option<ComputeHeaders>,
    authorizer: Option<Arc<dyn Authorizer>>,
    custom_client: Option<Arc<dyn HttpClient>>,
    client_builder: HyperClientBuilder,
}

impl Http {
    /// Creates a transport for `url`. A user name and password in it are sent as Basic credentials.
    pub fn new(url: impl AsRef<str>) -> Self {
        Self {
            url: url.as_ref().to_owned(),
            headers: Vec::new(),
            compute_headers: None,
            authorizer: None,
            custom_client: None,
            client_builder: HyperClientBuilder::default(),
        }
    }

    /// Sends a header with every request, replacing any earlier header with the same `name`. The
    /// protocol's own headers cannot be overridden.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sends each of `headers` with every request.
    pub fn headers(
        self,
        headers: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        headers.into_iter().fold(self, |http, (name, value)| http.header(name, value))
    }

    /// Calls `compute` for additional headers before every request. This disables result caching,
    /// because each request may be made on behalf of a different user.
    ///
    /// ```
    /// let server = mcp_http::Http::new("https://example.com/mcp")
    ///     .headers_with(|| async { Ok([("X-Key", std::fs::read_to_string("/run/secrets/key")?)]) });
    /// ```
    pub fn headers_with<F, H, N, V>(
        mut self,
        compute: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<H, Box<dyn Error + Send + Sync>>> + Send + 'static,
        H: IntoIterator<Item = (N, V)>,
        N: AsRef<str>,
        V: AsRef<str>,
    {
        self.compute_headers = Some(Arc::new(move || {
            let headers = compute();
            Box::pin(async move {
                build_header_map(headers.await.map_err(|cause| {
                    error::config(format!("cannot compute the headers: {cause}")).with_source(cause)
                })?)
            })
        }));
        self
    }

    /// Sends `Authorization: Bearer <token>` with every request.
    pub fn bearer(self, token: impl AsRef<str>) -> Self {
        self.header(AUTHORIZATION.as_str(), format!("Bearer {}", token.as_ref().trim()))
    }

    /// Gets credentials from `authorizer`, such as an OAuth client, and invokes it again after a
    /// 401 or 403.
    pub fn auth(mut self, authorizer: impl Authorizer) -> Self {
        self.authorizer = Some(Arc::new(authorizer));
        self
    }

    /// Sets the redirect policy. The default follows 307 and 308 within the same origin.
    pub fn redirects(self, redirects: Redirects) -> Self {
        Self { client_builder: self.client_builder.redirects(redirects), ..self }
    }

    /// Sends requests through the proxy at `url`; see [`HyperClientBuilder::proxy`].
    pub fn proxy(self, url: impl Into<String>) -> Self {
        Self { client_builder: self.client_builder.proxy(url), ..self }
    }

    /// Disables proxies, including those set by environment variables.
    pub fn no_proxy(self) -> Self {
        Self { client_builder: self.client_builder.no_proxy(), ..self }
    }

    /// Trusts the certificates in `pem` in addition to the system's root certificates.
    pub fn root_certificates(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { client_builder: self.client_builder.root_certificates(pem), ..self }
    }

    /// Sends all requests, including OAuth requests, with `client`. It is then responsible for
    /// redirects, proxies and certificates.
    pub fn http_client(mut self, client: impl HttpClient) -> Self {
        self.custom_client = Some(Arc::new(client));
        self
    }

    /// Validates the settings and builds the endpoint. `limit` is the maximum message size in
    /// bytes.
    pub(super) fn build_endpoint(&self, limit: usize) -> Result<Endpoint, TransportError> {
        let url = address::parse_url(&self.url)?;
        let basic =
            address::basic_credentials(&url).map(|value| (AUTHORIZATION.to_string(), value));
        let headers = build_header_map(basic.into_iter().chain(self.headers.iter().cloned()))?;
        let mut client: Arc<dyn HttpClient> = match self.custom_client.clone() {
            Some(client) => Arc::new(CustomClientAdapter { client, limit }),
            None => Arc::new(self.client_builder.clone().max_decoded_size(limit).build()?),
        };
        if let Some(authorizer) = &self.authorizer {
            client =
                Arc::new(AuthorizedClient::new(client, Arc::clone(authorizer)).keep_response());
        }
        let uri = address::to_request_uri(&url)?;
        Ok(Endpoint {
            cookies: Arc::new(super::cookies::CookieJar::new(uri.clone())),
            uri,
            url,
            server: None,
            headers: super::endpoint::add_default_headers(headers),
            compute_headers: self.compute_headers.clone(),
            authorizer: self.authorizer.clone(),
            client,
            limit,
        })
    }
}

impl Connect for Http {
    fn connect(
        &self,
        options: ConnectOptions,
    ) -> BoxFuture<'_, Result<Box<dyn Transport>, TransportError>> {
        Box::pin(async move {
            let endpoint = self.build_endpoint(options.max_message_size)?;
            options.resume_cookies.iter().for_each(|cookie| endpoint.cookies.store_cookie(cookie));
            Ok(Box::new(HttpTransport::new(endpoint, options.resume)?) as _)
        })
    }

    fn label(&self) -> String {
        address::parse_url(&self.url)
            .map_or_else(|_| "HTTP server".to_owned(), |url| address::redact_url(&url))
    }

    fn time_since_user_interaction(&self) -> Option<Duration> {
        self.authorizer.as_ref()?.time_since_user_interaction()
    }
}

impl From<&str> for Http {
    fn from(url: &str) -> Self {
        Self::new(url)
    }
}

impl From<&String> for Http {
    fn from(url: &String) -> Self {
        Self::new(url)
    }
}

impl From<String> for Http {
    fn from(url: String) -> Self {
        Self::new(url)
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").field("url", &self.label()).finish_non_exhaustive()
    }
}

/// Validates user-supplied headers. Any value may be an API key, so errors omit values.
fn build_header_map(
    headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> Result<HeaderMap, TransportError> {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        let name = HeaderName::try_from(name.as_ref().trim()).map_err(|_| {
            error::config(
                "a header name may contain only letters, digits and token characters such as `-`",
            )
        })?;
        let mut value = HeaderValue::try_from(value.as_ref().trim()).map_err(|_| {
            error::config(format!("the value of the header `{name}` contains a control character"))
        })?;
        value.set_sensitive(name != USER_AGENT);
        if !is_reserved(&name) {
            map.try_insert(name, value).map_err(|_| error::config("there are too many headers"))?;
        }
    }
    Ok(map)
}

/// Whether `name` is set by the transport. Such headers are often copied into configuration files
/// from `curl` examples, and overriding them would break the protocol.
fn is_reserved(name: &HeaderName) -> bool {
    let name = name.as_str();
    matches!(name, "accept" | "content-type" | "content-length" | "transfer-encoding")
        || matches!(name, "mcp-protocol-version" | "mcp-method" | "mcp-name" | "last-event-id")
}

/// Wraps a user-supplied client to add a default `User-Agent` and decompression, which it may lack.
struct CustomClientAdapter {
    client: Arc<dyn HttpClient>,
    limit: usize,
}

impl HttpClient for CustomClientAdapter {
    fn send(
        &self,
        mut request: HttpRequest,
    ) -> BoxFuture<'static, Result<HttpResponse, TransportError>> {
        request.headers_mut().entry(USER_AGENT).or_insert(hyper_client::USER_AGENT);
        let (response, limit) = (self.client.send(request), self.limit);
        Box::pin(async move { Ok(decode::decode_response(response.await?, limit)) })
    }
}
