//! Parses any JSON Schema into a [`SchemaIr`]. `allOf` is merged, unions of objects may be merged,
//! and a keyword that no provider accepts becomes a description hint.

mod merge;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value};

use self::merge::{build_distinct_union, extend_union, group_properties_by_key, make_nullable};
use super::ir::{Definition, SchemaIr, SchemaNode, Types};
use super::keywords::{self, build_hint};
use super::schema::SchemaError;

/// Maximum subschema depth, including merged references. It exceeds every provider's limit.
pub(super) const MAX_DEPTH: usize = 48;

/// Parses `document`. `budget` is in bytes of schema visited, so a subschema counts each time that
/// it is merged.
pub(super) fn read(document: &Value, budget: usize) -> Result<SchemaIr, SchemaError> {
    let mut reader = Reader {
        document,
        budget,
        depth: 0,
        targets: IndexMap::new(),
        resolving: Vec::new(),
        keys: IndexSet::new(),
    };
    let root = reader.read(document)?;
    let mut root = reader.flatten(root)?.ok_or(SchemaError::NotAnObject)?;
    root.types = Types::OBJECT;

    let mut definitions = Vec::new();
    while let Some((pointer, &target)) = reader.targets.get_index(definitions.len()) {
        let name = pointer
            .rsplit('/')
            .next()
            .filter(|name| !name.is_empty())
            .unwrap_or("arguments")
            .to_owned();
        let mut node = reader.read(target)?;
        if node.reference.is_some() {
            reader.resolving.push(definitions.len());
            node = reader.resolve(node)?;
            reader.resolving.pop();
        }
        definitions.push(Definition { name, node });
    }
    Ok(SchemaIr { root, definitions, keys: reader.keys, any: SchemaNode::default() })
}

type ReadResult<T = SchemaNode> = Result<T, SchemaError>;

struct Reader<'a> {
    document: &'a Value,
    budget: usize,
    depth: usize,
    /// The reference targets, by JSON pointer. An entry's index is the index of its definition.
    targets: IndexMap<String, &'a Value>,
    /// The references that are being expanded, for cycle detection.
    resolving: Vec<usize>,
    keys: IndexSet<String>,
}

impl<'a> Reader<'a> {
    fn consume_budget(&mut self, bytes: usize) -> ReadResult<()> {
        self.budget = self.budget.checked_sub(bytes).ok_or(SchemaError::TooComplex)?;
        Ok(())
    }

    /// Every recursive call goes through this function, which bounds both the stack depth and the
    /// work.
    fn with_depth_limit<T>(
        &mut self,
        operation: impl FnOnce(&mut Self) -> ReadResult<T>,
    ) -> ReadResult<T> {
        self.consume_budget(2)?;
        if self.depth == MAX_DEPTH {
            return Err(SchemaError::TooDeep);
        }
        self.depth += 1;
        let result = operation(self);
        self.depth -= 1;
        result
    }

    fn read(&mut self, schema: &'a Value) -> ReadResult {
        match schema {
            Value::Object(fields) => self.with_depth_limit(|reader| reader.read_fields(fields)),
            Value::Bool(false) => {
                self.consume_budget(2).map(|()| SchemaNode::from_types(Types::NONE))
            }
            _ => self.consume_budget(2).map(|()| SchemaNode::default()),
        }
    }

    fn read_each(
        &mut self,
        schemas: impl IntoIterator<Item = &'a Value>,
    ) -> ReadResult<Vec<SchemaNode>> {
        schemas.into_iter().map(|schema| self.read(schema)).collect()
    }

    fn read_fields(&mut self, fields: &'a Map<String, Value>) -> ReadResult {
        let mut node = SchemaNode::default();
        for (keyword, value) in fields {
            self.consume_budget(keyword.len())?;
            self.read_keyword(&mut node, keyword, value, fields)?;
        }
        if let Some(values) = node.values().filter(|_| node.types == Types::ANY) {
            node.types =
                values.iter().fold(Types::NONE, |types, value| types | Types::of_value(value));
        }
        if let Some(reference) = fields.get("$ref").and_then(Value::as_str) {
            let target = self.read_reference(reference)?;
            node = self.merge(node, target)?;
        }
        for part in fields.get("allOf").and_then(Value::as_array).into_iter().flatten() {
            let part = self.read(part)?;
            node = self.merge(node, part)?;
        }
        for (keyword, exclusive) in [("anyOf", false), ("oneOf", true)] {
            if let Some(branches) =
                fields.get(keyword).and_then(Value::as_array).filter(|list| !list.is_empty())
            {
                let branches = self.read_each(branches)?;
                node = self.intersect_with_union(node, branches, exclusive)?;
            }
        }
        self.add_conditional_properties(&mut node, fields)?;
        // `nullable` is how OpenAPI 3.0 allows null.
        if fields.get("nullable") == Some(&Value::Bool(true)) {
            node = make_nullable(node);
        }
        Ok(node)
    }

