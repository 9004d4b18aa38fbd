//! A protected server, its OAuth provider and a browser, so that the example needs no account.
//!
//! The provider validates nothing. A real server names a real issuer: `protect(JwtVerifier::new(issuer, url))`.

use std::collections::HashMap;

use axum::extract::Query;
use axum::response::Redirect;
use axum::routing::{get, post};
use mcp_stack::prelude::*;
use mcp_stack::protocol::{Identity, ProtectedResource, TokenError};

const TOKEN: &str = "token-of-ada";

/// Returns the caller's subject.
#[tool(read_only)]
async fn whoami(cx: Context) -> String {
    format!("You are {}", cx.identity().map_or("nobody", |caller| &caller.subject))
}

/// Starts the server and the provider, and returns the server's URL.
pub async fn start() -> anyhow::Result<String> {
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let issuer = format!("http://{}", socket.local_addr()?);
    let url = format!("{issuer}/mcp");

    let mcp = HttpService::new(Server::new("accounts", "1.0").tool(whoami))
        .protect(async |token: String| match token.as_str() {
            TOKEN => Ok(Identity::new("ada")),
            _ => Err(TokenError::Invalid("it is unknown".into())),
        })
        .resource(ProtectedResource { url: url.clone(), issuers: vec![issuer.clone()] });
    let app = build_provider(&issuer)
        .route_service("/.well-known/oauth-protected-resource/mcp", mcp.clone())
        .nest_service("/mcp", mcp);
    tokio::spawn(axum::serve(socket, app).into_future());
    Ok(url)
}

/// Follows the page's redirect, as a browser does when the user consents.
pub fn open_page(page: String) {
    std::thread::spawn(move || ureq::get(page).config().proxy(None).build().call());
}

fn build_provider(issuer: &str) -> axum::Router {
    let metadata = axum::Json(json!({
        "issuer": issuer,
        "authorization_endpoint": format!("{issuer}/authorize"),
        "registration_endpoint": format!("{issuer}/register"),
        "token_endpoint": format!("{issuer}/token"),
        "response_types_supported": ["code"],
        "code_challenge_methods_supported": ["S256"],
    }));
    let grant_code = async |Query(params): Query<HashMap<String, String>>| {
        Redirect::to(&format!("{}?code=granted&state={}", params["redirect_uri"], params["state"]))
    };
    let token = axum::Json(json!({"access_token": TOKEN, "token_type": "Bearer"}));
    axum::Router::new()
        .route("/.well-known/oauth-authorization-server", get(metadata))
        .route("/register", post(axum::Json(json!({"client_id": "example"}))))
        .route("/authorize", get(grant_code))
        .route("/token", post(token))
}
