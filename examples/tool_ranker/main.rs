//! Ranks tools with an embedding model, and measures the recall of tool search.
//!
//! `cargo run --example tool_ranker -- [DATA_DIRECTORY]`
//!
//! Set `EMBEDDINGS_URL` to an OpenAI-compatible `http://` endpoint, such as Ollama's
//! `http://127.0.0.1:11434/v1/embeddings`, and `EMBEDDINGS_MODEL` to its model. Without the URL, tools
//! are ranked by keyword.
//!
//! ```text
//! Do I need an umbrella in this city? ["get_forecast"]
//! Recall is skipped: no data directory was given.
//! ```

mod embedding;
mod recall;

use std::env;

use mcp_stack::tools::{CallFailed, Tool, ToolSearch, ToolSet};

use self::embedding::EmbeddingRanker;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // Pass `search` to `.tool_search(..)` of a run, a dispatcher or a gateway.
    let mut search = ToolSearch::default();
    if let Ok(url) = env::var("EMBEDDINGS_URL") {
        let model = env::var("EMBEDDINGS_MODEL").unwrap_or("all-minilm".into());
        search = search.ranker(EmbeddingRanker::new(url, model));
    }

    let tools = ToolSet::from([
        Tool::new("send_email", "Sends a message to an address.", async || Ok("sent")),
        Tool::new("get_forecast", "The weather for a city.", async || Ok("rain")),
    ]);
    let query = "Do I need an umbrella in this city?";
    let hits = search.find_tools(&tools.snapshot(), query).await.map_err(CallFailed)?;
    println!("{query} {:?}", hits.iter().map(Tool::name).collect::<Vec<_>>());

    let Some(data_directory) = env::args_os().nth(1) else {
        println!("Recall is skipped: no data directory was given.");
        return Ok(());
    };
    let mut paths = std::fs::read_dir(data_directory)?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    paths.sort();
    for path in paths.iter().filter(|path| path.extension() == Some("json".as_ref())) {
        let recalls = recall::measure_recall(&search, path).await?;
        let [all, even, odd] = [(0, 1), (0, 2), (1, 2)].map(|(start, step)| {
            let recalls = recalls.iter().skip(start).step_by(step);
            100.0 * recalls.clone().sum::<f64>() / recalls.len() as f64
        });
        println!(
            "{}: recall@5 {all:.1} (even cases {even:.1}, odd cases {odd:.1})",
            path.display()
        );
    }
    Ok(())
}
