//! Recovery from 401 and 403 responses, using the cheapest step that has not been attempted.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::client::dpop;
use http::header::AUTHORIZATION;
use http::{Method, StatusCode};
use mcp_core::http_client::{AuthChallenge, HttpClient, HttpRequest};
use tokio::time::Instant;

use super::{Credential, Session};
use crate::client::challenge::Challenge;
use crate::client::discovery::Discovery;
use crate::client::error::{OAuthError, OAuthErrorKind, Result, fail, sanitize_for_display};
use crate::client::flow::{AuthorizationPlan, Flow};
use crate::client::http_client::OAuthHttpClient;
use crate::client::login::join_scopes;
use crate::client::secret::redact_secrets;

/// Time during which no login starts after the server has rejected the token of a new login.
const LOGIN_COOLDOWN: Duration = Duration::from_secs(300);
/// Maximum number of step-up authorizations (logins for additional scopes) per request.
const MAX_STEP_UPS: u8 = 2;
/// Maximum number of recorded scopes or scope sets, which bounds server-controlled memory use.
const MAX_RECORDED_SCOPES: usize = 64;

/// The recovery steps already attempted for one request.
#[derive(Clone, Default)]
struct RecoveryAttempts {
    nonce_retry_count: u8,
    step_up_count: u8,
    has_renewed: bool,
    has_logged_in: bool,
}

/// Recovery state shared by all requests of a session.
#[derive(Default)]
pub(super) struct RecoveryState {
    last_failure: Option<(Instant, OAuthError)>,
    cooldown_until: Option<Instant>,
    /// Scope sets for which a step-up authorization has completed or was rejected with
    /// `invalid_scope`. Repeating it would have the same result.
    completed_step_ups: VecDeque<BTreeSet<String>>,
}

impl Session {
    /// Handles a 401 or 403 response. Returns whether to retry the request.
    pub(crate) async fn handle_challenge(
        self: &Arc<Self>,
        auth_challenge: AuthChallenge<'_>,
        transport: &Arc<dyn HttpClient>,
    ) -> Result<bool> {
        let AuthChallenge { request, response, extensions, .. } = auth_challenge;
        let (attempts, sent_authorization) = (
            extensions.get_or_insert_default::<RecoveryAttempts>(),
            request.headers().get(AUTHORIZATION),
        );
        let mut challenge = Challenge::parse(&response.headers);
        let nonce = dpop::get_nonce(&response.headers).inspect(|nonce| self.set_nonce(nonce));
        if nonce.is_some() && challenge.has_error("use_dpop_nonce") && sent_authorization.is_some()
        {
            attempts.nonce_retry_count += 1;
            return Ok(attempts.nonce_retry_count <= 2);
        }
        let lacks_scope = challenge.has_error("insufficient_scope") && sent_authorization.is_some();
        let requests_login = sent_authorization.is_none() && challenge != Challenge::default();
        if response.status == StatusCode::FORBIDDEN && !lacks_scope && !requests_login {
            return Ok(false);
        }
        let token = sent_authorization.and_then(|value| value.to_str().ok()?.rsplit(' ').next());
        challenge.error_description =
            challenge.error_description.map(|text| redact_secrets(&text, token));

        let received_at = Instant::now();
        let mut recovery_state = self.token_lock.lock().await;
        let current = self.reload_login().await?;
        if current.as_ref().is_some_and(|current| {
            sent_authorization != Some(&current.authorization) && !current.login.tokens.is_expired()
        }) {
            return Ok(true);
        }
        // Requests that waited for a failed login return its error instead of starting another
        // login.
        if let Some((_, error)) =
            recovery_state.last_failure.as_ref().filter(|(failed_at, _)| *failed_at > received_at)
        {
            return Err(error.clone());
        }
        let (http_client, may_prompt) =
            (self.create_http_client(transport, Some(response)), allows_user_prompt(request));
        let handler =
            ChallengeHandler { session: self, http_client, challenge, current, may_prompt };
        let result = match lacks_scope {
            true => handler.step_up_scopes(attempts, &mut recovery_state).await,
            false => handler.obtain_token(attempts, &mut recovery_state).await,
        };
        recovery_state.last_failure = result
            .clone()
            .err()
            .filter(|error| !error.is_login_required())
            .map(|e| (Instant::now(), e));
        result.map(|()| true)
    }
}

