//! Two agents: a researcher, which gets a documentation server's tools if its key is set, and an editor.
//!
//! ```text
//! DOCS_API_KEY=any cargo run --example docs_agent            # a scripted model, with no provider key
//! DOCS_API_KEY=any cargo run --example docs_agent -- MODEL   # such as gpt-5-mini
//! ```

use mcp_stack::prelude::*;

/// Finds lines in the README.
#[tool(read_only)]
fn search_readme(query: String) -> std::io::Result<String> {
    let readme = std::fs::read_to_string("README.md")?;
    Ok(readme.lines().filter(|line| line.contains(&query)).collect::<Vec<_>>().join("\n"))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // The entry names `${DOCS_API_KEY}`, so the server is skipped if that is unset.
    let host = Host::from_file("examples/docs_agent.json").await?;
    host.statuses().iter().flat_map(|server| &server.error).for_each(|e| eprintln!("{e}"));
    let docs = host.tools().from_server("docs").timeout(std::time::Duration::from_secs(10));
    let tools = docs.fallback(search_readme).max_result_size(1 << 20).with(search_readme);

    let first = tools.snapshot()[0].name().to_owned();
    let script = ScriptedModel::new().call(first, json!({"query": "gateway"}));
    let model: Box<dyn LanguageModel> = match std::env::args().nth(1) {
        Some(name) => Box::new(Model::new(&name)?),
        None => Box::new(script.text("(A scripted answer.)").text("(A scripted edit.)")),
    };

    let mut researcher = stream_text(&model).tools(tools).prompt("What does the gateway do?");
    while let Some(part) = researcher.next().await {
        print!("{part}");
    }
    let editor = generate_text(&model).system("Shorten this to one sentence.");
    println!("{}", editor.prompt(researcher.answer().await?.text).await?.text);
    host.shutdown().await;
    Ok(())
}
