//! Emits a [`SchemaIr`] as the JSON Schema dialect of one provider.

mod open_api;
mod strict;

use std::collections::HashMap;

use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use self::strict::StrictTotals;
use super::Provider;
use super::ir::{DescriptionHint, Requirement, SchemaIr, SchemaNode, Types};
use super::keywords::{self, format_constraint};
use super::schema::SchemaChange;
use crate::names::NameRule;

/// Reference inlining depths, tried in order until the schema is within its budget. A large schema
/// thus loses depth evenly, instead of losing its last properties.
const INLINE_DEPTHS: [usize; 6] = [16, 8, 4, 2, 1, 0];
/// Maximum number of times that a recursive type is inlined within itself.
const MAX_RECURSION_COUNT: usize = 2;
/// No reference is inlined below this nesting level, which keeps the result within JSON parsers'
/// depth limits.
const MAX_INLINE_LEVEL: usize = 12;
pub(super) const MAX_CHANGES: usize = 100;

pub(super) struct EmittedSchema {
    pub schema: Value,
    pub changes: Vec<SchemaChange>,
}

impl EmittedSchema {
    pub fn prepend_change(mut self, change: SchemaChange) -> Self {
        self.changes.insert(0, change);
        self
    }
}

pub(super) enum EmitError {
    OverBudget,
    /// Strict mode would prevent the model from sending arguments that the tool accepts.
    NotStrict(SchemaChange),
}

type EmitResult<T = Map<String, Value>> = Result<T, EmitError>;

pub(super) fn write(
    provider: Provider,
    ir: &SchemaIr,
    keys: &HashMap<&str, String>,
    budget: usize,
) -> EmitResult<EmittedSchema> {
    let definitions: Vec<_> =
        ir.definitions.iter().map(|definition| ("", definition.name.as_str())).collect();
    let definition_names = NameRule::TOOL.sanitize_unique(&definitions);
    for inline_depth in INLINE_DEPTHS {
        let writer = Writer {
            provider,
            ir,
            keys,
            definition_names: &definition_names,
            budget,
            inline_depth,
            inlining: Vec::new(),
            referenced: IndexSet::new(),
            path: Vec::new(),
            level: 0,
            totals: StrictTotals::default(),
            changes: Vec::new(),
        };
        match writer.write_document() {
            Err(EmitError::OverBudget) if !provider.supports_references() => {}
            result => return result,
        }
    }
    Err(EmitError::OverBudget)
}

struct Writer<'a> {
    provider: Provider,
    ir: &'a SchemaIr,
    keys: &'a HashMap<&'a str, String>,
    definition_names: &'a [String],
    budget: usize,
    inline_depth: usize,
    inlining: Vec<usize>,
    /// The indices of the definitions that emitted references point to.
    referenced: IndexSet<usize>,
    path: Vec<&'a str>,
    /// The number of schemas that enclose the current one, including unions.
    level: usize,
    totals: StrictTotals,
    changes: Vec<SchemaChange>,
}

impl<'a> Writer<'a> {
    fn write_document(mut self) -> EmitResult<EmittedSchema> {
        let mut root = self.write_node(&self.ir.root, Vec::new())?;
        let mut definitions = Map::new();
        while let Some(&index) = self.referenced.get_index(definitions.len()) {
            let name = &self.definition_names[index];
            self.totals.characters += name.len();
            definitions.insert(
                name.clone(),
                self.write_child(name, &self.ir.definitions[index].node)?.into(),
            );
        }
        if !definitions.is_empty() {
            root.insert("$defs".into(), definitions.into());
        }
        self.check_totals()?;
        Ok(EmittedSchema { schema: root.into(), changes: self.changes })
    }

    fn write_child(&mut self, segment: &'a str, node: &'a SchemaNode) -> EmitResult {
        self.path.push(segment);
        let schema = self.write_node(node, Vec::new());
        self.path.pop();
        schema
    }

    /// Emits `node`, and appends `hint_texts` to its description.
    fn write_node(&mut self, node: &'a SchemaNode, mut hint_texts: Vec<String>) -> EmitResult {
        self.consume_budget(
            8 + node.hints.iter().map(DescriptionHint::estimate_size).sum::<usize>(),
        )?;
        for hint in &node.hints {
            hint_texts.push(self.move_to_description(self.format_hint(hint)));
        }
        self.level += 1;
        let mut schema = if let Some(index) = node.reference {
            self.write_reference(node, index, &mut hint_texts)?
        } else if !node.any_of.is_empty() {
            self.write_union(node, &mut hint_texts)?
        } else if self.provider == Provider::GeminiOpenApi {
            self.write_open_api_value(node, &mut hint_texts)?
        } else {
            self.write_value(node, node.implied_types(), &mut hint_texts)?
        };
        self.level -= 1;
        append_description(&mut schema, &hint_texts);
        Ok(self.remove_sibling_keywords(schema))
    }

