//! Retry policy: exponential backoff with jitter, and the classification of HTTP statuses.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use http::StatusCode;

use crate::Outcome;

/// Returns the retry delay after `failures` consecutive failures: `initial_delay`, doubled per
/// failure and capped at `max_delay`. Up to 25% is subtracted as jitter, so that clients that
/// failed simultaneously do not retry simultaneously.
///
/// ```
/// use std::time::Duration;
///
/// let delay = |failures| mcp_core::__private::backoff_delay(Duration::from_secs(4), Duration::from_secs(40), failures).as_secs();
/// assert!((6..=8).contains(&delay(1)) && (30..=40).contains(&delay(u32::MAX)));
/// ```
pub fn backoff_delay(initial_delay: Duration, max_delay: Duration, failures: u32) -> Duration {
    let delay = initial_delay.saturating_mul(2_u32.saturating_pow(failures)).min(max_delay);
    // Each `RandomState` has new keys, which is sufficiently random for jitter.
    let jitter_per_mille = (RandomState::new().hash_one(()) % 250) as u32;
    delay - delay / 1000 * jitter_per_mille
}

/// What an HTTP error status implies about the request that received it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StatusClass {
    /// Whether the same request can succeed later.
    pub is_transient: bool,
    /// [`Outcome::NotRun`] only if the status is sent before a request is processed.
    pub outcome: Outcome,
}

/// Classifies the error status `status`.
///
/// ```
/// use mcp_core::__private::classify_status;
/// use mcp_core::Outcome;
///
/// let classify = |code: u16| classify_status(code.try_into().unwrap());
/// assert!([408, 429, 500, 503, 529].into_iter().all(|code| classify(code).is_transient));
/// assert!(![400, 404, 409, 501].into_iter().any(|code| classify(code).is_transient));
/// assert_eq!(classify(429).outcome, Outcome::NotRun);
/// assert_eq!(classify(408).outcome, Outcome::Unknown);
/// ```
pub fn classify_status(status: StatusCode) -> StatusClass {
    let code = status.as_u16();
    // An allowlist, because timeout middleware sends 408 while the handler runs, proxies send 499,
    // 460 or 5xx after they have forwarded the request, and 409 and 424 report a failed attempt.
    let is_rejection = matches!(
        code,
        301 | 302 | 307 | 308 | 400..=407 | 410..=417 | 421 | 422 | 425 | 426 | 428 | 429 | 431 | 451
    );
    StatusClass {
        is_transient: matches!(code, 408 | 429 | 500 | 502..=599),
        outcome: if is_rejection { Outcome::NotRun } else { Outcome::Unknown },
    }
}

/// Returns [`StatusClass::is_transient`] for `status`.
pub fn is_transient_status(status: StatusCode) -> bool {
    classify_status(status).is_transient
}
