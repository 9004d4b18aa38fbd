//! The cached login of one user at one server, and its token renewal.

mod challenge_handler;
mod interaction_timer;
mod login_logout;
mod persistence;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use http::HeaderValue;
use http::header::AUTHORIZATION;
use http::response::Parts;
use mcp_core::http_client::{HttpClient, HttpRequest};
use url::Url;

pub use login_logout::LogoutOutcome;

use super::dpop::{DPOP, DpopSigner};
use super::error::{OAuthError, OAuthErrorKind, Result, redact_url};
use super::flow::Flow;
use super::http_client::{OAuthHttpClient, build_sensitive_header};
use super::login::{Login, Tokens, get_unix_time};
use super::oauth::Shared;
use super::registration;
use super::secret::Secret;
use super::settings::Settings;
use super::store::{LoginStore, StoreKey};
use mcp_core::__private::lock;

/// Seconds between proactive renewal attempts after one has failed.
const RENEWAL_RETRY_DELAY_SECS: u64 = 10;

pub(crate) struct Session {
    pub(crate) shared: Arc<Shared>,
    pub(crate) server: Url,
    pub(crate) store: LoginStore,
    /// The cached credential. The outer `Option` is `None` until the store has been read.
    cached_credential: Mutex<Option<Option<Arc<Credential>>>>,
    /// If saving the latest tokens failed, the access token of the stale record. While the store
    /// contains it, the cache is authoritative.
    stale_access_token: Mutex<Option<Secret>>,
    is_retrying_save: AtomicBool,
    /// Whether the server has accepted a token of this session.
    is_established: AtomicBool,
    /// Incremented when the token changes, because cached results are valid for one token only.
    generation: AtomicU64,
    renew_after: AtomicU64,
    nonce: Mutex<Option<Arc<str>>>,
    /// Held by the task that obtains a token. Other tasks wait, then use that token.
    token_lock: tokio::sync::Mutex<challenge_handler::RecoveryState>,
    interaction_timer: interaction_timer::InteractionTimer,
}

/// A login with its precomputed `Authorization` header and DPoP signer.
struct Credential {
    login: Login,
    authorization: HeaderValue,
    dpop_signer: Option<DpopSigner>,
}

impl Credential {
    fn new(login: Login) -> Result<Arc<Self>> {
        let Tokens { access, is_dpop, .. } = &login.tokens;
        let key = login.grant.dpop_key.as_ref().filter(|_| *is_dpop);
        let dpop_signer = key.map(|key| DpopSigner::new(key, Some(access))).transpose()?;
        let scheme = if dpop_signer.is_some() { "DPoP" } else { "Bearer" };
        Ok(Arc::new(Self {
            authorization: build_sensitive_header(format!("{scheme} {}", access.expose()))?,
            dpop_signer,
            login,
        }))
    }
}

