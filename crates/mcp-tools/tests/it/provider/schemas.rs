use std::assert_matches;

use mcp_core::Json;
use mcp_tools::provider::{Provider, ProviderTools, SchemaError};
use serde_json::{Map, Value, json};

use super::{build_definition, convert, convert_to_json};

#[test]
fn plain_schema_is_unchanged_and_keeps_its_order() {
    let text = r#"{"type":"object","properties":{"z":{"type":"integer","description":"Last.","maximum":9223372036854775001},"a":{"type":"array","items":{"type":"string"}}},"required":["z"],"additionalProperties":false}"#;
    for provider in [
        Provider::Portable,
        Provider::OpenAi,
        Provider::Anthropic,
        Provider::Gemini,
        Provider::Bedrock,
    ] {
        let converted = provider.convert(&text.parse().unwrap()).unwrap();
        assert_eq!(converted.schema().as_str(), text);
        assert_eq!(converted.changes(), []);
    }
}

#[test]
fn incomplete_schemas_are_completed() {
    for schema in [
        json!({}),
        json!({"type": "object"}),
        json!(true),
        json!({"properties": null, "required": null}),
    ] {
        assert_eq!(
            convert_to_json(Provider::OpenAi, schema),
            json!({"type": "object", "properties": {}})
        );
    }
    let schema = json!({"properties": {"tags": {"type": "array"}, "any": true, "never": false}});
    assert_eq!(
        convert_to_json(Provider::OpenAi, schema.clone())["properties"],
        json!({"tags": {"type": "array", "items": {}}, "any": {}})
    );
    for &provider in Provider::ALL {
        assert!(convert_to_json(provider, schema.clone()).to_string().contains("items"));
    }
}

