//! The bus topics over which the requests and streams of one session communicate.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use mcp_core::{BoxStream, RequestId, StoreError};

use super::record::SessionHandle;

pub(super) const CHANGED: Bytes = Bytes::from_static(b"changed");
pub(super) const ENDED: Bytes = Bytes::from_static(b"ended");

const RESUBSCRIBE_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum Topic<'a> {
    /// Carries [`CHANGED`], [`ENDED`], or the id of a new GET stream, which replaces the previous
    /// one.
    Session,
    /// Any message on this topic cancels the request.
    Cancel(&'a RequestId),
    /// To the driver of a stream: a client's response, or an empty message when a client has
    /// resumed the stream.
    Driver(&'a str),
    /// To the connections that resumed a stream: its event log has new entries.
    ResumedStreams(&'a str),
    /// The events for the single stream of the HTTP+SSE transport (2024-11-05).
    LegacySse,
}

impl SessionHandle {
    pub async fn publish(&self, topic: Topic<'_>, message: Bytes) -> Result<(), StoreError> {
        self.endpoint.bus.publish(&self.build_topic_name(topic), message).await
    }

    /// Subscribes to `topic`. The stream ends when a message may have been lost.
    pub async fn subscribe(
        &self,
        topic: Topic<'_>,
    ) -> Result<BoxStream<'static, Bytes>, StoreError> {
        self.endpoint.bus.subscribe(&self.build_topic_name(topic)).await
    }

    /// Subscribes to `topic` on the first poll, and resubscribes after any bus failure.
    pub fn watch(&self, topic: Topic<'_>) -> BoxStream<'static, Bytes> {
        let state = (self.endpoint.bus.clone(), self.build_topic_name(topic));
        let subscriptions = stream::unfold(state, |(bus, name)| async move {
            loop {
                match bus.subscribe(&name).await {
                    Ok(messages) => return Some((messages, (bus, name))),
                    Err(_) => tokio::time::sleep(RESUBSCRIBE_DELAY).await,
                }
            }
        });
        subscriptions.flatten().boxed()
    }

    /// Like [`watch`](Self::watch), but subscribes before it returns.
    pub async fn watch_eagerly(
        &self,
        topic: Topic<'_>,
    ) -> Result<BoxStream<'static, Bytes>, StoreError> {
        Ok(self.subscribe(topic).await?.chain(self.watch(topic)).boxed())
    }

    fn build_topic_name(&self, topic: Topic<'_>) -> String {
        let key = &self.key;
        match topic {
            Topic::Session => format!("session:{key}"),
            Topic::Cancel(id) => format!("cancel:{key}:{id}"),
            Topic::Driver(stream) => format!("driver:{key}:{stream}"),
            Topic::ResumedStreams(stream) => format!("followers:{key}:{stream}"),
            Topic::LegacySse => format!("outbox:{key}"),
        }
    }
}
