//! A command's connections: a single client, or a host of several servers.

use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail};
use mcp_client::{Client, ClientError, Outcome};
use mcp_core::TransportError;
use mcp_core::TransportErrorKind::{Malformed, Status, TooLarge};
use mcp_core::types::ToolDefinition;
use mcp_host::{Host, ServerState};
use mcp_tools::{ClientTools, ToolSet};

use crate::prompt;
use crate::target::Target;

/// Opens a target's servers and tracks them, so that they are closed on every exit path.
#[derive(Default)]
pub struct Connections(OnceLock<Servers>);

#[derive(Clone)]
pub enum Servers {
    /// A single server, which needs no supervision and no name prefix.
    Single(Client),
    Multiple(Host),
}

/// A tool to call. If the server does not list it, `definition` contains only the name.
pub struct ResolvedTool {
    pub client: Client,
    pub definition: Arc<ToolDefinition>,
    /// The server's listed tool names, if this tool is not among them. The call may still succeed.
    pub listed_names: Option<Vec<String>>,
}

impl Connections {
    /// Connects to a single server immediately. The servers of a config start lazily.
    pub async fn open(&self, target: &Target) -> Result<Servers> {
        let servers = match target.create_connector(true)? {
            Some(server) => Servers::Single(
                target
                    .configure_client(
                        Client::builder().input(prompt::create_input_handler(&server.label())),
                    )
                    .connect(server)
                    .await?,
            ),
            None => Servers::Multiple(
                target
                    .create_host_builder()?
                    .input_for(prompt::create_input_handler)
                    .lazy(true)
                    .start(target.load_config()?),
            ),
        };
        Ok(self.0.get_or_init(|| servers).clone())
    }

    /// Like [`open`](Self::open), but waits until every server is ready or has failed.
    pub async fn open_all(&self, target: &Target) -> Result<Servers> {
        if target.create_connector(false)?.is_some() {
            return self.open(target).await;
        }
        let host = self.register_host(
            target
                .create_host_builder()?
                .input_for(prompt::create_input_handler)
                .start(target.load_config()?),
        );
        host.ready().await?;
        let states: Vec<_> = host.statuses().iter().map(|status| status.state).collect();
        if !states.contains(&ServerState::Ready)
            && states.iter().any(|state| *state != ServerState::Disabled)
        {
            bail!(
                "no server could be started; `mcpctl doctor {}` says why",
                target.format_arguments()
            );
        }
        Ok(Servers::Multiple(host))
    }

    /// Registers `host` to be shut down by [`close`](Self::close).
    pub fn register_host(&self, host: Host) -> Host {
        self.0.get_or_init(|| Servers::Multiple(host.clone()));
        host
    }

    pub async fn close(&self) {
        match self.0.get() {
            Some(Servers::Single(client)) => drop(client.close().await),
            Some(Servers::Multiple(host)) => host.shutdown().await,
            None => {}
        }
    }
}

impl Servers {
    pub async fn load_tools(&self) -> Result<ToolSet> {
        match self {
            Self::Single(client) => Ok(client.tools().await?),
            Self::Multiple(host) => Ok(host.tools()),
        }
    }

    pub async fn find_tool(&self, name: &str) -> Result<ResolvedTool> {
        let client = match self {
            Self::Single(client) => client.clone(),
            Self::Multiple(host) => {
                let tool = host.find_tool(name).await?;
                return Ok(ResolvedTool {
                    client: tool.client,
                    definition: tool.definition,
                    listed_names: None,
                });
            }
        };
        let (definition, listed_names) = match client.list_tools().await {
            Ok(mut tools) => match tools.iter().position(|tool| tool.name == name) {
                Some(index) => (Some(tools.swap_remove(index)), None),
                None => (None, Some(tools.into_iter().map(|tool| tool.name).collect())),
            },
            // The call may succeed even though `tools/list` failed or timed out.
            Err(error)
                if is_response_error(&error)
                    || error.kind() == mcp_client::ClientErrorKind::Timeout =>
            {
                (None, None)
            }
            Err(error) => return Err(error.into()),
        };
        Ok(ResolvedTool {
            client,
            definition: Arc::new(definition.unwrap_or_else(|| ToolDefinition::new(name))),
            listed_names,
        })
    }
}

/// Whether `error` was caused by a response from the server, as opposed to a connection failure.
fn is_response_error(error: &ClientError) -> bool {
    let is_invalid_response =
        |error: &TransportError| matches!(error.kind(), Status | Malformed | TooLarge);
    error.outcome() == Outcome::Answered
        || error.transport_error().is_some_and(is_invalid_response)
        || error.rpc_error().is_some()
}
