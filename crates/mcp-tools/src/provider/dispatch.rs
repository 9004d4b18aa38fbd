use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::{CallTarget, ModelTools, Provider, ProviderTools, ResolvedCall};
use crate::budget::DEFAULT_MAX_INLINE_BYTES;
use crate::model::{ToolCall, ToolReply};
use crate::reply::{build_reply, call_for_model};
use crate::{Context, ResultStore, Snapshot, ToolSearch, ToolSet};

impl ToolSet {
    /// Converts the current tools for `provider`, for use in a custom loop or another framework.
    pub fn for_provider(&self, provider: Provider) -> Dispatcher {
        let (search, store) = (ToolSearch::default(), ResultStore::new_implicit());
        Dispatcher::new(self.snapshot(), provider, search, DEFAULT_MAX_INLINE_BYTES, store)
    }
}

/// Adapts tools to any client of a provider's API: it returns their definitions in the provider's
/// JSON format, and dispatches function calls by name.
///
/// It applies the context budget: `search_tools` and `call_tool` replace a large set of definitions,
/// and a large result becomes a preview that `read_result` continues. No other dispatcher can read
/// those results until it is dropped; the dispatcher of the next step can then read them by their
/// unpredictable ids. Pass a [`result_store`](Self::result_store) to set their owner and capacity.
///
/// ```
/// use mcp_tools::model::ToolCall;
/// use mcp_tools::provider::Provider;
/// use mcp_tools::{Tool, ToolSet};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let tools = ToolSet::from(Tool::new("clock.now", "The time.", || async { Ok("noon") }));
/// let dispatcher = tools.for_provider(Provider::Anthropic);
/// assert_eq!(dispatcher.definitions()[0]["name"], "clock_now");
///
/// let reply = dispatcher.call(&ToolCall::new("toolu_1", "clock_now", "{}")).await;
/// assert_eq!(reply.text, "noon");
/// # }
/// ```
#[derive(Clone)]
pub struct Dispatcher {
    tools: Arc<ModelTools>,
    sent_tools: Arc<ProviderTools>,
    search: ToolSearch,
    max_inline_bytes: usize,
    store: ResultStore,
}

impl Dispatcher {
    fn new(
        snapshot: Snapshot,
        provider: Provider,
        search: ToolSearch,
        max_inline_bytes: usize,
        store: ResultStore,
    ) -> Self {
        let enables_reads = max_inline_bytes != usize::MAX;
        let tools = ModelTools::new(snapshot, provider, None, &search, enables_reads, None);
        let sent_tools = Arc::new(tools.collect_sent_tools());
        Self { tools: Arc::new(tools), sent_tools, search, max_inline_bytes, store }
    }

    fn rebuild_tools(self) -> Self {
        let (snapshot, provider) = (self.tools.snapshot().clone(), self.tools.provider());
        Self::new(snapshot, provider, self.search, self.max_inline_bytes, self.store)
    }

    /// Sets when the model gets `search_tools` and `call_tool` instead of every definition.
    #[must_use]
    pub fn tool_search(self, search: ToolSearch) -> Self {
        Self { search, ..self }.rebuild_tools()
    }

    /// Sets the size above which a result's text becomes a preview; 64 KiB by default.
    #[must_use]
    pub fn max_inline_result_size(self, bytes: usize) -> Self {
        Self { max_inline_bytes: bytes, ..self }.rebuild_tools()
    }

    /// Sets the store of previewed results, so that another dispatcher can continue the conversation.
    #[must_use]
    pub fn result_store(self, store: ResultStore) -> Self {
        Self { store, ..self }
    }

    /// Sends every definition and no `read_result` tool. A result is then truncated at 1 MiB.
    #[must_use]
    pub fn disable_context_budget(self) -> Self {
        Self { search: ToolSearch::never(), max_inline_bytes: usize::MAX, ..self }.rebuild_tools()
    }

    /// The `tools` array of a request. See [`ProviderTools::to_json`].
    pub fn definitions(&self) -> Value {
        self.sent_tools.to_json()
    }

    /// The converted tools that are sent to the model.
    pub fn tools(&self) -> &ProviderTools {
        &self.sent_tools
    }

    /// Runs a model's tool call. Dropping the future cancels it.
    ///
    /// Every failure becomes an error reply for the model. A call that needs approval is not run
    /// and also gets an error reply, because a dispatcher has no approval callback.
    pub async fn call(&self, call: &ToolCall) -> ToolReply {
        let ResolvedCall { target, arguments, .. } = self.tools.resolve_call(call);
        let (tool, arguments) = match (target, arguments) {
            (Some((CallTarget::Tool(tool), _)), Ok(arguments)) => (tool, arguments),
            (_, Ok(arguments)) => {
                return match self.store.read_result(&arguments, self.max_inline_bytes) {
                    Ok(text) => ToolReply::new(call, text),
                    Err(error) => ToolReply::error(call, error.to_string()),
                };
            }
            (_, Err(error)) => return ToolReply::error(call, error),
        };
        if tool.requires_approval(&arguments) {
            return ToolReply::error(
                call,
                "The call was not run: it needs the user's approval, which cannot be requested here.",
            );
        }
        let result =
            call_for_model(self.tools.prepare_tool(tool), arguments, Context::default()).await;
        let limit = tool.result_limit(self.tools.supports_reads());
        let mut reply = build_reply(call.id.clone(), call.name.clone(), &result, limit);
        if reply.text.len() > self.tools.get_inline_limit(&call.name, self.max_inline_bytes) {
            reply.text =
                self.store.store_text(&reply.text, self.tools.names(), self.max_inline_bytes);
        }
        reply
    }
}

impl fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dispatcher").field("tools", self.tools.snapshot()).finish_non_exhaustive()
    }
}
