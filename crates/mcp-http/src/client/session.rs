//! A Streamable HTTP connection: its protocol version, its legacy session, and its shutdown.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method};
use mcp_core::__private::{lock, routing};
use mcp_core::http_client::HttpResponse;
use mcp_core::names::method;
use mcp_core::{
    BoxFuture, CloseMode, Exchange, Message, Notification, OneWayMessage, Request, RequestId,
    Response, SessionId, Transport, TransportError, TransportErrorKind, Version,
};
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore, mpsc, oneshot, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout};

use super::endpoint::{Endpoint, build_version_header};
use super::listener::{self, MessageSender};
use super::{body, call, error, error_response};

/// Timeout for each step of closing. If the DELETE is lost, the server expires the session itself.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Timeout for the HTTP response to a notification. Some servers never send one.
const ACKNOWLEDGE_TIMEOUT: Duration = Duration::from_secs(10);
/// The same timeout for `notifications/initialized`. It is shorter because it counts against the
/// connect timeout.
const INITIALIZED_TIMEOUT: Duration = Duration::from_secs(4);

/// Limits concurrent cancellations, so that dropping 10,000 calls does not open 10,000 connections.
const MAX_CONCURRENT_CANCELLATIONS: usize = 32;

/// How long the first call waits for the GET stream, in addition to three round trips. Some servers
/// send the response headers only with the first event.
const LISTENER_OPEN_TIMEOUT: Duration = Duration::from_millis(200);

/// The capacity of the unsolicited message queue. When it is full, the GET stream is not read,
/// which applies backpressure to the server.
const UNSOLICITED_QUEUE_CAPACITY: usize = 32;

pub(super) struct HttpTransport {
    session: Arc<Session>,
    listener: Mutex<Listener>,
    receiver: Mutex<Option<mpsc::Receiver<Result<Message, TransportError>>>>,
    is_resumed: bool,
}

enum Listener {
    NotStarted(MessageSender),
    Running(AbortHandle),
    Stopped,
}

/// The state that a transport shares with its calls and background tasks.
pub(super) struct Session {
    pub(super) endpoint: Endpoint,
    pub(super) id: OnceLock<HeaderValue>,
    negotiated: OnceLock<NegotiatedHeaders>,
    expired: AtomicBool,
    closed: AtomicBool,
    pub(super) closing: Notify,
    /// Responses received on the GET stream; `None` while there is no GET stream.
    pub(super) out_of_band_responses: watch::Sender<Option<VecDeque<Response>>>,
    /// Each in-flight cancellation holds a receiver.
    pending_cancellations: watch::Sender<()>,
    cancellation_permits: Semaphore,
}

struct NegotiatedHeaders {
    version: Version,
    /// Built once. For a `tools/call`, only the tool name remains to be set.
    headers: HeaderMap,
}

impl HttpTransport {
    pub(super) fn new(
        endpoint: Endpoint,
        resume: Option<SessionId>,
    ) -> Result<Self, TransportError> {
        let (sender, receiver) = mpsc::channel(UNSOLICITED_QUEUE_CAPACITY);
        let session = Session {
            endpoint,
            id: OnceLock::new(),
            negotiated: OnceLock::new(),
            expired: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            closing: Notify::new(),
            out_of_band_responses: watch::Sender::default(),
            pending_cancellations: watch::Sender::default(),
            cancellation_permits: Semaphore::new(MAX_CONCURRENT_CANCELLATIONS),
        };
        if let Some(id) = &resume {
            let id = HeaderValue::from_str(id.as_str());
            session.set_id(id.map_err(|_| error::config("the saved session's id is invalid"))?);
        }
        Ok(Self {
            session: Arc::new(session),
            listener: Mutex::new(Listener::NotStarted(sender)),
            receiver: Mutex::new(Some(receiver)),
            is_resumed: resume.is_some(),
        })
    }

    /// Opens the GET stream on the first call. The receiver completes when the first attempt has.
    fn start_listener(&self) -> oneshot::Receiver<()> {
        let (attempt_sender, attempt_receiver) = oneshot::channel();
        let mut state = lock(&self.listener);
        if let Listener::NotStarted(sender) = &*state {
            let run = listener::run(Arc::clone(&self.session), sender.clone(), attempt_sender);
            *state = Listener::Running(tokio::spawn(run).abort_handle());
        }
        attempt_receiver
    }

