//! Tools for language models: Rust functions and MCP servers in one set, and the tool-calling loop.
//!
//! | To | Use | Feature |
//! |---|---|---|
//! | Create a tool | [`Tool::new`], or `#[tool]` on a function | `macros` for the attribute |
//! | Use a server's tools | `client.tools()`, from `ClientTools` | `client` |
//! | Merge, filter and wrap tools | [`ToolSet`] | |
//! | Run a model with tools | `generate_text`, `stream_text` | `generate` |

#[doc(hidden)]
pub mod __private;
#[cfg(feature = "budget")]
mod budget;
mod media;
#[cfg(feature = "generate")]
pub mod model;
mod names;
mod policy;
#[cfg(feature = "generate")]
pub mod provider;
#[cfg(feature = "client")]
mod remote;
mod render;
#[cfg(feature = "generate")]
mod reply;
#[cfg(feature = "generate")]
mod run;
mod set;
#[cfg(feature = "budget")]
mod snapshot_cache;
mod tool;
mod typed;
#[cfg(feature = "generate")]
mod ui;
mod wrap;

///
/// The function is replaced by one that returns the [`Tool`], and its name can be passed wherever a
/// tool is accepted. Its doc comment is the description; an argument is described by its own doc
/// comment, or in an `# Arguments` list.
///
/// ```
/// use mcp_tools::{Context, ToolSet, tool};
///
/// /// Current weather in a city.
/// #[tool(read_only)]
/// async fn get_weather(
///     /// In any language.
///     city: &str,
///     days: Option<u8>,
///     cx: Context,
/// ) -> Result<String, std::io::Error> {
///     cx.progress(1, 1);
///     Ok(format!("Sunny in {city} for {} days", days.unwrap_or(1)))
/// }
///
/// struct Notes(std::sync::Mutex<Vec<String>>);
///
/// #[tool]
/// impl Notes {
///     /// Saves a note.
///     #[tool(destructive = false)]
///     fn add_note(&self, text: String) {
///         self.0.lock().unwrap().push(text);
///     }
/// }
///
/// let tools = ToolSet::from(get_weather).with(Notes(Default::default()));
/// assert_eq!(tools.snapshot().len(), 2);
/// ```
///
/// | Option | Meaning |
/// |---|---|
/// | `name = ".."`, `title = ".."`, `description = ".."` | Overrides the function's name and doc comment |
/// | `read_only`, `idempotent`, `destructive`, `open_world` | Hints; each also takes `= false` |
/// | `needs_approval` | [`Tool::needs_approval`] |
/// | `crate = path` | The path of this crate, if the dependency was renamed |
///
/// A function returns any type that [`IntoToolOutput`] lists, or a `Result` of it with any
/// `E: Display`. An annotated `impl` block converts into a [`ToolSet`], and gains
/// `tool_set(self: &Arc<Self>)` for state that the caller shares.
#[cfg(feature = "macros")]
pub use mcp_macros::tool;
#[cfg(feature = "client")]
pub use remote::ClientTools;
#[cfg(feature = "generate")]
pub use run::*;
pub use set::{Instructions, Snapshot, ToolSet, matches_pattern};
pub use tool::*;
pub use typed::{NoSuchTool, Override, TypedTool};
#[cfg(feature = "generate")]
pub use ui::{UI_STREAM_HEADERS, UiChat, UiStream};

#[cfg(feature = "budget")]
pub use crate::budget::{KeywordRanker, ResultStore, ToolRanker, ToolSearch};
