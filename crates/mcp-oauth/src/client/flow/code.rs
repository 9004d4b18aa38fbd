//! The authorization code flow, shared by the browser, paste and web logins.

use serde::{Deserialize, Serialize};
use url::Url;

use super::loopback::LoopbackListener;
use super::{AuthorizationPlan, Callback};
use crate::client::document::Document;
use crate::client::error::{OAuthError, Result, fail, sanitize_for_display};
use crate::client::http_client::OAuthHttpClient;
use crate::client::login::{Grant, Login, OFFLINE_ACCESS};
use crate::client::registration;
use crate::client::secret::Secret;
use crate::client::settings::Settings;
use crate::client::token::add_custom_params;
use crate::client::validate::{validate_issuer, validate_redirect_uri};
use crate::client::vendor;

/// No listener is bound to this port: the browser shows an error page, with the code in its address
/// bar.
const PASTE_REDIRECT_URI: &str = "http://127.0.0.1:33418/callback";

/// An authorization request that is waiting for its response.
#[derive(Serialize, Deserialize)]
pub(super) struct PendingAuthorization {
    grant: Grant,
    state: Secret,
    verifier: Secret,
    redirect_uri: String,
    #[serde(rename = "issuer_is_promised")]
    is_iss_required: bool,
}

/// The query parameters of the redirect from the authorization server.
pub(super) struct AuthorizationResponse(Document);

impl AuthorizationPlan<'_> {
    pub(super) async fn run_browser_flow(&self, open: &Callback<Url, ()>) -> Result<Login> {
        let loopback = match &self.session.settings().redirect_uri {
            Some(uri) => LoopbackListener::bind_redirect_uri(uri).await?,
            None => {
                LoopbackListener::bind_any_port(
                    self.registrar().load_redirect_uri().await?.and_then(|uri| uri.port()),
                )
                .await?
            }
        };
        let (url, pending) = self.begin_authorization(loopback.redirect_uri()).await?;
        let state = pending.state.clone();
        // Run both concurrently, because `open` may not return until the browser has received a
        // response.
        let open_browser = async {
            open.call("cannot open the login page", url).await?;
            std::future::pending().await
        };
        let receive_response = async { Ok(loopback.wait_for_response(&state).await) };
        let response = async {
            futures_util::future::select(Box::pin(receive_response), Box::pin(open_browser))
                .await
                .factor_first()
                .0
        };
        self.complete_authorization(pending, response).await
    }

    pub(super) async fn run_paste_flow(&self, prompt: &Callback<Url, String>) -> Result<Login> {
        let redirect_uri =
            self.session.settings().redirect_uri.as_deref().unwrap_or(PASTE_REDIRECT_URI);
        let (url, pending) = self.begin_authorization(redirect_uri).await?;
        let pasted = async {
            Ok(AuthorizationResponse::parse(&prompt.call("cannot read the pasted URL", url).await?))
        };
        self.complete_authorization(pending, pasted).await
    }

    async fn complete_authorization(
        &self,
        pending: PendingAuthorization,
        response: impl Future<Output = Result<AuthorizationResponse>>,
    ) -> Result<Login> {
        let registration_key = pending.grant.client.registration.clone();
        let login = async {
            let response = self.session.wait_for_user(response).await?;
            pending
                .exchange_code(&response, self.session.settings(), &self.discovery.http_client)
                .await
        };
        self.registrar().with_provisional_registration(registration_key, login).await
    }

    /// Returns the authorization URL, and the state required to process the response.
    pub(super) async fn begin_authorization(
        &self,
        redirect_uri: &str,
    ) -> Result<(Url, PendingAuthorization)> {
        let (settings, metadata) = (self.session.settings(), &self.discovery.metadata);
        validate_redirect_uri(redirect_uri)?;
        let mut url =
            self.discovery.http_client.get_required_endpoint(metadata, "authorization_endpoint")?;
        // Entra ID supports S256, but omits it from its metadata.
        let is_entra = self.discovery.provider.is_entra();
        let methods = metadata.get_list("code_challenge_methods_supported");
        let supports_s256 = methods.contains(&"S256") || is_entra && methods.is_empty();
        if !settings.assume_pkce && !supports_s256 {
            fail!(
                Untrusted,
                "`{}` does not advertise PKCE with S256; if it supports it anyway, as Cognito does, \
                 set `assume_pkce`",
                sanitize_for_display(&self.discovery.provider.issuer)
            );
        }
        let pending = PendingAuthorization {
            grant: self.build_grant(Some(redirect_uri)).await?,
            state: Secret::random()?,
            verifier: Secret::random()?,
            redirect_uri: redirect_uri.to_owned(),
            is_iss_required: metadata.get_flag("authorization_response_iss_parameter_supported"),
        };

        let (grant, challenge) = (&pending.grant, pending.verifier.hash());
        let scope = grant.scope_param();
        let mut params = vec![
            ("response_type", "code"),
            ("client_id", &grant.client.id),
            ("redirect_uri", redirect_uri),
            ("state", pending.state.expose()),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        params.extend(scope.as_deref().map(|scope| ("scope", scope)));
        params.extend(grant.resource.as_deref().map(|resource| ("resource", resource)));
        let mut params = add_custom_params(params, settings);
        // OpenID providers ignore `offline_access` without `prompt=consent`, and Google issues a
        // refresh token only with consent. Entra ID needs no prompt, and would require an
        // administrator's approval for it.
        let needs_consent =
            !is_entra && grant.scopes.contains(OFFLINE_ACCESS) || vendor::is_google_url(&url);
        // Google and providers modeled on it use this parameter instead of the scope. Others must
        // ignore it (RFC 6749, section 3.1).
        let needs_access_type =
            !is_entra && !metadata.list_contains("scopes_supported", OFFLINE_ACCESS);
        for (is_needed, name, value) in
            [(needs_consent, "prompt", "consent"), (needs_access_type, "access_type", "offline")]
        {
            let is_set = params.iter().any(|(existing, _)| *existing == name)
                || url.query_pairs().any(|(existing, _)| existing == name);
            params.extend((is_needed && !is_set).then_some((name, value)));
        }
        url.query_pairs_mut().extend_pairs(params);
        Ok((url, pending))
    }
}

