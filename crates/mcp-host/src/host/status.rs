//! Server statuses, host events, and the items that a host lists.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use mcp_client::Client;
use mcp_core::types::ToolDefinition;

use crate::{HostError, ServerConfig};

/// A snapshot of one server's status.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerStatus {
    /// The server's config entry.
    pub config: Arc<ServerConfig>,
    /// The lifecycle state.
    pub state: ServerState,
    /// The error, in the states `Invalid`, `Unapproved` and `Failed`.
    pub error: Option<HostError>,
    /// The client, in the states `Ready` and `Restarting`.
    pub client: Option<Client>,
    /// The number of its tools that the host exposes.
    pub tools: usize,
    /// The duration of the last successful start, including `tools/list`.
    pub start_time: Option<Duration>,
    /// The number of its instances that are starting or running, for all owners.
    pub instance_count: usize,
}

impl ServerStatus {
    /// The server's name in the config.
    pub fn name(&self) -> &str {
        self.config.name()
    }
}

/// The lifecycle state of a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ServerState {
    /// The config disables the server.
    Disabled,
    /// The entry is invalid, or references an unset variable such as an API key.
    Invalid,
    /// The server was discovered, and requires
    /// [`Host::approve_server`](crate::Host::approve_server).
    Unapproved,
    /// The server is lazy or was stopped by its idle timeout, and starts on its next use.
    Idle,
    /// The host is connecting or listing tools.
    Starting,
    /// The server is connected and its tools are exposed.
    Ready,
    /// The server disconnected. Its tools remain exposed, and a call restarts it immediately.
    Restarting,
    /// The server failed to start. The host retries with exponential backoff.
    Failed,
    /// The host has shut down, or the server was removed from the config.
    Stopped,
}

impl fmt::Display for ServerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A change in a host; see [`Host::events`](crate::Host::events).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HostEvent {
    /// A server changed state.
    State {
        /// The server's name.
        server: String,
        /// The new state.
        state: ServerState,
    },
    /// The exposed tools, or the tools that require approval, changed.
    Tools,
    /// The prompts may have changed.
    Prompts,
    /// The resources or resource templates may have changed.
    Resources,
    /// The receiver lagged and events were dropped. Re-read all state.
    Lagged,
}

/// A tool, with the client to call it directly.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HostedTool {
    /// The server's name.
    pub server: String,
    /// The server's client.
    pub client: Client,
    /// The definition, with the unprefixed name.
    pub definition: Arc<ToolDefinition>,
}

/// A prompt, resource or resource template under its host-level name, with its server.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ServerItem<T> {
    /// The server's name.
    pub server: String,
    /// The prompt, resource or resource template.
    pub item: T,
}

/// A tool that is hidden because its definition is not approved.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct UnapprovedTool {
    /// The server's name.
    pub server: String,
    /// The server's current definition.
    pub definition: ToolDefinition,
    /// True if the tool was added after pinning, false if it was changed.
    pub is_new: bool,
}

/// Server instructions that are withheld because they changed after pinning.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct UnapprovedInstructions {
    /// The server's name.
    pub server: String,
    /// The server's current instructions.
    pub text: String,
}
