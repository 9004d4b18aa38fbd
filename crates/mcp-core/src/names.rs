//! Protocol-defined names of methods, `_meta` keys and extensions.

macro_rules! names {
    ($($name:ident = $text:literal,)*) => {
        $(#[doc = concat!("`", $text, "`")] pub const $name: &str = $text;)*
    };
}

/// Request and notification methods of every protocol version.
pub mod method {
    names! {
        CALL_TOOL = "tools/call",
        LIST_TOOLS = "tools/list",
        DISCOVER = "server/discover",
        INITIALIZE = "initialize",
        PING = "ping",
        LIST_RESOURCES = "resources/list",
        LIST_RESOURCE_TEMPLATES = "resources/templates/list",
        READ_RESOURCE = "resources/read",
        SUBSCRIBE = "resources/subscribe",
        UNSUBSCRIBE = "resources/unsubscribe",
        LIST_PROMPTS = "prompts/list",
        GET_PROMPT = "prompts/get",
        COMPLETE = "completion/complete",
        SET_LOG_LEVEL = "logging/setLevel",
        LISTEN = "subscriptions/listen",
        GET_TASK = "tasks/get",
        UPDATE_TASK = "tasks/update",
        CANCEL_TASK = "tasks/cancel",
        TASK_RESULT = "tasks/result",
        LIST_TASKS = "tasks/list",
        LIST_SKILLS = "skills/list",
        GET_SKILL = "skills/get",
        READ_DIRECTORY = "resources/directory/read",
        ELICIT = "elicitation/create",
        SAMPLE = "sampling/createMessage",
        LIST_ROOTS = "roots/list",
        INITIALIZED = "notifications/initialized",
        CANCELLED = "notifications/cancelled",
        PROGRESS = "notifications/progress",
        LOG = "notifications/message",
        ACKNOWLEDGED = "notifications/subscriptions/acknowledged",
        TOOLS_CHANGED = "notifications/tools/list_changed",
        PROMPTS_CHANGED = "notifications/prompts/list_changed",
        RESOURCES_CHANGED = "notifications/resources/list_changed",
        RESOURCE_UPDATED = "notifications/resources/updated",
        ROOTS_CHANGED = "notifications/roots/list_changed",
        ELICITATION_COMPLETE = "notifications/elicitation/complete",
        TASK_CHANGED = "notifications/tasks",
        LEGACY_TASK_CHANGED = "notifications/tasks/status",
    }
}

/// Reserved keys of `_meta`.
pub mod meta {
    names! {
        PROGRESS_TOKEN = "progressToken",
        PROTOCOL_VERSION = "io.modelcontextprotocol/protocolVersion",
        CLIENT_INFO = "io.modelcontextprotocol/clientInfo",
        CLIENT_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities",
        SERVER_INFO = "io.modelcontextprotocol/serverInfo",
        LOG_LEVEL = "io.modelcontextprotocol/logLevel",
        SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId",
        RELATED_TASK = "io.modelcontextprotocol/related-task",
    }
}

/// Keys of `capabilities.extensions`.
pub mod extension {
    names! {
        TASKS = "io.modelcontextprotocol/tasks",
        APPS = "io.modelcontextprotocol/ui",
        SKILLS = "io.modelcontextprotocol/skills",
    }
}
