//! Property tests with generated schemas, from fixed seeds.

use fastrand::Rng;
use mcp_core::Json;
use mcp_tools::provider::{Provider, SchemaError};
use serde_json::{Map, Value, json};

use super::convert;
use super::rules::array_items;

/// Property keys, including invalid ones and ones that collide after sanitization.
const KEYS: [&str; 12] =
    ["a", "b", "q", "sort[by]", "sort_by_", "sort(by)", "$top", "x-id", "1st", "größe", "上海", ""];

#[test]
fn converted_schemas_satisfy_every_providers_rules() {
    let mut converted = 0;
    for seed in 0..1000 {
        let schema =
            Generator { rng: Rng::with_seed(seed), unrestricted: true }.generate_document();
        for &provider in Provider::ALL {
            match provider.convert(&Json::from(schema.clone())) {
                Err(SchemaError::NotAnObject | SchemaError::TooComplex | SchemaError::TooDeep) => {}
                _ => {
                    convert(provider, &schema);
                    converted += 1;
                }
            }
        }
    }
    assert!(converted > 6500, "only {converted} of 7000 were converted");
}

#[test]
fn arguments_for_the_converted_schema_restore_to_arguments_for_the_original() {
    let (mut checked_count, mut changed_count, mut strict_count) = (0, 0, 0);
    for seed in 0..200 {
        let mut generator = Generator { rng: Rng::with_seed(seed), unrestricted: false };
        let schema = generator.generate_document();
        let original = jsonschema::validator_for(&schema).unwrap();
        for &provider in Provider::ALL {
            let (converted, emitted) = convert(provider, &schema);
            let validator = jsonschema::validator_for(&emitted).unwrap();
            strict_count += usize::from(converted.is_strict());
            for _ in 0..4 {
                let Some(arguments) = generate_instance(&mut generator.rng, &emitted, &emitted, 0)
                else {
                    continue;
                };
                assert!(
                    validator.is_valid(&arguments),
                    "seed {seed}: {arguments} does not match {emitted}"
                );
                let restored = json!(converted.restore(&arguments.to_string()).unwrap());
                assert!(
                    original.is_valid(&restored),
                    "seed {seed}, {provider}\n original {schema}\n written {emitted}\n given {arguments}\n restored {restored}"
                );
                checked_count += 1;
                changed_count += usize::from(restored != arguments);
            }
        }
    }
    assert!(
        checked_count > 4000 && changed_count > 1500 && strict_count > 150,
        "{checked_count} checked, {changed_count} changed, {strict_count} strict"
    );
}

/// Generates schemas. Unless `unrestricted`, it uses only constraints that every provider can
/// enforce, and sets `additionalProperties: false`, so that the original schema rejects a key that
/// was not restored.
struct Generator {
    rng: Rng,
    unrestricted: bool,
}

impl Generator {
    fn generate_document(&mut self) -> Value {
        let mut root = if self.unrestricted && self.rng.bool() {
            self.generate_combinator(3, Self::generate_object)
        } else {
            self.generate_object(3)
        };
        let mut node = self.generate_object(1);
        node["properties"]["next"] = json!({"$ref": "#/$defs/Node"});
        root["$defs"] = json!({"Node": node, "a/b c": self.generate_scalar()});
        root
    }

    fn generate_schema(&mut self, depth: u32) -> Value {
        match self.rng.u8(..if depth == 0 {
            3
        } else if self.unrestricted {
            12
        } else {
            9
        }) {
            0..3 => self.generate_scalar(),
            3 | 4 => self.generate_object(depth - 1),
            5 => json!({"type": "array", "items": self.generate_schema(depth - 1)}),
            6 => {
                json!({"$ref": self.choose_random(&["#/$defs/Node", "#/$defs/a~1b%20c"]), "description": "A part."})
            }
            7 => json!({"anyOf": [self.generate_schema(depth - 1), {"type": "null"}]}),
            8 => json!({"oneOf": (["x", "y"].map(|tag| {
                let mut branch = self.generate_object(depth - 1);
                branch["properties"]["kind"] = json!({"const": tag});
                branch["required"].as_array_mut().unwrap().push("kind".into());
                branch
            }))}),
            9 => self.generate_combinator(depth, Self::generate_schema),
            _ => self.generate_edge_case(depth - 1),
        }
    }

    fn generate_scalar(&mut self) -> Value {
        let mut scalar = self.choose_random(&[
            json!({"type": "string"}),
            json!({"type": "integer"}),
            json!({"type": "boolean"}),
            json!({"type": ["number", "null"]}),
            json!({"type": ["string", "integer"]}),
            json!({"enum": ["asc", "desc"]}),
        ]);
        if self.unrestricted {
            self.add_random_keywords(&mut scalar);
        }
        scalar
    }

