//! Parses tool and prompt arguments: a JSON object, or `KEY=VALUE` pairs typed by a schema.

use std::collections::BTreeSet;

use clap::Args;
use mcp_core::{Json, Object};
use serde_json::Value;

use crate::error::UsageError;

#[derive(Args)]
pub struct Arguments {
    /// The arguments as a JSON object, or @FILE to read one.
    #[arg(long, value_name = "JSON", value_parser = parse_object, conflicts_with = "pairs")]
    args: Option<Json>,
    /// Arguments, typed by the tool's schema. Repeat a key to build an array.
    #[arg(value_name = "KEY=VALUE", value_parser = parse_pair)]
    pairs: Vec<(String, String)>,
}

fn parse_object(text: &str) -> Result<Json, String> {
    let file = text.strip_prefix('@').map(|path| {
        std::fs::read_to_string(path).map_err(|cause| format!("cannot read `{path}`: {cause}"))
    });
    let file = file.transpose()?;
    let text = file.as_deref().unwrap_or(text).trim_start_matches('\u{feff}');
    let json: Json = text.parse().map_err(|cause| format!("not JSON: {cause}"))?;
    if json.is_object() {
        Ok(json)
    } else {
        Err("expected a JSON object, such as {\"a\": 2}".to_owned())
    }
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

impl Arguments {
    /// Returns the arguments for a tool whose input schema is `schema`.
    pub fn to_tool_arguments(&self, schema: &Json) -> Result<Json, UsageError> {
        if let Some(json) = &self.args {
            return Ok(json.clone());
        }
        let root = mcp_core::__private::parse_value(schema.as_str()).unwrap_or_default();
        let mut arguments = Object::new();
        for (key, _) in &self.pairs {
            if arguments.get(key).is_none() {
                let texts: Vec<_> = self
                    .pairs
                    .iter()
                    .filter(|(other, _)| other == key)
                    .map(|(_, text)| text.as_str())
                    .collect();
                let value = ResolvedSchema::new(&root, &root)
                    .resolve_subschema(|schema| &schema["properties"][key])
                    .parse_values(&texts);
                arguments.insert(
                    key,
                    value.map_err(|expected| {
                        UsageError(format!("invalid `{key}`: expected {expected}"))
                    })?,
                );
            }
        }
        Ok(arguments.into())
    }

    /// Returns the arguments for a prompt, whose values are all strings.
    pub fn to_prompt_arguments(&self) -> Json {
        let pairs = || {
            self.pairs
                .iter()
                .map(|(key, text)| (key, Json::from(text.as_str())))
                .collect::<Object>()
                .into()
        };
        self.args.clone().unwrap_or_else(pairs)
    }
}

/// The schemas that apply to one value, with `$ref`, `anyOf`, `oneOf` and `allOf` flattened.
pub struct ResolvedSchema<'a> {
    root: &'a Value,
    schemas: Vec<&'a Value>,
}

impl<'a> ResolvedSchema<'a> {
    pub fn new(root: &'a Value, schema: &'a Value) -> Self {
        Self::from_schemas(root, vec![schema])
    }

    fn from_schemas(root: &'a Value, mut schemas: Vec<&'a Value>) -> Self {
        /// Bounds the traversal, because references may be cyclic.
        const MAX_SCHEMAS: usize = 256;
        let mut index = 0;
        while let Some(schema) = schemas.get(index).copied().filter(|_| index < MAX_SCHEMAS) {
            schemas.extend(
                schema["$ref"]
                    .as_str()
                    .and_then(|reference| root.pointer(reference.strip_prefix('#')?)),
            );
            schemas.extend(
                ["anyOf", "oneOf", "allOf"]
                    .into_iter()
                    .filter_map(|keyword| schema[keyword].as_array())
                    .flatten(),
            );
            index += 1;
        }
        Self { root, schemas }
    }

    /// Resolves the subschema that `select` returns, such as a property or `items`.
    pub fn resolve_subschema(&self, select: impl Fn(&'a Value) -> &'a Value) -> Self {
        Self::from_schemas(self.root, self.schemas.iter().copied().map(select).collect())
    }

    /// Returns the values of `enum` and `const`.
    pub fn choices(&self) -> Vec<&'a Value> {
        self.schemas
            .iter()
            .flat_map(|schema| {
                schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"))
            })
            .collect()
    }

