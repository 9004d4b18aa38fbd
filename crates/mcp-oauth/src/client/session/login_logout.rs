//! Explicit login and logout, as opposed to a login triggered by a 401 or 403 response.

use std::collections::BTreeSet;
use std::sync::Arc;

use http::StatusCode;
use mcp_core::http_client::HttpClient;

use super::Session;
use super::challenge_handler::RecoveryState;
use crate::client::challenge::Challenge;
use crate::client::error::{OAuthError, Result};
use crate::client::flow::AuthorizationPlan;
use crate::client::login::Login;

/// The result of [`OAuth::logout`](crate::OAuth::logout). In every case the store no longer
/// contains the login.
#[derive(Debug)]
pub enum LogoutOutcome {
    /// No login was stored.
    NotLoggedIn,
    /// The provider revoked the tokens.
    Revoked,
    /// The provider has no revocation endpoint, so the tokens remain valid until they expire.
    RevocationUnsupported,
    /// Revocation failed, so the tokens may remain valid until they expire.
    RevocationFailed(OAuthError),
}

impl Session {
    /// Probes the server without a token, and plans a login from its challenge.
    pub(crate) async fn plan_login(
        self: &Arc<Self>,
        http: &Arc<dyn HttpClient>,
    ) -> Result<AuthorizationPlan<'_>> {
        let response = self.create_http_client(http, None).probe_server(&self.server).await?;
        let is_rejected =
            matches!(response.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        let challenge = is_rejected.then(|| Challenge::parse(&response.headers));
        let previous = self.reload_login().await?;
        let previous = previous.as_ref().map(|previous| &previous.login);
        let http_client = self.create_http_client(http, Some(&response));
        let plan = AuthorizationPlan::new(self, &http_client, challenge.as_ref(), previous).await?;
        // Request a required scope in one login only. A provider may reject it on its own error
        // page, which is never reported to the client, and the next 403 records it again.
        if previous.is_some_and(|login| !login.required_scopes.is_empty()) {
            self.update_required_scopes(BTreeSet::clear).await?;
        }
        Ok(plan)
    }

    /// Updates the stored scopes for the next login, which may run in another process.
    pub(super) async fn update_required_scopes(
        self: &Arc<Self>,
        update: impl FnOnce(&mut BTreeSet<String>),
    ) -> Result<()> {
        let _lock = self.store.lock().await?;
        let Some(mut login) = self.reload_login().await?.map(|stored| stored.login.clone()) else {
            return Ok(());
        };
        update(&mut login.required_scopes);
        self.save_login(login).await
    }

    pub(crate) async fn log_in(self: &Arc<Self>, http: &Arc<dyn HttpClient>) -> Result<()> {
        let mut recovery_state = self.token_lock.lock().await;
        self.replace_login(self.plan_login(http).await?.run_flow().await?).await?;
        *recovery_state = RecoveryState::default();
        Ok(())
    }

    pub(crate) async fn log_out(&self, http: &Arc<dyn HttpClient>) -> Result<LogoutOutcome> {
        let settings = self.settings();
        let guard = self.store.lock().await?;
        let login = self.reload_login().await?.map(|current| current.login.clone());
        self.store.remove().await?;
        self.set_credential(None, None);
        drop(guard);

        let Some(Login { mut grant, tokens, .. }) = login else {
            return Ok(LogoutOutcome::NotLoggedIn);
        };
        let Some(endpoint) = grant.provider.revocation_endpoint.clone() else {
            return Ok(LogoutOutcome::RevocationUnsupported);
        };
        let mut channel = grant.create_backchannel(settings, &self.create_http_client(http, None));
        let mut errors = Vec::new();
        for (hint, token) in
            [("refresh_token", tokens.refresh), ("access_token", Some(tokens.access))]
        {
            if let Some(token) = token {
                let params = [("token", token.expose()), ("token_type_hint", hint)];
                errors.push(channel.post("revocation", &endpoint, &params).await.err());
            }
        }
        // Report the result for the longest-lived token: many providers cannot revoke access
        // tokens.
        Ok(errors.swap_remove(0).map_or(LogoutOutcome::Revoked, |error| {
            LogoutOutcome::RevocationFailed(error.with_server(&self.server))
        }))
    }
}
