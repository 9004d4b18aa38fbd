//! The loop implementation, shared by `generate_text` and `stream_text`.

use std::fmt::Write;
use std::mem;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{BoxFuture, Either, select};
use tracing::Instrument;

use super::calls::PendingStep;
use super::context::ContextManager;
use super::end_hooks::EndHooks;
use super::execution::CallSettings;
use super::output::Output;
use super::step_tools::SentTools;
use super::stream::PartSender;
use super::timeouts::RunTimeouts;
use super::{
    Answer, Approval, Decision, InvalidToolCall, NextStep, Part, PausedRun, RunError, RunErrorKind,
    StepResult, StopReason, ToolUse, span,
};
use crate::model::{
    ChatMessage, ChatPart, ChatRole, DEFAULT_MODEL_RETRIES, FinishReason, LanguageModel,
    ModelRequest, ModelResponse, ModelSettings, RejectedMedia, ToolCall, ToolChoice, Usage,
    has_content,
};
use crate::provider::{ModelTools, Provider};
use crate::set::Patterns;
use crate::{Snapshot, ToolSearch, ToolSet};

/// Maximum size of one server's instructions, so that no server can fill the context window.
const MAX_INSTRUCTIONS_BYTES: usize = 16 * 1024;

pub(super) struct Engine<'a> {
    model: Arc<dyn LanguageModel + 'a>,
    pub options: Options<'a>,
    /// Contains the conversation, and is updated in place for each step.
    pub request: ModelRequest,
    pub answer: Answer,
    /// The step whose calls do not all have results yet.
    pub pending_step: Option<PendingStep>,
    /// The previous step's tools.
    model_tools: Option<Arc<ModelTools>>,
    sent_tools: SentTools,
    pub context: ContextManager<'a>,
    pub rejected_media: RejectedMedia,
    pub timeouts: RunTimeouts,
    pub part_sender: PartSender,
    pub end_hooks: EndHooks<'a>,
}

type BeforeStep<'a> = Box<dyn for<'s> FnMut(&'s mut NextStep<'_>) -> BoxFuture<'s, ()> + Send + 'a>;
type BeforeRequest<'a> = Box<dyn FnMut(&mut ModelRequest) + Send + 'a>;
type StopWhen<'a> = Box<dyn FnMut(&[StepResult]) -> bool + Send + 'a>;
type OnEnd<'a> = Box<dyn FnOnce(&Answer, Option<&RunErrorKind>) + Send + 'a>;
type AsyncCallback<'a, Input, Return> = Box<dyn FnMut(Input) -> BoxFuture<'a, Return> + Send + 'a>;

/// Receives the history, and provisional replies to its last calls. The run waits for the future.
pub type OnCheckpoint =
    Box<dyn FnMut(&[ChatMessage], Option<ChatMessage>) -> BoxFuture<'static, ()> + Send>;

#[derive(Default)]
pub(super) struct Options<'a> {
    pub system: Option<String>,
    pub server_instructions: bool,
    pub settings: ModelSettings,
    pub output: Option<Output>,
    pub tools: ToolSet,
    pub active: Option<Arc<Patterns>>,
    pub tool_choice: ToolChoice,
    pub search: ToolSearch,
    pub parallel_calls: usize,
    pub repair: Option<AsyncCallback<'a, InvalidToolCall, Option<ToolCall>>>,
    pub approval: Option<Approval>,
    pub approve: Option<AsyncCallback<'a, ToolUse, Decision>>,
    pub resume: Option<PausedRun>,
    pub max_steps: usize,
    pub stop_when: Vec<StopWhen<'a>>,
    pub before_step: Vec<BeforeStep<'a>>,
    pub before_request: Vec<BeforeRequest<'a>>,
    pub token_budget: Option<u64>,
    pub model_retries: u32,
    pub cancel: Option<BoxFuture<'a, ()>>,
    pub on_end: Vec<OnEnd<'a>>,
    pub on_checkpoint: Option<OnCheckpoint>,
    pub calls: CallSettings,
}

/// `Some` ends the run.
type StepFlow = Result<Option<StopReason>, RunErrorKind>;

