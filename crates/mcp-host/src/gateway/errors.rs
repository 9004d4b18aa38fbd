//! Converts the errors of the host and of upstream requests to errors for a caller.

use std::fmt::Display;

use mcp_client::{ClientError, ClientErrorKind, Outcome};
use mcp_core::RpcError;
use mcp_tools::{Context, ToolError};

use crate::{HostError, HostErrorKind};

/// Converts an error that occurred before a request was sent. `not_found_code` is the JSON-RPC code
/// for an unknown name or URI.
pub(super) fn map_host_error(error: &HostError, not_found_code: i64, cx: &Context) -> ToolError {
    use HostErrorKind::{Changed, Limit, NotFound, Stopped, Unapproved};
    let summary = match error.kind() {
        NotFound => return ToolError::protocol(RpcError::new(not_found_code, error.to_string())),
        // These messages quote nothing from a server or a config file.
        Changed | Limit | Stopped => return ToolError::not_run(error),
        Unapproved => "The server or tool requires the approval of the gateway's operator",
        _ => "The upstream server is not available, so the request was not executed",
    };
    ToolError::not_run(redact_error(error, summary, cx))
}

/// Passes a server's JSON-RPC error through. Any other error becomes a tool error result that a
/// model can read.
pub(super) fn map_client_error(error: &ClientError, cx: &Context) -> ToolError {
    // These errors concern the gateway's own request or credentials. Forwarding them would make the
    // caller try to correct its own.
    let is_hop_by_hop = |rpc_error: &&RpcError| match rpc_error.code {
        RpcError::HEADER_MISMATCH
        | RpcError::UNSUPPORTED_VERSION
        | RpcError::INSUFFICIENT_SCOPE => true,
        RpcError::OVERLOADED => false,
        _ => error.kind() == ClientErrorKind::Transport,
    };
    match (error.rpc_error().filter(|error| !is_hop_by_hop(error)), error.outcome()) {
        (Some(rpc_error), _) => ToolError::protocol(rpc_error.clone()),
        (None, Outcome::NotRun) => ToolError::not_run(redact_error(
            error,
            "The upstream server is not available, so the request was not executed",
            cx,
        )),
        (None, _) if error.kind() == ClientErrorKind::Cancelled => {
            ToolError::failed("The server cancelled the task")
        }
        (None, _) => ToolError::outcome_unknown(redact_error(
            error,
            "The upstream server did not respond, so the outcome is unknown",
            cx,
        )),
    }
}

/// Formats `error` for the caller. It may quote a server's stderr, which can contain other callers'
/// data, so only a local caller, who started the gateway, gets the full text.
fn redact_error(error: &dyn Display, summary: &str, cx: &Context) -> String {
    if cx.caller().is_local {
        return error.to_string();
    }
    tracing::warn!("upstream request failed: {error}");
    format!("The request failed. {summary}; the gateway's log has the cause")
}
