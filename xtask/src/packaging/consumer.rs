//! Builds new projects outside the checkout, without our lock file.

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use super::{Workspace, run_without_timeout};
use crate::cargo;
use crate::examples::{check_documented_output, check_output_contains};

const EXAMPLE_PATH: &str = "examples/stdio_client.rs";
const MANIFEST: &str = r#"[package]
name = "consumer"
version = "0.1.0"
edition = "2024"

[dependencies]
anyhow = "1"
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
mcp-stack = "#;

pub fn check_git_dependency(workspace: &Workspace) -> Result<&'static str> {
    let (_repository, url) = create_snapshot_repository()?;
    run_example_project(&format!("{{ git = \"{url}\" }}"), workspace)?;
    Ok("a new project runs the stdio_client example")
}

pub fn check_git_install(workspace: &Workspace) -> Result<&'static str> {
    let (_repository, url) = create_snapshot_repository()?;
    let root = tempfile::tempdir()?;
    let arguments = ["install", "--quiet", "--debug", "--root", ".", "--git", &url, "mcp-cli"];
    run_without_timeout(new_cargo_command(root.path(), workspace).args(arguments))?;

    let mcpctl = root.path().join(format!("bin/mcpctl{EXE_SUFFIX}"));
    let server = cargo::program("echo_server")?;
    check_output_contains(Command::new(&mcpctl).args(["tools", "--"]).arg(&server), &["echo"])?;
    check_output_contains(
        Command::new(&mcpctl).args(["call", "echo", "message=hi", "--"]).arg(&server),
        &["hi"],
    )?;
    Ok("mcpctl lists and calls a server's tools")
}

/// Builds and runs [`EXAMPLE_PATH`] in a new project, with `dependency` as the value of `mcp-stack`
/// in its manifest.
pub fn run_example_project(dependency: &str, workspace: &Workspace) -> Result<()> {
    let project = tempfile::tempdir()?;
    let main = project.path().join("src/main.rs");
    fs::create_dir(project.path().join("src"))?;
    fs::copy(cargo::get_workspace_root().join(EXAMPLE_PATH), &main)?;
    fs::write(project.path().join("Cargo.toml"), format!("{MANIFEST}{dependency}\n"))?;
    run_without_timeout(new_cargo_command(project.path(), workspace).args(["build", "--quiet"]))?;
    check_documented_output(
        new_cargo_command(project.path(), workspace).args(["run", "--quiet"]),
        &main,
    )
    .map(drop)
}

/// Creates a `cargo` command that runs in `directory`, with our profile and target directory so
/// that dependency builds are reused.
pub fn new_cargo_command(directory: &Path, workspace: &Workspace) -> Command {
    let mut cargo = cargo::new_command();
    cargo.current_dir(directory).env("CARGO_TARGET_DIR", &workspace.target);
    cargo.env("CARGO_PROFILE_DEV_DEBUG", "false");
    cargo
}

/// Commits the working tree, including uncommitted changes, to a temporary repository. Returns its
/// directory and URL.
fn create_snapshot_repository() -> Result<(TempDir, String)> {
    let repository = tempfile::tempdir()?;
    run_without_timeout(Command::new("git").args(["init", "--bare"]).arg(repository.path()))?;
    for arguments in [&["add", "--all"][..], &["commit", "--no-gpg-sign", "--message=Snapshot"]] {
        let mut git = Command::new("git");
        git.current_dir(cargo::get_workspace_root())
            .arg("--work-tree=.")
            .arg("--git-dir")
            .arg(repository.path());
        run_without_timeout(
            git.args(["-c", "user.name=xtask", "-c", "user.email=xtask@invalid"]).args(arguments),
        )?;
    }
    let path = repository.path().to_string_lossy().replace('\\', "/");
    Ok((repository, format!("file:///{}", path.trim_start_matches('/'))))
}
