//! A chat store in an SQLite file.

use std::collections::VecDeque;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, stream};
use mcp_core::__private::lock;
use mcp_core::{BoxStream, Bus, Bytes, StoreError};
use rusqlite::{Connection, TransactionBehavior, params};
use tokio_util::task::AbortOnDropHandle;

use super::{ChatKey, ChatStore, StoreFuture};

const SCHEMA_VERSION: i64 = 1;
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS mcp_chat_schema (version INTEGER NOT NULL);
    INSERT INTO mcp_chat_schema SELECT 1 WHERE NOT EXISTS (SELECT * FROM mcp_chat_schema);
    CREATE TABLE IF NOT EXISTS mcp_chat_records (
        write_number INTEGER PRIMARY KEY AUTOINCREMENT, principal TEXT NOT NULL, chat_id TEXT NOT NULL,
        record_index INTEGER NOT NULL, record TEXT NOT NULL, UNIQUE (principal, chat_id, record_index));
    CREATE TABLE IF NOT EXISTS mcp_chat_leases (
        principal TEXT, chat_id TEXT, holder TEXT NOT NULL, expires_at INTEGER NOT NULL,
        PRIMARY KEY (principal, chat_id));
    CREATE TABLE IF NOT EXISTS mcp_chat_bus (
        id INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT NOT NULL, expires_at INTEGER NOT NULL, message BLOB NOT NULL);
    CREATE INDEX IF NOT EXISTS mcp_chat_bus_topic ON mcp_chat_bus (topic, id);";

/// The maximum wait for another process's write transaction.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
const BUS_POLL_INTERVAL: Duration = Duration::from_millis(200);
const BUS_MESSAGE_TTL: Duration = Duration::from_secs(60);

/// A [`ChatStore`] in an SQLite file, which the processes of one machine can share.
///
/// ```no_run
/// # async fn open() -> Result<(), mcp_core::StoreError> {
/// let store = mcp_chat::SqliteChatStore::open("chats.db").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct SqliteChatStore {
    connection: Arc<Mutex<Connection>>,
    /// Queues operations here, so that they do not each occupy a blocking thread.
    queue: Arc<tokio::sync::Mutex<()>>,
}

impl SqliteChatStore {
    /// Opens the database at `path`. A new file is readable only by its owner, on Unix.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let path = path.as_ref().to_owned();
        let open = move || {
            open_database(&path).map_err(|error| {
                StoreError::new(format_args!(
                    "cannot open the chat store {}: {error}",
                    path.display()
                ))
            })
        };
        let connection = tokio::task::spawn_blocking(open).await.map_err(StoreError::new)??;
        Ok(Self { connection: Arc::new(Mutex::new(connection)), queue: Arc::default() })
    }

    fn run_query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> StoreFuture<'static, T> {
        let Self { connection, queue } = self.clone();
        let operation = async move {
            let _permit = queue.lock().await;
            let result = tokio::task::spawn_blocking(move || query(&mut lock(&connection))).await;
            let result = result.map_err(StoreError::new)?;
            result.map_err(|error| StoreError::new(format_args!("SQLite failed: {error}")))
        };
        // The operation holds the queue, so it must complete even if its caller is no longer polled.
        Box::pin(async move {
            AbortOnDropHandle::new(tokio::spawn(operation)).await.map_err(StoreError::new)?
        })
    }
}

fn open_database(path: &Path) -> Result<Connection, Box<dyn std::error::Error>> {
    let mut options = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // Closing a descriptor of an existing database would release this process's locks on it.
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(error.into()),
        file => drop(file),
    }
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    transaction.execute_batch(SCHEMA)?;
    let version: i64 =
        transaction.query_row("SELECT version FROM mcp_chat_schema", [], |row| row.get(0))?;
    if version != SCHEMA_VERSION {
        return Err(format!(
            "its schema has version {version}, and this release reads version {SCHEMA_VERSION}"
        )
        .into());
    }
    transaction.commit()?;
    Ok(connection)
}