    fn generate_object(&mut self, depth: u32) -> Value {
        let properties: Map<_, _> = (0..self.rng.u8(1..4))
            .map(|_| (self.choose_random(&KEYS).into(), self.generate_schema(depth)))
            .collect();
        let required: Vec<_> = properties.keys().filter(|_| self.rng.bool()).cloned().collect();
        let mut object = json!({"type": "object", "properties": properties, "required": required});
        if self.unrestricted {
            self.add_random_keywords(&mut object);
        } else {
            object["additionalProperties"] = false.into();
        }
        object
    }

    fn generate_combinator(&mut self, depth: u32, branch: fn(&mut Self, u32) -> Value) -> Value {
        let mut base = if self.rng.bool() { self.generate_object(depth - 1) } else { json!({}) };
        let keyword = self.choose_random(&["allOf", "anyOf", "oneOf"]);
        base[keyword] = (0..self.rng.u8(1..4)).map(|_| branch(self, depth - 1)).collect();
        base
    }

    fn generate_edge_case(&mut self, depth: u32) -> Value {
        let (inner, other, key) =
            (self.generate_schema(depth), self.generate_schema(0), self.choose_random(&KEYS));
        self.choose_random(&[
            json!(true),
            json!(false),
            json!({}),
            json!("string"),
            json!({"type": "array"}),
            json!({"type": "object"}),
            json!({"type": "null"}),
            json!({"type": ["object", "array", "string"]}),
            json!({"type": "any", "properties": 3, "required": true}),
            json!({"type": ["integer", "null"], "enum": [1, 2]}),
            json!({"enum": [{key: 1}, [2], "three", null]}),
            json!({"$ref": "#"}),
            json!({"$ref": "#/properties/a", "type": "object"}),
            json!({"$ref": "https://example.com/schema.json"}),
            json!({"required": [key]}),
            json!({"additionalProperties": inner, "propertyNames": {"pattern": "^a"}}),
            json!({"patternProperties": {"^x-": inner}}),
            json!({"prefixItems": [inner, other], "items": false}),
            json!({"items": [inner], "contains": other}),
            json!({"not": inner}),
            json!({"if": {"required": ["a"]}, "then": {"properties": {key: inner}}}),
        ])
    }

    fn add_random_keywords(&mut self, schema: &mut Value) {
        for _ in 0..self.rng.u8(..3) {
            let (keyword, value) = self.choose_random(&[
                ("description", json!("Something.")),
                ("format", json!("uri")),
                ("format", json!("date-time")),
                ("pattern", json!("^(?!x)")),
                ("minLength", json!(1)),
                ("minimum", json!(0)),
                ("exclusiveMinimum", json!(true)),
                ("exclusiveMaximum", json!(9.5)),
                ("default", json!(null)),
                ("examples", json!([{"$top": 1}])),
                ("nullable", json!(true)),
                ("additionalProperties", json!(true)),
                ("minProperties", json!(1)),
                ("dependentRequired", json!({"a": ["b"]})),
                ("x-mcp-header", json!("Region")),
            ]);
            schema[keyword] = value;
        }
    }

    fn choose_random<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }
}

/// Generates a value that matches a converted schema, as a model would. Returns `None` if the value
/// would be too deep, or needs a recursive type that was truncated.
fn generate_instance(rng: &mut Rng, root: &Value, schema: &Value, depth: u32) -> Option<Value> {
    let choose =
        |rng: &mut Rng, keyword| rng.choice(array_items(&schema[keyword]).collect::<Vec<_>>());
    if depth > 12
        || schema["description"].as_str().is_some_and(|text| text.contains("a value of type"))
    {
        return None;
    }
    if let Some(reference) = schema["$ref"].as_str() {
        return generate_instance(rng, root, root.pointer(&reference[1..])?, depth + 1);
    }
    if let Some(branch) = choose(rng, "anyOf") {
        return generate_instance(rng, root, branch, depth + 1);
    }
    if let Some(value) = schema.get("const").or_else(|| choose(rng, "enum")) {
        return Some(value.clone());
    }
    Some(match choose(rng, "type").unwrap_or(&schema["type"]).as_str()? {
        "string" => json!(rng.choice(["text", "7", "{}"])),
        "integer" => json!(rng.i64(..)),
        "number" => json!(0.5),
        "boolean" => json!(rng.bool()),
        "array" => (0..rng.u8(..3))
            .filter_map(|_| generate_instance(rng, root, &schema["items"], depth + 1))
            .collect(),
        "object" => {
            let mut object = Map::new();
            for (key, property) in schema["properties"].as_object()? {
                if array_items(&schema["required"]).any(|required| required == key) {
                    object.insert(key.clone(), generate_instance(rng, root, property, depth + 1)?);
                } else if rng.bool() {
                    object.extend(
                        generate_instance(rng, root, property, depth + 1)
                            .map(|value| (key.clone(), value)),
                    );
                }
            }
            object.into()
        }
        _ => Value::Null,
    })
}
