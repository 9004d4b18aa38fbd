//! Span attributes, and the hook through which `mcp-otel` propagates trace context.

use std::sync::OnceLock;

use tracing::Span;

use crate::names::method;

/// The `error.type` of a tool result with `isError`, as the conventions define it.
pub const TOOL_ERROR: &str = "_OTHER";

/// The maximum size of a name that a peer supplies, in a span or a metric.
const MAX_NAME_BYTES: usize = 128;

/// Set by `mcp-otel`. It is global like the subscriber whose spans it reads.
pub static PROPAGATOR: OnceLock<&'static dyn Propagator> = OnceLock::new();

/// Converts between spans and W3C Trace Context fields.
pub trait Propagator: Sync {
    /// Passes each field of the current span's context to `set_field`.
    fn inject_context(&self, set_field: &mut dyn FnMut(&str, &str));

    /// Sets the parent of `span` from the fields. Returns whether they hold a valid context.
    fn set_parent(&self, span: &Span, get_field: &dyn Fn(&str) -> Option<String>) -> bool;
}

/// Truncates `name` to the size that telemetry records.
pub fn truncate_name(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

/// The attribute for the name in the params of `method`. URIs and task IDs have none, because they
/// can be secrets.
pub fn get_name_attribute(method: &str) -> Option<&'static str> {
    match method {
        method::CALL_TOOL => Some("gen_ai.tool.name"),
        method::GET_PROMPT => Some("gen_ai.prompt.name"),
        _ => None,
    }
}

/// Records the span name and the attributes that identify a request.
pub fn record_request(span: &Span, method: &str, get_name: impl FnOnce() -> Option<String>) {
    let method = truncate_name(method);
    span.record("mcp.method.name", method);
    if method == method::CALL_TOOL {
        span.record("gen_ai.operation.name", "execute_tool");
    }
    match get_name_attribute(method).and_then(|key| Some((key, get_name()?))) {
        Some((key, name)) => {
            let name = truncate_name(&name);
            span.record(key, name).record("otel.name", format!("{method} {name}"))
        }
        None => span.record("otel.name", method),
    };
}

/// Marks `span` as failed. It records no message, because a message can quote arguments.
pub fn record_error(span: &Span, error_type: &str) {
    span.record("error.type", error_type).record("otel.status_code", "error");
}

/// Whether a server counts the JSON-RPC error `code` as its own failure, not as the caller's.
pub fn is_server_error(code: i64) -> bool {
    !matches!(code, -32700 | -32602..=-32600 | -32002)
}
