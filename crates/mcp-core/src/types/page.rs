//! Pagination of list results.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{DeserializeOwned, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::wire::{Sealed, wire_field};
use super::{Prompt, Resource, ResourceTemplate, ResultType, ToolDefinition, wire_enum};
use crate::json::CowStr;
use crate::limits::MAX_LIST_ENTRIES;
use crate::names::method;
use crate::{Json, JsonError, Object, Payload};

/// One page of a list result, such as that of `tools/list`.
///
/// ```
/// use mcp_core::types::{Page, ToolDefinition};
/// use mcp_core::{Json, Payload};
///
/// let result: Json = r#"{"tools":[{"name":"a"},{"name":7}],"nextCursor":"2"}"#.parse()?;
/// let (page, errors) = Page::<ToolDefinition>::decode(&Payload::from(result))?;
/// assert_eq!((page.items.len(), errors.len()), (1, 1));
/// # Ok::<(), mcp_core::JsonError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Page<T> {
    /// The result type; sent only by modern servers.
    pub result_type: Option<ResultType>,
    /// The entries.
    pub items: Vec<T>,
    /// The cursor of the next page. An empty string is a valid cursor.
    pub next_cursor: Option<String>,
    /// The cache TTL, in milliseconds.
    pub ttl_ms: Option<u64>,
    /// The callers that may share a cached copy.
    pub cache_scope: Option<CacheScope>,
    /// Metadata.
    pub meta: Option<Json>,
    /// Unknown fields, preserved for serialization.
    pub extra: Object,
}

/// An item of a paginated list.
pub trait ListItem: Serialize + DeserializeOwned + Sealed {
    /// The method that lists it.
    const METHOD: &'static str;
    /// The result field that contains the entries.
    const KEY: &'static str;
    /// The entry's unique key: its name or URI.
    fn identifier(&self) -> &str;
}

macro_rules! impl_list_item {
    ($($type:ty: $method:ident, $key:literal, $identifier:ident;)*) => {$(
        impl Sealed for $type {}

        impl ListItem for $type {
            const METHOD: &'static str = method::$method;
            const KEY: &'static str = $key;

            fn identifier(&self) -> &str {
                &self.$identifier
            }
        }
    )*};
}

impl_list_item! {
    ToolDefinition: LIST_TOOLS, "tools", name;
    Prompt: LIST_PROMPTS, "prompts", name;
    Resource: LIST_RESOURCES, "resources", uri;
    ResourceTemplate: LIST_RESOURCE_TEMPLATES, "resourceTemplates", uri_template;
}

wire_enum! {
    /// The callers that may share a cached result.
    #[derive(Copy)]
    pub enum CacheScope {
        /// Only callers with the same credentials.
        #[default]
        Private = "private",
        /// All callers.
        Public = "public",
    }
}

impl<T> Page<T> {
    /// Creates a page with no next cursor and no cache hints.
    pub fn new(items: Vec<T>) -> Self {
        let extra = Object::new();
        Self {
            result_type: None,
            items,
            next_cursor: None,
            ttl_ms: None,
            cache_scope: None,
            meta: None,
            extra,
        }
    }

    fn with_items<U>(self, items: Vec<U>) -> Page<U> {
        let Self { result_type, next_cursor, ttl_ms, cache_scope, meta, extra, .. } = self;
        Page { result_type, items, next_cursor, ttl_ms, cache_scope, meta, extra }
    }
}

/// Maximum number of skipped entries per page that are reported individually.
const MAX_REPORTED_ERRORS: usize = 100;

impl<T: ListItem> Page<T> {
    /// Decodes a page, skipping invalid entries. Also returns an error message for each of the
    /// first 100 skipped entries, followed by one that counts the remainder. Fails if the page has
    /// more than [`MAX_LIST_ENTRIES`] entries.
    pub fn decode(result: &Payload) -> Result<(Self, Vec<String>), JsonError> {
        if let Ok(page) = result.decode_protocol_type() {
            return Ok((page, Vec::new()));
        }
        let json: &RawValue = result.decode()?;
        let mut deserializer = serde_json::Deserializer::from_str(json.get());
        let raw: Page<&RawValue> =
            deserializer.deserialize_map(PageVisitor { key: T::KEY, items: PhantomData })?;
        let (mut items, mut errors, mut unreported_count) = (Vec::new(), Vec::new(), 0);
        for entry in &raw.items {
            match serde_json::from_str(entry.get()) {
                Ok(item) => items.push(item),
                Err(_) if errors.len() == MAX_REPORTED_ERRORS => unreported_count += 1,
                Err(cause) => errors.push(format!(
                    "{cause} in {}",
                    crate::__private::sanitize_for_display(entry.get().as_bytes())
                )),
            }
        }
        if unreported_count > 0 {
            errors.push(format!("{unreported_count} more entries that are invalid"));
        }
        Ok((raw.with_items(items), errors))
    }
}

impl<T: ListItem> Serialize for Page<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        wire_field!(write optional, map, "resultType", self.result_type);
        map.serialize_entry(T::KEY, &self.items)?;
        wire_field!(write optional, map, "nextCursor", self.next_cursor);
        wire_field!(write optional, map, "ttlMs", self.ttl_ms);
        wire_field!(write optional, map, "cacheScope", self.cache_scope);
        wire_field!(write optional, map, "_meta", self.meta);
        self.extra.iter().try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        map.end()
    }
}

impl<'de, T: ListItem> Deserialize<'de> for Page<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(PageVisitor { key: T::KEY, items: PhantomData })
    }
}

struct PageVisitor<T> {
    key: &'static str,
    items: PhantomData<T>,
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for PageVisitor<T> {
    type Value = Page<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an object with `{}`", self.key)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut page = Page::new(Vec::new());
        while let Some(key) = map.next_key::<CowStr<'de>>()? {
            match &*key {
                // Go servers serialize an empty list as `null`, or omit it.
                key if key == self.key => {
                    BoundedEntries(page.items) =
                        map.next_value::<Option<_>>()?.unwrap_or(BoundedEntries(Vec::new()))
                }
                "resultType" => page.result_type = map.next_value()?,
                "nextCursor" => page.next_cursor = map.next_value()?,
                "ttlMs" => page.ttl_ms = wire_field!(read hint, map),
                "cacheScope" => page.cache_scope = wire_field!(read hint, map),
                "_meta" => page.meta = map.next_value()?,
                _ => page.extra.push(key.0, map.next_value()?),
            }
        }
        Ok(page)
    }
}

/// The entries of an array, which fails to decode if it has more than `MAX_LIST_ENTRIES`.
struct BoundedEntries<T>(Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for BoundedEntries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for BoundedEntries<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a sequence")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while self.0.len() < MAX_LIST_ENTRIES {
            let Some(entry) = entries.next_element()? else { return Ok(self) };
            self.0.push(entry);
        }
        match entries.next_element()? {
            Some(IgnoredAny) => {
                Err(Error::custom(format_args!("a page has more than {MAX_LIST_ENTRIES} entries")))
            }
            None => Ok(self),
        }
    }
}
