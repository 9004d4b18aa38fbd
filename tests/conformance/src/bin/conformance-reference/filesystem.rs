//! Every tool of `@modelcontextprotocol/server-filesystem`, in an empty directory.

use std::path::Path;

use anyhow::{Result, ensure};
use mcp_client::ClientBuilder;
use mcp_core::Connect;
use serde_json::json;

use crate::ensure_result_contains;

pub async fn check_server(
    builder: ClientBuilder,
    server: impl Connect,
    directory: &str,
) -> Result<String> {
    let client = builder.connect(server).await?;
    let tools = client.list_tools().await?;
    let notes = Path::new(directory).join("my notes");
    let (note, moved) = (notes.join("größe.txt"), notes.join("moved.txt"));
    let calls = [
        ("list_allowed_directories", json!({}), "Allowed"),
        ("create_directory", json!({"path": notes}), "created"),
        ("write_file", json!({"path": note, "content": "one 上海"}), "wrote"),
        (
            "edit_file",
            json!({"path": note, "edits": [{"oldText": "one", "newText": "two"}]}),
            "+two",
        ),
        ("read_file", json!({"path": note}), "two 上海"),
        ("read_text_file", json!({"path": note}), "two 上海"),
        ("read_multiple_files", json!({"paths": [note]}), "two 上海"),
        ("read_media_file", json!({"path": note}), "dHdvIOS4iua1tw=="),
        ("get_file_info", json!({"path": note}), "size: 10"),
        ("move_file", json!({"source": note, "destination": moved}), "moved"),
        ("list_directory", json!({"path": notes}), "moved.txt"),
        ("list_directory_with_sizes", json!({"path": notes}), "10 B"),
        ("directory_tree", json!({"path": directory}), "moved.txt"),
        ("search_files", json!({"path": directory, "pattern": "**/*.txt"}), "moved.txt"),
    ];
    for tool in &tools {
        ensure!(calls.iter().any(|(name, ..)| *name == tool.name), "no case for `{}`", tool.name);
    }
    for (tool, arguments, expected) in calls {
        ensure_result_contains(tool, &client.call_tool(tool, arguments).await?, expected)?;
    }

    let text = "a \"line\"\twith escapes\n".repeat(100_000);
    client.call_tool("write_file", json!({"path": note, "content": text})).await?;
    let read = client.call_tool("read_text_file", json!({"path": note})).await?;
    ensure!(read.text() == text, "the contents of a large file differ after a write and a read");
    let missing = client.call_tool("read_text_file", json!({"path": notes.join("none")})).await?;
    ensure!(missing.is_error(), "{missing:?}");
    client.close().await?;
    Ok(format!("{} tools called, and {} kB written and read", tools.len(), text.len() / 1000))
}
