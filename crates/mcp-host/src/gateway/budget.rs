//! Gives any MCP client the context budget: tool search, and previews of large results.
//!
//! `call_tool` is rewritten to its inner call before the server receives it, and search reads the
//! caller's own `tools/list`. Filters, scopes, pins and middleware therefore apply unchanged.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, TryStreamExt};
use mcp_core::__private::routing::HeaderParams;
use mcp_core::__private::{RequestMeta, lock};
use mcp_core::names::method;
use mcp_core::types::{CallToolResult, ToolDefinition};
use mcp_core::{
    Caller, Exchange, Handler, Json, Message, Object, Payload, Request, Response, RpcError, Version,
};
use mcp_tools::__private::budget::{
    BuiltinNames, InnerCall, build_call_definition, build_read_definition, build_search_definition,
    format_not_found_error, format_with_schema, measure_definition, validate_arguments,
};
use mcp_tools::{ResultStore, Snapshot, Tool, ToolError, ToolOutput, ToolSearch, ToolSet};

use super::{Gateway, read_capabilities};
use crate::host::Owner;

const RESULT_IDLE_TIMEOUT: Duration = Duration::from_secs(3600);
/// The number of distinct tool lists whose search index is cached.
const MAX_CACHED_CATALOGS: usize = 16;

type RpcResult = Result<Payload, RpcError>;

#[derive(Clone)]
pub(super) struct Budget {
    search: Option<ToolSearch>,
    max_result_bytes: Option<usize>,
    store: ResultStore,
    /// The newest is first.
    catalogs: Arc<Mutex<VecDeque<CachedCatalog>>>,
}

struct CachedCatalog {
    /// The `tools` array of each page.
    pages: Vec<Json>,
    tools: Snapshot,
}

impl Default for Budget {
    fn default() -> Self {
        let store = ResultStore::default().idle_timeout(RESULT_IDLE_TIMEOUT);
        Self { search: None, max_result_bytes: None, store, catalogs: Arc::default() }
    }
}

impl Gateway {
    /// Lists `search_tools` and `call_tool` instead of a caller's tools, when those exceed the
    /// threshold of `search`. Every tool can still be called by its own name.
    ///
    /// ```no_run
    /// use mcp_host::{Config, Host};
    /// use mcp_tools::ToolSearch;
    ///
    /// # fn demo(config: Config) {
    /// let gateway = Host::builder().gateway(config).tool_search(ToolSearch::default()).max_inline_result_size(64 << 10);
    /// # }
    /// ```
    #[must_use]
    pub fn tool_search(mut self, search: ToolSearch) -> Self {
        self.budget.get_or_insert_default().search = Some(search);
        self
    }

    /// Replaces a result that has more than `bytes` of text by a preview, and lists `read_result`.
    /// A preview has no structured content, so no tool is listed with an output schema.
    ///
    /// The full text stays in this process for its principal: up to 64 MiB in total, until it has
    /// not been read for an hour.
    #[must_use]
    pub fn max_inline_result_size(mut self, bytes: usize) -> Self {
        self.budget.get_or_insert_default().max_result_bytes = Some(bytes);
        self
    }

    pub(super) fn call_with_budget(
        &self,
        budget: &Budget,
        request: Request,
        caller: Caller,
    ) -> Exchange {
        let gateway = Self { budget: None, ..self.clone() };
        if !matches!(
            &*request.method,
            method::LIST_TOOLS | method::CALL_TOOL | method::GET_TASK | method::TASK_RESULT
        ) {
            return gateway.call(request, caller);
        }
        let host_tools =
            self.host().for_caller(&caller, read_capabilities(&request, &caller)).tools();
        let call = BudgetCall {
            gateway,
            budget: budget.clone(),
            request,
            caller,
            host_tools,
            is_wrapped: false,
        };
        Exchange::new(call.start_exchange().flatten_stream())
    }
}

/// Applies the budget to one request.
struct BudgetCall {
    /// The gateway without the budget.
    gateway: Gateway,
    budget: Budget,
    request: Request,
    caller: Caller,
    /// The tools of the caller's servers, before the gateway's own filters.
    host_tools: ToolSet,
    /// Whether `request` was rewritten from `call_tool`.
    is_wrapped: bool,
}

