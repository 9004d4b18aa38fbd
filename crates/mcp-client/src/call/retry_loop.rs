//! The retry loop: connects, sends a request, awaits the response under the deadline, and retries
//! when that is safe.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use mcp_core::names::method;
use mcp_core::{Exchange, Message, Payload, RpcError, TransportError};
use tokio::time::{Instant, sleep};

use super::{InFlightRequest, MethodKind, RequestSpec};
use crate::connection::{Channel, Connection, RequestRegistration};
use crate::deadline::{Deadline, LastActivity, TimeoutKind};
use crate::input::PendingServerRequests;
use crate::tool_cache::ToolCacheLookup;
use crate::{ClientError, ClientErrorKind, List, Outcome, Result, retry};

/// An attempt that the fast path started and passed to the slow path.
pub(crate) struct StartedAttempt {
    pub in_flight: InFlightRequest,
    pub started_at: Instant,
}

impl StartedAttempt {
    /// Prepends `item`, which the fast path has already read, to the exchange.
    pub fn push_front(mut self, item: Option<Result<Message, TransportError>>) -> Self {
        let rest = std::mem::replace(&mut self.in_flight.exchange, Exchange::empty());
        if let Some(item) = item {
            self.in_flight.exchange = Exchange::new(stream::iter([item]).chain(rest));
        }
        self
    }
}

/// A successful result and the registration of the request that produced it.
pub(crate) struct AttemptResponse {
    pub result: Payload,
    pub registration: RequestRegistration,
}

pub(crate) struct RetryLoop<'a> {
    spec: &'a mut RequestSpec,
    deadline: Deadline,
    retry_count: u32,
    /// Whether an earlier attempt may have run. If so, a later `NotRun` failure is reported as
    /// `Unknown`.
    may_have_run: bool,
    has_relisted: bool,
    has_renegotiated: bool,
}

impl<'a> RetryLoop<'a> {
    pub async fn run(
        spec: &'a mut RequestSpec,
        attempt: Option<StartedAttempt>,
    ) -> Result<AttemptResponse> {
        let (in_flight, started_at) =
            attempt.map(|attempt| (attempt.in_flight, attempt.started_at)).unzip();
        let mut retry_loop = Self::new(spec, started_at.unwrap_or_else(Instant::now));
        retry_loop.run_with_retries(in_flight).await.map_err(|error| match error.outcome() {
            Outcome::NotRun if retry_loop.may_have_run => error.with_outcome(Outcome::Unknown),
            _ => error,
        })
    }

    /// Sends a subscription request. Returns the open exchange and the acknowledgement's params, or
    /// `None` if the server ends the exchange without an acknowledgement.
    pub async fn subscribe(
        spec: &'a mut RequestSpec,
    ) -> Result<Option<(InFlightRequest, Payload)>> {
        let mut retry_loop = Self::new(spec, Instant::now());
        let mut in_flight = retry_loop.send().await?;
        let channel = in_flight.registration.connection.channel.clone();
        let acknowledged = async {
            while let Some(message) = in_flight.exchange.next().await {
                match message.map_err(ClientError::from_transport)? {
                    Message::Notification(first) if first.method == method::ACKNOWLEDGED => {
                        return Ok(Some(first.params));
                    }
                    Message::Response(response) => {
                        return response.outcome.map(|_| None).map_err(ClientError::from_rpc);
                    }
                    other => channel.dispatch_message(other, None),
                }
                tokio::task::coop::consume_budget().await;
            }
            Ok(None)
        };
        let acknowledged =
            retry_loop.deadline.run_with_timeout(|| retry_loop.last_activity(), acknowledged).await;
        let acknowledged =
            acknowledged.map_err(|limit| timeout_error(limit, Outcome::Unknown))??;
        Ok(acknowledged.map(|params| (in_flight, params)))
    }

    fn new(spec: &'a mut RequestSpec, started_at: Instant) -> Self {
        let deadline = Deadline::new(started_at, spec.timeouts());
        Self {
            spec,
            deadline,
            retry_count: 0,
            may_have_run: false,
            has_relisted: false,
            has_renegotiated: false,
        }
    }

