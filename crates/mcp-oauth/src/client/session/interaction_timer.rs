//! Tracks time spent in interactive login, which has its own timeout.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use super::Session;
use crate::client::error::{Result, fail};
use mcp_core::__private::lock;

#[derive(Default)]
pub(super) struct InteractionTimer(Mutex<State>);

/// There is at most one interaction at a time, because it runs under the session's `token_lock`.
#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Never,
    Waiting,
    Ended(Instant),
}

struct InteractionGuard<'a>(&'a InteractionTimer);

impl Drop for InteractionGuard<'_> {
    fn drop(&mut self) {
        *lock(&self.0.0) = State::Ended(Instant::now());
    }
}

impl Session {
    pub(crate) async fn wait_for_user<T>(
        &self,
        interaction: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        *lock(&self.interaction_timer.0) = State::Waiting;
        let _guard = InteractionGuard(&self.interaction_timer);
        let timeout = self.settings().login_timeout;
        match tokio::time::timeout(timeout, interaction).await {
            Ok(result) => result,
            Err(_) => fail!(
                TimedOut,
                "the login did not complete within `login_timeout` ({timeout:?}); try again"
            ),
        }
    }

    /// Returns the time since the last user interaction ended, or zero if one is in progress.
    pub(crate) fn time_since_user_interaction(&self) -> Option<Duration> {
        match *lock(&self.interaction_timer.0) {
            State::Never => None,
            State::Waiting => Some(Duration::ZERO),
            State::Ended(ended_at) => Some(ended_at.elapsed()),
        }
    }
}
