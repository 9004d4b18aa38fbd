//! Connection handling: handshake, reconnects, and routing of server messages.

mod channel;
mod handshake;
mod reconnect;
mod registration;
mod request_meta;
mod router;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use mcp_core::__private::lock;
use mcp_core::__private::negotiation::NegotiatedServer;
use mcp_core::names::{extension, method};
use mcp_core::types::LogLevel;
use mcp_core::{Json, Request, Version};
use tokio::time::Instant;

pub(crate) use channel::Channel;
pub(crate) use reconnect::ConnectionManager;
pub(crate) use registration::RequestRegistration;
pub(crate) use request_meta::EncodedRequestMeta;
pub(crate) use router::Route;

use crate::{ClientError, Result, SavedSession};

/// A channel with a negotiated protocol version.
pub(crate) struct Connection {
    pub channel: Arc<Channel>,
    pub negotiated: Arc<NegotiatedServer>,
    pub request_meta: EncodedRequestMeta,
    pub session: Option<SavedSession>,
    /// Whether requests carry routing headers, as on modern HTTP.
    pub has_routing_headers: bool,
    /// Whether progress notifications may arrive outside the call's exchange, as on legacy HTTP.
    pub has_side_stream: bool,
    /// Whether the server supports 2025-11-25 tasks for tool calls.
    pub has_legacy_tasks: bool,
    opened_at: Instant,
    has_responded: AtomicBool,
    /// The lowest level sent to a legacy server with `logging/setLevel`.
    log_level: Mutex<Option<LogLevel>>,
}

impl Connection {
    fn new(channel: Arc<Channel>, negotiated: NegotiatedServer) -> Self {
        let (client_state, version) = (&channel.client_state, negotiated.version);
        let session =
            channel.transport.session().filter(|_| !version.is_modern()).map(|id| SavedSession {
                server: client_state.connector.label(),
                id,
                cookies: channel.transport.session_cookies(),
                negotiated: negotiated.clone(),
            });
        Self {
            request_meta: EncodedRequestMeta::new(&client_state.settings, version),
            session,
            has_routing_headers: version.is_modern() && !channel.transport.is_multiplexed(),
            has_side_stream: !version.is_modern() && !channel.transport.is_multiplexed(),
            has_legacy_tasks: version == Version::V2025_11_25
                && negotiated.capabilities.declares("tasks.requests.tools.call"),
            negotiated: Arc::new(negotiated),
            channel,
            opened_at: Instant::now(),
            has_responded: AtomicBool::new(false),
            log_level: Mutex::new(None),
        }
    }

    #[inline]
    pub fn record_response(&self) {
        if !self.has_responded.load(Ordering::Relaxed) {
            self.has_responded.store(true, Ordering::Relaxed);
        }
    }

    fn was_healthy(&self) -> bool {
        self.has_responded.load(Ordering::Relaxed)
            || self.opened_at.elapsed() >= crate::retry::BACKOFF_RESET_AFTER
    }

    /// Returns an error if the server does not declare the capability that `method` requires.
    #[inline]
    pub fn check_capability(&self, method: &str) -> Result<()> {
        let NegotiatedServer { capabilities, version, .. } = &*self.negotiated;
        let (name, declared) = match method {
            method::CALL_TOOL | method::LIST_TOOLS => ("tools", capabilities.tools.as_ref()),
            method::GET_PROMPT | method::LIST_PROMPTS => ("prompts", capabilities.prompts.as_ref()),
            method::COMPLETE if *version > Version::V2024_11_05 => {
                ("completions", capabilities.completions.as_ref())
            }
            method::LIST_SKILLS | method::GET_SKILL => {
                (extension::SKILLS, capabilities.extension(extension::SKILLS))
            }
            method::READ_DIRECTORY => {
                let skills = capabilities.extension(extension::SKILLS);
                ("directoryRead", skills.filter(|skills| skills.get("directoryRead") == Some(true)))
            }
            _ if method.starts_with("resources/") => ("resources", capabilities.resources.as_ref()),
            _ => return Ok(()),
        };
        declared.map(drop).ok_or_else(|| ClientError::undeclared_capability(name))
    }

    /// Sends `logging/setLevel` to a legacy server, unless `level` or a lower one is already set. A
    /// modern server receives the level with each request.
    pub async fn set_log_level(&self, level: LogLevel) {
        let NegotiatedServer { capabilities, version, .. } = &*self.negotiated;
        let is_set = lock(&self.log_level).is_some_and(|current| current <= level);
        if version.is_modern() || capabilities.logging.is_none() || is_set {
            return;
        }
        *lock(&self.log_level) = Some(level);
        let params = Json::default().with("level", level.as_str());
        let request =
            Request::new(self.channel.client_state.next_id(), method::SET_LOG_LEVEL, params.into());
        let error = match self.channel.send_request(request).await {
            Ok(Ok(_)) => return,
            Ok(Err(error)) => ClientError::from_rpc(error),
            Err(error) => ClientError::from_transport(error),
        };
        self.channel.client_state.report_error(error.with_operation(method::SET_LOG_LEVEL));
    }
}
