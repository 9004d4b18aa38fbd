//! The lifecycle of one request: its POST, the messages in the HTTP response, and its cancellation.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use futures_util::stream;
use http::{Method, StatusCode};
use mcp_core::__private::routing;
use mcp_core::http_client::HttpResponse;
use mcp_core::names::method;
use mcp_core::{
    Exchange, Message, Request, RequestId, Response, TransportError, TransportErrorKind, Version,
};
use tokio::time::{Instant, sleep, timeout};

use super::backoff::{self, MIN_RETRY_DELAY, STABLE_STREAM_DURATION};
use super::endpoint::ResponseFuture;
use super::error;
use super::events::Cursor;
use super::response_reader::ResponseReader;
use super::session::Session;

/// How long to wait on the GET stream for the response to a request that received an empty 202. The
/// protocol forbids responding there, but some stdio bridges do.
const OUT_OF_BAND_RESPONSE_TIMEOUT: Duration = Duration::from_secs(3);

/// The retry budget for resuming a stream that makes no progress: five failures, or forty fast
/// polls.
const RESUME_BUDGET: u32 = 40;
const FAILURE_COST: u32 = 8;

/// Polls at this interval or longer cost no retry budget. Servers use them for long-running
/// requests, and the request's deadline bounds them.
const MIN_FREE_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Returns an exchange that sends `request` when first polled. It runs entirely in the caller's
/// task.
pub(super) fn start_call(session: Arc<Session>, mut request: Request) -> Exchange {
    let is_handshake = request.method == method::INITIALIZE;
    let version = request.route.version.or(session.version()).filter(|_| !is_handshake);
    let headers =
        session.build_routing_headers(version, &request.method, request.route.name.as_deref());
    let is_legacy = !version.is_some_and(Version::is_modern);
    let (id, request_headers) = (request.id.clone(), request.route.headers.take());
    let is_cancellable = is_legacy && request.is_cancellable();
    let body = Message::from(request).to_bytes();
    let call = Call {
        response_future: Some(session.endpoint.send(Method::POST, headers, request_headers, body)),
        session,
        id,
        is_handshake,
        is_legacy,
        is_cancellable,
        is_in_flight: false,
        reader: None,
        resumption: None,
    };
    Exchange::new(stream::unfold(Some(call), |call| async move {
        let mut call = call?;
        let item = call.next_unless_closed().await;
        call.is_in_flight = matches!(item, Ok(Message::Notification(_) | Message::Request(_)));
        Some((item, call.is_in_flight.then_some(call)))
    }))
}

struct Call {
    session: Arc<Session>,
    id: RequestId,
    is_handshake: bool,
    is_legacy: bool,
    /// Whether cancellation requires a notification. A modern request is cancelled by dropping its
    /// stream.
    is_cancellable: bool,
    /// Whether the server may still be processing the request.
    is_in_flight: bool,
    response_future: Option<ResponseFuture>,
    reader: Option<ResponseReader>,
    resumption: Option<Box<Resumption>>,
}

struct Resumption {
    cursor: Cursor,
    budget_used: u32,
    /// When the current stream was opened, and whether it has delivered a message.
    opened_at: Instant,
    has_delivered: bool,
}

impl Call {
    async fn next_unless_closed(&mut self) -> Result<Message, TransportError> {
        let session = Arc::clone(&self.session);
        let closing = pin!(session.closing.notified());
        if !session.is_closed()
            && let Either::Left((item, _)) = select(pin!(self.next_message()), closing).await
        {
            return item;
        }
        Err(error::disconnected("the connection was closed"))
    }

    async fn next_message(&mut self) -> Result<Message, TransportError> {
        if let Some(response_future) = self.response_future.take() {
            self.is_in_flight = true;
            let response = response_future.await?;
            if !response.status().is_success() {
                return Err(Box::pin(
                    self.session
                        .handle_error_response(response, self.is_legacy && !self.is_handshake),
                )
                .await);
            }
            if self.is_handshake
                && let Some(id) =
                    response.headers().get(routing::SESSION_ID).filter(|id| !id.is_empty())
            {
                // A copy, since the original shares the connection's read buffer.
                self.session
                    .set_id(http::HeaderValue::from_bytes(id.as_bytes()).unwrap_or(id.clone()));
            }
            let is_accepted = response.status() == StatusCode::ACCEPTED;
            match ResponseReader::read(&self.session.endpoint, response, &self.id).await {
                Ok(reader) => self.reader = Some(reader),
                Err(error) if is_accepted => {
                    return Box::pin(self.wait_for_out_of_band_response()).await.ok_or(error);
                }
                Err(error) => return Err(error),
            }
        }
        loop {
            let Some(reader) = &mut self.reader else { return Err(premature_end_error()) };
            let cause = match reader.next(&self.id).await {
                Ok(Some(Message::Response(response))) => match self.match_response(response) {
                    Some(response) => return Ok(response.into()),
                    None => continue,
                },
                Ok(Some(message)) => {
                    if let Some(resumption) = &mut self.resumption {
                        resumption.has_delivered = true;
                    }
                    return Ok(message);
                }
                Ok(None) => premature_end_error(),
                Err(error) if error.kind() == TransportErrorKind::Closed => error,
                Err(error) => return Err(error),
            };
            Box::pin(self.resume(cause)).await?;
        }
    }

