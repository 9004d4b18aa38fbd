//! Admission control: counts the resources in use, to reject overload and to detect the end of a
//! graceful shutdown.

use mcp_core::__private::{Quota, QuotaError, QuotaOwner, QuotaPermit};

use super::Endpoint;
use super::error_response::Rejection;

/// Bodies and events up to this size are not counted: `max_calls` and `max_streams` bound their
/// total memory.
pub(super) const MAX_UNCOUNTED_BYTES: usize = 16 << 10;

/// The default of `max_buffered_bytes`, as a multiple of `max_message_size`.
const BUFFERED_MESSAGE_COUNT: usize = 64;
/// The minimum default of `max_buffered_bytes`, because responses can be larger than requests.
const MIN_BUFFERED_BYTES: usize = 64 << 20;

#[derive(Clone, Default)]
pub(super) struct Load {
    pub calls: Quota,
    pub streams: Quota,
    /// The total size of large request bodies and of large unread responses.
    pub bytes: Quota,
}

impl Endpoint {
    pub(super) fn admit_calls(
        &self,
        owner: QuotaOwner,
        count: usize,
    ) -> Result<QuotaPermit, Rejection> {
        // A response is buffered even above the limit, because its call has run. The caller that
        // holds most of the memory then gets no new calls.
        let byte_limit = self.buffer_limit();
        if self.load.bytes.total() > byte_limit && self.load.bytes.held_by(owner) > byte_limit / 4 {
            return Err(self.buffer_limit_error(QuotaError::Share));
        }
        let permit = self.load.calls.try_acquire(owner, count, self.max_calls);
        permit.map_err(|error| limit_error(error, "max_calls", self.max_calls))
    }

    pub(super) fn admit_stream(&self, owner: QuotaOwner) -> Result<QuotaPermit, Rejection> {
        let permit = self.load.streams.try_acquire(owner, 1, self.max_streams);
        permit.map_err(|error| limit_error(error, "max_streams", self.max_streams))
    }

    pub(super) fn buffer_limit(&self) -> usize {
        let default = self.max_message_size.saturating_mul(BUFFERED_MESSAGE_COUNT);
        self.max_buffered_bytes.unwrap_or(default.max(MIN_BUFFERED_BYTES))
    }

    pub(super) fn buffer_limit_error(&self, error: QuotaError) -> Rejection {
        limit_error(error, "max_buffered_bytes", self.buffer_limit())
    }
}

fn limit_error(error: QuotaError, setting: &str, limit: usize) -> Rejection {
    Rejection::overloaded(error.describe(format_args!("`{setting}` limit of {limit}")))
}
