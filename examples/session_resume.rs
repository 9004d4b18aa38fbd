//! Saves a legacy HTTP session, and resumes it in a new client with no handshake.
//!
//! Modern protocol versions have no sessions, so there is nothing to save.
//!
//! ```text
//! the server saw one session: true
//! ```

use mcp_stack::client::SavedSession;
use mcp_stack::prelude::*;

/// The id of the caller's session.
#[tool(read_only)]
async fn session_id(cx: Context) -> Result<String, &'static str> {
    cx.header("mcp-session-id").map(String::from).ok_or("there is no session")
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = Server::new("sessions", "1.0").tool(session_id);
    let listener = HttpService::new(server).bind("127.0.0.1:0").await?;
    let url = listener.url();
    tokio::spawn(listener.run());

    let client = Client::builder().era(Era::Legacy).connect(Http::new(&url)).await?;
    let before = client.call_tool("session_id", ()).await?;
    // `close` would end the session. This text grants access to the session, so store it as a secret.
    let stored = serde_json::to_string(&client.detach().await?)?;

    // If the session has expired by now, the client starts a new one.
    let saved: Option<SavedSession> = serde_json::from_str(&stored)?;
    let client = Client::builder().resume(saved).connect(Http::new(&url)).await?;
    let after = client.call_tool("session_id", ()).await?;
    println!("the server saw one session: {}", !after.is_error() && before.text() == after.text());
    Ok(client.close().await?)
}
