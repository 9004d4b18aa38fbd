//! For any chunking of the input, the SSE decoder agrees with the HTML standard's algorithm.
#![no_main]

use mcp_core::__private::framing::EventDecoder;

#[derive(Debug, Default, PartialEq)]
struct DecodedStream {
    events: Vec<(Option<String>, String)>,
    last_id: Option<String>,
    retry_millis: Option<u128>,
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [limit, chunk_size, input @ ..] = input else { return };
    let (limit, chunk_size) = (usize::from(*limit), usize::from(*chunk_size) + 1);
    let expected = decode_per_standard(&String::from_utf8_lossy(input));

    let (decoded, is_rejected) = decode_in_chunks(input, chunk_size, usize::MAX);
    assert!(!is_rejected);
    assert_eq!(decoded, expected);

    let (decoded, is_rejected) = decode_in_chunks(input, chunk_size, limit);
    assert!(expected.events.starts_with(&decoded.events), "the size limit changed an event");
    assert!(is_rejected || decoded == expected, "an event was dropped without an error");
    assert!(!is_rejected || input.len() > limit, "input within the size limit was rejected");
});

fn decode_in_chunks(input: &[u8], chunk_size: usize, limit: usize) -> (DecodedStream, bool) {
    let (mut decoder, mut decoded) = (EventDecoder::new(limit), DecodedStream::default());
    for bytes in input.chunks(chunk_size) {
        decoder.push(bytes);
        while let Some(event) = decoder.next_event().transpose() {
            let Ok(event) = event else { return (decoded, true) };
            assert!(event.data.len() <= limit);
            decoded.events.push((event.kind, String::from_utf8_lossy(&event.data).into_owned()));
        }
    }
    decoded.last_id = decoder.last_event_id().map(str::to_owned);
    decoded.retry_millis = decoder.retry().map(|retry| retry.as_millis());
    decoder.take_unterminated_event();
    (decoded, false)
}

fn decode_per_standard(text: &str) -> DecodedStream {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut decoded, mut kind, mut data, mut id) = (DecodedStream::default(), "", Vec::new(), "");
    for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        let (name, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match name {
            _ if line.is_empty() => {
                let non_empty = |text: &str| (!text.is_empty()).then(|| text.to_owned());
                decoded.last_id = non_empty(id);
                decoded
                    .events
                    .extend((!data.is_empty()).then(|| (non_empty(kind), data.join("\n"))));
                (kind, data) = ("", Vec::new());
            }
            "event" => kind = value,
            "data" => data.push(value),
            "id" if !value.contains('\0') => id = value,
            "retry" if value.bytes().all(|byte| byte.is_ascii_digit()) => {
                decoded.retry_millis =
                    value.parse::<u64>().ok().map(u128::from).or(decoded.retry_millis);
            }
            _ => {}
        }
    }
    decoded
}
