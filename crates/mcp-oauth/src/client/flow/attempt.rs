//! Selects the scopes of a login, and the parameters to omit after a provider has rejected them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Flow;
use crate::client::challenge::Challenge;
use crate::client::discovery::DiscoveryResult;
use crate::client::error::OAuthError;
use crate::client::login::{Login, OFFLINE_ACCESS};
use crate::client::settings::Settings;

/// The parameters of one authorization request of a login.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Attempt {
    /// An index into the result of [`select_scope_sets`].
    pub(super) scope_index: usize,
    pub(super) scope_set_count: usize,
    /// Entra ID derives a token's audience from the scopes, and rejects a `resource` that differs.
    pub(super) may_omit_resource: bool,
    pub(super) omits_resource: bool,
}

impl Attempt {
    /// Returns the attempt to make after this one has failed with `error`, if there is one.
    pub(super) fn select_next(self, error: &OAuthError) -> Option<Self> {
        match error.code()? {
            // Keycloak rejects the code exchange with `not_allowed` if the user lacks the
            // `offline_access` role.
            "invalid_scope" | "not_allowed" if self.scope_index + 1 < self.scope_set_count => {
                Some(Self { scope_index: self.scope_index + 1, ..self })
            }
            "invalid_target" if self.may_omit_resource && !self.omits_resource => {
                Some(Self { omits_resource: true, ..self })
            }
            _ => None,
        }
    }
}

/// Returns one to four scope sets in order of preference. The later ones omit `offline_access`, the
/// scopes that only the `previous` login requested, or both.
pub(super) fn select_scope_sets(
    settings: &Settings,
    discovery: &DiscoveryResult,
    challenge: Option<&Challenge>,
    previous: Option<&Login>,
) -> Vec<BTreeSet<String>> {
    let mut required = challenge.map(|challenge| challenge.scopes.clone()).unwrap_or_default();
    required.extend(settings.scopes.iter().cloned());
    if required.is_empty() {
        let supported = discovery.resource_metadata.get_list("scopes_supported");
        required.extend(supported.into_iter().map(str::to_owned));
    }
    let mut candidates = vec![required.clone()];
    if let Some(login) = previous {
        candidates[0].extend(login.grant.scopes.union(&login.required_scopes).cloned());
        // A step-up authorization must not trade the granted scopes for the new ones.
        let is_step_up = !login.required_scopes.is_empty()
            || challenge.is_some_and(|challenge| challenge.has_error("insufficient_scope"));
        candidates.extend((!is_step_up).then_some(required));
    }

    let is_offline_supported = !matches!(settings.flow, Flow::NonInteractive(_))
        && discovery.metadata.list_contains("scopes_supported", OFFLINE_ACCESS);
    let was_offline_rejected = previous.is_some_and(|login| login.grant.is_offline_rejected);
    let mut scope_sets = Vec::new();
    for mut scopes in candidates {
        let mut online_scopes = scopes.clone();
        if !settings.scopes.contains(OFFLINE_ACCESS) {
            online_scopes.remove(OFFLINE_ACCESS);
        }
        // Do not request `offline_access` alone: it would replace the provider's default scopes.
        if is_offline_supported && !scopes.is_empty() {
            scopes.insert(OFFLINE_ACCESS.to_owned());
        }
        for scopes in (!was_offline_rejected).then_some(scopes).into_iter().chain([online_scopes]) {
            if !scope_sets.contains(&scopes) {
                scope_sets.push(scopes);
            }
        }
    }
    scope_sets
}