    fn write_union(&mut self, node: &'a SchemaNode, hint_texts: &mut Vec<String>) -> EmitResult {
        let null_as_flag = self.provider == Provider::GeminiOpenApi
            && node.any_of.iter().any(|branch| branch.types == Types::NULL)
            && node.any_of.iter().any(|branch| branch.types != Types::NULL);
        let branches =
            node.any_of.iter().filter(|branch| !null_as_flag || branch.types != Types::NULL);
        let mut schema = build_any_of(
            branches
                .map(|branch| self.write_node(branch, Vec::new()))
                .collect::<EmitResult<_>>()?,
        );
        if null_as_flag {
            schema.insert("nullable".into(), true.into());
        }
        self.add_keywords(schema, node, Types::ANY, hint_texts)
    }

    fn write_reference(
        &mut self,
        node: &'a SchemaNode,
        index: usize,
        hint_texts: &mut Vec<String>,
    ) -> EmitResult {
        let target = &self.ir.definitions[index];
        let name = &self.definition_names[index];
        let recursion_count = self.inlining.iter().filter(|&&ancestor| ancestor == index).count();
        let schema = if self.provider.supports_references() {
            self.referenced.insert(index);
            build_map([("$ref", format!("#/$defs/{name}").into())])
        } else if recursion_count < MAX_RECURSION_COUNT
            && self.inlining.len() < self.inline_depth
            && self.level < MAX_INLINE_LEVEL
        {
            self.record_change(|| format!("a reference to `{name}` is inlined"));
            self.inlining.push(index);
            let schema = self.write_node(&target.node, Vec::new())?;
            self.inlining.pop();
            schema
        } else {
            self.record_change(|| {
                format!(
                    "a reference to `{name}` is truncated, as it is recursive or too large to inline"
                )
            });
            hint_texts.push(format!("a value of type {name}"));
            self.write_placeholder(target.node.implied_types(), hint_texts)
        };
        self.add_keywords(schema, node, Types::ANY, hint_texts)
    }

    /// Emits an unconstrained schema of `types`.
    fn write_placeholder(
        &mut self,
        types: Types,
        hint_texts: &mut Vec<String>,
    ) -> Map<String, Value> {
        if self.provider == Provider::GeminiOpenApi {
            // This dialect has no untyped value and no open object. `restore` unwraps the text.
            if types != Types::STRING {
                self.record_change(|| "a value of no fixed shape is requested as JSON text".into());
                hint_texts.push(
                    if types.intersects(Types::STRING) {
                        "given as a string"
                    } else {
                        "given as JSON text"
                    }
                    .into(),
                );
            }
            return build_map([("type", "string".into())]);
        }
        let mut schema = build_typed_schema(types);
        if types != Types::ANY && types.intersects(Types::ARRAY) {
            schema.insert("items".into(), json!({}));
        }
        schema
    }

    fn write_value(
        &mut self,
        node: &'a SchemaNode,
        types: Types,
        hint_texts: &mut Vec<String>,
    ) -> EmitResult {
        if types == Types::ANY || types == Types::NONE {
            self.reject_if_strict("an untyped value")?;
            return self.add_keywords(Map::new(), node, Types::ANY, hint_texts);
        }
        let mut schema = self.add_keywords(build_typed_schema(types), node, types, hint_texts)?;
        if types.intersects(Types::OBJECT | Types::ARRAY) && self.path.len() >= strict::MAX_LEVELS {
            self.reject_if_strict("more than ten levels")?;
        }
        if types.intersects(Types::OBJECT) {
            self.write_object(node, &mut schema, hint_texts)?;
        }
        if types.intersects(Types::ARRAY) {
            if node.items.is_none() {
                self.record_change(|| {
                    "an array without `items` gets one that allows anything".into()
                });
            }
            let items = node.items.as_deref().unwrap_or(&self.ir.any);
            schema.insert("items".into(), self.write_child("[]", items)?.into());
        }
        Ok(schema)
    }

