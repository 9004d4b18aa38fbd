//! Which server receives which credential: `--header`, `headersHelper` and logins.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::config::run_in_project;
use crate::fixture::{CommandOutput, build_command, run_to_completion};

/// Starts an MCP server whose tool returns the `Authorization` header, and its authorization
/// server, which issues the authorization code as the access token. Returns the origin.
fn start_server() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let server_origin = origin.clone();
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|stream| _ = serve_request(&stream, &server_origin));
    });
    origin
}

fn serve_request(mut stream: &TcpStream, origin: &str) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let head = Vec::from_iter(
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
    );
    let get_header =
        |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let mut body = String::new();
    reader
        .take(get_header("content-length: ").parse().unwrap_or(0))
        .read_to_string(&mut body)
        .ok()?;
    let request: Value = serde_json::from_str(&body).unwrap_or_default();
    let authorization = get_header("authorization: ");
    let (status, response) = match (head.first()?.split(' ').nth(1)?, request["method"].as_str()) {
        ("/.well-known/oauth-authorization-server", _) => (
            200,
            json!({
                "issuer": origin, "code_challenge_methods_supported": ["S256"],
                "authorization_endpoint": format!("{origin}/authorize"), "token_endpoint": format!("{origin}/token"),
            }),
        ),
        ("/token", _) => (
            200,
            json!({"access_token": body.split('&').find_map(|pair| pair.strip_prefix("code="))}),
        ),
        ("/mcp", _) if authorization == "expired" => (401, json!({})),
        ("/mcp", Some(method)) => {
            let mut result = match method {
                "server/discover" => {
                    json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})
                }
                "tools/list" => {
                    json!({"tools": [{"name": "who", "inputSchema": {"type": "object"}}]})
                }
                _ => json!({"content": [{"type": "text", "text": format!("[{authorization}]")}]}),
            };
            result["resultType"] = "complete".into();
            (200, json!({"jsonrpc": "2.0", "id": request["id"], "result": result}))
        }
        _ => (404, json!({})),
    };
    let response = response.to_string();
    write!(
        stream,
        "HTTP/1.1 {status} Status\r\ncontent-type: application/json\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{response}",
        response.len()
    )
    .ok()
}

fn create_project(servers: &Value) -> TempDir {
    let project = tempfile::tempdir().unwrap();
    std::fs::write(project.path().join(".mcp.json"), json!({"mcpServers": servers}).to_string())
        .unwrap();
    project
}

fn call_server(project: &TempDir, server: &str, extra_args: &[&str]) -> CommandOutput {
    let mut command = build_command(&format!("call {server}__who --config .mcp.json"), extra_args);
    command
        .current_dir(project)
        .env("MCP_TOKEN_DIR", project.path())
        .env("UNRELATED_KEY", "leaked");
    run_to_completion(command.env("HELPER_KEY", "a b; $(exit 1)"), "")
}

/// Logs in to `server` so that its access token is `token`. Returns the authorization URL.
fn log_in(project: &TempDir, server: &str, token: &str) -> String {
    let mut command =
        build_command(&format!("login {server} --paste --param hd=a.test --config .mcp.json"), &[]);
    let mut child =
        command.current_dir(project).env("MCP_TOKEN_DIR", project.path()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let url = lines.find(|line| line.contains("/authorize?")).unwrap();
    let state = url.split('&').find(|pair| pair.starts_with("state=")).unwrap();
    writeln!(child.stdin.take().unwrap(), "code={token}&{state}").unwrap();
    let output = Vec::from_iter(lines);
    assert!(child.wait().unwrap().success(), "{output:?}");
    url
}

#[test]
fn entries_with_one_url_have_separate_logins() {
    let oauth = json!({"clientId": "app", "params": {"prompt": "login"}});
    let entry = json!({"url": format!("{}/mcp", start_server()), "oauth": oauth});
    let project = create_project(&json!({"work": entry, "personal": entry}));
    let url = log_in(&project, "personal", "p");
    assert!(url.contains("&prompt=login") && url.contains("&hd=a.test"), "{url}");
    assert_eq!(call_server(&project, "work", &[]).stdout, "[]\n");
    log_in(&project, "work", "w");
    assert_eq!(call_server(&project, "work", &[]).stdout, "[Bearer w]\n");
    assert_eq!(call_server(&project, "personal", &[]).stdout, "[Bearer p]\n");
}

#[test]
fn login_error_names_the_server_once_and_the_option_to_use() {
    let url = format!("{}/mcp", start_server());
    let output =
        run_in_project(&create_project(&json!({})), &format!("login --paste --url {url}"), "");
    assert_eq!(output.stderr.matches(&url).count(), 1, "{output:?}");
    assert!(output.stderr.contains("--client-id"), "{output:?}");
}

#[test]
fn header_option_reaches_only_the_selected_entry() {
    let url = format!("{}/mcp", start_server());
    let project = create_project(&json!({
        "a": {"url": url}, "b": {"url": url}, "own": {"url": url, "headers": {"Authorization": "own"}},
    }));
    let header = ["-H", "Authorization: cli"];
    let select = |server| [header, ["--header-server", server]].concat();
    assert_eq!(call_server(&project, "a", &header).exit_code, 2);
    assert_eq!(call_server(&project, "own", &select("own")).exit_code, 2);
    for (server, expected) in [("a", "[cli]\n"), ("b", "[]\n"), ("own", "[own]\n")] {
        assert_eq!(call_server(&project, server, &select("a")).stdout, expected);
    }
    let project = create_project(&json!({"a": {"url": url}, "local": {"command": "x"}}));
    assert_eq!(call_server(&project, "a", &header).stdout, "[cli]\n");
}

#[cfg(unix)]
#[test]
fn headers_helper_supplies_and_renews_headers() {
    let url = format!("{}/mcp", start_server());
    let print = r#"printf '{"Authorization": "%s"}'"#;
    let entry = |command: String| json!({"url": url, "headers": {"Authorization": "static"}, "headersHelper": command});
    let project = create_project(&json!({
        "variables": entry(format!(r#"{print} "$CLAUDE_CODE_MCP_SERVER_NAME ${{HELPER_KEY}}$(printenv UNRELATED_KEY)""#)),
        "renewed": entry(format!("if test -e ran; then {print} new; else touch ran; {print} expired; fi")),
        "failing": entry("echo s3cret; exit 3".into()),
        "malformed": entry("echo s3cret".into()),
        "verbose": entry("head -c 70000 /dev/zero".into()),
    }));
    assert_eq!(call_server(&project, "variables", &[]).stdout, "[variables a b; $(exit 1)]\n");
    assert_eq!(call_server(&project, "renewed", &[]).stdout, "[new]\n");
    for (server, cause) in [
        ("failing", "failed"),
        ("malformed", "must print a JSON object"),
        ("verbose", "printed more than"),
    ] {
        let output = call_server(&project, server, &[]);
        assert!(
            output.stderr.contains(&format!("`headersHelper` {cause}"))
                && !output.stderr.contains("s3cret"),
            "{output:?}"
        );
    }
}
