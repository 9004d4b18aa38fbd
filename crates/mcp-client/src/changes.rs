//! Streams of list-changed and resource-updated notifications, for legacy and modern servers.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::{Stream, StreamExt};
use mcp_core::__private::lock;
use mcp_core::names::method;
use mcp_core::types::{ServerCapabilities, SubscriptionFilter};
use mcp_core::{Json, Message, Payload, RpcError};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::call::{InFlightRequest, RequestSpec, open_subscription};
use crate::connection::Connection;
use crate::params::Params;
use crate::queue::MessageQueue;
use crate::subscribers::{Change, Subscriber};
use crate::{Call, Client, ClientError, Result, retry};

/// A [`Stream`] of [`Change`]s. It has no timeout, and reconnects with backoff after a disconnect.
/// It ends when the client closes, and dropping it unsubscribes.
///
/// ```
/// use mcp_client::{Change, Client, ClientError};
///
/// async fn watch_tools(client: &Client) -> Result<(), ClientError> {
///     let mut changes = client.changes().await?;
///     while let Some(change) = changes.recv().await {
///         if matches!(change, Change::Tools | Change::Reconnected | Change::Lagged) {
///             println!("{} tools", client.list_tools().await?.len());
///         }
///     }
///     Ok(())
/// }
/// ```
pub struct ChangeStream {
    client: Client,
    subscriber: Arc<Subscriber>,
    resubscribe_task: Option<AbortOnDropHandle<()>>,
}

impl Client {
    /// Subscribes to changes of the server's lists. The subscription is active when this returns.
    #[doc(alias = "subscribe")]
    pub async fn changes(&self) -> Result<ChangeStream> {
        ChangeStream::open(self, None).await
    }

    /// Subscribes to updates of the resource at `uri`. The subscription is active when this
    /// returns.
    pub async fn watch_resource(&self, uri: &str) -> Result<ChangeStream> {
        ChangeStream::open(self, Some(uri.to_owned())).await
    }
}

impl ChangeStream {
    /// Returns the next change, or `None` once the client has closed.
    pub async fn recv(&mut self) -> Option<Change> {
        self.next().await
    }

    async fn open(client: &Client, uri: Option<String>) -> Result<Self> {
        let subscriber = Arc::new(Subscriber { uri, queue: MessageQueue::new() });
        lock(&client.0.client_state.subscribers.0).push(subscriber.clone());
        let mut changes =
            Self { client: client.clone(), subscriber: subscriber.clone(), resubscribe_task: None };
        let source = Box::pin(subscriber.subscribe(client)).await?;
        changes.resubscribe_task = Some(AbortOnDropHandle::new(tokio::spawn(resubscribe_loop(
            client.clone(),
            subscriber,
            source,
        ))));
        Ok(changes)
    }
}

/// The source of a subscriber's changes.
enum Source {
    Subscription(InFlightRequest),
    /// The connection's unsolicited messages.
    Connection(Arc<Connection>),
}

/// Forwards changes from `source`, and resubscribes with backoff whenever it ends.
async fn resubscribe_loop(client: Client, subscriber: Arc<Subscriber>, mut source: Source) {
    let (connections, client_state) = (&client.0.connections, &client.0.client_state);
    let mut failure_count = 0;
    loop {
        let started_at = Instant::now();
        // Created first, so that a reconnect by a concurrent call ends the backoff delay early.
        let mut reconnected = pin!(connections.reconnected.notified());
        subscriber.forward_changes(source).await;
        if started_at.elapsed() >= retry::BACKOFF_RESET_AFTER {
            failure_count = 0;
        }
        source = loop {
            let _ = timeout(retry::backoff_delay(failure_count), reconnected.as_mut()).await;
            failure_count = failure_count.saturating_add(1);
            if connections.is_closed() {
                return;
            }
            reconnected.set(connections.reconnected.notified());
            match Box::pin(subscriber.subscribe(&client)).await {
                Ok(source) => break source,
                Err(_) if connections.is_closed() => return,
                Err(error) => client_state.report_error(error),
            }
        };
        client_state.invalidate_caches(&Change::Reconnected);
        subscriber.push(Change::Reconnected);
    }
}

