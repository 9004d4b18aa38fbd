#![doc = include_str!("../README.md")]

mod dialect;
mod error;
mod gemini;
mod http;
mod openai_responses;
mod raw_response;
mod request;
mod response;
mod settings;
mod stream;

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryFutureExt};
pub use genai;
use genai::adapter::AdapterKind;
use genai::chat::ChatOptions;
use genai::resolver::{AuthData, Endpoint};
use genai::{ModelIden, ModelSpec, ServiceTarget};
use mcp_tools::model::{LanguageModel, ModelDelta, ModelError, ModelRequest, ModelResponse};
use mcp_tools::provider::Provider;
use reqwest::Url;

use self::dialect::Dialect;
use self::raw_response::{FrameInspector, RawResponse};

/// A [`LanguageModel`] for any provider that [`genai`] supports. Clones share their connection
/// pool.
#[derive(Clone)]
pub struct GenaiModel {
    client: genai::Client,
    model: ModelIden,
    base_url: Option<Url>,
    api_key: Option<String>,
    provider: Provider,
    options: ChatOptions,
    is_caching_enabled: bool,
}

impl GenaiModel {
    /// Creates the model `name`, with the API key from its provider's standard environment
    /// variable, such as `OPENAI_API_KEY`.
    ///
    /// The name selects the provider: `gpt-…`, `claude-…`, `gemini-…`, or an explicit prefix such
    /// as `groq::…`. A name that genai does not recognize selects a local Ollama server.
    pub fn new(name: &str) -> Result<Self, ModelError> {
        let kind = detect_adapter(name)?;
        let options = if kind == AdapterKind::Ollama {
            http::ConnectionOptions::LOCAL
        } else {
            http::ConnectionOptions::INTERNET
        };
        Ok(Self::from_parts(http::build_client(options)?, kind, name))
    }

    /// Creates a model at an OpenAI-compatible endpoint such as `http://127.0.0.1:8080/v1`.
    ///
    /// No API key is sent, not even one from the environment, unless you set
    /// [`api_key`](Self::api_key). For another API format, prefix `name` with its provider:
    /// `anthropic::NAME`, `gemini::NAME`, `openai_resp::NAME`.
    pub fn with_base_url(name: &str, base_url: &str) -> Result<Self, ModelError> {
        let base_url = http::parse_base_url(base_url)?;
        let explicit_kind =
            name.split_once("::").and_then(|(namespace, _)| AdapterKind::from_lower_str(namespace));
        let model = Self::from_parts(
            http::build_client(http::ConnectionOptions::for_url(&base_url))?,
            explicit_kind.unwrap_or(AdapterKind::OpenAI),
            name,
        );
        // An OpenAI-compatible endpoint can serve any model, so use the portable rules.
        let provider = if explicit_kind.is_some() { model.provider } else { Provider::Portable };
        Ok(Self { base_url: Some(base_url), provider, ..model })
    }

    /// Creates a model that uses `client`, for custom resolvers, proxy or TLS settings. Set chat
    /// options with [`options`](Self::options): those that this crate sets hide the client's defaults.
    pub fn with_client(name: &str, client: genai::Client) -> Result<Self, ModelError> {
        let kind = client.adapter_kind().map_or_else(|| detect_adapter(name), Ok)?;
        Ok(Self::from_parts(client, kind, name))
    }

    fn from_parts(client: genai::Client, kind: AdapterKind, name: &str) -> Self {
        let model = ModelIden::new(kind, name);
        let provider = Dialect::detect(&model).provider();
        Self {
            client,
            model,
            base_url: None,
            api_key: None,
            provider,
            options: ChatOptions::default(),
            is_caching_enabled: true,
        }
    }

    /// Sets the API key, overriding the environment.
    pub fn api_key(self, key: impl Into<String>) -> Self {
        Self { api_key: Some(key.into()), ..self }
    }

    /// Converts tools with the rules of `provider` instead of those that the model name implies.
    /// [`Provider::OpenAiStrict`] enables strict mode.
    pub fn for_provider(self, provider: Provider) -> Self {
        Self { provider, ..self }
    }

    /// Sets genai-specific options, such as reasoning effort, caching or headers. A request's
    /// settings take precedence.
    pub fn options(self, options: ChatOptions) -> Self {
        Self { options, ..self }
    }

    /// Sets whether requests enable the provider's prompt cache; true by default.
    pub fn prompt_caching(self, is_caching_enabled: bool) -> Self {
        Self { is_caching_enabled, ..self }
    }

