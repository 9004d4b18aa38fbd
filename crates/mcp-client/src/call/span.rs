//! The span of a request, by OpenTelemetry's semantic conventions for MCP.

use http::{HeaderMap, HeaderName, HeaderValue};
use mcp_core::__private::trace::{self, Propagator};
use mcp_core::Object;
use tracing::Span;
use tracing::field::Empty;

use super::{Output, RequestSpec};
use crate::ClientError;

#[inline]
pub(super) fn create_request_span(spec: &RequestSpec) -> Span {
    let span = tracing::info_span!(
        "mcp.request",
        otel.kind = "client",
        otel.name = Empty,
        otel.status_code = Empty,
        mcp.server = strip_url_path(&spec.client_state().name),
        mcp.method.name = Empty,
        gen_ai.operation.name = Empty,
        gen_ai.tool.name = Empty,
        gen_ai.prompt.name = Empty,
        rpc.status_code = Empty,
        "error.type" = Empty,
    );
    if !span.is_disabled() {
        trace::record_request(&span, &spec.method, || spec.params.name());
    }
    span
}

/// The default server name is a URL, and some services put a token in its path.
fn strip_url_path(name: &str) -> &str {
    match name.match_indices('/').nth(2) {
        Some((index, _)) if name[..index].contains("://") => &name[..index],
        _ => name,
    }
}

#[inline]
pub(super) fn record_outcome<T: Output>(span: &Span, outcome: Result<&T, &ClientError>) {
    match outcome {
        _ if span.is_disabled() => {}
        Ok(output) if output.is_tool_error() => trace::record_error(span, trace::TOOL_ERROR),
        Ok(_) => {}
        Err(error) => {
            span.record("rpc.status_code", error.rpc_error().map(|error| error.code.to_string()));
            trace::record_error(span, &get_error_type(error));
        }
    }
}

/// Returns the conventions' `error.type`: the JSON-RPC code, the HTTP status or the error's kind.
pub fn get_error_type(error: &ClientError) -> String {
    match (error.rpc_error(), error.transport_error().and_then(|error| error.status())) {
        (Some(error), _) => error.code.to_string(),
        (None, Some(status)) => status.as_str().to_owned(),
        (None, None) => format!("{:?}", error.kind()),
    }
}

/// Adds the current span's context to `meta` and `headers`. It replaces a forwarded context, whose
/// span is an ancestor of the current one.
#[inline(never)]
pub(super) fn inject_context(
    propagator: &dyn Propagator,
    meta: &mut Object,
    headers: &mut Option<Box<HeaderMap>>,
) {
    propagator.inject_context(&mut |key, value| {
        meta.insert(key, value.into());
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(key), HeaderValue::try_from(value)) {
            headers.get_or_insert_default().insert(name, value);
        }
    });
}
