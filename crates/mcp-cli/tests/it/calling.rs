use serde_json::json;

use crate::fixture::{build_command, run_mcpctl};

#[test]
fn tools_are_listed_and_called_on_each_transport_and_protocol_generation() {
    for target in ["--url URL", "-- MCPCTL serve --url URL"] {
        for era in ["legacy", "modern"] {
            let tools = run_mcpctl(&format!("tools --json --protocol {era} {target}"))
                .assert_success()
                .parse_json();
            let add = tools.as_array().unwrap().iter().find(|tool| tool["name"] == "add").unwrap();
            assert_eq!(add["inputSchema"]["required"], json!(["a", "b"]));

            let sum = run_mcpctl(&format!("call add a=2 b=40 --protocol {era} {target}"))
                .assert_success();
            assert_eq!((&*sum.stdout, &*sum.stderr), ("42\n", "progress: 1/2\n"), "{era} {target}");
        }
    }
}

#[test]
fn json_arguments_and_results_preserve_large_integers() {
    let output = run_mcpctl(r#"call add --json --args {"a":9223372036854775000,"b":1} --url URL"#)
        .assert_success();
    assert_eq!(
        output.parse_json()["content"],
        json!([{"type": "text", "text": "9223372036854775001"}])
    );
}

#[test]
fn tool_error_is_printed_and_exits_with_1() {
    let output = run_mcpctl("call fail --json --url URL");
    assert_eq!((output.exit_code, &output.parse_json()["isError"]), (1, &json!(true)));
}

#[test]
fn control_characters_in_server_text_are_escaped() {
    let text = "text=a\u{1b}]0;title\u{7}\u{9b}2J\rb";
    assert_eq!(
        run_mcpctl(&format!("call echo {text} --url URL")).stdout,
        "a\\u{1b}]0;title\\u{7}\\u{9b}2J\\rb\n"
    );
    let json = run_mcpctl(&format!("call echo {text} --json --url URL"));
    assert!(!json.stdout.trim_end().contains(char::is_control));
    assert_eq!(json.parse_json()["content"][0]["text"], text[5..]);
    assert!(
        run_mcpctl("tools --url URL").stdout.contains("echo         Repeats \\u{1b}[31mtext.\n")
    );
}

#[test]
fn resources_prompts_and_info_are_printed() {
    assert_eq!(run_mcpctl("resources --url URL").stdout, "shop://logo  logo\n");
    assert_eq!(
        build_command("read shop://logo --url URL", &[]).output().unwrap().stdout,
        [0, 27, 255]
    );
    assert_eq!(run_mcpctl("prompts --url URL").stdout, "welcome name=…  Greets a guest.\n");
    assert_eq!(run_mcpctl("prompt welcome name=007 --url URL").stdout, "user: Welcome, 007\n");
    let info = run_mcpctl("info --json --url URL").parse_json();
    assert_eq!(
        [&info["serverInfo"]["name"], &info["protocolVersion"], &info["instructions"]],
        ["shop", "2026-07-28", "Be brief."]
    );
}

#[test]
fn bench_counts_calls_and_errors() {
    let report = run_mcpctl("bench echo text=a --calls 50 --concurrency 8 --json --url URL")
        .assert_success()
        .parse_json();
    assert_eq!([&report["calls"], &report["errors"]], [50, 0]);
    let failed_output = run_mcpctl("bench fail --calls 5 --concurrency 8 --json --url URL");
    assert_eq!((failed_output.exit_code, &failed_output.parse_json()["errors"]), (1, &json!(5)));
}

#[test]
fn completion_script_contains_subcommands() {
    assert!(run_mcpctl("completions bash").assert_success().stdout.contains("doctor"));
}
