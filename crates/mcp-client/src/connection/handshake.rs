//! Runs version negotiation on a new transport.

use std::sync::Arc;

use futures_util::stream::{FuturesUnordered, StreamExt};
use futures_util::{FutureExt, TryFutureExt};
use mcp_core::__private::negotiation::{
    NegotiatedServer, Negotiation, NegotiationAction, NegotiationEvent, PROBE_TIMEOUT,
    RequestResult, VersionPolicy,
};
use mcp_core::names::method;
use mcp_core::types::InitializeParams;
use mcp_core::{
    CloseMode, ConnectOptions, Json, Notification, Object, Payload, Request, TransportError,
    TransportErrorKind, Version,
};
use tokio::time::{Instant, sleep, timeout};

use super::{Channel, Connection, EncodedRequestMeta};
use crate::client_state::ClientState;
use crate::deadline::{Deadline, LastActivity, Timeouts};
use crate::params::Params;
use crate::{ClientError, ClientErrorKind, Result, SavedSession, retry};

/// Opens a connection, within `connect_timeout` for each start of the server.
pub(super) async fn connect(
    client_state: &Arc<ClientState>,
    policy: VersionPolicy,
    saved: Option<&SavedSession>,
) -> Result<Connection> {
    let limit = client_state.settings.connect_timeout;
    // The idle timeout is reset if negotiation restarts the server, which it does at most once.
    let timeouts = Timeouts {
        idle: limit,
        total: limit.saturating_mul(2),
        user_input: client_state.settings.input_timeout,
    };
    let handshake = Handshake { client_state, deadline: Deadline::new(Instant::now(), timeouts) };
    let connected = handshake
        .deadline
        .run_with_timeout(|| handshake.last_activity(), handshake.run(policy, saved));
    let connection = connected.await.unwrap_or_else(|_| {
        let cause = format!(
            "timed out after {limit:?} with no response to the handshake; check that it is an MCP \
             server, or increase the connect timeout if it is slow to start"
        );
        Err(ClientError::new(ClientErrorKind::Timeout, crate::Outcome::NotRun, cause))
    });
    // The request that triggered the handshake has not been sent, whatever the handshake's error.
    connection.map_err(|error| error.with_outcome(crate::Outcome::NotRun))
}

struct Handshake<'a> {
    client_state: &'a Arc<ClientState>,
    deadline: Deadline,
}

