//! Converts genai errors to short messages with a kind. genai's own messages can contain
//! the whole request, and URLs with their query strings.

use std::error::Error as _;
use std::iter;

use genai::{Error, resolver, webc};
use mcp_tools::model::{ModelError, ModelErrorKind};

pub(crate) fn to_model_error(label: &str, error: Error) -> ModelError {
    match error {
        Error::HttpError { status, body, headers, .. } => {
            ModelError::from_http_response(label, status, &headers, &body)
        }
        Error::WebModelCall { webc_error, .. } => from_web_error(label, webc_error),
        Error::WebStream { error, cause, .. } => {
            let error = match error.downcast::<Error>() {
                Ok(error) => return to_model_error(label, *error),
                Err(error) => error,
            };
            match error.downcast::<reqwest::Error>() {
                Ok(error) => from_connection_error(label, *error),
                Err(_) => ModelError::retryable(format!(
                    "{label}: the stream failed: {}",
                    sanitize_text(&cause)
                )),
            }
        }
        Error::ChatResponse { body, .. } => ModelError::from_stream_error(label, &body.to_string()),
        Error::ChatResponseGeneration { cause, .. } => from_parse_error(label, &cause),
        Error::StreamParse { serde_error, .. } => from_parse_error(label, &serde_error.to_string()),
        Error::Resolver {
            resolver_error: resolver::Error::ApiKeyEnvNotFound { env_name }, ..
        } => ModelError::new(format!("{label} requires an API key: set {env_name}"))
            .with_kind(ModelErrorKind::Authentication),
        other => ModelError::new(format!("{label}: {}", sanitize_text(&other.to_string()))),
    }
}

fn from_web_error(label: &str, error: webc::Error) -> ModelError {
    match error {
        webc::Error::ResponseFailedStatus { status, body, headers } => {
            ModelError::from_http_response(label, status, &headers, &body)
        }
        webc::Error::Reqwest(error) => from_connection_error(label, error),
        other => ModelError::new(format!(
            "{label}: {}; check the base URL",
            sanitize_text(&other.to_string())
        )),
    }
}

fn from_parse_error(label: &str, cause: &str) -> ModelError {
    let cause = sanitize_text(cause);
    ModelError::new(format!("{label} returned a response that cannot be parsed: {cause}"))
        .with_kind(ModelErrorKind::InvalidResponse)
}

pub(crate) fn build_truncation_error(label: &str) -> ModelError {
    ModelError::retryable(format!("{label}: the stream ended before the response was complete"))
}

fn from_connection_error(label: &str, error: reqwest::Error) -> ModelError {
    let error = error.without_url();
    let cause = iter::successors(error.source(), |&cause| cause.source()).last().unwrap_or(&error);
    if error.is_builder() {
        ModelError::new(format!(
            "{label}: cannot build the request: {cause}; check the API key and headers"
        ))
    } else if error.is_connect() {
        ModelError::retryable(format!("{label} cannot be reached: {cause}"))
    } else {
        ModelError::retryable(format!("{label}: the connection failed: {cause}"))
    }
}

fn sanitize_text(text: &str) -> String {
    mcp_core::__private::sanitize_for_display(text.as_bytes())
}
