//! Obtains one usable response from a model, for the tool loop and for sampling.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use mcp_core::__private::sanitize_for_display;
use tracing::Instrument;

use super::call_ids::CallIds;
use super::request_media::{RejectedMedia, limit_media};
use super::{
    ChatPart, FinishReason, LanguageModel, ModelDelta, ModelError, ModelErrorKind, ModelRequest,
    ModelResponse, Usage,
};
use crate::wrap::compute_retry_delay;

pub(crate) const DEFAULT_MODEL_RETRIES: u32 = 2;

/// An error with a longer retry delay is reported to the caller immediately.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

/// Receives the deltas of a streamed response, except `Finish`. Its future provides backpressure.
pub(crate) type DeltaSink<'a> = &'a (dyn Fn(ModelDelta) -> BoxFuture<'a, ()> + Sync);

pub(crate) struct Generation<'a> {
    pub model: &'a dyn LanguageModel,
    pub request: &'a ModelRequest,
    /// The ids in `request`.
    pub call_ids: CallIds,
    pub max_retries: u32,
    pub rejected_media: &'a mut RejectedMedia,
    /// Accumulates the usage of discarded responses, which the provider bills too.
    pub discarded_usage: &'a mut Usage,
    /// `None` if the response is not streamed.
    pub delta_sink: Option<DeltaSink<'a>>,
}

impl Generation<'_> {
    /// Returns a response whose call ids are unique, and whose finish reason is not `Refusal`,
    /// `Error` or `Other`. A request is retried only while no text or tool call has been streamed.
    pub async fn generate_response(mut self) -> Result<ModelResponse, ModelError> {
        let span = super::span::create_chat_span(self.model);
        let outcome = self.send_with_retries().instrument(span.clone()).await;
        super::span::record_outcome(&span, &outcome);
        outcome
    }

    async fn send_with_retries(&mut self) -> Result<ModelResponse, ModelError> {
        let mut retry_count = 0;
        loop {
            let request = limit_media(self.request, self.model, self.rejected_media);
            let mut has_output = false;
            let error = match self.send_request(&request, &mut has_output).await {
                Err(error) if !has_output => error,
                result => return result,
            };
            if self.rejected_media.mark_suspects(&request, &error) {
                tracing::warn!(%error, "the model request failed; retrying with less tool media");
                continue;
            }
            let delay = error.retry_after().unwrap_or_else(|| compute_retry_delay(retry_count));
            if !error.is_retryable() || retry_count >= self.max_retries || delay > MAX_RETRY_AFTER {
                return Err(error);
            }
            tracing::debug!(%error, ?delay, "the model request failed; retrying");
            tokio::time::sleep(delay).await;
            retry_count += 1;
        }
    }

    async fn send_request(
        &mut self,
        request: &ModelRequest,
        has_output: &mut bool,
    ) -> Result<ModelResponse, ModelError> {
        let mut response = match self.delta_sink {
            Some(_) => self.stream_response(request, has_output).await?,
            None => self.model.generate(request).await?,
        };
        check_response(&response).inspect_err(|_| *self.discarded_usage += response.usage)?;
        self.call_ids.assign_ids(&mut response.parts);
        Ok(response)
    }

    async fn stream_response(
        &mut self,
        request: &ModelRequest,
        has_output: &mut bool,
    ) -> Result<ModelResponse, ModelError> {
        let mut deltas = self.model.stream(request);
        while let Some(delta) = deltas.next().await {
            let mut delta = delta?;
            match delta {
                ModelDelta::Finish(response) => return Ok(response),
                ModelDelta::Text(ref text) | ModelDelta::Reasoning(ref text) if text.is_empty() => {
                    continue;
                }
                // A call with no id is assigned one when it is complete.
                ModelDelta::ToolInputStart { ref id, .. }
                | ModelDelta::ToolInput { ref id, .. }
                    if id.is_empty() =>
                {
                    continue;
                }
                ModelDelta::Reasoning(_) => {}
                ModelDelta::Text(ref text) => *has_output |= !text.trim().is_empty(),
                _ => *has_output = true,
            }
            self.call_ids.assign_delta_id(&mut delta);
            if let Some(send_delta) = self.delta_sink {
                send_delta(delta).await;
            }
        }
        Err(ModelError::retryable("the model's stream ended before its response was complete"))
    }
}

/// Whether `parts` has more than reasoning, provider state and whitespace.
pub(crate) fn has_content(parts: &[ChatPart]) -> bool {
    parts.iter().any(|part| match part {
        ChatPart::Text(text) => !text.trim().is_empty(),
        ChatPart::Image(_) | ChatPart::ToolCall(_) => true,
        _ => false,
    })
}

fn check_response(response: &ModelResponse) -> Result<(), ModelError> {
    use ModelErrorKind::{InvalidResponse, Refusal, Unavailable};
    let (kind, is_retryable, summary) = match response.finish_reason {
        FinishReason::Refusal => (Refusal, false, "the model refused the request"),
        FinishReason::Error => (Unavailable, true, "the provider failed during the response"),
        FinishReason::Other => {
            (InvalidResponse, false, "the model's response has an unknown finish reason")
        }
        FinishReason::ToolCalls if response.tool_calls().next().is_none() => {
            (InvalidResponse, true, "the model stopped for a tool call, but its response has none")
        }
        FinishReason::Stop if !has_content(&response.parts) => {
            (InvalidResponse, true, "the model's response has no text and no tool call")
        }
        _ => return Ok(()),
    };
    let refusal_text = || Some(response.text()).filter(|text| kind == Refusal && !text.is_empty());
    let message = match response.finish_detail.clone().or_else(refusal_text) {
        Some(detail) => format!("{summary}: {}", sanitize_for_display(detail.as_bytes())),
        None => summary.to_owned(),
    };
    Err(ModelError::new(message).with_kind(kind).with_retryable(is_retryable))
}
