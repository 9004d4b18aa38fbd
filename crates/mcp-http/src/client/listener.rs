//! The legacy GET stream, which carries messages that are unrelated to any call.

use std::collections::VecDeque;
use std::sync::Arc;

use mcp_core::__private::{routing, sanitize_for_display};
use mcp_core::{Frame, Message, Response, TransportError, TransportErrorKind};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::backoff::{self, MIN_RETRY_DELAY, STABLE_STREAM_DURATION};
use super::events::{Cursor, Events, is_event_stream};
use super::session::Session;

pub(super) type MessageSender = mpsc::Sender<Result<Message, TransportError>>;

/// The maximum number of buffered out-of-band responses. A call matches its response within one
/// round trip, or not at all.
const MAX_OUT_OF_BAND_RESPONSES: usize = 16;

/// Keeps the stream open, reconnecting with backoff, until a non-retryable error. Drops
/// `first_attempt` when the first attempt has completed.
pub(super) async fn run(
    session: Arc<Session>,
    sender: MessageSender,
    first_attempt: oneshot::Sender<()>,
) {
    let mut first_attempt = Some(first_attempt);
    let mut cursor = Cursor::default();
    let (mut failure_count, mut has_opened, mut has_gap) = (0, false, false);
    let final_error = loop {
        let result = open_stream(&session, &cursor, has_opened).await;
        if result.is_ok() && !has_opened {
            session.out_of_band_responses.send_replace(Some(VecDeque::new()));
        }
        first_attempt.take();
        let delay = match result {
            Ok(mut events) => {
                has_opened = true;
                if has_gap && cursor.last_id.is_none() {
                    let message = "the event stream was reopened, and messages may have been lost";
                    let lag_error =
                        TransportError::outcome_unknown(TransportErrorKind::Lagged, message);
                    let _ = sender.send(Err(lag_error)).await;
                }
                let opened_at = Instant::now();
                let has_delivered = forward_messages(&session, &mut events, &sender).await;
                events.advance(&mut cursor);
                has_gap = opened_at.elapsed() >= STABLE_STREAM_DURATION;
                if has_delivered || has_gap {
                    failure_count = 0;
                }
                let retry = cursor.retry.filter(|retry| *retry >= MIN_RETRY_DELAY);
                retry.unwrap_or_else(|| backoff::compute_delay(failure_count))
            }
            Err(error) if backoff::is_retryable(&error) => {
                let requested_delay = cursor.retry.max(error.retry_after()).unwrap_or_default();
                requested_delay.max(backoff::compute_delay(failure_count))
            }
            // The server may only have evicted that event, so retry without `Last-Event-ID`.
            Err(error)
                if error.kind() == TransportErrorKind::Status
                    && cursor.last_id.take().is_some() =>
            {
                has_gap = true;
                backoff::compute_delay(failure_count)
            }
            Err(error) => break error,
        };
        failure_count = failure_count.saturating_add(1);
        sleep(delay).await;
    };
    session.out_of_band_responses.send_replace(None);
    if has_opened {
        let has_expired = final_error.kind() == TransportErrorKind::SessionExpired;
        let _ = sender.send(Err(final_error)).await;
        if has_expired {
            return;
        }
    } else {
        tracing::debug!(%final_error, "continuing without the optional GET stream");
    }
    // Keep `sender` alive: the end of the unsolicited stream signals that the transport is closed.
    drop(session);
    sender.closed().await;
}

/// Opens the GET stream. A 404 means that the session has expired only if `has_opened`; otherwise
/// the server may not support the stream.
async fn open_stream(
    session: &Session,
    cursor: &Cursor,
    has_opened: bool,
) -> Result<Events, TransportError> {
    let mut headers = session.headers();
    headers.extend(cursor.last_id.clone().map(|id| (routing::LAST_EVENT_ID, id)));
    let response = session.endpoint.get(headers).await?;
    if !response.status().is_success() || !is_event_stream(response.headers()) {
        return Err(session.handle_error_response(response, has_opened).await);
    }
    Ok(Events::new(response.into_body(), session.endpoint.limit))
}

/// Forwards the messages in `events` to `sender`. Returns whether there were any.
async fn forward_messages(session: &Session, events: &mut Events, sender: &MessageSender) -> bool {
    let mut has_delivered = false;
    loop {
        let data = match events.next().await {
            Ok(Some(event)) if event.is_message() => event.data,
            Ok(Some(_)) => continue,
            Err(error) if error.kind() != TransportErrorKind::Closed => {
                let _ = sender.send(Err(error)).await;
                return false;
            }
            Ok(None) | Err(_) => return has_delivered,
        };
        let Ok(frame) = Frame::parse(data.clone()) else {
            tracing::debug!(
                data = sanitize_for_display(&data),
                "skipped data that is not a message"
            );
            continue;
        };
        for message in frame.into_messages().flatten() {
            has_delivered = true;
            match message {
                Message::Response(response) if response.id.is_some() => {
                    buffer_out_of_band_response(session, response)
                }
                message => drop(sender.send(Ok(message)).await),
            }
        }
    }
}

fn buffer_out_of_band_response(session: &Session, response: Response) {
    session.out_of_band_responses.send_modify(|responses| {
        let responses = responses.get_or_insert_default();
        responses.truncate(MAX_OUT_OF_BAND_RESPONSES - 1);
        responses.push_front(response);
    });
}
