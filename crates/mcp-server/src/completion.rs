//! Argument completion for prompts and resource templates.

use std::sync::Arc;

use futures_util::FutureExt;
use mcp_core::types::{CompleteParams, CompleteResult, Completion, Reference};
use mcp_tools::{Context, ToolError, ToolFunction};

use crate::Server;
use crate::encoder::{ResultEncoder, ResultSuffix};
use crate::prompts::Prompts;
use crate::request::{ParsedRequest, RpcResult, unknown_item_error};
use crate::resources::Resources;
use crate::server::HandlerFuture;
use crate::source::DynSource;

/// The protocol's limit on the number of values in a completion result.
const MAX_VALUES: usize = 100;

type CompletionFn = dyn Fn(CompleteParams, &Context) -> HandlerFuture<Vec<String>> + Send + Sync;

pub(crate) type Completers = Vec<(Reference, String, Arc<CompletionFn>)>;

impl Server {
    /// Adds a completion handler for `argument` of a prompt or resource template. `complete`
    /// returns the values in order of relevance.
    ///
    /// ```
    /// use mcp_core::types::{CompleteParams, Reference};
    ///
    /// let server = mcp_server::Server::new("reviews", "1.0").completion(
    ///     Reference::prompt("review"),
    ///     "language",
    ///     async |params: CompleteParams| {
    ///         let known = ["python", "rust"].map(String::from).into_iter();
    ///         Ok(known.filter(|name| name.starts_with(&params.argument.value)).collect())
    ///     },
    /// );
    /// ```
    pub fn completion<F, Signature>(
        self,
        reference: Reference,
        argument: impl Into<String>,
        complete: F,
    ) -> Self
    where
        F: ToolFunction<Signature, Arguments = CompleteParams, Output = Vec<String>>,
    {
        let complete: Arc<CompletionFn> =
            Arc::new(move |params, cx| complete.call(params, cx).boxed());
        let completer = (reference, argument.into(), complete);
        self.with_setting(move |settings| settings.completers.push(completer.clone()))
    }
}

/// Handles `completion/complete`.
pub(crate) struct CompletionService<'a> {
    pub request: &'a ParsedRequest,
    pub encoder: ResultEncoder<'a>,
    pub completers: &'a Completers,
    pub prompts: &'a Prompts,
    pub resources: &'a Resources,
    pub sources: &'a [Arc<dyn DynSource>],
}

impl CompletionService<'_> {
    pub async fn complete_argument(&self) -> RpcResult {
        let mut completion = self
            .find_completions(self.request.params.decode()?)
            .await
            .map_err(|error| self.request.to_rpc_error(error))?;
        if completion.values.len() > MAX_VALUES {
            completion.total.get_or_insert(completion.values.len() as u64);
            completion.has_more = Some(true);
            completion.values.truncate(MAX_VALUES);
        }
        self.encoder.encode_result(
            &CompleteResult { completion, ..CompleteResult::default() },
            ResultSuffix::default(),
        )
    }

    async fn find_completions(&self, params: CompleteParams) -> Result<Completion, ToolError> {
        let (kind, name) = get_kind_and_name(&params.reference);
        let completer = self.completers.iter().rfind(|(reference, argument, _)| {
            get_kind_and_name(reference) == (kind, name) && *argument == params.argument.name
        });
        if let Some((.., complete)) = completer {
            return Ok(Completion {
                values: complete(params, &self.request.cx).await?,
                ..Default::default()
            });
        }
        for source in self.sources {
            if let Some(completion) = source.complete(&params, &self.request.cx).await? {
                return Ok(completion);
            }
        }
        let is_known = match kind {
            "prompt" => self.prompts.entries.contains_key(name),
            _ => {
                self.resources.entries.contains_key(name)
                    || self.resources.templates.iter().any(|t| t.0.uri_template == name)
            }
        };
        // A source can have the prompt but no completions for it.
        if is_known || !self.sources.is_empty() {
            return Ok(Completion::default());
        }
        Err(ToolError::protocol(unknown_item_error(kind, name)))
    }
}

fn get_kind_and_name(reference: &Reference) -> (&'static str, &str) {
    match &*reference.kind {
        "ref/prompt" => ("prompt", reference.name.as_deref().unwrap_or_default()),
        _ => ("resource", reference.uri.as_deref().unwrap_or_default()),
    }
}
