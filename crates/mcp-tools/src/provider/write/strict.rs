//! The conversions and limits that are specific to OpenAI's strict mode.

use serde_json::{Map, Value, json};

use super::{EmitError, EmitResult, Writer, build_map};
use crate::provider::Provider;

pub(super) const MAX_LEVELS: usize = 10;
const MAX_PROPERTIES: usize = 5000;
const MAX_ENUM_VALUES: usize = 1000;
const MAX_CHARACTERS: usize = 120_000;
/// An enum with at least this many values may have at most this many characters.
const MAX_LONG_ENUM: (usize, usize) = (250, 15_000);

/// The schema-wide counts that strict mode limits.
#[derive(Default)]
pub(super) struct StrictTotals {
    pub properties: usize,
    enum_values: usize,
    pub characters: usize,
}

impl Writer<'_> {
    pub(super) fn check_totals(&self) -> EmitResult<()> {
        let StrictTotals { properties, enum_values, characters } = self.totals;
        if properties > MAX_PROPERTIES
            || enum_values > MAX_ENUM_VALUES
            || characters > MAX_CHARACTERS
        {
            self.reject_if_strict(&format!(
                "{properties} properties, {enum_values} enum values and {characters} characters \
                 (the limits are {MAX_PROPERTIES}, {MAX_ENUM_VALUES} and {MAX_CHARACTERS})"
            ))?;
        }
        Ok(())
    }

    pub(super) fn count_enum(&mut self, values: &[Value]) -> EmitResult<()> {
        let characters: usize = values.iter().filter_map(Value::as_str).map(str::len).sum();
        self.totals.enum_values += values.len();
        self.totals.characters += characters;
        if values.len() >= MAX_LONG_ENUM.0 && characters > MAX_LONG_ENUM.1 {
            self.reject_if_strict(&format!(
                "an enum of {} values and {characters} characters (the limit is {} characters)",
                values.len(),
                MAX_LONG_ENUM.1
            ))?;
        }
        Ok(())
    }

    pub(super) fn make_nullable(&mut self, mut schema: Map<String, Value>) -> Map<String, Value> {
        let null_schema = || json!({"type": "null"});
        if schema.contains_key("$ref") {
            return build_map([("anyOf", json!([schema, null_schema()]))]);
        }
        for (keyword, addition) in
            [("anyOf", null_schema()), ("type", "null".into()), ("enum", Value::Null)]
        {
            match schema.get_mut(keyword) {
                Some(Value::Array(list)) if !list.contains(&addition) => {
                    self.totals.enum_values += usize::from(keyword == "enum");
                    list.push(addition);
                }
                Some(single @ Value::String(_)) if *single != addition => {
                    *single = json!([single.take(), addition])
                }
                _ => {}
            }
        }
        schema
    }

    pub(super) fn reject_if_strict(&self, construct: &str) -> EmitResult<()> {
        if self.provider != Provider::OpenAiStrict {
            return Ok(());
        }
        Err(EmitError::NotStrict(self.change_at_path(format!(
            "strict mode cannot express {construct}, so it is off for this schema"
        ))))
    }
}
