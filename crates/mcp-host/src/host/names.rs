//! Prefixed names (`server__tool`). A name depends on the config and its own server's list, never
//! on which other servers are running.

use mcp_tools::__private::unique_tool_names;

const SEPARATOR: &str = "__";
/// Length of the prefix that is preserved when a long name is truncated and suffixed with a hash.
const TRUNCATED_LENGTH: usize = 55;

/// Maps one server's names to prefixed names.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Namespace {
    /// Empty if names are not prefixed.
    prefix: String,
    /// Other servers' prefixes whose names can collide with this one's, as `a__b` and `a_` can with
    /// `a`.
    nested: Vec<String>,
    /// Whether the config has other servers.
    has_siblings: bool,
}

impl Namespace {
    /// Creates one namespace for each of `servers`, in order.
    pub fn for_servers<'a>(servers: impl Iterator<Item = &'a str>) -> Vec<Self> {
        let prefixes = unique_tool_names(servers.map(|server| ("", server)));
        let nested_candidates: Vec<_> = prefixes
            .iter()
            .filter(|prefix| prefix.contains(SEPARATOR) || prefix.ends_with('_'))
            .collect();
        let namespace = |prefix: &String| {
            let is_nested = |other: &str| {
                other != prefix && strip_namespace(&format!("{other}{SEPARATOR}"), prefix).is_some()
            };
            Self {
                prefix: prefix.clone(),
                nested: nested_candidates
                    .iter()
                    .filter(|other| is_nested(other))
                    .map(|other| (*other).clone())
                    .collect(),
                has_siblings: prefixes.len() > 1,
            }
        };
        prefixes.iter().map(namespace).collect()
    }

    /// Returns the prefixed name for each of `unprefixed`.
    pub fn prefix_names<'a>(&'a self, unprefixed: impl Iterator<Item = &'a str>) -> Vec<String> {
        if self.prefix.is_empty() {
            return unprefixed.map(str::to_owned).collect();
        }
        let pairs: Vec<_> = unprefixed.map(|name| (self.prefix.as_str(), name)).collect();
        let mut names = unique_tool_names(pairs.iter().copied());
        // A name that a nested prefix could also produce is reserved for that server, so add the
        // collision hash to this one.
        for name in &mut names {
            if self.nested.iter().any(|other| strip_namespace(name, other).is_some()) {
                *name = unique_tool_names([("", name.as_str()); 2]).swap_remove(0);
            }
        }
        names
    }

    /// Whether `name` could belong to this server. This does not require starting it.
    pub fn may_contain(&self, name: &str) -> bool {
        let start = format!("{}{SEPARATOR}", self.prefix);
        self.prefix.is_empty() || name.starts_with(&start[..start.len().min(TRUNCATED_LENGTH)])
    }

    /// Returns `name` without this server's prefix.
    #[cfg(feature = "gateway")]
    pub fn strip_prefix<'a>(&self, name: &'a str) -> &'a str {
        strip_namespace(name, &self.prefix).filter(|_| !self.prefix.is_empty()).unwrap_or(name)
    }

    pub fn has_siblings(&self) -> bool {
        self.has_siblings
    }

    /// The sanitized server name that is used as the prefix.
    pub fn label(&self) -> &str {
        &self.prefix
    }
}

fn strip_namespace<'a>(name: &'a str, prefix: &str) -> Option<&'a str> {
    name.strip_prefix(prefix)?.strip_prefix(SEPARATOR)
}
