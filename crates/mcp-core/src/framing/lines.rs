//! Newline-delimited framing.

use bytes::{Buf, Bytes, BytesMut};

use crate::TransportError;

/// Splits a byte stream into lines, in linear time and without copying.
///
/// ```
/// use mcp_core::__private::framing::LineDecoder;
///
/// let mut lines = LineDecoder::new(1024);
/// lines.buffer().extend_from_slice(b"one\r\n\ntw");
/// assert_eq!(lines.next_line()?.as_deref(), Some(&b"one"[..]));
/// assert_eq!(lines.next_line()?, None);
/// # Ok::<(), mcp_core::TransportError>(())
/// ```
#[derive(Debug)]
pub struct LineDecoder {
    buffer: BytesMut,
    /// Length of the buffer prefix that is known to contain no line terminator.
    scanned: usize,
    limit: usize,
    /// Capacity to reserve for a read. It doubles when a read fills the buffer.
    read_size: usize,
    /// The length of the last line.
    last_line_length: usize,
    /// Whether the bytes up to the next line terminator belong to a rejected line.
    skipping: bool,
}

/// Large enough for a small message, and small enough to retain for each idle pipe.
const INITIAL_READ_SIZE: usize = 1 << 10;

/// The default pipe capacity on Linux.
const MAX_READ_SIZE: usize = 64 << 10;

/// A buffer whose capacity exceeds this is freed once messages are small again.
const MAX_RETAINED_CAPACITY: usize = 8 << 20;

/// Alignment of the read buffer. A large allocation starts at page offset 16, and on AMD Zen 3 a
/// pipe read to page offsets 1 to 31 is three times slower.
const ALIGNMENT: usize = 64;

impl LineDecoder {
    /// Creates a decoder that rejects lines longer than `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self {
            buffer: BytesMut::new(),
            scanned: 0,
            limit,
            read_size: INITIAL_READ_SIZE,
            last_line_length: 0,
            skipping: false,
        }
    }

    /// Returns the input buffer, with spare capacity reserved for the next read.
    pub fn buffer(&mut self) -> &mut BytesMut {
        let buffer = &mut self.buffer;
        if buffer.is_empty() {
            // Once earlier lines are dropped, reuse the start of the allocation for cache locality.
            let _ = buffer.try_reclaim(buffer.capacity() + 1);
            if buffer.capacity() > MAX_RETAINED_CAPACITY.max(self.last_line_length * 4) {
                *buffer = BytesMut::new();
            } else if buffer.capacity() > MAX_READ_SIZE {
                let padding = buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT;
                buffer.resize(padding, 0);
                buffer.advance(padding);
            }
        }
        if buffer.capacity() - buffer.len() < self.read_size / 4 {
            buffer.reserve(buffer.len().max(self.read_size));
        }
        buffer
    }

    /// Returns the next non-blank line without its terminator, or `None` if more input is needed.
    ///
    /// Fails as soon as a line is known to exceed the limit. The remainder of that line is skipped.
    pub fn next_line(&mut self) -> Result<Option<Bytes>, TransportError> {
        if self.buffer.len() == self.buffer.capacity() && !self.buffer.is_empty() {
            self.read_size = MAX_READ_SIZE.min(self.read_size * 2);
        }
        while let Some(offset) = memchr::memchr(b'\n', &self.buffer[self.scanned..]) {
            let end = std::mem::take(&mut self.scanned) + offset + 1;
            if let Some(line) = self.take_line(end)? {
                return Ok(Some(line));
            }
        }
        self.scanned = self.buffer.len();
        // Allow one byte over the limit, which may be the CR of a CRLF.
        if self.skipping || self.buffer.len() > self.limit.saturating_add(1) {
            (self.buffer, self.scanned) = (BytesMut::new(), 0);
            if !std::mem::replace(&mut self.skipping, true) {
                return Err(TransportError::too_large(self.limit));
            }
        }
        Ok(None)
    }

    /// Returns the final unterminated line, if any. Call it at the end of input.
    pub fn take_last_line(&mut self) -> Result<Option<Bytes>, TransportError> {
        self.scanned = 0;
        self.take_line(self.buffer.len())
    }

    fn take_line(&mut self, length: usize) -> Result<Option<Bytes>, TransportError> {
        self.last_line_length = length;
        let mut line = self.buffer.split_to(length);
        let content = line.strip_suffix(b"\n").unwrap_or(&line);
        let length = content.strip_suffix(b"\r").unwrap_or(content).len();
        line.truncate(length);
        if std::mem::take(&mut self.skipping) {
            Ok(None)
        } else if line.len() > self.limit {
            Err(TransportError::too_large(self.limit))
        } else {
            Ok((!line.trim_ascii_start().is_empty()).then(|| line.freeze()))
        }
    }
}
