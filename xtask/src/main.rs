//! Development tasks, run as `cargo xtask COMMAND`.
//!
//! This package depends on none of the project's crates: it builds and runs their binaries.

mod bench;
mod cargo;
mod conformance;
mod examples;
mod fixtures;
mod packaging;
mod process;
mod replicas;

use std::process::ExitCode;

use clap::Parser;

/// Development tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Compares CPU, memory and build time with the other Rust SDKs. Needs Linux.
    Bench(bench::Options),
    /// Checks the toolkit against the official suite and real peers. Needs Node 26 and Python 3.10.
    Conformance(conformance::Options),
    /// Runs each example, and checks its output.
    Examples(examples::Options),
    /// Checks the crates as packages, as git dependencies, by feature and for other platforms.
    Packaging(packaging::Options),
    /// Checks three replicas behind nginx. Needs Unix, redis-server, nginx and Node 26.
    Replicas(replicas::Options),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Bench(options) => bench::run(options),
        Task::Conformance(options) => conformance::run(options),
        Task::Examples(options) => examples::run(options),
        Task::Packaging(options) => packaging::run(options),
        Task::Replicas(options) => replicas::run(options),
    };
    if let Err(error) = result {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