    async fn run_with_retries(
        &mut self,
        mut attempt: Option<InFlightRequest>,
    ) -> Result<AttemptResponse> {
        if let Some(error) = self.spec.build_error() {
            return Err(error.clone());
        }
        loop {
            let in_flight = match attempt.take() {
                Some(in_flight) => Ok(in_flight),
                None => self.send().await,
            };
            let (error, connection) = match in_flight {
                Ok(mut in_flight) => match self.receive_response(&mut in_flight).await {
                    Ok(result) => {
                        return Ok(AttemptResponse {
                            result,
                            registration: in_flight.registration,
                        });
                    }
                    Err(error) => (error, Some(in_flight.registration.connection.clone())),
                },
                Err(error) => (error, None),
            };
            if self.spec.client.0.connections.is_closed() {
                return Err(ClientError::closed().with_outcome(error.outcome()));
            }
            // Boxed to keep the future small for calls that succeed.
            let Some(delay) = Box::pin(self.compute_retry_delay(&error, connection)).await else {
                return Err(error);
            };
            tracing::debug!(
                ?delay,
                "retrying after error: {}",
                mcp_core::__private::Secret::redact_all(
                    error.clone().with_server(&self.spec.client_state().name)
                )
            );
            self.may_have_run |= error.outcome() == Outcome::Unknown;
            sleep(delay).await;
        }
    }

    async fn send(&mut self) -> Result<InFlightRequest> {
        let connection = match self.spec.client.0.connections.open_connection() {
            Some(connection) if !self.needs_preparation(&connection) => connection,
            _ => Box::pin(self.prepare()).await?,
        };
        self.spec.send(connection)
    }

    fn needs_preparation(&self, connection: &Connection) -> bool {
        self.spec.needs_definition(connection)
            || (self.spec.options().log_level.is_some()
                && !connection.negotiated.version.is_modern())
    }

    /// Reconnects, fetches the tool definition and sets the log level, as required before sending.
    /// A completed reconnect resets the idle timeout.
    async fn prepare(&mut self) -> Result<Arc<Connection>> {
        let connections = self.spec.client.0.connections.clone();
        let was_disconnected = connections.open_connection().is_none();
        let mut connection = self.run_before_send(connections.connection()).await??;
        if was_disconnected {
            self.deadline.reset_idle();
        }
        if self.spec.needs_definition(&connection) {
            self.spec.tool = self.run_before_send(self.fetch_tool_metadata(false)).await?;
            connection = self.run_before_send(connections.connection()).await??;
        }
        if let Some(level) = self.spec.options().log_level {
            self.run_before_send(connection.set_log_level(level)).await?;
        }
        Ok(connection)
    }

