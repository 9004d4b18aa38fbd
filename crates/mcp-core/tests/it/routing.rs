use http::HeaderMap;
use mcp_core::__private::routing::{HeaderParams, decode_value, encode_value};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::seeded_config;

fn parse_params(properties: Value) -> Result<HeaderParams, String> {
    HeaderParams::from_schema(&json!({ "type": "object", "properties": properties }).into())
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn header_encoding_round_trips(text in r"(=\?base64\?)?[ a\t\r\n\x00\x7fé]{0,6}(\?=)?") {
        prop_assert_eq!(decode_value(&encode_value(&text)).unwrap().into_owned(), text);
    }
}

#[test]
fn invalid_annotations_are_rejected() {
    let annotated = |kind: &str, name: &str| json!({ "type": kind, "x-mcp-header": name });
    for (properties, expected_error) in [
        (json!({"a": annotated("string", "")}), "valid header name"),
        (json!({"a": annotated("string", "A\r\nB")}), "valid header name"),
        (json!({"a": annotated("number", "A")}), "not on a string"),
        (json!({"a": annotated("string", "A"), "b": annotated("string", "a")}), "twice"),
        (json!({"a": {"items": annotated("string", "A")}}), "`properties` alone"),
        (
            json!({"a": {"anyOf": [{"properties": {"b": annotated("string", "A")}}]}}),
            "`properties` alone",
        ),
    ] {
        assert!(
            parse_params(properties.clone()).unwrap_err().contains(expected_error),
            "{properties}"
        );
    }
    assert!(
        parse_params(json!({"x-mcp-header": {"type": "string", "default": {"x-mcp-header": 1}}}))
            .unwrap()
            .is_empty()
    );
}

#[test]
fn headers_mirror_arguments_and_mismatches_are_detected() {
    let params = parse_params(json!({
        "n": {"type": "integer", "x-mcp-header": "N"},
        "address": {"properties": {"city": {"type": ["string", "null"], "x-mcp-header": "City"}}},
    }))
    .unwrap();
    let arguments = json!({"n": 42, "address": {"city": "上海"}}).into();
    let mut headers = params.headers(&arguments).unwrap();
    assert_eq!(
        [&headers["mcp-param-n"], &headers["mcp-param-city"]],
        ["42", "=?base64?5LiK5rW3?="]
    );
    for (header_value, is_match) in [("42", true), ("42.0", true), ("43", false)] {
        headers.insert("mcp-param-n", header_value.parse().unwrap());
        assert_eq!(params.check(&arguments, &headers).is_ok(), is_match, "{header_value}");
    }
    assert!(params.check(&arguments, &HeaderMap::new()).is_err());
    assert!(params.headers(&json!({"address": {"city": null}}).into()).unwrap().is_empty());
    assert!(params.headers(&json!({"n": 1u64 << 53}).into()).unwrap_err().contains("`n`"));
}
