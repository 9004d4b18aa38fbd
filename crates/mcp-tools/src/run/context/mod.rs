//! Keeps requests within the context window, while the history stays complete.
//!
//! Each change to earlier messages invalidates the provider's prompt cache, so compaction is rare and
//! removes many tokens each time.

mod checkpoint;
mod summary;
mod tokens;
mod view;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use mcp_core::Json;
use mcp_core::types::CallToolResult;

use self::checkpoint::{Compaction, align_to_call, append_checkpoint};
use self::summary::Summarizer;
use self::tokens::{
    BYTES_PER_TOKEN, TokenCalibration, estimate_messages, estimate_parts, estimate_preamble,
};
use self::view::MessageView;
use crate::budget::DEFAULT_MAX_INLINE_BYTES;
use crate::model::{ChatMessage, ChatRole, LanguageModel, ModelRequest, ModelResponse, Usage};
use crate::provider::ModelTools;

/// The default threshold for a large or unknown window. Every step pays for the whole context, even
/// from the cache.
const MAX_DEFAULT_THRESHOLD_TOKENS: u64 = 120_000;
/// The newest messages are retained up to the threshold divided by this.
const RETAINED_DIVISOR: u64 = 6;
/// Unless the window is almost full, a compaction must free the threshold divided by this.
const MIN_FREED_DIVISOR: u64 = 4;

#[derive(Default)]
pub(super) struct ContextSettings<'a> {
    pub is_disabled: bool,
    pub max_inline_bytes: Option<usize>,
    pub window_tokens: Option<u64>,
    pub threshold_tokens: Option<u64>,
    pub summarizer: Option<Arc<dyn LanguageModel + 'a>>,
}

#[derive(Default)]
pub(super) struct ContextManager<'a> {
    pub settings: ContextSettings<'a>,
    /// The usage of summaries and discarded responses that no step includes yet.
    pub unassigned_usage: Usage,
    /// The tokens that count towards the token budget but are not in the run's usage: estimates for
    /// steps with no reported usage, and those of the steps before a pause.
    pub unreported_tokens: u64,
    /// The window of the current step's model.
    model_window: Option<u64>,
    /// The size of the smallest request that the provider rejected as too long.
    overflow_tokens: Option<u64>,
    /// The estimate of the last request.
    estimated_tokens: u64,
    calibration: TokenCalibration,
    has_summarizer_failed: bool,
    previews: HashMap<(String, usize), String>,
}

/// The inputs of one compaction.
pub(super) struct CompactionRequest<'a> {
    /// Contains the history, which receives the checkpoints.
    pub request: &'a mut ModelRequest,
    pub tools: &'a ModelTools,
    /// Whether the provider rejected the last request as too long.
    pub is_overflow: bool,
    pub max_retries: u32,
}

