//! Tool definitions, calls and results.

use super::{Content, Icon, ResultType, wire_enum, wire_object};
use crate::{Json, Object};

wire_object! {
    /// An entry of `tools/list`.
    pub struct ToolDefinition {
        /// The name to pass to `tools/call`.
        required "name" name: String,
        /// A human-readable display name.
        optional "title" title: Option<String>,
        /// A description of the tool, for the model.
        optional "description" description: Option<String>,
        /// The JSON Schema of its arguments.
        defaulted "inputSchema" input_schema: Json,
        /// The JSON Schema of its structured content.
        optional "outputSchema" output_schema: Option<Json>,
        /// Hints about the tool's behavior.
        hint "annotations" annotations: Option<ToolAnnotations>,
        /// Whether it runs as a task. 2025-11-25 only.
        hint "execution" execution: Option<ToolExecution>,
        /// Icons for display in a user interface.
        hint "icons" icons: Option<Vec<Icon>>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// Hints about a tool's behavior. They are self-reported, so trust them only if the server is
    /// trusted.
    pub struct ToolAnnotations {
        /// A human-readable display name.
        optional "title" title: Option<String>,
        /// Whether the tool has no side effects. Defaults to `false`.
        optional "readOnlyHint" read_only_hint: Option<bool>,
        /// Whether the tool may delete or overwrite data. Defaults to `true`, unless it is
        /// read-only.
        optional "destructiveHint" destructive_hint: Option<bool>,
        /// Whether the tool is idempotent. Defaults to `false`.
        optional "idempotentHint" idempotent_hint: Option<bool>,
        /// Whether the tool interacts with external systems. Defaults to `true`.
        optional "openWorldHint" open_world_hint: Option<bool>,
    }

    /// How a tool runs, in 2025-11-25.
    pub struct ToolExecution {
        /// Whether it runs as a task.
        optional "taskSupport" task_support: Option<TaskSupport>,
    }

    /// The params of `tools/call`.
    pub struct CallToolParams {
        /// The tool's name.
        required "name" name: String,
        /// Its arguments.
        optional "arguments" arguments: Option<Json>,
        /// The responses to the previous round's input requests.
        optional "inputResponses" input_responses: Option<Object>,
        /// The previous round's state, unchanged.
        optional "requestState" request_state: Option<String>,
        /// Requests execution as a task. 2025-11-25 only.
        optional "task" task: Option<Json>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// The result of `tools/call`.
    pub struct CallToolResult {
        /// The result type; sent only by modern servers.
        optional "resultType" result_type: Option<ResultType>,
        /// The content blocks for the model.
        defaulted "content" content: Vec<Content>,
        /// The result as structured JSON.
        optional "structuredContent" structured_content: Option<Json>,
        /// Whether the tool itself failed; see [`CallToolResult::is_error()`].
        optional "isError" is_error: Option<bool>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }
}

wire_enum! {
    /// Whether a tool runs as a task.
    #[derive(Copy)]
    pub enum TaskSupport {
        /// Never.
        #[default]
        Forbidden = "forbidden",
        /// If the client requests it.
        Optional = "optional",
        /// Always.
        Required = "required",
    }
}

impl ToolDefinition {
    /// Creates a definition whose input schema accepts any object.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            input_schema: Json::default().with("type", "object"),
            ..Self::default()
        }
    }

    /// Returns the first present of `title`, `annotations.title` and `name`.
    pub fn display_name(&self) -> &str {
        self.title
            .as_deref()
            .or_else(|| self.annotations.as_ref()?.title.as_deref())
            .unwrap_or(&self.name)
    }

    /// Whether `readOnlyHint` is `true`.
    pub fn is_read_only(&self) -> bool {
        self.annotations.as_ref().is_some_and(|hints| hints.read_only_hint == Some(true))
    }

    /// Whether a call that may have been executed is safe to retry: the tool is read-only or
    /// idempotent.
    pub fn is_idempotent(&self) -> bool {
        self.is_read_only()
            || self.annotations.as_ref().is_some_and(|hints| hints.idempotent_hint == Some(true))
    }

    /// The `ui://` resource that shows the tool's results, if it has an MCP App.
    pub fn app_uri(&self) -> Option<String> {
        let meta = self.meta.as_ref()?;
        let uri = meta.get::<Json>("ui").and_then(|ui| ui.get::<String>("resourceUri"));
        uri.or_else(|| meta.get("ui/resourceUri")).filter(|uri| uri.starts_with("ui://"))
    }

    /// Whether the tool may be exposed to a model. An MCP App can declare app-only tools.
    pub fn is_for_model(&self) -> bool {
        self.is_visible_to("model")
    }

    /// Whether an MCP App of the same server may call the tool.
    pub fn is_for_app(&self) -> bool {
        self.is_visible_to("app")
    }

    fn is_visible_to(&self, audience: &str) -> bool {
        let visibility = || self.meta.as_ref()?.get::<Json>("ui")?.get::<Vec<String>>("visibility");
        visibility().is_none_or(|visibility| visibility.iter().any(|entry| entry == audience))
    }

    /// Whether the tool runs as a task, in 2025-11-25.
    pub fn task_support(&self) -> TaskSupport {
        self.execution.as_ref().and_then(|execution| execution.task_support).unwrap_or_default()
    }
}

impl CallToolResult {
    /// Creates a result from the blocks in `content`.
    pub fn new(content: impl IntoIterator<Item = Content>) -> Self {
        Self { content: content.into_iter().collect(), ..Self::default() }
    }

    /// Creates a tool execution error, whose `message` is visible to the model.
    pub fn error(message: impl Into<String>) -> Self {
        Self { is_error: Some(true), ..Self::new([Content::text(message)]) }
    }

    /// Whether the tool itself failed.
    pub fn is_error(&self) -> bool {
        self.is_error == Some(true)
    }

    /// Returns the text blocks, joined by newlines.
    pub fn text(&self) -> String {
        self.content.iter().filter_map(Content::as_text).collect::<Vec<_>>().join("\n")
    }
}
