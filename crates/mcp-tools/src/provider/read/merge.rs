//! Merges schema nodes. The result may accept more values than the original schema, which the tool
//! still validates.

use std::collections::HashSet;
use std::mem;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value};

use super::{MAX_DEPTH, ReadResult, Reader};
use crate::provider::ir::{DescriptionHint, Requirement, SchemaNode, Types};
use crate::provider::keywords::{self, build_hint};
use crate::provider::schema::SchemaError;

impl Reader<'_> {
    /// Replaces a reference by its target. Nested references are kept.
    pub(super) fn resolve(&mut self, node: SchemaNode) -> ReadResult {
        self.with_resolved_target(node, |_, node| Ok(node))
    }

    /// Runs `operation` on `node` with its reference resolved. A cyclic reference adds no
    /// constraint.
    fn with_resolved_target<T>(
        &mut self,
        mut node: SchemaNode,
        operation: impl FnOnce(&mut Self, SchemaNode) -> ReadResult<T>,
    ) -> ReadResult<T> {
        let initial_depth = self.resolving.len();
        while let Some(index) =
            node.reference.take().filter(|index| !self.resolving.contains(index))
        {
            if self.resolving.len() == MAX_DEPTH {
                return Err(SchemaError::TooDeep);
            }
            self.resolving.push(index);
            node = copy_annotations(self.read(self.targets[index])?, node);
        }
        let result = operation(self, node);
        self.resolving.truncate(initial_depth);
        result
    }

    /// Returns the intersection of both nodes, or a superset of it.
    pub(super) fn merge(&mut self, first: SchemaNode, second: SchemaNode) -> ReadResult {
        self.consume_budget(1 + first.hints.len() + second.hints.len() + second.required.len())?;
        if first.is_any() {
            return Ok(copy_annotations(second, first));
        }
        if second.is_any() || (first.reference.is_some() && first.reference == second.reference) {
            return Ok(copy_annotations(first, second));
        }
        self.with_depth_limit(|reader| {
            reader.with_resolved_target(first, |reader, first| {
                reader.with_resolved_target(second, |reader, second| {
                    reader.merge_resolved(first, second)
                })
            })
        })
    }

    fn merge_resolved(&mut self, mut first: SchemaNode, mut second: SchemaNode) -> ReadResult {
        if second.any_of.is_empty() && !first.any_of.is_empty() {
            mem::swap(&mut first, &mut second);
        }
        if !second.any_of.is_empty() {
            let (branches, exclusive) = (mem::take(&mut second.any_of), second.exclusive);
            return self.intersect_with_union(copy_annotations(first, second), branches, exclusive);
        }
        first.types = first.types & second.types;
        first.hints.extend(second.hints);
        first.required.extend(second.required);
        for (keyword, value) in second.keywords {
            match first.keywords.get(&keyword) {
                None => drop(first.keywords.insert(keyword, value)),
                Some(existing) if *existing == value || keywords::is_annotation(&keyword) => {}
                Some(_) => first.hints.push(build_hint(&keyword, &value)),
            }
        }
        for (key, property) in second.properties {
            let target = first.properties.entry(key).or_default();
            *target = self.merge(mem::take(target), property)?;
        }
        for (target, other) in
            [(&mut first.additional, second.additional), (&mut first.items, second.items)]
        {
            *target = match (target.take(), other) {
                (Some(existing), Some(other)) => Some(Box::new(self.merge(*existing, *other)?)),
                (existing, other) => existing.or(other),
            };
        }
        Ok(first)
    }

    /// Returns the intersection of `base` with the union of `branches`.
    pub(super) fn intersect_with_union(
        &mut self,
        base: SchemaNode,
        branches: Vec<SchemaNode>,
        exclusive: bool,
    ) -> ReadResult {
        if base.is_any() {
            return Ok(copy_annotations(
                SchemaNode { exclusive, ..SchemaNode::union(branches) },
                base,
            ));
        }
        let mut base = self.resolve(base)?;
        // Copying the properties into each branch would multiply the size at every level.
        if base.describes_object() {
            return self.merge_branches(base, branches, exclusive);
        }
        let annotations = take_annotations(&mut base);
        let mut narrowed = Vec::with_capacity(branches.len());
        for branch in branches {
            self.consume_budget(estimate_size(&base))?;
            narrowed.push(self.merge(base.clone(), branch)?);
        }
        Ok(copy_annotations(SchemaNode { exclusive, ..SchemaNode::union(narrowed) }, annotations))
    }

    /// Merges the alternatives of `node` into one object, if any of them is an object.
    pub(super) fn flatten(&mut self, node: SchemaNode) -> ReadResult<Option<SchemaNode>> {
        self.with_depth_limit(|reader| {
            reader.with_resolved_target(node, |reader, mut node| {
                if !node.any_of.is_empty() {
                    let (branches, exclusive) = (mem::take(&mut node.any_of), node.exclusive);
                    node.types = Types::OBJECT;
                    node = reader.merge_branches(node, branches, exclusive)?;
                }
                Ok(node.implied_types().intersects(Types::OBJECT).then_some(node))
            })
        })
    }

    /// Adds the properties of every branch to `base`, with a description hint that lists the valid
    /// combinations.
    fn merge_branches(
        &mut self,
        mut base: SchemaNode,
        branches: Vec<SchemaNode>,
        exclusive: bool,
    ) -> ReadResult {
        let mut objects = Vec::with_capacity(branches.len());
        for branch in branches {
            objects.extend(self.flatten(branch)?);
        }
        let Some(first) = objects.first() else {
            return Ok(SchemaNode::from_types(base.types.without(Types::OBJECT)));
        };
        let common = first
            .required
            .iter()
            .filter(|key| objects.iter().all(|object| object.required.contains(*key)));
        base.required.extend(common.cloned());

        let alternatives: Vec<_> =
            objects.iter().map(|object| collect_requirements(object, &base.required)).collect();
        if alternatives.len() > 1
            && alternatives.iter().any(|requirements| !requirements.is_empty())
        {
            base.hints.push(DescriptionHint::Choice { exclusive, alternatives });
        }
        for object in &mut objects {
            base.hints.append(&mut object.hints);
            if let Some(additional) = object.additional.take().filter(|node| !node.is_never()) {
                extend_union(&mut base.additional, *additional);
            }
            // A required key that has no schema must still be listed in `properties`.
            for key in object.required.iter().filter(|key| !object.properties.contains_key(*key)) {
                base.properties.entry(key.clone()).or_default();
            }
        }
        for (key, alternatives) in group_properties_by_key(objects) {
            // The schema in `base` applies to every branch, and one branch's constraint must not
            // restrict the others.
            let target = base.properties.entry(key).or_default();
            if target.is_any() {
                *target = copy_annotations(build_distinct_union(alternatives), mem::take(target));
            }
        }
        Ok(base)
    }
}

