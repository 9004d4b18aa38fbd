//! The task that runs legacy calls, or a session's GET stream, independently of any client
//! connection.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::SelectAll;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use mcp_core::__private::QuotaPermit;
use mcp_core::{
    BoxFuture, BoxStream, Caller, Frame, Message, Notification, RequestId, Response, RpcError,
};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout_at};

use super::event_log::{self, Entry};
use super::pubsub::{self, Topic};
use super::record::SessionHandle;
use crate::server::endpoint::RequestContext;
use crate::server::reply::{self, Reply};

/// The interval of the heartbeats by which a call shows that its replica is alive.
pub(super) const CALL_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// The interval at which a GET stream refreshes its session's idle timeout.
const LISTENER_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(20);

/// A call that sends nothing for this long switches from a JSON response to a resumable event
/// stream.
const JSON_RESPONSE_TIMEOUT: Duration = Duration::from_secs(1);

/// How long a call continues while no client is connected.
const CALL_DISCONNECT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// How long notifications are logged after a GET stream disconnects: twice the client's maximum
/// backoff.
const LISTENER_DISCONNECT_TIMEOUT: Duration = Duration::from_secs(60);

const APPEND_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The number of events buffered for a slow client before backpressure applies to the handler.
const EVENT_QUEUE_CAPACITY: usize = 16;

/// The maximum number of a batch's pending request ids in a log entry. Another replica uses them to
/// fail the requests if this one crashes.
const MAX_LOGGED_REQUEST_IDS: usize = 16;

const SESSION_ENDED: &str = "The session has ended";

pub(super) struct Driver {
    handle: SessionHandle,
    caller: Caller,
    stream: String,
    /// The messages of each request, with its index in `pending_requests`. `None` marks the end of
    /// a request's messages.
    message_streams: SelectAll<BoxStream<'static, (usize, Option<Message>)>>,
    pending_requests: BTreeMap<usize, Option<RequestId>>,
    session_signals: BoxStream<'static, Bytes>,
    /// Subscribed lazily, when a client can first know the id of this stream.
    stream_signals: Option<BoxStream<'static, Bytes>>,
    end: BoxFuture<'static, ()>,
    sequence_number: u64,
    /// When a client was last known to be connected.
    last_connected_at: Instant,
    _permits: (QuotaPermit, Option<QuotaPermit>),
}

/// The destination of a driver's messages.
pub(super) enum MessageSink {
    /// The POST has no HTTP response yet. It gets a JSON body if only responses are produced within
    /// [`JSON_RESPONSE_TIMEOUT`].
    Pending {
        reply: oneshot::Sender<Reply>,
        responses: Vec<Message>,
        is_batch: bool,
        accepts_events: bool,
    },
    /// The event log, and the connection that opened the stream. A queued event has a permit for
    /// its memory.
    Connection(mpsc::Sender<(Bytes, QuotaPermit)>),
    /// The event log only, for a client that has resumed the stream or may do so.
    EventLog { is_resumed: bool },
    /// The single event stream of the HTTP+SSE transport (2024-11-05).
    LegacySse,
    /// The client disconnected before it received an event id, so it cannot resume.
    Discard,
}

impl Driver {
    pub fn for_calls(handle: SessionHandle, context: RequestContext, permit: QuotaPermit) -> Self {
        Self {
            caller: handle.caller(&context),
            // The log's key includes the secret session id, so the stream id needs only to be
            // unique.
            stream: format!("{}{:032x}", event_log::CALL_PREFIX, fastrand::u128(..)),
            message_streams: SelectAll::new(),
            pending_requests: BTreeMap::new(),
            session_signals: handle.watch(Topic::Session),
            stream_signals: None,
            end: handle.endpoint.lifecycle.wait_for_stop().boxed(),
            sequence_number: 0,
            last_connected_at: Instant::now(),
            _permits: (permit, context.memory_permit),
            handle,
        }
    }

    /// Creates a driver for the GET stream. `signals` is a subscription to [`Topic::Session`].
    pub fn for_listener(
        handle: SessionHandle,
        context: RequestContext,
        permit: QuotaPermit,
        signals: BoxStream<'static, Bytes>,
        end: BoxFuture<'static, ()>,
    ) -> Self {
        let mut driver = Self::for_calls(handle, context, permit);
        driver.stream.replace_range(..1, &event_log::LISTENER_PREFIX.to_string());
        Self { session_signals: signals, end, ..driver }
    }

    pub fn handle(&self) -> &SessionHandle {
        &self.handle
    }

    pub fn stream(&self) -> &str {
        &self.stream
    }

