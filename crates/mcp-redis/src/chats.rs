//! Stores conversations: a list of records and a lease for each, and an index for each principal.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use mcp_chat::{ChatKey, ChatStore};
use mcp_core::{Bus, StoreError};
use redis::Script;

use crate::{Redis, to_expiry_millis};

type StoreFuture<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// An expiry of zero deletes the lease.
static RENEW_LEASE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('PEXPIRE', KEYS[1], ARGV[2]) or 0",
    )
});

/// The keys are the lease, the records and the index. The arguments are the holder, the chat id, the
/// number of retained records, and the new records.
static WRITE_RECORDS: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
        if ARGV[3] == '0' then redis.call('DEL', KEYS[2]) else redis.call('LTRIM', KEYS[2], 0, ARGV[3] - 1) end
        for index = 4, #ARGV do redis.call('RPUSH', KEYS[2], ARGV[index]) end
        if redis.call('EXISTS', KEYS[2]) == 0 then
            redis.call('ZREM', KEYS[3], ARGV[2])
        else
            local latest = redis.call('ZREVRANGE', KEYS[3], 0, 0, 'WITHSCORES')[2] or 0
            redis.call('ZADD', KEYS[3], latest + 1, ARGV[2])
        end
        return 1",
    )
});

impl Redis {
    fn build_chat_key(&self, kind: &str, key: &ChatKey) -> String {
        let ChatKey { principal, chat_id, .. } = key;
        self.build_key(kind, &format!("{}:{principal}:{chat_id}", principal.len()))
    }
}

impl ChatStore for Redis {
    fn acquire_lease<'a>(
        &'a self,
        key: &'a ChatKey,
        holder: &'a str,
        ttl: Duration,
    ) -> StoreFuture<'a, bool> {
        let mut set = redis::cmd("SET");
        set.arg(self.build_chat_key("chat-lease", key)).arg(holder).arg("NX");
        set.arg("PX").arg(to_expiry_millis(ttl));
        Box::pin(async move { self.query(&set).await })
    }

    fn renew_lease<'a>(
        &'a self,
        key: &'a ChatKey,
        holder: &'a str,
        ttl: Duration,
    ) -> StoreFuture<'a, bool> {
        let mut renew = RENEW_LEASE.key(self.build_chat_key("chat-lease", key));
        renew.arg(holder).arg(if ttl.is_zero() { 0 } else { to_expiry_millis(ttl) });
        Box::pin(async move { self.invoke_script(&renew).await })
    }

    fn load_records<'a>(&'a self, key: &'a ChatKey) -> StoreFuture<'a, Vec<String>> {
        let range = redis::Cmd::lrange(self.build_chat_key("chat", key), 0, -1);
        Box::pin(async move { self.query(&range).await })
    }

    fn write_records<'a>(
        &'a self,
        key: &'a ChatKey,
        holder: &'a str,
        retained_count: usize,
        records: Vec<String>,
    ) -> StoreFuture<'a, bool> {
        let mut write = WRITE_RECORDS.key(self.build_chat_key("chat-lease", key));
        write.key(self.build_chat_key("chat", key)).key(self.build_key("chats", &key.principal));
        write.arg(holder).arg(&key.chat_id).arg(retained_count).arg(records);
        Box::pin(async move { self.invoke_script(&write).await })
    }

    fn list_chats<'a>(&'a self, principal: &'a str) -> StoreFuture<'a, Vec<String>> {
        let range = redis::Cmd::zrevrange(self.build_key("chats", principal), 0, -1);
        Box::pin(async move { self.query(&range).await })
    }

    fn bus(&self) -> Option<Arc<dyn Bus>> {
        Some(Arc::new(self.clone()))
    }
}
