//! The server side of a pipe.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use foldhash::HashMap;
use futures_core::Stream;
use futures_util::{Sink, StreamExt};
use slab::Slab;

use super::POLL_BUDGET;
use super::stream_set::StreamSet;
use crate::__private::ResponseStream;
use crate::names::method;
use crate::{
    Caller, Exchange, Frame, Handler, Message, OneWayMessage, ParseError, Request, RequestId,
    Response, RpcError, Session, TransportError, TransportErrorKind,
};

/// Serves `handler` to the single client of a duplex channel.
///
/// Requests run concurrently inside this future. Invalid input receives an error response, and
/// reading continues. Backpressure on `outgoing` pauses reading and the requests.
///
/// When `incoming` ends, pending requests can run until `grace_period` completes. It is polled only
/// while `outgoing` applies no backpressure, so a slow reader loses no response. Requests that are
/// still pending then receive an error response, and this function fails.
pub async fn serve(
    handler: impl Handler,
    caller: Caller,
    incoming: impl Stream<Item = Result<Bytes, TransportError>>,
    outgoing: impl Sink<Frame, Error = TransportError>,
    grace_period: impl Future<Output = ()>,
) -> Result<(), TransportError> {
    let mut connection = Connection::new(handler, caller);
    let (mut incoming, mut outgoing, mut grace_period) =
        (pin!(incoming), pin!(outgoing), pin!(grace_period));
    let mut cancelled_count = 0;
    poll_fn(|cx| {
        loop {
            match ready!(connection.poll(incoming.as_mut(), outgoing.as_mut(), cx))? {
                Status::Finished => return Poll::Ready(Ok::<_, TransportError>(())),
                Status::RequestsPending => {
                    ready!(grace_period.as_mut().poll(cx));
                    cancelled_count = connection.fail_pending_requests();
                }
            }
        }
    })
    .await?;
    if cancelled_count == 0 {
        return Ok(());
    }
    Err(TransportError::outcome_unknown(
        TransportErrorKind::Malformed,
        format!(
            "cancelled {cancelled_count} pending request(s) because the input ended; keep the input \
             open until all responses have arrived"
        ),
    ))
}

/// The state of a connection whose input has ended.
enum Status {
    /// All responses have been flushed.
    Finished,
    /// Requests are pending, and the output is not the cause. The task's waker is registered.
    RequestsPending,
}

struct Connection<H: Handler> {
    handler: H,
    caller: Caller,
    session: Session,
    sources: StreamSet<MessageSource>,
    /// Requests that did not finish when they were first polled.
    pending: HashMap<RequestId, PendingRequest>,
    batches: Slab<Batch>,
    outgoing_queue: VecDeque<Frame>,
    input_ended: bool,
}

/// A source of outgoing messages.
enum MessageSource {
    Request(ResponseStream),
    Unsolicited(Exchange),
}

enum SourceItem {
    /// The final message of a request.
    Response(Response),
    Message(Message),
    Error(TransportError),
}

impl Stream for MessageSource {
    type Item = SourceItem;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<SourceItem>> {
        Poll::Ready(match self.get_mut() {
            Self::Request(stream) => {
                ready!(stream.poll_next_unpin(cx)).map(|message| match message {
                    Message::Response(response) => SourceItem::Response(response),
                    message => SourceItem::Message(message),
                })
            }
            Self::Unsolicited(messages) => ready!(messages.poll_next_unpin(cx))
                .map(|message| message.map_or_else(SourceItem::Error, SourceItem::Message)),
        })
    }
}

struct PendingRequest {
    /// The key of the request's stream in `sources`.
    key: usize,
    batch: Option<usize>,
    is_subscription: bool,
}

/// The responses to one batch, which are sent in a single frame.
struct Batch {
    responses: Vec<Result<Message, ParseError>>,
    pending_count: usize,
}

