use mcp_core::{Bytes, Frame, Json, Message, ParseError, Request, RequestId, Response, RpcError};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{any_json, seeded_config};

fn parse_message(text: impl AsRef<[u8]>) -> Result<Message, ParseError> {
    Frame::parse(Bytes::copy_from_slice(text.as_ref()))?.into_messages().next().unwrap()
}

fn parse_response(text: impl AsRef<[u8]>) -> Response {
    match parse_message(text) {
        Ok(Message::Response(response)) => response,
        other => panic!("{other:?}"),
    }
}

fn parse_request(text: &str) -> Request {
    match parse_message(text) {
        Ok(Message::Request(request)) => request,
        other => panic!("{other:?}"),
    }
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn parsing_is_independent_of_field_order_and_whitespace(
        (payload, unknown) in (any_json(), prop::option::of(any_json())),
        id in prop_oneof![any::<i64>().prop_map(Value::from), "[a\"\\\\}]{0,4}".prop_map(Value::from)],
        (is_request, pretty) in any::<(bool, bool)>(),
        order in Just([0, 1, 2, 3, 4]).prop_shuffle(),
    ) {
        let fields = [
            Some(("jsonrpc", json!("2.0"))),
            Some(("id", id)),
            Some((if is_request { "params" } else { "result" }, json!({ "value": payload }))),
            is_request.then(|| ("method", json!("tools/call"))),
            unknown.map(|value| ("unknown", value)),
        ];
        let format_field = |(key, value): &(&str, Value)| if pretty { format!("\r\n \"{key}\" : {value:#} ") } else { format!("\"{key}\":{value}") };
        let text = order.iter().filter_map(|&index| fields[index].as_ref().map(format_field)).collect::<Vec<_>>().join(",");

        let line = parse_message(format!("{{{text}}}")).unwrap().to_bytes();
        prop_assert!(!line.contains(&b'\n') && !line.contains(&b'\r'));
        prop_assert_eq!(serde_json::from_slice::<Value>(&line).unwrap(), Value::from_iter(fields.into_iter().take(4).flatten()));
    }

    #[test]
    fn parsed_message_serializes_to_valid_json(middle in r#"([{}\[\]:,"\\1 ]|"id":2|"x":\{\}|"error":|null){0,8}"#) {
        if let Ok(message) = parse_message(format!(r#"{{"id":1,"result":{{{middle}}}}}"#)) {
            let written: Value = serde_json::from_slice(&message.to_bytes()).unwrap();
            prop_assert_eq!(written.as_object().unwrap().len(), 3);
        }
    }
}

#[test]
fn forwarded_payload_cannot_inject_envelope_fields() {
    let mut forwarded = parse_response(r#"{"id":1,"result":{},"id":666,"x":{}}"#);
    forwarded.id = Some(2.into());
    let written = String::from_utf8(Message::from(forwarded).to_bytes().into()).unwrap();
    assert!(written.starts_with(r#"{"jsonrpc":"2.0","id":2,"error":{"code":-32603"#), "{written}");
}

#[test]
fn response_with_error_and_result_is_never_a_success() {
    let error = r#"{"code":-1,"message":"no"}"#;
    assert_eq!(
        parse_response(format!(r#"{{"id":1,"result":null,"error":{error}}}"#))
            .outcome
            .unwrap_err()
            .code,
        -1
    );
    let ambiguous =
        parse_response(format!(r#"{{"id":1,"result":{{}},"error":{error}}}"#)).outcome.unwrap();
    assert!(ambiguous.decode::<Json>().unwrap_err().to_string().contains(error));
    assert!(
        parse_response(r#"{"id":1,"result":{},"error":null}"#)
            .outcome
            .unwrap()
            .decode::<Json>()
            .is_ok()
    );
}

#[test]
fn nonstandard_errors_preserve_their_message() {
    for (error, code, message) in [
        (r#""boom""#, RpcError::INTERNAL_ERROR, "boom"),
        (r#"{"code":"-32602","message":"bad"}"#, RpcError::INVALID_PARAMS, "bad"),
        (r#"{"code":5}"#, 5, r#"{"code":5}"#),
    ] {
        assert_eq!(
            parse_response(format!(r#"{{"id":1,"error":{error}}}"#)).outcome.unwrap_err(),
            RpcError::new(code, message)
        );
    }
}

#[test]
fn ids_are_echoed_unchanged() {
    for id in ["7", r#""7""#, "7.0", "-0.5", "18446744073709551615", r#""""#] {
        let request = parse_request(&format!(r#"{{"id":{id},"method":"ping"}}"#));
        let line = Message::from(Response::new(request.id, Ok(Default::default()))).to_bytes();
        assert_eq!(line, format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{}}}}"#));
    }
}

#[test]
fn ids_match_across_types_only_by_their_decimal_text() {
    let matches = |id: &str| {
        parse_response(format!(r#"{{"id":{id},"result":{{}}}}"#))
            .id
            .unwrap()
            .matches(&RequestId::from(7))
    };
    assert_eq!(
        ["7", r#""7""#, "7.0", r#""07""#, r#""+7""#, "7.5"].map(matches),
        [true, true, true, false, false, false]
    );
}

#[test]
fn escaped_keys_and_byte_order_mark_are_parsed() {
    assert_eq!(
        parse_request("\u{feff}{\"i\\u0064\":1,\"method\":\"tools\\/call\",\"params\":{}}").method,
        "tools/call"
    );
}

#[test]
fn invalid_unicode_becomes_replacement_characters() {
    let decode_text = |raw: &[u8]| {
        let line = [br#"{"id":1,"result":{"t":""#, raw, br#""}}"#].concat();
        parse_response(line).outcome.unwrap().get::<String>("t").unwrap()
    };
    assert_eq!(decode_text(br"cut \ud83c"), "cut \u{fffd}");
    assert_eq!(decode_text(br"\uDF89 \ud83c\ud83c\udf89"), "\u{fffd} \u{fffd}🎉");
    assert_eq!(decode_text(br"\\ud83c"), r"\ud83c");
    assert_eq!(decode_text(b"caf\xe9"), "caf\u{fffd}");
}

#[test]
fn invalid_input_returns_expected_error_code() {
    let error_code =
        |text: &str| parse_message(text).unwrap_err().to_response().outcome.unwrap_err().code;
    assert_eq!(["warming cache...", r#"{"id":1,"#].map(error_code), [RpcError::PARSE_ERROR; 2]);
    let long_batch = format!("[{}1]", "1,".repeat(mcp_core::limits::MAX_BATCH_LENGTH));
    let invalid = [
        "42",
        "[]",
        r#"{"id":1}"#,
        r#"{"id":null,"method":"ping"}"#,
        r#"{"id":1,"method":5}"#,
        &long_batch,
    ];
    assert_eq!(invalid.map(error_code), [RpcError::INVALID_REQUEST; 6]);
}

#[test]
fn truncated_response_reports_its_request_id() {
    assert_eq!(
        parse_message(r#"{"jsonrpc":"2.0","id":3,"result":{"content":["#)
            .unwrap_err()
            .response_id(),
        Some(&3.into())
    );
    assert_eq!(
        parse_message(r#"{"id":3,"method":"x","params":{"a":["#).unwrap_err().response_id(),
        None
    );
}

#[test]
fn batch_length_limit_is_exact() {
    use mcp_core::limits::MAX_BATCH_LENGTH;
    let parse_batch =
        |length| Frame::parse(format!("[{}]", vec![r#"{"method":"a"}"#; length].join(",")).into());
    assert_eq!(
        parse_batch(MAX_BATCH_LENGTH).unwrap().into_messages().flatten().count(),
        MAX_BATCH_LENGTH
    );
    for length in [MAX_BATCH_LENGTH + 1, 10 * MAX_BATCH_LENGTH] {
        assert!(parse_batch(length).unwrap_err().to_string().contains("more than 4096"));
    }
}

#[test]
fn chunked_serialization_equals_contiguous_serialization() {
    for length in [1, 100_000] {
        let result = mcp_core::Payload::encode(&json!({"text": "x".repeat(length)})).unwrap();
        let message = Message::from(Response::new("a".into(), Ok(result)));
        assert_eq!(message.to_bytes(), message.into_chunks().concat());
    }
}
