//! The [`Tool`] type, which both a local model and an MCP client can call.

mod arguments;
mod context;
mod error;
mod finite;
mod function;
mod input;
pub(crate) mod into_result;
mod output;
pub(crate) mod run_link;
mod schema;
pub(crate) mod serving;
mod settings;
mod stateful;
mod validator;

use std::fmt;
use std::sync::Arc;

use futures_util::future::{self, FutureExt};
use http::Extensions;
use mcp_core::types::ToolDefinition;
use mcp_core::{BoxFuture, Json};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

#[cfg(feature = "budget")]
pub(crate) use arguments::decode_unvalidated as decode_arguments;
pub use context::{Context, ContextBuilder};
pub use error::{CallFailed, ToolError, ToolErrorKind};
pub use function::ToolFunction;
pub use input::NeedsInput;
pub use output::{IntoToolOutput, ToolOutput};
pub use run_link::DataPart;
pub use schema::schema_for;
pub use stateful::{ClonePerCall, WithState, clone_per_call, with_state};
use validator::SchemaValidator;

type CallFuture = BoxFuture<'static, Result<ToolOutput, ToolError>>;

/// A definition, and the function that runs when the tool is called. Cloning is cheap.
///
/// ```
/// use mcp_tools::{Context, Tool};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Greet {
///     /// Who to greet.
///     name: String,
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let greet = Tool::new("greet", "Says hello.", async |Greet { name }| Ok(format!("Hello, {name}!")));
///
/// let output = greet.call(r#"{"name":"Ada"}"#.parse().unwrap(), Context::default()).await;
/// assert_eq!(output.unwrap().into_result().unwrap().text(), "Hello, Ada!");
/// # }
/// ```
#[derive(Clone)]
pub struct Tool {
    pub(crate) definition: Arc<ToolDefinition>,
    handler: Arc<dyn Fn(Json, Context) -> CallFuture + Send + Sync>,
    extensions: Arc<Extensions>,
}

impl Tool {
    /// Creates a tool whose schemas are derived from the types of `function`.
    ///
    /// The function takes its arguments as one struct, a [`Context`], both or neither. It returns
    /// `Result<T, ToolError>`, so `?` works on any error; [`IntoToolOutput`] lists what `T` can be.
    /// Arguments that do not match the schema fail the call before the function runs.
    pub fn new<F, Signature, Kind>(
        name: impl Into<String>,
        description: impl Into<String>,
        function: F,
    ) -> Self
    where
        F: ToolFunction<Signature, Arguments: DeserializeOwned + JsonSchema>,
        F::Output: IntoToolOutput<Kind>,
    {
        let exact_schema = schema::exact_schema::<F::Arguments>();
        let validator = SchemaValidator::for_derived_schema(exact_schema.as_value());
        let definition = ToolDefinition {
            description: Some(description.into()).filter(|text| !text.is_empty()),
            input_schema: schema::object_schema(exact_schema),
            ..ToolDefinition::new(name)
        };
        Self::from_typed_function(definition, validator, function)
    }

    /// Like [`new`](Self::new), for an explicit definition. Arguments are validated against its
    /// input schema, and can be taken as [`Json`]. A result that violates its output schema fails
    /// the call.
    pub fn with_definition<F, Signature, Kind>(definition: ToolDefinition, function: F) -> Self
    where
        F: ToolFunction<Signature, Arguments: DeserializeOwned>,
        F::Output: IntoToolOutput<Kind>,
    {
        let validator =
            SchemaValidator::compile(&definition.input_schema.decode().unwrap_or_default());
        Self::from_typed_function(definition, validator, function)
    }

