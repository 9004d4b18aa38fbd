//! Converts a model's arguments back to the original schema.
//!
//! Values stay raw JSON text, so an unchanged value keeps its key order and numeric precision.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use mcp_core::Json;
use serde_json::Value;
use serde_json::value::RawValue;

use super::ir::{SchemaIr, SchemaNode, Types};

/// Maximum nesting depth. Each level parses its text again, so this also bounds the work.
const MAX_DEPTH: usize = 64;

/// A model's arguments are invalid. The message is addressed to the model, so that it can retry.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("The arguments {reason}. Send one JSON object that follows the schema.")]
pub struct ArgumentsError {
    reason: String,
}

impl ArgumentsError {
    fn not_json(error: impl std::fmt::Display) -> Self {
        Self { reason: format!("are not valid JSON ({error})") }
    }
}

/// The new text of a value, if it changes.
type Replacement = Result<Option<String>, ArgumentsError>;

pub(super) struct Restorer<'a> {
    pub ir: &'a SchemaIr,
    pub original_keys: &'a HashMap<String, String>,
    pub strict: bool,
}

impl<'a> Restorer<'a> {
    pub fn restore(&self, text: &str) -> Result<Json, ArgumentsError> {
        let text = if matches!(text.trim(), "" | "null") { "{}" } else { text };
        let value: &RawValue = serde_json::from_str(text).map_err(ArgumentsError::not_json)?;
        let restored = self.restore_value(value, &[&self.ir.root], 0)?;
        let text = restored.as_deref().unwrap_or(value.get());
        match infer_type(text).iter().next() {
            Some((name, types)) if types != Types::OBJECT => {
                Err(ArgumentsError { reason: format!("are a JSON {name}, not an object") })
            }
            _ => text.parse().map_err(ArgumentsError::not_json),
        }
    }

