//! The intermediate representation of a schema: the constructs that every provider can express.

use std::ops::{BitAnd, BitOr};

use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value};

/// A reference, a union, or a type with constraints. A reference or a union has only annotations
/// and hints besides.
#[derive(Clone, Debug, Default)]
pub(super) struct SchemaNode {
    /// An index into [`SchemaIr::definitions`].
    pub reference: Option<usize>,
    pub any_of: Vec<SchemaNode>,
    /// Whether the union was a `oneOf`. It is always emitted as `anyOf`, since relaxed branches may
    /// overlap.
    pub exclusive: bool,
    pub types: Types,
    /// Annotations and constraints without subschemas, in their original order.
    pub keywords: Map<String, Value>,
    pub properties: IndexMap<String, SchemaNode>,
    pub required: IndexSet<String>,
    /// The schema of fields that `properties` does not list.
    pub additional: Option<Box<SchemaNode>>,
    pub items: Option<Box<SchemaNode>>,
    /// Constraints that the other fields cannot represent, to be added to the description.
    pub hints: Vec<DescriptionHint>,
}

#[derive(Clone, Debug)]
pub(super) enum DescriptionHint {
    Text(String),
    /// The alternatives of a union that was merged into one object.
    Choice {
        exclusive: bool,
        alternatives: Vec<Vec<Requirement>>,
    },
}

impl DescriptionHint {
    /// The approximate length of the formatted hint, in bytes.
    pub fn estimate_size(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Choice { alternatives, .. } => {
                let requirement = |(key, value): &Requirement| {
                    key.len() + value.as_ref().map_or(0, super::keywords::estimate_size)
                };
                alternatives.len() + alternatives.iter().flatten().map(requirement).sum::<usize>()
            }
        }
    }
}

/// A key that one alternative requires, with its value if that is constant.
pub(super) type Requirement = (String, Option<Value>);

/// A complete schema.
#[derive(Debug)]
pub(super) struct SchemaIr {
    pub root: SchemaNode,
    pub definitions: Vec<Definition>,
    /// Every property key, in order of appearance.
    pub keys: IndexSet<String>,
    /// The node that accepts every value, used where the schema has no subschema.
    pub any: SchemaNode,
}

/// The target of a reference.
#[derive(Debug)]
pub(super) struct Definition {
    pub name: String,
    pub node: SchemaNode,
}

impl SchemaNode {
    pub fn from_types(types: Types) -> Self {
        Self { types, ..Self::default() }
    }

    pub fn union(mut alternatives: Vec<SchemaNode>) -> Self {
        alternatives.retain(|node| !node.is_never());
        match alternatives.len() {
            0 => Self::from_types(Types::NONE),
            1 => alternatives.swap_remove(0),
            _ => Self { any_of: alternatives, ..Self::default() },
        }
    }

    pub fn is_never(&self) -> bool {
        self.types == Types::NONE
    }

    /// Whether this node accepts every value, and so has at most annotations.
    pub fn is_any(&self) -> bool {
        self.reference.is_none()
            && self.any_of.is_empty()
            && self.types == Types::ANY
            && !self.describes_object()
            && self.items.is_none()
            && self.keywords.keys().all(|keyword| super::keywords::is_annotation(keyword))
    }

    pub fn describes_object(&self) -> bool {
        !self.properties.is_empty() || !self.required.is_empty() || self.additional.is_some()
    }

    /// The values of `const` or `enum`.
    pub fn values(&self) -> Option<&[Value]> {
        let constant = self.keywords.get("const").map(std::slice::from_ref);
        constant.or_else(|| Some(self.keywords.get("enum")?.as_array()?))
    }

    /// The declared types, or else the types that the other keywords imply.
    pub fn implied_types(&self) -> Types {
        if self.types != Types::ANY {
            self.types
        } else if self.describes_object() {
            Types::OBJECT
        } else if self.items.is_some() {
            Types::ARRAY
        } else {
            Types::ANY
        }
    }
}

/// A set of JSON types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Types(u8);

impl Types {
    pub const NONE: Self = Self(0);
    pub const STRING: Self = Self(1);
    pub const INTEGER: Self = Self(2);
    /// Includes the integers.
    pub const NUMBER: Self = Self(2 | 4);
    pub const BOOLEAN: Self = Self(8);
    pub const OBJECT: Self = Self(16);
    pub const ARRAY: Self = Self(32);
    pub const NULL: Self = Self(64);
    pub const ANY: Self = Self(127);

    const BY_NAME: [(&str, Self); 7] = [
        ("string", Self::STRING),
        ("number", Self::NUMBER),
        ("integer", Self::INTEGER),
        ("boolean", Self::BOOLEAN),
        ("object", Self::OBJECT),
        ("array", Self::ARRAY),
        ("null", Self::NULL),
    ];

    /// Parses a type name. An unknown name allows every type.
    pub fn from_name(name: &str) -> Self {
        Self::BY_NAME
            .iter()
            .find(|(type_name, _)| type_name.eq_ignore_ascii_case(name))
            .map_or(Self::ANY, |(_, types)| *types)
    }

    pub fn of_value(value: &Value) -> Self {
        match value {
            Value::Null => Self::NULL,
            Value::Bool(_) => Self::BOOLEAN,
            Value::Number(number) if number.is_f64() => Self::NUMBER,
            Value::Number(_) => Self::INTEGER,
            Value::String(_) => Self::STRING,
            Value::Array(_) => Self::ARRAY,
            Value::Object(_) => Self::OBJECT,
        }
    }

    pub fn intersects(self, other: Self) -> bool {
        self & other != Self::NONE
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Each type in the set, with its name.
    pub fn iter(self) -> impl Iterator<Item = (&'static str, Self)> {
        let is_implied_by_number =
            move |single| single == Self::INTEGER && self & Self::NUMBER == Self::NUMBER;
        Self::BY_NAME
            .into_iter()
            .filter(move |&(_, single)| self & single == single && !is_implied_by_number(single))
    }
}

impl Default for Types {
    fn default() -> Self {
        Self::ANY
    }
}

impl BitAnd for Types {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Types {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
