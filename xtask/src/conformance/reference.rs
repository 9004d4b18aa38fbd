//! Our client against third-party servers. `conformance-reference` makes the calls.

use std::process::Command;

use anyhow::Result;

use super::Table;
use crate::process::{Process, capture_output, find_free_port};
use crate::{cargo, fixtures};

pub fn run(table: &Table) {
    let everything = || {
        fixtures::new_node_package_command("@modelcontextprotocol/server-everything/dist/index.js")
    };
    table.check("reference/everything/stdio", || run_over_stdio("everything", &everything()?));
    for (row, mode, path) in [("http", "streamableHttp", "mcp"), ("sse", "sse", "sse")] {
        table.check(&format!("reference/everything/{row}"), || {
            let port = find_free_port()?;
            let _server =
                Process::start_server(everything()?.arg(mode).env("PORT", port.to_string()), port)?;
            capture_output(
                build_driver_command("everything")?.arg(format!("http://127.0.0.1:{port}/{path}")),
            )
        });
    }

    table.check("reference/filesystem/stdio", || {
        let directory = tempfile::tempdir()?;
        let mut server = fixtures::new_node_package_command(
            "@modelcontextprotocol/server-filesystem/dist/index.js",
        )?;
        run_over_stdio("filesystem", server.arg(directory.path()))
    });

    check_sdk(table, "typescript", || fixtures::new_node_script_command("sdk-server.mjs"));
    check_sdk(table, "python", || fixtures::new_python_script_command("sdk_server.py"));
}

/// Checks an SDK's server. The client must negotiate the modern version automatically; the legacy
/// rows set the protocol generation explicitly.
fn check_sdk(table: &Table, language: &str, server: fn() -> Result<Command>) {
    for era in ["modern", "legacy"] {
        let checks = format!("sdk-{era}");
        table.check(&format!("reference/{language}/stdio@{era}"), || {
            run_over_stdio(&checks, &server()?)
        });
        table.check(&format!("reference/{language}/http@{era}"), || {
            let port = find_free_port()?;
            let _server = Process::start_server(server()?.arg(port.to_string()), port)?;
            capture_output(
                build_driver_command(&checks)?.arg(format!("http://127.0.0.1:{port}/mcp")),
            )
        });
    }
}

fn run_over_stdio(checks: &str, server: &Command) -> Result<String> {
    capture_output(build_driver_command(checks)?.arg(server.get_program()).args(server.get_args()))
}

fn build_driver_command(checks: &str) -> Result<Command> {
    let mut driver = Command::new(cargo::program("conformance-reference")?);
    driver.arg(checks);
    Ok(driver)
}
