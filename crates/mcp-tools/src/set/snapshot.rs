//! An immutable snapshot of a tool set.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use crate::Tool;

/// The tools of a [`ToolSet`](crate::ToolSet) at one moment. It dereferences to a slice, and clones are cheap.
#[derive(Clone, Default)]
pub struct Snapshot(Arc<Contents>);

/// A server's instructions for using its tools.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instructions {
    /// The server's name.
    pub server: String,
    /// The instructions, as the server sent them.
    pub text: String,
}

#[derive(Clone, Default)]
struct Contents {
    tools: Vec<Tool>,
    indices: HashMap<String, usize>,
    instructions: Vec<Instructions>,
    #[cfg(feature = "budget")]
    cache: crate::snapshot_cache::SnapshotCache,
}

impl Snapshot {
    /// The tool named `name`.
    pub fn get(&self, name: &str) -> Option<&Tool> {
        self.0.indices.get(name).map(|&index| &self[index])
    }

    /// The names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.iter().map(Tool::name)
    }

    /// The instructions of the tools' servers.
    pub fn instructions(&self) -> &[Instructions] {
        &self.0.instructions
    }

    /// Whether both are the same snapshot, which means that a live set has not changed between them.
    pub fn ptr_eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[cfg(feature = "budget")]
    pub(crate) fn cache(&self) -> &crate::snapshot_cache::SnapshotCache {
        &self.0.cache
    }

    pub(super) fn from_tools(tools: impl Iterator<Item = Tool>) -> Self {
        let mut contents = Contents::default();
        contents.extend(tools);
        Self(Arc::new(contents))
    }

    pub(super) fn from_instructions(instructions: Instructions) -> Self {
        Self(Arc::new(Contents { instructions: vec![instructions], ..Contents::default() }))
    }

    pub(super) fn merge(self, other: &Self) -> Self {
        // Returning `other` unchanged preserves its cache.
        if self.ptr_eq(other) || (self.is_empty() && self.instructions().is_empty()) {
            return other.clone();
        }
        let mut contents = Arc::unwrap_or_clone(self.0);
        contents.extend(other.iter().cloned());
        for instructions in other.instructions() {
            if !contents.instructions.contains(instructions) {
                contents.instructions.push(instructions.clone());
            }
        }
        Self(Arc::new(contents))
    }

    pub(super) fn filter_map(&self, transform: impl Fn(&Tool) -> Option<Tool>) -> Self {
        let mut contents = Contents::default();
        let (mut excluded_servers, mut retained_servers) = (HashSet::new(), HashSet::new());
        contents.extend(self.iter().filter_map(|tool| {
            let transformed = transform(tool);
            if transformed.is_some() { &mut retained_servers } else { &mut excluded_servers }
                .insert(tool.server());
            transformed
        }));
        let is_removed = |server: &str| {
            excluded_servers.contains(&Some(server)) && !retained_servers.contains(&Some(server))
        };
        contents.instructions = self
            .instructions()
            .iter()
            .filter(|instructions| !is_removed(&instructions.server))
            .cloned()
            .collect();
        Self(Arc::new(contents))
    }
}

impl Contents {
    fn extend(&mut self, tools: impl Iterator<Item = Tool>) {
        #[cfg(feature = "budget")]
        std::mem::take(&mut self.cache);
        let mut suffixes = HashMap::new();
        for mut tool in tools {
            if let Some(&existing_index) = self.indices.get(tool.name()) {
                // Subsets of one source can contain the same tool.
                if self.tools[existing_index].ptr_eq(&tool) {
                    continue;
                }
                let name = self.find_unused_name(&tool, &mut suffixes);
                tracing::warn!(
                    name = tool.name(),
                    renamed = name,
                    "duplicate tool name; renamed the later tool"
                );
                tool = tool.rename(name);
            }
            self.indices.insert(tool.name().to_owned(), self.tools.len());
            self.tools.push(tool);
        }
    }

    /// Returns an unused name for `tool`. `suffixes` stores the last number tried for each stem, so
    /// that many collisions take linear time.
    fn find_unused_name(&self, tool: &Tool, suffixes: &mut HashMap<String, usize>) -> String {
        let stem = tool
            .server()
            .map_or_else(|| tool.name().to_owned(), |server| format!("{server}__{}", tool.name()));
        let suffix = suffixes.entry(stem.clone()).or_insert(1);
        let mut name = stem.clone();
        while self.indices.contains_key(&name) {
            *suffix += 1;
            name = format!("{stem}_{suffix}");
        }
        name
    }
}

impl Deref for Snapshot {
    type Target = [Tool];

    fn deref(&self) -> &[Tool] {
        &self.0.tools
    }
}

impl<'a> IntoIterator for &'a Snapshot {
    type Item = &'a Tool;
    type IntoIter = std::slice::Iter<'a, Tool>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}
