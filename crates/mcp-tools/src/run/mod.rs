//! The tool loop: call the model, run the tools that it requests, and repeat.

mod approval;
mod budget;
mod calls;
mod context;
mod deltas;
mod end_hooks;
mod engine;
mod error;
mod execution;
mod hooks;
mod identity;
#[cfg(feature = "client")]
pub(crate) mod managed;
mod output;
mod part;
mod paused;
mod request;
mod result;
#[cfg(feature = "client")]
mod rounds;
mod span;
mod step_tools;
mod stream;
mod timeouts;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use approval::{Approval, Decision};
use engine::Engine;
pub use error::{RunError, RunErrorKind};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
pub use hooks::{InvalidToolCall, NextStep};
pub use part::Part;
pub use paused::{PausedRun, PausedRunError};
pub use result::{Answer, CallStatus, StepResult, StopReason, ToolOutcome, ToolUse};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
pub use stream::{DataSender, Streamed};

use crate::ToolSet;
use crate::model::{ChatMessage, LanguageModel, ModelSettings, ToolCall, ToolChoice};
use crate::set::Patterns;

/// Runs the model and its tools until it returns a final response. Await it for the [`Answer`].
///
/// Dropping the future cancels the calls in flight, on their servers too.
///
/// ```
/// use mcp_tools::{Tool, generate_text, model::ScriptedModel};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), mcp_tools::RunError> {
/// let model = ScriptedModel::new().call("time", "{}").text("It is noon.");
/// let time = Tool::new("time", "The time of day.", || async { Ok("12:00") });
///
/// let answer = generate_text(&model).tools(time).prompt("What time is it?").await?;
/// assert_eq!(answer.text, "It is noon.");
/// # Ok(()) }
/// ```
pub fn generate_text<'a>(model: impl LanguageModel + 'a) -> GenerateText<'a> {
    Run { engine: Some(Box::new(Engine::new(Arc::new(model)))), mode: Buffered(()) }
}

/// Runs the same loop as [`generate_text`], as a stream of [`Part`]s.
///
/// Nothing runs until the stream is polled, and dropping it cancels the calls in flight. Pass the
/// model by value for a stream that outlives the function, as an HTTP response does.
///
/// ```
/// use mcp_tools::{model::ScriptedModel, stream_text};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let model = ScriptedModel::new().text("Hello.");
/// let mut parts = stream_text(&model).prompt("Say hello.");
/// while let Some(part) = parts.next().await {
///     print!("{part}");
/// }
/// # }
/// ```
pub fn stream_text<'a>(model: impl LanguageModel + 'a) -> StreamText<'a> {
    Run { engine: Some(Box::new(Engine::new(Arc::new(model)))), mode: Streamed::default() }
}

/// Generates a unique id. It is not a secret.
#[doc(hidden)]
pub fn generate_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// The return type of [`generate_text`].
pub type GenerateText<'a> = Run<'a, Buffered>;

/// The return type of [`stream_text`].
pub type StreamText<'a> = Run<'a, Streamed<'a>>;

/// The settings that [`generate_text`] and [`stream_text`] share. They have no effect once a stream
/// has been polled.
#[must_use = "a run does nothing until it is awaited or read"]
pub struct Run<'a, Mode> {
    /// Taken when the run starts.
    engine: Option<Box<Engine<'a>>>,
    mode: Mode,
}

/// The mode of a [`Run`] that is awaited for its complete result.
#[derive(Debug)]
pub struct Buffered(());

/// The model's input.
impl<'a, Mode> Run<'a, Mode> {
    /// Adds a message from the user.
    pub fn prompt(self, text: impl Into<String>) -> Self {
        self.messages([ChatMessage::user(text.into())])
    }

    /// Adds messages. Pass [`Answer::messages`] to continue a conversation.
    pub fn messages(self, messages: impl IntoIterator<Item = ChatMessage>) -> Self {
        self.configure(|engine| engine.request.messages.extend(messages))
    }

