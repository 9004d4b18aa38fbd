//! Replaces a closed connection, with backoff. Concurrent calls share one reconnect attempt.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use mcp_core::__private::lock;
use mcp_core::__private::negotiation::VersionPolicy;
use mcp_core::{CloseMode, Era};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{Connection, handshake};
use crate::client_state::ClientState;
use crate::{Change, ClientError, ClientErrorKind, Outcome, Result, retry};

/// Maximum backoff delay that a call waits for. With a longer delay, the call fails immediately.
const MAX_BACKOFF_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct ConnectionManager {
    client_state: Arc<ClientState>,
    state: Mutex<State>,
    /// Notified after each successful reconnect.
    pub reconnected: Notify,
}

struct State {
    connection: Arc<Connection>,
    reconnect_task: Option<ReconnectTask>,
    /// Reconnect attempts since the last healthy connection.
    attempt_count: u32,
    /// Whether a reconnect has been attempted since `connection` closed.
    reconnect_started: bool,
    not_before: Instant,
    last_failure: Option<ClientError>,
    is_closed: bool,
}

/// A reconnect runs as a separate task, so that cancelling one caller does not abort a slow server
/// start for the others.
struct ReconnectTask {
    outcome: watch::Receiver<Option<Result<Arc<Connection>>>>,
    _task: AbortOnDropHandle<()>,
}

impl ConnectionManager {
    pub async fn open(client_state: Arc<ClientState>) -> Result<Arc<Self>> {
        let settings = &client_state.settings;
        let connection =
            handshake::connect(&client_state, settings.policy, settings.resume.as_ref()).await?;
        let state = State {
            connection: Arc::new(connection),
            reconnect_task: None,
            attempt_count: 0,
            reconnect_started: false,
            not_before: Instant::now(),
            last_failure: None,
            is_closed: false,
        };
        Ok(Arc::new(Self { client_state, state: Mutex::new(state), reconnected: Notify::new() }))
    }

    /// Returns the latest connection, which may be closed.
    #[inline]
    pub fn latest(&self) -> Arc<Connection> {
        lock(&self.state).connection.clone()
    }

    #[inline]
    pub fn open_connection(&self) -> Option<Arc<Connection>> {
        Some(self.latest()).filter(|connection| !connection.channel.is_closed())
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.state).is_closed
    }

    /// Returns an open connection, reconnecting if necessary.
    pub async fn connection(self: &Arc<Self>) -> Result<Arc<Connection>> {
        let mut outcome = {
            let mut state = lock(&self.state);
            if state.is_closed {
                return Err(ClientError::closed());
            }
            if !state.connection.channel.is_closed() {
                return Ok(state.connection.clone());
            }
            let reconnect_task = match state.reconnect_task.take() {
                Some(reconnect_task) => reconnect_task,
                None => self.start_reconnect(&mut state)?,
            };
            state.reconnect_task.insert(reconnect_task).outcome.clone()
        };
        let outcome =
            outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(ClientError::closed()))
    }

    fn start_reconnect(self: &Arc<Self>, state: &mut State) -> Result<ReconnectTask> {
        let previous = state.connection.clone();
        let is_first = !std::mem::replace(&mut state.reconnect_started, true);
        if is_first && previous.was_healthy() {
            (state.attempt_count, state.not_before) = (0, Instant::now());
        }
        let not_before = state.not_before;
        let delay = not_before.saturating_duration_since(Instant::now());
        if delay > MAX_BACKOFF_WAIT {
            let failure = state.last_failure.clone().unwrap_or_else(|| {
                let cause = "the server repeatedly disconnects immediately after the handshake";
                ClientError::new(ClientErrorKind::Transport, Outcome::NotRun, cause)
            });
            return Err(failure.with_note(format_args!("the next attempt is in {delay:.0?}")));
        }

        // The probe may crash a legacy server, so skip it on the first reconnect attempt.
        let policy = match self.client_state.settings.policy {
            VersionPolicy::Auto if is_first && !previous.negotiated.version.is_modern() => {
                VersionPolicy::Era(Era::Legacy)
            }
            policy => policy,
        };
        let (connections, client_state) = (Arc::downgrade(self), self.client_state.clone());
        let (sender, outcome) = watch::channel(None);
        let _task = AbortOnDropHandle::new(tokio::spawn(async move {
            if is_first {
                close_previous(&previous).await;
            }
            drop(previous);
            sleep_until(not_before).await;
            let connection = handshake::connect(&client_state, policy, None).await.map(Arc::new);
            if let Some(connections) = connections.upgrade() {
                sender.send_replace(Some(connections.finish_reconnect(connection)));
            }
        }));
        Ok(ReconnectTask { outcome, _task })
    }

    fn finish_reconnect(&self, outcome: Result<Arc<Connection>>) -> Result<Arc<Connection>> {
        let mut state = lock(&self.state);
        if state.is_closed {
            return Err(ClientError::closed());
        }
        state.reconnect_task = None;
        state.not_before = Instant::now() + retry::backoff_delay(state.attempt_count);
        state.attempt_count = state.attempt_count.saturating_add(1);
        state.last_failure = outcome.as_ref().err().cloned();
        if let Ok(connection) = &outcome {
            (state.connection, state.reconnect_started) = (connection.clone(), false);
            self.client_state.invalidate_caches(&Change::Reconnected);
            self.reconnected.notify_waiters();
        }
        outcome
    }

    pub async fn close(&self, mode: CloseMode) -> Result<()> {
        let connection = {
            let mut state = lock(&self.state);
            (state.is_closed, state.reconnect_task) = (true, None);
            state.connection.clone()
        };
        connection.channel.close(mode).await
    }
}

async fn close_previous(previous: &Connection) {
    let channel = &previous.channel;
    if let (Some(callback), Some(session)) =
        (&channel.client_state.settings.on_session_expired, &previous.session)
    {
        callback(session.clone());
    }
    // A child process must exit before the next one starts. An HTTP transport stays open, so that
    // each in-flight call gets its own response or error.
    if channel.transport.is_multiplexed() {
        let _ = channel.close(CloseMode::KeepSession).await;
    }
}
