//! Commands that list and read servers' tools, resources and prompts.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use console::style;
use mcp_client::Client;
use mcp_core::types::{Prompt, Resource, ResourceTemplate, ToolDefinition};
use mcp_core::{Json, Object};
use mcp_host::ServerItem;
use serde::Serialize;

use super::{NamedItemArgs, OutputArgs};
use crate::output::{self, escape_control_chars};
use crate::servers::{Connections, Servers};

fn print_list<T: Serialize>(
    output_args: &OutputArgs,
    items: Vec<T>,
    describe: impl Fn(T) -> (String, Option<String>),
) -> Result<()> {
    if output_args.json {
        output::print_json(&items)
    } else {
        output::print_listing(items.into_iter().map(describe))
    }
}

/// Reports that the server does not declare `capability`, and returns an empty list without sending
/// a request.
fn report_missing_capability<T>(client: &Client, capability: &str) -> Vec<T> {
    output::print_status(format_args!(
        "`{}` does not declare the `{capability}` capability.",
        escape_control_chars(client.name())
    ));
    Vec::new()
}

fn extract_items<T>(entries: Vec<ServerItem<T>>) -> Vec<T> {
    entries.into_iter().map(|entry| entry.item).collect()
}

pub async fn list_tools(output_args: &OutputArgs, connections: &Connections) -> Result<()> {
    let tools = match connections.open_all(&output_args.target).await? {
        Servers::Single(client) if client.server().capabilities.tools.is_none() => {
            report_missing_capability(&client, "tools")
        }
        Servers::Single(client) => client.list_tools().await?,
        Servers::Multiple(host) => {
            host.all_tools().snapshot().iter().map(|tool| tool.definition().clone()).collect()
        }
    };
    print_list(output_args, tools, |tool: ToolDefinition| {
        (tool.name, tool.description.or(tool.title))
    })
}

pub async fn list_resources(output_args: &OutputArgs, connections: &Connections) -> Result<()> {
    let resources = match connections.open_all(&output_args.target).await? {
        Servers::Single(client) if client.server().capabilities.resources.is_none() => {
            report_missing_capability(&client, "resources")
        }
        Servers::Single(client) => client.list_resources().await?,
        Servers::Multiple(host) => extract_items(host.resources().await),
    };
    print_list(output_args, resources, |resource: Resource| {
        (resource.uri, resource.description.or(Some(resource.name)))
    })
}

pub async fn list_templates(output_args: &OutputArgs, connections: &Connections) -> Result<()> {
    let templates = match connections.open_all(&output_args.target).await? {
        Servers::Single(client) if client.server().capabilities.resources.is_none() => {
            report_missing_capability(&client, "resources")
        }
        Servers::Single(client) => client.list_resource_templates().await?,
        Servers::Multiple(host) => extract_items(host.resource_templates().await),
    };
    print_list(output_args, templates, |template: ResourceTemplate| {
        (template.uri_template, template.description.or(Some(template.name)))
    })
}

pub async fn list_prompts(output_args: &OutputArgs, connections: &Connections) -> Result<()> {
    let prompts = match connections.open_all(&output_args.target).await? {
        Servers::Single(client) if client.server().capabilities.prompts.is_none() => {
            report_missing_capability(&client, "prompts")
        }
        Servers::Single(client) => client.list_prompts().await?,
        Servers::Multiple(host) => extract_items(host.prompts().await),
    };
    print_list(output_args, prompts, |prompt: Prompt| {
        let arguments = prompt.arguments.iter().flatten().map(|argument| match argument.required {
            Some(true) => format!(" {}=…", argument.name),
            _ => format!(" [{}=…]", argument.name),
        });
        (prompt.name + &arguments.collect::<String>(), prompt.description)
    })
}

pub async fn read_resource(
    uri: &str,
    output_args: &OutputArgs,
    connections: &Connections,
) -> Result<()> {
    let result = match connections.open_all(&output_args.target).await? {
        Servers::Single(client) => client.read_resource(uri).await?,
        Servers::Multiple(host) => host.read_resource(uri).await?,
    };
    match &result.contents[..] {
        _ if output_args.json => output::print_json(&result),
        [contents] if !io::stdout().is_terminal() => {
            io::stdout().write_all(
                &contents.bytes().context("the resource contains neither text nor valid Base64")?,
            )?;
            Ok(io::stdout().flush()?)
        }
        parts => parts.iter().try_for_each(|part| {
            output::print_line(escape_control_chars(&output::format_resource(part)))
        }),
    }
}

pub async fn get_prompt(
    NamedItemArgs { name, arguments, output_args }: &NamedItemArgs,
    connections: &Connections,
) -> Result<()> {
    let result = match connections.open(&output_args.target).await? {
        Servers::Single(client) => client.get_prompt(name, arguments.to_prompt_arguments()).await?,
        Servers::Multiple(host) => host.get_prompt(name, arguments.to_prompt_arguments()).await?,
    };
    if output_args.json {
        return output::print_json(&result);
    }
    result.messages.iter().try_for_each(|message| {
        let role = style(escape_control_chars(message.role.as_str())).cyan();
        output::print_line(format_args!(
            "{role}: {}",
            escape_control_chars(&output::format_content(&message.content))
        ))
    })
}

pub async fn print_info(output_args: &OutputArgs, connections: &Connections) -> Result<()> {
    let encode_server_info = |client: &Client| Json::encode(&*client.server());
    match connections.open_all(&output_args.target).await? {
        Servers::Single(client) if output_args.json => {
            output::print_json(&encode_server_info(&client)?)
        }
        Servers::Single(client) => print_server_info(&client),
        Servers::Multiple(host) => {
            let mut clients = host
                .statuses()
                .into_iter()
                .filter_map(|status| Some((status.name().to_owned(), status.client?)));
            if output_args.json {
                return output::print_json(
                    &clients
                        .map(|(name, client)| Ok((name, encode_server_info(&client)?)))
                        .collect::<Result<Object>>()?,
                );
            }
            clients.try_for_each(|(name, client)| {
                output::print_line(style(escape_control_chars(&name)).bold())
                    .and_then(|()| print_server_info(&client))
            })
        }
    }
}

fn print_server_info(client: &Client) -> Result<()> {
    let server = client.server();
    let mut capabilities: Object = Json::encode(&server.capabilities)?.decode()?;
    let extensions: Object =
        capabilities.remove("extensions").and_then(|json| json.decode().ok()).unwrap_or_default();
    let capability_names: Vec<_> =
        capabilities.iter().chain(extensions.iter()).map(|(name, _)| name).collect();
    output::print_listing([
        (
            "server".to_owned(),
            server.server_info.as_ref().map(|info| format!("{} {}", info.name, info.version)),
        ),
        ("protocol".to_owned(), Some(server.version.to_string())),
        ("capabilities".to_owned(), Some(capability_names.join(", "))),
    ])?;
    server.instructions.iter().try_for_each(|instructions| {
        output::print_line(format_args!("\n{}", escape_control_chars(instructions)))
    })
}
