//! Receives a call's progress notifications, then runs the same tool as a task that outlives its client.
//!
//! ```text
//! 1 of 3
//! 2 of 3
//! 3 of 3
//! Indexed 3 files
//! as a task: Indexed 5 files
//! ```

use std::time::Duration;

use mcp_stack::prelude::*;

/// Indexes files.
#[tool]
async fn index(files: u32, cx: Context) -> String {
    for indexed_count in 1..=files {
        tokio::time::sleep(Duration::from_millis(20)).await;
        cx.progress(indexed_count, files);
    }
    format!("Indexed {files} files")
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = Server::new("search", "1.0").tool(index).tool(index().rename("reindex").task());
    let listener = HttpService::new(server).bind("127.0.0.1:0").await?;
    let url = listener.url();
    tokio::spawn(listener.run());

    let client = Client::connect(Http::new(&url)).await?;
    let call = client.call_tool("index", json!({"files": 3}));
    let call = call
        .on_progress(|update| println!("{} of {}", update.progress, update.total.unwrap_or(0.0)));
    println!("{}", call.await?.text());

    // Awaiting a call waits for its task too. `step` returns the task handle instead.
    let Step::Task(task) = client.call_tool("reindex", json!({"files": 5})).step().await? else {
        anyhow::bail!("the server did not start a task");
    };
    let saved = serde_json::to_string(&task.save())?;
    client.close().await?;

    let second_client = Client::connect(Http::new(&url)).await?;
    let result = second_client.resume_task(serde_json::from_str(&saved)?).wait().await?;
    println!("as a task: {}", result.text());
    Ok(())
}
