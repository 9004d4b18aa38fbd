//! The [`Bus`] on Redis Pub/Sub. A replica subscribes only to the topics that it needs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use mcp_core::{Bus, StoreError};

use crate::Redis;
use crate::connection_manager::Connection;
use crate::large_messages::is_loss_marker;

impl Bus for Redis {
    fn publish<'a>(
        &'a self,
        topic: &'a str,
        message: Bytes,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(
            async move { self.publish_on_channel(&self.build_channel_name(topic), &message).await },
        )
    }

    fn subscribe<'a>(
        &'a self,
        topic: &'a str,
    ) -> BoxFuture<'a, Result<BoxStream<'static, Bytes>, StoreError>> {
        Box::pin(async move {
            let connection = self.subscriptions.get_connection().await?;
            let name = self.build_channel_name(topic);
            let messages = connection.inbox.messages.subscribe(&name).await?;
            let messages =
                messages.take_while(|message| std::future::ready(!is_loss_marker(message)));
            let disconnected = connection.wait_for_disconnect();
            let guard = SubscriptionGuard::new(connection, name);
            guard.ensure_subscribed().await?;
            let end = async move {
                disconnected.await;
                drop(guard);
            };
            Ok(messages.take_until(end).boxed())
        })
    }
}

impl Redis {
    /// Returns the channel name for `topic`. It includes the database number, because channels,
    /// unlike keys, are shared by all databases of a Redis server.
    fn build_channel_name(&self, topic: &str) -> String {
        self.build_key(&self.commands.database().to_string(), topic)
    }
}

/// The channels that have subscribers on one connection.
#[derive(Clone, Default)]
pub(crate) struct Channels(Arc<Mutex<HashMap<String, Channel>>>);

#[derive(Default)]
struct Channel {
    subscriber_count: usize,
    /// Whether Redis has confirmed the subscription. The lock serializes SUBSCRIBE and UNSUBSCRIBE.
    subscribed: Arc<tokio::sync::Mutex<bool>>,
}

impl Channels {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Channel>> {
        mcp_core::__private::lock(&self.0)
    }
}

/// One subscriber's reference to a channel. Dropping the last one unsubscribes.
struct SubscriptionGuard {
    connection: Connection,
    name: String,
    subscribed: Arc<tokio::sync::Mutex<bool>>,
}

impl SubscriptionGuard {
    fn new(connection: Connection, name: String) -> Self {
        let subscribed = {
            let mut channels = connection.channels.lock();
            let channel = channels.entry(name.clone()).or_default();
            channel.subscriber_count += 1;
            channel.subscribed.clone()
        };
        Self { connection, name, subscribed }
    }

    async fn ensure_subscribed(&self) -> Result<(), StoreError> {
        let mut subscribed = self.subscribed.lock().await;
        if !*subscribed {
            self.connection.run(async |mut redis| redis.subscribe(&self.name).await).await?;
            *subscribed = true;
        }
        Ok(())
    }
}

impl Drop for SubscriptionGuard {
    fn drop(&mut self) {
        let (connection, name) = (self.connection.clone(), std::mem::take(&mut self.name));
        match connection.channels.lock().get_mut(&name) {
            Some(channel) if channel.subscriber_count > 1 => return channel.subscriber_count -= 1,
            // The task below takes over the last reference, so the entry remains until UNSUBSCRIBE
            // has completed.
            _ => {}
        }
        let subscribed = self.subscribed.clone();
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(async move {
            let mut subscribed = subscribed.lock().await;
            let is_last_subscriber = || {
                connection
                    .channels
                    .lock()
                    .get(&name)
                    .is_some_and(|channel| channel.subscriber_count == 1)
            };
            if is_last_subscriber() {
                *subscribed = false;
                let _ = connection.run(async |mut redis| redis.unsubscribe(&name).await).await;
            }
            let mut channels = connection.channels.lock();
            match channels.get_mut(&name) {
                Some(channel) if channel.subscriber_count > 1 => channel.subscriber_count -= 1,
                _ => drop(channels.remove(&name)),
            }
        });
    }
}
