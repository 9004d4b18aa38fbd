//! The authorization code flow split across two requests of a web application.

use serde::{Deserialize, Serialize};
use url::Url;

use super::attempt::Attempt;
use super::code::{AuthorizationResponse, PendingAuthorization};
use crate::client::error::{OAuthErrorKind, Result, fail};
use crate::client::login::{get_unix_time, has_passed};
use crate::client::oauth::OAuth;
use crate::client::session::Session;
use crate::client::store::{Account, StoreKey};

/// Maximum number of pending logins per user. An additional login evicts the oldest.
const MAX_PENDING_LOGINS: usize = 8;

/// A pending login. It is stored under the ID of the user who started it, so that no other user can
/// finish it.
#[derive(Serialize, Deserialize)]
struct PendingLogin {
    server: Url,
    expires_at: u64,
    pending: PendingAuthorization,
    #[serde(default)]
    account: Option<Account>,
    #[serde(default)]
    attempt: Attempt,
}

/// Returns the key of the [`Attempt`] that the next `begin` makes after a rejected one.
fn build_attempt_key(session: &Session) -> StoreKey {
    let account = session.settings().account.as_ref();
    session.store.default_key.derive("attempt", account.map_or("", |account| &account.name))
}

impl OAuth {
    /// Starts a [`web`](Self::web) login to `server` for this [`user`](Self::user), and returns the
    /// authorization URL to redirect the user to. The pending login is saved in the store, so
    /// another process can call [`finish`](Self::finish).
    #[doc(alias = "begin_authorization")]
    pub async fn begin(&self, server: impl AsRef<str>) -> Result<Url> {
        let session = self.get_session(server.as_ref())?;
        let settings = session.settings();
        let begin = async {
            let Some(redirect_uri) = &settings.redirect_uri else {
                fail!(Settings, "`begin` requires a `redirect_uri`")
            };
            let mut plan = session.plan_login(&self.get_http_client()).await?;
            let attempt_key = build_attempt_key(&session);
            if let Some(attempt) = settings.records.load(&attempt_key).await? {
                settings.records.remove(&attempt_key).await?;
                plan.attempt = attempt;
            }
            let (url, pending) = plan.begin_authorization(redirect_uri).await?;
            let expires_at = get_unix_time().saturating_add(settings.login_timeout.as_secs());
            let login = PendingLogin {
                server: session.server.clone(),
                expires_at,
                pending,
                account: settings.account.clone(),
                attempt: plan.attempt,
            };
            self.update_pending_logins(|logins| {
                logins.insert(0, login);
                logins.truncate(MAX_PENDING_LOGINS);
            })
            .await?;
            Ok(url)
        };
        begin.await.map_err(|error: crate::OAuthError| error.with_server(&session.server))
    }

    /// Completes a login for this [`user`](Self::user), and returns the URL of the MCP server.
    /// `callback` is the redirect URL or only its query, and can be used once.
    ///
    /// If the provider rejected an optional parameter, such as `offline_access`, the error is
    /// [`LoginRequired`](OAuthErrorKind::LoginRequired), and the next `begin` omits the parameter.
    #[doc(alias = "exchange_code")]
    pub async fn finish(&self, callback: impl AsRef<str>) -> Result<Url> {
        let response = AuthorizationResponse::parse(callback.as_ref());
        let take_matching = |logins: &mut Vec<PendingLogin>| {
            logins.extract_if(.., |login| login.pending.matches_response(&response)).next()
        };
        let Some(PendingLogin { server, pending, account, attempt, .. }) =
            self.update_pending_logins(take_matching).await?
        else {
            fail!(
                Untrusted,
                "no pending login of this user matches `state`: it expired, was completed, or belongs to another user; call `begin` again"
            );
        };
        let oauth = match account == self.settings().account {
            true => self.clone(),
            false => self.clone().update_settings(|settings| settings.account = account),
        };
        let session = oauth.get_session(server.as_str())?;
        let finish = async {
            let http_client = session.create_http_client(&self.get_http_client(), None);
            let error =
                match pending.exchange_code(&response, session.settings(), &http_client).await {
                    Ok(login) => return session.replace_login(login).await,
                    Err(error) => error,
                };
            let Some(next_attempt) = attempt.select_next(&error) else { return Err(error) };
            session.settings().records.save(&build_attempt_key(&session), &next_attempt).await?;
            Err(error
                .with_kind(OAuthErrorKind::LoginRequired)
                .with_hint("call `begin` again, which omits the optional parameter"))
        };
        finish.await.map_err(|error| error.with_server(&server))?;
        Ok(server)
    }

    async fn update_pending_logins<T>(
        &self,
        update: impl FnOnce(&mut Vec<PendingLogin>) -> T,
    ) -> Result<T> {
        let (records, key) =
            (&self.settings().records, StoreKey::new("pending", &[self.user_id()?]));
        let _lock = records.lock(&key).await?;
        let mut logins: Vec<PendingLogin> = records.load(&key).await?.unwrap_or_default();
        logins.retain(|login| !has_passed(Some(login.expires_at)));
        let result = update(&mut logins);
        if logins.is_empty() {
            records.remove(&key).await
        } else {
            records.save(&key, &logins).await
        }?;
        Ok(result)
    }
}
