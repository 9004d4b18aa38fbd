//! A conversation, and its stored format: a log of changes, so that a step writes only what is new.

use std::borrow::Cow;
use std::mem;

use mcp_tools::__private::chat::{UiMessage, UiPart};
use mcp_tools::model::{ChatMessage, Usage};
use serde::{Deserialize, Serialize};

use crate::ChatError;
use crate::pause::Pause;
use crate::reply::Reply;

const VERSION: u32 = 1;

/// One change. The records before a turn's first are the conversation as it was then.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record<'a> {
    version: u32,
    /// The user's message, in the first record of a turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    prompt: Option<Cow<'a, UiMessage>>,
    reply_id: Cow<'a, str>,
    /// The reply's changed parts, by index.
    parts: Vec<(usize, Cow<'a, UiPart>)>,
    usage: Usage,
    /// The number of leading history messages that are unchanged. `messages` replaces the others.
    retained_count: usize,
    messages: Cow<'a, [ChatMessage]>,
    /// Applies only while this record is the last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pause: Option<Cow<'a, Pause>>,
}

#[derive(Deserialize)]
struct RecordHeader {
    version: u32,
}

/// A user's message, and the reply to it.
pub(crate) struct Turn {
    pub prompt: UiMessage,
    pub reply: Reply,
    pub first_record_index: usize,
}

#[derive(Default)]
pub(crate) struct Conversation {
    pub turns: Vec<Turn>,
    /// The model's view, with reasoning and provider state. Every call in it has a reply.
    history: Vec<ChatMessage>,
    /// The number of leading messages of `history` that have been recorded.
    recorded_message_count: usize,
    pub pause: Option<Pause>,
    stored_record_count: usize,
    unsaved_records: Vec<String>,
}

impl Conversation {
    pub fn from_records(records: &[String]) -> Result<Self, ChatError> {
        let mut conversation = Self { stored_record_count: records.len(), ..Self::default() };
        for (index, record) in records.iter().enumerate() {
            conversation.apply_record(index, decode_record(record)?)?;
        }
        conversation.recorded_message_count = conversation.history.len();
        Ok(conversation)
    }

    fn apply_record(
        &mut self,
        first_record_index: usize,
        record: Record<'_>,
    ) -> Result<(), ChatError> {
        if let Some(prompt) = record.prompt {
            self.turns.push(Turn {
                prompt: prompt.into_owned(),
                reply: Reply::default(),
                first_record_index,
            });
        }
        let reply =
            &mut self.turns.last_mut().ok_or("the first chat record has no `prompt`")?.reply;
        (reply.id, reply.usage) = (record.reply_id.into_owned(), record.usage);
        for (index, part) in record.parts {
            match reply.parts.get_mut(index) {
                Some(stored) => *stored = part.into_owned(),
                None => reply.parts.push(part.into_owned()),
            }
        }
        self.history.truncate(record.retained_count);
        self.history.extend(record.messages.into_owned());
        self.pause = record.pause.map(Cow::into_owned);
        Ok(())
    }

    pub fn history(&self) -> &[ChatMessage] {
        &self.history
    }

    /// Replaces the history, copying only the messages after the common prefix.
    pub fn set_history(&mut self, history: &[ChatMessage]) {
        let common_count =
            self.history.iter().zip(history).take_while(|(old, new)| old == new).count();
        self.recorded_message_count = self.recorded_message_count.min(common_count);
        self.history.truncate(common_count);
        self.history.extend_from_slice(&history[common_count..]);
    }

    pub fn extend_history(&mut self, messages: impl IntoIterator<Item = ChatMessage>) {
        self.history.extend(messages);
    }

    /// The reply of the last turn.
    ///
    /// # Panics
    ///
    /// If there is no turn.
    pub fn reply_mut(&mut self) -> &mut Reply {
        &mut self.turns.last_mut().expect("a run belongs to a turn").reply
    }

    /// Closes the last turn, and starts one with `prompt`. It does not change the history.
    pub fn start_turn(&mut self, prompt: UiMessage, reply_id: String) -> Result<(), ChatError> {
        self.pause = None;
        if !self.turns.is_empty() {
            self.reply_mut().close_parts();
        }
        if self.turns.last().is_some_and(|turn| {
            !turn.reply.changed_indices.is_empty() || turn.first_record_index == self.record_count()
        }) {
            self.record_changes()?;
        }
        let reply = Reply { id: reply_id, ..Reply::default() };
        self.turns.push(Turn { prompt, reply, first_record_index: self.record_count() });
        Ok(())
    }

    /// Records the changes, and returns the arguments of the write that stores them.
    pub fn take_write(&mut self) -> Result<(usize, Vec<String>), ChatError> {
        self.record_changes()?;
        let record_count = self.record_count();
        Ok((
            mem::replace(&mut self.stored_record_count, record_count),
            mem::take(&mut self.unsaved_records),
        ))
    }

    pub fn into_messages(self) -> Vec<UiMessage> {
        let messages =
            self.turns.into_iter().flat_map(|turn| [turn.prompt, turn.reply.into_message()]);
        messages.filter(|message| !message.parts.is_empty()).collect()
    }

    fn record_count(&self) -> usize {
        self.stored_record_count + self.unsaved_records.len()
    }

    fn record_changes(&mut self) -> Result<(), ChatError> {
        let record_count = self.record_count();
        let Some(Turn { prompt, reply, first_record_index }) = self.turns.last_mut() else {
            return Ok(());
        };
        let changed_indices = mem::take(&mut reply.changed_indices).into_iter();
        let retained_count = mem::replace(&mut self.recorded_message_count, self.history.len());
        let record = Record {
            version: VERSION,
            prompt: (*first_record_index == record_count).then_some(Cow::Borrowed(&*prompt)),
            reply_id: Cow::Borrowed(&reply.id),
            parts: changed_indices
                .map(|index| (index, Cow::Borrowed(&reply.parts[index])))
                .collect(),
            usage: reply.usage,
            retained_count,
            messages: Cow::Borrowed(&self.history[retained_count..]),
            pause: self.pause.as_ref().map(Cow::Borrowed),
        };
        self.unsaved_records.push(serde_json::to_string(&record)?);
        Ok(())
    }
}

fn decode_record(text: &str) -> Result<Record<'static>, ChatError> {
    let record = serde_json::from_str::<Record<'_>>(text);
    let version = match &record {
        Ok(record) => record.version,
        Err(_) => serde_json::from_str::<RecordHeader>(text)?.version,
    };
    if version != VERSION {
        return Err(format!(
            "a chat record has format {version}, and this release reads format {VERSION}"
        )
        .into());
    }
    Ok(record?)
}
