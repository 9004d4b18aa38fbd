//! Type checks for other platforms. Nothing is linked or run.

use std::path::Path;
use std::process::Command;
use std::{env, iter};

use anyhow::{Context, Result};

use super::{Workspace, get_string, run_without_timeout};
use crate::cargo;
use crate::conformance::CheckStatus;

pub fn check_wasm(toolchain: Option<&Path>, workspace: &Workspace) -> Result<CheckStatus> {
    check_target("wasm32-unknown-unknown", &["--package=mcp-core"], toolchain, workspace)
}

pub fn check_windows(toolchain: Option<&Path>, workspace: &Workspace) -> Result<CheckStatus> {
    const TARGET: &str = "x86_64-pc-windows-msvc";
    // These build scripts only compile C, which needs Microsoft's headers and is irrelevant to a
    // type check. A build script override in the config makes cargo skip them.
    let mut overrides = Vec::new();
    for name in ["ring", "zstd-sys"] {
        let package = workspace.packages.iter().find(|package| package["name"] == name);
        let package = package.with_context(|| format!("{name} is no longer a dependency"))?;
        let library = get_string(package, "links");
        overrides.push(format!("--config=target.{TARGET}.{library}.rustc-link-lib=[]"));
    }
    // SQLite's build script also provides its bindings. In this mode it compiles no C.
    overrides.push(r#"--config=env.LIBSQLITE3_SYS_USE_PKG_CONFIG="1""#.to_owned());
    let mut arguments = vec!["--workspace", "--all-targets"];
    arguments.extend(overrides.iter().map(String::as_str));
    check_target(TARGET, &arguments, toolchain, workspace)
}

fn check_target(
    target: &str,
    arguments: &[&str],
    toolchain: Option<&Path>,
    workspace: &Workspace,
) -> Result<CheckStatus> {
    let mut cargo = cargo::new_command();
    cargo.arg("check");
    if let Some(toolchain) = toolchain {
        let path = env::var_os("PATH").unwrap_or_default();
        let path =
            env::join_paths(iter::once(toolchain.join("bin")).chain(env::split_paths(&path)))?;
        cargo.env("PATH", path).env("RUSTC", toolchain.join("bin/rustc"));
        cargo.env("CARGO_TARGET_DIR", workspace.target.join("cross"));
        // That toolchain may be older than the crates' `rust-version`.
        cargo.arg("--ignore-rust-version");
    } else if !is_installed(target)? {
        return Ok(CheckStatus::Skipped(format!("needs `rustup target add {target}`")));
    }
    run_without_timeout(
        cargo
            .args(["--quiet", "--keep-going", "--all-features", "--target", target])
            .args(arguments),
    )?;
    Ok(format!("type-checked for {target}").into())
}

fn is_installed(target: &str) -> Result<bool> {
    let directory = run_without_timeout(Command::new("rustc").args([
        "--print=target-libdir",
        "--target",
        target,
    ]))?;
    Ok(Path::new(directory.trim()).exists())
}
