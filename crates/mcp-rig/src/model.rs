//! Adapts rig's models to the tool loop.

use std::future::ready;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt};
use mcp_tools::model::{
    LanguageModel, ModelDelta, ModelError, ModelRequest, ModelResponse, ToolChoice,
};
use mcp_tools::provider::Provider;
use rig_core::DynModel;
use rig_core::catalog::Sampling;
use rig_core::completion::{CacheRetention, CompletionRequest, GenerationOptions, ToolDefinition};
use rig_core::error::ProviderError;
use rig_core::message::{self as rig, AssistantContent, Message};
use rig_core::operation::Completion;
use rig_core::streaming::{Item, StreamEvent, Streamed};

use crate::messages::{self, parse_tool_name};
use crate::response::{convert_error, decode_response};

/// Adapts any rig completion model to [`LanguageModel`].
#[derive(Clone, Debug)]
pub struct RigModel {
    model: DynModel<Completion>,
    provider: Provider,
    options: GenerationOptions,
}

impl RigModel {
    /// Wraps `model`, and selects the tool conversion rules from its provider.
    pub fn new(model: impl Into<DynModel<Completion>>) -> Self {
        let model = model.into();
        let provider = match model.name() {
            "anthropic" => Provider::Anthropic,
            "gcp.gemini" => Provider::Gemini,
            // This includes OpenAI, because rig uses that name for every compatible endpoint.
            _ => Provider::Portable,
        };
        Self { model, provider, options: GenerationOptions::default() }
    }

    /// Converts tools with the rules of `provider`. Strict mode must also be enabled on the rig
    /// model.
    pub fn for_provider(self, provider: Provider) -> Self {
        Self { provider, ..self }
    }

    /// Sets rig-specific options, such as reasoning or caching. A request's settings take
    /// precedence.
    pub fn options(self, options: GenerationOptions) -> Self {
        Self { options, ..self }
    }

    /// Encodes `request` and passes it to `send`. The seed and default caching are best-effort: if
    /// rig rejects one, which it does before any I/O, the request is encoded again without it.
    async fn send_request<T, F: Future<Output = Result<T, ProviderError>>>(
        &self,
        request: &ModelRequest,
        send: impl Fn(CompletionRequest) -> F,
    ) -> Result<T, ModelError> {
        let mut seed = request.settings.seed;
        let mut enables_cache = self.options.cache.is_none() && self.requires_cache_breakpoints();
        loop {
            let mut options = self.options.clone();
            options.seed = seed.or(options.seed);
            options.cache = options.cache.or(enables_cache.then_some(CacheRetention::Short));
            match send(self.encode(request, options)?).await {
                Err(ProviderError::UnsupportedOption(unsupported))
                    if unsupported.option == "seed" && seed.is_some() =>
                {
                    seed = None
                }
                Err(ProviderError::UnsupportedOption(unsupported))
                    if unsupported.option == "cache" && enables_cache =>
                {
                    enables_cache = false
                }
                result => {
                    return result.map_err(|error| convert_error(&self.format_label(), &error));
                }
            }
        }
    }

    /// Whether the API caches a prompt only on request. The others cache implicitly.
    fn requires_cache_breakpoints(&self) -> bool {
        matches!(self.model.name(), "anthropic" | "aws_bedrock")
            || (self.model.name() == "openrouter"
                && self.model.id().is_some_and(|id| id.contains("claude")))
    }

    fn format_label(&self) -> String {
        format!("model `{}` at {}", self.model.id().unwrap_or_default(), self.model.name())
    }

