//! Sends list-changed notifications to the callers whose lists changed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use mcp_core::{BoxStream, Caller, Identity, Session};
use mcp_server::Publisher;

use crate::HostEvent;
use crate::host::{OwnerKey, ScopedEvent};

/// The changes of all servers within this interval are coalesced.
const BATCH_INTERVAL: Duration = Duration::from_millis(50);

/// Returns the publisher for the callers of the owner `key`.
pub(super) fn select_audience(
    publisher: &Publisher,
    identity: Option<Arc<Identity>>,
    key: &OwnerKey,
) -> Publisher {
    match (identity, &key.session) {
        (Some(identity), _) => publisher.only(&Caller::new().with_identity(identity)),
        (None, Some(id)) => publisher.only(&Session::new(id.clone(), Default::default()).into()),
        (None, None) => publisher.clone(),
    }
}

pub(super) async fn publish_list_changes(
    events: BoxStream<'static, ScopedEvent>,
    publisher: Publisher,
) {
    let lists = [
        (HostEvent::Tools, Publisher::tools_changed as fn(&Publisher)),
        (HostEvent::Prompts, Publisher::prompts_changed),
        (HostEvent::Resources, Publisher::resources_changed),
    ];
    let mut batches = events.ready_chunks(1024);
    while let Some(batch) = batches.next().await {
        for (list, publish) in &lists {
            let mut notified = HashSet::new();
            for (owner, _) in
                batch.iter().filter(|(_, event)| [list, &HostEvent::Lagged].contains(&event))
            {
                let owner = owner.clone().unwrap_or_default();
                if notified.insert(owner.key.clone()) {
                    publish(&select_audience(&publisher, owner.identity, &owner.key));
                }
            }
        }
        // Only a full batch means that more events are already queued.
        if batch.len() < 1024 {
            tokio::time::sleep(BATCH_INTERVAL).await;
        }
    }
}