    /// Closes the transport locally. On the first call, returns a future that flushes cancellations
    /// and sends the DELETE.
    fn begin_close(&self, mode: CloseMode) -> Option<impl Future<Output = ()> + use<>> {
        if let Listener::Running(task) =
            std::mem::replace(&mut *lock(&self.listener), Listener::Stopped)
        {
            task.abort();
        }
        let session = Arc::clone(&self.session);
        // In an expired session, let each in-flight call receive its own error, which reports that
        // it did not run.
        if session.expired.load(Ordering::Acquire) || session.closed.swap(true, Ordering::SeqCst) {
            return None;
        }
        session.closing.notify_waiters();
        Some(async move {
            let _ = timeout(CLOSE_TIMEOUT, session.pending_cancellations.closed()).await;
            if mode == CloseMode::EndSession && session.id.get().is_some() {
                let mut headers = session.headers();
                headers.remove(CONTENT_TYPE);
                let delete = session.endpoint.send(Method::DELETE, headers, None, Bytes::new());
                match timeout(CLOSE_TIMEOUT, delete).await {
                    Ok(Ok(response)) => body::drain(response.into_body()),
                    _ => {
                        tracing::debug!("the DELETE request to end the session failed or timed out")
                    }
                }
            }
        })
    }
}

impl Transport for HttpTransport {
    fn call(&self, request: Request) -> Exchange {
        match self.session.check_open() {
            Ok(()) => call::start_call(Arc::clone(&self.session), request),
            Err(error) => Exchange::failed(error),
        }
    }

    fn send(&self, message: OneWayMessage) -> BoxFuture<'_, Result<(), TransportError>> {
        Box::pin(async move {
            self.session.check_open()?;
            let ends_handshake = matches!(&message, OneWayMessage::Notification(notification) if notification.method == method::INITIALIZED);
            if !ends_handshake {
                return self.session.post(message.into()).await;
            }
            let started_at = Instant::now();
            let post_result = timeout(INITIALIZED_TIMEOUT, self.session.post(message.into())).await;
            // A server drops messages for a GET stream that is not open yet, such as an elicitation
            // request that the first call triggers.
            let open_timeout =
                (LISTENER_OPEN_TIMEOUT + 3 * started_at.elapsed()).min(CLOSE_TIMEOUT);
            let _ = timeout(open_timeout, self.start_listener()).await;
            post_result.unwrap_or(Ok(()))
        })
    }

    fn unsolicited(&self) -> Exchange {
        lock(&self.receiver).take().map_or_else(Exchange::empty, |mut receiver| {
            Exchange::new(stream::poll_fn(move |cx| receiver.poll_recv(cx)))
        })
    }

    fn set_protocol_version(&self, version: Version) {
        let mut headers = self.session.build_headers(Some(version));
        if version.is_modern() {
            headers.insert(routing::METHOD, HeaderValue::from_static(method::CALL_TOOL));
            headers.insert(routing::NAME, HeaderValue::from_static(""));
        }
        let _ = self.session.negotiated.set(NegotiatedHeaders { version, headers });
        if self.is_resumed && !version.is_modern() {
            self.start_listener();
        }
    }

    fn session(&self) -> Option<SessionId> {
        self.session.id.get()?.to_str().ok().map(SessionId::from)
    }

    fn session_cookies(&self) -> Vec<HeaderValue> {
        self.session.endpoint.cookies.export_cookies()
    }

    fn is_closed(&self) -> bool {
        self.session.check_open().is_err()
    }

    fn credentials_generation(&self) -> Option<u64> {
        self.session.endpoint.credentials_generation()
    }

    fn close(&self, mode: CloseMode) -> BoxFuture<'_, Result<(), TransportError>> {
        Box::pin(async move {
            if let Some(close_future) = self.begin_close(mode) {
                close_future.await;
            }
            Ok(())
        })
    }
}

