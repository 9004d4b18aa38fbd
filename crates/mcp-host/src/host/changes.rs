//! Tracks an instance's list changes, coalescing bursts of notifications with backoff.

use std::pin::pin;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use mcp_client::{Change, Client};
use mcp_core::BoxStream;
use tokio::time::{Instant, sleep_until};

use super::HostEvent;
use super::listing::{Listing, needs_polling};
use super::supervisor::{Supervisor, next_backoff_delay};

const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(100);
/// The maximum interval while each refresh finds a change.
const MAX_CHANGED_INTERVAL: Duration = Duration::from_secs(1);
/// The maximum interval while refreshes find no change.
const MAX_UNCHANGED_INTERVAL: Duration = Duration::from_secs(8);
/// A notification that comes this long after the interval has passed resets the backoff.
const BACKOFF_RESET_AFTER: Duration = Duration::from_secs(1);
/// The interval for a server that sends no notifications. The client's cache applies its `ttlMs`.
const POLL_INTERVAL: Duration = Duration::from_secs(60);

/// Schedules the refreshes of one list.
struct RefreshTimer {
    due_at: Option<Instant>,
    not_before: Instant,
    interval: Duration,
}

impl RefreshTimer {
    fn new() -> Self {
        Self { due_at: None, not_before: Instant::now(), interval: MIN_REFRESH_INTERVAL }
    }

    fn schedule(&mut self) {
        if self.due_at.is_none() && self.not_before.elapsed() >= BACKOFF_RESET_AFTER {
            self.interval = MIN_REFRESH_INTERVAL;
        }
        self.due_at.get_or_insert(self.not_before);
    }

    async fn wait_until_due(&self) {
        match self.due_at {
            Some(due_at) => sleep_until(due_at).await,
            None => std::future::pending().await,
        }
    }

    fn finish_refresh(&mut self, max_interval: Duration) {
        self.interval = self.interval.min(max_interval);
        (self.due_at, self.not_before) = (None, Instant::now() + self.interval);
        self.interval *= 2;
    }
}

impl Supervisor {
    /// Applies the list changes of the instance. It never completes.
    pub async fn watch_changes(&self, client: &Client, changes: BoxStream<'static, Change>) {
        let mut changes = pin!(changes.chain(stream::pending()));
        let [mut tools, mut prompts, mut resources] = [(); 3].map(|()| RefreshTimer::new());
        let (mut poll_at, mut failure_count) = (Instant::now() + POLL_INTERVAL, 0);
        let is_polled = needs_polling(client);
        loop {
            tokio::select! {
                Some(change) = changes.next() => match change {
                    Change::Tools => tools.schedule(),
                    Change::Prompts => prompts.schedule(),
                    Change::Resources => resources.schedule(),
                    Change::Reconnected | Change::Lagged => {
                        [&mut tools, &mut prompts, &mut resources].into_iter().for_each(RefreshTimer::schedule);
                    }
                    _ => {}
                },
                () = tools.wait_until_due() => match self.host.refresh_tools(&self.instance, client, true).await {
                    Ok(has_changed) => {
                        failure_count = 0;
                        if has_changed {
                            self.update_saved_listing(client).await;
                        }
                        tools.finish_refresh(if has_changed { MAX_CHANGED_INTERVAL } else { MAX_UNCHANGED_INTERVAL });
                    }
                    // Keep the connection and the previous list, because calls may be in flight.
                    Err(error) => {
                        tracing::warn!(%error, "`tools/list` failed after a list change; retrying");
                        tools.due_at = Some(Instant::now() + next_backoff_delay(&mut failure_count));
                    }
                },
                () = prompts.wait_until_due() => {
                    self.invalidate_list(client, HostEvent::Prompts).await;
                    prompts.finish_refresh(MAX_UNCHANGED_INTERVAL);
                }
                () = resources.wait_until_due() => {
                    self.invalidate_list(client, HostEvent::Resources).await;
                    resources.finish_refresh(MAX_UNCHANGED_INTERVAL);
                }
                () = sleep_until(poll_at), if is_polled => {
                    if self.host.refresh_tools(&self.instance, client, false).await.is_ok_and(|has_changed| has_changed) {
                        self.update_saved_listing(client).await;
                    }
                    poll_at = Instant::now() + POLL_INTERVAL;
                }
            }
        }
    }

    async fn invalidate_list(&self, client: &Client, event: HostEvent) {
        self.host.update_listing(&self.instance, |listing| {
            listing.invalidate(&event);
            Some(event)
        });
        self.update_saved_listing(client).await;
    }

    async fn update_saved_listing(&self, client: &Client) {
        let mut current = None::<Listing>;
        self.host.update_listing(&self.instance, |listing| {
            current = Some(listing.clone());
            None
        });
        let Some(mut saved) = current else { return };
        self.save_listing(client, &mut saved).await;
        self.host.update_listing(&self.instance, |listing| {
            listing.merge_lists(saved);
            None
        });
    }
}

/// Subscribes to the server's changes. The first item is `Lagged`, because changes before the
/// subscription were missed.
pub(super) fn subscribe_to_changes(client: Client) -> BoxStream<'static, Change> {
    let subscribe = async move {
        let changes = client
            .changes()
            .await
            .inspect_err(|error| tracing::warn!(%error, "cannot subscribe to list changes"));
        stream::iter([Change::Lagged]).chain(stream::iter(changes.ok()).flatten())
    };
    subscribe.flatten_stream().boxed()
}
