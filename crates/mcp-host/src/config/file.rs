//! Parses one config file: locates its server entries.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use super::access::ACCESS_KEYS;
use super::dialect::{Dialect, is_goose_builtin};
use super::document::{self, Format, Node};
use super::endpoint::{COMMAND_KEYS, URL_KEYS};
use super::fields::Fields;
use super::filters::FileFilter;
use super::loader::to_absolute;
use super::plugin::Plugin;
use super::variables::Variables;
use super::{ApiKeys, Config, ConfigError, ConfigLoader, entry};

const ROOT_KEYS: [&str; 5] =
    ["mcpServers", "servers", "context_servers", "mcp_servers", "mcp.servers"];

/// Keys under which a package manifest has an object with a `url`.
const METADATA_KEYS: &[&str] = &[
    "repository",
    "author",
    "bugs",
    "funding",
    "homepage",
    "license",
    "publisher",
    "maintainer",
    "owner",
];

/// The name and node of each entry under one key.
type ServerTable<'a> = Vec<(&'a str, &'a Node)>;

/// State shared by the entries of one file.
pub(super) struct ConfigFile {
    pub loader: ConfigLoader,
    /// The path as the user wrote it, for error messages.
    pub path: Option<PathBuf>,
    /// The absolute directory of the file.
    pub directory: Option<PathBuf>,
    pub plugin: Option<Plugin>,
    pub dialect: Dialect,
    /// `${workspaceFolder}`, and the base of relative paths.
    pub workspace: PathBuf,
    /// The project directory, for a project-level file. Clients start its servers there.
    pub default_cwd: Option<PathBuf>,
    /// VS Code's declarations for `${input:id}`.
    pub inputs: Vec<Node>,
    /// Zed's default timeout, for entries without one.
    pub default_timeout: Option<Node>,
    pub is_discovered: bool,
}

impl ConfigFile {
    pub fn read(
        loader: &ConfigLoader,
        path: Option<&Path>,
        text: &str,
        is_discovered: bool,
    ) -> Result<Config, ConfigError> {
        let format = Format::detect(path, text);
        let root = document::parse(text, format)?;
        let full_path = path.map(to_absolute);
        let full_path = full_path.as_deref();
        let project = full_path.and_then(|path| loader.find_project_dir(path));
        let directory = full_path.and_then(Path::parent).map(Path::to_owned);
        let dialect = Dialect::detect(full_path, format, &root);
        let is_user_file = full_path.is_some_and(|path| loader.is_user_file(path));
        // Another client's project file, such as `.vscode/mcp.json`, is not part of a plugin.
        let plugin = full_path
            .filter(|_| !is_user_file && (project.is_none() || project == directory))
            .and_then(Plugin::find);
        let project = match dialect {
            // mcporter starts servers in the directory of its file.
            Dialect::Mcporter => directory.clone(),
            _ => project.or_else(|| Some(plugin.as_ref()?.root.clone())),
        };
        let workspace = project.clone().or(directory.clone().filter(|_| !is_user_file));
        let file = Arc::new(ConfigFile {
            // The current directory may change before an entry is expanded again.
            loader: loader.clone().project(loader.project_dir()),
            path: path.map(Path::to_owned),
            directory,
            plugin,
            dialect,
            workspace: workspace.unwrap_or_else(|| loader.project_dir()),
            default_cwd: project,
            inputs: root
                .get("inputs")
                .or_else(|| root.get("mcp")?.get("inputs"))
                .map(|inputs| inputs.items().to_vec())
                .unwrap_or_default(),
            default_timeout: root.get("context_server_timeout").cloned(),
            is_discovered,
        });

        // VS Code's settings.json nests everything under `mcp`; Claude Code has a scope for each
        // project.
        let project_scope = root.get("projects").and_then(|projects| {
            let project = loader.project_dir();
            projects
                .fields()
                .iter()
                .find(|(path, _)| Path::new(path) == project)
                .map(|(_, scope)| scope)
        });
        let scopes: Vec<&Node> =
            [Some(&root), root.get("mcp"), project_scope].into_iter().flatten().collect();
        let mut filter = FileFilter::read(&file, full_path, &scopes)?;
        let tool_rules = Arc::from(std::mem::take(&mut filter.tool_rules));

        let mut config = Config::new();
        let mut entries = BTreeMap::new();
        for table in file.find_server_tables(&root, &scopes, format)? {
            let mut seen = HashSet::new();
            for (name, node) in table {
                if !seen.insert(name) {
                    let warning =
                        node.error("duplicate server name; this entry overrides the earlier one");
                    config.warnings.push(warning.for_server(name).in_file(path));
                }
                entries.insert(name, node);
            }
        }
        let (overrides, added_bytes) = (BTreeMap::new(), AtomicUsize::new(0));
        if !is_discovered {
            // Ignoring one of these keys would leave every server unrestricted.
            let fields = Fields::new(&root);
            if let Some(field) = fields.get(&ACCESS_KEYS).filter(|field| !is_entry(field.node)) {
                return Err(field.error("is a setting of a server; move it into each entry"));
            }
            if let Some(field) = fields.get(&["api_keys"]) {
                let variables = Variables::new(&file, &overrides, &added_bytes);
                config.api_keys = ApiKeys::read(field.node, &variables);
            }
        }
        for (name, node) in entries {
            let variables = Variables::new(&file, &overrides, &added_bytes);
            let mut server =
                entry::read_entry(variables, name, Arc::new(node.clone()), &mut config.warnings);
            server.enabled &= filter.is_allowed(name);
            server.tools.file_rules = Arc::clone(&tool_rules);
            config.servers.push(server);
        }
        Ok(config.insert_servers([]))
    }

