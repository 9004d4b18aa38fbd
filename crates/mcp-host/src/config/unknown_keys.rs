//! Reports the keys that no parser has read. One that appears to restrict a server is an error,
//! because ignoring it would expose what the user meant to hide.

use super::ConfigError;
use super::access::ACCESS_KEYS;
use super::document::{Value, normalize_key};
use super::fields::{Field, Fields};
use super::tool_lists::{ALLOW_KEYS, DENY_KEYS, is_misspelling};

/// Maximum number of unknown-key warnings per object. Each warning copies the entry's name.
const MAX_UNKNOWN_KEYS: usize = 20;

/// Keys that other clients define and the host ignores.
#[rustfmt::skip]
const IGNORED_KEYS: &[&str] = &[
    "description", "name", "id", "title", "icon", "source", "settings", "remote", "version", "gallery",
    "dev", "watchPaths", "alwaysLoad", "supportsParallelToolCalls", "comment", "note", "displayName",
    "bundled", "faviconUrl", "codemode", "lifecycle", "logging", "clientName", "tokenCacheDir",
];

/// Substrings that make a key which mentions tools a tool filter.
#[rustfmt::skip]
const FILTER_STEMS: &[&str] = &[
    "deny", "deni", "block", "black", "exclu", "disa", "hid", "ignor", "forbid", "ban", "restrict",
    "skip", "remov", "filter", "allow", "white", "enab", "inclu", "only", "permit", "avail",
];

const OTHER_FILTER_KEYS: &[&str] = &[
    "tools",
    "deny",
    "denylist",
    "blocklist",
    "blacklist",
    "blocked",
    "exclude",
    "allowlist",
    "whitelist",
];

/// Checks the unread keys of an entry.
pub(super) fn check_entry_keys(
    fields: &Fields<'_>,
    warnings: &mut Vec<ConfigError>,
) -> Result<(), ConfigError> {
    fields.get_all(IGNORED_KEYS);
    if let Some((field, expected)) =
        list_unknown_keys(fields).find_map(|field| Some((field, find_intended_key(field)?)))
    {
        return Err(field.error(&format!(
            "is not a setting, and appears to restrict the server; write {expected}, or remove it"
        )));
    }
    warn_of_unknown_keys(
        fields,
        "is not a setting of this kind of server, and is ignored",
        warnings,
    );
    Ok(())
}

pub(super) fn warn_of_unknown_keys(
    fields: &Fields<'_>,
    message: &str,
    warnings: &mut Vec<ConfigError>,
) {
    warnings
        .extend(list_unknown_keys(fields).take(MAX_UNKNOWN_KEYS).map(|field| field.error(message)));
}

/// Keys such as `//` and `$schema` are comments.
fn list_unknown_keys<'a>(fields: &Fields<'a>) -> impl Iterator<Item = Field<'a>> {
    fields.unread().filter(|field| field.key.trim_start().starts_with(char::is_alphabetic))
}

/// Returns the restricting setting that `field` appears to mean, formatted for an error message.
fn find_intended_key(field: Field<'_>) -> Option<String> {
    let key = normalize_key(field.key).replace(char::is_whitespace, "");
    let is_similar = |expected: &&&str| is_misspelling(&key, &normalize_key(expected));
    if let Some(expected) =
        ["disabled", "enabled", "isolation"].iter().chain(&ACCESS_KEYS).find(is_similar)
    {
        return Some(format!("`{expected}`"));
    }
    let is_empty = matches!(&field.node.value, Value::List(items) if items.is_empty());
    let waives_approval = ["approv", "always", "trust"].iter().any(|stem| key.contains(stem));
    let is_tool_filter =
        DENY_KEYS.iter().chain(ALLOW_KEYS).chain(OTHER_FILTER_KEYS).any(|key| is_similar(&key))
            || key.contains("tool") && FILTER_STEMS.iter().any(|stem| key.contains(stem));
    (is_tool_filter && !is_empty && !waives_approval)
        .then(|| "`excludeTools` or `includeTools`".to_owned())
}
