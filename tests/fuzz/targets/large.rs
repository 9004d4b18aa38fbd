//! A result large enough for sonic-rs decodes the same as with serde_json.
#![no_main]

use mcp_core::types::{CallToolResult, Page, Reply, ToolDefinition};
use mcp_core::{Frame, Message, Object};
use serde_json::to_string;
use serde_json::value::RawValue;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for (prefix, suffix) in [
        ("", ""),
        (r#""structuredContent":"#, ""),
        (r#""content":[{"type":"text","text":""#, r#""}]"#),
        (r#""content":[{"#, "}]"),
        (r#""tools":[{"name":"t","inputSchema":{},"#, "}]"),
    ] {
        let head = format!(r#"{{"id":1,"result":{{"_":"{}",{prefix}"#, "x".repeat(4 << 10));
        check_decoders_agree([head.as_bytes(), input, suffix.as_bytes(), b"}}"].concat());
    }
});

fn check_decoders_agree(line: Vec<u8>) {
    let Ok(Frame::One(Message::Response(response))) = Frame::parse(line.into()) else { return };
    let Ok(result) = response.outcome else { return };
    // `Payload::decode` uses serde_json, and is the reference.
    if let Ok(Reply::<CallToolResult>::Complete(actual)) = Reply::decode(&result) {
        let expected: CallToolResult =
            result.decode().expect("serde_json must also decode the result");
        assert_eq!(to_string(&actual).unwrap(), to_string(&expected).unwrap());
    }
    if let Ok((actual, errors)) = Page::<ToolDefinition>::decode(&result)
        && errors.is_empty()
    {
        let expected: Page<ToolDefinition> =
            result.decode().expect("serde_json must also decode the result");
        assert_eq!(to_string(&actual).unwrap(), to_string(&expected).unwrap());
    }
    let expected = result.decode::<Object<&RawValue>>();
    assert_eq!(result.for_each_field(drop).is_ok(), expected.is_ok());
    if let Ok(checked) = result.validate() {
        let raw = serde_json::from_slice::<&RawValue>(checked.as_bytes());
        raw.expect("a checked payload must be one valid JSON value");
    }
}
