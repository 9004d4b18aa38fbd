//! A collection of tools from any source.

mod pattern;
mod snapshot;

use std::fmt;
use std::sync::{Arc, Mutex};

#[cfg(feature = "budget")]
pub(crate) use pattern::Patterns;
pub use pattern::matches_pattern;
pub use snapshot::{Instructions, Snapshot};

use crate::Tool;

/// Tools from servers, saved definitions and Rust functions, with unique names, in a fixed order.
///
/// A set is fixed or [live](Self::live). A set derived from a live set tracks its changes. Clones
/// are cheap, and methods that take `self` never modify another clone.
///
/// ```
/// use mcp_tools::{Tool, ToolSet};
///
/// let tool = |name| Tool::new(name, "", || async { Ok("done") });
/// let git = ToolSet::from([tool("log"), tool("diff"), tool("push")]);
/// let tools = git.except(["push"]).prefix("git_").with(tool("now"));
/// assert_eq!(tools.snapshot().names().collect::<Vec<_>>(), ["git_log", "git_diff", "now"]);
/// ```
#[derive(Clone)]
#[must_use]
pub struct ToolSet(Source);

#[derive(Clone)]
enum Source {
    Fixed(Snapshot),
    Live(Arc<dyn Fn() -> Snapshot + Send + Sync>),
}

impl ToolSet {
    /// A set with no tools.
    pub fn new() -> Self {
        Snapshot::default().into()
    }

    /// A dynamic set that calls `current` each time that it is used. The tool loop does so before
    /// each step.
    ///
    /// Return a clone of a stored set, and replace that when the tools change. Filters, wrappers
    /// and converted schemas are recomputed only when `current` returns a different set.
    pub fn live(current: impl Fn() -> ToolSet + Send + Sync + 'static) -> Self {
        Self(Source::Live(Arc::new(move || current().snapshot())))
    }

    /// The current tools. It takes constant time unless a live set has changed.
    pub fn snapshot(&self) -> Snapshot {
        match &self.0 {
            Source::Fixed(snapshot) => snapshot.clone(),
            Source::Live(current) => current(),
        }
    }

    /// Adds a tool, or all of another set.
    ///
    /// No tool replaces another. An added tool whose name is in use becomes `server__name`, or
    /// `name_2` if it has no server, and a warning is logged.
    pub fn with(self, tools: impl Into<ToolSet>) -> Self {
        match (self.0, tools.into().0) {
            (Source::Fixed(left), Source::Fixed(right)) => left.merge(&right).into(),
            (left, right) => Self::derive_live([Self(left), Self(right)], |[left, right]| {
                left.clone().merge(right)
            }),
        }
    }

    /// Keeps the tools for which `predicate` returns true. It is re-evaluated only when a live set
    /// changes.
    pub fn filter(self, predicate: impl Fn(&Tool) -> bool + Send + Sync + 'static) -> Self {
        self.filter_map(move |tool| predicate(tool).then(|| tool.clone()))
    }

    /// Keeps the tools whose names match any of the patterns, in which `*` and `?` are wildcards.
    pub fn only(self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let patterns = pattern::Patterns::new(patterns);
        self.filter(move |tool| patterns.matches(tool.name()))
    }

    /// Excludes the tools whose names match any of the patterns.
    pub fn except(self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let patterns = pattern::Patterns::new(patterns);
        self.filter(move |tool| !patterns.matches(tool.name()))
    }

    /// Keeps the tools that declare `readOnlyHint: true`, whether or not their server is trusted.
    pub fn only_read_only(self) -> Self {
        self.filter(Tool::is_read_only)
    }

    /// Keeps the tools of the servers whose names match `pattern`.
    pub fn from_server(self, pattern: impl Into<String>) -> Self {
        let pattern = pattern.into();
        self.filter(move |tool| {
            tool.server().is_some_and(|server| matches_pattern(&pattern, server))
        })
    }

    /// Prepends `prefix` to every name.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        let prefix = prefix.into();
        self.map(move |tool| {
            let name = format!("{prefix}{}", tool.name());
            tool.rename(name)
        })
    }

    /// Replaces every tool with the result of `transform`.
    pub fn map(self, transform: impl Fn(Tool) -> Tool + Send + Sync + 'static) -> Self {
        self.filter_map(move |tool| Some(transform(tool.clone())))
    }

    /// Applies `transform` to the tools whose names match `pattern`, and keeps the others.
    pub fn map_named(
        self,
        pattern: impl Into<String>,
        transform: impl Fn(Tool) -> Tool + Send + Sync + 'static,
    ) -> Self {
        let pattern = pattern.into();
        self.map(
            move |tool| if matches_pattern(&pattern, tool.name()) { transform(tool) } else { tool },
        )
    }

    /// Adds a server's instructions. They are removed when that server's last tool is filtered out.
    pub fn with_instructions(self, server: impl Into<String>, text: impl Into<String>) -> Self {
        self.with(Snapshot::from_instructions(Instructions {
            server: server.into(),
            text: text.into(),
        }))
    }

    /// The tools, unless the set is live.
    pub(crate) fn as_fixed(&self) -> Option<&Snapshot> {
        if let Source::Fixed(snapshot) = &self.0 { Some(snapshot) } else { None }
    }

    pub(crate) fn filter_map(
        self,
        transform: impl Fn(&Tool) -> Option<Tool> + Send + Sync + 'static,
    ) -> Self {
        match self.as_fixed() {
            Some(snapshot) => snapshot.filter_map(&transform).into(),
            None => Self::derive_live([self], move |[snapshot]| snapshot.filter_map(&transform)),
        }
    }

    /// Creates a live set that is derived from `inputs`, and recomputed once per change.
    fn derive_live<const N: usize>(
        inputs: [ToolSet; N],
        derive: impl Fn(&[Snapshot; N]) -> Snapshot + Send + Sync + 'static,
    ) -> Self {
        let cache = Mutex::new(None::<([Snapshot; N], Snapshot)>);
        Self(Source::Live(Arc::new(move || {
            let current = inputs.each_ref().map(ToolSet::snapshot);
            let mut cache = mcp_core::__private::lock(&cache);
            match &*cache {
                Some((cached, derived))
                    if cached
                        .iter()
                        .zip(&current)
                        .all(|(cached, current)| cached.ptr_eq(current)) =>
                {
                    derived.clone()
                }
                _ => {
                    let derived = derive(&current);
                    *cache = Some((current, derived.clone()));
                    derived
                }
            }
        })))
    }
}

impl Default for ToolSet {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ToolSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.snapshot().fmt(f)
    }
}

impl From<Snapshot> for ToolSet {
    fn from(snapshot: Snapshot) -> Self {
        Self(Source::Fixed(snapshot))
    }
}

impl From<&ToolSet> for ToolSet {
    fn from(tools: &ToolSet) -> Self {
        tools.clone()
    }
}

impl<T: Into<Tool>> From<T> for ToolSet {
    fn from(tool: T) -> Self {
        [tool].into_iter().collect()
    }
}

impl<T: Into<Tool>, const N: usize> From<[T; N]> for ToolSet {
    fn from(tools: [T; N]) -> Self {
        tools.into_iter().collect()
    }
}

impl From<Vec<Tool>> for ToolSet {
    fn from(tools: Vec<Tool>) -> Self {
        tools.into_iter().collect()
    }
}

impl<T: Into<Tool>> FromIterator<T> for ToolSet {
    fn from_iter<I: IntoIterator<Item = T>>(tools: I) -> Self {
        Snapshot::from_tools(tools.into_iter().map(Into::into)).into()
    }
}