    fn find_server_tables<'n>(
        &self,
        root: &'n Node,
        scopes: &[&'n Node],
        format: Format,
    ) -> Result<Vec<ServerTable<'n>>, ConfigError> {
        // These formats have a `servers` key that lists other servers.
        if ["openapi", "asyncapi", "swagger"].iter().any(|key| root.get(key).is_some()) {
            return Err(ConfigError::new(
                "the file is an API description, not an MCP client config",
            ));
        }
        let mut tables = Vec::new();
        for (key, table) in
            scopes.iter().flat_map(|scope| scope.fields()).filter(|(_, table)| !table.is_null())
        {
            let is_goose_table = self.dialect == Dialect::Goose && key == "extensions";
            if table.is_list()
                && (is_goose_table
                    || key == "mcpServers" && (format == Format::Yaml || !table.items().is_empty()))
            {
                tables.push(list_named_items(key, table)?);
            } else if is_goose_table || ROOT_KEYS.contains(&key.as_str()) {
                if !table.is_map() {
                    return Err(table.error(format!(
                        "`{key}` must be an object with one field for each server"
                    )));
                }
                tables.push(list_fields(table).collect());
            }
        }
        if self.dialect == Dialect::Goose {
            tables.iter_mut().for_each(|table| table.retain(|(_, node)| !is_goose_builtin(node)));
        }
        // OpenCode 1 lists the entries directly under `mcp`. One with only `enabled` overrides an
        // entry of another file.
        let mcp_fields = root.get("mcp").into_iter().flat_map(list_fields);
        let mcp_table = Vec::from_iter(mcp_fields.filter(|(name, node)| {
            is_entry(node) && !ROOT_KEYS.contains(name)
                || self.dialect == Dialect::OpenCode
                    && node.get("type").and_then(Node::text).is_some()
        }));
        tables.extend((!mcp_table.is_empty()).then_some(mcp_table));
        // Most settings files list no servers. That is an error only if the user specified the
        // file.
        if !tables.is_empty() || self.is_discovered {
            return Ok(tables);
        }
        // Plugins, and snippets copied from a README, omit the outer key.
        let table = Vec::from_iter(list_fields(root));
        if is_manifest(&table) {
            return Err(ConfigError::new(
                "the file is a package manifest or other metadata, not an MCP client config; list the servers under `mcpServers`",
            ));
        }
        if table.iter().any(|(_, node)| is_entry(node)) {
            return Ok(vec![table]);
        }
        Err(ConfigError::new(if root.is_null() {
            "the file is empty; a config looks like {\"mcpServers\": {\"name\": {\"command\": \"...\"}}}"
        } else {
            "no servers are listed; expected `mcpServers`, `servers`, `context_servers`, `mcp_servers`, `mcp` or `extensions` at the top level"
        }))
    }
}

/// Lists the fields of `table`. JSON has no comment syntax, so users write `"//": "note"`.
fn list_fields(table: &Node) -> impl Iterator<Item = (&str, &Node)> {
    let fields = table.fields().iter().map(|(name, node)| (name.as_str(), node));
    fields.filter(|(name, node)| node.text().is_none() || !name.starts_with(['/', '_', '$', '#']))
}

/// Lists the items of `list` by `name`, or by `uses` for a reference to Continue's hub.
fn list_named_items<'n>(key: &str, list: &'n Node) -> Result<ServerTable<'n>, ConfigError> {
    let name_item =
        |item: &'n Node| match item.get("name").or(item.get("uses")).and_then(Node::text) {
            Some(name) => Ok((name, item)),
            None => Err(item.error(format!("each item of `{key}` needs a `name`"))),
        };
    list.items().iter().map(name_item).collect()
}

fn has_any_key(node: &Node, keys: &[&str]) -> bool {
    keys.iter().any(|key| node.get(key).is_some_and(|value| !value.is_map() || *key == "command"))
}

fn is_entry(node: &Node) -> bool {
    has_any_key(node, COMMAND_KEYS) || has_any_key(node, URL_KEYS)
}

/// Whether the top-level `fields` of a file without a root key describe a package, so that their
/// URLs and commands are not servers. A table of servers has only objects.
fn is_manifest(fields: &ServerTable<'_>) -> bool {
    let has_metadata_url = fields
        .iter()
        .any(|(name, node)| METADATA_KEYS.contains(name) && has_any_key(node, URL_KEYS));
    let has_other_value = fields.iter().any(|(_, node)| !node.is_map() && !node.is_null());
    let has_package_name =
        fields.iter().any(|(name, node)| *name == "name" && node.text().is_some());
    has_metadata_url
        || has_package_name && fields.iter().any(|(_, node)| is_entry(node))
        || has_other_value && fields.iter().any(|(_, node)| has_any_key(node, URL_KEYS))
}