impl<'a> Engine<'a> {
    pub fn new(model: Arc<dyn LanguageModel + 'a>) -> Self {
        Self {
            model,
            options: Options {
                parallel_calls: 16,
                max_steps: 20,
                model_retries: DEFAULT_MODEL_RETRIES,
                ..Options::default()
            },
            request: ModelRequest::default(),
            answer: Answer::default(),
            pending_step: None,
            model_tools: None,
            sent_tools: SentTools::default(),
            context: ContextManager::default(),
            rejected_media: RejectedMedia::default(),
            timeouts: RunTimeouts::default(),
            part_sender: PartSender::default(),
            end_hooks: EndHooks::default(),
        }
    }

    pub async fn run(mut self: Box<Self>) -> Result<Answer, RunError> {
        let span = span::create_run_span();
        let result = match self.options.cancel.take() {
            None => self.run_steps().instrument(span.clone()).await,
            Some(cancel) => {
                match select(cancel, pin!(self.run_steps().instrument(span.clone()))).await {
                    Either::Left(_) => Ok(StopReason::Cancelled),
                    Either::Right((result, _)) => result,
                }
            }
        };
        let answer = self.finish_run(&result);
        self.end_hooks.wait_for_hooks().await;
        if let Err(error) = &result {
            span::record_run_error(&span, error);
            self.part_sender.push(|| Part::Error(error.to_string()));
        }
        self.part_sender.push(|| Part::Finish { stop: answer.stop, usage: answer.usage });
        match result {
            Ok(_) => Ok(answer),
            Err(kind) => Err(RunError::new(kind, answer)),
        }
    }

    async fn run_steps(&mut self) -> Result<StopReason, RunErrorKind> {
        self.enforce_scopes();
        let mut flow = match self.options.resume.take() {
            Some(paused) => self.resume(paused).await?,
            None if self.request.messages.is_empty() => return Err(RunErrorKind::NoPrompt),
            None => None,
        };
        loop {
            match flow {
                Some(stop) => return Ok(stop),
                None if self.answer.steps.len() >= self.options.max_steps.max(1) => {
                    return Ok(StopReason::StepLimit);
                }
                None if self.is_token_budget_used() => return Ok(StopReason::TokenBudget),
                None => {
                    self.send_checkpoint().await;
                    self.end_hooks.wait_for_hooks().await;
                    let span = span::create_step_span(self.answer.steps.len());
                    flow = self.run_step().instrument(span).await?;
                }
            }
        }
    }

    fn is_token_budget_used(&self) -> bool {
        let Usage { input_tokens, output_tokens, .. } = self.answer.usage;
        let tokens = input_tokens
            .saturating_add(output_tokens)
            .saturating_add(self.context.unreported_tokens);
        self.options.token_budget.is_some_and(|budget| tokens >= budget)
    }

    async fn resume(&mut self, paused: PausedRun) -> StepFlow {
        self.restore_paused_run(paused)?;
        // The step's active tools were already applied when its calls were parsed.
        let step_tools = self.select_tools(self.model.provider(), None);
        self.finish_calls(&step_tools).await
    }

    fn restore_paused_run(&mut self, paused: PausedRun) -> Result<(), RunErrorKind> {
        if paused.owner.is_some() && paused.owner != self.principal_key() {
            return Err(RunErrorKind::ForeignPausedRun);
        }
        let mut pending_step = paused.pending_step;
        pending_step.deferred_messages.append(&mut self.request.messages);
        pending_step.is_resumed = true;
        self.request.messages = paused.messages;
        self.answer.steps = paused.steps;
        self.sent_tools.included_names = paused.included_tools;
        // The paused run has reported these tokens, but they still count towards the token budget.
        for StepResult { usage, .. } in self.answer.steps.iter().chain([&pending_step.step]) {
            let tokens = usage.input_tokens.saturating_add(usage.output_tokens);
            self.context.unreported_tokens = self.context.unreported_tokens.saturating_add(tokens);
        }
        self.answer.text.clone_from(&pending_step.step.text);
        pending_step.emit_denials(&self.part_sender);
        self.pending_step = Some(pending_step);
        Ok(())
    }

