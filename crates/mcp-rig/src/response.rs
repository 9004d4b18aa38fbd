//! Converts rig's responses and errors.

use mcp_core::__private::{redact_url, sanitize_for_display};
use mcp_tools::model::{FinishReason, ModelError, ModelErrorKind, ModelResponse, Usage};
use rig_core::completion::{self, CompletionResponse};
use rig_core::error::ProviderError;
use serde_json::Value;

use crate::messages;

pub(crate) fn decode_response(response: CompletionResponse) -> ModelResponse {
    let finish = find_abnormal_finish(&response);
    let usage = &response.usage;
    let usage = Usage::new(usage.input_tokens.unwrap_or(0), usage.output_tokens.unwrap_or(0))
        .with_cached_input_tokens(usage.cached_input_tokens.unwrap_or(0))
        .with_cache_write_tokens(usage.cache_creation_input_tokens.unwrap_or(0))
        .with_reasoning_tokens(usage.reasoning_tokens.unwrap_or(0));
    let parts = messages::decode(response.head().with_content(response.choice));
    let decoded = ModelResponse::new(parts).with_usage(usage);
    match finish {
        Some((reason, detail)) => decoded.with_finish_reason(reason).with_finish_detail(detail),
        None => decoded,
    }
}

/// Returns the finish reason and its detail, unless the response ended normally.
fn find_abnormal_finish(response: &CompletionResponse) -> Option<(FinishReason, String)> {
    // rig reports a refusal as text and `pause_turn` as a normal stop, so they are read from the
    // provider's document.
    if let Some(refusal) = find_refusal(&response.raw) {
        return Some((FinishReason::Refusal, refusal.to_owned()));
    }
    let cause = response.error.as_deref().or(response.aborted.as_deref());
    let reason = response.finish_reason();
    let (reason, detail) = match (&reason, response.raw["stop_reason"].as_str()) {
        (_, Some(detail @ "pause_turn")) => (FinishReason::Paused, detail),
        (_, Some(detail @ "refusal")) => (FinishReason::Refusal, detail),
        (Some(completion::FinishReason::ContentFilter), _) => {
            (FinishReason::ContentFilter, "content_filter")
        }
        (Some(completion::FinishReason::Other(detail)), _)
            if cause.is_none() && detail != "error" =>
        {
            (FinishReason::Other, &**detail)
        }
        (Some(completion::FinishReason::Other(detail)), _) => (FinishReason::Error, &**detail),
        _ if cause.is_some() => (FinishReason::Error, "error"),
        (Some(completion::FinishReason::Length), _) => (FinishReason::Length, "length"),
        _ if response.unfinished_calls().next().is_some() => {
            (FinishReason::Error, "the response ended inside a tool call")
        }
        (Some(completion::FinishReason::ToolCalls), _)
            if response.tool_calls().next().is_none() =>
        {
            (FinishReason::ToolCalls, "tool_calls")
        }
        _ => return None,
    };
    Some((reason, cause.unwrap_or(detail).to_owned()))
}

/// Returns the refusal text in a document of OpenAI's Chat Completions or Responses API.
fn find_refusal(document: &Value) -> Option<&str> {
    let items = document["output"].as_array().into_iter().flatten();
    let parts = items.filter_map(|item| item["content"].as_array()).flatten();
    let mut refusals = parts
        .chain([&document["choices"][0]["message"]])
        .filter_map(|part| part["refusal"].as_str());
    refusals.find(|refusal| !refusal.is_empty())
}

pub(crate) fn convert_error(label: &str, error: &ProviderError) -> ModelError {
    let status = error.provider_response_status().filter(|status| !status.is_success());
    match (status, error.provider_response_body()) {
        (Some(status), body) => {
            let headers = error.provider_response_headers().cloned().unwrap_or_default();
            ModelError::from_http_response(label, status, &headers, body.unwrap_or_default())
        }
        (None, Some(body)) => ModelError::from_stream_error(label, body),
        (None, None) => {
            let cause: String =
                error.to_string().split_inclusive([' ', ')']).map(strip_query).collect();
            let kind = match error {
                _ if error.is_retryable() => ModelErrorKind::Unavailable,
                ProviderError::UnsupportedOption(_) | ProviderError::Request(_) => {
                    ModelErrorKind::InvalidRequest
                }
                ProviderError::Json(_) | ProviderError::Response(_) => {
                    ModelErrorKind::InvalidResponse
                }
                _ => ModelErrorKind::Other,
            };
            ModelError::new(format!("{label}: {}", sanitize_for_display(cause.as_bytes())))
                .with_kind(kind)
        }
    }
}

/// Removes the query string if `word` is a URL. rig puts Gemini's API key there, and its HTTP
/// client includes the URL in errors.
fn strip_query(word: &str) -> String {
    let url = word.trim_end_matches([' ', ')']);
    if url.contains("://") { redact_url(url) + &word[url.len()..] } else { word.to_owned() }
}
