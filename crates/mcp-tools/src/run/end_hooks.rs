//! The async hooks at the end of a step and of a run. They run in tasks, so that dropping the run
//! neither skips nor cancels them.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::{Answer, Run, RunErrorKind, StepResult};

type HookFuture = BoxFuture<'static, ()>;
type OnStepEnd<'a> = Box<dyn FnMut(StepResult) -> HookFuture + Send + 'a>;
type OnEnd<'a> = Box<dyn FnOnce(Answer, Option<RunErrorKind>) -> HookFuture + Send + 'a>;

#[derive(Default)]
pub(super) struct EndHooks<'a> {
    on_step_end: Vec<OnStepEnd<'a>>,
    on_end: Vec<OnEnd<'a>>,
    /// The task of the latest hook, which first waits for those before it.
    last_task: Option<JoinHandle<()>>,
}

/// Async hooks. They run sequentially, the run waits for them, and they complete even if the run is
/// dropped.
///
/// ```
/// use mcp_tools::{generate_text, model::ScriptedModel};
///
/// let run = generate_text(ScriptedModel::new())
///     .on_step_end(async |step| println!("{} input tokens", step.usage.input_tokens))
///     .on_end_async(async |answer, _error| println!("{}", answer.stop));
/// ```
impl<'a, Mode> Run<'a, Mode> {
    /// Adds a hook that runs after each step, including one that was interrupted.
    ///
    /// A step that pauses is reported immediately, and again when it is resumed, with its final
    /// results and zero usage. The hook therefore receives each token once.
    #[doc(alias = "on_step_finish")]
    pub fn on_step_end<F>(self, mut hook: impl FnMut(StepResult) -> F + Send + 'a) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.configure(|engine| {
            engine.end_hooks.on_step_end.push(Box::new(move |step| hook(step).boxed()))
        })
    }

    /// [`on_end`](Self::on_end) for an async hook.
    #[doc(alias = "on_finish")]
    pub fn on_end_async<F>(
        self,
        hook: impl FnOnce(Answer, Option<RunErrorKind>) -> F + Send + 'a,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.configure(|engine| {
            engine.end_hooks.on_end.push(Box::new(|answer, error| hook(answer, error).boxed()))
        })
    }
}

impl EndHooks<'_> {
    pub fn is_empty(&self) -> bool {
        self.on_step_end.is_empty() && self.on_end.is_empty()
    }

    pub fn report_step(&mut self, step: &StepResult, is_resumed: bool) {
        for hook in &mut self.on_step_end {
            let usage = if is_resumed { Default::default() } else { step.usage };
            spawn_hook(&mut self.last_task, hook(StepResult { usage, ..step.clone() }));
        }
    }

    pub fn report_end(&mut self, answer: &Answer, error: Option<&RunErrorKind>) {
        self.on_step_end.clear();
        for hook in self.on_end.drain(..) {
            spawn_hook(&mut self.last_task, hook(answer.clone(), error.cloned()));
        }
    }

    /// Waits for the hooks that have been reported. It is cancel safe.
    pub async fn wait_for_hooks(&mut self) {
        if let Some(task) = &mut self.last_task {
            join_hook(task).await;
            self.last_task = None;
        }
    }
}

fn spawn_hook(last_task: &mut Option<JoinHandle<()>>, hook: HookFuture) {
    let Ok(runtime) = Handle::try_current() else {
        return tracing::error!("an async hook was skipped: its run ended outside a Tokio runtime");
    };
    let previous_task = last_task.take();
    *last_task = Some(runtime.spawn(async move {
        if let Some(mut task) = previous_task {
            join_hook(&mut task).await;
        }
        hook.await;
    }));
}

async fn join_hook(task: &mut JoinHandle<()>) {
    if let Err(error) = task.await {
        tracing::error!(%error, "an async hook of a run did not complete");
    }
}
