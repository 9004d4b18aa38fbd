//! Builds the workspace's binaries.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

/// Selects every binary and example. Features unify as for `cargo test --workspace`, so its build
/// is reused.
pub const ALL_PROGRAMS_ARGS: &str = "--workspace --exclude xtask --bins --examples";

/// Builds the workspace's binaries and examples, and returns the path of `name`.
#[doc(alias = "build_program")]
pub fn program(name: &str) -> Result<PathBuf> {
    build_executable(ALL_PROGRAMS_ARGS, name)
}

/// Runs `cargo build` at most once per value of `arguments`, and returns the path of the executable
/// `name`.
pub fn build_executable(arguments: &str, name: &str) -> Result<PathBuf> {
    static BUILT: Mutex<BTreeMap<String, Result<Vec<Value>, String>>> = Mutex::new(BTreeMap::new());
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    let result = built
        .entry(arguments.to_owned())
        .or_insert_with(|| build_artifacts(arguments).map_err(|error| format!("{error:#}")));
    let artifacts = result.as_ref().map_err(|error| anyhow!(error.clone()))?;
    let mut matching = artifacts.iter().filter(|artifact| artifact["target"]["name"] == name);
    let executable = matching.find_map(|artifact| artifact["executable"].as_str());
    executable
        .map(PathBuf::from)
        .with_context(|| format!("`cargo build {arguments}` produced no executable `{name}`"))
}

/// Runs `cargo build`, and returns its JSON messages.
pub fn build_artifacts(arguments: &str) -> Result<Vec<Value>> {
    let output = new_command()
        .args(["build", "--quiet", "--message-format=json-render-diagnostics"])
        .args(arguments.split_whitespace())
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "`cargo build {arguments}` failed");
    Ok(serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter()
        .collect::<Result<_, _>>()?)
}

/// Creates a `cargo` command that runs in the workspace root.
pub fn new_command() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    configure_environment(&mut cargo);
    cargo
}

/// Configures `command`, which is or spawns cargo, to run as if from a shell in the workspace root.
pub fn configure_environment(command: &mut Command) {
    command.current_dir(get_workspace_root());
    // `cargo run` set these for xtask. Build scripts that depend on them, such as ring's, would
    // rerun.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
}

/// The workspace's root directory.
pub fn get_workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask is a subdirectory of the workspace")
}
