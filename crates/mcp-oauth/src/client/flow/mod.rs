//! The flows that obtain an initial token.

mod attempt;
mod code;
mod device;
mod loopback;
mod non_interactive;
mod web;

use std::collections::BTreeSet;
use std::sync::Arc;

use mcp_core::BoxFuture;
use url::Url;

pub use device::DeviceCode;
pub(crate) use loopback::open_system_browser;
pub use non_interactive::IdentityProvider;
pub(crate) use non_interactive::NonInteractiveGrant;

use self::attempt::{Attempt, select_scope_sets};
use super::challenge::Challenge;
use super::discovery::{Discovery, DiscoveryResult};
use super::dpop::DpopSigner;
use super::error::{BoxError, OAuthError, OAuthErrorKind, Result, fail, sanitize_for_display};
use super::http_client::OAuthHttpClient;
use super::login::{Grant, Login, OFFLINE_ACCESS, Tokens};
use super::registration::Registrar;
use super::session::Session;
use super::settings::Resource;
use super::store::IssuerBinding;

#[derive(Clone)]
pub(crate) enum Flow {
    Browser(Callback<Url, ()>),
    Paste(Callback<Url, String>),
    Device(Arc<dyn Fn(&DeviceCode) + Send + Sync>),
    Web,
    Stored,
    NonInteractive(NonInteractiveGrant),
}

/// An async callback supplied by the application.
pub(crate) struct Callback<In, Out>(
    Arc<dyn Fn(In) -> BoxFuture<'static, Result<Out, BoxError>> + Send + Sync>,
);

impl Flow {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Browser(_) => "browser",
            Self::Paste(_) => "paste",
            Self::Device(_) => "device code",
            Self::Web => "web",
            Self::Stored => "stored",
            Self::NonInteractive(non_interactive) => non_interactive.name(),
        }
    }

    pub(crate) fn grant_type(&self) -> &'static str {
        match self {
            Self::Device(_) => device::GRANT_TYPE,
            Self::NonInteractive(non_interactive) => non_interactive.grant_type(),
            _ => "authorization_code",
        }
    }
}

impl<In, Out> Callback<In, Out> {
    pub(crate) fn new<F>(callback: impl Fn(In) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Out, BoxError>> + Send + 'static,
    {
        Self(Arc::new(move |input| Box::pin(callback(input))))
    }

    async fn call(&self, context: &str, input: In) -> Result<Out> {
        (self.0)(input)
            .await
            .map_err(|error| OAuthError::from_cause(OAuthErrorKind::Settings, context, error))
    }
}

impl<In, Out> Clone for Callback<In, Out> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The discovery result and the scopes for a login that has not started yet.
pub(crate) struct AuthorizationPlan<'a> {
    session: &'a Session,
    discovery: DiscoveryResult,
    /// The scope sets to request, in order of preference. It is never empty.
    scope_sets: Vec<BTreeSet<String>>,
    attempt: Attempt,
    was_offline_rejected: bool,
    dpop: bool,
}

