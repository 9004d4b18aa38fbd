use std::time::Duration;

use mcp_core::__private::framing::{Event, EventDecoder, LineDecoder, write_event};
use mcp_core::{Bytes, TransportErrorKind};
use proptest::prelude::*;

use crate::seeded_config;

/// Decodes `input` in chunks of `chunk_size` bytes. A rejected line yields `None`.
fn decode_lines(input: &[u8], chunk_size: usize, limit: usize) -> Vec<Option<Bytes>> {
    let (mut decoder, mut lines) = (LineDecoder::new(limit), Vec::new());
    for chunk in input.chunks(chunk_size) {
        decoder.buffer().extend_from_slice(chunk);
        lines.extend(std::iter::from_fn(|| decoder.next_line().transpose()).map(Result::ok));
    }
    lines.extend(decoder.take_last_line().transpose().map(Result::ok));
    lines
}

fn decode_events(
    input: &[u8],
    chunk_size: usize,
) -> (Vec<Event>, Option<String>, Option<Duration>) {
    let (mut decoder, mut events) = (EventDecoder::new(1024), Vec::new());
    for chunk in input.chunks(chunk_size) {
        decoder.push(chunk);
        events.extend(std::iter::from_fn(|| decoder.next_event().unwrap()));
    }
    (events, decoder.last_event_id().map(str::to_owned), decoder.retry())
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn lines_are_independent_of_chunk_boundaries(input in "(a|é|\n|\r\n){0,60}", chunk_size in 1..9usize) {
        let expected = input.lines().filter(|line| !line.is_empty()).map(|line| (line.len() <= 4).then(|| Bytes::from(line.to_owned())));
        prop_assert_eq!(decode_lines(input.as_bytes(), chunk_size, 4), expected.collect::<Vec<_>>());
    }

    #[test]
    fn events_are_independent_of_chunk_boundaries(
        input in "\u{feff}?(data: |data|id: |event:|retry: |:|7|\u{2028}|\n|\r|\r\n){0,40}",
        chunk_size in 1..9usize,
    ) {
        prop_assert_eq!(decode_events(input.as_bytes(), chunk_size), decode_events(input.as_bytes(), usize::MAX));
    }
}

#[test]
fn events_follow_the_html_standard() {
    let input = "\u{feff}id: 4\ndata:\n\n: hi\n\nevent: tick\rdata: {}\r\rretry: 250\r\ndata:  a\u{85}\r\ndata:b\r\n\r\nid: 5\ndata: cut";
    let (events, id, retry) = decode_events(input.as_bytes(), 1);
    let actual: Vec<_> = events
        .iter()
        .map(|event| (event.is_message(), str::from_utf8(&event.data).unwrap()))
        .collect();
    assert_eq!(actual, [(false, ""), (false, "{}"), (true, " a\u{85}\nb")]);
    assert_eq!((id.as_deref(), retry), (Some("4"), Some(Duration::from_millis(250))));
}

#[test]
fn oversized_input_is_rejected_before_its_terminator() {
    let mut lines = LineDecoder::new(100);
    lines.buffer().extend_from_slice(&[b'x'; 102]);
    assert_eq!(lines.next_line().unwrap_err().kind(), TransportErrorKind::TooLarge);

    for unterminated in [format!("data: {}", "x".repeat(200)), "data: x\n".repeat(60)] {
        let mut events = EventDecoder::new(100);
        events.push(unterminated.as_bytes());
        assert_eq!(events.next_event().unwrap_err().kind(), TransportErrorKind::TooLarge);
    }
    let mut events = EventDecoder::new(100);
    events.push(format!("data: {}\n\n", "x".repeat(100)).as_bytes());
    assert_eq!(events.next_event().unwrap().unwrap().data.len(), 100);
}

#[test]
fn event_id_cannot_inject_a_field() {
    let mut out = Vec::new();
    write_event(&mut out, Some("1\ndata: x"), None);
    assert_eq!(out, b"id: 1data: x\ndata: \n\n");
}

#[test]
fn large_lines_after_the_first_are_read_to_an_aligned_address() {
    let (mut lines, text) = (LineDecoder::new(2 << 20), vec![b'x'; 1 << 20]);
    for iteration in 0..4 {
        for chunk in text.chunks(10_000).chain([&b"\n"[..]]) {
            lines.buffer().extend_from_slice(chunk);
        }
        let line = lines.next_line().unwrap().unwrap();
        assert!(line == text);
        assert!(iteration == 0 || line.as_ptr().addr().is_multiple_of(64), "{:?}", line.as_ptr());
    }
}
