//! Runs a tool call with a real model. Arguments: `MODEL [BASE_URL]`.

use mcp_genai::GenaiModel;
use mcp_tools::model::ModelSettings;
use mcp_tools::{Tool, stream_text};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Numbers {
    a: f64,
    b: f64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = match std::env::args().collect::<Vec<_>>().as_slice() {
        [_, name] => GenaiModel::new(name)?,
        [_, name, base_url] => GenaiModel::with_base_url(name, base_url)?,
        _ => return Err("usage: real_model MODEL [BASE_URL]".into()),
    };
    let add =
        Tool::new(
            "add",
            "Adds two numbers.",
            |Numbers { a, b }| async move { Ok((a + b).to_string()) },
        );

    let settings = ModelSettings::new().temperature(0.0);
    let mut parts = stream_text(model).tools(add).settings(settings).prompt("Add 2 and 40.");
    while let Some(part) = parts.next().await {
        print!("{part}");
    }
    parts.answer().await?;
    Ok(())
}
