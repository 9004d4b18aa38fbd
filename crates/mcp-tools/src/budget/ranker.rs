//! The ranking interface of tool search.

use std::sync::Arc;

use mcp_core::BoxFuture;

use crate::{Snapshot, ToolError};

/// Scores tools by their relevance to a query, for [`ToolSearch::ranker`](crate::ToolSearch::ranker).
///
/// ```
/// use mcp_core::BoxFuture;
/// use mcp_tools::{KeywordRanker, Snapshot, ToolError, ToolRanker, ToolSearch};
///
/// /// Ranks by keyword, and doubles the score of read-only tools.
/// struct ReadOnlyFirst;
///
/// impl ToolRanker for ReadOnlyFirst {
///     fn score_tools<'a>(&'a self, query: &'a str, tools: &'a Snapshot) -> BoxFuture<'a, Result<Vec<f32>, ToolError>> {
///         Box::pin(async move {
///             let scores = KeywordRanker.score_tools(query, tools).await?.into_iter().zip(tools);
///             Ok(scores.map(|(score, tool)| if tool.is_read_only() { 2.0 * score } else { score }).collect())
///         })
///     }
/// }
///
/// let search = ToolSearch::default().ranker(ReadOnlyFirst);
/// ```
pub trait ToolRanker: Send + Sync + 'static {
    /// Returns one score per tool, in the order of `tools`. A higher score ranks first, and a tool
    /// whose score is not positive is omitted. An error is sent to the model.
    ///
    /// [`Snapshot::ptr_eq`] tells whether `tools` is unchanged since an earlier call.
    fn score_tools<'a>(
        &'a self,
        query: &'a str,
        tools: &'a Snapshot,
    ) -> BoxFuture<'a, Result<Vec<f32>, ToolError>>;
}

impl<R: ToolRanker + ?Sized> ToolRanker for Arc<R> {
    fn score_tools<'a>(
        &'a self,
        query: &'a str,
        tools: &'a Snapshot,
    ) -> BoxFuture<'a, Result<Vec<f32>, ToolError>> {
        (**self).score_tools(query, tools)
    }
}

/// The default [`ToolRanker`]: BM25F over a tool's name, title, server, description and arguments,
/// with English stems and stop words. Its index is built once per snapshot.
#[derive(Clone, Copy, Debug, Default)]
pub struct KeywordRanker;

impl ToolRanker for KeywordRanker {
    fn score_tools<'a>(
        &'a self,
        query: &'a str,
        tools: &'a Snapshot,
    ) -> BoxFuture<'a, Result<Vec<f32>, ToolError>> {
        Box::pin(async move { Ok(tools.keyword_index().score_tools(query)) })
    }
}
