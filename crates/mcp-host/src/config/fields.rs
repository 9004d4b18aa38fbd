//! Typed access to the fields of one object, by normalized key.

use std::cell::Cell;

use super::ConfigError;
use super::document::{Node, Value, normalize_key};

pub(super) struct Fields<'a> {
    fields: Vec<TrackedField<'a>>,
}

struct TrackedField<'a> {
    normalized_key: String,
    field: Field<'a>,
    was_read: Cell<bool>,
}

/// A value, with its key as written in the file.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    pub key: &'a str,
    pub node: &'a Node,
}

impl<'a> Fields<'a> {
    pub fn new(node: &'a Node) -> Self {
        let tracked = |(key, node): &'a (String, Node)| TrackedField {
            normalized_key: normalize_key(key),
            field: Field { key, node },
            was_read: Cell::new(node.is_null()),
        };
        Self { fields: node.fields().iter().map(tracked).collect() }
    }

    /// Returns the value of each of `keys` that is present, in the order of `keys`.
    pub fn get_all(&self, keys: &[&str]) -> Vec<Field<'a>> {
        let find_last = |key: &&str| {
            let normalized_key = normalize_key(key);
            let matches =
                self.fields.iter().filter(|tracked| tracked.normalized_key == normalized_key);
            matches
                .inspect(|tracked| tracked.was_read.set(true))
                .fold(None, |_, tracked| Some(tracked.field))
        };
        keys.iter().filter_map(find_last).filter(|field| !field.node.is_null()).collect()
    }

    /// Like [`get_all`](Self::get_all), but includes every duplicate of a key.
    pub fn get_all_with_duplicates(&self, keys: &[&str]) -> Vec<Field<'a>> {
        let keys = Vec::from_iter(keys.iter().copied().map(normalize_key));
        let matches = self.fields.iter().filter(|tracked| keys.contains(&tracked.normalized_key));
        let fields =
            matches.inspect(|tracked| tracked.was_read.set(true)).map(|tracked| tracked.field);
        fields.filter(|field| !field.node.is_null()).collect()
    }

    /// Returns the value of the first of `keys` that is present.
    pub fn get(&self, keys: &[&str]) -> Option<Field<'a>> {
        self.get_all(keys).first().copied()
    }

    pub fn get_bool(&self, keys: &[&str]) -> Result<Option<bool>, ConfigError> {
        self.get(keys).map(Field::to_bool).transpose()
    }

    pub fn unread(&self) -> impl Iterator<Item = Field<'a>> {
        self.fields.iter().filter(|tracked| !tracked.was_read.get()).map(|tracked| tracked.field)
    }
}

impl<'a> Field<'a> {
    pub fn error(self, message: &str) -> ConfigError {
        self.node.error(format!("`{}` {message}", self.key.escape_debug()))
    }

    pub fn text(self) -> Result<&'a str, ConfigError> {
        self.node.text().ok_or_else(|| self.error("must be a string"))
    }

    /// Applies `convert` to the text, and adds this field's line number to any error.
    pub fn convert<T>(
        self,
        convert: impl FnOnce(&str) -> Result<T, ConfigError>,
    ) -> Result<T, ConfigError> {
        convert(self.text()?).map_err(|error| error.at_line(self.node.line))
    }

    pub fn to_bool(self) -> Result<bool, ConfigError> {
        match self.node.text().map(|text| text.trim().to_ascii_lowercase()).as_deref() {
            Some("true" | "1") => Ok(true),
            Some("false" | "0") => Ok(false),
            _ => Err(self.error("must be true or false")),
        }
    }

    pub fn items(self) -> Result<impl Iterator<Item = Field<'a>>, ConfigError> {
        match &self.node.value {
            Value::List(items) => Ok(items.iter().map(move |node| Field { node, ..self })),
            _ => Err(self.error("must be a list, such as [\"a\", \"b\"]")),
        }
    }

    /// Returns the items of a list, or a single string as one item.
    pub fn to_items(self) -> Result<Vec<Field<'a>>, ConfigError> {
        if self.node.text().is_some() { Ok(vec![self]) } else { Ok(self.items()?.collect()) }
    }

    pub fn to_strings(self) -> Result<Vec<String>, ConfigError> {
        let text = |item: Field<'_>| {
            item.node.text().map(str::to_owned).ok_or_else(|| item.error("must list strings"))
        };
        self.items()?.map(text).collect()
    }

    /// Iterates over the non-null fields of this object.
    pub fn fields(self) -> Result<impl Iterator<Item = Field<'a>>, ConfigError> {
        if !self.node.is_map() {
            return Err(self.error("must be an object, such as {\"NAME\": \"value\"}"));
        }
        Ok(self
            .node
            .fields()
            .iter()
            .filter(|(_, node)| !node.is_null())
            .map(|(key, node)| Field { key, node }))
    }
}
