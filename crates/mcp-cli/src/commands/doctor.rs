//! `mcpctl status` and `mcpctl doctor`

use std::collections::BTreeMap;

use anyhow::Result;
use console::{Style, style};
use futures_util::future::join_all;
use mcp_core::types::ToolDefinition;
use mcp_host::{Host, ServerState, ServerStatus};
use mcp_tools::provider::{Provider, ProviderTools};
use serde_json::{Value, json};

use super::OutputArgs;
use crate::error::{ReportedError, format_error};
use crate::output::{self, escape_control_chars};
use crate::servers::Connections;
use crate::target::Target;

/// Starts every server, and returns each status once its startup has succeeded or failed.
pub async fn collect_statuses(
    target: &Target,
    connections: &Connections,
) -> Result<(Host, Vec<ServerStatus>)> {
    let config = target.load_config()?;
    config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    let host = connections.register_host(target.create_host_builder()?.start(config));
    let statuses = join_all(host.statuses().into_iter().map(async |status| {
        // Read the status immediately, because a failed server is restarted soon afterwards.
        let _ = host.client(status.name()).await;
        host.status(status.name()).unwrap_or(status)
    }));
    let statuses = statuses.await;
    Ok((host, statuses))
}

fn is_healthy(status: &ServerStatus) -> bool {
    matches!(status.state, ServerState::Ready | ServerState::Disabled)
}

fn get_state_style(status: &ServerStatus) -> Style {
    match status.state {
        ServerState::Ready => Style::new().green(),
        ServerState::Disabled => Style::new().dim(),
        _ => Style::new().red(),
    }
}

fn format_summary(status: &ServerStatus, target: &Target) -> String {
    match (&status.error, &status.client) {
        _ if status.state == ServerState::Unapproved => {
            format!("run `mcpctl approve {}` to allow it to start", target.format_arguments())
        }
        (Some(error), _) => format_error(error, Some(target)),
        (None, Some(client)) => {
            let (version, start_duration) =
                (client.server().version, status.start_time.unwrap_or_default());
            format!("{} tools, protocol {version}, started in {start_duration:.0?}", status.tools)
        }
        (None, None) => String::new(),
    }
}

pub async fn print_status(
    OutputArgs { json, target }: &OutputArgs,
    connections: &Connections,
) -> Result<()> {
    let (_, statuses) = collect_statuses(target, connections).await?;
    if *json {
        output::print_json(&Value::from_iter(statuses.iter().map(|status| {
            json!({
                "name": status.name(),
                "state": status.state.to_string(),
                "tools": status.tools,
                "protocolVersion": status.client.as_ref().map(|client| client.server().version),
                "error": status.error.as_ref().map(ToString::to_string),
            })
        })))?;
    } else {
        output::print_table(statuses.iter().map(|status| {
            [
                (Style::new().cyan(), status.name().to_owned()),
                (get_state_style(status), status.state.to_string()),
                (Style::new(), format_summary(status, target)),
            ]
        }))?;
    }
    if statuses.iter().all(is_healthy) { Ok(()) } else { Err(ReportedError.into()) }
}

pub async fn run_doctor(target: &Target, connections: &Connections) -> Result<()> {
    let (host, statuses) = collect_statuses(target, connections).await?;
    let tools = host.tools().snapshot();
    let mut all_healthy = statuses.iter().all(is_healthy);
    for status in &statuses {
        output::print_line(format_args!(
            "{}: {}",
            style(escape_control_chars(status.name())).bold(),
            get_state_style(status).apply_to(status.state)
        ))?;
        format_summary(status, target)
            .lines()
            .try_for_each(|line| output::print_line(format_args!("  {line}")))?;
        let server_tools = tools.iter().filter(|tool| tool.server() == Some(status.name()));
        let (findings, has_rejected_tool) = collect_provider_findings(
            &server_tools.map(|tool| tool.definition()).collect::<Vec<_>>(),
        );
        all_healthy &= !has_rejected_tool;
        for (finding, providers) in findings {
            output::print_line(format_args!(
                "  {} {}",
                escape_control_chars(&finding),
                style(format_args!("[{}]", providers.join(", "))).dim()
            ))?;
        }
    }
    for unapproved in host.held_tools() {
        all_healthy = false;
        let text = format!(
            "`{}`: the tool `{}` differs from its approved definition; run `mcpctl approve`",
            unapproved.server, unapproved.definition.name
        );
        output::print_line(escape_control_chars(&text))?;
    }
    for unapproved in host.held_instructions() {
        all_healthy = false;
        let text = format!(
            "`{}`: the instructions differ from the approved ones; run `mcpctl approve`",
            unapproved.server
        );
        output::print_line(escape_control_chars(&text))?;
    }
    for provider in Provider::ALL {
        if let Some(max_tools) = provider.max_tools().filter(|max_tools| tools.len() > *max_tools) {
            output::print_line(format_args!(
                "{provider} accepts at most {max_tools} tools, but there are {}; `run` exposes a search tool instead",
                tools.len()
            ))?;
        }
    }
    if all_healthy { Ok(()) } else { Err(ReportedError.into()) }
}

/// Returns the compatibility findings for `tools`, each mapped to the affected providers, and
/// whether any provider rejects a tool entirely.
fn collect_provider_findings(tools: &[&ToolDefinition]) -> (BTreeMap<String, Vec<String>>, bool) {
    let (mut findings, mut has_rejected_tool) = (BTreeMap::<_, Vec<_>>::new(), false);
    for provider in Provider::ALL.iter().filter(|provider| **provider != Provider::Portable) {
        let converted = ProviderTools::new(*provider, tools.iter().copied());
        let mut add_finding =
            |finding: String| findings.entry(finding).or_default().push(provider.to_string());
        for (name, reason) in converted.refused() {
            has_rejected_tool = true;
            add_finding(format!("{name}: omitted, because {reason}"));
        }
        for tool in converted.iter() {
            let name = tool.original_name();
            if *tool.spec().name != *name {
                add_finding(format!(
                    "{name}: the name would be rejected, so it is sent as `{}`",
                    tool.spec().name
                ));
            }
            // OpenAI strict mode and Gemini's OpenAPI subset are opt-in, and rewrite nearly every
            // schema.
            if !matches!(provider, Provider::OpenAiStrict | Provider::GeminiOpenApi) {
                tool.schema()
                    .changes()
                    .iter()
                    .for_each(|change| add_finding(format!("{name}: {change}")));
            }
        }
    }
    (findings, has_rejected_tool)
}
