//! A minimal client, for measuring build time. `small-ours` is the same program on mcp-stack.

use rmcp::ServiceExt;
use rmcp::model::CallToolRequestParams;
use rmcp::transport::TokioChildProcess;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = ().serve(TokioChildProcess::new(tokio::process::Command::new("server"))?).await?;
    for tool in client.list_all_tools().await? {
        println!("{:?}", client.call_tool(CallToolRequestParams::new(tool.name)).await?);
    }
    Ok(())
}
