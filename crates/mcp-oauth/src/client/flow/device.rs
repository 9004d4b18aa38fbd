//! The device authorization grant (RFC 8628), for machines without a browser.

use std::fmt;
use std::time::Duration;

use url::Url;

use super::AuthorizationPlan;
use crate::client::error::{OAuthErrorKind, Result, fail, redact_url, sanitize_for_display};
use crate::client::login::{Grant, Login, Tokens};
use crate::client::token::add_custom_params;

pub(super) const GRANT_TYPE: &str = "urn:ietf:params:oauth:grant-type:device_code";

/// The default polling interval, and the increment after a `slow_down` error.
const POLL_INTERVAL: Duration = Duration::from_secs(5);

/// The instructions for a user who logs in on another device. `Display` formats them as a sentence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceCode {
    /// The verification URL for the user to open.
    pub url: Url,
    /// The code to enter at `url`.
    pub user_code: String,
    /// The verification URL with the code included, for a link or a QR code.
    pub complete_url: Option<Url>,
}

impl fmt::Display for DeviceCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "To log in, open {} and enter the code {}", self.url, self.user_code)
    }
}

impl AuthorizationPlan<'_> {
    pub(super) async fn run_device_flow(
        &self,
        show: &(dyn Fn(&DeviceCode) + Send + Sync),
    ) -> Result<Login> {
        let http_client = &self.discovery.http_client;
        let Some(endpoint) =
            http_client.get_endpoint(&self.discovery.metadata, "device_authorization_endpoint")?
        else {
            let issuer = sanitize_for_display(&self.discovery.provider.issuer);
            fail!(
                Discovery,
                "`{issuer}` has no `device_authorization_endpoint`; use the browser or paste flow instead"
            );
        };
        let mut grant = self.build_grant(None).await?;
        let registration_key = grant.client.registration.clone();
        let login = async {
            let (settings, scope) = (self.session.settings(), grant.scope_param());
            let mut params = Vec::from_iter(scope.as_deref().map(|scope| ("scope", scope)));
            let resource = grant.resource.clone();
            params.extend(resource.as_deref().map(|resource| ("resource", resource)));
            let params = add_custom_params(params, settings);
            let document = grant
                .create_backchannel(settings, http_client)
                .post("the device code request", &endpoint, &params)
                .await?;

            // Google sends `verification_url` instead of `verification_uri`.
            let url = http_client
                .get_endpoint(&document, "verification_uri")?
                .or(http_client.get_endpoint(&document, "verification_url")?);
            let (Some(url), Some(user_code), Some(code)) =
                (url, document.get_str("user_code"), document.get_str("device_code"))
            else {
                fail!(
                    Unavailable,
                    "{} responded without `device_code`, `user_code` or `verification_uri`",
                    redact_url(&endpoint)
                );
            };
            let complete_url = http_client.get_endpoint(&document, "verification_uri_complete")?;
            show(&DeviceCode { url, user_code: sanitize_for_display(user_code), complete_url });
            let interval =
                document.get_seconds("interval").map_or(POLL_INTERVAL, Duration::from_secs);
            let tokens = self
                .session
                .wait_for_user(self.poll_for_tokens(&mut grant, code, interval))
                .await?;
            Ok(Login::new(grant, tokens))
        };
        self.registrar().with_provisional_registration(registration_key, login).await
    }

    async fn poll_for_tokens(
        &self,
        grant: &mut Grant,
        code: &str,
        mut interval: Duration,
    ) -> Result<Tokens> {
        let params = [("grant_type", GRANT_TYPE), ("device_code", code)];
        loop {
            tokio::time::sleep(interval).await;
            let error = match grant
                .request_tokens(
                    self.session.settings(),
                    &self.discovery.http_client,
                    "the login",
                    &params,
                )
                .await
            {
                Ok(tokens) => return Ok(tokens),
                Err(error) => error,
            };
            match error.code() {
                Some("authorization_pending") => {}
                Some("expired_token") => {
                    fail!(TimedOut, "the device code expired before it was entered")
                }
                code if code == Some("slow_down")
                    || error.kind() == OAuthErrorKind::Unavailable =>
                {
                    interval = interval.saturating_add(POLL_INTERVAL);
                }
                _ => return Err(error),
            }
        }
    }
}