impl ContextManager<'_> {
    pub fn set_model_window(&mut self, tokens: Option<u64>) {
        if std::mem::replace(&mut self.model_window, tokens) != tokens {
            self.overflow_tokens = None;
        }
    }

    /// The best known upper bound of the window.
    fn window_tokens(&self) -> Option<u64> {
        let declared = self.settings.window_tokens.or(self.model_window);
        declared.into_iter().chain(self.overflow_tokens).min()
    }

    /// The request size above which a lossy summary is justified.
    fn summary_threshold(&self) -> u64 {
        let near_window = self.window_tokens().map(|window| window / 4 * 3);
        near_window.into_iter().chain(self.settings.threshold_tokens).min().unwrap_or(u64::MAX)
    }

    fn elision_threshold(&self) -> u64 {
        match self.settings.threshold_tokens.or(self.settings.window_tokens) {
            Some(_) => self.summary_threshold(),
            None => self.summary_threshold().min(MAX_DEFAULT_THRESHOLD_TOKENS),
        }
    }

    /// By default one result takes at most a quarter of the window.
    fn compute_inline_limit(&self, window_tokens: Option<u64>) -> usize {
        let quarter_window = window_tokens.and_then(|tokens| usize::try_from(tokens / 4).ok());
        let quarter_bytes = quarter_window.map_or(usize::MAX, |tokens| tokens * BYTES_PER_TOKEN);
        self.settings.max_inline_bytes.unwrap_or(DEFAULT_MAX_INLINE_BYTES.min(quarter_bytes))
    }

    fn create_view<'v>(&'v mut self, tools: &'v ModelTools) -> MessageView<'v> {
        // This ignores `overflow_tokens`, so that a later turn builds the same previews.
        let max_inline_bytes =
            self.compute_inline_limit(self.settings.window_tokens.or(self.model_window));
        MessageView { tools, max_inline_bytes, previews: &mut self.previews }
    }

    /// Returns `request` with previews, elided results and the summary in place of its history.
    pub fn build_request<'r>(
        &mut self,
        request: &'r ModelRequest,
        tools: &ModelTools,
    ) -> Cow<'r, ModelRequest> {
        let compaction = match self.settings.is_disabled {
            true => Compaction::default(),
            false => Compaction::from_history(&request.messages),
        };
        let messages = self.create_view(tools).build_messages(&request.messages, &compaction);
        self.estimated_tokens = estimate_preamble(request) + estimate_messages(&messages);
        match messages {
            Cow::Borrowed(_) => Cow::Borrowed(request),
            Cow::Owned(messages) => Cow::Owned(request.copy_with_messages(messages)),
        }
    }

    /// Whether the request that was built last exceeds the compaction threshold.
    pub fn is_above_threshold(&self) -> bool {
        !self.settings.is_disabled
            && self.calibration.correct_estimate(self.estimated_tokens) > self.elision_threshold()
    }

    /// Records the response to the request that was built last.
    pub fn record_response(&mut self, response: &ModelResponse) {
        let input_tokens = response.usage.input_tokens;
        self.calibration.record_usage(self.estimated_tokens, input_tokens);
        self.overflow_tokens.take_if(|overflow_tokens| input_tokens >= *overflow_tokens);
        if input_tokens == 0 {
            self.unreported_tokens += self.estimated_tokens + estimate_parts(&response.parts);
        }
    }

    pub fn read_result(
        &mut self,
        history: &[ChatMessage],
        tools: &ModelTools,
        arguments: &Json,
    ) -> CallToolResult {
        let max_bytes = self.compute_inline_limit(self.window_tokens());
        let result = self.create_view(tools).read_result(history, arguments, max_bytes);
        result.unwrap_or_else(|error| CallToolResult::error(error.to_string()))
    }

    /// Elides old results; if that is not enough, summarizes; and as a last resort elides the newest
    /// results too. Returns whether the request changed.
    pub async fn compact_history(&mut self, input: CompactionRequest<'_>) -> bool {
        let CompactionRequest { request, tools, is_overflow, max_retries } = input;
        if is_overflow {
            let tokens =
                self.calibration.correct_estimate(self.estimated_tokens).max(self.estimated_tokens);
            self.calibration.record_usage(self.estimated_tokens, tokens);
            self.overflow_tokens = Some(self.overflow_tokens.unwrap_or(u64::MAX).min(tokens));
        }
        let (threshold, window) =
            (self.elision_threshold(), self.window_tokens().unwrap_or(u64::MAX));
        let retained_index =
            self.find_retained_index(&request.messages, tools, threshold / RETAINED_DIVISOR);
        let initial_tokens = self.predict_tokens(request, tools, 0);
        let is_almost_full = is_overflow || initial_tokens > window / 10 * 9;
        let min_freed_tokens =
            if is_almost_full { 1 } else { (threshold / MIN_FREED_DIVISOR).max(1) };

        let mut tokens =
            self.elide_results(request, tools, retained_index, initial_tokens, min_freed_tokens);
        let mut has_changed = tokens < initial_tokens;
        if tokens > self.summary_threshold() && (is_overflow || !self.has_summarizer_failed) {
            let summary_input = CompactionRequest { request, tools, is_overflow, max_retries };
            if self.summarize_history(summary_input, retained_index).await {
                (tokens, has_changed) = (self.predict_tokens(request, tools, 0), true);
            }
        }
        if tokens > window || is_overflow && !has_changed {
            has_changed |=
                self.elide_results(request, tools, request.messages.len(), tokens, 1) < tokens;
        }
        if has_changed {
            tracing::debug!(initial_tokens, is_overflow, "compacted the context");
        }
        has_changed
    }

    /// Predicts the request's tokens if at least its first `elided_count` messages are elided.
    fn predict_tokens(
        &mut self,
        request: &ModelRequest,
        tools: &ModelTools,
        elided_count: usize,
    ) -> u64 {
        let mut compaction = Compaction::from_history(&request.messages);
        compaction.elided_count = compaction.elided_count.max(elided_count);
        let messages = self.create_view(tools).build_messages(&request.messages, &compaction);
        self.calibration.correct_estimate(estimate_preamble(request) + estimate_messages(&messages))
    }

    /// Elides the first `elided_count` messages if that frees `min_freed_tokens` of `tokens`, and
    /// returns the request's tokens afterwards.
    fn elide_results(
        &mut self,
        request: &mut ModelRequest,
        tools: &ModelTools,
        elided_count: usize,
        tokens: u64,
        min_freed_tokens: u64,
    ) -> u64 {
        let remaining_tokens = self.predict_tokens(request, tools, elided_count);
        if tokens.saturating_sub(remaining_tokens) < min_freed_tokens {
            return tokens;
        }
        append_checkpoint(&mut request.messages, elided_count, None);
        remaining_tokens
    }

    /// Returns the index of the oldest message to retain: all that the model has not seen yet, and
    /// earlier ones up to `max_tokens` in total.
    fn find_retained_index(
        &mut self,
        history: &[ChatMessage],
        tools: &ModelTools,
        max_tokens: u64,
    ) -> usize {
        let response_index =
            history.iter().rposition(|message| message.role == ChatRole::Assistant);
        let seen_count = response_index.map_or(0, |index| index + 1);
        let (mut view, mut tokens) = (self.create_view(tools), 0);
        let excess_index = history.iter().rposition(|message| {
            tokens += estimate_parts(&view.convert_message(message, false).parts);
            tokens > max_tokens
        });
        excess_index.map_or(0, |index| index + 1).min(seen_count)
    }

    /// Replaces the messages before `retained_index` by a summary. Returns whether it did.
    async fn summarize_history(
        &mut self,
        input: CompactionRequest<'_>,
        retained_index: usize,
    ) -> bool {
        let Some(model) = self.settings.summarizer.clone() else { return false };
        let history = &mut input.request.messages;
        let compaction = Compaction::from_history(history);
        let message_count = align_to_call(history, retained_index);
        let Some(messages) = history.get(compaction.summarized_count()..message_count) else {
            return false;
        };
        let transcript = self.create_view(input.tools).format_transcript(messages);
        let threshold = self.elision_threshold();
        let min_tokens = if input.is_overflow { 1 } else { (threshold / MIN_FREED_DIVISOR).max(1) };
        if ((transcript.len() / BYTES_PER_TOKEN) as u64) < min_tokens {
            return false;
        }
        let window_tokens = model.context_window().into_iter().chain(self.window_tokens()).min();
        let summarizer = Summarizer {
            model: &*model,
            window_tokens: window_tokens.unwrap_or(MAX_DEFAULT_THRESHOLD_TOKENS),
            max_retries: input.max_retries,
            usage: &mut self.unassigned_usage,
        };
        let previous_summary = compaction.summary.map(|summary| summary.text).unwrap_or_default();
        // As bytes, `threshold` is a quarter of that many tokens.
        let max_bytes = usize::try_from(threshold).unwrap_or(usize::MAX);
        match summarizer.extend_summary(previous_summary, &transcript, max_bytes).await {
            Ok(summary) => {
                append_checkpoint(history, message_count, Some(summary));
                true
            }
            Err(error) => {
                tracing::warn!(%error, "the summarizer failed; the conversation was not summarized");
                self.has_summarizer_failed = true;
                false
            }
        }
    }
}
