use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::fixture::{CommandOutput, run_mcpctl};

/// Starts a server that sends the same HTTP response to every request. Returns its URL.
fn start_static_server(head: &'static str, body: &'static str) -> String {
    start_scripted_server(move |_| (head, body.to_owned()))
}

/// Starts a server that passes each posted message to `respond`, which returns the response head
/// and body. If the head is empty, the request gets no response. Returns its URL.
fn start_scripted_server(
    respond: impl Fn(Value) -> (&'static str, String) + Send + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut stalled_streams = Vec::new();
        for mut stream in listener.incoming().take(50).flatten() {
            let mut request = [0; 1 << 16];
            let length = stream.read(&mut request).unwrap_or(0);
            let request = String::from_utf8_lossy(&request[..length]);
            let message = request.split_once("\r\n\r\n").and_then(|(_, body)| body.parse().ok());
            let (head, body) = respond(message.unwrap_or_default());
            if head.is_empty() {
                stalled_streams.push(stream);
                continue;
            }
            let _ = write!(
                stream,
                "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
        }
    });
    url
}

#[track_caller]
fn assert_one_error(output: CommandOutput, expected_texts: &[&str]) {
    assert_eq!(
        (output.exit_code, &*output.stdout, output.stderr.lines().count()),
        (1, "", 1),
        "{output:?}"
    );
    assert!(
        expected_texts.iter().all(|text| output.stderr.contains(text))
            && !output.stderr.contains("hunter2"),
        "{output:?}"
    );
}

#[test]
fn each_error_is_one_line_with_server_and_cause() {
    assert_one_error(
        run_mcpctl("tools -- no-such-server --key hunter2"),
        &["`no-such-server`", "not found"],
    );
    assert_one_error(
        run_mcpctl("tools -- MCPCTL serve --config absent.json"),
        &["`mcpctl", "exited with code 1", "absent.json"],
    );
    let closed_address =
        TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    assert_one_error(
        run_mcpctl(&format!("tools --url http://{closed_address}/mcp?key=hunter2")),
        &[&closed_address, "refused"],
    );
    let url =
        start_static_server("502 Bad Gateway\r\ncontent-type: text/html", "<h1>Bad gateway</h1>");
    assert_one_error(run_mcpctl(&format!("tools --url {url}")), &[&url, "502", "Bad gateway"]);
    assert_one_error(
        run_mcpctl("call ad --url URL"),
        &["127.0.0.1", "unknown tool `ad`", "add, echo"],
    );
    assert_one_error(
        run_mcpctl("call hang --timeout 0.5 --start-timeout 60 --url URL"),
        &["127.0.0.1", "hang"],
    );
}

#[test]
fn status_401_without_terminal_prints_login_command() {
    let url = start_static_server("401 Unauthorized\r\nwww-authenticate: Bearer", "");
    assert_one_error(
        run_mcpctl(&format!("tools --url {url}")),
        &["HTTP 401", &format!("run `mcpctl login --url {url}`")],
    );
}

/// Starts a modern server that declares `capabilities` and never responds to `tools/list`.
fn start_server_with_stalled_list(capabilities: Value) -> String {
    start_scripted_server(move |request| {
        let mut result = match request["method"].as_str() {
            Some("server/discover") => {
                json!({"supportedVersions": ["2026-07-28"], "capabilities": capabilities})
            }
            Some("tools/list") => return ("", String::new()),
            _ => json!({"content": [{"type": "text", "text": "done"}]}),
        };
        result["resultType"] = "complete".into();
        let response = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
        ("200 OK\r\ncontent-type: application/json", response.to_string())
    })
}

#[test]
fn tool_is_called_after_the_list_times_out() {
    let url = start_server_with_stalled_list(json!({"tools": {}}));
    let output = run_mcpctl(&format!("call probe --timeout 5 --start-timeout 60 --url {url}"));
    assert_eq!(output.assert_success().stdout, "done\n");
}

#[test]
fn server_without_list_capabilities_causes_a_warning() {
    for (capabilities, is_warning_expected) in [(json!({}), true), (json!({"prompts": {}}), false)]
    {
        let url = start_server_with_stalled_list(capabilities);
        let output = run_mcpctl(&format!("info --url {url}")).assert_success();
        let has_warning = output.stderr.contains("declares none of the capabilities");
        assert_eq!(has_warning, is_warning_expected, "{output:?}");
    }
}

#[test]
fn usage_error_exits_with_2() {
    for line in [
        "tools",
        "tools --url URL -- server",
        "tools --timeout 0 --url URL",
        "tools --header hunter2 --url URL",
        "call add --args [1] --url URL",
        "call add --args {} a=1 --url URL",
        "call add a=two b=1 --url URL",
        "run hi --model m --tool absent --url URL",
    ] {
        let output = run_mcpctl(line);
        assert!(
            output.exit_code == 2 && output.stdout.is_empty() && !output.stderr.contains("hunter2"),
            "{line}: {output:?}"
        );
    }
}

#[test]
fn call_succeeds_when_list_fails_and_duplicate_warnings_are_suppressed() {
    let url = start_scripted_server(|request| {
        let build_response =
            |result| json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
        let body = match request["method"].as_str() {
            Some("server/discover") => build_response(
                json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}, "prompts": {}}}),
            ),
            Some("tools/call") => {
                build_response(json!({"content": [{"type": "text", "text": "done"}]}))
            }
            Some("prompts/list") => build_response(json!({"prompts": vec![7; 100]})),
            _ => return ("501 Not Implemented", String::new()),
        };
        ("200 OK", body.to_string())
    });
    assert_eq!(run_mcpctl(&format!("call work --url {url}")).assert_success().stdout, "done\n");
    let stderr = run_mcpctl(&format!("prompts --url {url}")).assert_success().stderr;
    let warning = stderr.lines().next().unwrap();
    assert_eq!(stderr, format!("{warning}\n{warning} (repeat count: 99)\n"));
}
