//! Random bytes and wall-clock time.

use std::time::{Duration, SystemTime};

use mcp_core::RpcError;

pub(crate) fn random_bytes<const N: usize>() -> Result<[u8; N], RpcError> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|cause| {
        RpcError::internal(format!("Failed to generate {N} random bytes: {cause}"))
    })?;
    Ok(bytes)
}

/// Returns Unix time in milliseconds. Unlike monotonic time, it is comparable across replicas.
pub(crate) fn now_ms() -> u64 {
    to_milliseconds(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

/// Converts `duration` to milliseconds, capped at JavaScript's `Number.MAX_SAFE_INTEGER`.
pub(crate) fn to_milliseconds(duration: Duration) -> u64 {
    duration.as_millis().min((1 << 53) - 1) as u64
}
