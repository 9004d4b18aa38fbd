//! Publishes change notifications to the subscribers of all replicas.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt, stream};
use mcp_core::__private::lock;
use mcp_core::{BoxStream, Bus, Bytes, Caller, MemoryBus, StoreError};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;

use crate::lineage::Node;

const TOPIC: &str = "notices";

/// Sends change notifications to subscribed legacy and modern clients. It never blocks and can be
/// used from any thread.
///
/// It also reaches the clients of servers that are
/// [derived](crate::Server#clones-and-derived-servers) from its server.
///
/// ```
/// let server = mcp_server::Server::new("files", "1.0");
/// let publisher = server.publisher();
/// std::thread::spawn(move || publisher.resource_updated("file:///notes.md"));
/// ```
#[derive(Clone)]
pub struct Publisher {
    bus_handle: Arc<Node<Mutex<BusHandle>>>,
    audience: Audience,
}

#[derive(Clone)]
struct BusHandle {
    bus: Arc<dyn Bus>,
    /// The runtime on which the bus was set, for publishing from a thread without a runtime.
    runtime: Option<Handle>,
}

impl BusHandle {
    /// Publishes synchronously if the bus is ready, and otherwise in a spawned task.
    fn send_message(self, topic: String, message: Bytes) {
        let runtime = Handle::try_current().ok().or(self.runtime);
        let _runtime_guard = runtime.as_ref().map(Handle::enter);
        let mut future = Box::pin(async move {
            if let Err(error) = self.bus.publish(&topic, message).await {
                tracing::warn!(%error, "failed to publish a change notification");
            }
        });
        match (future.as_mut().now_or_never(), &runtime) {
            (Some(()), _) => {}
            (None, Some(runtime)) => drop(runtime.spawn(future)),
            (None, None) => {
                tracing::warn!("failed to publish a change notification: no Tokio runtime")
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Change {
    Tools,
    Prompts,
    Resources,
    Resource(String),
    /// Notifications may have been lost.
    Unknown,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Audience {
    #[serde(rename = "Everyone")]
    All,
    /// The SHA-256 digest of a principal key or session ID, so that neither is sent on the bus.
    #[serde(rename = "One")]
    Caller([u8; 32]),
    /// A caller with no identity and no session, which cannot be distinguished from other callers.
    #[serde(rename = "Nobody")]
    Anonymous,
}

impl Audience {
    fn from_caller(caller: &Caller) -> Self {
        match (&caller.identity, &caller.session) {
            (Some(identity), _) => Self::Caller(Sha256::digest(identity.principal_key()).into()),
            (None, Some(session)) => Self::Caller(Sha256::digest(session.id().as_str()).into()),
            (None, None) => Self::Anonymous,
        }
    }
}

impl Publisher {
    pub(crate) fn new() -> Self {
        let bus_handle = BusHandle { bus: Arc::new(MemoryBus::new()), runtime: None };
        Self { bus_handle: Node::new_root(Mutex::new(bus_handle)), audience: Audience::All }
    }

    /// Notifies subscribers that the tool list has changed.
    pub fn tools_changed(&self) {
        self.publish(Change::Tools);
    }

    /// Notifies subscribers that the prompt list has changed.
    pub fn prompts_changed(&self) {
        self.publish(Change::Prompts);
    }

    /// Notifies subscribers that the list of resources or resource templates has changed.
    pub fn resources_changed(&self) {
        self.publish(Change::Resources);
    }

    /// Notifies subscribers that the contents of `uri` have changed.
    pub fn resource_updated(&self, uri: impl Into<String>) {
        self.publish(Change::Resource(uri.into()));
    }

    /// Returns a publisher that notifies only clients with the identity of `caller` or, if it has
    /// no identity, only its session. If it has neither, no client is notified.
    #[doc(alias = "for_caller")]
    pub fn only(&self, caller: &Caller) -> Self {
        Self { bus_handle: self.bus_handle.clone(), audience: Audience::from_caller(caller) }
    }

    /// Creates the publisher of a derived server, which starts with the same bus.
    pub(crate) fn derive_child(&self) -> Self {
        let bus_handle = self.bus_handle.derive_child(|handle| Mutex::new(lock(handle).clone()));
        Self { bus_handle, audience: Audience::All }
    }

    /// Sets the bus of this publisher and its descendants.
    pub(crate) fn set_bus(&self, bus: Arc<dyn Bus>) {
        let replacement = BusHandle { bus, runtime: Handle::try_current().ok() };
        self.bus_handle.visit_subtree(|handle| *lock(handle) = replacement.clone());
    }

    pub(crate) fn has_descendants(&self) -> bool {
        self.bus_handle.has_descendants()
    }

    pub(crate) fn bus(&self) -> Arc<dyn Bus> {
        lock(&self.bus_handle).bus.clone()
    }

    pub(crate) fn publish(&self, change: Change) {
        if self.audience != Audience::Anonymous
            && let Ok(payload) = serde_json::to_vec(&(&self.audience, change))
        {
            // A derived server can have a different bus. Publish once on each.
            let mut handles = Vec::<BusHandle>::new();
            self.bus_handle.visit_subtree(|handle| {
                let handle = lock(handle);
                if !handles.iter().any(|other| Arc::ptr_eq(&other.bus, &handle.bus)) {
                    handles.push(handle.clone());
                }
            });
            let message = Bytes::from(payload);
            for handle in handles {
                handle.send_message(TOPIC.to_owned(), message.clone());
            }
        }
    }

    /// Publishes `message` on this server's bus only.
    pub(crate) fn send_message(&self, topic: String, message: Bytes) {
        let handle = lock(&self.bus_handle).clone();
        handle.send_message(topic, message);
    }

    /// Subscribes to the subsequent changes whose audience includes `caller`.
    pub(crate) async fn subscribe_changes(
        &self,
        caller: &Caller,
    ) -> Result<impl Stream<Item = Change> + use<>, StoreError> {
        let subscriber = Audience::from_caller(caller);
        let payloads = self.subscribe_topic(TOPIC.to_owned()).await?;
        Ok(payloads.filter_map(move |payload| {
            std::future::ready(match payload.map(|json| serde_json::from_slice(&json)) {
                Some(Ok((audience, change))) => {
                    (Audience::All == audience || subscriber == audience).then_some(change)
                }
                _ => Some(Change::Unknown),
            })
        }))
    }

    /// Subscribes to `topic`, and resubscribes whenever the subscription ends. The stream never
    /// ends, and yields `None` after a gap in which messages may have been lost.
    pub(crate) async fn subscribe_topic(
        &self,
        topic: String,
    ) -> Result<BoxStream<'static, Option<Bytes>>, StoreError> {
        let bus = self.bus();
        let messages = bus.subscribe(&topic).await?;
        let next =
            |(bus, topic, mut messages): (Arc<dyn Bus>, String, BoxStream<'static, Bytes>)| async {
                let message = messages.next().await;
                while message.is_none() {
                    tokio::time::sleep(RESUBSCRIBE_DELAY).await;
                    if let Ok(resubscribed) = bus.subscribe(&topic).await {
                        messages = resubscribed;
                        break;
                    }
                }
                Some((message, (bus, topic, messages)))
            };
        Ok(stream::unfold((bus, topic, messages), next).boxed())
    }
}

/// Delay before resubscribing after a bus failure.
pub(crate) const RESUBSCRIBE_DELAY: Duration = Duration::from_millis(500);

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").finish_non_exhaustive()
    }
}
