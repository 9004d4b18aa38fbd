//! Checks our UI message stream with the AI SDK's chat client.

use super::Table;
use crate::process::capture_output;
use crate::{cargo, fixtures};

pub fn run(table: &Table) {
    for check in ["tools", "error"] {
        table.check(&format!("ui-stream/{check}"), || {
            let backend = cargo::program("ui-chat")?;
            capture_output(
                fixtures::new_node_script_command("ui-chat.mjs")?.arg(backend).arg(check),
            )
        });
    }
    for check in ["elicitation", "approval", "growth", "restart", "replica", "context", "stderr"] {
        table.check(&format!("ui-stream/backend-{check}"), || {
            let backend = cargo::program("chat_backend")?;
            let mut script = fixtures::new_node_script_command("chat-backend.mjs")?;
            capture_output(script.arg(backend).arg(check))
        });
    }
}
