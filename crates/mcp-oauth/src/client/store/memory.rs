use std::collections::HashMap;
use std::future::ready;
use std::sync::{Arc, Mutex, Weak};
use std::{fmt, io};

use mcp_core::BoxFuture;

use super::{StoreLock, TokenStore};
use mcp_core::__private::lock;

/// An in-memory [`TokenStore`]. Clones share their contents.
#[derive(Clone, Default)]
pub struct MemoryTokenStore {
    values: Arc<Mutex<HashMap<String, String>>>,
    locks: Arc<Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>>,
}

impl MemoryTokenStore {
    /// Creates an empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

impl TokenStore for MemoryTokenStore {
    fn load<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<Option<String>>> {
        Box::pin(ready(Ok(lock(&self.values).get(key).cloned())))
    }

    fn save<'a>(&'a self, key: &'a str, value: String) -> BoxFuture<'a, io::Result<()>> {
        lock(&self.values).insert(key.to_owned(), value);
        Box::pin(ready(Ok(())))
    }

    fn remove<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<()>> {
        lock(&self.values).remove(key);
        Box::pin(ready(Ok(())))
    }

    fn lock<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<StoreLock>> {
        let mut locks = lock(&self.locks);
        // Remove unused locks only when the map is at capacity, for amortized constant cost.
        if locks.len() == locks.capacity() {
            locks.retain(|_, lock| lock.strong_count() > 0);
        }
        let entry = locks.entry(key.to_owned()).or_default();
        let mutex = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&mutex);
        Box::pin(async { Ok(StoreLock::new(mutex.lock_owned().await)) })
    }
}

impl fmt::Debug for MemoryTokenStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryTokenStore").finish_non_exhaustive()
    }
}
