//! Human-in-the-loop approval of tool calls.

use std::fmt;
use std::sync::Arc;

use super::ToolUse;
use crate::Tool;

/// The policy that selects which calls need approval.
///
/// It applies to tools with no setting of their own: [`Tool::needs_approval`] and
/// [`Tool::pre_approved`] take precedence. A server's annotations can always require approval, but
/// can waive it only if the tool is [trusted](Tool::trusted).
#[doc(alias = "ApprovalPolicy")]
#[derive(Clone)]
pub struct Approval(Arc<ApprovalPredicate>);

type ApprovalPredicate = dyn Fn(&Tool, &ToolUse) -> bool + Send + Sync;

impl Approval {
    /// Only the tools marked with [`Tool::needs_approval`].
    pub fn marked_only() -> Self {
        Self::when(|_, _| false)
    }

    /// The tools that declare themselves destructive.
    pub fn destructive() -> Self {
        Self::when(|tool, _| tool.is_destructive())
    }

    /// Every tool, except those that are read-only and either local or trusted.
    pub fn writes() -> Self {
        Self::when(|tool, _| !(tool.is_read_only() && tool.is_trusted()))
    }

    /// Every tool.
    pub fn all() -> Self {
        Self::when(|_, _| true)
    }

    /// The calls for which `rule` returns true.
    pub fn when(rule: impl Fn(&Tool, &ToolUse) -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(rule))
    }

    pub(super) fn is_required(&self, tool: &Tool, call: &ToolUse) -> bool {
        tool.needs_approval_by(&call.arguments, &|tool| (self.0)(tool, call))
    }
}

impl fmt::Debug for Approval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Approval").finish_non_exhaustive()
    }
}

/// The response to an approval request. `true` and `false` convert to it.
#[doc(alias = "ApprovalDecision")]
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Run the call.
    Approve,
    /// Do not run the call, and send the model this reason, which may be empty.
    Deny(String),
    /// Decide later: the run ends with a [`PausedRun`](super::PausedRun).
    Pause,
}

impl From<bool> for Decision {
    fn from(approved: bool) -> Self {
        if approved { Self::Approve } else { Self::Deny(String::new()) }
    }
}
