//! The HTTP client abstraction used by transports and OAuth, and request authorization.

pub(crate) mod authorizer;
mod bearer;

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;

pub use authorizer::{AuthChallenge, AuthorizedClient, Authorizer};
pub use bearer::{BearerToken, HostTokens};

use crate::{BoxFuture, BoxStream, TransportError};

/// A request with a buffered body, so that it can be replayed.
pub type HttpRequest = http::Request<Bytes>;

/// A response with a streaming body.
pub type HttpResponse = http::Response<HttpBody>;

/// A response's body, decompressed. Dropping it early closes the stream.
pub type HttpBody = BoxStream<'static, Result<Bytes, TransportError>>;

/// Sends HTTP requests. Implement it to use a custom HTTP client.
///
/// An error must report whether the request may have reached the server. Every HTTP status is
/// returned as `Ok`. A client that is used for OAuth should honor [`NoRedirect`] and
/// [`AllowAddress`].
pub trait HttpClient: Send + Sync + 'static {
    /// Sends `request`, and returns when the response's head has arrived.
    fn send(
        &self,
        request: HttpRequest,
    ) -> BoxFuture<'static, Result<HttpResponse, TransportError>>;
}

impl<C: HttpClient + ?Sized> HttpClient for Arc<C> {
    fn send(
        &self,
        request: HttpRequest,
    ) -> BoxFuture<'static, Result<HttpResponse, TransportError>> {
        (**self).send(request)
    }
}

/// A request extension that disables following redirects.
#[derive(Clone, Copy, Debug)]
pub struct NoRedirect;

/// A request extension that restricts connections to the addresses that satisfy the predicate.
#[derive(Clone, Copy, Debug)]
pub struct AllowAddress(pub fn(IpAddr) -> bool);

/// A request extension with the server's base URL, set on requests to its other URLs, such as the
/// POST endpoint from an SSE `endpoint` event. An [`Authorizer`] uses it to select credentials.
#[derive(Clone)]
pub struct ServerUrl(pub http::Uri);

impl std::fmt::Debug for ServerUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ServerUrl").finish_non_exhaustive()
    }
}

/// A response extension with the remote IP address. It is absent if a proxy was used.
#[derive(Clone, Copy, Debug)]
pub struct PeerAddress(pub IpAddr);

/// Reads `body` to the end. Fails as soon as it exceeds `limit` bytes.
pub async fn read_body(mut body: HttpBody, limit: usize) -> Result<Bytes, TransportError> {
    let mut buffer = Vec::new();
    while let Some(chunk) = body.next().await.transpose()? {
        if buffer.len() + chunk.len() > limit {
            return Err(TransportError::too_large(limit));
        }
        buffer.extend_from_slice(&chunk);
    }
    Ok(buffer.into())
}
