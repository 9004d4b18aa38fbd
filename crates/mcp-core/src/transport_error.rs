//! Transport-level errors.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;

use crate::RpcError;

/// A failure to send or receive a message. It reports whether the request may have been executed,
/// which determines whether a retry is safe.
///
/// The message includes the full cause but not the server's name, which the client adds.
///
/// ```
/// use mcp_core::{Outcome, TransportError, TransportErrorKind};
///
/// let error = TransportError::not_run(TransportErrorKind::Connect, "connection refused");
/// assert_eq!(error.outcome(), Outcome::NotRun);
/// ```
#[derive(Clone, Debug)]
pub struct TransportError(Box<ErrorDetails>);

#[derive(Clone, Debug)]
struct ErrorDetails {
    kind: TransportErrorKind,
    outcome: Outcome,
    message: String,
    status: Option<StatusCode>,
    rpc_error: Option<RpcError>,
    retry_after: Option<Duration>,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

/// The category of a transport error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransportErrorKind {
    /// The configuration is invalid, such as a malformed URL, a missing command or a forbidden
    /// redirect. Not retryable.
    Config,
    /// The server could not be reached.
    Connect,
    /// The connection or the response stream ended.
    /// [`Transport::is_closed`](crate::Transport::is_closed) reports whether the entire transport
    /// is closed.
    Closed,
    /// The legacy session has expired on the server. A new transport starts a new session.
    SessionExpired,
    /// Credentials are missing or were rejected. Neither a retry nor another protocol version can
    /// succeed.
    Unauthorized,
    /// An HTTP error status.
    Status,
    /// A message exceeds the size limit.
    TooLarge,
    /// The peer violated the protocol.
    Malformed,
    /// Messages arrived faster than they were consumed, and some were dropped.
    Lagged,
}

/// Whether a failed request may have been executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ExecutionStatus")]
pub enum Outcome {
    /// It was not executed: it was never sent, or was rejected before processing. It is safe to
    /// retry on any server.
    NotRun,
    /// It may have been executed, but no response arrived.
    Unknown,
    /// The server responded.
    #[doc(alias = "Responded")]
    Answered,
}

impl TransportError {
    /// Creates an error for a request that was definitely not executed.
    pub fn not_run(kind: TransportErrorKind, message: impl Into<String>) -> Self {
        Self::outcome_unknown(kind, message).with_outcome(Outcome::NotRun)
    }

    /// Creates an error for a request that may have been executed.
    pub fn outcome_unknown(kind: TransportErrorKind, message: impl Into<String>) -> Self {
        let (outcome, message) = (Outcome::Unknown, message.into());
        Self(Box::new(ErrorDetails {
            kind,
            outcome,
            message,
            status: None,
            rpc_error: None,
            retry_after: None,
            source: None,
        }))
    }

    /// Creates an error for a message that exceeds `limit` bytes.
    pub fn too_large(limit: usize) -> Self {
        let size = if limit.is_multiple_of(1 << 20) {
            format!("{} MiB", limit >> 20)
        } else {
            format!("{limit} bytes")
        };
        let message =
            format!("a message is larger than the size limit of {size} (`max_message_size`)");
        Self::outcome_unknown(TransportErrorKind::TooLarge, message)
    }

    /// Sets the execution status of the request.
    pub fn with_outcome(mut self, outcome: Outcome) -> Self {
        self.0.outcome = outcome;
        self
    }

    /// Replaces the error message.
    pub fn with_message(mut self, message: impl Into<String>) -> Self {
        self.0.message = message.into();
        self
    }

    /// Sets the HTTP status.
    pub fn with_status(mut self, status: StatusCode) -> Self {
        self.0.status = Some(status);
        self
    }

    /// Sets the JSON-RPC error from the body of an HTTP error response.
    pub fn with_rpc_error(mut self, error: RpcError) -> Self {
        self.0.rpc_error = Some(error);
        self
    }

    /// Sets the retry delay that the server requested.
    pub fn with_retry_after(mut self, delay: Duration) -> Self {
        self.0.retry_after = Some(delay);
        self
    }

    /// Sets the underlying error, for callers that downcast.
    pub fn with_source(mut self, source: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        self.0.source = Some(source.into().into());
        self
    }

    /// The error category.
    pub fn kind(&self) -> TransportErrorKind {
        self.0.kind
    }

    /// Whether the request may have been executed.
    pub fn outcome(&self) -> Outcome {
        self.0.outcome
    }

    /// The HTTP status, if the server responded.
    pub fn status(&self) -> Option<StatusCode> {
        self.0.status
    }

    /// The JSON-RPC error from the body of an HTTP error response.
    pub fn rpc_error(&self) -> Option<&RpcError> {
        self.0.rpc_error.as_ref()
    }

    /// The retry delay that the server requested.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }
}

impl fmt::Display for TransportError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl Error for TransportError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
