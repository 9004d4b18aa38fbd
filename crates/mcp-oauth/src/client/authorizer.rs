//! The [`Authorizer`] implementation through which transports use [`OAuth`].

use std::sync::Arc;
use std::time::Duration;

use http::response::Parts;
use mcp_core::__private::lock;
use mcp_core::http_client::{AuthChallenge, Authorizer, HttpClient, HttpRequest, ServerUrl};
use mcp_core::{BoxFuture, TransportError, TransportErrorKind};

use super::dpop;
use super::error::{OAuthError, Result};
use super::oauth::OAuth;
use super::session::Session;

impl Authorizer for OAuth {
    fn authorize<'a>(
        &'a self,
        request: &'a mut HttpRequest,
        http: &'a Arc<dyn HttpClient>,
    ) -> BoxFuture<'a, Result<(), TransportError>> {
        Box::pin(async {
            Ok(self.get_request_session(request)?.authorize_request(request, http).await?)
        })
    }

    fn on_auth_challenge<'a>(
        &'a self,
        auth_challenge: AuthChallenge<'a>,
        http: &'a Arc<dyn HttpClient>,
    ) -> BoxFuture<'a, Result<bool, TransportError>> {
        Box::pin(async {
            let status = auth_challenge.response.status;
            let result = self
                .get_request_session(auth_challenge.request)?
                .handle_challenge(auth_challenge, http)
                .await;
            result.map_err(|error| {
                let message = format!("HTTP {status}: {error}");
                TransportError::from(error).with_status(status).with_message(message)
            })
        })
    }

    fn on_auth_success(&self, request: &HttpRequest, response: &Parts) {
        let Ok(session) = self.get_request_session(request) else { return };
        if response.status.is_success()
            && request.headers().contains_key(http::header::AUTHORIZATION)
        {
            session.mark_established();
        }
        if let Some(nonce) = dpop::get_nonce(&response.headers) {
            session.set_nonce(nonce);
        }
    }

    fn credentials_generation(&self) -> Option<u64> {
        Some(lock(&self.sessions).iter().map(|(_, session)| session.generation()).sum())
    }

    fn time_since_user_interaction(&self) -> Option<Duration> {
        lock(&self.sessions)
            .iter()
            .filter_map(|(_, session)| session.time_since_user_interaction())
            .min()
    }
}

impl OAuth {
    fn get_request_session(&self, request: &HttpRequest) -> Result<Arc<Session>> {
        let server = request.extensions().get().map_or(request.uri(), |ServerUrl(server)| server);
        let mut sessions = lock(&self.sessions);
        if let Some((_, session)) = sessions.iter().find(|(uri, _)| uri == server) {
            return Ok(session.clone());
        }
        let session = self.get_session(&server.to_string())?;
        sessions.push((server.clone(), session.clone()));
        Ok(session)
    }
}

impl From<OAuthError> for TransportError {
    fn from(error: OAuthError) -> Self {
        Self::not_run(TransportErrorKind::Unauthorized, error.to_string()).with_source(error)
    }
}
