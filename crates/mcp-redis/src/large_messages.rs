//! Sends large bus messages by reference.
//!
//! Redis closes a subscriber's connection when its output buffer exceeds 32 MiB, which would end
//! every subscription of that replica. So a large message is stored under a key, and only the key
//! is published. Each receiving replica fetches it, and the last one deletes it.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, LazyLock, Mutex};

use bytes::Bytes;
use futures_util::FutureExt;
use mcp_core::__private::lock;
use mcp_core::{Bus, MemoryBus, StoreError};
use redis::Script;

use crate::Redis;
use crate::connection_manager::ConnectionManager;

/// The maximum size of a message that is published directly.
const MAX_INLINE_BYTES: usize = 16 << 10;

/// Precedes the key in a reference. The `1` is the version of this format.
static REFERENCE_PREFIX: [u8; 11] = *b"\0mcp-ref-1:";

/// How long a message is kept for a replica that does not fetch it.
const MESSAGE_TTL_SECONDS: i64 = 120;

/// KEYS: the message. ARGV: the channel, the reference.
static PUBLISH: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local receivers = redis.call('PUBLISH', ARGV[1], ARGV[2])
         if redis.call('HINCRBY', KEYS[1], 'receivers', receivers) <= 0 then redis.call('DEL', KEYS[1]) end",
    )
});

/// KEYS: the message.
static RELEASE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('HINCRBY', KEYS[1], 'receivers', -1) <= 0 then redis.call('DEL', KEYS[1]) end",
    )
});

impl Redis {
    pub(crate) async fn publish_on_channel(
        &self,
        channel: &str,
        message: &[u8],
    ) -> Result<(), StoreError> {
        if message.len() <= MAX_INLINE_BYTES && !message.starts_with(&REFERENCE_PREFIX) {
            return self.query(redis::cmd("PUBLISH").arg(channel).arg(message)).await;
        }
        let key = self
            .build_key("message", &format!("{:016x}", getrandom::u64().map_err(StoreError::new)?));
        let mut store = redis::pipe();
        store.hset(&key, "data", message).expire(&key, MESSAGE_TTL_SECONDS);
        self.select_connection(message.len()).run_transaction(&mut store).await?;
        let reference = [&REFERENCE_PREFIX, key.as_bytes()].concat();
        self.invoke_script(PUBLISH.key(&key).arg(channel).arg(reference)).await
    }
}

/// Delivers the messages that one connection receives, in order within each channel.
#[derive(Clone)]
pub(crate) struct Inbox {
    pub messages: MemoryBus,
    /// The messages that wait behind a reference, by channel.
    queues: Arc<Mutex<HashMap<String, VecDeque<Bytes>>>>,
}

/// Whether `message` is the marker that an [`Inbox`] delivers in place of a message that it lost.
pub(crate) fn is_loss_marker(message: &Bytes) -> bool {
    !message.is_empty() && std::ptr::eq(message.as_ptr(), REFERENCE_PREFIX.as_ptr())
}

fn loss_marker() -> Bytes {
    Bytes::from_static(&REFERENCE_PREFIX)
}

impl Inbox {
    pub fn new() -> Self {
        Self { messages: MemoryBus::new(), queues: Arc::default() }
    }

    /// Delivers `message`. References are fetched over the `bulk` connection.
    pub fn receive_message(&self, channel: &str, message: Bytes, bulk: &Arc<ConnectionManager>) {
        let mut queues = lock(&self.queues);
        match queues.get_mut(channel) {
            Some(queue) if queue.len() >= MemoryBus::QUEUE_CAPACITY => {
                *queue = [loss_marker()].into()
            }
            Some(queue) => queue.push_back(message),
            None if message.starts_with(&REFERENCE_PREFIX) => {
                queues.insert(channel.to_owned(), [message].into());
                tokio::spawn(self.clone().drain_queue(channel.to_owned(), bulk.clone()));
            }
            None => drop(self.messages.publish(channel, message).now_or_never()),
        }
    }

    async fn drain_queue(self, channel: String, bulk: Arc<ConnectionManager>) {
        while let Some(mut message) = self.pop_message(&channel) {
            if !is_loss_marker(&message)
                && let Some(key) = message.strip_prefix(&REFERENCE_PREFIX)
            {
                message = fetch_message(&bulk, key).await.unwrap_or_else(|error| {
                    tracing::warn!("lost a large bus message: {error}");
                    loss_marker()
                });
            }
            let _ = self.messages.publish(&channel, message).await;
        }
    }

    /// Removes the next message of `channel`, or else its empty queue.
    fn pop_message(&self, channel: &str) -> Option<Bytes> {
        let mut queues = lock(&self.queues);
        let message = queues.get_mut(channel)?.pop_front();
        if message.is_none() {
            queues.remove(channel);
        }
        message
    }
}

async fn fetch_message(bulk: &ConnectionManager, key: &[u8]) -> Result<Bytes, StoreError> {
    let data: Option<Vec<u8>> = bulk.query(redis::cmd("HGET").arg(key).arg("data")).await?;
    // If this fails, the message expires instead.
    let _ = bulk.invoke_script::<()>(&RELEASE.key(key)).await;
    data.map(Bytes::from).ok_or_else(|| StoreError::new("it has expired in Redis"))
}