    async fn run_step(&mut self) -> StepFlow {
        self.timeouts.start_step();
        let (model, active, choice) = self.prepare_step().await?;
        let step_tools = &self.select_tools(model.provider(), active);
        self.request.tool_choice = self.sent_tools.convert_tool_choice(choice, step_tools)?;
        self.sent_tools.update_specs(&mut self.request.tools, step_tools);
        self.request.system = self.build_system_prompt(step_tools.snapshot());
        if let Some(output) = &mut self.options.output {
            self.request.response_format = output.response_format(model.provider())?;
        }

        self.part_sender.push(|| Part::StepStart { number: self.answer.steps.len() });
        let response = self.generate_response(&*model, step_tools).await?;
        let (finish_reason, has_calls) =
            (response.finish_reason, response.tool_calls().next().is_some());
        self.begin_step(response);

        if has_calls {
            self.parse_calls(step_tools).await?;
            if !matches!(finish_reason, FinishReason::ContentFilter | FinishReason::Paused) {
                return self.finish_calls(step_tools).await;
            }
        }
        self.finish_step();
        match finish_reason {
            FinishReason::Length => Ok(Some(StopReason::Length)),
            FinishReason::ContentFilter => Ok(Some(StopReason::ContentFilter)),
            // The provider continues its turn when it receives the history back.
            FinishReason::Paused => Ok(None),
            _ => self.accept_final_response(),
        }
    }