impl<H: Handler> Connection<H> {
    fn new(handler: H, mut caller: Caller) -> Self {
        let session = caller.session.get_or_insert_with(Session::local).clone();
        let mut sources = StreamSet::new();
        let unsolicited =
            sources.insert(MessageSource::Unsolicited(handler.unsolicited(caller.clone())));
        sources.schedule(unsolicited);
        Self {
            handler,
            caller,
            session,
            sources,
            pending: HashMap::default(),
            batches: Slab::new(),
            outgoing_queue: VecDeque::new(),
            input_ended: false,
        }
    }

    fn poll(
        &mut self,
        mut incoming: Pin<&mut impl Stream<Item = Result<Bytes, TransportError>>>,
        mut outgoing: Pin<&mut impl Sink<Frame, Error = TransportError>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Status, TransportError>> {
        let (mut input_ready, pending_count) = (true, self.pending.len());
        for _ in 0..POLL_BUDGET {
            while !self.outgoing_queue.is_empty() {
                ready!(outgoing.as_mut().poll_ready(cx))?;
                self.outgoing_queue
                    .pop_front()
                    .map_or(Ok(()), |frame| outgoing.as_mut().start_send(frame))?;
            }
            // Alternate between input and handlers, so that a handler that yields continuously
            // cannot starve its own cancellation.
            input_ready = input_ready && self.poll_input(incoming.as_mut(), cx)?.is_ready();
            let handler_ready = self.poll_handlers(cx).is_ready();
            if !input_ready && !handler_ready {
                ready!(outgoing.as_mut().poll_flush(cx))?;
                return match (self.input_ended, self.pending.is_empty()) {
                    (false, _) => Poll::Pending,
                    (true, true) => Poll::Ready(Ok(Status::Finished)),
                    (true, false) => Poll::Ready(Ok(Status::RequestsPending)),
                };
            }
        }
        let _ = outgoing.poll_flush(cx)?;
        cx.waker().wake_by_ref();
        // A request that sends notifications continuously must not extend the grace period.
        if self.input_ended && pending_count > 0 && self.pending.len() == pending_count {
            return Poll::Ready(Ok(Status::RequestsPending));
        }
        Poll::Pending
    }

    /// Cancels all pending requests with an error response, and returns their number.
    fn fail_pending_requests(&mut self) -> usize {
        let pending_requests = std::mem::take(&mut self.pending);
        let count = pending_requests.len();
        self.sources.clear();
        for (id, pending) in pending_requests {
            let error = RpcError::internal(
                "The request was cancelled because the server's input ended; its outcome is unknown",
            );
            self.complete_request(Some(Response::new(id, Err(error))), pending.batch);
        }
        count
    }

    fn poll_input(
        &mut self,
        incoming: Pin<&mut impl Stream<Item = Result<Bytes, TransportError>>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), TransportError>> {
        if self.input_ended {
            return Poll::Pending;
        }
        match ready!(incoming.poll_next(cx)).map(|line| line.map(Frame::parse)) {
            Some(Ok(Ok(Frame::One(message)))) => self.handle_message(message, None),
            Some(Ok(Ok(Frame::Batch(entries)))) => self.handle_batch(entries),
            Some(Ok(Err(error))) => self.complete_request(Some(error.to_response()), None),
            Some(Err(error)) if error.kind() == TransportErrorKind::TooLarge => {
                self.complete_request(
                    Some(Response {
                        id: None,
                        outcome: Err(RpcError::invalid_request(error.to_string())),
                    }),
                    None,
                );
            }
            Some(Err(error)) => return Poll::Ready(Err(error)),
            None => self.handle_end_of_input(),
        }
        Poll::Ready(Ok(()))
    }

    fn poll_handlers(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let key = ready!(self.sources.poll_ready_key(cx));
        if let Some(response) = self.poll_source(key) {
            let pending = response.id.as_ref().and_then(|id| self.pending.remove(id));
            self.complete_request(Some(response), pending.and_then(|pending| pending.batch));
        }
        Poll::Ready(())
    }

    /// Polls the source `key`, and returns its response if it has completed with one.
    #[inline]
    fn poll_source(&mut self, key: usize) -> Option<Response> {
        let Poll::Ready(output) = self.sources.poll(key) else { return None };
        let response = match output {
            Some(SourceItem::Message(message)) => {
                self.outgoing_queue.push_back(message.into());
                self.sources.schedule(key);
                return None;
            }
            Some(SourceItem::Error(error)) => {
                tracing::warn!(%error, "dropped a message for the client");
                self.sources.schedule(key);
                return None;
            }
            Some(SourceItem::Response(response)) => Some(response),
            None => None,
        };
        self.sources.remove(key);
        response
    }

    fn handle_message(&mut self, message: Message, batch: Option<usize>) {
        match message {
            Message::Request(request) => self.start_request(request, batch),
            Message::Notification(notification) => match notification.cancelled_request_id() {
                Some(id) => self.cancel_request(&id),
                None => self
                    .handler
                    .receive(OneWayMessage::Notification(notification), self.caller.clone()),
            },
            Message::Response(response) => {
                self.handler.receive(OneWayMessage::Response(response), self.caller.clone())
            }
        }
    }

    fn handle_batch(&mut self, entries: Vec<Result<Message, ParseError>>) {
        let pending_count = entries
            .iter()
            .filter(|entry| matches!(entry, Ok(Message::Request(_)) | Err(_)))
            .count();
        let batch = (pending_count > 0)
            .then(|| self.batches.insert(Batch { responses: Vec::new(), pending_count }));
        for entry in entries {
            match entry {
                Ok(message) => self.handle_message(message, batch),
                Err(error) => self.complete_request(Some(error.to_response()), batch),
            }
        }
    }

    fn start_request(&mut self, request: Request, batch: Option<usize>) {
        let (id, is_subscription) = (request.id.clone(), request.method == method::LISTEN);
        if !self.pending.is_empty() && self.pending.contains_key(&id) {
            let error = RpcError::invalid_request(format!(
                "Request id {id} is already in use by a pending request"
            ));
            return self.complete_request(Some(Response::new(id, Err(error))), batch);
        }
        let stream =
            self.handler.call(request, self.caller.clone()).into_response_stream(id.clone());
        let key = self.sources.insert(MessageSource::Request(stream));
        match self.poll_source(key) {
            Some(response) => self.complete_request(Some(response), batch),
            None => drop(self.pending.insert(id, PendingRequest { key, batch, is_subscription })),
        }
    }

    fn cancel_request(&mut self, id: &RequestId) {
        if let Some(pending) = self.pending.remove(id) {
            self.sources.remove(pending.key);
            self.complete_request(None, pending.batch);
        }
    }

    /// Completes one request. `response` is `None` if the request was cancelled.
    fn complete_request(&mut self, response: Option<Response>, batch: Option<usize>) {
        let response = response.map(Message::from);
        let Some(key) = batch else { return self.outgoing_queue.extend(response.map(Frame::One)) };
        let batch = &mut self.batches[key];
        batch.responses.extend(response.map(Ok));
        batch.pending_count -= 1;
        if batch.pending_count == 0 {
            let responses = self.batches.remove(key).responses;
            self.outgoing_queue.extend((!responses.is_empty()).then_some(Frame::Batch(responses)));
        }
    }

    /// Handles the end of input. Subscriptions never complete, so they are cancelled instead of
    /// awaited.
    fn handle_end_of_input(&mut self) {
        self.input_ended = true;
        let subscriptions = self.pending.iter().filter(|(_, pending)| pending.is_subscription);
        for id in subscriptions.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.cancel_request(&id);
        }
    }
}

impl<H: Handler> Drop for Connection<H> {
    fn drop(&mut self) {
        self.sources.clear();
        self.handler.on_session_end(&self.session);
    }
}
