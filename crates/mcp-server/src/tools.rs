//! Tool registration, listing and lookup.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use mcp_core::__private::lock;
use mcp_core::__private::routing::HeaderParams;
use mcp_core::types::{ListItem, ToolDefinition};
use mcp_core::{Json, RpcError, Version};
use mcp_tools::__private::serving::RequiredScopes;
use mcp_tools::{Context, Snapshot, Tool, ToolSet};

use crate::pagination::Paginator;
use crate::publisher::Change;
use crate::request::{ParsedRequest, RpcResult, unknown_item_error};
use crate::source::DynSource;
use crate::{Server, version_compat};

type Filter = dyn Fn(&Tool, &Context) -> bool + Send + Sync;
type CallerToolsFn = dyn Fn(&Context) -> ToolSet + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Tools {
    /// The tools that were added individually. They shadow tools with the same name in `sets`.
    individual: ToolSet,
    sets: Vec<ToolSet>,
    caller_sets: Vec<Arc<CallerToolsFn>>,
    filters: Vec<Arc<Filter>>,
    encoded_lists: Arc<Mutex<VecDeque<EncodedToolList>>>,
}

/// The tool definitions of `snapshot`, encoded for `version`.
struct EncodedToolList {
    snapshot: Snapshot,
    version: Version,
    definitions: Arc<[Json]>,
}

/// Capacity of the LRU cache of encoded lists. It holds a few sets in every protocol version, and
/// is small so that replaced sets are evicted soon.
const MAX_ENCODED_LISTS: usize = 32;

impl Server {
    /// Adds a tool, replacing any with the same name.
    pub fn tool(self, tool: impl Into<Tool>) -> Self {
        let tool = tool.into();
        warn_on_invalid_headers(&tool);
        self.with_list_edit(Change::Tools, move |settings| settings.tools.insert_tool(tool.clone()))
    }

    /// Adds a set of tools. A live set is evaluated on each request; notify clients of its changes
    /// through [`publisher`](Self::publisher).
    pub fn tools(self, tools: impl Into<ToolSet>) -> Self {
        let tools = tools.into();
        self.with_list_edit(Change::Tools, move |settings| settings.tools.sets.push(tools.clone()))
    }

    /// Adds tools that differ by caller. `select` runs for each list and each call, so return a
    /// clone of a stored set. Tools added with [`tool`](Self::tool) or [`tools`](Self::tools) take
    /// precedence.
    ///
    /// ```
    /// use mcp_tools::ToolSet;
    ///
    /// # let admin_tools = ToolSet::default();
    /// let server = mcp_server::Server::new("files", "1.0").tools_for(move |cx| {
    ///     if cx.caller().is_local { admin_tools.clone() } else { ToolSet::default() }
    /// });
    /// ```
    pub fn tools_for(self, select: impl Fn(&Context) -> ToolSet + Send + Sync + 'static) -> Self {
        let select = Arc::new(select);
        self.with_list_edit(Change::Tools, move |settings| {
            settings.tools.caller_sets.push(select.clone())
        })
    }

    /// Like [`tool`](Self::tool), but changes the running server, its clones and the servers
    /// derived from it.
    pub fn add_tool(&self, tool: impl Into<Tool>) {
        let tool = tool.into();
        warn_on_invalid_headers(&tool);
        self.edit_list(Change::Tools, move |settings| {
            settings.tools.insert_tool(tool.clone());
            true
        });
    }

    /// Removes the tool `name` from a running server. Returns whether it existed. In-flight calls
    /// continue.
    pub fn remove_tool(&self, name: &str) -> bool {
        let name = name.to_owned();
        self.edit_list(Change::Tools, move |settings| {
            let Tools { individual, sets, .. } = &mut settings.tools;
            sets.iter_mut().fold(remove_from_set(individual, &name), |removed, set| {
                remove_from_set(set, &name) | removed
            })
        })
    }

    /// Hides the tools for which `is_visible` returns false. The caller can neither list nor call
    /// them.
    ///
    /// ```
    /// let server = mcp_server::Server::new("files", "1.0").filter_tools(|tool, cx| {
    ///     tool.definition().is_read_only() || cx.identity().is_some_and(|user| user.subject == "admin")
    /// });
    /// ```
    pub fn filter_tools(
        self,
        is_visible: impl Fn(&Tool, &Context) -> bool + Send + Sync + 'static,
    ) -> Self {
        let filter = Arc::new(is_visible);
        self.with_setting(move |settings| settings.tools.filters.push(filter.clone()))
    }
}

fn remove_from_set(set: &mut ToolSet, name: &str) -> bool {
    let exists = set.snapshot().get(name).is_some();
    if exists {
        let name = name.to_owned();
        *set = std::mem::take(set).filter(move |tool| tool.name() != name);
    }
    exists
}

fn warn_on_invalid_headers(tool: &Tool) {
    if let Err(error) = parse_header_params(tool.definition()) {
        tracing::warn!(
            tool = tool.name(),
            error,
            "invalid `x-mcp-header`; HTTP clients will ignore this tool"
        );
    }
}

