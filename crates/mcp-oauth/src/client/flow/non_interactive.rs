//! Non-interactive flows: client credentials, JWT bearer and token exchange. They renew a token by
//! repeating the grant.

use std::fmt;

use super::Callback;
use crate::client::address_scope::AddressScope;
use crate::client::error::{BoxError, Result, fail, redact_url};
use crate::client::http_client::OAuthHttpClient;
use crate::client::login::{Client, ClientAuth, Grant, Tokens};
use crate::client::secret::Secret;
use crate::client::settings::Settings;
use crate::client::token::{Backchannel, add_custom_params};
use crate::client::validate::parse_url;

#[derive(Clone)]
pub(crate) enum NonInteractiveGrant {
    ClientCredentials,
    /// A callback that receives the issuer and returns the JWT assertion for it.
    Workload(Callback<String, String>),
    Enterprise(Box<IdentityProvider>),
}

/// The organization's identity provider, through which the user is signed in to the application.
/// See [`OAuth::enterprise`](crate::OAuth::enterprise).
#[derive(Clone)]
pub struct IdentityProvider {
    token_endpoint: String,
    client: Client,
    assertion: Callback<(), String>,
    assertion_type: &'static str,
}

impl IdentityProvider {
    /// Creates a provider. `client_id` is the application's ID at this provider, and `id_token`
    /// returns the user's current ID token.
    pub fn new<F>(
        token_endpoint: impl Into<String>,
        client_id: impl Into<String>,
        id_token: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        let (id, auth) = (client_id.into(), ClientAuth::None);
        Self {
            token_endpoint: token_endpoint.into(),
            client: Client { id, secret: None, auth, auth_is_guessed: false, registration: None },
            assertion: Callback::new(move |()| id_token()),
            assertion_type: "urn:ietf:params:oauth:token-type:id_token",
        }
    }

    /// Sets the application's client secret at this provider.
    #[must_use]
    pub fn client_secret(mut self, secret: impl Into<String>) -> Self {
        let (secret, auth) = (Some(Secret::new(secret)), ClientAuth::ClientSecretBasic);
        self.client = Client { secret, auth, auth_is_guessed: true, ..self.client };
        self
    }

    /// Declares that the `id_token` callback returns a SAML assertion instead of an ID token.
    #[must_use]
    pub fn saml(mut self) -> Self {
        self.assertion_type = "urn:ietf:params:oauth:token-type:saml2";
        self
    }

    /// Exchanges the user's identity assertion for an authorization grant (ID-JAG) whose audience
    /// is the issuer of `grant`.
    async fn exchange_token(&self, grant: &Grant, http_client: &OAuthHttpClient) -> Result<String> {
        let endpoint = parse_url("identity provider's token endpoint", &self.token_endpoint)?;
        let (identity, scope) =
            (self.assertion.call("cannot get the user's identity", ()).await?, grant.scope_param());
        let mut params = vec![
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:id-jag"),
            ("audience", &grant.provider.issuer),
            ("subject_token", &identity),
            ("subject_token_type", self.assertion_type),
        ];
        params.extend(grant.resource.as_deref().map(|resource| ("resource", resource)));
        params.extend(scope.as_deref().map(|scope| ("scope", scope)));
        let mut client = self.client.clone();
        let mut channel = Backchannel::new(
            http_client.with_address_scope(AddressScope::Local),
            &self.token_endpoint,
            &mut client,
            None,
        );
        let document = channel.post("the token exchange", &endpoint, &params).await?;
        // Any other token type is for the identity provider itself, and must not be forwarded.
        let is_grant = document.get_str("issued_token_type")
            == Some("urn:ietf:params:oauth:token-type:id-jag");
        match document.get_str("access_token") {
            Some(assertion) if is_grant => Ok(assertion.to_owned()),
            _ => fail!(
                Rejected,
                "{} did not issue an identity assertion grant",
                redact_url(&endpoint)
            ),
        }
    }
}

impl fmt::Debug for IdentityProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdentityProvider")
            .field("client_id", &self.client.id)
            .finish_non_exhaustive()
    }
}

impl NonInteractiveGrant {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::ClientCredentials => "client credentials",
            Self::Workload(_) => "workload identity",
            Self::Enterprise(_) => "enterprise",
        }
    }

    pub(super) fn grant_type(&self) -> &'static str {
        match self {
            Self::ClientCredentials => "client_credentials",
            _ => "urn:ietf:params:oauth:grant-type:jwt-bearer",
        }
    }

    pub(crate) fn needs_client(&self) -> bool {
        !matches!(self, Self::Workload(_))
    }

    pub(crate) async fn request_tokens(
        &self,
        grant: &mut Grant,
        settings: &Settings,
        http_client: &OAuthHttpClient,
    ) -> Result<Tokens> {
        let assertion = match self {
            Self::ClientCredentials => None,
            Self::Workload(jwt) => Some(
                jwt.call("cannot get the workload's token", grant.provider.issuer.clone()).await?,
            ),
            Self::Enterprise(provider) => Some(provider.exchange_token(grant, http_client).await?),
        };
        let scope = grant.scope_param();
        let mut params = vec![("grant_type", self.grant_type())];
        // A token read from a file may end with a newline.
        params.extend(assertion.as_deref().map(|assertion| ("assertion", assertion.trim())));
        params.extend(scope.as_deref().map(|scope| ("scope", scope)));
        grant
            .request_tokens(
                settings,
                http_client,
                "the token request",
                &add_custom_params(params, settings),
            )
            .await
    }
}
