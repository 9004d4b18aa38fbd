//! The user on whose behalf a run acts.

use std::sync::Arc;

use mcp_core::Identity;

use super::Run;
use super::engine::Engine;
use crate::serving::RequiredScopes;

/// The run's user.
impl<Mode> Run<'_, Mode> {
    /// Sets the user on whose behalf the run acts.
    ///
    /// - Local tools read it from [`Context::identity`](crate::Context::identity), and a tool whose
    ///   [`scopes`](crate::Tool::scopes) the user lacks is neither sent to the model nor callable.
    /// - Only a run with the same issuer and subject can [`resume`](Self::resume) its paused run.
    /// - The model is told that a server's connection failed, but not the cause, which can contain
    ///   the server's stderr. The cause is logged.
    ///
    /// ```
    /// use mcp_core::Identity;
    /// use mcp_tools::{Context, Tool, generate_text, model::ScriptedModel};
    ///
    /// let whoami = Tool::new("whoami", "The user's name.", async |cx: Context| {
    ///     Ok(cx.identity().ok_or("no user")?.subject.clone())
    /// });
    /// let run = generate_text(ScriptedModel::new()).tools(whoami).identity(Identity::new("user-1"));
    /// ```
    pub fn identity(self, identity: impl Into<Arc<Identity>>) -> Self {
        self.configure(|engine| {
            engine.options.calls.identity = Some(identity.into());
            engine.options.calls.masks_connection_errors = true;
        })
    }

    /// Sets the handler for the elicitation, sampling and roots requests of this run's tools, both
    /// local and remote. The wait for a response counts towards the run's timeouts.
    ///
    /// A server of a protocol version before 2026-07-28 sends only the requests that its client
    /// declared in the handshake.
    ///
    /// ```
    /// use mcp_client::InputHandler;
    /// use mcp_core::types::ElicitResult;
    /// use mcp_tools::{generate_text, model::ScriptedModel};
    ///
    /// let input = InputHandler::new().form(async |_| Ok(ElicitResult::decline()));
    /// let run = generate_text(ScriptedModel::new()).input(input);
    /// ```
    #[cfg(feature = "client")]
    pub fn input(self, handler: mcp_client::InputHandler) -> Self {
        self.configure(|engine| engine.options.calls.input = Some(handler))
    }
}

impl Engine<'_> {
    pub(super) fn principal_key(&self) -> Option<String> {
        self.options.calls.identity.as_deref().map(Identity::principal_key)
    }

    /// Removes the tools whose scopes the run's user lacks.
    pub(super) fn enforce_scopes(&mut self) {
        let Some(identity) = self.options.calls.identity.clone() else { return };
        self.options.tools = std::mem::take(&mut self.options.tools).filter(move |tool| {
            tool.extension().is_none_or(|RequiredScopes(required)| {
                required.iter().all(|scope| identity.scopes.contains(scope))
            })
        });
    }
}