#[test]
fn root_union_becomes_one_object_with_a_description_hint() {
    let text = json!({"type": "string"});
    let schema = json!({
        "type": "object",
        "properties": {"a": text, "b": text},
        "oneOf": [{"required": ["a"]}, {"required": ["b"]}],
    });
    assert_eq!(
        convert_to_json(Provider::Anthropic, schema),
        json!({"type": "object", "properties": {"a": text, "b": text}, "description": "(give exactly one of: `a`, or `b`)"})
    );

    let bare = convert_to_json(
        Provider::Anthropic,
        json!({"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}),
    );
    assert_eq!(bare["properties"], json!({"a": {}, "b": {}}));
    assert_eq!(bare["description"], "(give exactly one of: `a`, or `b`)");
}

#[test]
fn root_tagged_union_keeps_every_tag_and_property() {
    let branch = |tag: &str, key: &str| json!({"properties": {"kind": {"const": tag}, key: {"type": "integer"}}, "required": ["kind", key]});
    let schema = json!({"anyOf": [{"$ref": "#/$defs/Circle"}, branch("box", "side")], "$defs": {"Circle": branch("circle", "r")}});
    let merged = convert_to_json(Provider::Anthropic, schema);
    assert_eq!(merged["properties"]["kind"], json!({"type": "string", "enum": ["circle", "box"]}));
    assert_eq!(merged["properties"]["side"], json!({"type": "integer"}));
    assert_eq!(merged["required"], json!(["kind"]));
    assert_eq!(
        merged["description"],
        r#"(give at least one of: `kind` = "circle" with `r`, or `kind` = "box" with `side`)"#
    );
}

#[test]
fn all_of_and_conditions_keep_their_properties() {
    let schema = json!({
        "allOf": [{"properties": {"a": {"type": "number"}}, "required": ["a"]}, {"properties": {"a": {"minimum": 1}}}],
        "if": {"required": ["a"]},
        "then": {"properties": {"unit": {"type": "string"}}},
    });
    let merged = convert_to_json(Provider::OpenAi, schema);
    assert_eq!(
        merged["properties"],
        json!({"a": {"type": "number", "minimum": 1}, "unit": {"type": "string"}})
    );
    assert!(merged["description"].as_str().unwrap().contains(r#"if: {"required":["a"]}"#));
}

#[test]
fn only_a_tool_with_a_non_object_schema_is_omitted() {
    let definitions = [
        build_definition("scalar", json!({"oneOf": [{"type": "string"}, {"type": "integer"}]})),
        build_definition("dangling", json!({"properties": {"x": {"$ref": "#/nowhere"}}})),
    ];
    let tools = ProviderTools::new(Provider::Anthropic, &definitions);
    assert_eq!(tools.refused(), [("scalar".to_owned(), SchemaError::NotAnObject)]);
    assert_eq!(tools.iter().map(|tool| tool.index()).collect::<Vec<_>>(), [1]);
}

#[test]
fn any_local_pointer_is_resolved() {
    let date = json!({"type": "string", "format": "date"});
    let schema = json!({"properties": {"from": date, "to": {"$ref": "#/properties/from"}}});
    assert_eq!(convert_to_json(Provider::Gemini, schema.clone())["properties"]["to"], date);

    let with_references = convert_to_json(Provider::OpenAi, schema);
    assert_eq!(
        (&with_references["properties"]["to"], &with_references["$defs"]["from"]),
        (&json!({"$ref": "#/$defs/from"}), &date)
    );
}

#[test]
fn recursive_type_is_referenced_or_truncated_and_restores_at_any_depth() {
    let directory =
        json!({"properties": {"[name]": {"type": "string"}, "sub": {"$ref": "#/$defs/Directory"}}});
    let schema = json!({"properties": {"root": {"$ref": "#/$defs/Directory"}}, "$defs": {"Directory": directory}});
    assert_eq!(
        convert_to_json(Provider::Anthropic, schema.clone())["$defs"]["Directory"]["properties"]["sub"]
            ["$ref"],
        "#/$defs/Directory"
    );

    let (converted, inlined) = convert(Provider::Bedrock, &schema);
    let truncated = &inlined["properties"]["root"]["properties"]["sub"]["properties"]["sub"];
    assert_eq!(truncated, &json!({"type": "object", "description": "(a value of type Directory)"}));
    let restored = converted.restore(r#"{"root":{"sub":{"sub":{"sub":{"_name_":"x"}}}}}"#).unwrap();
    assert_eq!(restored.as_str(), r#"{"root":{"sub":{"sub":{"sub":{"[name]":"x"}}}}}"#);
}

/// Builds forty definitions, each created by `level` from a reference to the next.
fn build_reference_chain(level: impl Fn(Value) -> Value) -> Value {
    let next = |n: usize| json!({"$ref": format!("#/$defs/d{n}")});
    let mut definitions: Map<_, _> =
        (0..40).map(|n| (format!("d{n}"), level(next(n + 1)))).collect();
    definitions.insert("d40".into(), json!({"type": "object"}));
    json!({"properties": {"first": next(0), "last": next(0)}, "$defs": definitions})
}

#[test]
fn exponential_inlining_is_bounded_with_uniform_depth() {
    let description = "long ".repeat(100);
    let schema = build_reference_chain(
        |next| json!({"description": description, "properties": {"a": next, "b": next, "c": next}}),
    );
    for &provider in Provider::ALL {
        let result = convert_to_json(provider, schema.clone());
        assert!(result.to_string().len() < 8 * schema.to_string().len(), "{provider}");
        assert_eq!(result["properties"]["first"], result["properties"]["last"]);
    }
}

#[test]
fn schemas_over_the_limits_are_rejected() {
    let conversion_error =
        |schema: Value| Provider::Portable.convert(&Json::from(schema)).unwrap_err();
    let merged = build_reference_chain(
        |next| json!({"allOf": [{"minProperties": 1}, next, {"allOf": [{"maxProperties": 9}, next]}]}),
    );
    assert_matches!(conversion_error(merged), SchemaError::TooComplex | SchemaError::TooDeep);
    let unions: Vec<_> =
        (0..40).map(|n| json!({"anyOf": [{"minLength": n}, {"maxLength": n}]})).collect();
    assert!(matches!(
        conversion_error(json!({"properties": {"a": {"allOf": unions}}})),
        SchemaError::TooComplex | SchemaError::TooDeep
    ));
    assert_eq!(
        conversion_error(json!({"description": "x".repeat(5 << 20)})),
        SchemaError::TooLarge
    );

    let nested =
        |levels| (0..levels).fold(json!({}), |inner, _| json!({"properties": {"a": inner}}));
    assert_eq!(conversion_error(nested(50)), SchemaError::TooDeep);
    convert_to_json(Provider::Portable, nested(47));
}

#[test]
fn cyclic_references_terminate() {
    let definitions = json!({"a": {"$ref": "#/$defs/b"}, "b": {"$ref": "#/$defs/a"}, "c": {"anyOf": [{"$ref": "#/$defs/c"}, {"type": "integer"}]}});
    let schema = json!({"properties": {"x": {"$ref": "#/$defs/a"}, "y": {"$ref": "#/$defs/c"}}, "$defs": definitions});
    for &provider in Provider::ALL {
        let restored = convert(provider, &schema).0.restore(r#"{"x":1,"y":"2"}"#).unwrap();
        assert_eq!(restored.as_str(), r#"{"x":1,"y":2}"#);
    }
}

#[test]
fn gemini_gets_full_json_schema_or_an_openapi_subset_with_description_hints() {
    let level = json!({"type": ["integer", "null"], "enum": [1, 2]});
    let labels = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let closed = json!({"type": "object", "properties": {"n": {"type": "integer"}}, "additionalProperties": false});
    let properties = json!({"level": level, "labels": labels, "closed": closed});
    assert_eq!(
        convert_to_json(Provider::Gemini, json!({"properties": properties}))["properties"],
        properties
    );

    let (converted, subset) = convert(Provider::GeminiOpenApi, &json!({"properties": properties}));
    assert_eq!(
        subset["properties"],
        json!({
            "level": {"type": "integer", "nullable": true, "description": "(enum: [1,2])"},
            "labels": {"type": "string", "description": "(given as JSON text)"},
            "closed": {"type": "object", "properties": {"n": {"type": "integer"}}},
        })
    );
    assert_eq!(
        converted.restore(r#"{"labels":"{\"a\":\"b\"}"}"#).unwrap().as_str(),
        r#"{"labels":{"a":"b"}}"#
    );
}

#[test]
fn strict_mode_makes_optionals_nullable_and_removes_only_those_nulls() {
    let schema = json!({
        "properties": {
            "url": {"type": "string", "format": "uri"},
            "order": {"enum": ["asc", "desc"]},
            "parent": {"type": ["string", "null"]},
        },
        "required": ["url"],
    });
    let (converted, strict) = convert(Provider::OpenAiStrict, &schema);
    assert!(converted.is_strict());
    assert_eq!(
        strict["properties"],
        json!({
            "url": {"type": "string", "description": "(format: \"uri\")"},
            "order": {"type": ["string", "null"], "enum": ["asc", "desc", null]},
            "parent": {"type": ["string", "null"]},
        })
    );
    let restored = converted.restore(r#"{"url":"u","order":null,"parent":null}"#).unwrap();
    assert_eq!(restored.as_str(), r#"{"url":"u","parent":null}"#);
}

#[test]
fn strict_mode_is_disabled_for_a_schema_that_it_cannot_express() {
    let deep =
        (0..11).fold(json!({"type": "string"}), |inner, _| json!({"properties": {"a": inner}}));
    let values: Vec<_> = (0..1001).collect();
    for property in [
        json!({"type": "object"}),
        json!({}),
        json!({"type": "array"}),
        json!({"enum": values}),
        deep,
    ] {
        let schema = json!({"type": "object", "properties": {"p": property}});
        let (converted, result) = convert(Provider::OpenAiStrict, &schema);
        assert!(!converted.is_strict());
        assert_eq!(result, convert_to_json(Provider::OpenAi, schema));
        assert!(converted.changes()[0].message.starts_with("strict mode cannot express"));
    }
}

#[test]
fn invalid_keys_are_renamed_everywhere_and_restored() {
    let text = json!({"type": "string"});
    let row = json!({"properties": {"sort[by]": text}, "required": ["sort[by]"]});
    let schema = json!({"type": "object", "properties": {"rows": {"items": row}, "free": {"type": "object"}}});
    let (converted, renamed) = convert(Provider::Anthropic, &schema);
    assert_eq!(renamed["properties"]["rows"]["items"]["required"], json!(["sort_by_"]));
    assert_eq!(
        converted.changes()[0].to_string(),
        "`rows[].sort[by]`: the key is not accepted, and becomes `sort_by_`"
    );

    let restored =
        converted.restore(r#"{"rows":[{"sort_by_":"a"}],"free":{"sort_by_":1}}"#).unwrap();
    assert_eq!(restored.as_str(), r#"{"rows":[{"sort[by]":"a"}],"free":{"sort_by_":1}}"#);
}
