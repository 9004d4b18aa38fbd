//! Handlers of tools, prompts and resources that share state.

use std::fmt;
use std::sync::Arc;

use futures_util::FutureExt;
use mcp_core::BoxFuture;
use serde::de::DeserializeOwned;

use super::function::NoArguments;
use super::{Context, ToolError, ToolFunction};

/// Makes a handler of an async method that takes `&self`, and then what any handler takes.
///
/// ```
/// use std::sync::{Arc, Mutex};
///
/// use mcp_tools::{Tool, ToolError, with_state};
///
/// #[derive(Default)]
/// struct Notes(Mutex<Vec<String>>);
///
/// impl Notes {
///     async fn count_notes(&self) -> Result<usize, ToolError> {
///         Ok(self.0.lock().unwrap().len())
///     }
/// }
///
/// let notes = Arc::new(Notes::default());
/// let tool = Tool::new("count", "Counts the notes.", with_state(&notes, Notes::count_notes));
/// ```
pub fn with_state<S, F, Parameters, T>(state: &Arc<S>, method: F) -> WithState<Parameters, T>
where
    S: Send + Sync + 'static,
    F: for<'a> StateMethod<'a, S, Parameters, T>,
    Parameters: Send + 'static,
{
    let shared = Arc::new((state.clone(), method));
    WithState(Box::new(move |parameters| {
        let shared = shared.clone();
        Box::pin(async move { shared.1.call_method(&shared.0, parameters).await })
    }))
}

/// Makes a handler of an `async move` closure that uses what it captures. Each call runs a clone of
/// the closure.
///
/// ```
/// use std::sync::Arc;
///
/// use mcp_tools::{Tool, clone_per_call};
///
/// let motto = Arc::new(String::from("Less is more."));
/// let tool = Tool::new("motto", "The motto.", clone_per_call(async move || Ok(motto.to_string())));
/// ```
pub fn clone_per_call<F: Clone>(closure: F) -> ClonePerCall<F> {
    ClonePerCall(closure)
}

/// The return type of [`with_state`].
pub struct WithState<Parameters, T>(Box<dyn Fn(Parameters) -> CallFuture<T> + Send + Sync>);

type CallFuture<T> = BoxFuture<'static, Result<T, ToolError>>;

/// The return type of [`clone_per_call`].
pub struct ClonePerCall<F>(F);

/// A function whose future borrows its state for `'a`.
pub trait StateMethod<'a, S, Parameters, T>: Send + Sync + 'static {
    fn call_method(
        &self,
        state: &'a S,
        parameters: Parameters,
    ) -> BoxFuture<'a, Result<T, ToolError>>;
}

macro_rules! impl_state_method {
    ($($name:ident: $parameter:ident),*) => {
        impl<'a, S: 'a, F, Fut, T, $($parameter),*> StateMethod<'a, S, ($($parameter,)*), T> for F
        where
            F: Fn(&'a S, $($parameter),*) -> Fut + Send + Sync + 'static,
            Fut: Future<Output = Result<T, ToolError>> + Send + 'a,
        {
            fn call_method(&self, state: &'a S, ($($name,)*): ($($parameter,)*)) -> BoxFuture<'a, Result<T, ToolError>> {
                self(state, $($name),*).boxed()
            }
        }
    };
}

impl_state_method!();
impl_state_method!(first: First);
impl_state_method!(first: First, second: Second);

macro_rules! impl_tool_functions {
    ($signature:ty, $($generic:ident)?: $arguments:ty, Fn($($parameter:ty),*), |$a:pat_param, $cx:pat_param| ($($value:expr),*)) => {
        impl<T: 'static $(, $generic: DeserializeOwned + 'static)?> ToolFunction<$signature> for WithState<($($parameter,)*), T> {
            type Arguments = $arguments;
            type Output = T;
            type Future = CallFuture<T>;

            fn call(&self, $a: $arguments, $cx: &Context) -> CallFuture<T> {
                self.0(($($value,)*))
            }
        }

        impl<F, Fut, T: 'static $(, $generic: DeserializeOwned)?> ToolFunction<$signature> for ClonePerCall<F>
        where
            F: FnOnce($($parameter),*) -> Fut + Clone + Send + Sync + 'static,
            Fut: Future<Output = Result<T, ToolError>> + Send + 'static,
        {
            type Arguments = $arguments;
            type Output = T;
            type Future = Fut;

            fn call(&self, $a: $arguments, $cx: &Context) -> Fut {
                self.0.clone()($($value),*)
            }
        }
    };
}

impl_tool_functions!((), : NoArguments, Fn(), |_, _| ());
impl_tool_functions!(Context, : NoArguments, Fn(Context), |_, cx| (cx.clone()));
impl_tool_functions!((A,), A: A, Fn(A), |arguments, _| (arguments));
impl_tool_functions!((A, Context), A: A, Fn(A, Context), |arguments, cx| (arguments, cx.clone()));

impl<Parameters, T> fmt::Debug for WithState<Parameters, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WithState").finish_non_exhaustive()
    }
}

impl<F> fmt::Debug for ClonePerCall<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClonePerCall").finish_non_exhaustive()
    }
}
