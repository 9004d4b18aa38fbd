//! The client that the official conformance suite drives: `conformance-client URL`.
//!
//! It implements the application side of each scenario, using only the public API.

mod auth;
mod protocol;

use std::env;

use anyhow::{Context, Result};
use serde_json::Value;

/// The scenario that the suite requests.
#[derive(Debug)]
struct Scenario {
    name: String,
    url: String,
    /// Scenario-specific data, such as credentials, or null.
    context: Value,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let scenario = Scenario {
        name: env::var("MCP_CONFORMANCE_SCENARIO").context("MCP_CONFORMANCE_SCENARIO")?,
        url: env::args().nth(1).context("usage: conformance-client URL")?,
        context: match env::var("MCP_CONFORMANCE_CONTEXT") {
            Ok(context) => serde_json::from_str(&context)?,
            Err(_) => Value::Null,
        },
    };
    if scenario.name.starts_with("auth/") {
        return auth::run_scenario(&scenario).await;
    }
    protocol::run_scenario(&scenario).await
}
