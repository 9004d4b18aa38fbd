//! The keys that encrypt `requestState`: shared between replicas, rotated daily, and cached in memory
//! between refreshes.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use mcp_core::StoreError;
use mcp_server::StateKeys;
use redis::Script;

use super::build_script_with_clock;
use crate::{Redis, to_expiry_millis};

const REFRESH_INTERVAL: Duration = Duration::from_secs(10);
/// A new key is not used for encryption until every replica has had several refreshes in which to load
/// it.
const KEY_ACTIVATION_DELAY: Duration = Duration::from_secs(30);
const KEY_ROTATION_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);

/// KEYS: the sorted set of keys by creation time. ARGV: the age at which the newest key is rotated,
/// the new key, then the creation times and keys that the caller has cached, in case Redis has lost
/// them. The three newest keys are retained.
static SYNC: LazyLock<Script> = LazyLock::new(|| {
    build_script_with_clock(
        "for i = 3, #ARGV, 2 do redis.call('ZADD', KEYS[1], 'NX', ARGV[i], ARGV[i + 1]) end
         local newest = redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2]
         if not newest or math.max(now - newest, 0) >= tonumber(ARGV[1]) then
           redis.call('ZADD', KEYS[1], math.max(now, (newest or 0) + 1), ARGV[2])
         end
         redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -4)
         redis.call('EXPIRE', KEYS[1], 7 * 24 * 60 * 60)
         return {now, redis.call('ZRANGE', KEYS[1], 0, -1, 'WITHSCORES')}",
    )
});

/// The keys, oldest first, each with its creation time.
#[derive(Default)]
struct KeyRing {
    now: u64,
    keys: Vec<(Vec<u8>, u64)>,
}

impl KeyRing {
    /// Returns the encryption key, followed by the keys that are used only for decryption.
    fn to_ordered_keys(&self) -> Vec<Vec<u8>> {
        let is_active = |(_, created_at): &(_, u64)| {
            self.now.saturating_sub(*created_at) >= to_expiry_millis(KEY_ACTIVATION_DELAY)
        };
        let mut keys: Vec<_> = self.keys.iter().map(|(key, _)| key.clone()).collect();
        keys.rotate_left(self.keys.iter().rposition(is_active).unwrap_or(0));
        keys
    }
}

impl Redis {
    /// Adds a new key for `requestState` immediately, instead of at the daily rotation. Within a
    /// minute, all replicas in this [namespace](Self::namespace) encrypt with it. A key remains valid
    /// for decryption until three more have been added.
    pub async fn rotate_state_key(&self) -> Result<(), StoreError> {
        if self.namespace.is_none() {
            return Err(StoreError::new(
                "`rotate_state_key` requires a namespace: call `namespace(SERVER_NAME)` first",
            ));
        }
        self.sync_key_ring(&KeyRing::default(), Duration::ZERO).await.map(drop)
    }

    /// Returns keys that are refreshed from Redis for as long as another reference to `redis`
    /// exists.
    pub(super) async fn load_shared_state_keys(redis: Arc<Self>) -> Result<StateKeys, StoreError> {
        let mut ring = redis.sync_key_ring(&KeyRing::default(), KEY_ROTATION_INTERVAL).await?;
        let keys = StateKeys::new(ring.to_ordered_keys());
        let shared = keys.clone();
        tokio::spawn(async move {
            while Arc::strong_count(&redis) > 1 {
                tokio::time::sleep(REFRESH_INTERVAL).await;
                match redis.sync_key_ring(&ring, KEY_ROTATION_INTERVAL).await {
                    Ok(current) => ring = current,
                    Err(error) => tracing::debug!(
                        "cannot refresh the request-state keys, using the cached ones: {error}"
                    ),
                }
                shared.set(ring.to_ordered_keys());
            }
        });
        Ok(keys)
    }

    async fn sync_key_ring(
        &self,
        cached: &KeyRing,
        rotate_after: Duration,
    ) -> Result<KeyRing, StoreError> {
        let mut new_key = [0; 32];
        getrandom::fill(&mut new_key).map_err(StoreError::new)?;
        let mut sync = SYNC.key(self.build_key("state-keys", "by-birth"));
        sync.arg(rotate_after.as_secs() * 1000).arg(&new_key);
        for (key, created_at) in &cached.keys {
            sync.arg(created_at).arg(key);
        }
        let (now, keys) = self.invoke_script(&sync).await?;
        Ok(KeyRing { now, keys })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_key_verifies_immediately_but_signs_only_after_activation_delay() {
        let keys = vec![(vec![1], 0), (vec![2], 1_000), (vec![3], 100_000)];
        let order = |now| KeyRing { now, keys: keys.clone() }.to_ordered_keys().concat();
        assert_eq!(order(100_001), [2, 3, 1]);
        assert_eq!(order(130_000), [3, 1, 2]);
        assert_eq!(
            order(5),
            [1, 2, 3],
            "if no key is active yet, all replicas encrypt with the oldest"
        );
    }
}