impl<'a> AuthorizationPlan<'a> {
    pub(crate) async fn new(
        session: &'a Session,
        http_client: &OAuthHttpClient,
        challenge: Option<&Challenge>,
        previous: Option<&Login>,
    ) -> Result<Self> {
        let settings = session.settings();
        let stored_issuer = IssuerBinding::new(settings, &session.server).load().await?;
        let previous_issuer = previous.map(|login| login.grant.provider.issuer.as_str());
        let previous_issuer = previous_issuer.or(stored_issuer.as_deref());
        let previous_issuer = previous_issuer.or(session.shared.issuer.get().map(String::as_str));
        let discovery = Discovery::new(settings, &session.server, http_client)
            .discover_provider(challenge, previous_issuer)
            .await?;
        let issuer = &discovery.provider.issuer;

        if let Some(id) = settings.client_id.as_ref().filter(|_| !settings.is_pinned()) {
            let stored = previous.filter(|login| login.grant.client.id == *id);
            let stored = stored.map(|login| &login.grant.provider.issuer);
            let stored = stored.or(stored_issuer.as_ref()).unwrap_or(issuer);
            let bound_issuers = [stored, session.shared.issuer.get_or_init(|| stored.clone())];
            if let Some(bound_issuer) =
                bound_issuers.into_iter().find(|bound_issuer| *bound_issuer != issuer)
            {
                fail!(
                    Untrusted,
                    "the client `{id}` is bound to the issuer `{}`, but the server now lists `{}`; if this change is expected, set `issuer`",
                    sanitize_for_display(bound_issuer),
                    sanitize_for_display(issuer)
                );
            }
        }

        let previous = previous.filter(|login| login.grant.provider.issuer == *issuer);
        let scope_sets = select_scope_sets(settings, &discovery, challenge, previous);
        let may_omit_resource =
            discovery.provider.is_entra() && matches!(settings.resource, Resource::Published);
        let attempt = Attempt {
            scope_index: 0,
            scope_set_count: scope_sets.len(),
            may_omit_resource,
            omits_resource: may_omit_resource
                && previous.is_some_and(|login| login.grant.resource.is_none()),
        };
        let was_offline_rejected = previous.is_some_and(|login| login.grant.is_offline_rejected);
        let dpop = settings.dpop
            || challenge.is_some_and(|challenge| challenge.requires_dpop)
            || discovery.resource_metadata.get_flag("dpop_bound_access_tokens_required");
        Ok(Self { session, discovery, scope_sets, attempt, was_offline_rejected, dpop })
    }

    /// Runs the configured flow to completion. If the provider rejects an optional parameter, the
    /// flow runs again without it.
    pub(crate) async fn run_flow(mut self) -> Result<Login> {
        loop {
            match self.run_attempt().await {
                Err(error) => self.attempt = self.attempt.select_next(&error).ok_or(error)?,
                login => return login,
            }
        }
    }

    async fn run_attempt(&self) -> Result<Login> {
        let settings = self.session.settings();
        match &settings.flow {
            Flow::Browser(open) => self.run_browser_flow(open).await,
            Flow::Paste(prompt) => self.run_paste_flow(prompt).await,
            Flow::Device(show) => self.run_device_flow(&**show).await,
            Flow::NonInteractive(non_interactive) => {
                let mut grant = self.build_grant(None).await?;
                let tokens = non_interactive
                    .request_tokens(&mut grant, settings, &self.discovery.http_client)
                    .await?;
                Ok(Login::new(grant, tokens))
            }
            Flow::Web => {
                fail!(Settings, "a web application logs users in with `begin` and `finish`")
            }
            Flow::Stored => fail!(
                Settings,
                "`OAuth::stored` cannot log in; use `browser`, `device_code` or `paste`"
            ),
        }
    }

    fn registrar(&self) -> Registrar<'_> {
        Registrar { settings: self.session.settings(), discovery: &self.discovery }
    }

    async fn build_grant(&self, redirect_uri: Option<&str>) -> Result<Grant> {
        let scopes = self.scope_sets.get(self.attempt.scope_index);
        let mut scopes = scopes.unwrap_or(&self.scope_sets[0]).clone();
        let client = self.registrar().resolve_client(redirect_uri, &mut scopes).await?;
        Ok(Grant {
            provider: self.discovery.provider.clone(),
            client,
            resource: self.discovery.resource.clone().filter(|_| !self.attempt.omits_resource),
            is_offline_rejected: !scopes.is_empty()
                && !scopes.contains(OFFLINE_ACCESS)
                && (self.was_offline_rejected || self.scope_sets[0].contains(OFFLINE_ACCESS)),
            scopes,
            dpop_key: self.dpop.then(DpopSigner::generate_key).transpose()?,
        })
    }
}

impl Login {
    fn new(grant: Grant, tokens: Tokens) -> Self {
        Self { grant, tokens, required_scopes: BTreeSet::new(), account: None, is_default: true }
    }
}
