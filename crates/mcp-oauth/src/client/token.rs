//! Client-authenticated requests: token, device authorization and revocation.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::AUTHORIZATION;
use http::{HeaderMap, Method};
use url::{Url, form_urlencoded};

use super::document::Document;
use super::dpop::{self, DPOP, DpopSigner};
use super::error::{Result, fail, redact_url, sanitize_for_display};
use super::http_client::{OAuthHttpClient, build_sensitive_header, convert_to_uri};
use super::jwt::SigningKey;
use super::login::{Client, ClientAuth, Grant, OFFLINE_ACCESS, Tokens, get_unix_time, join_scopes};
use super::secret::{Secret, form_encode};
use super::settings::Settings;

/// Seconds before expiry at which a token is renewed, capped at a quarter of its lifetime.
const RENEWAL_MARGIN_SECS: u64 = 60;

/// Parameters whose values may appear in error messages. All others are redacted, including the
/// application's custom parameters.
const PUBLIC_PARAMS: [&str; 6] =
    ["audience", "client_id", "grant_type", "redirect_uri", "resource", "scope"];

pub(crate) type Params<'a> = Vec<(&'a str, &'a str)>;

/// Sends back-channel requests from one client to one authorization server.
pub(crate) struct Backchannel<'a> {
    http_client: OAuthHttpClient,
    issuer: &'a str,
    client: &'a mut Client,
    signing_key: Option<&'a SigningKey>,
    dpop_signer: Option<DpopSigner>,
    nonce: Option<String>,
}

impl Grant {
    pub(crate) fn create_backchannel<'a>(
        &'a mut self,
        settings: &'a Settings,
        http_client: &OAuthHttpClient,
    ) -> Backchannel<'a> {
        if settings.client_id.as_ref() == Some(&self.client.id) {
            // The configured secret takes precedence over the stored one, to support secret
            // rotation.
            self.client.secret = settings.client_secret.clone().or(self.client.secret.take());
        }
        if let Some(auth) = settings.client_auth {
            (self.client.auth, self.client.auth_is_guessed) = (auth, false);
        }
        let http_client = http_client.with_address_scope(self.provider.address_scope);
        Backchannel::new(
            http_client,
            &self.provider.issuer,
            &mut self.client,
            settings.signing_key.as_ref(),
        )
    }

    /// Exchanges `refresh_token`, which belongs to `current`, for new tokens.
    ///
    /// Entra ID requires `scope` in this request, and some other providers reject it. If the first
    /// form is rejected, the request is sent once more in the other form.
    pub(crate) async fn refresh_tokens(
        &mut self,
        settings: &Settings,
        http_client: &OAuthHttpClient,
        current: &Tokens,
        refresh_token: &Secret,
    ) -> Result<Tokens> {
        let mut scopes = match &current.scope {
            Some(granted) => granted.split_whitespace().map(str::to_owned).collect(),
            None => self.scopes.clone(),
        };
        let is_entra = self.provider.is_entra();
        // Entra ID omits `offline_access` from the granted scopes, but needs it to rotate the token.
        scopes.extend(self.scopes.get(OFFLINE_ACCESS).filter(|_| is_entra).cloned());
        let scope = join_scopes(&scopes);
        let build_params = |has_scope: bool| {
            let mut params =
                vec![("grant_type", "refresh_token"), ("refresh_token", refresh_token.expose())];
            params.extend(scope.as_deref().filter(|_| has_scope).map(|scope| ("scope", scope)));
            params
        };
        let action = "the token refresh";
        let tokens = match self
            .request_tokens(settings, http_client, action, &build_params(is_entra))
            .await
        {
            Err(error)
                if scope.is_some()
                    && matches!(error.code(), Some("invalid_request" | "invalid_scope")) =>
            {
                self.request_tokens(settings, http_client, action, &build_params(!is_entra)).await?
            }
            result => result?,
        };
        Ok(Tokens {
            refresh: tokens.refresh.or_else(|| current.refresh.clone()),
            scope: tokens.scope.or_else(|| current.scope.clone()),
            ..tokens
        })
    }

    /// Sends a token request with `params`, the `resource` parameter and, if there is a DPoP key, a
    /// proof.
    pub(crate) async fn request_tokens(
        &mut self,
        settings: &Settings,
        http_client: &OAuthHttpClient,
        action: &str,
        params: &[(&str, &str)],
    ) -> Result<Tokens> {
        let (endpoint, resource) = (self.provider.token_endpoint.clone(), self.resource.clone());
        let mut params = params.to_vec();
        params.extend(resource.as_deref().map(|resource| ("resource", resource)));
        let dpop_signer =
            self.dpop_key.as_ref().map(|key| DpopSigner::new(key, None)).transpose()?;
        let has_key = dpop_signer.is_some();
        let mut channel =
            Backchannel { dpop_signer, ..self.create_backchannel(settings, http_client) };
        let requested_at = get_unix_time();
        let document = channel.post(action, &endpoint, &params).await?;

        let is_printable = |token: &&str| token.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        let Some(access) = document.get_str("access_token").filter(is_printable) else {
            fail!(
                Unavailable,
                "{} responded to {action} without a usable access token",
                redact_url(&endpoint)
            );
        };
        let lifetime = document.get_seconds("expires_in");
        let to_timestamp = |seconds: u64| requested_at.saturating_add(seconds);
        Ok(Tokens {
            access: Secret::new(access),
            refresh: document.get_str("refresh_token").map(Secret::new),
            // Treat any other `token_type` as Bearer: providers also send "bearer" or "user", or
            // omit it.
            is_dpop: has_key
                && document
                    .get_str("token_type")
                    .is_some_and(|kind| kind.eq_ignore_ascii_case("dpop")),
            scope: document.get_str("scope").map(str::to_owned),
            expires_at: lifetime.map(to_timestamp),
            renew_at: lifetime
                .map(|lifetime| to_timestamp(lifetime - RENEWAL_MARGIN_SECS.min(lifetime / 4))),
        })
    }
}

