//! Rust types at both ends of a call: schemas from the server's, and checked calls with the client's.
//!
//! ```text
//! {"celsius":[18.0,19.0],"city":"Oslo"}
//! Oslo: [18.0, 19.0, 20.0]
//! 30 days are rejected: true
//! ```

use mcp_stack::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Forecast {
    /// The highest temperature of each day.
    celsius: Vec<f64>,
    city: String,
}

/// The weather of the next days.
#[tool(read_only)]
async fn forecast(city: String, #[schemars(range(min = 1, max = 7))] days: u8) -> Forecast {
    Forecast { celsius: (0..days).map(|day| 18.0 + f64::from(day)).collect(), city }
}

#[derive(Serialize, JsonSchema)]
struct Query {
    city: &'static str,
    days: u8,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::connect(Server::new("weather", "1.0").tool(forecast)).await?;

    // Arguments are anything that serialises, and structured content is JSON until you decode it.
    let result = client.call_tool("forecast", Query { city: "Oslo", days: 2 }).await?;
    println!("{}", result.structured_content.unwrap_or_default());

    let typed = client.tools().await?.typed::<Query, Forecast>("forecast")?;
    let Forecast { city, celsius } = typed.call(&Query { city: "Oslo", days: 3 }).await?;
    println!("{city}: {celsius:?}");

    let out_of_range = typed.call(&Query { city: "Oslo", days: 30 }).await;
    println!("30 days are rejected: {}", out_of_range.is_err());
    Ok(())
}