    fn read_keyword(
        &mut self,
        node: &mut SchemaNode,
        keyword: &str,
        value: &'a Value,
        siblings: &Map<String, Value>,
    ) -> ReadResult<()> {
        match (keyword, value) {
            ("type", Value::String(name)) => node.types = Types::from_name(name),
            ("type", Value::Array(names)) if !names.is_empty() => {
                self.consume_budget(names.len())?;
                let types =
                    names.iter().map(|name| name.as_str().map_or(Types::NULL, Types::from_name));
                node.types = types.fold(Types::NONE, |all, one| all | one);
            }
            ("properties", Value::Object(properties)) => {
                for (key, schema) in properties {
                    node.properties.insert(self.register_key(key)?, self.read(schema)?);
                }
            }
            ("required", Value::Array(keys)) => {
                self.consume_budget(keys.len())?;
                for key in keys.iter().filter_map(Value::as_str) {
                    node.required.insert(self.register_key(key)?);
                }
            }
            ("additionalProperties", Value::Bool(_) | Value::Object(_)) => {
                extend_union(&mut node.additional, self.read(value)?)
            }
            ("unevaluatedProperties", Value::Bool(false)) => {}
            ("patternProperties", Value::Object(patterns)) => {
                extend_union(
                    &mut node.additional,
                    SchemaNode::union(self.read_each(patterns.values())?),
                );
                let patterns = patterns.keys().map(String::as_str).collect();
                self.add_hint(node, "patterns of further keys", &patterns)?;
            }
            ("items", Value::Bool(_) | Value::Object(_)) => {
                extend_union(&mut node.items, self.read(value)?)
            }
            ("items" | "prefixItems", Value::Array(tuple)) => {
                extend_union(&mut node.items, SchemaNode::union(self.read_each(tuple)?));
                self.add_hint(node, "items in order", value)?;
            }
            // In draft 4 these keywords are boolean flags on the inclusive bounds.
            ("exclusiveMinimum" | "exclusiveMaximum", Value::Bool(true)) => {
                let bound =
                    siblings.get(if keyword == "exclusiveMinimum" { "minimum" } else { "maximum" });
                node.keywords.extend(
                    bound.filter(|n| n.is_number()).map(|n| (keyword.to_owned(), n.clone())),
                );
            }
            // Schema generators add this to every map, and it constrains nothing.
            ("propertyNames", Value::Object(rule)) if rule.keys().all(|key| key == "type") => {}
            (
                "not"
                | "if"
                | "then"
                | "else"
                | "contains"
                | "minContains"
                | "maxContains"
                | "propertyNames"
                | "dependencies"
                | "dependentRequired"
                | "dependentSchemas"
                | "unevaluatedProperties",
                _,
            ) => self.add_hint(node, keyword, value)?,
            _ if keywords::get_applicable_types(keyword, value).is_some() => {
                self.consume_budget(keywords::estimate_size(value))?;
                node.keywords.insert(keyword.to_owned(), value.clone());
            }
            _ => {}
        }
        Ok(())
    }

    fn register_key(&mut self, key: &str) -> ReadResult<String> {
        self.consume_budget(key.len())?;
        if !self.keys.contains(key) {
            self.keys.insert(key.to_owned());
        }
        Ok(key.to_owned())
    }

    fn add_hint(&mut self, node: &mut SchemaNode, keyword: &str, value: &Value) -> ReadResult<()> {
        self.consume_budget(keywords::estimate_size(value))?;
        node.hints.push(build_hint(keyword, value));
        Ok(())
    }

    /// Adds the properties of conditional subschemas, so that the model can send them. The
    /// condition itself becomes a description hint.
    fn add_conditional_properties(
        &mut self,
        node: &mut SchemaNode,
        fields: &'a Map<String, Value>,
    ) -> ReadResult<()> {
        if node.reference.is_some() || !node.any_of.is_empty() {
            return Ok(());
        }
        let dependent =
            ["dependentSchemas", "dependencies"].iter().filter_map(|k| fields.get(*k)?.as_object());
        let conditional = ["then", "else"].iter().filter_map(|keyword| fields.get(*keyword));
        let mut objects = Vec::new();
        for schema in conditional.chain(dependent.flat_map(Map::values)) {
            let branch = self.read(schema)?;
            objects.extend(self.flatten(branch)?);
        }
        for (key, alternatives) in group_properties_by_key(objects) {
            node.properties.entry(key).or_insert_with(|| build_distinct_union(alternatives));
        }
        Ok(())
    }

    /// Reads a `$ref`. Anything but a pointer into this document accepts every value; remote
    /// references are never fetched.
    fn read_reference(&mut self, reference: &str) -> ReadResult {
        self.consume_budget(reference.len())?;
        let pointer = reference
            .strip_prefix('#')
            .map(|p| percent_encoding::percent_decode_str(p).decode_utf8_lossy());
        Ok(match pointer.and_then(|pointer| Some((self.document.pointer(&pointer)?, pointer))) {
            Some((target, pointer)) => SchemaNode {
                reference: Some(self.targets.insert_full(pointer.into_owned(), target).0),
                ..SchemaNode::default()
            },
            None => SchemaNode {
                hints: vec![build_hint("unresolved reference", &reference.into())],
                ..SchemaNode::default()
            },
        })
    }
}
