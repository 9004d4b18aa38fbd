//! Writes a request body from borrowed data, with no intermediate tree.

use std::fmt::Display;

use mcp_core::Object;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// The fields of a JSON object, borrowed from its text.
pub(crate) type RawFields<'a> = Object<&'a RawValue>;

/// A JSON writer that inserts the commas. The caller balances the brackets.
pub(crate) struct JsonWriter(Vec<u8>);

impl JsonWriter {
    pub fn with_capacity(byte_count: usize) -> Self {
        Self(Vec::with_capacity(byte_count))
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    /// The number of bytes written.
    pub fn position(&self) -> usize {
        self.0.len()
    }

    fn write_separator(&mut self) {
        if !matches!(self.0.last(), None | Some(b'{' | b'[' | b':')) {
            self.0.push(b',');
        }
    }

    pub fn value(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        self.write_separator();
        // Strings, numbers and JSON values always serialize, and a `Vec` accepts every write.
        let _ = serde_json::to_writer(&mut self.0, value);
        self
    }

    pub fn key(&mut self, key: &str) -> &mut Self {
        self.value(key).0.push(b':');
        self
    }

    pub fn field(&mut self, key: &str, value: &(impl Serialize + ?Sized)) -> &mut Self {
        self.key(key).value(value)
    }

    pub fn optional_field(&mut self, key: &str, value: Option<impl Serialize>) -> &mut Self {
        match value {
            Some(value) => self.field(key, &value),
            None => self,
        }
    }

    /// Writes each of `fields` into the open object.
    pub fn fields(&mut self, fields: &RawFields<'_>) -> &mut Self {
        for (key, value) in fields.iter() {
            self.field(key, value);
        }
        self
    }

    /// Writes `bracket`, which is `{` or `[`.
    pub fn open(&mut self, bracket: u8) -> &mut Self {
        self.write_separator();
        self.0.push(bracket);
        self
    }

    /// Writes `bracket`, which is `}` or `]`.
    pub fn close(&mut self, bracket: u8) -> &mut Self {
        self.0.push(bracket);
        self
    }

    pub fn object(&mut self, write_fields: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        write_fields(self.open(b'{')).close(b'}')
    }

    /// Writes an array, and calls `write_elements` for each of `items`.
    pub fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write_elements: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        self.open(b'[');
        for item in items {
            write_elements(self, item);
        }
        self.close(b']')
    }

    /// Adds a field to the object that was written last. Does nothing after any other value.
    pub fn amend_last_object(&mut self, key: &str, value: &impl Serialize) {
        if self.0.pop_if(|byte| *byte == b'}').is_some() {
            self.field(key, value).close(b'}');
        }
    }
}

/// Serializes as a string, without allocating it.
pub(crate) struct Formatted<T>(pub T);

impl<T: Display> Serialize for Formatted<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// Writes an array of messages whose roles alternate. Consecutive content of one role is merged
/// into one message, and no message is empty.
pub(crate) struct TurnWriter<'a> {
    pub writer: &'a mut JsonWriter,
    content_key: &'static str,
    role: Option<&'static str>,
}

impl<'a> TurnWriter<'a> {
    pub fn new(writer: &'a mut JsonWriter, content_key: &'static str) -> Self {
        Self { writer: writer.open(b'['), content_key, role: None }
    }

    /// Returns the writer, positioned in the content array of a message from `role`.
    pub fn select_role(&mut self, role: &'static str) -> &mut JsonWriter {
        if self.role != Some(role) {
            self.close_message();
            self.writer.open(b'{').field("role", role).key(self.content_key).open(b'[');
            self.role = Some(role);
        }
        self.writer
    }

    fn close_message(&mut self) {
        if self.role.is_some() {
            self.writer.close(b']').close(b'}');
        }
    }

    pub fn finish(mut self) {
        self.close_message();
        self.writer.close(b']');
    }
}
