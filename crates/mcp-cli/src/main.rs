//! `mcpctl`: a command-line client for Model Context Protocol servers.
//!
//! Data goes to stdout and everything else to stderr. The exit code is 0 on success, 1 on failure
//! and 2 on a usage error.

mod arguments;
mod audit_log;
mod commands;
mod error;
mod logging;
mod output;
mod prompt;
mod servers;
mod target;
mod telemetry;
mod verifier;

use std::process::ExitCode;

use clap::Parser;
use tokio::runtime::Builder;

use crate::commands::Command;

/// List, call, serve and load-test Model Context Protocol servers.
#[derive(Parser)]
#[command(name = "mcpctl", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Show servers' stderr; with -vv, also trace the protocol.
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
}

const EXAMPLES: &str = "Examples:
  mcpctl tools -- npx -y @modelcontextprotocol/server-everything
  mcpctl call get-sum a=2 b=40 --url http://127.0.0.1:3001/mcp
  mcpctl run 'Summarise README.md' --model gpt-5 --config .mcp.json";

fn main() -> ExitCode {
    let Cli { command, verbose } = Cli::parse();
    logging::init_subscriber(verbose, command.reports_failed_servers());
    let mut runtime = if command.needs_multi_thread_runtime() {
        Builder::new_multi_thread()
    } else {
        Builder::new_current_thread()
    };
    let code = match runtime.enable_all().build() {
        // Do not call `process::exit`: dropping the runtime kills any remaining child processes.
        Ok(runtime) => runtime.block_on(command.run()),
        Err(error) => error::report_error(&error.into(), None),
    };
    telemetry::flush_exporters();
    logging::flush_queue();
    code
}
