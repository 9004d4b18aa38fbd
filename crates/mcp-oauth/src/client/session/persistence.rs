//! Synchronizes a session's cached login with the store, without losing a rotated refresh token.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mcp_core::__private::lock;

use super::{Credential, Session};
use crate::client::error::{Result, redact_url};
use crate::client::login::Login;
use crate::client::secret::Secret;
use crate::client::store::IssuerBinding;

/// Delays between the save attempts that are made before the store lock is released. A process that
/// exits after its call cannot retry later.
const SAVE_RETRY_DELAYS: [Duration; 3] =
    [Duration::from_millis(20), Duration::from_millis(100), Duration::from_millis(400)];
/// Interval of the save attempts in the background.
const BACKGROUND_SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// Timeout of the save attempt that blocks the shutdown of the runtime.
const FINAL_SAVE_TIMEOUT: Duration = Duration::from_secs(10);

impl Session {
    /// Reloads the login from the store, which other processes may have updated.
    pub(super) async fn reload_login(&self) -> Result<Option<Arc<Credential>>> {
        let previous = self.current_credential();
        let loaded = self.store.load().await;
        let mut stale_access_token = lock(&self.stale_access_token);
        // A logout or a new login in another process takes precedence over an unsaved login.
        let is_stale = stale_access_token.as_ref().is_some_and(|stale| {
            loaded.as_ref().map_or(true, |login| {
                login.as_ref().is_some_and(|login| login.tokens.access == *stale)
            })
        });
        if !is_stale {
            let credential = loaded?
                .filter(|login| self.settings().matches_grant(&login.grant))
                .map(Credential::new)
                .transpose()?;
            let mut cached_credential = lock(&self.cached_credential);
            // If a renewal finished during the load, its credential is newer than the loaded one.
            if cached_credential.as_ref().and_then(Option::as_ref).map(Arc::as_ptr)
                == previous.as_ref().map(Arc::as_ptr)
            {
                *stale_access_token = None;
                self.update_cache(&mut cached_credential, credential);
            }
        }
        Ok(self.current_credential())
    }

    /// Fails if `login` cannot be saved, so that a single-use refresh token is not spent on tokens
    /// that would be lost at exit. An established session refreshes regardless: failing would
    /// interrupt a running program, which can save the tokens later.
    pub(super) async fn check_store_writable(&self, login: &Login) -> Result<()> {
        if self.is_established.load(Relaxed) || lock(&self.stale_access_token).is_some() {
            return Ok(());
        }
        self.store.save(login).await.map_err(|error| {
            error.with_hint("the token was not refreshed, because the new token could not be saved")
        })
    }

    /// Saves an update of the current login; the caller holds the store lock. If saving fails,
    /// `login` is used from memory and saved in the background.
    pub(super) async fn save_login(self: &Arc<Self>, login: Login) -> Result<()> {
        let credential = Credential::new(login)?;
        let mut result = self.store.save(&credential.login).await;
        for delay in SAVE_RETRY_DELAYS {
            if result.is_err() {
                tokio::time::sleep(delay).await;
                result = self.store.save(&credential.login).await;
            }
        }
        let Err(error) = result else {
            self.set_credential(Some(credential), None);
            return Ok(());
        };
        tracing::warn!(server = redact_url(&self.server), %error, "cannot save the login; retrying in the background");
        let stale_access_token = lock(&self.stale_access_token).clone();
        let stale_access_token = stale_access_token
            .or_else(|| Some(self.current_credential()?.login.tokens.access.clone()));
        self.set_credential(Some(credential), stale_access_token);
        if !self.is_retrying_save.swap(true, Relaxed) {
            // The task keeps the session, and so the only copy of the tokens, alive.
            tokio::spawn(BackgroundSave(Some(self.clone())).retry_until_saved());
        }
        Ok(())
    }

    async fn retry_save(&self) -> Result<()> {
        let _lock = self.store.lock().await?;
        let credential = self.reload_login().await?;
        let is_unsaved = lock(&self.stale_access_token).is_some();
        if let Some(credential) = credential.filter(|_| is_unsaved) {
            self.store.save(&credential.login).await?;
            self.set_credential(Some(credential), None);
        }
        self.is_retrying_save.store(false, Relaxed);
        Ok(())
    }

    /// Saves a new `login`, replacing any stored one.
    pub(crate) async fn replace_login(&self, mut login: Login) -> Result<()> {
        let _lock = self.store.lock().await?;
        let settings = self.settings();
        // With only a configured endpoint, the issuer is an unverified claim of the MCP server.
        if settings.issuer.is_some() || settings.token_endpoint.is_none() {
            IssuerBinding::new(settings, &self.server).save(&login.grant.provider.issuer).await?;
        }
        self.store.assign(&mut login).await?;
        let credential = Credential::new(login)?;
        self.store.save(&credential.login).await?;
        tracing::debug!(server = redact_url(&self.server), "logged in");
        self.set_credential(Some(credential), None);
        Ok(())
    }

    pub(super) fn set_credential(
        &self,
        credential: Option<Arc<Credential>>,
        stale_access_token: Option<Secret>,
    ) {
        let mut guard = lock(&self.stale_access_token);
        *guard = stale_access_token;
        self.renew_after.store(0, Relaxed);
        self.update_cache(&mut lock(&self.cached_credential), credential);
    }

    fn update_cache(
        &self,
        cached_credential: &mut Option<Option<Arc<Credential>>>,
        credential: Option<Arc<Credential>>,
    ) {
        let old = cached_credential.take().flatten();
        if old.as_ref().map(|old| &old.authorization)
            != credential.as_ref().map(|new| &new.authorization)
        {
            self.generation.fetch_add(1, Relaxed);
        }
        *cached_credential = Some(credential);
    }
}

/// Retries a failed save. If the runtime shuts down first, makes a final attempt on drop.
struct BackgroundSave(Option<Arc<Session>>);

impl BackgroundSave {
    async fn retry_until_saved(mut self) {
        while let Some(session) = &self.0 {
            tokio::time::sleep(BACKGROUND_SAVE_INTERVAL).await;
            if session.retry_save().await.is_ok() {
                self.0 = None;
            }
        }
    }
}

impl Drop for BackgroundSave {
    fn drop(&mut self) {
        let Some(session) = self.0.take() else { return };
        let server = redact_url(&session.server);
        // The store is asynchronous, and this thread's runtime no longer runs tasks.
        let save = move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
            let result = runtime.block_on(async {
                tokio::time::timeout(FINAL_SAVE_TIMEOUT, session.retry_save()).await
            });
            runtime.shutdown_background();
            result.ok()?.ok()
        };
        let thread = std::thread::Builder::new().spawn(save).ok();
        if thread.and_then(|thread| thread.join().ok()?).is_none() {
            tracing::error!(
                server,
                "cannot save the refreshed login before exit; a new login may be required"
            );
        }
    }
}
