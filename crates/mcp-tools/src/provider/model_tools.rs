//! Applies the context budget to a snapshot: selects the definitions that a model receives, and
//! resolves its calls. The tool loop and `Dispatcher` share it.

use std::sync::Arc;

use mcp_core::Json;
use mcp_core::types::CallToolResult;

use super::{Provider, ProviderTool, ProviderTools};
use crate::budget::call::{
    InnerCall, build_call_definition, format_not_found_error, format_with_schema,
    validate_arguments,
};
use crate::budget::read::build_read_definition;
use crate::budget::search::build_search_definition;
use crate::budget::{BuiltinNames, DEFAULT_MAX_INLINE_BYTES};
use crate::model::ToolCall;
use crate::render::format_with_error_data;
use crate::reply::format_unknown_tool_error;
use crate::set::Patterns;
use crate::{Snapshot, Tool, ToolError, ToolErrorKind, ToolSearch};

/// OpenAI's limit, which also applies to routers and to the servers that imitate its API. Search
/// starts above it for every provider, since models choose badly among more tools.
const PORTABLE_MAX_TOOL_COUNT: usize = 128;
/// The JSON that surrounds a definition's name, description and schema.
const DEFINITION_OVERHEAD_BYTES: usize = 48;

/// The tools that a model may call.
pub(crate) struct ModelTools {
    active_tools: ActiveTools,
    provider: Provider,
    names: BuiltinNames,
    /// The budget's tools that are sent to the model.
    builtins: ProviderTools,
    search: Option<Search>,
    /// False if `read_result` is disabled, or would exceed the provider's maximum number of tools.
    supports_reads: bool,
}

/// The tools that the provider accepts and that are active.
#[derive(Clone)]
struct ActiveTools {
    snapshot: Snapshot,
    converted: Arc<ProviderTools>,
    patterns: Option<Arc<Patterns>>,
}

struct Search {
    tool: Tool,
    settings: ToolSearch,
}

/// What a model's call runs.
#[derive(Clone, Copy)]
pub(crate) enum CallTarget<'a> {
    Tool(&'a Tool),
    /// `read_result`, which the owner of the results runs.
    ReadResult,
}

/// A model's call, with `call_tool` unwrapped.
pub(crate) struct ResolvedCall<'a> {
    /// `None` if no available tool is named.
    pub target: Option<(CallTarget<'a>, &'a ProviderTool)>,
    /// The call inside `call_tool`, if the model used it.
    pub inner_call: Option<ToolCall>,
    /// The arguments, or the error message for the model.
    pub arguments: Result<Json, String>,
}

