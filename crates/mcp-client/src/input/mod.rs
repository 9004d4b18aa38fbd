//! Handling of elicitation, sampling and roots requests.

mod client_tasks;
mod server_requests;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use mcp_core::names::method;
use mcp_core::types::{
    ClientCapabilities, ElicitAction, ElicitRequest, ElicitResult, InputRequest, ListRootsResult,
    Root, SamplingRequest, SamplingResult,
};
use mcp_core::{BoxFuture, Json, Object, RpcError, Version};
use serde_json::json;

pub(crate) use server_requests::{PendingServerRequests, RequestTarget, new_callback_permits};

/// Handles elicitation, sampling and roots requests from legacy and modern servers. The client
/// declares a capability for each callback that is set.
///
/// Show the user which server sent the request, and let them decline.
///
/// ```
/// use mcp_client::{Client, InputHandler};
/// use mcp_core::types::ElicitResult;
/// use serde_json::json;
///
/// let input = InputHandler::new().form(|request| async move {
///     println!("{}", request.message);
///     Ok(ElicitResult::accept(json!({"confirm": true})))
/// });
/// let builder = Client::builder().input(input);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct InputHandler {
    form: InputCallback<ElicitRequest, ElicitResult>,
    url: InputCallback<ElicitRequest, ElicitResult>,
    sampling: InputCallback<SamplingRequest, SamplingResult>,
    roots: InputCallback<(), Vec<Root>>,
    samples_with_tools: bool,
    as_tasks: bool,
}

type InputCallback<Params, Output> =
    Option<Arc<dyn Fn(Params) -> BoxFuture<'static, Result<Output, RpcError>> + Send + Sync>>;

fn box_callback<Params, Output, F>(
    callback: impl Fn(Params) -> F + Send + Sync + 'static,
) -> InputCallback<Params, Output>
where
    F: Future<Output = Result<Output, RpcError>> + Send + 'static,
{
    Some(Arc::new(move |request| Box::pin(callback(request))))
}

