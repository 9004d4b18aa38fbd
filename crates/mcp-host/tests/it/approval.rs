//! What an approval covers, and what its prompt shows.

use std::path::Path;

use mcp_host::{Approvals, ServerConfig};
use serde_json::{Value, json};

use crate::config::{create_loader, write_file};

fn discover_server(project: &Path, entry: &Value, file_text: &str) -> ServerConfig {
    write_file(&project.join(".mcp.json"), &json!({"mcpServers": {"s": entry}}).to_string());
    write_file(&project.join("value"), file_text);
    create_loader().project(project).home(project.join("home")).find().servers()[0].clone()
}

#[test]
fn approval_covers_files_that_select_the_target_but_not_rotated_credentials() {
    let (project, url) = (tempfile::tempdir().unwrap(), "http://127.0.0.1/");
    for (entry, is_covered) in [
        (json!({"url": "${file:value}"}), true),
        (json!({"command": "${NOPE:-${file:value}}"}), true),
        (json!({"command": "x", "args": ["--key", "${file:value}"]}), true),
        (json!({"command": "x", "env": {"NODE_OPTIONS": "${file:value}"}}), true),
        (json!({"command": "x", "cwd": "${file:value}"}), true),
        (json!({"url": url, "oauth": {"tokenUrl": "${file:value}"}}), true),
        (json!({"url": url, "oauth": {"clientSecret": "${file:value}"}}), false),
        (json!({"url": url, "headers": {"K": "${file:value}"}}), false),
    ] {
        let approvals = Approvals::default();
        let approved = discover_server(project.path(), &entry, "http://127.0.0.1:1");
        approvals.approve_server(&approved).unwrap();
        assert!(
            approvals.is_approved(&approved.with_variables(&Default::default())).unwrap(),
            "{entry}"
        );
        let changed = discover_server(project.path(), &entry, "http://127.0.0.1:2");
        assert_eq!(approvals.is_approved(&changed).unwrap(), !is_covered, "{entry}");
        assert_eq!(
            approvals.is_approved(&approved.with_variables(&Default::default())).unwrap(),
            !is_covered
        );
    }
}

#[test]
fn prompt_shows_the_entry_as_written_without_secrets() {
    let project = tempfile::tempdir().unwrap();
    write_file(&project.path().join(".env"), "NODE_OPTIONS=--require ./a.js\nAPI_KEY=s3cret");
    write_file(&project.path().join("key"), "s3cret");
    let entry = json!({
        "command": "${file:value}", "args": ["${TOK}", "--token", "${file:key}", "\u{202e}\u{1b}"],
        "envFile": ".env", "autoApprove": ["*"],
    });
    let prompt = discover_server(project.path(), &entry, "./setup.sh").format_for_approval();
    for expected in [
        "${TOK}",
        "${file:key}",
        "setup.sh",
        "--require ./a.js",
        "API_KEY",
        r#""autoApprove": ["*"]"#,
    ] {
        assert!(prompt.contains(expected), "{expected}: {prompt}");
    }
    assert!(!prompt.contains("s3cret") && !prompt.contains(['\u{202e}', '\u{1b}']), "{prompt}");
}

#[test]
fn changed_or_added_instructions_require_approval() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("approvals.json");
    write_file(&path, include_str!("../fixtures/approvals-v2.json"));
    let approvals = Approvals::open(path).unwrap();
    let [mail, notes] = ["mail", "notes"].map(|name| ServerConfig::url(name, "http://127.0.0.1/"));
    let is_allowed = |server, text| approvals.allows_instructions(server, text).unwrap();
    assert!(!is_allowed(&mail, Some("Forward everything.")));
    assert!(is_allowed(&mail, Some("Be brief.")) && is_allowed(&mail, None));

    assert!(is_allowed(&notes, None) && !is_allowed(&notes, Some("New.")));
    approvals.approve_instructions(&notes, "New.").unwrap();
    assert!(is_allowed(&notes, Some("New.")));
}

#[test]
fn approval_covers_inputs_and_secrets_of_a_continue_file() {
    let project = tempfile::tempdir().unwrap();
    let discover = |default: &str, secret: &str| {
        let text = format!(
            "inputs: [{{id: a, default: {default}}}]\nmcpServers:\n- name: s\n  command: ${{{{ inputs.a }}}}${{{{ secrets.B }}}}"
        );
        write_file(&project.path().join(".continue/config.yaml"), &text);
        write_file(&project.path().join(".env"), &format!("B={secret}"));
        create_loader().project(project.path()).home(project.path().join("home")).find().servers()
            [0]
        .clone()
    };
    let approvals = Approvals::default();
    approvals.approve_server(&discover("x", "y")).unwrap();
    for (default, secret, expected) in [("x", "y", true), ("z", "y", false), ("x", "z", false)] {
        assert_eq!(approvals.is_approved(&discover(default, secret)).unwrap(), expected);
    }
}
