//! Sends change notifications on `subscriptions/listen` streams and on legacy sessions' unsolicited
//! streams.

use std::future::ready;
use std::sync::Arc;

use futures_util::future::{Either, MaybeDone};
use futures_util::{FutureExt, StreamExt, stream};
use mcp_core::names::{meta, method};
use mcp_core::types::{ServerCapabilities, SubscriptionFilter};
use mcp_core::{Caller, Exchange, Json, Notification, RpcError};

use crate::Publisher;
use crate::encoder::ResultEncoder;
use crate::publisher::{Change, RESUBSCRIBE_DELAY};
use crate::request::{ParsedRequest, RpcResult};
use crate::resources::MAX_URI_LENGTH;
use crate::source::DynSource;
use crate::tasks::{TaskService, map_store_error};

/// The maximum number of resources, and separately of tasks, per subscriber.
const MAX_SUBSCRIBED_ITEMS: usize = 1024;

/// Handles `subscriptions/listen`, `resources/subscribe` and `resources/unsubscribe`.
pub(crate) struct SubscriptionService<'a> {
    pub request: &'a ParsedRequest,
    pub encoder: ResultEncoder<'a>,
    pub publisher: &'a Publisher,
    pub sources: &'a [Arc<dyn DynSource>],
}

impl SubscriptionService<'_> {
    pub async fn handle_listen(
        &self,
        capabilities: ServerCapabilities,
        tasks: &TaskService<'_>,
    ) -> RpcResult {
        let requested: SubscriptionFilter = self.request.require_field("notifications")?;
        let lists = build_list_filter(|path| capabilities.declares(path));
        let uris = requested
            .resource_subscriptions
            .filter(|_| capabilities.declares("resources.subscribe"));
        let grant =
            |requested: Option<bool>, list: Option<bool>| list.filter(|_| requested == Some(true));
        let mut filter = SubscriptionFilter {
            tools_list_changed: grant(requested.tools_list_changed, lists.tools_list_changed),
            prompts_list_changed: grant(requested.prompts_list_changed, lists.prompts_list_changed),
            resources_list_changed: grant(
                requested.resources_list_changed,
                lists.resources_list_changed,
            ),
            resource_subscriptions: uris,
            ..SubscriptionFilter::default()
        };
        let uris = filter.resource_subscriptions.as_deref().unwrap_or_default();
        check_item_count(uris.len().max(requested.task_ids.as_ref().map_or(0, Vec::len)))?;

        let changes = self
            .publisher
            .subscribe_changes(self.request.cx.caller())
            .await
            .map_err(map_store_error)?;
        for uri in uris {
            self.watch_resource(uri).await?;
        }
        let (task_ids, tasks) = tasks.watch_tasks(requested.task_ids).await?;
        filter.task_ids = task_ids;

        let granted = Json::default().with("notifications", filter.clone());
        self.send_notification(method::ACKNOWLEDGED, granted).await;
        let mut events = stream::select(changes.map(Either::Left), tasks.map(Either::Right));
        while let Some(event) = events.next().await {
            let messages = match event {
                Either::Left(change) => build_notifications(&change, &filter),
                Either::Right(task) => vec![(method::TASK_CHANGED, task)],
            };
            for (method, params) in messages {
                self.send_notification(method, params).await;
            }
        }
        Err(RpcError::internal("The subscription's event stream ended"))
    }

    async fn send_notification(&self, method: &'static str, params: Json) {
        let subscription_meta = Json::default().with(meta::SUBSCRIPTION_ID, &self.request.id);
        self.request
            .cx
            .notify(Notification::new(method, params.with("_meta", subscription_meta).into()));
        // Yield until the message is consumed, so that any backlog stays in the bus's bounded
        // queue.
        tokio::task::yield_now().await;
    }

    pub async fn subscribe_resource(&self) -> RpcResult {
        let (session, uri) =
            (self.request.require_session()?, self.request.require_field::<String>("uri")?);
        self.watch_resource(&uri).await?;
        session.update(|state| {
            if !state.subscriptions.contains(&uri) {
                check_item_count(state.subscriptions.len() + 1)?;
                state.subscriptions.push(uri);
            }
            self.encoder.encode_empty()
        })
    }

    pub fn unsubscribe_resource(&self) -> RpcResult {
        let uri: String = self.request.require_field("uri")?;
        self.request
            .require_session()?
            .update(|state| state.subscriptions.retain(|other| *other != uri));
        self.encoder.encode_empty()
    }

    async fn watch_resource(&self, uri: &str) -> Result<(), RpcError> {
        if uri.len() > MAX_URI_LENGTH {
            return Err(RpcError::invalid_params(format!(
                "`uri` is {} bytes; the limit is {MAX_URI_LENGTH} bytes",
                uri.len()
            )));
        }
        for source in self.sources {
            source
                .watch(uri, &self.request.cx)
                .await
                .map_err(|error| self.request.to_rpc_error(error))?;
        }
        Ok(())
    }
}