    fn write_object(
        &mut self,
        node: &'a SchemaNode,
        schema: &mut Map<String, Value>,
        hint_texts: &mut Vec<String>,
    ) -> EmitResult<()> {
        let strict = self.provider == Provider::OpenAiStrict;
        let additional_schema =
            node.additional.as_deref().filter(|additional_schema| !additional_schema.is_never());
        let (mut properties, mut required) = (Map::new(), Vec::new());
        for key in list_property_keys(node) {
            let name = self.provider_key(key);
            let mut hint_texts = Vec::new();
            self.consume_budget(key.len() + name.len())?;
            self.path.push(key);
            if name != key {
                self.record_change(|| format!("the key is not accepted, and becomes `{name}`"));
                hint_texts.push(format_constraint("stands for", &key.into()));
            }
            let property = node.properties.get(key).or(additional_schema).unwrap_or(&self.ir.any);
            let mut property = self.write_node(property, hint_texts)?;
            if strict && !node.required.contains(key) {
                self.record_change(|| "an optional property becomes required and nullable".into());
                property = self.make_nullable(property);
            }
            self.path.pop();
            if strict || node.required.contains(key) {
                required.push(Value::from(name));
            }
            self.totals.properties += 1;
            self.totals.characters += name.len();
            properties.insert(name.to_owned(), property.into());
        }

        let is_root = self.is_root();
        let is_map = match additional_schema {
            Some(additional_schema) => properties.is_empty() || !additional_schema.is_any(),
            None => properties.is_empty() && node.additional.is_none() && !is_root,
        };
        if is_map {
            self.reject_if_strict("an object with arbitrary keys")?;
        }
        if !properties.is_empty() || is_root || strict {
            schema.insert("properties".into(), properties.into());
        }
        if !required.is_empty() || strict {
            schema.insert("required".into(), required.into());
        }
        let additional = match (self.provider, additional_schema) {
            (Provider::GeminiOpenApi, Some(_)) => {
                hint_texts.push(self.move_to_description("further keys are allowed".into()));
                None
            }
            (Provider::GeminiOpenApi, None) => None,
            (Provider::OpenAiStrict, _) => Some(false.into()),
            (_, Some(additional_schema))
                if additional_schema.is_any() && additional_schema.keywords.is_empty() =>
            {
                Some(true.into())
            }
            (_, Some(additional_schema)) => Some(self.write_child("*", additional_schema)?.into()),
            (_, None) => node.additional.is_some().then_some(false.into()),
        };
        schema.extend(additional.map(|additional| ("additionalProperties".to_owned(), additional)));
        Ok(())
    }

    /// Adds the keywords of `node` that apply to `types`: to `schema` if the provider accepts them,
    /// and otherwise to `hint_texts`.
    fn add_keywords(
        &mut self,
        mut schema: Map<String, Value>,
        node: &SchemaNode,
        types: Types,
        hint_texts: &mut Vec<String>,
    ) -> EmitResult {
        let is_restricted_dialect =
            matches!(self.provider, Provider::OpenAiStrict | Provider::GeminiOpenApi);
        let is_root = self.is_root();
        for (keyword, value) in &node.keywords {
            self.consume_budget(keyword.len() + keywords::estimate_size(value))?;
            if !keywords::get_applicable_types(keyword, value)
                .is_some_and(|applicable| applicable.intersects(types))
            {
                continue;
            }
            let lists_values = matches!(keyword.as_str(), "const" | "enum");
            let (keyword, value) = match node.values() {
                Some(_)
                    if is_restricted_dialect
                        && keyword == "enum"
                        && node.keywords.contains_key("const") =>
                {
                    continue;
                }
                Some(values) if is_restricted_dialect && lists_values => (
                    "enum",
                    values
                        .iter()
                        .filter(|value| Types::of_value(value).intersects(types))
                        .cloned()
                        .collect(),
                ),
                _ => (keyword.as_str(), value.clone()),
            };
            let may_contain_original_keys =
                !self.keys.is_empty() && keywords::has_containers(&value);
            let misplaced = lists_values && (is_root || value == json!([]) && keyword == "enum");
            if keywords::is_accepted(self.provider, keyword, &value, types)
                && !may_contain_original_keys
                && !misplaced
            {
                if let ("enum", Value::Array(values)) = (keyword, &value) {
                    self.count_enum(values)?;
                }
                schema.insert(keyword.to_owned(), value);
            } else if !(keyword == "default" && value.is_null()) {
                hint_texts.push(self.move_to_description(format_constraint(keyword, &value)));
            }
        }
        Ok(schema)
    }

