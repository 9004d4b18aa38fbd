//! `serve --audit-log`: one JSON line for each request, without arguments, results or tokens.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use mcp_core::__private::lock;
use mcp_core::names::method;
use mcp_core::{BoxFuture, CallStatus, Identity, Invocation, Middleware, Next, Payload, RpcError};
use mcp_host::Host;
use mcp_http::AuthFailure;
use serde_json::{Value, json};

use crate::logging::format_timestamp;

/// Limits the size of a record, because a client chooses the method and the name.
const MAX_FIELD_LENGTH: usize = 256;

#[derive(Clone)]
pub struct AuditLog {
    file: Arc<Mutex<File>>,
    host: Host,
}

impl AuditLog {
    /// Opens `path` for appending. A new file is readable only by its owner.
    pub fn open(path: &Path, host: Host) -> io::Result<Self> {
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.create(true).append(true).open(path)?;
        Ok(Self { file: Arc::new(Mutex::new(file)), host })
    }

    pub fn record_auth_failure(&self, failure: &AuthFailure<'_>) {
        let outcome = match failure.status.as_u16() {
            401 => "unauthenticated",
            403 => "denied",
            _ => "error",
        };
        let record = json!({ "outcome": outcome, "reason": truncate_field(failure.reason) });
        self.write_record(record, failure.identity);
    }

    fn record_call(
        &self,
        call: &Invocation,
        outcome: &Result<Payload, RpcError>,
        started_at: Instant,
    ) {
        let target = self.host.find_target(call);
        let mut record = json!({
            "call_id": format!("{:016x}", call.call_id),
            "method": truncate_field(call.method()),
            "server": target.as_ref().map(|target| target.server.name()),
            "outcome": classify_outcome(outcome),
            "duration_ms": started_at.elapsed().as_micros() as f64 / 1000.0,
        });
        if let Some(name) = target.map(|target| target.name).or_else(|| call.name()) {
            match call.method() {
                method::CALL_TOOL => record["tool"] = truncate_field(&name).into(),
                method::GET_PROMPT => record["prompt"] = truncate_field(&name).into(),
                method::READ_RESOURCE | method::SUBSCRIBE | method::UNSUBSCRIBE => {
                    record["resource"] = truncate_field(&redact_uri(&name)).into();
                }
                _ => {}
            }
        }
        if let Err(error) = outcome {
            record["error_code"] = error.code.into();
        }
        self.write_record(record, call.caller.identity.as_deref());
    }

    /// Writes without a queue, so that the record is in the file before the client has the response.
    fn write_record(&self, mut record: Value, identity: Option<&Identity>) {
        record["time"] = format_timestamp().into();
        record["subject"] = json!(identity.map(|identity| &identity.subject));
        record["issuer"] = json!(identity.and_then(|identity| identity.issuer.as_ref()));
        let line = format!("{record}\n");
        let result = lock(&self.file).write_all(line.as_bytes());
        if let Err(error) = result {
            tracing::error!(%error, "cannot write a record to the audit log");
        }
    }
}

impl Middleware for AuditLog {
    fn handle(&self, call: Invocation, next: Next) -> BoxFuture<'_, Result<Payload, RpcError>> {
        Box::pin(async move {
            let started_at = Instant::now();
            let outcome = next.run(call.clone()).await;
            self.record_call(&call, &outcome, started_at);
            outcome
        })
    }
}

fn classify_outcome(outcome: &Result<Payload, RpcError>) -> &'static str {
    let has_retry_delay = |error: &RpcError| {
        error.data.as_ref().is_some_and(|data| data.get::<u64>("retryAfterMs").is_some())
    };
    match CallStatus::from_outcome(outcome) {
        CallStatus::Ok => "ok",
        CallStatus::ToolError => "tool_error",
        CallStatus::InputRequired => "input_required",
        CallStatus::Cancelled => "cancelled",
        CallStatus::Error(RpcError::INSUFFICIENT_SCOPE) => "denied",
        CallStatus::Error(RpcError::OVERLOADED) if outcome.as_ref().is_err_and(has_retry_delay) => {
            "rate_limited"
        }
        _ => "error",
    }
}

fn truncate_field(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_FIELD_LENGTH)]
}

/// Removes the user information, query and fragment of `uri`, which can contain credentials.
fn redact_uri(uri: &str) -> String {
    let uri = uri.split(['?', '#']).next().unwrap_or_default();
    let Some((scheme, rest)) = uri.split_once("://") else { return uri.to_owned() };
    let authority = rest.split('/').next().unwrap_or_default();
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |index| index + 1)..])
}
