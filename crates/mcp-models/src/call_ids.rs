//! Maps the call ids of a history to ids that are unique and valid for an API.

use std::borrow::Cow;
use std::collections::HashMap;

use sha2::{Digest, Sha256};

use crate::api::Api;
use crate::family::Family;

/// The mapping is deterministic, so that a request's prefix is the same in every later request.
pub(crate) struct CallIds<'a> {
    is_valid: fn(&str) -> bool,
    /// The number of earlier calls with each id, not counting the first.
    repeat_counts: HashMap<&'a str, u64>,
}

impl<'a> CallIds<'a> {
    pub fn new(api: Api, family: Family) -> Self {
        let is_valid: fn(&str) -> bool = match (api, family) {
            (Api::Chat | Api::Bedrock, Family::Mistral) => {
                |id| id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
            }
            (Api::Anthropic | Api::Bedrock | Api::Responses, _) | (_, Family::Claude(..)) => |id| {
                let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
                (1..=64).contains(&id.len()) && id.bytes().all(is_allowed)
            },
            (_, Family::Gpt(_) | Family::OSeries) => |id| (1..=40).contains(&id.len()),
            // Some models depend on their own id format, such as Kimi's `functions.NAME:0`.
            _ => |id| !id.is_empty(),
        };
        Self { is_valid, repeat_counts: HashMap::new() }
    }

    /// Returns the id to send for the next call of the history.
    pub fn map_call(&mut self, id: &'a str) -> Cow<'a, str> {
        self.repeat_counts.entry(id).and_modify(|count| *count += 1).or_default();
        self.map_reply(id)
    }

    /// Returns the id that was sent for the latest call with `id`.
    pub fn map_reply(&self, id: &'a str) -> Cow<'a, str> {
        let repeat_count = self.repeat_counts.get(id).copied().unwrap_or_default();
        if repeat_count == 0 && (self.is_valid)(id) {
            return id.into();
        }
        let digest =
            Sha256::new().chain_update(repeat_count.to_le_bytes()).chain_update(id).finalize();
        let to_character = |byte: &u8| char::from(ALPHABET[usize::from(*byte) % ALPHABET.len()]);
        digest.iter().take(ID_LENGTH).map(to_character).collect()
    }
}

/// Mistral requires exactly nine letters or digits, which every other API accepts too.
const ID_LENGTH: usize = 9;
const ALPHABET: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// Generates an id for a call that the provider sent without one.
pub(crate) fn generate_call_id() -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(ID_LENGTH).collect()
}
