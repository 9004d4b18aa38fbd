//! Reads a server's name, capabilities and instructions, and passes the instructions to a model.
//!
//! ```text
//! library 2.1 (City library), on 2026-07-28
//! has tools: true, has prompts: false
//! instructions: Search by author before you search by title.
//! the model was given them: true
//! ```

use anyhow::Context as _;
use mcp_stack::prelude::*;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = Server::new("library", "2.1")
        .info(|info| info.title = Some("City library".into()))
        .instructions("Search by author before you search by title.")
        .tool(Tool::new("search", "Finds books.", || async { Ok("No books yet.") }));

    // A `Server` is also an in-process transport.
    let client = Client::connect(server).await?;
    let details = client.server();
    let info = details.server_info.clone().context("the server gave no name")?;
    let title = info.title.unwrap_or_default();
    println!("{} {} ({title}), on {}", info.name, info.version, details.version);
    let declares = |feature| details.capabilities.declares(feature);
    println!("has tools: {}, has prompts: {}", declares("tools"), declares("prompts"));
    println!("instructions: {}", details.instructions.as_deref().unwrap_or("none"));

    // A server's instructions are untrusted text, so adding them to the system prompt is opt-in.
    let model = ScriptedModel::new().text("Which author?");
    let run = generate_text(&model).tools(client.tools().await?).server_instructions();
    run.prompt("Find me a book.").await?;
    let system = model.requests()[0].system.clone().unwrap_or_default();
    println!("the model was given them: {}", system.contains("Search by author"));
    Ok(())
}
