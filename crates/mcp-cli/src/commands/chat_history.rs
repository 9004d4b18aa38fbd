//! The history that `mcpctl chat` continues from after a failed run.

use mcp_tools::model::{ChatMessage, ChatPart, ChatRole, ModelErrorKind};
use mcp_tools::{RunError, RunErrorKind};

const REMOVAL_NOTICE: &str = "[Not shown: the provider rejected the result of this call.]";

/// Returns the partial history, so that no tool runs twice. If the provider rejected the request,
/// it would reject every later one with the same input, so the last prompt or the content of the
/// last results is removed.
pub fn recover_history(error: &RunError) -> Vec<ChatMessage> {
    use ModelErrorKind::{ContextOverflow, InvalidRequest, Refusal};
    let mut messages = error.partial().messages.clone();
    if let RunErrorKind::Model(error) = error.kind()
        && matches!(error.kind(), ContextOverflow | InvalidRequest | Refusal)
        && messages.pop_if(|message| message.role == ChatRole::User).is_none()
    {
        for part in messages.last_mut().into_iter().flat_map(|message| &mut message.parts) {
            if let ChatPart::ToolReply(reply) = part {
                reply.text = REMOVAL_NOTICE.into();
                reply.images.clear();
                reply.attachments.clear();
            }
        }
    }
    messages
}

#[cfg(test)]
mod tests {
    use mcp_tools::model::{ModelError, ScriptedModel};
    use mcp_tools::{Tool, generate_text};

    use super::*;

    async fn recover_after(model: ScriptedModel, kind: ModelErrorKind) -> Vec<ChatMessage> {
        let tool = Tool::new("f", "", || async { Ok("result") });
        let run = generate_text(model.error(ModelError::new("x").with_kind(kind))).tools(tool);
        recover_history(&run.prompt("go").await.unwrap_err())
    }

    #[tokio::test]
    async fn only_rejected_input_is_removed() {
        assert_eq!(recover_after(ScriptedModel::new(), ModelErrorKind::Refusal).await, []);
        for (kind, expected) in
            [(ModelErrorKind::Refusal, REMOVAL_NOTICE), (ModelErrorKind::Quota, "result")]
        {
            let messages = recover_after(ScriptedModel::new().call("f", "{}"), kind).await;
            assert_eq!(messages[2].parts[0].as_tool_reply().unwrap().text, expected);
        }
    }
}
