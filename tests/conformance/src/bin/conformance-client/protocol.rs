//! The application side of the scenarios outside `auth/`.

use std::env;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join;
use mcp_client::{Client, ClientErrorKind, InputHandler};
use mcp_core::types::{ElicitResult, SamplingResult};
use mcp_core::{Era, Json, Version};
use mcp_http::Http;
use serde_json::json;

use crate::Scenario;

pub async fn run_scenario(scenario: &Scenario) -> Result<()> {
    let input = InputHandler::new()
        .form(|_| async { Ok(ElicitResult::accept(Json::default())) })
        .sampling(|_| async { Ok(SamplingResult::new("none", "No model is set up.")) })
        .roots(|| async { Ok(Vec::new()) });
    let builder = Client::builder().input(input);
    // The suite specifies 2025-11-25 for extension scenarios too, but skills require the modern
    // version.
    let builder = match env::var("MCP_CONFORMANCE_PROTOCOL_VERSION")?.parse::<Version>()? {
        version if version.is_modern() || scenario.name.starts_with("sep-2640") => builder,
        Version::LATEST_LEGACY => builder.era(Era::Legacy),
        version => builder.version(version),
    };
    let client = builder.connect(Http::new(&scenario.url)).await?;
    send_requests(&client, scenario).await?;
    Ok(client.close().await?)
}

async fn send_requests(client: &Client, scenario: &Scenario) -> Result<()> {
    match &*scenario.name {
        "initialize" => {}
        "request-metadata" => client.ping().await?,
        "json-schema-ref-no-deref" => drop(client.list_tools().await?),
        "tools_call" => {
            let sum = client.call_tool("add_numbers", json!({"a": 2, "b": 40})).await?;
            ensure!(sum.text().contains("42"), "{sum:?}");
        }
        "elicitation-sep1034-client-defaults" | "sse-retry" | "http-invalid-tool-headers" => {
            call_every_tool(client).await?;
        }
        "sep-2322-client-request-state" => {
            let rounds = client.call_tool("test_mrtr_echo_state", ());
            try_join(rounds, client.call_tool("test_mrtr_unrelated", ())).await?;
            client.call_tool("test_mrtr_no_state", ()).await?;
            client.call_tool("test_mrtr_no_result_type", ()).await?;
        }
        "http-standard-headers" => {
            call_every_tool(client).await?;
            for resource in client.list_resources().await? {
                client.read_resource(&resource.uri).await?;
            }
            for prompt in client.list_prompts().await? {
                client.get_prompt(&prompt.name, ()).await?;
            }
        }
        "http-custom-headers" => {
            client.list_tools().await?;
            for call in scenario.context["toolCalls"].as_array().context("no toolCalls")? {
                let name = call["name"].as_str().context("a call has no name")?;
                client.call_tool(name, &call["arguments"]).await?;
            }
        }
        "json-schema-2020-12-preservation" => {
            let tools = client.list_tools().await?;
            let tool = tools.iter().find(|tool| tool.name == "json_schema_2020_12_tool");
            let schema = tool.context("the tool is not listed")?.input_schema.clone();
            client.call_tool("json_schema_echo", Json::default().with("schema", schema)).await?;
        }
        "sep-2640-client-no-prefetch" => ensure!(!client.list_skills().await?.is_empty()),
        name if name.starts_with("sep-2640-client-verify-") => {
            for entry in client.list_skills().await? {
                match client.load_skill(&entry).await {
                    // This read signals to the suite that a tampered skill was loaded.
                    Ok(skill) => drop(skill.read("references/FORMS.md").await?),
                    Err(error) if error.kind() == ClientErrorKind::Unverified => {
                        eprintln!("{error}")
                    }
                    Err(error) => return Err(error.into()),
                }
            }
        }
        name => bail!("no driver for {name}"),
    }
    Ok(())
}

async fn call_every_tool(client: &Client) -> Result<()> {
    for tool in client.list_tools().await? {
        client.call_tool(&tool.name, ()).await?;
    }
    Ok(())
}
