//! Qualified URIs, which name their server: `db://schema#mcp-server=staging`.
//!
//! The qualifier is in the fragment, so the scheme is preserved and a client can still open a
//! `file:` or `https:` URI directly. Routing it needs no state, so it survives restarts.

use mcp_core::types::Content;
use mcp_core::{Json, Object, Payload};
use mcp_tools::{ToolError, ToolOutput};
use memchr::memmem;

use super::names::Namespace;

const QUALIFIER: &str = "mcp-server=";
/// The other accepted form of a qualified URI: `mcp-host://server/uri`.
const ALIAS_PREFIX: &str = "mcp-host://";

/// Splits a qualified URI into its server's label and the URI on that server.
pub(super) fn split_uri(uri: &str) -> Option<(&str, &str)> {
    let split_qualifier = || {
        let (start, label) = uri.rsplit_once(QUALIFIER)?;
        let original = start.strip_suffix(['#', '&'])?;
        (start.contains('#') && label.bytes().all(is_label_byte)).then_some((label, original))
    };
    split_qualifier().or_else(|| uri.strip_prefix(ALIAS_PREFIX)?.split_once('/'))
}

fn is_label_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

impl Namespace {
    /// Returns the host-level form of a URI or URI template of this server.
    pub fn qualify_uri(&self, uri: &str) -> String {
        // The URIs of a config's only server are unchanged, unless they would be misread as
        // qualified, as those of another gateway would.
        let needs_qualifier = self.has_siblings() || split_uri(uri).is_some();
        if !needs_qualifier || self.label().is_empty() || uri.starts_with("data:") {
            return uri.to_owned();
        }
        let separator = if uri.contains('#') && !uri.contains("{#") { '&' } else { '#' };
        format!("{uri}{separator}{QUALIFIER}{}", self.label())
    }

    pub fn qualify_uris<'a>(&self, uris: impl Iterator<Item = &'a str>) -> Vec<String> {
        uris.map(|uri| self.qualify_uri(uri)).collect()
    }

    /// Qualifies the URIs of MCP Apps in the `_meta` of a tool or a result.
    pub fn qualify_meta(&self, meta: &Json) -> Json {
        let mut meta = self.qualify_field(meta, "ui/resourceUri");
        meta = self.qualify_field(&meta, "openai/outputTemplate");
        edit_field(&meta, "ui", |ui| self.qualify_field(ui, "resourceUri"))
    }

    /// Qualifies the URIs in the result of `tools/call`, `prompts/get` or `resources/read`. A result
    /// without any is not decoded.
    pub fn qualify_result(&self, result: Payload) -> Payload {
        let contains = |text: &str| memmem::find(result.as_bytes(), text.as_bytes()).is_some();
        let has_uris = match self.has_siblings() {
            true => contains("ri\"") || contains("outputTemplate\""),
            false => !self.label().is_empty() && (contains(QUALIFIER) || contains(ALIAS_PREFIX)),
        };
        if !has_uris || mcp_core::__private::check_result_value_count(&result).is_err() {
            return result;
        }
        let Ok(fields) = result.decode::<Object>() else { return result };
        let qualify_field = |(key, value): (String, Json)| {
            let value = match &*key {
                "content" => edit_items(value, |block| self.qualify_block(block)),
                "contents" => edit_items(value, |contents| self.qualify_field(contents, "uri")),
                "messages" => edit_items(value, |message| {
                    edit_field(message, "content", |block| self.qualify_block(block))
                }),
                "_meta" => self.qualify_meta(&value),
                _ => value,
            };
            (key, value)
        };
        Json::from(fields.into_iter().map(qualify_field).collect::<Object>()).into()
    }

    pub fn qualify_output(&self, output: ToolOutput) -> Result<ToolOutput, ToolError> {
        let has_no_uri = |block: &Content| {
            matches!(block, Content::Text(_) | Content::Image(_) | Content::Audio(_))
        };
        let mut result = match output {
            ToolOutput::Raw(result) => return Ok(ToolOutput::Raw(self.qualify_result(result))),
            ToolOutput::Typed(result) => result,
        };
        if let Some(meta) = result.meta.as_mut().filter(|meta| meta.as_str().contains("ui://")) {
            *meta = self.qualify_meta(meta);
        }
        for block in result.content.iter_mut().filter(|block| !has_no_uri(block)) {
            let qualified =
                Json::encode(&*block).and_then(|json| self.qualify_block(&json).decode());
            *block = qualified.map_err(ToolError::outcome_unknown)?;
        }
        Ok(ToolOutput::Typed(result))
    }

    /// Removes this server's qualifier from the strings in `arguments`, so that a caller can pass a
    /// URI back to the server that gave it.
    pub fn restore_uris(&self, arguments: Json) -> Json {
        if self.label().is_empty() || !arguments.as_str().contains(QUALIFIER) {
            return arguments;
        }
        let suffix = |separator| format!("{separator}{QUALIFIER}{}\"", self.label());
        let text = arguments.as_str().replace(&suffix('#'), "\"").replace(&suffix('&'), "\"");
        text.parse().unwrap_or(arguments)
    }

    fn qualify_block(&self, block: &Json) -> Json {
        match block.get::<&str>("type") {
            Some("resource_link") => self.qualify_field(block, "uri"),
            Some("resource") => {
                edit_field(block, "resource", |contents| self.qualify_field(contents, "uri"))
            }
            _ => block.clone(),
        }
    }

    fn qualify_field(&self, object: &Json, key: &str) -> Json {
        edit_field(object, key, |uri| {
            uri.decode::<String>().map_or_else(|_| uri.clone(), |uri| self.qualify_uri(&uri).into())
        })
    }
}

/// Replaces the field `key` of `object`, if it has one. The order of the fields is preserved.
fn edit_field(object: &Json, key: &str, edit: impl FnOnce(&Json) -> Json) -> Json {
    let Ok(mut fields) = object.decode::<Object>() else { return object.clone() };
    let Some(value) = fields.get(key).map(edit) else { return object.clone() };
    fields.insert(key, value);
    fields.into()
}

fn edit_items(array: Json, edit: impl Fn(&Json) -> Json) -> Json {
    let items = array.decode::<Vec<Json>>();
    items
        .and_then(|items| Json::encode(&items.iter().map(edit).collect::<Vec<_>>()))
        .unwrap_or(array)
}
