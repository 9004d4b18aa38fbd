//! Name patterns.

use wildmatch::WildMatch;

/// Whether all of `name` matches the glob `pattern`, in which `*` matches any text and `?` one
/// character.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    WildMatch::new(pattern).matches(name)
}

/// Names and patterns, any of which may match.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Patterns {
    /// Literal names are stored separately, so that matching them takes one hash lookup.
    names: std::collections::HashSet<String>,
    wildcards: Vec<WildMatch>,
}

impl Patterns {
    pub(crate) fn new(patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut result = Self::default();
        for pattern in patterns.into_iter().map(Into::into) {
            if pattern.contains(['*', '?']) {
                result.wildcards.push(WildMatch::new(&pattern));
            } else {
                result.names.insert(pattern);
            }
        }
        result
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        self.names.contains(name) || self.wildcards.iter().any(|pattern| pattern.matches(name))
    }
}
