//! Checks the contents of the `.crate` files, and that a new project can depend on them.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Workspace, consumer, get_string, run_without_timeout};
use crate::cargo;

pub fn check_archives(workspace: &Workspace) -> Result<String> {
    // Cargo's verification rebuilds the dependencies for nearly every crate, so the unpacked crates
    // are compiled together below instead.
    let arguments = ["package", "--quiet", "--workspace", "--allow-dirty", "--no-verify"];
    run_without_timeout(cargo::new_command().args(arguments))?;

    let unpacked = tempfile::tempdir()?;
    let mut patches = String::from("[patch.crates-io]\n");
    for package in &workspace.crates {
        let name = get_string(package, "name");
        let stem = format!("{name}-{}", get_string(package, "version"));
        let archive = workspace.target.join(format!("package/{stem}.crate"));
        run_without_timeout(Command::new("tar").arg("-xzf").arg(archive).current_dir(&unpacked))?;
        let directory = unpacked.path().join(stem);
        check_contents(package, &directory).with_context(|| name.to_owned())?;
        writeln!(patches, "{name} = {{ path = {} }}", json!(directory))?;
    }

    let manifest = format!("[workspace]\nresolver = \"3\"\nmembers = [\"mcp-*\"]\n\n{patches}");
    fs::write(unpacked.path().join("Cargo.toml"), manifest)?;
    let arguments = ["check", "--quiet", "--workspace", "--all-features"];
    run_without_timeout(consumer::new_cargo_command(unpacked.path(), workspace).args(arguments))?;

    let version = get_string(&workspace.crates[0], "version");
    consumer::run_example_project(&format!("\"{version}\"\n\n{patches}"), workspace)?;
    Ok(format!("{} crates compile, and a new project runs on them", workspace.crates.len()))
}

fn check_contents(package: &Value, directory: &Path) -> Result<()> {
    for key in ["description", "license", "readme", "rust_version"] {
        ensure!(!get_string(package, key).is_empty(), "the manifest has no `{key}`");
    }
    for key in ["categories", "keywords"] {
        ensure!(package[key][0].is_string(), "the manifest has no `{key}`");
    }
    let readme = fs::read_to_string(directory.join("README.md")).context("README.md")?;
    ensure!(readme.trim().lines().count() > 1, "README.md contains only a title");
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        let packed = fs::read(directory.join(licence)).context(licence)?;
        ensure!(
            packed == fs::read(cargo::get_workspace_root().join(licence))?,
            "{licence} differs from the file in the workspace root"
        );
    }
    Ok(())
}
