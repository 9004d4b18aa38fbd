//! Builds a response of each API, as a stream or as one document.

use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use serde_json::{Value, json};

pub const CHAT: &str = "local";
pub const RESPONSES: &str = "openai_resp::gpt-5.5";
pub const ANTHROPIC: &str = "anthropic::claude-sonnet-5-5";
pub const GEMINI: &str = "gemini::gemini-3.8-flash";
pub const OLLAMA: &str = "ollama::qwen3";
pub const BEDROCK: &str = "bedrock_api::us.anthropic.claude-sonnet-4-5-20250929-v1:0";
pub const MODELS: [&str; 6] = [CHAT, RESPONSES, ANTHROPIC, GEMINI, OLLAMA, BEDROCK];

/// Each model, without and with streaming.
pub fn list_modes() -> impl Iterator<Item = (&'static str, bool)> {
    MODELS.into_iter().flat_map(|name| [(name, false), (name, true)])
}

pub fn encode_events(events: impl IntoIterator<Item = Value>) -> Vec<u8> {
    events.into_iter().flat_map(|event| format!("data: {event}\n\n").into_bytes()).collect()
}

pub fn encode_aws_event(
    message_type: &'static str,
    name: &'static str,
    payload: &Value,
) -> Vec<u8> {
    let headers = [
        (":message-type".to_owned(), message_type),
        (format!(":{message_type}-type"), name),
        (":content-type".to_owned(), "application/json"),
    ];
    let headers = headers.map(|(name, value)| Header::new(name, HeaderValue::String(value.into())));
    let mut bytes = Vec::new();
    aws_smithy_eventstream::frame::write_message_to(
        &Message::new_from_parts(headers.into(), payload.to_string()),
        &mut bytes,
    )
    .unwrap();
    bytes
}

fn split_in_half(text: &str) -> [&str; 2] {
    text.split_at(text.len() / 2).into()
}

