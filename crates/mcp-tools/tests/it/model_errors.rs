//! Classification of providers' error responses.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use mcp_tools::model::ModelError;
use mcp_tools::model::ModelErrorKind::*;
use serde_json::{Value, json};

fn convert_response(status: u16, headers: &[(&'static str, &str)], body: &Value) -> ModelError {
    let headers: HeaderMap = headers
        .iter()
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
        .collect();
    let status = StatusCode::from_u16(status).unwrap();
    ModelError::from_http_response("model", status, &headers, &body.to_string())
}

fn build_error(code: &str, message: &str) -> Value {
    json!({"error": {"type": code, "message": message}})
}

#[test]
fn kind_follows_the_status_code_and_message() {
    let gemini_quota = |id: &str| {
        let details = json!([{"violations": [{"quotaId": id}]}]);
        json!([{"error": {"message": "You exceeded your current quota.", "details": details}}])
    };
    for (status, body, expected) in [
        (400, build_error("context_length_exceeded", "x"), ContextOverflow),
        (
            400,
            build_error("invalid_request_error", "prompt is too long: 9 tokens > 8"),
            ContextOverflow,
        ),
        (400, build_error("", "The input token count (9) exceeds the maximum"), ContextOverflow),
        (400, json!({"message": "Input is too long for requested model."}), ContextOverflow),
        (500, json!({"error": "the request exceeds the available context size"}), ContextOverflow),
        (413, json!("<html>"), ContextOverflow),
        (429, build_error("rate_limit_error", "Reduce the input token count."), RateLimit),
        (429, gemini_quota("GenerateRequestsPerMinutePerProject"), RateLimit),
        (429, gemini_quota("GenerateRequestsPerDayPerProject"), Quota),
        (429, build_error("insufficient_quota", "x"), Quota),
        (400, build_error("invalid_request_error", "Your credit balance is too low"), Quota),
        (500, build_error("insufficient_quota", "x"), Quota),
        (503, build_error("content_filter", "x"), Refusal),
        (503, build_error("", "The moderation service is down."), Unavailable),
        (402, json!({}), Quota),
        (401, json!({}), Authentication),
        (400, build_error("", "API key not valid."), Authentication),
        (403, build_error("", "Your input was flagged by moderation"), Refusal),
        (400, build_error("content_filter", "x"), Refusal),
        (404, build_error("not_found_error", "x"), InvalidRequest),
        (529, build_error("overloaded_error", "x"), Unavailable),
    ] {
        let error = convert_response(status, &[], &body);
        assert_eq!((error.kind(), error.status().unwrap().as_u16()), (expected, status), "{body}");
        assert_eq!(error.is_retryable(), matches!(expected, RateLimit | Unavailable));
    }
    assert!(!convert_response(500, &[("x-should-retry", "false")], &json!({})).is_retryable());
}

#[test]
fn stream_error_is_transient_unless_its_code_is_permanent() {
    for (event, expected) in [
        (build_error("overloaded_error", "x"), Unavailable),
        (build_error("invalid_request_error", "x"), InvalidRequest),
        (json!({"error": {"code": 429, "message": "x"}}), RateLimit),
        (json!({"response": {"error": {"code": "insufficient_quota", "message": "x"}}}), Quota),
    ] {
        assert_eq!(ModelError::from_stream_error("model", &event.to_string()).kind(), expected);
    }
}

#[test]
fn message_has_the_upstream_cause_on_one_bounded_line() {
    let raw = build_error("", "maximum context length\n\u{1b}is 8").to_string();
    let body = json!({"error": {"message": "Provider returned error", "metadata": {"raw": raw}}});
    let error = convert_response(400, &[], &body);
    let expected =
        "model returned 400 Bad Request: Provider returned error: maximum context length is 8";
    assert_eq!((error.kind(), &*error.to_string()), (ContextOverflow, expected));
    assert!(convert_response(400, &[], &json!("é".repeat(1 << 20))).to_string().len() < 1100);
}

#[test]
fn every_form_of_retry_delay_is_parsed() {
    let empty = || json!({});
    let exhausted = [("x-ratelimit-remaining-tokens", "0"), ("x-ratelimit-reset-tokens", "1m2s")];
    for (headers, body, expected_ms) in [
        (&[("retry-after", "3")][..], empty(), Some(3000)),
        (&[("retry-after", "3"), ("retry-after-ms", "2500")], empty(), Some(2500)),
        (&[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")], empty(), Some(0)),
        (&exhausted, empty(), Some(62_000)),
        (&exhausted[1..], empty(), None),
        (&[("retry-after-ms", "-1"), ("retry-after", "NaN")], empty(), None),
        (&[], json!({"error": {"details": [{"retryDelay": "6.5s"}]}}), Some(6500)),
        (&[], build_error("", "Please try again in 250ms. Visit"), Some(250)),
        (&[], build_error("", "Please retry after 5 seconds."), Some(5000)),
        (&[], build_error("", "Please try again in a moment."), None),
    ] {
        let delay = convert_response(429, headers, &body).retry_after();
        assert_eq!(delay, expected_ms.map(Duration::from_millis), "{headers:?} {body}");
    }
}
