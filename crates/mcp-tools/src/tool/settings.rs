//! A tool's metadata, annotations and server-side settings.

use mcp_core::Json;
use mcp_core::types::{TaskSupport, ToolAnnotations};

use super::Tool;
use super::serving::{DeferredTaskMarker, RequiredScopes};

impl Tool {
    /// Sets the tool's name.
    pub fn rename(self, name: impl Into<String>) -> Self {
        self.edit(|tool| tool.name = name.into())
    }

    /// Sets the description that is sent to a model.
    pub fn description(self, description: impl Into<String>) -> Self {
        self.edit(|tool| tool.description = Some(description.into()))
    }

    /// Sets the display name for users.
    pub fn title(self, title: impl Into<String>) -> Self {
        self.edit(|tool| tool.title = Some(title.into()))
    }

    /// Sets `readOnlyHint`: the tool modifies nothing, so a call can be retried.
    pub fn read_only(self) -> Self {
        self.annotate(|hints| hints.read_only_hint = Some(true))
    }

    /// Sets `idempotentHint`: a second call with the same arguments has no further effect, so a
    /// call can be retried.
    pub fn idempotent(self) -> Self {
        self.annotate(|hints| hints.idempotent_hint = Some(true))
    }

    /// Sets `destructiveHint`: whether the tool may delete or overwrite data. Clients assume true
    /// by default.
    pub fn destructive(self, destructive: bool) -> Self {
        self.annotate(|hints| hints.destructive_hint = Some(destructive))
    }

    /// Sets `openWorldHint`: whether the tool interacts with external entities, as a web search
    /// does.
    pub fn open_world(self, open_world: bool) -> Self {
        self.annotate(|hints| hints.open_world_hint = Some(open_world))
    }

    /// Makes a server reject callers whose token lacks any of these scopes.
    ///
    /// Over HTTP a caller with no token is rejected too. A pipe transport has no tokens, and is not
    /// checked.
    pub fn scopes(self, scopes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with_extension(RequiredScopes(scopes.into_iter().map(Into::into).collect()))
    }

    /// Makes a server run the tool as a task for clients that support tasks, and as a plain call
    /// for others.
    pub fn task(self) -> Self {
        self.task_support(TaskSupport::Optional)
    }

    /// Like [`task`](Self::task), but a client whose protocol version has tasks must use one.
    pub fn task_required(self) -> Self {
        self.task_support(TaskSupport::Required)
    }

    /// Delays task creation until the tool calls
    /// [`Context::start_task`](super::Context::start_task), so that it can request input or return
    /// a result immediately.
    pub fn defer_task(self) -> Self {
        self.with_extension(DeferredTaskMarker)
    }

    /// Sets the `ui://` resource that renders the tool's results in clients that support MCP Apps.
    pub fn app(self, uri: &str) -> Self {
        self.edit(|tool| {
            let meta = tool.meta.take().unwrap_or_default();
            let ui = meta.get::<Json>("ui").unwrap_or_default().with("resourceUri", uri);
            tool.meta = Some(meta.with("ui", ui));
        })
    }

    fn annotate(self, annotate: impl FnOnce(&mut ToolAnnotations)) -> Self {
        self.edit(|tool| annotate(tool.annotations.get_or_insert_default()))
    }

    fn task_support(self, support: TaskSupport) -> Self {
        self.edit(|tool| tool.execution.get_or_insert_default().task_support = Some(support))
    }
}