    /// Strict mode allows no sibling keywords for `$ref`, and Gemini's OpenAPI dialect none for
    /// `anyOf`.
    fn remove_sibling_keywords(&self, mut schema: Map<String, Value>) -> Map<String, Value> {
        if schema.len() < 2 {
            return schema;
        }
        match self.provider {
            Provider::OpenAiStrict => {
                if let Some(reference) = schema.shift_remove("$ref") {
                    schema.insert("anyOf".into(), json!([{"$ref": reference}]));
                }
            }
            Provider::GeminiOpenApi => return open_api::move_siblings_into_first_branch(schema),
            _ => {}
        }
        schema
    }

    fn is_root(&self) -> bool {
        self.level == 1 && self.path.is_empty()
    }

    fn provider_key(&self, key: &'a str) -> &'a str {
        self.keys.get(key).map_or(key, String::as_str)
    }

    fn format_hint(&self, hint: &'a DescriptionHint) -> String {
        let (exclusive, alternatives) = match hint {
            DescriptionHint::Text(text) => return text.clone(),
            DescriptionHint::Choice { exclusive, alternatives } => (*exclusive, alternatives),
        };
        let requirement = |(key, value): &'a Requirement| match value {
            Some(value) => format!("`{}` = {value}", self.provider_key(key)),
            None => format!("`{}`", self.provider_key(key)),
        };
        let alternative = |requirements: &'a Vec<Requirement>| match requirements.as_slice() {
            [] => "none of these".to_owned(),
            _ => requirements.iter().map(requirement).collect::<Vec<_>>().join(" with "),
        };
        let list = alternatives.iter().map(alternative).collect::<Vec<_>>().join(", or ");
        format!("give {} one of: {list}", if exclusive { "exactly" } else { "at least" })
    }

    fn move_to_description(&mut self, constraint: String) -> String {
        self.record_change(|| format!("a constraint moves into the description ({constraint})"));
        constraint
    }

    fn consume_budget(&mut self, bytes: usize) -> EmitResult<()> {
        self.budget = self.budget.checked_sub(bytes).ok_or(EmitError::OverBudget)?;
        Ok(())
    }

    fn record_change(&mut self, message: impl FnOnce() -> String) {
        if self.changes.len() < MAX_CHANGES {
            self.changes.push(self.change_at_path(message()));
        }
    }

    fn change_at_path(&self, message: String) -> SchemaChange {
        SchemaChange { path: self.path.join(".").replace(".[]", "[]"), message }
    }
}

/// Lists the properties that accept a value, then the required keys that have no schema.
fn list_property_keys(node: &SchemaNode) -> impl Iterator<Item = &str> {
    let described =
        node.properties.iter().filter(|(_, property)| !property.is_never()).map(|(key, _)| key);
    described
        .chain(node.required.iter().filter(|key| !node.properties.contains_key(*key)))
        .map(String::as_str)
}

fn build_map<const N: usize>(fields: [(&str, Value); N]) -> Map<String, Value> {
    fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

fn build_typed_schema(types: Types) -> Map<String, Value> {
    let mut names: Vec<Value> = types.iter().map(|(name, _)| name.into()).collect();
    match names.len() {
        _ if types == Types::ANY || types == Types::NONE => Map::new(),
        1 => build_map([("type", names.swap_remove(0))]),
        _ => build_map([("type", names.into())]),
    }
}

/// Builds a union, and flattens the unions directly inside it.
fn build_any_of(mut branches: Vec<Map<String, Value>>) -> Map<String, Value> {
    if branches.len() == 1 {
        return branches.swap_remove(0);
    }
    let mut flattened = Vec::with_capacity(branches.len());
    for mut branch in branches {
        let has_only_any_of = branch.len() == 1;
        match branch.get_mut("anyOf") {
            Some(Value::Array(inner)) if has_only_any_of => flattened.append(inner),
            _ => flattened.push(branch.into()),
        }
    }
    build_map([("anyOf", flattened.into())])
}

fn append_description(schema: &mut Map<String, Value>, hint_texts: &[String]) {
    if hint_texts.is_empty() {
        return;
    }
    let existing_description =
        schema.get("description").and_then(Value::as_str).unwrap_or_default();
    let description = format!("{existing_description} ({})", hint_texts.join("; "));
    schema.insert("description".into(), description.trim_start().into());
}
