//! The HTTP client for OAuth requests, with HTTPS enforcement and SSRF protection.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use mcp_core::http_client::{
    AllowAddress, HttpClient, HttpRequest, NoRedirect, PeerAddress, read_body,
};
use mcp_core::{TransportError, TransportErrorKind};
use url::{Origin, Url};

use super::address_scope::AddressScope;
use super::document::Document;
use super::error::{OAuthError, OAuthErrorKind, Result, fail, redact_url};
use super::secret::redact_secrets;
use super::settings::Settings;
use super::validate::has_credentials;
use crate::issuer::is_secure;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Metadata and token responses are typically a few kilobytes.
const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_REDIRECTS: usize = 3;
const SSRF_HINT: &str = "SSRF protection blocks addresses that are more internal than the MCP server's; if you \
    trust the server, set `issuer` or `allow_private_addresses`";

#[derive(Clone)]
pub(crate) struct OAuthHttpClient {
    http: Arc<dyn HttpClient>,
    /// The MCP server's origin. The application configured it, so it is exempt from SSRF checks.
    server_origin: Origin,
    address_scope: AddressScope,
    allow_http: bool,
}

pub(crate) struct BufferedResponse {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl OAuthHttpClient {
    /// Creates a client for `server`. The peer address of `server_response` determines the allowed
    /// address scope.
    pub(crate) fn new(
        settings: &Settings,
        transport: &Arc<dyn HttpClient>,
        server: &Url,
        server_response: Option<&Parts>,
    ) -> Self {
        let address_scope =
            match server_response.and_then(|server_response| server_response.extensions.get()) {
                _ if settings.allow_private_addresses => AddressScope::Local,
                Some(PeerAddress(address)) => AddressScope::from_ip(*address),
                None => AddressScope::from_url(server),
            };
        let http = settings.http.as_ref().unwrap_or(transport).clone();
        Self {
            http,
            server_origin: server.origin(),
            address_scope,
            allow_http: settings.allow_http,
        }
    }

    pub(crate) fn address_scope(&self) -> AddressScope {
        self.address_scope
    }

    pub(crate) fn with_address_scope(&self, address_scope: AddressScope) -> Self {
        Self { address_scope, ..self.clone() }
    }

    /// Rejects a `url` that is unsafe regardless of DNS. Host names are checked during resolution.
    pub(crate) fn validate_url(&self, name: &str, url: &Url) -> Result<()> {
        if !(is_secure(url) || self.allow_http && url.scheme() == "http") {
            fail!(
                Untrusted,
                "the {name} `{}` must use HTTPS, unless `allow_insecure_http` is set",
                redact_url(url)
            );
        }
        if has_credentials(url) {
            fail!(Untrusted, "the {name} `{}` must not contain credentials", redact_url(url));
        }
        if url.origin() != self.server_origin && AddressScope::from_url(url) > self.address_scope {
            fail!(Untrusted, "the {name} `{}` is private: {SSRF_HINT}", redact_url(url));
        }
        Ok(())
    }

    /// Returns the validated URL in the field `name` of `document`, if present.
    pub(crate) fn get_endpoint(&self, document: &Document, name: &str) -> Result<Option<Url>> {
        let Some(text) = document.get_str(name) else { return Ok(None) };
        let Ok(url) = Url::parse(text) else {
            fail!(Discovery, "the provider's {name} is not an absolute URL")
        };
        self.validate_url(name, &url)?;
        Ok(Some(url))
    }

    pub(crate) fn get_required_endpoint(&self, metadata: &Document, name: &str) -> Result<Url> {
        let Some(url) = self.get_endpoint(metadata, name)? else {
            fail!(Discovery, "the provider has no {name}; set `{name}`")
        };
        Ok(url)
    }

    /// Sends a GET request. It has no credentials, so redirects are followed; each one is
    /// validated.
    pub(crate) async fn get(&self, url: &Url) -> Result<BufferedResponse> {
        let mut url = url.clone();
        for _ in 0..MAX_REDIRECTS {
            let response =
                self.send_request(Method::GET, &url, HeaderMap::new(), Bytes::new()).await?;
            let location = response
                .headers
                .get(LOCATION)
                .and_then(|location| url.join(location.to_str().ok()?).ok());
            match location {
                Some(next) if response.status.is_redirection() => url = next,
                _ => return Ok(response),
            }
        }
        self.send_request(Method::GET, &url, HeaderMap::new(), Bytes::new()).await
    }

    pub(crate) async fn post(
        &self,
        url: &Url,
        mut headers: HeaderMap,
        content_type: &'static str,
        body: String,
    ) -> Result<BufferedResponse> {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        let response = self.send_request(Method::POST, url, headers, body.into()).await?;
        if response.status.is_redirection() {
            fail!(
                Untrusted,
                "{} responded with a redirect, which is not followed for a request with credentials",
                redact_url(url)
            );
        }
        Ok(response)
    }

