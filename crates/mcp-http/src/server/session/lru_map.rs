//! An LRU map that records when each entry was last used, and how much each owner holds.

use std::collections::HashMap;
use std::time::Duration;

use lru::LruCache;
use tokio::time::Instant;

/// An unbounded [`LruCache`]. Its user evicts entries, by idle time or by owner.
pub(super) struct LruMap<T> {
    entries: LruCache<String, Entry<T>>,
    owners: HashMap<String, OwnerIndex>,
    total_weight: usize,
}

struct Entry<T> {
    value: T,
    owner: String,
    weight: usize,
    last_used_at: Instant,
}

struct OwnerIndex {
    keys: LruCache<String, ()>,
    weight: usize,
}

impl<T> Default for LruMap<T> {
    fn default() -> Self {
        Self { entries: LruCache::unbounded(), owners: HashMap::new(), total_weight: 0 }
    }
}

impl<T> LruMap<T> {
    pub fn total_weight(&self) -> usize {
        self.total_weight
    }

    pub fn owner_weight(&self, owner: &str) -> usize {
        self.owners.get(owner).map_or(0, |index| index.weight)
    }

    /// Returns the value for `key` without marking it as used.
    pub fn peek(&mut self, key: &str) -> Option<&mut T> {
        self.entries.peek_mut(key).map(|entry| &mut entry.value)
    }

    pub fn insert(&mut self, key: &str, owner: &str, weight: usize, value: T) {
        self.remove(key);
        let new_index = || OwnerIndex { keys: LruCache::unbounded(), weight: 0 };
        let index = self.owners.entry(owner.to_owned()).or_insert_with(new_index);
        index.keys.put(key.to_owned(), ());
        index.weight += weight;
        self.total_weight += weight;
        let entry = Entry { value, owner: owner.to_owned(), weight, last_used_at: Instant::now() };
        self.entries.put(key.to_owned(), entry);
    }

    /// Returns the value for `key` and marks it as the most recently used.
    pub fn touch(&mut self, key: &str) -> Option<&T> {
        let entry = self.entries.get_mut(key)?;
        entry.last_used_at = Instant::now();
        self.owners.get_mut(&entry.owner)?.keys.promote(key);
        Some(&entry.value)
    }

    pub fn remove(&mut self, key: &str) -> Option<T> {
        let entry = self.entries.pop(key)?;
        self.total_weight -= entry.weight;
        let index = self.owners.get_mut(&entry.owner)?;
        index.keys.pop(key);
        index.weight -= entry.weight;
        if index.keys.is_empty() {
            self.owners.remove(&entry.owner);
        }
        Some(entry.value)
    }

    /// Removes the least recently used entry of `owner`, or of all owners, if it has been idle for
    /// at least `min_idle_time`.
    pub fn pop_idle(&mut self, owner: Option<&str>, min_idle_time: Duration) -> Option<T> {
        let key = match owner {
            Some(owner) => self.owners.get(owner)?.keys.peek_lru()?.0,
            None => self.entries.peek_lru()?.0,
        };
        if self.entries.peek(key)?.last_used_at.elapsed() < min_idle_time {
            return None;
        }
        self.remove(&key.clone())
    }
}
