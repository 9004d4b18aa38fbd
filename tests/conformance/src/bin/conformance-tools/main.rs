//! Converts the tools of real servers for each provider: `conformance-tools DIR`, where each JSON
//! file in `DIR` has the `tools` array of one server.

// The rules that the converter's own tests check, which are implemented independently of it.
#[path = "../../../../../crates/mcp-tools/tests/it/provider/rules.rs"]
mod rules;

use std::collections::HashSet;
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use mcp_core::types::ToolDefinition;
use mcp_tools::provider::{Provider, ProviderTools};
use serde_json::Value;

fn main() -> Result<()> {
    let directory = env::args().nth(1).context("usage: conformance-tools DIR")?;
    let servers = read_servers(Path::new(&directory))?;
    let tool_count: usize = servers.iter().map(|(_, tools)| tools.len()).sum();
    ensure!(tool_count > 0, "{directory} contains no tools");
    for &provider in Provider::ALL {
        for (file_name, definitions) in &servers {
            check_conversion(provider, definitions)
                .with_context(|| format!("{file_name}, converted for {provider}"))?;
        }
    }
    let (server_count, provider_count) = (servers.len(), Provider::ALL.len());
    println!("{tool_count} tools of {server_count} servers, for {provider_count} providers");
    Ok(())
}

fn read_servers(directory: &Path) -> Result<Vec<(String, Vec<ToolDefinition>)>> {
    let mut servers = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "json") {
            let file_name = path.display().to_string();
            let tools = serde_json::from_slice(&fs::read(&path)?).context(file_name.clone())?;
            servers.push((file_name, tools));
        }
    }
    Ok(servers)
}

fn check_conversion(provider: Provider, definitions: &[ToolDefinition]) -> Result<()> {
    let tools = ProviderTools::new(provider, definitions);
    ensure!(tools.refused().is_empty(), "tools were dropped: {:?}", tools.refused());
    let names: HashSet<_> = tools.iter().map(|tool| &*tool.spec().name).collect();
    ensure!(
        names.len() == definitions.len(),
        "{} tools have {} names",
        definitions.len(),
        names.len()
    );
    for tool in tools.iter() {
        let (spec, name) = (tool.spec(), tool.original_name());
        ensure!(
            rules::is_name(&spec.name, "_-") && rules::starts_with_letter(&spec.name),
            "`{name}` has the invalid name `{}`",
            spec.name
        );
        let schema: Value = spec.schema.decode()?;
        rules::check(provider, spec.strict, &schema)
            .map_err(|violation| anyhow::anyhow!("`{name}`: {violation}"))?;
        let original: Value = definitions[tool.index()].input_schema.decode()?;
        let count_properties =
            |schema: &Value| schema["properties"].as_object().map_or(0, |map| map.len());
        ensure!(
            count_properties(&schema) >= count_properties(&original),
            "`{name}` lost a property"
        );
    }
    Ok(())
}
