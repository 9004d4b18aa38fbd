//! Resumes a call's stream from its event log, on any replica.

use std::collections::VecDeque;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use mcp_core::__private::QuotaPermit;
use mcp_core::{BoxStream, RequestId, Response, RpcError, StoreError};
use tokio::time::{Instant, timeout_at};

use super::driver::CALL_HEARTBEAT_INTERVAL;
use super::event_log::Entry;
use super::pubsub::Topic;
use super::record::SessionHandle;
use crate::server::error_response::Rejection;
use crate::server::reply::{self, Reply};

/// After this many missed heartbeats, the driver's replica is assumed to have crashed.
const MAX_MISSED_HEARTBEATS: u32 = 3;

/// Sends the events of `stream` after the sequence number `last_number`, including future events.
pub(super) async fn resume_stream(
    handle: SessionHandle,
    stream: &str,
    last_number: u64,
    permit: QuotaPermit,
) -> Result<Reply, Rejection> {
    let endpoint = handle.endpoint.clone();
    let notifications = handle.subscribe(Topic::ResumedStreams(stream)).await?;
    handle.publish(Topic::Driver(stream), Bytes::new()).await?;
    let entries = handle.load_entries(stream, last_number).await?;
    if entries.is_empty() {
        // Not 404, which would indicate that the session has expired.
        return Err(Rejection::new(StatusCode::GONE, "The events of this stream have expired"));
    }
    // Some clients reset their last event id on reconnect, so send it again.
    let priming_event = handle.build_priming_event(stream, last_number);
    let mut resumed = ResumedStream {
        handle,
        stream: stream.to_owned(),
        notifications,
        last_number,
        events: VecDeque::new(),
        pending_requests: Vec::new(),
        last_event_at: Instant::now(),
        last_announced_at: Instant::now(),
        _permit: permit,
    };
    resumed.push_entries(entries);
    if resumed.events.is_empty() && resumed.pending_requests.is_empty() {
        // In SSE, 204 instructs the client to stop reconnecting.
        return Ok(reply::from_status(StatusCode::NO_CONTENT));
    }
    let events = stream::unfold(resumed, |mut resumed| async {
        // On a store error, end the stream. The client resumes it as after any disconnect.
        Some((resumed.next().await.ok()??, resumed))
    });
    let events =
        stream::iter([priming_event]).chain(events.take_until(endpoint.lifecycle.wait_for_stop()));
    Ok(reply::from_events(events, endpoint.keep_alive))
}

struct ResumedStream {
    handle: SessionHandle,
    stream: String,
    notifications: BoxStream<'static, Bytes>,
    last_number: u64,
    events: VecDeque<Bytes>,
    pending_requests: Vec<RequestId>,
    last_event_at: Instant,
    last_announced_at: Instant,
    _permit: QuotaPermit,
}

impl ResumedStream {
    async fn next(&mut self) -> Result<Option<Bytes>, StoreError> {
        let heartbeat_interval = self.handle.endpoint.heartbeat_interval(CALL_HEARTBEAT_INTERVAL);
        while self.events.is_empty() && !self.pending_requests.is_empty() {
            match timeout_at(self.last_announced_at + heartbeat_interval, self.notifications.next())
                .await
            {
                Ok(Some(_)) => self.last_event_at = Instant::now(),
                Ok(None) => return Ok(None),
                Err(_) => {
                    self.last_announced_at = Instant::now();
                    self.handle.publish(Topic::Driver(&self.stream), Bytes::new()).await?;
                }
            }
            let entries = self.handle.load_entries(&self.stream, self.last_number + 1).await?;
            self.push_entries(entries);
            if self.last_event_at.elapsed() > CALL_HEARTBEAT_INTERVAL * MAX_MISSED_HEARTBEATS {
                let error = RpcError::internal("The server that ran this request has stopped");
                let error_event =
                    |id| reply::encode_event(None, &Response::new(id, Err(error.clone())).into());
                self.events.extend(self.pending_requests.drain(..).map(error_event));
            }
        }
        Ok(self.events.pop_front())
    }

    fn push_entries(&mut self, entries: Vec<Entry>) {
        for Entry { number, pending_requests, event, .. } in entries {
            self.pending_requests = pending_requests;
            if number > self.last_number {
                (self.last_number, self.last_event_at) = (number, Instant::now());
                self.events.extend((!event.is_empty()).then_some(event));
            }
        }
    }
}
