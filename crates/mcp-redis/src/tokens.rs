//! Stores users' OAuth tokens, with a lock that ensures each refresh token is used once.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::BoxFuture;
use mcp_oauth::{StoreLock, TokenStore};
use redis::Script;

use crate::{Redis, to_expiry_millis};

/// The TTL of stored tokens. Every refresh resets it, and it exceeds the time for which providers
/// keep an unused refresh token valid.
const TOKEN_TTL: Duration = Duration::from_secs(180 * 24 * 60 * 60);

/// The lease that [`TokenStore::lock`] requires: the lock of a crashed holder is released after
/// this time.
const LEASE_DURATION: Duration = Duration::from_secs(120);

const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(25);

/// Deletes the lock only for its holder, so that a holder whose lease expired cannot release the
/// next holder's lock.
static UNLOCK: LazyLock<Script> = LazyLock::new(|| {
    Script::new("if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end")
});

impl TokenStore for Redis {
    fn load<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<Option<String>>> {
        Box::pin(async move {
            self.query(redis::cmd("GET").arg(self.build_key("login", key)))
                .await
                .map_err(io::Error::other)
        })
    }

    fn save<'a>(&'a self, key: &'a str, value: String) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move {
            let mut set = redis::cmd("SET");
            set.arg(self.build_key("login", key))
                .arg(value)
                .arg("PX")
                .arg(to_expiry_millis(TOKEN_TTL));
            self.query(&set).await.map_err(io::Error::other)
        })
    }

    fn remove<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move {
            self.query(redis::cmd("DEL").arg(self.build_key("login", key)))
                .await
                .map_err(io::Error::other)
        })
    }

    fn lock<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<StoreLock>> {
        Box::pin(async move {
            let mut holder_id = [0; 16];
            getrandom::fill(&mut holder_id).map_err(|error| io::Error::other(error.to_string()))?;
            // Create the guard first, so that the lock is released even if this future is dropped
            // just as it is acquired.
            let lease =
                Lease { redis: self.clone(), key: self.build_key("login-lock", key), holder_id };
            let mut acquire = redis::cmd("SET");
            acquire
                .arg(&lease.key)
                .arg(&holder_id)
                .arg("NX")
                .arg("PX")
                .arg(to_expiry_millis(LEASE_DURATION));
            while !self.query::<bool>(&acquire).await.map_err(io::Error::other)? {
                tokio::time::sleep(LOCK_RETRY_INTERVAL).await;
            }
            Ok(StoreLock::new(lease))
        })
    }
}

struct Lease {
    redis: Redis,
    key: String,
    holder_id: [u8; 16],
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let (redis, key, holder_id) =
            (self.redis.clone(), std::mem::take(&mut self.key), self.holder_id);
        runtime.spawn(async move {
            if let Err(error) = redis.invoke_script::<()>(UNLOCK.key(key).arg(&holder_id)).await {
                tracing::warn!("cannot release the token lock, which stays held until its lease of {LEASE_DURATION:?} expires: {error}");
            }
        });
    }
}