/// Whether `request` may start an interactive login. Background streams and session termination may
/// not. A GET before version negotiation opens an HTTP+SSE connection, so it may.
fn allows_user_prompt(request: &HttpRequest) -> bool {
    let is_established = ["mcp-protocol-version", "mcp-session-id"]
        .iter()
        .any(|name| request.headers().contains_key(*name));
    request.method() == Method::POST || request.method() == Method::GET && !is_established
}

struct ChallengeHandler<'a> {
    session: &'a Arc<Session>,
    http_client: OAuthHttpClient,
    challenge: Challenge,
    current: Option<Arc<Credential>>,
    may_prompt: bool,
}

impl ChallengeHandler<'_> {
    async fn obtain_token(
        &self,
        attempts: &mut RecoveryAttempts,
        recovery_state: &mut RecoveryState,
    ) -> Result<()> {
        let (session, settings) = (self.session, self.session.settings());
        if attempts.has_logged_in {
            // Non-interactive flows need no cooldown, because they do not prompt the user.
            recovery_state.cooldown_until = (!matches!(settings.flow, Flow::NonInteractive(_)))
                .then(|| Instant::now() + LOGIN_COOLDOWN);
            return Err(self.build_rejection_error("the token of a new login"));
        }
        if let Some(current) = self.current.as_ref().filter(|_| !attempts.has_renewed) {
            attempts.has_renewed = true;
            let discovery = Discovery::new(settings, &session.server, &self.http_client);
            if !discovery.has_issuer_changed(&self.challenge, &current.login.grant.provider).await
                && session.renew_token(self.http_client.clone(), current.clone()).await?
            {
                return Ok(());
            }
        }
        if recovery_state.cooldown_until.is_some_and(|deadline| Instant::now() < deadline) {
            return Err(self.build_rejection_error("the token of a recent login"));
        }
        match (self.can_log_in(), &self.current) {
            (false, None) => fail!(LoginRequired, "login required"),
            (false, Some(_)) => {
                fail!(LoginRequired, "login required, because the stored login is no longer valid")
            }
            (true, _) => self.log_in(attempts).await,
        }
    }

    async fn step_up_scopes(
        &self,
        attempts: &mut RecoveryAttempts,
        recovery_state: &mut RecoveryState,
    ) -> Result<()> {
        let required_scopes = &self.challenge.scopes;
        let scopes = sanitize_for_display(&join_scopes(required_scopes).unwrap_or_default());
        if required_scopes.is_empty() {
            return Err(self.build_rejection_error("the token"));
        }
        if attempts.step_up_count == MAX_STEP_UPS
            || recovery_state.completed_step_ups.contains(required_scopes)
        {
            return Err(self.build_rejection_error("the token").with_hint(&format!(
                "a login requested `{scopes}`, but the scope is still insufficient"
            )));
        }
        if !self.can_log_in() {
            let record_scopes = |stored: &mut BTreeSet<String>| {
                let remaining_capacity = MAX_RECORDED_SCOPES.saturating_sub(stored.len());
                stored.extend(required_scopes.iter().take(remaining_capacity).cloned());
            };
            self.session.update_required_scopes(record_scopes).await?;
            fail!(LoginRequired, "login required, to grant `{scopes}`");
        }
        attempts.step_up_count += 1;
        let result = self.log_in(attempts).await;
        if result.as_ref().err().is_none_or(|error| error.code() == Some("invalid_scope")) {
            recovery_state.completed_step_ups.push_front(required_scopes.clone());
            recovery_state.completed_step_ups.truncate(MAX_RECORDED_SCOPES);
        }
        result
    }

    fn can_log_in(&self) -> bool {
        match self.session.settings().flow {
            Flow::NonInteractive(_) => true,
            Flow::Stored | Flow::Web => false,
            Flow::Browser(_) | Flow::Paste(_) | Flow::Device(_) => self.may_prompt,
        }
    }

    async fn log_in(&self, attempts: &mut RecoveryAttempts) -> Result<()> {
        attempts.has_logged_in = true;
        let previous = self.current.as_ref().map(|current| &current.login);
        let plan = AuthorizationPlan::new(
            self.session,
            &self.http_client,
            Some(&self.challenge),
            previous,
        )
        .await?;
        self.session.replace_login(plan.run_flow().await?).await
    }

    fn build_rejection_error(&self, subject: &str) -> OAuthError {
        let Challenge { error, error_description, .. } = &self.challenge;
        match error {
            Some(code) => {
                OAuthError::from_error_response(subject, code, error_description.as_deref())
            }
            None => OAuthError::new(
                OAuthErrorKind::Rejected,
                format!("{subject} was rejected; check `resource` and `scopes`"),
            ),
        }
    }
}
