//! Handles one AI SDK chat request: reads the body from stdin and writes the UI message stream to
//! stdout.
//!
//! The last user message selects the model's script.

use std::io;

use futures_util::StreamExt;
use mcp_tools::model::{
    ChatPart, ModelError, ModelRequest, ModelResponse, Reasoning, ScriptedModel,
};
use mcp_tools::{Context, Tool, ToolSet, UiChat, stream_text, tool};

#[tool(read_only, title = "Forecast")]
fn forecast(city: String, cx: Context) -> Vec<String> {
    cx.progress(1, 2);
    vec![city, "sunny".into()]
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let chat: UiChat = serde_json::from_reader(io::stdin())?;
    let remote = Tool::new("echo", "", async || Ok("line\n\ndata: break")).with_server_name("demo");
    let messages = chat.messages();
    let prompt = messages.last().map(|message| message.text()).unwrap_or_default();
    let run = stream_text(build_scripted_model(&prompt)).messages(messages);
    let mut events = run.tools(ToolSet::from(forecast).with(remote)).ui();
    while let Some(Ok(event)) = events.next().await {
        print!("{event}");
    }
    Ok(())
}

fn build_scripted_model(prompt: &str) -> ScriptedModel {
    let model = ScriptedModel::new();
    match prompt {
        "tools" => {
            let calls =
                [("forecast", r#"{"city":"上海"}"#), ("echo", ""), ("forecast", r#"{"city":"#)];
            let reasoning = ChatPart::Reasoning(Reasoning::new("Hm."));
            model
                .calls(calls)
                .response(ModelResponse::new(vec![reasoning, ChatPart::Text("Sunny.".into())]))
        }
        "fail" => model.error(ModelError::new("the key of account 7 is wrong")),
        _ => model.with(echo_tool_results),
    }
}

/// Responds with a JSON array of all tool results in `request`.
fn echo_tool_results(request: &ModelRequest) -> Result<ModelResponse, ModelError> {
    let parts = request.messages.iter().flat_map(|message| &message.parts);
    let replies: Vec<_> =
        parts.filter_map(ChatPart::as_tool_reply).map(|reply| &reply.text).collect();
    Ok(ModelResponse::from_text(serde_json::json!(replies).to_string()))
}