impl<'a> Backchannel<'a> {
    pub(crate) fn new(
        http_client: OAuthHttpClient,
        issuer: &'a str,
        client: &'a mut Client,
        key: Option<&'a SigningKey>,
    ) -> Self {
        Self { http_client, issuer, client, signing_key: key, dpop_signer: None, nonce: None }
    }

    /// Posts `params` as a form. Retries at most once with a DPoP nonce, and once with the other
    /// client secret method (basic or post) if the method was guessed.
    pub(crate) async fn post(
        &mut self,
        action: &str,
        endpoint: &Url,
        params: &[(&str, &str)],
    ) -> Result<Document> {
        let mut auth = self.client.auth;
        let mut retried_for_nonce = false;
        loop {
            let error = match self.post_once(action, endpoint, params, auth).await {
                Ok(document) => {
                    self.client.auth = auth;
                    return Ok(document);
                }
                Err(error) => error,
            };
            match error.code() {
                Some("use_dpop_nonce") if self.nonce.is_some() && !retried_for_nonce => {
                    retried_for_nonce = true
                }
                // GitHub sends `incorrect_client_credentials` instead of `invalid_client`.
                Some("invalid_client" | "incorrect_client_credentials")
                    if self.client.auth_is_guessed && auth == self.client.auth =>
                {
                    auth = match auth {
                        ClientAuth::ClientSecretPost => ClientAuth::ClientSecretBasic,
                        _ => ClientAuth::ClientSecretPost,
                    };
                }
                _ => return Err(error),
            }
        }
    }

    async fn post_once(
        &mut self,
        action: &str,
        endpoint: &Url,
        params: &[(&str, &str)],
        auth: ClientAuth,
    ) -> Result<Document> {
        let (id, secret) =
            (self.client.id.as_str(), self.client.secret.as_ref().map(Secret::expose));
        let mut params = params.to_vec();
        let mut headers = HeaderMap::new();
        let mut secrets = Vec::from_iter(secret);
        let (basic, assertion);
        match (auth, secret, self.signing_key) {
            // A workload may authenticate with its assertion only, without a `client_id`.
            (ClientAuth::None, ..) if id.is_empty() => {}
            (ClientAuth::None, ..) => params.push(("client_id", id)),
            (ClientAuth::ClientSecretPost, Some(secret), _) => {
                params.extend([("client_id", id), ("client_secret", secret)]);
            }
            (ClientAuth::ClientSecretBasic, Some(secret), _) => {
                basic =
                    BASE64_STANDARD.encode(format!("{}:{}", form_encode(id), form_encode(secret)));
                secrets.push(&basic);
                headers.insert(AUTHORIZATION, build_sensitive_header(format!("Basic {basic}"))?);
            }
            (ClientAuth::PrivateKeyJwt, _, Some(key)) => {
                assertion = key.create_assertion(id, self.issuer)?;
                params.extend([
                    ("client_id", id),
                    (
                        "client_assertion_type",
                        "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
                    ),
                    ("client_assertion", assertion.expose()),
                ]);
            }
            (ClientAuth::PrivateKeyJwt, ..) => {
                fail!(
                    Settings,
                    "the client `{}` requires a `signing_key`",
                    sanitize_for_display(id)
                )
            }
            _ => {
                fail!(
                    Settings,
                    "the client `{}` requires a `client_secret`",
                    sanitize_for_display(id)
                )
            }
        }
        if let Some(dpop_signer) = &self.dpop_signer {
            headers.insert(
                DPOP,
                dpop_signer.create_proof(
                    &Method::POST,
                    &convert_to_uri(endpoint)?,
                    self.nonce.as_deref(),
                )?,
            );
        }
        secrets.extend(
            params
                .iter()
                .filter(|(name, _)| !PUBLIC_PARAMS.contains(name))
                .map(|&(_, value)| value),
        );

        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(&params).finish();
        let response = self
            .http_client
            .post(endpoint, headers, "application/x-www-form-urlencoded", form)
            .await?;
        if let Some(nonce) = dpop::get_nonce(&response.headers) {
            self.nonce = Some(nonce.to_owned());
        }
        // GitHub responds with a form unless `Accept` requests JSON, and reports errors with status
        // 200.
        let document = Document::from_json(&response.body)
            .unwrap_or_else(|| Document::from_form(&response.body));
        if response.status.is_success() && document.get_str("error").is_none() {
            return Ok(document);
        }
        Err(response.to_error(action, endpoint, &document, &secrets))
    }
}

/// Appends the application's custom parameters, except those whose names are already in `params`.
pub(crate) fn add_custom_params<'a>(mut params: Params<'a>, settings: &'a Settings) -> Params<'a> {
    let custom_params = settings.params.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let custom_params = Vec::from_iter(
        custom_params
            .filter(|(name, _)| params.iter().all(|(existing_name, _)| existing_name != name)),
    );
    params.extend(custom_params);
    params
}
