//! `search_tools`: its settings, its definition and its results.

use std::fmt;
use std::sync::Arc;

use mcp_core::Json;
use mcp_core::types::ToolDefinition;
use serde::Serialize;
use serde_json::json;

use super::topics::summarize_topics;
use super::{BuiltinNames, KeywordRanker, ToolRanker, build_definition, truncate_text};
use crate::set::Patterns;
use crate::{Snapshot, Tool, ToolError};

const DEFAULT_MAX_DEFINITION_BYTES: usize = 32 << 10;
const MAX_QUERY_BYTES: usize = 1024;
/// If a query names a tool, that tool is the first hit. Further hits are then returned only
/// while the total stays within this many bytes per allowed hit.
const NAMED_QUERY_BYTES_PER_HIT: usize = 1280;

/// Configures when a model gets `search_tools` and `call_tool` instead of every definition.
///
/// By default it does when the definitions exceed 32 KiB, or number more than 128.
///
/// ```
/// use mcp_tools::ToolSearch;
///
/// let search = ToolSearch::above_bytes(8 << 10).hits(8).always_offer(["read_file"]);
/// ```
#[derive(Clone)]
#[must_use]
pub struct ToolSearch {
    threshold: Threshold,
    max_results: usize,
    always_included: Option<Arc<Patterns>>,
    ranker: Arc<dyn ToolRanker>,
}

#[derive(Clone, Copy, Debug)]
enum Threshold {
    ToolCount(usize),
    DefinitionBytes(usize),
}

impl ToolSearch {
    /// Enables search when there are more than `tool_count` active tools, whatever their size.
    #[doc(alias = "when_tool_count_exceeds")]
    pub fn above(tool_count: usize) -> Self {
        Self { threshold: Threshold::ToolCount(tool_count), ..Self::default() }
    }

    /// Enables search when the active tools' definitions exceed `bytes`, or their number exceeds 128
    /// or the provider's maximum.
    pub fn above_bytes(bytes: usize) -> Self {
        Self {
            threshold: Threshold::DefinitionBytes(bytes),
            max_results: 5,
            always_included: None,
            ranker: Arc::new(KeywordRanker),
        }
    }

    /// Always sends every definition.
    pub fn never() -> Self {
        Self::above(usize::MAX)
    }

    /// Sets the number of results per search: 5 by default, clamped to the range 1 to 64.
    #[doc(alias = "max_results")]
    pub fn hits(self, max_results: usize) -> Self {
        Self { max_results: max_results.clamp(1, 64), ..self }
    }

    /// Always sends the tools whose names match `patterns`, without a search.
    #[doc(alias = "always_include")]
    pub fn always_offer(self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { always_included: Some(Arc::new(Patterns::new(patterns))), ..self }
    }

    /// Replaces the default [`KeywordRanker`]. A tool whose name equals the query still ranks first.
    pub fn ranker(self, ranker: impl ToolRanker) -> Self {
        Self { ranker: Arc::new(ranker), ..self }
    }

    /// Returns the tools that `search_tools` would return for `query`, best first.
    pub async fn find_tools(&self, tools: &Snapshot, query: &str) -> Result<Vec<Tool>, ToolError> {
        let (hits, _) = self.select_hits(tools, query, |tool| Some(tool.name())).await?;
        Ok(hits.into_iter().map(|(_, tool)| tool.clone()).collect())
    }

    /// Whether search replaces definitions of `sizes` bytes, of which a request can have at most
    /// `max_tool_count`.
    #[doc(hidden)]
    pub fn is_enabled_for(
        &self,
        sizes: impl Iterator<Item = usize>,
        max_tool_count: usize,
    ) -> bool {
        let (count, bytes) = sizes.fold((0, 0), |(count, bytes), size| (count + 1, bytes + size));
        match self.threshold {
            Threshold::ToolCount(max_count) => count > max_count,
            Threshold::DefinitionBytes(max_bytes) => bytes > max_bytes || count > max_tool_count,
        }
    }

    /// Whether the tool `name` is sent without a search.
    #[doc(hidden)]
    pub fn is_always_included(&self, name: &str) -> bool {
        self.always_included.as_ref().is_some_and(|patterns| patterns.matches(name))
    }

