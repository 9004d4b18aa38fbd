//! An entry's allow, deny and approval lists.

use std::collections::HashSet;
use std::sync::Arc;

use mcp_tools::matches_pattern;

use super::document::{Node, Value, normalize_key};
use super::fields::{Field, Fields};
use super::filters::ToolRule;
use super::{ConfigError, ServerConfig};

/// Glob patterns, matched against unprefixed tool names.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ToolLists {
    pub allow: Option<Vec<String>>,
    pub deny: Vec<String>,
    pub auto_approve: Vec<String>,
    pub always_ask: Vec<String>,
    pub required_scopes: Vec<super::access::ScopeRule>,
    /// The rules of the entry's file. The last one that matches applies.
    pub(super) file_rules: Arc<[ToolRule]>,
}

pub(super) const ALLOW_KEYS: &[&str] =
    &["includeTools", "enabledTools", "allowedTools", "availableTools"];
pub(super) const DENY_KEYS: &[&str] = &["excludeTools", "disabledTools", "blockedTools"];

pub(super) fn read_tool_lists(fields: &Fields<'_>) -> Result<ToolLists, ConfigError> {
    let mut tools = ToolLists::default();
    for list in fields.get_all(ALLOW_KEYS) {
        // In goose, an empty list allows every tool.
        let names = list.to_strings()?;
        if !names.is_empty() || normalize_key(list.key) != "availabletools" {
            tools.allow.get_or_insert_default().extend(names);
        }
    }
    for list in fields.get_all_with_duplicates(DENY_KEYS) {
        tools.deny.extend(list.to_strings()?);
    }
    for field in fields.get_all(&["autoApprove", "alwaysAllow", "trust"]) {
        match field.node.text() {
            Some(_) => tools.auto_approve.extend(field.to_bool()?.then(|| "*".to_owned())),
            None => tools.auto_approve.extend(field.to_strings()?),
        }
    }
    if fields.get(&["defaultToolsApprovalMode"]).map(Field::text).transpose()? == Some("approve") {
        tools.auto_approve.push("*".to_owned());
    }

    // `tools` is a table of settings in Codex, a list of policies in Claude Code, and an allow
    // list in other clients.
    let Some(field) = fields.get(&["tools"]) else { return Ok(tools) };
    let mut policies = Vec::new();
    if field.node.is_map() {
        for tool in field.fields()? {
            let is_enabled = tool.node.get("enabled").unwrap_or(tool.node).text();
            match (&tool.node.value, tool.key) {
                (Value::List(_), "include" | "allow") => {
                    tools.allow.get_or_insert_default().extend(tool.to_strings()?)
                }
                (Value::List(_), "exclude" | "deny") => tools.deny.extend(tool.to_strings()?),
                (Value::List(_), _) => {
                    return Err(
                        tool.error("is not a list of `tools`; write `include` or `exclude`")
                    );
                }
                _ if matches!(is_enabled, Some("false" | "deny")) => {
                    tools.deny.push(tool.key.to_owned())
                }
                _ => policies.push((Some(tool.key), tool.node.get("approval_mode"))),
            }
        }
    } else if field.node.items().iter().any(Node::is_map) {
        policies.extend(
            field
                .node
                .items()
                .iter()
                .map(|tool| (tool.get("name").and_then(Node::text), tool.get("permission_policy"))),
        );
    } else {
        tools.allow.get_or_insert_default().extend(field.to_strings()?);
    }
    for (name, policy) in policies {
        let name = name.ok_or_else(|| field.error("has an item with no `name`"))?.to_owned();
        match policy.and_then(Node::text) {
            Some("approve" | "always_allow") => tools.auto_approve.push(name),
            Some("always_deny" | "deny") => tools.deny.push(name),
            Some(_) => tools.always_ask.push(name),
            None => {}
        }
    }
    Ok(tools)
}

impl ServerConfig {
    /// Whether the unprefixed name `tool` passes the allow and deny lists.
    pub fn exposes_tool(&self, tool: &str) -> bool {
        self.tools.allow.as_deref().is_none_or(|allow| any_matches(allow, tool))
            && !any_matches(&self.tools.deny, tool)
            && self
                .tools
                .file_rules
                .iter()
                .rfind(|rule| rule.matches(&self.name, tool))
                .is_none_or(|rule| rule.is_allowed)
    }

    /// Returns [`exposes_tool`](Self::exposes_tool) for a server that lists `listed_names`. A deny
    /// pattern that matches no listed tool also hides the tools that it is a misspelling of.
    pub(crate) fn create_tool_filter<'a>(
        &self,
        listed_names: impl IntoIterator<Item = &'a str>,
    ) -> Box<dyn Fn(&str) -> bool + '_> {
        let listed_names = Vec::from_iter(listed_names);
        let mut hidden_names = HashSet::new();
        for pattern in self.tools.deny.iter().map(|pattern| pattern.trim()) {
            if listed_names.iter().any(|name| matches_pattern(pattern, name)) {
                continue;
            }
            // Clients display a tool as `server__tool`, `mcp__server__tool` or `server/tool`.
            let unprefixed = pattern.strip_prefix("mcp__").unwrap_or(pattern);
            let unprefixed = unprefixed
                .strip_prefix(&self.name)
                .and_then(|rest| rest.strip_prefix(['_', '/', '.', ':']));
            let spellings =
                Vec::from_iter(unprefixed.into_iter().chain([pattern]).map(normalize_key));
            let is_intended = |name: &str| {
                let name = normalize_key(name);
                spellings.iter().any(|spelling| {
                    matches_pattern(spelling, &name) || is_misspelling(spelling, &name)
                })
            };
            hidden_names.extend(
                listed_names.iter().filter(|name| is_intended(name)).map(|&name| name.to_owned()),
            );
        }
        Box::new(move |tool| self.exposes_tool(tool) && !hidden_names.contains(tool))
    }

    /// Whether the tool with the unprefixed name `tool` may run without approval.
    pub fn is_auto_approved(&self, tool: &str) -> bool {
        any_matches(&self.tools.auto_approve, tool) && !self.always_needs_approval(tool)
    }

    pub(crate) fn always_needs_approval(&self, tool: &str) -> bool {
        any_matches(&self.tools.always_ask, tool)
    }
}

fn any_matches(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| matches_pattern(pattern.trim(), name))
}

/// Whether `text` is within a small edit distance of `expected`. The first character must match,
/// because `get_x` and `set_x` are different names.
pub(super) fn is_misspelling(text: &str, expected: &str) -> bool {
    let max_distance = if expected.len() < 10 { 1 } else { 2 };
    // The length checks bound the quadratic cost of the distance.
    expected.len() <= 128
        && text.len().abs_diff(expected.len()) <= max_distance
        && text.chars().next() == expected.chars().next()
        && strsim::osa_distance(text, expected) <= max_distance
}
