//! Relays resource subscriptions. All subscribers of one owner to one URI share a relay.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use mcp_client::{Change, ChangeStream, ClientErrorKind};
use mcp_core::__private::{backoff_delay, lock};
use mcp_core::names::method;
use mcp_core::{Caller, RpcError, SessionId, Version};
use mcp_server::Publisher;
use mcp_tools::{Context, ToolError};
use tokio::sync::OnceCell;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::errors::{map_client_error, map_host_error};
use super::notifications::select_audience;
use crate::host::{OwnerKey, RouteTarget};
use crate::{Host, HostError};

/// Updates of one resource within this interval are coalesced.
const MIN_UPDATE_INTERVAL: Duration = Duration::from_millis(50);
const INITIAL_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

type RelayKey = (OwnerKey, String);

#[derive(Default)]
pub(super) struct Subscriptions {
    relays: Arc<Mutex<HashMap<RelayKey, Weak<Relay>>>>,
    /// The relays of each legacy session, by URI. A modern caller's stream holds its own.
    by_session: Mutex<HashMap<SessionId, HashMap<String, Arc<Relay>>>>,
}

/// Dropping it ends the upstream subscription.
pub(super) struct Relay {
    key: RelayKey,
    relays: Arc<Mutex<HashMap<RelayKey, Weak<Relay>>>>,
    task: OnceCell<AbortOnDropHandle<()>>,
}

/// An upstream subscription, and the guard that keeps its instance from being idle.
type Upstream = (ChangeStream, Arc<()>);

impl Subscriptions {
    /// Returns the relay of `uri` for `caller`. It is inactive until [`subscribe`](Self::subscribe).
    pub fn get_relay(&self, host: &Host, caller: &Caller, uri: String) -> Arc<Relay> {
        let key = (host.get_view_key(caller), uri);
        let mut relays = lock(&self.relays);
        relays.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let relay =
                Relay { key: key.clone(), relays: self.relays.clone(), task: OnceCell::new() };
            let relay = Arc::new(relay);
            relays.insert(key, Arc::downgrade(&relay));
            relay
        })
    }

    /// Subscribes to `uri` on the instance of the caller whose handle is `host`.
    pub async fn subscribe(
        &self,
        host: Host,
        publisher: &Publisher,
        uri: &str,
        cx: &Context,
    ) -> Result<(), ToolError> {
        // An error would end a modern caller's whole stream, including its list changes.
        let is_modern = cx.version().is_some_and(Version::is_modern);
        let relay = self.get_relay(&host, cx.caller(), uri.to_owned());
        let start_relay = async || {
            let target = (host.find_resource(uri).await)
                .map_err(|error| map_host_error(&error, RpcError::RESOURCE_NOT_FOUND, cx))?;
            let upstream = match subscribe_upstream(&host, &target).await {
                Ok(upstream) => Some(upstream),
                Err(error) if is_unsupported(&error) => {
                    return Err(ToolError::protocol(RpcError::method_not_found(method::SUBSCRIBE)));
                }
                Err(_) if is_modern => None,
                Err(error) => {
                    return Err(match error.client_error() {
                        Some(error) => map_client_error(error, cx),
                        None => map_host_error(&error, RpcError::RESOURCE_NOT_FOUND, cx),
                    });
                }
            };
            let publisher = select_audience(publisher, cx.caller().identity.clone(), &relay.key.0);
            let updates = relay_updates(host.clone(), target, upstream, publisher, uri.to_owned());
            Ok(AbortOnDropHandle::new(tokio::spawn(updates)))
        };
        let result = relay.task.get_or_try_init(start_relay).await.map(drop);
        if is_modern {
            return Ok(());
        }
        result?;
        if let Some(session) = &cx.caller().session {
            let mut by_session = lock(&self.by_session);
            let relays = by_session.entry(session.id().clone()).or_default();
            // This also drops the relays of subscriptions that the server rejected for its limit.
            session.read(|state| {
                if relays.len() > state.subscriptions.len() {
                    relays.retain(|uri, _| state.subscriptions.contains(uri));
                }
            });
            relays.insert(uri.to_owned(), relay);
        }
        Ok(())
    }

    pub fn unsubscribe(&self, session: &SessionId, uri: &str) {
        lock(&self.by_session).get_mut(session).and_then(|relays| relays.remove(uri));
    }

    pub fn remove_session(&self, session: &SessionId) {
        lock(&self.by_session).remove(session);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let mut relays = lock(&self.relays);
        if relays.get(&self.key).is_some_and(|current| current.strong_count() == 0) {
            relays.remove(&self.key);
        }
    }
}

fn is_unsupported(error: &HostError) -> bool {
    error.client_error().is_some_and(|error| error.kind() == ClientErrorKind::Unsupported)
}

async fn subscribe_upstream(host: &Host, target: &RouteTarget) -> Result<Upstream, HostError> {
    let mut lease = host.acquire(&target.server).await?;
    lease.mark_responded();
    let changes = lease.client.watch_resource(&target.name).await?;
    Ok((changes, lease.instance.subscriptions.clone()))
}

/// Publishes updates under `uri`, and subscribes again whenever the instance is replaced.
async fn relay_updates(
    host: Host,
    target: RouteTarget,
    mut upstream: Option<Upstream>,
    publisher: Publisher,
    uri: String,
) {
    let mut failure_count = 0;
    loop {
        if let Some((mut changes, _guard)) = upstream {
            failure_count = 0;
            while let Some(change) = changes.recv().await {
                if matches!(change, Change::Resource(_) | Change::Reconnected | Change::Lagged) {
                    publisher.resource_updated(&*uri);
                    sleep(MIN_UPDATE_INTERVAL).await;
                }
            }
        }
        sleep(backoff_delay(INITIAL_BACKOFF, MAX_BACKOFF, failure_count)).await;
        failure_count = failure_count.saturating_add(1);
        upstream = subscribe_upstream(&host, &target).await.ok();
        if upstream.is_some() {
            publisher.resource_updated(&*uri);
        }
    }
}
