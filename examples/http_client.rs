//! Connects to a server by URL, with a bearer token and a custom header. The version is negotiated.
//!
//! ```text
//! greet: Greets the caller's team.
//! Hello, docs team
//! ```

use mcp_stack::prelude::*;

/// Greets the caller's team.
#[tool(read_only)]
async fn greet(cx: Context) -> String {
    format!("Hello, {} team", cx.header("x-team").unwrap_or("unknown"))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let service = HttpService::new(Server::new("greeter", "1.0").tool(greet));
    let listener = service.protect(FixedToken::new("demo-token")).bind("127.0.0.1:0").await?;
    let url = listener.url();
    tokio::spawn(listener.run());

    let server = Http::new(url).bearer("demo-token").header("X-Team", "docs");
    let client = Client::connect(server).await?;
    for tool in client.list_tools().await? {
        println!("{}: {}", tool.name, tool.description.unwrap_or_default());
    }
    println!("{}", client.call_tool("greet", ()).await?.text());
    Ok(client.close().await?)
}
