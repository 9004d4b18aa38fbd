//! Classifies a provider's error response, and extracts its cause and retry delay.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode};
use mcp_core::__private::{is_transient_status, retry_after};
use serde_json::Value;

use super::{ModelError, ModelErrorKind};

/// A longer body is not parsed as JSON, and only its start is searched.
const MAX_BODY_BYTES: usize = 256 << 10;
const MAX_CAUSE_BYTES: usize = 1000;
/// The maximum depth of errors that proxies nest in each other.
const MAX_DEPTH: usize = 8;

// The codes and message fragments of each kind, in lowercase.
const CONTEXT_OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size",
    "request_too_large",
    "context length",
    "context window",
    "context size",
    "context limit",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "input token count",
    "input tokens exceed",
    "too many input tokens",
    "maximum prompt length",
    "exceeded model token limit",
    "reduce the length of the messages",
    "request payload size exceeds",
];
const QUOTA: &[&str] = &[
    "insufficient_quota",
    "billing_error",
    "billing_hard_limit",
    "billing_not_active",
    "credit balance",
    "insufficient credits",
    "insufficient balance",
    "usage limits",
    "spend limit",
    "spending limit",
    "perday",
    "per day",
    "per-day",
];
const AUTHENTICATION: &[&str] = &[
    "authentication_error",
    "permission_error",
    "invalid_api_key",
    "api_key_invalid",
    "api key not valid",
    "api key expired",
    "incorrect api key",
    "unauthenticated",
    "permission_denied",
    "accessdeniedexception",
];
const REFUSAL: &[&str] = &[
    "content_filter",
    "content_policy",
    "content filtering policy",
    "content management policy",
    "moderation",
    "usage policy",
    "cyber_policy",
    "bio_policy",
    "policy_violation",
];
const RATE_LIMIT: &[&str] =
    &["rate_limit", "rate limit", "too_many_requests", "resource_exhausted", "throttlingexception"];
const INVALID_REQUEST: &[&str] = &["invalid_", "not_found", "validationexception"];

impl ModelError {
    /// Converts any provider's HTTP error response. `label` names the model in the message.
    pub fn from_http_response(
        label: &str,
        status: StatusCode,
        headers: &HeaderMap,
        body: &str,
    ) -> Self {
        let mut fields = ErrorFields::parse(body);
        fields.codes.extend(get_header(headers, "x-amzn-errortype").map(str::to_owned));
        let kind = fields.classify(Some(status));
        let advice = match (kind, status.as_u16()) {
            (ModelErrorKind::Authentication, _) => "; check the API key",
            (_, 300..=399 | 404) => "; check the model name and the base URL",
            _ => "",
        };
        let message = format!("{label} returned {status}: {}{advice}", fields.format_cause());
        let mut error = Self::new(message).with_kind(kind).with_status(status);
        if let Some(should_retry) = get_header(headers, "x-should-retry")
            && let Ok(should_retry) = should_retry.parse()
        {
            error = error.with_retryable(should_retry);
        }
        let is_rate_limit = kind == ModelErrorKind::RateLimit;
        let delay = parse_delay_headers(headers)
            .or_else(|| fields.find_delay())
            .or_else(|| parse_reset_headers(headers).filter(|_| is_rate_limit));
        delay.into_iter().fold(error, Self::with_retry_after)
    }

    /// Converts an error that a provider reports inside a stream, or in a response with status 200.
    /// `json` is the error object, or the event that contains it.
    pub fn from_stream_error(label: &str, json: &str) -> Self {
        let fields = ErrorFields::parse(json);
        let message = format!("{label} failed during its response: {}", fields.format_cause());
        let error = Self::new(message).with_kind(fields.classify(fields.status));
        let error = fields.status.into_iter().fold(error, Self::with_status);
        fields.find_delay().into_iter().fold(error, Self::with_retry_after)
    }
}

/// The fields of an error body, and of the upstream errors that are nested in it.
#[derive(Default)]
struct ErrorFields {
    /// Outermost first.
    messages: Vec<String>,
    codes: Vec<String>,
    status: Option<StatusCode>,
    delay: Option<Duration>,
}