    /// Sends `tools/list` to `server` without a token, and returns the response status and headers.
    pub(crate) async fn probe_server(&self, server: &Url) -> Result<Parts> {
        let request = http::Request::builder()
            .method(Method::POST)
            .uri(convert_to_uri(server)?)
            .header(ACCEPT, "application/json, text/event-stream")
            .header(CONTENT_TYPE, "application/json")
            .body(Bytes::from_static(br#"{"jsonrpc":"2.0","id":0,"method":"tools/list"}"#))
            .expect("the parts are valid");
        let response = run_with_timeout(server, self.http.send(request)).await?;
        let response = response.map_err(|error| build_unavailable_error(server, error))?;
        Ok(response.into_parts().0)
    }

    async fn send_request(
        &self,
        method: Method,
        url: &Url,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<BufferedResponse> {
        self.validate_url("URL", url)?;
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        let mut request = HttpRequest::new(body);
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (method, convert_to_uri(url)?, headers);
        request.extensions_mut().insert(NoRedirect);
        let filter =
            self.address_scope.address_filter().filter(|_| url.origin() != self.server_origin);
        if let Some(filter) = filter {
            request.extensions_mut().insert(AllowAddress(filter));
        }
        let round_trip = async {
            let (head, body) = self.http.send(request).await?.into_parts();
            Ok(BufferedResponse {
                status: head.status,
                headers: head.headers,
                body: read_body(body, MAX_BODY_BYTES).await?,
            })
        };
        run_with_timeout(url, round_trip).await?.map_err(|error: TransportError| {
            match error.kind() {
                TransportErrorKind::Config if filter.is_some() => {
                    OAuthError::from_cause(OAuthErrorKind::Untrusted, redact_url(url), error)
                        .with_hint(SSRF_HINT)
                }
                TransportErrorKind::TooLarge => OAuthError::new(
                    OAuthErrorKind::Unavailable,
                    format!(
                        "{} sent a response body larger than the limit of 1 MiB",
                        redact_url(url)
                    ),
                ),
                _ => build_unavailable_error(url, error),
            }
        })
    }
}

impl BufferedResponse {
    /// Whether the status indicates a transient server failure instead of a rejection.
    pub(crate) fn is_outage(&self) -> bool {
        mcp_core::__private::is_transient_status(self.status)
    }

    /// Converts an unsuccessful response to an error. The message includes only the OAuth error
    /// fields, with `secrets` redacted, because the rest of the body may contain a token.
    pub(crate) fn to_error(
        &self,
        action: &str,
        url: &Url,
        document: &Document,
        secrets: &[&str],
    ) -> OAuthError {
        let action = format!("{action} at {}", redact_url(url));
        let kind =
            if self.is_outage() { OAuthErrorKind::Unavailable } else { OAuthErrorKind::Rejected };
        let Some(code) = document.get_str("error") else {
            return OAuthError::new(kind, format!("{action} failed with {}", self.status));
        };
        let redact = |text| redact_secrets(text, secrets.iter().copied());
        // Do not redact a well-formed error code: a short secret could match a substring of it.
        let is_well_formed = code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        let code = if is_well_formed { code.to_owned() } else { redact(code) };
        let error = OAuthError::from_error_response(
            action,
            &code,
            document.get_str("error_description").map(redact).as_deref(),
        );
        if self.is_outage() { error.with_kind(kind) } else { error }
    }
}

async fn run_with_timeout<T>(url: &Url, request: impl Future<Output = T>) -> Result<T> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(result) => Ok(result),
        Err(_) => {
            fail!(Unavailable, "{} did not respond within {REQUEST_TIMEOUT:?}", redact_url(url))
        }
    }
}

fn build_unavailable_error(url: &Url, error: TransportError) -> OAuthError {
    OAuthError::from_cause(OAuthErrorKind::Unavailable, redact_url(url), error)
}

pub(crate) fn convert_to_uri(url: &Url) -> Result<Uri> {
    url.as_str()
        .parse()
        .map_err(|error| OAuthError::from_cause(OAuthErrorKind::Discovery, redact_url(url), error))
}

/// Creates a sensitive header value, which is hidden from `Debug` and not indexed by HPACK.
pub(crate) fn build_sensitive_header(text: String) -> Result<HeaderValue> {
    let Ok(mut value) = HeaderValue::try_from(text) else {
        fail!(Store, "the token is not a valid header value; log in again")
    };
    value.set_sensitive(true);
    Ok(value)
}
