//! Counts the memory of a large response until the client has read it, and frees it if the client
//! does not.

use std::future::ready;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use mcp_core::__private::{QuotaOwner, QuotaPermit};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Endpoint;
use super::admission::MAX_UNCOUNTED_BYTES;
use super::transfer_timeout::TransferTimer;

/// The size of the copies in which a chunk is passed on when the original must stay revocable.
const COPY_BYTES: usize = 128 << 10;

/// How long a response that exceeds its caller's share of `max_buffered_bytes` is kept.
const OVER_BUDGET_TIMEOUT: Duration = Duration::from_secs(5);

/// Bytes that are counted until the HTTP server has written and dropped them.
struct CountedBytes {
    bytes: Bytes,
    _permit: QuotaPermit,
}

impl AsRef<[u8]> for CountedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Charges the large `chunks` of a response to `owner`. The stream ends early if a chunk times out.
pub(super) fn apply_budget(
    endpoint: Arc<Endpoint>,
    owner: QuotaOwner,
    chunks: impl Stream<Item = Bytes>,
) -> impl Stream<Item = Bytes> {
    let count_chunk = move |bytes: Bytes| {
        if bytes.len() <= MAX_UNCOUNTED_BYTES {
            return stream::iter([Some(bytes)]).left_stream();
        }
        let mut permit = endpoint.load.bytes.empty_permit(owner);
        let is_within_budget = permit.try_grow(bytes.len(), endpoint.buffer_limit()).is_ok();
        // The standalone listener has a write timeout, so it needs no copy.
        if is_within_budget && (endpoint.standalone || bytes.len() <= COPY_BYTES) {
            let counted = Bytes::from_owner(CountedBytes { bytes, _permit: permit });
            return stream::iter([Some(counted)]).left_stream();
        }
        permit.force_resize(bytes.len());
        spawn_copier(endpoint.clone(), bytes, permit, is_within_budget).right_stream()
    };
    chunks.flat_map(count_chunk).scan((), |(), chunk| ready(chunk))
}

/// Yields `bytes` as small copies, followed by `None` on a timeout. A task owns the original,
/// because an HTTP server neither polls nor drops a body whose client does not read.
fn spawn_copier(
    endpoint: Arc<Endpoint>,
    bytes: Bytes,
    mut permit: QuotaPermit,
    is_within_budget: bool,
) -> impl Stream<Item = Option<Bytes>> + use<> {
    let (sender, mut receiver) = mpsc::channel(1);
    let mut unread_count = bytes.len();
    tokio::spawn(async move {
        let mut send_copies = pin!(async {
            let mut timer = TransferTimer::new(endpoint.transfer_timeout);
            for piece in bytes.chunks(COPY_BYTES) {
                timer
                    .run_transfer(sender.reserve())
                    .await?
                    .ok()?
                    .send(Bytes::copy_from_slice(piece));
                timer.record_bytes(piece.len());
            }
            Some(())
        });
        if !is_within_budget {
            if timeout(OVER_BUDGET_TIMEOUT, &mut send_copies).await.is_ok() {
                return;
            }
            permit.force_resize(0);
            if let Err(error) = permit.try_grow(bytes.len(), endpoint.buffer_limit()) {
                let reason = error.describe("`max_buffered_bytes` limit");
                return tracing::warn!(
                    "aborted an unread response of {} bytes: {reason}",
                    bytes.len()
                );
            }
        }
        send_copies.await;
        drop(permit);
    });
    stream::poll_fn(move |cx| {
        if unread_count == 0 {
            return None.into();
        }
        receiver.poll_recv(cx).map(|piece| {
            unread_count -= piece.as_ref().map_or(unread_count, Bytes::len);
            Some(piece)
        })
    })
}