impl ErrorFields {
    fn parse(body: &str) -> Self {
        let mut fields = Self::default();
        fields.collect_text(body, 0);
        if fields.messages.is_empty() {
            fields.add_message(body);
        }
        fields
    }

    fn add_message(&mut self, text: &str) {
        let text = text[..text.floor_char_boundary(MAX_BODY_BYTES)].trim();
        if !text.is_empty() && self.messages.last().is_none_or(|last| last != text) {
            self.messages.push(text.to_owned());
        }
    }

    fn collect_text(&mut self, text: &str, depth: usize) {
        match (text.len() <= MAX_BODY_BYTES).then(|| serde_json::from_str(text)) {
            Some(Ok(json @ (Value::Object(_) | Value::Array(_)))) => self.collect(&json, depth),
            _ => self.add_message(text),
        }
    }

    fn collect(&mut self, json: &Value, depth: usize) {
        const MESSAGE_KEYS: [&str; 4] = ["message", "Message", "msg", "detail"];
        const NESTED_KEYS: [&str; 7] =
            ["error", "response", "metadata", "raw", "details", "violations", "innererror"];
        match json {
            _ if depth > MAX_DEPTH => {}
            Value::String(text) => self.collect_text(text, depth + 1),
            Value::Array(items) => items.iter().for_each(|item| self.collect(item, depth + 1)),
            Value::Object(object) => {
                for key in ["code", "type", "status", "reason", "quotaId", "__type"] {
                    match &json[key] {
                        Value::String(code) => self.codes.push(code.clone()),
                        code => self.status = self.status.or_else(|| parse_error_status(code)),
                    }
                }
                self.delay = self.delay.or_else(|| parse_delay_fields(json));
                for key in MESSAGE_KEYS.into_iter().chain(NESTED_KEYS) {
                    match object.get(key) {
                        // The metadata of an OpenAI response and of a Gemini detail is user data.
                        Some(_) if key == "metadata" && !object.contains_key("message") => {}
                        Some(value) => self.collect(value, depth + 1),
                        None => {}
                    }
                }
            }
            _ => {}
        }
    }

    /// `status` is `None` for an error in a stream that does not report one.
    fn classify(&self, status: Option<StatusCode>) -> ModelErrorKind {
        let text = [self.codes.join("\n"), self.messages.join("\n")].join("\n").to_lowercase();
        let contains_any = |fragments: &[&str]| fragments.iter().any(|part| text.contains(part));
        // The message of a transient failure can mention moderation or a quota, but its code cannot.
        let codes = self.codes.join("\n").to_lowercase();
        let has_any_code = |fragments: &[&str]| fragments.iter().any(|part| codes.contains(part));
        match status.map(|status| status.as_u16()) {
            Some(401) => ModelErrorKind::Authentication,
            Some(402) => ModelErrorKind::Quota,
            _ if has_any_code(QUOTA) => ModelErrorKind::Quota,
            _ if has_any_code(REFUSAL) => ModelErrorKind::Refusal,
            Some(429) if contains_any(QUOTA) => ModelErrorKind::Quota,
            // A rate limit's message may mention tokens and the prompt's length too.
            Some(429) => ModelErrorKind::RateLimit,
            Some(413) => ModelErrorKind::ContextOverflow,
            _ if contains_any(CONTEXT_OVERFLOW) && !contains_any(RATE_LIMIT) => {
                ModelErrorKind::ContextOverflow
            }
            _ if status.is_some_and(is_transient_status) => ModelErrorKind::Unavailable,
            _ if contains_any(QUOTA) => ModelErrorKind::Quota,
            _ if contains_any(REFUSAL) => ModelErrorKind::Refusal,
            _ if contains_any(AUTHENTICATION) => ModelErrorKind::Authentication,
            _ if contains_any(RATE_LIMIT) => ModelErrorKind::RateLimit,
            Some(403) => ModelErrorKind::Authentication,
            // OpenAI and Anthropic report a lock timeout as 409, and Bedrock a model error as 424.
            Some(409 | 424) => ModelErrorKind::Unavailable,
            Some(400..=499) => ModelErrorKind::InvalidRequest,
            Some(_) => ModelErrorKind::Other,
            None if contains_any(INVALID_REQUEST) => ModelErrorKind::InvalidRequest,
            // The provider accepted the request, and failed later.
            None => ModelErrorKind::Unavailable,
        }
    }

