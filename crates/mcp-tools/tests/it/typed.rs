use mcp_tools::{Override, ToolErrorKind, ToolSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::support::*;

#[derive(Serialize, Deserialize, JsonSchema)]
struct Add {
    a: u64,
    b: Option<u64>,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Sum {
    sum: u64,
}

#[tokio::test]
async fn overrides_are_an_allowlist_and_forward_only_declared_fields() {
    let log = EventLog::default();
    let tools = ToolSet::from([log.tool("add"), log.tool("drop_table")])
        .overrides([Override::input::<Add>("add")]);
    assert_eq!(tool_names(&tools), ["add"]);
    let add = tools.snapshot()[0].clone();
    assert_eq!(add.definition().input_schema.get::<Vec<String>>("required").unwrap(), ["a"]);

    call_tool(&add, r#"{"a":9223372036854775001,"force":true}"#).await.unwrap();
    call_tool(&add, r#"{"a":1,"b":null}"#).await.unwrap();
    assert_eq!(
        call_tool(&add, r#"{"a":"many"}"#).await.unwrap_err().kind(),
        ToolErrorKind::InvalidArguments
    );
    assert_eq!(log.take(), [r#"add {"a":9223372036854775001}"#, r#"add {"a":1,"b":null}"#]);
}

#[tokio::test]
async fn output_comes_from_structured_content_or_else_from_json_in_the_text() {
    let text = |text: &str| json!({"type": "text", "text": text});
    let cases = [
        (json!({"content": [text(r#"{"sum":1}"#)], "structuredContent": {"sum": 42}}), Ok(42)),
        (json!({"content": [text("The sum:"), text(r#"{"sum":42}"#)]}), Ok(42)),
        (json!({"content": [text("forty-two")]}), Err("not of the expected type")),
        (
            json!({"content": [text("see data")], "structuredContent": {"total": 42}}),
            Err("missing field `sum`"),
        ),
        (json!({"content": [text("overflow")], "isError": true}), Err("overflow")),
    ];
    for (result, expected) in cases {
        let tools = ToolSet::from(constant_tool(&result));
        let direct = tools.typed::<Add, Sum>("tool").unwrap().call(&Add { a: 2, b: None }).await;
        let checked = tools.overrides([Override::new::<Add, Sum>("tool")]).snapshot();
        let checked = call_tool(&checked[0], r#"{"a":2}"#).await.unwrap();
        match expected {
            Ok(sum) => {
                assert_eq!(direct.unwrap(), Sum { sum });
                assert_eq!(checked.structured_content.unwrap().get("sum"), Some(sum));
            }
            Err(message) => {
                assert!(direct.unwrap_err().to_string().contains(message), "{result}");
                assert!(checked.is_error() && checked.text().contains(message));
                assert!(checked.text().contains(result["content"][0]["text"].as_str().unwrap()));
            }
        }
    }
}

#[tokio::test]
async fn plain_text_is_a_string_even_when_it_is_valid_json() {
    let tools = ToolSet::from(named_tool("42"));
    assert_eq!(tools.typed::<(), String>("42").unwrap().call(&()).await.unwrap(), "42");
    assert_eq!(tools.typed::<(), u8>("42").unwrap().call(&()).await.unwrap(), 42);
    let missing = tools.typed::<(), u8>("43").unwrap_err();
    assert_eq!(missing.to_string(), r#"there is no tool named `43`; the set has ["42"]"#);
}

#[tokio::test]
async fn a_failed_typed_call_is_a_standard_error_that_keeps_its_kind() {
    let original_error = mcp_tools::ToolError::outcome_unknown("the connection closed");
    let error = original_error.clone();
    let tool = mcp_tools::Tool::new("pay", "Pays.", move || {
        std::future::ready(Err::<(), _>(error.clone()))
    });
    let failure =
        ToolSet::from(tool).typed::<(), String>("pay").unwrap().call(&()).await.unwrap_err();

    let boxed: Box<dyn std::error::Error + Send + Sync> = failure.into();
    assert_eq!(boxed.to_string(), "the connection closed");
    assert_eq!(mcp_tools::ToolError::from(boxed), original_error);
}
