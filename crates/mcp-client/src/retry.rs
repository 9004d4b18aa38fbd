//! Classification of transient errors, and retry delays.

use std::time::Duration;

use mcp_core::__private::is_transient_status;
use mcp_core::{RpcError, TransportError, TransportErrorKind};

use crate::ClientError;

/// The backoff is reset after a connection or a stream has stayed open for this long.
pub(crate) const BACKOFF_RESET_AFTER: Duration = Duration::from_secs(10);

/// Returns whether `error` is transient, so that a retry may succeed.
pub(crate) fn is_transient(error: &TransportError) -> bool {
    use TransportErrorKind::{Closed, Connect, SessionExpired, Status};
    match error.kind() {
        Connect | Closed | SessionExpired => true,
        Status => error.status().is_some_and(is_transient_status),
        _ => false,
    }
}

/// Like [`is_transient`], but also true for an `OVERLOADED` error response.
pub(crate) fn is_retryable(error: &ClientError) -> bool {
    error.transport_error().is_some_and(is_transient)
        || error.rpc_error().is_some_and(|error| error.code == RpcError::OVERLOADED)
}

/// Returns the server's `Retry-After` if present, or the backoff delay for `retry_count`.
pub(crate) fn retry_delay(error: Option<&TransportError>, retry_count: u32) -> Duration {
    error.and_then(TransportError::retry_after).unwrap_or_else(|| backoff_delay(retry_count))
}

pub(crate) fn backoff_delay(failure_count: u32) -> Duration {
    mcp_core::__private::backoff_delay(
        Duration::from_millis(250),
        Duration::from_secs(30),
        failure_count,
    )
}
