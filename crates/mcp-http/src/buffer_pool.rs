//! A process-wide pool of buffers for large bodies. An allocator returns a freed megabyte to the
//! operating system, and the page faults to map it again cost as much as decoding the body.

use std::ops::RangeInclusive;
use std::sync::Mutex;

use bytes::{Bytes, BytesMut};
use mcp_core::__private::lock;

/// The pooled buffers, each with its capacity in bytes.
static POOL: Mutex<Vec<(BytesMut, usize)>> = Mutex::new(Vec::new());
const MAX_POOLED_BUFFERS: usize = 2;
const POOLED_SIZES: RangeInclusive<usize> = MIN_POOLED_BYTES..=4 << 20;

/// The minimum size of a pooled buffer. Allocators cache smaller freed allocations themselves.
pub(crate) const MIN_POOLED_BYTES: usize = 64 << 10;

/// Returns an empty buffer: a pooled one of at most `max_capacity` bytes whose previous body has
/// been dropped, or else a new one.
pub(crate) fn acquire(max_capacity: usize) -> BytesMut {
    if max_capacity < MIN_POOLED_BYTES {
        return BytesMut::new();
    }
    let mut pool = lock(&POOL);
    let free_index =
        pool.iter_mut().position(|(tail, size)| *size <= max_capacity && tail.try_reclaim(*size));
    free_index.map(|index| pool.remove(index).0).unwrap_or_default()
}

/// Reserves capacity for a body with a declared `length` in bytes.
pub(crate) fn reserve(buffer: &mut BytesMut, length: usize) {
    if length > buffer.capacity() {
        // Round up, so that a slightly longer body can reuse the buffer. The peer's declared
        // `length` is untrusted, so reserve no more than the maximum pooled size.
        buffer.reserve(length.min(*POOLED_SIZES.end()).next_power_of_two());
    }
}

/// Returns the body in `buffer`. The buffer becomes reusable when the body is dropped.
pub(crate) fn into_body(mut buffer: BytesMut) -> Bytes {
    let size = buffer.capacity();
    let body = buffer.split().freeze();
    release(buffer, size);
    body
}

/// Adds a buffer of `size` bytes to the pool. `tail` is its empty remainder, through which the
/// whole allocation can be reclaimed.
pub(crate) fn release(tail: BytesMut, size: usize) {
    if POOLED_SIZES.contains(&size) {
        let mut pool = lock(&POOL);
        if pool.len() == MAX_POOLED_BUFFERS {
            pool.remove(0);
        }
        pool.push((tail, size));
    }
}
