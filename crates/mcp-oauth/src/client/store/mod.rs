mod file;
mod issuer_binding;
mod logins;
mod memory;
mod records;

use std::sync::Arc;
use std::{fmt, io};

use mcp_core::BoxFuture;

pub use file::FileTokenStore;
pub(crate) use issuer_binding::IssuerBinding;
pub(crate) use logins::{Account, LoginStore};
pub use memory::MemoryTokenStore;
pub(crate) use records::{RecordStore, StoreKey};

/// Storage for logins: a string key-value store with a lock per key.
///
/// Keys are at most 80 characters of `[a-z0-9-]`. Values are versioned JSON of a few kilobytes;
/// they contain secrets and must be kept private. A store may evict a value that has not been saved
/// for months, which forces a new login.
pub trait TokenStore: Send + Sync + 'static {
    /// Returns the value last saved under `key`.
    fn load<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<Option<String>>>;

    /// Atomically replaces the value of `key`: a concurrent reader, or a reader after a crash, sees
    /// either the old or the new value.
    fn save<'a>(&'a self, key: &'a str, value: String) -> BoxFuture<'a, io::Result<()>>;

    /// Removes the value of `key`, if it exists.
    fn remove<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<()>>;

    /// Acquires the exclusive lock for `key` among all users of this store, waiting if necessary.
    ///
    /// The lock ensures that a single-use refresh token is used only once. It does not block the
    /// other methods, and must be released if its holder crashes. It is held for one or two
    /// requests of at most 30 s each, and never during user interaction, so a two-minute lease is
    /// sufficient. The caller implements a timeout by dropping the future.
    fn lock<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<StoreLock>>;
}

impl<S: TokenStore + ?Sized> TokenStore for Arc<S> {
    fn load<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<Option<String>>> {
        (**self).load(key)
    }

    fn save<'a>(&'a self, key: &'a str, value: String) -> BoxFuture<'a, io::Result<()>> {
        (**self).save(key, value)
    }

    fn remove<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<()>> {
        (**self).remove(key)
    }

    fn lock<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<StoreLock>> {
        (**self).lock(key)
    }
}

/// A guard that releases a [`TokenStore`] lock on drop.
#[must_use]
pub struct StoreLock {
    _guard: Box<dyn Send>,
}

impl StoreLock {
    /// Wraps `guard`, which must release the lock on drop.
    pub fn new(guard: impl Send + 'static) -> Self {
        Self { _guard: Box::new(guard) }
    }
}

impl fmt::Debug for StoreLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreLock").finish_non_exhaustive()
    }
}
