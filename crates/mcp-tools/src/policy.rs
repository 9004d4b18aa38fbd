//! The application's policy for a tool: its origin, whether it is trusted, and whether it needs
//! approval.

use std::sync::Arc;

use mcp_core::Json;

use crate::{Tool, ToolSet};

/// Stored as a tool extension, so it is preserved by renaming and wrapping, and no server can set
/// it.
#[derive(Clone, Default)]
pub(crate) struct Policy {
    server: Option<Arc<str>>,
    is_trusted: bool,
    approval: Option<Arc<ApprovalPredicate>>,
    pub result_limit: Option<usize>,
    /// The primary tool and its fallback.
    fallback_chain: Option<Arc<[Tool; 2]>>,
}

type ApprovalPredicate = dyn Fn(&Json) -> bool + Send + Sync;

impl Tool {
    /// The name of the server that provides the tool; `None` for a local tool.
    pub fn server(&self) -> Option<&str> {
        self.policy()?.server.as_deref()
    }

    /// Records the name of the tool's server. A server's annotations are not
    /// [trusted](Self::trusted) by default.
    pub fn with_server_name(self, server: impl Into<Arc<str>>) -> Self {
        self.with_policy(|policy| policy.server = Some(server.into()))
    }

    /// Trusts the server's annotations, so that `readOnlyHint` can waive approval.
    pub fn trusted(self) -> Self {
        self.with_policy(|policy| {
            policy.is_trusted = true;
            // Only the primary tool becomes trusted; the fallback may belong to another server.
            if let Some(fallback_chain) = &mut policy.fallback_chain {
                let [primary, _] = Arc::make_mut(fallback_chain);
                *primary = primary.clone().trusted();
            }
        })
    }

    /// Whether the tool is local, or was marked [`trusted`](Self::trusted).
    pub fn is_trusted(&self) -> bool {
        self.policy().is_none_or(|policy| policy.is_trusted || policy.server.is_none())
    }

    /// Requires approval for every call by a model, regardless of the run's approval policy.
    pub fn needs_approval(self) -> Self {
        self.needs_approval_if(|_| true)
    }

    /// Requires approval for a model's call if and only if `rule` returns true for its arguments.
    pub fn needs_approval_if(self, rule: impl Fn(&Json) -> bool + Send + Sync + 'static) -> Self {
        let rule: Arc<ApprovalPredicate> = Arc::new(rule);
        self.with_policy(|policy| policy.approval = Some(rule))
    }

    /// Lets a model call the tool without approval, regardless of the run's approval policy.
    pub fn pre_approved(self) -> Self {
        self.needs_approval_if(|_| false)
    }

    /// Whether the application marked this call as needing approval. Only the tool loop requests
    /// approval automatically; check this if you run a model's calls another way.
    pub fn requires_approval(&self, arguments: &Json) -> bool {
        self.needs_approval_by(arguments, &|_| false)
    }

    /// Whether the tool declares `readOnlyHint: true`.
    pub fn is_read_only(&self) -> bool {
        self.definition().is_read_only()
    }

    /// Whether the tool declares `destructiveHint: true`, or `readOnlyHint: false` and no
    /// `destructiveHint`, which then defaults to true. `readOnlyHint: true` overrides that only if
    /// the tool is trusted.
    pub fn is_destructive(&self) -> bool {
        let hints = self.definition().annotations.as_ref();
        hints.is_some_and(|hints| {
            hints.destructive_hint.unwrap_or(hints.read_only_hint == Some(false))
        }) && !(self.is_read_only() && self.is_trusted())
    }

    /// Whether a call that may have run can be retried: the tool declares `readOnlyHint` or
    /// `idempotentHint`.
    pub fn is_idempotent(&self) -> bool {
        self.definition().is_idempotent()
    }

    /// A call may reach either tool of a fallback chain, so both are checked, unless the chain has
    /// its own approval predicate.
    pub(crate) fn needs_approval_by(&self, arguments: &Json, rule: &dyn Fn(&Tool) -> bool) -> bool {
        match self.policy() {
            Some(Policy { approval: Some(predicate), .. }) => predicate(arguments),
            Some(Policy { fallback_chain: Some(fallback_chain), .. }) => {
                fallback_chain.iter().any(|tool| tool.needs_approval_by(arguments, rule))
            }
            _ => rule(self),
        }
    }

    pub(crate) fn policy(&self) -> Option<&Policy> {
        self.extension()
    }

    pub(crate) fn with_policy(self, update: impl FnOnce(&mut Policy)) -> Self {
        let mut policy = self.policy().cloned().unwrap_or_default();
        update(&mut policy);
        self.with_extension(policy)
    }
}

impl Policy {
    /// Sets the fallback chain, and delegates the approval decision to its tools.
    pub fn set_fallback_chain(&mut self, fallback_chain: [Tool; 2]) {
        (self.fallback_chain, self.approval) = (Some(Arc::new(fallback_chain)), None);
    }
}

impl ToolSet {
    /// Applies [`Tool::trusted`] to every tool.
    pub fn trusted(self) -> Self {
        self.map(Tool::trusted)
    }

    /// Applies [`Tool::needs_approval`] to every tool.
    pub fn needs_approval(self) -> Self {
        self.map(Tool::needs_approval)
    }

    /// Applies [`Tool::pre_approved`] to every tool.
    pub fn pre_approved(self) -> Self {
        self.map(Tool::pre_approved)
    }
}
