//! Converts an HTTP error status, or an unexpected response body, to a [`TransportError`].

use std::time::Duration;

use futures_util::StreamExt;
use http::StatusCode;
use http::header::{CONTENT_TYPE, LOCATION};
use http::response::Parts;
use mcp_core::__private::{
    ChallengeError, Secret, classify_status, retry_after, sanitize_for_display,
};
use mcp_core::http_client::{HttpBody, HttpResponse};
use mcp_core::{Frame, Message, Outcome, Response, RpcError, TransportError, TransportErrorKind};

use super::endpoint::Endpoint;
use super::error;
use super::hyper_client::SeeOther;

/// An error body is only diagnostic, so its size limit and read timeout are small.
const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_READ_TIMEOUT: Duration = Duration::from_secs(1);

/// The minimum length of a redacted value. Shorter values are words such as `true`, and redacting
/// them would make the message unreadable.
const MIN_SECRET_LENGTH: usize = 8;

/// Converts `response` to an error. `in_session` is whether the request had a legacy session id.
pub(super) async fn read_error(
    endpoint: &Endpoint,
    response: HttpResponse,
    in_session: bool,
) -> TransportError {
    let (head, body) = response.into_parts();
    let text = redact_secrets(endpoint, &read_body_prefix(body).await);
    let status = head.status;
    if status.is_success() {
        return unexpected_body_error(endpoint, &head, text.as_bytes(), "an event stream");
    }
    let parsed_error = parse_rpc_error(&text);
    let cause = parsed_error.as_ref().map_or_else(
        || summarize_body(&text),
        |(error, _)| sanitize_for_display(error.to_string().as_bytes()),
    );
    let description =
        if cause.is_empty() { format!("HTTP {status}") } else { format!("HTTP {status}: {cause}") };
    if let Some(ChallengeError(error)) = head.extensions.get() {
        return match cause.is_empty() {
            true => error.clone(),
            false => error.clone().with_message(format!("{error} ({description})")),
        };
    }
    let (kind, message) = match status {
        StatusCode::UNAUTHORIZED => {
            (TransportErrorKind::Unauthorized, format!("{description}; log in, or check the token"))
        }
        StatusCode::FORBIDDEN => (TransportErrorKind::Unauthorized, description),
        _ if in_session && is_session_expired(status, &text, parsed_error.as_ref()) => {
            (TransportErrorKind::SessionExpired, format!("the session has expired ({description})"))
        }
        _ if status.is_redirection() && head.headers.contains_key(LOCATION) => (
            TransportErrorKind::Config,
            format!("{description}; the HTTP client did not follow the redirect"),
        ),
        _ => (TransportErrorKind::Status, description),
    };
    let is_overloaded =
        parsed_error.as_ref().is_some_and(|(error, _)| error.code == RpcError::OVERLOADED);
    let outcome = match head.extensions.get() {
        Some(SeeOther) => Outcome::Unknown,
        None if is_overloaded => Outcome::NotRun,
        None => classify_status(status).outcome,
    };
    let mut error =
        TransportError::not_run(kind, message).with_outcome(outcome).with_status(status);
    if let Some((rpc_error, _)) = parsed_error {
        error = error.with_rpc_error(rpc_error);
    }
    match retry_after(&head.headers) {
        Some(delay) => error.with_retry_after(delay),
        None => error,
    }
}

/// Builds the error for a success response whose `body` is not what `expected` describes.
pub(super) fn unexpected_body_error(
    endpoint: &Endpoint,
    head: &Parts,
    body: &[u8],
    expected: &str,
) -> TransportError {
    let text = redact_secrets(endpoint, &body[..body.len().min(MAX_BODY_BYTES)]);
    let content_type =
        head.headers.get(CONTENT_TYPE).map(|value| sanitize_for_display(value.as_bytes()));
    let actual = match (summarize_body(&text), content_type) {
        (summary, _) if summary.is_empty() => "no body".to_owned(),
        (summary, Some(content_type)) => format!("{content_type}: {summary}"),
        (summary, None) => summary,
    };
    error::malformed(format!("expected {expected}, but got HTTP {} with {actual}", head.status))
        .with_status(head.status)
}

async fn read_body_prefix(mut body: HttpBody) -> Vec<u8> {
    let mut bytes = Vec::new();
    let read = async {
        while bytes.len() < MAX_BODY_BYTES
            && let Some(Ok(chunk)) = body.next().await
        {
            bytes.extend_from_slice(&chunk[..chunk.len().min(MAX_BODY_BYTES)]);
        }
    };
    let _ = tokio::time::timeout(BODY_READ_TIMEOUT, read).await;
    bytes
}

/// Decodes `body` and redacts secrets, because servers often echo the URL or API key that they
/// reject.
fn redact_secrets(endpoint: &Endpoint, body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    let headers = endpoint.headers.values().filter(|value| value.is_sensitive());
    let header_tokens =
        headers.filter_map(|value| value.to_str().ok()).flat_map(str::split_whitespace);
    let pairs = endpoint.url.query().into_iter().flat_map(|query| query.split('&'));
    let values = pairs.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
    // An authorizer's token is not available here, but an echoed header has the `Bearer` prefix.
    let is_token_char = |c: char| c.is_ascii_alphanumeric() || "-._~+/=".contains(c);
    let echoed =
        text.split_once("Bearer ").and_then(|(_, rest)| rest.split(|c| !is_token_char(c)).next());
    let token = echoed.filter(|word| !word.chars().all(|c| c.is_ascii_lowercase() || c == '.'));
    let secrets =
        header_tokens.chain(values).chain(token).filter(|secret| secret.len() >= MIN_SECRET_LENGTH);
    Secret::redact_values(&text, secrets)
}

/// Returns the start of `text`. An HTML page is shown from its `<title>`, because the markup before
/// that is not informative.
fn summarize_body(text: &str) -> String {
    sanitize_for_display(text[text.find("<title").unwrap_or(0)..].trim().as_bytes())
}

/// Returns the JSON-RPC error in `text`, and whether its response has a request id.
fn parse_rpc_error(text: &str) -> Option<(RpcError, bool)> {
    let json = text.lines().find_map(|line| line.strip_prefix("data:")).unwrap_or(text);
    match Frame::parse(json.to_owned().into()) {
        Ok(Frame::One(Message::Response(Response { id, outcome: Err(error) }))) => {
            Some((error, id.is_some()))
        }
        _ => None,
    }
}

/// Whether the response means that the session has expired. The protocol specifies 404, but servers
/// based on the TypeScript SDK's examples send 400.
fn is_session_expired(
    status: StatusCode,
    text: &str,
    parsed_error: Option<&(RpcError, bool)>,
) -> bool {
    let text = text.to_ascii_lowercase();
    let mentions_session = text.contains("session");
    let error_code = parsed_error.filter(|(_, has_id)| *has_id).map(|(error, _)| error.code);
    match (status.as_u16(), error_code) {
        (
            404,
            Some(
                RpcError::METHOD_NOT_FOUND
                | RpcError::INVALID_PARAMS
                | RpcError::RESOURCE_NOT_FOUND,
            ),
        ) => mentions_session,
        (404 | 410, _) => true,
        // A restarted server with a single transport has no session to compare the id with.
        (400, _) if text.contains("server not initialized") => true,
        (400, None | Some(RpcError::INVALID_REQUEST)) => mentions_session,
        _ => false,
    }
}