impl PendingAuthorization {
    pub(super) fn matches_response(&self, response: &AuthorizationResponse) -> bool {
        response.has_state(&self.state)
    }

    /// Validates `response` and exchanges its authorization code for tokens.
    pub(super) async fn exchange_code(
        mut self,
        response: &AuthorizationResponse,
        settings: &Settings,
        http_client: &OAuthHttpClient,
    ) -> Result<Login> {
        if !self.matches_response(response) {
            fail!(
                Untrusted,
                "the redirect URL does not contain this login's `state`; use the complete URL from the latest login"
            );
        }
        let AuthorizationResponse(response) = response;
        let received_issuer = response.get_str("iss");
        validate_issuer(
            vendor::resolve_issuer_template(&self.grant.provider.issuer, received_issuer),
            received_issuer,
            self.is_iss_required,
        )?;
        if let Some(error) = response.get_str("error") {
            return Err(OAuthError::from_error_response(
                "the login",
                error,
                response.get_str("error_description"),
            ));
        }
        let Some(code) = response.get_str("code") else {
            fail!(Rejected, "the authorization response has no `code`")
        };
        let params = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", self.verifier.expose()),
            ("redirect_uri", &self.redirect_uri),
        ];
        let tokens =
            self.grant.request_tokens(settings, http_client, "the code exchange", &params).await;
        if tokens.as_ref().is_err_and(|error| error.code() == Some("invalid_client")) {
            registration::remove_registration(settings, &self.grant.client).await?;
        }
        Ok(Login::new(self.grant, tokens?))
    }
}

impl AuthorizationResponse {
    /// Parses an absolute URL, a path with a query, or a query.
    pub(super) fn parse(url: &str) -> Self {
        let url = url.split('#').next().unwrap_or_default();
        Self(Document::from_form(url.split_once('?').map_or(url, |(_, query)| query).as_bytes()))
    }

    pub(super) fn has_state(&self, state: &Secret) -> bool {
        self.0.get_str("state").is_some_and(|received| state.matches(received))
    }

    pub(super) fn has_code(&self) -> bool {
        self.0.get_str("code").is_some()
    }
}