    /// Runs the `before_step` hooks, and returns the step's model, active tools and tool choice.
    async fn prepare_step(
        &mut self,
    ) -> Result<(Arc<dyn LanguageModel + 'a>, Option<Arc<Patterns>>, ToolChoice), RunErrorKind>
    {
        let options = &mut self.options;
        let is_first_turn =
            self.answer.steps.iter().all(|step| step.finish_reason == FinishReason::Paused);
        let uses_configured_choice = is_first_turn || options.tool_choice == ToolChoice::None;
        let mut next_step = NextStep {
            steps: &self.answer.steps,
            messages: &mut self.request.messages,
            system: &mut options.system,
            tool_choice: if uses_configured_choice {
                options.tool_choice.clone()
            } else {
                ToolChoice::Auto
            },
            active_tools: None,
            settings: options.settings.clone(),
            model: None,
        };
        for hook in &mut options.before_step {
            self.timeouts.run_with_timeout(hook(&mut next_step)).await?;
        }
        self.request.settings = next_step.settings;
        let active = next_step.active_tools.map(|patterns| Arc::new(Patterns::new(patterns)));
        let model = match next_step.model {
            Some(model) => model,
            None => self.model.clone(),
        };
        Ok((model, active.or_else(|| options.active.clone()), next_step.tool_choice))
    }

    /// Returns the previous step's tools, or rebuilds them if the snapshot, provider or active
    /// tools changed.
    fn select_tools(
        &mut self,
        provider: Provider,
        active: Option<Arc<Patterns>>,
    ) -> Arc<ModelTools> {
        let snapshot = self.options.tools.snapshot();
        let tools = match self.model_tools.take() {
            Some(tools) if tools.is_valid_for(&snapshot, provider, active.as_ref()) => tools,
            previous => {
                let (search, enables_reads) =
                    (&self.options.search, !self.context.settings.is_disabled);
                Arc::new(ModelTools::new(
                    snapshot,
                    provider,
                    active,
                    search,
                    enables_reads,
                    previous.as_deref(),
                ))
            }
        };
        self.model_tools.insert(tools).clone()
    }

    fn build_system_prompt(&self, tools: &Snapshot) -> Option<String> {
        let mut system = self.options.system.clone();
        for instructions in tools.instructions().iter().filter(|_| self.options.server_instructions)
        {
            let system = system.get_or_insert_default();
            let separator = if system.is_empty() { "" } else { "\n\n" };
            let text =
                &instructions.text[..instructions.text.floor_char_boundary(MAX_INSTRUCTIONS_BYTES)];
            let truncation_notice =
                if text.len() < instructions.text.len() { "\n[truncated]" } else { "" };
            let _ = write!(
                system,
                "{separator}The server {:?} says this about its tools:\n{text}{truncation_notice}",
                instructions.server
            );
        }
        system
    }

    fn begin_step(&mut self, response: ModelResponse) {
        let reasoning = response.parts.iter().filter_map(|part| match part {
            ChatPart::Reasoning(reasoning) => Some(reasoning.text.as_str()),
            _ => None,
        });
        let mut step = StepResult {
            text: response.text(),
            reasoning: reasoning.collect(),
            tools: Vec::new(),
            finish_reason: response.finish_reason,
            usage: response.usage,
        };
        step.usage += mem::take(&mut self.context.unassigned_usage);
        self.answer.usage += step.usage;
        if self.answer.steps.last().is_none_or(|last| last.finish_reason != FinishReason::Paused) {
            self.answer.text.clear();
        }
        self.answer.text.push_str(&step.text);
        self.pending_step = Some(PendingStep::new(step, &response));
        // Providers reject a history with an empty message, or with reasoning that nothing follows.
        let is_paused = response.finish_reason == FinishReason::Paused;
        if has_content(&response.parts) || is_paused && !response.parts.is_empty() {
            self.request
                .messages
                .push(ChatMessage { role: ChatRole::Assistant, parts: response.parts });
        }
    }

    async fn finish_calls(&mut self, step_tools: &ModelTools) -> StepFlow {
        self.request_approval().await;
        self.send_checkpoint().await;
        self.run_calls(step_tools).await?;
        if let Some(pending_step) = &self.pending_step
            && let Some(stop) = pending_step.pause_reason()
        {
            if stop == StopReason::Approval && self.options.approve.is_none() {
                tracing::info!(
                    "the run pauses for approval; resume `Answer::paused`, or decide with `.approve(..)`"
                );
            }
            let (messages, steps) = (self.request.messages.clone(), self.answer.steps.clone());
            self.answer.paused = Some(PausedRun::new(
                messages,
                steps,
                pending_step.clone(),
                self.sent_tools.included_names.clone(),
                self.principal_key(),
            ));
            return Ok(Some(stop));
        }
        self.finish_step();
        self.part_sender.flush().await;
        let steps = &self.answer.steps;
        Ok(self
            .options
            .stop_when
            .iter_mut()
            .any(|condition| condition(steps))
            .then_some(StopReason::Condition))
    }

    async fn send_checkpoint(&mut self) {
        if let Some(on_checkpoint) = &mut self.options.on_checkpoint {
            self.part_sender.flush().await;
            let replies = self.pending_step.as_ref().map(PendingStep::build_provisional_replies);
            on_checkpoint(&self.request.messages, replies).await;
        }
    }

    /// Accepts a response without tool calls as final, unless it violates the tool choice or the
    /// output schema.
    fn accept_final_response(&mut self) -> StepFlow {
        if matches!(self.request.tool_choice, ToolChoice::Required | ToolChoice::Tool(_)) {
            return Err(RunErrorKind::ToolChoice(
                "the model returned no tool call; it may not support a forced call".into(),
            ));
        }
        let Some(output) = &mut self.options.output else { return Ok(Some(StopReason::Answered)) };
        // `answer.text` also has the text of the paused responses before this one.
        let text = self.answer.steps.last().map_or("", |step| &step.text);
        match output.parse_response(text) {
            Ok(json) => self.answer.output = Some(json),
            Err(reason) if output.consume_retry() => {
                let request = format!(
                    "That answer does not match the schema: {reason}. Reply with only the JSON."
                );
                self.request.messages.push(ChatMessage::user(request));
                return Ok(None);
            }
            Err(reason) => return Err(RunErrorKind::Output(reason)),
        }
        Ok(Some(StopReason::Answered))
    }

    fn finish_run(&mut self, result: &Result<StopReason, RunErrorKind>) -> Answer {
        // A run that was cancelled or dropped before it started still returns the paused history,
        // unless that belongs to another user.
        if let Some(paused) = self.options.resume.take() {
            let _ = self.restore_paused_run(paused);
        }
        self.finish_step();
        let mut answer = mem::take(&mut self.answer);
        answer.usage += mem::take(&mut self.context.unassigned_usage);
        answer.messages = mem::take(&mut self.request.messages);
        answer.stop = *result.as_ref().unwrap_or(&StopReason::Failed);
        for hook in self.options.on_end.drain(..) {
            hook(&answer, result.as_ref().err());
        }
        self.end_hooks.report_end(&answer, result.as_ref().err());
        answer
    }
}

impl Drop for Engine<'_> {
    fn drop(&mut self) {
        if !self.options.on_end.is_empty() || !self.end_hooks.is_empty() {
            self.finish_run(&Ok(StopReason::Cancelled));
        }
    }
}
