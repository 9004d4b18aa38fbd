//! The redirect policy, and the headers that are forwarded on a redirect.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderName, LOCATION};
use http::{Method, Request, Response, StatusCode};
use mcp_core::TransportError;
use url::Url;

use crate::client::address::{redact_url, to_request_uri};
use crate::client::error;

/// Redirect chains typically have one or two hops.
const MAX_REDIRECTS: usize = 5;

/// The redirect policy. No policy follows a redirect from `https` to `http`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(alias = "RedirectPolicy")]
pub enum Redirects {
    /// Follow 307 and 308 to the same scheme, host and port.
    #[default]
    SameOrigin,
    /// Follow no redirects.
    #[doc(alias = "Reject")]
    Refuse,
    /// Follow all redirects. Another origin receives only the protocol's own headers: no
    /// credentials and no custom headers.
    All,
}

/// A response extension with the final URI after redirects, which is the base for relative
/// references in the body.
#[derive(Clone)]
pub(in crate::client) struct Redirected(pub http::Uri);

/// A response extension that marks the response to the GET that followed a 303. Its status says
/// nothing about the original request, which was executed.
#[derive(Clone)]
pub(in crate::client) struct SeeOther;

pub(super) fn is_redirect<B>(response: &Response<B>) -> bool {
    matches!(response.status().as_u16(), 301..=303 | 307 | 308)
        && response.headers().contains_key(LOCATION)
}

impl Redirects {
    /// Updates `request` to target the `Location` of `response`, or fails if the policy forbids it.
    pub(super) fn follow<B>(
        self,
        request: &mut Request<Bytes>,
        response: &Response<B>,
        redirect_count: usize,
    ) -> Result<(), TransportError> {
        let status = response.status();
        let invalid_location =
            || error::config(format!("the redirect (HTTP {status}) has an invalid `Location`"));
        let source_url = Url::parse(&request.uri().to_string()).map_err(|_| invalid_location())?;
        let location = response.headers().get(LOCATION).ok_or_else(invalid_location)?;
        let target_url = source_url
            .join(&String::from_utf8_lossy(location.as_bytes()))
            .map_err(|_| invalid_location())?;

        let same_origin = target_url.origin() == source_url.origin();
        let preserves_method = matches!(status.as_u16(), 307 | 308);
        let too_many =
            format!("the limit of {MAX_REDIRECTS} redirects is exceeded, probably by a loop");
        let rejection = match self {
            _ if redirect_count > MAX_REDIRECTS => Some(too_many.as_str()),
            _ if source_url.scheme() == "https" && target_url.scheme() != "https" => {
                Some("it would downgrade from TLS; use that path with `https://` as the URL")
            }
            Self::Refuse => Some("redirects are disabled by `Redirects::Refuse`"),
            Self::SameOrigin if !same_origin => {
                Some("it targets another origin; use that URL if you trust it")
            }
            Self::SameOrigin if !preserves_method => {
                Some("only 307 and 308 preserve the method and body; use that URL")
            }
            Self::SameOrigin | Self::All => None,
        };
        if let Some(reason) = rejection {
            let target_url = redact_url(&target_url);
            return Err(error::config(format!(
                "rejected a redirect (HTTP {status}) to {target_url}: {reason}"
            )));
        }

        *request.uri_mut() = to_request_uri(&target_url)?;
        if !same_origin {
            let forwarded = request.headers().iter().filter(|(name, _)| may_cross_origins(name));
            *request.headers_mut() =
                forwarded.map(|(name, value)| (name.clone(), value.clone())).collect();
        }
        if status == StatusCode::SEE_OTHER {
            *request.method_mut() = Method::GET;
            *request.body_mut() = Bytes::new();
            request.headers_mut().remove(CONTENT_TYPE);
        }
        Ok(())
    }
}

/// Whether the header is forwarded to another origin. This is an allowlist, because any other
/// header may contain an API key.
fn may_cross_origins(name: &HeaderName) -> bool {
    let name = name.as_str();
    matches!(name, "accept" | "content-type" | "user-agent" | "last-event-id")
        || matches!(name, "mcp-protocol-version" | "mcp-session-id" | "mcp-method" | "mcp-name")
        || name.starts_with("mcp-param-")
}
