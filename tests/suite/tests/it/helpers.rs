//! Calls and assertions shared by the tests.

use std::fmt::Debug;
use std::time::Duration;

use mcp_client::{Client, ClientError};
use mcp_core::types::CallToolResult;
use serde_json::{Value, json};

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn to_json(result: &CallToolResult) -> Value {
    serde_json::to_value(result).unwrap()
}

pub fn get_text(result: &CallToolResult) -> String {
    to_json(result)["content"][0]["text"].as_str().unwrap().to_owned()
}

/// Calls `echo`, a read-only tool.
pub async fn call_echo(client: &Client, message: &str) -> Result<String, ClientError> {
    Ok(get_text(&client.call_tool("echo", json!({"message": message})).await?))
}

/// Calls `add_row`, a non-idempotent tool that must never run twice.
pub async fn add_row(client: &Client) -> Result<String, ClientError> {
    Ok(get_text(&client.call_tool("add_row", json!({})).await?))
}

pub async fn list_tool_names(client: &Client) -> Result<Vec<String>, ClientError> {
    Ok(client.list_tools().await?.iter().map(|tool| tool.name.to_string()).collect())
}

/// Asserts that `tools/list` and `tools/call` succeed.
pub async fn assert_calls_succeed(client: &Client) {
    assert_eq!(list_tool_names(client).await.unwrap(), ["echo", "put_row", "add_row"]);
    assert_eq!(call_echo(client, "hello").await.unwrap(), "hello");
}

/// Asserts that `result` is an error whose message contains each of `substrings`, and returns it.
#[track_caller]
pub fn assert_error_contains<T: Debug>(
    result: Result<T, ClientError>,
    substrings: &[&str],
) -> ClientError {
    let error = result.unwrap_err();
    let message = error.to_string();
    for substring in substrings {
        assert!(message.contains(substring), "{substring:?} is missing from: {message}");
    }
    error
}
