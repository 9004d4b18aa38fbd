//! For any chunking of the input, the line decoder agrees with `split` and respects its size limit.
#![no_main]

use mcp_core::__private::framing::LineDecoder;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [limit, chunk_size, input @ ..] = input else { return };
    let (limit, chunk_size) = (usize::from(*limit), usize::from(*chunk_size) + 1);

    // `None` represents a line that exceeds `limit`.
    let expected: Vec<_> = input
        .split(|&byte| byte == b'\n')
        .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
        .map(|line| (line.len() <= limit).then(|| line.to_vec()))
        .filter(|line| line.as_ref().is_none_or(|line| !line.trim_ascii().is_empty()))
        .collect();

    let (mut decoder, mut lines) = (LineDecoder::new(limit), Vec::new());
    for bytes in input.chunks(chunk_size) {
        decoder.buffer().extend_from_slice(bytes);
        lines.extend(std::iter::from_fn(|| decoder.next_line().transpose()));
        assert!(
            decoder.buffer().len() <= limit + 1,
            "the buffer exceeds the limit of {limit} bytes"
        );
    }
    lines.extend(decoder.take_last_line().transpose());
    let lines: Vec<_> = lines.into_iter().map(|line| line.ok().map(Vec::from)).collect();
    assert_eq!(lines, expected);
});
