//! Exposes each caller's tools, prompts and resources on the gateway's server.

use std::sync::Arc;

use mcp_core::names::{extension, method};
use mcp_core::types::{
    CompleteParams, Completion, Prompt, Resource, ResourceTemplate, TaskSupport, ToolDefinition,
};
use mcp_core::{Json, Object, Payload, RpcError};
use mcp_server::{PageRequest, Publisher, Server, Source};
use mcp_tools::{Context, Tool, ToolError, ToolOutput, ToolSet};

use super::errors::map_host_error;
use super::proxy::{Proxy, UpstreamRequest};
use super::schema::repair_definition;
use super::subscriptions::Subscriptions;
use crate::host::{PagedItem, RouteTarget, ToolRoute};
use crate::{Host, HostErrorKind};

/// Extensions that an upstream server's declaration does not make the gateway support.
const UNFORWARDED_EXTENSIONS: [&str; 2] = [extension::TASKS, extension::SKILLS];

#[derive(Clone)]
pub(super) struct HostSource {
    pub host: Host,
    pub proxy: Arc<Proxy>,
    pub subscriptions: Arc<Subscriptions>,
    pub publisher: Publisher,
}

impl HostSource {
    pub fn install(&self, server: Server) -> Server {
        let [tools, instructions, prompts, resources] = [(); 4].map(|()| self.clone());
        let host = self.host.clone();
        server
            .tools_for(move |cx| tools.get_tools(cx))
            .instructions_for(move |cx| instructions.merge_instructions(cx))
            .source(self.clone())
            .method(method::GET_PROMPT, move |params, cx| prompts.clone().get_prompt(params, cx))
            .method(method::READ_RESOURCE, move |params, cx| {
                resources.clone().read_resource(params, cx)
            })
            .capabilities(move |capabilities| {
                for (name, settings) in host.list_extensions() {
                    if !UNFORWARDED_EXTENSIONS.contains(&&*name) && settings.is_object() {
                        capabilities.set_extension(&name, settings);
                    }
                }
            })
    }

    /// Returns the caller's tools. The set is the same value until they change.
    fn get_tools(&self, cx: &Context) -> ToolSet {
        self.host.get_caller_tools(cx.caller(), |route| self.create_tool(route))
    }

    fn get_host(&self, cx: &Context) -> Host {
        self.host.for_caller(cx.caller(), cx.client_capabilities())
    }

    fn create_tool(&self, route: ToolRoute) -> Tool {
        // The upstream server decides per call whether to create a task. A caller without task
        // support waits for the result.
        let may_be_task = route.tool.has_task_extension
            || route.tool.definition.task_support() != TaskSupport::Forbidden;
        let (definition, config) =
            (repair_definition(&route.tool.public_definition), route.tool.config.clone());
        let scopes = config.get_required_scopes(Some(&route.tool.definition.name));
        let state = Arc::new((self.proxy.clone(), route));
        let tool = Tool::raw(definition, move |arguments, cx| {
            let state = state.clone();
            async move {
                let request = UpstreamRequest::Tool { route: &state.1, arguments };
                state.0.forward(request, &cx).await.map(ToolOutput::raw)
            }
        });
        let tool = tool.with_server_name(config.name());
        // A task records its tool's scopes, which a later token then needs to read the result.
        let tool = if scopes.is_empty() { tool } else { tool.scopes(scopes) };
        if may_be_task { tool.task().defer_task() } else { tool }
    }

    fn merge_instructions(&self, cx: &Context) -> Option<String> {
        let tools = self.get_tools(cx).filter(|tool| tool.definition().is_for_model()).snapshot();
        let sections: Vec<_> = (tools.instructions().iter())
            .map(|section| format!("# {}\n\n{}", section.server, section.text))
            .collect();
        (!sections.is_empty()).then(|| sections.join("\n\n"))
    }

    async fn get_prompt(self, params: Payload, cx: Context) -> Result<Payload, ToolError> {
        let name: String = params
            .get("name")
            .ok_or_else(|| ToolError::invalid_arguments("Missing required parameter `name`"))?;
        let host = self.get_host(&cx);
        let target = (host.find_prompt(&name).await)
            .map_err(|error| map_host_error(&error, RpcError::INVALID_PARAMS, &cx))?;
        let arguments = params.get::<Option<Json>>("arguments").flatten().unwrap_or_default();
        let params = Json::default().with("name", &*target.name).with("arguments", arguments);
        self.forward(&host, &target, method::GET_PROMPT, params, &cx).await
    }