impl ModelTools {
    /// If `previous` has search enabled for the same `patterns`, its `search_tools` definition is
    /// retained, so that a change to a live set does not invalidate the prompt cache.
    pub fn new(
        snapshot: Snapshot,
        provider: Provider,
        patterns: Option<Arc<Patterns>>,
        settings: &ToolSearch,
        enables_reads: bool,
        previous: Option<&Self>,
    ) -> Self {
        let active_tools =
            ActiveTools { converted: snapshot.convert_for_provider(provider), snapshot, patterns };
        let names = BuiltinNames::new(|name| {
            active_tools.converted.get(name).is_some() || active_tools.snapshot.get(name).is_some()
        });
        let max_tool_count = match provider {
            Provider::Portable => PORTABLE_MAX_TOOL_COUNT,
            _ => provider.max_tools().unwrap_or(usize::MAX),
        };
        let previous_definition = previous
            .filter(|previous| {
                previous.names == names && previous.has_patterns(active_tools.patterns.as_ref())
            })
            .and_then(|previous| Some(previous.search.as_ref()?.tool.definition().clone()));
        let list_sizes =
            || active_tools.iter().map(|tool| tool.spec().size() + DEFINITION_OVERHEAD_BYTES);
        let is_search_enabled = previous_definition.is_some()
            || settings.is_enabled_for(
                list_sizes(),
                PORTABLE_MAX_TOOL_COUNT.min(max_tool_count - usize::from(enables_reads)),
            );
        let search = is_search_enabled.then(|| {
            let definition = previous_definition.unwrap_or_else(|| {
                let tools = active_tools.iter().map(|tool| &active_tools.snapshot[tool.index()]);
                build_search_definition(&names, tools)
            });
            let (tools, search) = (active_tools.clone(), settings.clone());
            let tool = Tool::raw(definition, move |arguments, _| {
                let (tools, search) = (tools.clone(), search.clone());
                async move {
                    let get_exposed_name =
                        |tool: &Tool| Some(&*tools.get(tool.name())?.spec().name);
                    let text =
                        search.run_search(&tools.snapshot, &arguments, get_exposed_name).await?;
                    Ok(CallToolResult::new([text.into()]).into())
                }
            });
            Search { tool: tool.read_only().pre_approved(), settings: settings.clone() }
        });

        let active_count = active_tools.iter().count();
        let supports_reads = enables_reads && (is_search_enabled || active_count != max_tool_count);
        let mut definitions = Vec::new();
        if let Some(search) = &search {
            definitions.extend([search.tool.definition().clone(), build_call_definition(&names)]);
        }
        // It is sent before any result needs it, since adding it later would invalidate the cache.
        if supports_reads && (is_search_enabled || active_count > 0) {
            definitions.push(build_read_definition(&names));
        }
        let builtins = ProviderTools::new(provider, &definitions);
        Self { active_tools, provider, names, builtins, search, supports_reads }
    }

    pub fn is_valid_for(
        &self,
        snapshot: &Snapshot,
        provider: Provider,
        patterns: Option<&Arc<Patterns>>,
    ) -> bool {
        self.snapshot().ptr_eq(snapshot) && self.provider == provider && self.has_patterns(patterns)
    }

    fn has_patterns(&self, patterns: Option<&Arc<Patterns>>) -> bool {
        self.active_tools.patterns.as_ref() == patterns
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.active_tools.snapshot
    }

    pub fn provider(&self) -> Provider {
        self.provider
    }

    pub fn names(&self) -> &BuiltinNames {
        &self.names
    }

    pub fn supports_reads(&self) -> bool {
        self.supports_reads
    }

    /// The inline limit for the results of the tool whose provider name is `name`. A search result
    /// is useful only as complete JSON, and `read_result` limits its own output.
    pub fn get_inline_limit(&self, name: &str, max_inline_bytes: usize) -> usize {
        match self.supports_reads {
            false => usize::MAX,
            true if name == self.names.search || name == self.names.read => {
                max_inline_bytes.max(DEFAULT_MAX_INLINE_BYTES)
            }
            true => max_inline_bytes,
        }
    }

    /// The tools whose definitions are sent: with search, the always included ones and
    /// `included_names`; otherwise all. The budget's tools are last.
    pub fn list_sent_tools(
        &self,
        included_names: &[String],
    ) -> impl Iterator<Item = &ProviderTool> {
        let is_sent = move |tool: &&ProviderTool| {
            let name = tool.original_name();
            !self.is_deferred(name) || included_names.iter().any(|included| included == name)
        };
        self.active_tools.iter().filter(is_sent).chain(&self.builtins)
    }

    /// The sent tools, with the errors of those that could not be converted.
    pub fn collect_sent_tools(&self) -> ProviderTools {
        self.active_tools.converted.select_tools(self.list_sent_tools(&[]))
    }

    fn is_deferred(&self, original_name: &str) -> bool {
        self.search
            .as_ref()
            .is_some_and(|search| !search.settings.is_always_included(original_name))
    }

    pub fn has_active_tools(&self) -> bool {
        self.active_tools.iter().next().is_some()
    }

    /// Whether `name` is the provider name of `call_tool`, and search is enabled.
    pub fn is_call_tool(&self, name: &str) -> bool {
        self.search.is_some() && name == self.names.call
    }