fn check_item_count(count: usize) -> Result<(), RpcError> {
    if count > MAX_SUBSCRIBED_ITEMS {
        let message = format!(
            "Cannot subscribe to {count} resources or tasks; the limit is {MAX_SUBSCRIBED_ITEMS}"
        );
        return Err(RpcError::invalid_params(message));
    }
    Ok(())
}

/// Builds a filter of the lists for which the server `declares` the `listChanged` capability.
pub(crate) fn build_list_filter(declares: impl Fn(&str) -> bool) -> SubscriptionFilter {
    SubscriptionFilter {
        tools_list_changed: declares("tools.listChanged").then_some(true),
        prompts_list_changed: declares("prompts.listChanged").then_some(true),
        resources_list_changed: declares("resources.listChanged").then_some(true),
        ..SubscriptionFilter::default()
    }
}

/// Streams a legacy session's notifications: changes to the lists that were declared in its
/// handshake, and updates of the resources that it subscribed to.
pub(crate) fn stream_legacy_notifications(publisher: Publisher, caller: Caller) -> Exchange {
    let Some(session) = caller.session.clone() else { return Exchange::empty() };
    let mut subscribe_future = Box::pin(MaybeDone::Future(async move {
        let mut missed = None;
        loop {
            if let Ok(changes) = publisher.subscribe_changes(&caller).await {
                return stream::iter(missed).chain(changes);
            }
            missed = Some(Change::Unknown);
            tokio::time::sleep(RESUBSCRIBE_DELAY).await;
        }
    }));
    // Start subscribing now, so that no change is lost before the transport first polls.
    subscribe_future.as_mut().now_or_never();
    let changes = async move {
        subscribe_future.as_mut().await;
        stream::iter(subscribe_future.as_mut().take_output()).flatten()
    };
    let messages = changes.flatten_stream().filter_map(move |change| {
        ready(session.read(|state| {
            // A client without a handshake is modern, and is notified only on
            // `subscriptions/listen`.
            state.version?;
            let uris = state.subscriptions.iter().filter(|uri| affects_uri(&change, uri));
            let filter = SubscriptionFilter {
                resource_subscriptions: Some(uris.cloned().collect()),
                ..state.declared_lists.clone().unwrap_or_else(|| build_list_filter(|_| true))
            };
            Some(stream::iter(build_notifications(&change, &filter)))
        }))
    });
    let message = |(method, params): (_, Json)| Ok(Notification::new(method, params.into()).into());
    Exchange::new(messages.flatten().map(message))
}

fn affects_uri(change: &Change, uri: &str) -> bool {
    matches!(change, Change::Resource(changed) if changed == uri) || *change == Change::Unknown
}

/// Returns the method and params of each notification for `change`. `Change::Unknown` matches
/// everything in `filter`.
fn build_notifications(change: &Change, filter: &SubscriptionFilter) -> Vec<(&'static str, Json)> {
    let lists = [
        (Change::Tools, filter.tools_list_changed, method::TOOLS_CHANGED),
        (Change::Prompts, filter.prompts_list_changed, method::PROMPTS_CHANGED),
        (Change::Resources, filter.resources_list_changed, method::RESOURCES_CHANGED),
    ];
    let lists = lists.into_iter().filter_map(|(list, is_subscribed, method)| {
        let has_changed = *change == list || *change == Change::Unknown;
        (has_changed && is_subscribed == Some(true)).then(|| (method, Json::default()))
    });
    let uris =
        filter.resource_subscriptions.iter().flatten().filter(|uri| affects_uri(change, uri));
    let updates = uris.map(|uri| (method::RESOURCE_UPDATED, Json::default().with("uri", &**uri)));
    lists.chain(updates).collect()
}
