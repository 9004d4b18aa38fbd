//! Selects the record that holds a login, when one user has several accounts at one server.
//!
//! Each server has a default record. The first account uses it and becomes its owner, so that a
//! program that names no account finds that login. Every other account has a record of its own.

use serde::{Deserialize, Serialize};

use super::{RecordStore, StoreKey, StoreLock};
use crate::client::error::Result;
use crate::client::login::Login;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Account {
    pub(crate) name: String,
    /// Whether the account ignores a login that was made without an account.
    pub(crate) is_exclusive: bool,
}

/// The stored login of one user and account at one server.
pub(crate) struct LoginStore {
    records: RecordStore,
    pub(crate) default_key: StoreKey,
    /// The account and the key of its own record. That record is null after a logout.
    account: Option<(Account, StoreKey)>,
}

impl LoginStore {
    pub(crate) fn new(
        records: RecordStore,
        default_key: StoreKey,
        account: Option<Account>,
    ) -> Self {
        let account = account.map(|account| {
            let key = default_key.derive("login", &account.name);
            (account, key)
        });
        Self { records, default_key, account }
    }

    /// Locks the records of all accounts, since a write may depend on the default record.
    pub(crate) async fn lock(&self) -> Result<StoreLock> {
        self.records.lock(&self.default_key).await
    }

    pub(crate) async fn load(&self) -> Result<Option<Login>> {
        let Some((account, key)) = &self.account else {
            return self.records.load(&self.default_key).await;
        };
        let is_logged_out = match self.records.load::<Option<Login>>(key).await? {
            Some(Some(login)) => return Ok(Some(Login { is_default: false, ..login })),
            record => record.is_some(),
        };
        let login = self.records.load::<Login>(&self.default_key).await?;
        Ok(login.filter(|login| match login.account.as_deref() {
            // Format 1 did not record the account, so its login may be any account's.
            None | Some("") => !is_logged_out && !account.is_exclusive,
            Some(owner) => owner == account.name,
        }))
    }

    /// Assigns a new `login` to the account, and selects its record. The caller holds the lock.
    pub(crate) async fn assign(&self, login: &mut Login) -> Result<()> {
        login.account = Some(String::new());
        let Some((account, key)) = &self.account else { return Ok(()) };
        login.account = Some(account.name.clone());
        let has_own_record = self.records.load::<Option<Login>>(key).await?.flatten().is_some();
        let default = self.records.load::<Login>(&self.default_key).await?;
        login.is_default = !has_own_record
            && match default.and_then(|login| login.account).as_deref() {
                None | Some("") => !account.is_exclusive,
                Some(owner) => owner == account.name,
            };
        Ok(())
    }

    /// Saves `login` to the record that it was loaded from or assigned. The caller holds the lock.
    pub(crate) async fn save(&self, login: &Login) -> Result<()> {
        self.records.save(self.select_key(login), login).await
    }

    /// Removes the login. The caller holds the lock.
    pub(crate) async fn remove(&self) -> Result<()> {
        let Some((_, key)) = &self.account else {
            return self.records.remove(&self.default_key).await;
        };
        let Some(login) = self.load().await? else { return Ok(()) };
        self.records.remove(self.select_key(&login)).await?;
        // Otherwise the account would continue with the default login, which may be another's.
        if self.load().await?.is_some() {
            self.records.save(key, &None::<Login>).await?;
        }
        Ok(())
    }

    fn select_key(&self, login: &Login) -> &StoreKey {
        match &self.account {
            Some((_, key)) if !login.is_default => key,
            _ => &self.default_key,
        }
    }
}
