//! A rig agent that calls an MCP tool. `client.tools().await?` or `host.tools()` can replace the
//! tool.
//!
//! Without arguments it uses a scripted model. `MODEL BASE_URL` selects an OpenAI-compatible
//! endpoint.

use mcp_tools::Tool;
use rig_agent::AgentBuilder;
use rig_core::providers::openai::OpenAIConfig;
use rig_core::test_utils::{MockCompletionModel, MockTurn};
use serde_json::json;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Numbers {
    a: f64,
    b: f64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let add = Tool::new("add", "Adds two numbers.", |Numbers { a, b }| async move {
        println!("add({a}, {b}) = {}", a + b);
        Ok((a + b).to_string())
    });

    let agent = if let [_, model, base_url] = std::env::args().collect::<Vec<_>>().as_slice() {
        // rig's HTTP client needs a TLS provider, which only its default features install.
        #[allow(
            deprecated,
            reason = "rustls deprecates ring for its lack of post-quantum key exchange"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        AgentBuilder::new(OpenAIConfig::new("none").with_base_url(base_url).client().chat(model))
    } else {
        println!("No MODEL argument; using a scripted model.");
        let turns = [
            MockTurn::tool_call("1", "add", json!({"a": 2, "b": 40})),
            MockTurn::text("It is 42."),
        ];
        AgentBuilder::new(MockCompletionModel::from_turns(turns))
    };

    let agent = agent
        .temperature(0.0)
        .max_tokens(200)
        .default_max_turns(4)
        .dynamic_tools(mcp_rig::to_rig(add))
        .build();
    println!("{}", agent.prompt("Add 2 and 40.").await?.output());
    Ok(())
}
