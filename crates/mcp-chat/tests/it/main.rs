//! Tests of the chat handler. `cargo xtask conformance --only ui-stream` also drives it with the AI
//! SDK's client, and mcp-redis has the stores' contract tests.

mod approvals;
mod elicitation;
mod history;
mod http_interface;
#[cfg(feature = "sqlite")]
mod sqlite;
mod support;