    async fn read_resource(self, params: Payload, cx: Context) -> Result<Payload, ToolError> {
        let uri: String = params
            .get("uri")
            .ok_or_else(|| ToolError::invalid_arguments("Missing required parameter `uri`"))?;
        let host = self.get_host(&cx);
        let target = (host.find_resource(&uri).await)
            .map_err(|error| map_host_error(&error, RpcError::RESOURCE_NOT_FOUND, &cx))?;
        let params = Json::default().with("uri", &*target.name);
        let result = self.forward(&host, &target, method::READ_RESOURCE, params, &cx).await?;
        // A result that is public upstream may be private when the gateway requires authentication.
        if cx.identity().is_some() && result.get::<&str>("cacheScope") == Some("public") {
            let mut fields: Object = result.decode()?;
            fields.remove("cacheScope");
            return Ok(Json::from(fields).into());
        }
        Ok(result)
    }

    async fn forward(
        &self,
        host: &Host,
        target: &RouteTarget,
        method: &'static str,
        params: Json,
        cx: &Context,
    ) -> Result<Payload, ToolError> {
        self.proxy.forward(UpstreamRequest::Other { host, target, method, params }, cx).await
    }

    async fn list_page<T: PagedItem>(
        &self,
        page: &PageRequest,
        cx: &Context,
    ) -> Result<Vec<T>, ToolError> {
        Ok(self.get_host(cx).list_page(page).await)
    }
}

impl Source for HostSource {
    /// Finds a tool of a server that has not started yet, or reports why its server is unavailable.
    async fn tool(&self, name: &str, cx: &Context) -> Result<Option<Tool>, ToolError> {
        let host = self.get_host(cx);
        let error = match host.find_tool_route(name, true).await {
            Ok(route) => return Ok(Some(self.create_tool(route))),
            Err(error) if error.kind() == HostErrorKind::NotFound => {
                return Ok(host.find_app_tool(name).map(|route| self.create_tool(route)));
            }
            Err(error) => error,
        };
        Ok(Some(Tool::raw(ToolDefinition::new(name), move |_, cx| {
            std::future::ready(Err(map_host_error(&error, RpcError::INVALID_PARAMS, &cx)))
        })))
    }

    async fn resources_from(
        &self,
        page: &PageRequest,
        cx: &Context,
    ) -> Result<Vec<Resource>, ToolError> {
        self.list_page(page, cx).await
    }

    async fn templates_from(
        &self,
        page: &PageRequest,
        cx: &Context,
    ) -> Result<Vec<ResourceTemplate>, ToolError> {
        self.list_page(page, cx).await
    }

    async fn prompts_from(
        &self,
        page: &PageRequest,
        cx: &Context,
    ) -> Result<Vec<Prompt>, ToolError> {
        self.list_page(page, cx).await
    }

    async fn watch(&self, uri: &str, cx: &Context) -> Result<(), ToolError> {
        self.subscriptions.subscribe(self.get_host(cx), &self.publisher, uri, cx).await
    }

    async fn complete(
        &self,
        params: &CompleteParams,
        cx: &Context,
    ) -> Result<Option<Completion>, ToolError> {
        let (host, mut params) =
            (self.get_host(cx), CompleteParams { meta: None, ..params.clone() });
        let (target, reference) = match (&mut params.reference.name, &mut params.reference.uri) {
            (Some(name), _) if params.reference.kind == "ref/prompt" => {
                (host.find_prompt(name).await, name)
            }
            (_, Some(uri)) => (host.find_resource(uri).await, uri),
            _ => return Ok(None),
        };
        let Ok(target) = target else { return Ok(None) };
        let Ok(client) = host.client(&target.server).await else { return Ok(None) };
        if client.server().capabilities.completions.is_none() {
            return Ok(Some(Completion::default()));
        }
        reference.clone_from(&target.name);
        let result = self.forward(&host, &target, method::COMPLETE, params.into(), cx).await?;
        Ok(result.get("completion"))
    }
}