    async fn run_before_send<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        let outcome = self.deadline.run_with_timeout(|| self.last_activity(), future).await;
        outcome.map_err(|limit| timeout_error(limit, Outcome::NotRun))
    }

    /// Fetches `tools/list` to get the called tool's metadata. Returns default metadata if the list
    /// fails or does not contain the tool.
    async fn fetch_tool_metadata(&self, force_refresh: bool) -> ToolCacheLookup {
        let (tool_cache, name) =
            (&self.spec.client_state().tool_cache, self.spec.params.name().unwrap_or_default());
        let _guard = tool_cache.fetch_lock.lock().await;
        if force_refresh || tool_cache.get(&name).metadata().is_none() {
            let list =
                List::tools(&self.spec.client).with_options(self.spec.options().for_subrequest());
            // Reserve half of the idle timeout for the call itself.
            let list = list.timeout(self.spec.timeouts().idle / 2).retries(0).fresh();
            // Cache an error response as an empty list, so that later calls do not list again.
            if list.await.is_err_and(|error| error.outcome() == Outcome::Answered) {
                tool_cache.update(std::iter::empty(), true);
            }
        }
        match tool_cache.get(&name) {
            ToolCacheLookup::Hit(metadata) => ToolCacheLookup::Hit(metadata),
            _ => ToolCacheLookup::Hit(Default::default()),
        }
    }

    async fn receive_response(&self, in_flight: &mut InFlightRequest) -> Result<Payload> {
        let InFlightRequest { exchange, registration } = in_flight;
        let (channel, id) = (&registration.connection.channel.clone(), registration.id);
        let reset_idle = || self.deadline.reset_idle();
        let cancel_guard = CancelServerRequestsGuard { channel, id };
        let response = channel.read_response(exchange, Some((id, self.spec.options())), reset_idle);
        let response = self.deadline.run_with_timeout(|| channel.last_activity(id), response).await;
        let response = response.map_err(|limit| timeout_error(limit, Outcome::Unknown))?;
        match &response {
            Err(error) if error.outcome() == Outcome::Unknown => channel.drain_unsolicited(),
            _ => registration.mark_finished(),
        }
        let outcome = response.inspect_err(|error| channel.record_failure(error));
        let outcome = outcome.map_err(ClientError::from_transport)?;
        // A raw stream ends with the response, so its pending server requests can no longer get a
        // reply and must be cancelled. For other calls, disarm the guard.
        if self.spec.options().raw_queue.is_none() {
            std::mem::forget(cancel_guard);
        }
        registration.connection.record_response();
        outcome.map_err(ClientError::from_rpc)
    }

    /// Returns the delay before the next attempt, or `None` if a retry cannot succeed or is unsafe.
    async fn compute_retry_delay(
        &mut self,
        error: &ClientError,
        connection: Option<Arc<Connection>>,
    ) -> Option<Duration> {
        if let Some(connection) = connection.as_ref().filter(|c| c.negotiated.version.is_modern())
            && let Some(rejection) = error.rpc_error()
            && self.recover_from_protocol_error(rejection, connection).await
        {
            return Some(Duration::ZERO);
        }

        let settings = &self.spec.client_state().settings;
        // `connection` is `None` if connecting failed, and the handshake has its own retries.
        let connection = connection.filter(|_| retry::is_retryable(error))?;
        if self.retry_count >= self.spec.options().retries.unwrap_or(settings.retries) {
            return None;
        }
        // Reconnecting applies its own backoff.
        let is_closed = connection.channel.is_closed();
        let delay = if is_closed {
            Duration::ZERO
        } else {
            retry::retry_delay(error.transport_error(), self.retry_count)
        };
        if !self.deadline.allows_delay(delay, self.last_activity()) {
            return None;
        }
        if error.outcome() != Outcome::NotRun && !self.is_idempotent(is_closed).await {
            return None;
        }
        self.retry_count += 1;
        Some(delay)
    }

    /// Handles a modern server's header mismatch or unsupported version error, at most once each.
    /// Returns whether the request should be sent again.
    async fn recover_from_protocol_error(
        &mut self,
        rejection: &RpcError,
        connection: &Connection,
    ) -> bool {
        match rejection.code {
            RpcError::HEADER_MISMATCH
                if self.spec.method_kind == MethodKind::Tool && !self.has_relisted =>
            {
                self.has_relisted = true;
                let Ok(tool) = self.run_before_send(self.fetch_tool_metadata(true)).await else {
                    return false;
                };
                let header_params = |tool: &ToolCacheLookup| {
                    tool.metadata().and_then(|metadata| metadata.header_params.clone())
                };
                let has_changed = header_params(&tool) != header_params(&self.spec.tool);
                self.spec.tool = tool;
                has_changed
            }
            RpcError::UNSUPPORTED_VERSION
                if !self.has_renegotiated && !rejection.supported_versions().is_empty() =>
            {
                self.has_renegotiated = true;
                connection.channel.mark_closed();
                true
            }
            _ => false,
        }
    }

    async fn is_idempotent(&mut self, is_closed: bool) -> bool {
        let retry_unhinted = self.spec.client_state().settings.retry_unhinted;
        match self.spec.method_kind {
            MethodKind::ReadOnly | MethodKind::Control => true,
            MethodKind::Unknown => false,
            MethodKind::Tool => {
                // Fetch `tools/list` to read `idempotentHint`, unless that would need a reconnect:
                // report a server crash immediately.
                if self.spec.tool.metadata().is_none() && (!is_closed || retry_unhinted) {
                    let Ok(tool) = self.run_before_send(self.fetch_tool_metadata(false)).await
                    else {
                        return false;
                    };
                    self.spec.tool = tool;
                }
                self.spec
                    .tool
                    .metadata()
                    .and_then(|metadata| metadata.is_idempotent)
                    .unwrap_or(retry_unhinted)
            }
        }
    }

    fn last_activity(&self) -> LastActivity {
        LastActivity { progress: None, user_input: self.spec.client_state().last_login_wait() }
    }
}

/// Cancels a call's pending server requests if the call ends without a response.
struct CancelServerRequestsGuard<'a> {
    channel: &'a Arc<Channel>,
    id: i64,
}

impl Drop for CancelServerRequestsGuard<'_> {
    fn drop(&mut self) {
        PendingServerRequests::cancel_for_call(self.channel, self.id);
    }
}

fn timeout_error(limit: TimeoutKind, outcome: Outcome) -> ClientError {
    let cause = match limit {
        TimeoutKind::Idle(limit) => {
            format!(
                "timed out after {limit:?} with no response or progress; increase `timeout` if the request needs longer"
            )
        }
        TimeoutKind::Total(limit) => {
            format!(
                "timed out after {limit:?} in total; increase `max_timeout` if the request needs longer"
            )
        }
    };
    ClientError::new(ClientErrorKind::Timeout, outcome, cause)
}