    /// Returns the tool whose provider name is `name`. Search only saves tokens, so a tool whose
    /// definition was not sent can also be called.
    pub fn resolve_name(&self, name: &str) -> Option<(CallTarget<'_>, &ProviderTool)> {
        let converted = self.active_tools.converted.get(name).or(self.builtins.get(name))?;
        self.resolve_original_name(converted.original_name())
    }

    /// Returns the tool that `call_tool` names, by its provider name or its original name.
    pub fn resolve_inner_name(&self, name: &str) -> Option<(CallTarget<'_>, &ProviderTool)> {
        self.resolve_name(name).or_else(|| self.resolve_original_name(name))
    }

    pub fn resolve_original_name(&self, name: &str) -> Option<(CallTarget<'_>, &ProviderTool)> {
        if let Some(converted) = self.active_tools.get(name) {
            return Some((CallTarget::Tool(&self.snapshot()[converted.index()]), converted));
        }
        let target = match &self.search {
            Some(search) if name == self.names.search => CallTarget::Tool(&search.tool),
            _ if name == self.names.read => CallTarget::ReadResult,
            _ => return None,
        };
        Some((target, self.builtins.get(name)?))
    }

    pub fn resolve_call(&self, call: &ToolCall) -> ResolvedCall<'_> {
        if !self.is_call_tool(&call.name) {
            let target = self.resolve_name(&call.name);
            let arguments = match target {
                Some((_, converted)) => {
                    converted.arguments(&call.arguments).map_err(|error| error.to_string())
                }
                None => Err(self.format_unknown_tool_error(&call.name)),
            };
            return ResolvedCall { target, inner_call: None, arguments };
        }
        let InnerCall { name, arguments } = match InnerCall::parse(&call.arguments) {
            Ok(inner_call) => inner_call,
            Err(error) => {
                return ResolvedCall { target: None, inner_call: None, arguments: Err(error) };
            }
        };
        let target = self.resolve_inner_name(&name);
        let text = arguments.as_ref().map_or(call.arguments.as_str(), Json::as_str);
        let inner_call = ToolCall::new(&call.id, &name, text);
        let arguments = match target {
            None => Err(self.format_unknown_tool_error(&name)),
            Some((CallTarget::ReadResult, _)) => arguments,
            Some((CallTarget::Tool(tool), converted)) => arguments
                .and_then(|arguments| {
                    let arguments = converted
                        .arguments(arguments.as_str())
                        .map_err(|error| error.to_string())?;
                    validate_arguments(tool.definition(), &arguments).map(|()| arguments)
                })
                .map_err(|error| format_with_schema(error, tool.definition())),
        };
        ResolvedCall { target, inner_call: Some(inner_call), arguments }
    }

    /// Returns `tool`, ready to run. If its definition is deferred, an error about its arguments
    /// includes its schema.
    pub fn prepare_tool(&self, tool: &Tool) -> Tool {
        if !self.is_deferred(tool.name()) {
            return tool.clone();
        }
        tool.clone().wrap(async |tool: Tool, arguments, cx| {
            tool.call(arguments, cx).await.map_err(|error| match error.kind() {
                ToolErrorKind::InvalidArguments => {
                    let message = format_with_error_data(&error, error.rpc_error());
                    ToolError::invalid_arguments(format_with_schema(message, tool.definition()))
                }
                _ => error,
            })
        })
    }

    fn format_unknown_tool_error(&self, name: &str) -> String {
        match self.search {
            Some(_) => format_not_found_error(name, &self.names),
            None => format_unknown_tool_error(name, self.active_tools.iter()),
        }
    }
}

impl ActiveTools {
    fn iter(&self) -> impl Iterator<Item = &ProviderTool> {
        self.converted.iter().filter(|tool| self.is_active(tool))
    }

    fn get(&self, original_name: &str) -> Option<&ProviderTool> {
        self.converted.get_by_original_name(original_name).filter(|tool| self.is_active(tool))
    }

    fn is_active(&self, tool: &ProviderTool) -> bool {
        self.patterns.as_ref().is_none_or(|patterns| patterns.matches(tool.original_name()))
    }
}
