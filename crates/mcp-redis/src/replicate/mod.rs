//! Runs a server as one of several replicas.

mod event_logs;
mod permissions;
mod sessions;
mod state_keys;
mod tasks;

use std::sync::Arc;

use mcp_core::{Handler, StoreError};
use mcp_http::HttpService;
use mcp_server::Server;
use redis::Script;

use crate::Redis;

impl Redis {
    /// Makes `server` one replica of all those that use this Redis and namespace.
    ///
    /// Its legacy sessions, tasks and notifications are shared through Redis. So are the keys that
    /// encrypt `requestState`, unless the server has its own. A stateless call does not access Redis.
    ///
    /// `server` may also be a handler that wraps a [`Server`], such as a gateway. It is configured
    /// with [`Server::update`], so its clones use Redis too.
    ///
    /// Fails if the Redis user lacks a permission that a replica needs.
    pub async fn replicate(
        &self,
        server: impl Handler + AsRef<Server>,
    ) -> Result<HttpService, StoreError> {
        // `update` changes the server in place, so the settings also apply to a wrapping handler.
        let inner = server.as_ref();
        let redis = match self.namespace {
            Some(_) => self.clone(),
            None => self.clone().namespace(inner.name()),
        };
        redis.check_permissions().await?;
        // The keys are refreshed for as long as the server holds this `Arc`.
        let bus = Arc::new(redis.clone());
        if !inner.has_state_keys() {
            let keys = Self::load_shared_state_keys(bus.clone()).await?;
            inner.update(|server| server.state_keys(keys));
        }
        inner.update(|server| server.bus(bus).task_store(redis.clone()));
        Ok(HttpService::new(server).session_store(redis.clone(), redis))
    }
}

/// Builds a script that defines `now` as Redis's time in milliseconds, because the replicas' clocks
/// may differ.
fn build_script_with_clock(body: &str) -> Script {
    let clock = "local time = redis.call('TIME')
                 local now = time[1] * 1000 + math.floor(time[2] / 1000)";
    Script::new(&format!("{clock}\n{body}"))
}
