//! Client errors.

use std::error::Error;
use std::fmt;

use mcp_core::__private::negotiation::NegotiationError;
use mcp_core::__private::sanitize_for_display;
use mcp_core::types::{CallToolResult, ElicitRequest};
use mcp_core::{Outcome, RpcError, TransportError};

use crate::input::is_web_url;

/// Maximum number of elicitation URLs in an error message.
const MAX_DISPLAYED_URLS: usize = 4;

/// The error of a failed request. Its message names the server, the operation and the cause.
///
/// A tool execution error is not a `ClientError`: it is a [`CallToolResult`] whose `is_error()` is
/// true.
///
/// ```
/// use mcp_client::{Client, Outcome};
///
/// async fn charge(client: &Client) {
///     match client.call_tool("charge", ()).await {
///         Ok(result) => println!("{}", result.text()),
///         Err(error) if error.outcome() == Outcome::Unknown => eprintln!("the charge may have succeeded: {error}"),
///         Err(error) => eprintln!("{error}"),
///     }
/// }
/// ```
#[derive(Clone)]
pub struct ClientError(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ClientErrorKind,
    outcome: Outcome,
    server: String,
    operation: Option<String>,
    cause: String,
    rpc: Option<RpcError>,
    transport: Option<TransportError>,
    result: Option<CallToolResult>,
}

/// The category of a [`ClientError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClientErrorKind {
    /// The transport failed; see [`ClientError::transport_error`].
    Transport,
    /// The server sent an error response; see [`ClientError::rpc_error`].
    Rpc,
    /// A timeout expired. The request was cancelled, and the connection stays open.
    Timeout,
    /// The server does not declare the capability, or supports no allowed protocol version.
    Unsupported,
    /// The result does not match the method's result type.
    Malformed,
    /// A list exceeds a pagination limit. [`List::page`](crate::List::page) still fetches it.
    LimitExceeded,
    /// The request cannot be encoded, for example because its arguments are not an object.
    InvalidRequest,
    /// The server requires input that the client did not provide.
    Input,
    /// A tool's output does not match its output schema; see [`ClientError::result`].
    InvalidOutput,
    /// A skill file does not match the skill's entry.
    Unverified,
    /// The task was cancelled.
    Cancelled,
    /// The client was closed.
    Closed,
}

/// Lets middleware fail a request as if the server had responded with `error`.
impl From<RpcError> for ClientError {
    fn from(error: RpcError) -> Self {
        Self::from_rpc(error)
    }
}

impl ClientError {
    /// Returns the error category.
    pub fn kind(&self) -> ClientErrorKind {
        self.0.kind
    }

    /// Returns whether the request may have run on the server.
    pub fn outcome(&self) -> Outcome {
        self.0.outcome
    }

    /// Returns the server name, as in [`Client::name`](crate::Client::name).
    pub fn server(&self) -> &str {
        &self.0.server
    }

    /// Returns the server's JSON-RPC error, from a response or from the body of an HTTP error.
    pub fn rpc_error(&self) -> Option<&RpcError> {
        self.0.rpc.as_ref()
    }

    /// Returns the transport error, which includes any HTTP status.
    pub fn transport_error(&self) -> Option<&TransportError> {
        self.0.transport.as_ref()
    }

    /// Returns the tool's result if the error is [`ClientErrorKind::InvalidOutput`].
    pub fn result(&self) -> Option<&CallToolResult> {
        self.0.result.as_ref()
    }

    /// Creates an error with no server name; [`with_server`](Self::with_server) sets it.
    #[cold]
    pub(crate) fn new(kind: ClientErrorKind, outcome: Outcome, cause: impl fmt::Display) -> Self {
        Self(Box::new(Details {
            kind,
            outcome,
            server: String::new(),
            operation: None,
            cause: cause.to_string(),
            rpc: None,
            transport: None,
            result: None,
        }))
    }

    pub(crate) fn invalid_request(cause: impl fmt::Display) -> Self {
        Self::new(ClientErrorKind::InvalidRequest, Outcome::NotRun, cause)
    }

    pub(crate) fn undeclared_capability(capability: &str) -> Self {
        let cause = format!("the server does not declare the `{capability}` capability");
        Self::new(ClientErrorKind::Unsupported, Outcome::NotRun, cause)
    }

    pub(crate) fn malformed(cause: impl fmt::Display) -> Self {
        let cause = format!(
            "the result is malformed: {}",
            sanitize_for_display(cause.to_string().as_bytes())
        );
        Self::new(ClientErrorKind::Malformed, Outcome::Answered, cause)
    }

