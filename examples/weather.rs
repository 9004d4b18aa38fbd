//! One `get_weather` value, given to a model and served over MCP.
//!
//! `cargo run --example weather -- 上海` has a scripted model call it, first directly and then
//! through this program as a server. With no argument, the program is that server, which this
//! entry in a `.mcp.json` at the root of the repository starts:
//!
//! ```json
//! { "mcpServers": { "weather": { "command": "cargo", "args": ["run", "-q", "--example", "weather"] } } }
//! ```

use mcp_stack::prelude::*;

#[derive(serde::Serialize, schemars::JsonSchema)]
struct Weather {
    city: String,
    celsius: f64,
}

/// The weather in a city, from a table of sample readings.
#[tool(read_only)]
async fn get_weather(city: String) -> Result<Weather, String> {
    match &*city {
        "上海" | "Shanghai" => Ok(Weather { city, celsius: 21.5 }),
        "Zürich" => Ok(Weather { city, celsius: 9.0 }),
        _ => Err(format!("There is no reading for {city}; try 上海 or Zürich")),
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Some(city) = std::env::args().nth(1) else {
        return Ok(stdio::serve(Server::new("weather", "1.0").tool(get_weather)).await?);
    };
    let client = Client::connect(Stdio::new(std::env::current_exe()?)).await?;
    for (label, tools) in
        [("Directly", ToolSet::from(get_weather)), ("Over MCP", client.tools().await?)]
    {
        println!("{label}, with a scripted model:");
        let model = ScriptedModel::new().call("get_weather", json!({ "city": city })).text("Done.");
        let mut parts = stream_text(&model).tools(tools).prompt(format!("How warm is {city}?"));
        while let Some(part) = parts.next().await {
            print!("{part}");
        }
        parts.answer().await?;
    }
    Ok(client.close().await?)
}