    /// Sets the system prompt.
    pub fn system(self, text: impl Into<String>) -> Self {
        self.configure(|engine| engine.options.system = Some(text.into()))
    }

    /// Adds each server's instructions to the system prompt. They are omitted by default, since
    /// text in the system prompt has the application's authority, which enables prompt injection.
    pub fn server_instructions(self) -> Self {
        self.configure(|engine| engine.options.server_instructions = true)
    }

    /// Sets the sampling settings, such as the temperature and the output token limit.
    pub fn settings(self, settings: ModelSettings) -> Self {
        self.configure(|engine| engine.options.settings = settings)
    }

    /// Requests structured output of type `T`, which [`Answer::parse`] decodes. If the response
    /// does not match the schema, the error is sent to the model, for at most two retries.
    pub fn output<T: DeserializeOwned + JsonSchema>(self) -> Self {
        self.configure(|engine| engine.options.output = Some(output::Output::for_type::<T>()))
    }

    fn configure(mut self, update: impl FnOnce(&mut Engine<'a>)) -> Self {
        if let Some(engine) = &mut self.engine {
            update(engine);
        }
        self
    }
}

/// Tools and their calls.
impl<'a, Mode> Run<'a, Mode> {
    /// Adds a tool or a set. A live set is re-evaluated before each step.
    pub fn tools(self, tools: impl Into<ToolSet>) -> Self {
        self.configure(|engine| {
            engine.options.tools = std::mem::take(&mut engine.options.tools).with(tools)
        })
    }

    /// Exposes only the tools whose names match `patterns`. [`before_step`](Self::before_step) can
    /// override this for a step.
    pub fn active_tools(self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.configure(|engine| engine.options.active = Some(Arc::new(Patterns::new(patterns))))
    }

    /// Forbids tool calls, or forces one. A forced call applies only to the first step, so that the
    /// model can then respond.
    pub fn tool_choice(self, choice: ToolChoice) -> Self {
        self.configure(|engine| engine.options.tool_choice = choice)
    }

    /// Sets how many calls of a step run concurrently; 16 by default. With 1 they run in the
    /// model's order.
    pub fn parallel_calls(self, limit: usize) -> Self {
        self.configure(|engine| engine.options.parallel_calls = limit.max(1))
    }

