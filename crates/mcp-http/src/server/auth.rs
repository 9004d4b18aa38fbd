//! Bearer token authentication, `WWW-Authenticate` challenges (RFC 6750), and protected resource
//! metadata (RFC 9728).

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderValue, StatusCode, header};
use mcp_core::{Identity, ProtectedResource, RpcError, TokenError, TokenVerifier};

use super::error_response::Rejection;
use super::reply::{self, Reply};

pub(super) const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// A request that was rejected because of its token; see
/// [`HttpService::on_auth_failure`](super::HttpService::on_auth_failure).
#[derive(Debug)]
#[non_exhaustive]
pub struct AuthFailure<'a> {
    /// 401 for a missing or invalid token, 403 for a missing scope, or 503 if the verifier is
    /// unavailable.
    pub status: StatusCode,
    /// The error message that the client receives.
    pub reason: &'a str,
    /// The identity, if the token is valid but lacks a scope.
    pub identity: Option<&'a Identity>,
}

type FailureHook = dyn Fn(&AuthFailure<'_>) + Send + Sync;

#[derive(Clone, Default)]
pub(super) struct AuthConfig {
    pub verifier: Option<Arc<dyn TokenVerifier>>,
    pub resource: Option<ProtectedResource>,
    /// The scopes that every request requires.
    pub scopes: Vec<String>,
    pub failure_hook: Option<Arc<FailureHook>>,
}

impl AuthConfig {
    pub async fn authenticate(&self, request: &Parts) -> Result<Option<Arc<Identity>>, Rejection> {
        let identity = match &self.verifier {
            Some(verifier) => (self.verify(&**verifier, request).await)
                .map_err(|rejection| self.report_failure(rejection, None))?,
            // Middleware may have authenticated the caller already.
            None => match request.extensions.get::<Identity>() {
                Some(identity) => identity.clone(),
                None if self.scopes.is_empty() => return Ok(None),
                None => return Err(self.report_failure(self.missing_token_error(), None)),
            },
        };
        if !self.scopes.iter().all(|scope| identity.scopes.contains(scope)) {
            return Err(self.report_failure(self.insufficient_scope_error(&[]), Some(&identity)));
        }
        Ok(Some(Arc::new(identity)))
    }

    fn report_failure(&self, rejection: Rejection, identity: Option<&Identity>) -> Rejection {
        if let Some(hook) = &self.failure_hook {
            hook(&AuthFailure {
                status: rejection.status(),
                reason: rejection.message(),
                identity,
            });
        }
        rejection
    }

    async fn verify(
        &self,
        verifier: &dyn TokenVerifier,
        request: &Parts,
    ) -> Result<Identity, Rejection> {
        let credentials = request.headers.get(header::AUTHORIZATION);
        let token = match credentials.and_then(|value| value.to_str().ok()?.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim(),
            _ => return Err(self.missing_token_error()),
        };
        verifier.verify(token).await.map_err(|error| match &error {
            TokenError::Unavailable(_) => {
                tracing::warn!("{error}");
                Rejection::overloaded(error)
            }
            TokenError::Invalid(reason) => {
                let error_params = [("error", "invalid_token"), ("error_description", reason)];
                Rejection::new(StatusCode::UNAUTHORIZED, error.to_string()).with_header(
                    header::WWW_AUTHENTICATE,
                    self.build_challenge(&error_params, &self.scopes),
                )
            }
        })
    }

    fn missing_token_error(&self) -> Rejection {
        Rejection::new(StatusCode::UNAUTHORIZED, "Send a token in `Authorization: Bearer`")
            .with_header(header::WWW_AUTHENTICATE, self.build_challenge(&[], &self.scopes))
    }

    /// Builds a step-up challenge with all scopes that the request requires, because each challenge
    /// makes the user authorize again.
    pub fn insufficient_scope_error(&self, required: &[String]) -> Rejection {
        let mut scopes = self.scopes.clone();
        scopes.extend(required.iter().filter(|scope| !self.scopes.contains(scope)).cloned());
        let challenge = self.build_challenge(&[("error", "insufficient_scope")], &scopes);
        Rejection::from_error(StatusCode::FORBIDDEN, RpcError::insufficient_scope(&scopes))
            .with_header(header::WWW_AUTHENTICATE, challenge)
    }

    fn build_challenge(&self, error_params: &[(&str, &str)], scopes: &[String]) -> HeaderValue {
        let metadata = self.resource.as_ref().map(build_metadata_url).unwrap_or_default();
        let scope = scopes.join(" ");
        let common_params = [("scope", scope.as_str()), ("resource_metadata", &metadata)];
        let present =
            error_params.iter().chain(&common_params).filter(|(_, value)| !value.is_empty());
        // RFC 6750 has no escape syntax, so omit characters that would terminate the quoted string
        // or the header.
        let is_allowed = |c: &char| matches!(c, ' '..='~') && !matches!(c, '"' | '\\');
        let quote = |(name, value): &(&str, &str)| {
            format!("{name}=\"{}\"", value.chars().filter(is_allowed).collect::<String>())
        };
        let parameters = present.map(quote).collect::<Vec<_>>().join(", ");
        HeaderValue::from_str(format!("Bearer {parameters}").trim_end())
            .unwrap_or(HeaderValue::from_static("Bearer"))
    }

    pub fn build_metadata_reply(&self) -> Result<Reply, Rejection> {
        let Some(resource) = &self.resource else {
            return Err(Rejection::new(StatusCode::NOT_FOUND, "This server does not use OAuth"));
        };
        let mut document = serde_json::json!({
            "resource": resource.url,
            "authorization_servers": resource.issuers,
            "bearer_methods_supported": ["header"],
        });
        if !self.scopes.is_empty() {
            document["scopes_supported"] = self.scopes.as_slice().into();
        }
        Ok(reply::from_json(document.to_string().into()))
    }
}

/// Inserts the well-known path between the authority and the path of `resource`.
fn build_metadata_url(resource: &ProtectedResource) -> String {
    let Ok(url) = resource.url.parse::<http::Uri>() else { return String::new() };
    let (Some(scheme), Some(authority)) = (url.scheme(), url.authority()) else {
        return String::new();
    };
    format!("{scheme}://{authority}{METADATA_PATH}{}", url.path().trim_end_matches('/'))
}
