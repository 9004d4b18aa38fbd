//! Measures the recall of a tool search on a labelled data set.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use mcp_stack::tools::{CallFailed, Tool, ToolSearch, ToolSet};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct DataSet {
    /// Tool definitions, each with a `server`.
    tools: Vec<Value>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    queries: Vec<String>,
    /// The names of the tools that the case needs.
    gold: HashSet<String>,
}

/// A tool's name in the data set. A `ToolSet` renames tools whose names collide.
#[derive(Clone)]
struct OriginalName(String);

/// Returns, for each case in the file at `path`, the share of its tools that its queries find.
pub async fn measure_recall(search: &ToolSearch, path: &Path) -> Result<Vec<f64>> {
    let data_set: DataSet = serde_json::from_slice(&std::fs::read(path)?)?;
    let tools = data_set.tools.into_iter().map(build_tool).collect::<Result<ToolSet>>()?.snapshot();
    let mut recalls = Vec::new();
    for case in data_set.cases {
        let mut found_names = HashSet::new();
        for query in &case.queries {
            let hits = search.find_tools(&tools, query).await.map_err(CallFailed)?;
            found_names.extend(
                hits.iter().filter_map(Tool::extension).map(|OriginalName(name)| name.clone()),
            );
        }
        recalls.push(case.gold.intersection(&found_names).count() as f64 / case.gold.len() as f64);
    }
    Ok(recalls)
}

fn build_tool(definition: Value) -> Result<Tool> {
    let server = definition["server"].as_str().unwrap_or_default().to_owned();
    let definition = serde_json::from_str(&definition.to_string())?;
    let tool = Tool::new("", "", async || Ok("")).edit(|existing| *existing = definition);
    let name = OriginalName(tool.name().to_owned());
    Ok(tool.with_server_name(server).with_extension(name))
}
