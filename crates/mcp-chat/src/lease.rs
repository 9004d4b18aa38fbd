//! Exclusive write access to one conversation.

use std::sync::Arc;
use std::time::Duration;

use mcp_tools::__private::chat::generate_id;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{ChatError, ChatKey, ChatStore};

/// The conversation of a crashed process is available again after this time.
const LEASE_TTL: Duration = Duration::from_secs(20);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(4);
/// Exceeds [`LEASE_TTL`], so that a request outlasts the lease of a crashed process.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(30);
const ACQUIRE_INTERVAL: Duration = Duration::from_millis(100);

/// Renews itself in a task, and is released on drop.
pub(crate) struct Lease {
    store: Arc<dyn ChatStore>,
    key: ChatKey,
    holder: String,
    /// Cancelled when the lease is lost or released.
    pub ended: CancellationToken,
    renewal_task: JoinHandle<()>,
}

impl Lease {
    pub async fn acquire(store: &Arc<dyn ChatStore>, key: &ChatKey) -> Result<Self, ChatError> {
        // The store operation is in a task, so that a lease is released even if this future is
        // dropped while it is being granted.
        let start = Instant::now();
        loop {
            if let Some(lease) =
                tokio::spawn(Self::try_acquire(store.clone(), key.clone())).await??
            {
                return Ok(lease);
            }
            if start.elapsed() >= ACQUIRE_TIMEOUT {
                return Err(ChatError::conflict(
                    "Another request is still responding in this conversation; retry when it has finished.",
                ));
            }
            sleep(ACQUIRE_INTERVAL).await;
        }
    }

    async fn try_acquire(
        store: Arc<dyn ChatStore>,
        key: ChatKey,
    ) -> Result<Option<Self>, ChatError> {
        let (holder, ended) = (generate_id(), CancellationToken::new());
        if !store.acquire_lease(&key, &holder, LEASE_TTL).await? {
            return Ok(None);
        }
        let renewal = renew_until_ended(store.clone(), key.clone(), holder.clone(), ended.clone());
        Ok(Some(Self { store, key, holder, ended, renewal_task: tokio::spawn(renewal) }))
    }

    pub async fn write_records(
        &self,
        retained_count: usize,
        records: Vec<String>,
    ) -> Result<(), ChatError> {
        match self.store.write_records(&self.key, &self.holder, retained_count, records).await? {
            true => Ok(()),
            false => Err("the conversation's lease expired before a write".into()),
        }
    }

    pub async fn release(mut self) {
        self.ended.cancel();
        let _ = (&mut self.renewal_task).await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.ended.cancel();
    }
}

async fn renew_until_ended(
    store: Arc<dyn ChatStore>,
    key: ChatKey,
    holder: String,
    ended: CancellationToken,
) {
    let mut renewed_at = Instant::now();
    while ended.run_until_cancelled(sleep(RENEWAL_INTERVAL)).await.is_some() {
        match store.renew_lease(&key, &holder, LEASE_TTL).await {
            Ok(true) => renewed_at = Instant::now(),
            Err(error) if renewed_at.elapsed() + RENEWAL_INTERVAL < LEASE_TTL => {
                tracing::warn!(%error, "cannot renew a conversation's lease");
            }
            _ => ended.cancel(),
        }
    }
    if let Err(error) = store.renew_lease(&key, &holder, Duration::ZERO).await {
        tracing::warn!(%error, "cannot release a conversation's lease, which expires within {LEASE_TTL:?}");
    }
}
