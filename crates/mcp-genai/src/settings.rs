//! Adjusts genai's options to the model: its name, the settings that it accepts, and prompt caching.

use genai::ModelIden;
use genai::adapter::AdapterKind;
use genai::chat::{CacheControl, ChatRole, ReasoningEffort, ToolChoice};
use mcp_tools::__private::family::Family;
use mcp_tools::model::{ModelError, ModelErrorKind, ModelSettings};
use serde_json::json;

use crate::dialect::{self, Dialect};
use crate::request::EncodedRequest;

const THINKING_BINDING_BETA: &str = "thinking-binding-controls-2026-08-01";

impl EncodedRequest {
    /// Applies `settings`. A sampling setting that the model rejects is omitted, and one that would
    /// change the response's meaning is an error.
    pub fn set_settings(
        &mut self,
        model: &ModelIden,
        settings: &ModelSettings,
    ) -> Result<(), ModelError> {
        let (dialect, family) = (Dialect::detect(model), dialect::detect_family(model));
        let options = &mut self.options;
        options.temperature = settings.temperature.or(options.temperature);
        options.top_p = settings.top_p.or(options.top_p);
        options.max_tokens = settings.max_output_tokens.or(options.max_tokens);
        options.seed =
            settings.seed.or(options.seed).filter(|_| dialect != Dialect::OpenAiResponses);
        if !settings.stop_sequences.is_empty() {
            options.stop_sequences.clone_from(&settings.stop_sequences);
        }
        let is_reasoning = options
            .reasoning_effort
            .as_ref()
            .map(|effort| !matches!(effort, ReasoningEffort::Zero));
        let rejects_sampling = match family {
            Family::Claude(..) => family.is_claude_since((4, 7)) || is_reasoning == Some(true),
            _ => family.is_openai_reasoning_model() && is_reasoning != Some(false),
        };
        if rejects_sampling {
            (options.temperature, options.top_p) = (None, None);
        } else if options.temperature.is_some() && family.is_claude_since((4, 1)) {
            options.top_p = None;
        }

        let is_forced =
            matches!(options.tool_choice, Some(ToolChoice::Required | ToolChoice::Tool { .. }));
        let rejects_stop =
            dialect == Dialect::OpenAiResponses || family.is_openai_reasoning_model();
        let unsupported = if rejects_stop && !options.stop_sequences.is_empty() {
            "`stop_sequences`"
        } else if is_forced && family.rejects_forced_tool_choice() {
            "a forced `tool_choice`"
        } else {
            return self.preserve_model_name(model);
        };
        Err(build_settings_error(
            model,
            &format!("does not support {unsupported}; remove the setting"),
        ))
    }

    /// With no effort set, genai parses one from a suffix such as `-max`, and removes that from the
    /// model name. This sets an effort that the adapter does not send.
    fn preserve_model_name(&mut self, model: &ModelIden) -> Result<(), ModelError> {
        let (_, name) = model.model_name.namespace_and_name();
        if ReasoningEffort::from_model_name(name).0.is_none() {
            return Ok(());
        }
        let unsent_effort = match Dialect::detect(model) {
            _ if model.adapter_kind == AdapterKind::GeminiIx => {
                return Err(build_settings_error(
                    model,
                    "has a suffix that genai removes; use `gemini::`",
                ));
            }
            Dialect::Ollama => return Ok(()),
            Dialect::Anthropic | Dialect::Gemini | Dialect::Bedrock => ReasoningEffort::Zero,
            Dialect::OpenAiChat | Dialect::OpenAiResponses | Dialect::Other => {
                ReasoningEffort::Budget(0)
            }
        };
        self.options.reasoning_effort.get_or_insert(unsent_effort);
        Ok(())
    }

    pub fn enable_prompt_caching(&mut self, model: &ModelIden) {
        match Dialect::detect(model) {
            // With no cache option, genai selects explicit mode and sets no breakpoint. This value
            // leaves implicit caching on, and is not sent.
            Dialect::OpenAiChat | Dialect::OpenAiResponses => {
                self.options.cache_control.get_or_insert(CacheControl::Ephemeral5m);
            }
            Dialect::Anthropic => self.set_anthropic_breakpoints(),
            _ if model.adapter_kind == AdapterKind::OpenRouter
                && matches!(dialect::detect_family(model), Family::Claude(..))
                && self.get_body_field("cache_control").is_none() =>
            {
                self.set_body_field("cache_control", json!({"type": "ephemeral"}));
            }
            _ => {}
        }
    }

    /// Marks the system text, the last input, and the previous request's last input: the API looks
    /// back only 20 blocks from a breakpoint.
    fn set_anthropic_breakpoints(&mut self) {
        let control = self.options.cache_control.clone().unwrap_or(CacheControl::Ephemeral);
        let messages = &mut self.request.messages;
        let mut remaining_count = 2;
        let mut ends_turn = true;
        for message in messages.iter_mut().rev() {
            match message.role {
                ChatRole::Assistant => ends_turn = true,
                ChatRole::User | ChatRole::Tool if ends_turn && remaining_count > 0 => {
                    message.options = Some(control.clone().into());
                    (ends_turn, remaining_count) = (false, remaining_count - 1);
                }
                _ => {}
            }
        }
        if let Some(system) = self.request.system.take().filter(|text| !text.trim().is_empty()) {
            messages.insert(0, genai::chat::ChatMessage::system(system).with_options(control));
        } else if let Some(tool) = self.request.tools.iter_mut().flatten().last() {
            tool.cache_control = Some(control);
        }
    }

    /// Makes the API drop a thinking block whose prompt prefix has changed, instead of rejecting
    /// the request.
    pub fn set_thinking_binding(&mut self, model: &ModelIden) {
        if Dialect::detect(model) != Dialect::Anthropic
            || !dialect::detect_family(model).binds_thinking()
            || matches!(self.options.reasoning_effort, Some(ReasoningEffort::Zero))
            || self.get_body_field("thinking").is_some()
        {
            return;
        }
        let binding = json!({"prefix_mismatch_behavior": "drop_block"});
        let mut thinking = json!({"type": "adaptive", "block_binding": binding});
        if self.options.reasoning_effort.is_some()
            && self.options.capture_reasoning_content == Some(true)
        {
            thinking["display"] = "summarized".into();
        }
        self.set_body_field("thinking", thinking);
        let headers = self.options.extra_headers.get_or_insert_default();
        let existing = headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("anthropic-beta"));
        let header = match existing {
            Some((name, features)) => (name.clone(), format!("{features},{THINKING_BINDING_BETA}")),
            None => ("anthropic-beta".to_owned(), THINKING_BINDING_BETA.to_owned()),
        };
        headers.merge(header);
    }
}

fn build_settings_error(model: &ModelIden, reason: &str) -> ModelError {
    ModelError::new(format!("model `{}` {reason}", model.model_name))
        .with_kind(ModelErrorKind::InvalidRequest)
}