    /// The messages on one line, without control characters.
    fn format_cause(&self) -> String {
        let text = self.messages.join(": ");
        let end = text.floor_char_boundary(MAX_CAUSE_BYTES);
        let words = text[..end].split(|c: char| c.is_whitespace() || c.is_control());
        let cause = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        match cause.is_empty() {
            true => "the response body is empty".into(),
            false => cause + if end < text.len() { "…" } else { "" },
        }
    }

    fn find_delay(&self) -> Option<Duration> {
        let parse_message = |message: &String| {
            let message = message.to_lowercase();
            ["try again in ", "retry in ", "retry after "]
                .into_iter()
                .find_map(|prefix| parse_duration(message.split_once(prefix)?.1))
        };
        self.delay.or_else(|| self.messages.iter().find_map(parse_message))
    }
}

fn parse_error_status(code: &Value) -> Option<StatusCode> {
    let code = u16::try_from(code.as_u64()?).ok().filter(|code| (400..600).contains(code))?;
    StatusCode::from_u16(code).ok()
}

fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn convert_seconds(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds).ok()
}

fn parse_delay_headers(headers: &HeaderMap) -> Option<Duration> {
    ["retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after"]
        .into_iter()
        .find_map(|name| convert_seconds(get_header(headers, name)?.parse::<f64>().ok()? / 1000.0))
        .or_else(|| retry_after(headers))
}

/// The time until every exhausted limit resets.
fn parse_reset_headers(headers: &HeaderMap) -> Option<Duration> {
    let parse_limit = |suffix| {
        get_header(headers, &format!("x-ratelimit-remaining{suffix}"))
            .filter(|remaining| *remaining == "0")?;
        parse_reset(get_header(headers, &format!("x-ratelimit-reset{suffix}"))?)
    };
    ["", "-requests", "-tokens"].into_iter().filter_map(parse_limit).max()
}

/// Parses a duration, a number of seconds, or a Unix time in seconds or milliseconds.
fn parse_reset(text: &str) -> Option<Duration> {
    let Ok(number) = text.parse::<f64>() else { return parse_duration(text) };
    let unix_seconds = match number {
        ..1e9 => return convert_seconds(number),
        ..1e12 => number,
        _ => number / 1000.0,
    };
    Some(convert_seconds(unix_seconds)?.saturating_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?))
}

/// Reads Google's `RetryInfo`, and the metadata of OpenRouter.
fn parse_delay_fields(object: &Value) -> Option<Duration> {
    let seconds = || object["retry_after_seconds"].as_f64().or(object["retry_after"].as_f64());
    (object["retryDelay"].as_str().and_then(parse_duration))
        .or_else(|| convert_seconds(seconds()?))
        .or_else(|| parse_reset(object["headers"]["X-RateLimit-Reset"].as_str()?))
}

/// Parses a duration at the start of `text`, such as `20ms`, `6m0.5s` or `5 seconds`.
fn parse_duration(mut text: &str) -> Option<Duration> {
    let mut total_seconds = None;
    loop {
        let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let Ok(number) = text[..text.len() - rest.len()].parse::<f64>() else { break };
        let rest = rest.trim_start();
        text = rest.trim_start_matches(|c: char| c.is_ascii_alphabetic());
        let unit_seconds = match &rest[..rest.len() - text.len()] {
            "ms" | "millisecond" | "milliseconds" => 0.001,
            "s" | "sec" | "second" | "seconds" => 1.0,
            "m" | "min" | "minute" | "minutes" => 60.0,
            "h" | "hour" | "hours" => 3600.0,
            _ => break,
        };
        *total_seconds.get_or_insert(0.0) += number * unit_seconds;
    }
    convert_seconds(total_seconds?)
}
