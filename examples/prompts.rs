//! Lists a server's prompts, completes an argument, and gets a prompt.
//!
//! ```text
//! review: Reviews code.
//! "ru" could be ["ruby", "rust"]
//! User: Review this rust: fn main() {}
//! ```

use mcp_stack::prelude::*;
use mcp_stack::protocol::types::{CompleteParams, Reference};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Review {
    /// The programming language.
    language: String,
    /// The code to review.
    code: String,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = Server::new("reviews", "1.0")
        .prompt("review", "Reviews code.", async |Review { language, code }| {
            Ok(format!("Review this {language}: {code}"))
        })
        .completion(Reference::prompt("review"), "language", async |params: CompleteParams| {
            let languages = ["python", "ruby", "rust"].map(String::from).into_iter();
            Ok(languages.filter(|name| name.starts_with(&params.argument.value)).collect())
        });
    let client = Client::connect(server).await?;

    for prompt in client.list_prompts().await? {
        println!("{}: {}", prompt.name, prompt.description.unwrap_or_default());
    }

    let result = client.complete(Reference::prompt("review"), "language", "ru", &[]).await?;
    println!("\"ru\" could be {:?}", result.completion.values);

    let arguments = json!({"language": "rust", "code": "fn main() {}"});
    for message in client.get_prompt("review", arguments).await?.messages {
        println!("{:?}: {}", message.role, message.content.as_text().unwrap_or_default());
    }
    Ok(())
}
