//! Summarizes a tool set by server and topic, so that a model knows what it can search for.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use super::truncate_text;
use super::words::{is_stop_word, split_identifier};
use crate::Tool;

/// The bytes of topics that all servers share. Each server gets at least [`MIN_TOPIC_BYTES`].
const TOTAL_TOPIC_BYTES: usize = 800;
const MIN_TOPIC_BYTES: usize = 32;
const MAX_TOPIC_BYTES: usize = 400;
/// Further servers are listed without topics.
const MAX_SERVERS_WITH_TOPICS: usize = 40;
const MAX_SERVERS: usize = 200;
const MAX_SERVER_NAME_BYTES: usize = 48;

/// Words that occur in the tool names of any server, and so identify no topic.
const GENERIC_WORDS: [&str; 14] = [
    "add", "api", "create", "delete", "find", "get", "id", "list", "mcp", "remove", "retrieve",
    "set", "tool", "update",
];

/// Returns one line per server, with the most frequent words of its tools' names. It has no counts
/// and does not depend on the order of `tools`, so that it changes rarely.
pub(super) fn summarize_topics<'a>(tools: impl Iterator<Item = &'a Tool>) -> String {
    let mut servers = BTreeMap::<&str, BTreeMap<String, usize>>::new();
    for tool in tools {
        // A prefix identifies the server behind a gateway, too.
        let (server, name) =
            tool.name().split_once("__").unwrap_or((tool.server().unwrap_or("other"), tool.name()));
        let word_counts = servers.entry(server).or_default();
        for word in split_identifier(name) {
            *word_counts.entry(word.to_lowercase()).or_default() += 1;
        }
    }
    let server_count = servers.len();
    let topic_bytes =
        (TOTAL_TOPIC_BYTES / server_count.max(1)).clamp(MIN_TOPIC_BYTES, MAX_TOPIC_BYTES);
    let mut summary = String::new();
    for (index, (server, word_counts)) in servers.into_iter().take(MAX_SERVERS).enumerate() {
        let name = truncate_text(server, MAX_SERVER_NAME_BYTES).replace(char::is_control, " ");
        let _ = write!(summary, "\n{name}");
        if index < MAX_SERVERS_WITH_TOPICS {
            let topics = select_topics(&server.to_lowercase(), word_counts, topic_bytes);
            summary.extend((!topics.is_empty()).then(|| format!(": {}", topics.join(" "))));
        }
    }
    if server_count > MAX_SERVERS {
        summary.push_str("\nand more");
    }
    summary
}

fn select_topics(
    server: &str,
    mut word_counts: BTreeMap<String, usize>,
    mut remaining_bytes: usize,
) -> Vec<String> {
    let plurals: Vec<_> = word_counts.keys().filter(|word| word.ends_with('s')).cloned().collect();
    for plural in plurals {
        let singular = &plural[..plural.len() - 1];
        if word_counts.contains_key(singular) {
            let count = word_counts.remove(&plural).unwrap_or_default();
            *word_counts.entry(singular.to_owned()).or_default() += count;
        }
    }
    let mut words: Vec<_> = word_counts.into_iter().collect();
    words.sort_by_key(|(_, count)| Reverse(*count));
    let mut topics = Vec::new();
    for (word, _) in words {
        if word.len() < remaining_bytes
            && word != server
            && !word.chars().all(char::is_numeric)
            && !GENERIC_WORDS.contains(&word.as_str())
            && !is_stop_word(&word)
        {
            remaining_bytes -= word.len() + 1;
            topics.push(word);
        }
    }
    topics
}
