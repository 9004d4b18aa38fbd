//! Text in a quoted value, or in another scheme's challenge, is never parsed as a Bearer or DPoP
//! parameter.
#![no_main]

use http::header::{HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use mcp_oauth::Challenge;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some(challenge) = parse_challenge(&[text]) else { return };
    assert!(challenge.scopes.iter().all(|scope| scope.split_whitespace().eq([scope.as_str()])));
    let lowercase = text.to_ascii_lowercase();
    if !lowercase.contains("bearer") && !lowercase.contains("dpop") {
        assert_eq!(challenge, Challenge::default());
    }

    let quoted = format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
    let header = format!(
        "Basic realm={quoted}, Bearer realm={quoted}, error_description={quoted}, scope=\"a\", resource_metadata=\"m\""
    );
    let mut expected = Challenge::default();
    expected.error_description = (!text.is_empty()).then(|| text.to_owned());
    expected.scopes.insert("a".to_owned());
    expected.resource_metadata = Some("m".to_owned());
    assert_eq!(parse_challenge(&[&header]), Some(expected));

    // An unclosed quote does not extend past its header value.
    let second =
        parse_challenge(&[text, "Bearer scope=b"]).expect("both strings are valid header values");
    assert!(second.scopes.contains("b") && !second.requires_dpop);
});

fn parse_challenge(values: &[&str]) -> Option<Challenge> {
    let headers: Option<HeaderMap> = values
        .iter()
        .map(|value| Some((WWW_AUTHENTICATE, HeaderValue::from_bytes(value.as_bytes()).ok()?)))
        .collect();
    Some(Challenge::parse(&headers?))
}
