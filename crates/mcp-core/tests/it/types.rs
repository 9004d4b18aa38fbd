use std::assert_matches;

use mcp_core::types::*;
use mcp_core::{Json, Payload};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{any_json, seeded_config};

fn round_trip<T: serde::Serialize + serde::de::DeserializeOwned>(value: &Value) -> Value {
    serde_json::to_value(serde_json::from_str::<T>(&value.to_string()).unwrap()).unwrap()
}

fn decode_reply<T: MethodResult>(result: Value) -> Result<Reply<T>, mcp_core::JsonError> {
    Reply::decode(&Payload::encode(&result).unwrap())
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn unknown_fields_and_content_types_round_trip(a in any_json(), b in any_json()) {
        let result = json!({
            "content": [
                {"type": "text", "text": "hi", "data": a, "x": b, "annotations": {"priority": 0.25, "y": a}},
                {"type": "image", "data": "AA==", "mimeType": "image/png", "text": b},
                {"type": "resource", "resource": {"uri": "a:b", "text": "t", "z": a}},
                {"type": "resource_link", "uri": "a:b", "name": "b", "data": b},
                {"type": "table", "text": a, "rows": b},
                {"type": "image", "data": "lacks its media type"},
            ],
            "structuredContent": [a],
            "later": b,
        });
        prop_assert_eq!(round_trip::<CallToolResult>(&result), result);
        let page = json!({"tools": [{"name": "t", "inputSchema": {"properties": a}, "x": b}], "nextCursor": "", "y": a});
        prop_assert_eq!(round_trip::<Page<ToolDefinition>>(&page), page);
    }
}

#[test]
fn nulls_and_invalid_hints_are_treated_as_absent() {
    let result = json!({"content": [{"text": "a", "annotations": null, "type": "text"}], "isError": null, "_meta": null});
    assert_eq!(
        round_trip::<CallToolResult>(&result),
        json!({"content": [{"type": "text", "text": "a"}]})
    );
    let page = json!({"resources": [{"uri": "a:b", "name": "b", "size": "big", "icons": 3}], "ttlMs": -1, "nextCursor": null});
    assert_eq!(
        round_trip::<Page<Resource>>(&page),
        json!({"resources": [{"uri": "a:b", "name": "b"}]})
    );
}

#[test]
fn result_is_discriminated_by_result_type() {
    let input_required = json!({"resultType": "input_required", "requestState": "q", "_meta": {}});
    assert_matches!(
        decode_reply::<CallToolResult>(input_required.clone()),
        Ok(Reply::InputRequired(_))
    );
    assert_matches!(
        decode_reply::<ReadResourceResult>(input_required),
        Ok(Reply::InputRequired(_))
    );
    assert!(matches!(
        decode_reply::<CallToolResult>(json!({"content": [], "requestState": "q"})),
        Ok(Reply::Complete(_))
    ));
    assert!(matches!(
        decode_reply::<Json>(json!({"resultType": "task", "taskId": "1", "status": "working"})),
        Ok(Reply::Task(_))
    ));
    let unknown =
        decode_reply::<CallToolResult>(json!({"resultType": "later", "content": []})).unwrap_err();
    assert_eq!(unknown.to_string(), "unknown resultType `later`");
}

#[test]
fn input_request_reports_missing_capability() {
    let find_missing = |request: InputRequest, declared: Value| {
        request
            .missing_capability(&serde_json::from_value(declared).unwrap())
            .map(|required| Json::from(required).to_string())
    };
    let (form, url) = (
        || ElicitRequest::form("?", json!({})).into(),
        || ElicitRequest::url("?", "https://a.test").into(),
    );
    assert_eq!(find_missing(form(), json!({"elicitation": {}})), None);
    assert_eq!(
        find_missing(form(), json!({"elicitation": {"url": {}}})).unwrap(),
        r#"{"elicitation":{"form":{}}}"#
    );
    assert_eq!(
        find_missing(url(), json!({"elicitation": {}})).unwrap(),
        r#"{"elicitation":{"url":{}}}"#
    );
    assert_eq!(find_missing(InputRequest::Roots, json!({})).unwrap(), r#"{"roots":{}}"#);
}