    pub(crate) fn closed() -> Self {
        Self::new(ClientErrorKind::Closed, Outcome::NotRun, "the client is closed")
    }

    pub(crate) fn from_rpc(error: RpcError) -> Self {
        let mut cause =
            format!("{} (error {})", sanitize_for_display(error.message.as_bytes()), error.code);
        let elicitations = get_required_elicitations(&error);
        let urls = elicitations.iter().filter_map(|request| request.url.as_deref());
        for url in urls.filter(|url| is_displayable_url(url)).take(MAX_DISPLAYED_URLS) {
            cause += &format!("; open {url} and then retry");
        }
        let is_overloaded = error.code == RpcError::OVERLOADED;
        let outcome = if is_overloaded { Outcome::NotRun } else { Outcome::Answered };
        let mut this = Self::new(ClientErrorKind::Rpc, outcome, cause);
        this.0.rpc = Some(error);
        this
    }

    pub(crate) fn from_transport(error: TransportError) -> Self {
        // Modern servers send some JSON-RPC errors, such as "method not found", with status 400 or
        // 404.
        let is_response = error.rpc_error().is_some()
            && error.kind() == mcp_core::TransportErrorKind::Status
            && error.status().is_some_and(|status| matches!(status.as_u16(), 400 | 404));
        let kind = if is_response { ClientErrorKind::Rpc } else { ClientErrorKind::Transport };
        let outcome = match error.outcome() {
            Outcome::Unknown if is_response => Outcome::Answered,
            outcome => outcome,
        };
        let mut this = Self::new(kind, outcome, &error);
        this.0.rpc = error.rpc_error().cloned();
        this.0.transport = Some(error);
        this
    }

    pub(crate) fn from_negotiation(error: NegotiationError) -> Self {
        match error {
            NegotiationError::Transport(error) => Self::from_transport(error),
            NegotiationError::Rejected(error) => Self::from_rpc(error).with_operation("initialize"),
            NegotiationError::NoCommonVersion(_) => {
                Self::new(ClientErrorKind::Unsupported, Outcome::NotRun, error)
            }
            NegotiationError::Malformed(cause) => Self::malformed(cause),
        }
    }

    pub(crate) fn with_server(mut self, server: &str) -> Self {
        server.clone_into(&mut self.0.server);
        self
    }

    /// Sets the operation name, unless an inner operation has already set it.
    pub(crate) fn with_operation(mut self, operation: impl Into<String>) -> Self {
        self.0.operation.get_or_insert_with(|| operation.into());
        self
    }

    pub(crate) fn with_outcome(mut self, outcome: Outcome) -> Self {
        self.0.outcome = outcome;
        self
    }

    pub(crate) fn with_note(mut self, note: impl fmt::Display) -> Self {
        self.0.cause = format!("{} ({note})", self.0.cause);
        self
    }

    #[cfg(feature = "validate")]
    pub(crate) fn with_result(mut self, result: CallToolResult) -> Self {
        self.0.result = Some(result);
        self
    }
}

/// Returns the elicitations of a 2025-11-25 `URL_ELICITATION_REQUIRED` error.
pub(crate) fn get_required_elicitations(error: &RpcError) -> Vec<ElicitRequest> {
    let data = error.data.as_ref().filter(|_| error.code == RpcError::URL_ELICITATION_REQUIRED);
    data.and_then(|data| data.get("elicitations")).unwrap_or_default()
}

/// Whether `url` can be shown unmodified. A truncated or escaped URL would be invalid.
fn is_displayable_url(url: &str) -> bool {
    is_web_url(url) && url.len() <= 4096 && url.bytes().all(|byte| byte.is_ascii_graphic())
}

impl fmt::Display for ClientError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { server, operation, cause, .. } = &*self.0;
        match operation {
            Some(operation) => write!(f, "`{server}`: {operation}: {cause}"),
            None => write!(f, "`{server}`: {cause}"),
        }
    }
}

/// Formats the message for output from `main` and `unwrap`. Omits the result, which may contain
/// secrets.
impl fmt::Debug for ClientError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} [{:?}, {:?}]", self.0.kind, self.0.outcome)
    }
}

impl Error for ClientError {
    /// Returns the transport error's source, because `Display` already includes the transport
    /// error.
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.transport.as_ref()?.source()
    }
}