impl Subscriber {
    async fn subscribe(&self, client: &Client) -> Result<Source> {
        let connection = client
            .0
            .connections
            .connection()
            .await
            .map_err(|error| error.with_server(client.name()))?;
        let capabilities = &connection.negotiated.capabilities;
        let unsupported =
            || ClientError::undeclared_capability("resources.subscribe").with_server(client.name());
        if self.uri.is_some() && !capabilities.declares("resources.subscribe") {
            return Err(unsupported());
        }
        if !connection.negotiated.version.is_modern() {
            if let Some(uri) = &self.uri {
                legacy_request(client, method::SUBSCRIBE, uri).await?;
            }
            return Ok(Source::Connection(client.0.connections.latest()));
        }

        let Some(filter) = self.filter(capabilities) else {
            return Ok(Source::Connection(connection));
        };
        let spec =
            RequestSpec::new(client, method::LISTEN, Params::new().with("notifications", &filter));
        let acknowledged = match open_subscription(spec).await {
            Err(error)
                if error
                    .rpc_error()
                    .is_some_and(|error| error.code == RpcError::METHOD_NOT_FOUND) =>
            {
                None
            }
            outcome => outcome?,
        };
        match (acknowledged, &self.uri) {
            (Some((in_flight, granted)), Some(uri)) if is_granted(&granted, uri) => {
                Ok(Source::Subscription(in_flight))
            }
            (_, Some(_)) => Err(unsupported()),
            (Some((in_flight, _)), None) => Ok(Source::Subscription(in_flight)),
            (None, None) => Ok(Source::Connection(connection)),
        }
    }

    /// Returns the `subscriptions/listen` filter, or `None` if the server declares no
    /// `listChanged`.
    fn filter(&self, capabilities: &ServerCapabilities) -> Option<SubscriptionFilter> {
        let empty_filter = SubscriptionFilter::default();
        if let Some(uri) = &self.uri {
            return Some(SubscriptionFilter {
                resource_subscriptions: Some(vec![uri.clone()]),
                ..empty_filter
            });
        }
        let lists = [&capabilities.tools, &capabilities.prompts, &capabilities.resources];
        let declares_list_changed = |list: &&Option<Json>| {
            list.as_ref().and_then(|list| list.get("listChanged")) == Some(true)
        };
        let [tools_list_changed, prompts_list_changed, resources_list_changed] =
            lists.map(|list| list.as_ref().map(|_| true));
        let all = SubscriptionFilter {
            tools_list_changed,
            prompts_list_changed,
            resources_list_changed,
            ..empty_filter
        };
        lists.iter().any(declares_list_changed).then_some(all)
    }

    async fn forward_changes(&self, source: Source) {
        let mut in_flight = match source {
            Source::Subscription(in_flight) => in_flight,
            Source::Connection(connection) => return connection.channel.wait_until_closed().await,
        };
        let channel = in_flight.registration.connection.channel.clone();
        let mut messages = pin!((&mut in_flight.exchange).take_until(channel.wait_until_closed()));
        while let Some(Ok(message)) = messages.next().await {
            let change = match &message {
                Message::Response(_) => return,
                Message::Notification(notification) => Change::from_notification(notification),
                Message::Request(_) => None,
            };
            match change {
                Some(change) => {
                    channel.client_state.invalidate_caches(&change);
                    self.push(change);
                }
                None => channel.dispatch_message(message, None),
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}

fn is_granted(acknowledgement: &Payload, uri: &str) -> bool {
    let granted = acknowledgement.get::<SubscriptionFilter>("notifications");
    granted
        .and_then(|filter| filter.resource_subscriptions)
        .is_some_and(|uris| uris.iter().any(|granted| granted == uri))
}

fn legacy_request(client: &Client, method: &'static str, uri: &str) -> Call<Payload> {
    Call::new(RequestSpec::new(client, method, Params::new().with("uri", &uri)))
}

impl Stream for ChangeStream {
    type Item = Change;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Change>> {
        self.subscriber.queue.poll_next(cx)
    }
}

impl Drop for ChangeStream {
    fn drop(&mut self) {
        let inner = &self.client.0;
        let mut subscribers = lock(&inner.client_state.subscribers.0);
        subscribers.retain(|subscriber| !Arc::ptr_eq(subscriber, &self.subscriber));
        let is_last = subscribers.iter().all(|other| other.uri != self.subscriber.uri);
        drop(subscribers);
        let is_legacy = inner
            .connections
            .open_connection()
            .is_some_and(|open_connection| !open_connection.negotiated.version.is_modern());
        if let Some(uri) = self
            .subscriber
            .uri
            .clone()
            .filter(|_| is_last && is_legacy && self.resubscribe_task.is_some())
        {
            let client = self.client.clone();
            inner.cleanup_tasks.spawn(async move {
                // Another stream may have subscribed to `uri` before this task ran.
                let is_watched = lock(&client.0.client_state.subscribers.0)
                    .iter()
                    .any(|other| other.uri.as_ref() == Some(&uri));
                if !is_watched {
                    let _ = legacy_request(&client, method::UNSUBSCRIBE, &uri).await;
                }
            });
        }
    }
}

impl fmt::Debug for ChangeStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChangeStream").field("server", &self.client.name()).finish_non_exhaustive()
    }
}
