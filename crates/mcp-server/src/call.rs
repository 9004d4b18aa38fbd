//! Dispatches a request to the component that implements its method.
//!
//! Each component is a struct of references to the state that it needs. Only [`Call`] has access to
//! the whole server, and constructing a component does not allocate.

use std::sync::Arc;

use mcp_core::names::method;
use mcp_core::types::TaskSupport;
use mcp_core::{Json, RpcError, Version};

use crate::client_requests::ClientRequester;
use crate::completion::CompletionService;
use crate::encoder::ResultEncoder;
use crate::pagination::Paginator;
use crate::prompts::PromptService;
use crate::request::{ParsedRequest, RpcResult};
use crate::resources::ResourceService;
use crate::rounds::RoundRunner;
use crate::server::Settings;
use crate::subscriptions::SubscriptionService;
use crate::tasks::{self, TaskService};
use crate::tools::{self, ToolCatalog};
use crate::{Server, lifecycle};

/// An in-flight request, with the snapshot of the settings that it uses throughout.
pub(crate) struct Call {
    server: Server,
    settings: Arc<Settings>,
    request: ParsedRequest,
}

impl Call {
    pub fn new(server: Server, settings: Arc<Settings>, mut request: ParsedRequest) -> Self {
        request.masks_errors = settings.masks_errors;
        Self { server, settings, request }
    }

    pub async fn dispatch_request(mut self) -> RpcResult {
        if self.request.method == method::CALL_TOOL
            && !self.settings.methods.contains_key(method::CALL_TOOL)
        {
            let arguments = self.request.take_arguments();
            return self.call_tool(arguments).await;
        }
        // Boxed, so that the future of a tool call does not include the state of other methods.
        Box::pin(self.dispatch_other_method()).await
    }

    async fn call_tool(&self, arguments: Option<Json>) -> RpcResult {
        let request = &self.request;
        let tool = self.tools().find_tool(request.name()?).await?;
        let arguments = arguments.unwrap_or_default();
        tools::validate_arguments(request, &tool, &arguments)?;
        if (request.has_task_param || tool.definition().task_support() != TaskSupport::Forbidden)
            && tasks::should_run_as_task(request, &tool, || {
                self.settings.capabilities(request.version)
            })?
        {
            return Box::pin(async move { self.tasks().call_as_task(tool, arguments).await }).await;
        }
        let mut first_arguments = Some(arguments);
        let invoke = || {
            let arguments = first_arguments.take().unwrap_or_else(|| request.parse_arguments());
            tool.call(arguments, request.cx.clone())
        };
        match self.rounds().run_handler(invoke).await {
            Ok(output) => self.encoder().encode_tool_output(output),
            Err(exit) => self.rounds().exit_to_response(exit),
        }
    }

    async fn dispatch_other_method(&self) -> RpcResult {
        let (request, settings, encoder) = (&self.request, &*self.settings, self.encoder());
        if let Some(handler) = settings.methods.get(&*request.method) {
            let invoke = || handler(request.params.clone(), request.cx.clone());
            return match self.rounds().run_handler(invoke).await {
                Ok(result) => encoder.encode_raw(result),
                Err(exit) => self.rounds().exit_to_response(exit),
            };
        }
        let is_modern = request.version.is_modern();
        let has_tasks = request.version >= Version::V2025_11_25;
        match &*request.method {
            method::LIST_TOOLS => self.tools().list_tools(self.paginator()).await,
            method::DISCOVER if is_modern => lifecycle::handle_discover(request, settings, encoder),
            method::LISTEN if is_modern => {
                let capabilities = settings.capabilities(request.version);
                self.subscriptions().handle_listen(capabilities, &self.tasks()).await
            }
            method::INITIALIZE if !is_modern => {
                lifecycle::handle_initialize(request, settings, encoder)
            }
            method::PING if !is_modern => encoder.encode_empty(),
            method::SET_LOG_LEVEL if !is_modern => lifecycle::set_log_level(request, encoder),
            method::GET_TASK if has_tasks => self.tasks().get_task().await,
            method::CANCEL_TASK if has_tasks => self.tasks().cancel_task().await,
            method::UPDATE_TASK if is_modern => self.tasks().update_task().await,
            method::TASK_RESULT if has_tasks && !is_modern => self.tasks().get_task_result().await,
            _ => self.dispatch_optional_method().await,
        }
    }

