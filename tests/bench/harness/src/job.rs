//! The configuration that `cargo xtask bench` passes to a process, as a single JSON argument.

use anyhow::{Context, Result};
use serde::Deserialize;
use tokio::process::Command;
use tokio::runtime::Builder;

use crate::Workload;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Job {
    pub role: Role,
    /// The server that a client or gateway connects to.
    pub target: Target,
    pub workload: Workload,
    pub in_flight: usize,
    /// Use protocol version 2025-11-25 instead of 2026-07-28.
    pub legacy: bool,
    /// Use a multi-threaded runtime.
    pub threaded: bool,
    /// The measurement duration in milliseconds.
    pub millis: u64,
    /// A server listens on loopback and prints its URL, instead of serving stdio.
    pub http: bool,
    /// The stub server responds with SSE streams.
    pub sse: bool,
    /// The stub server uses TLS, and writes its certificate to this path.
    pub certificate: Option<String>,
    /// The baseline client reports the CPU time of its server (its child, or else `server_pid`)
    /// instead of its own.
    pub measure_server: bool,
    pub server_pid: Option<i32>,
    /// The feature to measure. `size` is its number of tools or servers.
    pub feature: String,
    pub size: usize,
    /// The path of `mcpctl`, for the feature that runs it.
    pub mcpctl: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Client,
    /// Hold `size` idle connections, and report the memory per connection.
    Idle,
    /// Make a million calls, cancel a tenth of them, and report the memory growth.
    Soak,
    Server,
    Gateway,
    Feature,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Command(Vec<String>),
    Url(String),
}

impl Default for Target {
    fn default() -> Self {
        Self::Command(Vec::new())
    }
}

impl Job {
    /// Parses the job from the command line, and runs `main` on the runtime that `threaded`
    /// selects.
    pub fn run<F: Future<Output = Result<()>> + Send + 'static>(
        main: impl FnOnce(Job) -> F,
    ) -> Result<()> {
        let job: Self =
            serde_json::from_str(&std::env::args().nth(1).context("expected a job as JSON")?)?;
        let mut runtime =
            if job.threaded { Builder::new_multi_thread() } else { Builder::new_current_thread() };
        let runtime = runtime.enable_all().build()?;
        let result = runtime.block_on(runtime.spawn(main(job)))?;
        runtime.shutdown_background();
        result
    }

    /// Builds the command for a stdio target, with piped stdin and stdout.
    pub fn build_command(argv: &[String]) -> Command {
        let mut command = Command::new(&argv[0]);
        command
            .args(&argv[1..])
            .stdin(std::process::Stdio::piped())
            .stdout(std::process::Stdio::piped());
        command.kill_on_drop(true);
        command
    }
}
