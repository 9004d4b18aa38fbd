//! The table of pending requests, shared by a multiplexer and its driver.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use foldhash::{HashMap, HashSet};
use slab::Slab;

use super::message_queue::{MessageQueue, is_droppable};
use crate::names::{meta, method};
use crate::{
    Message, Notification, Outcome, RequestId, Response, TransportError, TransportErrorKind,
};

/// Maximum number of cancelled requests whose late response is reported.
const MAX_CANCELLED_IDS: usize = 4096;

type Item = Result<Message, TransportError>;

/// The sequence number of an outgoing message, used to track whether it has been written.
pub(super) type SequenceNumber = u64;

#[derive(Default)]
pub(super) struct PendingRequests {
    entries: Slab<RequestEntry>,
    keys_by_id: HashMap<RequestId, usize>,
    /// The requests that were sent and then cancelled, and have received no response.
    cancelled_ids: HashSet<RequestId>,
    /// Messages that the writer has not dequeued yet, ordered by sequence number.
    outgoing: VecDeque<(SequenceNumber, Message)>,
    last_enqueued: SequenceNumber,
    /// The last message that may have been sent, and the last that was definitely sent.
    last_dequeued: SequenceNumber,
    last_flushed: SequenceNumber,
    /// The last one-way message, and the newest request that received a response.
    last_one_way: SequenceNumber,
    last_responded: SequenceNumber,
    unsolicited: MessageQueue,
    dropped_count: usize,
    writer_waker: Option<Waker>,
    unsolicited_waker: Option<Waker>,
    flush_wakers: Slab<Waker>,
    pub is_modern: bool,
    /// The error for new requests, once the multiplexer is closed.
    pub close_error: Option<TransportError>,
    /// Whether the driver has stopped.
    is_driver_stopped: bool,
}

struct RequestEntry {
    id: RequestId,
    sequence: SequenceNumber,
    cancellable: bool,
    notifications: MessageQueue,
    final_item: Option<Item>,
    waker: Option<Waker>,
}

impl RequestEntry {
    fn finish(&mut self, final_item: Item) {
        self.final_item = Some(final_item);
        wake(&mut self.waker);
    }
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

fn register_waker(waker: &mut Option<Waker>, cx: &Context<'_>) {
    if !waker.as_ref().is_some_and(|registered| registered.will_wake(cx.waker())) {
        *waker = Some(cx.waker().clone());
    }
}

/// Caller-side operations.
impl PendingRequests {
    pub(super) fn insert_request(
        &mut self,
        request: crate::Request,
    ) -> Result<usize, TransportError> {
        self.check_open()?;
        let std::collections::hash_map::Entry::Vacant(entry) =
            self.keys_by_id.entry(request.id.clone())
        else {
            return Err(TransportError::not_run(
                TransportErrorKind::Config,
                format!("request id {} is already in use by a pending request", request.id),
            ));
        };
        let (id, sequence, cancellable) =
            (request.id.clone(), self.last_enqueued + 1, request.is_cancellable());
        let request_entry = RequestEntry {
            id,
            sequence,
            cancellable,
            notifications: MessageQueue::default(),
            final_item: None,
            waker: None,
        };
        let key = *entry.insert(self.entries.insert(request_entry));
        self.enqueue(request.into());
        Ok(key)
    }

    /// Polls the next item of the request `key`. The flag is `true` for the final item, after which
    /// the entry is removed.
    pub(super) fn poll_request(&mut self, key: usize, cx: &Context<'_>) -> Poll<(Item, bool)> {
        let request_entry = &mut self.entries[key];
        if let Some(item) = request_entry.notifications.pop() {
            return Poll::Ready((item, false));
        }
        let Some(final_item) = request_entry.final_item.take() else {
            register_waker(&mut request_entry.waker, cx);
            return Poll::Pending;
        };
        self.entries.remove(key);
        Poll::Ready((final_item, true))
    }

    pub(super) fn cancel_request(&mut self, key: usize) {
        let request_entry = self.entries.remove(key);
        if request_entry.final_item.is_none() {
            self.keys_by_id.remove(&request_entry.id);
            if !self.remove_queued(request_entry.sequence) && request_entry.cancellable {
                if self.cancelled_ids.len() == MAX_CANCELLED_IDS {
                    self.cancelled_ids.clear();
                }
                self.cancelled_ids.insert(request_entry.id.clone());
                let _ = self.enqueue_one_way(Notification::cancelled(request_entry.id).into());
            }
        }
    }

