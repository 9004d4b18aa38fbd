//! The documentation server of `docs_agent`: it searches this repository's `docs/`.

use std::fs;

use mcp_stack::prelude::*;

/// Finds lines in the manual.
#[tool(read_only)]
fn search(query: String) -> std::io::Result<String> {
    let mut matches = String::new();
    for page in fs::read_dir("docs")? {
        let page = page?.path();
        for line in fs::read_to_string(&page)?.lines().filter(|line| line.contains(&query)) {
            matches += &format!("{}: {line}\n", page.display());
        }
    }
    Ok(matches)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Ok(stdio::serve(Server::new("docs", "1.0").tool(search)).await?)
}
