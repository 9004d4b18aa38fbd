//! The handler signatures of tools, prompts and resources.

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Context, ToolError};

/// An async function of `()`, `(Arguments)`, `(Context)` or `(Arguments, Context)` that returns
/// `Result<T, ToolError>`. `Signature` only disambiguates the implementations, and is inferred.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not have the signature of a handler",
    note = "write `async |arguments: YourStruct, cx: Context| Ok(..)`; either parameter can be omitted",
    note = "the struct needs `#[derive(Deserialize, JsonSchema)]`, and the error type is `ToolError`",
    note = "to use captured state: `clone_per_call(async move |..| ..)`, or `with_state(&state, Type::method)`"
)]
pub trait ToolFunction<Signature>: Send + Sync + 'static {
    /// The type that the arguments are decoded into.
    type Arguments;
    /// The return type on success.
    type Output: 'static;
    /// The future of a call.
    type Future: Future<Output = Result<Self::Output, ToolError>> + Send + 'static;

    /// Starts a call.
    fn call(&self, arguments: Self::Arguments, cx: &Context) -> Self::Future;
}

// The arguments of a function that takes none. A doc comment would become its schema's description.
#[derive(Debug, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct NoArguments {}

macro_rules! impl_tool_function {
    ($signature:ty, $($generic:ident)?: $arguments:ty, Fn($($parameter:ty),*), |$a:pat_param, $cx:pat_param| ($($value:expr),*)) => {
        impl<F, Fut, T: 'static $(, $generic: DeserializeOwned)?> ToolFunction<$signature> for F
        where
            F: Fn($($parameter),*) -> Fut + Send + Sync + 'static,
            Fut: Future<Output = Result<T, ToolError>> + Send + 'static,
        {
            type Arguments = $arguments;
            type Output = T;
            type Future = Fut;

            fn call(&self, $a: $arguments, $cx: &Context) -> Fut {
                self($($value),*)
            }
        }
    };
}

impl_tool_function!((), : NoArguments, Fn(), |_, _| ());
impl_tool_function!(Context, : NoArguments, Fn(Context), |_, cx| (cx.clone()));
impl_tool_function!((A,), A: A, Fn(A), |arguments, _| (arguments));
impl_tool_function!((A, Context), A: A, Fn(A, Context), |arguments, cx| (arguments, cx.clone()));
