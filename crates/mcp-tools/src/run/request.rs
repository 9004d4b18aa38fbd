//! Sends a step's request within the context budget, and recovers from a context overflow.

use std::borrow::Cow;
use std::sync::Mutex;

use futures_util::FutureExt;
use mcp_core::__private::lock;

use super::RunErrorKind;
use super::context::CompactionRequest;
use super::deltas::DeltaConverter;
use super::engine::Engine;
use crate::model::{CallIds, Generation, LanguageModel, ModelErrorKind, ModelResponse};
use crate::provider::ModelTools;

impl Engine<'_> {
    pub(super) async fn generate_response(
        &mut self,
        model: &dyn LanguageModel,
        tools: &ModelTools,
    ) -> Result<ModelResponse, RunErrorKind> {
        self.context.set_model_window(model.context_window());
        let mut is_compacted = false;
        loop {
            let call_ids = CallIds::from_history(&mut self.request.messages);
            let mut request = self.context.build_request(&self.request, tools);
            if !is_compacted && self.context.is_above_threshold() {
                self.compact_history(tools, false).await?;
                is_compacted = true;
                continue;
            }
            for hook in &mut self.options.before_request {
                hook(Cow::to_mut(&mut request));
            }

            let (part_sender, converter) = (&self.part_sender, Mutex::<DeltaConverter>::default());
            let send_delta = |delta| {
                lock(&converter).convert_delta(delta, tools, |part| part_sender.push(|| part));
                part_sender.flush().boxed()
            };
            let generation = Generation {
                model,
                call_ids,
                request: &request,
                max_retries: self.options.model_retries,
                rejected_media: &mut self.rejected_media,
                discarded_usage: &mut self.context.unassigned_usage,
                delta_sink: part_sender.is_streaming().then_some(&send_delta),
            };
            part_sender.flush().await;
            let error = match self.timeouts.run_with_timeout(generation.generate_response()).await?
            {
                Ok(response) => {
                    self.context.record_response(&response);
                    return Ok(response);
                }
                Err(error) => error,
            };
            let is_recoverable = error.kind() == ModelErrorKind::ContextOverflow
                && !self.context.settings.is_disabled
                && !lock(&converter).has_output;
            // Each successful compaction covers more of the history, so the retries are bounded.
            if !is_recoverable || !self.compact_history(tools, true).await? {
                return Err(error.into());
            }
            is_compacted = true;
        }
    }

    async fn compact_history(
        &mut self,
        tools: &ModelTools,
        is_overflow: bool,
    ) -> Result<bool, RunErrorKind> {
        let max_retries = self.options.model_retries;
        let input =
            CompactionRequest { request: &mut self.request, tools, is_overflow, max_retries };
        // Boxed, so that the future of a normal step does not include a summary's state.
        self.timeouts.run_with_timeout(Box::pin(self.context.compact_history(input))).await
    }
}
