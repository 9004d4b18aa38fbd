//! Default limits on input from a peer.

/// Maximum message size, in bytes, that a client accepts. It fits a long Base64-encoded video.
pub const MAX_CLIENT_MESSAGE_SIZE: usize = 64 << 20;

/// Maximum message size, in bytes, that a server accepts. It is lower than the client limit because
/// a server buffers the requests of many callers concurrently.
#[doc(alias = "MAX_SERVER_MESSAGE_SIZE")]
pub const SERVER_MESSAGE_SIZE: usize = 16 << 20;

/// Maximum nesting depth of arrays and objects. It equals serde_json's recursion limit.
pub const MAX_DEPTH: usize = 128;

/// Maximum number of messages in a batch. It bounds amplification: a few bytes of invalid input
/// produce a full error response.
pub const MAX_BATCH_LENGTH: usize = 4096;

/// Maximum number of entries in a list, and therefore in a page. A small entry takes far more
/// memory decoded than encoded.
pub const MAX_LIST_ENTRIES: usize = 200_000;

/// Maximum number of values in decoded JSON, where an object counts as five. Two bytes of text can
/// take over 100 bytes when decoded, so a size limit alone allows gigabytes; this limit allows
/// about 320 MB.
pub const MAX_VALUES: usize = 2_000_000;
