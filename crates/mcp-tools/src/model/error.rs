//! The error of a model request.

use std::time::Duration;

use http::StatusCode;

/// A model request failed: the provider rejected it, was unreachable, or ended the response early.
///
/// ```
/// use mcp_tools::model::{ModelError, ModelErrorKind};
///
/// let body = r#"{"error": {"message": "prompt is too long: 210000 tokens > 200000 maximum"}}"#;
/// let status = http::StatusCode::BAD_REQUEST;
/// let error = ModelError::from_http_response("claude", status, &Default::default(), body);
/// assert_eq!((error.kind(), error.status()), (ModelErrorKind::ContextOverflow, Some(status)));
/// assert!(!error.is_retryable());
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ModelError {
    message: String,
    kind: ModelErrorKind,
    status: Option<StatusCode>,
    is_retryable: bool,
    retry_after: Option<Duration>,
}

/// The category of a [`ModelError`]. `RateLimit` and `Unavailable` are retried, and so is an empty
/// response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ModelErrorKind {
    /// The request exceeds the model's context window, or the provider's request size limit.
    ContextOverflow,
    /// A rate limit that resets shortly.
    RateLimit,
    /// The account's credit, spending limit or daily quota is exhausted.
    Quota,
    /// The API key is missing or invalid, or lacks a permission.
    Authentication,
    /// The model refused, or the provider blocked the prompt.
    Refusal,
    /// The provider or the adapter rejected the request.
    InvalidRequest,
    /// The provider is unreachable or overloaded, or failed while it generated the response.
    Unavailable,
    /// The response is empty, cannot be decoded, or has an unknown finish reason.
    InvalidResponse,
    /// Any other error.
    Other,
}

impl ModelError {
    /// A permanent error, of the kind [`Other`](ModelErrorKind::Other).
    pub fn new(message: impl Into<String>) -> Self {
        let (message, kind) = (message.into(), ModelErrorKind::Other);
        Self { message, kind, status: None, is_retryable: false, retry_after: None }
    }

    /// A transient error such as a dropped connection, of the kind
    /// [`Unavailable`](ModelErrorKind::Unavailable).
    pub fn retryable(message: impl Into<String>) -> Self {
        Self::new(message).with_kind(ModelErrorKind::Unavailable)
    }

    /// Sets the kind, and with it whether the error [is retryable](Self::is_retryable).
    pub fn with_kind(self, kind: ModelErrorKind) -> Self {
        let is_retryable = matches!(kind, ModelErrorKind::RateLimit | ModelErrorKind::Unavailable);
        Self { kind, is_retryable, ..self }
    }

    /// Sets the HTTP status of the provider's response.
    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status: Some(status), ..self }
    }

    /// Sets the delay that the provider requested before a retry.
    pub fn with_retry_after(self, delay: Duration) -> Self {
        Self { retry_after: Some(delay), ..self }
    }

    pub(super) fn with_retryable(self, is_retryable: bool) -> Self {
        Self { is_retryable, ..self }
    }

    /// The category of the error.
    pub fn kind(&self) -> ModelErrorKind {
        self.kind
    }

    /// The HTTP status, if the provider responded with an error status or reported one in a stream.
    pub fn status(&self) -> Option<StatusCode> {
        self.status
    }

    /// Whether a retry of the same request may succeed.
    pub fn is_retryable(&self) -> bool {
        self.is_retryable
    }

    /// The delay that the provider requested before a retry, if any.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}
