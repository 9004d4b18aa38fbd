//! Redaction of secrets that a peer receives and may echo.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;

use crate::__private::lock;
use crate::Json;

/// A secret in three encodings: JSON-escaped twice, JSON-escaped once, and verbatim.
type EscapedForms = [String; 3];

/// The registered secrets, with reference counts. The registry is process-wide because logging is,
/// and because a server's log line does not identify its call.
static REGISTRY: Mutex<BTreeMap<EscapedForms, usize>> = Mutex::new(BTreeMap::new());

/// A string that is redacted from the toolkit's logs of peer output until this value is dropped.
///
/// ```
/// use mcp_core::__private::Secret;
///
/// let key = Secret::new("sk-12345678").unwrap();
/// assert_eq!(Secret::redact_all("bad key sk-12345678"), "bad key [redacted]");
/// drop(key);
/// assert_eq!(Secret::redact_all("bad key sk-12345678"), "bad key sk-12345678");
/// ```
pub struct Secret(EscapedForms);

impl Secret {
    /// Registers `text`. Returns `None` if it is shorter than 8 bytes, which is too short for a key
    /// and would cause false matches.
    pub fn new(text: &str) -> Option<Self> {
        let escape = |text: &str| {
            let quoted = Json::from(text);
            quoted.as_str()[1..quoted.as_str().len() - 1].to_owned()
        };
        (text.len() >= 8).then(|| {
            let escaped = escape(text);
            let forms = [escape(&escaped), escaped, text.to_owned()];
            *lock(&REGISTRY).entry(forms.clone()).or_default() += 1;
            Self(forms)
        })
    }

    /// Replaces this secret in `text` with `[redacted]`. Returns `None` if it does not occur.
    pub fn redact(&self, text: &str) -> Option<String> {
        let is_present = self.0.iter().any(|form| text.contains(form));
        is_present.then(|| Self::redact_values(text, &self.0))
    }

    /// Redacts all registered secrets from `text`.
    pub fn redact_all(text: impl fmt::Display) -> String {
        Self::redact_all_with(&text.to_string(), &[])
    }

    /// Redacts all registered secrets and `others` from `text`.
    pub fn redact_all_with(text: &str, others: &[String]) -> String {
        Self::redact_values(text, lock(&REGISTRY).keys().flatten().chain(others))
    }

    /// Replaces each of `secrets` in `text` with `[redacted]`. All matches are located before any
    /// is replaced, so overlapping secrets are fully redacted.
    ///
    /// ```
    /// let secrets = ["sk-1", "sk-12345", "45-tail", ""];
    /// assert_eq!(mcp_core::__private::Secret::redact_values("a sk-12345-tail b sk-1", secrets), "a [redacted] b [redacted]");
    /// ```
    pub fn redact_values(text: &str, secrets: impl IntoIterator<Item: AsRef<str>>) -> String {
        let mut ranges = Vec::new();
        for secret in secrets.into_iter().filter(|secret| !secret.as_ref().is_empty()) {
            let matches = text.match_indices(secret.as_ref());
            ranges.extend(matches.map(|(start, secret)| (start, start + secret.len())));
        }
        ranges.sort_unstable();
        let (mut redacted, mut offset) = (String::with_capacity(text.len()), 0);
        for (start, end) in ranges {
            if start >= offset {
                redacted.extend([&text[offset..start], "[redacted]"]);
            }
            offset = offset.max(end);
        }
        redacted + &text[offset..]
    }
}

impl Drop for Secret {
    fn drop(&mut self) {
        let mut registry = lock(&REGISTRY);
        match registry.get_mut(&self.0) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(registry.remove(&self.0)),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
