//! Identifies the principal or session that owns an instance.

use std::sync::Arc;

use mcp_core::types::ClientCapabilities;
use mcp_core::{Identity, SessionId};

use crate::{Isolation, ServerConfig};

/// The default key is the host's own, which callers without an identity share.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct OwnerKey {
    /// The [principal key](Identity::principal_key).
    pub principal: Option<Arc<str>>,
    pub session: Option<SessionId>,
}

/// The party on whose behalf a host handle acts.
#[derive(Clone, Default)]
pub(crate) struct Owner {
    pub key: OwnerKey,
    pub identity: Option<Arc<Identity>>,
    /// The capabilities to add to those declared to the owner's instances.
    pub capabilities: Option<Arc<ClientCapabilities>>,
    pub grant: Grant,
}

/// The scopes of one request. Unlike `Owner::identity`, it is never replaced by that of the
/// principal's latest token.
#[derive(Clone, Default)]
pub(crate) struct Grant {
    /// False for the host itself and for a local caller without an identity.
    pub is_restricted: bool,
    identity: Option<Arc<Identity>>,
}

impl Grant {
    fn scopes(&self) -> &[String] {
        self.identity.as_ref().map_or(&[], |identity| &identity.scopes)
    }

    /// Whether the scopes suffice for the server `config`, and for its unprefixed `tool` if given.
    pub fn allows(&self, config: &ServerConfig, tool: Option<&str>) -> bool {
        !self.is_restricted
            || config.iter_required_scopes(tool).all(|scope| self.scopes().contains(scope))
    }
}

impl PartialEq for Grant {
    fn eq(&self, other: &Self) -> bool {
        self.is_restricted == other.is_restricted && self.scopes() == other.scopes()
    }
}

impl OwnerKey {
    /// Returns the key of this owner's instance of a server with `isolation`.
    pub fn for_isolation(&self, isolation: Isolation) -> Self {
        match isolation {
            Isolation::User => Self { principal: self.principal.clone(), session: None },
            Isolation::Session => self.clone(),
            Isolation::Shared => Self::default(),
        }
    }

    pub fn is_host(&self) -> bool {
        self.principal.is_none() && self.session.is_none()
    }

    /// Whether `caller` is this owner, or one of this principal's sessions.
    pub fn includes(&self, caller: &Self) -> bool {
        self.principal == caller.principal
            && (self.session.is_none() || self.session == caller.session)
    }
}

impl Owner {
    pub fn new(identity: Option<Arc<Identity>>, session: Option<SessionId>) -> Self {
        let principal = identity.as_ref().map(|identity| identity.principal_key().into());
        let grant = Grant { is_restricted: identity.is_some(), identity: identity.clone() };
        Self { key: OwnerKey { principal, session }, identity, capabilities: None, grant }
    }

    /// Returns the owner of this party's instance of a server with `isolation`.
    pub fn for_isolation(&self, isolation: Isolation) -> Self {
        let key = self.key.for_isolation(isolation);
        let identity = self.identity.clone().filter(|_| key.principal.is_some());
        Self { key, identity, ..Self::default() }
    }
}
