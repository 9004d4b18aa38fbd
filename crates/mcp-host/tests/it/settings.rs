//! Instance settings, per-user expansion, tool filters and credentials of an entry.

use std::collections::BTreeMap;
use std::time::Duration;

use mcp_host::{Endpoint, Isolation, ServerConfig};

use crate::config::{create_loader, summarize_entry, write_file};
use crate::dialects::summarize_config;

#[test]
fn instance_settings_are_parsed_and_validated() {
    let text = r#"{"s": {"command": "x", "isolation": "session", "maxInstances": 3, "idle_timeout_sec": 1.5}}"#;
    assert_eq!(
        create_loader().parse(text).unwrap().servers()[0].instance_settings(),
        (Isolation::Session, Some(3), Some(Duration::from_millis(1500)))
    );
    for (field, cause) in
        [(r#""isolation": "team""#, "must be `user`"), (r#""max_instances": 0"#, "an integer")]
    {
        assert!(summarize_entry(&format!(r#"{{"command": "x", {field}}}"#)).contains(cause));
    }
}

#[test]
fn entry_is_expanded_again_with_a_users_variables() {
    let text = r#"{"s": {"command": "x", "env": {"A": "${USER_KEY}", "B": "${TOK}"}, "disabledTools": ["delete"]}}"#;
    let server = create_loader().parse(text).unwrap().servers()[0].clone().env("C", "code");
    assert_eq!(server.error().unwrap().missing_variable(), Some("USER_KEY"));
    let resolve =
        |key: &str| server.with_variables(&BTreeMap::from([("USER_KEY".into(), key.into())]));
    assert_eq!(summarize_config(&resolve("one").into()), "s: x A=one B=s3cret C=code -delete\n");
    assert_eq!(resolve("one").digest(), resolve("one").digest());
    assert_ne!(resolve("one").digest(), resolve("two").digest());
    assert!(resolve("one").with_variables(&BTreeMap::new()).error().is_some());

    let server = ServerConfig::command("s", "x", ["a"]).requires_env("MCP_TEST_USER_KEY");
    let server = server.with_variables(&[("MCP_TEST_USER_KEY".into(), "k".into())].into());
    assert_eq!(summarize_config(&server.into()), "s: x|a MCP_TEST_USER_KEY=k\n");
}

#[test]
fn digest_changes_with_a_referenced_file() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("servers.json");
    write_file(&path, r#"{"s": {"url": "http://127.0.0.1/", "headers": {"K": "${file:key}"}}}"#);
    let [first, second] = ["one", "two"].map(|key| {
        write_file(&directory.path().join("key"), key);
        create_loader().read_file(&path).unwrap().servers()[0].digest()
    });
    assert_ne!(first, second);
}

#[test]
fn misspelled_restriction_invalidates_the_entry() {
    for key in [
        "disabledTool",
        "disbaledTools",
        "excludedTools",
        "denyTools",
        "deny",
        "disallowed_tools",
        "blocklist",
        "toolFilter",
        "includeTool",
        "disabled tools",
        "disable",
        "isolaton",
    ] {
        let message = summarize_entry(&format!(r#"{{"command": "x", "{key}": ["delete"]}}"#));
        assert!(
            message.contains(&format!("`{key}` is not a setting, and appears to restrict")),
            "{message}"
        );
    }
    for key in ["allowedDirectories", "toolsets", "autoApprovedTools"] {
        assert_eq!(summarize_entry(&format!(r#"{{"command": "x", "{key}": ["a"]}}"#)), "x");
    }
}

#[test]
fn every_form_of_deny_list_applies() {
    for fields in [
        r#""disabledTools": ["delete"], "disabled_tools": []"#,
        r#""tools": {"exclude": ["delete"]}"#,
        r#""tools": {"delete": false}"#,
        r#""tools": {"delete": {"enabled": false}}"#,
    ] {
        assert_eq!(summarize_entry(&format!(r#"{{"command": "x", {fields}}}"#)), "x -delete");
    }
}

#[test]
fn authorization_without_a_credential_is_omitted() {
    for fields in [
        r#""headers": {"Authorization": "${EMPTY}"}"#,
        r#""headers": {"authorization": "Bearer ${NOPE:-}"}"#,
        r#""headers": {"Authorization": "Sentry-Bearer ${EMPTY}"}"#,
        r#""bearer_token_env_var": "EMPTY""#,
    ] {
        assert_eq!(
            summarize_entry(&format!(r#"{{"url": "http://127.0.0.1/", {fields}}}"#)),
            "Detect http://127.0.0.1/"
        );
    }
    let raw_key = r#"{"url": "http://127.0.0.1/", "headers": {"Authorization": "${TOK}"}}"#;
    assert!(summarize_entry(raw_key).ends_with("authorization=s3cret"));
}

#[test]
fn oauth_settings_are_parsed_and_unknown_ones_reported() {
    let text = r#"{"s": {"url": "http://127.0.0.1/", "oauth": {
        "params": {"prompt": "login"}, "assume_pkce": true, "token_endpoint": "http://127.0.0.1/t", "clientSecrte": "s3cret"
    }}}"#;
    let config = create_loader().parse(text).unwrap();
    let Endpoint::Url(remote) = config.servers()[0].endpoint() else { panic!("{config:?}") };
    let oauth = remote.oauth.as_ref().unwrap();
    assert!(
        oauth.assume_pkce && oauth.params["prompt"] == "login" && oauth.token_endpoint.is_some()
    );
    let [warning] = config.warnings() else { panic!("{config:?}") };
    assert_eq!(
        warning.to_string(),
        "`s`: line 2: `clientSecrte` is not an OAuth setting, and is ignored"
    );
}
