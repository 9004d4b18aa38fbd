//! Elicitation: a tool requests input from the user. One tool and one handler serve every protocol version.
//!
//! ```text
//! elicitation: How many of you are coming?
//! 2026-07-28: Booked a table for 4
//! elicitation: How many of you are coming?
//! 2025-11-25: Booked a table for 4
//! ```

use mcp_stack::prelude::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Party {
    guests: u32,
}

/// Books a table.
#[tool]
async fn book(cx: Context) -> anyhow::Result<String> {
    // Until the user responds, `?` returns; the tool then runs again from its start. Elicit before any side effect.
    Ok(match cx.elicit::<Party>("party", "How many of you are coming?")? {
        Some(party) => format!("Booked a table for {}", party.guests),
        None => "Nothing was booked".into(),
    })
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = Server::new("restaurant", "1.0").tool(book);
    let input_handler = InputHandler::new().form(async |request| {
        // An application shows `request.fields()` as a form, and lets the user decline.
        println!("elicitation: {}", request.message);
        Ok(ElicitResult::accept(json!({"guests": 4})))
    });

    for era in [Era::Modern, Era::Legacy] {
        let client =
            Client::builder().era(era).input(input_handler.clone()).connect(server.clone()).await?;
        let booking = client.call_tool("book", ()).await?;
        println!("{}: {}", client.version(), booking.text());
    }
    Ok(())
}
