//! Protocol version negotiation, as a sans-I/O state machine without timers.
//!
//! The probe, `server/discover`, is sent first, and `initialize` follows unless the response
//! identifies a modern server. On a pipe, a server that has not responded after [`PROBE_TIMEOUT`] is
//! either still starting or a legacy server that ignores the probe. A `ping` distinguishes them:
//! only the latter responds to it first. If neither request gets a response, `initialize` is sent
//! too, and a server that then accepts both the probe and `initialize` is restarted.
//!
//! ```
//! use mcp_core::__private::negotiation::{Negotiation, NegotiationEvent, NegotiationAction, VersionPolicy};
//! use mcp_core::{RpcError, Version};
//!
//! let (mut negotiation, first) = Negotiation::start(VersionPolicy::Auto);
//! assert!(matches!(first, NegotiationAction::Probe(Version::LATEST)));
//! let rejection = Ok(Err(RpcError::method_not_found("server/discover")));
//! assert!(matches!(negotiation.advance(NegotiationEvent::Probed(rejection)), NegotiationAction::Initialize(Version::LATEST_LEGACY)));
//! ```

use std::fmt;
use std::time::Duration;

use crate::types::{
    DiscoverResult, Implementation, InitializeResult, ServerCapabilities, wire_object,
};
use crate::{Era, Payload, RpcError, TransportError, TransportErrorKind, Version};

/// Time without a response on a pipe after which the driver reports [`NegotiationEvent::Timeout`]. A
/// running server responds in milliseconds, and the extra request is harmless to one that is still
/// starting.
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// The number of timeouts after the `ping` until `initialize` is sent anyway, for a legacy server
/// that ignores every other first request.
const PING_TIMEOUT_COUNT: u32 = 4;

/// The protocol versions that a client accepts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum VersionPolicy {
    /// The newest version that the server supports.
    #[default]
    Auto,
    /// Any version of this protocol generation. With the legacy generation, no probe is sent.
    Era(Era),
    /// Only this version.
    Version(Version),
}

impl VersionPolicy {
    /// Returns the allowed versions, newest first.
    fn allowed(self) -> impl Iterator<Item = Version> {
        Version::ALL.into_iter().filter(move |version| match self {
            Self::Auto => true,
            Self::Era(era) => version.era() == era,
            Self::Version(pinned) => *version == pinned,
        })
    }

    fn select_newest(self, supported: &[String]) -> Option<Version> {
        self.allowed().find(|version| supported.iter().any(|text| text == version.as_str()))
    }

    fn newest_legacy(self) -> Option<Version> {
        self.allowed().find(|version| !version.is_modern())
    }
}

wire_object! {
    /// The result of negotiation: the protocol version and the server's details.
    pub struct NegotiatedServer {
        /// The negotiated protocol version.
        required "protocolVersion" version: Version,
        /// The server's name and version.
        optional "serverInfo" server_info: Option<Implementation>,
        /// The server's capabilities.
        defaulted "capabilities" capabilities: ServerCapabilities,
        /// The server's instructions for the model.
        optional "instructions" instructions: Option<String>,
    }
}

/// The next action for the driver. Pending requests stay pending.
#[derive(Debug)]
pub enum NegotiationAction {
    /// Send `server/discover` with this version.
    Probe(Version),
    /// Send `ping` with the `_meta` of this modern version. Without it, a server that supports both
    /// generations could take the request for that of a legacy client.
    Ping(Version),
    /// Send `initialize` with this version.
    Initialize(Version),
    /// Close the transport, discard its pending requests, reconnect, and send the first request for
    /// this version: `server/discover` if it is modern, otherwise `initialize`.
    Reconnect(Version),
    /// Wait for a pending request.
    Wait,
    /// Set the version on the transport and, if it is legacy, send `notifications/initialized`.
    Negotiated(Box<NegotiatedServer>),
    /// Abort the connection attempt.
    Failed(NegotiationError),
}

/// The result of a request, as returned by [`Exchange::outcome`](crate::Exchange::outcome).
pub type RequestResult = Result<Result<Payload, RpcError>, TransportError>;

