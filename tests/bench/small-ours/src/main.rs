//! A minimal client, for measuring build time. `small-rmcp` is the same program on rmcp.

use mcp_stack::prelude::*;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::connect(Stdio::new("server")).await?;
    for tool in client.list_tools().await? {
        println!("{:?}", client.call_tool(&tool.name, ()).await?);
    }
    Ok(())
}
