//! Handles a server's `sampling/createMessage` request with a model.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
#[cfg(feature = "client")]
use mcp_client::InputHandler;
use mcp_core::__private::lock;
use mcp_core::RpcError;
use mcp_core::types::{
    CallToolResult, Content, MediaContent, Role, SamplingContent, SamplingMessage, SamplingRequest,
    SamplingResult, SamplingToolMode, ToolResultContent, ToolUseContent,
};
use tokio::time::Instant;

use super::{
    CallIds, ChatMessage, ChatPart, ChatRole, DEFAULT_MODEL_RETRIES, FinishReason, Generation,
    Image, LanguageModel, ModelError, ModelErrorKind, ModelRequest, ModelResponse, ModelSettings,
    RejectedMedia, ToolCall, ToolChoice, ToolReply, Usage,
};
use crate::provider::{ProviderTools, tool_name};

/// The protocol's error code for a request that the user declined.
const DECLINED: i64 = -1;
const MINUTE: Duration = Duration::from_secs(60);
/// The maximum number of times that one request continues a turn that the provider paused.
const MAX_CONTINUATIONS: usize = 4;

type Approver = dyn Fn(SamplingRequest) -> BoxFuture<'static, bool> + Send + Sync;

/// Handles servers' sampling requests with a model, within rate and token limits. The model
/// receives only what the server sends.
///
/// Pass it to a client with `Client::builder().input(sampler.into())`. Clones share one rate limit.
#[derive(Clone)]
pub struct Sampler {
    model: Arc<dyn LanguageModel>,
    name: String,
    max_tokens: u32,
    requests_per_minute: usize,
    approver: Option<Arc<Approver>>,
    request_times: Arc<Mutex<VecDeque<Instant>>>,
}

impl Sampler {
    /// Creates a sampler that allows 60 requests per minute, with up to 4,096 output tokens each.
    pub fn new(model: impl LanguageModel + 'static) -> Self {
        Self {
            model: Arc::new(model),
            name: "unknown".into(),
            max_tokens: 4096,
            requests_per_minute: 60,
            approver: None,
            request_times: Arc::default(),
        }
    }

    /// Sets the model name in results. The default is `unknown`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Limits the output tokens of a response. A server may request a lower limit.
    pub fn max_tokens(self, max_tokens: u32) -> Self {
        Self { max_tokens, ..self }
    }

    /// Sets the maximum number of requests in any 60 seconds. Further requests are rejected.
    pub fn requests_per_minute(self, requests_per_minute: usize) -> Self {
        Self { requests_per_minute, ..self }
    }

