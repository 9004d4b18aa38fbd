//! Any JSON schema is either rejected or converted to one that follows the provider's rules and has
//! a bounded size.
#![no_main]

#[path = "../../../crates/mcp-tools/tests/it/provider/rules.rs"]
#[allow(dead_code)]
mod rules;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use mcp_core::Json;
use mcp_tools::provider::Provider;
use serde_json::{Value, json};

const TOKENS: &str = "type properties required items prefixItems additionalProperties patternProperties \
    anyOf oneOf allOf not if then $ref $defs enum const default description format pattern nullable \
    minimum exclusiveMinimum minItems propertyNames object array string integer number boolean null \
    a b a[b] a_b_ größe uri (?!x) # #/$defs/a #/$defs/b #/properties/a #/anyOf/0 #/items";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut input = Unstructured::new(input);
    let tokens: Vec<_> = TOKENS.split_whitespace().chain([""]).collect();
    let Ok(&provider) = input.choose(Provider::ALL) else { return };
    let Ok(schema) = generate_object(&mut input, &tokens, 0) else { return };
    let schema = Json::from(schema);
    let Ok(converted) = provider.convert(&schema) else { return };

    let output: Value = converted.schema().decode().expect("the converted schema must be JSON");
    if let Err(violation) = rules::check(provider, converted.is_strict(), &output) {
        panic!("{provider}: {violation}\n input {schema}\n output {output}");
    }
    assert!(
        converted.schema().as_str().len() < 1 << 20,
        "the converted schema exceeds 1 MiB: {schema}"
    );
    let reconverted = provider.convert(&schema).expect("a second conversion must also succeed");
    assert_eq!(reconverted.schema().as_str(), converted.schema().as_str());

    let Ok(arguments) = generate_object(&mut input, &tokens, 0) else { return };
    if let Ok(restored) = converted.restore(&arguments.to_string()) {
        assert!(restored.is_object(), "{arguments} was restored to the non-object {restored}");
    }
});

fn generate_object(input: &mut Unstructured<'_>, tokens: &[&str], depth: u32) -> Result<Value> {
    (0..input.int_in_range(0..=5)?)
        .map(|_| Ok((*input.choose(tokens)?, generate_value(input, tokens, depth + 1)?)))
        .collect()
}

fn generate_value(input: &mut Unstructured<'_>, tokens: &[&str], depth: u32) -> Result<Value> {
    Ok(match input.int_in_range(0..=if depth < 14 { 7 } else { 3 })? {
        0 | 1 => json!(input.choose(tokens)?),
        2 => input.choose(&[json!(true), json!(false), json!(null), json!(0.5)])?.clone(),
        3 => json!(input.arbitrary::<i8>()?),
        4 => (0..input.int_in_range(0..=3)?)
            .map(|_| generate_value(input, tokens, depth + 1))
            .collect::<Result<_>>()?,
        _ => generate_object(input, tokens, depth)?,
    })
}