    /// Adds the `messages` of the request `id`, or unsolicited messages if `id` is `None`.
    pub fn add_messages(
        &mut self,
        id: Option<RequestId>,
        messages: impl Stream<Item = Message> + Send + 'static,
    ) {
        let cancellations = match &id {
            Some(id) => self.handle.watch(Topic::Cancel(id)),
            None => stream::pending().boxed(),
        };
        let index = self.pending_requests.len();
        self.pending_requests.insert(index, id);
        let messages = messages.take_until(cancellations.into_future()).map(Some);
        self.message_streams
            .push(messages.chain(stream::iter([None])).map(move |item| (index, item)).boxed());
    }

    pub async fn run(mut self, mut sink: MessageSink) {
        let period =
            if self.is_listener() { LISTENER_HEARTBEAT_INTERVAL } else { CALL_HEARTBEAT_INTERVAL };
        let period = self.handle.endpoint.heartbeat_interval(period);
        let mut heartbeat = interval_at(Instant::now() + period, period);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut json_timer =
            pin!(sleep(JSON_RESPONSE_TIMEOUT.min(self.handle.endpoint.keep_alive)));
        while !self.pending_requests.is_empty() {
            let stream_signal = async { self.stream_signals.as_mut()?.next().await };
            let next = async {
                if let MessageSink::Connection(connection) = &sink {
                    drop(connection.reserve().await);
                }
                self.message_streams.next().await
            };
            // `biased`: apply a session change before any message that it could affect.
            let result = tokio::select! {
                biased;
                () = &mut self.end => Err("The server has shut down"),
                Some(signal) = self.session_signals.next() => self.on_session_signal(signal).await,
                Some(signal) = stream_signal => {
                    self.on_stream_signal(signal, &mut sink).await;
                    Ok(())
                }
                _ = heartbeat.tick() => self.on_heartbeat(&mut sink).await,
                () = &mut json_timer, if matches!(sink, MessageSink::Pending { accepts_events: true, .. }) => {
                    self.upgrade_to_stream(&mut sink).await;
                    Ok(())
                }
                Some((index, message)) = next => {
                    self.on_message(index, message, &mut sink).await;
                    Ok(())
                }
            };
            if let Err(reason) = result {
                self.fail_pending_requests(reason, &mut sink).await;
            }
            // Without backpressure from a client, a handler that is always ready would starve other
            // tasks.
            tokio::task::coop::consume_budget().await;
        }
        if let MessageSink::Pending { reply, responses, is_batch, .. } = sink {
            let _ = reply.send(self.build_json_reply(responses, is_batch));
        }
    }

    /// Starts the event stream: `replay`, then a priming event with the id from which the client
    /// can resume.
    pub async fn open_stream(&mut self, mut replay: Vec<Bytes>) -> (Reply, MessageSink) {
        self.subscribe_to_stream_signals().await;
        let number = self.next_sequence_number();
        if !self.is_listener() {
            self.append_entry(number, Bytes::new()).await;
        }
        replay.push(self.handle.build_priming_event(&self.stream, number));
        let (connection, mut events) = mpsc::channel(EVENT_QUEUE_CAPACITY);
        let events = stream::poll_fn(move |cx| events.poll_recv(cx)).map(|(event, _permit)| event);
        let events = stream::iter(replay).chain(events);
        (
            reply::from_events(events, self.handle.endpoint.keep_alive),
            MessageSink::Connection(connection),
        )
    }

    async fn on_message(&mut self, index: usize, message: Option<Message>, sink: &mut MessageSink) {
        match message {
            None => {
                let was_pending = self.pending_requests.remove(&index).is_some();
                if was_pending && self.pending_requests.is_empty() {
                    self.send(None, sink).await;
                }
            }
            Some(Message::Response(mut response)) => {
                // Remove it now, so that a cancellation between the response and the end of its
                // stream has no effect.
                self.pending_requests.remove(&index);
                if let Err(error) = self.handle.save().await {
                    response.outcome = Err(RpcError::internal(error.to_string()));
                }
                self.send(Some(response.into()), sink).await;
            }
            Some(Message::Notification(notification)) if notification.closes_stream() => {
                if self.handle.supports_priming() {
                    self.upgrade_to_stream(sink).await;
                    if let MessageSink::Connection(_) = sink {
                        *sink = MessageSink::EventLog { is_resumed: false };
                    }
                }
            }
            Some(Message::Notification(mut notification)) => {
                if let Some(id) = notification.cancelled_request_id() {
                    notification = Notification::cancelled(self.qualify_request_id(&id));
                }
                self.upgrade_to_stream(sink).await;
                self.send(Some(notification.into()), sink).await;
            }
            Some(Message::Request(mut request)) => {
                self.upgrade_to_stream(sink).await;
                if matches!(sink, MessageSink::Pending { .. } | MessageSink::Discard) {
                    let error = RpcError::internal(
                        "Cannot send a request to the client: it has no open event stream",
                    );
                    return self.deliver_response(Response::new(request.id, Err(error)));
                }
                self.subscribe_to_stream_signals().await;
                request.id = self.qualify_request_id(&request.id);
                self.send(Some(request.into()), sink).await;
            }
        }
    }

