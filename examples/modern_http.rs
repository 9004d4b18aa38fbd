//! One endpoint, called with a modern and a legacy protocol version. By default a client negotiates the newest.
//!
//! A modern request is stateless and names its tool in a header, so any replica can serve it.
//!
//! ```text
//! 2026-07-28: no session, Mcp-Name is route
//! 2025-11-25: a session, Mcp-Name is absent
//! ```

use mcp_stack::prelude::*;

/// Returns the header that a proxy could route this request by.
#[tool(read_only)]
async fn route(cx: Context) -> String {
    format!("Mcp-Name is {}", cx.header("mcp-name").unwrap_or("absent"))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = Server::new("router", "1.0").tool(route);
    let listener = HttpService::new(server).bind("127.0.0.1:0").await?;
    let url = listener.url();
    tokio::spawn(listener.run());

    for era in [Era::Modern, Era::Legacy] {
        let client = Client::builder().era(era).connect(Http::new(&url)).await?;
        let session = if client.session().is_some() { "a session" } else { "no session" };
        let header = client.call_tool("route", ()).await?.text();
        println!("{}: {session}, {header}", client.version());
        client.close().await?;
    }
    Ok(())
}
