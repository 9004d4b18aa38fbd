//! Divides the gateway's request limit among servers, and each server's part among callers.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use mcp_core::__private::{Quota, QuotaError, QuotaOwner, QuotaPermit, lock};
use mcp_core::{Caller, RpcError};
use mcp_tools::ToolError;

/// One of several servers can use this fraction of the limit, so that a caller whose calls to it
/// hang still has capacity for the others.
const SERVER_SHARE_DIVISOR: usize = 3;

#[derive(Default)]
pub(super) struct CallLimits {
    max_requests: AtomicUsize,
    all_servers: Quota,
    by_server: Mutex<HashMap<String, Quota>>,
}

impl CallLimits {
    /// Raises the limit to `max_requests`. Each derived gateway enforces its own lower one.
    pub fn raise_limit(&self, max_requests: usize) {
        self.max_requests.fetch_max(max_requests, Ordering::Relaxed);
    }

    /// Counts one call of `caller` to `server` until the permits are dropped.
    pub fn acquire(&self, server: &str, caller: &Caller) -> Result<[QuotaPermit; 2], ToolError> {
        let max_requests = self.max_requests.load(Ordering::Relaxed);
        let server_limit = max_requests.div_ceil(SERVER_SHARE_DIVISOR);
        let to_error = |error: QuotaError| {
            let name = server.escape_debug();
            let cause =
                error.describe(format_args!("share of `max_requests` for the server `{name}`"));
            ToolError::protocol(RpcError::overloaded(format!(
                "Too many calls: {cause}; retry later"
            )))
        };
        let mut by_server = lock(&self.by_server);
        let quota = match by_server.get(server) {
            Some(quota) => quota,
            None => by_server.entry(server.to_owned()).or_default(),
        };
        let server_account = QuotaOwner::new(None, Some(server));
        Ok([
            quota.try_acquire(caller.into(), 1, server_limit).map_err(to_error)?,
            self.all_servers.try_acquire(server_account, 1, max_requests).map_err(to_error)?,
        ])
    }
}
