//! The subcommands and their dispatch, which closes the servers on every exit path.

mod approve;
mod bench;
mod call;
mod chat_history;
mod doctor;
mod inspect;
mod login;
mod run;
mod serve;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, CommandFactory, Subcommand};

use crate::arguments::Arguments;
use crate::error;
use crate::servers::Connections;
use crate::target::Target;

#[derive(Subcommand)]
pub enum Command {
    /// List tools.
    Tools(OutputArgs),
    /// Call a tool.
    Call(NamedItemArgs),
    /// Run a prompt with a model that can call the tools.
    Run {
        /// The prompt for the model.
        prompt: String,
        #[command(flatten)]
        options: run::Options,
    },
    /// Chat with a model that can call the tools.
    Chat(run::Options),
    /// List resources.
    Resources {
        /// List resource templates instead.
        #[arg(long)]
        templates: bool,
        #[command(flatten)]
        output_args: OutputArgs,
    },
    /// Read a resource. If stdout is a file or a pipe, the bytes are written unchanged.
    Read {
        uri: String,
        #[command(flatten)]
        output_args: OutputArgs,
    },
    /// List prompts.
    Prompts(OutputArgs),
    /// Get a prompt.
    Prompt(NamedItemArgs),
    /// Show a server's name, protocol version, capabilities and instructions.
    Info(OutputArgs),
    /// Start every server and show its status.
    Status(OutputArgs),
    /// Diagnose connection failures, and tool definitions that a model provider would reject.
    Doctor(Target),
    /// Run a gateway that aggregates the servers, on stdio or HTTP.
    Serve(serve::Options),
    /// Load-test a tool.
    Bench(bench::Options),
    /// Log in to a remote server with OAuth, and store the login for other commands.
    Login(login::Options),
    /// Revoke and remove a stored login.
    Logout(login::RemoteArgs),
    /// Approve discovered servers, and pinned tools that changed.
    Approve(approve::Options),
    /// Print a completion script for a shell.
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct OutputArgs {
    /// Print the result as protocol JSON.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
pub struct NamedItemArgs {
    /// The name of the tool or prompt; `server__name` with --config.
    name: String,
    #[command(flatten)]
    arguments: Arguments,
    #[command(flatten)]
    output_args: OutputArgs,
}

impl Command {
    pub async fn run(self) -> ExitCode {
        let connections = Connections::default();
        let code = tokio::select! {
            biased;
            // `serve` handles signals itself, for graceful shutdown.
            code = wait_for_signal(), if !matches!(self, Self::Serve(_)) => code,
            result = self.dispatch(&connections) => {
                result.map_or_else(|error| error::report_error(&error, self.target()), |()| ExitCode::SUCCESS)
            }
        };
        // A second signal skips the servers' graceful shutdown.
        tokio::select! {
            () = connections.close() => code,
            code = wait_for_signal() => code,
        }
    }

    async fn dispatch(&self, connections: &Connections) -> Result<()> {
        match self {
            Self::Tools(output_args) => inspect::list_tools(output_args, connections).await,
            Self::Call(tool) => call::call_tool(tool, connections).await,
            Self::Run { prompt, options } => run::run_prompt(prompt, options, connections).await,
            Self::Chat(options) => run::run_chat(options, connections).await,
            Self::Resources { templates: false, output_args } => {
                inspect::list_resources(output_args, connections).await
            }
            Self::Resources { templates: true, output_args } => {
                inspect::list_templates(output_args, connections).await
            }
            Self::Read { uri, output_args } => {
                inspect::read_resource(uri, output_args, connections).await
            }
            Self::Prompts(output_args) => inspect::list_prompts(output_args, connections).await,
            Self::Prompt(prompt) => inspect::get_prompt(prompt, connections).await,
            Self::Info(output_args) => inspect::print_info(output_args, connections).await,
            Self::Status(output_args) => doctor::print_status(output_args, connections).await,
            Self::Doctor(target) => doctor::run_doctor(target, connections).await,
            Self::Serve(options) => serve::run_serve(options, connections).await,
            Self::Bench(options) => bench::run_bench(options, connections).await,
            Self::Login(options) => login::run_login(options).await,
            Self::Logout(remote) => login::run_logout(remote).await,
            Self::Approve(options) => approve::run_approve(options, connections).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(*shell, &mut crate::Cli::command(), "mcpctl", &mut script);
                crate::output::print_line(String::from_utf8(script)?)
            }
        }
    }

    fn target(&self) -> Option<&Target> {
        match self {
            Self::Tools(output_args)
            | Self::Prompts(output_args)
            | Self::Info(output_args)
            | Self::Status(output_args) => Some(&output_args.target),
            Self::Resources { output_args, .. } | Self::Read { output_args, .. } => {
                Some(&output_args.target)
            }
            Self::Call(item)
            | Self::Prompt(item)
            | Self::Bench(bench::Options { tool: item, .. }) => Some(&item.output_args.target),
            Self::Run { options, .. } | Self::Chat(options) => Some(&options.target),
            Self::Serve(options) => Some(&options.target),
            Self::Doctor(_)
            | Self::Login(_)
            | Self::Logout(_)
            | Self::Approve(_)
            | Self::Completions { .. } => None,
        }
    }

    /// Whether the command's output lists each failed server, so that a warning would be redundant.
    pub fn reports_failed_servers(&self) -> bool {
        matches!(
            self,
            Self::Call(_)
                | Self::Prompt(_)
                | Self::Bench(_)
                | Self::Status(_)
                | Self::Doctor(_)
                | Self::Approve(_)
        )
    }

    pub fn needs_multi_thread_runtime(&self) -> bool {
        matches!(self, Self::Serve(options) if options.http.is_some())
    }
}

/// Waits for a termination signal, and returns the conventional exit code for it. Child processes
/// are in their own process groups, so Ctrl-C in a terminal does not reach them directly.
async fn wait_for_signal() -> ExitCode {
    #[cfg(unix)]
    {
        use futures_util::future::select_all;
        use tokio::signal::unix::{SignalKind, signal};

        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        let signal_futures = kinds.map(|kind| {
            Box::pin(async move {
                match signal(kind) {
                    Ok(mut signal) => signal.recv().await,
                    Err(_) => std::future::pending().await,
                };
                ExitCode::from(128 + kind.as_raw_value() as u8)
            })
        });
        select_all(signal_futures).await.0
    }
    #[cfg(not(unix))]
    match tokio::signal::ctrl_c().await {
        Ok(()) => ExitCode::from(130),
        Err(_) => std::future::pending().await,
    }
}

/// Reads a secret from the environment variable `variable`, which `option` names. Secrets are never
/// passed as arguments, because `ps` shows those.
fn read_secret_env(option: &str, variable: &str) -> Result<String, error::UsageError> {
    let secret = std::env::var(variable).ok().filter(|secret| !secret.trim().is_empty());
    secret.ok_or_else(|| {
        error::UsageError(format!("{option}: the named environment variable is unset or empty"))
    })
}
