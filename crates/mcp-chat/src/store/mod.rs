//! The storage of conversations.

mod memory;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::sync::Arc;
use std::time::Duration;

use mcp_core::{BoxFuture, Bus, Identity, StoreError};
pub use memory::MemoryChatStore;
#[cfg(feature = "sqlite")]
pub use sqlite::SqliteChatStore;

pub(crate) type StoreFuture<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// Identifies a conversation. Two users can have the same chat id.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ChatKey {
    /// The owner's [principal key](Identity::principal_key).
    pub principal: String,
    /// The id that the front end chose.
    pub chat_id: String,
}

impl ChatKey {
    /// The key of the conversation `chat_id` of `identity`.
    pub fn new(identity: &Identity, chat_id: impl Into<String>) -> Self {
        Self { principal: identity.principal_key(), chat_id: chat_id.into() }
    }
}

/// Stores each conversation as a list of opaque records, with a lease that serializes its writers.
/// Each operation must be atomic.
///
/// ```
/// use std::time::Duration;
///
/// use mcp_chat::{ChatKey, ChatStore, MemoryChatStore};
/// use mcp_core::Identity;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), mcp_core::StoreError> {
/// let (store, key) = (MemoryChatStore::new(), ChatKey::new(&Identity::new("user-1"), "chat-1"));
/// assert!(store.acquire_lease(&key, "holder", Duration::from_secs(20)).await?);
/// assert!(store.write_records(&key, "holder", 0, vec!["record".into()]).await?);
/// assert_eq!(store.load_records(&key).await?, ["record"]);
/// # Ok(()) }
/// ```
pub trait ChatStore: Send + Sync + 'static {
    /// Gives `holder` the lease for `ttl`. Returns `false` if there is an unexpired lease.
    fn acquire_lease<'a>(
        &'a self,
        key: &'a ChatKey,
        holder: &'a str,
        ttl: Duration,
    ) -> StoreFuture<'a, bool>;

    /// Makes the lease expire after `ttl`; zero releases it. Returns `false`, and changes nothing,
    /// unless `holder` has an unexpired lease.
    fn renew_lease<'a>(
        &'a self,
        key: &'a ChatKey,
        holder: &'a str,
        ttl: Duration,
    ) -> StoreFuture<'a, bool>;

    /// Returns the records in order; none for an unknown conversation.
    fn load_records<'a>(&'a self, key: &'a ChatKey) -> StoreFuture<'a, Vec<String>>;

    /// Keeps the first `retained_count` records, and appends `records`. A conversation with no
    /// records is deleted. Returns `false`, and changes nothing, unless `holder` has an unexpired
    /// lease.
    fn write_records<'a>(
        &'a self,
        key: &'a ChatKey,
        holder: &'a str,
        retained_count: usize,
        records: Vec<String>,
    ) -> StoreFuture<'a, bool>;

    /// Returns the chat ids of `principal`, the most recently written first.
    fn list_chats<'a>(&'a self, principal: &'a str) -> StoreFuture<'a, Vec<String>>;

    /// The bus between the processes that share this store. It carries the response to an
    /// elicitation to the process that holds the open call. With `None`, the default, a response
    /// reaches only the calls of its own [`Chat`](crate::Chat).
    fn bus(&self) -> Option<Arc<dyn Bus>> {
        None
    }
}
