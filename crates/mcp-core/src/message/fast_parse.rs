//! Fast path that locates the payload of a typical message without parsing it.
//!
//! An envelope consists of a few scalar fields around one object. Scanning them forward up to the
//! object and backward down to it means that the payload is parsed only once, when it is decoded.
//! Any other layout returns `None` and falls back to the full parser.

/// The fields of an envelope, each as JSON text.
#[derive(Default)]
pub(super) struct Envelope<'a> {
    pub has_jsonrpc: bool,
    pub id: Option<&'a str>,
    pub method: Option<&'a str>,
    pub params: Option<&'a str>,
    pub result: Option<&'a str>,
    pub error: Option<&'a str>,
}

impl<'a> Envelope<'a> {
    /// Records the field `key`. Unknown fields are ignored.
    pub(super) fn set_field(&mut self, key: &str, value: &'a str) {
        match key {
            "jsonrpc" => self.has_jsonrpc = true,
            "id" => self.id = Some(value),
            "method" => self.method = Some(value),
            "params" => self.params = Some(value),
            "result" => self.result = Some(value),
            "error" if value != "null" => self.error = Some(value),
            _ => {}
        }
    }

    /// Scans the envelope of a request or a result. Returns `None` if no `id` is found, because it
    /// could be located between the payload and a later object-valued field.
    pub(super) fn scan(text: &'a str) -> Option<Self> {
        let mut envelope = Self::default();
        let (key, rest) = envelope.scan_leading_fields(text)?;
        let payload = envelope.scan_trailing_fields(rest)?;
        envelope.set_field(key, payload);
        let is_supported = match key {
            "params" => envelope.method.is_some(),
            "result" => envelope.method.is_none(),
            _ => false,
        };
        (is_supported && envelope.id.is_some()).then_some(envelope)
    }

    /// Records the leading scalar fields. Returns the key of the first object, and the text
    /// starting at that object.
    pub(super) fn scan_leading_fields(&mut self, text: &'a str) -> Option<(&'a str, &'a str)> {
        let mut rest = strip_leading(text, b'{')?;
        loop {
            let (key, tail) = rest.split_at(measure_string(rest.bytes())?);
            let key = &key[1..key.len() - 1];
            rest = strip_leading(tail, b':')?;
            if rest.starts_with('{') {
                return Some((key, rest));
            }
            let (value, tail) = rest.split_at(measure_scalar(rest.bytes())?);
            self.set_field(key, value);
            rest = strip_leading(tail, b',')?;
        }
    }

    /// Records the trailing scalar fields. Returns the text up to the end of the last object.
    fn scan_trailing_fields(&mut self, text: &'a str) -> Option<&'a str> {
        let mut rest = strip_trailing(text, b'}')?;
        while !rest.ends_with('}') {
            let (head, value) = rest.split_at(rest.len() - measure_scalar(rest.bytes().rev())?);
            rest = strip_trailing(head, b':')?;
            let (head, key) = rest.split_at(rest.len() - measure_string(rest.bytes().rev())?);
            self.set_field(&key[1..key.len() - 1], value);
            rest = strip_trailing(head, b',')?;
        }
        Some(rest)
    }
}

fn strip_leading(text: &str, punctuation: u8) -> Option<&str> {
    text.trim_ascii_start().strip_prefix(char::from(punctuation)).map(str::trim_ascii_start)
}

fn strip_trailing(text: &str, punctuation: u8) -> Option<&str> {
    text.trim_ascii_end().strip_suffix(char::from(punctuation)).map(str::trim_ascii_end)
}

/// Returns the length, including quotes, of a string without escapes. `bytes` may iterate in either
/// direction.
fn measure_string(mut bytes: impl Iterator<Item = u8>) -> Option<usize> {
    bytes.next().filter(|&first| first == b'"')?;
    let (length, end) =
        bytes.enumerate().find(|&(_, byte)| matches!(byte, b'"' | b'\\' | ..b' '))?;
    (end == b'"').then_some(length + 2)
}

/// Returns the length of a number, a literal, or a string without escapes.
fn measure_scalar(bytes: impl Iterator<Item = u8> + Clone) -> Option<usize> {
    match bytes
        .clone()
        .take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.'))
        .count()
    {
        0 => measure_string(bytes),
        length => Some(length),
    }
}
