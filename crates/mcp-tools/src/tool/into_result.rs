//! Lets `#[tool]` accept both a plain value and any `Result<T, E: Display>`.
//!
//! A trait cannot distinguish the two, since `Result<String, String>` is itself serializable. At
//! the macro's call site the type is known, and an inherent method takes precedence over a trait
//! method.

use std::any::Any;
use std::fmt::Display;

use super::ToolError;

/// The return value of a tool's function.
#[derive(Debug)]
pub struct ReturnValue<T>(pub T);

// The bound is on the method. On the `impl`, an error without `Display` would fall back to `InfallibleResult`,
// and be sent as a success.
impl<T, E> ReturnValue<Result<T, E>> {
    /// Preserves a [`ToolError`]; any other error becomes a tool failure. Its message is sent to
    /// the model, so it must implement `Display`:
    ///
    /// ```compile_fail,E0277
    /// type Checked<T> = Result<T, ()>;
    ///
    /// #[mcp_tools::tool]
    /// fn always_fail() -> Checked<u8> {
    ///     Err(())
    /// }
    /// ```
    pub fn into_result(self) -> Result<T, ToolError>
    where
        E: Display + 'static,
    {
        self.0.map_err(|error| match (&error as &dyn Any).downcast_ref::<ToolError>() {
            Some(error) => error.clone(),
            // The alternate form makes `anyhow` print the causes too.
            None => ToolError::failed(format!("{error:#}")).mark_internal(),
        })
    }
}

/// The fallback for a function that cannot fail.
pub trait InfallibleResult<T> {
    /// Wraps the value in `Ok`.
    fn into_result(self) -> Result<T, ToolError>;
}

impl<T> InfallibleResult<T> for ReturnValue<T> {
    fn into_result(self) -> Result<T, ToolError> {
        Ok(self.0)
    }
}
