//! The dependencies that each selection of crates and features compiles.

use std::process::Command;

/// HTTP, TLS and OAuth.
const NETWORK_CRATES: &[&str] =
    &["h2", "hyper", "mcp-http", "mcp-oauth", "mcp-sse", "reqwest", "ring", "rustls"];
const ADAPTER_CRATES: &[&str] = &["genai", "redis", "reqwest", "rig-core"];

/// The dependency graph of `package` with only `features`: each crate with its enabled features.
fn resolve_dependencies(package: &str, features: &str) -> Vec<(String, Vec<String>)> {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--edges=normal,build", "--prefix=none", "--format={p}|{f}|"])
        .args(["--package", package, "--no-default-features", "--features", features])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let parse_line = |line: &str| {
        let features = line.split('|').nth(1).unwrap().split(',').map(String::from).collect();
        (line.split(' ').next().unwrap().to_owned(), features)
    };
    String::from_utf8(output.stdout).unwrap().lines().map(parse_line).collect()
}

/// The `candidates`, each `crate` or `crate/feature`, that `package` depends on with `features`.
fn find_dependencies<'a>(package: &str, features: &str, candidates: &[&'a str]) -> Vec<&'a str> {
    let graph = resolve_dependencies(package, features);
    let is_present = |candidate: &&str| {
        graph.iter().any(|(name, features)| {
            name == candidate
                || features.iter().any(|feature| format!("{name}/{feature}") == *candidate)
        })
    };
    candidates.iter().copied().filter(is_present).collect()
}

#[track_caller]
fn assert_excludes(package: &str, features: &str, forbidden: &[&str]) {
    let found = find_dependencies(package, features, forbidden);
    assert!(found.is_empty(), "{package} with [{features}] depends on {found:?}");
}

#[test]
fn stdio_through_the_facade_depends_on_no_http_tls_or_oauth() {
    assert_excludes(
        "mcp-stack",
        "stdio,client,macros,gateway,validate,apps,skills",
        NETWORK_CRATES,
    );
}

#[test]
fn stdio_through_the_single_crates_depends_on_no_http_tls_or_oauth() {
    assert_excludes("mcp-stdio", "", NETWORK_CRATES);
    assert_excludes("mcp-client", "apps,skills,validate", NETWORK_CRATES);
    assert_excludes("mcp-tools", "default,client", NETWORK_CRATES);
    assert_excludes("mcp-server", "default", NETWORK_CRATES);
    assert_excludes("mcp-host", "stdio,gateway", NETWORK_CRATES);
}

#[test]
fn a_client_depends_on_no_server() {
    let server = ["hyper/server", "jsonwebtoken", "mcp-http/server", "mcp-server"];
    assert_excludes("mcp-stack", "host,genai,macros,stdio,sse,oauth,validate,skills", &server);
    assert_excludes("mcp-host", "default", &server);
}

#[test]
fn a_server_depends_on_no_client_or_tls() {
    let client = ["hyper/client", "mcp-client", "mcp-http/client", "rustls"];
    assert_excludes("mcp-stack", "server,macros,stdio,http-server,validate,skills", &client);
}

#[test]
fn the_core_depends_on_no_runtime() {
    assert_excludes("mcp-core", "skills", &["hyper", "mio", "tokio"]);
}

#[test]
fn the_defaults_depend_on_all_transports_and_no_adapter() {
    let expected = ["hyper/client", "hyper/server", "mcp-oauth", "mcp-sse", "mcp-stdio", "rustls"];
    assert_eq!(find_dependencies("mcp-stack", "default", &expected), expected);
    assert_excludes("mcp-stack", "default", ADAPTER_CRATES);
}

#[test]
fn the_host_does_not_depend_on_the_tool_loop() {
    assert_excludes("mcp-host", "default,gateway", &["mcp-tools/generate"]);
}