impl BudgetCall {
    async fn start_exchange(mut self) -> Exchange {
        let local_outcome = match &*self.request.method {
            method::LIST_TOOLS => Some(self.list_tools().await),
            method::CALL_TOOL => self.prepare_call().await.transpose(),
            _ => None,
        };
        if let Some(outcome) = local_outcome {
            return Exchange::ready(Response::new(self.request.id, outcome));
        }
        let messages = self.gateway.call(self.request.clone(), self.caller.clone());
        let call = Arc::new(self);
        Exchange::new(messages.and_then(move |mut message| {
            let call = call.clone();
            async move {
                if let Message::Response(mut response) = message {
                    response.outcome = call.convert_outcome(response.outcome).await;
                    message = response.into();
                }
                Ok(message)
            }
        }))
    }

    fn select_names(&self) -> BuiltinNames {
        let tools = self.host_tools.snapshot();
        BuiltinNames::new(|name| tools.get(name).is_some())
    }

    fn get_store(&self) -> ResultStore {
        let principal = self.caller.identity.as_ref().map(|identity| identity.principal_key());
        self.budget.store.for_owner(principal.unwrap_or_default())
    }

    async fn list_tools(&self) -> RpcResult {
        let (tools, names) = (self.fetch_catalog().await?, self.select_names());
        let model_tools = || tools.iter().filter(|tool| tool.definition().is_for_model());
        let sizes = model_tools().map(|tool| measure_definition(tool.definition()));
        let search =
            self.budget.search.as_ref().filter(|search| search.is_enabled_for(sizes, usize::MAX));
        let listed_tools = tools.iter().filter(|tool| {
            !tool.definition().is_for_model()
                || search.is_none_or(|search| search.is_always_included(tool.name()))
        });
        let mut definitions: Vec<_> = listed_tools.map(|tool| tool.definition().clone()).collect();
        if search.is_some() {
            definitions.push(mark_read_only(build_search_definition(&names, model_tools())));
            definitions.push(build_call_definition(&names));
        }
        if self.budget.max_result_bytes.is_some() {
            definitions.iter_mut().for_each(|definition| definition.output_schema = None);
            definitions.push(mark_read_only(build_read_definition(&names)));
        }
        let definitions = Json::encode(&definitions).map_err(build_internal_error)?;
        let mut result = Json::default().with("tools", definitions);
        if self.is_modern() {
            result = result
                .with("ttlMs", Json::from(serde_json::json!(0)))
                .with("cacheScope", "private");
        }
        Ok(self.complete_result(result))
    }

    /// Returns the result of a call that the budget handles locally. Otherwise leaves the call to
    /// forward in `self.request`.
    async fn prepare_call(&mut self) -> Result<Option<Payload>, RpcError> {
        let (names, params) = (self.select_names(), &self.request.params);
        let Some(mut name) = params.get::<String>("name") else { return Ok(None) };
        if self.caller.http.is_some() {
            self.request.route.check(self.read_version().as_deref(), Some(&name))?;
        }
        let mut arguments = Ok(params.get::<Json>("arguments").unwrap_or_default());
        self.is_wrapped = self.budget.search.is_some() && name == names.call;
        if self.is_wrapped {
            match arguments.and_then(|arguments| InnerCall::parse(arguments.as_str())) {
                Ok(inner_call) => InnerCall { name, arguments } = inner_call,
                Err(error) => return self.encode_text(Err(error.into())),
            }
        }
        if let Ok(arguments) = &arguments {
            if let Some(search) = self.budget.search.as_ref().filter(|_| name == names.search) {
                let tools = self.fetch_catalog().await?;
                let hits = search.run_search(&tools, arguments, |tool| {
                    tool.definition().is_for_model().then(|| tool.name())
                });
                return self.encode_text(hits.await);
            }
            if let Some(max_bytes) = self.budget.max_result_bytes.filter(|_| name == names.read) {
                return self.encode_text(self.get_store().read_result(arguments, max_bytes));
            }
        }
        if self.is_wrapped { self.rewrite_request(name, arguments).await } else { Ok(None) }
    }

