//! The span of a model request, by OpenTelemetry's semantic conventions for GenAI.

use mcp_core::__private::trace;
use tracing::Span;
use tracing::field::Empty;

use super::{LanguageModel, ModelError, ModelResponse};
use crate::provider::Provider;

pub(super) fn create_chat_span(model: &dyn LanguageModel) -> Span {
    tracing::info_span!(
        "gen_ai.chat",
        otel.kind = "client",
        otel.name = model.model_name().map_or("chat".to_owned(), |name| format!("chat {name}")),
        otel.status_code = Empty,
        gen_ai.operation.name = "chat",
        gen_ai.provider.name = get_provider_name(model.provider()),
        gen_ai.request.model = model.model_name(),
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.cache_write.input_tokens = Empty,
        gen_ai.usage.reasoning.output_tokens = Empty,
        "error.type" = Empty,
    )
}

pub(super) fn record_outcome(span: &Span, outcome: &Result<ModelResponse, ModelError>) {
    match outcome {
        Ok(ModelResponse { usage, .. }) => {
            for (key, token_count) in [
                ("gen_ai.usage.input_tokens", usage.input_tokens),
                ("gen_ai.usage.output_tokens", usage.output_tokens),
                ("gen_ai.usage.cache_read.input_tokens", usage.cached_input_tokens),
                ("gen_ai.usage.cache_write.input_tokens", usage.cache_write_tokens),
                ("gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens),
            ] {
                // OpenTelemetry has no unsigned integers.
                span.record(key, i64::try_from(token_count).unwrap_or(i64::MAX));
            }
        }
        Err(error) => trace::record_error(span, &format!("{:?}", error.kind())),
    }
}

fn get_provider_name(provider: Provider) -> &'static str {
    match provider {
        Provider::OpenAi | Provider::OpenAiStrict => "openai",
        Provider::Anthropic => "anthropic",
        Provider::Gemini | Provider::GeminiOpenApi => "gcp.gen_ai",
        _ => "_OTHER",
    }
}