    pub(super) fn enqueue_one_way(
        &mut self,
        message: Message,
    ) -> Result<SequenceNumber, TransportError> {
        self.check_open()?;
        self.last_one_way = self.enqueue(message);
        Ok(self.last_one_way)
    }

    /// Waits until the message `sequence` has been flushed. `waker_key` is the caller's key in
    /// `flush_wakers`.
    pub(super) fn poll_flushed(
        &mut self,
        sequence: SequenceNumber,
        waker_key: &mut Option<usize>,
        cx: &Context<'_>,
    ) -> Poll<Result<(), TransportError>> {
        self.remove_flush_waker(waker_key);
        match &self.close_error {
            _ if sequence <= self.last_flushed => Poll::Ready(Ok(())),
            Some(cause) if self.is_driver_stopped => Poll::Ready(Err(cause.clone())),
            _ => {
                *waker_key = Some(self.flush_wakers.insert(cx.waker().clone()));
                Poll::Pending
            }
        }
    }

    pub(super) fn remove_flush_waker(&mut self, waker_key: &mut Option<usize>) {
        if let Some(key) = waker_key.take() {
            self.flush_wakers.remove(key);
        }
    }

    pub(super) fn poll_unsolicited(&mut self, cx: &Context<'_>) -> Poll<Option<Item>> {
        if let Some(item) = self.unsolicited.pop() {
            Poll::Ready(Some(item))
        } else if self.dropped_count > 0 {
            let message = format!(
                "{} messages were dropped because the receive queue was full",
                std::mem::take(&mut self.dropped_count)
            );
            Poll::Ready(Some(Err(TransportError::outcome_unknown(
                TransportErrorKind::Lagged,
                message,
            ))))
        } else if self.is_driver_stopped {
            Poll::Ready(None)
        } else {
            register_waker(&mut self.unsolicited_waker, cx);
            Poll::Pending
        }
    }

    /// Fails all pending requests and rejects new ones. Queued one-way messages, such as
    /// cancellations, are still sent.
    pub(super) fn close(&mut self, cause: TransportError) {
        let cause = self.close_error.get_or_insert(cause);
        for (_, key) in self.keys_by_id.drain() {
            let request_entry = &mut self.entries[key];
            let outcome = if request_entry.sequence > self.last_dequeued {
                Outcome::NotRun
            } else {
                Outcome::Unknown
            };
            request_entry.finish(Err(cause.clone().with_outcome(outcome)));
        }
        self.outgoing.retain(|(_, message)| !matches!(message, Message::Request(_)));
        wake(&mut self.writer_waker);
    }

    fn check_open(&self) -> Result<(), TransportError> {
        self.close_error
            .as_ref()
            .map_or(Ok(()), |cause| Err(cause.clone().with_outcome(Outcome::NotRun)))
    }

    fn enqueue(&mut self, message: Message) -> SequenceNumber {
        self.last_enqueued += 1;
        self.outgoing.push_back((self.last_enqueued, message));
        wake(&mut self.writer_waker);
        self.last_enqueued
    }

    /// Removes the message `sequence` from the outgoing queue. Returns whether it was still queued.
    fn remove_queued(&mut self, sequence: SequenceNumber) -> bool {
        self.outgoing
            .binary_search_by_key(&sequence, |(queued, _)| *queued)
            .is_ok_and(|index| self.outgoing.remove(index).is_some())
    }
}

/// Driver-side operations.
impl PendingRequests {
    /// Polls the next message to write. Returns `None` once the multiplexer is closed and the queue
    /// is empty.
    pub(super) fn poll_outgoing(&mut self, cx: &Context<'_>) -> Poll<Option<Message>> {
        if let Some((sequence, message)) = self.outgoing.pop_front() {
            self.last_dequeued = sequence;
            Poll::Ready(Some(message))
        } else if self.close_error.is_some() {
            Poll::Ready(None)
        } else {
            register_waker(&mut self.writer_waker, cx);
            Poll::Pending
        }
    }

