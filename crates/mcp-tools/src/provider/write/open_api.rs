//! The conversions that are specific to Gemini's subset of OpenAPI 3.0.

use serde_json::{Map, Value};

use super::{EmitResult, Writer, append_description, build_any_of, build_map, list_property_keys};
use crate::provider::ir::{SchemaNode, Types};

impl<'a> Writer<'a> {
    /// OpenAPI allows one type per schema, and has a `nullable` flag for null.
    pub(super) fn write_open_api_value(
        &mut self,
        node: &'a SchemaNode,
        hint_texts: &mut Vec<String>,
    ) -> EmitResult {
        let types = node.implied_types();
        let mut schema = if types == Types::ANY {
            self.record_change(|| {
                "a value with no type is limited to a string, number or boolean".into()
            });
            let scalars =
                ["string", "number", "boolean"].map(|name| build_map([("type", name.into())]));
            self.add_keywords(build_any_of(scalars.into()), node, Types::ANY, hint_texts)?
        } else {
            let mut branches = Vec::new();
            for (_, single) in types.without(Types::NULL).iter() {
                let is_free_form = single == Types::OBJECT
                    && !self.is_root()
                    && list_property_keys(node).next().is_none();
                branches.push(if is_free_form && !types.intersects(Types::STRING) {
                    let text = self.write_placeholder(single, hint_texts);
                    self.add_keywords(text, node, Types::NULL, hint_texts)?
                } else if is_free_form {
                    continue;
                } else {
                    self.write_value(node, single, hint_texts)?
                });
            }
            if branches.is_empty() {
                branches.push(self.add_keywords(
                    build_map([("type", "null".into())]),
                    node,
                    Types::NULL,
                    hint_texts,
                )?);
            }
            build_any_of(branches)
        };
        if types.intersects(Types::NULL) && types != Types::NULL {
            self.record_change(|| "`null` among the types becomes `nullable`".into());
            schema.insert("nullable".into(), true.into());
        }
        Ok(schema)
    }
}

/// Moves the sibling annotations of `anyOf` into its first branch.
pub(super) fn move_siblings_into_first_branch(
    mut schema: Map<String, Value>,
) -> Map<String, Value> {
    if let Some(Value::Array(mut branches)) = schema.shift_remove("anyOf") {
        if let Some(Value::Object(first)) = branches.first_mut() {
            let existing_description =
                first.get("description").and_then(Value::as_str).map(str::to_owned);
            append_description(&mut schema, existing_description.as_slice());
            let annotations = ["title", "description", "nullable"];
            first.extend(
                schema.into_iter().filter(|(keyword, _)| annotations.contains(&keyword.as_str())),
            );
        }
        return build_map([("anyOf", branches.into())]);
    }
    schema
}
