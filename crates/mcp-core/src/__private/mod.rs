//! Items that the toolkit's crates share. They are not public API and change in any release, which
//! is why the crates pin each other with `=`.

mod address;
mod lock;
mod quota;
mod request_meta;
mod retry;
#[cfg(feature = "retry-after")]
mod retry_after;
mod sanitize;
mod secret;
pub mod trace;
pub mod uri_template;

pub use address::{bypasses_proxy, is_loopback_host, literal_address, redact_url};
pub use lock::lock;
pub use quota::{Quota, QuotaError, QuotaOwner, QuotaPermit, SHARE_RATIO, is_within_share};
pub use request_meta::{RequestMeta, is_hop_by_hop_key};
pub use retry::{StatusClass, backoff_delay, classify_status, is_transient_status};
#[cfg(feature = "retry-after")]
pub use retry_after::retry_after;
pub use sanitize::sanitize_for_display;
pub use secret::Secret;

pub use crate::exchange::ResponseStream;
pub use crate::http_client::authorizer::ChallengeError;
pub use crate::json::RawField;
pub use crate::json::value_count::{check_result_value_count, check_value_count, parse_value};

/// Decoders and encoders of newline-delimited JSON and server-sent events.
pub mod framing {
    pub use crate::framing::*;
}

/// The state machine that negotiates the protocol version.
pub mod negotiation {
    pub use crate::negotiation::*;
}

/// The HTTP headers that mirror parts of a request.
pub mod routing {
    pub use crate::routing::*;
}