impl Session {
    pub(crate) fn new(shared: Arc<Shared>, server: Url, key: StoreKey) -> Self {
        Self {
            store: LoginStore::new(
                shared.settings.records.clone(),
                key,
                shared.settings.account.clone(),
            ),
            shared,
            server,
            cached_credential: Mutex::default(),
            stale_access_token: Mutex::default(),
            is_retrying_save: AtomicBool::default(),
            is_established: AtomicBool::default(),
            generation: AtomicU64::default(),
            renew_after: AtomicU64::default(),
            nonce: Mutex::default(),
            token_lock: tokio::sync::Mutex::default(),
            interaction_timer: interaction_timer::InteractionTimer::default(),
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    /// Creates the client for requests to URLs that this server supplies. `server_response`
    /// provides the server's peer address.
    pub(crate) fn create_http_client(
        &self,
        transport: &Arc<dyn HttpClient>,
        server_response: Option<&Parts>,
    ) -> OAuthHttpClient {
        OAuthHttpClient::new(self.settings(), transport, &self.server, server_response)
    }

    /// Adds the access token, if any, to `request`, renewing it first if it is about to expire.
    pub(crate) async fn authorize_request(
        self: &Arc<Self>,
        request: &mut HttpRequest,
        transport: &Arc<dyn HttpClient>,
    ) -> Result<()> {
        let cached_credential = lock(&self.cached_credential).clone();
        let credential = match cached_credential {
            Some(credential)
                if !credential
                    .as_deref()
                    .is_some_and(|credential| self.is_renewal_due(credential)) =>
            {
                credential
            }
            // Boxed to keep the future of the fast path small.
            _ => Box::pin(self.refresh_if_expiring(transport)).await,
        };
        let Some(credential) = credential else { return Ok(()) };
        request.headers_mut().insert(AUTHORIZATION, credential.authorization.clone());
        if let Some(dpop_signer) = &credential.dpop_signer {
            let nonce = lock(&self.nonce).clone();
            let proof =
                dpop_signer.create_proof(request.method(), request.uri(), nonce.as_deref())?;
            request.headers_mut().insert(DPOP, proof);
        }
        Ok(())
    }

    pub(crate) fn set_nonce(&self, nonce: &str) {
        *lock(&self.nonce) = Some(nonce.into());
    }

    pub(crate) fn mark_established(&self) {
        self.is_established.store(true, Relaxed);
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    fn current_credential(&self) -> Option<Arc<Credential>> {
        lock(&self.cached_credential).clone().flatten()
    }

    fn is_renewal_due(&self, credential: &Credential) -> bool {
        credential.login.tokens.is_renewal_due()
            && self.renew_after.load(Relaxed) <= get_unix_time()
    }

    /// Loads the credential and renews it if it is about to expire. Errors are only logged: the
    /// server may require no token or still accept the old one, and after a 401 the renewal runs
    /// again and returns them. An expired token is still returned, so that a call never runs
    /// anonymously by accident.
    async fn refresh_if_expiring(
        self: &Arc<Self>,
        transport: &Arc<dyn HttpClient>,
    ) -> Option<Arc<Credential>> {
        let _guard = match (self.token_lock.try_lock(), self.current_credential()) {
            (Ok(guard), _) => guard,
            (Err(_), Some(credential)) if !credential.login.tokens.is_expired() => {
                return Some(credential);
            }
            (Err(_), _) => self.token_lock.lock().await,
        };
        if lock(&self.cached_credential).is_none()
            && let Err(error) = self.reload_login().await
        {
            tracing::debug!(server = redact_url(&self.server), %error, "continuing without a stored login");
            *lock(&self.cached_credential) = Some(None);
        }
        if let Some(expiring) =
            self.current_credential().filter(|credential| self.is_renewal_due(credential))
        {
            let result = self.renew_token(self.create_http_client(transport, None), expiring).await;
            if let Err(error) = &result {
                tracing::warn!(server = redact_url(&self.server), %error, "cannot renew the token before its expiry");
            }
            if !result.unwrap_or(false) {
                self.renew_after.store(get_unix_time() + RENEWAL_RETRY_DELAY_SECS, Relaxed);
            }
        }
        self.current_credential()
    }

    /// Replaces the `stale` token without user interaction. Returns `false` if a new login is
    /// required.
    async fn renew_token(
        self: &Arc<Self>,
        http_client: OAuthHttpClient,
        stale: Arc<Credential>,
    ) -> Result<bool> {
        // Spawn a task for cancellation safety: cancellation between the token response and the
        // save would lose a single-use refresh token, and therefore the login.
        let session = self.clone();
        let task = tokio::spawn(async move {
            session.renew_under_lock(&http_client, &stale.login.tokens).await
        });
        task.await.map_err(|error| {
            OAuthError::from_cause(OAuthErrorKind::Unavailable, "renewing the token", error)
        })?
    }

    async fn renew_under_lock(
        self: &Arc<Self>,
        http_client: &OAuthHttpClient,
        stale: &Tokens,
    ) -> Result<bool> {
        let settings = self.settings();
        let _lock = self.store.lock().await?;
        let Some(stored) = self.reload_login().await? else { return Ok(false) };
        let mut login = stored.login.clone();
        if login.tokens != *stale && !login.tokens.is_renewal_due() {
            return Ok(true);
        }
        let result = match (&settings.flow, &login.tokens.refresh) {
            (Flow::NonInteractive(non_interactive), _) => {
                Ok(non_interactive.request_tokens(&mut login.grant, settings, http_client).await?)
            }
            (_, Some(token)) => {
                self.check_store_writable(&stored.login).await?;
                login.grant.refresh_tokens(settings, http_client, &login.tokens, token).await
            }
            (_, None) => return Ok(false),
        };
        match result {
            Ok(tokens) => {
                tracing::debug!(server = redact_url(&self.server), "renewed the token");
                login.tokens = tokens;
                self.save_login(login).await?;
                Ok(true)
            }
            Err(error) if error.kind() == OAuthErrorKind::Rejected => {
                self.handle_refresh_rejection(login, error).await
            }
            Err(error) => Err(error),
        }
    }

    async fn handle_refresh_rejection(
        self: &Arc<Self>,
        mut login: Login,
        error: OAuthError,
    ) -> Result<bool> {
        // A process without the lock, or with an expired lease, may have refreshed the token first.
        if self
            .reload_login()
            .await?
            .is_none_or(|stored| stored.login.tokens.refresh != login.tokens.refresh)
        {
            return Ok(self.current_credential().is_some());
        }
        let is_refresh_token_invalid = match error.code() {
            Some("invalid_grant" | "bad_refresh_token") => true,
            Some("invalid_client") if login.grant.client.registration.is_some() => {
                registration::remove_registration(self.settings(), &login.grant.client).await?;
                true
            }
            // A new login would fail too, and the refresh token works again once the secret is
            // corrected.
            Some("invalid_client") => return Err(error),
            _ => false,
        };
        tracing::info!(server = redact_url(&self.server), %error, "a new login is required");
        if is_refresh_token_invalid {
            // Keep the rest of the record for its issuer binding and scopes.
            login.tokens.refresh = None;
            self.save_login(login).await?;
        }
        Ok(false)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.shared.remove_session(&self.store.default_key);
    }
}