impl InputHandler {
    /// Creates a handler with no callbacks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the callback for form elicitation. Fields omitted from an accepted response get their
    /// schema defaults.
    #[doc(alias = "elicitation")]
    pub fn form<F>(self, callback: impl Fn(ElicitRequest) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<ElicitResult, RpcError>> + Send + 'static,
    {
        Self { form: box_callback(callback), ..self }
    }

    /// Sets the callback for URL elicitation, which receives only `https:` and `http:` URLs. Show
    /// the full URL, open it only with the user's consent, and accept once the user has finished:
    /// the request is then retried immediately.
    pub fn url<F>(self, callback: impl Fn(ElicitRequest) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<ElicitResult, RpcError>> + Send + 'static,
    {
        Self { url: box_callback(callback), ..self }
    }

    /// Sets the callback for sampling requests.
    pub fn sampling<F>(
        self,
        callback: impl Fn(SamplingRequest) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<SamplingResult, RpcError>> + Send + 'static,
    {
        Self { sampling: box_callback(callback), ..self }
    }

    /// Declares that the [`sampling`](Self::sampling) callback supports requests with tools.
    pub fn sampling_tools(self) -> Self {
        Self { samples_with_tools: true, ..self }
    }

    /// Sets the callback that lists the directories the server may access. Call
    /// [`Client::roots_changed`](crate::Client::roots_changed) when they change.
    pub fn roots<F>(self, list_roots: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<Root>, RpcError>> + Send + 'static,
    {
        Self { roots: box_callback(move |()| list_roots()), ..self }
    }

    /// Allows a 2025-11-25 server to send input requests as tasks, which it then polls. This is off
    /// by default, because some older servers reject unknown capabilities.
    pub fn as_tasks(self) -> Self {
        Self { as_tasks: true, ..self }
    }

    pub(crate) fn with_fallback(self, other: &Self) -> Self {
        let sampler = if self.sampling.is_some() { &self } else { other };
        Self {
            samples_with_tools: sampler.samples_with_tools,
            as_tasks: self.as_tasks || other.as_tasks,
            form: self.form.or_else(|| other.form.clone()),
            url: self.url.or_else(|| other.url.clone()),
            sampling: self.sampling.or_else(|| other.sampling.clone()),
            roots: self.roots.or_else(|| other.roots.clone()),
        }
    }

    pub(crate) fn to_key(&self) -> HandlerKey {
        HandlerKey(self.clone())
    }

    /// Returns whether a request of `method` waits for a user or a model.
    pub(crate) fn waits_for_input(&self, method: &str) -> bool {
        match method {
            method::ELICIT => self.form.is_some() || self.url.is_some(),
            method::SAMPLE => self.sampling.is_some(),
            _ => false,
        }
    }

    pub(crate) fn supports_url_elicitation(&self) -> bool {
        self.url.is_some()
    }

    pub(crate) fn capabilities(&self, version: Version) -> ClientCapabilities {
        let has_2025_11_25_features = version >= Version::V2025_11_25;
        let elicitation = match (self.form.is_some(), self.url.is_some() && has_2025_11_25_features)
        {
            _ if version < Version::V2025_06_18 => None,
            (true, true) => Some(json!({"form": {}, "url": {}})),
            (false, true) => Some(json!({"url": {}})),
            // An empty object means form mode, and is the only format that 2025-06-18 servers
            // accept.
            (true, false) => Some(json!({})),
            (false, false) => None,
        };
        let sampling = self.sampling.as_ref().map(|_| {
            match self.samples_with_tools && has_2025_11_25_features {
                true => json!({"tools": {}}),
                false => json!({}),
            }
        });
        let roots = self.roots.as_ref().map(|_| match version.is_modern() {
            true => json!({}),
            false => json!({"listChanged": true}),
        });
        let tasks = (self.as_tasks && version == Version::V2025_11_25).then(|| {
            let mut requests = json!({});
            if elicitation.is_some() {
                requests["elicitation"] = json!({"create": {}});
            }
            if sampling.is_some() {
                requests["sampling"] = json!({"createMessage": {}});
            }
            json!({"cancel": {}, "requests": requests})
        });
        let [elicitation, sampling, roots, tasks] =
            [elicitation, sampling, roots, tasks].map(|settings| settings.map(Json::from));
        ClientCapabilities { elicitation, sampling, roots, tasks, ..ClientCapabilities::default() }
    }

    /// Handles `request` within `timeout`. A panic in the callback fails only this request.
    pub(crate) async fn handle_request(
        &self,
        request: InputRequest,
        timeout: Duration,
    ) -> Result<Json, RpcError> {
        match tokio::time::timeout(
            timeout,
            AssertUnwindSafe(self.dispatch_request(request)).catch_unwind(),
        )
        .await
        {
            Ok(Ok(response)) => response,
            Ok(Err(_)) => Err(RpcError::internal("the client's input handler panicked")),
            Err(_) => Err(RpcError::internal(format!(
                "the input handler timed out after {timeout:?} (`input_timeout`)"
            ))),
        }
    }

    async fn dispatch_request(&self, request: InputRequest) -> Result<Json, RpcError> {
        match request {
            InputRequest::Elicit(request) => self.elicit(request).await.map(Json::from),
            InputRequest::Sample(request) => {
                let sample =
                    self.sampling.as_ref().ok_or_else(|| missing_callback_error("sampling"))?;
                if request.tools.is_some() && !self.samples_with_tools {
                    return Err(RpcError::invalid_params(
                        missing_callback_error("sampling_tools").message,
                    ));
                }
                sample(*request).await.map(Json::from)
            }
            InputRequest::Roots => {
                let roots =
                    self.roots.as_ref().ok_or_else(|| missing_callback_error("roots"))?(()).await?;
                Ok(ListRootsResult { roots, extra: Object::new() }.into())
            }
        }
    }

    async fn elicit(&self, request: ElicitRequest) -> Result<ElicitResult, RpcError> {
        let (mode, callback, other) = match request.is_url() {
            true => ("url", &self.url, &self.form),
            false => ("form", &self.form, &self.url),
        };
        let callback = callback.as_ref().ok_or_else(|| match other {
            Some(_) => RpcError::invalid_params(missing_callback_error(mode).message),
            None => missing_callback_error(mode),
        })?;
        if request.is_url() {
            if !request.url.as_deref().is_some_and(is_web_url) {
                return Err(RpcError::invalid_params(
                    "the elicitation `url` must be https or http",
                ));
            }
            return Ok(ElicitResult { content: None, ..callback(request).await? });
        }
        let fields = request.fields();
        let response = callback(request).await?;
        let content = (response.action == ElicitAction::Accept)
            .then(|| with_defaults(response.content.as_ref(), fields));
        Ok(ElicitResult { content, ..response })
    }
}

/// Compares handlers by the addresses of their callbacks, which it keeps allocated.
#[derive(Clone)]
pub(crate) struct HandlerKey(InputHandler);

impl HandlerKey {
    fn addresses(&self) -> [Option<usize>; 4] {
        fn to_address<T: ?Sized>(callback: &Option<Arc<T>>) -> Option<usize> {
            callback.as_ref().map(|callback| Arc::as_ptr(callback).addr())
        }
        let InputHandler { form, url, sampling, roots, .. } = &self.0;
        [to_address(form), to_address(url), to_address(sampling), to_address(roots)]
    }
}

impl PartialEq for HandlerKey {
    fn eq(&self, other: &Self) -> bool {
        self.addresses() == other.addresses()
    }
}

impl Eq for HandlerKey {}

impl Hash for HandlerKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.addresses().hash(hasher);
    }
}

/// Whether `url` is safe to open in a browser or on the desktop, where other schemes can execute
/// code.
pub(crate) fn is_web_url(url: &str) -> bool {
    url.split_once("://")
        .is_some_and(|(scheme, _)| matches!(&*scheme.to_ascii_lowercase(), "https" | "http"))
}

fn with_defaults(content: Option<&Json>, fields: Object) -> Json {
    let provided: Object = content.and_then(|content| content.decode().ok()).unwrap_or_default();
    // Drop `null` values: they are invalid in a form, but `Option::None` serializes as `null`.
    let provided: Object = provided.into_iter().filter(|(_, value)| !value.is_null()).collect();
    let defaults: Vec<_> = fields
        .into_iter()
        .filter(|(name, _)| provided.get(name).is_none())
        .filter_map(|(name, schema)| Some((name, schema.get::<Json>("default")?)))
        .collect();
    provided.into_iter().chain(defaults).collect::<Object>().into()
}

fn missing_callback_error(kind: &str) -> RpcError {
    RpcError::new(RpcError::METHOD_NOT_FOUND, format!("the client has no `InputHandler::{kind}`"))
}

impl fmt::Debug for InputHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InputHandler")
            .field("form", &self.form.is_some())
            .field("url", &self.url.is_some())
            .field("sampling", &self.sampling.is_some())
            .field("roots", &self.roots.is_some())
            .finish_non_exhaustive()
    }
}