    /// Makes `self.request` the inner call of `call_tool`, or returns the result for invalid arguments.
    async fn rewrite_request(
        &mut self,
        name: String,
        arguments: Result<Json, String>,
    ) -> Result<Option<Payload>, RpcError> {
        let validate_call = |tool: &Tool| {
            let arguments = arguments.clone()?;
            validate_arguments(tool.definition(), &arguments).map(|()| arguments)
        };
        // A valid call needs no list. A schema is revealed only if the caller can list its tool.
        let host_tool = self.host_tools.snapshot().get(&name).cloned();
        let (arguments, tool) = match host_tool.map(|tool| (validate_call(&tool), tool)) {
            Some((Ok(arguments), tool)) => (arguments, Some(tool)),
            // The server rejects this call, so that middleware sees the denial.
            None if self.lacks_scopes(&name) => (Json::default(), None),
            _ => {
                let tool = self.find_listed_tool(&name).await?;
                match validate_call(&tool) {
                    Ok(arguments) => (arguments, Some(tool)),
                    Err(error) => {
                        return self
                            .encode_text(Err(format_with_schema(error, tool.definition()).into()));
                    }
                }
            }
        };
        if let Some(tool) = tool {
            add_param_headers(&mut self.caller, tool.definition(), &arguments);
        }
        let params: Json = self.request.params.decode()?;
        self.request.params =
            params.with("name", name.as_str()).with("arguments", arguments).into();
        if let Some(route_name) = &mut self.request.route.name {
            *route_name = name;
        }
        Ok(None)
    }

    /// Previews a large result, and adds the schema to an error about the arguments of `call_tool`.
    async fn convert_outcome(&self, outcome: RpcResult) -> RpcResult {
        let result = match outcome {
            Err(error) if self.is_wrapped && error.code == RpcError::INVALID_PARAMS => {
                let name = self.request.params.get::<String>("name").unwrap_or_default();
                let tool = self.find_listed_tool(&name).await?;
                let message = format_with_schema(&error.message, tool.definition());
                return Err(RpcError { message, ..error });
            }
            outcome => outcome?,
        };
        let converted = match &*self.request.method {
            method::GET_TASK => result.get::<Json>("result").and_then(|inner| {
                let preview = self.build_preview(&inner.into())?;
                Some(result.decode::<Json>().ok()?.with("result", preview))
            }),
            _ => self.build_preview(&result),
        };
        Ok(converted.map_or(result, Into::into))
    }

    fn lacks_scopes(&self, tool: &str) -> bool {
        let owner = Owner::from_caller(&self.caller);
        let target = self.gateway.host().with_owner(owner.clone()).locate_name(tool, true);
        target.is_some_and(|(server, name)| !owner.grant.allows(&server, Some(&name)))
    }

    async fn find_listed_tool(&self, name: &str) -> Result<Tool, RpcError> {
        let tools = self.fetch_catalog().await?;
        let tool = tools.get(name).filter(|tool| tool.definition().is_for_model()).cloned();
        tool.ok_or_else(|| {
            RpcError::invalid_params(format_not_found_error(name, &self.select_names()))
        })
    }