    fn encode(
        &self,
        request: &ModelRequest,
        options: GenerationOptions,
    ) -> Result<CompletionRequest, ModelError> {
        // Put the schema in the system message: rig's output schema is always strict, which would
        // make optional properties required.
        let mut history: Vec<_> =
            request.system_with_format().map(Message::system).into_iter().collect();
        let has_error_flag = matches!(self.model.name(), "anthropic" | "gcp.gemini");
        for message in &request.messages {
            history.extend(messages::encode(message, has_error_flag)?);
        }
        let settings = &request.settings;
        let accepts_sampling =
            self.model.spec().is_none_or(|spec| spec.sampling != Some(Sampling::Never));
        let mut encoded = CompletionRequest::from(history)
            .options(options)
            .temperature(settings.temperature.filter(|_| accepts_sampling))
            .max_tokens(settings.max_output_tokens.map(u64::from))
            .accept_unknown_finish_reasons(true);
        if let Some(top_p) = settings.top_p.filter(|_| accepts_sampling) {
            encoded = encoded.top_p(top_p);
        }
        if !settings.stop_sequences.is_empty() {
            encoded = encoded.stop(&settings.stop_sequences);
        }
        for spec in &request.tools {
            let description = spec.description.as_deref().unwrap_or_default();
            let schema = spec.schema.decode().unwrap_or_default();
            let tool = ToolDefinition::new(parse_tool_name(&spec.name)?, description, schema);
            encoded.tools.push(tool.into());
        }
        encoded.tool_choice = match &request.tool_choice {
            _ if request.tools.is_empty() => None,
            ToolChoice::Auto => None,
            ToolChoice::None => Some(rig::ToolChoice::None),
            ToolChoice::Required => Some(rig::ToolChoice::Required),
            ToolChoice::Tool(name) => {
                Some(rig::ToolChoice::Specific { function_names: vec![parse_tool_name(name)?] })
            }
        };
        Ok(encoded)
    }
}

impl LanguageModel for RigModel {
    fn provider(&self) -> Provider {
        self.provider
    }

    fn context_window(&self) -> Option<u64> {
        self.model.spec()?.input_limit().map(u64::from)
    }

    fn supports_attachment(&self, mime_type: &str) -> bool {
        mime_type == "application/pdf" && self.model.spec().is_some_and(|spec| spec.input.pdf)
    }

    fn generate<'a>(
        &'a self,
        request: &'a ModelRequest,
    ) -> BoxFuture<'a, Result<ModelResponse, ModelError>> {
        Box::pin(async move {
            let response = self.send_request(request, |encoded| self.model.call(encoded)).await?;
            Ok(decode_response(response))
        })
    }

    /// Streams text and reasoning. A call's input is one delta, because rig reports the call's ID
    /// only when the call is complete.
    fn stream<'a>(
        &'a self,
        request: &'a ModelRequest,
    ) -> BoxStream<'a, Result<ModelDelta, ModelError>> {
        let open_stream = self.send_request(request, |encoded| ready(self.model.stream(encoded)));
        let to_error = move |error| convert_error(&self.format_label(), &error);
        let next = move |events: Option<Streamed<Completion>>| async move {
            let Some(mut events) = events else { return Ok::<_, ModelError>(None) };
            while let Some(item) = events.try_next().await.map_err(to_error)? {
                let deltas = match item {
                    Item::Event(StreamEvent::Text { text, .. }) => vec![ModelDelta::Text(text)],
                    Item::Event(StreamEvent::Reasoning { text, .. }) => {
                        vec![ModelDelta::Reasoning(text)]
                    }
                    Item::Event(StreamEvent::End {
                        content: AssistantContent::ToolCall(call),
                        ..
                    }) => {
                        let (id, name) =
                            (call.id.wire().to_string(), call.function.name.as_str().to_owned());
                        let input = ModelDelta::ToolInput {
                            id: id.clone(),
                            delta: call.function.raw_arguments(),
                        };
                        vec![ModelDelta::ToolInputStart { id, name }, input]
                    }
                    _ => continue,
                };
                return Ok(Some((deltas, Some(events))));
            }
            let response = events.finish().await.map_err(to_error)?;
            Ok(Some((vec![ModelDelta::Finish(decode_response(response))], None)))
        };
        open_stream
            .map_ok(move |events| stream::try_unfold(Some(events), next))
            .try_flatten_stream()
            .map_ok(|deltas| stream::iter(deltas).map(Ok))
            .try_flatten()
            .boxed()
    }
}
