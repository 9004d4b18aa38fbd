//! Converts the tools of real servers for each model provider.

use std::path::Path;
use std::process::Command;

use super::{CheckStatus, Table};
use crate::cargo;
use crate::process::capture_output;

pub fn run(table: &Table, directory: Option<&Path>) {
    table.check("providers/real-tools", || {
        let Some(directory) = directory else {
            return Ok(CheckStatus::Skipped("needs --tools-dir".into()));
        };
        let mut driver = Command::new(cargo::program("conformance-tools")?);
        capture_output(driver.arg(directory)).map(CheckStatus::Passed)
    });
}