    /// Sends `message`. With `None`, only logs a heartbeat or end-of-stream entry.
    async fn send(&mut self, message: Option<Message>, sink: &mut MessageSink) {
        match sink {
            MessageSink::Pending { responses, .. } => {
                responses.extend(message.filter(|message| matches!(message, Message::Response(_))));
            }
            MessageSink::Discard => {}
            MessageSink::LegacySse => {
                let Some(message) = message else { return };
                self.publish(Topic::LegacySse, reply::encode_event(None, &message)).await;
                // The bus has no backpressure, so yield to the subscriber.
                tokio::task::yield_now().await;
            }
            MessageSink::Connection(_) | MessageSink::EventLog { .. } => {
                let (entry, is_logged) = self.log_message(message).await;
                if let MessageSink::Connection(connection) = sink {
                    if entry.event.is_empty() {
                        return;
                    }
                    let mut permit =
                        self.handle.endpoint.load.bytes.empty_permit(self.handle.owner);
                    permit.force_resize(entry.event.len());
                    // Capacity was available when the message was polled, so a failure means a
                    // disconnect.
                    if connection.try_send((entry.event.clone(), permit)).is_ok() {
                        return;
                    }
                    *sink = MessageSink::EventLog { is_resumed: false };
                }
                let needs_retry = !is_logged && !entry.event.is_empty() && !self.is_listener();
                if needs_retry {
                    self.retry_append(&entry).await;
                }
                if needs_retry || matches!(sink, MessageSink::EventLog { is_resumed: true }) {
                    self.publish(Topic::ResumedStreams(&self.stream), Bytes::new()).await;
                }
            }
        }
    }

    /// Appends `entry` once the store has recovered. With no connection, the log is the only way in
    /// which the client can receive it.
    async fn retry_append(&mut self, entry: &Entry) {
        let (handle, stream) = (&self.handle, &self.stream);
        let retry = async {
            while handle.append(stream, entry).await.is_err() {
                sleep(APPEND_RETRY_INTERVAL).await;
            }
        };
        let deadline = self.last_connected_at + CALL_DISCONNECT_TIMEOUT;
        tokio::select! {
            _ = timeout_at(deadline, retry) => {}
            () = handle.endpoint.lifecycle.wait_for_stop() => {}
        }
    }

    /// Responds to the POST with an event stream, if it has no response yet and the client accepts
    /// one.
    async fn upgrade_to_stream(&mut self, sink: &mut MessageSink) {
        if !matches!(sink, MessageSink::Pending { accepts_events: true, .. }) {
            return;
        }
        if let MessageSink::Pending { reply, responses, .. } =
            std::mem::replace(sink, MessageSink::Discard)
            && !reply.is_closed()
        {
            let mut buffered_events = Vec::new();
            for response in responses {
                buffered_events.push(self.log_message(Some(response)).await.0.event);
            }
            let (stream, connection) = self.open_stream(buffered_events).await;
            if reply.send(stream).is_ok() {
                *sink = connection;
            }
        }
    }

