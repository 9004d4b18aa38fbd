//! Building blocks for HTTP transports. `mcp-sse` uses them; applications do not need them.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Uri};
use mcp_core::__private::routing;
use mcp_core::http_client::{Authorizer, HttpClient, HttpRequest, HttpResponse, ServerUrl};
use mcp_core::{BoxFuture, ConnectOptions, Message, TransportError, Version};
use url::Url;

pub use super::events::Events;

use super::cookies::CookieJar;
use super::events::is_event_stream;
use super::hyper_client::Redirected;
use super::{Http, address, body, error, error_response, hyper_client};

pub(super) type ComputeHeaders =
    Arc<dyn Fn() -> BoxFuture<'static, Result<HeaderMap, TransportError>> + Send + Sync>;

/// A pending response, whose cookies are stored in `cookies` if that is set.
pub(super) struct ResponseFuture {
    response: BoxFuture<'static, Result<HttpResponse, TransportError>>,
    cookies: Option<Arc<CookieJar>>,
}

impl Future for ResponseFuture {
    type Output = Result<HttpResponse, TransportError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let response = ready!(self.response.as_mut().poll(cx))?;
        if let Some(cookies) = &self.cookies {
            cookies.store_cookies(&response);
        }
        Poll::Ready(Ok(response))
    }
}

/// A URL, with the HTTP client, headers and credentials that an [`Http`] configures.
#[derive(Clone)]
pub struct Endpoint {
    pub(super) url: Url,
    pub(super) uri: Uri,
    /// The configured server URL, if `uri` differs from it. OAuth credentials are bound to that
    /// URL.
    pub(super) server: Option<Uri>,
    /// The default headers of a POST.
    pub(super) headers: HeaderMap,
    pub(super) compute_headers: Option<ComputeHeaders>,
    pub(super) authorizer: Option<Arc<dyn Authorizer>>,
    pub(super) client: Arc<dyn HttpClient>,
    pub(super) cookies: Arc<CookieJar>,
    pub(super) limit: usize,
}

impl Endpoint {
    /// Validates `settings`, without sending a request.
    pub fn new(settings: &Http, options: &ConnectOptions) -> Result<Self, TransportError> {
        settings.build_endpoint(options.max_message_size)
    }

    /// Opens the event stream at this URL. Also returns the base endpoint for relative references
    /// in the stream, which differs from `self` after a redirect.
    pub async fn open_event_stream(&self) -> Result<(Events, Self), TransportError> {
        let response = self.get(self.headers.clone()).await?;
        if !response.status().is_success() || !is_event_stream(response.headers()) {
            return Err(error_response::read_error(self, response, false).await);
        }
        let base = match response.extensions().get() {
            Some(Redirected(uri)) => self.join(&uri.to_string())?,
            None => self.clone(),
        };
        Ok((Events::new(response.into_body(), self.limit), base))
    }

    /// Resolves `reference`, received from the server, against this URL. The result uses the same
    /// credentials, so it must have the same origin.
    pub fn join(&self, reference: &str) -> Result<Self, TransportError> {
        let url = self.url.join(reference).map_err(|cause| {
            error::config(format!("the server announced an invalid endpoint URL: {cause}"))
        })?;
        if url.origin() != self.url.origin() {
            let url = address::redact_url(&url);
            return Err(error::config(format!(
                "the server announced an endpoint on another origin, {url}; use that origin in the URL if you trust it"
            )));
        }
        let server = self.server.clone().or_else(|| Some(self.uri.clone()));
        Ok(Self { uri: address::to_request_uri(&url)?, url, server, ..self.clone() })
    }

