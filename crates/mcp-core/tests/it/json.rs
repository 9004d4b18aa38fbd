use mcp_core::limits::MAX_DEPTH;
use mcp_core::{Json, Payload};
use proptest::prelude::*;
use serde::Deserialize;

use crate::seeded_config;

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn depth_limit_is_exact_after_arbitrary_strings(texts in prop::collection::vec(r#"([a\[\]{}"]{0,30}\\?){0,4}"#, 1..12)) {
        let rows = texts.iter().map(|text| serde_json::json!({ text: [text] }).to_string() + ",").collect::<String>();
        let build_nested = |depth: usize| format!("[{rows}{}{}]", "[".repeat(depth - 1), "]".repeat(depth - 1));
        prop_assert!(build_nested(MAX_DEPTH).parse::<Json>().is_ok());
        prop_assert!(build_nested(MAX_DEPTH + 1).parse::<Json>().is_err());
    }
}

#[test]
fn key_order_and_large_numbers_are_preserved() {
    let text = r#"{"z":123456789012345678901234567890,"a":1.10}"#;
    assert_eq!(serde_json::to_string(&text.parse::<Json>().unwrap()).unwrap(), text);
}

#[test]
fn multiline_json_is_normalized_to_one_line() {
    assert_eq!(
        "{\r\n  \"a\": \" x\\n \",\n  \"b\": [\n1]\n}".parse::<Json>().unwrap().as_str(),
        r#"{"a": " x\n ","b": [1]}"#
    );
}

#[test]
fn depth_limit_ignores_brackets_in_strings() {
    let build_nested = |depth: usize, filler: &str| {
        format!("{}0{}", format!("[{filler},").repeat(depth), "]".repeat(depth))
    };
    for filler in ["0", r#""]""#, r#""\"]""#, r#""\\""#, r#""[[""#] {
        assert!(build_nested(MAX_DEPTH, filler).parse::<Json>().is_ok(), "{filler}");
        for depth in [MAX_DEPTH + 1, 100_000] {
            assert!(
                build_nested(depth, filler)
                    .parse::<Json>()
                    .unwrap_err()
                    .to_string()
                    .contains("128 levels"),
                "{filler}"
            );
        }
    }
    assert!(format!("[{}[]]", r#"{"a":[1]},"#.repeat(1000)).parse::<Json>().is_ok());
}

#[test]
fn json_deserializes_inside_a_tagged_enum() {
    #[derive(Deserialize)]
    #[serde(tag = "type")]
    enum Tagged {
        Call { input: Json },
    }
    let Tagged::Call { input } =
        serde_json::from_str(r#"{"input":{"n":18446744073709551615},"type":"Call"}"#).unwrap();
    assert_eq!(input.get("n"), Some(u64::MAX));
}

#[test]
fn field_iteration_preserves_source_text() {
    let payload = Payload::from_encoded(r#"{ "a\/" : [1, "}"] ,"b":-1.50e3,"":null }"#);
    let mut fields = Vec::new();
    payload.for_each_field(|field| fields.push((field.key, field.value, field.text))).unwrap();
    let expected = [
        ("a/".into(), r#"[1, "}"]"#, r#""a\/" : [1, "}"]"#),
        ("b".into(), "-1.50e3", r#""b":-1.50e3"#),
        ("".into(), "null", r#""":null"#),
    ];
    assert_eq!(fields, expected);
}

#[test]
fn field_iteration_rejects_invalid_objects() {
    let malformed =
        r#"[] 1 { {,} {"a"} {"a":} {"a":1,} {"a":1"b":2} {"a":01} {a:1} {"a":1}} {"a":1},"id":2"#;
    for text in malformed.split(' ').chain(["{\"a\":\u{c}1}"]) {
        assert!(Payload::from_encoded(text).for_each_field(drop).is_err(), "{text}");
    }
}
