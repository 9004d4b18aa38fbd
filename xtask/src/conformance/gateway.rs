//! `mcpctl serve` between the official TypeScript clients and servers of the other protocol
//! generation, and its graceful shutdown.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Table;
use crate::process::{Process, capture_output, find_free_port};
use crate::{cargo, fixtures};

pub fn run(table: &Table) {
    for check in ["modern-to-legacy", "legacy-to-modern"] {
        table.check(&format!("gateway/{check}@stdio"), || {
            let temp_directory = TempDir::new()?;
            let gateway = build_gateway_command(temp_directory.path(), build_server_configs()?)?;
            run_client(check, |node| node.arg(gateway.get_program()).args(gateway.get_args()))
        });
    }
    for check in ["modern-to-legacy", "legacy-to-modern", "tasks", "two-callers"] {
        table.check(&format!("gateway/{check}@http"), || {
            let temp_directory = TempDir::new()?;
            let (_gateway, url) = start_http_gateway(build_gateway_command(
                temp_directory.path(),
                build_server_configs()?,
            )?)?;
            run_client(check, |node| node.arg(url))
        });
    }
    #[cfg(unix)]
    for signal in ["INT", "TERM"] {
        table.check(&format!("gateway/fifty-servers@SIG{signal}"), || {
            check_shutdown_on_signal(signal)
        });
    }
}

fn build_server_configs() -> Result<Value> {
    let everything = fixtures::new_node_package_command(
        "@modelcontextprotocol/server-everything/dist/index.js",
    )?;
    let entry = |node: Command| {
        let args: Vec<_> = node.get_args().map(|arg| arg.to_string_lossy()).collect();
        json!({"command": "node", "args": args})
    };
    let sdk = fixtures::new_node_script_command("sdk-server.mjs")?;
    Ok(
        json!({"everything": entry(everything), "typescript": entry(sdk), "modern": {"command": build_fixture()?}}),
    )
}

fn build_fixture() -> Result<std::path::PathBuf> {
    cargo::program("host-fixture")
}

fn build_gateway_command(directory: &Path, servers: Value) -> Result<Command> {
    let config = directory.join("servers.json");
    fs::write(&config, json!({"mcpServers": servers}).to_string())?;
    let mut mcpctl = Command::new(cargo::program("mcpctl")?);
    mcpctl.arg("serve").arg("--config").arg(config);
    Ok(mcpctl)
}

fn start_http_gateway(mut gateway: Command) -> Result<(Process, String)> {
    let port = find_free_port()?;
    let process =
        Process::start_server(gateway.args(["--http", &format!("127.0.0.1:{port}")]), port)?;
    Ok((process, format!("http://127.0.0.1:{port}/mcp")))
}

fn run_client(check: &str, target: impl FnOnce(&mut Command) -> &mut Command) -> Result<String> {
    Ok(capture_output(target(fixtures::new_node_script_command("gateway-client.mjs")?.arg(check)))?
        .trim()
        .to_owned())
}

/// Sends `signal` to a gateway with 50 running servers and one that ignores its stdin, and checks
/// that all exit.
#[cfg(unix)]
fn check_shutdown_on_signal(signal: &str) -> Result<String> {
    use anyhow::ensure;

    let temp_directory = TempDir::new()?;
    let (pid_file, fixture) = (temp_directory.path().join("pids"), build_fixture()?);
    let entry = |mode: &str| json!({"command": fixture, "args": ["--pids", pid_file, mode]});
    let mut servers: serde_json::Map<_, _> =
        (0..50).map(|n| (format!("s{n}"), entry(["--legacy", "modern"][n % 2]))).collect();
    servers.insert("hangs".to_owned(), entry("--hang"));
    let (mut gateway, url) =
        start_http_gateway(build_gateway_command(temp_directory.path(), servers.into())?)?;
    run_client("fifty", |node| node.arg(url))?;

    let is_running =
        |pid: &&str| capture_output(Command::new("sh").args(["-c", "kill -0 $0", pid])).is_ok();
    let pids = fs::read_to_string(&pid_file)?;
    let count_running = || pids.lines().filter(is_running).count();
    ensure!(count_running() == 51, "{} of 51 servers are running", count_running());
    gateway.send_signal(signal)?;
    gateway.wait()?;
    ensure!(
        count_running() == 0,
        "{} server processes are still running after SIG{signal}",
        count_running()
    );
    Ok("50 servers responded; all 51 processes exited".to_owned())
}
