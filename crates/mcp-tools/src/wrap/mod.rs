//! Timeouts, retries, fallbacks and limits for any tool. Each wrapper encloses those applied before
//! it.

mod inject;
mod limit;
mod rate;
mod strict;

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use mcp_core::{Json, Object, RpcError};

use crate::serving::RequiredScopes;
use crate::{Tool, ToolError, ToolErrorKind, ToolOutput, ToolSet};

impl Tool {
    /// Fails a call that takes longer than `timeout`, and cancels it, including on its server.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.wrap(move |tool, arguments, cx| async move {
            tokio::time::timeout(timeout, tool.call(arguments, cx)).await.unwrap_or_else(|_| {
                let outcome_note =
                    if tool.is_read_only() { "" } else { "; its outcome is unknown" };
                Err(ToolError::outcome_unknown(format!(
                    "`{}` timed out after {timeout:?}{outcome_note}",
                    tool.name()
                )))
            })
        })
    }

    /// Retries a failed call up to `retries` times, with exponential backoff from about 0.5 s
    /// to 30 s.
    ///
    /// A call that may have run is retried only if the tool [is idempotent](Self::is_idempotent). A
    /// call with invalid arguments is never retried.
    pub fn retries(self, retries: u32) -> Self {
        self.wrap(move |tool, arguments, cx| async move {
            for attempt in 0..retries {
                let result = tool.call(arguments.clone(), cx.clone()).await;
                if !is_retryable(&tool, &result) {
                    return result;
                }
                tracing::debug!(tool = tool.name(), attempt, "a call failed; retrying");
                tokio::time::sleep(compute_retry_delay(attempt)).await;
            }
            tool.call(arguments, cx).await
        })
    }

    /// Calls `other` when this tool fails, under the same conditions as [`retries`](Self::retries).
    /// Call it again for a longer chain.
    ///
    /// The model sees only this tool. `other` receives only the arguments that its own schema
    /// declares, and a call needs approval, or a [scope](Self::scopes), if either tool does.
    pub fn fallback(self, other: impl Into<Tool>) -> Self {
        let other: Tool = other.into();
        let chain = [self.clone(), other.clone()];
        let (is_read_only, is_idempotent_chain) =
            (chain.iter().all(Tool::is_read_only), chain.iter().all(Tool::is_idempotent));
        let is_destructive = chain.iter().any(Tool::is_destructive);
        let same_output = self.definition().output_schema == other.definition().output_schema;
        let required = chain.iter().filter_map(Tool::extension::<RequiredScopes>);
        let scopes: BTreeSet<_> = required.flat_map(|scopes| scopes.0.clone()).collect();
        let wrapped = self.scopes(scopes).wrap(move |tool, arguments, cx| {
            let other = other.clone();
            async move {
                let primary_result = tool.call(arguments.clone(), cx.clone()).await;
                if !is_retryable(&tool, &primary_result) {
                    return primary_result;
                }
                tracing::debug!(
                    tool = tool.name(),
                    fallback = other.name(),
                    "a call failed; falling back"
                );
                other.call(filter_declared_arguments(&other, &arguments)?, cx).await
            }
        });
        wrapped.with_policy(|policy| policy.set_fallback_chain(chain)).edit(|definition| {
            // The chain declares only the guarantees that both tools have.
            let hints = definition.annotations.get_or_insert_default();
            hints.idempotent_hint = Some(is_idempotent_chain);
            hints.destructive_hint = is_destructive.then_some(true).or(hints.destructive_hint);
            // `readOnlyHint: false` alone would declare the chain destructive.
            hints.read_only_hint =
                (is_read_only || hints.destructive_hint.is_some()).then_some(is_read_only);
            definition.output_schema.take_if(|_| !same_output);
        })
    }
}

impl ToolSet {
    /// Applies [`Tool::timeout`] to every tool.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.map(move |tool| tool.timeout(timeout))
    }

    /// Applies [`Tool::retries`] to every tool.
    pub fn retries(self, retries: u32) -> Self {
        self.map(move |tool| tool.retries(retries))
    }

    /// Applies [`Tool::fallback`] to every tool.
    pub fn fallback(self, other: impl Into<Tool>) -> Self {
        let other = other.into();
        self.map(move |tool| tool.fallback(other.clone()))
    }
}

fn is_retryable(tool: &Tool, result: &Result<ToolOutput, ToolError>) -> bool {
    match result.as_ref().map_err(ToolError::kind) {
        Ok(output) => tool.is_idempotent() && output.is_error(),
        Err(ToolErrorKind::NotRun) => true,
        Err(ToolErrorKind::InvalidArguments | ToolErrorKind::NeedsInput) => false,
        Err(_) => tool.is_idempotent(),
    }
}

/// Keeps the arguments that `tool` declares, so that a key injected for one server does not reach
/// the fallback's server.
fn filter_declared_arguments(tool: &Tool, arguments: &Json) -> Result<Json, ToolError> {
    let declared: HashSet<_> =
        get_input_properties(tool).into_iter().map(|(name, _)| name).collect();
    let arguments: Object = arguments.decode().map_err(ToolError::invalid_arguments)?;
    Ok(arguments.into_iter().filter(|(name, _)| declared.contains(name)).collect::<Object>().into())
}

fn get_input_properties(tool: &Tool) -> Object {
    tool.definition().input_schema.get("properties").unwrap_or_default()
}

/// Replaces the message of `error` if `transform` returns one, and preserves its kind.
fn map_error_message(error: ToolError, transform: impl Fn(&str) -> Option<String>) -> ToolError {
    if let Some(rpc) = error.rpc_error() {
        let message = transform(&rpc.message).unwrap_or_else(|| rpc.message.clone());
        let data = rpc.data.clone().filter(|data| transform(data.as_str()).is_none());
        return ToolError::protocol(RpcError { message, data, ..rpc.clone() });
    }
    let Some(text) = transform(&error.to_string()) else { return error };
    error.with_message(text)
}

/// The backoff delay after the zero-based failed `attempt`.
pub(crate) fn compute_retry_delay(attempt: u32) -> Duration {
    mcp_core::__private::backoff_delay(Duration::from_millis(500), Duration::from_secs(30), attempt)
}
