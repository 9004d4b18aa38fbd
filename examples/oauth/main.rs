//! Logs in to a protected server through the browser, once for two clients.
//!
//! ```text
//! the browser opens /authorize
//! You are ada
//! You are ada
//! ```

mod mock_provider;

use mcp_stack::oauth::MemoryTokenStore;
use mcp_stack::prelude::*;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = mock_provider::start().await?;

    // Your program needs only `OAuth::browser()`, which opens the page and keeps the login on disk.
    let oauth = OAuth::browser_with(async |page| {
        println!("the browser opens {}", page.path());
        mock_provider::open_page(page.into());
        Ok(())
    });
    let oauth = oauth.store(MemoryTokenStore::default());

    // The first 401 starts discovery, registration and the login. The second client finds the token.
    for _ in 0..2 {
        let client = Client::connect(Http::new(&url).auth(oauth.clone())).await?;
        println!("{}", client.call_tool("whoami", ()).await?.text());
    }
    Ok(())
}
