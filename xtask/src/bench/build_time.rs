//! Clean build time and crate count of the same stdio-only client on each SDK.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use super::report::RowResult;
use crate::{cargo, process};

pub const NAME: &str = "build: stdio client";

pub fn measure_build() -> Result<[RowResult; 2]> {
    eprintln!("{NAME}");
    let mut build_time = RowResult::new(&format!("{NAME}, from clean"), "s", Some(1.0));
    let mut crate_count = RowResult::new(&format!("{NAME}, crates"), "crates", Some(1.0));
    for implementation in ["ours", "rmcp"].repeat(3) {
        let build_command = |action: &str| {
            let mut command = cargo::new_command();
            command.args([action, "--quiet", "--manifest-path", "tests/bench/Cargo.toml", "-p"]);
            command.arg(format!("small-{implementation}"));
            command
        };
        let tree = process::capture_output(build_command("tree").args([
            "--edges",
            "normal,build",
            "--prefix",
            "none",
        ]))?;
        let names: BTreeSet<_> =
            tree.lines().skip(1).map(|line| line.split(' ').take(2).collect::<Vec<_>>()).collect();
        crate_count.add_sample(implementation, Ok(json!({"value": names.len()})));

        let (directory, start) = (tempfile::tempdir()?, Instant::now());
        ensure!(
            build_command("build").arg("--target-dir").arg(directory.path()).status()?.success(),
            "`cargo build -p small-{implementation}` failed"
        );
        build_time.add_sample(implementation, Ok(json!({"value": start.elapsed().as_secs_f64()})));
    }
    Ok([build_time, crate_count])
}