    /// Runs a `search_tools` call, and returns its JSON text. `get_exposed_name` returns the name by
    /// which the caller calls a tool, or `None` if the caller cannot.
    #[doc(hidden)]
    pub async fn run_search<'a>(
        &self,
        tools: &'a Snapshot,
        arguments: &Json,
        get_exposed_name: impl Fn(&'a Tool) -> Option<&'a str>,
    ) -> Result<String, ToolError> {
        let query: String = arguments.get("query").ok_or_else(|| {
            ToolError::invalid_arguments("Invalid argument `query`: it must be a string")
        })?;
        let (hits, omitted_count) = self.select_hits(tools, &query, &get_exposed_name).await?;
        let hint = if hits.is_empty() {
            let exposed_tools = tools.iter().filter(|tool| get_exposed_name(tool).is_some());
            Some(format!(
                "No tool matches. Try other words. Topics:{}",
                summarize_topics(exposed_tools)
            ))
        } else {
            (omitted_count > 0).then(|| {
                format!("The query names a tool, so {omitted_count} weaker matches are omitted.")
            })
        };
        let hits = hits.into_iter().map(|(name, tool)| {
            let ToolDefinition { description, title, input_schema, .. } = tool.definition();
            let description = description.as_deref().or(title.as_deref()).unwrap_or_default();
            SearchHit { name, description, input_schema }
        });
        Ok(serde_json::to_string(&SearchResult { tools: hits.collect(), hint })?)
    }

    /// Returns the hits with their exposed names, and the number that were omitted for their size.
    async fn select_hits<'a>(
        &self,
        tools: &'a Snapshot,
        query: &str,
        get_exposed_name: impl Fn(&'a Tool) -> Option<&'a str>,
    ) -> Result<(Vec<(&'a str, &'a Tool)>, usize), ToolError> {
        let query = truncate_text(query.trim(), MAX_QUERY_BYTES);
        let mut indices = self.rank_tools(tools, query).await?;
        // The exposed name differs from the indexed one if the provider rejects the latter.
        let exact_match = tools.iter().position(|tool| get_exposed_name(tool) == Some(query));
        indices.retain(|index| Some(*index) != exact_match);
        let mut hits: Vec<_> = (exact_match.into_iter().chain(indices))
            .filter_map(|index| Some((get_exposed_name(&tools[index])?, &tools[index])))
            .take(self.max_results)
            .collect();
        let match_count = hits.len();
        let named_count = hits.iter().take_while(|(name, _)| is_same_name(name, query)).count();
        if named_count > 0 {
            let mut total_bytes = 0;
            let fitting_hits = hits.iter().take_while(|(_, tool)| {
                total_bytes += measure_definition(tool.definition());
                total_bytes <= self.max_results * NAMED_QUERY_BYTES_PER_HIT
            });
            hits.truncate(fitting_hits.count().max(named_count));
        }
        let omitted_count = match_count - hits.len();
        Ok((hits, omitted_count))
    }

    /// Returns the indices of all matching tools, best first.
    async fn rank_tools(&self, tools: &Snapshot, query: &str) -> Result<Vec<usize>, ToolError> {
        let scores = self.ranker.score_tools(query, tools).await?;
        if scores.len() != tools.len() {
            return Err(ToolError::failed(format!(
                "The `ToolRanker` returned {} scores for {} tools.",
                scores.len(),
                tools.len()
            )));
        }
        let mut matches: Vec<_> = (tools.iter().zip(scores).enumerate())
            .map(|(index, (tool, score))| (is_same_name(tool.name(), query), score, index))
            .filter(|(is_named, score, _)| *is_named || *score > 0.0)
            .collect();
        matches.sort_by(|a, b| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)));
        Ok(matches.into_iter().map(|(_, _, index)| index).collect())
    }
}

impl Default for ToolSearch {
    fn default() -> Self {
        Self::above_bytes(DEFAULT_MAX_DEFINITION_BYTES)
    }
}

impl fmt::Debug for ToolSearch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolSearch")
            .field("threshold", &self.threshold)
            .field("max_results", &self.max_results)
            .field("always_included", &self.always_included)
            .finish_non_exhaustive()
    }
}

#[derive(Serialize)]
struct SearchResult<'a> {
    tools: Vec<SearchHit<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SearchHit<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a Json,
}

/// Returns the bytes of a definition's name, description and input schema.
pub fn measure_definition(definition: &ToolDefinition) -> usize {
    let ToolDefinition { name, description, input_schema, .. } = definition;
    name.len() + description.as_ref().map_or(0, String::len) + input_schema.as_str().len()
}

/// Whether `query` equals `name`, ignoring case and separators.
fn is_same_name(name: &str, query: &str) -> bool {
    fn normalize_name(text: &str) -> impl Iterator<Item = char> {
        text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    normalize_name(query).next().is_some() && normalize_name(name).eq(normalize_name(query))
}

/// The definition of `search_tools`, which lists the servers and topics of `tools`.
pub fn build_search_definition<'a>(
    names: &BuiltinNames,
    tools: impl Iterator<Item = &'a Tool>,
) -> ToolDefinition {
    let description = format!(
        "Finds tools and returns their definitions; run one with {}. Most tools are available only \
         this way, so search before you conclude that something cannot be done. Servers and topics:{}",
        names.call,
        summarize_topics(tools)
    );
    let query =
        json!({"type": "string", "description": "A few words on one action, or a tool's name."});
    let schema = json!({"type": "object", "properties": {"query": query}, "required": ["query"]});
    build_definition(&names.search, description, schema)
}