    /// POSTs a message whose response, if any, is expected on the event stream. Returns the body if
    /// the server responded with JSON instead.
    pub async fn post(
        &self,
        mut message: Message,
        version: Option<Version>,
    ) -> Result<Option<Bytes>, TransportError> {
        let mut headers = self.headers.clone();
        headers.extend(
            version.map(|version| (routing::PROTOCOL_VERSION, build_version_header(version))),
        );
        let request_headers = match &mut message {
            Message::Request(request) => request.route.headers.take(),
            _ => None,
        };
        let response =
            self.send(Method::POST, headers, request_headers, message.to_bytes()).await?;
        if !response.status().is_success() {
            return Err(error_response::read_error(self, response, true).await);
        }
        let content_type = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        let is_json = content_type.is_some_and(|name| name.starts_with(b"application/json"));
        if is_json && response.status() == 200 && matches!(message, Message::Request(_)) {
            return body::read_to_end(Bytes::new(), &mut response.into_body(), None, self.limit)
                .await
                .map(Some);
        }
        body::drain(response.into_body());
        Ok(None)
    }

    /// See [`Transport::credentials_generation`](mcp_core::Transport::credentials_generation).
    pub fn credentials_generation(&self) -> Option<u64> {
        match (&self.compute_headers, &self.authorizer) {
            (Some(_), _) => None,
            (None, Some(authorizer)) => authorizer.credentials_generation(),
            (None, None) => Some(0),
        }
    }

    /// Sends a GET for an event stream. `headers` are POST headers, and are adapted for the GET.
    pub(super) fn get(&self, mut headers: HeaderMap) -> ResponseFuture {
        headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        headers.remove(CONTENT_TYPE);
        self.send(Method::GET, headers, None, Bytes::new())
    }

    /// Sends a request. Computed headers override `headers`, and `request_headers` override both.
    pub(super) fn send(
        &self,
        method: Method,
        headers: HeaderMap,
        request_headers: Option<Box<HeaderMap>>,
        body: Bytes,
    ) -> ResponseFuture {
        let mut request = HttpRequest::new(body);
        *request.method_mut() = method;
        *request.uri_mut() = self.uri.clone();
        *request.headers_mut() = headers;
        if let Some(server) = &self.server {
            request.extensions_mut().insert(ServerUrl(server.clone()));
        }
        // Per-request headers can identify a different user each time, and a cookie that is set for
        // one user must not be sent for another. The legacy handshake is common to all users.
        let is_stateless = request.headers().contains_key(routing::METHOD);
        let is_handshake = !is_stateless
            && self.server.is_none()
            && !request.headers().contains_key(routing::PROTOCOL_VERSION);
        let is_per_user = request_headers.is_some() || self.compute_headers.is_some();
        let stored_cookies = (is_handshake || !is_per_user).then(|| self.cookies.clone());
        let has_own_credentials =
            request_headers.as_ref().is_some_and(|headers| headers.contains_key(AUTHORIZATION));
        let sends_cookies = !(is_stateless && has_own_credentials);

        let finish_request = move |mut request: HttpRequest, cookies: &CookieJar| {
            if let Some(request_headers) = request_headers {
                request.headers_mut().extend(*request_headers);
            }
            let (mut head, body) = request.into_parts();
            if sends_cookies {
                cookies.add_cookies(head.uri.path(), &mut head.headers);
            }
            HttpRequest::from_parts(head, body)
        };
        let response = match self.compute_headers.clone() {
            None => self.client.send(finish_request(request, &self.cookies)),
            Some(compute) => {
                let (client, cookies) = (Arc::clone(&self.client), Arc::clone(&self.cookies));
                Box::pin(async move {
                    request.headers_mut().extend(compute().await?);
                    client.send(finish_request(request, &cookies)).await
                })
            }
        };
        ResponseFuture { response, cookies: stored_cookies }
    }
}

/// Adds the headers that every POST requires to the user's `headers`.
pub(super) fn add_default_headers(mut headers: HeaderMap) -> HeaderMap {
    headers.entry(USER_AGENT).or_insert(hyper_client::USER_AGENT);
    headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers
}

pub(super) fn build_version_header(version: Version) -> HeaderValue {
    HeaderValue::from_static(version.as_str())
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("url", &address::redact_url(&self.url))
            .finish_non_exhaustive()
    }
}