    /// Passes each request to `decide` first, which declines it by returning `false`.
    pub fn approve<F>(self, decide: impl Fn(SamplingRequest) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = bool> + Send + 'static,
    {
        Self { approver: Some(Arc::new(move |request| decide(request).boxed())), ..self }
    }

    /// Handles one sampling request. Calls of the request's tools are returned for the server to
    /// run.
    pub async fn handle_request(
        &self,
        request: SamplingRequest,
    ) -> Result<SamplingResult, RpcError> {
        self.check_rate_limit()?;
        let tools = ProviderTools::new(self.model.provider(), request.tools.iter().flatten());
        let model_request = self.build_model_request(&request, &tools)?;
        if let Some(approver) = &self.approver
            && !approver(request).await
        {
            return Err(RpcError::new(DECLINED, "the user declined the sampling request"));
        }
        let response = self.complete_turn(model_request).await.map_err(|error| {
            // The error may name the user's account or endpoint, so it is not sent to the server.
            tracing::warn!(%error, "the model call for a sampling request failed");
            RpcError::internal(match error.kind() {
                ModelErrorKind::Refusal => "the client's model refused the request",
                ModelErrorKind::ContextOverflow => {
                    "the request exceeds the context window of the client's model"
                }
                _ => "the client's model failed",
            })
        })?;
        self.build_result(response, &tools)
    }

    /// Returns the whole turn, including the text of any paused responses.
    async fn complete_turn(&self, mut request: ModelRequest) -> Result<ModelResponse, ModelError> {
        let (mut rejected_media, mut paused_text) = (RejectedMedia::default(), String::new());
        for _ in 0..=MAX_CONTINUATIONS {
            let generation = Generation {
                model: &*self.model,
                call_ids: CallIds::from_history(&mut request.messages),
                request: &request,
                max_retries: DEFAULT_MODEL_RETRIES,
                rejected_media: &mut rejected_media,
                discarded_usage: &mut Usage::default(),
                delta_sink: None,
            };
            let mut response = generation.generate_response().await?;
            if response.finish_reason != FinishReason::Paused {
                response.parts.insert(0, ChatPart::Text(paused_text));
                return Ok(response);
            }
            paused_text += &response.text();
            // The token limit applies to the whole turn.
            if let Some(remaining) = &mut request.settings.max_output_tokens {
                let used = response.usage.output_tokens.try_into().unwrap_or(u32::MAX);
                *remaining = remaining.saturating_sub(used);
            }
            if request.settings.max_output_tokens == Some(0) {
                let response = ModelResponse::from_text(paused_text);
                return Ok(response.with_finish_reason(FinishReason::Length));
            }
            response.parts.retain(|part| part.as_tool_call().is_none());
            request.messages.extend((!response.parts.is_empty()).then(|| response.into()));
        }
        Err(ModelError::new(format!(
            "the provider paused the turn more than {MAX_CONTINUATIONS} times"
        )))
    }

    fn check_rate_limit(&self) -> Result<(), RpcError> {
        let mut request_times = lock(&self.request_times);
        while request_times.pop_front_if(|time| time.elapsed() >= MINUTE).is_some() {}
        if request_times.len() >= self.requests_per_minute {
            let limit = self.requests_per_minute;
            return Err(RpcError::new(
                DECLINED,
                format!(
                    "the client's rate limit of {limit} sampling requests per minute is reached"
                ),
            ));
        }
        request_times.push_back(Instant::now());
        Ok(())
    }

    fn build_model_request(
        &self,
        request: &SamplingRequest,
        tools: &ProviderTools,
    ) -> Result<ModelRequest, RpcError> {
        let mut converter = MessageConverter { tools, pending_calls: HashMap::new() };
        let messages = request
            .messages
            .iter()
            .map(|message| converter.convert_message(message))
            .collect::<Result<_, _>>()?;
        converter.check_no_pending_calls()?;
        Ok(ModelRequest {
            system: request.system_prompt.clone(),
            messages,
            tools: tools.iter().map(|tool| tool.spec().clone()).collect(),
            tool_choice: match request.tool_choice.as_ref().and_then(|choice| choice.mode) {
                None | Some(SamplingToolMode::Auto) => ToolChoice::Auto,
                Some(SamplingToolMode::Required) => ToolChoice::Required,
                Some(SamplingToolMode::None) => ToolChoice::None,
            },
            settings: ModelSettings {
                temperature: request.temperature,
                max_output_tokens: Some(
                    self.max_tokens.min(request.max_tokens.try_into().unwrap_or(u32::MAX)),
                ),
                stop_sequences: request.stop_sequences.clone().unwrap_or_default(),
                ..ModelSettings::default()
            },
            ..ModelRequest::default()
        })
    }

    fn build_result(
        &self,
        response: ModelResponse,
        tools: &ProviderTools,
    ) -> Result<SamplingResult, RpcError> {
        // The calls of a truncated or filtered response may be incomplete.
        let is_complete =
            matches!(response.finish_reason, FinishReason::Stop | FinishReason::ToolCalls);
        let calls = response
            .tool_calls()
            .filter(|_| is_complete)
            .map(|call| convert_tool_call(call, tools))
            .collect::<Result<Vec<_>, _>>()?;
        let stop_reason = match response.finish_reason {
            _ if !calls.is_empty() => "toolUse",
            FinishReason::Stop | FinishReason::ToolCalls => "endTurn",
            FinishReason::Length => "maxTokens",
            FinishReason::ContentFilter => "contentFilter",
            _ => "other",
        };
        let text = response.text();
        // Protocol versions without tools in sampling require a single content block.
        let content = if calls.is_empty() {
            SamplingContent::One(text.into())
        } else {
            SamplingContent::Many(
                (!text.is_empty()).then(|| text.into()).into_iter().chain(calls).collect(),
            )
        };
        Ok(SamplingResult {
            content,
            stop_reason: Some(stop_reason.into()),
            ..SamplingResult::new(&self.name, "")
        })
    }
}

#[cfg(feature = "client")]
impl Sampler {
    /// Installs this sampler in `handler`, and declares support for tools in sampling.
    pub fn add_to(self, handler: InputHandler) -> InputHandler {
        let sampler = Arc::new(self);
        handler.sampling_tools().sampling(move |request| {
            let sampler = sampler.clone();
            async move { sampler.handle_request(request).await }
        })
    }
}

#[cfg(feature = "client")]
impl From<Sampler> for InputHandler {
    fn from(sampler: Sampler) -> Self {
        sampler.add_to(Self::new())
    }
}

impl fmt::Debug for Sampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sampler")
            .field("name", &self.name)
            .field("max_tokens", &self.max_tokens)
            .finish_non_exhaustive()
    }
}

