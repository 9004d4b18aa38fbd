//! `mcpctl` against third-party servers.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Table;
use crate::process::{Process, capture_output, find_free_port};
use crate::{cargo, fixtures};

pub fn run(table: &Table) {
    let everything = || {
        fixtures::new_node_package_command("@modelcontextprotocol/server-everything/dist/index.js")
    };
    table.check("mcpctl/everything/stdio", || {
        check_addition("get-sum", "legacy", &build_stdio_args(&everything()?))
    });
    table.check("mcpctl/everything/http", || {
        let port = find_free_port()?;
        let _server = Process::start_server(
            everything()?.arg("streamableHttp").env("PORT", port.to_string()),
            port,
        )?;
        check_addition("get-sum", "legacy", &build_url_args(port))
    });
    let sdk = || fixtures::new_node_script_command("sdk-server.mjs");
    table.check("mcpctl/typescript/stdio", || {
        check_addition("add", "modern", &build_stdio_args(&sdk()?))
    });
    table.check("mcpctl/typescript/http", || {
        let port = find_free_port()?;
        let _server = Process::start_server(sdk()?.arg(port.to_string()), port)?;
        check_addition("add", "modern", &build_url_args(port))
    });
    if cfg!(unix) {
        table.check("mcpctl/login", check_login);
    }
}

fn build_stdio_args(server: &Command) -> Vec<String> {
    let argv = std::iter::once(server.get_program()).chain(server.get_args());
    std::iter::once("--".into())
        .chain(argv.map(|argument| argument.display().to_string()))
        .collect()
}

fn build_url_args(port: u16) -> [String; 2] {
    ["--url".into(), format!("http://127.0.0.1:{port}/mcp")]
}

fn build_mcpctl_command(line: &str, target: &[String]) -> Result<Command> {
    let mut mcpctl = Command::new(cargo::program("mcpctl")?);
    mcpctl.args(line.split(' ')).args(target);
    Ok(mcpctl)
}

/// Lists tools with the negotiated protocol version, then calls `tool` with `--protocol` set to
/// `era`.
fn check_addition(tool: &str, era: &str, target: &[String]) -> Result<String> {
    let tools: Vec<Value> =
        serde_json::from_str(&capture_output(&mut build_mcpctl_command("tools --json", target)?)?)?;
    ensure!(tools.iter().any(|listed| listed["name"] == tool), "`{tool}` is not listed");
    let sum = capture_output(&mut build_mcpctl_command(
        &format!("call {tool} a=2 b=40 --protocol {era}"),
        target,
    )?)?;
    ensure!(sum.contains("42"), "expected the sum 42, got {sum}");
    Ok(format!("{} tools; {era} call", tools.len()))
}

/// Logs in with a script as the browser. The provider fixture performs the user's steps.
fn check_login() -> Result<String> {
    let (port, home) = (find_free_port()?, tempfile::tempdir()?);
    let mut provider = fixtures::new_node_script_command("oidc_login.mjs")?;
    let _provider = Process::start_server(provider.arg(port.to_string()).arg(home.path()), port)?;
    let browser = home.path().join("browser.cjs");
    std::fs::write(
        &browser,
        format!(
            "fetch('http://127.0.0.1:{port}/control/visit?url=' + encodeURIComponent(process.argv[2]))"
        ),
    )?;
    let run = |line| {
        let browser = format!("node {} %s", browser.display());
        capture_output(
            build_mcpctl_command(line, &build_url_args(port))?
                .env("MCP_TOKEN_DIR", home.path().join("tokens"))
                .env("BROWSER", browser),
        )
    };
    let is_rejected = || {
        run("call read").is_err_and(|error| error.to_string().contains("run `mcpctl login --url"))
    };

    ensure!(is_rejected(), "a call before the login did not fail with the `mcpctl login` hint");
    run("login")?;
    ensure!(
        run("call read")?.contains("a private note"),
        "a call after the login did not return the protected content"
    );
    run("logout")?;
    ensure!(is_rejected(), "a call after the logout was not rejected");
    Ok("rejected, login, call, logout, rejected".to_owned())
}
