//! Builds a model response in each API's format. Each reports 10 input and 5 output tokens.

use axum::response::Response;
use serde_json::{Value, json};

use crate::mock::{self, Api, chat_chunk};

/// A tool name and its argument text. Call IDs are `id0`, `id1` and so on, except that Gemini
/// returns none.
pub type Call<'a> = (&'a str, &'a str);

/// If `calls` is not empty, the Anthropic response starts with a thinking block, and Gemini signs
/// the first call.
pub fn build_response(api: Api, streamed: bool, text: &str, calls: &[Call]) -> Response {
    let (complete, events) = match api {
        Api::Chat => build_chat(text, calls),
        Api::Responses => build_responses(text, calls),
        Api::Anthropic => build_anthropic(text, calls),
        Api::Gemini => build_gemini(text, calls),
        Api::Ollama => {
            return crate::outcomes::encode_body(api, streamed, &build_ollama(text, calls));
        }
    };
    if streamed { mock::sse_response(events) } else { mock::json_response(complete) }
}

fn split_in_half(text: &str) -> [&str; 2] {
    text.split_at(text.len() / 2).into()
}

/// Parses `arguments`, falling back to a string: in APIs that send them as JSON values, malformed
/// arguments can only be of the wrong type.
fn parse_arguments(arguments: &str) -> Value {
    arguments.parse().unwrap_or_else(|_| arguments.into())
}

fn build_chat(text: &str, calls: &[Call]) -> (Value, Vec<Value>) {
    let finish = json!(if calls.is_empty() { "stop" } else { "tool_calls" });
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 5});
    let mut events =
        split_in_half(text).map(|half| chat_chunk(json!({"content": half}), Value::Null)).to_vec();
    let mut complete_calls = Vec::new();
    for (index, (name, arguments)) in calls.iter().enumerate() {
        let call = |arguments| json!({"index": index, "id": format!("id{index}"), "type": "function", "function": {"name": name, "arguments": arguments}});
        complete_calls.push(call(arguments));
        let rest = split_in_half(arguments)
            .map(|half| json!({"index": index, "function": {"arguments": half}}));
        events.extend(
            [call(&"")]
                .iter()
                .chain(&rest)
                .map(|call| chat_chunk(json!({"tool_calls": [call]}), Value::Null)),
        );
    }
    events.extend([
        chat_chunk(json!({}), finish.clone()),
        json!({"choices": [], "usage": usage}),
        json!("[DONE]"),
    ]);
    let message = json!({"role": "assistant", "content": text, "tool_calls": complete_calls});
    (json!({"choices": [{"message": message, "finish_reason": finish}], "usage": usage}), events)
}

fn build_responses(text: &str, calls: &[Call]) -> (Value, Vec<Value>) {
    let mut output = vec![
        json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}),
    ];
    let delta = |kind, index, half| json!({"type": kind, "item_id": "item", "output_index": index, "content_index": 0, "delta": half});
    let mut events =
        split_in_half(text).map(|half| delta("response.output_text.delta", 0, half)).to_vec();
    for (index, (name, arguments)) in calls.iter().enumerate() {
        let item = |arguments| json!({"type": "function_call", "call_id": format!("id{index}"), "name": name, "arguments": arguments});
        events.push(json!({"type": "response.output_item.added", "output_index": index + 1, "item": item(&"")}));
        events.extend(
            split_in_half(arguments)
                .map(|half| delta("response.function_call_arguments.delta", index + 1, half)),
        );
        events.push(json!({"type": "response.output_item.done", "output_index": index + 1, "item": item(arguments)}));
        output.push(item(arguments));
    }
    let usage = json!({"input_tokens": 10, "output_tokens": 5});
    let complete = json!({"id": "response", "model": "gpt-5", "status": "completed", "output": output, "usage": usage});
    events.push(json!({"type": "response.completed", "response": complete}));
    (complete, events)
}

fn build_anthropic(text: &str, calls: &[Call]) -> (Value, Vec<Value>) {
    let mut content = Vec::new();
    let mut events =
        vec![json!({"type": "message_start", "message": {"usage": {"input_tokens": 10}}})];
    let mut push_block = |complete: Value, start: Value, deltas: [Value; 2]| {
        let index = content.len();
        content.push(complete);
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.extend(
            deltas.map(
                |delta| json!({"type": "content_block_delta", "index": index, "delta": delta}),
            ),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    };
    if !calls.is_empty() {
        let deltas = [
            json!({"type": "thinking_delta", "thinking": "Hm."}),
            json!({"type": "signature_delta", "signature": "sig"}),
        ];
        push_block(
            json!({"type": "thinking", "thinking": "Hm.", "signature": "sig"}),
            json!({"type": "thinking"}),
            deltas,
        );
    }
    let deltas = split_in_half(text).map(|half| json!({"type": "text_delta", "text": half}));
    push_block(json!({"type": "text", "text": text}), json!({"type": "text", "text": ""}), deltas);
    for (index, (name, arguments)) in calls.iter().enumerate() {
        let call = |input| json!({"type": "tool_use", "id": format!("id{index}"), "name": name, "input": input});
        let deltas = split_in_half(arguments)
            .map(|half| json!({"type": "input_json_delta", "partial_json": half}));
        push_block(call(parse_arguments(arguments)), call(json!({})), deltas);
    }
    let stop = if calls.is_empty() { "end_turn" } else { "tool_use" };
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 5}}));
    events.push(json!({"type": "message_stop"}));
    (
        json!({"content": content, "stop_reason": stop, "usage": {"input_tokens": 10, "output_tokens": 5}}),
        events,
    )
}

fn build_ollama(text: &str, calls: &[Call]) -> Value {
    let calls = calls.iter().map(|(name, arguments)| json!({"function": {"name": name, "arguments": parse_arguments(arguments)}}));
    let message = json!({"content": text, "tool_calls": calls.collect::<Value>()});
    json!({"message": message, "done": true, "done_reason": "stop", "prompt_eval_count": 10, "eval_count": 5})
}

fn build_gemini(text: &str, calls: &[Call]) -> (Value, Vec<Value>) {
    let mut parts = split_in_half(text).map(|half| json!({"text": half})).to_vec();
    parts.extend(calls.iter().map(
        |(name, arguments)| json!({"functionCall": {"name": name, "args": parse_arguments(arguments)}}),
    ));
    if let Some(first_call) = parts.get_mut(2) {
        first_call["thoughtSignature"] = "sig".into();
    }
    let usage = json!({"promptTokenCount": 10, "candidatesTokenCount": 5});
    let final_chunk = |parts| json!({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}], "usageMetadata": usage});
    let chunks = parts.iter().map(|part| json!({"candidates": [{"content": {"parts": [part]}}]}));
    (final_chunk(json!(parts)), chunks.chain([final_chunk(json!([]))]).collect())
}
