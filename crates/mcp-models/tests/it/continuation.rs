//! Responses that a provider interrupts, and their continuation.

use mcp_tools::model::{ChatMessage, ChatPart, ChatRole, FinishReason};
use serde_json::json;

use crate::mock::*;
use crate::replay::run_loop;
use crate::turns::*;

fn build_gemini_segment(text: &str, reason: &str, is_streaming: bool) -> Vec<u8> {
    let candidate = json!({"content": {"parts": [{"text": text}]}, "finishReason": reason, "continuationToken": format!("after-{text}")});
    let chunk = json!({"candidates": [candidate], "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 1}});
    if is_streaming { encode_events([chunk]) } else { chunk.to_string().into() }
}

#[tokio::test]
async fn gemini_continuation_repeats_the_request_with_its_token() {
    for is_streaming in [false, true] {
        let segments = [("A", "CONTINUATION"), ("B", "CONTINUATION"), ("C", "STOP")];
        let mock = Mock::start(
            segments.map(|(text, reason)| build_gemini_segment(text, reason, is_streaming)),
        )
        .await;
        let response =
            call_model(&mock.create_model(GEMINI), &build_request(), is_streaming).await.unwrap();
        assert_eq!(
            (response.parts, response.finish_reason),
            (vec![ChatPart::Text("ABC".into())], FinishReason::Stop)
        );
        assert_eq!((response.usage.input_tokens, response.usage.output_tokens), (30, 3));
        let requests = mock.get_requests();
        let mut expected_body = requests[0].body.clone();
        expected_body["continuationToken"] = "after-B".into();
        assert_eq!((requests.len(), &requests[2].body), (3, &expected_body));
    }
}

#[tokio::test]
async fn gemini_continuation_is_bounded_and_its_failure_is_an_error() {
    for (reason, request_count) in [("CONTINUATION", 33), ("MAX_TOKENS", 1)] {
        let mock = Mock::start(vec![build_gemini_segment("A", reason, true); 40]).await;
        let response =
            call_model(&mock.create_model(GEMINI), &build_request(), true).await.unwrap();
        assert_eq!(
            (response.finish_reason, mock.get_requests().len()),
            (FinishReason::Length, request_count)
        );
    }
    let mock = Mock::start([build_gemini_segment("A", "CONTINUATION", true), Vec::new()]).await;
    let error = call_model(&mock.create_model(GEMINI), &build_request(), true).await.unwrap_err();
    assert!(error.to_string().contains("without a finish reason"), "{error}");
}

#[tokio::test]
async fn anthropic_turn_continues_after_compaction() {
    for is_streaming in [false, true] {
        let blocks = json!([{"type": "compaction", "content": "Summary."}]);
        let turns = [
            build_turn(ANTHROPIC, &blocks, "compaction", is_streaming),
            build_text_turn(ANTHROPIC, "Done.", is_streaming),
        ];
        let mock = Mock::start(turns).await;
        assert_eq!(
            run_loop(mock.create_model(ANTHROPIC), is_streaming).await.unwrap().text,
            "Done."
        );
        assert_eq!(mock.get_requests()[1].body["messages"][1]["content"], blocks);
    }
}

#[tokio::test]
async fn final_assistant_text_has_no_trailing_whitespace() {
    for name in [ANTHROPIC, BEDROCK] {
        let mut request = build_request();
        request
            .messages
            .push(ChatMessage::new(ChatRole::Assistant, vec![ChatPart::Text("Partial \n".into())]));
        assert_eq!(
            capture_body(name, &request).await["messages"][1]["content"][0]["text"],
            "Partial"
        );
        request.messages.push(ChatMessage::user("Continue."));
        assert_eq!(
            capture_body(name, &request).await["messages"][1]["content"][0]["text"],
            "Partial \n"
        );
    }
}

#[tokio::test]
async fn anthropic_calls_that_are_incomplete_or_precede_a_fallback_are_discarded() {
    let start = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let stop = |index, is_incomplete| json!({"type": "content_block_stop", "index": index, "incomplete": is_incomplete});
    let build_call = |id| json!({"type": "tool_use", "id": id, "name": "probe", "input": {}});
    let stream = encode_events([
        start(0, build_call("refused")),
        stop(0, false),
        start(1, json!({"type": "fallback"})),
        stop(1, false),
        start(2, build_call("complete")),
        stop(2, false),
        start(3, build_call("incomplete")),
        stop(3, true),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}}),
    ]);
    let response = decode_reply(ANTHROPIC, stream, false).await.unwrap();
    let ids: Vec<_> = response.tool_calls().map(|call| &*call.id).collect();
    assert_eq!((ids, response.parts.len()), (vec!["complete"], 2));
}

#[tokio::test]
async fn responses_commentary_alone_is_not_the_answer() {
    for is_streaming in [false, true] {
        let items = json!([{"type": "message", "id": "msg_1", "phase": "commentary", "content": [{"type": "output_text", "text": "Checking."}]}]);
        let turns = [
            build_turn(RESPONSES, &items, "completed", is_streaming),
            build_text_turn(RESPONSES, "Done.", is_streaming),
        ];
        let mock = Mock::start(turns).await;
        let answer = run_loop(mock.create_model(RESPONSES), is_streaming).await.unwrap();
        assert!(answer.text.ends_with("Done."), "{}", answer.text);
        assert_eq!(mock.get_requests()[1].body["input"][1]["phase"], "commentary");
    }
}
