//! Publish/subscribe messaging between the replicas of a server.

use std::collections::HashMap;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_channel::mpsc;
use futures_util::future::{self, BoxFuture};
use futures_util::stream::{BoxStream, Stream, StreamExt};

/// A publish/subscribe channel shared by all replicas of a server.
///
/// Delivery is at most once and ordered per publisher. A message reaches every current subscriber,
/// including those in the publisher's process.
pub trait Bus: Send + Sync + 'static {
    /// Sends `message` to the subscribers of `topic`, if there are any.
    fn publish<'a>(
        &'a self,
        topic: &'a str,
        message: Bytes,
    ) -> BoxFuture<'a, Result<(), StoreError>>;

    /// Returns a stream of the messages published on `topic` after this call completes. Dropping
    /// the stream unsubscribes.
    ///
    /// The stream ends if a message may have been lost, because the subscriber lagged or the bus failed.
    fn subscribe<'a>(
        &'a self,
        topic: &'a str,
    ) -> BoxFuture<'a, Result<BoxStream<'static, Bytes>, StoreError>>;
}

impl<B: Bus + ?Sized> Bus for Arc<B> {
    fn publish<'a>(
        &'a self,
        topic: &'a str,
        message: Bytes,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        (**self).publish(topic, message)
    }

    fn subscribe<'a>(
        &'a self,
        topic: &'a str,
    ) -> BoxFuture<'a, Result<BoxStream<'static, Bytes>, StoreError>> {
        (**self).subscribe(topic)
    }
}

/// A store or [`Bus`] operation failed. The failure may be transient.
#[derive(Clone, Debug)]
pub struct StoreError(String);

impl StoreError {
    /// Creates an error. `message` should name the store and the cause, and must not contain
    /// secrets.
    pub fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string())
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for StoreError {}

/// An in-process [`Bus`]. Clones share their subscribers.
#[derive(Clone, Default)]
pub struct MemoryBus(Arc<Mutex<Topics>>);

#[derive(Default)]
struct Topics {
    subscribers: HashMap<String, HashMap<u64, mpsc::Sender<Bytes>>>,
    next_id: u64,
}

impl MemoryBus {
    /// Maximum number of queued messages per subscriber. The stream of a subscriber that exceeds it
    /// ends.
    pub const QUEUE_CAPACITY: usize = 4096;

    /// Creates a bus with no subscribers.
    pub fn new() -> Self {
        Self::default()
    }

    fn lock_topics(&self) -> MutexGuard<'_, Topics> {
        crate::__private::lock(&self.0)
    }
}

impl Bus for MemoryBus {
    fn publish<'a>(
        &'a self,
        topic: &'a str,
        message: Bytes,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        if let Some(subscribers) = self.lock_topics().subscribers.get_mut(topic) {
            subscribers.retain(|_, queue| queue.try_send(message.clone()).is_ok());
        }
        Box::pin(future::ok(()))
    }

    fn subscribe<'a>(
        &'a self,
        topic: &'a str,
    ) -> BoxFuture<'a, Result<BoxStream<'static, Bytes>, StoreError>> {
        // The channel's capacity is the buffer size plus one slot per sender.
        let (queue, messages) = mpsc::channel(Self::QUEUE_CAPACITY - 1);
        let mut topics = self.lock_topics();
        let id = topics.next_id;
        topics.next_id += 1;
        topics.subscribers.entry(topic.to_owned()).or_default().insert(id, queue);
        Box::pin(future::ok(
            Subscription { bus: self.clone(), topic: topic.to_owned(), id, messages }.boxed(),
        ))
    }
}

impl fmt::Debug for MemoryBus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryBus").field("topics", &self.lock_topics().subscribers.len()).finish()
    }
}

struct Subscription {
    bus: MemoryBus,
    topic: String,
    id: u64,
    messages: mpsc::Receiver<Bytes>,
}

impl Stream for Subscription {
    type Item = Bytes;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        self.messages.poll_next_unpin(cx)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut topics = self.bus.lock_topics();
        if let Some(subscribers) = topics.subscribers.get_mut(&self.topic) {
            subscribers.remove(&self.id);
            if subscribers.is_empty() {
                topics.subscribers.remove(&self.topic);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn lagging_subscriber_receives_contiguous_prefix_then_stream_ends() {
        let bus = MemoryBus::new();
        let stream = bus.subscribe("t").now_or_never().unwrap().unwrap();
        for n in 0..MemoryBus::QUEUE_CAPACITY + 10 {
            bus.publish("t", n.to_string().into()).now_or_never().unwrap().unwrap();
        }
        let received: Vec<Bytes> = stream.collect().now_or_never().expect("the stream has ended");
        assert!(
            received
                .iter()
                .eq(&(0..MemoryBus::QUEUE_CAPACITY).map(|n| n.to_string()).collect::<Vec<_>>())
        );
        assert!(bus.lock_topics().subscribers.is_empty());
    }
}
