//! Starts an MCP server, lists its tools, and lets a model use them.
//!
//! ```text
//! cargo run --example quickstart                              # a scripted model, with no key
//! cargo run --example quickstart -- --model gpt-5-mini        # a provider, with its key in the environment
//! cargo run --example quickstart -- --model NAME --base-url http://127.0.0.1:8080/v1
//! ```
//!
//! The server is this same program, started again with `--serve`.

use std::env;

use anyhow::{Result, bail};
use mcp_stack::prelude::*;
use mcp_stack::tools::model::{ChatPart, ModelResponse};

/// Adds two numbers.
#[tool(read_only)]
fn add(a: i32, b: i32) -> i64 {
    i64::from(a) + i64::from(b)
}

/// Counts the words in a text.
#[tool(read_only)]
fn count_words(text: &str) -> usize {
    text.split_whitespace().count()
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--serve"] => {
            Ok(stdio::serve(Server::new("quickstart", "1.0").tool(add).tool(count_words)).await?)
        }
        ["--model", name] => run_agent(Model::new(name)?).await,
        ["--model", name, "--base-url", url] => run_agent(Model::with_base_url(name, url)?).await,
        [] => {
            println!("Using a scripted model; pass `-- --model NAME` for a real one.\n");
            run_agent(build_scripted_model()).await
        }
        _ => bail!("usage: quickstart [--model NAME [--base-url URL]]"),
    }
}

async fn run_agent(model: impl LanguageModel) -> Result<()> {
    // Any other server works here, such as `Stdio::new("npx").args([..])` or `Http::new(url)`.
    let client = Client::connect(Stdio::new(env::current_exe()?).arg("--serve")).await?;
    let tools = client.tools().await?;
    println!("The server speaks MCP {} and has these tools:", client.version());
    for tool in &tools.snapshot() {
        println!(
            "  {}: {}",
            tool.name(),
            tool.definition().description.as_deref().unwrap_or_default()
        );
    }

    let prompt = "What is 2 + 40? Use a tool.";
    println!("\n> {prompt}");
    let mut parts = stream_text(model).tools(tools).prompt(prompt);
    while let Some(part) = parts.next().await {
        // An error is printed once, when `main` returns it.
        if !matches!(part, Part::Error(_)) {
            print!("{part}");
        }
    }
    parts.answer().await?;
    Ok(client.close().await?)
}

/// Calls `add`, and then responds with the tool's result.
fn build_scripted_model() -> ScriptedModel {
    ScriptedModel::new().call("add", json!({"a": 2, "b": 40})).with(|request| {
        let mut parts = request.messages.iter().flat_map(|message| &message.parts);
        let sum = parts.find_map(ChatPart::as_tool_reply).map_or("unknown", |reply| &reply.text);
        Ok(ModelResponse::from_text(format!("2 + 40 is {sum}.")))
    })
}
