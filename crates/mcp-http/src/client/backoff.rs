//! Exponential backoff for reopening an event stream.

use std::time::Duration;

use mcp_core::__private::is_transient_status;
use mcp_core::{TransportError, TransportErrorKind};

/// Short enough that a user does not notice it, and long enough for under three attempts per
/// second.
const INITIAL_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(30);

/// The minimum SSE `retry:` delay. A shorter one would cause a reconnect storm against a server
/// that closes every stream.
pub(super) const MIN_RETRY_DELAY: Duration = Duration::from_millis(100);

/// A stream that stayed open this long counts as successful, however it ended.
pub(super) const STABLE_STREAM_DURATION: Duration = Duration::from_secs(5);

/// Returns the delay after `failure_count` consecutive failures.
pub(super) fn compute_delay(failure_count: u32) -> Duration {
    mcp_core::__private::backoff_delay(INITIAL_DELAY, MAX_DELAY, failure_count)
}

/// Whether `error`, from opening a stream, is transient.
pub(super) fn is_retryable(error: &TransportError) -> bool {
    match error.status() {
        // 409: the server has not yet detected that the previous stream is closed.
        Some(status) => status == 409 || is_transient_status(status),
        None => matches!(error.kind(), TransportErrorKind::Connect | TransportErrorKind::Closed),
    }
}
