//! The timeouts of a run.

use std::time::Duration;

use tokio::time::Instant;

use super::RunErrorKind;

/// Counts only the time spent in [`RunTimeouts::run_with_timeout`], which excludes the wait for
/// approval.
#[derive(Default)]
pub(super) struct RunTimeouts {
    pub run_timeout: Option<Duration>,
    pub step_timeout: Option<Duration>,
    run_elapsed: Duration,
    step_elapsed: Duration,
}

impl RunTimeouts {
    pub fn start_step(&mut self) {
        self.step_elapsed = Duration::ZERO;
    }

    pub async fn run_with_timeout<T>(
        &mut self,
        future: impl Future<Output = T>,
    ) -> Result<T, RunErrorKind> {
        let run = self.run_timeout.map(|timeout| {
            (timeout.saturating_sub(self.run_elapsed), RunErrorKind::Timeout(timeout))
        });
        let step = self.step_timeout.map(|timeout| {
            (timeout.saturating_sub(self.step_elapsed), RunErrorKind::StepTimeout(timeout))
        });
        let (remaining, error) =
            match run.into_iter().chain(step).min_by_key(|(remaining, _)| *remaining) {
                None => return Ok(future.await),
                Some((Duration::ZERO, error)) => return Err(error),
                Some(earliest) => earliest,
            };
        let start = Instant::now();
        let result = tokio::time::timeout(remaining, future).await;
        let elapsed = start.elapsed();
        self.run_elapsed += elapsed;
        self.step_elapsed += elapsed;
        result.map_err(|_| error)
    }
}
