//! Per-caller rate limiting, with the generic cell rate algorithm (GCRA).

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mcp_core::__private::lock;
use mcp_core::Identity;
use tokio::time::Instant;

use crate::{Tool, ToolError, ToolSet};

impl Tool {
    /// Limits each caller to `calls` calls per `period`, with bursts of up to `calls`. A call over
    /// the limit does not run, and its error states the retry delay.
    ///
    /// Callers are keyed by their [identity](crate::Context::identity); anonymous callers share one
    /// quota. Each round of input requests counts as a call, and each process has its own counters.
    pub fn rate_limit(self, calls: u32, period: Duration) -> Self {
        RateLimiter::new(calls, period).wrap_tool(self)
    }
}

impl ToolSet {
    /// Like [`Tool::rate_limit`], with one quota shared by all the tools.
    pub fn rate_limit(self, calls: u32, period: Duration) -> Self {
        let limiter = RateLimiter::new(calls, period);
        self.map(move |tool| limiter.clone().wrap_tool(tool))
    }
}

struct RateLimiter {
    calls: u32,
    period: Duration,
    start: Instant,
    /// The time at which each caller's quota is fully replenished, relative to `start`.
    theoretical_arrival_times: Mutex<HashMap<Option<String>, Duration>>,
}

impl RateLimiter {
    fn new(calls: u32, period: Duration) -> Arc<Self> {
        Arc::new(Self {
            calls,
            period,
            start: Instant::now(),
            theoretical_arrival_times: Mutex::default(),
        })
    }

    fn wrap_tool(self: Arc<Self>, tool: Tool) -> Tool {
        tool.wrap(move |tool, arguments, cx| {
            let permit = self.try_acquire(cx.identity().map(Identity::principal_key));
            async move {
                permit?;
                tool.call(arguments, cx).await
            }
        })
    }

    fn try_acquire(&self, caller: Option<String>) -> Result<(), ToolError> {
        let Self { calls, period, .. } = *self;
        let rate_limit_error = |suffix: &str| {
            ToolError::not_run(format!(
                "The limit of {calls} calls in {period:?} is reached{suffix}"
            ))
        };
        let emission_interval = period.checked_div(calls).ok_or_else(|| rate_limit_error(""))?;
        let mut theoretical_arrival_times = lock(&self.theoretical_arrival_times);
        let now = self.start.elapsed();
        // A fully replenished quota needs no entry. Reserving capacity amortizes this cleanup.
        if theoretical_arrival_times.len() == theoretical_arrival_times.capacity() {
            theoretical_arrival_times.retain(|_, arrival_time| *arrival_time > now);
            let retained_count = theoretical_arrival_times.len();
            theoretical_arrival_times.reserve(retained_count);
        }
        let arrival_time = theoretical_arrival_times.entry(caller).or_default();
        let retry_delay =
            arrival_time.saturating_sub(now).saturating_sub(period - emission_interval);
        if !retry_delay.is_zero() {
            return Err(rate_limit_error(&format!(
                "; try again in {} s",
                retry_delay.as_millis().div_ceil(1000)
            )));
        }
        *arrival_time = now.max(*arrival_time).saturating_add(emission_interval);
        Ok(())
    }
}
