//! The directories of a plugin: a Claude Code, Codex or Cursor plugin, an Agent Plugin, or a Gemini
//! CLI extension.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::variables::Variables;

const MANIFEST_FILES: &[&str] = &[
    ".claude-plugin/plugin.json",
    ".codex-plugin/plugin.json",
    ".cursor-plugin/plugin.json",
    ".plugin/plugin.json",
    "plugin.json",
    "gemini-extension.json",
];

const ROOT_VARIABLES: &[&str] = &[
    "CLAUDE_PLUGIN_ROOT",
    "PLUGIN_ROOT",
    "CODEX_PLUGIN_ROOT",
    "CURSOR_PLUGIN_ROOT",
    "extensionPath",
];

pub(super) struct Plugin {
    pub root: PathBuf,
}

impl Plugin {
    /// Returns the plugin whose root directory contains the config file at the absolute `path`,
    /// directly or in a subdirectory such as `.claude-plugin`.
    pub fn find(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        if !name.ends_with("mcp.json") && !MANIFEST_FILES.contains(&name) {
            return None;
        }
        let directory = path.parent()?;
        // `.claude-plugin` contains a `plugin.json`, but is not the root.
        let is_manifest_directory = MANIFEST_FILES
            .iter()
            .any(|file| file.contains('/') && directory.join("plugin.json").ends_with(file));
        let candidates = directory.ancestors().take(2).skip(usize::from(is_manifest_directory));
        let mut roots =
            candidates.filter(|root| MANIFEST_FILES.iter().any(|file| root.join(file).is_file()));
        roots.next().map(|root| Self { root: root.to_owned() })
    }

    /// Returns the variables that clients set for a plugin's processes.
    pub fn build_env(&self) -> [(String, String); 2] {
        ["CLAUDE_PLUGIN_ROOT", "PLUGIN_ROOT"]
            .map(|name| (name.to_owned(), self.root.display().to_string()))
    }
}

/// Resolves a plugin's root or data directory variable. The data directory is created.
pub(super) fn resolve_variable(name: &str, variables: &Variables<'_>) -> Option<PathBuf> {
    let file = variables.file;
    let plugin_root = file.plugin.as_ref().map(|plugin| &plugin.root);
    // A Claude Code plugin needs no manifest.
    let root = plugin_root.or(file.directory.as_ref());
    if ROOT_VARIABLES.contains(&name) {
        return root.filter(|_| plugin_root.is_some() || variables.get(name).is_none()).cloned();
    }
    if !matches!(name, "CLAUDE_PLUGIN_DATA" | "PLUGIN_DATA") || variables.get(name).is_some() {
        return None;
    }
    let id = hex::encode(&Sha256::digest(root?.as_os_str().as_encoded_bytes())[..10]);
    let directory = file.loader.settings_dir()?.join("mcp-stack").join("plugin-data").join(id);
    std::fs::create_dir_all(&directory).ok().map(|()| directory)
}
