//! The client capabilities that the host declares to an instance on behalf of its owner.

use std::sync::{Arc, Mutex};

use mcp_core::__private::lock;
use mcp_core::names::extension;
use mcp_core::types::ClientCapabilities;
use mcp_core::{Json, Object, Version};

use super::HostBuilder;
use super::owner::Owner;
use crate::Isolation;

/// Size limit of an owner's merged capabilities. Each addition can restart an unused instance.
const MAX_CAPABILITIES_BYTES: usize = 16 << 10;

/// The capabilities for an instance's next handshake, and those of its last one.
#[derive(Clone)]
pub(super) struct DeclaredCapabilities(Arc<Mutex<State>>);

struct State {
    current: ClientCapabilities,
    declared: Option<ClientCapabilities>,
    /// Whether to omit the fields that a server older than 2025-11-25 may reject.
    is_restricted: bool,
}

impl DeclaredCapabilities {
    pub fn new(current: ClientCapabilities) -> Self {
        Self(Arc::new(Mutex::new(State { current, declared: None, is_restricted: false })))
    }

    pub fn set(&self, current: ClientCapabilities) {
        lock(&self.0).current = current;
    }

    #[cfg(feature = "gateway")]
    pub fn has_roots(&self) -> bool {
        lock(&self.0).declared.as_ref().is_some_and(|declared| declared.roots.is_some())
    }

    /// Writes the owner's capabilities into those of a handshake.
    pub fn apply(&self, handshake: &mut ClientCapabilities) {
        let state = &mut *lock(&self.0);
        let current = state.declared.insert(state.current.clone());
        let owned = if state.is_restricted { restrict(current) } else { current.clone() };
        (handshake.elicitation, handshake.sampling) = (owned.elicitation, owned.sampling);
        handshake.roots = owned.roots;
        handshake.experimental = handshake.experimental.take().or(owned.experimental);
        for (name, settings) in owned.extensions.into_iter().flatten() {
            handshake.set_extension(&name, settings);
        }
    }

    /// Adds elicitation to a legacy handshake of a host without a gateway, because a call can bring
    /// its own handler. A modern server, to which the client declares tasks, is told with each call.
    pub fn add_elicitation(&self, handshake: &mut ClientCapabilities) {
        let state = lock(&self.0);
        if handshake.elicitation.is_none() && handshake.extension(extension::TASKS).is_none() {
            handshake.elicitation = match state.is_restricted {
                true => restrict(&state.current).elicitation,
                false => state.current.elicitation.clone(),
            };
        }
    }

    /// Sets whether later handshakes omit newer fields. Returns whether that changes them.
    pub fn set_restricted(&self, is_restricted: bool) -> bool {
        let mut state = lock(&self.0);
        std::mem::replace(&mut state.is_restricted, is_restricted) != is_restricted
            && restrict(&state.current) != state.current
    }

    /// Whether a new connection would declare more to a server of `version` than the last one.
    pub fn is_outdated(&self, version: Version) -> bool {
        let State { current, declared, is_restricted } = &*lock(&self.0);
        declared.as_ref().is_some_and(|declared| match (version.is_modern(), is_restricted) {
            // Each call carries its caller's capabilities, but list requests use the connection's.
            (true, _) => declared.extensions != current.extensions,
            (false, true) => restrict(declared) != restrict(current),
            (false, false) => declared != current,
        })
    }
}

/// Reduces `capabilities` to their 2025-06-18 form.
fn restrict(capabilities: &ClientCapabilities) -> ClientCapabilities {
    ClientCapabilities {
        elicitation: capabilities.elicitation.as_ref().map(|_| Json::default()),
        sampling: capabilities.sampling.as_ref().map(|_| Json::default()),
        roots: capabilities.roots.clone(),
        ..ClientCapabilities::default()
    }
}

/// Returns the capabilities of an instance whose owner has declared none yet. A handshake happens
/// once, so it must allow for the owner's later clients, unless there can be none.
pub(super) fn create_baseline(
    options: &HostBuilder,
    isolation: Isolation,
    owner: &Owner,
) -> ClientCapabilities {
    let (elicitation, sampling) = match isolation {
        _ if options.gateway.is_none() => {
            let has_users = owner.identity.is_some() || isolation == Isolation::Shared;
            (has_users.then(create_elicitation_modes), None)
        }
        _ if options.has_single_caller => (None, None),
        Isolation::Shared => (Some(create_elicitation_modes()), Some(create_sampling_tools())),
        _ => (Some(Json::default()), Some(Json::default())),
    };
    ClientCapabilities { elicitation, sampling, ..ClientCapabilities::default() }
}

fn create_elicitation_modes() -> Json {
    Json::default().with("form", Json::default()).with("url", Json::default())
}

fn create_sampling_tools() -> Json {
    Json::default().with("tools", Json::default())
}

/// Returns the union of `existing` and a caller's capabilities, or `None` if that adds nothing.
pub(super) fn merge_capabilities(
    existing: &ClientCapabilities,
    caller: &ClientCapabilities,
    isolation: Isolation,
) -> Option<ClientCapabilities> {
    let mut merged = existing.clone();
    if caller.declares("elicitation.url") {
        merged.elicitation = Some(create_elicitation_modes());
    } else if caller.elicitation.is_some() {
        merged.elicitation.get_or_insert_default();
    }
    if caller.declares("sampling.tools") {
        merged.sampling = Some(create_sampling_tools());
    } else if caller.sampling.is_some() {
        merged.sampling.get_or_insert_default();
    }
    // A legacy server applies roots to its whole connection.
    if caller.roots.is_some() && isolation != Isolation::Shared {
        merged.roots = Some(Json::default().with("listChanged", true));
    }
    if Json::from(caller.clone()).as_str().len() + Json::from(merged.clone()).as_str().len()
        <= MAX_CAPABILITIES_BYTES
    {
        merged.experimental = merged.experimental.or_else(|| {
            let has_fields = |json: &Json| json.decode().is_ok_and(|all: Object| !all.is_empty());
            caller.experimental.clone().filter(has_fields)
        });
        for (name, settings) in caller.extensions.iter().flat_map(Object::iter) {
            // The gateway handles tasks itself.
            if name != extension::TASKS && merged.extension(name).is_none() {
                merged.set_extension(name, settings.clone());
            }
        }
    }
    (merged != *existing).then_some(merged)
}
