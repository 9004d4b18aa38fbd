//! The serializable state of a run that is awaiting approval.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use mcp_core::types::CallToolResult;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use sha2::Sha256;

use super::calls::{CallState, PendingStep};
use super::{Decision, StepResult, ToolUse};
use crate::model::ChatMessage;

/// Format 2 adds `owner`, and calls that are awaiting input or output.
const VERSION: u32 = 2;

/// The output size of SHA-256; a shorter key would weaken the HMAC.
const MIN_KEY_BYTES: usize = 32;

/// A run that paused for approval, or for the output of a front end's tool. Store it with serde,
/// decide its [`pending`](Self::pending) calls, and pass it to [`Run::resume`](super::Run::resume), in this process or another.
///
/// Anyone who can modify the value controls which calls run, so [`sign`](Self::sign) it before
/// sending it to an untrusted party.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PausedRun {
    #[serde(deserialize_with = "deserialize_version")]
    version: u32,
    id: String,
    /// The principal key of the run's identity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) owner: Option<String>,
    pub(super) messages: Vec<ChatMessage>,
    pub(super) steps: Vec<StepResult>,
    #[serde(rename = "open")]
    pub(super) pending_step: PendingStep,
    /// The names of the tools that are sent in full although search is enabled.
    #[serde(rename = "found")]
    pub(super) included_tools: Vec<String>,
}

/// An error from deciding, signing or verifying a [`PausedRun`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PausedRunError {
    /// No call with that id is awaiting approval.
    #[error("no call with the id {0:?} is awaiting approval; use an id from `pending()`")]
    NotPending(String),
    /// No call with that id is awaiting its output.
    #[error("no call with the id {0:?} is awaiting output; use an id from `pending_outputs()`")]
    OutputNotPending(String),
    /// The signing key is too short.
    #[error("the signing key is too short; use at least {MIN_KEY_BYTES} random bytes")]
    ShortKey,
    /// The token was modified, or signed with another key.
    #[error("the paused run was modified, or signed with another key")]
    BadSignature,
    /// The token has expired.
    #[error("the paused run has expired; start the request again")]
    Expired,
    /// The token has a format that this release does not support.
    #[error("the paused run cannot be decoded: {0}")]
    Format(#[from] serde_json::Error),
}

impl PausedRun {
    pub(super) fn new(
        messages: Vec<ChatMessage>,
        steps: Vec<StepResult>,
        pending_step: PendingStep,
        included_tools: Vec<String>,
        owner: Option<String>,
    ) -> Self {
        Self {
            version: VERSION,
            id: super::generate_id(),
            owner,
            messages,
            steps,
            pending_step,
            included_tools,
        }
    }

    /// The unique id of this pause. A copy can be resumed again, which runs its approved calls
    /// again; to prevent such a replay, record the ids that were resumed.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The calls that are awaiting a decision.
    pub fn pending(&self) -> impl Iterator<Item = &ToolUse> {
        self.pending_step
            .calls
            .iter()
            .filter(|entry| matches!(entry.state, CallState::AwaitingApproval))
            .map(|entry| &entry.call)
    }

    /// Decides the pending call `call_id`. Calls that remain undecided pause the run again.
    pub fn decide(
        &mut self,
        call_id: &str,
        decision: impl Into<Decision>,
    ) -> Result<(), PausedRunError> {
        let mut entries = self.pending_step.calls.iter_mut();
        let entry = entries.find(|entry| {
            entry.call.id == call_id && matches!(entry.state, CallState::AwaitingApproval)
        });
        entry.ok_or_else(|| PausedRunError::NotPending(call_id.into()))?.decide(decision.into());
        Ok(())
    }

    /// Decides every pending call.
    pub fn decide_each<D: Into<Decision>>(mut self, mut decide: impl FnMut(&ToolUse) -> D) -> Self {
        for entry in self
            .pending_step
            .calls
            .iter_mut()
            .filter(|entry| matches!(entry.state, CallState::AwaitingApproval))
        {
            entry.decide(decide(&entry.call).into());
        }
        self
    }

    /// The calls of [front-end tools](crate::Tool::in_browser) that are awaiting their output.
    pub fn pending_outputs(&self) -> impl Iterator<Item = &ToolUse> {
        let entries = self.pending_step.calls.iter();
        entries
            .filter(|entry| matches!(entry.state, CallState::AwaitingOutput))
            .map(|entry| &entry.call)
    }

    /// Sets the result of the call `call_id`, which is one of the
    /// [`pending_outputs`](Self::pending_outputs).
    pub fn set_output(
        &mut self,
        call_id: &str,
        result: CallToolResult,
    ) -> Result<(), PausedRunError> {
        let mut entries = self.pending_step.calls.iter_mut();
        let entry = entries.find(|entry| {
            entry.call.id == call_id && matches!(entry.state, CallState::AwaitingOutput)
        });
        entry.ok_or_else(|| PausedRunError::OutputNotPending(call_id.into()))?.complete(result);
        Ok(())
    }

    /// Encodes the run as a URL-safe token, signed with HMAC-SHA256. `key` must be at least 32
    /// random bytes.
    ///
    /// The token is not encrypted: anyone who has it can read the conversation and the tool
    /// results.
    pub fn sign(
        &self,
        key: impl AsRef<[u8]>,
        valid_for: Duration,
    ) -> Result<String, PausedRunError> {
        let expires_at = unix_time().saturating_add(valid_for).as_secs();
        let mut token = format!("{expires_at}.{}", BASE64.encode(serde_json::to_vec(self)?));
        let signature = compute_mac(key.as_ref(), &token)?.finalize().into_bytes();
        token.push('.');
        BASE64.encode_string(signature, &mut token);
        Ok(token)
    }

    /// Decodes a token from [`sign`](Self::sign), if its signature is valid and it has not expired.
    pub fn verify(token: &str, key: impl AsRef<[u8]>) -> Result<Self, PausedRunError> {
        use PausedRunError::{BadSignature, Expired};
        let (signed, signature) = token.rsplit_once('.').ok_or(BadSignature)?;
        let signature = BASE64.decode(signature).map_err(|_| BadSignature)?;
        compute_mac(key.as_ref(), signed)?.verify_slice(&signature).map_err(|_| BadSignature)?;
        let (expires_at, run) = signed.split_once('.').ok_or(BadSignature)?;
        if unix_time().as_secs() >= expires_at.parse().map_err(|_| BadSignature)? {
            return Err(Expired);
        }
        Ok(serde_json::from_slice(&BASE64.decode(run).map_err(|_| BadSignature)?)?)
    }
}

fn compute_mac(key: &[u8], signed: &str) -> Result<Hmac<Sha256>, PausedRunError> {
    let mac = Hmac::new_from_slice(key).ok().filter(|_| key.len() >= MIN_KEY_BYTES);
    // The label provides domain separation from other data that is signed with this key.
    mac.map(|mac: Hmac<Sha256>| mac.chain_update("mcp paused run\0").chain_update(signed))
        .ok_or(PausedRunError::ShortKey)
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn deserialize_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        1..=VERSION => Ok(VERSION),
        other => Err(D::Error::custom(format!(
            "this paused run has format {other}, and this release reads formats 1 to {VERSION}; resume it with the release that created it"
        ))),
    }
}
