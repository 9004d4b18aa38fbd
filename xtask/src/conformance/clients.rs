//! Third-party clients list and call our server's tools on each transport that they support.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Table;
use crate::process::{Process, capture_output, find_free_port};
use crate::{cargo, fixtures};

const ECHO_SERVER: &str = "echo_server";
/// Serves the same tool, with flags for the options that the example leaves at their defaults.
const CONFIGURED_SERVER: &str = "configured-echo";

pub fn run(table: &Table) {
    for transport in ["stdio", "http"] {
        let check = |client: &str, run_client: &dyn Fn(&str) -> Result<String>| {
            table.check(&format!("clients/{client}/{transport}"), || {
                run_with_echo_server(transport, run_client)
            });
        };
        for client in ["typescript-1", "typescript-2-modern", "typescript-2-legacy", "ai-sdk"] {
            check(client, &|target| run_typescript_client(client, target));
        }
        for mode in ["auto", "legacy"] {
            check(&format!("python-{mode}"), &|target| {
                capture_output(
                    fixtures::new_python_script_command("echo_client.py")?.args([mode, target]),
                )
            });
        }
        for era in ["modern", "legacy"] {
            check(&format!("inspector-{era}"), &|target| run_inspector(era, target));
        }
    }
    table.check("clients/inspector-legacy/sse", || {
        let (_server, origin) = start_configured_server(&["--sse"])?;
        run_inspector("legacy", &format!("{origin}/sse"))
    });
    table.check("clients/typescript-2-token/http", || {
        let port = find_free_port()?;
        let mut issuer = fixtures::new_node_script_command("token-issuer.mjs")?;
        let _issuer = Process::start_server(issuer.arg(port.to_string()), port)?;
        let (_server, origin) =
            start_configured_server(&["--issuer", &format!("http://127.0.0.1:{port}")])?;
        run_typescript_client("typescript-2-token", &format!("{origin}/mcp"))
    });
}

/// Passes `run_client` the example's executable path (stdio) or URL (HTTP).
fn run_with_echo_server(
    transport: &str,
    run_client: &dyn Fn(&str) -> Result<String>,
) -> Result<String> {
    let program = cargo::program(ECHO_SERVER)?;
    if transport == "stdio" {
        return run_client(&program.to_string_lossy());
    }
    let port = find_free_port()?;
    let address = format!("127.0.0.1:{port}");
    let _server = Process::start_server(Command::new(program).args(["--http", &address]), port)?;
    run_client(&format!("http://{address}/mcp"))
}

fn start_configured_server(options: &[&str]) -> Result<(Process, String)> {
    let mut server = Command::new(cargo::program(CONFIGURED_SERVER)?);
    let port = find_free_port()?;
    let server =
        Process::start_server(server.args(["--port", &port.to_string()]).args(options), port)?;
    Ok((server, format!("http://127.0.0.1:{port}")))
}

fn run_typescript_client(client: &str, target: &str) -> Result<String> {
    capture_output(fixtures::new_node_script_command("echo-client.mjs")?.args([client, target]))
}

fn run_inspector(era: &str, target: &str) -> Result<String> {
    // The Inspector stores its server catalog and tokens in the home directory.
    let home = tempfile::tempdir()?;
    let run = |arguments: &[&str]| -> Result<Value> {
        let script = "@modelcontextprotocol/inspector/clients/launcher/build/index.js";
        let mut inspector = fixtures::new_node_package_command(script)?;
        inspector.env("HOME", home.path()).env("USERPROFILE", home.path());
        inspector.args(["--cli", target, "--protocol-era", era, "--method"]).args(arguments);
        Ok(serde_json::from_str(&capture_output(&mut inspector)?)?)
    };
    let list = run(&["tools/list", "--strict"])?;
    ensure!(list["tools"][0]["name"] == "echo", "expected the tool `echo`, got {list}");
    let result = run(&["tools/call", "--tool-name", "echo", "--tool-arg", "message=上海"])?;
    ensure!(result["content"][0]["text"] == "上海", "expected the text `上海`, got {result}");
    Ok(format!("listed and called with the {era} protocol"))
}
