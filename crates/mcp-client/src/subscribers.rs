//! Change events and the per-stream queues that receive them.

use std::sync::{Arc, Mutex};

use mcp_core::__private::lock;
use mcp_core::names::method;
use mcp_core::{Json, Notification};

use crate::queue::MessageQueue;

// Queue limits per stream. Beyond either, changes are replaced by `Change::Lagged`.
const MAX_QUEUED_CHANGES: usize = 256;
const MAX_QUEUED_BYTES: usize = 16 << 20;

/// An event from the server. A change that is already queued is not queued again.
#[doc(alias = "ServerEvent")]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Change {
    /// The list of tools changed.
    Tools,
    /// The list of prompts changed.
    Prompts,
    /// The list of resources changed.
    Resources,
    /// The resource with this URI was updated.
    Resource(String),
    /// The connection or the subscription was re-established. Changes may have been missed.
    Reconnected,
    /// The queue overflowed and some changes were dropped.
    Lagged,
    /// Any other notification that belongs to no call, such as a legacy server's log message.
    Other(Notification),
}

pub(crate) struct Subscriber {
    /// The watched resource, or `None` for list changes.
    pub uri: Option<String>,
    pub queue: MessageQueue<Change>,
}

/// The subscribers of all open streams. They receive notifications that arrive outside a
/// subscription.
#[derive(Default)]
pub(crate) struct Subscribers(pub Mutex<Vec<Arc<Subscriber>>>);

impl Subscriber {
    fn accepts(&self, change: &Change) -> bool {
        match (&self.uri, change) {
            (None, _) | (_, Change::Lagged) => true,
            // The updated URI may be a sub-resource of the watched one.
            (Some(watched), Change::Resource(uri)) => {
                uri.strip_prefix(watched).is_some_and(|rest| {
                    rest.is_empty() || watched.ends_with('/') || rest.starts_with(['/', '#', '?'])
                })
            }
            (Some(_), _) => false,
        }
    }

    pub fn push(&self, change: Change) {
        self.queue.push_with(|queue| {
            let has_capacity = queue.len() < MAX_QUEUED_CHANGES
                && queue.iter().map(Change::size).sum::<usize>() < MAX_QUEUED_BYTES;
            let change = if has_capacity { change } else { Change::Lagged };
            if !queue.iter().any(|queued| queued.is_duplicate_of(&change)) {
                queue.push_back(change);
            }
        });
    }
}

impl Change {
    pub(crate) fn from_notification(notification: &Notification) -> Option<Self> {
        match &*notification.method {
            method::TOOLS_CHANGED => Some(Self::Tools),
            method::PROMPTS_CHANGED => Some(Self::Prompts),
            method::RESOURCES_CHANGED => Some(Self::Resources),
            method::RESOURCE_UPDATED => notification.params.get("uri").map(Self::Resource),
            _ => None,
        }
    }

    fn size(&self) -> usize {
        match self {
            Self::Resource(uri) => uri.len(),
            Self::Other(other) => other.method.len() + other.params.as_bytes().len(),
            _ => 0,
        }
    }

    fn is_duplicate_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Resource(left), Self::Resource(right)) => left == right,
            (Self::Other(_), _) => false,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

impl Subscribers {
    pub fn publish(&self, change: &Change) {
        for subscriber in lock(&self.0).iter().filter(|subscriber| subscriber.accepts(change)) {
            subscriber.push(change.clone());
        }
    }

    pub fn publish_other(&self, notification: &Notification) {
        // Copy the params, which would otherwise retain the transport's buffer while queued.
        if !lock(&self.0).is_empty()
            && let Ok(params) = notification.params.decode::<Json>()
        {
            self.publish(&Change::Other(Notification::new(
                notification.method.clone(),
                params.into(),
            )));
        }
    }

    pub fn close(&self) {
        lock(&self.0).iter().for_each(|subscriber| subscriber.queue.close());
    }
}
