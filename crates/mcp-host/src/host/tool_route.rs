//! Resolves a listed tool to its owner's instance at the time of each call.

use std::sync::{Arc, Weak};

use mcp_tools::{Tool, ToolError, ToolErrorKind};

use super::exposed_tools::ExposedTool;
use super::instance::Lease;
use super::owner::Owner;
use super::registry::{InstanceEntry, Shared};
use crate::approvals::fingerprint;
use crate::{HostError, HostErrorKind};

pub(crate) struct ToolRoute {
    host: Weak<Shared>,
    owner: Owner,
    /// The tool as it was listed.
    pub tool: Arc<ExposedTool>,
}

impl ToolRoute {
    pub(super) fn new(host: &Arc<Shared>, owner: &Owner, tool: &Arc<ExposedTool>) -> Self {
        let owner = Owner { capabilities: None, ..owner.clone() };
        Self { host: Arc::downgrade(host), owner, tool: tool.clone() }
    }

    /// Starts the owner's instance if necessary, and returns it with its current version of the
    /// tool.
    pub async fn acquire(&self) -> Result<(Lease, Arc<ExposedTool>), HostError> {
        let server = self.tool.config.name();
        let host = self.host.upgrade().ok_or_else(|| {
            HostError::for_server(server, HostErrorKind::Stopped, "the host has shut down")
        })?;
        // A route is cached for longer than a token is valid.
        let owner = host.with_latest_identity(&self.owner);
        host.acquire(server, &owner, |entry| self.find_current_tool(entry)).await
    }

    fn find_current_tool(&self, entry: &InstanceEntry) -> Result<Arc<ExposedTool>, HostError> {
        let (server, listed) = (self.tool.config.name(), &self.tool.definition);
        let changed_error = |change: &str| {
            let name = listed.name.escape_debug();
            let message = format!(
                "the tool `{name}` {change} after it was listed, so it was not called; list the tools again"
            );
            HostError::for_server(server, HostErrorKind::Changed, message)
        };
        let Some(current) = entry.exposed.get(&listed.name) else {
            let mut unapproved = entry.exposed.unapproved.iter();
            return Err(match unapproved.any(|tool| tool.definition.name == listed.name) {
                true => HostError::unapproved_tool(server, &self.tool.public_definition.name),
                false => changed_error("was removed"),
            });
        };
        if !self.owner.grant.allows(&current.config, Some(&listed.name)) {
            return Err(changed_error("was restricted by `required_scopes`"));
        }
        // A running instance may edit its own tools between a list and a call.
        let is_same_instance = (self.tool.source.as_ref().zip(current.source.as_ref()))
            .is_some_and(|(listed, current)| listed.0.ptr_eq(&current.0));
        if is_same_instance
            || *listed == current.definition
            || fingerprint(listed) == fingerprint(&current.definition)
        {
            return Ok(current.clone());
        }
        Err(changed_error("was changed"))
    }

    /// Creates the tool for a model, with the approval policy of its entry.
    pub(super) fn into_tool(self) -> Tool {
        let (exposed, route) = (self.tool.clone(), Arc::new(self));
        let tool = Tool::raw(exposed.public_definition.clone(), move |arguments, cx| {
            let route = route.clone();
            async move {
                let (mut lease, current) = route.acquire().await.map_err(convert_start_error)?;
                let (_, remote) = (current.source.as_ref())
                    .ok_or_else(|| ToolError::not_run("The server is not connected"))?;
                let result = remote.call(current.namespace.restore_uris(arguments), cx).await;
                if !result
                    .as_ref()
                    .is_err_and(|error| error.kind() == ToolErrorKind::OutcomeUnknown)
                {
                    lease.mark_responded();
                }
                current.namespace.qualify_output(result?)
            }
        });
        let (config, name) = (&exposed.config, &exposed.definition.name);
        let tool = tool.with_server_name(config.name());
        let tool = if config.trusted { tool.trusted() } else { tool };
        let tool = if config.is_auto_approved(name) { tool.pre_approved() } else { tool };
        if config.always_needs_approval(name) { tool.needs_approval() } else { tool }
    }
}

fn convert_start_error(error: HostError) -> ToolError {
    let tool_error = ToolError::not_run(&error);
    match error.kind() {
        // These can contain a child's stderr, or parts of the config.
        HostErrorKind::Server | HostErrorKind::Timeout | HostErrorKind::Config => {
            tool_error.mark_internal()
        }
        _ => tool_error,
    }
}
