use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use super::file::ConfigFile;
use super::{Config, ConfigError, document};

/// Project-level config files, in order of precedence.
const PROJECT_FILES: &[&str] = &[
    ".mcp.json",
    ".vscode/mcp.json",
    ".cursor/mcp.json",
    ".gemini/settings.json",
    ".roo/mcp.json",
    ".zed/settings.json",
    ".codex/config.toml",
    ".opencode/opencode.jsonc",
    ".opencode/opencode.json",
    "opencode.jsonc",
    "opencode.json",
    ".kiro/settings/mcp.json",
    "config/mcporter.json",
    ".continue/config.yaml",
];

/// Continue reads every file in this directory of a project or of the home directory.
const CONTINUE_DIRECTORY: &str = ".continue/mcpServers";

const HOME_FILES: &[&str] = &[
    ".claude.json",
    ".cursor/mcp.json",
    ".gemini/settings.json",
    ".codex/config.toml",
    ".codeium/windsurf/mcp_config.json",
    ".cline/data/settings/cline_mcp_settings.json",
    ".config/zed/settings.json",
    ".config/opencode/opencode.jsonc",
    ".config/opencode/opencode.json",
    ".kiro/settings/mcp.json",
    ".mcporter/mcporter.json",
    ".mcporter/mcporter.jsonc",
    ".config/goose/config.yaml",
    ".continue/config.yaml",
];

/// Config files under the platform's application settings directory.
const APPLICATION_FILES: &[&str] = &[
    "Claude/claude_desktop_config.json",
    "Code/User/mcp.json",
    "Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
    "Code/User/globalStorage/rooveterinaryinc.roo-cline/settings/mcp_settings.json",
    "Zed/settings.json",
    "Block/goose/config/config.yaml",
    "goose/config.yaml",
    "opencode/opencode.jsonc",
    "opencode/opencode.json",
];

/// Reads config files, with options for placeholder expansion and file discovery.
///
/// ```
/// use mcp_host::ConfigLoader;
///
/// let text = r#"{ "servers": { "docs": { "command": "docs-server", "env": { "KEY": "${input:api-key}" } } } }"#;
/// let config = ConfigLoader::new().var("MCP_INPUT_API_KEY", "from the keychain").parse(text)?;
/// assert!(config.servers()[0].error().is_none());
/// # Ok::<(), mcp_host::ConfigError>(())
/// ```
#[derive(Clone, Default)]
pub struct ConfigLoader {
    variables: BTreeMap<String, String>,
    ignore_process_env: bool,
    project: Option<PathBuf>,
    home: Option<PathBuf>,
}