    pub fn types(&self) -> BTreeSet<&'a str> {
        let types = self.schemas.iter().map(|schema| &schema["type"]);
        types
            .flat_map(|declared| {
                declared.as_array().map_or(std::slice::from_ref(declared), Vec::as_slice)
            })
            .filter_map(Value::as_str)
            .collect()
    }

    /// Parses one JSON value from `texts`. The error describes the expected input.
    pub fn parse_values(&self, texts: &[&str]) -> Result<Json, String> {
        let is_array = self.types().contains("array");
        match texts {
            [text]
                if !is_array
                    || text.trim_start().starts_with('[')
                    || self.parse_value(text).is_ok() =>
            {
                self.parse_value(text)
            }
            _ if is_array || self.types().is_empty() => {
                let item = self.resolve_subschema(|schema| &schema["items"]);
                let items = texts
                    .iter()
                    .map(|text| item.parse_value(text))
                    .collect::<Result<Vec<_>, _>>()?;
                Json::encode(&items).map_err(|cause| cause.to_string())
            }
            _ => Err(format!("one value, but received {}", texts.len())),
        }
    }

    fn parse_value(&self, text: &str) -> Result<Json, String> {
        let (types, json) = (self.types(), text.parse::<Json>().ok());
        if types.contains("string")
            || self.choices().iter().any(|choice| choice.as_str() == Some(text))
        {
            return Ok(text.into());
        }
        if types.is_empty() {
            return Ok(json.unwrap_or_else(|| text.into()));
        }
        let filter_by_prefix =
            |first: &[char]| json.clone().filter(|json| json.as_str().starts_with(first));
        let parse_integer =
            || text.trim().parse::<i128>().ok().and_then(|number| Json::encode(&number).ok());
        let parse_as = |kind: &str| match (kind, text.trim().to_ascii_lowercase().as_str()) {
            ("integer", _) => parse_integer(),
            ("number", word) => parse_integer().or_else(|| {
                word.parse::<f64>()
                    .ok()
                    .filter(|n| n.is_finite())
                    .map(|n| json.clone().unwrap_or(n.into()))
            }),
            ("boolean", "true" | "yes" | "y") => Some(true.into()),
            ("boolean", "false" | "no" | "n") => Some(false.into()),
            ("null", "null") => Some(Json::null()),
            ("array", _) => filter_by_prefix(&['[']),
            ("object", _) => filter_by_prefix(&['{']),
            _ => None,
        };
        types.iter().find_map(|kind| parse_as(kind)).ok_or_else(|| {
            let names = types.iter().map(|kind| match *kind {
                "integer" => "an integer",
                "number" => "a number",
                "boolean" => "true or false",
                "array" => "a JSON array",
                "object" => "a JSON object",
                other => other,
            });
            names.collect::<Vec<_>>().join(" or ")
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_parsed_according_to_schema() {
        let schema = Json::from(json!({
            "properties": {
                "zip": {"type": "string"},
                "n": {"$ref": "#/$defs/count"},
                "x": {"type": "number"},
                "on": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
                "ids": {"type": "array", "items": {"type": "integer"}},
                "mode": {"enum": ["1", 2]},
                "loop": {"$ref": "#/properties/loop"},
            },
            "$defs": {"count": {"type": "integer"}},
        }));
        for (input, expected) in [
            ("zip=01234 n=9223372036854775001", r#"{"zip":"01234","n":9223372036854775001}"#),
            ("zip=true n=+07 x=.5", r#"{"zip":"true","n":7,"x":0.5}"#),
            ("x=1.10 on=Yes zip=a=b", r#"{"x":1.10,"on":true,"zip":"a=b"}"#),
            ("on=null ids=1 mode=1", r#"{"on":null,"ids":[1],"mode":"1"}"#),
            ("ids=1 mode=2 ids=2", r#"{"ids":[1,2],"mode":2}"#),
            ("ids=[3] other=4 loop=text", r#"{"ids":[3],"other":4,"loop":"text"}"#),
            ("n=1.5", "invalid `n`: expected an integer"),
            ("x=1,5", "invalid `x`: expected a number"),
            ("x=NaN", "invalid `x`: expected a number"),
            ("zip=1 zip=2", "invalid `zip`: expected one value, but received 2"),
        ] {
            let arguments = Arguments {
                args: None,
                pairs: input.split(' ').map(|text| parse_pair(text).unwrap()).collect(),
            };
            assert_eq!(
                arguments
                    .to_tool_arguments(&schema)
                    .map_or_else(|usage| usage.0, |json| json.to_string()),
                expected
            );
        }
    }
}
