//! The loop as a stream. It runs in the consumer's task, which provides backpressure.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Poll};

use futures_core::Stream;
use futures_util::future::{BoxFuture, MaybeDone};
use futures_util::stream::BoxStream;
use futures_util::task::AtomicWaker;
use futures_util::{FutureExt, StreamExt};

use super::{Answer, Part, RunError, StreamText};
use crate::DataPart;
use crate::model::ChatRole;

/// Above this queue length a new progress or transient part replaces the previous one, since only
/// the latest matters.
const MAX_QUEUED_PROGRESS: usize = 1024;

/// The mode of a [`Run`](super::Run) that is consumed as a stream.
pub struct Streamed<'a> {
    queue: Arc<PartQueue>,
    run: MaybeDone<BoxFuture<'a, Result<Answer, RunError>>>,
}

impl<'a> StreamText<'a> {
    /// The next part, or `None` after [`Part::Finish`]. It is cancel safe.
    pub async fn next(&mut self) -> Option<Part> {
        StreamExt::next(self).await
    }

    /// Runs to completion, discards the remaining parts, and returns the result that
    /// [`generate_text`](super::generate_text) would.
    pub async fn answer(mut self) -> Result<Answer, RunError> {
        while self.next().await.is_some() {}
        Pin::new(&mut self.mode.run).take_output().expect("the stream ends only after the run")
    }

    /// Returns a handle that adds the application's own parts to this stream, from any task or hook.
    ///
    /// ```
    /// use mcp_tools::{DataPart, model::ScriptedModel, stream_text};
    ///
    /// let run = stream_text(ScriptedModel::new()).prompt("Hello.");
    /// run.data_sender().send(DataPart::new("title", "Greetings"));
    /// ```
    pub fn data_sender(&self) -> DataSender {
        DataSender(Arc::downgrade(&self.mode.queue))
    }

    /// Whether the run responds to a user message, instead of continuing a response.
    pub(crate) fn starts_new_turn(&self) -> bool {
        self.engine.as_ref().is_some_and(|engine| {
            let last_role = engine.request.messages.last().map(|message| message.role);
            engine.options.resume.is_none() && last_role == Some(ChatRole::User)
        })
    }

    pub(crate) fn mask_connection_errors(self) -> Self {
        self.configure(|engine| engine.options.calls.masks_connection_errors = true)
    }

    /// Only the model's text, with a blank line between steps, and then the error if the run fails.
    pub fn text(self) -> BoxStream<'a, Result<String, RunError>> {
        futures_util::stream::unfold(Some((self, false)), |state| async move {
            let (mut parts, has_text) = state?;
            let mut separator = "";
            while let Some(part) = parts.next().await {
                match part {
                    Part::StepStart { .. } if has_text => separator = "\n\n",
                    Part::Text(mut text) => {
                        text.insert_str(0, separator);
                        return Some((Ok(text), Some((parts, true))));
                    }
                    _ => {}
                }
            }
            parts.answer().await.err().map(|error| (Err(error), None))
        })
        .boxed()
    }
}

impl Stream for StreamText<'_> {
    type Item = Part;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Part>> {
        let Self { engine, mode: Streamed { queue, run } } = self.get_mut();
        if let Some(mut engine) = engine.take() {
            engine.part_sender = PartSender(Some(queue.clone()));
            *run = MaybeDone::Future(engine.run().boxed());
        }
        if let Some(part) = queue.pop() {
            return Poll::Ready(Some(part));
        }
        queue.consumer_waker.register(cx.waker());
        let run_poll = run.poll_unpin(cx);
        match queue.pop() {
            Some(part) => Poll::Ready(Some(part)),
            None => run_poll.map(|()| None),
        }
    }
}

impl Default for Streamed<'_> {
    fn default() -> Self {
        Self { queue: Arc::default(), run: MaybeDone::Gone }
    }
}

impl fmt::Debug for Streamed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Streamed").finish_non_exhaustive()
    }
}

#[derive(Default)]
struct PartQueue {
    parts: Mutex<VecDeque<Part>>,
    consumer_waker: AtomicWaker,
    /// Set with `Part::Finish`, which no part may follow.
    is_closed: AtomicBool,
}

impl PartQueue {
    fn parts(&self) -> MutexGuard<'_, VecDeque<Part>> {
        mcp_core::__private::lock(&self.parts)
    }

    fn pop(&self) -> Option<Part> {
        self.parts().pop_front()
    }
}

/// The engine's sender of stream parts. If the run is not streamed, no part is built.
#[derive(Default)]
pub(super) struct PartSender(Option<Arc<PartQueue>>);

impl PartSender {
    pub fn is_streaming(&self) -> bool {
        self.0.is_some()
    }

    pub fn push(&self, part: impl FnOnce() -> Part) {
        if let Some(queue) = &self.0 {
            let (part, mut parts) = (part(), queue.parts());
            queue.is_closed.fetch_or(matches!(part, Part::Finish { .. }), Ordering::Relaxed);
            parts.push_back(part);
        }
    }

    /// Waits until the consumer has received every queued part. No waker is needed: `poll_next` has
    /// a part to return, and polls the engine again when the queue is empty.
    pub async fn flush(&self) {
        let is_empty = || self.0.as_ref().is_none_or(|queue| queue.parts().is_empty());
        poll_fn(|_| if is_empty() { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    pub fn downgrade(&self) -> Option<DataSender> {
        self.0.as_ref().map(|queue| DataSender(Arc::downgrade(queue)))
    }
}

/// Adds [`DataPart`]s to a stream; see [`Run::data_sender`](super::Run::data_sender).
#[derive(Clone)]
pub struct DataSender(Weak<PartQueue>);

impl DataSender {
    /// Sends `part`, unless the stream has ended.
    pub fn send(&self, part: DataPart) {
        self.push(Part::Data(part));
    }

    pub(super) fn push(&self, part: Part) {
        let Some(queue) = self.0.upgrade() else { return };
        let mut parts = queue.parts();
        if queue.is_closed.load(Ordering::Relaxed) {
            return;
        }
        if parts.len() >= MAX_QUEUED_PROGRESS {
            parts.pop_back_if(|last| match (&*last, &part) {
                (Part::ToolProgress { .. }, _) => true,
                (Part::Data(last), Part::Data(next)) => {
                    last.is_transient
                        || last.id.is_some() && (&last.name, &last.id) == (&next.name, &next.id)
                }
                _ => false,
            });
        }
        parts.push_back(part);
        drop(parts);
        queue.consumer_waker.wake();
    }
}

impl fmt::Debug for DataSender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataSender").finish_non_exhaustive()
    }
}
