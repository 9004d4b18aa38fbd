//! A destructive tool waits for approval: first from a callback, then in a run that is paused and stored.
//!
//! The model is scripted.
//!
//! ```text
//! {"path":"thesis.tex"} was Denied
//! waiting: delete_file {"path":"old.log"}
//! deleting old.log
//! The log is gone.
//! ```

use anyhow::Context as _;
use mcp_stack::prelude::*;

/// Deletes a file.
#[tool(destructive)]
async fn delete_file(path: &str) {
    println!("deleting {path}");
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::connect(Server::new("files", "1.0").tool(delete_file)).await?;
    let tools = client.tools().await?;

    let model = ScriptedModel::new().call("delete_file", json!({"path": "thesis.tex"}));
    let answer = generate_text(model.text("I may not."))
        .tools(&tools)
        .approve(async |call| call.arguments.get::<String>("path").is_some_and(is_log_file))
        .prompt("Delete the thesis.")
        .await?;
    for outcome in answer.tool_outcomes() {
        println!("{} was {:?}", outcome.call.arguments, outcome.status);
    }

    // With no callback the run stops, and any process can resume it.
    let model = ScriptedModel::new().call("delete_file", json!({"path": "old.log"}));
    let model = model.text("The log is gone.");
    let answer = generate_text(&model).tools(&tools).prompt("Delete the log.").await?;
    let stored = serde_json::to_string(&answer.paused.context("the run did not pause")?)?;

    let decided = serde_json::from_str::<PausedRun>(&stored)?.decide_each(|call| {
        println!("waiting: {} {}", call.name, call.arguments);
        Decision::Approve
    });
    println!("{}", generate_text(&model).tools(&tools).resume(decided).await?);
    Ok(())
}

fn is_log_file(path: String) -> bool {
    path.ends_with(".log")
}
