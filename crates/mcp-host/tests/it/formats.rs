//! Files that resemble a config, YAML, and the placeholder rules of individual clients.

use mcp_host::Config;

use crate::config::{create_loader, write_file};
use crate::dialects::summarize_config;

#[test]
fn manifest_is_not_read_as_a_config() {
    for text in [
        r#"{"name": "a", "version": "1", "repository": {"url": "http://127.0.0.1/a"}}"#,
        r#"{"bugs": {"url": "http://127.0.0.1/a"}}"#,
        r#"{"id": 7, "privacy": {"url": "http://127.0.0.1/a"}}"#,
        r#"{"name": "a", "build": {"command": "make"}}"#,
        r#"{"asyncapi": "2.6.0", "servers": {"production": {"url": "http://127.0.0.1/a"}}}"#,
    ] {
        let error = create_loader().parse(text).unwrap_err().to_string();
        assert!(error.contains("not an MCP client config"), "{text}: {error}");
    }
    let config = create_loader().parse(r#"{"$schema": "s", "a": {"url": "http://127.0.0.1/a"}}"#);
    assert_eq!(summarize_config(&config.unwrap()), "a: Detect http://127.0.0.1/a\n");
}

#[test]
fn only_the_codex_file_keeps_toml_values_literal() {
    let directory = tempfile::tempdir().unwrap();
    for (file, expected) in [
        ("config.toml", "a: x|${TOK}|~/b K=${TOK}\n"),
        ("servers.toml", "a: x|s3cret|/home/ada/b K=s3cret\n"),
    ] {
        let path = directory.path().join(file);
        write_file(
            &path,
            "[mcp_servers.a]\ncommand = 'x'\nargs = ['${TOK}', '~/b']\nenv.K = '${TOK}'",
        );
        assert_eq!(summarize_config(&create_loader().read_file(path).unwrap()), expected);
    }
}

#[test]
fn invalid_yaml_error_has_line_and_cause() {
    let mut aliases = "mcpServers: {}\na0: &a0 [x, x, x, x, x, x, x, x]\n".to_owned();
    aliases
        .extend((1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(8))));
    let mut nested = "mcpServers: {}\na0: &a0 []\n".to_owned();
    nested.extend((1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)));
    for (text, line, cause) in [
        ("mcpServers:\n  a:\n    command: \"s3cret\n", 3, "invalid YAML"),
        ("mcpServers:\n  - command: s3cret\n", 2, "needs a `name`"),
        ("mcpServers: {}\n---\nmcpServers: {}\n", 3, "more than one document"),
        ("mcpServers: &a\n  b: *a\n", 2, "contains it"),
        (&aliases, 7, "16 MiB"),
        (&nested, 130, "128 levels"),
    ] {
        let error = Config::parse(text).unwrap_err();
        assert_eq!(error.line(), Some(line), "{error}");
        assert!(
            error.to_string().contains(cause) && !error.to_string().contains("s3cret"),
            "{error}"
        );
    }
}

#[test]
fn files_of_every_project_level_client_are_discovered() {
    let home = tempfile::tempdir().unwrap();
    for project in ["opencode", "opencode-2", "kiro", "mcporter", "continue"] {
        let directory = crate::dialects::fixtures_directory().join("dialects").join(project);
        let config = create_loader().var("TOKEN", "t").home(home.path()).project(directory).find();
        assert_eq!(config.get("files").unwrap().error(), None, "{project}");
    }
}

#[test]
fn claude_code_permission_denies_a_tool() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(".mcp.json");
    write_file(&path, r#"{"mcpServers": {"a": {"command": "x"}, "b": {"command": "x"}}}"#);
    write_file(
        &directory.path().join(".claude/settings.json"),
        r#"{"permissions": {"deny": ["mcp__a__delete", "mcp__b", "read"]}}"#,
    );
    let config = create_loader().read_file(path).unwrap();
    let is_exposed = |server, tool| config.get(server).unwrap().exposes_tool(tool);
    assert_eq!(
        [is_exposed("a", "read"), is_exposed("a", "delete"), is_exposed("b", "read")],
        [true, false, false]
    );
}
