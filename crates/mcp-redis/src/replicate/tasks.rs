//! Tasks: one hash per task, with a revision number and an opaque record.

use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::BoxFuture;
use mcp_core::StoreError;
use mcp_server::{StoredTask, TaskStore};
use redis::Script;

use crate::{MAX_ORDINARY_VALUE_BYTES, Redis, to_expiry_millis};

static SAVE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local stored = tonumber(redis.call('HGET', KEYS[1], 'revision') or 0)
         if stored + 1 ~= tonumber(ARGV[1]) then return 0 end
         redis.call('HSET', KEYS[1], 'revision', ARGV[1], 'record', ARGV[2])
         redis.call('PEXPIRE', KEYS[1], ARGV[3])
         return 1",
    )
});

/// KEYS: the task. ARGV: the maximum size of the record. Returns nil if the record is larger.
static LOAD_SMALL: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('HSTRLEN', KEYS[1], 'record') > tonumber(ARGV[1]) then return nil end
         return redis.call('HMGET', KEYS[1], 'revision', 'record')",
    )
});

type TaskFields = (Option<u64>, Option<Vec<u8>>);

impl TaskStore for Redis {
    fn load<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<Option<StoredTask>, StoreError>> {
        Box::pin(async move {
            let key = self.build_key("task", id);
            let small: Option<TaskFields> =
                self.invoke_script(LOAD_SMALL.key(&key).arg(MAX_ORDINARY_VALUE_BYTES)).await?;
            let (revision, record) = match small {
                Some(fields) => fields,
                None => {
                    self.bulk
                        .query(redis::cmd("HMGET").arg(&key).arg("revision").arg("record"))
                        .await?
                }
            };
            Ok(revision
                .zip(record)
                .map(|(revision, record)| StoredTask { revision, record: record.into() }))
        })
    }

    fn save<'a>(
        &'a self,
        id: &'a str,
        task: StoredTask,
        ttl: Duration,
    ) -> BoxFuture<'a, Result<bool, StoreError>> {
        Box::pin(async move {
            let mut save = SAVE.key(self.build_key("task", id));
            self.select_connection(task.record.len())
                .invoke_script(
                    save.arg(task.revision).arg(&*task.record).arg(to_expiry_millis(ttl)),
                )
                .await
        })
    }
}
