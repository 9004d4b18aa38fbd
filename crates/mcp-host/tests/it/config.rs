//! Placeholders, invalid input, secret redaction and file discovery.

use std::fs;
use std::path::Path;
use std::time::Duration;

use mcp_host::{Config, ConfigLoader};

use crate::dialects::summarize_config;

pub fn create_loader() -> ConfigLoader {
    ConfigLoader::new().ignore_process_env().home("/home/ada").var("TOK", "s3cret").var("EMPTY", "")
}

pub fn summarize_entry(json: &str) -> String {
    let config = create_loader().parse(&format!(r#"{{"mcpServers": {{"s": {json}}}}}"#)).unwrap();
    summarize_config(&config).trim_start_matches("s: ").trim_end().to_owned()
}

pub fn write_file(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[test]
fn placeholders_expand_once_and_preserve_shell_syntax() {
    let loader = create_loader().var("TRICKY", "${TOK}");
    for (input, expected) in [
        ("Bearer ${TOK}", "Bearer s3cret"),
        ("${env:TOK}${TOK}", "s3crets3cret"),
        ("${PORT:-80}", "80"),
        ("${env:PORT:-80}", "80"),
        ("${EMPTY:-80}", "80"),
        ("${PORT:-${TOK}}!", "s3cret!"),
        ("${PORT:-http://a:1}", "http://a:1"),
        ("${TRICKY}", "${TOK}"),
        ("~/é", "/home/ada/é"),
        ("~ada a~/b", "~ada a~/b"),
        ("$TOK 5$ 100% $é ${1%.txt} ${@} ${} ${TOK", "$TOK 5$ 100% $é ${1%.txt} ${@} ${} ${TOK"),
    ] {
        let config = loader
            .parse(&format!(r#"{{"servers": {{"s": {{"command": "x", "args": ["{input}"]}}}}}}"#))
            .unwrap();
        assert_eq!(summarize_config(&config), format!("s: x|{expected}\n"));
    }
}

#[test]
fn unset_variable_in_any_field_invalidates_only_its_server() {
    for fields in [
        r#""command": "${NOPE}""#,
        r#""command": "x", "args": ["${NOPE}"]"#,
        r#""command": "x", "env": {"A": "${env:NOPE}"}"#,
        r#""command": "x", "env": {"NOPE": "${NOPE}"}"#,
        r#""command": "x", "cwd": "${NOPE}""#,
        r#""url": "http://127.0.0.1/${NOPE}""#,
        r#""url": "http://127.0.0.1", "headers": {"A": "Bearer ${NOPE}"}"#,
        r#""url": "http://127.0.0.1", "bearer_token_env_var": "NOPE""#,
    ] {
        let config = create_loader().parse(&format!("{{\"mcpServers\": {{\n\"bad\": {{\n{fields}}},\n\"good\": {{\"command\": \"x\"}}}}}}")).unwrap();
        let error = config.get("bad").unwrap().error().unwrap();
        assert_eq!(error.missing_variable(), Some("NOPE"));
        assert_eq!(
            error.to_string(),
            "`bad`: line 3: the variable `NOPE` is not set; set it to use this server"
        );
        assert_eq!(config.get("good").unwrap().error(), None);
    }
}

#[test]
fn invalid_entry_error_names_server_and_cause() {
    for (json, cause) in [
        ("3", "the entry must be an object"),
        ("{}", "the entry needs a `command` or a `url`"),
        (r#"{"command": []}"#, "`command` is empty"),
        (r#"{"command": "C:\temp\new.exe"}"#, "escape each backslash"),
        (r#"{"command": "x", "args": "-y pkg"}"#, "`args` must be a list"),
        (r#"{"command": "x", "args": [{}]}"#, "`args` must list strings"),
        (r#"{"command": "x", "env": ["A=s3cret"]}"#, "`env` must be an object"),
        (r#"{"command": "x", "env": {"A=s3cret": ""}}"#, "a name in `env`"),
        (r#"{"command": "x", "disabled": "maybe"}"#, "`disabled` must be true or false"),
        (r#"{"command": "x", "timeout": -1}"#, "`timeout` must be a number"),
        (r#"{"command": "x", "timeout": "NaN"}"#, "`timeout` must be a number"),
        (r#"{"command": "x", "envFile": "absent.env"}"#, "absent.env`: cannot read the file"),
        (r#"{"command": "x", "envFile": "."}"#, "not a regular file"),
        (r#"{"command": "x", "args": ["${input:my-key}"]}"#, "set `MCP_INPUT_MY_KEY`"),
        (r#"{"command": "x", "url": "http://127.0.0.1"}"#, "are both set"),
        (r#"{"type": "ws", "url": "ws://127.0.0.1"}"#, "`type` must be `stdio`, `http` or `sse`"),
        (r#"{"type": "sse", "command": "x"}"#, "needs a `url`"),
        (r#"{"url": "localhost:80/mcp?key=s3cret"}"#, "must start with http://"),
        (
            r#"{"url": "http://127.0.0.1", "headers": {"A": "s3cret\r\nB: c"}}"#,
            "contains a line break",
        ),
        (
            r#"{"url": "http://127.0.0.1", "headers": {"A: s3cret": ""}}"#,
            "a header's name is not valid",
        ),
        (
            r#"{"url": "http://127.0.0.1", "bearer_token_env_var": "s3cret"}"#,
            "not the token itself",
        ),
    ] {
        let message = summarize_entry(json);
        assert!(
            message.starts_with("`s`: line 1: ") && message.contains(cause),
            "{json}: {message}"
        );
        assert!(!message.contains("s3cret"), "{message}");
    }
}

#[test]
fn syntax_error_reports_line_without_source_text() {
    for (text, line, cause) in [
        (
            "{\n\"mcpServers\": {\n\"a\": {\"command\": \"s3cret\" \"args\": []}}}",
            3,
            "invalid JSON",
        ),
        (
            "{\n\"mcpServers\": {\"a\": {\"command\": \"C:\\Users\\s3cret\"}}}",
            2,
            "escape each backslash",
        ),
        ("{\n\n“mcpServers”: {}}", 3, "curly quotes"),
        ("```json\n{}\n```", 1, "code fence"),
        ("{\"mcpServers\":\n[]}", 2, "must be an object"),
        ("[mcp_servers.a]\ncommand = \"x\"\nkey = s3cret\n", 3, "invalid TOML"),
        (&"[".repeat(100_000), 1, "nesting"),
    ] {
        let error = create_loader().parse(text).unwrap_err();
        assert_eq!(error.line(), Some(line), "{error}");
        assert!(
            error.to_string().contains(cause) && !format!("{error:?}").contains("s3cret"),
            "{error}"
        );
    }
    assert!(create_loader().parse(" \n").unwrap_err().to_string().contains("the file is empty"));
    assert!(
        create_loader()
            .parse(r#"{"mcpservers": {"a": {}}}"#)
            .unwrap_err()
            .to_string()
            .contains("expected `mcpServers`")
    );
}

#[test]
fn program_path_with_spaces_is_not_split() {
    assert_eq!(summarize_entry(r#"{"command": "/opt/My Tools/server"}"#), "/opt/My Tools/server");
    assert_eq!(
        summarize_entry(r#"{"command": "C:\\Program Files\\s.exe"}"#),
        "C:\\Program Files\\s.exe"
    );
    assert_eq!(
        summarize_entry(r#"{"command": "\"C:\\Program Files\\s.exe\""}"#),
        "C:\\Program Files\\s.exe"
    );
    assert_eq!(summarize_entry(r#"{"command": "my server", "args": ["a b"]}"#), "my server|a b");
    assert_eq!(summarize_entry(r#"{"command": "npx -y @scope/server"}"#), "npx|-y|@scope/server");
}

#[test]
fn timeout_unit_is_inferred_from_value() {
    for (input, seconds, has_warning) in [
        ("30", 30.0, false),
        ("\"30.0\"", 30.0, false),
        ("60000", 60.0, false),
        ("2000", 2.0, true),
        ("1800", 1800.0, true),
    ] {
        let config = create_loader()
            .parse(&format!(r#"{{"s": {{"command": "x", "timeout": {input}}}}}"#))
            .unwrap();
        assert_eq!(config.servers()[0].timeouts().1, Some(Duration::from_secs_f64(seconds)));
        assert_eq!(config.warnings().len(), usize::from(has_warning));
    }
    assert_eq!(summarize_entry(r#"{"command": "x", "timeout": 0}"#), "x");
    assert_eq!(summarize_entry(r#"{"command": "x", "timeout": 1e300}"#), "x call 31536000s");
}

#[test]
fn unknown_key_and_duplicate_name_produce_warnings() {
    let config = create_loader()
        .parse("{\"mcpServers\": {\"a\": {},\n\"a\": {\"command\": \"x\", \"color\": true}}}")
        .unwrap();
    let warnings: Vec<_> = config.warnings().iter().map(ToString::to_string).collect();
    assert!(warnings[0].starts_with("`a`: line 2: duplicate server name"), "{warnings:?}");
    assert!(warnings[1].starts_with("`a`: line 2: `color` is not a setting"), "{warnings:?}");
    assert_eq!(summarize_config(&config), "a: x\n");
}

#[test]
fn debug_output_redacts_secrets() {
    let config = create_loader().parse(
        r#"{"mcpServers": {
            "a": {"command": "x", "args": ["--key=${TOK}"], "env": {"KEY": "${TOK}"}},
            "b": {"url": "http://me:s3cret@127.0.0.1/s3cret?k=s3cret", "headers": {"K": "${TOK}"}, "oauth": {"clientSecret": "${TOK}"}}
        }}"#,
    );
    assert_eq!(summarize_config(config.as_ref().unwrap()).matches("s3cret").count(), 7);
    assert!(!format!("{config:?} {:?}", create_loader()).contains("s3cret"));
}

#[test]
fn env_file_error_reports_its_path_and_line() {
    let directory = tempfile::tempdir().unwrap();
    let (file, env) = (directory.path().join("servers.json"), directory.path().join(".env"));
    write_file(
        &file,
        r#"{"s": {"url": "http://127.0.0.1/", "headers": {"K": "${KEY}"}, "envFile": ".env"}}"#,
    );
    write_file(&env, "PEM=\"one\ntwo\"\nKEY = 'a \"b\" #c'\n");
    assert_eq!(
        summarize_config(&create_loader().read_file(&file).unwrap()),
        "s: Detect http://127.0.0.1/ k=a \"b\" #c\n"
    );

    write_file(&env, "A=1\n\nKEY=\"s3cret\n");
    let config = create_loader().read_file(&file).unwrap();
    let error = config.servers()[0].error().unwrap();
    assert_eq!(
        error.to_string(),
        format!("`s`: {}, line 3: unterminated quoted value", env.display())
    );
}

#[test]
fn discovered_files_merge_with_project_precedence() {
    let directory = tempfile::tempdir().unwrap();
    let (project, home) = (directory.path().join("project"), directory.path().join("home"));
    let server = |name: &str, port| format!(r#""{name}": {{"url": "http://127.0.0.1:{port}"}}"#);
    write_file(
        &project.join(".mcp.json"),
        &format!(r#"{{"mcpServers": {{{}, {}}}}}"#, server("a", 1), server("off", 1)),
    );
    write_file(
        &project.join(".claude/settings.local.json"),
        r#"{"disabledMcpjsonServers": ["off"]}"#,
    );
    write_file(&project.join(".zed/settings.json"), r#"{"vim_mode": true}"#);
    write_file(&project.join(".vscode/mcp.json"), "{\n\n,");
    write_file(
        &home.join(".claude.json"),
        &format!(
            r#"{{"mcpServers": {{{}, {}}}, "projects": {{{project:?}: {{"mcpServers": {{{}}}}}, "/other": {{"mcpServers": {{{}}}}}}}}}"#,
            server("a", 2),
            server("b", 2),
            server("b", 3),
            server("c", 4),
        ),
    );
    let config: Config = create_loader().project(&project).home(&home).find();
    assert_eq!(
        summarize_config(&config),
        "a: Detect http://127.0.0.1:1\nb: Detect http://127.0.0.1:3\noff: Detect http://127.0.0.1:1 disabled\n"
    );
    let [warning] = config.warnings() else { panic!("{:?}", config.warnings()) };
    assert_eq!(
        (warning.file(), warning.line()),
        (Some(&*project.join(".vscode/mcp.json")), Some(3))
    );
}

#[test]
fn oversized_file_or_expanded_value_is_rejected() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(65 << 20).unwrap();
    assert!(
        create_loader()
            .read_file(file.path())
            .unwrap_err()
            .to_string()
            .contains("larger than 64 MiB")
    );

    let loader = create_loader().var("K", "x".repeat(1024));
    for (repeat_count, is_within_limit) in [(1024, true), (1025, false), (100_000, false)] {
        let argument = "${K}".repeat(repeat_count);
        let text = format!(r#"{{"mcpServers":{{"s":{{"command":"a","args":["{argument}"]}}}}}}"#);
        let config = loader.parse(&text).unwrap();
        let error = config.servers()[0].error().map(ToString::to_string);
        assert_eq!(error.map(|error| error.contains("1 MiB")), (!is_within_limit).then_some(true));
    }
}
