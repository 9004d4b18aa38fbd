//! `mcpctl serve` as a long-running process.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Stdio};
use std::time::Duration;

use mcp_client::Client;
use mcp_http::Http;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixture::{MCPCTL, URL, build_command};

/// A gateway on a loopback port. It is killed on drop.
struct RunningGateway {
    child: Child,
    stderr: BufReader<ChildStderr>,
}

impl RunningGateway {
    fn start(project: &TempDir, servers: Value) -> Self {
        Self::start_with_config(project, &json!({ "mcpServers": servers }), &[])
    }

    fn start_with_config(project: &TempDir, config: &Value, options: &[&str]) -> Self {
        std::fs::write(project.path().join(".mcp.json"), config.to_string()).unwrap();
        let mut command = build_command("serve --http 0 --watch --config .mcp.json", options);
        command.current_dir(project).env("HOME", project.path()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        Self { stderr: BufReader::new(child.stderr.take().unwrap()), child }
    }

    /// Reads stderr up to the first line that contains `text`, and returns the rest of that line.
    fn wait_for_log(&mut self, text: &str) -> String {
        let mut lines = (&mut self.stderr).lines().map(Result::unwrap);
        let rest = lines.find_map(|line| Some(line.split_once(text)?.1.to_owned()));
        rest.unwrap_or_else(|| panic!("the gateway exited without logging {text:?}"))
    }
}

impl Drop for RunningGateway {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn watch_restarts_server_whose_secret_file_changed() {
    let project = tempfile::tempdir().unwrap();
    let token_file = project.path().join("token");
    std::fs::write(&token_file, "one").unwrap();
    let headers = json!({"X-Token": format!("${{file:{}}}", token_file.display())});
    let mut gateway =
        RunningGateway::start(&project, json!({"web": {"url": *URL, "headers": headers}}));
    gateway.wait_for_log("Serving at ");
    std::fs::write(&token_file, "two").unwrap();
    assert_eq!(gateway.wait_for_log("reloaded the config: "), "restarted `web`");
}

#[cfg(unix)]
#[test]
fn config_that_starts_the_gateway_on_itself_is_rejected() {
    let project = tempfile::tempdir().unwrap();
    // The count of starts bounds the recursion if the check fails.
    let script =
        "echo >> starts; [ $(wc -l < starts) -le 4 ] && exec \"$0\" serve --config .mcp.json";
    let entry = json!({"command": "/bin/sh", "args": ["-c", script, MCPCTL], "required": true});
    let mut gateway = RunningGateway::start(&project, json!({ "all": entry }));
    gateway.wait_for_log("starts a gateway on itself");
}

#[tokio::test]
async fn full_stderr_pipe_blocks_no_request() {
    let project = tempfile::tempdir().unwrap();
    let missing = |letter: &str| json!({"command": letter.repeat(200)});
    let mut gateway =
        RunningGateway::start(&project, json!({"a": missing("a"), "b": missing("b")}));
    let client = Client::connect(Http::new(gateway.wait_for_log("Serving at "))).await.unwrap();
    // Each failure logs over 200 bytes, and a pipe holds 64 KiB.
    for tool in ["a__echo", "b__echo"].repeat(300) {
        assert!(client.call_tool(tool, ()).await.unwrap().is_error());
    }
}

const ADA_KEY: &str = "ada-0123456789abcdef";
const BOB_KEY: &str = "bob-0123456789abcdef";

/// Sends one HTTP request to the gateway at `url`, and returns the connection without reading it.
fn send_request(url: &str, target: &str, headers: &str, body: &str) -> TcpStream {
    let address = url.trim_start_matches("http://").trim_end_matches("/mcp");
    let mut stream = TcpStream::connect(address).unwrap();
    let length = body.len();
    write!(stream, "{target} HTTP/1.1\r\n{headers}Content-Length: {length}\r\n\r\n{body}").unwrap();
    stream
}

fn send_call(url: &str, key: &str, tool: &str) -> TcpStream {
    let headers = format!(
        "Host: localhost\r\nAuthorization: Bearer {key}\r\nContent-Type: application/json\r\n\
         Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: 2026-07-28\r\n\
         Mcp-Method: tools/call\r\nMcp-Name: {tool}\r\n"
    );
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let params = json!({"name": tool, "arguments": {"text": "confidential"}, "_meta": meta});
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    send_request(url, "POST /mcp", &headers, &body.to_string())
}

fn read_status(stream: TcpStream) -> u16 {
    let line = BufReader::new(stream).lines().next().unwrap().unwrap();
    line.split(' ').nth(1).unwrap().parse().unwrap()
}

fn get_probe_status(url: &str, path: &str) -> u16 {
    read_status(send_request(url, &format!("GET {path}"), "Host: pod.example\r\n", ""))
}

/// Polls `condition`. The iteration limit only turns a hang into a failure.
fn wait_until(mut condition: impl FnMut() -> bool) {
    let poll = |_| {
        std::thread::sleep(Duration::from_millis(10));
        condition()
    };
    assert!((0..6000).any(poll), "the condition is still false after 60 s");
}

#[test]
fn audit_log_records_each_outcome_for_api_key_principals() {
    let project = tempfile::tempdir().unwrap();
    let mut config = json!({
        "mcpServers": {"shop": {"url": *URL, "required_scopes": ["shop"], "rate_limit": "2/day"}},
        "api_keys": {"ada": {"key": ADA_KEY, "scopes": ["shop"]}, "bob": {"key": BOB_KEY}},
    });
    let mut gateway =
        RunningGateway::start_with_config(&project, &config, &["--audit-log", "audit"]);
    let url = gateway.wait_for_log("Serving at ");
    let call_tool = |key, tool| read_status(send_call(&url, key, tool));
    assert_eq!(
        [call_tool("unknown-key", "shop__echo"), call_tool(BOB_KEY, "shop__echo")],
        [401, 403]
    );
    assert_eq!(
        ["shop__echo", "shop__fail", "shop__echo"].map(|tool| call_tool(ADA_KEY, tool)),
        [200, 200, 429]
    );

    config["api_keys"] = json!({"bob": {"key": BOB_KEY, "scopes": ["shop"]}});
    std::fs::write(project.path().join(".mcp.json"), config.to_string()).unwrap();
    gateway.wait_for_log("reloaded the config");
    assert_eq!(call_tool(ADA_KEY, "shop__echo"), 401);
    // Two calls have started once the third exceeds the rate limit.
    let hanging_calls = [(); 3].map(|()| send_call(&url, BOB_KEY, "shop__hang"));
    let read_log = || std::fs::read_to_string(project.path().join("audit")).unwrap();
    wait_until(|| read_log().matches("rate_limited").count() == 2);
    drop(hanging_calls);
    wait_until(|| read_log().matches('\n').count() == 9);

    let text = read_log();
    assert!(!text.contains("confidential") && !text.contains("0123456789abcdef"), "{text}");
    let summarize = |line| {
        let record: Value = serde_json::from_str(line).unwrap();
        assert!(record["time"].as_str().unwrap().ends_with('Z'));
        ["subject", "server", "tool", "outcome"]
            .map(|key| record[key].as_str().unwrap_or("-"))
            .join(" ")
    };
    assert_eq!(
        text.lines().map(summarize).collect::<Vec<_>>(),
        [
            "- - - unauthenticated",
            "bob shop echo denied",
            "ada shop echo ok",
            "ada shop fail tool_error",
            "ada shop echo rate_limited",
            "- - - unauthenticated",
            "bob shop hang rate_limited",
            "bob shop hang cancelled",
            "bob shop hang cancelled",
        ]
    );
}

#[test]
fn readiness_requires_a_server_and_json_log_counts_repetitions() {
    let project = tempfile::tempdir().unwrap();
    let mut config = json!({"mcpServers": {"bad": {"command": "a", "isolation": "none"}}});
    let mut gateway =
        RunningGateway::start_with_config(&project, &config, &["--log-format", "json"]);
    let url = gateway.wait_for_log("Serving at ").split('"').next().unwrap().to_owned();
    assert_eq!(["/healthz", "/readyz"].map(|path| get_probe_status(&url, path)), [200, 503]);

    for _ in 0..5 {
        read_status(send_call(&url, "", "bad__echo"));
    }
    let mut failure_count = 0;
    while failure_count < 5 {
        let record: Value = serde_json::from_str(&gateway.wait_for_log("")).unwrap();
        assert!(record["time"].is_string());
        if record["message"].as_str().unwrap().starts_with("upstream request failed") {
            failure_count += record["repeat_count"].as_u64().unwrap_or(1);
        }
    }
    assert_eq!(failure_count, 5);

    config["mcpServers"]["shop"] = json!({"url": *URL});
    std::fs::write(project.path().join(".mcp.json"), config.to_string()).unwrap();
    wait_until(|| get_probe_status(&url, "/readyz") == 200);
    config["mcpServers"]["bad"]["required"] = json!(true);
    std::fs::write(project.path().join(".mcp.json"), config.to_string()).unwrap();
    wait_until(|| get_probe_status(&url, "/readyz") == 503);
}