    /// Dispatches the methods that exist only if the server declares their capability.
    async fn dispatch_optional_method(&self) -> RpcResult {
        let is_modern = self.request.version.is_modern();
        let capabilities = self.settings.capabilities(self.request.version);
        let has_prompts = capabilities.prompts.is_some();
        let has_resources = capabilities.resources.is_some();
        match &*self.request.method {
            method::LIST_PROMPTS if has_prompts => self.prompts().list_prompts().await,
            method::GET_PROMPT if has_prompts => self.prompts().get_prompt().await,
            method::LIST_RESOURCES if has_resources => self.resources().list_resources().await,
            method::LIST_RESOURCE_TEMPLATES if has_resources => {
                self.resources().list_templates().await
            }
            method::READ_RESOURCE if has_resources => self.resources().read_resource().await,
            method::SUBSCRIBE if has_resources && !is_modern => {
                self.subscriptions().subscribe_resource().await
            }
            method::UNSUBSCRIBE if has_resources && !is_modern => {
                self.subscriptions().unsubscribe_resource()
            }
            method::COMPLETE if capabilities.completions.is_some() => {
                self.completions().complete_argument().await
            }
            #[cfg(feature = "skills")]
            _ if !self.settings.resources.skills.is_empty() => self.skills().dispatch_request(),
            name => Err(RpcError::method_not_found(name)),
        }
    }

    fn encoder(&self) -> ResultEncoder<'_> {
        ResultEncoder { request: &self.request, server_info: &self.settings.encoded_info }
    }

    fn paginator(&self) -> Paginator<'_> {
        Paginator {
            request: &self.request,
            encoder: self.encoder(),
            page_size: self.settings.page_size,
            cache: self.settings.cache,
            has_sources: !self.settings.sources.is_empty(),
        }
    }

    fn requester(&self) -> ClientRequester<'_> {
        ClientRequester {
            request: &self.request,
            pending: &self.server.0.client_requests,
            input_timeout: self.settings.input_timeout,
        }
    }

    fn rounds(&self) -> RoundRunner<'_> {
        let settings = &*self.settings;
        RoundRunner {
            request: &self.request,
            encoder: self.encoder(),
            requester: self.requester(),
            keys: settings.request_state_keys(),
            server_name: &settings.info.name,
        }
    }

    fn tools(&self) -> ToolCatalog<'_> {
        ToolCatalog {
            request: &self.request,
            tools: &self.settings.tools,
            sources: &self.settings.sources,
        }
    }

    fn prompts(&self) -> PromptService<'_> {
        PromptService {
            request: &self.request,
            encoder: self.encoder(),
            paginator: self.paginator(),
            rounds: self.rounds(),
            prompts: &self.settings.prompts,
            sources: &self.settings.sources,
        }
    }

    fn resources(&self) -> ResourceService<'_> {
        ResourceService {
            request: &self.request,
            encoder: self.encoder(),
            paginator: self.paginator(),
            rounds: self.rounds(),
            resources: &self.settings.resources,
            sources: &self.settings.sources,
        }
    }

    fn completions(&self) -> CompletionService<'_> {
        CompletionService {
            request: &self.request,
            encoder: self.encoder(),
            completers: &self.settings.completers,
            prompts: &self.settings.prompts,
            resources: &self.settings.resources,
            sources: &self.settings.sources,
        }
    }

    #[cfg(feature = "skills")]
    fn skills(&self) -> crate::skills::SkillService<'_> {
        crate::skills::SkillService {
            request: &self.request,
            encoder: self.encoder(),
            paginator: self.paginator(),
            resources: &self.settings.resources,
            cache: self.settings.cache,
        }
    }

    fn subscriptions(&self) -> SubscriptionService<'_> {
        SubscriptionService {
            request: &self.request,
            encoder: self.encoder(),
            publisher: &self.server.0.publisher,
            sources: &self.settings.sources,
        }
    }

    fn tasks(&self) -> TaskService<'_> {
        TaskService {
            request: &self.request,
            encoder: self.encoder(),
            rounds: self.rounds(),
            requester: self.requester(),
            tools: self.tools(),
            settings: &self.settings.tasks,
            active_tasks: &self.server.0.active_tasks,
            publisher: &self.server.0.publisher,
        }
    }
}
