//! Wraps a transport and routes each server message to a call or to the client's callbacks.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::StreamExt;
use mcp_core::__private::lock;
use mcp_core::__private::negotiation::RequestResult;
use mcp_core::names::{meta, method};
use mcp_core::types::LogMessage;
use mcp_core::{
    CloseMode, Exchange, Json, Message, Notification, OneWayMessage, Request, Response, Transport,
    TransportError, TransportErrorKind,
};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::router::{CallRouter, Route};
use crate::client_state::ClientState;
use crate::deadline::LastActivity;
use crate::input::{PendingServerRequests, RequestTarget};
use crate::options::Options;
use crate::{Change, ClientError, ClientErrorKind, Outcome, Result};

/// Bounds `Transport::close` for custom transports. The built-in ones close sooner.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// Maximum number of unsolicited messages handled before yielding to other tasks.
const POLL_BUDGET: usize = 256;

/// The number of progress tokens that are recorded in addition to one for each open call.
const MAX_OUT_OF_BAND_TOKENS: usize = 256;

pub(crate) struct Channel {
    pub client_state: Arc<ClientState>,
    pub transport: Box<dyn Transport>,
    pub server_requests: PendingServerRequests,
    is_closed: AtomicBool,
    on_closed: Notify,
    /// The stream of messages that belong to no call, and the waker of the task that reads it.
    unsolicited: Mutex<Option<(Exchange, Waker)>>,
    listener: OnceLock<AbortOnDropHandle<()>>,
    pub router: CallRouter,
    /// Time of the last progress notification received outside its request's exchange (for example
    /// on the GET stream), by request id.
    out_of_band_progress: Mutex<HashMap<i64, Instant>>,
}

/// The request id and options of the call that a message is routed to.
pub(crate) type TargetCall<'a> = Option<(i64, &'a Options)>;

impl Channel {
    pub fn new(client_state: Arc<ClientState>, transport: Box<dyn Transport>) -> Arc<Self> {
        Arc::new(Self {
            client_state,
            transport,
            server_requests: PendingServerRequests::default(),
            is_closed: AtomicBool::new(false),
            on_closed: Notify::new(),
            unsolicited: Mutex::new(None),
            listener: OnceLock::new(),
            router: CallRouter::default(),
            out_of_band_progress: Mutex::default(),
        })
    }

    /// Sends a connection-level request, with no timeout or retry.
    pub async fn send_request(self: &Arc<Self>, request: Request) -> RequestResult {
        self.read_response(&mut self.transport.call(request), None, || {}).await
    }

    /// Reads `exchange` until its response, dispatching the messages that precede it.
    pub async fn read_response(
        self: &Arc<Self>,
        exchange: &mut Exchange,
        target: TargetCall<'_>,
        on_progress: impl Fn(),
    ) -> RequestResult {
        while let Some(message) = exchange.next().await {
            match message? {
                Message::Response(response) => return Ok(response.outcome),
                Message::Notification(progress) if progress.method == method::PROGRESS => {
                    if target.is_some_and(|(id, _)| parse_progress_token(&progress) == Some(id)) {
                        on_progress();
                        self.dispatch_message(progress.into(), target);
                    } else {
                        self.dispatch_unsolicited(progress.into());
                    }
                }
                message => self.dispatch_message(message, target),
            }
            // Yield, so that a message flood cannot starve the timeout or other tasks.
            tokio::task::coop::consume_budget().await;
        }
        Exchange::empty().outcome().await
    }

    pub async fn send(&self, message: OneWayMessage) -> Result<()> {
        let limit = self.client_state.settings.timeout;
        let sent = timeout(limit, self.transport.send(message)).await.map_err(|_| {
            let cause = format!("timed out after {limit:?}: the server is not reading");
            ClientError::new(ClientErrorKind::Timeout, Outcome::Unknown, cause)
        })?;
        sent.inspect_err(|error| self.record_failure(error)).map_err(ClientError::from_transport)
    }

    /// Sends the response to a server request, if that request is still pending.
    pub async fn reply(&self, response: Response) -> Result<()> {
        let is_pending =
            response.id.as_ref().is_some_and(|id| self.server_requests.mark_responded(id));
        if is_pending { self.send(response.into()).await } else { Ok(()) }
    }

