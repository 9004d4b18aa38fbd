//! Large results may use the SIMD parser, and must decode identically to small ones.

use mcp_core::types::{CallToolResult, Page, ReadResourceResult, Reply, ToolDefinition};
use mcp_core::{Frame, JsonError, Message, Payload};
use proptest::prelude::*;
use serde::Serialize;

use crate::{any_json, seeded_config};

/// Result templates with the placeholder `@` at each position where the parser branches.
const TEMPLATES: [&str; 12] = [
    r#""content":[{"type":"text","text":@}]"#,
    r#""content":[{"data":@,"mimeType":"a/b","type":"image"}]"#,
    r#""content":[{"type":"text","text":"","annotations":{"priority":@}},@]"#,
    r#""content":[{"type":"resource","resource":{"uri":"a:b","text":@}}]"#,
    r#""content":@"#,
    r#""structuredContent":@,"_meta":@"#,
    r#""isError":@"#,
    r#""resultType":@"#,
    r#"@:@"#,
    r#""contents":[{"uri":"a:b","blob":@}],"ttlMs":@"#,
    r#""tools":[{"name":"t","inputSchema":@,"annotations":@},{"name":@,"inputSchema":{}}]"#,
    r#""tools":@,"nextCursor":@"#,
];

/// Decodes a padded result with `fields` through every API, and returns the outputs without the
/// padding.
fn decode_all(fields: &str, padding: usize) -> [String; 5] {
    fn format_result(decoded: Result<impl Serialize, JsonError>) -> String {
        decoded.map_or_else(
            |error| error.to_string(),
            |decoded| serde_json::to_string(&decoded).unwrap(),
        )
    }
    fn into_complete<T>(reply: Reply<T>) -> Option<T> {
        if let Reply::Complete(result) = reply { Some(result) } else { None }
    }
    let line = format!(r#"{{"id":1,"result":{{"padding":"{}",{fields}}}}}"#, "x".repeat(padding));
    let Ok(Frame::One(Message::Response(response))) = Frame::parse(line.into()) else {
        return Default::default();
    };
    let result: Payload = response.outcome.unwrap();
    let mut fields = Vec::new();
    [
        format_result(
            result.for_each_field(|field| fields.push(field.text)).map(|()| fields.join(",")),
        ),
        format_result(Reply::<CallToolResult>::decode(&result).map(into_complete)),
        format_result(Reply::<ReadResourceResult>::decode(&result).map(into_complete)),
        format_result(Page::<ToolDefinition>::decode(&result)),
        format_result(
            result.validate().map(|result| String::from_utf8_lossy(result.as_bytes()).into_owned()),
        ),
    ]
    .map(|output| {
        let without_position = output.rsplit_once(" at line ").filter(|_| !output.ends_with(']'));
        without_position.map_or(&*output, |(cause, _)| cause).replace(&"x".repeat(padding), "")
    })
}

fn assert_parsers_agree(value: &str) {
    for template in TEMPLATES {
        let fields = template.replace('@', value);
        assert_eq!(decode_all(&fields, 100_000), decode_all(&fields, 100), "{fields}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..seeded_config() })]

    #[test]
    fn parsers_agree_on_arbitrary_values(value in any_json(), is_pretty in any::<bool>()) {
        assert_parsers_agree(&if is_pretty { format!("{value:#}") } else { value.to_string() });
    }
}

#[test]
fn parsers_agree_on_grammar_edge_cases() {
    let numbers = "-0 0.1e-400 1e400 2.2250738585072011e-308 18446744073709551616 01 1. .5 - 1e +1";
    let strings = r#""\ud83c" "\ud83c\udf89" "\u0000" "\u00e" "\x" "\/" "\"#;
    let others = r#"[1,] {"a":1,} {"a"} {1:1} [} nul truefalse NaN 1}} 1},"id":2,"x":{"y":1"#;
    [numbers, strings, others]
        .iter()
        .flat_map(|values| values.split(' '))
        .for_each(assert_parsers_agree);
    ["\"\t\"", "\"\u{7f}\"", "\u{c}1", "\u{a0}1", "\0", ""]
        .into_iter()
        .for_each(assert_parsers_agree);
}

#[test]
fn parsers_agree_on_deep_nesting() {
    for depth in [120, 128, 129, 200, 5_000] {
        assert_parsers_agree(&format!("{}{}", "[".repeat(depth), "]".repeat(depth)));
    }
}

#[test]
fn raw_fields_of_a_large_result_preserve_source_text() {
    let rows =
        format!("[{}1.10]", r#"{"z":123456789012345678901234567890, "a":"\u00e9"},"#.repeat(500));
    let result = Payload::from_encoded(format!(r#"{{"structuredContent": {rows} }}"#));
    let Ok(Reply::<CallToolResult>::Complete(result)) = Reply::decode(&result) else { panic!() };
    assert_eq!(result.structured_content.unwrap().as_str(), rows);
}
