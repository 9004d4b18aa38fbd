//! A keyed set of streams that are polled concurrently in one task.
//!
//! `SelectAll` cannot poll a stream on insertion or remove one, and it allocates for every item. In
//! a gateway, where every call suspends, that overhead would be an eighth of the run time.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use futures_core::Stream;
use futures_util::StreamExt;
use futures_util::task::AtomicWaker;
use slab::Slab;

use crate::__private::lock;

/// A stream is polled only after it is woken or has yielded an item, and remains in the set until
/// it is removed.
pub(super) struct StreamSet<S> {
    streams: Slab<S>,
    /// One waker per key, reused by the key's next stream. A stale wakeup causes one spurious poll.
    wakers: Vec<(Arc<StreamWaker>, Waker)>,
    ready_queue: Arc<ReadyQueue>,
    ready_keys: VecDeque<usize>,
}

#[derive(Default)]
struct ReadyQueue {
    keys: Mutex<VecDeque<usize>>,
    task_waker: AtomicWaker,
}

struct StreamWaker {
    key: usize,
    /// Whether the key is in the ready queue, to prevent duplicates.
    is_queued: AtomicBool,
    ready_queue: Arc<ReadyQueue>,
}

impl Wake for StreamWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.is_queued.swap(true, Ordering::AcqRel) {
            return;
        }
        let mut keys = lock(&self.ready_queue.keys);
        keys.push_back(self.key);
        // Only the first queued key needs to wake the task.
        if keys.len() == 1 {
            drop(keys);
            self.ready_queue.task_waker.wake();
        }
    }
}

impl<S: Stream + Unpin> StreamSet<S> {
    pub fn new() -> Self {
        Self {
            streams: Slab::new(),
            wakers: Vec::new(),
            ready_queue: Arc::default(),
            ready_keys: VecDeque::new(),
        }
    }

    /// Adds `stream` and returns its key. It must then be [polled](Self::poll) or
    /// [scheduled](Self::schedule).
    pub fn insert(&mut self, stream: S) -> usize {
        let key = self.streams.insert(stream);
        if key == self.wakers.len() {
            let waker = Arc::new(StreamWaker {
                key,
                is_queued: false.into(),
                ready_queue: self.ready_queue.clone(),
            });
            self.wakers.push((waker.clone(), waker.into()));
        }
        key
    }

    pub fn remove(&mut self, key: usize) {
        self.streams.try_remove(key);
    }

    pub fn clear(&mut self) {
        self.streams = Slab::new();
    }

    /// Polls the stream `key`. After it yields an item, [`schedule`](Self::schedule) it to get the
    /// next one.
    pub fn poll(&mut self, key: usize) -> Poll<Option<S::Item>> {
        let Some(stream) = self.streams.get_mut(key) else { return Poll::Pending };
        stream.poll_next_unpin(&mut Context::from_waker(&self.wakers[key].1))
    }

    /// Appends the stream `key` to the ready queue.
    pub fn schedule(&self, key: usize) {
        self.wakers[key].1.wake_by_ref();
    }

    /// Polls the key of the next ready stream.
    pub fn poll_ready_key(&mut self, cx: &Context<'_>) -> Poll<usize> {
        if self.ready_keys.is_empty() {
            self.ready_queue.task_waker.register(cx.waker());
            std::mem::swap(&mut self.ready_keys, &mut lock(&self.ready_queue.keys));
        }
        let Some(key) = self.ready_keys.pop_front() else { return Poll::Pending };
        self.wakers[key].0.is_queued.swap(false, Ordering::AcqRel);
        Poll::Ready(key)
    }
}
