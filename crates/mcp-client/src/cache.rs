//! Cache for results that have a positive `ttlMs`.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use mcp_core::__private::lock;
use mcp_core::names::method;
use mcp_core::{Bytes, Payload};
use tokio::time::Instant;

use crate::Change;
use crate::deadline::saturating_add;

const MAX_ENTRIES: usize = 256;
const MAX_BYTES: usize = 16 << 20;

/// Entries are keyed by the credentials that fetched them, regardless of `cacheScope`: `private`
/// requires that, and a server's `public` is not trusted.
#[derive(Default)]
pub(crate) struct Cache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_key: HashMap<Key, Entry>,
    /// Incremented on each invalidation, so that the result of a request that was in flight during
    /// an invalidation is not cached.
    epoch: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub method: String,
    pub params: Vec<u8>,
    pub credentials: u64,
}

struct Entry {
    result: Payload,
    expires_at: Instant,
}

impl Cache {
    pub fn get(&self, key: &Key) -> Option<Payload> {
        let entries = lock(&self.0);
        let entry = entries.by_key.get(key).filter(|entry| Instant::now() < entry.expires_at)?;
        Some(entry.result.clone())
    }

    /// Returns the invalidation count. Read it before sending a request and pass it to
    /// [`put`](Self::put).
    pub fn epoch(&self) -> u64 {
        lock(&self.0).epoch
    }

    pub fn put(&self, key: Key, epoch: u64, result: &Payload, ttl_ms: u64) {
        let entry_size = |key: &Key, result: &Payload| key.params.len() + result.as_bytes().len();
        let mut entries = lock(&self.0);
        entries.by_key.remove(&key);
        if ttl_ms == 0 || epoch != entries.epoch || entry_size(&key, result) > MAX_BYTES {
            return;
        }
        // Copy the payload, which would otherwise retain the transport's buffer.
        let Ok(result) = result.clone().validate() else { return };
        let result = Payload::from_encoded(Bytes::copy_from_slice(result.as_bytes()));
        let now = Instant::now();
        let by_key = &mut entries.by_key;
        by_key.retain(|_, entry| now < entry.expires_at);
        let mut total_bytes = entry_size(&key, &result);
        total_bytes +=
            by_key.iter().map(|(key, entry)| entry_size(key, &entry.result)).sum::<usize>();
        while (by_key.len() >= MAX_ENTRIES || total_bytes > MAX_BYTES)
            && let Some(first_to_expire) = by_key.iter().min_by_key(|(_, entry)| entry.expires_at)
        {
            let first_to_expire = first_to_expire.0.clone();
            total_bytes -= by_key
                .remove(&first_to_expire)
                .map_or(0, |entry| entry_size(&first_to_expire, &entry.result));
        }
        by_key.insert(
            key,
            Entry { result, expires_at: saturating_add(now, Duration::from_millis(ttl_ms)) },
        );
    }

    pub fn invalidate(&self, change: &Change) {
        let prefix = match change {
            Change::Tools => "tools/",
            Change::Prompts => "prompts/",
            Change::Resources => "resources/",
            // The updated URI may be a sub-resource of a cached one, so invalidate all reads.
            Change::Resource(_) => method::READ_RESOURCE,
            Change::Reconnected | Change::Lagged => "",
            Change::Other(_) => return,
        };
        self.remove(prefix);
    }

    /// Removes the cached results of every method that starts with `prefix`.
    pub fn remove(&self, prefix: &str) {
        let mut entries = lock(&self.0);
        entries.epoch += 1;
        entries.by_key.retain(|key, _| !key.method.starts_with(prefix));
    }
}
