//! Starts a server as a child process, and passes its tools to a model.
//!
//! The child is this program again, and the model is scripted.
//!
//! ```text
//! greet: Hej, Ada
//! I have greeted Ada.
//! ```

use mcp_stack::prelude::*;

/// Greets a user.
#[tool(read_only)]
async fn greet(name: String) -> Result<String, std::env::VarError> {
    Ok(format!("{}, {name}", std::env::var("GREETING")?))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    if std::env::args().any(|argument| argument == "--serve") {
        return Ok(stdio::serve(Server::new("greeter", "1.0").tool(greet)).await?);
    }

    // A child gets `PATH`, `HOME` and the like, but none of your keys unless you pass them.
    let server = Stdio::new(std::env::current_exe()?).arg("--serve").env("GREETING", "Hej");
    let client = Client::connect(server).await?;

    let model = ScriptedModel::new().call("greet", json!({"name": "Ada"}));
    let model = model.text("I have greeted Ada.");
    let answer = generate_text(&model).tools(client.tools().await?).prompt("Greet Ada.").await?;
    for outcome in answer.tool_outcomes() {
        println!("{}: {}", outcome.call.name, outcome.result.text());
    }
    println!("{answer}");
    Ok(client.close().await?)
}
