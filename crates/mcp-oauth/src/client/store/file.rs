use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use mcp_core::BoxFuture;
use tempfile::NamedTempFile;

use super::{StoreLock, TokenStore};

/// Lock polling interval, short relative to the lock holder's token request.
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A [`TokenStore`] that processes can share, with one owner-readable file per login.
///
/// `save` writes a temporary file and renames it over the old file. Locks are OS file locks, which
/// are released when their process exits.
#[derive(Clone, Debug)]
pub struct FileTokenStore {
    directory: Option<PathBuf>,
}

impl FileTokenStore {
    /// Creates a store in `directory`. The directory is created on the first write.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self { directory: Some(directory.into()) }
    }

    /// Returns the store that `mcpctl login` uses: `$MCP_TOKEN_DIR` if set, otherwise
    /// `mcp-stack/tokens` in the user's local data directory (`~/.local/share`,
    /// `~/Library/Application Support`, `%LOCALAPPDATA%`).
    pub fn per_user() -> Self {
        let configured_directory =
            std::env::var_os("MCP_TOKEN_DIR").filter(|path| !path.is_empty()).map(PathBuf::from);
        Self {
            directory: configured_directory
                .or_else(|| Some(dirs::data_local_dir()?.join("mcp-stack").join("tokens"))),
        }
    }

    /// Runs `operation` on a blocking thread, passing the directory and the file path for `key`.
    async fn run_file_operation<T: Send + 'static>(
        &self,
        key: &str,
        extension: &str,
        operation: impl FnOnce(&Path, &Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        if !key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("invalid key {key:?}: only ASCII letters, digits and `-` are allowed"),
            ));
        }
        let directory = self.directory.clone();
        let directory = directory
            .ok_or_else(|| io::Error::other("there is no home directory; set MCP_TOKEN_DIR"))?;
        let path = directory.join(format!("{key}.{extension}"));
        let run_operation = move || {
            operation(&directory, &path).map_err(|error| {
                io::Error::new(error.kind(), format!("{}: {error}", path.display()))
            })
        };
        tokio::task::spawn_blocking(run_operation).await?
    }
}

impl TokenStore for FileTokenStore {
    fn load<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<Option<String>>> {
        Box::pin(
            self.run_file_operation(key, "json", |_, path| {
                ignore_not_found(fs::read_to_string(path))
            }),
        )
    }

    fn save<'a>(&'a self, key: &'a str, value: String) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(self.run_file_operation(key, "json", move |directory, path| {
            create_private_directory(directory)?;
            // `NamedTempFile` creates the file with mode 0600.
            let mut file = NamedTempFile::with_prefix_in(build_temp_file_prefix(path), directory)?;
            file.write_all(value.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(path)?;
            Ok(())
        }))
    }

    fn remove<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(self.run_file_operation(key, "json", |directory, path| {
            // A process killed during `save` leaves a temporary file that contains tokens.
            let prefix = build_temp_file_prefix(path);
            for entry in ignore_not_found(fs::read_dir(directory))?.into_iter().flatten() {
                let entry = entry?;
                if entry.file_name().to_string_lossy().starts_with(&prefix) {
                    ignore_not_found(fs::remove_file(entry.path()))?;
                }
            }
            ignore_not_found(fs::remove_file(path)).map(drop)
        }))
    }

    fn lock<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<StoreLock>> {
        Box::pin(async move {
            // Use a separate lock file and never remove it. If the locked file were replaced (as
            // the value file is) or removed, two processes could lock different files.
            let open = |directory: &Path, path: &Path| {
                create_private_directory(directory)?;
                let mut options = File::options();
                #[cfg(unix)]
                std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
                options.write(true).create(true).truncate(false).open(path)
            };
            let file = self.run_file_operation(key, "lock", open).await?;
            // Poll, because a thread blocked in `File::lock` cannot be cancelled.
            loop {
                match file.try_lock() {
                    Ok(()) => return Ok(StoreLock::new(file)),
                    Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL_INTERVAL).await,
                    Err(TryLockError::Error(error)) => return Err(error),
                }
            }
        })
    }
}

fn create_private_directory(directory: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(directory)
}

fn build_temp_file_prefix(path: &Path) -> String {
    format!(".{}.", path.file_name().unwrap_or_default().display())
}

fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