/// The Unix time in milliseconds after `offset` from now.
fn compute_timestamp(offset: Duration) -> i64 {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_add(offset);
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

fn get_timestamp() -> i64 {
    compute_timestamp(Duration::ZERO)
}

impl ChatStore for SqliteChatStore {
    fn acquire_lease<'a>(
        &'a self,
        key: &'a ChatKey,
        holder: &'a str,
        ttl: Duration,
    ) -> StoreFuture<'a, bool> {
        let (key, holder) = (key.clone(), holder.to_owned());
        self.run_query(move |connection| {
            connection
                .execute("DELETE FROM mcp_chat_leases WHERE expires_at <= ?", [get_timestamp()])?;
            let row_count = connection.execute(
                "INSERT OR IGNORE INTO mcp_chat_leases VALUES (?, ?, ?, ?)",
                params![key.principal, key.chat_id, holder, compute_timestamp(ttl)],
            )?;
            Ok(row_count > 0)
        })
    }

    fn renew_lease<'a>(
        &'a self,
        key: &'a ChatKey,
        holder: &'a str,
        ttl: Duration,
    ) -> StoreFuture<'a, bool> {
        let (key, holder) = (key.clone(), holder.to_owned());
        self.run_query(move |connection| {
            let row_count = connection.execute(
                "UPDATE mcp_chat_leases SET expires_at = ?
                 WHERE principal = ? AND chat_id = ? AND holder = ? AND expires_at > ?",
                params![
                    compute_timestamp(ttl),
                    key.principal,
                    key.chat_id,
                    holder,
                    get_timestamp()
                ],
            )?;
            Ok(row_count > 0)
        })
    }

    fn load_records<'a>(&'a self, key: &'a ChatKey) -> StoreFuture<'a, Vec<String>> {
        let key = key.clone();
        self.run_query(move |connection| {
            let mut select = connection.prepare(
                "SELECT record FROM mcp_chat_records WHERE principal = ? AND chat_id = ? ORDER BY record_index",
            )?;
            select.query_map([key.principal, key.chat_id], |row| row.get(0))?.collect()
        })
    }

    fn write_records<'a>(
        &'a self,
        key: &'a ChatKey,
        holder: &'a str,
        retained_count: usize,
        records: Vec<String>,
    ) -> StoreFuture<'a, bool> {
        let (ChatKey { principal, chat_id }, holder) = (key.clone(), holder.to_owned());
        let retained_count = i64::try_from(retained_count).unwrap_or(i64::MAX);
        self.run_query(move |connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let has_lease = transaction
                .prepare("SELECT 1 FROM mcp_chat_leases WHERE principal = ? AND chat_id = ? AND holder = ? AND expires_at > ?")?
                .exists(params![principal, chat_id, holder, get_timestamp()])?;
            if !has_lease {
                return Ok(false);
            }
            transaction.execute(
                "DELETE FROM mcp_chat_records WHERE principal = ? AND chat_id = ? AND record_index >= ?",
                params![principal, chat_id, retained_count],
            )?;
            for record in records {
                transaction.execute(
                    "INSERT INTO mcp_chat_records (principal, chat_id, record_index, record)
                     SELECT ?1, ?2, coalesce(max(record_index) + 1, 0), ?3 FROM mcp_chat_records
                     WHERE principal = ?1 AND chat_id = ?2",
                    params![principal, chat_id, record],
                )?;
            }
            transaction.commit().map(|()| true)
        })
    }

    fn list_chats<'a>(&'a self, principal: &'a str) -> StoreFuture<'a, Vec<String>> {
        let principal = principal.to_owned();
        self.run_query(move |connection| {
            let mut select = connection.prepare(
                "SELECT chat_id FROM mcp_chat_records WHERE principal = ?
                 GROUP BY chat_id ORDER BY max(write_number) DESC",
            )?;
            select.query_map([principal], |row| row.get(0))?.collect()
        })
    }

    fn bus(&self) -> Option<Arc<dyn Bus>> {
        Some(Arc::new(SqliteBus(self.clone())))
    }
}

impl fmt::Debug for SqliteChatStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqliteChatStore").finish_non_exhaustive()
    }
}

/// A table of recent messages, which each subscriber polls.
struct SqliteBus(SqliteChatStore);

impl Bus for SqliteBus {
    fn publish<'a>(&'a self, topic: &'a str, message: Bytes) -> StoreFuture<'a, ()> {
        let topic = topic.to_owned();
        self.0.run_query(move |connection| {
            connection
                .execute("DELETE FROM mcp_chat_bus WHERE expires_at <= ?", [get_timestamp()])?;
            connection.execute(
                "INSERT INTO mcp_chat_bus (topic, expires_at, message) VALUES (?, ?, ?)",
                params![topic, compute_timestamp(BUS_MESSAGE_TTL), &message[..]],
            )?;
            Ok(())
        })
    }

    fn subscribe<'a>(&'a self, topic: &'a str) -> StoreFuture<'a, BoxStream<'static, Bytes>> {
        Box::pin(async move {
            let last_id = self.0.run_query(|connection| {
                connection.query_row("SELECT coalesce(max(id), 0) FROM mcp_chat_bus", [], |row| {
                    row.get(0)
                })
            });
            let (store, topic, last_id) = (self.0.clone(), topic.into(), last_id.await?);
            let subscription = Subscription { store, topic, last_id, messages: VecDeque::new() };
            Ok(stream::unfold(subscription, Subscription::receive_message).boxed())
        })
    }
}

struct Subscription {
    store: SqliteChatStore,
    topic: String,
    last_id: i64,
    messages: VecDeque<(i64, Vec<u8>)>,
}

impl Subscription {
    async fn receive_message(mut self) -> Option<(Bytes, Self)> {
        loop {
            if let Some((id, message)) = self.messages.pop_front() {
                return Some((message.into(), Self { last_id: id, ..self }));
            }
            tokio::time::sleep(BUS_POLL_INTERVAL).await;
            let (topic, last_id) = (self.topic.clone(), self.last_id);
            let query = self.store.run_query(move |connection| {
                let mut select = connection.prepare(
                    "SELECT id, message FROM mcp_chat_bus WHERE topic = ? AND id > ? ORDER BY id",
                )?;
                select
                    .query_map(params![topic, last_id], |row| Ok((row.get(0)?, row.get(1)?)))?
                    .collect()
            });
            self.messages = query.await.ok()?;
        }
    }
}