fn convert_tool_call(call: &ToolCall, tools: &ProviderTools) -> Result<Content, RpcError> {
    let invalid_call_error =
        |reason| RpcError::internal(format!("the client's model called {:?} {reason}", call.name));
    let tool = tools
        .get(&call.name)
        .ok_or_else(|| invalid_call_error("but the request's `tools` does not list it"))?;
    let input = tool
        .arguments(&call.arguments)
        .map_err(|_| invalid_call_error("with malformed arguments"))?;
    let (id, name) = (call.id.clone(), tool.original_name().to_owned());
    Ok(Content::ToolUse(Box::new(ToolUseContent { id, name, input, ..ToolUseContent::default() })))
}

/// Converts a server's messages, and checks that each tool use has a result in the next message.
struct MessageConverter<'a> {
    tools: &'a ProviderTools,
    pending_calls: HashMap<String, ToolCall>,
}

impl MessageConverter<'_> {
    fn convert_message(&mut self, message: &SamplingMessage) -> Result<ChatMessage, RpcError> {
        let blocks = message.content.blocks();
        if blocks.iter().any(|block| matches!(block, Content::ToolResult(_))) {
            let replies = blocks.iter().map(|block| match block {
                Content::ToolResult(result) => self.convert_tool_result(result),
                _ => {
                    Err(RpcError::invalid_params("a message mixes tool results with other content"))
                }
            });
            let replies = ChatMessage::tool_replies(replies.collect::<Result<Vec<_>, _>>()?);
            return self.check_no_pending_calls().map(|()| replies);
        }
        self.check_no_pending_calls()?;
        let role =
            if message.role == Role::Assistant { ChatRole::Assistant } else { ChatRole::User };
        Ok(ChatMessage {
            role,
            parts: blocks
                .iter()
                .map(|block| self.convert_block(block))
                .collect::<Result<_, _>>()?,
        })
    }

    fn convert_block(&mut self, block: &Content) -> Result<ChatPart, RpcError> {
        match block {
            Content::Text(block) => Ok(ChatPart::Text(block.text.clone())),
            Content::Image(MediaContent { mime_type, data, .. }) => {
                Image::from_unchecked(mime_type, data).map(ChatPart::Image).map_err(|reason| {
                    RpcError::invalid_params(format!(
                        "an image in `messages` is unusable: {reason}"
                    ))
                })
            }
            Content::ToolUse(tool_use) => {
                let provider_tool = self.tools.get_by_original_name(&tool_use.name);
                let name = provider_tool
                    .map_or_else(|| tool_name(&tool_use.name), |tool| (*tool.spec().name).into());
                let call = ToolCall::new(&tool_use.id, name, tool_use.input.as_str());
                self.pending_calls.insert(call.id.clone(), call.clone());
                Ok(ChatPart::ToolCall(call))
            }
            _ => Err(RpcError::invalid_params(
                "this client's model accepts only text, images and tool use",
            )),
        }
    }

    fn convert_tool_result(&mut self, result: &ToolResultContent) -> Result<ToolReply, RpcError> {
        let call = self.pending_calls.remove(&result.tool_use_id);
        let call = call.ok_or_else(|| {
            let id = &result.tool_use_id;
            RpcError::invalid_params(format!("`toolUseId` {id:?} matches no preceding tool use"))
        })?;
        let result = CallToolResult {
            structured_content: result.structured_content.clone(),
            is_error: result.is_error,
            ..CallToolResult::new(result.content.iter().cloned())
        };
        Ok(ToolReply::from_result(&call, &result))
    }

    fn check_no_pending_calls(&self) -> Result<(), RpcError> {
        match self.pending_calls.keys().min() {
            None => Ok(()),
            Some(id) => Err(RpcError::invalid_params(format!("the tool use {id:?} has no result"))),
        }
    }
}
