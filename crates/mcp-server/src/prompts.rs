//! Prompt registration, `prompts/list` and `prompts/get`.

use std::collections::BTreeMap;
use std::sync::Arc;

use mcp_core::types::{GetPromptResult, Prompt, PromptArgument, PromptMessage};
use mcp_core::{Json, Object};
use mcp_tools::{ToolError, ToolFunction};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::encoder::{ResultEncoder, ResultSuffix};
use crate::pagination::Paginator;
use crate::publisher::Change;
use crate::request::{ParsedRequest, RpcResult, unknown_item_error};
use crate::rounds::RoundRunner;
use crate::source::DynSource;
use crate::text_arguments::{self, TextHandler};
use crate::{Server, version_compat};

#[derive(Clone, Default)]
pub(crate) struct Prompts {
    pub entries: BTreeMap<String, Arc<(Prompt, TextHandler<GetPromptResult>)>>,
    /// Stays true after the last prompt is removed, because the capability was already declared.
    pub is_declared: bool,
}

/// A return type of a prompt handler. A string becomes one user message.
pub trait IntoPrompt {
    /// Converts the value to a `prompts/get` result.
    fn into_prompt(self) -> GetPromptResult;
}

macro_rules! prompts {
    ($($type:ty => |$value:ident| $result:expr,)*) => {$(
        impl IntoPrompt for $type {
            fn into_prompt(self) -> GetPromptResult {
                let $value = self;
                $result
            }
        }
    )*};
}

prompts! {
    GetPromptResult => |result| result,
    Vec<PromptMessage> => |messages| GetPromptResult { messages, ..GetPromptResult::default() },
    PromptMessage => |message| vec![message].into_prompt(),
    String => |text| PromptMessage::user(text).into_prompt(),
    &str => |text| PromptMessage::user(text).into_prompt(),
}

impl Server {
    /// Adds a prompt, replacing any with the same name. `function` has the same form as a tool
    /// handler, and the fields of its argument struct are the prompt's arguments.
    ///
    /// ```
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Review {
    ///     /// The code to review.
    ///     code: String,
    /// }
    ///
    /// let server = mcp_server::Server::new("reviews", "1.0")
    ///     .prompt("review", "Reviews code.", async |Review { code }| Ok(format!("Review this:\n{code}")));
    /// ```
    pub fn prompt<F, Signature>(
        self,
        name: impl Into<String>,
        description: impl Into<String>,
        function: F,
    ) -> Self
    where
        F: ToolFunction<Signature, Arguments: DeserializeOwned + JsonSchema + 'static>,
        F::Output: IntoPrompt,
    {
        let (schema, handler) = text_arguments::build_handler(function, IntoPrompt::into_prompt);
        let prompt = Prompt {
            name: name.into(),
            description: Some(description.into()),
            arguments: Some(describe_arguments(&schema)).filter(|arguments| !arguments.is_empty()),
            ..Prompt::default()
        };
        let entry = Arc::new((prompt, handler));
        self.with_list_edit(Change::Prompts, move |settings| {
            settings.prompts.is_declared = true;
            settings.prompts.entries.insert(entry.0.name.clone(), entry.clone());
        })
    }

    /// Removes the prompt `name` from a running server. Returns whether it existed.
    pub fn remove_prompt(&self, name: &str) -> bool {
        let name = name.to_owned();
        self.edit_list(Change::Prompts, move |settings| {
            settings.prompts.entries.remove(&name).is_some()
        })
    }
}

/// Lists required arguments first, in field order, because some clients pass arguments by position.
fn describe_arguments(schema: &Json) -> Vec<PromptArgument> {
    let required: Vec<String> = schema.get("required").unwrap_or_default();
    let position = |name: &str| required.iter().position(|required| required == name);
    let properties = schema.get::<Object>("properties").unwrap_or_default();
    let describe = |(name, property): (String, Json)| PromptArgument {
        title: property.get("title"),
        description: property.get("description"),
        required: Some(position(&name).is_some()),
        name,
        ..PromptArgument::default()
    };
    let mut arguments: Vec<_> = properties.into_iter().map(describe).collect();
    arguments.sort_by_key(|argument| position(&argument.name).unwrap_or(usize::MAX));
    arguments
}

/// Handles `prompts/list` and `prompts/get`.
pub(crate) struct PromptService<'a> {
    pub request: &'a ParsedRequest,
    pub encoder: ResultEncoder<'a>,
    pub paginator: Paginator<'a>,
    pub rounds: RoundRunner<'a>,
    pub prompts: &'a Prompts,
    pub sources: &'a [Arc<dyn DynSource>],
}

impl PromptService<'_> {
    pub async fn list_prompts(&self) -> RpcResult {
        let mut source_entries = Vec::new();
        for source in self.sources {
            let page = self
                .paginator
                .build_page_request(self.prompts.entries.len() + source_entries.len())?;
            source_entries.extend(
                source
                    .prompts_from(&page, &self.request.cx)
                    .await
                    .map_err(|error| self.request.to_rpc_error(error))?,
            );
        }
        self.paginator
            .encode_list(self.prompts.entries.values().map(|entry| &entry.0).chain(&source_entries))
    }

    pub async fn get_prompt(&self) -> RpcResult {
        let name = self.request.name()?;
        // The protocol requires strings, but some clients send numbers.
        let as_text = |(name, value): (String, Json)| {
            Some((name, value.decode().unwrap_or_else(|_| Some(value.to_string()))?))
        };
        let raw_arguments = self.request.parse_field::<Object>("arguments")?.unwrap_or_default();
        let arguments = raw_arguments.into_iter().filter_map(as_text).collect();
        let mut result =
            match self.rounds.run_handler(|| self.render_prompt(name, &arguments)).await {
                Ok(result) => result,
                Err(exit) => return self.rounds.exit_to_response(exit),
            };
        for message in &mut result.messages {
            version_compat::convert_content(&mut message.content, self.request.version);
        }
        result.result_type = None;
        let suffix = ResultSuffix::from_meta(result.meta.take());
        self.encoder.encode_result(&result, suffix)
    }

    async fn render_prompt(
        &self,
        name: &str,
        arguments: &Object<String>,
    ) -> Result<GetPromptResult, ToolError> {
        if let Some(entry) = self.prompts.entries.get(name) {
            return entry.1(arguments, &self.request.cx).await;
        }
        for source in self.sources {
            if let Some(result) = source.prompt(name, arguments, &self.request.cx).await? {
                return Ok(result);
            }
        }
        Err(ToolError::protocol(unknown_item_error("prompt", name)))
    }
}
