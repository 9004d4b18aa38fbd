use std::collections::HashMap;
use std::fmt;

use mcp_core::Json;
use serde_json::Value;

use super::ir::SchemaIr;
use super::restore::{ArgumentsError, Restorer};
use super::write::{self, EmitError};
use super::{Provider, read};

/// A converted schema may grow to this many bytes (about 16,000 tokens), or to
/// [`MAX_GROWTH_FACTOR`] times the original if that is more.
const MIN_BUDGET: usize = 64 * 1024;
const MAX_GROWTH_FACTOR: usize = 4;
/// Maximum size of an input schema, far above any model's context window.
const MAX_SCHEMA_BYTES: usize = 4 * 1024 * 1024;

/// An object schema converted for one provider, with the data needed to restore arguments.
///
/// ```
/// use mcp_core::Json;
/// use mcp_tools::provider::Provider;
///
/// let schema: Json = r#"{"properties": {"sort[by]": {"type": "string"}}}"#.parse()?;
/// let converted = Provider::Anthropic.convert(&schema)?;
/// assert!(converted.schema().as_str().contains(r#""sort_by_":"#));
/// assert_eq!(converted.restore(r#"{"sort_by_":"age"}"#)?.as_str(), r#"{"sort[by]":"age"}"#);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct ProviderSchema {
    schema: Json,
    strict: bool,
    changes: Vec<SchemaChange>,
    ir: SchemaIr,
    /// The original keys, by the name that is sent to the model.
    original_keys: HashMap<String, String>,
}

impl Provider {
    /// Rewrites an object schema so that this provider accepts it. Properties keep their order, and
    /// an unsupported constraint moves into the description.
    pub fn convert(self, schema: &Json) -> Result<ProviderSchema, SchemaError> {
        let text = schema.as_str();
        if text.len() > MAX_SCHEMA_BYTES {
            return Err(SchemaError::TooLarge);
        }
        let document = mcp_core::__private::parse_value(text)
            .map_err(|error| SchemaError::Unreadable(error.to_string()))?;
        let budget = MIN_BUDGET.max(MAX_GROWTH_FACTOR * text.len());
        // Merging reads a shared subschema once per use, and keeps less than it reads.
        let ir = read::read(&document, MAX_GROWTH_FACTOR * budget)?;
        let keys = self.rename_invalid_keys(&ir);

        let (emitted, strict) = match write::write(self, &ir, &keys, budget) {
            Err(EmitError::NotStrict(reason)) => {
                let non_strict = write::write(Self::OpenAi, &ir, &keys, budget);
                (non_strict.map(|emitted| emitted.prepend_change(reason)), false)
            }
            emitted => (emitted, self == Self::OpenAiStrict),
        };
        let mut emitted = emitted.map_err(|_| SchemaError::TooComplex)?;
        emitted.changes.splice(0..0, list_root_changes(&document));
        emitted.changes.truncate(write::MAX_CHANGES);
        let original_keys =
            keys.into_iter().map(|(original, renamed)| (renamed, original.to_owned())).collect();
        let schema = Json::encode(&emitted.schema).map_err(|_| SchemaError::TooDeep)?;
        Ok(ProviderSchema { schema, strict, changes: emitted.changes, ir, original_keys })
    }

    /// Assigns one new name to each invalid key, used everywhere that it appears, so that union
    /// branches agree.
    fn rename_invalid_keys(self, ir: &SchemaIr) -> HashMap<&str, String> {
        let Some(rule) =
            self.key_rule().filter(|rule| !ir.keys.iter().all(|key| rule.accepts(key)))
        else {
            return HashMap::new();
        };
        let keys: Vec<_> = ir.keys.iter().map(|key| ("", key.as_str())).collect();
        let pairs = keys.iter().map(|&(_, key)| key).zip(rule.sanitize_unique(&keys));
        pairs.filter(|(key, renamed)| key != renamed).collect()
    }
}

/// Lists the changes that parsing made to the root, which every provider requires to be a plain
/// object.
fn list_root_changes(document: &Value) -> impl Iterator<Item = SchemaChange> {
    let merged = ["$ref", "allOf", "anyOf", "oneOf"]
        .into_iter()
        .filter(|keyword| document.get(keyword).is_some());
    let missing =
        ["type", "properties"].into_iter().filter(|keyword| document.get(keyword).is_none());
    merged
        .map(|keyword| {
            format!("`{keyword}` is not accepted at the root, and is merged into one object")
        })
        .chain(missing.map(|keyword| format!("the root has no `{keyword}`, which is supplied")))
        .map(|message| SchemaChange { path: String::new(), message })
}

impl ProviderSchema {
    /// The schema to send.
    pub fn schema(&self) -> &Json {
        &self.schema
    }

    /// Whether to send it with `strict: true`.
    pub fn is_strict(&self) -> bool {
        self.strict
    }

    /// The first 100 changes that conversion made.
    pub fn changes(&self) -> &[SchemaChange] {
        &self.changes
    }

    /// Converts a model's arguments into an object for the original schema.
    ///
    /// Blank text becomes `{}`. Renamed keys are restored, a null for an optional property that is
    /// not nullable is removed, and JSON inside a string is unwrapped where the schema allows no string. Everything
    /// else is preserved byte for byte, and is not validated.
    pub fn restore(&self, text: &str) -> Result<Json, ArgumentsError> {
        Restorer { ir: &self.ir, original_keys: &self.original_keys, strict: self.strict }
            .restore(text)
    }
}

/// One difference between the original schema and the converted schema.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SchemaChange {
    /// The property path, such as `filter.tags[]`. Empty at the root.
    pub path: String,
    /// The problem, and the change that was made.
    pub message: String,
}

impl fmt::Display for SchemaChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.path.is_empty() {
            f.write_str(&self.message)
        } else {
            write!(f, "`{}`: {}", self.path, self.message)
        }
    }
}

/// Why a schema cannot be converted for any provider.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SchemaError {
    /// The root does not accept an object.
    #[error("the schema does not describe an object, and providers accept no other type")]
    NotAnObject,
    /// The schema is larger than 4 MiB.
    #[error("the schema is larger than {} MiB", MAX_SCHEMA_BYTES >> 20)]
    TooLarge,
    /// The schema is nested more than 48 levels deep.
    #[error("the schema is nested more than {} levels deep", read::MAX_DEPTH)]
    TooDeep,
    /// Merging its `allOf` and unions would make it many times larger.
    #[error("the schema grows too large when its `allOf`, unions and references are merged")]
    TooComplex,
    /// The schema contains JSON that cannot be decoded, such as a number out of range.
    #[error("the schema cannot be parsed: {0}")]
    Unreadable(String),
}