impl ConfigLoader {
    /// Creates a loader that uses the process's environment, current directory and home directory.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a variable for placeholders, overriding the process environment. A server receives it
    /// only if its entry references it.
    #[must_use]
    pub fn var(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Ignores the process environment, so that placeholders resolve only from [`var`](Self::var).
    #[must_use]
    pub fn ignore_process_env(mut self) -> Self {
        self.ignore_process_env = true;
        self
    }

    /// Sets the project directory. The default is the current directory.
    #[must_use]
    pub fn project(mut self, directory: impl Into<PathBuf>) -> Self {
        self.project = Some(directory.into());
        self
    }

    /// Sets the user's home directory.
    #[must_use]
    pub fn home(mut self, directory: impl Into<PathBuf>) -> Self {
        self.home = Some(directory.into());
        self
    }

    /// Reads a file that the user specified. Its servers need no approval.
    pub fn read_file(&self, path: impl AsRef<Path>) -> Result<Config, ConfigError> {
        let path = path.as_ref();
        document::read_text(path)
            .and_then(|text| ConfigFile::read(self, Some(path), &text, false))
            .map_err(|error| error.in_file(Some(path)))
    }

    /// Parses JSON, JSON with comments, TOML or YAML.
    pub fn parse(&self, text: &str) -> Result<Config, ConfigError> {
        ConfigFile::read(self, None, text.trim_start_matches('\u{feff}'), false)
    }

    /// Reads and merges all files from [`find_paths`](Self::find_paths). For duplicate server names
    /// the earlier file takes precedence. An unreadable file produces a warning.
    ///
    /// Discovered files are untrusted, so a host starts their servers only after approval.
    #[doc(alias = "discover")]
    pub fn find(&self) -> Config {
        self.find_paths().iter().rev().fold(Config::new(), |mut config, path| {
            match document::read_regular_file(path)
                .and_then(|text| ConfigFile::read(self, Some(path), &text, true))
            {
                Ok(discovered) => config.merge(discovered),
                Err(error) => {
                    config.warnings.push(error.in_file(Some(path)));
                    config
                }
            }
        })
    }

    /// Returns the client config files that exist: project-level first, then user-level.
    pub fn find_paths(&self) -> Vec<PathBuf> {
        let locations = [
            (Some(self.project_dir()), PROJECT_FILES),
            (self.home_dir(), HOME_FILES),
            (self.settings_dir(), APPLICATION_FILES),
        ];
        let mut paths = Vec::new();
        for (directory, files) in locations {
            let Some(directory) = directory else { continue };
            let entries =
                std::fs::read_dir(directory.join(CONTINUE_DIRECTORY)).into_iter().flatten();
            let continue_files =
                BTreeSet::from_iter(entries.flatten().map(|entry| entry.path()).filter(|path| {
                    path.extension().is_some_and(|extension| {
                        ["yaml", "yml", "json"].iter().any(|known| extension == *known)
                    })
                }));
            for path in files.iter().map(|file| directory.join(file)).chain(continue_files) {
                if path.is_file() && !paths.contains(&path) {
                    paths.push(path);
                }
            }
        }
        paths
    }

    pub(super) fn get_variable(&self, name: &str) -> Option<String> {
        let from_process =
            || (!self.ignore_process_env).then(|| std::env::var(name).ok()).flatten();
        self.variables.get(name).cloned().or_else(from_process)
    }

    pub(super) fn project_dir(&self) -> PathBuf {
        to_absolute(self.project.as_deref().unwrap_or(Path::new(".")))
    }

    pub(super) fn home_dir(&self) -> Option<PathBuf> {
        self.home.clone().or_else(std::env::home_dir)
    }

    /// Returns the project directory if the absolute `path` is a project-level config file.
    pub(super) fn find_project_dir(&self, path: &Path) -> Option<PathBuf> {
        let depth = match PROJECT_FILES.iter().find(|file| path.ends_with(file)) {
            Some(file) => Path::new(file).components().count(),
            None => path.parent()?.ends_with(CONTINUE_DIRECTORY).then_some(3)?,
        };
        let project = path.ancestors().nth(depth)?;
        (!self.is_user_file(path)).then(|| project.to_owned())
    }

    pub(super) fn is_user_file(&self, path: &Path) -> bool {
        let contains_path = |directory: Option<PathBuf>, files: &[&str]| {
            directory.is_some_and(|directory| files.iter().any(|file| directory.join(file) == path))
        };
        contains_path(self.home_dir(), HOME_FILES)
            || self.home_dir().is_some_and(|home| path.starts_with(home.join(CONTINUE_DIRECTORY)))
            || contains_path(self.settings_dir(), APPLICATION_FILES)
    }

    /// The platform's application settings directory.
    pub(crate) fn settings_dir(&self) -> Option<PathBuf> {
        let (variable, default) = if cfg!(windows) {
            (Some("APPDATA"), "AppData/Roaming")
        } else if cfg!(target_os = "macos") {
            (None, "Library/Application Support")
        } else {
            (Some("XDG_CONFIG_HOME"), ".config")
        };
        let from_variable = variable
            .and_then(|name| self.get_variable(name))
            .map(PathBuf::from)
            .filter(|path| path.is_absolute());
        from_variable.or_else(|| Some(self.home_dir()?.join(default)))
    }
}

pub(super) fn to_absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

impl fmt::Debug for ConfigLoader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigLoader")
            .field("variables", &self.variables.keys())
            .field("project", &self.project)
            .field("home", &self.home)
            .finish_non_exhaustive()
    }
}
