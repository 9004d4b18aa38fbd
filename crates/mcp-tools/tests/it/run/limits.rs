//! Each limit of the loop, tested at its boundary and far above it.

use mcp_core::Json;
use mcp_core::types::{CallToolResult, Content, MediaContent, ToolDefinition};
use mcp_tools::model::{ScriptedModel, ToolReply};
use mcp_tools::provider::{Provider, SchemaError};
use mcp_tools::{StopReason, Tool, ToolSet, generate_text};

use crate::support::*;

const MIB: usize = 1 << 20;
const MAX_TEXT_BYTES: usize = 16 * MIB;

#[tokio::test]
async fn final_response_on_step_20_is_within_the_step_limit() {
    for (calls, stop) in
        [(19, StopReason::Answered), (20, StopReason::StepLimit), (5000, StopReason::StepLimit)]
    {
        let model = (0..calls).fold(ScriptedModel::new(), |model, _| model.call("a", "{}"));
        let model = model.text("done");
        let answer = generate_text(&model).tools(named_tool("a")).prompt("go").await.unwrap();
        assert_eq!((answer.stop, model.requests().len()), (stop, 20));
    }
}

#[tokio::test(start_paused = true)]
async fn at_most_16_calls_run_concurrently() {
    for calls in [16, 10_000] {
        let log = EventLog::default();
        let model = ScriptedModel::new().calls(vec![("a", "{}"); calls]).text("done");
        let answer = generate_text(&model).tools(log.slow_tool("a", 1)).prompt("go").await.unwrap();
        let running = log.take().into_iter().scan(0, |running, event| {
            *running += if event == "start a" { 1 } else { -1 };
            Some(*running)
        });
        assert_eq!((running.max(), tool_replies(&answer.messages).len()), (Some(16), calls));
    }
}

async fn get_reply(blocks: Vec<Content>) -> ToolReply {
    let result = CallToolResult::new(blocks);
    let tool = Tool::raw(ToolDefinition::new("tool"), move |_, _| {
        std::future::ready(Ok(result.clone().into()))
    });
    let model = ScriptedModel::new().call("tool", "{}").text("done");
    let answer = generate_text(&model).tools(tool).prompt("go").await.unwrap();
    tool_replies(&answer.messages)[0].clone()
}

#[tokio::test]
async fn images_are_limited_to_20_of_5_mib_each_and_15_mib_in_total() {
    for (count, size, expected_count) in [
        (20, 32, 20),
        (21, 32, 20),
        (50_000, 32, 20),
        (3, 5 * MIB, 3),
        (12, 5 * MIB, 3),
        (1, 5 * MIB + 4, 0),
    ] {
        let (data, mime_type) = (encode_png(8, 8, size), "image/png".into());
        let image = Content::Image(MediaContent { data, mime_type, ..MediaContent::default() });
        let reply = get_reply(vec![image; count]).await;
        assert_eq!(
            (reply.images.len(), reply.text.contains("Not shown")),
            (expected_count, count > expected_count)
        );
        assert!(reply.text.len() <= MAX_TEXT_BYTES);
    }
}

#[tokio::test]
async fn text_is_limited_to_16_mib_across_all_blocks() {
    for (count, size, is_truncated) in [
        (16 * 1024, 1023, false),
        (1, MAX_TEXT_BYTES + 1, true),
        (1, 60 * MIB, true),
        (200_000, 100, true),
    ] {
        let text = get_reply(vec![Content::text("x".repeat(size)); count]).await.text;
        assert!((MAX_TEXT_BYTES - 1..=MAX_TEXT_BYTES).contains(&text.len()), "{count} of {size}");
        assert_eq!(text.contains("[Truncated"), is_truncated);
    }
}

#[tokio::test]
async fn server_instructions_are_truncated_at_16_kib() {
    for length in [16 << 10, 16 * MIB] {
        let tools = ToolSet::from(named_tool("a")).with_instructions("docs", "#".repeat(length));
        let model = ScriptedModel::new().text("done");
        generate_text(&model).tools(tools).server_instructions().prompt("go").await.unwrap();
        assert_eq!(model.requests()[0].system.as_ref().unwrap().matches('#').count(), 16 << 10);
    }
}

#[test]
fn schema_size_is_limited_to_4_mib() {
    let convert = |size: usize| {
        let schema = format!(r#"{{"description":"{}"}}"#, "x".repeat(size - 18));
        Provider::Portable.convert(&schema.parse::<Json>().unwrap()).err()
    };
    assert_eq!(convert(4 * MIB), None);
    assert_eq!(
        [convert(4 * MIB + 1), convert(16 * MIB)],
        [const { Some(SchemaError::TooLarge) }; 2]
    );
}
