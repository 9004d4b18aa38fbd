//! `mcpctl approve`

use anyhow::{Context, Result};
use clap::Args;
use mcp_host::ServerState;

use super::doctor::collect_statuses;
use crate::output::{self, escape_control_chars};
use crate::prompt::PromptLock;
use crate::servers::Connections;
use crate::target::Target;

#[derive(Args)]
pub struct Options {
    /// Approve only these servers.
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,
    /// Approve without prompting.
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run_approve(options: &Options, connections: &Connections) -> Result<()> {
    let (host, statuses) = collect_statuses(&options.target, connections).await?;
    let is_selected = |server: &str| {
        options.servers.is_empty() || options.servers.iter().any(|name| name == server)
    };
    let mut prompt_count = 0;
    let mut request_approval = async |description: String| {
        prompt_count += 1;
        output::print_status(escape_control_chars(&description));
        if options.yes {
            Ok(true)
        } else {
            PromptLock::acquire()
                .await
                .confirm("Approve it?")
                .await
                .context("cannot prompt for approval because stdin is closed; pass --yes")
        }
    };
    for status in statuses
        .iter()
        .filter(|status| status.state == ServerState::Unapproved && is_selected(status.name()))
    {
        if request_approval(status.config.format_for_approval()).await? {
            host.approve_server(status)?;
        }
    }
    for tool in host.held_tools().iter().filter(|tool| is_selected(&tool.server)) {
        let change = if tool.is_new { "has a new tool" } else { "changed a tool" };
        if request_approval(format!(
            "`{}` {change}: {}",
            tool.server,
            serde_json::to_string_pretty(&tool.definition)?
        ))
        .await?
        {
            host.approve_tool(tool)?;
        }
    }
    for held in host.held_instructions().iter().filter(|held| is_selected(&held.server)) {
        let prompt = format!("`{}` changed its instructions: {:?}", held.server, held.text);
        if request_approval(prompt).await? {
            host.approve_instructions(held)?;
        }
    }
    if prompt_count == 0 {
        output::print_status("Nothing requires approval.");
    }
    Ok(())
}
