//! The official suite, run once for each protocol version that a scenario applies to.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{CheckStatus, Table};
use crate::process::{Process, capture_output, find_free_port};
use crate::{cargo, fixtures};

/// Scenarios wait about half of the time. More workers would skew the scenarios that measure
/// timing.
const WORKER_COUNT: usize = 2;

/// Runs every client scenario against `conformance-client`.
pub fn run_client_scenarios(table: &Table) -> Result<()> {
    run_in_parallel(Scenario::list("client")?, |scenario| {
        table.check(&format!("client/{}", scenario.label()), || {
            let driver = cargo::program("conformance-client")?;
            // The suite passes the command to a shell, so the path is quoted.
            scenario.run(["--command", &format!("\"{}\"", driver.display())])
        });
    });
    Ok(())
}

/// Runs every server scenario, each against a fresh `conformance-server`.
pub fn run_server_scenarios(table: &Table) -> Result<()> {
    run_in_parallel(Scenario::list("server")?, |scenario| {
        table.check(&format!("server/{}", scenario.label()), || {
            let (_server, url) = start_server()?;
            scenario.run(["--url", &url])
        });
    });
    Ok(())
}

/// Starts a `conformance-server`, and returns it with its URL.
pub fn start_server() -> Result<(Process, String)> {
    let mut fixture = Command::new(cargo::program("conformance-server")?);
    let port = find_free_port()?;
    let server = Process::start_server(fixture.args(["--port", &port.to_string()]), port)?;
    Ok((server, format!("http://127.0.0.1:{port}/mcp")))
}

/// One scenario of the suite at one protocol version.
pub struct Scenario {
    role: &'static str,
    name: String,
    /// `None` for an extension scenario, which chooses its own version.
    version: Option<String>,
}

impl Scenario {
    /// Lists the scenarios for `role` (`client` or `server`) by parsing lines like `- ping
    /// [2025-06-18,2025-11-25]`.
    pub fn list(role: &'static str) -> Result<Vec<Self>> {
        let listing = capture_output(build_suite_command()?.args(["list", &format!("--{role}")]))?;
        let scenarios: Vec<_> = listing
            .lines()
            .filter_map(|line| line.trim().strip_prefix("- ")?.strip_suffix(']')?.split_once(" ["))
            .flat_map(|(name, versions)| {
                versions.split(',').map(move |version| Self {
                    role,
                    name: name.to_owned(),
                    version: (version != "extension").then(|| version.to_owned()),
                })
            })
            .collect();
        ensure!(!scenarios.is_empty(), "the suite lists no {role} scenario:\n{listing}");
        Ok(scenarios)
    }

    /// `name@version`.
    pub fn label(&self) -> String {
        format!("{}@{}", self.name, self.version.as_deref().unwrap_or("extension"))
    }

    /// Runs the scenario against `--url URL` or `--command COMMAND`. A warning is a failure.
    pub fn run(&self, target: [&str; 2]) -> Result<CheckStatus> {
        let results = tempfile::tempdir()?;
        let mut suite = build_suite_command()?;
        suite.args([self.role, "--scenario", &self.name]).args(target);
        suite.args(self.version.iter().flat_map(|version| ["--spec-version", version]));
        let mut process = Process::start(suite.arg("--output-dir").arg(results.path()))?;
        let status = process.wait()?;
        let log = || format!("{}{}", process.stdout(), process.stderr());

        let file = find_checks_file(results.path())
            .with_context(|| format!("the suite wrote no checks.json\n{}", log()))?;
        let checks: Vec<Value> = serde_json::from_slice(&fs::read(file)?)?;
        let count = |status| checks.iter().filter(|check| check["status"] == status).count();
        let is_failure =
            |check: &&Value| check["status"] == "FAILURE" || check["status"] == "WARNING";
        if let Some(check) = checks.iter().find(is_failure) {
            bail!("{} {}: {}\n{}", check["status"], check["id"], check["errorMessage"], log());
        }
        ensure!(status.success(), "the suite exited with {status}\n{}", log());

        // The suite reports `wire-schema-valid` even for a scenario that skipped itself.
        let is_scenario_success =
            |check: &Value| check["status"] == "SUCCESS" && check["id"] != "wire-schema-valid";
        let passed = count("SUCCESS");
        Ok(match count("SKIPPED") {
            _ if !checks.iter().any(is_scenario_success) => {
                CheckStatus::Skipped("ran no check".into())
            }
            0 => CheckStatus::Passed(format!("checks: {passed}")),
            skipped => CheckStatus::Passed(format!("checks: {passed}, and {skipped} skipped")),
        })
    }
}

fn build_suite_command() -> Result<Command> {
    fixtures::new_node_package_command("@modelcontextprotocol/conformance/dist/index.js")
}

/// Searches `path` for `checks.json`. The suite names its directory after the scenario, which may
/// contain a slash, and a timestamp.
fn find_checks_file(path: &Path) -> Option<PathBuf> {
    if path.ends_with("checks.json") {
        return Some(path.to_owned());
    }
    fs::read_dir(path).ok()?.flatten().find_map(|entry| find_checks_file(&entry.path()))
}

/// Runs `scenarios` on [`WORKER_COUNT`] threads.
pub fn run_in_parallel(scenarios: Vec<Scenario>, run: impl Fn(Scenario) + Sync) {
    let queue = Mutex::new(scenarios.into_iter());
    let next = || queue.lock().ok()?.next();
    thread::scope(|scope| {
        for _ in 0..WORKER_COUNT {
            scope.spawn(|| std::iter::from_fn(next).for_each(&run));
        }
    });
}
