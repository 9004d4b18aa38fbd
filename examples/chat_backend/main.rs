//! A `useChat` backend for many users, on `POST /api/chat`. Run it in this directory:
//!
//! ```text
//! ISSUER=https://login.example.com AUDIENCE=https://chat.example.com MODEL=gpt-5-mini \
//!     cargo run --example chat_backend
//! ```
//!
//! It takes servers from `.mcp.json`, each user's values for that file's `${NAME}` placeholders from
//! `users.json`, and stores conversations in `chats.db`. `ADDRESS` and `BASE_URL` are optional.

use std::collections::HashMap;
use std::env;

use anyhow::{Context as _, Result};
use mcp_stack::chat::SqliteChatStore;
use mcp_stack::prelude::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Seating {
    guests: u32,
}

/// Books a table at a restaurant.
#[tool(needs_approval)]
fn book_table(restaurant: &str, cx: Context) -> Result<String, ToolError> {
    let user = &cx.identity().ok_or("there is no user")?.subject;
    match cx.elicit("seating", format!("How many guests at {restaurant}?"))? {
        Some(Seating { guests }) => Ok(format!("Booked {restaurant} for {user}: {guests} guests.")),
        None => Ok("The user declined, so nothing was booked.".into()),
    }
}

/// An application would query its database or secret manager here.
fn load_credentials(subject: &str) -> std::io::Result<HashMap<String, String>> {
    let mut users: HashMap<String, _> = serde_json::from_slice(&std::fs::read("users.json")?)?;
    Ok(users.remove(subject).unwrap_or_default())
}

fn get_variable(name: &str) -> Result<String> {
    env::var(name).with_context(|| format!("set the environment variable {name}"))
}

#[tokio::main]
async fn main() -> Result<()> {
    let model = match env::var("BASE_URL") {
        Ok(url) => Model::with_base_url(&get_variable("MODEL")?, &url)?,
        Err(_) => Model::new(&get_variable("MODEL")?)?,
    };
    let host = Host::builder()
        .user_variables(async |user, _server| load_credentials(&user.subject))
        .start(Config::from_file(".mcp.json")?);

    let store = SqliteChatStore::open("chats.db").await?;
    let chat = Chat::new(store, async move |request: ChatRequest| {
        let servers = host.for_user(request.identity());
        servers.ready().await?;
        let run = stream_text(model).tools(servers.tools()).tools(book_table);
        Ok(run.system("You are a concierge.").max_steps(50).context_window(128_000))
    });
    let chat = chat.auth(JwtVerifier::new(get_variable("ISSUER")?, get_variable("AUDIENCE")?));

    let address = env::var("ADDRESS").unwrap_or("127.0.0.1:3000".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("Listening on http://{}/api/chat", listener.local_addr()?);
    Ok(axum::serve(listener, axum::Router::new().nest_service("/api/chat", chat)).await?)
}
