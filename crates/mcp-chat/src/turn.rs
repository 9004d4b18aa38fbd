//! Drives one run: streams it to the browser, and stores it at each checkpoint.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use mcp_core::__private::lock;
use mcp_tools::__private::chat::{
    Chunk, Encoder, MASKED_RUN_ERROR, ManagedRun, OnCheckpoint, ToolWrapper,
};
use mcp_tools::model::ChatMessage;
use mcp_tools::{Answer, Part, StopReason, StreamText};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::ChatError;
use crate::conversation::Conversation;
use crate::lease::Lease;
use crate::pause::Pause;
use crate::relay::Relay;

/// A browser that reads nothing for this long counts as disconnected, so that it cannot hold the
/// conversation's lease.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct TurnDriver {
    pub conversation: Arc<Mutex<Conversation>>,
    pub lease: Lease,
    pub encoder: Encoder<'static>,
    pub events: mpsc::Sender<String>,
}

impl TurnDriver {
    /// Runs to the end. The browser receives the last chunk once everything is stored.
    pub async fn run(mut self, run: StreamText<'static>, relay: Relay) {
        let result = self.stream_run(run, relay.clone().into_wrapper()).await;
        // No pause refers to the open calls of an interrupted run. After the lease has ended, the
        // conversation's open calls may belong to another request.
        if matches!(result, Err(_) | Ok(StopReason::Cancelled | StopReason::Failed))
            && !self.lease.ended.is_cancelled()
        {
            relay.cancel_open_calls().await;
        }
        let mut last_events = String::new();
        if result.is_ok() {
            self.encoder.chunks.iter().for_each(|chunk| chunk.write_event(&mut last_events));
        } else {
            last_events = encode_failure();
        }
        self.lease.release().await;
        let _ = self.events.send_timeout(last_events, SEND_TIMEOUT).await;
    }

    async fn stream_run(
        &mut self,
        run: StreamText<'static>,
        input_relay: ToolWrapper,
    ) -> Result<StopReason, ChatError> {
        let cancellation = self.lease.ended.child_token();
        let (on_checkpoint, mut checkpoints) = self.create_checkpoint_hook();
        let cancel = cancellation.clone().cancelled_owned().boxed();
        let mut parts = ManagedRun { cancel, on_checkpoint, input_relay }.apply(run);
        let message_id = Some(lock(&self.conversation).reply_mut().id.clone());
        self.encoder.chunks.push(Chunk::Start { message_id });
        let mut usage = lock(&self.conversation).reply_mut().usage;
        // The text of a response that is not in the history yet.
        let mut partial_text = String::new();
        loop {
            self.send_chunks(&cancellation).await;
            tokio::select! {
                biased;
                () = self.events.closed(), if !cancellation.is_cancelled() => cancellation.cancel(),
                Some(saved) = checkpoints.recv() => {
                    self.save_changes().await?;
                    let _ = saved.send(());
                }
                part = parts.next() => match part {
                    None | Some(Part::Finish { .. }) => break,
                    Some(Part::ApprovalRequest(_)) => {}
                    Some(part) => {
                        match &part {
                            Part::Text(text) => partial_text.push_str(text),
                            Part::StepEnd { usage, .. } => {
                                partial_text.clear();
                                lock(&self.conversation).reply_mut().usage += *usage;
                            }
                            _ => {}
                        }
                        self.encoder.write(part);
                    }
                },
            }
        }
        let mut answer = parts.answer().await.unwrap_or_else(|error| error.partial().clone());
        if answer.stop == StopReason::Cancelled && !partial_text.trim().is_empty() {
            answer.messages.push(ChatMessage::assistant(partial_text));
        }
        usage += answer.usage;
        let stop = answer.stop;
        lock(&self.conversation).reply_mut().usage = usage;
        self.apply_answer(answer);
        self.encoder.finish(stop, usage);
        self.save_changes().await?;
        Ok(stop)
    }

    /// Returns the hook, and the senders that each continue the run once its history is stored.
    fn create_checkpoint_hook(
        &self,
    ) -> (OnCheckpoint, mpsc::UnboundedReceiver<oneshot::Sender<()>>) {
        let (sender, checkpoints) = mpsc::unbounded_channel();
        let conversation = self.conversation.clone();
        let hook = move |history: &[ChatMessage], provisional_replies| {
            let mut conversation = lock(&conversation);
            conversation.set_history(history);
            conversation.extend_history(provisional_replies);
            let (saved, wait_for_save) = oneshot::channel();
            let _ = sender.send(saved);
            wait_for_save.map(drop).boxed()
        };
        (Box::new(hook), checkpoints)
    }

    fn apply_answer(&mut self, answer: Answer) {
        let mut conversation = lock(&self.conversation);
        conversation.set_history(&answer.messages);
        let (pause, reply) = (answer.paused.map(Pause::new), conversation.reply_mut());
        self.encoder.close_block();
        // A front end can resend automatically when the last step ends in tool results, which would
        // defeat the limit, condition, filter or cancellation that stopped the run.
        if matches!(
            answer.stop,
            StopReason::StepLimit
                | StopReason::TokenBudget
                | StopReason::Condition
                | StopReason::ContentFilter
                | StopReason::Cancelled
        ) {
            self.encoder.chunks.extend([Chunk::StartStep, Chunk::FinishStep]);
        }
        self.encoder.chunks.extend(pause.iter().flat_map(|pause| pause.encode_requests(reply)));
        self.encoder.chunks.iter().for_each(|chunk| reply.apply_chunk(chunk.clone()));
        if pause.is_none() {
            reply.close_parts();
        }
        conversation.pause = pause;
    }

    async fn send_chunks(&mut self, cancellation: &CancellationToken) {
        let mut events = String::new();
        for chunk in self.encoder.chunks.drain(..) {
            chunk.write_event(&mut events);
            lock(&self.conversation).reply_mut().apply_chunk(chunk);
        }
        if !events.is_empty()
            && !cancellation.is_cancelled()
            && self.events.send_timeout(events, SEND_TIMEOUT).await.is_err()
        {
            cancellation.cancel();
        }
    }

    async fn save_changes(&mut self) -> Result<(), ChatError> {
        let (retained_count, records) = lock(&self.conversation).take_write()?;
        self.lease.write_records(retained_count, records).await
    }
}

/// The events that end a stream whose run could not be completed and stored.
pub(crate) fn encode_failure() -> String {
    let mut events = String::new();
    Chunk::Error { error_text: MASKED_RUN_ERROR.into() }.write_event(&mut events);
    Chunk::Finish { finish_reason: "error" }.write_event(&mut events);
    events
}