    fn read_version(&self) -> Option<String> {
        Some(self.request.params.get::<RequestMeta<'_>>("_meta")?.version?.to_string())
    }

    fn is_modern(&self) -> bool {
        self.read_version().is_some_and(|version| version.parse().is_ok_and(Version::is_modern))
    }

    /// Adds the field that the client's protocol version requires in a result.
    fn complete_result(&self, result: Json) -> Payload {
        if self.is_modern() { result.with("resultType", "complete") } else { result }.into()
    }

    fn encode_text(&self, outcome: Result<String, ToolError>) -> Result<Option<Payload>, RpcError> {
        let result = outcome.map_or_else(
            |error| CallToolResult::error(error.to_string()),
            |text| CallToolResult::new([text.into()]),
        );
        Ok(Some(self.complete_result(Json::encode(&result).map_err(build_internal_error)?)))
    }

    /// Returns `result` with a preview as its content, if it is a tool result with too much text.
    fn build_preview(&self, result: &Payload) -> Option<Json> {
        let max_bytes =
            self.budget.max_result_bytes.filter(|limit| result.as_bytes().len() > *limit)?;
        let decoded = ToolOutput::raw(result.clone()).into_result().ok()?;
        let preview = self.get_store().preview_result(&decoded, &self.select_names(), max_bytes)?;
        let mut fields: Object<Json> = result.decode().ok()?;
        fields.remove("structuredContent");
        fields.remove("toolResult");
        fields.insert("content", Json::encode(&preview.content).ok()?);
        Json::encode(&fields).ok()
    }

    /// Returns the tools that the caller can list.
    async fn fetch_catalog(&self) -> Result<Snapshot, RpcError> {
        let (mut pages, mut cursor) = (Vec::new(), None::<String>);
        loop {
            let page = self.fetch_page(cursor).await?;
            pages.extend(page.get::<Json>("tools"));
            cursor = page.get("nextCursor");
            if cursor.is_none() {
                break;
            }
        }
        let cached = {
            let catalogs = lock(&self.budget.catalogs);
            let has_same_pages = |catalog: &&CachedCatalog| {
                catalog.pages.iter().map(Json::as_str).eq(pages.iter().map(Json::as_str))
            };
            catalogs.iter().find(has_same_pages).map(|catalog| catalog.tools.clone())
        };
        if let Some(tools) = cached {
            return Ok(tools);
        }
        let tools = self.decode_catalog(&pages)?;
        let mut catalogs = lock(&self.budget.catalogs);
        catalogs.push_front(CachedCatalog { pages, tools: tools.clone() });
        catalogs.truncate(MAX_CACHED_CATALOGS);
        Ok(tools)
    }

    async fn fetch_page(&self, cursor: Option<String>) -> RpcResult {
        let mut params = Json::default();
        if let Some(meta) = self.request.params.get::<Json>("_meta") {
            params = params.with("_meta", meta);
        }
        if let Some(cursor) = cursor {
            params = params.with("cursor", cursor);
        }
        let mut request = self.request.clone();
        (request.method, request.params, request.route.name) =
            (method::LIST_TOOLS.into(), params.into(), None);
        let id = request.id.clone();
        let mut messages = self.gateway.call(request, self.caller.clone()).into_response_stream(id);
        while let Some(message) = messages.next().await {
            if let Message::Response(response) = message {
                return response.outcome;
            }
        }
        Err(RpcError::internal("`tools/list` sent no response"))
    }

    /// Builds tools that are only searched and listed; calls go through the server.
    fn decode_catalog(&self, pages: &[Json]) -> Result<Snapshot, RpcError> {
        let (host_tools, mut tools) = (self.host_tools.snapshot(), Vec::new());
        for page in pages {
            for definition in page.decode::<Vec<ToolDefinition>>().map_err(build_internal_error)? {
                let server = host_tools.get(&definition.name).and_then(Tool::server);
                let tool = Tool::raw(definition, |_, _| async {
                    Err(ToolError::not_run("This is only a definition."))
                });
                tools.push(server.into_iter().fold(tool, Tool::with_server_name));
            }
        }
        Ok(ToolSet::from(tools).snapshot())
    }
}

fn mark_read_only(mut definition: ToolDefinition) -> ToolDefinition {
    definition.annotations.get_or_insert_default().read_only_hint = Some(true);
    definition
}

/// Adds the headers that mirror the inner tool's arguments, which the client could not know to send.
fn add_param_headers(caller: &mut Caller, definition: &ToolDefinition, arguments: &Json) {
    if let Some(http) = &mut caller.http
        && let Ok(headers) = HeaderParams::from_schema(&definition.input_schema)
            .and_then(|params| params.headers(arguments))
        && !headers.is_empty()
    {
        Arc::make_mut(http).headers.extend(headers);
    }
}

fn build_internal_error(cause: impl std::fmt::Display) -> RpcError {
    RpcError::internal(format!("The gateway cannot convert a tool list or result: {cause}"))
}
