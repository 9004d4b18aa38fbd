//! `mcpctl run` and `mcpctl chat`

use std::io::{self, Write};
use std::sync::Mutex;

use anyhow::{Result, bail};
use clap::Args;
use console::style;
use mcp_core::__private::lock;
use mcp_models::Model;
use mcp_tools::model::{ChatMessage, ModelErrorKind, ModelSettings, Usage};
use mcp_tools::{
    Answer, Approval, Decision, Part, RunError, RunErrorKind, StopReason, ToolSet, ToolUse,
    matches_pattern, stream_text,
};

use crate::error::{self, UsageError};
use crate::output;
use crate::prompt::PromptLock;
use crate::servers::Connections;
use crate::target::Target;

#[derive(Args)]
pub struct Options {
    /// The model, such as gpt-5 or claude-sonnet-4-5. The API key is read from the provider's
    /// standard environment variable.
    #[arg(long, value_name = "NAME")]
    model: String,
    /// The base URL of an OpenAI-compatible API that serves the model.
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The environment variable that contains the API key. With --base-url, no key is sent unless
    /// this is set.
    #[arg(long, value_name = "NAME")]
    api_key_env: Option<String>,
    /// Expose only the tools whose names match; `*` and `?` are wildcards. Repeatable.
    #[arg(long, value_name = "PATTERN")]
    tool: Vec<String>,
    /// Approve every tool call without prompting.
    #[arg(short, long)]
    yes: bool,
    /// The system prompt.
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// The maximum number of model requests per prompt.
    #[arg(long, value_name = "N", default_value_t = 20)]
    max_steps: usize,
    /// The maximum number of output tokens per model response.
    #[arg(long, value_name = "N")]
    max_tokens: Option<u32>,
    /// The model's context window; old results are elided as a request approaches it [default: the
    /// model's own, if known].
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u64).range(1..))]
    context_window: Option<u64>,
    /// Stop a prompt once it has used this many input and output tokens.
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u64).range(1..))]
    token_budget: Option<u64>,
    /// The sampling temperature; 0 selects the most likely tokens.
    #[arg(long, value_name = "NUMBER")]
    temperature: Option<f64>,
    #[command(flatten)]
    pub target: Target,
}

struct Agent<'a> {
    options: &'a Options,
    model: Model,
    tools: ToolSet,
    /// The total of all prompts; `None` until one has had a response.
    usage: Mutex<Option<Usage>>,
}

/// Prints the usage however the command ends, including by a signal.
impl Drop for Agent<'_> {
    fn drop(&mut self) {
        match *lock(&self.usage) {
            None => {}
            Some(usage) if usage == Usage::default() => {
                output::print_status("Tokens: not reported by the provider");
            }
            Some(usage) => output::print_status(format_args!(
                "Tokens: {} input ({} cached, {} written to the cache), {} output",
                usage.input_tokens,
                usage.cached_input_tokens,
                usage.cache_write_tokens,
                usage.output_tokens
            )),
        }
    }
}

pub async fn run_prompt(prompt: &str, options: &Options, connections: &Connections) -> Result<()> {
    let result =
        Agent::start(options, connections).await?.stream_response(Vec::new(), prompt).await??;
    match result.stop {
        StopReason::Answered => Ok(()),
        StopReason::Approval => bail!(
            "a tool call requires approval, but stdin is closed; pass --yes to allow every call"
        ),
        StopReason::StepLimit => bail!(
            "the model did not finish within {} steps; increase --max-steps",
            result.steps.len()
        ),
        StopReason::TokenBudget => {
            bail!("the model did not finish within its token budget; increase --token-budget")
        }
        stop => bail!("the model did not finish: {stop}"),
    }
}

