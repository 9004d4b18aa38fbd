//! Code that runs around every request of every method.

use std::fmt;
use std::time::{Duration, SystemTime};

use crate::names::method;
use crate::{BoxFuture, Caller, Payload, RpcError, routing};

/// Code that runs around every request: it can inspect or change the request, respond to it itself,
/// and inspect or change the outcome. `E` is the error type of the endpoint that it wraps.
///
/// An async closure that takes an [`Invocation`] and a [`Next`] implements it.
///
/// ```
/// use mcp_core::{BoxFuture, Invocation, Middleware, Next, Payload, RpcError};
///
/// /// Rejects one method.
/// struct DenyMethod(&'static str);
///
/// impl Middleware for DenyMethod {
///     fn handle(&self, call: Invocation, next: Next) -> BoxFuture<'_, Result<Payload, RpcError>> {
///         Box::pin(async move {
///             if call.method() == self.0 {
///                 return Err(RpcError::method_not_found(self.0));
///             }
///             next.run(call).await
///         })
///     }
/// }
/// ```
pub trait Middleware<E = RpcError>: Send + Sync + 'static {
    /// Handles `call`, usually by passing it to `next`.
    fn handle(&self, call: Invocation, next: Next<E>) -> BoxFuture<'_, Result<Payload, E>>;
}

impl<E, F, Fut> Middleware<E> for F
where
    F: Fn(Invocation, Next<E>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Payload, E>> + Send + 'static,
{
    fn handle(&self, call: Invocation, next: Next<E>) -> BoxFuture<'_, Result<Payload, E>> {
        Box::pin(self(call, next))
    }
}

type RunFn<E> = dyn FnOnce(Invocation) -> BoxFuture<'static, Result<Payload, E>> + Send;

/// The remaining middleware and the endpoint.
pub struct Next<E = RpcError>(Box<RunFn<E>>);

impl<E> Next<E> {
    /// Wraps `run`, which stands for the endpoint. Use it to test a middleware.
    pub fn new<F>(run: impl FnOnce(Invocation) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Payload, E>> + Send + 'static,
    {
        Self(Box::new(move |call| Box::pin(run(call))))
    }

    /// Runs `call` and returns its outcome. On a server, the outcome of a request that the client
    /// cancels is the error [`RpcError::CANCELLED`].
    pub fn run(self, call: Invocation) -> impl Future<Output = Result<Payload, E>> + Send {
        (self.0)(call)
    }
}

impl<E> fmt::Debug for Next<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}

/// A request as [`Middleware`] sees it. A clone shares the bytes of `params`.
#[derive(Clone)]
#[non_exhaustive]
pub struct Invocation {
    /// The sender. A change applies to the remaining middleware and the handler.
    pub caller: Caller,
    /// The params as JSON. They have not been validated.
    pub params: Payload,
    /// Identifies the logical call: all requests of a multi round-trip call have the same value.
    pub call_id: u64,
    /// The number of earlier requests in the logical call.
    pub round: u32,
    /// When the first request of the logical call arrived.
    pub started_at: SystemTime,
    method: std::borrow::Cow<'static, str>,
}

impl Invocation {
    /// Creates the first request of a call that starts now, with a `call_id` of 0.
    pub fn new(
        method: impl Into<std::borrow::Cow<'static, str>>,
        params: Payload,
        caller: Caller,
    ) -> Self {
        let started_at = SystemTime::now();
        Self { caller, params, call_id: 0, round: 0, started_at, method: method.into() }
    }

    /// The method, such as `tools/call`.
    pub fn method(&self) -> &str {
        &self.method
    }

    /// Parses the name of the tool or prompt, the resource URI or the task ID from `params`.
    pub fn name(&self) -> Option<String> {
        let key = match self.method() {
            method::SUBSCRIBE | method::UNSUBSCRIBE => "uri",
            method::TASK_RESULT => "taskId",
            method => routing::name_key(method)?,
        };
        self.params.get(key)
    }

    /// The subject of the caller's verified token.
    pub fn subject(&self) -> Option<&str> {
        self.caller.identity.as_ref().map(|identity| identity.subject.as_str())
    }

    /// The time since [`started_at`](Self::started_at).
    pub fn elapsed(&self) -> Duration {
        self.started_at.elapsed().unwrap_or_default()
    }
}

impl fmt::Debug for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // `params` is omitted because arguments can contain secrets.
        f.debug_struct("Invocation")
            .field("method", &self.method)
            .field("call_id", &self.call_id)
            .field("round", &self.round)
            .finish_non_exhaustive()
    }
}

/// The classification of a request's outcome, for logs and metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallStatus {
    /// A result.
    Ok,
    /// A tool result with `isError`.
    ToolError,
    /// The logical call is not complete: the client continues it with another request.
    InputRequired,
    /// The client cancelled the request or disconnected.
    Cancelled,
    /// A JSON-RPC error with this code.
    Error(i64),
}

impl CallStatus {
    /// Classifies `outcome`.
    pub fn from_outcome(outcome: &Result<Payload, RpcError>) -> Self {
        let result = match outcome {
            Ok(result) => result,
            Err(error) if error.code == RpcError::CANCELLED => return Self::Cancelled,
            Err(error) => return Self::Error(error.code),
        };
        if result.get::<String>("resultType").is_some_and(|kind| kind == "input_required") {
            Self::InputRequired
        } else if result.get("isError") == Some(true) {
            Self::ToolError
        } else {
            Self::Ok
        }
    }
}
