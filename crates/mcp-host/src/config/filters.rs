//! The settings outside an entry that disable servers or tools.

use std::collections::HashSet;
use std::path::Path;

use super::ConfigError;
use super::dialect::Dialect;
use super::document::{self, Format, Node};
use super::file::ConfigFile;

/// A file-level rule that enables or disables the tools that match a glob pattern.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ToolRule {
    pattern: String,
    naming: Naming,
    pub is_allowed: bool,
}

/// The form of the tool names that a rule matches.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Naming {
    /// `tool`, or `server__tool`.
    Unprefixed,
    /// `server__tool`, after `mcp__`.
    ClaudeCode,
    /// `server_tool`.
    OpenCode,
}

impl ToolRule {
    pub fn matches(&self, server: &str, tool: &str) -> bool {
        let separator = if self.naming == Naming::OpenCode { "_" } else { "__" };
        let prefixed = format!("{server}{separator}{tool}");
        // Clients replace the characters that providers reject in a name.
        let sanitized = prefixed.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let unprefixed = (self.naming == Naming::Unprefixed).then_some(tool);
        [&*prefixed, &sanitized]
            .into_iter()
            .chain(unprefixed)
            .any(|name| mcp_tools::matches_pattern(&self.pattern, name))
    }
}

fn list_names(list: &Node) -> impl Iterator<Item = &str> {
    list.items().iter().chain([list]).filter_map(Node::text)
}

/// File-level allow and exclude lists of servers and tools. They can disable an entry, but cannot
/// approve a discovered server.
#[derive(Default)]
pub(super) struct FileFilter {
    allowed: Option<HashSet<String>>,
    excluded: HashSet<String>,
    pub tool_rules: Vec<ToolRule>,
}

impl FileFilter {
    pub fn read(
        file: &ConfigFile,
        path: Option<&Path>,
        scopes: &[&Node],
    ) -> Result<Self, ConfigError> {
        let read_sibling_file = |name: &str| -> Result<Option<Node>, ConfigError> {
            let Some(path) =
                path.map(|path| path.with_file_name(name)).filter(|path| path.is_file())
            else {
                return Ok(None);
            };
            let node =
                document::read_text(&path).and_then(|text| document::parse(&text, Format::Json));
            node.map(Some).map_err(|error| error.in_file(Some(&path)))
        };
        let mut filter = Self::default();
        scopes.iter().for_each(|scope| filter.read_lists(scope));
        if let (Dialect::OpenCode, Some(root)) = (file.dialect, scopes.first()) {
            // OpenCode converts `tools` to permissions, which `permission` then overrides.
            let rules = ["tools", "permission"]
                .into_iter()
                .filter_map(|key| root.get(key))
                .flat_map(Node::fields);
            for (pattern, value) in
                rules.filter_map(|(pattern, node)| Some((pattern, node.text()?)))
            {
                filter.add_tool_rule(pattern, Naming::OpenCode, !matches!(value, "false" | "deny"));
            }
        }
        if file.dialect == Dialect::ClaudeCode && file.default_cwd.is_some() {
            for name in [".claude/settings.json", ".claude/settings.local.json"] {
                read_sibling_file(name)?.iter().for_each(|settings| filter.read_lists(settings));
            }
        }
        if file.dialect == Dialect::Gemini {
            for (name, state) in
                read_sibling_file("mcp-server-enablement.json")?.iter().flat_map(Node::fields)
            {
                if state.get("enabled").and_then(Node::text) == Some("false") {
                    filter.excluded.insert(name.clone());
                }
            }
        }
        Ok(filter)
    }

    fn read_lists(&mut self, scope: &Node) {
        let names = |list: &Node| list_names(list).map(str::to_owned).collect::<HashSet<_>>();
        for (key, list) in scope.fields().iter().filter(|(_, list)| !list.is_null()) {
            match key.as_str() {
                "allowed" | "allowMCPServers" => self.allowed = Some(names(list)),
                "excluded"
                | "excludeMCPServers"
                | "disabledMcpjsonServers"
                | "disabledMcpServers" => {
                    self.excluded.extend(names(list));
                }
                "excludeTools" | "disabledTools" => {
                    list_names(list)
                        .for_each(|name| self.add_tool_rule(name, Naming::Unprefixed, false));
                }
                "permissions" => {
                    for name in list.get("deny").into_iter().flat_map(list_names) {
                        match name.strip_prefix("mcp__") {
                            Some(name) if name.contains("__") => {
                                self.add_tool_rule(name, Naming::ClaudeCode, false)
                            }
                            Some(server) => self.add_tool_rule(
                                &format!("{server}__*"),
                                Naming::ClaudeCode,
                                false,
                            ),
                            None => {}
                        }
                    }
                }
                _ => {}
            }
        }
    }

    fn add_tool_rule(&mut self, pattern: &str, naming: Naming, is_allowed: bool) {
        self.tool_rules.push(ToolRule { pattern: pattern.to_owned(), naming, is_allowed });
    }

    pub fn is_allowed(&self, name: &str) -> bool {
        // Gemini CLI stores the names in lower case.
        let excluded = self.excluded.contains(name) || self.excluded.contains(&name.to_lowercase());
        !excluded && self.allowed.as_ref().is_none_or(|allowed| allowed.contains(name))
    }
}
