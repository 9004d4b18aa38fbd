//! Server-sent events, as the HTML standard defines them.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};

use crate::{Message, TransportError};

/// One server-sent event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// The `event` field, if present.
    pub kind: Option<String>,
    /// Its `data` lines, joined.
    pub data: Bytes,
}

impl Event {
    /// Whether the event carries a JSON-RPC message, as opposed to a priming event or a `ping`.
    pub fn is_message(&self) -> bool {
        matches!(self.kind.as_deref(), None | Some("message"))
            && !self.data.trim_ascii_start().is_empty()
    }
}

/// An incremental SSE decoder. Its output is independent of chunk boundaries.
///
/// ```
/// use mcp_core::__private::framing::EventDecoder;
///
/// let mut events = EventDecoder::new(1024);
/// events.push(b": hi\n\nid: 4\ndata: {}\n\n");
/// assert_eq!(events.next_event()?.map(|event| event.data), Some("{}".into()));
/// assert_eq!(events.last_event_id(), Some("4"));
/// # Ok::<(), mcp_core::TransportError>(())
/// ```
#[derive(Debug, Default)]
pub struct EventDecoder {
    buffer: BytesMut,
    /// Length of the buffer prefix that is known to contain no line terminator.
    scanned: usize,
    limit: usize,
    /// Whether the last line ended in CR, in which case a following LF completes a CRLF.
    after_cr: bool,
    past_first_line: bool,
    kind: Option<String>,
    data: Option<BytesMut>,
    id: Option<String>,
    last_event_id: Option<String>,
    retry: Option<Duration>,
}

impl EventDecoder {
    /// Creates a decoder that rejects events with more than `limit` bytes of data.
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Appends `bytes` to the input buffer.
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// Moves the buffered input into `buffer`, which must be empty, and returns the previous
    /// buffer. This lets the caller supply a pooled buffer for a large event.
    #[doc(hidden)]
    pub fn swap_buffer(&mut self, mut buffer: BytesMut) -> BytesMut {
        buffer.extend_from_slice(&self.buffer);
        self.buffer.clear();
        std::mem::replace(&mut self.buffer, buffer)
    }

    /// Returns the next event that has data, or `None` if more input is needed. The decoder must
    /// not be used after an error.
    pub fn next_event(&mut self) -> Result<Option<Event>, TransportError> {
        while let Some(line) = self.next_line() {
            if !line.is_empty() {
                self.parse_field(line)?;
            } else if let Some(event) = self.finish_event() {
                return Ok(Some(event));
            }
        }
        let data_length = self.data.as_ref().map_or(0, BytesMut::len);
        if data_length + self.buffer.len() > self.limit.saturating_add("\u{feff}data: ".len()) {
            return Err(TransportError::too_large(self.limit));
        }
        Ok(None)
    }

    /// Returns the unterminated event at the end of the stream. The standard discards it, but some
    /// servers omit the final blank line from every response. It may be truncated, so use it only
    /// if it parses.
    pub fn take_unterminated_event(&mut self) -> Option<Event> {
        let line = self.buffer.split();
        self.scanned = 0;
        self.parse_field(line).ok()?;
        Some(Event { kind: self.kind.take(), data: self.data.take()?.freeze() })
    }

    /// The most recent id of a complete event, for `Last-Event-ID`.
    pub fn last_event_id(&self) -> Option<&str> {
        self.last_event_id.as_deref().filter(|id| !id.is_empty())
    }

    /// The reconnection delay from the most recent `retry` field.
    pub fn retry(&self) -> Option<Duration> {
        self.retry
    }

    fn next_line(&mut self) -> Option<BytesMut> {
        if !self.buffer.is_empty() && std::mem::take(&mut self.after_cr) && self.buffer[0] == b'\n'
        {
            self.buffer.advance(1);
        }
        let Some(offset) = memchr::memchr2(b'\n', b'\r', &self.buffer[self.scanned..]) else {
            self.scanned = self.buffer.len();
            return None;
        };
        let mut line = self.buffer.split_to(std::mem::take(&mut self.scanned) + offset);
        self.after_cr = self.buffer.get_u8() == b'\r';
        if !std::mem::replace(&mut self.past_first_line, true)
            && line.starts_with("\u{feff}".as_bytes())
        {
            line.advance("\u{feff}".len());
        }
        Some(line)
    }

    fn parse_field(&mut self, mut line: BytesMut) -> Result<(), TransportError> {
        let name = line.split_to(memchr::memchr(b':', &line).unwrap_or(line.len()));
        line.advance(if line.starts_with(b": ") { 2 } else { line.len().min(1) });
        let to_string = |value: &[u8]| String::from_utf8_lossy(value).into_owned();
        match (&*name, &mut self.data) {
            (b"data", None) => self.data = Some(line),
            (b"data", Some(data)) => {
                data.extend_from_slice(b"\n");
                data.extend_from_slice(&line);
            }
            (b"event", _) => self.kind = (!line.is_empty()).then(|| to_string(&line)),
            (b"id", _) if !line.contains(&0) => self.id = Some(to_string(&line)),
            (b"retry", _) if line.iter().all(u8::is_ascii_digit) => {
                self.retry =
                    to_string(&line).parse().ok().map(Duration::from_millis).or(self.retry);
            }
            _ => {}
        }
        match &self.data {
            Some(data) if data.len() > self.limit => Err(TransportError::too_large(self.limit)),
            _ => Ok(()),
        }
    }

    fn finish_event(&mut self) -> Option<Event> {
        if self.id.is_some() {
            self.last_event_id = self.id.take();
        }
        let kind = self.kind.take();
        Some(Event { kind, data: self.data.take()?.freeze() })
    }
}

/// Appends an event that carries `message`, or a priming event that only sets the id if `message`
/// is `None`. Line breaks in `id` are removed to prevent field injection.
pub fn write_event(out: &mut Vec<u8>, id: Option<&str>, message: Option<&Message>) {
    if let Some(id) = id {
        out.extend_from_slice(b"id: ");
        out.extend(id.bytes().filter(|byte| !matches!(byte, b'\r' | b'\n')));
        out.push(b'\n');
    }
    match message {
        Some(message) => {
            out.reserve(message.size_hint());
            out.extend_from_slice(b"event: message\ndata: ");
            message.write_to(out);
        }
        None => out.extend_from_slice(b"data: "),
    }
    out.extend_from_slice(b"\n\n");
}
