use std::fmt;
use std::sync::Arc;

use mcp_client::ClientError;

use crate::ConfigError;

/// An error from a host or one of its servers. The message names the server and suggests a fix.
#[derive(Clone, Debug)]
pub struct HostError {
    kind: HostErrorKind,
    cause: Cause,
}

#[derive(Clone, Debug)]
enum Cause {
    Message(Arc<str>),
    Config(Arc<ConfigError>),
    Client(Arc<ClientError>),
}

/// The kinds of [`HostError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HostErrorKind {
    /// The config or the server's entry is invalid; see [`HostError::config_error`].
    Config,
    /// The server failed to connect or to respond; see [`HostError::client_error`].
    Server,
    /// The server was not ready within its start timeout.
    Timeout,
    /// The server or tool requires the user's approval.
    Unapproved,
    /// No server, tool, prompt or resource has that name.
    NotFound,
    /// The server is disabled, or the host has shut down.
    Stopped,
    /// The approvals file cannot be read or written.
    Store,
    /// The server already has `max_instances` instances.
    Limit,
    /// The tool's definition differs from the one that was listed before its server started.
    Changed,
    /// The gateway was started by a gateway that serves the same config file.
    Loop,
}

impl HostError {
    pub(crate) fn new(kind: HostErrorKind, message: impl Into<String>) -> Self {
        Self { kind, cause: Cause::Message(message.into().into()) }
    }

    pub(crate) fn for_server(
        server: &str,
        kind: HostErrorKind,
        message: impl fmt::Display,
    ) -> Self {
        Self::new(kind, format!("`{}`: {message}", server.escape_debug()))
    }

    pub(crate) fn not_found(item_type: &str, name: &str) -> Self {
        Self::new(
            HostErrorKind::NotFound,
            format!(
                "there is no {item_type} `{}`",
                mcp_core::__private::sanitize_for_display(name.as_bytes())
            ),
        )
    }

    pub(crate) fn unapproved_tool(server: &str, name: &str) -> Self {
        let name = name.escape_debug();
        let message = format_args!(
            "the tool `{name}` was changed or added after pinning and requires approval"
        );
        Self::for_server(server, HostErrorKind::Unapproved, message)
    }

    /// The category of this error.
    pub fn kind(&self) -> HostErrorKind {
        self.kind
    }

    /// The config error, if that is the cause.
    pub fn config_error(&self) -> Option<&ConfigError> {
        match &self.cause {
            Cause::Config(error) => Some(error),
            _ => None,
        }
    }

    /// The client's error, if that is the cause.
    pub fn client_error(&self) -> Option<&ClientError> {
        match &self.cause {
            Cause::Client(error) => Some(error),
            _ => None,
        }
    }
}

impl From<ConfigError> for HostError {
    fn from(error: ConfigError) -> Self {
        Self { kind: HostErrorKind::Config, cause: Cause::Config(Arc::new(error)) }
    }
}

impl From<ClientError> for HostError {
    fn from(error: ClientError) -> Self {
        Self { kind: HostErrorKind::Server, cause: Cause::Client(Arc::new(error)) }
    }
}

impl fmt::Display for HostError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cause {
            Cause::Message(message) => message.fmt(f),
            Cause::Config(error) => error.fmt(f),
            Cause::Client(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for HostError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.client_error()?.source()
    }
}
