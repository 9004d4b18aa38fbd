//! Builds a document tree from YAML events. A scalar keeps its source text, so `1.10` and `no` are
//! not converted.

use std::collections::{HashMap, HashSet};

use granit_parser::{Event, Parser, ScalarStyle};

use super::ConfigError;
use super::document::{NULL, Node, Value};

const MAX_DEPTH: usize = 128;
/// Maximum total size of the nodes that anchors and aliases copy, which can grow exponentially.
const MAX_COPIED_BYTES: usize = 16 << 20;

/// A node with its approximate size in bytes and its nesting depth.
#[derive(Clone)]
struct MeasuredNode {
    node: Node,
    byte_count: usize,
    depth: usize,
}

/// A sequence or mapping whose end has not been read. A mapping's keys and values alternate.
struct OpenCollection {
    line: usize,
    anchor_id: usize,
    children: Vec<MeasuredNode>,
}

pub(super) fn parse(text: &str) -> Result<Node, ConfigError> {
    let (mut stack, mut root) = (Vec::<OpenCollection>::new(), None);
    let mut anchors = HashMap::<usize, MeasuredNode>::new();
    let mut copied_bytes = 0;
    for event in Parser::new_from_str(text) {
        let (event, span) =
            event.map_err(|error| create_error(&error.info(), error.marker().line()))?;
        let line = span.start.line();
        let mut copy_node = |measured: &MeasuredNode| {
            copied_bytes += measured.byte_count;
            match copied_bytes <= MAX_COPIED_BYTES {
                true => Ok(measured.clone()),
                false => Err(create_error("anchors and aliases expand to more than 16 MiB", line)),
            }
        };
        let (measured, anchor_id) = match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                let is_null = matches!(style, ScalarStyle::Plain { .. })
                    && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                let byte_count = size_of::<Node>() + value.len();
                let value = if is_null { Value::Null } else { Value::Text(value.into_owned()) };
                (MeasuredNode { node: Node { line, value }, byte_count, depth: 0 }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => match anchors.get(&anchor_id) {
                Some(measured) => (copy_node(measured)?, 0),
                None => {
                    return Err(create_error("an alias refers to a node that contains it", line));
                }
            },
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                stack.push(OpenCollection { line, anchor_id, children: Vec::new() });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(collection) = stack.pop() else { continue };
                let anchor_id = collection.anchor_id;
                (collection.close(matches!(event, Event::MappingEnd { .. }))?, anchor_id)
            }
            _ => continue,
        };
        if anchor_id != 0 {
            anchors.insert(anchor_id, copy_node(&measured)?);
        }
        match stack.last_mut() {
            Some(parent) => parent.children.push(measured),
            None if measured.node.is_null() => {}
            None if root.is_none() => root = Some(measured.node),
            None => {
                return Err(create_error(
                    "the file contains more than one document",
                    measured.node.line,
                ));
            }
        }
    }
    Ok(root.unwrap_or_else(|| NULL.clone()))
}

impl OpenCollection {
    fn close(self, is_mapping: bool) -> Result<MeasuredNode, ConfigError> {
        let Self { line, children, .. } = self;
        let byte_count =
            size_of::<Node>() + children.iter().map(|child| child.byte_count).sum::<usize>();
        let depth = children.iter().map(|child| child.depth).max().unwrap_or(0) + 1;
        if depth > MAX_DEPTH {
            return Err(create_error(&format!("nesting exceeds {MAX_DEPTH} levels"), line));
        }
        let nodes = children.into_iter().map(|child| child.node);
        let value = if is_mapping {
            Value::Map(build_fields(nodes)?)
        } else {
            Value::List(nodes.collect())
        };
        Ok(MeasuredNode { node: Node { line, value }, byte_count, depth })
    }
}

/// Pairs the alternating keys and values in `nodes`, and applies merge keys (`<<`).
fn build_fields(mut nodes: impl Iterator<Item = Node>) -> Result<Vec<(String, Node)>, ConfigError> {
    let (mut fields, mut merged) = (Vec::new(), Vec::new());
    while let (Some(key), Some(node)) = (nodes.next(), nodes.next()) {
        match (key.value, node.value) {
            (Value::Text(key), Value::List(maps)) if key == "<<" => merged.extend(maps),
            (Value::Text(key), value) if key == "<<" => merged.push(Node { value, ..node }),
            (Value::Text(key), value) => fields.push((key, Node { value, ..node })),
            _ => {
                return Err(create_error(
                    "a key must be a string; quote a value that starts with `{`",
                    key.line,
                ));
            }
        }
    }
    if !merged.is_empty() {
        let mut keys = HashSet::<_>::from_iter(fields.iter().map(|(key, _)| key.clone()));
        let merged_fields = merged.iter().flat_map(Node::fields);
        fields.extend(merged_fields.filter(|(key, _)| keys.insert(key.clone())).cloned());
    }
    Ok(fields)
}

fn create_error(message: &str, line: usize) -> ConfigError {
    ConfigError::new(format!("invalid YAML: {message}")).at_line(line)
}
