//! The duration histograms of MCP requests, as middleware.

use std::time::Instant;

use mcp_client::__private::get_error_type;
use mcp_client::ClientError;
use mcp_core::__private::trace::{TOOL_ERROR, get_name_attribute, is_server_error, truncate_name};
use mcp_core::{BoxFuture, Invocation, Middleware, Next, Payload, RpcError};
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Histogram, Meter};

use crate::build_duration_histogram;

const BOUNDS: &[f64] =
    &[0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];

/// Middleware that records `mcp.server.operation.duration` on a server, and
/// `mcp.client.operation.duration` on a client. Add it first, so that it also measures the requests
/// that other middleware rejects. The [crate documentation](crate) has an example.
#[derive(Clone, Debug)]
pub struct RequestMetrics {
    client_duration: Histogram<f64>,
    server_duration: Histogram<f64>,
}

impl RequestMetrics {
    /// Creates the histograms in `meter`.
    pub fn new(meter: &Meter) -> Self {
        let build = |name| build_duration_histogram(meter, name, BOUNDS);
        Self {
            client_duration: build("mcp.client.operation.duration"),
            server_duration: build("mcp.server.operation.duration"),
        }
    }
}

impl Middleware for RequestMetrics {
    fn handle(&self, call: Invocation, next: Next) -> BoxFuture<'_, Result<Payload, RpcError>> {
        Box::pin(measure_request(&self.server_duration, call, next, |error| {
            (Some(error.code), is_server_error(error.code).then(|| error.code.to_string()))
        }))
    }
}

impl Middleware<ClientError> for RequestMetrics {
    fn handle(
        &self,
        call: Invocation,
        next: Next<ClientError>,
    ) -> BoxFuture<'_, Result<Payload, ClientError>> {
        Box::pin(measure_request(&self.client_duration, call, next, |error| {
            (error.rpc_error().map(|error| error.code), Some(get_error_type(error)))
        }))
    }
}

/// `classify_error` returns an error's `rpc.status_code` and `error.type`.
async fn measure_request<E>(
    histogram: &Histogram<f64>,
    call: Invocation,
    next: Next<E>,
    classify_error: fn(&E) -> (Option<i64>, Option<String>),
) -> Result<Payload, E> {
    let mut measurement = Measurement {
        histogram,
        call: call.clone(),
        started_at: Instant::now(),
        status_code: None,
        error_type: Some("Cancelled".to_owned()),
    };
    let outcome = next.run(call).await;
    (measurement.status_code, measurement.error_type) = match &outcome {
        Ok(result) => (None, (result.get("isError") == Some(true)).then(|| TOOL_ERROR.to_owned())),
        Err(error) => classify_error(error),
    };
    outcome
}

/// Recorded on drop, because a client cancels a request by dropping its future.
struct Measurement<'a> {
    histogram: &'a Histogram<f64>,
    call: Invocation,
    started_at: Instant,
    status_code: Option<i64>,
    error_type: Option<String>,
}

impl Drop for Measurement<'_> {
    fn drop(&mut self) {
        // Unknown methods and names are omitted: each would create a time series.
        let method = match self.status_code {
            Some(RpcError::METHOD_NOT_FOUND) => "_OTHER",
            _ => truncate_name(self.call.method()),
        };
        let mut attributes = vec![KeyValue::new("mcp.method.name", method.to_owned())];
        if self.status_code.is_none_or(is_server_error)
            && let Some(key) = get_name_attribute(method)
            && let Some(name) = self.call.name()
        {
            attributes.push(KeyValue::new(key, truncate_name(&name).to_owned()));
        }
        attributes.extend(
            self.status_code.map(|code| KeyValue::new("rpc.status_code", code.to_string())),
        );
        attributes.extend(self.error_type.take().map(|value| KeyValue::new("error.type", value)));
        self.histogram.record(self.started_at.elapsed().as_secs_f64(), &attributes);
    }
}
