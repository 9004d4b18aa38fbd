//! The error of a chat request.

use std::error::Error;
use std::fmt;

use http::StatusCode;
use mcp_tools::__private::chat::MASKED_RUN_ERROR;

/// A rejected or failed request: an HTTP status, and a message for the browser.
///
/// `?` converts any error to a 500 with a generic message, and logs the error.
///
/// ```
/// use http::StatusCode;
///
/// let error = mcp_chat::ChatError::new(StatusCode::PAYMENT_REQUIRED, "Your credit is used up.");
/// assert_eq!(error.status(), 402);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChatError {
    status: StatusCode,
    message: String,
}

impl ChatError {
    /// Creates an error whose `message` the browser receives.
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    /// The status of the response.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub(crate) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for ChatError {
    fn from(error: E) -> Self {
        let error = error.into();
        tracing::error!(%error, "a chat request failed");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, MASKED_RUN_ERROR)
    }
}

impl fmt::Display for ChatError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
