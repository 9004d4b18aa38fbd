//! Differences in how MCP clients interpret their config files.

use std::path::Path;

use super::document::{Format, Node};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    /// Claude Code's `.mcp.json` and `.claude.json`.
    ClaudeCode,
    ClaudeDesktop,
    /// Cline, and its fork Roo Code.
    Cline,
    /// Codex's `config.toml`, which has no placeholders.
    Codex,
    /// Any other TOML file.
    Toml,
    Continue,
    Gemini,
    Goose,
    Kiro,
    Mcporter,
    OpenCode,
    Zed,
    /// Cursor, VS Code, Windsurf, or a file whose client cannot be identified.
    Common,
}

pub(super) enum TimeUnit {
    Seconds,
    Milliseconds,
}

impl Dialect {
    /// Detects the dialect from `path`, falling back to client-specific keys for a file that was
    /// moved.
    pub fn detect(path: Option<&Path>, format: Format, root: &Node) -> Self {
        let lowercase_name =
            |path: Option<&Path>| Some(path?.file_name()?.to_str()?.to_ascii_lowercase());
        let (file, directory) = (
            lowercase_name(path).unwrap_or_default(),
            lowercase_name(path.and_then(Path::parent)).unwrap_or_default(),
        );
        let entries = root.get("mcpServers").map(Node::fields).unwrap_or_default();
        let has_any_key = |keys: &[&str]| {
            entries.iter().any(|(_, entry)| keys.iter().any(|key| entry.get(key).is_some()))
        };
        match (directory.as_str(), file.as_str()) {
            (".codex", _) | (_, "config.toml") if format == Format::Toml => Self::Codex,
            _ if format == Format::Toml => Self::Toml,
            (_, "opencode.json" | "opencode.jsonc") => Self::OpenCode,
            _ if is_opencode(root) => Self::OpenCode,
            _ if is_goose(root) => Self::Goose,
            _ if root.get("mcpServers").is_some_and(Node::is_list) => Self::Continue,
            (_, "mcporter.json" | "mcporter.jsonc") => Self::Mcporter,
            _ if path.is_some_and(|path| path.ends_with(".kiro/settings/mcp.json")) => Self::Kiro,
            _ if root.get("context_servers").is_some() => Self::Zed,
            (".gemini", _) => Self::Gemini,
            (".roo", _) | (_, "cline_mcp_settings.json" | "mcp_settings.json") => Self::Cline,
            (_, ".mcp.json" | ".claude.json") => Self::ClaudeCode,
            (_, "claude_desktop_config.json") => Self::ClaudeDesktop,
            _ if has_any_key(&["autoApprove", "alwaysAllow", "transportType"]) => Self::Cline,
            _ if has_any_key(&["httpUrl", "includeTools", "excludeTools", "trust"]) => Self::Gemini,
            (_, "settings.json") if !entries.is_empty() => Self::Gemini,
            _ => Self::Common,
        }
    }

    /// The unit of `"timeout": value`, or `None` if it is ambiguous.
    ///
    /// Clients that use seconds allow at most 3600, and Claude Code ignores milliseconds under
    /// 1000, so a `value` outside that range determines the unit.
    pub fn timeout_unit(self, value: f64) -> Option<TimeUnit> {
        match self {
            Self::Gemini | Self::OpenCode => Some(TimeUnit::Milliseconds),
            Self::Goose => Some(TimeUnit::Seconds),
            _ if value < 1000.0 => Some(TimeUnit::Seconds),
            _ if value > 3600.0 => Some(TimeUnit::Milliseconds),
            Self::Cline | Self::Codex | Self::Toml => Some(TimeUnit::Seconds),
            Self::ClaudeCode | Self::Continue | Self::Kiro | Self::Zed => {
                Some(TimeUnit::Milliseconds)
            }
            Self::ClaudeDesktop | Self::Mcporter | Self::Common => None,
        }
    }

    /// Whether `$VAR` is a placeholder. In other dialects it is literal text, such as part of a
    /// shell script or a password.
    pub fn has_bare_variables(self) -> bool {
        self == Self::Gemini
    }

    /// Whether an unset `${name}` in an argument is passed to the child process literally. These
    /// clients do not expand that form there.
    pub fn keeps_unset_arguments(self) -> bool {
        matches!(self, Self::ClaudeDesktop | Self::Goose | Self::OpenCode | Self::Toml | Self::Zed)
    }
}

fn is_opencode(root: &Node) -> bool {
    let entries = root.get("mcp").map(|mcp| mcp.get("servers").unwrap_or(mcp).fields());
    root.get("$schema").and_then(Node::text).is_some_and(|url| url.contains("opencode.ai"))
        || entries.unwrap_or_default().iter().any(|(_, entry)| {
            matches!(entry.get("type").and_then(Node::text), Some("local" | "remote"))
        })
}

/// goose's `extensions` is an object in its config file, and a list in a recipe.
fn is_goose(root: &Node) -> bool {
    root.get("extensions").is_some_and(|extensions| {
        let mut entries =
            extensions.fields().iter().map(|(_, entry)| entry).chain(extensions.items());
        entries.any(|entry| {
            is_goose_builtin(entry)
                || entry.get("cmd").is_some()
                || entry.get("type").is_some() && entry.get("uri").is_some()
        })
    })
}

/// Whether `entry` is an extension that runs inside goose, and so is not a server.
pub(super) fn is_goose_builtin(entry: &Node) -> bool {
    let kind = entry.get("type").and_then(Node::text);
    matches!(kind, Some("builtin" | "platform" | "frontend" | "inline_python"))
}
