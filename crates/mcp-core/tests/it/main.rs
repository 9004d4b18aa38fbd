//! Integration tests of mcp-core's public API.

mod envelope;
mod framing;
mod json;
mod large_results;
mod limits;
mod multiplexer;
mod negotiation;
mod routing;
mod serve;
mod types;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

/// Returns a proptest configuration with a fixed seed, for reproducible cases.
fn seeded_config() -> Config {
    Config { rng_seed: RngSeed::Fixed(2026_0728), failure_persistence: None, ..Config::default() }
}

/// Generates JSON whose strings and keys resemble envelope fragments.
fn any_json() -> impl Strategy<Value = Value> {
    let text =
        prop_oneof![r#"[a-c"\\{}\[\],: \n\u{2028}é🎉]{0,8}"#, Just(r#"","id":9}"#.to_owned())];
    let key = prop_oneof!["[a-c\"é]{0,3}", "id|result|error|type|text"];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        text.prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 16, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key.clone(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}
