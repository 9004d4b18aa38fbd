//! `cargo xtask examples`: runs each example, and checks its output.
//!
//! An example declares its expected output in a `text` block of its module doc comment. Examples
//! that take arguments or run a server have a specific check in [`check_example`].

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo;
use crate::conformance::Table;
use crate::process::{Process, capture_output, find_free_port};

#[derive(clap::Args)]
pub struct Options {
    /// Runs only the examples whose name contains this text. May be repeated.
    #[arg(long, value_name = "PATTERN")]
    only: Vec<String>,
}

struct Example {
    source: PathBuf,
    program: PathBuf,
}

pub fn run(options: Options) -> Result<()> {
    let table = Table::new(options.only);
    let index = fs::read_to_string(cargo::get_workspace_root().join("docs/examples.md"))?;
    for (name, example) in build_examples()? {
        table.check(&name, || {
            ensure!(
                index.contains(&format!("`{name}`")),
                "docs/examples.md does not list `{name}`"
            );
            check_example(&name, &example)
        });
    }
    table.finish()
}

fn build_examples() -> Result<BTreeMap<String, Example>> {
    let artifacts = cargo::build_artifacts(cargo::ALL_PROGRAMS_ARGS)?;
    let examples = artifacts
        .iter()
        .filter(|artifact| artifact["target"]["kind"][0] == "example")
        // `real_model` needs a model API, so it is only compiled.
        .filter(|artifact| artifact["target"]["name"] != "real_model")
        .filter_map(|artifact| {
            let source = artifact["target"]["src_path"].as_str()?.into();
            let program = artifact["executable"].as_str()?.into();
            Some((artifact["target"]["name"].as_str()?.to_owned(), Example { source, program }))
        });
    Ok(examples.collect())
}

fn check_example(name: &str, example: &Example) -> Result<String> {
    let mut command = Command::new(&example.program);
    cargo::configure_environment(&mut command);
    match name {
        "chat_backend" => check_chat_backend(&mut command),
        "docs_agent" => {
            check_output_contains(
                command.env_remove("DOCS_API_KEY"),
                &["<- search_readme", "scripted edit"],
            )?;
            check_output_contains(
                command.env("DOCS_API_KEY", "any"),
                &["<- docs__search", ".md: ", "scripted edit"],
            )
        }
        "docs_server" => capture_output(&mut command).map(|_| "exits at EOF on stdin".into()),
        "echo_server" => check_http_echo(&mut command),
        "quickstart" => check_output_contains(&mut command, &["scripted model", "2 + 40 is 42."]),
        "rig_agent" => check_output_contains(&mut command, &["add(2, 40) = 42", "It is 42."]),
        "weather" => {
            check_output_contains(command.arg("上海"), &["Directly", "21.5", "Over MCP", "21.5"])
        }
        _ => check_documented_output(&mut command, &example.source),
    }
}

/// Checks that `command` prints exactly the `text` block in the module doc comment of `source`.
pub fn check_documented_output(command: &mut Command, source: &Path) -> Result<String> {
    let source = fs::read_to_string(source)?;
    let comment = source.lines().map_while(|line| line.strip_prefix("//!")).map(str::trim);
    let block = comment.skip_while(|line| *line != "```text").skip(1);
    let expected: Vec<_> = block.take_while(|line| *line != "```").collect();
    ensure!(
        !expected.is_empty(),
        "the module doc comment has no `text` block with the expected output"
    );
    let stdout = capture_output(command)?;
    ensure!(
        stdout.lines().eq(expected),
        "the output differs from the `text` block of the module doc comment:\n{stdout}"
    );
    Ok(stdout)
}

/// Checks that the output of `command` contains `substrings` in order.
pub fn check_output_contains(command: &mut Command, substrings: &[&str]) -> Result<String> {
    let stdout = capture_output(command)?;
    let mut rest = stdout.as_str();
    for substring in substrings {
        let missing = || format!("the output does not contain {substring:?}:\n{stdout}");
        rest = rest.split_once(substring).with_context(missing)?.1;
    }
    Ok(stdout)
}

fn check_http_echo(command: &mut Command) -> Result<String> {
    let port = find_free_port()?;
    let _server =
        Process::start_server(command.arg("--http").arg(format!("127.0.0.1:{port}")), port)?;
    let call = serde_json::json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {
        "name": "echo",
        "arguments": {"message": "hello"},
        "_meta": {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        },
    }});
    let request = ureq::post(format!("http://127.0.0.1:{port}/mcp")).config().proxy(None).build();
    let mut response = request
        .content_type("application/json")
        .header("accept", "application/json")
        .header("mcp-protocol-version", "2026-07-28")
        .header("mcp-method", "tools/call")
        .header("mcp-name", "echo")
        .send(call.to_string())?;
    let body = response.body_mut().read_to_string()?;
    ensure!(body.contains(r#""text":"hello""#), "expected the text `hello`, got {body}");
    Ok("echoes on HTTP".into())
}

/// `cargo xtask conformance --only ui-stream` checks the rest.
fn check_chat_backend(command: &mut Command) -> Result<String> {
    let (directory, port) = (tempfile::tempdir()?, find_free_port()?);
    fs::write(directory.path().join(".mcp.json"), r#"{"mcpServers": {}}"#)?;
    let url = format!("http://127.0.0.1:{port}");
    command.current_dir(&directory).env("ADDRESS", format!("127.0.0.1:{port}"));
    command.envs([("ISSUER", &*url), ("AUDIENCE", &url), ("MODEL", "any"), ("BASE_URL", &url)]);
    let _server = Process::start_server(command, port)?;
    let response = ureq::get(format!("{url}/api/chat")).config().proxy(None).build().call();
    ensure!(
        matches!(response, Err(ureq::Error::StatusCode(401))),
        "expected 401, got {response:?}"
    );
    Ok("requires a token".into())
}
