//! The public model type and its settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryFutureExt};
use mcp_core::http_client::HttpClient;
use mcp_http::HyperClient;
use mcp_tools::model::{LanguageModel, ModelDelta, ModelError, ModelRequest, ModelResponse};
use mcp_tools::provider::Provider;
use serde_json::Value;

use crate::api::Api;
use crate::endpoint::Endpoint;
use crate::family::Family;
use crate::transport::ResponseReader;

/// A reasoning model can send nothing for several minutes.
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(600);

/// A [`LanguageModel`] behind a provider's HTTP API. Clones share their connections.
///
/// ```
/// use mcp_models::Model;
/// use serde_json::json;
///
/// let hosted = Model::new("gpt-5.5")?.extra_body(json!({"reasoning": {"effort": "high"}}));
/// let local = Model::with_base_url("qwen3", "http://127.0.0.1:8080/v1")?.with_context_window(32_768);
/// # Ok::<(), mcp_tools::model::ModelError>(())
/// ```
#[derive(Clone)]
pub struct Model {
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) client: Arc<dyn HttpClient>,
    pub(crate) api_key: Option<String>,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) extra_body: Value,
    pub(crate) is_caching_enabled: bool,
    pub(crate) idle_timeout: Duration,
    provider: Provider,
    context_window: Option<u64>,
}

impl Model {
    /// The model `name`, with the API key from its provider's environment variable, such as
    /// `OPENAI_API_KEY`.
    ///
    /// The name selects the provider: `gpt-…`, `claude-…`, `gemini-…`, or an explicit prefix such as
    /// `groq::…`. Any other name is sent to a local Ollama.
    pub fn new(name: &str) -> Result<Self, ModelError> {
        Endpoint::resolve(name, None).map(Self::from_endpoint)
    }

    /// The model `name` at an OpenAI-compatible API such as `http://127.0.0.1:8080/v1`.
    ///
    /// No API key is read from the environment; set one with [`api_key`](Self::api_key). A prefix
    /// selects another API format: `anthropic::NAME`, `gemini::NAME`, `openai_resp::NAME`.
    pub fn with_base_url(name: &str, base_url: &str) -> Result<Self, ModelError> {
        Endpoint::resolve(name, Some(base_url)).map(Self::from_endpoint)
    }

    fn from_endpoint(endpoint: Endpoint) -> Self {
        Self {
            provider: endpoint.default_provider(),
            endpoint: Arc::new(endpoint),
            client: Arc::new(HyperClient::new()),
            api_key: None,
            headers: Vec::new(),
            extra_body: Value::Null,
            is_caching_enabled: true,
            idle_timeout: DEFAULT_IDLE_TIMEOUT,
            context_window: None,
        }
    }

    /// Sends `key` instead of the key from the environment.
    pub fn api_key(self, key: impl Into<String>) -> Self {
        Self { api_key: Some(key.into()), ..self }
    }

    /// Adds a header to every request. It replaces a default header of the same name.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Merges the object `fields`, in the provider's own format, into the body of every request.
    ///
    /// Objects are merged recursively and `null` removes a field. The entries of `tools`, such as
    /// tools that the provider runs itself, are appended to the request's tools, and those of
    /// `include` and `anthropic_beta` to the entries that replay requires.
    pub fn extra_body(self, fields: Value) -> Self {
        Self { extra_body: fields, ..self }
    }

    /// Whether requests set cache breakpoints, on the APIs that need them. The default is `true`.
    pub fn prompt_caching(self, is_enabled: bool) -> Self {
        Self { is_caching_enabled: is_enabled, ..self }
    }

    /// Converts tools by the rules of `provider`. [`Provider::OpenAiStrict`] enables strict mode.
    pub fn for_provider(self, provider: Provider) -> Self {
        Self { provider, ..self }
    }

    /// Sets the context window, for a model that is not known by name.
    pub fn with_context_window(self, token_count: u64) -> Self {
        Self { context_window: Some(token_count), ..self }
    }

    /// Sets the maximum wait for the response head and for each chunk of the body. The default is
    /// 10 minutes.
    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    /// Sends requests with `client`, such as a [`HyperClient`] with a proxy or root certificates.
    pub fn http_client(self, client: impl HttpClient) -> Self {
        Self { client: Arc::new(client), ..self }
    }
}

impl LanguageModel for Model {
    fn model_name(&self) -> Option<&str> {
        Some(&self.endpoint.model_name)
    }

    fn provider(&self) -> Provider {
        self.provider
    }

    fn context_window(&self) -> Option<u64> {
        self.context_window.or_else(|| match self.endpoint.api {
            // Ollama's window is a setting of the server, whatever the model supports.
            Api::Ollama => self.extra_body["options"]["num_ctx"].as_u64(),
            _ => self.endpoint.family.context_window(&self.endpoint.model_name),
        })
    }

    fn supports_attachment(&self, mime_type: &str) -> bool {
        let Endpoint { api, family, model_name, .. } = &*self.endpoint;
        let is_pdf = mime_type == "application/pdf" && family.accepts_pdf();
        match api {
            Api::Anthropic | Api::Bedrock | Api::Responses => is_pdf,
            Api::Gemini => is_pdf || crate::api::gemini::accepts_audio(mime_type),
            Api::Chat if crate::api::chat::get_audio_format(mime_type).is_some() => {
                matches!(family, Family::Gemini(_)) || model_name.contains("-audio")
            }
            Api::Chat if self.endpoint.is_provider("mistral") => mime_type == "application/pdf",
            Api::Chat => {
                is_pdf
                    && !model_name.contains("-audio")
                    && (family.is_openai() || self.endpoint.is_provider("open_router"))
            }
            Api::Ollama => false,
        }
    }

    fn generate<'a>(
        &'a self,
        request: &'a ModelRequest,
    ) -> BoxFuture<'a, Result<ModelResponse, ModelError>> {
        Box::pin(async move {
            let mut reader = ResponseReader::open(self, request, false).await?;
            loop {
                if let ModelDelta::Finish(response) = reader.read_delta().await? {
                    return Ok(response);
                }
            }
        })
    }

    fn stream<'a>(
        &'a self,
        request: &'a ModelRequest,
    ) -> BoxStream<'a, Result<ModelDelta, ModelError>> {
        let read_next = |reader: Option<Box<ResponseReader<'a>>>| async move {
            let Some(mut reader) = reader else { return Ok(None) };
            let delta = reader.read_delta().await?;
            let reader = (!matches!(delta, ModelDelta::Finish(_))).then_some(reader);
            Ok(Some((delta, reader)))
        };
        ResponseReader::open(self, request, true)
            .map_ok(move |reader| stream::try_unfold(Some(Box::new(reader)), read_next))
            .try_flatten_stream()
            .boxed()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Model").field(&self.endpoint.label).finish()
    }
}