/// An event that the driver reports to the state machine.
#[derive(Debug)]
pub enum NegotiationEvent {
    /// `server/discover` completed.
    Probed(RequestResult),
    /// `ping` completed.
    Pinged(RequestResult),
    /// `initialize` completed.
    Initialized(RequestResult),
    /// No response arrived on a pipe within [`PROBE_TIMEOUT`] of the last action. Must not be reported
    /// for HTTP.
    Timeout,
}

/// A protocol version negotiation failure.
#[derive(Clone, Debug)]
pub enum NegotiationError {
    /// The server was unreachable or disconnected.
    Transport(TransportError),
    /// The server returned an error response.
    Rejected(RpcError),
    /// The server supports only these versions, none of which is allowed.
    NoCommonVersion(Vec<String>),
    /// The server's response could not be decoded.
    Malformed(String),
}

/// The state of one connection attempt.
#[derive(Debug)]
pub struct Negotiation {
    policy: VersionPolicy,
    /// The versions of the pending requests.
    pending_probe: Option<Version>,
    pending_initialize: Option<Version>,
    /// Whether a probe was sent on the current transport, and so may have crashed the server.
    probe_sent: bool,
    /// The number of further timeouts to wait for the probe; `None` until the `ping` is sent.
    remaining_timeouts: Option<u32>,
    /// The final action from one request, deferred while the other request is pending.
    deferred_action: Option<NegotiationAction>,
    /// Transitions that are allowed only once each, which bounds the number of steps.
    may_fall_back: bool,
    may_reconnect: bool,
    may_probe_again: bool,
    may_initialize_again: bool,
}

impl Negotiation {
    /// Creates the state machine, and returns it with the first action.
    pub fn start(policy: VersionPolicy) -> (Self, NegotiationAction) {
        let mut negotiation = Self {
            policy,
            pending_probe: None,
            pending_initialize: None,
            probe_sent: false,
            remaining_timeouts: None,
            deferred_action: None,
            may_fall_back: true,
            may_reconnect: true,
            may_probe_again: true,
            may_initialize_again: true,
        };
        let action = negotiation.begin_request(policy.allowed().next().unwrap_or(Version::LATEST));
        (negotiation, action)
    }

    /// Processes `event` and returns the next action.
    pub fn advance(&mut self, event: NegotiationEvent) -> NegotiationAction {
        match event {
            NegotiationEvent::Timeout if self.is_awaiting_modern_server() => {
                NegotiationAction::Wait
            }
            NegotiationEvent::Timeout => self
                .deferred_action
                .take()
                .or_else(|| self.try_wait_for_start())
                .or_else(|| self.try_legacy_fallback())
                .unwrap_or(NegotiationAction::Wait),
            NegotiationEvent::Pinged(Ok(Ok(_))) => {
                self.try_legacy_fallback().unwrap_or(NegotiationAction::Wait)
            }
            // A modern server rejects `ping`, possibly before it responds to the probe.
            NegotiationEvent::Pinged(_) => {
                self.remaining_timeouts = Some(0);
                NegotiationAction::Wait
            }
            NegotiationEvent::Probed(response) => match self.pending_probe.take() {
                Some(version) => self.handle_probe_response(version, flatten_result(response)),
                None => NegotiationAction::Wait,
            },
            NegotiationEvent::Initialized(response) => match self.pending_initialize.take() {
                Some(version) => self.handle_initialize_response(version, flatten_result(response)),
                None => NegotiationAction::Wait,
            },
        }
    }

    fn handle_probe_response(
        &mut self,
        requested: Version,
        response: Result<Payload, NegotiationError>,
    ) -> NegotiationAction {
        let error = match response.map(|result| result.decode::<DiscoverResult>()) {
            Ok(Ok(result)) if !result.supported_versions.is_empty() => {
                return self.handle_discover_result(result);
            }
            Ok(_) => NegotiationError::Malformed(format!(
                "the `server/discover` response for {requested} has no valid `supportedVersions`"
            )),
            Err(error) => error,
        };
        if let Some(action) = self.try_reconnect(&error) {
            return action;
        }
        let supported = error.rpc_error().map(RpcError::supported_versions).unwrap_or_default();
        let is_modern = error.rpc_error().is_some_and(RpcError::is_modern);
        if is_modern && !supported.is_empty() {
            return self.retry_with_supported(supported, error);
        }
        let is_final = is_modern
            && error.rpc_error().is_some_and(|error| error.code != RpcError::UNSUPPORTED_VERSION);
        if is_final || error.is_unreachable() {
            return self.finish_or_defer(NegotiationAction::Failed(error));
        }
        // Prefer the error from `initialize`, if any: it is more informative than the probe's.
        match self.try_legacy_fallback().or_else(|| self.deferred_action.take()) {
            Some(action) => action,
            None if self.pending_initialize.is_some() => NegotiationAction::Wait,
            None => NegotiationAction::Failed(error),
        }
    }