    pub async fn close(self: &Arc<Self>, mode: CloseMode) -> Result<()> {
        self.drain_unsolicited();
        self.mark_closed();
        self.server_requests.cancel_all();
        let closed = timeout(CLOSE_TIMEOUT, self.transport.close(mode)).await.map_err(|_| {
            let cause = format!("timed out after {CLOSE_TIMEOUT:?}");
            ClientError::new(ClientErrorKind::Timeout, Outcome::Unknown, cause)
        })?;
        closed.map_err(ClientError::from_transport)
    }

    /// Returns whether the channel is unusable, so that a reconnect is required.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire) || self.transport.is_closed()
    }

    pub fn mark_closed(&self) {
        self.is_closed.store(true, Ordering::Release);
        self.on_closed.notify_waiters();
    }

    pub async fn wait_until_closed(&self) {
        let closed = self.on_closed.notified();
        if !self.is_closed() {
            closed.await;
        }
    }

    pub fn record_failure(&self, error: &TransportError) {
        if error.kind() == TransportErrorKind::SessionExpired || self.transport.is_closed() {
            self.mark_closed();
        }
    }

    /// Returns the last activity for request `id` outside its own exchange.
    pub fn last_activity(&self, id: i64) -> LastActivity {
        LastActivity {
            progress: lock(&self.out_of_band_progress).get(&id).copied(),
            user_input: self
                .server_requests
                .last_input_wait(id)
                .max(self.client_state.last_login_wait()),
        }
    }

    /// Spawns the task that reads unsolicited messages, unless it is already running.
    pub fn start_listener(self: &Arc<Self>) {
        self.listener.get_or_init(|| {
            *lock(&self.unsolicited) = Some((self.transport.unsolicited(), Waker::noop().clone()));
            let channel = Arc::downgrade(self);
            AbortOnDropHandle::new(tokio::spawn(poll_fn(move |cx| match channel.upgrade() {
                Some(channel) => channel.read_unsolicited(Some(cx.waker())),
                None => Poll::Ready(()),
            })))
        });
    }

    /// Dispatches the unsolicited messages that the listener task has not read yet, so that on a
    /// multiplexed transport a call receives its log messages before its result.
    pub fn drain_unsolicited(self: &Arc<Self>) {
        let _ = self.read_unsolicited(None);
    }

    fn read_unsolicited(self: &Arc<Self>, listener: Option<&Waker>) -> Poll<()> {
        let mut unsolicited = lock(&self.unsolicited);
        let Some((exchange, waker)) = &mut *unsolicited else { return Poll::Ready(()) };
        if let Some(listener) = listener {
            waker.clone_from(listener);
        }
        for _ in 0..POLL_BUDGET {
            match std::task::ready!(exchange.poll_next_unpin(&mut Context::from_waker(waker))) {
                Some(Ok(message)) => self.dispatch_unsolicited(message),
                Some(Err(error)) => self.handle_stream_error(error),
                None => {
                    *unsolicited = None;
                    if self.transport.is_closed() {
                        self.mark_closed();
                    }
                    return Poll::Ready(());
                }
            }
        }
        waker.wake_by_ref();
        Poll::Pending
    }

    fn handle_stream_error(&self, error: TransportError) {
        self.record_failure(&error);
        match error.kind() {
            // The next call starts a new session and invokes `on_session_expired`.
            TransportErrorKind::SessionExpired => {}
            TransportErrorKind::Lagged => {
                tracing::debug!(server = self.client_state.name, "{error}");
                self.publish(Change::Lagged);
            }
            _ => self.client_state.report_error(ClientError::from_transport(error)),
        }
    }

    fn dispatch_unsolicited(self: &Arc<Self>, message: Message) {
        let route = match &message {
            Message::Request(request) if request.method != method::PING => {
                let busy_calls = self.server_requests.busy_calls();
                self.router.route_request(request, &self.client_state.settings.input, &busy_calls)
            }
            Message::Notification(progress) if progress.method == method::PROGRESS => {
                let Some(id) = parse_progress_token(progress) else { return };
                self.record_out_of_band_progress(id);
                self.router.route_progress(id)
            }
            Message::Notification(log) if log.method == method::LOG => self.router.route_log(),
            Message::Response(Response { id: Some(id), outcome: Ok(_) }) => {
                if let Ok(id) = id.to_string().parse() {
                    self.router.record_late_response(id);
                }
                return;
            }
            _ => Route::Client,
        };
        match (message, &route) {
            (Message::Request(request), Route::Call(id, options)) => {
                let target = RequestTarget::Inferred(*id, options);
                PendingServerRequests::handle_request(self, request, target)
            }
            (Message::Request(request), Route::Ambiguous) => {
                PendingServerRequests::handle_request(self, request, RequestTarget::Ambiguous)
            }
            (message, Route::Call(id, options)) => {
                self.dispatch_message(message, Some((*id, options)))
            }
            (message, _) => self.dispatch_message(message, None),
        }
    }

    fn record_out_of_band_progress(&self, id: i64) {
        let mut received_at = lock(&self.out_of_band_progress);
        received_at.insert(id, Instant::now());
        if received_at.len() > MAX_OUT_OF_BAND_TOKENS + self.router.open_call_count()
            && let Some((&oldest, _)) = received_at.iter().min_by_key(|(_, time)| **time)
        {
            received_at.remove(&oldest);
        }
    }

    pub fn dispatch_message(self: &Arc<Self>, message: Message, target: TargetCall<'_>) {
        match message {
            Message::Request(request) => {
                let target = target.map_or(RequestTarget::Client, |(id, options)| {
                    RequestTarget::Call(id, options)
                });
                PendingServerRequests::handle_request(self, request, target)
            }
            Message::Notification(notification) => {
                self.dispatch_notification(notification, target.map(|(_, options)| options));
            }
            Message::Response(Response { outcome: Err(error), .. }) => {
                self.client_state.report_error(
                    ClientError::from_rpc(error).with_operation("unmatched error response"),
                );
            }
            Message::Response(_) => {}
        }
    }

    fn dispatch_notification(&self, notification: Notification, call: Option<&Options>) {
        if let Some(id) = notification.cancelled_request_id() {
            return self.server_requests.cancel(&id);
        }
        if let Some(change) = Change::from_notification(&notification) {
            return self.publish(change);
        }
        if let Some(raw_queue) = call.and_then(|call| call.raw_queue.as_ref()) {
            return raw_queue.push(notification.into());
        }
        match &*notification.method {
            method::PROGRESS => {
                if let Some(callback) = call.and_then(|call| call.on_progress.as_ref())
                    && let Ok(progress) = notification.params.decode()
                {
                    callback(progress);
                }
            }
            method::LOG if self.dispatch_log(&notification, call) => {}
            _ => self.client_state.subscribers.publish_other(&notification),
        }
    }

    /// Dispatches a log message. Returns whether `call` has its own `on_log` callback.
    fn dispatch_log(&self, notification: &Notification, call: Option<&Options>) -> bool {
        let Ok(message) = notification.params.decode::<LogMessage>() else { return false };
        let settings = &self.client_state.settings;
        let call_callback = call.and_then(|call| call.on_log.as_ref());
        if Some(message.level) >= call.and_then(|call| call.log_level).or(settings.log_level) {
            match call_callback.or(settings.on_log.as_ref()) {
                Some(callback) => callback(message),
                None => {
                    tracing::debug!(server = self.client_state.name, level = %message.level, data = %mcp_core::__private::Secret::redact_all(&message.data))
                }
            }
        }
        call_callback.is_some()
    }

    fn publish(&self, change: Change) {
        self.client_state.invalidate_caches(&change);
        self.client_state.subscribers.publish(&change);
    }
}

/// Parses the progress token. The client sends integers, which some servers return as strings.
fn parse_progress_token(progress: &Notification) -> Option<i64> {
    progress.params.get::<Json>(meta::PROGRESS_TOKEN)?.as_str().trim_matches('"').parse().ok()
}
