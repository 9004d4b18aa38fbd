//! Connects to a server on the HTTP+SSE transport of 2024-11-05: by name, and by detection.
//!
//! ```text
//! Sse::new: 42
//! detect: 42
//! ```

use mcp_stack::prelude::*;

/// Adds two numbers.
#[tool(read_only)]
async fn add(a: i64, b: i64) -> String {
    a.saturating_add(b).to_string()
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = Server::new("calculator", "1.0").tool(add);
    let listener = HttpService::new(server).legacy_sse().bind("127.0.0.1:0").await?;
    let url = format!("http://{}/sse", listener.local_addr());
    tokio::spawn(listener.run());

    let client = Client::connect(Sse::new(&url)).await?;
    println!("Sse::new: {}", client.call_tool("add", json!({"a": 2, "b": 40})).await?.text());

    // For a URL that a user gave you: Streamable HTTP is tried first.
    let client = Client::connect(detect(&url)).await?;
    println!("detect: {}", client.call_tool("add", json!({"a": 2, "b": 40})).await?.text());
    Ok(())
}
