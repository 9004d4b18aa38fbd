use mcp_tools::provider::Provider;
use serde_json::json;

use super::convert;

fn restore(text: &str) -> Result<String, String> {
    let options = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
    let schema = json!({"properties": {
        "opts": options,
        "list": {"type": "array", "items": options},
        "q": {"type": "string"},
        "either": {"anyOf": [options, {"type": "string"}]},
        "untyped": {},
        "next": {"$ref": "#"},
    }});
    let restored = convert(Provider::Portable, &schema).0.restore(text);
    restored.map(|arguments| arguments.as_str().to_owned()).map_err(|error| error.to_string())
}

#[test]
fn blank_arguments_become_an_empty_object() {
    for text in ["", " \n", "null", "{}"] {
        assert_eq!(restore(text).unwrap(), "{}");
    }
}

#[test]
fn non_object_arguments_produce_an_error_for_the_model() {
    assert_eq!(
        restore("[1]").unwrap_err(),
        "The arguments are a JSON array, not an object. Send one JSON object that follows the schema."
    );
    assert!(restore(r#""hello""#).unwrap_err().contains("a JSON string"));
    for text in [r#"{"q":"#, "{} {}", "{'q': 1}"] {
        assert!(restore(text).unwrap_err().contains("not valid JSON"), "{text}");
    }
}

#[test]
fn json_string_is_unwrapped_where_the_schema_allows_no_string() {
    assert_eq!(restore(r#"{"opts":"{\"n\":1}"}"#).unwrap(), r#"{"opts":{"n":1}}"#);
    assert_eq!(restore(r#"{"list":"[{\"n\":\"2\"}]"}"#).unwrap(), r#"{"list":[{"n":2}]}"#);
    assert_eq!(restore(r#""{\"q\":\"x\"}""#).unwrap(), r#"{"q":"x"}"#);
}

#[test]
fn json_string_is_preserved_elsewhere() {
    for text in [
        r#"{"q":"{}"}"#,
        r#"{"either":"{}"}"#,
        r#"{"untyped":"1"}"#,
        r#"{"unknown":"[]"}"#,
        r#"{"opts":"[1]"}"#,
    ] {
        assert_eq!(restore(text).unwrap(), text);
    }
}

#[test]
fn restore_preserves_key_order_and_numeric_precision() {
    let restored = restore(
        r#"{"z":123456789012345678901234567890,"opts":"{\"n\":9223372036854775001}","a":1.10}"#,
    );
    assert_eq!(
        restored.unwrap(),
        r#"{"z":123456789012345678901234567890,"opts":{"n":9223372036854775001},"a":1.10}"#
    );
}

#[test]
fn nesting_over_the_depth_limit_is_rejected() {
    let nested =
        |levels: usize| format!("{}{{}}{}", r#"{"next":"#.repeat(levels), "}".repeat(levels));
    assert!(restore(&nested(60)).is_ok());
    assert!(restore(&nested(10_000)).unwrap_err().contains("nested more than 64 levels"));
}

#[test]
fn null_is_removed_only_for_an_optional_property_that_is_not_nullable() {
    let nested = r#"{"q":null,"list":[{"n":null}],"next":{"either":null,"opts":{"n":null}}}"#;
    assert_eq!(restore(nested).unwrap(), r#"{"list":[{}],"next":{"opts":{}}}"#);
    let properties = json!({"a": {"type": "string"}, "b": {"type": ["string", "null"]}, "c": {}});
    let schema = json!({"properties": properties, "required": ["a"]});
    let arguments = r#"{"a":null,"b":null,"c":null,"undeclared":null}"#;
    assert_eq!(
        convert(Provider::OpenAi, &schema).0.restore(arguments).unwrap().as_str(),
        arguments
    );
}