/// A turn of `name`'s API with `content` in that API's format: a message for Chat Completions and
/// Ollama, and otherwise an array of blocks. It reports 100 input tokens, of which 60 are read from
/// the cache and 30 are written to it where the API has these counts, and 7 output tokens.
pub fn build_turn(name: &str, content: &Value, reason: &str, is_streaming: bool) -> Vec<u8> {
    let blocks = content.as_array().map_or(&[][..], Vec::as_slice);
    let (document, stream) = match name {
        RESPONSES => build_responses_turn(blocks, reason),
        ANTHROPIC => build_anthropic_turn(blocks, reason),
        BEDROCK => build_bedrock_turn(blocks, reason),
        GEMINI => {
            let usage = json!({"promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 5, "thoughtsTokenCount": 2});
            let build_chunk = |parts, reason: Option<&str>| json!({"candidates": [{"content": {"parts": parts}, "finishReason": reason}], "usageMetadata": usage});
            let chunks = blocks.chunks(1).map(|parts| build_chunk(parts, None));
            (
                build_chunk(blocks, Some(reason)),
                encode_events(chunks.chain([build_chunk(&[], Some(reason))])),
            )
        }
        OLLAMA => {
            let build_end = |message| json!({"message": message, "done": true, "done_reason": reason, "prompt_eval_count": 100, "eval_count": 7});
            let stream = format!(
                "{}\n{}\n",
                json!({"message": content, "done": false}),
                build_end(&Value::Null)
            );
            (build_end(content), stream.into())
        }
        _ => {
            let usage = json!({"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}});
            let chunks = [
                json!({"choices": [{"delta": content}]}),
                json!({"choices": [{"delta": {}, "finish_reason": reason}]}),
                json!({"choices": [], "usage": usage}),
            ];
            (
                json!({"choices": [{"message": content, "finish_reason": reason}], "usage": usage}),
                [encode_events(chunks), b"data: [DONE]\n\n".into()].concat(),
            )
        }
    };
    if is_streaming { stream } else { document.to_string().into() }
}

fn build_responses_turn(items: &[Value], reason: &str) -> (Value, Vec<u8>) {
    let status = if reason == "completed" { reason } else { "incomplete" };
    let usage = json!({"input_tokens": 100, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}});
    let response = json!({"status": status, "output": items, "usage": usage, "error": null, "incomplete_details": (status != reason).then(|| json!({"reason": reason}))});
    let mut events = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let start = json!({"type": item["type"], "id": item["id"], "call_id": item["call_id"], "name": item["name"]});
        events.push(
            json!({"type": "response.output_item.added", "output_index": index, "item": start}),
        );
        for (event_type, text) in [
            ("function_call_arguments", &item["arguments"]),
            ("output_text", &item["content"][0]["text"]),
        ] {
            let deltas = text.as_str().into_iter().flat_map(split_in_half);
            events.extend(deltas.map(|delta| json!({"type": format!("response.{event_type}.delta"), "output_index": index, "delta": delta})));
        }
        events.push(
            json!({"type": "response.output_item.done", "output_index": index, "item": item}),
        );
    }
    events.push(json!({"type": format!("response.{status}"), "response": response}));
    (response, encode_events(events))
}

fn build_anthropic_turn(blocks: &[Value], reason: &str) -> (Value, Vec<u8>) {
    let build_usage = |output_tokens| json!({"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, "output_tokens": output_tokens});
    let mut events = vec![
        json!({"type": "message_start", "message": {"type": "message", "content": [], "usage": build_usage(1)}}),
    ];
    for (index, block) in blocks.iter().enumerate() {
        let (mut start, mut deltas) = (block.clone(), Vec::new());
        for (key, value) in block.as_object().unwrap() {
            if key == "signature" {
                start[key] = "".into();
                deltas.push(json!({"type": "signature_delta", key: value}));
            } else if let ("text" | "thinking", Some(text)) = (&**key, value.as_str()) {
                start[key] = "".into();
                deltas.extend(
                    split_in_half(text)
                        .map(|half| json!({"type": format!("{key}_delta"), key: half, "estimated_tokens": (key == "thinking").then_some(8)})),
                );
            } else if key == "input" {
                start[key] = json!({});
                deltas.extend(
                    split_in_half(&value.to_string())
                        .map(|half| json!({"type": "input_json_delta", "partial_json": half})),
                );
            } else if key == "citations" {
                start[key] = json!([]);
                deltas.push(json!({"type": "citations_delta", "citation": value[0]}));
            }
        }
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.extend(
            deltas.iter().map(
                |delta| json!({"type": "content_block_delta", "index": index, "delta": delta}),
            ),
        );
        events.extend([
            json!({"type": "content_block_stop", "index": index}),
            json!({"type": "ping"}),
        ]);
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"input_tokens": null, "output_tokens": 7}}));
    events.push(json!({"type": "message_stop"}));
    (
        json!({"type": "message", "content": blocks, "stop_reason": reason, "usage": build_usage(7)}),
        encode_events(events),
    )
}

fn build_bedrock_turn(blocks: &[Value], reason: &str) -> (Value, Vec<u8>) {
    let usage = json!({"inputTokens": 10, "cacheReadInputTokens": 60, "cacheWriteInputTokens": 30, "outputTokens": 7});
    let mut events = vec![("messageStart", json!({"role": "assistant"}))];
    for (index, block) in blocks.iter().enumerate() {
        let (call, reasoning) = (&block["toolUse"], &block["reasoningContent"]["reasoningText"]);
        let deltas = if call.is_object() {
            let start = json!({"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}});
            events.push(("contentBlockStart", json!({"contentBlockIndex": index, "start": start})));
            split_in_half(&call["input"].to_string())
                .map(|half| json!({"toolUse": {"input": half}}))
                .into()
        } else if reasoning.is_object() {
            ["text", "signature"]
                .map(|key| json!({"reasoningContent": {key: reasoning[key]}}))
                .into()
        } else {
            vec![block.clone()]
        };
        events.extend(deltas.iter().map(|delta| {
            ("contentBlockDelta", json!({"contentBlockIndex": index, "delta": delta}))
        }));
    }
    events.extend([
        ("messageStop", json!({"stopReason": reason})),
        ("metadata", json!({"usage": usage})),
    ]);
    let stream = events.iter().flat_map(|(name, payload)| encode_aws_event("event", name, payload));
    (
        json!({"output": {"message": {"role": "assistant", "content": blocks}}, "stopReason": reason, "usage": usage}),
        stream.collect(),
    )
}

pub fn get_normal_reason(name: &str) -> &'static str {
    match name {
        RESPONSES => "completed",
        ANTHROPIC | BEDROCK => "end_turn",
        GEMINI => "STOP",
        _ => "stop",
    }
}

pub fn build_text_turn(name: &str, text: &str, is_streaming: bool) -> Vec<u8> {
    let content = match name {
        RESPONSES => {
            json!([{"type": "message", "id": "msg_9", "role": "assistant", "content": [{"type": "output_text", "text": text}]}])
        }
        ANTHROPIC => json!([{"type": "text", "text": text}]),
        GEMINI | BEDROCK => json!([{"text": text}]),
        _ => json!({"content": text}),
    };
    build_turn(name, &content, get_normal_reason(name), is_streaming)
}

/// Content with every kind of block that must be replayed to the API, and calls of `probe` with `n` 1 and 2.
pub fn build_rich_content(name: &str) -> Value {
    match name {
        RESPONSES => json!([
            {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Plan."}], "encrypted_content": "SIGNED-1"},
            {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search", "query": "SIGNED-2"}},
            {"type": "message", "id": "msg_1", "role": "assistant", "phase": "commentary", "status": "completed",
                "content": [{"type": "output_text", "text": "Checking.", "annotations": [{"type": "url_citation", "url": "https://example.com"}]}]},
            {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "probe", "arguments": r#"{"n":1}"#, "status": "completed"},
            {"type": "message", "id": "msg_2", "role": "assistant", "phase": "commentary", "content": [{"type": "output_text", "text": "Again.", "annotations": []}]},
            {"type": "function_call", "id": "fc_2", "call_id": "call_2", "name": "probe", "arguments": r#"{"n":2}"#},
        ]),
        ANTHROPIC => json!([
            {"type": "thinking", "thinking": "Plan.", "signature": "SIGNED-1"},
            {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "rust"}},
            {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
            {"type": "text", "text": "Checking.", "citations": [{"type": "web_search_result_location", "encrypted_index": "SIGNED-2"}]},
            {"type": "redacted_thinking", "data": "SIGNED-3"},
            {"type": "tool_use", "id": "toolu_1", "name": "probe", "input": {"n": 1}, "caller": {"type": "direct"}},
            {"type": "thinking", "thinking": "", "signature": "SIGNED-4"},
            {"type": "tool_use", "id": "toolu_2", "name": "probe", "input": {"n": 2}},
        ]),
        GEMINI => json!([
            {"text": "Plan.", "thought": true},
            {"text": "Checking."},
            {"text": "", "thoughtSignature": "SIGNED-1"},
            {"executableCode": {"language": "PYTHON", "code": "SIGNED-2"}},
            {"functionCall": {"id": "first", "name": "probe", "args": {"n": 1}}, "thoughtSignature": "SIGNED-3"},
            {"functionCall": {"name": "probe", "args": {"n": 2}}},
        ]),
        BEDROCK => json!([
            {"reasoningContent": {"reasoningText": {"text": "Plan.", "signature": "SIGNED-1"}}},
            {"reasoningContent": {"redactedContent": "SIGNED-2"}},
            {"text": "Checking."},
            {"toolUse": {"toolUseId": "tooluse_1", "name": "probe", "input": {"n": 1}}},
            {"toolUse": {"toolUseId": "tooluse_2", "name": "probe", "input": {"n": 2}}},
        ]),
        OLLAMA => {
            json!({"role": "assistant", "content": "Checking.", "thinking": "Plan.", "tool_calls": [
                {"id": "call_1", "function": {"name": "probe", "arguments": {"n": 1}}},
                {"id": "call_2", "function": {"name": "probe", "arguments": {"n": 2}}},
            ]})
        }
        _ => json!({"role": "assistant", "content": "Checking.", "reasoning_content": "Plan.",
        "reasoning_details": [{"type": "reasoning.encrypted", "data": "SIGNED-1"}, {"type": "reasoning.encrypted", "data": "SIGNED-2"}],
        "tool_calls": [
            {"id": "call_1", "type": "function", "function": {"name": "probe", "arguments": r#"{"n":1}"#}, "extra_content": {"google": {"thought_signature": "SIGNED-3"}}},
            {"id": "functions.probe:2", "type": "function", "function": {"name": "probe", "arguments": r#"{"n":2}"#}},
        ]}),
    }
}

pub fn build_rich_turn(name: &str, is_streaming: bool) -> Vec<u8> {
    build_turn(name, &build_rich_content(name), get_normal_reason(name), is_streaming)
}
