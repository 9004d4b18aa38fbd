//! Streams the parts of a run: calls, their progress and results, and the model's text.
//!
//! The model is scripted. `print!("{part}")` prints a transcript instead of the `match`.
//!
//! ```text
//! calling count_words with {"text":"to be or not"}
//! progress 1
//! result: 4
//! It has four words.
//! stopped: Answered
//! ```

use mcp_stack::prelude::*;

/// Counts the words of a text.
#[tool(read_only)]
async fn count_words(text: &str, cx: Context) -> String {
    cx.progress(1, 1);
    text.split_whitespace().count().to_string()
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::connect(Server::new("words", "1.0").tool(count_words)).await?;
    let model = ScriptedModel::new()
        .call("count_words", json!({"text": "to be or not"}))
        .text("It has four words.");

    // Dropping the stream cancels the run, and its calls on their servers.
    let mut parts = stream_text(&model).tools(client.tools().await?).prompt("How long is it?");
    while let Some(part) = parts.next().await {
        match part {
            Part::ToolCall(call) => println!("calling {} with {}", call.name, call.arguments),
            Part::ToolProgress { progress, .. } => println!("progress {progress}"),
            Part::ToolResult(outcome) => println!("result: {}", outcome.result.text()),
            Part::ToolError(outcome) => println!("failed: {}", outcome.result.text()),
            Part::Text(text) => print!("{text}"),
            Part::Error(error) => anyhow::bail!(error),
            Part::Finish { stop, .. } => println!("\nstopped: {stop:?}"),
            _ => {}
        }
    }
    Ok(())
}
