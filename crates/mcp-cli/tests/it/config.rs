use serde_json::json;
use tempfile::TempDir;

use crate::fixture::{CommandOutput, MCPCTL, URL, build_command, run_to_completion};

fn create_project() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let servers = json!({
        "web": {"url": *URL},
        "local": {"command": MCPCTL, "args": ["serve", "--url", *URL]},
        "broken": {"command": "no-such-server"},
    });
    std::fs::write(
        directory.path().join(".mcp.json"),
        json!({ "mcpServers": servers }).to_string(),
    )
    .unwrap();
    directory
}

pub fn run_in_project(project: &TempDir, line: &str, input: &str) -> CommandOutput {
    run_to_completion(
        build_command(line, &[]).current_dir(project).env("HOME", project.path().join("home")),
        input,
    )
}

#[test]
fn failed_server_does_not_affect_healthy_servers() {
    let project = create_project();
    let list_output = run_in_project(&project, "tools --config .mcp.json", "").assert_success();
    assert!(
        list_output.stdout.contains("local__add") && list_output.stdout.contains("web__add"),
        "{list_output:?}"
    );
    assert!(list_output.stderr.contains("no-such-server"));

    let call_output = run_in_project(&project, "call local__echo text=12 --config .mcp.json", "")
        .assert_success();
    assert_eq!((&*call_output.stdout, &*call_output.stderr), ("12\n", ""));

    let status = run_in_project(&project, "status --json --config .mcp.json", "");
    let states: Vec<_> = status
        .parse_json()
        .as_array()
        .unwrap()
        .iter()
        .map(|server| server["state"].clone())
        .collect();
    assert_eq!((status.exit_code, json!(states)), (1, json!(["failed", "ready", "ready"])));
    assert!(
        run_in_project(&project, "doctor --config .mcp.json", "").stdout.contains("searched PATH")
    );
}

#[test]
fn doctor_reports_tool_names_that_providers_reject() {
    let output = run_in_project(&create_project(), "doctor --url URL", "").assert_success();
    assert!(output.stdout.contains("greet.guest: the name would be rejected"), "{output:?}");
}

#[cfg(unix)] // On other platforms, `HOME` does not determine the user's config directory.
#[test]
fn discovered_servers_do_not_start_until_approved() {
    let project = create_project();
    assert_eq!(run_in_project(&project, "call web__echo text=a --find", "").exit_code, 1);
    run_in_project(&project, "approve web --find", "n\n").assert_success();
    assert_eq!(run_in_project(&project, "call web__echo text=a --find", "").exit_code, 1);
    run_in_project(&project, "approve web --find", "y\n").assert_success();
    assert_eq!(run_in_project(&project, "call web__echo text=a --find", "").stdout, "a\n");
    assert_eq!(run_in_project(&project, "call local__echo text=a --find", "").exit_code, 1);
}

#[test]
fn misspelled_name_in_a_deny_list_hides_the_tool() {
    let project = tempfile::tempdir().unwrap();
    let entry = json!({"url": *URL, "disabledTools": ["ehco", "mcp__web__fail", "Hang", "odd"]});
    std::fs::write(project.path().join("a.json"), json!({"web": entry}).to_string()).unwrap();
    let tools = run_in_project(&project, "tools --json --config a.json", "").parse_json();
    let names =
        Vec::from_iter(tools.as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap()));
    assert!(
        names.len() == 2 && names[0] == "web__add" && names[1].starts_with("web__greet"),
        "{names:?}"
    );
}

#[cfg(unix)]
#[test]
fn doctor_fails_while_a_tool_is_unapproved() {
    let project = tempfile::tempdir().unwrap();
    std::fs::write(project.path().join("a.json"), json!({"web": {"url": *URL}}).to_string())
        .unwrap();
    run_in_project(&project, "doctor --pin --config a.json", "").assert_success();
    let approvals =
        if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    let path = project.path().join("home").join(approvals).join("mcp-stack/approvals.json");
    let mut pins: serde_json::Value =
        serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    pins["servers"][0]["tools"]["add"] = "0".into();
    std::fs::write(path, pins.to_string()).unwrap();
    assert_eq!(run_in_project(&project, "doctor --pin --config a.json", "").exit_code, 1);
    run_in_project(&project, "approve --yes --pin --config a.json", "").assert_success();
    run_in_project(&project, "doctor --pin --config a.json", "").assert_success();
}
