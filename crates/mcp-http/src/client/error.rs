//! Constructors for the [`TransportError`]s of the HTTP transport.

use mcp_core::{TransportError, TransportErrorKind};

/// The request was not sent, and a retry cannot succeed.
pub(super) fn config(message: impl Into<String>) -> TransportError {
    TransportError::not_run(TransportErrorKind::Config, message)
}

/// The request was not sent, and a retry may succeed.
pub(super) fn connect_failed(message: impl Into<String>) -> TransportError {
    TransportError::not_run(TransportErrorKind::Connect, message)
}

/// The request was sent, and its response was not received completely.
pub(super) fn disconnected(message: impl Into<String>) -> TransportError {
    TransportError::outcome_unknown(TransportErrorKind::Closed, message)
}

/// The request was sent, and its response is invalid.
pub(super) fn malformed(message: impl Into<String>) -> TransportError {
    TransportError::outcome_unknown(TransportErrorKind::Malformed, message)
}