    /// Returns `response` if it belongs to this call. An error in the body of this call's POST
    /// matches regardless of its id, because it often comes from middleware that did not parse the
    /// request.
    fn match_response(&mut self, response: Response) -> Option<Response> {
        let is_match = response.id.as_ref().is_some_and(|id| id.matches(&self.id))
            || (response.outcome.is_err() && self.resumption.is_none());
        if !is_match {
            tracing::debug!(id = ?response.id, "ignored a response to another request");
            return None;
        }
        if let Some(reader) = &mut self.reader {
            reader.finish();
        }
        Some(Response::new(self.id.clone(), response.outcome))
    }

    /// Resumes a legacy response stream that ended early, or fails with `cause`.
    async fn resume(&mut self, cause: TransportError) -> Result<(), TransportError> {
        let state = self.resumption.get_or_insert_with(|| {
            let (cursor, opened_at) = (Cursor::default(), Instant::now());
            Box::new(Resumption { cursor, budget_used: 0, opened_at, has_delivered: true })
        });
        let has_advanced =
            self.reader.take().is_some_and(|reader| reader.advance(&mut state.cursor));
        let Some(last_id) = state.cursor.last_id.clone().filter(|_| self.is_legacy) else {
            return Err(cause);
        };
        state.budget_used = match state.cursor.retry {
            _ if (state.has_delivered && has_advanced)
                || state.opened_at.elapsed() >= STABLE_STREAM_DURATION =>
            {
                0
            }
            Some(retry) if has_advanced => {
                state.budget_used + u32::from(retry < MIN_FREE_POLL_INTERVAL)
            }
            _ => state.budget_used + FAILURE_COST,
        };
        let mut last_error = cause.clone();
        while state.budget_used < RESUME_BUDGET {
            let backoff = || backoff::compute_delay(state.budget_used / FAILURE_COST) / 2;
            let delay = state.cursor.retry.map_or_else(backoff, |retry| retry.max(MIN_RETRY_DELAY));
            sleep(delay.max(last_error.retry_after().unwrap_or_default())).await;

            let mut headers = self.session.headers();
            headers.insert(routing::LAST_EVENT_ID, last_id.clone());
            let attempt = async {
                read_resumed_stream(
                    &self.session,
                    self.session.endpoint.get(headers).await?,
                    &self.id,
                )
                .await
            };
            match attempt.await {
                Ok(reader) => {
                    (self.reader, state.opened_at, state.has_delivered) =
                        (Some(reader), Instant::now(), false);
                    return Ok(());
                }
                Err(error) => {
                    state.budget_used +=
                        if backoff::is_retryable(&error) { FAILURE_COST } else { RESUME_BUDGET };
                    last_error = error;
                }
            }
        }
        // Regardless of why the GET failed, the server did receive the request.
        Err(error::disconnected(format!("{cause}, and could not be resumed: {last_error}")))
    }

    async fn wait_for_out_of_band_response(&mut self) -> Option<Message> {
        let is_match =
            |response: &&Response| response.id.as_ref().is_some_and(|id| id.matches(&self.id));
        let mut responses = self.session.out_of_band_responses.subscribe();
        let matched = responses.wait_for(|responses| {
            responses.as_ref().is_none_or(|all| all.iter().any(|response| is_match(&response)))
        });
        // If the server has responded on the GET stream before, wait until the call's own deadline.
        let has_responded_out_of_band =
            self.session.out_of_band_responses.borrow().as_ref().is_some_and(|all| !all.is_empty());
        let responses = if has_responded_out_of_band {
            matched.await
        } else {
            timeout(OUT_OF_BAND_RESPONSE_TIMEOUT, matched).await.ok()?
        };
        let outcome = responses.ok()?.as_ref()?.iter().find(is_match)?.outcome.clone();
        Some(Response::new(self.id.clone(), outcome).into())
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.is_in_flight && self.is_cancellable {
            self.session.cancel(std::mem::take(&mut self.id));
        }
    }
}

async fn read_resumed_stream(
    session: &Session,
    response: HttpResponse,
    id: &RequestId,
) -> Result<ResponseReader, TransportError> {
    if response.status().is_success() {
        ResponseReader::read(&session.endpoint, response, id).await
    } else {
        Err(session.handle_error_response(response, false).await)
    }
}

fn premature_end_error() -> TransportError {
    error::disconnected("the response stream ended before the JSON-RPC response")
}