impl Tools {
    fn insert_tool(&mut self, tool: Tool) {
        remove_from_set(&mut self.individual, tool.name());
        self.individual = std::mem::take(&mut self.individual).with(tool);
    }

    fn snapshots(&self, cx: &Context) -> impl Iterator<Item = Snapshot> {
        let shared = std::iter::once(&self.individual).chain(&self.sets).map(ToolSet::snapshot);
        shared.chain(self.caller_sets.iter().map(|select| select(cx).snapshot()))
    }

    fn is_visible(&self, tool: &Tool, cx: &Context) -> bool {
        self.filters.iter().all(|is_visible| is_visible(tool, cx))
    }

    fn encode_definitions(&self, snapshot: &Snapshot, version: Version) -> Arc<[Json]> {
        if snapshot.is_empty() {
            return Arc::default();
        }
        let mut lists = lock(&self.encoded_lists);
        let found = lists.iter().position(|l| l.version == version && l.snapshot.ptr_eq(snapshot));
        let list = found.and_then(|index| lists.remove(index)).unwrap_or_else(|| {
            let encode =
                |tool: &Tool| version_compat::convert_definition(tool.definition(), version).into();
            let definitions = snapshot.iter().map(encode).collect();
            EncodedToolList { snapshot: snapshot.clone(), version, definitions }
        });
        let definitions = list.definitions.clone();
        lists.push_front(list);
        lists.truncate(MAX_ENCODED_LISTS);
        definitions
    }
}

/// The tools that are visible to the caller of `request`.
pub(crate) struct ToolCatalog<'a> {
    pub request: &'a ParsedRequest,
    pub tools: &'a Tools,
    pub sources: &'a [Arc<dyn DynSource>],
}

impl ToolCatalog<'_> {
    pub async fn list_tools(&self, paginator: Paginator<'_>) -> RpcResult {
        let tools = self.tools;
        let mut snapshots: Vec<_> = tools.snapshots(&self.request.cx).collect();
        for source in self.sources {
            snapshots.push(
                source
                    .tools(&self.request.cx)
                    .await
                    .map_err(|error| self.request.to_rpc_error(error))?
                    .snapshot(),
            );
        }
        let lists: Vec<_> = snapshots
            .iter()
            .map(|set| tools.encode_definitions(set, self.request.version))
            .collect();
        let entries = (snapshots.iter().zip(&lists))
            .flat_map(|(snapshot, definitions)| snapshot.iter().zip(definitions.iter()))
            .filter(|(tool, _)| tools.is_visible(tool, &self.request.cx))
            .map(|(tool, definition)| (tool.name(), definition));
        let differs_by_caller = !tools.filters.is_empty() || !tools.caller_sets.is_empty();
        paginator.encode_page(ToolDefinition::KEY, entries, differs_by_caller)
    }

    /// Returns the tool `name` if it is visible to the caller and the caller has its scopes.
    pub async fn find_tool(&self, name: &str) -> Result<Tool, RpcError> {
        let tools = self.tools;
        let find_visible = |set: Snapshot| {
            set.get(name).filter(|tool| tools.is_visible(tool, &self.request.cx)).cloned()
        };
        let mut found = tools.snapshots(&self.request.cx).find_map(find_visible);
        for source in self.sources {
            if found.is_none() {
                found = find_visible(
                    source
                        .tools(&self.request.cx)
                        .await
                        .map_err(|error| self.request.to_rpc_error(error))?
                        .snapshot(),
                );
            }
        }
        for source in self.sources {
            if found.is_none() {
                let tool = source
                    .tool(name, &self.request.cx)
                    .await
                    .map_err(|error| self.request.to_rpc_error(error))?;
                found = tool.filter(|tool| tools.is_visible(tool, &self.request.cx));
            }
        }
        let tool = found.ok_or_else(|| unknown_item_error("tool", name))?;
        if let Some(RequiredScopes(required)) = tool.extension() {
            self.request.check_scopes(required)?;
        }
        // A task runs the tool after its request has ended.
        Ok(if self.request.masks_errors { tool.mask_errors() } else { tool })
    }
}

/// Checks that `arguments` is an object and matches the HTTP headers that mirror its fields.
pub(crate) fn validate_arguments(
    request: &ParsedRequest,
    tool: &Tool,
    arguments: &Json,
) -> Result<(), RpcError> {
    if !arguments.is_object() {
        return Err(RpcError::invalid_params("`arguments` must be an object"));
    }
    if let Some(http) = request.cx.caller().http.as_ref().filter(|_| request.version.is_modern())
        && let Ok(Some(params)) = parse_header_params(tool.definition())
    {
        params.check(arguments, &http.headers)?;
    }
    Ok(())
}

/// Returns the arguments that `tool` mirrors in HTTP headers. Few tools have any, so a substring
/// check avoids parsing most schemas.
fn parse_header_params(tool: &ToolDefinition) -> Result<Option<HeaderParams>, String> {
    let has_annotation = tool.input_schema.as_str().contains("x-mcp-header");
    has_annotation.then(|| HeaderParams::from_schema(&tool.input_schema)).transpose()
}
