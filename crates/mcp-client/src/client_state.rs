//! Client state that persists across reconnects.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use mcp_core::Connect;
use tokio::time::Instant;

use crate::ClientError;
use crate::builder::Settings;
use crate::cache::Cache;
use crate::call::OpenCalls;
use crate::subscribers::{Change, Subscribers};
use crate::tool_cache::ToolMetadataCache;

/// Holds no connection, so a connection's tasks can reference it without a reference cycle.
pub(crate) struct ClientState {
    pub name: String,
    pub settings: Settings,
    pub connector: Box<dyn Connect>,
    pub tool_cache: ToolMetadataCache,
    pub cache: Cache,
    pub open_calls: OpenCalls,
    pub subscribers: Subscribers,
    #[cfg(feature = "validate")]
    pub validators: crate::validate::Validators,
    next_id: AtomicI64,
}

impl ClientState {
    pub fn new(settings: Settings, connector: Box<dyn Connect>) -> Arc<Self> {
        // Request ids must be unique within a session, and the ids that a resumed session has used
        // are unknown.
        let first_id = if settings.resume.is_some() { fastrand::i64(1 << 24..1 << 30) } else { 1 };
        Arc::new(Self {
            name: settings.name.clone().unwrap_or_else(|| connector.label()),
            settings,
            connector,
            tool_cache: ToolMetadataCache::default(),
            cache: Cache::default(),
            open_calls: OpenCalls::default(),
            subscribers: Subscribers::default(),
            #[cfg(feature = "validate")]
            validators: Default::default(),
            next_id: AtomicI64::new(first_id),
        })
    }

    pub fn next_id(&self) -> i64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Reports a non-fatal error to `on_error`, or logs it as a warning.
    pub fn report_error(&self, error: ClientError) {
        let error = error.with_server(&self.name);
        match &self.settings.on_error {
            Some(callback) => callback(error),
            None => tracing::warn!("{}", mcp_core::__private::Secret::redact_all(error)),
        }
    }

    /// Invalidates the cached results and tool metadata that `change` affects.
    pub fn invalidate_caches(&self, change: &Change) {
        self.cache.invalidate(change);
        if matches!(change, Change::Tools | Change::Lagged) {
            self.tool_cache.expire();
        }
    }

    /// Returns the last time the connector waited for an interactive login.
    pub fn last_login_wait(&self) -> Option<Instant> {
        Instant::now().checked_sub(self.connector.time_since_user_interaction()?)
    }
}
