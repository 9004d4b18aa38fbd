//! The `auth/` scenarios. The application only supplies the credentials from the scenario context.

use anyhow::{Context, Result};
use mcp_client::Client;
use mcp_core::Bytes;
use mcp_core::http_client::HttpClient;
use mcp_http::{Http, HyperClient, Redirects};
use mcp_oauth::{IdentityProvider, MemoryTokenStore, OAuth, SigningKey};
use serde_json::json;

use crate::Scenario;

pub async fn run_scenario(scenario: &Scenario) -> Result<()> {
    let oauth = build_oauth(scenario)?.store(MemoryTokenStore::new());
    let client = Client::connect(Http::new(&scenario.url).auth(oauth)).await?;
    for tool in client.list_tools().await? {
        client.call(&tool, json!({})).await?;
    }
    client.close().await?;
    Ok(())
}

fn build_oauth(scenario: &Scenario) -> Result<OAuth> {
    let get_context_value = |name: &str| {
        scenario.context[name].as_str().with_context(|| format!("no {name} in the context"))
    };
    let constant_token = |token: &str| {
        let token = token.to_owned();
        move || std::future::ready(Ok(token.clone()))
    };
    Ok(match scenario.name.as_str() {
        "auth/client-credentials-basic" => OAuth::client_credentials(
            get_context_value("client_id")?,
            get_context_value("client_secret")?,
        ),
        "auth/client-credentials-jwt" => OAuth::private_key_jwt(
            get_context_value("client_id")?,
            SigningKey::from_pem(get_context_value("private_key_pem")?)?,
        ),
        "auth/enterprise-managed-authorization" => {
            let id_token = constant_token(get_context_value("idp_id_token")?);
            OAuth::enterprise(IdentityProvider::new(
                get_context_value("idp_token_endpoint")?,
                get_context_value("idp_client_id")?,
                id_token,
            ))
            .client_id(get_context_value("client_id")?)
            .client_secret(get_context_value("client_secret")?)
        }
        "auth/wif-jwt-bearer" => {
            let jwt = constant_token(get_context_value("valid_jwt")?);
            OAuth::workload_identity(move |_| jwt()).client_id(get_context_value("client_id")?)
        }
        "auth/pre-registration" => build_browser_oauth()
            .client_id(get_context_value("client_id")?)
            .client_secret(get_context_value("client_secret")?),
        "auth/basic-cimd" => build_browser_oauth()
            .client_metadata_url("https://conformance-test.local/client-metadata.json"),
        _ => build_browser_oauth(),
    })
}

/// The suite's authorization page redirects immediately, so one GET simulates the browser.
fn build_browser_oauth() -> OAuth {
    OAuth::browser_with(|url| async move {
        let browser = HyperClient::builder().redirects(Redirects::All).build()?;
        browser.send(http::Request::get(url.as_str()).body(Bytes::new())?).await?;
        Ok(())
    })
}
