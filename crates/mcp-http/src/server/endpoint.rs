//! Validates each request and dispatches it to the stateless or the session-based code path.

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode, header};
use http_body::Body;
use mcp_core::__private::routing::{PROTOCOL_VERSION, SESSION_ID};
use mcp_core::__private::{QuotaOwner, QuotaPermit, sanitize_for_display};
use mcp_core::{Caller, Frame, Identity, Version};

use super::error_response::Rejection;
use super::reply::{self, Reply};
use super::{Endpoint, auth, modern, origin, request_body, session};

/// A request that has passed the host, origin and token checks.
pub(super) struct RequestContext {
    pub head: Arc<Parts>,
    pub identity: Option<Arc<Identity>>,
    /// The accounts to which the request's resources are charged.
    pub owner: QuotaOwner,
    /// The permit for the body's memory, if the body is large enough to be counted.
    pub memory_permit: Option<QuotaPermit>,
}

impl RequestContext {
    pub fn caller(&self) -> Caller {
        let mut caller = Caller::new().with_http(self.head.clone());
        caller.identity = self.identity.clone();
        caller
    }

    /// Parses `MCP-Protocol-Version`. The error is the header's value, if that is not a supported
    /// version.
    pub fn version(&self) -> Option<Result<Version, &HeaderValue>> {
        let value = self.head.headers.get(PROTOCOL_VERSION)?;
        Some(Version::ALL.into_iter().find(|version| value == version.as_str()).ok_or(value))
    }

    /// Rejects an unsupported `MCP-Protocol-Version`.
    pub fn check_version(&self) -> Result<(), Rejection> {
        let Some(Err(unknown)) = self.version() else { return Ok(()) };
        let message = format!(
            "MCP-Protocol-Version is unknown: {}",
            sanitize_for_display(unknown.as_bytes())
        );
        Err(Rejection::new(StatusCode::BAD_REQUEST, message))
    }
}

impl Endpoint {
    pub(super) async fn respond<B: Body<Data = Bytes>>(
        self: &Arc<Self>,
        request: http::Request<B>,
    ) -> Reply {
        let (head, body) = request.into_parts();
        if let Some(reply) = self.respond_to_probe(&head) {
            return reply;
        }
        let head = Arc::new(head);
        let origin = match self.origin_policy.check(&head) {
            Ok(origin) => origin,
            Err(rejection) => return rejection.into(),
        };
        let mut reply = self.route(head, body).await.unwrap_or_else(Reply::from);
        if let Some(origin) = origin {
            origin::add_cors_headers(origin, reply.headers_mut());
        }
        if self.standalone && self.lifecycle.is_draining() {
            reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        reply
    }

    // Futures that a stateless call does not need are boxed, which keeps this future small and
    // cheap to move.
    async fn route<B: Body<Data = Bytes>>(
        self: &Arc<Self>,
        head: Arc<Parts>,
        body: B,
    ) -> Result<Reply, Rejection> {
        if head.method == Method::OPTIONS {
            let mut reply = reply::from_status(StatusCode::NO_CONTENT);
            origin::add_preflight_headers(&head.headers, reply.headers_mut());
            return Ok(reply);
        }
        let path = head.uri.path();
        if head.method == Method::GET && path.starts_with(auth::METADATA_PATH) {
            return self.auth.build_metadata_reply();
        }
        if self.standalone && !self.matches_path(path) {
            return Err(Rejection::new(StatusCode::NOT_FOUND, "The MCP endpoint is at /mcp"));
        }
        let identity = self.auth.authenticate(&head).await?;
        let session_header = || head.headers.get(SESSION_ID)?.to_str().ok();
        let session_id = self.sse_session_id(&head).or_else(session_header);
        let owner = QuotaOwner::new(identity.as_deref(), session_id);
        let context = RequestContext { head, identity, owner, memory_permit: None };
        let reply = if context.head.method == Method::POST {
            self.route_post(context, body).await
        } else {
            Box::pin(self.route_bodyless_request(context)).await
        };
        Ok(reply.unwrap_or_else(Reply::from).map(|body| body.with_budget(self, owner)))
    }

    async fn route_post<B: Body<Data = Bytes>>(
        self: &Arc<Self>,
        mut context: RequestContext,
        body: B,
    ) -> Result<Reply, Rejection> {
        let body = request_body::read_body(self, &mut context, body).await?;
        let frame = Frame::parse(body).map_err(|error| {
            Rejection::from_response(StatusCode::BAD_REQUEST, error.to_response())
        })?;
        // A probe over HTTP+SSE must not receive a modern error, or the client would not fall back
        // to `initialize`.
        if self.sse_session_id(&context.head).is_none()
            && modern::is_stateless_request(&context, &frame)
        {
            modern::handle_post(self, context, frame).await
        } else {
            Box::pin(session::handle_post(self, context, frame)).await
        }
    }

    async fn route_bodyless_request(
        self: &Arc<Self>,
        context: RequestContext,
    ) -> Result<Reply, Rejection> {
        let in_session = context.head.headers.contains_key(SESSION_ID);
        let is_modern = matches!(context.version(), Some(Ok(version)) if version.is_modern());
        match context.head.method {
            Method::GET if in_session => session::handle_get(self, context).await,
            Method::DELETE if in_session => session::handle_delete(self, context).await,
            Method::GET if self.legacy_sse && !is_modern => session::open_sse(self, context).await,
            _ => Err(Rejection::method_not_allowed(
                "This is an MCP endpoint: POST a request, or send a session id in Mcp-Session-Id",
            )),
        }
    }

    /// Accepts `path` with or without a trailing slash, because many clients mishandle a redirected
    /// POST.
    fn matches_path(&self, path: &str) -> bool {
        match path.strip_suffix('/').unwrap_or(path) {
            "/mcp" => true,
            "/sse" => self.legacy_sse,
            _ => false,
        }
    }
}
