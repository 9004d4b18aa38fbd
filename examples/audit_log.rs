//! A server whose middleware writes one audit line to stderr for each call.
//!
//! ```text
//! Closed ticket 7.
//! ```

use mcp_stack::prelude::*;

/// Closes a ticket.
#[tool]
fn close_ticket(id: u32) -> String {
    format!("Closed ticket {id}.")
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let audit_log = async |call: Invocation, next: Next| {
        let outcome = next.run(call.clone()).await;
        let status = CallStatus::from_outcome(&outcome);
        if status != CallStatus::InputRequired {
            // `{:?}` escapes the client's text, so that it cannot forge a line.
            let (subject, method, name) = (call.subject(), call.method(), call.name());
            eprintln!("{subject:?} {method:?} {name:?} {status:?} {:?}", call.elapsed());
        }
        outcome
    };
    let server = Server::new("tickets", "1.0").tool(close_ticket).layer(audit_log);

    let client = Client::connect(server).await?;
    println!("{}", client.call_tool("close_ticket", json!({ "id": 7 })).await?.text());
    Ok(())
}
