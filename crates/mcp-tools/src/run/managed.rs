//! The API of a run for a handler that stores its conversation.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select};
use mcp_client::__private::encode_elicit_response;
use mcp_client::InputHandler;
use mcp_core::__private::lock;
use mcp_core::RpcError;
use mcp_core::types::ElicitResult;

use super::calls::CallState;
pub use super::engine::OnCheckpoint;
pub use super::execution::ToolWrapper;
use super::{PausedRun, StreamText, ToolUse};
use crate::Context;
use crate::model::ChatMessage;
pub use crate::tool::run_link::PendingElicitation;

/// The settings that a handler adds to the application's run.
pub struct ManagedRun {
    /// Stops the run, as the application's own `cancel_on` does.
    pub cancel: BoxFuture<'static, ()>,
    /// Receives a valid history before each step's calls start, and after they end.
    pub on_checkpoint: OnCheckpoint,
    /// Wraps each call. It must set an [input handler](update_input_handler) with elicitation
    /// callbacks, and return their requests as `ToolError::needs_input`, which pauses the run.
    pub input_relay: ToolWrapper,
}

impl ManagedRun {
    /// Applies the settings to `run`.
    pub fn apply(self, run: StreamText<'static>) -> StreamText<'static> {
        run.configure(|engine| {
            let options = &mut engine.options;
            options.cancel = Some(match options.cancel.take() {
                Some(cancel) => select(cancel, self.cancel).map(drop).boxed(),
                None => self.cancel,
            });
            options.on_checkpoint = Some(self.on_checkpoint);
            options.calls.input_relay = Some(self.input_relay);
        })
    }
}

impl std::fmt::Debug for ManagedRun {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ManagedRun").finish_non_exhaustive()
    }
}

/// Removes and returns the messages that were added to `run`.
pub fn take_messages(run: &mut StreamText<'_>) -> Vec<ChatMessage> {
    run.engine
        .as_mut()
        .map(|engine| std::mem::take(&mut engine.request.messages))
        .unwrap_or_default()
}

/// Replaces the input handler of the call that `cx` belongs to.
pub fn update_input_handler(cx: &Context, update: impl FnOnce(InputHandler) -> InputHandler) {
    if let Some(link) = cx.run_link() {
        let mut input = lock(&link.input);
        *input = Some(update(input.take().unwrap_or_default()));
    }
}

/// Removes the history and the earlier steps from `paused`, and returns the number of messages.
pub fn detach_history(paused: &mut PausedRun) -> usize {
    paused.steps.clear();
    std::mem::take(&mut paused.messages).len()
}

/// Restores the messages that [`detach_history`] removed.
pub fn attach_history(paused: &mut PausedRun, messages: Vec<ChatMessage>) {
    paused.messages = messages;
}

/// The elicitations that `paused` is awaiting, each with its call.
pub fn iter_elicitations(
    paused: &PausedRun,
) -> impl Iterator<Item = (&ToolUse, &PendingElicitation)> {
    paused.pending_step.calls.iter().flat_map(|entry| {
        let pending = match &entry.state {
            CallState::AwaitingInput(round) => &round.pending[..],
            _ => &[],
        };
        pending.iter().map(|elicitation| (&entry.call, elicitation))
    })
}

/// Records the response to the elicitation `id`, if it is pending.
pub async fn respond_to_elicitation(
    paused: &mut PausedRun,
    id: &str,
    response: ElicitResult,
) -> Result<(), RpcError> {
    for entry in &mut paused.pending_step.calls {
        if let CallState::AwaitingInput(round) = &mut entry.state
            && let Some(index) = round.pending.iter().position(|pending| pending.id == id)
        {
            let PendingElicitation { key, request, .. } = round.pending.remove(index);
            round.responses.insert(key, encode_elicit_response(request.into(), response).await?);
            break;
        }
    }
    Ok(())
}
