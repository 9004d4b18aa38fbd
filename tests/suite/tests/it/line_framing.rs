//! Newline-delimited framing on a pipe.

use serde_json::json;

use crate::helpers::*;
use crate::mock::{MockConfig, build_text_result, for_each_config};

#[tokio::test]
async fn non_protocol_output_between_messages_is_skipped() {
    let outputs: [&[u8]; 14] = [
        b"warming cache...\n",
        b"\n\r\n  \n",
        b"\xEF\xBB\xBF",
        b"\xff\xfe not text \x00\n",
        b"\x1b[32mINFO\x1b[0m ready\n",
        b"{\"level\":30,\"msg\":\"listening\"}\n",
        b"{\"level\":\"info\",\"id\":1,\"msg\":\"a log line with an id\"}\n",
        b"{\"level\":\"warn\",\"error\":\"no cache\"}\n",
        b"got {\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/list\"}\n",
        b"{'python': 'dict'}\n",
        b"[INFO] starting\n",
        b"42\nnull\n\"text\"\n[]\n{}\n",
        b"{\"jsonrpc\":\"2.0\",\n",
        b"Content-Length: 52\r\n\r\n",
    ];
    for output in outputs {
        for_each_config(MockConfig::is_pipe, async |server| {
            server.on("*", move |reply| reply.raw(output).default_response());
            assert_calls_succeed(&server.connect().await).await;
        })
        .await;
    }
}

#[tokio::test]
async fn message_after_other_output_on_the_same_line_is_parsed() {
    for output in
        ["Loading... ", "50%\r100%\r", "\x1b[2K", "> ", r#"debug {"id":1} "#, r#"{"level":"info"}"#]
    {
        for_each_config(MockConfig::is_pipe, async |server| {
            let client = server.connect().await;
            server.on("*", move |reply| reply.raw(output).default_response());
            assert_calls_succeed(&client).await;
        })
        .await;
    }
}

#[tokio::test]
async fn message_may_end_in_crlf_and_arrive_bytewise() {
    for_each_config(MockConfig::is_pipe, async |server| {
        server.on("tools/call", |reply| {
            let line = reply.encode_response(build_text_result("größe \u{2028} 🦀")) + "\r\n";
            reply.send_bytewise(line)
        });
        assert_eq!(add_row(&server.connect().await).await.unwrap(), "größe \u{2028} 🦀");
    })
    .await;
}

#[tokio::test]
async fn final_message_before_exit_is_parsed_with_or_without_a_newline() {
    for line_ending in ["", "\n"] {
        for_each_config(MockConfig::is_pipe, async |server| {
            server.on("tools/call", move |reply| {
                let line = reply.encode_response(build_text_result("final message")) + line_ending;
                reply.raw(line).exit(0)
            });
            assert_eq!(add_row(&server.connect().await).await.unwrap(), "final message");
        })
        .await;
    }
}

#[tokio::test]
async fn echoed_request_is_not_treated_as_a_response() {
    for_each_config(MockConfig::is_pipe, async |server| {
        server.on("tools/call", |reply| {
            let request = reply.request.body.clone();
            reply.send(request).default_response()
        });
        assert_calls_succeed(&server.connect().await).await;
    })
    .await;
}

#[tokio::test]
async fn arguments_with_newlines_are_sent_on_one_line() {
    for_each_config(MockConfig::is_pipe, async |server| {
        let pretty = serde_json::to_string_pretty(&json!({"message": "a\nb"})).unwrap();
        let arguments = serde_json::value::RawValue::from_string(pretty).unwrap();
        let result = server.connect().await.call_tool("echo", arguments).await.unwrap();
        assert_eq!(get_text(&result), "a\nb");
    })
    .await;
}

#[tokio::test]
async fn message_before_other_output_on_the_same_line_is_parsed() {
    for_each_config(MockConfig::is_pipe, async |server| {
        let client = server.connect().await;
        server.on("tools/call", |reply| {
            let response = reply.encode_response(
                serde_json::json!({"content": [{"type": "text", "text": "done"}]}),
            );
            reply.raw(response + "handled\n")
        });
        assert_eq!(add_row(&client).await.unwrap(), "done");
    })
    .await;
}
