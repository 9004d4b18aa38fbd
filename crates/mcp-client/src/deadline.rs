//! Request deadlines.

use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use mcp_core::__private::lock;
use tokio::time::{Instant, timeout_at};

/// Combines an idle timeout, which progress resets, with a total timeout. Time spent waiting for
/// user input counts against neither, and is limited by `Timeouts::user_input`.
pub(crate) struct Deadline {
    started_at: Instant,
    idle_reset_at: Mutex<Instant>,
    timeouts: Timeouts,
}

#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    pub idle: Duration,
    pub total: Duration,
    pub user_input: Duration,
}

/// Activity outside the request's exchange. It is read only when a timer expires, so it adds no
/// cost to a fast request.
#[derive(Default)]
pub(crate) struct LastActivity {
    pub progress: Option<Instant>,
    pub user_input: Option<Instant>,
}

/// The timeout that expired, and its duration.
pub(crate) enum TimeoutKind {
    Idle(Duration),
    Total(Duration),
}

/// Returns `start + duration` without overflow, even for `Duration::MAX`.
pub(crate) fn saturating_add(start: Instant, duration: Duration) -> Instant {
    const MAX_DURATION: Duration = Duration::from_hours(24 * 365 * 10);
    start + duration.min(MAX_DURATION)
}

impl Deadline {
    pub fn new(started_at: Instant, timeouts: Timeouts) -> Self {
        Self { started_at, idle_reset_at: Mutex::new(started_at), timeouts }
    }

    pub fn reset_idle(&self) {
        *lock(&self.idle_reset_at) = Instant::now();
    }

    /// Returns whether `delay` would end before the deadline.
    pub fn allows_delay(&self, delay: Duration, last_activity: LastActivity) -> bool {
        saturating_add(Instant::now(), delay) < self.compute_expiry(last_activity).0
    }

    /// Runs `future` until it completes or the deadline expires.
    pub async fn run_with_timeout<T>(
        &self,
        last_activity: impl Fn() -> LastActivity,
        future: impl Future<Output = T>,
    ) -> Result<T, TimeoutKind> {
        let mut future = pin!(future);
        let (mut expires_at, _) = self.compute_expiry(LastActivity::default());
        loop {
            if let Ok(output) = timeout_at(expires_at, &mut future).await {
                return Ok(output);
            }
            match self.compute_expiry(last_activity()) {
                (extended, _) if extended > Instant::now() => expires_at = extended,
                (_, kind) => return Err(kind),
            }
        }
    }

    fn compute_expiry(&self, last_activity: LastActivity) -> (Instant, TimeoutKind) {
        let Timeouts { idle, total, user_input } = self.timeouts;
        let resumed_at = last_activity.user_input.unwrap_or(self.started_at);
        let resumed_at =
            resumed_at.clamp(self.started_at, saturating_add(self.started_at, user_input));
        let active_at = resumed_at
            .max(*lock(&self.idle_reset_at))
            .max(last_activity.progress.unwrap_or(resumed_at));
        match (saturating_add(active_at, idle), saturating_add(resumed_at, total)) {
            (idle_deadline, total_deadline) if idle_deadline <= total_deadline => {
                (idle_deadline, TimeoutKind::Idle(idle))
            }
            (_, total_deadline) => (total_deadline, TimeoutKind::Total(total)),
        }
    }
}
