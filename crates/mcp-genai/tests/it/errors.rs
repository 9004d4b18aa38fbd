use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use mcp_genai::GenaiModel;
use mcp_tools::model::ModelError;
use serde_json::json;

use crate::mock::{self, Api, Mock, hello_request, run_turn};

async fn get_error(api: Api, streamed: bool, reply: impl IntoResponse) -> ModelError {
    let mock = Mock::start([reply.into_response()]).await;
    run_turn(&mock.model(api), &hello_request(), streamed).await.unwrap_err()
}

#[tokio::test]
async fn error_status_reports_provider_message_and_retryability() {
    let body = r#"{"error":{"message":"Not\nnow"}}"#;
    for (api, streamed) in Api::all() {
        let limited =
            get_error(api, streamed, (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "7")], body))
                .await;
        assert_eq!(
            (limited.is_retryable(), limited.retry_after()),
            (true, Some(Duration::from_secs(7))),
            "{limited}"
        );

        let denied = get_error(api, streamed, (StatusCode::UNAUTHORIZED, body)).await;
        assert!(!denied.is_retryable());
        assert!(
            denied.to_string().ends_with("returned 401 Unauthorized: Not now; check the API key"),
            "{denied}"
        );
    }
}

#[tokio::test]
async fn redirect_is_not_followed() {
    let error = get_error(
        Api::Anthropic,
        false,
        (StatusCode::TEMPORARY_REDIRECT, [("location", "/elsewhere")]),
    )
    .await;
    assert!(error.to_string().contains("307"), "{error}");
}

#[tokio::test]
async fn truncated_stream_is_a_retryable_error() {
    for (api, _) in Api::all().filter(|(_, streamed)| *streamed) {
        let complete: Response = crate::replies::build_response(api, true, "Hello", &[]);
        let (head, body) = complete.into_parts();
        let text =
            String::from_utf8(axum::body::to_bytes(body, usize::MAX).await.unwrap().to_vec())
                .unwrap();
        // A Chat Completions stream is complete from its `finish_reason`, the third-last event.
        let separator = text.rmatch_indices("\n\n").nth(if api == Api::Chat { 3 } else { 1 });
        let truncated = text[..separator.unwrap().0 + 2].to_owned();
        let error = get_error(api, true, (head.headers, truncated)).await;
        assert!(
            error.is_retryable()
                && error.to_string().contains("ended before the response was complete"),
            "{api:?}: {error}"
        );
    }
}

#[tokio::test]
async fn unparsable_response_error_omits_the_conversation() {
    let error = get_error(Api::Anthropic, false, mock::json_response(json!({"unexpected": true})))
        .await
        .to_string();
    assert!(error.contains("cannot be parsed") && !error.contains("Hello"), "{error}");
}

#[tokio::test]
async fn connection_error_names_origin_and_omits_secrets() {
    // A TLS handshake with a plain HTTP server fails.
    let mock = Mock::start([]).await;
    let url = format!("{}?key=secret", mock.url.replace("http:", "https:"));
    let model = GenaiModel::with_base_url("m", &url).unwrap().api_key("secret");
    for streamed in [false, true] {
        let error = run_turn(&model, &hello_request(), streamed).await.unwrap_err();
        assert!(error.to_string().starts_with("model `m` at https://127.0.0.1:"), "{error}");
        assert!(error.to_string().contains("cannot be reached"), "{error}");
        assert!(!format!("{error:?} {model:?}").contains("secret"));
    }
}

#[test]
fn constructor_rejects_invalid_name_or_base_url() {
    assert!(GenaiModel::new(" ").unwrap_err().to_string().contains("name is empty"));
    assert!(
        GenaiModel::with_base_url("m", "localhost:8080/v1")
            .unwrap_err()
            .to_string()
            .contains("not an http")
    );
}
