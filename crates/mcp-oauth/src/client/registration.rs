//! Client ID selection, in priority order: pre-registration, client ID metadata document, dynamic
//! client registration.

use std::collections::BTreeSet;

use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::discovery::DiscoveryResult;
use super::document::Document;
use super::error::{Result, fail, sanitize_for_display};
use super::flow::Flow;
use super::login::{Client, ClientAuth, OFFLINE_ACCESS, has_passed, join_scopes};
use super::secret::Secret;
use super::settings::Settings;
use super::store::StoreKey;
use super::validate::validate_metadata_url;
use crate::issuer::is_loopback;

const AUTH_METHODS: &str = "token_endpoint_auth_methods_supported";

/// A dynamically registered client, stored per issuer and shared by all its users and MCP servers.
#[derive(Serialize, Deserialize)]
struct Registration {
    client: Client,
    redirect_uri: Option<String>,
    scopes: BTreeSet<String>,
    expires_at: Option<u64>,
    /// Whether the provider accepted the registration only without `offline_access`.
    #[serde(default)]
    is_offline_rejected: bool,
}

pub(crate) struct Registrar<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) discovery: &'a DiscoveryResult,
}

impl Registrar<'_> {
    /// Returns the client. Removes `offline_access` from `scopes` if the client may not request it.
    pub(crate) async fn resolve_client(
        &self,
        redirect_uri: Option<&str>,
        scopes: &mut BTreeSet<String>,
    ) -> Result<Client> {
        let Self { settings, discovery } = *self;
        if let Some(id) = &settings.client_id {
            return Ok(self.build_configured_client(id, settings.client_secret.clone()));
        }
        if settings.client_secret.is_some() {
            fail!(Settings, "`client_secret` requires `client_id`");
        }
        if let Some(id) = &settings.client_metadata_url
            && discovery.metadata.get_flag("client_id_metadata_document_supported")
        {
            validate_metadata_url(id)?;
            return Ok(self.build_configured_client(id, None));
        }
        if let Flow::NonInteractive(non_interactive) = &settings.flow
            && !non_interactive.needs_client()
        {
            return Ok(self.build_configured_client("", None));
        }

        let key = self.build_store_key();
        let _lock = settings.records.lock(&key).await?;
        let stored = settings.records.load::<Registration>(&key).await?.filter(|stored| {
            // Some providers restrict a client to the scopes in its registration.
            stored.redirect_uri.as_deref() == redirect_uri
                && stored.scopes.is_superset(scopes)
                && !has_passed(stored.expires_at)
        });
        let registration = match stored {
            Some(stored) => stored,
            None => {
                let registration = self.register_client(redirect_uri, scopes).await?;
                settings.records.save(&key, &registration).await?;
                registration
            }
        };
        if registration.is_offline_rejected {
            scopes.remove(OFFLINE_ACCESS);
        }
        Ok(registration.client)
    }

    /// Returns the redirect URI of the stored client. Reusing it avoids a new registration.
    pub(crate) async fn load_redirect_uri(&self) -> Result<Option<Url>> {
        let stored = self.settings.records.load::<Registration>(&self.build_store_key()).await?;
        Ok(stored.and_then(|stored| stored.redirect_uri?.parse().ok()))
    }

    /// Removes the registration under `registration_key` from the store, runs `login`, and restores
    /// the registration if `login` succeeds.
    ///
    /// An authorization server reports an unknown `client_id` only on its authorization page, never
    /// to the redirect URI. Whether the login then times out or the process is killed, the next
    /// login registers a new client.
    pub(crate) async fn with_provisional_registration<T>(
        &self,
        registration_key: Option<StoreKey>,
        login: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some(key) = registration_key else { return login.await };
        let records = &self.settings.records;
        let registration = records.load::<Registration>(&key).await?;
        records.remove(&key).await?;
        let result = login.await?;
        if let Some(registration) = registration {
            records.save(&key, &registration).await?;
        }
        Ok(result)
    }

    fn build_store_key(&self) -> StoreKey {
        let Self { settings, discovery } = *self;
        let (provider, redirect_uri) =
            (&discovery.provider, settings.redirect_uri.as_deref().unwrap_or_default());
        // Include the token endpoint: if it is configured, the issuer is an unverified claim of the
        // MCP server.
        let endpoint = provider.token_endpoint.as_str();
        StoreKey::new(
            "client",
            &[
                &provider.issuer,
                endpoint,
                &settings.client_name,
                settings.flow.name(),
                redirect_uri,
            ],
        )
    }

    fn build_configured_client(&self, id: &str, secret: Option<Secret>) -> Client {
        let explicit_auth = self.settings.signing_key.as_ref().map(|_| ClientAuth::PrivateKeyJwt);
        self.build_client(id, secret, explicit_auth)
    }

    fn build_client(
        &self,
        id: &str,
        secret: Option<Secret>,
        explicit_auth: Option<ClientAuth>,
    ) -> Client {
        let explicit_auth = self.settings.client_auth.or(explicit_auth);
        let guessed_auth = match secret {
            Some(_) => self.select_auth_method([
                ClientAuth::ClientSecretBasic,
                ClientAuth::ClientSecretPost,
                ClientAuth::None,
            ]),
            None => ClientAuth::None,
        };
        let auth_is_guessed = explicit_auth.is_none() && secret.is_some();
        Client {
            id: id.to_owned(),
            secret,
            auth: explicit_auth.unwrap_or(guessed_auth),
            auth_is_guessed,
            registration: None,
        }
    }

    /// Returns the first of `methods` that the provider lists, or `methods[0]` if it lists none.
    fn select_auth_method(&self, methods: [ClientAuth; 3]) -> ClientAuth {
        let supported_methods = Vec::from_iter(
            self.discovery
                .metadata
                .get_list(AUTH_METHODS)
                .into_iter()
                .filter_map(parse_auth_method),
        );
        methods.into_iter().find(|method| supported_methods.contains(method)).unwrap_or(methods[0])
    }

    async fn register_client(
        &self,
        redirect_uri: Option<&str>,
        scopes: &BTreeSet<String>,
    ) -> Result<Registration> {
        let Self { settings, discovery } = *self;
        let Some(endpoint) =
            discovery.http_client.get_endpoint(&discovery.metadata, "registration_endpoint")?
        else {
            fail!(
                Settings,
                "`{}` does not support dynamic client registration; register a client manually and set `client_id`",
                sanitize_for_display(&discovery.provider.issuer)
            );
        };
        let is_native =
            redirect_uri.and_then(|uri| uri.parse().ok()).is_none_or(|uri| is_loopback(&uri));
        let mut methods =
            [ClientAuth::ClientSecretBasic, ClientAuth::ClientSecretPost, ClientAuth::None];
        // A native application cannot keep a secret confidential, so it prefers the `none` method.
        methods.rotate_right(usize::from(is_native));
        let base_request = json!({
            "client_name": settings.client_name,
            "application_type": if is_native { "native" } else { "web" },
            "redirect_uris": Vec::from_iter(redirect_uri),
            "response_types": Vec::from_iter(redirect_uri.map(|_| "code")),
            "token_endpoint_auth_method": settings.client_auth.unwrap_or_else(|| self.select_auth_method(methods)),
        });

        // Providers that issue refresh tokens often omit that grant from `grant_types_supported`,
        // so each optional part is dropped only after a rejection.
        let mut online_scopes = scopes.clone();
        online_scopes.remove(OFFLINE_ACCESS);
        let mut variants = Vec::new();
        for has_refresh_grant in [true, false] {
            variants.push((has_refresh_grant, join_scopes(scopes), false));
            if online_scopes != *scopes {
                variants.push((has_refresh_grant, join_scopes(&online_scopes), true));
            }
        }
        // Keycloak rejects any scope that is not a client scope, such as `openid`.
        variants.extend((!scopes.is_empty()).then_some((true, None, false)));

        let mut variants = variants.into_iter().peekable();
        let mut first_error = None;
        let (document, is_offline_rejected) = loop {
            let (has_refresh_grant, scope, omits_offline) = variants.next().unwrap_or_default();
            let mut request = base_request.clone();
            let grant_types = [settings.flow.grant_type(), "refresh_token"];
            request["grant_types"] = json!(grant_types[..=usize::from(has_refresh_grant)]);
            if let Some(scope) = scope {
                request["scope"] = scope.into();
            }
            let response = discovery
                .http_client
                .post(&endpoint, HeaderMap::new(), "application/json", request.to_string())
                .await?;
            let document = Document::from_json(&response.body).unwrap_or_default();
            if response.status.is_success() && document.get_str("client_id").is_some() {
                break (document, omits_offline);
            }
            let error = response.to_error("client registration", &endpoint, &document, &[]);
            let is_metadata_rejected =
                error.code().is_some_and(|code| code != "invalid_redirect_uri")
                    && matches!(response.status, StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN);
            let error = first_error.take().unwrap_or(error);
            if !is_metadata_rejected || variants.peek().is_none() {
                return Err(error.with_hint(
                    "if this provider accepts only pre-registered clients, set `client_id`",
                ));
            }
            first_error = Some(error);
        };
        let id = document.get_str("client_id").unwrap_or_default();
        let secret = document.get_str("client_secret").map(Secret::new);
        let explicit_auth = document
            .get_str("token_endpoint_auth_method")
            .and_then(parse_auth_method)
            .filter(|_| secret.is_some());
        Ok(Registration {
            client: Client {
                registration: Some(self.build_store_key()),
                ..self.build_client(id, secret, explicit_auth)
            },
            redirect_uri: redirect_uri.map(str::to_owned),
            scopes: scopes.clone(),
            is_offline_rejected,
            expires_at: document.get_seconds("client_secret_expires_at"),
        })
    }
}

/// Removes the registration of a `client` that the provider no longer recognizes, unless it has
/// already been replaced.
pub(crate) async fn remove_registration(settings: &Settings, client: &Client) -> Result<()> {
    if let Some(key) = &client.registration
        && settings
            .records
            .load::<Registration>(key)
            .await?
            .is_some_and(|stored| stored.client.id == client.id)
    {
        settings.records.remove(key).await?;
    }
    Ok(())
}

fn parse_auth_method(name: &str) -> Option<ClientAuth> {
    serde_json::from_value(name.into()).ok()
}
