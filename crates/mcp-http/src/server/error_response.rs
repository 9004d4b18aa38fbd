//! HTTP error responses for rejected requests.

use std::fmt::Display;

use http::{HeaderName, HeaderValue, StatusCode, header};
use mcp_core::{RequestId, Response, RpcError, StoreError};

use super::reply::{self, Reply};

/// An HTTP error status with a JSON-RPC error as its body. The request had no effect.
pub(super) struct Rejection(Box<Details>);

struct Details {
    status: StatusCode,
    response: Response,
    header: Option<(HeaderName, HeaderValue)>,
}

impl Rejection {
    #[cold]
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self::from_error(status, RpcError::invalid_request(message))
    }

    #[cold]
    pub fn from_error(status: StatusCode, error: RpcError) -> Self {
        Self::from_response(status, Response { id: None, outcome: Err(error) })
    }

    #[cold]
    pub fn from_response(status: StatusCode, response: Response) -> Self {
        let retry_after = (header::RETRY_AFTER, HeaderValue::from_static("1"));
        let header = (status == StatusCode::SERVICE_UNAVAILABLE).then_some(retry_after);
        Self(Box::new(Details { status, response, header }))
    }

    pub fn overloaded(reason: impl Display) -> Self {
        let error =
            RpcError::overloaded(format!("The server cannot process the request now: {reason}"));
        Self::from_error(StatusCode::SERVICE_UNAVAILABLE, error)
    }

    pub fn method_not_allowed(message: &str) -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, message)
            .with_header(header::ALLOW, HeaderValue::from_static("POST"))
    }

    pub fn status(&self) -> StatusCode {
        self.0.status
    }

    pub fn message(&self) -> &str {
        self.0.response.outcome.as_ref().err().map_or("", |error| &error.message)
    }

    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.0.header = Some((name, value));
        self
    }

    /// Sets the id of the rejected request, unless the response already has one.
    pub fn with_request_id(mut self, id: Option<RequestId>) -> Self {
        self.0.response.id = self.0.response.id.or(id);
        self
    }
}

impl From<StoreError> for Rejection {
    fn from(error: StoreError) -> Self {
        tracing::warn!("rejected a legacy request because of a store error: {error}");
        Self::overloaded(error)
    }
}

impl From<Rejection> for Reply {
    fn from(rejection: Rejection) -> Self {
        let Details { status, response, header } = *rejection.0;
        let mut reply = reply::from_response(response);
        *reply.status_mut() = status;
        reply.headers_mut().extend(header);
        reply
    }
}
