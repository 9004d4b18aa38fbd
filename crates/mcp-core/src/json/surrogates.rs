//! Handling of lone surrogates and line breaks, which are valid in JSON text but not in a Rust
//! string or in line-based framing, respectively.

use std::sync::LazyLock;

use memchr::memmem::Finder;

/// Whether `json` contains a CR or LF, which would break line or SSE framing.
pub(crate) fn has_line_break(json: &[u8]) -> bool {
    memchr::memchr2(b'\n', b'\r', json).is_some()
}

/// Replaces each escaped lone surrogate with U+FFFD. Returns `None` if `json` has none. JavaScript
/// servers produce them by truncating a string inside a surrogate pair.
pub(crate) fn replace_lone_surrogates(json: &str) -> Option<String> {
    static ESCAPE: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(br"\u"));
    const ESCAPE_LENGTH: usize = r"\ud83c".len();

    let bytes = json.as_bytes();
    let first_backslash = memchr::memchr(b'\\', bytes)?;
    let parse_code_unit = |index: usize| {
        u16::from_str_radix(json.get(index..index + ESCAPE_LENGTH)?.strip_prefix(r"\u")?, 16).ok()
    };
    let mut replaced: Option<String> = None;
    let mut pair_end = 0;
    for index in ESCAPE.find_iter(&bytes[first_backslash..]).map(|offset| first_backslash + offset)
    {
        if index < pair_end || !matches!(bytes.get(index + 2), Some(b'd' | b'D')) {
            continue;
        }
        let is_escape =
            bytes[..index].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0;
        match parse_code_unit(index).filter(|_| is_escape) {
            Some(0xD800..=0xDBFF)
                if matches!(parse_code_unit(index + ESCAPE_LENGTH), Some(0xDC00..=0xDFFF)) =>
            {
                pair_end = index + 2 * ESCAPE_LENGTH
            }
            Some(0xD800..=0xDFFF) => {
                replaced
                    .get_or_insert_with(|| json.to_owned())
                    .replace_range(index..index + ESCAPE_LENGTH, r"\ufffd");
            }
            _ => {}
        }
    }
    replaced
}
