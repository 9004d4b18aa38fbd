//! The envelope parser agrees with serde_json, and serializing a parsed message round-trips.
#![no_main]

use mcp_core::{Bytes, Frame, Json, Message, Object, Payload, RequestId};
use serde_json::Value;
use serde_json::value::RawValue;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check_round_trip(input);
    // Random bytes rarely form an envelope, so the input is also embedded in one.
    check_round_trip(&[br#"{"jsonrpc":"2.0","id":1,"result":{"#, input, b"}}"].concat());
    check_round_trip(&[br#"{"method":"m","params":{"a":{}},"#, input, br#","id":"x"}"#].concat());
});

fn check_round_trip(input: &[u8]) {
    let frame = Frame::parse(Bytes::copy_from_slice(input));
    if let Ok(fields) = serde_json::from_slice::<Object>(input) {
        assert_matches_serde(&fields, &frame);
    }
    let mut serialized = Vec::new();
    match &frame {
        Ok(frame) => frame.write_to(&mut serialized),
        Err(error) => Message::from(error.to_response()).write_to(&mut serialized),
    }
    assert!(
        !serialized.iter().any(|byte| b"\r\n".contains(byte)),
        "the serialized frame must be one line"
    );
    let reparsed =
        Frame::parse(serialized.clone().into()).expect("the serialized frame must parse");
    let mut reserialized = Vec::new();
    reparsed.write_to(&mut reserialized);
    if let Ok(first) = serde_json::from_slice::<Value>(&serialized) {
        let without_null_params = |mut value: Value| {
            let messages = match &mut value {
                Value::Array(batch) => batch.as_mut_slice(),
                single => std::slice::from_mut(single),
            };
            for fields in messages.iter_mut().filter_map(Value::as_object_mut) {
                fields.retain(|key, value| {
                    !(value.is_null() && matches!(&**key, "params" | "result"))
                });
            }
            value
        };
        let second =
            serde_json::from_slice(&reserialized).expect("the reserialized frame must be JSON");
        assert_eq!(without_null_params(first), without_null_params(second));
    }
}

/// Asserts that an accepted message has the id and payload that a full JSON parser finds.
fn assert_matches_serde(fields: &Object, frame: &Result<Frame, mcp_core::ParseError>) {
    let field = |key| fields.get(key).filter(|value| !value.is_null());
    let id = field("id").and_then(|id| id.decode::<RequestId>().ok());
    let Ok(Frame::One(message)) = frame else {
        let is_response = id.is_some() && field("result").is_some();
        return assert!(!is_response, "a valid response was rejected");
    };
    let (parsed_id, key, payload): (_, _, &Payload) = match message {
        Message::Request(request) => (Some(&request.id), "params", &request.params),
        Message::Notification(notification) => (None, "params", &notification.params),
        Message::Response(response) => match &response.outcome {
            Ok(result) => (response.id.as_ref(), "result", result),
            Err(_) => {
                return assert!(
                    fields.get("error").is_some(),
                    "parsed as an error, but the input has no `error` field"
                );
            }
        },
    };
    let mut field_texts = Vec::new();
    let is_object = payload.for_each_field(|field| field_texts.push(field.text)).is_ok();
    let object = payload.decode::<Object<&RawValue>>();
    assert_eq!(
        is_object,
        object.is_ok(),
        "`for_each_field` must succeed exactly when the payload is an object"
    );
    if let Ok(object) = object {
        let joined = format!("{{{}}}", field_texts.join(","));
        let joined: Object<&RawValue> =
            serde_json::from_str(&joined).expect("the joined fields must be JSON");
        assert_eq!(format!("{joined:?}"), format!("{object:?}"));
    }
    // JSON does not define the meaning of duplicate keys.
    let has_duplicate_keys =
        fields.iter().any(|(a, _)| fields.iter().filter(|(b, _)| a == *b).count() > 1);
    if let (Ok(payload), false) = (payload.decode::<Json>(), has_duplicate_keys) {
        assert_eq!(parsed_id, id.as_ref());
        assert_eq!(payload, field(key).cloned().unwrap_or_default());
        assert!(field("error").is_none(), "the `error` field was ignored");
    }
}
