//! Builds the tools that the host exposes for one instance: filters them, checks their pins and
//! prefixes their names.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use mcp_core::names::extension;
use mcp_core::types::ToolDefinition;
use mcp_tools::Tool;

use super::instance::Instance;
use super::names::Namespace;
use super::registry::{InstanceEntry, ServerEntry};
use super::{HostBuilder, UnapprovedTool};
use crate::approvals::fingerprint;
use crate::config::{SERVER_PATTERN, ToolLists};
use crate::{HostError, ServerConfig};

#[derive(Default)]
pub(super) struct ExposedTools {
    pub tools: Vec<Arc<ExposedTool>>,
    /// Indexes into `tools`, by unprefixed name.
    indexes: HashMap<String, usize>,
    pub unapproved: Vec<UnapprovedTool>,
    pub instructions: Option<String>,
    pub unapproved_instructions: Option<String>,
    /// The other inputs from which `tools` was built.
    settings: Option<(ToolLists, bool, Namespace)>,
}

pub(crate) struct ExposedTool {
    /// The definition as the server lists it.
    pub definition: Arc<ToolDefinition>,
    /// The definition with the host-level name and URIs.
    pub public_definition: Arc<ToolDefinition>,
    pub config: Arc<ServerConfig>,
    pub namespace: Arc<Namespace>,
    /// Whether the server declares the tasks extension.
    pub has_task_extension: bool,
    /// The instance that listed the tool, and the tool on its client. `None` for a saved list.
    pub(super) source: Option<(Weak<Instance>, Tool)>,
}

impl ExposedTools {
    pub fn build(
        server: &ServerEntry,
        entry: &InstanceEntry,
        options: &HostBuilder,
    ) -> Result<Self, HostError> {
        let Some(listing) = &entry.listing else { return Ok(Self::default()) };
        let (config, listed) = (&server.config, &listing.tools);
        let pins = options
            .pin_tools
            .then(|| options.approvals.get_or_insert_pins(config, listed))
            .transpose()?;
        let namespace = Arc::new(server.namespace.clone());
        let settings = Some((config.tools.clone(), config.trusted, server.namespace.clone()));
        let mut exposed = Self { settings, ..Self::default() };

        let listed_names = || listed.iter().map(|tool| tool.name.as_str());
        // Name every listed tool before filtering, so that changing a filter renames none.
        let names = namespace.prefix_names(listed_names());
        let is_exposed = config.create_tool_filter(listed_names());
        for (definition, name) in
            listed.iter().zip(names).filter(|(tool, _)| is_exposed(&tool.name))
        {
            if let Some(pin) = pins.as_ref().map(|pins| pins.get(&definition.name))
                && pin != Some(&fingerprint(definition))
            {
                let (server, definition) = (config.name.clone(), ToolDefinition::clone(definition));
                exposed.unapproved.push(UnapprovedTool {
                    server,
                    definition,
                    is_new: pin.is_none(),
                });
                continue;
            }
            let meta = definition.meta.as_ref().map(|meta| namespace.qualify_meta(meta));
            let source = entry.instance().zip(entry.client.clone()).map(|(instance, client)| {
                (Arc::downgrade(instance), Tool::remote(client, definition.clone()))
            });
            exposed.indexes.insert(definition.name.clone(), exposed.tools.len());
            exposed.tools.push(Arc::new(ExposedTool {
                definition: definition.clone(),
                public_definition: Arc::new(ToolDefinition {
                    name,
                    meta,
                    ..(**definition).clone()
                }),
                config: config.clone(),
                namespace: namespace.clone(),
                has_task_extension: listing.capabilities.extension(extension::TASKS).is_some(),
                source,
            }));
        }
        let instructions = listing.instructions.as_deref();
        if !options.pin_tools || options.approvals.allows_instructions(config, instructions)? {
            exposed.instructions = listing.instructions.clone();
        } else {
            exposed.unapproved_instructions = listing.instructions.clone();
        }
        exposed.log_changes(&entry.exposed, config, listed);
        Ok(exposed)
    }

    /// Returns the tool with the unprefixed `name`.
    pub fn get(&self, name: &str) -> Option<&Arc<ExposedTool>> {
        self.tools.get(*self.indexes.get(name)?)
    }

    /// Whether `self` and `other` look the same to a caller. Keeping the merged tool set then
    /// preserves its cached provider conversions.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        fn get_key(tool: &Arc<ExposedTool>) -> (&ToolDefinition, bool) {
            (&tool.public_definition, tool.has_task_extension)
        }
        self.tools.iter().map(get_key).eq(other.tools.iter().map(get_key))
            && (&self.unapproved, &self.settings) == (&other.unapproved, &other.settings)
            && self.instructions == other.instructions
            && self.unapproved_instructions == other.unapproved_instructions
    }

    fn log_changes(&self, previous: &Self, config: &ServerConfig, listed: &[Arc<ToolDefinition>]) {
        let server = config.name();
        for tool in self.unapproved.iter().filter(|tool| !previous.unapproved.contains(tool)) {
            let tool = &tool.definition.name;
            tracing::warn!(
                server,
                tool,
                "tool was changed or added after pinning; hidden until approved"
            );
        }
        if self.unapproved_instructions.is_some()
            && self.unapproved_instructions != previous.unapproved_instructions
        {
            tracing::warn!(server, "instructions changed after pinning; withheld until approved");
        }
        if self.settings != previous.settings {
            let is_unmatched = |name: &&String| {
                !listed.iter().any(|tool| mcp_tools::matches_pattern(name.trim(), &tool.name))
            };
            for (pattern, _) in &config.tools.required_scopes {
                let is_match =
                    |tool: &Arc<ToolDefinition>| config.matches_scope_pattern(pattern, &tool.name);
                if pattern != SERVER_PATTERN && !listed.iter().any(is_match) {
                    tracing::warn!(
                        server,
                        pattern,
                        "a pattern in `required_scopes` matches none of the server's tools"
                    );
                }
            }
            let names = config.tools.deny.iter().chain(config.tools.allow.iter().flatten());
            for name in names.filter(is_unmatched) {
                tracing::warn!(
                    server,
                    name,
                    "a name in an allow or deny list matches none of the server's tools"
                );
            }
        }
    }
}