/// Returns what distinguishes an alternative: its constant values, and the required keys that are
/// not in `common`.
fn collect_requirements(object: &SchemaNode, common: &IndexSet<String>) -> Vec<Requirement> {
    let constant_value = |key: &String| match object.properties.get(key)?.values()? {
        [value] => Some(value.clone()),
        _ => None,
    };
    let optional = object.properties.keys().filter(|key| !object.required.contains(*key));
    let required =
        object.required.iter().map(|key| (key, constant_value(key), !common.contains(key)));
    required
        .chain(optional.map(|key| (key, constant_value(key), false)))
        .filter(|(_, value, distinctive)| *distinctive || value.is_some())
        .map(|(key, value, _)| (key.clone(), value))
        .collect()
}

pub(super) fn group_properties_by_key(
    objects: Vec<SchemaNode>,
) -> IndexMap<String, Vec<SchemaNode>> {
    let mut by_key = IndexMap::<_, Vec<_>>::new();
    for (key, node) in objects.into_iter().flat_map(|object| object.properties) {
        by_key.entry(key).or_default().push(node);
    }
    by_key
}

/// Builds a deduplicated union, in which the tags of a tagged union become one `enum`.
pub(super) fn build_distinct_union(mut alternatives: Vec<SchemaNode>) -> SchemaNode {
    if alternatives.len() > 1 {
        let mut seen = HashSet::new();
        alternatives.retain(|node| seen.insert(format!("{node:?}")));
    }
    let is_tag =
        |node: &SchemaNode| node.values().is_some() && node.implied_types() == Types::STRING;
    if alternatives.len() > 1
        && alternatives
            .iter()
            .all(|node| is_tag(node) && !node.keywords.contains_key("description"))
    {
        let tags: IndexSet<_> = alternatives
            .iter()
            .filter_map(SchemaNode::values)
            .flatten()
            .filter_map(Value::as_str)
            .collect();
        let keywords = Map::from_iter([("enum".to_owned(), tags.into_iter().collect())]);
        return SchemaNode { keywords, ..SchemaNode::from_types(Types::STRING) };
    }
    SchemaNode::union(alternatives)
}

pub(super) fn extend_union(target: &mut Option<Box<SchemaNode>>, node: SchemaNode) {
    match target {
        Some(existing) if !existing.any_of.is_empty() && !node.is_never() => {
            existing.any_of.push(node)
        }
        Some(existing) => **existing = SchemaNode::union(vec![mem::take(existing), node]),
        None => *target = Some(Box::new(node)),
    }
}

pub(super) fn make_nullable(mut node: SchemaNode) -> SchemaNode {
    if node.reference.is_some() || !node.any_of.is_empty() || node.values().is_some() {
        let annotations = take_annotations(&mut node);
        return copy_annotations(
            SchemaNode::union(vec![node, SchemaNode::from_types(Types::NULL)]),
            annotations,
        );
    }
    node.types = node.implied_types() | Types::NULL;
    node
}

/// Copies the annotations and hints of `outer` onto `node`.
fn copy_annotations(mut node: SchemaNode, outer: SchemaNode) -> SchemaNode {
    node.keywords.extend(outer.keywords);
    node.hints.extend(outer.hints);
    node
}

fn take_annotations(node: &mut SchemaNode) -> SchemaNode {
    let (annotations, constraints) = mem::take(&mut node.keywords)
        .into_iter()
        .partition(|(keyword, _)| keywords::is_annotation(keyword));
    node.keywords = constraints;
    SchemaNode { keywords: annotations, hints: mem::take(&mut node.hints), ..SchemaNode::default() }
}

/// The approximate size of `node`, in bytes of schema.
fn estimate_size(node: &SchemaNode) -> usize {
    let children = node.properties.values().chain(&node.any_of).chain(node.additional.as_deref());
    let keys = node.properties.keys().chain(&node.required).map(String::len);
    2 + keys.sum::<usize>()
        + node.keywords.values().map(keywords::estimate_size).sum::<usize>()
        + node.hints.iter().map(DescriptionHint::estimate_size).sum::<usize>()
        + children.chain(node.items.as_deref()).map(estimate_size).sum::<usize>()
}