impl Drop for HttpTransport {
    fn drop(&mut self) {
        if let (Some(close_future), Ok(runtime)) =
            (self.begin_close(CloseMode::EndSession), Handle::try_current())
        {
            runtime.spawn(close_future);
        }
    }
}

impl Session {
    pub(super) fn version(&self) -> Option<Version> {
        self.negotiated.get().map(|negotiated| negotiated.version)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Ordering::SeqCst)
    }

    fn check_open(&self) -> Result<(), TransportError> {
        if self.expired.load(Ordering::Acquire) {
            Err(TransportError::not_run(
                TransportErrorKind::SessionExpired,
                "the session has expired",
            ))
        } else if self.is_closed() {
            Err(TransportError::not_run(TransportErrorKind::Closed, "the connection was closed"))
        } else {
            Ok(())
        }
    }

    pub(super) fn set_id(&self, mut id: HeaderValue) {
        id.set_sensitive(true);
        let _ = self.id.set(id);
    }

    /// Returns the headers for a request that has no JSON-RPC method.
    pub(super) fn headers(&self) -> HeaderMap {
        self.build_headers(self.version())
    }

    fn build_headers(&self, version: Option<Version>) -> HeaderMap {
        let mut headers = self.endpoint.headers.clone();
        if let Some(version) = version {
            headers.insert(routing::PROTOCOL_VERSION, build_version_header(version));
        }
        if let Some(id) = self.id.get().filter(|_| !version.is_some_and(Version::is_modern)) {
            headers.insert(routing::SESSION_ID, id.clone());
        }
        headers
    }

    /// Returns the headers for a POST of `method`. `name` is the value of `Mcp-Name`.
    pub(super) fn build_routing_headers(
        &self,
        version: Option<Version>,
        method: &str,
        name: Option<&str>,
    ) -> HeaderMap {
        let negotiated =
            self.negotiated.get().filter(|negotiated| Some(negotiated.version) == version);
        let mut headers = negotiated
            .map_or_else(|| self.build_headers(version), |negotiated| negotiated.headers.clone());
        if version.is_some_and(Version::is_modern) {
            if negotiated.is_none() || method != method::CALL_TOOL {
                headers.insert(routing::METHOD, routing::encode_value(method));
            }
            match name {
                Some(name) => headers.insert(routing::NAME, routing::encode_value(name)),
                None => headers.remove(routing::NAME),
            };
        }
        headers
    }

    /// Converts an error `response`, and marks the session as expired if the response indicates
    /// that.
    pub(super) async fn handle_error_response(
        &self,
        response: HttpResponse,
        may_expire: bool,
    ) -> TransportError {
        let in_session = may_expire && self.id.get().is_some();
        let error = error_response::read_error(&self.endpoint, response, in_session).await;
        if error.kind() == TransportErrorKind::SessionExpired {
            self.expired.store(true, Ordering::Release);
        }
        error
    }

    async fn post(&self, message: Message) -> Result<(), TransportError> {
        let (headers, may_expire) = match &message {
            // Some servers respond with 404 to an unknown notification.
            Message::Notification(notification) => {
                (self.build_routing_headers(self.version(), &notification.method, None), false)
            }
            _ => (self.headers(), true),
        };
        let response = self.endpoint.send(Method::POST, headers, None, message.to_bytes()).await?;
        if !response.status().is_success() {
            return Err(self.handle_error_response(response, may_expire).await);
        }
        body::drain(response.into_body());
        Ok(())
    }

    /// Sends `notifications/cancelled` for `id`. A legacy server does not treat a closed stream as
    /// a cancellation.
    pub(super) fn cancel(self: &Arc<Self>, id: RequestId) {
        let (Ok(runtime), Ok(())) = (Handle::try_current(), self.check_open()) else { return };
        let (session, pending_guard) = (Arc::clone(self), self.pending_cancellations.subscribe());
        runtime.spawn(async move {
            let post = async {
                let _permit = session.cancellation_permits.acquire().await;
                session.post(Notification::cancelled(id).into()).await
            };
            if !matches!(timeout(ACKNOWLEDGE_TIMEOUT, post).await, Ok(Ok(()))) {
                tracing::debug!("the POST of `notifications/cancelled` failed or timed out");
            }
            drop(pending_guard);
        });
    }
}
