use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use crate::fixture::{CommandOutput, build_command, run_to_completion};

/// Starts a collector for `request_count` requests. Returns its URL, and each request as text.
fn start_collector(request_count: usize) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for stream in listener.incoming().take(request_count) {
            let (mut reader, mut head) = (BufReader::new(stream.unwrap()), String::new());
            while reader.read_line(&mut head).unwrap() > "\r\n".len() {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.unwrap().parse().unwrap()];
            reader.read_exact(&mut body).unwrap();
            sender.send(head + &String::from_utf8_lossy(&body)).unwrap();
            let response = b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";
            reader.get_mut().write_all(response).unwrap();
        }
    });
    (url, requests)
}

fn call_with_variables(variables: &[(&str, &str)]) -> CommandOutput {
    let mut command = build_command("call add a=2 b=40 --url URL", &[]);
    run_to_completion(command.envs(variables.iter().copied()), "").assert_success()
}

#[test]
fn spans_and_metrics_are_flushed_on_exit() {
    let (url, requests) = start_collector(16);
    call_with_variables(&[
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &url),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=shop"),
    ]);
    let requests: Vec<_> = requests.try_iter().collect();
    for (path, name) in
        [("/v1/traces", "tools/call add"), ("/v1/metrics", "mcp.client.operation.duration")]
    {
        let expected = [path, name, "mcpctl", "x-tenant: shop"];
        let is_match = |request: &String| expected.iter().all(|text| request.contains(text));
        assert!(requests.iter().any(is_match), "{path}: {requests:?}");
    }
}

#[test]
fn unsupported_protocol_is_a_warning() {
    let (url, requests) = start_collector(1);
    let output = call_with_variables(&[
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &url),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
    ]);
    assert!(output.stderr.contains(r#"protocol "grpc" is not supported"#), "{}", output.stderr);
    assert!(requests.try_recv().is_err());
}