    /// Sets a callback that gets one attempt to repair a call with an unknown tool name or
    /// unparsable arguments. If it returns `None`, the error is sent to the model, as it is by
    /// default.
    pub fn repair<F>(self, mut repair: impl FnMut(InvalidToolCall) -> F + Send + 'a) -> Self
    where
        F: Future<Output = Option<ToolCall>> + Send + 'a,
    {
        self.configure(|engine| {
            engine.options.repair = Some(Box::new(move |call| repair(call).boxed()))
        })
    }

    /// Sets which calls need approval. The default is [`Approval::destructive`], or [`Approval::writes`] when there is
    /// an [`approve`](Self::approve) callback.
    pub fn approval(self, policy: Approval) -> Self {
        self.configure(|engine| engine.options.approval = Some(policy))
    }

    /// Sets a callback that decides each call that needs approval, sequentially; it returns a
    /// `bool` or a [`Decision`]. With no callback, the run ends with a [`PausedRun`].
    pub fn approve<F>(self, mut decide: impl FnMut(ToolUse) -> F + Send + 'a) -> Self
    where
        F: Future<Output: Into<Decision> + 'a> + Send + 'a,
    {
        self.configure(|engine| {
            engine.options.approve =
                Some(Box::new(move |call| decide(call).map(Into::into).boxed()))
        })
    }

    /// Resumes a paused run with its recorded decisions. Calls that had finished do not run again.
    ///
    /// `paused` contains only the conversation, so set the tools, system prompt and settings again.
    /// Added messages follow the results of the paused step. [`Answer::usage`] counts only the
    /// requests after the pause.
    pub fn resume(self, paused: PausedRun) -> Self {
        self.configure(|engine| engine.options.resume = Some(paused))
    }
}

/// Steps, and the end of the run.
impl<'a, Mode> Run<'a, Mode> {
    /// Stops after this many requests to the model; 20 by default, and at least 1.
    pub fn max_steps(self, steps: usize) -> Self {
        self.configure(|engine| engine.options.max_steps = steps)
    }

    /// Stops after a step in which the tool `name` succeeded.
    pub fn stop_after_tool(self, name: impl Into<String>) -> Self {
        let name = name.into();
        let succeeded = move |tool: &ToolOutcome| {
            tool.call.name == name && tool.status == CallStatus::Succeeded
        };
        self.stop_when(move |steps| {
            steps.last().is_some_and(|step| step.tools.iter().any(&succeeded))
        })
    }

    /// Stops once `condition` returns true for the steps so far. It is evaluated after each step
    /// that called tools.
    pub fn stop_when(self, condition: impl FnMut(&[StepResult]) -> bool + Send + 'a) -> Self {
        self.configure(|engine| engine.options.stop_when.push(Box::new(condition)))
    }

    /// Adds a hook that runs before each model request, and can modify it.
    pub fn before_step(self, mut hook: impl FnMut(&mut NextStep<'_>) + Send + 'a) -> Self {
        self.before_step_async(move |step| {
            hook(step);
            Box::pin(std::future::ready(()))
        })
    }

    /// [`before_step`](Self::before_step) for an async hook: write
    /// `|step| Box::pin(async move { .. })`.
    pub fn before_step_async(
        self,
        hook: impl for<'s> FnMut(&'s mut NextStep<'_>) -> BoxFuture<'s, ()> + Send + 'a,
    ) -> Self {
        self.configure(|engine| engine.options.before_step.push(Box::new(hook)))
    }

    /// Sets the number of retries after a transient provider error; 2 by default. A response is
    /// not retried once its text or a tool call has begun to stream.
    pub fn model_retries(self, retries: u32) -> Self {
        self.configure(|engine| engine.options.model_retries = retries)
    }

    /// Sets the timeout of each step: the model's response and its tool calls. The wait for
    /// approval does not count.
    pub fn step_timeout(self, timeout: Duration) -> Self {
        self.configure(|engine| engine.timeouts.step_timeout = Some(timeout))
    }

    /// Sets the timeout of the whole run. The wait for approval does not count.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.configure(|engine| engine.timeouts.run_timeout = Some(timeout))
    }

    /// Stops when `signal` completes. It cancels calls as a drop does, and still returns the
    /// partial [`Answer`].
    pub fn cancel_on(self, signal: impl Future<Output: 'a> + Send + 'a) -> Self {
        self.configure(|engine| engine.options.cancel = Some(signal.map(drop).boxed()))
    }

    /// Adds a hook that runs exactly once, whether the run succeeds, fails or is dropped.
    pub fn on_end(self, hook: impl FnOnce(&Answer, Option<&RunErrorKind>) + Send + 'a) -> Self {
        self.configure(|engine| engine.options.on_end.push(Box::new(hook)))
    }
}

impl GenerateText<'_> {
    /// Runs until the model returns structured output of type `T`. It combines
    /// [`output`](Self::output) and [`Answer::parse`].
    pub async fn typed<T: DeserializeOwned + JsonSchema>(self) -> Result<T, RunError> {
        self.output::<T>().await?.parse()
    }
}

impl<'a> IntoFuture for GenerateText<'a> {
    type Output = Result<Answer, RunError>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.engine.expect("only a polled stream takes `engine`").run().boxed()
    }
}

impl<Mode> fmt::Debug for Run<'_, Mode> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("started", &self.engine.is_none()).finish_non_exhaustive()
    }
}
