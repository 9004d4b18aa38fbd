//! Error masking, strict arguments, shared state and test users, through a server and its client.

use std::sync::Arc;

use mcp_client::Client;
use mcp_core::Identity;
use mcp_core::types::{Resource, ResourceTemplate};
use mcp_server::Server;
use mcp_tools::{Context, Tool, ToolError, clone_per_call, with_state};
use serde_json::json;

use crate::support::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Page {
    name: String,
}

struct Wiki(String);

impl Wiki {
    async fn read_index(&self) -> Result<String, ToolError> {
        Ok(self.0.clone())
    }

    async fn read_page(&self, Page { name }: Page) -> Result<String, ToolError> {
        Ok(format!("{} {name}", self.0))
    }

    async fn greet_user(&self, cx: Context) -> Result<String, ToolError> {
        Ok(format!("{} {}", self.0, cx.identity().ok_or("no user")?.subject))
    }
}

#[tokio::test]
async fn methods_and_async_closures_share_state_between_resources_and_prompts() {
    let wiki = Arc::new(Wiki("wiki".into()));
    let server = Server::new("wiki", "1.0")
        .resource(Resource::new("wiki://index", "index"), with_state(&wiki, Wiki::read_index))
        .template(
            ResourceTemplate::new("page://{name}", "page"),
            with_state(&wiki, Wiki::read_page),
        )
        .prompt("greet", "", with_state(&wiki, Wiki::greet_user))
        .prompt("edit", "", clone_per_call(async move |page: Page| wiki.read_page(page).await));
    let client = Client::connect(server.as_user(Identity::new("a"))).await.unwrap();
    let results = json!([
        client.read_resource("wiki://index").await.unwrap().contents,
        client.read_resource("page://home").await.unwrap().contents,
        client.get_prompt("greet", ()).await.unwrap().messages[0].content,
        client.get_prompt("edit", json!({"name": "faq"})).await.unwrap().messages[0].content,
    ]);
    let texts = [&results[0][0], &results[1][0], &results[2], &results[3]]
        .map(|item| item["text"].as_str().unwrap());
    assert_eq!(texts, ["wiki", "wiki home", "wiki a", "wiki faq"]);
}

#[tokio::test]
async fn test_user_needs_the_scopes_of_a_tool() {
    let server = Server::new("files", "1.0").tool(named_tool("delete").scopes(["write"]));
    for (scope, is_allowed) in [("read", false), ("write", true)] {
        let client =
            Client::connect(server.as_user(Identity::new("a").with_scopes([scope]))).await.unwrap();
        assert_eq!(client.call_tool("delete", ()).await.is_ok(), is_allowed);
    }
}

#[tokio::test]
async fn masking_hides_converted_errors_of_every_handler_but_not_explicit_ones() {
    async fn fail_internally() -> Result<String, ToolError> {
        Err(std::io::Error::other("hunter2"))?
    }
    let explicit =
        EventLog::default().tool_with_result("explicit", Err(ToolError::failed("No such city.")));
    let server = Server::new("db", "1.0")
        .tools([
            Tool::new("plain", "", fail_internally),
            Tool::new("task", "", fail_internally).task(),
            explicit,
        ])
        .prompt("prompt", "", fail_internally)
        .resource(Resource::new("db://rows", "rows"), fail_internally);
    for (server, expected) in
        [(server.clone(), "hunter2"), (server.mask_errors(), "An internal error occurred.")]
    {
        let client = Client::connect(server).await.unwrap();
        for name in ["plain", "task"] {
            assert_eq!(client.call_tool(name, ()).await.unwrap().text(), expected);
        }
        assert!(client.get_prompt("prompt", ()).await.unwrap_err().to_string().contains(expected));
        assert!(
            client.read_resource("db://rows").await.unwrap_err().to_string().contains(expected)
        );
        assert_eq!(client.call_tool("explicit", ()).await.unwrap().text(), "No such city.");
    }
}

#[tokio::test]
async fn unknown_argument_is_rejected_only_on_request_and_only_by_a_closed_schema() {
    let tool = Tool::new("read", "", async |Page { name }| Ok(name));
    let arguments = r#"{"name":"a","nmae":"b"}"#;
    assert!(call_tool(&tool, arguments).await.is_ok());
    let strict = tool.reject_unknown_arguments();
    assert_eq!(strict.definition().input_schema.get("additionalProperties"), Some(false));
    assert!(call_tool(&strict, r#"{"name":"a"}"#).await.is_ok());
    let error = call_tool(&strict, arguments).await.unwrap_err();
    assert_eq!(error.to_string(), "Unknown argument `nmae`: expected only `name`");
    let open = with_schema(
        named_tool("open"),
        json!({"type": "object", "additionalProperties": {"type": "string"}}),
    );
    assert!(call_tool(&open.reject_unknown_arguments(), arguments).await.is_ok());
}
