//! The error of a tool call.

use std::error::Error;
use std::fmt;

use mcp_core::types::InputRequest;
use mcp_core::{Json, Object, RpcError};

use super::NeedsInput;

/// The error of a tool call. Its message is sent to the model or the client as a result with
/// `isError`.
///
/// Any error, `String` or `anyhow::Error` converts into one, so `?` works on all of them. For that
/// reason it does not implement [`Error`] itself; [`CallFailed`] does.
///
/// ```
/// use mcp_tools::{ToolError, ToolErrorKind};
///
/// fn parse_port(text: &str) -> Result<u16, ToolError> {
///     Ok(text.strip_prefix(':').ok_or("the colon is missing")?.parse()?)
/// }
/// assert_eq!(parse_port("80").unwrap_err().kind(), ToolErrorKind::Failed);
/// ```
#[derive(Clone, PartialEq)]
pub struct ToolError(Box<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ToolErrorKind,
    message: String,
    rpc_error: Option<RpcError>,
    requests: Object<InputRequest>,
    state: Option<Json>,
    /// Whether `message` was not written for callers.
    is_internal: bool,
}

impl PartialEq for Inner {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, &self.message, &self.rpc_error)
            == (other.kind, &other.message, &other.rpc_error)
            && (&self.requests, &self.state) == (&other.requests, &other.state)
    }
}

/// The kind of a [`ToolError`], which determines whether the call can be retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolErrorKind {
    /// The tool ran, and reported an error.
    Failed,
    /// The arguments were rejected, so the tool did not run.
    InvalidArguments,
    /// The tool is known not to have run, for example because its server was unreachable.
    NotRun,
    /// The tool may have run, for example if its response was lost.
    OutcomeUnknown,
    /// The tool must be called again with the responses to its input requests.
    NeedsInput,
    /// A JSON-RPC error, which a server sends as an error response.
    Protocol,
}

impl ToolError {
    fn new(kind: ToolErrorKind, message: impl fmt::Display) -> Self {
        let (message, requests) = (message.to_string(), Object::new());
        Self(Box::new(Inner {
            kind,
            message,
            rpc_error: None,
            requests,
            state: None,
            is_internal: false,
        }))
    }

    /// [`ToolErrorKind::Failed`]
    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(ToolErrorKind::Failed, message)
    }

    /// Logs `error`, and returns a failure with a generic message. To do that for every error that
    /// `?` converts, use [`Tool::mask_errors`](super::Tool::mask_errors).
    ///
    /// ```
    /// use mcp_tools::ToolError;
    ///
    /// let error = ToolError::internal("cannot connect to postgres://app:secret@db");
    /// assert_eq!(error.to_string(), "An internal error occurred.");
    /// ```
    pub fn internal(error: impl fmt::Display) -> Self {
        Self::failed(format_args!("{error:#}")).mark_internal().mask_if_internal()
    }

    /// Marks the message as one that was not written for callers.
    #[doc(hidden)]
    pub fn mark_internal(mut self) -> Self {
        self.0.is_internal = true;
        self
    }

    /// Logs an internal message, and replaces it by one that states only the outcome.
    #[doc(hidden)]
    pub fn mask_if_internal(self) -> Self {
        if !self.0.is_internal {
            return self;
        }
        tracing::error!(error = self.0.message, "an internal error was withheld from its caller");
        let message = match self.kind() {
            ToolErrorKind::NotRun => "The tool is unavailable, so the call was not run.",
            ToolErrorKind::OutcomeUnknown => {
                "The connection to the tool failed; the call's outcome is unknown."
            }
            _ => "An internal error occurred.",
        };
        Self::new(self.kind(), message)
    }

    pub(crate) fn with_message(mut self, message: String) -> Self {
        self.0.message = message;
        self
    }

    /// [`ToolErrorKind::InvalidArguments`]
    pub fn invalid_arguments(message: impl fmt::Display) -> Self {
        Self::new(ToolErrorKind::InvalidArguments, message)
    }

    /// [`ToolErrorKind::NotRun`]
    pub fn not_run(message: impl fmt::Display) -> Self {
        Self::new(ToolErrorKind::NotRun, message)
    }

    /// [`ToolErrorKind::OutcomeUnknown`]
    pub fn outcome_unknown(message: impl fmt::Display) -> Self {
        Self::new(ToolErrorKind::OutcomeUnknown, message)
    }

    /// [`ToolErrorKind::Protocol`]
    pub fn protocol(error: RpcError) -> Self {
        let mut this = Self::new(ToolErrorKind::Protocol, &error);
        this.0.rpc_error = Some(error);
        this
    }

    /// Forwards input requests from an upstream server, as a gateway does. The next round reads the
    /// responses from [`Context::input_responses`](super::Context::input_responses), and `state` from
    /// [`Context::state`](super::Context::state).
    pub fn needs_input(requests: Object<InputRequest>, state: Option<String>) -> Self {
        let mut this = Self::new(ToolErrorKind::NeedsInput, NeedsInput);
        (this.0.requests, this.0.state) = (requests, state.map(Json::from));
        this
    }

    /// The kind of error.
    pub fn kind(&self) -> ToolErrorKind {
        self.0.kind
    }

    /// The JSON-RPC error, if this is one.
    pub fn rpc_error(&self) -> Option<&RpcError> {
        self.0.rpc_error.as_ref()
    }

    pub(super) fn into_input_requests(self) -> (Object<InputRequest>, Option<Json>) {
        (self.0.requests, self.0.state)
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for ToolError {
    fn from(error: E) -> Self {
        let error = error.into();
        if let Some(CallFailed(original)) = error.downcast_ref() {
            return original.clone();
        }
        if error.is::<NeedsInput>() {
            return Self::needs_input(Object::new(), None);
        }
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| (*cause).source()) {
            // Many errors already include their source in their message.
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::failed(message).mark_internal()
    }
}

impl fmt::Display for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

/// A [`ToolError`] that implements [`Error`], so that `?` can convert it into an application's
/// error type. Inside a tool, `?` converts it back losslessly.
#[derive(Clone, Debug, PartialEq)]
pub struct CallFailed(pub ToolError);

impl From<ToolError> for CallFailed {
    fn from(error: ToolError) -> Self {
        Self(error)
    }
}

impl fmt::Display for CallFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for CallFailed {}
