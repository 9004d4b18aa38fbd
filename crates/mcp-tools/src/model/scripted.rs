use std::fmt;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use mcp_core::__private::lock;

use super::{ChatPart, LanguageModel, ModelError, ModelRequest, ModelResponse, ToolCall};
use crate::provider::Provider;

/// A mock model for tests: it returns its scripted responses in order, and records the requests.
///
/// A request after the last response fails. Clones share the recorded requests and the responses
/// that were added before cloning, each of which is returned once. Adding a response to one clone
/// does not add it to another.
///
/// ```
/// use mcp_tools::model::{LanguageModel, ModelRequest, ScriptedModel};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), mcp_tools::model::ModelError> {
/// let model = ScriptedModel::new().call("add", r#"{"a": 2, "b": 40}"#).text("It is 42.");
///
/// let request = ModelRequest::default();
/// assert_eq!(model.generate(&request).await?.tool_calls().count(), 1);
/// assert_eq!(model.generate(&request).await?.text(), "It is 42.");
/// assert_eq!(model.requests().len(), 2);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct ScriptedModel {
    provider: Provider,
    /// An entry is `None` once any clone has used it.
    responders: Vec<Arc<Mutex<Option<Responder>>>>,
    tool_call_count: usize,
    requests: Arc<Mutex<Vec<ModelRequest>>>,
}

type Responder = Box<dyn FnOnce(&ModelRequest) -> Result<ModelResponse, ModelError> + Send>;

impl ScriptedModel {
    /// Creates a model with an empty script.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a text response.
    pub fn text(self, text: impl Into<String>) -> Self {
        self.response(ModelResponse::from_text(text))
    }

    /// Adds a response that calls one tool. `arguments` is JSON text or a `serde_json::Value`.
    pub fn call(self, name: impl Into<String>, arguments: impl ToString) -> Self {
        self.calls([(name, arguments)])
    }

    /// Adds a response that calls several tools. Call ids increase through the script, from
    /// `call_1`.
    pub fn calls(
        mut self,
        calls: impl IntoIterator<Item = (impl Into<String>, impl ToString)>,
    ) -> Self {
        let parts = calls.into_iter().map(|(name, arguments)| {
            self.tool_call_count += 1;
            let id = format!("call_{}", self.tool_call_count);
            ChatPart::ToolCall(ToolCall::new(id, name, arguments.to_string()))
        });
        let response = ModelResponse::new(parts.collect());
        self.response(response)
    }

    /// Adds `response` unchanged.
    pub fn response(self, response: ModelResponse) -> Self {
        self.with(|_| Ok(response))
    }

    /// Adds a request that fails with `error`.
    pub fn error(self, error: ModelError) -> Self {
        self.with(|_| Err(error))
    }

    /// Adds a response that is computed from the request, for example to quote a tool's result.
    pub fn with(
        mut self,
        respond: impl FnOnce(&ModelRequest) -> Result<ModelResponse, ModelError> + Send + 'static,
    ) -> Self {
        self.responders.push(Arc::new(Mutex::new(Some(Box::new(respond)))));
        self
    }

    /// Sets the provider whose name and schema rules requests must satisfy.
    pub fn for_provider(self, provider: Provider) -> Self {
        Self { provider, ..self }
    }

    /// Every request so far, oldest first.
    pub fn requests(&self) -> Vec<ModelRequest> {
        lock(&self.requests).clone()
    }
}

impl LanguageModel for ScriptedModel {
    fn provider(&self) -> Provider {
        self.provider
    }

    fn generate<'a>(
        &'a self,
        request: &'a ModelRequest,
    ) -> BoxFuture<'a, Result<ModelResponse, ModelError>> {
        Box::pin(async move {
            let (responder, request_count) = {
                let mut requests = lock(&self.requests);
                requests.push(request.clone());
                (self.responders.iter().find_map(|entry| lock(entry).take()), requests.len())
            };
            let exhausted_error = || {
                ModelError::new(format!(
                    "the scripted model has no response for request {request_count}; add one"
                ))
            };
            responder.ok_or_else(exhausted_error)?(request)
        })
    }
}

impl fmt::Debug for ScriptedModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let remaining_count = self.responders.iter().filter(|entry| lock(entry).is_some()).count();
        f.debug_struct("ScriptedModel")
            .field("remaining_responses", &remaining_count)
            .finish_non_exhaustive()
    }
}