    async fn resolve_target(&self) -> genai::Result<ModelSpec> {
        let model = self.model.clone();
        let target = match (&self.base_url, &self.api_key) {
            (None, None) => return Ok(model.into()),
            (None, Some(key)) => ServiceTarget {
                auth: AuthData::from_single(key),
                ..self.client.resolve_service_target(model).await?
            },
            (Some(base_url), key) => {
                let auth = match key {
                    // genai has no other way to omit the `Authorization` header.
                    None if model.adapter_kind == AdapterKind::OpenAI => {
                        let mut url = base_url.clone();
                        url.set_path(&format!("{}chat/completions", base_url.path()));
                        let headers = self.options.extra_headers.clone().unwrap_or_default();
                        AuthData::RequestOverride { url: url.into(), headers }
                    }
                    key => AuthData::from_single(key.as_deref().unwrap_or_default()),
                };
                ServiceTarget { endpoint: Endpoint::from_owned(base_url.as_str()), auth, model }
            }
        };
        Ok(target.into())
    }

    async fn prepare_request(
        &self,
        request: &ModelRequest,
    ) -> Result<(ModelSpec, request::EncodedRequest), ModelError> {
        let mut encoded = request::encode(&self.model, request, self.options.clone())?;
        if self.is_caching_enabled {
            encoded.enable_prompt_caching(&self.model);
        }
        let target = self.resolve_target().await.map_err(|error| self.convert_error(error))?;
        Ok((target, encoded))
    }

    fn convert_error(&self, error: genai::Error) -> ModelError {
        error::to_model_error(&self.label(), error)
    }

    /// Identifies the model and its origin, omitting the URL's query and userinfo, which may
    /// contain secrets.
    fn label(&self) -> String {
        let origin = self.base_url.as_ref().map(|url| url.origin().ascii_serialization());
        format!(
            "model `{}` at {}",
            self.model.model_name,
            origin.unwrap_or_else(|| self.model.adapter_kind.to_string())
        )
    }
}

impl LanguageModel for GenaiModel {
    fn model_name(&self) -> Option<&str> {
        Some(&self.model.model_name)
    }

    fn provider(&self) -> Provider {
        self.provider
    }

    fn supports_attachment(&self, mime_type: &str) -> bool {
        match Dialect::detect(&self.model) {
            Dialect::Gemini => mime_type == "application/pdf" || mime_type.starts_with("audio/"),
            Dialect::Ollama | Dialect::Other => false,
            _ => {
                mime_type == "application/pdf" && dialect::detect_family(&self.model).accepts_pdf()
            }
        }
    }

    fn context_window(&self) -> Option<u64> {
        dialect::detect_family(&self.model).context_window(&self.model.model_name)
    }

    fn generate<'a>(
        &'a self,
        request: &'a ModelRequest,
    ) -> BoxFuture<'a, Result<ModelResponse, ModelError>> {
        Box::pin(async move {
            let (target, encoded) = self.prepare_request(request).await?;
            let result =
                self.client.exec_chat(target, encoded.request, Some(&encoded.options)).await;
            let body = match &result {
                Ok(response) => response.captured_raw_body.as_ref(),
                Err(genai::Error::ChatResponseGeneration { response_body, .. }) => {
                    Some(&**response_body)
                }
                Err(_) => None,
            };
            let body = body.unwrap_or(&serde_json::Value::Null);
            let raw = RawResponse::from_body(Dialect::detect(&self.model), body);
            let recovered_turn =
                result.is_err().then(|| response::recover_turn(body, &raw)).flatten();
            let turn = match result {
                Ok(response) => response::Turn::from(response),
                Err(error) => recovered_turn.ok_or_else(|| {
                    raw.find_error(&self.label()).unwrap_or_else(|| self.convert_error(error))
                })?,
            };
            turn.decode(self, request, raw)
        })
    }

    fn stream<'a>(
        &'a self,
        request: &'a ModelRequest,
    ) -> BoxStream<'a, Result<ModelDelta, ModelError>> {
        let open_stream = async move {
            let (target, mut encoded) = self.prepare_request(request).await?;
            let inspector = Arc::new(FrameInspector {
                dialect: Dialect::detect(&self.model),
                raw: Default::default(),
                user_sink: encoded.options.raw_frame_sink.take(),
            });
            encoded.options.raw_frame_sink = Some(inspector.clone());
            let response =
                self.client.exec_chat_stream(target, encoded.request, Some(&encoded.options)).await;
            Ok(stream::decode_stream(
                self,
                request,
                response.map_err(|error| self.convert_error(error))?.stream,
                inspector,
            ))
        };
        open_stream.try_flatten_stream().boxed()
    }
}

impl fmt::Debug for GenaiModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GenaiModel").field(&self.label()).finish()
    }
}

fn detect_adapter(name: &str) -> Result<AdapterKind, ModelError> {
    if name.trim().is_empty() {
        return Err(ModelError::new(
            "the model's name is empty; expected a name such as `gpt-5` or `claude-sonnet-4-5`",
        ));
    }
    AdapterKind::from_model(name)
        .map_err(|error| error::to_model_error(&format!("model `{name}`"), error))
}
