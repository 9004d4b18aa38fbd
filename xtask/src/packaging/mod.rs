//! `cargo xtask packaging`: checks the crates as an external user consumes them.

mod archives;
mod consumer;
mod cross;
mod features;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::cargo;
use crate::conformance::Table;

#[derive(clap::Args)]
pub struct Options {
    /// Runs only the rows whose name contains this text. May be repeated.
    #[arg(long, value_name = "PATTERN")]
    only: Vec<String>,
    /// A Rust installation, such as conda-forge's, that has the standard libraries of the `cross/`
    /// rows. Without it, a row is skipped unless rustup has installed its target.
    #[arg(long, value_name = "DIR")]
    cross_toolchain: Option<PathBuf>,
}

/// The output of `cargo metadata`.
struct Workspace {
    /// The packages under `crates/`.
    crates: Vec<Value>,
    /// Every package that may be built, dependencies included.
    packages: Vec<Value>,
    target: PathBuf,
}

pub fn run(options: Options) -> Result<()> {
    let table = Table::new(options.only);
    let workspace = Workspace::read()?;
    table.check("archives", || archives::check_archives(&workspace));
    table.check("git/depend", || consumer::check_git_dependency(&workspace));
    table.check("git/install", || consumer::check_git_install(&workspace));
    for package in &workspace.crates {
        table.check(&format!("features/{}", get_string(package, "name")), || {
            features::check_features(package)
        });
    }
    let toolchain = options.cross_toolchain.as_deref();
    table.check("cross/wasm", || cross::check_wasm(toolchain, &workspace));
    table.check("cross/windows", || cross::check_windows(toolchain, &workspace));
    table.finish()
}

impl Workspace {
    fn read() -> Result<Self> {
        let metadata =
            run_without_timeout(cargo::new_command().args(["metadata", "--format-version=1"]))?;
        let metadata: Value = serde_json::from_str(&metadata)?;
        let packages = metadata["packages"].as_array().context("cargo listed no packages")?.clone();
        let is_published_member =
            |package: &&Value| package["source"].is_null() && package["publish"].is_null();
        let crates = packages.iter().filter(is_published_member).cloned().collect();
        Ok(Self { crates, packages, target: get_string(&metadata, "target_directory").into() })
    }
}

fn get_string<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}

/// Runs `command` with no timeout, as builds require, and returns its stdout.
fn run_without_timeout(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|out| String::from_utf8_lossy(out));
    let arguments: Vec<_> = command.get_args().map(|argument| argument.to_string_lossy()).collect();
    ensure!(output.status.success(), "`{}` failed\n{stdout}{stderr}", arguments.join(" "));
    Ok(stdout.into_owned())
}
