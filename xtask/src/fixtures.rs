//! The pinned Node and Python peers of `tests/fixtures`, installed on first use.
//!
//! They are installed in `target/fixtures`, or in `MCP_FIXTURES_DIR`, which several checkouts may
//! share.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};

use crate::cargo::get_workspace_root;
use crate::process::capture_output;

const MIN_NODE_VERSION: u32 = 26;

/// Creates a Node command for a script in `tests/fixtures/node`, which may import the pinned
/// packages.
pub fn new_node_script_command(name: &str) -> Result<Command> {
    build_node_command(prepare_node_scripts()?.join(name))
}

/// Creates a Node command for a file of a pinned package, such as `ai/dist/index.js`.
pub fn new_node_package_command(file: &str) -> Result<Command> {
    build_node_command(get_install_directory("node")?.join("node_modules").join(file))
}

/// Creates a Python command, with the pinned packages, for a script in `tests/fixtures/python`.
pub fn new_python_script_command(name: &str) -> Result<Command> {
    static PYTHON: CachedPath = OnceLock::new();
    let mut python = Command::new(get_or_init_path(&PYTHON, install_python)?);
    python.arg(get_source_directory("python").join(name));
    Ok(python)
}

/// Creates a Node command that preloads `loopback.cjs`, which binds every listener to loopback.
fn build_node_command(script: PathBuf) -> Result<Command> {
    let mut node = Command::new("node");
    node.arg("--require").arg(prepare_node_scripts()?.join("loopback.cjs")).arg(script);
    node.env("NODE_COMPILE_CACHE", get_install_directory("node")?.join("compile-cache"));
    Ok(node)
}

fn prepare_node_scripts() -> Result<PathBuf> {
    static SCRIPTS: CachedPath = OnceLock::new();
    get_or_init_path(&SCRIPTS, || copy_scripts(&install_node()?))
}

fn install_node() -> Result<PathBuf> {
    let requirement = format!("Node {MIN_NODE_VERSION} or later must be on PATH");
    let version =
        capture_output(Command::new("node").arg("--version")).context(requirement.clone())?;
    let major = version.trim_start_matches('v').split('.').next().and_then(|n| n.parse().ok());
    ensure!(major >= Some(MIN_NODE_VERSION), "{requirement}, but `node` is {}", version.trim());
    install_if_changed("node", "package-lock.json", |directory| {
        for file in ["package.json", "package-lock.json"] {
            fs::copy(get_source_directory("node").join(file), directory.join(file))?;
        }
        let mut npm = Command::new(if cfg!(windows) { "npm.cmd" } else { "npm" });
        capture_output(
            npm.args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"]).current_dir(directory),
        )
    })
}

/// Copies the scripts next to `node_modules`, because Node resolves packages from a script's
/// ancestor directories.
fn copy_scripts(installed: &Path) -> Result<PathBuf> {
    let mut checkout_hasher = DefaultHasher::new();
    get_workspace_root().hash(&mut checkout_hasher);
    let scripts = installed.join(format!("scripts-{:016x}", checkout_hasher.finish()));
    fs::create_dir_all(&scripts)?;
    for entry in fs::read_dir(get_source_directory("node"))? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            fs::copy(entry.path(), scripts.join(entry.file_name()))?;
        }
    }
    Ok(scripts)
}

fn install_python() -> Result<PathBuf> {
    let (system_python, venv_python) = match cfg!(windows) {
        true => ("python", "venv/Scripts/python.exe"),
        false => ("python3", "venv/bin/python"),
    };
    let installed = install_if_changed("python", "requirements.txt", |directory| {
        capture_output(
            Command::new(system_python)
                .args(["-m", "venv", "--clear", "venv"])
                .current_dir(directory),
        )
        .context("Python 3.10 or later must be on PATH")?;
        let mut pip = Command::new(directory.join(venv_python));
        capture_output(
            pip.args(["-m", "pip", "install", "-r"])
                .arg(get_source_directory("python").join("requirements.txt")),
        )
    })?;
    Ok(installed.join(venv_python))
}

/// Runs `installer` unless it last succeeded with the same contents of `lock_file`.
fn install_if_changed(
    language: &str,
    lock_file: &str,
    installer: impl FnOnce(&Path) -> Result<String>,
) -> Result<PathBuf> {
    let directory = get_install_directory(language)?;
    fs::create_dir_all(&directory)?;
    let lock = File::create(directory.join("install.lock"))?;
    lock.lock()?;
    let expected = fs::read(get_source_directory(language).join(lock_file))?;
    let stamp_file = directory.join("installed");
    if !fs::read(&stamp_file).is_ok_and(|installed| installed == expected) {
        eprintln!("installing the {language} fixtures in {}", directory.display());
        fs::write(&stamp_file, "")?;
        installer(&directory)?;
        fs::write(&stamp_file, expected)?;
    }
    Ok(directory)
}

fn get_source_directory(language: &str) -> PathBuf {
    get_workspace_root().join("tests/fixtures").join(language)
}

fn get_install_directory(language: &str) -> Result<PathBuf> {
    let base = env::var_os("MCP_FIXTURES_DIR").map(PathBuf::from);
    Ok(path::absolute(base.unwrap_or_else(|| get_workspace_root().join("target/fixtures")))?
        .join(language))
}

type CachedPath = OnceLock<Result<PathBuf, String>>;

fn get_or_init_path(cell: &CachedPath, init: impl FnOnce() -> Result<PathBuf>) -> Result<PathBuf> {
    let result = cell.get_or_init(|| init().map_err(|error| format!("{error:#}")));
    result.clone().map_err(|error| anyhow!(error))
}
