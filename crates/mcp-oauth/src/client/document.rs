use serde_json::{Map, Value};

/// A leniently parsed JSON or form-encoded body. A field that is null, empty or of the wrong type
/// is treated as absent, and does not affect other fields.
#[derive(Default)]
pub(crate) struct Document(Map<String, Value>);

impl Document {
    pub(crate) fn from_json(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok().map(Self)
    }

    pub(crate) fn from_form(bytes: &[u8]) -> Self {
        let pairs = url::form_urlencoded::parse(bytes.trim_ascii());
        Self(pairs.map(|(name, value)| (name.into_owned(), value.into_owned().into())).collect())
    }

    pub(crate) fn get_str(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str().filter(|text| !text.is_empty())
    }

    /// Returns the field `name`, which is an array of strings or a single string.
    pub(crate) fn get_list(&self, name: &str) -> Vec<&str> {
        match self.0.get(name) {
            Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
            _ => Vec::from_iter(self.get_str(name)),
        }
    }

    pub(crate) fn list_contains(&self, name: &str, item: &str) -> bool {
        self.get_list(name).contains(&item)
    }

    pub(crate) fn get_flag(&self, name: &str) -> bool {
        self.0.get(name) == Some(&Value::Bool(true))
    }

    /// Returns the field `name` as a positive number of seconds, from a number or a string. Servers
    /// send 0 for "never expires", which returns `None`.
    pub(crate) fn get_seconds(&self, name: &str) -> Option<u64> {
        let seconds = self.0.get(name)?.as_f64().or_else(|| self.get_str(name)?.parse().ok())?;
        Some(seconds as u64).filter(|&seconds| seconds > 0)
    }

    pub(crate) fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.to_owned(), value.into());
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }
}