    pub(super) fn mark_flushed(&mut self) {
        self.last_flushed = self.last_dequeued;
        self.flush_wakers.iter().for_each(|(_, waker)| waker.wake_by_ref());
    }

    /// Records that nothing has been sent since the last flush.
    pub(super) fn mark_unsent(&mut self) {
        self.last_dequeued = self.last_flushed;
    }

    pub(super) fn shut_down(&mut self, cause: TransportError) {
        self.close(cause);
        self.is_driver_stopped = true;
        self.outgoing.clear();
        self.flush_wakers.iter().for_each(|(_, waker)| waker.wake_by_ref());
        wake(&mut self.unsolicited_waker);
    }

    pub(super) fn deliver_response(&mut self, response: Response, frame_size: usize) {
        let key = match &response.id {
            Some(id) => self.remove_id(id),
            None => self.sole_pending_request().and_then(|id| self.remove_id(&id)),
        };
        match key {
            Some(key) => {
                let request_entry = &mut self.entries[key];
                self.last_responded = self.last_responded.max(request_entry.sequence);
                request_entry.finish(Ok(response.into()));
            }
            None if response.id.as_ref().is_some_and(|id| self.cancelled_ids.remove(id)) => {
                let empty = Response { id: response.id, outcome: Ok(crate::Payload::default()) };
                self.deliver_unsolicited(Ok(empty.into()), 0);
            }
            None if response.id.is_some() => {
                tracing::debug!(id = ?response.id, "ignored a response that matches no pending request")
            }
            None => self.deliver_unsolicited(Ok(response.into()), frame_size),
        }
    }

    /// Returns the request that an error without an id must refer to: the only pending request,
    /// provided that no one-way message could have caused the error. Some servers respond to
    /// notifications with such errors.
    fn sole_pending_request(&self) -> Option<RequestId> {
        let is_unambiguous = self.keys_by_id.len() == 1 && self.last_responded >= self.last_one_way;
        self.keys_by_id.keys().next().filter(|_| is_unambiguous).cloned()
    }

    /// Delivers `notification` to the request `request_id`, as returned by [`get_related_request_id`].
    pub(super) fn deliver_notification(
        &mut self,
        request_id: Option<RequestId>,
        notification: Notification,
        frame_size: usize,
    ) {
        if self.is_modern
            && let Some(id) = notification.cancelled_request_id()
        {
            let error = TransportError::outcome_unknown(
                TransportErrorKind::Closed,
                "the server ended the subscription",
            );
            return self.fail_request(&id, error);
        }
        let item = Ok(notification.into());
        let find_key = |id: &RequestId| {
            self.keys_by_id.get(id).or_else(|| self.keys_by_id.get(&id.coerced()?)).copied()
        };
        let Some(key) = request_id.as_ref().and_then(find_key) else {
            return self.deliver_unsolicited(item, frame_size);
        };
        let (request_entry, can_drop) = (&mut self.entries[key], is_droppable(&item));
        if request_entry.notifications.push(item, frame_size) || can_drop {
            wake(&mut request_entry.waker);
        } else {
            let id = request_entry.id.clone();
            self.fail_request(
                &id,
                TransportError::outcome_unknown(
                    TransportErrorKind::Lagged,
                    format!("the notification queue of request {id} is full"),
                ),
            );
            let _ = self.enqueue_one_way(Notification::cancelled(id).into());
        }
    }

    pub(super) fn deliver_unsolicited(&mut self, item: Item, frame_size: usize) {
        self.dropped_count += usize::from(!self.unsolicited.push(item, frame_size));
        wake(&mut self.unsolicited_waker);
    }

    pub(super) fn fail_request(&mut self, id: &RequestId, error: TransportError) {
        if let Some(key) = self.remove_id(id) {
            self.entries[key].finish(Err(error));
        }
    }

    fn remove_id(&mut self, id: &RequestId) -> Option<usize> {
        self.keys_by_id.remove(id).or_else(|| self.keys_by_id.remove(&id.coerced()?))
    }
}

/// Returns the id of the request that `notification` belongs to. Log notifications have none.
pub(super) fn get_related_request_id(notification: &Notification) -> Option<RequestId> {
    match &*notification.method {
        method::PROGRESS => notification.params.get(meta::PROGRESS_TOKEN),
        _ => notification.subscription_id(),
    }
}
