//! Tools that the front end runs.

use mcp_core::__private::lock;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::tool::run_link::Suspension;
use crate::{Context, NeedsInput, Tool, ToolError};

impl Tool {
    /// Declares a tool that the front end runs, with the arguments `A`. A valid call pauses the run
    /// until its output is [set](crate::PausedRun::set_output).
    ///
    /// The tool is pre-approved, because an AI SDK front end receives a call before any approval.
    ///
    /// ```
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct ShowMap {
    ///     city: String,
    /// }
    ///
    /// let show_map = mcp_tools::Tool::in_browser::<ShowMap>("show_map", "Shows a city on the map.");
    /// ```
    #[doc(alias = "client_side", alias = "external")]
    pub fn in_browser<A: DeserializeOwned + JsonSchema + Send + 'static>(
        name: impl Into<String>,
        description: impl Into<String>,
    ) -> Self {
        let defer_output = |_: A, cx: Context| {
            std::future::ready(Err::<(), _>(match cx.run_link() {
                Some(link) => {
                    *lock(&link.suspension) = Some(Suspension::Output);
                    NeedsInput.into()
                }
                None => ToolError::not_run("Only a front end can run this tool."),
            }))
        };
        Self::new(name, description, defer_output).pre_approved()
    }
}
