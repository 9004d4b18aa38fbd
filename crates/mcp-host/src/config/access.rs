//! An entry's `required_scopes` and `rate_limit`.

use std::time::Duration;

use mcp_tools::matches_pattern;

use super::fields::{Field, Fields};
use super::{ConfigError, ServerConfig};

/// The pattern whose scopes apply to the whole server, including its prompts and resources.
pub(crate) const SERVER_PATTERN: &str = "*";
pub(super) const ACCESS_KEYS: [&str; 2] = ["required_scopes", "rate_limit"];

/// A tool pattern, and the scopes that a caller needs for the tools that match it.
pub(super) type ScopeRule = (String, Vec<String>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RateLimit {
    pub request_count: u32,
    pub period: Duration,
}

pub(super) fn read_access(
    fields: &Fields<'_>,
    server: &mut ServerConfig,
) -> Result<(), ConfigError> {
    for field in fields.get_all_with_duplicates(&["required_scopes"]) {
        let rules = &mut server.tools.required_scopes;
        if field.node.is_map() {
            for (pattern, node) in field.node.fields() {
                rules.push((pattern.trim().to_owned(), read_scopes(Field { node, ..field })?));
            }
        } else {
            rules.push((SERVER_PATTERN.to_owned(), read_scopes(field)?));
        }
    }
    server.rate_limit = fields.get(&["rate_limit"]).map(read_rate_limit).transpose()?;
    Ok(())
}

/// Reads a list of scopes, or one string of space-separated scopes.
pub(super) fn read_scopes(field: Field<'_>) -> Result<Vec<String>, ConfigError> {
    let mut scopes = Vec::new();
    for item in field.to_items()? {
        if item.text()?.trim().is_empty() {
            return Err(item.error("has an empty scope"));
        }
        scopes.extend(item.text()?.split_whitespace().map(str::to_owned));
    }
    Ok(scopes)
}

fn read_rate_limit(field: Field<'_>) -> Result<RateLimit, ConfigError> {
    let parse = |text: &str| {
        let (count, unit) = text.split_once('/').unwrap_or((text, "minute"));
        let seconds = match unit.trim() {
            "s" | "sec" | "second" => 1,
            "m" | "min" | "minute" => 60,
            "h" | "hour" => 3600,
            "d" | "day" => 86_400,
            _ => return None,
        };
        let request_count = count.trim().parse().ok().filter(|count| *count > 0)?;
        Some(RateLimit { request_count, period: Duration::from_secs(seconds) })
    };
    field.node.text().and_then(parse).ok_or_else(|| {
        field.error("must be a positive integer per `second`, `minute`, `hour` or `day`, such as \"60/minute\"")
    })
}

impl ServerConfig {
    /// Hides the tools that match `pattern` from a user who lacks any of `scopes`, and rejects that
    /// user's calls. The pattern `*` covers the whole server, including its prompts and resources.
    /// A local caller without an identity needs no scopes.
    ///
    /// ```
    /// let server = mcp_host::ServerConfig::url("db", "https://db.example.com/mcp")
    ///     .require_scopes("*", ["db:read"])
    ///     .require_scopes("drop_*", ["db:admin"]);
    /// assert_eq!(server.get_required_scopes(Some("drop_table")), ["db:read", "db:admin"]);
    /// ```
    #[must_use]
    pub fn require_scopes(
        mut self,
        pattern: impl Into<String>,
        scopes: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let scopes = scopes.into_iter().map(Into::into).collect();
        self.tools.required_scopes.push((pattern.into(), scopes));
        self
    }

    /// Limits each principal of a gateway to a burst of `request_count` requests to this server,
    /// which is replenished evenly over `period`. A `request_count` of 0 is treated as 1.
    #[must_use]
    pub fn rate_limit(mut self, request_count: u32, period: Duration) -> Self {
        let period = period.min(super::entry::MAX_TIMEOUT);
        self.rate_limit = Some(RateLimit { request_count: request_count.max(1), period });
        self
    }

    /// Returns the scopes for the tool with the unprefixed name `tool`, or for the server itself.
    pub fn get_required_scopes(&self, tool: Option<&str>) -> Vec<String> {
        let mut scopes = Vec::new();
        for scope in self.iter_required_scopes(tool) {
            if !scopes.contains(scope) {
                scopes.push(scope.clone());
            }
        }
        scopes
    }

    pub(crate) fn iter_required_scopes(&self, tool: Option<&str>) -> impl Iterator<Item = &String> {
        let rules = self.tools.required_scopes.iter().filter(move |(pattern, _)| {
            pattern == SERVER_PATTERN
                || tool.is_some_and(|tool| self.matches_scope_pattern(pattern, tool))
        });
        rules.flat_map(|(_, scopes)| scopes)
    }

    /// Whether `pattern`, with or without the server's prefix, matches the unprefixed name `tool`.
    pub(crate) fn matches_scope_pattern(&self, pattern: &str, tool: &str) -> bool {
        let unprefixed = pattern.strip_prefix(&self.name).and_then(|rest| rest.strip_prefix("__"));
        unprefixed.into_iter().chain([pattern]).any(|pattern| matches_pattern(pattern, tool))
    }
}
