//! Validates our types and messages against the specification's schemas and examples.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{CheckStatus, Table, official};
use crate::cargo;
use crate::process::capture_output;

const VERSIONS: [&str; 5] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"];

pub fn run(table: &Table, directory: Option<&Path>) {
    let check = |name: &str, version: &str, run: fn(&mut Command) -> Result<String>| {
        table.check(&format!("spec/{name}@{version}"), || {
            let Some(directory) = directory else {
                return Ok(CheckStatus::Skipped("needs --spec-dir".into()));
            };
            let mut driver = Command::new(cargo::program("conformance-spec")?);
            run(driver.arg(directory.join(version)).arg(name)).map(CheckStatus::Passed)
        });
    };
    // Earlier versions have no examples.
    check("examples", "2026-07-28", capture_output);
    for version in VERSIONS {
        check("sent", version, |driver| {
            let (_server, url) = official::start_server()?;
            capture_output(driver.arg(url))
        });
    }
}
