//! Liveness and readiness probes.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderValue, Method, StatusCode, header};

use super::reply::{self, Reply};
use super::{Endpoint, HttpService};

pub(super) type ReadinessCheck = dyn Fn() -> bool + Send + Sync;

impl HttpService {
    /// Also serves `GET /healthz`, which returns 200, and `GET /readyz`, which returns 503 while
    /// `is_ready` is false or the service shuts down. They have no body, need no token, and accept
    /// any `Host`, because an orchestrator probes by IP address.
    ///
    /// ```
    /// # fn configure(service: mcp_http::HttpService) -> mcp_http::HttpService {
    /// service.health_endpoints(|| std::path::Path::new("index.db").exists())
    /// # }
    /// ```
    pub fn health_endpoints(self, is_ready: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.configure(|endpoint| endpoint.readiness_check = Some(Arc::new(is_ready)))
    }
}

impl Endpoint {
    /// Returns `None` if `request` is not a probe.
    pub(super) fn respond_to_probe(&self, request: &Parts) -> Option<Reply> {
        let is_ready = self.readiness_check.as_ref()?;
        if !matches!(request.method, Method::GET | Method::HEAD) {
            return None;
        }
        let mut reply = reply::from_status(match request.uri.path() {
            "/healthz" => StatusCode::OK,
            "/readyz" if !self.lifecycle.is_draining() && is_ready() => StatusCode::OK,
            "/readyz" => StatusCode::SERVICE_UNAVAILABLE,
            _ => return None,
        });
        reply.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Some(reply)
    }
}
