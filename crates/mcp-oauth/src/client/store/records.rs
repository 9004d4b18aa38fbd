use std::io;
use std::sync::Arc;
use std::time::Duration;

use ring::digest::{Context, SHA256};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{StoreLock, TokenStore};
use crate::client::error::{OAuthError, OAuthErrorKind, Result, fail};

/// Format 2 adds accounts, granted scopes and provider flags. A format 1 record is a format 2 record
/// without them.
const FORMAT: u32 = 2;

/// Timeout for a store operation. It exceeds the longest lock hold time, and the lease of a crashed
/// lock holder.
const STORE_TIMEOUT: Duration = Duration::from_secs(150);

/// Typed, versioned records on top of a [`TokenStore`].
#[derive(Clone)]
pub(crate) struct RecordStore(pub(crate) Arc<dyn TokenStore>);

/// A store key. Its parts are hashed, because a server URL may contain a secret and a user ID may
/// contain any character.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct StoreKey(String);

impl StoreKey {
    pub(crate) fn new(kind: &str, parts: &[&str]) -> Self {
        let mut hash = Context::new(&SHA256);
        for part in parts {
            hash.update(&(part.len() as u64).to_be_bytes());
            hash.update(part.as_bytes());
        }
        Self(format!("{kind}-{}", hex::encode(&hash.finish().as_ref()[..20])))
    }

    /// Returns the key of the record `name` that belongs to this key's record.
    pub(crate) fn derive(&self, kind: &str, name: &str) -> Self {
        Self::new(kind, &[&self.0, name])
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    record: T,
}

impl RecordStore {
    /// Loads the record for `key`. A corrupt record is treated as absent, so that a new login
    /// replaces it.
    pub(crate) async fn load<T: DeserializeOwned>(&self, key: &StoreKey) -> Result<Option<T>> {
        let Some(text) = run_with_timeout("read", self.0.load(&key.0)).await? else {
            return Ok(None);
        };
        let versioned = serde_json::from_str::<Versioned<&serde_json::value::RawValue>>(&text).ok();
        if let Some(Versioned { format, .. }) = versioned
            && format > FORMAT
        {
            fail!(
                Store,
                "the record `{}` has format {format}, but this version supports only formats up to {FORMAT}; upgrade the program",
                key.0
            );
        }
        // Discard the parse error, which may contain a token.
        let record =
            versioned.and_then(|versioned| serde_json::from_str(versioned.record.get()).ok());
        if record.is_none() {
            tracing::warn!(key = key.0, "ignoring a corrupt record in the token store");
        }
        Ok(record)
    }

    pub(crate) async fn save(
        &self,
        key: &StoreKey,
        record: &(impl Serialize + Sync),
    ) -> Result<()> {
        let text = serde_json::to_string(&Versioned { format: FORMAT, record })
            .expect("records serialize to JSON");
        run_with_timeout("write to", self.0.save(&key.0, text)).await
    }

    pub(crate) async fn remove(&self, key: &StoreKey) -> Result<()> {
        run_with_timeout("write to", self.0.remove(&key.0)).await
    }

    pub(crate) async fn lock(&self, key: &StoreKey) -> Result<StoreLock> {
        run_with_timeout("lock", self.0.lock(&key.0)).await
    }
}

async fn run_with_timeout<T>(
    verb: &str,
    operation: impl Future<Output = io::Result<T>>,
) -> Result<T> {
    let result = tokio::time::timeout(STORE_TIMEOUT, operation)
        .await
        .unwrap_or_else(|elapsed| Err(elapsed.into()));
    result.map_err(|error| {
        OAuthError::from_cause(
            OAuthErrorKind::Store,
            format!("cannot {verb} the token store"),
            error,
        )
    })
}
