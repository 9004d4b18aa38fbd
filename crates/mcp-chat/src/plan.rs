//! Reconciles a request with the stored conversation, which is the authority.

use std::collections::HashMap;

use mcp_tools::__private::chat::{UiMessage, UiPart, generate_id};
use mcp_tools::PausedRun;
use mcp_tools::model::{ChatMessage, ChatRole};

use crate::ChatError;
use crate::conversation::Conversation;
use crate::pause::not_pending_error;
use crate::request::Action;

/// The conversation with a request applied, before its run starts.
pub(crate) struct Plan {
    pub conversation: Conversation,
    /// The run to resume, which `conversation` no longer has.
    pub resumed: Option<PausedRun>,
    /// Whether the request discards a pause.
    pub abandons_pause: bool,
}

/// `context` is the application's messages, which precede a new prompt.
pub(crate) async fn build_plan(
    records: &[String],
    action: Action,
    context: Vec<ChatMessage>,
) -> Result<Plan, ChatError> {
    let mut conversation = Conversation::from_records(records)?;
    let (mut prompts, is_regeneration, message_id) = match action {
        Action::Continue(message) => return continue_reply(conversation, &message).await,
        Action::Prompt { messages, is_regeneration, message_id } => {
            (messages, is_regeneration, message_id)
        }
    };
    let abandons_pause = conversation.pause.is_some();
    let turns = &conversation.turns;
    let turn_indices: HashMap<_, _> =
        turns.iter().enumerate().map(|(index, turn)| (&turn.prompt.id, index)).collect();
    // The browser also sends earlier messages that received no reply, whether or not they were stored.
    let mut stored_prompts = prompts
        .iter()
        .enumerate()
        .filter_map(|(index, prompt)| Some((index, *turn_indices.get(&prompt.id)?)));
    match stored_prompts.next_back() {
        None => {}
        Some((prompt_index, _)) if prompt_index + 1 < prompts.len() => {
            drop(prompts.drain(..=prompt_index))
        }
        Some((prompt_index, turn_index)) => {
            let turn = &turns[turn_index];
            let is_named = message_id.is_some_and(|id| id == turn.prompt.id || id == turn.reply.id);
            // Later turns are discarded only on request, since another tab may have added them.
            let is_replaced = is_named || is_regeneration && turn_index + 1 == turns.len();
            if !is_replaced {
                return Err(ChatError::conflict(
                    "This message has already been received; reload the conversation.",
                ));
            }
            prompts.drain(..prompt_index);
            conversation = Conversation::from_records(&records[..turn.first_record_index])?;
        }
    }
    let mut context = Some(context);
    for prompt in prompts {
        let parts: Vec<_> = prompt.parts.iter().filter_map(UiPart::to_chat_part).collect();
        conversation.start_turn(prompt, generate_id())?;
        if !parts.is_empty() {
            let message = ChatMessage::new(ChatRole::User, parts);
            conversation.extend_history(context.take().into_iter().flatten().chain([message]));
        }
    }
    if context.is_some() {
        return Err(ChatError::bad_request("The user's message has no text and no file."));
    }
    Ok(Plan { conversation, resumed: None, abandons_pause })
}

async fn continue_reply(
    mut conversation: Conversation,
    message: &UiMessage,
) -> Result<Plan, ChatError> {
    if conversation.turns.last().is_none_or(|turn| turn.reply.id != message.id) {
        return Err(not_pending_error());
    }
    let resumed = match conversation.pause.take() {
        Some(pause) => {
            let history = conversation.history().to_vec();
            Some(pause.apply_responses(message, conversation.reply_mut(), history).await?)
        }
        // A run that stopped before the model's final response can continue.
        None => {
            let is_answered =
                conversation.history().last().is_none_or(|last| last.role == ChatRole::Assistant);
            if is_answered || message.parts.iter().any(|part| part.to_decision().is_some()) {
                return Err(not_pending_error());
            }
            conversation.reply_mut().close_parts();
            None
        }
    };
    Ok(Plan { conversation, resumed, abandons_pause: false })
}
