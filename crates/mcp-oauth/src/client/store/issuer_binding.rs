//! The stored issuer of a pre-registered client at one server.

use url::{Position, Url};

use super::{RecordStore, StoreKey};
use crate::client::error::Result;
use crate::client::settings::Settings;

/// A record that all users and accounts share and that a logout does not remove, so that a server
/// cannot redirect the client's credentials to another issuer when no login is stored.
pub(crate) struct IssuerBinding<'a> {
    records: &'a RecordStore,
    /// `None` if no `client_id` is configured.
    key: Option<StoreKey>,
}

impl<'a> IssuerBinding<'a> {
    pub(crate) fn new(settings: &'a Settings, server: &Url) -> Self {
        let server = server[..Position::AfterQuery].trim_end_matches('/');
        let key = settings.client_id.as_ref().map(|id| StoreKey::new("issuer", &[server, id]));
        Self { records: &settings.records, key }
    }

    pub(crate) async fn load(&self) -> Result<Option<String>> {
        let Some(key) = &self.key else { return Ok(None) };
        self.records.load(key).await
    }

    pub(crate) async fn save(&self, issuer: &str) -> Result<()> {
        let Some(key) = &self.key else { return Ok(()) };
        self.records.save(key, &issuer).await
    }
}