    /// Restores one value. `candidates` are the nodes that it may match; none is a reference or a
    /// union.
    fn restore_value(
        &self,
        value: &RawValue,
        candidates: &[&'a SchemaNode],
        depth: usize,
    ) -> Replacement {
        if depth == MAX_DEPTH {
            return Err(ArgumentsError {
                reason: format!("are nested more than {MAX_DEPTH} levels deep"),
            });
        }
        let text = value.get();
        match infer_type(text) {
            Types::STRING if !merge_types(candidates).intersects(Types::STRING) => {
                self.unwrap_json_string(text, candidates, depth)
            }
            Types::OBJECT if candidates.iter().any(|node| node.describes_object()) => {
                self.restore_object(text, candidates, depth)
            }
            Types::ARRAY => self.restore_array(text, candidates, depth),
            _ => Ok(None),
        }
    }

    fn unwrap_json_string(
        &self,
        text: &str,
        candidates: &[&'a SchemaNode],
        depth: usize,
    ) -> Replacement {
        let inner: String = serde_json::from_str(text).unwrap_or_default();
        match serde_json::from_str::<&RawValue>(&inner) {
            Ok(value) if merge_types(candidates).intersects(infer_type(value.get())) => Ok(Some(
                self.restore_value(value, candidates, depth)?
                    .unwrap_or_else(|| value.get().to_owned()),
            )),
            _ => Ok(None),
        }
    }

    fn restore_array(
        &self,
        text: &str,
        candidates: &[&'a SchemaNode],
        depth: usize,
    ) -> Replacement {
        let arrays = candidates.iter().filter(|node| node.implied_types().intersects(Types::ARRAY));
        let candidates =
            self.expand(arrays.map(|node| node.items.as_deref().unwrap_or(&self.ir.any)));
        if candidates.iter().all(|node| node.is_any()) {
            return Ok(None);
        }
        let items: Vec<&RawValue> = serde_json::from_str(text).map_err(ArgumentsError::not_json)?;
        let mut restored = Vec::with_capacity(items.len());
        for item in items {
            restored.push(
                self.restore_value(item, &candidates, depth + 1)?
                    .map_or(Cow::Borrowed(item.get()), Cow::Owned),
            );
        }
        Ok(restored
            .iter()
            .any(|item| matches!(item, Cow::Owned(_)))
            .then(|| format!("[{}]", restored.join(","))))
    }

    fn restore_object(
        &self,
        text: &str,
        candidates: &[&'a SchemaNode],
        depth: usize,
    ) -> Replacement {
        let fields: IndexMap<String, &RawValue> =
            serde_json::from_str(text).map_err(ArgumentsError::not_json)?;
        let mut objects: Vec<_> = candidates.to_vec();
        objects.retain(|node| node.implied_types().intersects(Types::OBJECT));
        if objects.len() > 1 {
            let matching: Vec<_> =
                objects.iter().copied().filter(|node| self.matches_branch(node, &fields)).collect();
            objects = if matching.is_empty() { objects } else { matching };
        }

        let mut changed = false;
        let mut restored = IndexMap::with_capacity(fields.len());
        for (key, value) in &fields {
            let original =
                objects.iter().find_map(|node| self.find_original_key(node, key)).unwrap_or(key);
            if value.get() == "null" && self.is_omission_null(original, &objects) {
                changed = true;
                continue;
            }
            let candidates =
                self.expand(objects.iter().map(|node| self.find_field_schema(node, original)));
            let new = self.restore_value(value, &candidates, depth + 1)?;
            changed |= new.is_some() || original != key;
            restored.insert(original, new.map_or(Cow::Borrowed(value.get()), Cow::Owned));
        }
        Ok(changed.then(|| {
            let fields =
                restored.into_iter().map(|(key, value)| format!("{}:{value}", Value::from(key)));
            format!("{{{}}}", fields.collect::<Vec<_>>().join(","))
        }))
    }

    /// Returns the original of a renamed key, only if `object` lists it: a key in a free-form map
    /// is never renamed.
    fn find_original_key(&self, object: &SchemaNode, key: &str) -> Option<&'a str> {
        let original = self.original_keys.get(key)?;
        (object.properties.contains_key(original) || object.required.contains(original))
            .then_some(original)
    }

    fn find_field_schema(&self, object: &'a SchemaNode, key: &str) -> &'a SchemaNode {
        object.properties.get(key).or(object.additional.as_deref()).unwrap_or(&self.ir.any)
    }

    /// Whether a null can only mean an omitted property, as strict mode encodes one. Models also
    /// send these outside strict mode, and servers reject them.
    fn is_omission_null(&self, key: &str, objects: &[&'a SchemaNode]) -> bool {
        let schemas = objects.iter().filter_map(|object| object.properties.get(key));
        let rejects_null = |node| !self.accepts_value(node, "null");
        !objects.iter().any(|object| object.required.contains(key))
            && schemas.clone().any(rejects_null)
            && (self.strict || schemas.clone().all(rejects_null))
    }

    /// Whether `fields` match the union branch `object`, without checking nested values.
    fn matches_branch(&self, object: &'a SchemaNode, fields: &IndexMap<String, &RawValue>) -> bool {
        let mut required_count = 0;
        let all_match = fields.iter().all(|(key, value)| {
            let key = self.find_original_key(object, key).unwrap_or(key);
            let is_required = object.required.contains(key);
            required_count += usize::from(is_required);
            let is_omitted = !is_required && value.get() == "null";
            (!self.strict || object.properties.contains_key(key) || is_required)
                && (is_omitted
                    || self.accepts_value(self.find_field_schema(object, key), value.get()))
        });
        all_match && required_count >= object.required.len()
    }

    /// Checks the type, and for a scalar `const` and `enum`.
    fn accepts_value(&self, node: &'a SchemaNode, text: &str) -> bool {
        let value_type = infer_type(text);
        let is_listed = |values: &[Value]| {
            value_type.intersects(Types::OBJECT | Types::ARRAY)
                || serde_json::from_str(text).is_ok_and(|v| values.contains(&v))
        };
        self.expand([node]).iter().any(|node| {
            node.implied_types().intersects(value_type) && node.values().is_none_or(is_listed)
        })
    }

    /// Resolves references and flattens unions.
    fn expand(&self, ir: impl IntoIterator<Item = &'a SchemaNode>) -> Vec<&'a SchemaNode> {
        let mut expanded: Vec<_> = ir.into_iter().collect();
        let mut visited = HashSet::new();
        let mut next_index = 0;
        while let Some(&node) = expanded.get(next_index) {
            next_index += 1;
            expanded.extend(&node.any_of);
            let target = node.reference.filter(|&index| visited.insert(index));
            expanded.extend(target.map(|index| &self.ir.definitions[index].node));
        }
        expanded.retain(|node| node.reference.is_none() && node.any_of.is_empty());
        expanded
    }
}

fn merge_types(candidates: &[&SchemaNode]) -> Types {
    candidates.iter().fold(Types::NONE, |types, node| types | node.implied_types())
}

/// The type of valid JSON text.
fn infer_type(text: &str) -> Types {
    match text.as_bytes().first() {
        Some(b'"') => Types::STRING,
        Some(b'{') => Types::OBJECT,
        Some(b'[') => Types::ARRAY,
        Some(b't' | b'f') => Types::BOOLEAN,
        Some(b'n') => Types::NULL,
        _ => Types::NUMBER,
    }
}
