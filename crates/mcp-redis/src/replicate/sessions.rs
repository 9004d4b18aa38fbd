//! Legacy sessions: one string per session, and sorted sets that index all sessions, and each
//! principal's, by last use.

use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use mcp_core::StoreError;
use mcp_http::{SessionLimits, SessionStore};
use redis::Script;

use super::build_script_with_clock;
use crate::{Redis, to_expiry_millis};

/// KEYS: the session, the index, the principal's index. ARGV: idle timeout, record, `max_sessions`,
/// `displace_after`, the principal's share, the prefix of the principals' indexes, and the offset of
/// the principal in a session's key.
static CREATE: LazyLock<Script> = LazyLock::new(|| {
    build_script_with_clock(
        "for i = 2, 3 do redis.call('ZREMRANGEBYSCORE', KEYS[i], '-inf', now - ARGV[1]) end
         local full_index = redis.call('ZCARD', KEYS[3]) >= tonumber(ARGV[5]) and KEYS[3]
           or redis.call('ZCARD', KEYS[2]) >= tonumber(ARGV[3]) and KEYS[2]
         if full_index then
           local oldest = redis.call('ZRANGEBYSCORE', full_index, '-inf', now - ARGV[4], 'LIMIT', 0, 1)[1]
           if not oldest then return 0 end
           redis.call('ZREM', KEYS[2], oldest)
           redis.call('ZREM', ARGV[6] .. string.sub(oldest, ARGV[7] + 1), oldest)
           redis.call('DEL', oldest)
         end
         redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[1])
         for i = 2, 3 do
           redis.call('ZADD', KEYS[i], now, KEYS[1])
           redis.call('PEXPIRE', KEYS[i], ARGV[1])
         end
         return 1",
    )
});

/// KEYS: the session, the index, the principal's index. ARGV: idle timeout.
static LOAD: LazyLock<Script> = LazyLock::new(|| {
    build_script_with_clock(
        "local record = redis.call('GET', KEYS[1])
         if record then
           for i = 2, 3 do redis.call('ZADD', KEYS[i], now, KEYS[1]) end
           for i = 1, 3 do redis.call('PEXPIRE', KEYS[i], ARGV[1]) end
         end
         return record",
    )
});

/// KEYS: the session. ARGV: the expected record, the new record.
static REPLACE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
         redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL')
         return 1",
    )
});

impl Redis {
    fn build_session_keys(&self, key: &str) -> [String; 3] {
        let principal_index = self.build_principal_index_key(SessionLimits::principal_of(key));
        [self.build_key("session", key), self.build_key("sessions", "by-last-use"), principal_index]
    }

    fn build_principal_index_key(&self, principal: &str) -> String {
        self.build_key("sessions", &format!("of:{principal}"))
    }
}

impl SessionStore for Redis {
    fn create<'a>(
        &'a self,
        key: &'a str,
        record: Bytes,
        limits: SessionLimits,
    ) -> BoxFuture<'a, Result<bool, StoreError>> {
        Box::pin(async move {
            let (keys, principal) =
                (self.build_session_keys(key), SessionLimits::principal_of(key));
            let mut create = CREATE.key(&keys);
            create.arg(to_expiry_millis(limits.idle_timeout)).arg(&*record);
            create.arg(limits.max_sessions).arg(to_expiry_millis(limits.displace_after));
            create.arg(limits.max_sessions_of(principal)).arg(self.build_principal_index_key(""));
            create.arg(self.build_key("session", "").len() + SessionLimits::ID_LENGTH);
            self.invoke_script(&create).await
        })
    }

    fn load<'a>(
        &'a self,
        key: &'a str,
        limits: SessionLimits,
    ) -> BoxFuture<'a, Result<Option<Bytes>, StoreError>> {
        Box::pin(async move {
            let mut load = LOAD.key(&self.build_session_keys(key));
            let record: Option<Vec<u8>> =
                self.invoke_script(load.arg(to_expiry_millis(limits.idle_timeout))).await?;
            Ok(record.map(Bytes::from))
        })
    }

    fn replace<'a>(
        &'a self,
        key: &'a str,
        old: Bytes,
        new: Bytes,
    ) -> BoxFuture<'a, Result<bool, StoreError>> {
        Box::pin(async move {
            self.invoke_script(REPLACE.key(self.build_key("session", key)).arg(&*old).arg(&*new))
                .await
        })
    }

    fn remove<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            let [session, index, principal_index] = self.build_session_keys(key);
            let mut remove = redis::pipe();
            remove.del(&session).zrem(index, &session).zrem(principal_index, &session);
            self.commands.run_transaction(&mut remove).await
        })
    }

    fn append<'a>(
        &'a self,
        log: &'a str,
        number: u64,
        event: Bytes,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move { self.append_event(log, number, &event).await })
    }

    fn events<'a>(
        &'a self,
        log: &'a str,
        from: u64,
    ) -> BoxFuture<'a, Result<Vec<Bytes>, StoreError>> {
        Box::pin(self.load_events(log, from))
    }
}
