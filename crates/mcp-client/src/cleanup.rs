//! Cleanup requests that outlive the value that started them.

use std::sync::Mutex;
use std::time::Duration;

use mcp_core::__private::lock;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::timeout;

/// Cleanup requests, such as `tasks/cancel`, that are spawned from `Drop` implementations.
/// `Client::close` waits for them.
#[derive(Default)]
pub(crate) struct CleanupTasks(Mutex<JoinSet<()>>);

/// Timeout for a cleanup request. It is short because the task holds a `Client` clone and so keeps
/// the connection open.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(2);

impl CleanupTasks {
    pub fn spawn(&self, request: impl Future<Output: Send> + Send + 'static) {
        let Ok(runtime) = Handle::try_current() else { return };
        let mut cleanup_tasks = lock(&self.0);
        while cleanup_tasks.try_join_next().is_some() {}
        cleanup_tasks.spawn_on(async { drop(timeout(CLEANUP_TIMEOUT, request).await) }, &runtime);
    }

    pub async fn join_all(&self) {
        let mut cleanup_tasks = std::mem::take(&mut *lock(&self.0));
        while cleanup_tasks.join_next().await.is_some() {}
    }
}
