use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::fixture::{CommandOutput, build_command, run_to_completion};

/// Starts an OpenAI-compatible mock that calls `add`, then responds with the tool count, the
/// message count and the tool result. Returns its base URL.
fn start_mock_model() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().take(10).flatten() {
            let mut reader = BufReader::new(&stream);
            reader
                .by_ref()
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .for_each(drop);
            let request: Value =
                serde_json::Deserializer::from_reader(reader).into_iter().next().unwrap().unwrap();
            let (messages, tool_count) = (
                request["messages"].as_array().unwrap(),
                request["tools"].as_array().unwrap().len(),
            );
            let (delta, reason) = match messages.last().filter(|message| message["role"] == "tool")
            {
                Some(tool_message) => (
                    json!({"content": format!("{tool_count} tools, {} messages: {}", messages.len(), tool_message["content"])}),
                    "stop",
                ),
                None => {
                    let function = json!({"name": "add", "arguments": r#"{"a":2,"b":40}"#});
                    (
                        json!({"tool_calls": [{"index": 0, "id": "1", "type": "function", "function": function}]}),
                        "tool_calls",
                    )
                }
            };
            let [delta, mut end] =
                [json!({"delta": delta}), json!({"delta": {}, "finish_reason": reason})]
                    .map(|choice| json!({"choices": [choice]}));
            end["usage"] = json!({
                "prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 105,
                "prompt_tokens_details": {"cached_tokens": 60},
            });
            let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close";
            write!(&stream, "{head}\r\n\r\ndata: {delta}\n\ndata: {end}\n\ndata: [DONE]\n\n")
                .unwrap();
        }
    });
    url
}

fn run_with_model(line: &str, input: &str) -> CommandOutput {
    run_to_completion(
        &mut build_command(
            &format!("{line} --model m --tool add --url URL --base-url"),
            &[&start_mock_model()],
        ),
        input,
    )
}

#[test]
fn model_text_goes_to_stdout_and_tool_calls_to_stderr() {
    let output = run_with_model("run sum --yes", "").assert_success();
    assert_eq!(
        (&*output.stdout, &*output.stderr),
        (
            "2 tools, 3 messages: \"42\"\n",
            "-> add {\"a\":2,\"b\":40}\n<- add 42\nTokens: 200 input (120 cached, 0 written to the cache), 10 output\n"
        )
    );
}

#[test]
fn tool_runs_only_after_user_approval() {
    assert!(run_with_model("run sum", "y\n").assert_success().stdout.contains("42"));
    assert!(!run_with_model("run sum", "\n").assert_success().stdout.contains("42"));
    let without_input = run_with_model("run sum", "");
    assert!(
        without_input.exit_code == 1
            && without_input.stderr.contains("--yes")
            && !without_input.stderr.contains("42"),
        "{without_input:?}"
    );
}

#[test]
fn chat_preserves_message_history() {
    assert_eq!(
        run_with_model("chat --yes", "one\n\ntwo\n").assert_success().stdout,
        "2 tools, 3 messages: \"42\"\n2 tools, 7 messages: \"42\"\n"
    );
}

#[test]
fn chat_ends_with_the_usage_of_all_prompts() {
    let stderr = run_with_model("chat --yes", "one\ntwo\n").assert_success().stderr;
    assert!(
        stderr.ends_with("Tokens: 400 input (240 cached, 0 written to the cache), 20 output\n"),
        "{stderr}"
    );
}

#[test]
fn token_budget_stops_a_run() {
    let output = run_with_model("run sum --yes --token-budget 100", "");
    assert!(
        output.exit_code == 1 && output.stderr.contains("increase --token-budget"),
        "{output:?}"
    );
}
