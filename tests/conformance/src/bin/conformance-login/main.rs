//! One step of the checks against `oidc-provider`: `conformance-login STEP URL`.
//!
//! Tokens are saved in the default store, which the caller redirects to a temporary directory.

use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use mcp_client::Client;
use mcp_core::Bytes;
use mcp_core::http_client::{HttpClient, read_body};
use mcp_http::{Http, HyperClient};
use mcp_oauth::{LogoutOutcome, OAuth, OAuthError, SigningKey};
use serde_json::json;
use url::Url;

/// The TTL of the first access token that the fixture issues for a login.
const TOKEN_TTL: Duration = Duration::from_secs(4);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut arguments = env::args().skip(1);
    let (step, server) =
        arguments.next().zip(arguments.next()).context("usage: conformance-login STEP URL")?;
    let server = Url::parse(&server)?;
    match step.as_str() {
        "browser" => {
            let oauth = OAuth::browser_with(|page| async { Ok(visit_page(page).await?) });
            let client = connect_and_call(&server, oauth).await?;
            tokio::time::sleep(TOKEN_TTL).await;
            client.call_tool("read", json!({})).await?;
        }
        "device" => {
            let (sender, mut pages) = tokio::sync::mpsc::unbounded_channel();
            let oauth =
                OAuth::device_code(move |code| drop(sender.send(code.complete_url.clone())));
            let user_approval = async {
                visit_page(
                    pages.recv().await.flatten().context("no verification URL was received")?,
                )
                .await
            };
            tokio::try_join!(async { Ok(oauth.login(&server).await?) }, user_approval)?;
            connect_and_call(&server, oauth).await?;
        }
        "call" => {
            let oauth = OAuth::stored();
            try_join_all((0..8).map(|_| connect_and_call(&server, oauth.clone()))).await?;
        }
        "machines" => {
            connect_and_call(&server, OAuth::client_credentials("secret", "a+b c:d%")).await?;
            for id in ["p256", "p384", "ed25519", "rsa"] {
                let key = SigningKey::from_pem(fs::read(format!("{id}.pem"))?)?;
                connect_and_call(&server, OAuth::private_key_jwt(id, key)).await.context(id)?;
            }
        }
        "logout" => {
            let outcome = OAuth::stored().logout(&server).await?;
            ensure!(
                matches!(outcome, LogoutOutcome::Revoked),
                "unexpected logout outcome {outcome:?}"
            );
            let error = connect_and_call(&server, OAuth::stored())
                .await
                .err()
                .context("a call succeeded after logout")?;
            ensure!(OAuthError::find(&*error).is_some_and(OAuthError::is_login_required), error);
        }
        "counts" | "expire" => {
            print!("{}", fetch_text(server.join(&format!("/control/{step}"))?).await?)
        }
        _ => bail!("unknown step `{step}`"),
    }
    Ok(())
}

async fn connect_and_call(server: &Url, oauth: OAuth) -> Result<Client> {
    let client = Client::connect(Http::new(server.as_str()).auth(oauth)).await?;
    let text = client.call_tool("read", json!({})).await?.text();
    ensure!(text == "a private note", "unexpected tool result `{text}`");
    Ok(client)
}

/// Makes the fixture simulate a user who opens `page`.
async fn visit_page(page: Url) -> Result<()> {
    let mut control = page.join("/control/visit")?;
    control.query_pairs_mut().append_pair("url", page.as_str());
    fetch_text(control).await.map(drop)
}

async fn fetch_text(url: Url) -> Result<String> {
    let request = http::Request::get(url.as_str()).body(Bytes::new())?;
    let (head, body) = HyperClient::new().send(request).await?.into_parts();
    let text = String::from_utf8(read_body(body, 1 << 20).await?.into())?;
    ensure!(head.status.is_success(), "{} returned {}: {text}", url.path(), head.status);
    Ok(text)
}
