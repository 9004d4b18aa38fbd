//! Server configuration, read from MCP clients' config files or built in code. This module starts
//! no servers.

mod access;
mod api_keys;
mod approval;
#[cfg(feature = "http")]
mod auth;
mod dialect;
mod document;
mod endpoint;
mod entry;
mod env_file;
mod error;
mod fields;
mod file;
mod filters;
#[cfg(all(feature = "http", feature = "stdio"))]
mod headers_helper;
mod loader;
mod oauth;
mod plugin;
mod remote;
mod resolve;
mod server;
mod tool_lists;
mod unknown_keys;
mod variables;
mod yaml;

use std::collections::HashMap;
use std::path::Path;

pub(crate) use access::{RateLimit, SERVER_PATTERN};
pub use api_keys::ApiKeys;
pub use error::ConfigError;
pub use loader::ConfigLoader;
pub use oauth::OAuthSettings;
pub use remote::is_empty_authorization;
pub use server::{
    CommandEndpoint, CustomEndpoint, Endpoint, HeadersHelper, HttpKind, Isolation, ServerConfig,
    UrlEndpoint,
};
pub(crate) use tool_lists::ToolLists;

/// A set of named servers.
///
/// It reads the files of Claude Desktop, Claude Code, Cursor, VS Code, Windsurf, Gemini CLI, Cline,
/// Roo Code, Zed, Codex, OpenCode, Kiro, mcporter, goose and Continue
/// unmodified. An invalid entry does not fail the file: it is kept as
/// [`Endpoint::Invalid`], with the error.
///
/// ```
/// use mcp_host::{Config, ServerConfig};
///
/// let config = Config::parse(r#"{ "mcpServers": { "git": { "command": "uvx", "args": ["mcp-server-git"] } } }"#)?
///     .server(ServerConfig::url("notes", "http://127.0.0.1:8080/mcp").required(true));
/// assert_eq!(config.servers().len(), 2);
/// # Ok::<(), mcp_host::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// Sorted by name, so that behavior is independent of the key order in a file.
    servers: Vec<ServerConfig>,
    warnings: Vec<ConfigError>,
    api_keys: ApiKeys,
}

impl Config {
    /// Creates an empty config.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a file that the user specified. See [`ConfigLoader`] for options.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        ConfigLoader::new().read_file(path)
    }

    /// Parses JSON, JSON with comments, TOML or YAML.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        ConfigLoader::new().parse(text)
    }

    /// Discovers and reads every client's config file in the current and home directories. See
    /// [`ConfigLoader::find`].
    #[doc(alias = "discover")]
    pub fn find() -> Self {
        ConfigLoader::new().find()
    }

    /// Adds `server`, replacing any server with the same name.
    #[must_use]
    pub fn server(self, server: ServerConfig) -> Self {
        self.insert_servers([server])
    }

    /// Adds the servers of `other`, replacing those with the same names.
    #[must_use]
    pub fn merge(mut self, other: Config) -> Self {
        self.warnings.extend(other.warnings);
        self.api_keys.extend(other.api_keys);
        self.insert_servers(other.servers)
    }

    /// The servers, sorted by name, including disabled and invalid ones.
    pub fn servers(&self) -> &[ServerConfig] {
        &self.servers
    }

    /// Returns the server called `name`.
    pub fn get(&self, name: &str) -> Option<&ServerConfig> {
        self.find_index(name).ok().map(|index| &self.servers[index])
    }

    /// The keys with which callers authenticate to a gateway. Those of a discovered file are ignored.
    pub fn api_keys(&self) -> &ApiKeys {
        &self.api_keys
    }

    /// Non-fatal problems, such as an unknown key.
    pub fn warnings(&self) -> &[ConfigError] {
        &self.warnings
    }

    /// Inserts `servers`, and marks the entries that have the same URL as another.
    fn insert_servers(mut self, servers: impl IntoIterator<Item = ServerConfig>) -> Self {
        for server in servers {
            match self.find_index(&server.name) {
                Ok(index) => self.servers[index] = server,
                Err(index) => self.servers.insert(index, server),
            }
        }
        let urls = Vec::from_iter(self.servers.iter().map(|server| match &server.endpoint {
            Endpoint::Url(remote) => Some(remote.url.trim_end_matches('/').to_ascii_lowercase()),
            _ => None,
        }));
        let mut entry_counts = HashMap::<_, usize>::new();
        urls.iter().flatten().for_each(|url| *entry_counts.entry(url).or_default() += 1);
        for (server, url) in self.servers.iter_mut().zip(&urls) {
            server.shares_url |= url.as_ref().is_some_and(|url| entry_counts[url] > 1);
        }
        self
    }

    fn find_index(&self, name: &str) -> Result<usize, usize> {
        self.servers.binary_search_by(|server| server.name.as_str().cmp(name))
    }
}

impl From<ServerConfig> for Config {
    fn from(server: ServerConfig) -> Self {
        Self::new().server(server)
    }
}

impl FromIterator<ServerConfig> for Config {
    fn from_iter<I: IntoIterator<Item = ServerConfig>>(servers: I) -> Self {
        Self::new().insert_servers(servers)
    }
}
