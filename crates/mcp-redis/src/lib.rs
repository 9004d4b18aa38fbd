//! Shared state on Redis, so that replicas of an MCP server work behind any load balancer.
//!
//! ```no_run
//! use mcp_redis::Redis;
//! use mcp_server::Server;
//!
//! async fn run(server: Server) -> Result<(), Box<dyn std::error::Error>> {
//!     let service = Redis::connect("redis://127.0.0.1").await?.replicate(server).await?;
//!     Ok(service.serve("127.0.0.1:8000").await?)
//! }
//! ```

mod bus;
#[cfg(feature = "chat")]
mod chats;
mod connection_manager;
mod large_messages;
#[cfg(feature = "server")]
mod replicate;
#[cfg(feature = "oauth")]
mod tokens;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use mcp_core::StoreError;
use redis::FromRedisValue;

use connection_manager::ConnectionManager;

/// The connect timeout, and the response timeout of an ordinary command. Redis typically responds
/// in under a millisecond.
const TIMEOUT: Duration = Duration::from_secs(2);
/// The response timeout of a command that transfers a large value.
const BULK_TIMEOUT: Duration = Duration::from_secs(30);
/// The size above which a value is transferred over the bulk connection.
const MAX_ORDINARY_VALUE_BYTES: usize = 256 << 10;

/// A handle to one Redis server, version 6 or later, which stores the state that replicas share.
///
/// It implements [`mcp_core::Bus`] and, depending on features, a session store, a task store, a
/// token store and a chat store. While Redis is unavailable, each operation fails within two seconds, or 30 for a
/// large value. The first operation after it recovers, or after a failover, reconnects.
#[derive(Clone)]
pub struct Redis {
    commands: Arc<ConnectionManager>,
    /// A separate connection, because Redis closes a subscriber's connection when its output buffer
    /// limit is exceeded.
    subscriptions: Arc<ConnectionManager>,
    /// A separate connection for large values, so that they do not make other commands time out.
    bulk: Arc<ConnectionManager>,
    namespace: Option<Arc<str>>,
}

impl Redis {
    /// Connects to `redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`, or with the `tls` feature to
    /// `rediss://`. Fails if Redis is in cluster mode or is a replica.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, StoreError> {
        let create_manager =
            |timeout, bulk| ConnectionManager::new(url.as_ref(), timeout, bulk).map(Arc::new);
        let bulk = create_manager(BULK_TIMEOUT, None)?;
        let redis = Self {
            commands: create_manager(TIMEOUT, None)?,
            subscriptions: create_manager(TIMEOUT, Some(bulk.clone()))?,
            bulk,
            namespace: None,
        };
        match redis.query(&redis::cmd("PING")).await {
            Ok(()) => Ok(redis),
            Err(error) => {
                Err(StoreError::new(format_args!("{}: {error}", redis.commands.address())))
            }
        }
    }

    /// Isolates this service's keys and messages from those of other services on the same Redis
    /// server.
    ///
    /// A replicated server's namespace is its name by default.
    pub fn namespace(self, namespace: impl AsRef<str>) -> Self {
        // Escape `:`, so that no namespace is a prefix of another namespace's keys.
        let escaped = namespace.as_ref().replace('%', "%25").replace(':', "%3A");
        Self { namespace: Some(escaped.into()), ..self }
    }

    /// Builds a key. The `1` in the prefix is the version of the key layout.
    fn build_key(&self, kind: &str, name: &str) -> String {
        format!("mcp1:{}:{kind}:{name}", self.namespace.as_deref().unwrap_or_default())
    }

    async fn query<T: FromRedisValue>(&self, command: &redis::Cmd) -> Result<T, StoreError> {
        self.commands.query(command).await
    }

    async fn invoke_script<T: FromRedisValue>(
        &self,
        script: &redis::ScriptInvocation<'_>,
    ) -> Result<T, StoreError> {
        self.commands.invoke_script(script).await
    }

    /// Returns the connection for a command with a value of `size` bytes.
    fn select_connection(&self, size: usize) -> &ConnectionManager {
        if size > MAX_ORDINARY_VALUE_BYTES { &self.bulk } else { &self.commands }
    }
}

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redis")
            .field("address", &self.commands.address())
            .field("namespace", &self.namespace)
            .finish()
    }
}

/// Converts `duration` to milliseconds, clamped to the range that Redis accepts as an expiry.
#[cfg(any(feature = "server", feature = "oauth", feature = "chat"))]
fn to_expiry_millis(duration: Duration) -> u64 {
    duration.as_millis().clamp(1, 1 << 44) as u64
}