    fn handle_discover_result(&mut self, result: DiscoverResult) -> NegotiationAction {
        match self.policy.select_newest(&result.supported_versions) {
            Some(version) if version.is_modern() => {
                let (server_info, extra) = (result.server_info(), crate::Object::new());
                let DiscoverResult { capabilities, instructions, .. } = result;
                self.finish_or_defer(NegotiationAction::Negotiated(Box::new(NegotiatedServer {
                    version,
                    server_info,
                    capabilities,
                    instructions,
                    extra,
                })))
            }
            _ => {
                let supported = result.supported_versions;
                self.retry_with_supported(
                    supported.clone(),
                    NegotiationError::NoCommonVersion(supported),
                )
            }
        }
    }

    fn handle_initialize_response(
        &mut self,
        requested: Version,
        response: Result<Payload, NegotiationError>,
    ) -> NegotiationAction {
        let error =
            match response.and_then(|result| self.parse_initialize_result(requested, &result)) {
                Ok(agreement) => {
                    // The server accepted both requests, and `initialize` may have fixed this
                    // connection to the legacy version.
                    return match &self.deferred_action {
                        Some(NegotiationAction::Negotiated(modern)) if self.may_reconnect => {
                            self.reconnect(modern.version)
                        }
                        _ => NegotiationAction::Negotiated(Box::new(agreement)),
                    };
                }
                Err(error) => error,
            };
        if let Some(action) = self.try_reconnect(&error).or_else(|| self.deferred_action.take()) {
            return action;
        }
        match error.rpc_error().map(RpcError::supported_versions) {
            Some(supported) if !supported.is_empty() => self.retry_with_supported(supported, error),
            _ => self.finish_or_defer(NegotiationAction::Failed(error)),
        }
    }

    fn parse_initialize_result(
        &self,
        requested: Version,
        result: &Payload,
    ) -> Result<NegotiatedServer, NegotiationError> {
        let result: InitializeResult = result.decode().map_err(|cause| {
            NegotiationError::Malformed(format!("the `initialize` response is malformed: {cause}"))
        })?;
        let selected = [result.protocol_version.unwrap_or_else(|| requested.to_string())];
        let version = self.policy.select_newest(&selected).filter(|version| !version.is_modern());
        let version = version.ok_or_else(|| NegotiationError::NoCommonVersion(selected.into()))?;
        let InitializeResult { server_info, capabilities, instructions, .. } = result;
        Ok(NegotiatedServer {
            version,
            server_info,
            capabilities,
            instructions,
            extra: crate::Object::new(),
        })
    }

    /// Retries with the newest allowed version in `supported`, at most once per protocol
    /// generation.
    fn retry_with_supported(
        &mut self,
        supported: Vec<String>,
        error: NegotiationError,
    ) -> NegotiationAction {
        let Some(version) = self.policy.select_newest(&supported) else {
            return self.finish_or_defer(NegotiationAction::Failed(
                NegotiationError::NoCommonVersion(supported),
            ));
        };
        let (pending, may_retry) = match version.era() {
            Era::Modern => (self.pending_probe, &mut self.may_probe_again),
            Era::Legacy => (self.pending_initialize, &mut self.may_initialize_again),
        };
        if pending.is_some() {
            NegotiationAction::Wait
        } else if std::mem::take(may_retry) {
            // The server has listed its versions, so a timeout no longer triggers the legacy
            // fallback.
            (self.may_fall_back, self.deferred_action) = (false, None);
            self.begin_request(version)
        } else {
            self.finish_or_defer(NegotiationAction::Failed(error))
        }
    }

