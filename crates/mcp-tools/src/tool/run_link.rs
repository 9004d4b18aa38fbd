//! The connection between a tool's [`Context`] and the run that called it.

#![cfg_attr(not(all(feature = "generate", feature = "client")), allow(dead_code))]

use std::sync::Mutex;

use mcp_core::Json;
use mcp_core::types::ElicitRequest;
use serde::{Deserialize, Serialize};

use super::Context;
use super::serving::RoundState;

/// The application's own data in a streamed run. A front end receives it as `data-NAME`.
///
/// ```
/// use mcp_tools::{Context, DataPart, Tool};
///
/// let export = Tool::new("export", "Exports the report.", async |cx: Context| {
///     cx.send_data(DataPart::new("status", "Rendering").transient());
///     cx.send_data(DataPart::new("download", "/reports/7.pdf").with_id("report"));
///     Ok("Exported.")
/// });
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DataPart {
    /// The part's type, without the `data-` prefix.
    pub name: String,
    /// A part replaces an earlier one of its message with the same name and id.
    pub id: Option<String>,
    /// The payload.
    pub data: Json,
    /// Whether the part is delivered, but is not added to the message.
    pub is_transient: bool,
}

impl DataPart {
    /// Creates a part that is added to the message.
    pub fn new(name: impl Into<String>, data: impl Into<Json>) -> Self {
        Self { name: name.into(), id: None, data: data.into(), is_transient: false }
    }

    /// Sets the [id](Self::id).
    pub fn with_id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Makes the part [transient](Self::is_transient).
    pub fn transient(self) -> Self {
        Self { is_transient: true, ..self }
    }
}

#[derive(Default)]
pub(crate) struct RunLink {
    pub on_data: Option<Box<dyn Fn(DataPart) + Send + Sync>>,
    /// Whether an elicitation pauses the run, instead of going to `input`.
    #[cfg(feature = "client")]
    pub pauses_for_input: bool,
    #[cfg(feature = "client")]
    pub input: Mutex<Option<mcp_client::InputHandler>>,
    pub suspension: Mutex<Option<Suspension>>,
}

/// The reason why a call returned without its result.
pub(crate) enum Suspension {
    Input(Box<InputRound>),
    /// The front end runs the tool.
    Output,
}

/// The state from which a call continues with its next round.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct InputRound {
    pub pending: Vec<PendingElicitation>,
    pub responses: mcp_core::Object,
    pub memory: RoundState,
}

/// An elicitation that is awaiting the user's response.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingElicitation {
    /// A random id, which no later elicitation has.
    pub id: String,
    /// The key of the input request within its call.
    pub key: String,
    /// The request.
    pub request: ElicitRequest,
}

impl Context {
    /// Sends `part` to the consumer of the streamed run that called this tool. It does nothing for
    /// any other caller. The model does not receive it.
    pub fn send_data(&self, part: DataPart) {
        if let Some(on_data) = self.run_link().and_then(|link| link.on_data.as_ref()) {
            on_data(part);
        }
    }

    pub(crate) fn run_link(&self) -> Option<&RunLink> {
        self.0.run_link.as_deref()
    }

    #[cfg(feature = "client")]
    pub(crate) fn input_handler(&self) -> Option<mcp_client::InputHandler> {
        mcp_core::__private::lock(&self.run_link()?.input).clone()
    }
}
