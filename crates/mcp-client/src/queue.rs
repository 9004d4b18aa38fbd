//! Single-consumer queues. Producers never block, and an empty queue does not allocate.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use mcp_core::__private::lock;
use mcp_core::Message;

pub(crate) struct MessageQueue<T> {
    /// The queued items, and whether the queue is open.
    state: Mutex<(VecDeque<T>, bool)>,
    waker: AtomicWaker,
}

impl<T> MessageQueue<T> {
    pub fn new() -> Self {
        Self { state: Mutex::new((VecDeque::new(), true)), waker: AtomicWaker::new() }
    }

    /// Calls `enqueue` with the queue and wakes the consumer. `enqueue` enforces the capacity
    /// limit.
    pub fn push_with(&self, enqueue: impl FnOnce(&mut VecDeque<T>)) {
        enqueue(&mut lock(&self.state).0);
        self.waker.wake();
    }

    pub fn close(&self) {
        lock(&self.state).1 = false;
        self.waker.wake();
    }

    pub fn poll_next(&self, cx: &Context<'_>) -> Poll<Option<T>> {
        let (items, is_open) = &mut *lock(&self.state);
        if items.is_empty() && *is_open {
            self.waker.register(cx.waker());
            return Poll::Pending;
        }
        Poll::Ready(items.pop_front())
    }
}

/// Notifications are dropped once this many messages are queued. Requests are limited by
/// `PendingServerRequests`.
const MAX_QUEUED_MESSAGES: usize = 4096;

/// The undecoded messages of a call made with `Call::exchange`.
pub(crate) struct RawMessageQueue(MessageQueue<Message>);

impl RawMessageQueue {
    pub fn new() -> Self {
        Self(MessageQueue::new())
    }

    pub fn close(&self) {
        self.0.close();
    }

    pub fn poll_next(&self, cx: &Context<'_>) -> Poll<Option<Message>> {
        self.0.poll_next(cx)
    }

    pub fn push(&self, message: Message) {
        self.0.push_with(|queued| {
            if queued.len() < MAX_QUEUED_MESSAGES || matches!(message, Message::Request(_)) {
                queued.push_back(message);
            }
        });
    }
}