pub async fn run_chat(options: &Options, connections: &Connections) -> Result<()> {
    let agent = Agent::start(options, connections).await?;
    output::print_status(format_args!(
        "{} tools are available. Press Ctrl-D to exit.",
        agent.tools.snapshot().len()
    ));
    let mut messages = Vec::new();
    loop {
        let Some(prompt) = PromptLock::acquire().await.read_line(">").await else { return Ok(()) };
        if !prompt.trim().is_empty() {
            let previous_count = messages.len();
            messages = match agent.stream_response(messages, &prompt).await? {
                Ok(result) => result.messages,
                Err(error) => {
                    let mut messages = super::chat_history::recover_history(&error);
                    // A prompt that cannot fit the context window would fail every later one too.
                    if error.partial().steps.is_empty()
                        && matches!(error.kind(), RunErrorKind::Model(cause) if cause.kind() == ModelErrorKind::ContextOverflow)
                    {
                        messages.truncate(previous_count);
                    }
                    let _ = error::report_error(&error.into(), Some(&options.target));
                    messages
                }
            };
        }
    }
}

impl<'a> Agent<'a> {
    async fn start(options: &'a Options, connections: &Connections) -> Result<Self> {
        let mut model = match &options.base_url {
            Some(url) => Model::with_base_url(&options.model, url)?,
            None => Model::new(&options.model)?,
        };
        if let Some(name) = &options.api_key_env {
            model = model.api_key(super::read_secret_env("--api-key-env", name)?);
        }
        let tools = connections.open_all(&options.target).await?.load_tools().await?;
        let available_tools = tools.snapshot();
        if let Some(pattern) = options.tool.iter().find(|pattern| {
            !available_tools.iter().any(|tool| matches_pattern(pattern, tool.name()))
        }) {
            Err(UsageError(format!(
                "--tool {pattern} matches no tool; `mcpctl tools` lists them"
            )))?;
        }
        Ok(Self {
            options,
            model,
            usage: Mutex::default(),
            tools: if options.tool.is_empty() { tools } else { tools.only(options.tool.clone()) },
        })
    }

    /// Runs the tool loop for `prompt`, streaming the model's text to stdout and its tool calls to
    /// stderr.
    async fn stream_response(
        &self,
        messages: Vec<ChatMessage>,
        prompt: &str,
    ) -> io::Result<Result<Answer, RunError>> {
        let Options { yes, system, max_steps, max_tokens, temperature, .. } = self.options;
        let settings =
            ModelSettings::new().temperature(*temperature).max_output_tokens(*max_tokens);
        let run = stream_text(&self.model)
            .tools(self.tools.clone())
            .settings(settings)
            .max_steps(*max_steps)
            .summarizer(&self.model)
            .on_end(|answer, _| {
                if !answer.steps.is_empty() || answer.usage != Usage::default() {
                    *lock(&self.usage).get_or_insert_default() += answer.usage;
                }
            });
        let run = self
            .options
            .context_window
            .into_iter()
            .fold(run, |run, tokens| run.context_window(tokens));
        let run =
            self.options.token_budget.into_iter().fold(run, |run, tokens| run.token_budget(tokens));
        let run =
            system.iter().fold(run, |run, text| run.system(text)).messages(messages).prompt(prompt);
        let mut parts = run.approval(Approval::all()).approve(|call| request_approval(call, *yes));
        let mut is_mid_line = false;
        while let Some(part) = parts.next().await {
            match &part {
                Part::Text(text) if !text.is_empty() => {
                    write!(io::stdout(), "{part}")?;
                    io::stdout().flush()?;
                    is_mid_line = !text.ends_with('\n');
                }
                Part::ToolCall(_)
                | Part::ToolResult(_)
                | Part::ToolError(_)
                | Part::Finish { .. } => {
                    if std::mem::take(&mut is_mid_line) {
                        writeln!(io::stdout())?;
                    }
                    if !matches!(part, Part::Finish { .. }) {
                        output::print_status(style(part.to_string().trim()).for_stderr().dim());
                    }
                }
                _ => {}
            }
        }
        Ok(parts.answer().await)
    }
}

async fn request_approval(call: ToolUse, yes: bool) -> Decision {
    if yes {
        return Decision::Approve;
    }
    // Show the complete arguments, because the transcript truncates long ones.
    let is_approved = PromptLock::acquire()
        .await
        .confirm(&format!("Run {} {}?", call.name, call.arguments))
        .await;
    is_approved.map_or(Decision::Pause, Decision::from)
}
