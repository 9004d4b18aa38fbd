//! The event logs of legacy streams: one Redis stream per log, with a byte budget over all logs.
//!
//! A hash holds the total size, the size and owner of each log, and the size that each owner holds.
//! Sorted sets index all logs, and each owner's, by their last write.

use std::sync::LazyLock;

use bytes::Bytes;
use mcp_core::StoreError;
use mcp_http::EventLog;
use redis::Script;

use super::build_script_with_clock;
use crate::{Redis, to_expiry_millis};

/// KEYS: the log, the index, the sizes. ARGV: the entry id, the event, the owner, the prefix of the
/// owners' indexes, then the limits of [`EventLog`].
static APPEND: LazyLock<Script> = LazyLock::new(|| {
    build_script_with_clock(
        "local log, index, sizes, owner, owner_prefix = KEYS[1], KEYS[2], KEYS[3], ARGV[3], ARGV[4]
         local max_length, retention = tonumber(ARGV[5]), tonumber(ARGV[6])
         local max_total, max_held, overhead = tonumber(ARGV[7]), tonumber(ARGV[8]), tonumber(ARGV[9])
         local function get_size(field) return tonumber(redis.call('HGET', sizes, field) or 0) end
         local function charge(charged_log, charged_owner, bytes)
           bytes = math.max(bytes, -get_size('log:' .. charged_log))
           if bytes == 0 then return end
           for _, field in ipairs({'total', 'log:' .. charged_log, 'held:' .. charged_owner}) do
             if redis.call('HINCRBY', sizes, field, bytes) <= 0 then redis.call('HDEL', sizes, field) end
           end
         end
         local function evict(victim)
           local victim_owner = redis.call('HGET', sizes, 'owner:' .. victim) or owner
           charge(victim, victim_owner, -math.huge)
           redis.call('HDEL', sizes, 'owner:' .. victim)
           redis.call('ZREM', index, victim)
           redis.call('ZREM', owner_prefix .. victim_owner, victim)
           -- The indexes disagree if Redis has evicted one of their keys.
           redis.call('ZREM', owner_prefix .. owner, victim)
           redis.call('DEL', victim)
         end
         local function trim_oldest_event()
           local event = redis.call('XRANGE', log, '-', '+', 'COUNT', 1)[1][2][2]
           charge(log, owner, -(#event + overhead))
           redis.call('XTRIM', log, 'MAXLEN', redis.call('XLEN', log) - 1)
         end

         local added = redis.pcall('XADD', log, ARGV[1], 'event', ARGV[2])
         if type(added) == 'table' and added.err then
           -- An id that is not new is a retry of an append that took effect.
           if string.find(added.err, 'equal or smaller') then return 0 end
           return added
         end
         redis.call('ZREM', index, log)
         redis.call('ZREM', owner_prefix .. owner, log)
         if redis.call('XLEN', log) == 1 then charge(log, owner, -math.huge) end
         charge(log, owner, #ARGV[2] + overhead)
         if redis.call('XLEN', log) > max_length then trim_oldest_event() end
         for _, expired in ipairs(redis.call('ZRANGEBYSCORE', index, '-inf', now - retention, 'LIMIT', 0, 100)) do
           evict(expired)
         end
         while get_size('held:' .. owner) > max_held do
           local victim = redis.call('ZRANGE', owner_prefix .. owner, 0, 0)[1]
           if victim then evict(victim)
           elseif redis.call('XLEN', log) > 1 then trim_oldest_event()
           else break end
         end
         while get_size('total') > max_total do
           local victim = redis.call('ZRANGE', index, 0, 0)[1]
           if victim then evict(victim) else break end
         end
         redis.call('HSET', sizes, 'owner:' .. log, owner)
         redis.call('ZADD', index, now, log)
         redis.call('ZADD', owner_prefix .. owner, now, log)
         for _, key in ipairs({log, index, sizes, owner_prefix .. owner}) do redis.call('PEXPIRE', key, retention) end
         return 1",
    )
});

impl Redis {
    pub(super) async fn append_event(
        &self,
        log: &str,
        number: u64,
        event: &[u8],
    ) -> Result<(), StoreError> {
        let mut append = APPEND.key(self.build_key("events", log));
        append
            .key(self.build_key("event-logs", "by-last-write"))
            .key(self.build_key("event-logs", "sizes"));
        // Redis rejects the stream entry id 0-0, so the sequence part is 1.
        append.arg(format!("{number}-1")).arg(event);
        append.arg(EventLog::owner_of(log)).arg(self.build_key("event-logs", "of:"));
        append.arg(EventLog::MAX_LENGTH).arg(to_expiry_millis(EventLog::RETENTION));
        append
            .arg(EventLog::MAX_TOTAL_BYTES)
            .arg(EventLog::MAX_OWNER_BYTES)
            .arg(EventLog::EVENT_OVERHEAD_BYTES);
        self.select_connection(event.len()).invoke_script(&append).await
    }

    pub(super) async fn load_events(&self, log: &str, from: u64) -> Result<Vec<Bytes>, StoreError> {
        let mut range = redis::cmd("XRANGE");
        range.arg(self.build_key("events", log)).arg(from).arg("+");
        let entries: Vec<(String, (String, Vec<u8>))> = self.bulk.query(&range).await?;
        Ok(entries.into_iter().map(|(_id, (_field, event))| event.into()).collect())
    }
}
