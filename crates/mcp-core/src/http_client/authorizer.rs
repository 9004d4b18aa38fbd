//! Request authorization, and replay after a 401 or 403 response.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{Extensions, StatusCode};

use super::{HttpClient, HttpRequest, HttpResponse};
use crate::{BoxFuture, TransportError};

/// Adds credentials to requests, and obtains new ones when a server rejects them.
///
/// The async methods receive the transport's HTTP client, without credentials, so that a login uses
/// the same proxy and certificates. Their errors should have the kind
/// [`Unauthorized`](crate::TransportErrorKind::Unauthorized).
pub trait Authorizer: Send + Sync + 'static {
    /// Adds credentials to `request`, if any are available.
    fn authorize<'a>(
        &'a self,
        request: &'a mut HttpRequest,
        http: &'a Arc<dyn HttpClient>,
    ) -> BoxFuture<'a, Result<(), TransportError>>;

    /// Handles a 401 or 403 response. Returns `true` to replay the request, or `false` to return
    /// the response to the caller.
    fn on_auth_challenge<'a>(
        &'a self,
        _challenge: AuthChallenge<'a>,
        _http: &'a Arc<dyn HttpClient>,
    ) -> BoxFuture<'a, Result<bool, TransportError>> {
        Box::pin(async { Ok(false) })
    }

    /// Called with the head of every response other than 401 and 403, for example to record a new
    /// DPoP nonce.
    fn on_auth_success(&self, _request: &HttpRequest, _response: &http::response::Parts) {}

    /// See [`Transport::credentials_generation`](crate::Transport::credentials_generation).
    fn credentials_generation(&self) -> Option<u64> {
        None
    }

    /// See [`Connect::time_since_user_interaction`](crate::Connect::time_since_user_interaction).
    fn time_since_user_interaction(&self) -> Option<Duration> {
        None
    }
}

/// A request that received a 401 or 403 response.
#[non_exhaustive]
pub struct AuthChallenge<'a> {
    /// The request, including the rejected credentials.
    pub request: &'a HttpRequest,
    /// The response's head.
    pub response: &'a http::response::Parts,
    /// The number of times that this request has been replayed.
    pub replay_count: u32,
    /// Authorizer-defined state that persists across the replays of this request.
    pub extensions: &'a mut Extensions,
}

impl fmt::Debug for AuthChallenge<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AuthChallenge")
            .field("status", &self.response.status)
            .field("replay_count", &self.replay_count)
            .finish()
    }
}

/// An [`HttpClient`] whose requests carry an [`Authorizer`]'s credentials.
#[derive(Clone)]
pub struct AuthorizedClient {
    http: Arc<dyn HttpClient>,
    authorizer: Arc<dyn Authorizer>,
    keeps_response: bool,
}

/// A response extension with the error that prevented a replay after this 401 or 403 response.
#[derive(Clone, Debug)]
pub struct ChallengeError(pub TransportError);

/// One request may need a token refresh, a login, a scope step-up and a DPoP nonce. An authorizer
/// usually stops before this limit.
const MAX_REPLAYS: u32 = 8;

impl AuthorizedClient {
    /// Wraps `http` so that `authorizer` authorizes each request.
    pub fn new(http: Arc<dyn HttpClient>, authorizer: Arc<dyn Authorizer>) -> Self {
        Self { http, authorizer, keeps_response: false }
    }

    /// If the authorizer fails to handle a challenge, returns the response with a
    /// [`ChallengeError`] instead of the error, so that the caller can report the body.
    #[doc(hidden)]
    pub fn keep_response(self) -> Self {
        Self { keeps_response: true, ..self }
    }
}

impl HttpClient for AuthorizedClient {
    fn send(
        &self,
        original: HttpRequest,
    ) -> BoxFuture<'static, Result<HttpResponse, TransportError>> {
        let Self { http, authorizer, keeps_response } = self.clone();
        Box::pin(async move {
            let (mut replay_count, mut notes) = (0, Extensions::new());
            loop {
                let mut request = original.clone();
                authorizer.authorize(&mut request, &http).await?;
                let (mut response, body) = http.send(request.clone()).await?.into_parts();
                if !matches!(response.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                    authorizer.on_auth_success(&request, &response);
                } else if replay_count < MAX_REPLAYS {
                    let challenge = AuthChallenge {
                        request: &request,
                        response: &response,
                        replay_count,
                        extensions: &mut notes,
                    };
                    match authorizer.on_auth_challenge(challenge, &http).await {
                        Ok(true) => {
                            replay_count += 1;
                            continue;
                        }
                        Ok(false) => {}
                        Err(error) if keeps_response => {
                            response.extensions.insert(ChallengeError(error));
                        }
                        Err(error) => return Err(error),
                    }
                }
                return Ok(HttpResponse::from_parts(response, body));
            }
        })
    }
}

impl fmt::Debug for AuthorizedClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AuthorizedClient").finish_non_exhaustive()
    }
}