    async fn on_session_signal(&mut self, signal: Bytes) -> Result<(), &'static str> {
        if signal == pubsub::ENDED {
            self.handle.endpoint.record_session_end(&self.handle.session);
            Err(SESSION_ENDED)
        } else if !self.is_listener() || signal == self.stream {
            Ok(())
        } else if signal == pubsub::CHANGED {
            self.refresh().await
        } else {
            Err("A newer GET stream has replaced this one")
        }
    }

    async fn on_stream_signal(&mut self, signal: Bytes, sink: &mut MessageSink) {
        if signal.is_empty() {
            // The original connection may still appear open. Close it, so that no message is sent
            // on two connections.
            *sink = MessageSink::EventLog { is_resumed: true };
            self.last_connected_at = Instant::now();
            self.publish(Topic::ResumedStreams(&self.stream), Bytes::new()).await;
        } else if let Ok(Frame::One(Message::Response(response))) = Frame::parse(signal) {
            self.deliver_response(response);
        }
    }

    async fn on_heartbeat(&mut self, sink: &mut MessageSink) -> Result<(), &'static str> {
        let is_connected = match sink {
            MessageSink::Pending { reply, .. } => !reply.is_closed(),
            MessageSink::Connection(connection) => !connection.is_closed(),
            MessageSink::LegacySse => true,
            MessageSink::EventLog { .. } | MessageSink::Discard => false,
        };
        if is_connected {
            self.last_connected_at = Instant::now();
        }
        let disconnect_timeout =
            if self.is_listener() { LISTENER_DISCONNECT_TIMEOUT } else { CALL_DISCONNECT_TIMEOUT };
        if self.last_connected_at.elapsed() > disconnect_timeout {
            return Err("The client did not resume the stream before the disconnect timeout");
        }
        if !self.is_listener() {
            self.send(None, sink).await;
        } else if !is_connected {
            return Ok(());
        }
        self.refresh().await
    }

    /// Reloads the session. A store error is ignored, because the call may complete without the
    /// store.
    async fn refresh(&mut self) -> Result<(), &'static str> {
        if self.handle.refresh().await.unwrap_or(true) { Ok(()) } else { Err(SESSION_ENDED) }
    }

    /// Cancels all pending requests, and sends an error response with `reason` for each.
    async fn fail_pending_requests(&mut self, reason: &str, sink: &mut MessageSink) {
        self.message_streams.clear();
        while let Some((_, id)) = self.pending_requests.pop_first() {
            let error = id.map(|id| Response::new(id, Err(RpcError::internal(reason))));
            if let Some(error) = error {
                self.send(Some(error.into()), sink).await;
            }
        }
    }

    fn build_json_reply(&self, mut responses: Vec<Message>, is_batch: bool) -> Reply {
        if is_batch && !responses.is_empty() {
            let mut body = Vec::new();
            Frame::Batch(responses.into_iter().map(Ok).collect()).write_to(&mut body);
            return reply::from_json(body.into());
        }
        match responses.pop() {
            Some(Message::Response(response)) => self.handle.endpoint.build_reply(response),
            // A cancelled request has no response, which only an empty event stream can represent.
            _ => reply::from_events(stream::empty(), self.handle.endpoint.keep_alive),
        }
    }

    /// Assigns `message` a sequence number and appends it to the event log. Returns the entry,
    /// and whether it was stored.
    async fn log_message(&mut self, message: Option<Message>) -> (Entry, bool) {
        let number = self.next_sequence_number();
        let id = event_log::qualify_id(&self.stream, number);
        let event =
            message.map(|message| reply::encode_event(Some(&id), &message)).unwrap_or_default();
        self.append_entry(number, event).await
    }

    async fn append_entry(&mut self, number: u64, event: Bytes) -> (Entry, bool) {
        let pending_requests = self
            .pending_requests
            .values()
            .flatten()
            .take(MAX_LOGGED_REQUEST_IDS)
            .cloned()
            .collect();
        let entry = Entry::new(number, pending_requests, event);
        let result = self.handle.append(&self.stream, &entry).await;
        if let Err(error) = &result {
            tracing::warn!("cannot append event {number} to the event log: {error}");
        }
        (entry, result.is_ok())
    }

    async fn subscribe_to_stream_signals(&mut self) {
        if self.stream_signals.is_none() {
            let topic = Topic::Driver(&self.stream);
            let signals = self.handle.watch_eagerly(topic).await;
            self.stream_signals = Some(signals.unwrap_or_else(|_| self.handle.watch(topic)));
        }
    }

    fn publish<'a>(
        &'a self,
        topic: Topic<'a>,
        message: Bytes,
    ) -> impl Future<Output = ()> + use<'a> {
        self.handle.publish(topic, message).map(|result| {
            result.unwrap_or_else(|error| {
                tracing::warn!("cannot publish a message for a client: {error}")
            })
        })
    }

    fn deliver_response(&self, response: Response) {
        self.handle.endpoint.handler.receive(response.into(), self.caller.clone());
    }

    /// Prefixes `id` with the stream id. Handlers on two replicas may choose the same id, and the
    /// client's response must be routed to this task.
    fn qualify_request_id(&self, id: &RequestId) -> RequestId {
        event_log::qualify_id(&self.stream, id).into()
    }

    fn next_sequence_number(&mut self) -> u64 {
        self.sequence_number += 1;
        self.sequence_number
    }

    fn is_listener(&self) -> bool {
        self.stream.starts_with(event_log::LISTENER_PREFIX)
    }
}
