//! The error of a failed run.

use std::fmt;
use std::time::Duration;

use super::Answer;
use crate::model::ModelError;

/// A failed run. A tool error never fails the run: it is sent to the model.
#[derive(Clone)]
pub struct RunError(Box<(RunErrorKind, Answer)>);

/// The cause of a [`RunError`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunErrorKind {
    /// The provider failed, after any retries, or the model refused or returned no usable response.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// A step timed out.
    #[error(
        "a step exceeded its `step_timeout` of {0:?}; raise it, or set a `timeout` on slow tools"
    )]
    StepTimeout(Duration),
    /// The run timed out.
    #[error("the run exceeded its `timeout` of {0:?}; raise it to allow more time")]
    Timeout(Duration),
    /// A forced tool call could not be requested, or the model did not make it.
    #[error("a tool call was required, but {0}")]
    ToolChoice(String),
    /// The model returned no valid output of the requested type.
    #[error("no structured output: {0}")]
    Output(String),
    /// The run has no messages to send to the model.
    #[error("the run has no messages to send to the model; add `.prompt(..)` or `.messages(..)`")]
    NoPrompt,
    /// The paused run belongs to another user.
    #[error("the paused run belongs to another user; resume it with the `identity` that paused it")]
    ForeignPausedRun,
}

impl RunError {
    pub(super) fn new(kind: RunErrorKind, partial: Answer) -> Self {
        Self(Box::new((kind, partial)))
    }

    /// The cause.
    pub fn kind(&self) -> &RunErrorKind {
        &self.0.0
    }

    /// The run up to the failure. Continue from its messages, so that tools that already ran do not
    /// run again.
    pub fn partial(&self) -> &Answer {
        &self.0.1
    }
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind().fmt(f)
    }
}

/// Omits the conversation, since `main` and `unwrap` print this format.
impl fmt::Debug for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RunError").field(&self.to_string()).finish()
    }
}

impl std::error::Error for RunError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.kind().source()
    }
}
