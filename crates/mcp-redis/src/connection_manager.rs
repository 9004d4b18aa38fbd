//! A Redis connection that reconnects lazily after a failure.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use mcp_core::StoreError;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::io::tcp::socket2::TcpKeepalive;
use redis::{
    AsyncConnectionConfig, FromRedisValue, IntoConnectionInfo, Msg, ProtocolVersion, PushInfo,
    PushKind, RedisError, RedisResult, Value,
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::TIMEOUT;
use crate::bus::Channels;
use crate::large_messages::Inbox;

/// A former primary still serves reads and Pub/Sub, so a connection that does not write detects a
/// failover only by querying the server's role.
const ROLE_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// TCP keepalive probes detect that Redis is unreachable on an idle connection.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);

type ConnectFuture = Shared<BoxFuture<'static, Result<Connection, StoreError>>>;

pub(crate) struct ConnectionManager {
    client: redis::Client,
    response_timeout: Duration,
    /// For a connection that subscribes, the one over which it fetches large messages.
    bulk: Option<Arc<ConnectionManager>>,
    /// Concurrent callers share one connection attempt, so an outage delays each by at most one
    /// timeout.
    connect_future: Mutex<Option<ConnectFuture>>,
}

#[derive(Clone)]
pub(crate) struct Connection {
    redis: MultiplexedConnection,
    address: Arc<str>,
    disconnected: watch::Sender<bool>,
    _role_monitor: Arc<AbortOnDropHandle<()>>,
    pub inbox: Inbox,
    pub channels: Channels,
}

impl ConnectionManager {
    pub fn new(
        url: &str,
        response_timeout: Duration,
        bulk: Option<Arc<Self>>,
    ) -> Result<Self, StoreError> {
        // The URL may contain a password, so the error omits it.
        let invalid = |error| {
            StoreError::new(format_args!("not a Redis URL such as redis://127.0.0.1:6379: {error}"))
        };
        let info = url.into_connection_info().map_err(invalid)?;
        // The `redis` crate uses the process-wide rustls provider, and panics if the enabled
        // features do not select exactly one.
        #[cfg(feature = "tls")]
        if matches!(info.addr(), redis::ConnectionAddr::TcpTls { .. }) {
            #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        // With RESP3, the `redis` crate reports a disconnect immediately.
        let settings = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        let keepalive =
            TcpKeepalive::new().with_time(KEEPALIVE_INTERVAL).with_interval(KEEPALIVE_INTERVAL);
        let tcp = TcpSettings::default().set_nodelay(true).set_keepalive(keepalive);
        let info = info.set_redis_settings(settings).set_tcp_settings(tcp);
        Ok(Self {
            client: redis::Client::open(info).map_err(invalid)?,
            response_timeout,
            bulk,
            connect_future: Mutex::default(),
        })
    }

    /// The host and port, without the password.
    pub fn address(&self) -> String {
        self.client.get_connection_info().addr().to_string()
    }

    pub fn database(&self) -> i64 {
        self.client.get_connection_info().redis_settings().db()
    }

    pub async fn get_connection(&self) -> Result<Connection, StoreError> {
        let connect_future = {
            let mut current = mcp_core::__private::lock(&self.connect_future);
            current.take_if(|connect_future| match connect_future.peek() {
                Some(Ok(connection)) => *connection.disconnected.borrow(),
                Some(Err(_)) => true,
                None => false,
            });
            let connect = || {
                connect(
                    self.client.clone(),
                    self.address().into(),
                    self.response_timeout,
                    self.bulk.clone(),
                )
                .boxed()
                .shared()
            };
            current.get_or_insert_with(connect).clone()
        };
        connect_future.await
    }

    pub async fn query<T: FromRedisValue>(&self, command: &redis::Cmd) -> Result<T, StoreError> {
        self.run_command(|mut redis| async move { command.query_async(&mut redis).await }).await
    }

    pub async fn invoke_script<T: FromRedisValue>(
        &self,
        script: &redis::ScriptInvocation<'_>,
    ) -> Result<T, StoreError> {
        self.run_command(|mut redis| async move { script.invoke_async(&mut redis).await }).await
    }

    pub async fn run_transaction(&self, commands: &mut redis::Pipeline) -> Result<(), StoreError> {
        let commands = &*commands.atomic();
        self.run_command(|mut redis| async move { commands.exec_async(&mut redis).await }).await
    }

    /// Runs `command`. If a former primary rejects it, it had no effect, so it is retried once on a
    /// new connection. No other error is retried.
    async fn run_command<T, F>(
        &self,
        command: impl Fn(MultiplexedConnection) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = RedisResult<T>>,
    {
        match self.get_connection().await?.run(&command).await {
            Err(error) if is_failover_error(&error) => {
                self.get_connection().await?.run(&command).await
            }
            result => result,
        }
    }
}

/// Whether `error` is from a primary that has become a replica. The text is matched, because Redis 6
/// wraps an error inside a script in a generic `ERR`.
fn is_failover_error(error: &impl ToString) -> bool {
    let text = error.to_string().to_uppercase();
    ["READONLY", "READ ONLY REPLICA", "MASTERDOWN"].iter().any(|code| text.contains(code))
}

async fn connect(
    client: redis::Client,
    address: Arc<str>,
    response_timeout: Duration,
    bulk: Option<Arc<ConnectionManager>>,
) -> Result<Connection, StoreError> {
    let (disconnected, inbox) = (watch::Sender::new(false), Inbox::new());
    let (disconnect_sender, push_inbox) = (disconnected.clone(), inbox.clone());
    let on_push = move |push: PushInfo| {
        if push.kind == PushKind::Disconnection {
            disconnect_sender.send_replace(true);
        } else if let (Some(message), Some(bulk)) = (Msg::from_push_info(push), &bulk) {
            let payload = message.get_payload_bytes().to_vec().into();
            push_inbox.receive_message(message.get_channel_name(), payload, bulk);
        }
        Ok::<(), ()>(())
    };
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(TIMEOUT))
        .set_response_timeout(Some(response_timeout))
        .set_push_sender(on_push);
    let map_error = |error| map_redis_error(&address, &error);
    let mut redis =
        client.get_multiplexed_async_connection_with_config(&config).await.map_err(map_error)?;
    if let Some(reason) = find_unsupported_role(&mut redis).await.map_err(map_error)? {
        return Err(StoreError::new(reason));
    }
    let role_monitor = tokio::spawn(monitor_role(redis.clone(), disconnected.clone()));
    let _role_monitor = Arc::new(AbortOnDropHandle::new(role_monitor));
    Ok(Connection {
        redis,
        address,
        disconnected,
        _role_monitor,
        inbox,
        channels: Channels::default(),
    })
}

/// Returns the reason that the server is not a standalone primary, if any. Unlike `ROLE` and
/// `INFO`, `HELLO` needs no permission.
async fn find_unsupported_role(
    redis: &mut MultiplexedConnection,
) -> RedisResult<Option<&'static str>> {
    let fields: HashMap<String, Value> = redis::cmd("HELLO").arg(3).query_async(redis).await?;
    let has_value = |field, expected| {
        fields.get(field).and_then(|value| String::from_redis_value_ref(value).ok()).as_deref()
            == Some(expected)
    };
    Ok(if has_value("mode", "cluster") {
        Some(
            "Redis is in cluster mode, which is not supported; use a server with `cluster-enabled no`",
        )
    } else if has_value("mode", "sentinel") {
        Some("Redis is a Sentinel; use an address that leads to the primary")
    } else {
        has_value("role", "replica")
            .then_some("Redis is a read-only replica; use an address that leads to the primary")
    })
}

async fn monitor_role(mut redis: MultiplexedConnection, disconnected: watch::Sender<bool>) {
    while !*disconnected.borrow() {
        tokio::time::sleep(ROLE_CHECK_INTERVAL).await;
        if let Ok(Some(_)) = find_unsupported_role(&mut redis).await {
            disconnected.send_replace(true);
        }
    }
}

impl Connection {
    /// Runs `command` in one round trip. It is never retried, because it may have taken effect.
    pub async fn run<T, F>(
        &self,
        command: impl FnOnce(MultiplexedConnection) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = RedisResult<T>>,
    {
        command(self.redis.clone()).await.map_err(|error| {
            // After a failover, the former primary stays connected but rejects writes.
            if error.is_io_error() || error.is_unrecoverable_error() || is_failover_error(&error) {
                self.disconnected.send_replace(true);
            }
            map_redis_error(&self.address, &error)
        })
    }

    /// Completes when the connection has failed.
    pub fn wait_for_disconnect(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut disconnected = self.disconnected.subscribe();
        async move {
            let _ = disconnected.wait_for(|disconnected| *disconnected).await;
        }
    }
}

fn map_redis_error(address: &str, error: &RedisError) -> StoreError {
    // A server forwards this error to its clients, so the address is only logged.
    tracing::debug!("Redis at {address} failed: {error}");
    StoreError::new(format_args!("Redis is unavailable: {error}"))
}
