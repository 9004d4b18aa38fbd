//! Titles, annotations and `_meta`: set on the server, read and filtered by on the client.
//!
//! ```text
//! List notes: {"readOnlyHint":true}, _meta {}
//! Delete a note: {"destructiveHint":true,"idempotentHint":true}, _meta {"example.com/cost":5}
//! safe to expose: list_notes
//! ```

use mcp_stack::prelude::*;

/// Lists the notes.
#[tool(title = "List notes", read_only)]
async fn list_notes() -> Vec<String> {
    vec!["shopping".into()]
}

/// Deletes a note.
#[tool(title = "Delete a note", destructive, idempotent)]
async fn delete_note(name: String) -> String {
    format!("Deleted {name}")
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let tool_with_meta =
        delete_note().edit(|tool| tool.meta = Some(json!({"example.com/cost": 5}).into()));
    let client =
        Client::connect(Server::new("notes", "1.0").tool(list_notes).tool(tool_with_meta)).await?;

    for tool in client.list_tools().await? {
        let hints = Json::encode(&tool.annotations)?;
        println!(
            "{}: {hints}, _meta {}",
            tool.display_name(),
            tool.meta.clone().unwrap_or_default()
        );
    }

    // Annotations are the server's own claims. Rely on them only for a server that you trust.
    for tool in client.tools().await?.only_read_only().snapshot().iter() {
        println!("safe to expose: {}", tool.name());
    }
    Ok(())
}