impl Handshake<'_> {
    async fn run(&self, policy: VersionPolicy, saved: Option<&SavedSession>) -> Result<Connection> {
        let saved = saved.filter(|saved| {
            saved.server == self.client_state.connector.label()
                && allows_version(policy, saved.negotiated.version)
        });
        let mut channel = self.open_channel(saved).await?;
        if let Some(saved) = saved.filter(|_| channel.transport.session().is_some()) {
            channel.transport.set_protocol_version(saved.negotiated.version);
            channel.start_listener();
            return Ok(Connection::new(channel, saved.negotiated.clone()));
        }

        let negotiated = match self.negotiate(&mut channel, policy).await {
            Ok(negotiated) => negotiated,
            Err(error) => {
                let _ = channel.close(CloseMode::EndSession).await;
                return Err(error);
            }
        };
        let capabilities = &negotiated.capabilities;
        let lists = [&capabilities.tools, &capabilities.prompts, &capabilities.resources];
        if lists.iter().all(|capability| capability.is_none()) {
            tracing::warn!(
                server = self.client_state.name,
                "the server declares none of the capabilities `tools`, `prompts` and `resources`, \
                 so nothing is listed from it"
            );
        }
        channel.start_listener();
        let connection = Connection::new(channel, negotiated);
        if let Some(level) = self.client_state.settings.log_level {
            // Do not fail the connection if the server never responds to `logging/setLevel`.
            let _ = timeout(5 * PROBE_TIMEOUT, connection.set_log_level(level)).await;
        }
        if let (Some(callback), Some(session)) =
            (&self.client_state.settings.on_session, &connection.session)
        {
            callback(session.clone());
        }
        Ok(connection)
    }

    async fn negotiate(
        &self,
        channel: &mut Arc<Channel>,
        policy: VersionPolicy,
    ) -> Result<NegotiatedServer> {
        let (mut negotiation, mut action) = Negotiation::start(policy);
        let mut pending = FuturesUnordered::new();
        let negotiated = loop {
            if let NegotiationAction::Reconnect(_) = action {
                pending.clear();
                // Close first, so that two instances of a child process never run concurrently.
                let _ = channel.close(CloseMode::EndSession).await;
                self.deadline.reset_idle();
                *channel = self.open_channel(None).await?;
            }
            match action {
                NegotiationAction::Probe(version)
                | NegotiationAction::Initialize(version)
                | NegotiationAction::Reconnect(version) => {
                    let outcome = if version.is_modern() {
                        NegotiationEvent::Probed
                    } else {
                        NegotiationEvent::Initialized
                    };
                    let response = self.send_opening_request(channel.clone(), version);
                    pending.push(response.map(outcome).left_future());
                }
                NegotiationAction::Ping(version) => {
                    let ping = self.build_modern_request(method::PING, version);
                    let channel = channel.clone();
                    let response = async move { channel.send_request(ping).await };
                    pending.push(response.map(NegotiationEvent::Pinged).right_future());
                }
                NegotiationAction::Wait => {}
                NegotiationAction::Negotiated(negotiated) => break *negotiated,
                NegotiationAction::Failed(error) => {
                    return Err(ClientError::from_negotiation(error));
                }
            }
            let outcome = loop {
                // A server may log or ping before it responds. On a multiplexed transport those
                // messages are unsolicited.
                if channel.transport.is_multiplexed() {
                    channel.start_listener();
                }
                match timeout(PROBE_TIMEOUT, pending.next()).await {
                    Ok(Some(outcome)) => break outcome,
                    Ok(None) => {
                        sleep(PROBE_TIMEOUT).await;
                        break NegotiationEvent::Timeout;
                    }
                    Err(_) if channel.transport.is_multiplexed() => {
                        break NegotiationEvent::Timeout;
                    }
                    Err(_) => {}
                }
            };
            action = negotiation.advance(outcome);
        };

        channel.transport.set_protocol_version(negotiated.version);
        if !negotiated.version.is_modern() {
            let initialized = Notification::new(method::INITIALIZED, Payload::default());
            if let Err(error) = channel.send(initialized.into()).await {
                let kind = error.transport_error().map(TransportError::kind);
                if channel.transport.is_closed() || kind == Some(TransportErrorKind::Unauthorized) {
                    return Err(error);
                }
                // Some servers reject every notification but otherwise work.
                self.client_state.report_error(error.with_operation(method::INITIALIZED));
            }
        }
        Ok(negotiated)
    }

    async fn open_channel(&self, saved: Option<&SavedSession>) -> Result<Arc<Channel>> {
        let mut options = ConnectOptions::default();
        options.max_message_size = self.client_state.settings.max_message_size;
        if let Some(saved) = saved {
            (options.resume, options.resume_cookies) =
                (Some(saved.id.clone()), saved.cookies.clone());
        }
        self.with_retries(retry::is_transient, || {
            self.client_state.connector.connect(options.clone())
        })
        .map_ok(|transport| Channel::new(self.client_state.clone(), transport))
        .map_err(ClientError::from_transport)
        .await
    }

    /// Sends `server/discover` for a modern `version`, or `initialize` for a legacy one.
    async fn send_opening_request(&self, channel: Arc<Channel>, version: Version) -> RequestResult {
        let is_retryable = |error: &TransportError| {
            // A legacy server may reject the probe with any error, so retry the probe only on
            // connect errors and transient statuses other than 500.
            let is_unavailable = error.kind() == TransportErrorKind::Connect
                || error.status().is_some_and(|status| status != 500);
            let is_rejection = version.is_modern() && !is_unavailable;
            retry::is_transient(error) && !is_rejection && !channel.transport.is_closed()
        };
        self.with_retries(is_retryable, || channel.send_request(self.opening_request(version)))
            .await
    }

    fn build_modern_request(&self, method: &'static str, version: Version) -> Request {
        let meta = EncodedRequestMeta::new(&self.client_state.settings, version);
        let params = Params::new().finish(b"", |out| meta.write(out, &Object::new(), None), None);
        let mut request = Request::new(self.client_state.next_id(), method, params);
        request.route.version = Some(version);
        request
    }

    fn opening_request(&self, version: Version) -> Request {
        if version.is_modern() {
            return self.build_modern_request(method::DISCOVER, version);
        }
        let (settings, id) = (&self.client_state.settings, self.client_state.next_id());
        let params = Json::from(InitializeParams {
            protocol_version: version.to_string(),
            capabilities: settings.capabilities(version, &settings.input),
            client_info: settings.info.clone(),
            extra: Object::new(),
        });
        Request::new(id, method::INITIALIZE, params.into())
    }

    async fn with_retries<T, F: Future<Output = Result<T, TransportError>>>(
        &self,
        is_retryable: impl Fn(&TransportError) -> bool,
        attempt: impl Fn() -> F,
    ) -> Result<T, TransportError> {
        for retry_count in 0..self.client_state.settings.retries {
            let error = match attempt().await {
                Err(error) if is_retryable(&error) => error,
                outcome => return outcome,
            };
            let delay = retry::retry_delay(Some(&error), retry_count);
            if !self.deadline.allows_delay(delay, self.last_activity()) {
                return Err(error);
            }
            sleep(delay).await;
        }
        attempt().await
    }

    fn last_activity(&self) -> LastActivity {
        LastActivity { progress: None, user_input: self.client_state.last_login_wait() }
    }
}

fn allows_version(policy: VersionPolicy, version: Version) -> bool {
    match policy {
        VersionPolicy::Auto => true,
        VersionPolicy::Era(era) => version.era() == era,
        VersionPolicy::Version(pinned) => version == pinned,
    }
}