    /// Creates a tool without validation or conversion, such as one that another server runs.
    pub fn raw<F, Fut>(definition: impl Into<Arc<ToolDefinition>>, function: F) -> Self
    where
        F: Fn(Json, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<ToolOutput, ToolError>> + Send + 'static,
    {
        Self::from_handler(definition.into(), move |arguments, cx| function(arguments, cx).boxed())
    }

    fn from_typed_function<F, Signature, Kind>(
        mut definition: ToolDefinition,
        validator: SchemaValidator,
        function: F,
    ) -> Self
    where
        F: ToolFunction<Signature, Arguments: DeserializeOwned>,
        F::Output: IntoToolOutput<Kind>,
    {
        let validates_output = definition.output_schema.is_some() || F::Output::has_constraint();
        definition.output_schema = definition.output_schema.or_else(F::Output::output_schema);
        let has_schema = definition.output_schema.is_some();
        let schema_to_validate = definition.output_schema.as_ref().filter(|_| validates_output);
        let output_validator = schema_to_validate
            .map(|json| Arc::new(SchemaValidator::compile(&json.decode().unwrap_or_default())));
        let tool = Self::from_handler(definition.into(), move |arguments, cx| {
            match arguments::decode(&arguments, &validator) {
                Ok(arguments) => {
                    let call_future = function.call(arguments, &cx);
                    let finish = move |result: Result<F::Output, ToolError>| {
                        result
                            .map_err(|error| cx.detect_needs_input(error))?
                            .into_output(has_schema)
                    };
                    call_future.map(finish).boxed()
                }
                Err(error) => future::err(error).boxed(),
            }
        });
        match output_validator {
            Some(validator) => tool.with_output_validation(validator),
            None => tool,
        }
    }

    fn from_handler(
        definition: Arc<ToolDefinition>,
        handler: impl Fn(Json, Context) -> CallFuture + Send + Sync + 'static,
    ) -> Self {
        Self { definition, handler: Arc::new(handler), extensions: Arc::default() }
    }

    /// Runs the tool. Dropping the future cancels the call.
    pub fn call(
        &self,
        arguments: Json,
        cx: Context,
    ) -> BoxFuture<'static, Result<ToolOutput, ToolError>> {
        (self.handler)(arguments, cx)
    }

    /// The tool's name.
    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// The definition that is sent to a model or a client.
    pub fn definition(&self) -> &ToolDefinition {
        &self.definition
    }

    /// Modifies the definition. The function's argument and return types do not change, so a schema
    /// that is set here is not enforced.
    pub fn edit(mut self, edit: impl FnOnce(&mut ToolDefinition)) -> Self {
        edit(Arc::make_mut(&mut self.definition));
        self
    }

    /// Wraps each call in the middleware `wrapper`, which receives this tool and decides whether to
    /// call it.
    ///
    /// ```
    /// # let tool = mcp_tools::Tool::new("now", "The time.", async || Ok("noon"));
    /// let logged = tool.wrap(async |tool: mcp_tools::Tool, arguments, cx| {
    ///     println!("calling {}", tool.name());
    ///     tool.call(arguments, cx).await
    /// });
    /// ```
    pub fn wrap<F, Fut>(self, wrapper: F) -> Self
    where
        F: Fn(Tool, Json, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<ToolOutput, ToolError>> + Send + 'static,
    {
        let inner = self.clone();
        let handler = move |arguments, cx| wrapper(inner.clone(), arguments, cx).boxed();
        Self { handler: Arc::new(handler), ..self }
    }

    /// Whether one is an unmodified clone of the other.
    pub(crate) fn ptr_eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.definition, &other.definition)
            && Arc::ptr_eq(&self.handler, &other.handler)
            && Arc::ptr_eq(&self.extensions, &other.extensions)
    }

    /// Attaches a value, replacing any other of its type. It is never sent to a model or a client.
    pub fn with_extension<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        Arc::make_mut(&mut self.extensions).insert(value);
        self
    }

    /// The attached value of type `T`.
    pub fn extension<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.extensions.get()
    }
}

/// Converts a function that `#[tool]` generated into its tool.
impl<F: FnOnce() -> Tool> From<F> for Tool {
    fn from(constructor: F) -> Self {
        constructor()
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tool").field("name", &self.name()).finish_non_exhaustive()
    }
}
