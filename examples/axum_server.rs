//! Mounts a server in an axum application, next to its other routes and with its state.
//!
//! ```text
//! Welcome to the corner shop
//! ```

use axum::routing::get;
use axum::{Extension, Router};
use mcp_stack::prelude::*;

#[derive(Clone)]
struct Shop {
    name: &'static str,
}

/// Welcomes a customer.
#[tool(read_only)]
async fn welcome(cx: Context) -> Result<String, &'static str> {
    let shop = cx.extension::<Shop>().ok_or("the shop is not set up")?;
    Ok(format!("Welcome to {}", shop.name))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let app = Router::new()
        .route("/health", get("ok"))
        .nest_service("/mcp", HttpService::new(Server::new("shop", "1.0").tool(welcome)))
        .layer(Extension(Shop { name: "the corner shop" }));
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/mcp", socket.local_addr()?);
    tokio::spawn(axum::serve(socket, app).into_future());

    let client = Client::connect(Http::new(url)).await?;
    println!("{}", client.call_tool("welcome", ()).await?.text());
    Ok(())
}
