//! Dynamic sources of tools, resources and prompts, queried on each request.

use mcp_core::types::{
    CompleteParams, Completion, GetPromptResult, Prompt, ReadResourceResult, Resource,
    ResourceTemplate,
};
use mcp_core::{BoxFuture, Object};
use mcp_tools::{Context, Tool, ToolError, ToolSet};

use crate::PageRequest;

/// Declares the `Source` trait and its dyn-compatible counterpart, `DynSource`.
/// `= method` makes `method` the default implementation, instead of an empty value.
macro_rules! source {
    (@default $this:ident, $cx:ident) => { async { Ok(Default::default()) } };
    (@default $this:ident, $cx:ident, $fallback:ident) => { Source::$fallback($this, $cx) };
    ($(#[$doc:meta])* pub trait Source {
        $($(#[$method_doc:meta])* async fn $method:ident($($name:ident: &$type:ty),*) -> $output:ty $(= $fallback:ident)?;)*
    }) => {
        $(#[$doc])*
        #[allow(unused_variables)]
        pub trait Source: Send + Sync + 'static {$(
            $(#[$method_doc])*
            fn $method(&self, $($name: &$type,)* cx: &Context)
            -> impl Future<Output = Result<$output, ToolError>> + Send {
                source!(@default self, cx $(, $fallback)?)
            }
        )*}

        #[allow(dead_code, reason = "some methods are called only by the defaults of `Source`")]
        pub(crate) trait DynSource: Send + Sync {$(
            fn $method<'a>(&'a self, $($name: &'a $type,)* cx: &'a Context)
            -> BoxFuture<'a, Result<$output, ToolError>>;
        )*}

        impl<P: Source> DynSource for P {$(
            fn $method<'a>(&'a self, $($name: &'a $type,)* cx: &'a Context)
            -> BoxFuture<'a, Result<$output, ToolError>> {
                Box::pin(Source::$method(self, $($name,)* cx))
            }
        )*}
    };
}

source! {
    /// Provides tools, resources and prompts that are stored externally or differ by caller.
    ///
    /// Every method returns an empty value by default. The server handles pagination. When a list
    /// changes, notify clients through [`Server::publisher`](crate::Server::publisher).
    ///
    /// ```
    /// use mcp_core::types::Resource;
    /// use mcp_server::{Source, Server};
    /// use mcp_tools::{Context, ToolError};
    ///
    /// struct Inboxes;
    ///
    /// impl Source for Inboxes {
    ///     async fn resources(&self, cx: &Context) -> Result<Vec<Resource>, ToolError> {
    ///         let user = cx.identity().ok_or("Authentication required")?;
    ///         Ok(vec![Resource::new(format!("inbox://{}", user.subject), "inbox")])
    ///     }
    /// }
    ///
    /// let server = Server::new("mail", "1.0").source(Inboxes);
    /// ```
    pub trait Source {
        /// Returns the tools that the caller can list and call. It also runs for each `tools/call`,
        /// so return a clone of a stored set.
        async fn tools() -> ToolSet;
        /// Returns the tool `name` for a call, when no list has it. Filters and scopes apply to it.
        async fn tool(name: &str) -> Option<Tool>;
        /// Returns the resources that the caller can list.
        async fn resources() -> Vec<Resource>;
        /// Returns the part of [`resources`](Self::resources) that `page` needs. The default returns all.
        async fn resources_from(page: &PageRequest) -> Vec<Resource> = resources;
        /// Returns the resource templates that the caller can list.
        async fn templates() -> Vec<ResourceTemplate>;
        /// Returns the part of [`templates`](Self::templates) that `page` needs. The default returns all.
        async fn templates_from(page: &PageRequest) -> Vec<ResourceTemplate> = templates;
        /// Returns the contents of `uri`, or `None` if this source does not provide it.
        async fn read(uri: &str) -> Option<ReadResourceResult>;
        /// Called when the caller subscribes to `uri`. An error rejects the subscription.
        async fn watch(uri: &str) -> ();
        /// Returns the prompts that the caller can list.
        async fn prompts() -> Vec<Prompt>;
        /// Returns the part of [`prompts`](Self::prompts) that `page` needs. The default returns all.
        async fn prompts_from(page: &PageRequest) -> Vec<Prompt> = prompts;
        /// Returns the messages of the prompt `name`, or `None` if this source does not provide it.
        async fn prompt(name: &str, arguments: &Object<String>) -> Option<GetPromptResult>;
        /// Returns completions for an argument, or `None` if this source does not provide its
        /// prompt or template.
        async fn complete(params: &CompleteParams) -> Option<Completion>;
    }
}