    /// Returns `final_action`, or defers it while the other request is pending. A server that
    /// supports both generations may switch to legacy permanently if `initialize` follows the
    /// probe, and a server that rejects `initialize` may be modern.
    fn finish_or_defer(&mut self, final_action: NegotiationAction) -> NegotiationAction {
        if self.pending_probe.is_none() && self.pending_initialize.is_none() {
            return final_action;
        }
        self.deferred_action = Some(final_action);
        NegotiationAction::Wait
    }

    /// Whether `initialize` failed with an error that identifies a modern server, in which case the
    /// pending probe will eventually receive a response.
    fn is_awaiting_modern_server(&self) -> bool {
        let Some(NegotiationAction::Failed(NegotiationError::Rejected(error))) =
            &self.deferred_action
        else {
            return false;
        };
        self.pending_probe.is_some()
            && (error.is_modern() || error.code == RpcError::METHOD_NOT_FOUND)
    }

    /// Sends the `ping` at the first timeout, and then waits for a server that may be starting.
    fn try_wait_for_start(&mut self) -> Option<NegotiationAction> {
        let can_fall_back = self.may_fall_back && self.policy.newest_legacy().is_some();
        let version = self.pending_probe.filter(|_| can_fall_back)?;
        let Some(remaining) = &mut self.remaining_timeouts else {
            self.remaining_timeouts = Some(PING_TIMEOUT_COUNT - 1);
            return Some(NegotiationAction::Ping(version));
        };
        *remaining = remaining.checked_sub(1)?;
        Some(NegotiationAction::Wait)
    }

    fn try_legacy_fallback(&mut self) -> Option<NegotiationAction> {
        let version = self.policy.newest_legacy().filter(|_| self.may_fall_back)?;
        Some(self.begin_request(version))
    }

    fn try_reconnect(&mut self, error: &NegotiationError) -> Option<NegotiationAction> {
        use TransportErrorKind::{Closed, SessionExpired};
        let is_disconnected = matches!(error, NegotiationError::Transport(error) if matches!(error.kind(), Closed | SessionExpired));
        // If the probe succeeded, the server started slowly and then crashed on the fallback
        // `initialize`.
        let version = match &self.deferred_action {
            Some(NegotiationAction::Negotiated(agreement)) => Some(agreement.version),
            _ => self.policy.newest_legacy(),
        };
        let version =
            version.filter(|_| is_disconnected && self.probe_sent && self.may_reconnect)?;
        Some(self.reconnect(version))
    }

    fn reconnect(&mut self, version: Version) -> NegotiationAction {
        (self.pending_probe, self.probe_sent, self.deferred_action, self.may_reconnect) =
            (None, false, None, false);
        self.pending_initialize = None;
        self.begin_request(version);
        NegotiationAction::Reconnect(version)
    }

    fn begin_request(&mut self, version: Version) -> NegotiationAction {
        if version.is_modern() {
            (self.pending_probe, self.probe_sent) = (Some(version), true);
            NegotiationAction::Probe(version)
        } else {
            (self.pending_initialize, self.may_fall_back) = (Some(version), false);
            NegotiationAction::Initialize(version)
        }
    }
}

fn flatten_result(response: RequestResult) -> Result<Payload, NegotiationError> {
    response.map_err(NegotiationError::Transport)?.map_err(NegotiationError::Rejected)
}

impl NegotiationError {
    /// Returns the server's JSON-RPC error, from either a response or the body of an HTTP error.
    pub fn rpc_error(&self) -> Option<&RpcError> {
        match self {
            Self::Transport(error) => error.rpc_error(),
            Self::Rejected(error) => Some(error),
            _ => None,
        }
    }

    /// Whether any other request would fail in the same way.
    fn is_unreachable(&self) -> bool {
        use TransportErrorKind::{Config, Connect, Unauthorized};
        matches!(self, Self::Transport(error) if matches!(error.kind(), Config | Connect | Unauthorized))
    }
}

impl fmt::Display for NegotiationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Transport(error) => error.fmt(f),
            Self::Rejected(error) => write!(f, "the server rejected the handshake: {error}"),
            Self::NoCommonVersion(supported) => {
                let supported =
                    crate::__private::sanitize_for_display(supported.join(", ").as_bytes());
                write!(f, "no common protocol version: the server supports {supported}")
            }
            Self::Malformed(reason) => f.write_str(reason),
        }
    }
}

impl std::error::Error for NegotiationError {}
