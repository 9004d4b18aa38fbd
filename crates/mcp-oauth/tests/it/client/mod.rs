//! OAuth login through a real client and transport. The mock injects failures that real providers
//! have but cannot produce on demand.

mod accounts;
mod discovery;
mod flows;
mod mock;
mod providers;
mod refresh;
mod scopes;
mod secrets;
mod security;
mod store;
mod tokens;

use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use mcp_client::{Client, ClientError};
use mcp_core::http_client::{HttpClient, NoRedirect};
use mcp_http::{Http, HyperClient};
use mcp_oauth::{MemoryTokenStore, OAuth, OAuthError, OAuthErrorKind as Kind};
use serde_json::json;
use url::Url;

use self::mock::{Mock, MockResponse};

/// Creates a browser flow with an in-memory store and a simulated user who always consents.
fn create_browser_oauth() -> OAuth {
    OAuth::browser_with(|url| async { send_get_request(grant_consent(url).await).await.map(drop) })
        .store(MemoryTokenStore::new())
}

/// Requests the authorization `url`, and returns the URL that the provider redirects to.
async fn grant_consent(url: Url) -> Url {
    send_get_request(url).await.unwrap().headers()["location"].to_str().unwrap().parse().unwrap()
}

async fn send_get_request(url: Url) -> Result<http::Response<()>, Box<dyn Error + Send + Sync>> {
    assert!(matches!(url.host_str(), Some("127.0.0.1" | "localhost")), "{url}");
    let request = http::Request::get(url.as_str()).extension(NoRedirect).body(Bytes::new())?;
    Ok(HyperClient::new().send(request).await?.map(drop))
}

async fn connect_client(url: &str, oauth: &OAuth) -> Result<Client, ClientError> {
    Client::connect(Http::new(url).auth(oauth.clone())).await
}

async fn call_tool(client: &Client) -> Result<(), ClientError> {
    client.call_tool("read", json!({})).await.map(drop)
}

/// Connects to `mock` and calls its tool.
async fn connect_and_call(mock: &Mock, oauth: &OAuth) -> Result<(), ClientError> {
    call_tool(&connect_client(&mock.url(), oauth).await?).await
}

/// Asserts that `result` is an OAuth error of `kind`, and returns its message.
#[track_caller]
fn assert_error_kind<T: std::fmt::Debug, E: Error + 'static>(
    result: Result<T, E>,
    kind: Kind,
) -> String {
    let error = result.unwrap_err();
    assert_eq!(OAuthError::find(&error).map(OAuthError::kind), Some(kind), "{error}");
    error.to_string()
}

#[track_caller]
fn assert_contains_all(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "`{part}` is missing from: {message}");
    }
}

/// Returns two handles to one `Notify`, so that a test can wait for a callback.
fn create_notify_pair() -> (Arc<tokio::sync::Notify>, Arc<tokio::sync::Notify>) {
    let notify = Arc::new(tokio::sync::Notify::new());
    (notify.clone(), notify)
}

async fn wait_until(mut condition: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if condition() {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    panic!("timed out waiting for the condition");
}
