//! Prompts, and the completion of their arguments.

use super::{Content, Icon, ResultType, Role, wire_object};
use crate::{Json, Object};

wire_object! {
    /// An entry of `prompts/list`.
    pub struct Prompt {
        /// The name to pass to `prompts/get`.
        required "name" name: String,
        /// A human-readable display name.
        optional "title" title: Option<String>,
        /// A description of the prompt.
        optional "description" description: Option<String>,
        /// The arguments that it accepts.
        optional "arguments" arguments: Option<Vec<PromptArgument>>,
        /// Icons for display in a user interface.
        hint "icons" icons: Option<Vec<Icon>>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// An argument of a prompt. Its value is always a string.
    pub struct PromptArgument {
        /// The argument's name.
        required "name" name: String,
        /// A human-readable display name.
        optional "title" title: Option<String>,
        /// A description of the argument.
        optional "description" description: Option<String>,
        /// Whether the argument is required.
        hint "required" required: Option<bool>,
    }

    /// One message of a prompt.
    pub struct PromptMessage {
        /// The role of the message's author.
        required "role" role: Role,
        /// The message content.
        required "content" content: Content,
    }

    /// The result of `prompts/get`.
    pub struct GetPromptResult {
        /// The result type; sent only by modern servers.
        optional "resultType" result_type: Option<ResultType>,
        /// A description of the prompt.
        optional "description" description: Option<String>,
        /// The conversation.
        required "messages" messages: Vec<PromptMessage>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// The params of `completion/complete`.
    pub struct CompleteParams {
        /// The prompt or template that the argument belongs to.
        required "ref" reference: Reference,
        /// The argument, as typed so far.
        required "argument" argument: PartialArgument,
        /// The other arguments.
        optional "context" context: Option<CompletionContext>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// A prompt or a resource template.
    pub struct Reference {
        /// `ref/prompt` or `ref/resource`.
        required "type" kind: String,
        /// The prompt's name.
        optional "name" name: Option<String>,
        /// The template.
        optional "uri" uri: Option<String>,
    }

    /// An argument with a partial value to complete.
    pub struct PartialArgument {
        /// The argument's name.
        required "name" name: String,
        /// The partial value.
        defaulted "value" value: String,
    }

    /// Additional context for a completion.
    pub struct CompletionContext {
        /// The arguments that already have values.
        optional "arguments" arguments: Option<Object<String>>,
    }

    /// The result of `completion/complete`.
    pub struct CompleteResult {
        /// The result type; sent only by modern servers.
        optional "resultType" result_type: Option<ResultType>,
        /// The suggestions.
        required "completion" completion: Completion,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// Suggested values for an argument.
    pub struct Completion {
        /// The highest-ranked values, at most 100.
        defaulted "values" values: Vec<String>,
        /// The total number of matches.
        hint "total" total: Option<u64>,
        /// Whether there are more matches than `values` contains.
        hint "hasMore" has_more: Option<bool>,
    }
}

impl PromptMessage {
    /// Creates a message with the user role.
    pub fn user(content: impl Into<Content>) -> Self {
        Self { role: Role::User, content: content.into(), extra: Object::new() }
    }

    /// Creates a message with the assistant role.
    pub fn assistant(content: impl Into<Content>) -> Self {
        Self { role: Role::Assistant, ..Self::user(content) }
    }
}

impl Reference {
    /// Creates a reference to the prompt `name`.
    pub fn prompt(name: impl Into<String>) -> Self {
        Self { kind: "ref/prompt".to_owned(), name: Some(name.into()), ..Self::default() }
    }

    /// Creates a reference to the resource template `uri`.
    pub fn resource(uri: impl Into<String>) -> Self {
        Self { kind: "ref/resource".to_owned(), uri: Some(uri.into()), ..Self::default() }
    }
}
