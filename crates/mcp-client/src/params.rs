//! Serializes request params directly into the outgoing buffer.

use mcp_core::{Bytes, Json, Payload};
use serde::{Deserialize, Serialize};

use crate::ClientError;

/// Initial buffer capacity. It fits `_meta` and small arguments, so most calls never reallocate.
const INITIAL_CAPACITY: usize = 512;

/// The encoded params that are identical across attempts: an opening brace, then each field
/// followed by a comma.
pub(crate) struct Params {
    prefix: EncodedPrefix,
    /// Offset of the value that the `Mcp-Name` header mirrors, or zero if there is none.
    name_offset: usize,
    /// The encoding error that prevents the request from being sent.
    pub error: Option<ClientError>,
}

enum EncodedPrefix {
    Unsent(Vec<u8>),
    /// The last sent buffer and the length of its prefix, which a retry copies.
    Sent(Bytes, usize),
}

impl Params {
    #[inline]
    pub fn new() -> Self {
        let mut prefix = Vec::with_capacity(INITIAL_CAPACITY);
        prefix.push(b'{');
        Self { prefix: EncodedPrefix::Unsent(prefix), name_offset: 0, error: None }
    }

    pub fn from_error(error: ClientError) -> Self {
        Self { error: Some(error), ..Self::new() }
    }

    /// Creates params whose `key` field names a tool, prompt, resource or task.
    #[inline]
    pub fn named(key: &'static str, name: &str) -> Self {
        let mut params = Self::new();
        params.name_offset = params.serialize_field(key, &name);
        params
    }

    #[inline]
    pub fn with(mut self, key: &'static str, value: &impl Serialize) -> Self {
        self.serialize_field(key, value);
        self
    }

    /// Adds `arguments`, which must serialize as an object. `null` (from `()`) is replaced by `{}`.
    #[inline]
    pub fn with_arguments(mut self, arguments: &impl Serialize) -> Self {
        let start = self.serialize_field("arguments", arguments);
        let EncodedPrefix::Unsent(prefix) = &mut self.prefix else { return self };
        match &prefix[start..] {
            [b'{', ..] => replace_line_breaks(&mut prefix[start..]),
            b"null," => drop(prefix.splice(start.., *b"{},")),
            _ => {
                let build_error =
                    || ClientError::invalid_request("the arguments must be a JSON object");
                self.error.get_or_insert_with(build_error);
            }
        }
        self
    }

    /// Adds a field whose value `json` is already encoded.
    pub fn push(&mut self, key: &str, json: &str, is_name: bool) {
        let EncodedPrefix::Unsent(prefix) = &mut self.prefix else { return };
        write_field(prefix, key, json);
        let start = prefix.len() - json.len() - 1;
        replace_line_breaks(&mut prefix[start..]);
        if is_name {
            self.name_offset = start;
        }
    }

    /// Appends a field and returns the offset of its value.
    #[inline]
    fn serialize_field(&mut self, key: &'static str, value: &impl Serialize) -> usize {
        let EncodedPrefix::Unsent(prefix) = &mut self.prefix else { return 0 };
        prefix.push(b'"');
        prefix.extend_from_slice(key.as_bytes());
        prefix.extend_from_slice(b"\":");
        let start = prefix.len();
        if let Err(cause) = serde_json::to_writer(&mut *prefix, value) {
            self.error = Some(ClientError::invalid_request(format_args!("`{key}`: {cause}")));
        }
        prefix.push(b',');
        start
    }

    pub fn prefix(&self) -> &[u8] {
        match &self.prefix {
            EncodedPrefix::Unsent(prefix) => prefix,
            EncodedPrefix::Sent(sent, length) => &sent[..*length],
        }
    }

    /// Returns the name of the target tool, prompt, resource or task.
    pub fn name(&self) -> Option<String> {
        let json = self.prefix().get(self.name_offset..).filter(|_| self.name_offset > 0)?;
        String::deserialize(&mut serde_json::Deserializer::from_slice(json)).ok()
    }

    pub fn arguments(&self) -> Json {
        let mut object = self.prefix().to_vec();
        close_object(&mut object);
        Payload::from_encoded(object).get("arguments").unwrap_or_default()
    }

    /// Returns the complete params for one attempt. `extra_fields` holds additional fields, each
    /// followed by a comma, and `write_meta` appends the `_meta` fields in the same format.
    #[inline]
    pub fn finish(
        &mut self,
        extra_fields: &[u8],
        write_meta: impl FnOnce(&mut Vec<u8>),
        progress_token: Option<i64>,
    ) -> Payload {
        const META: &[u8] = br#""_meta":{"#;
        let mut out = match &mut self.prefix {
            EncodedPrefix::Unsent(prefix) => std::mem::take(prefix),
            EncodedPrefix::Sent(..) => self.prefix().to_vec(),
        };
        let length = out.len();
        out.extend_from_slice(extra_fields);
        out.extend_from_slice(META);
        let meta_start = out.len();
        write_meta(&mut out);
        if let Some(progress_token) = progress_token {
            out.extend_from_slice(br#""progressToken":"#);
            out.extend_from_slice(itoa::Buffer::new().format(progress_token).as_bytes());
        }
        if out.len() == meta_start {
            out.truncate(meta_start - META.len());
        } else {
            close_object(&mut out);
        }
        // `close_object` may overwrite the prefix's last comma, so a retry must not share that
        // byte.
        let prefix = (out.len() == length).then(|| EncodedPrefix::Unsent(out.clone()));
        close_object(&mut out);
        let sent = Bytes::from(out);
        self.prefix = prefix.unwrap_or_else(|| EncodedPrefix::Sent(sent.clone(), length));
        Payload::from_encoded(sent)
    }
}

/// Appends `"key":json,` to `out`.
pub(crate) fn write_field(out: &mut Vec<u8>, key: &str, json: &str) {
    // Writing a string to memory cannot fail.
    let _ = serde_json::to_writer(&mut *out, key);
    out.push(b':');
    out.extend_from_slice(json.as_bytes());
    out.push(b',');
}

#[inline]
pub(crate) fn close_object(object: &mut Vec<u8>) {
    object.pop_if(|last| *last == b',');
    object.push(b'}');
}

/// Replaces line breaks, which would break newline-delimited framing, with spaces. In valid JSON an
/// unescaped line break is always whitespace.
#[inline]
fn replace_line_breaks(mut json: &mut [u8]) {
    while let Some(index) = memchr::memchr2(b'\n', b'\r', json) {
        json[index] = b' ';
        json = &mut json[index..];
    }
}
