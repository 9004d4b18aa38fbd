//! Splits prose and identifiers into words.

/// Whether `c` belongs to a script that has no spaces between words.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{0e00}'..='\u{0eff}' | '\u{3040}'..='\u{9fff}')
}

/// Whether the lowercase `word` is an English stop word.
pub(super) fn is_stop_word(word: &str) -> bool {
    stop_words::get("en").contains(&word)
}

/// Splits at punctuation, at changes of case, and between letters and digits.
pub(super) fn split_identifier(text: &str) -> impl Iterator<Item = &str> {
    split_at_punctuation(text).flat_map(split_compound)
}

/// Returns the words to index or search for. A compound yields both itself and its parts, so that
/// "github" matches "GitHub" and "user" matches "getUser". A script without spaces yields its
/// characters and their pairs.
pub(super) fn split_words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for word in split_at_punctuation(text) {
        if word.bytes().all(|byte| byte.is_ascii_lowercase()) {
            words.push(word);
            continue;
        }
        let parts = split_compound(word);
        if word.chars().any(is_unspaced) {
            let pairs = word.char_indices().zip(word.char_indices().skip(1));
            words.extend(
                pairs
                    .filter(|((_, first), (_, second))| is_unspaced(*first) && is_unspaced(*second))
                    .map(|((start, _), (offset, second))| &word[start..offset + second.len_utf8()]),
            );
        } else if parts.len() > 1 {
            words.push(word);
        }
        words.extend(parts);
    }
    words
}

fn split_at_punctuation(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

fn split_compound(word: &str) -> Vec<&str> {
    let chars: Vec<_> = word.char_indices().collect();
    let (mut parts, mut start) = (Vec::new(), 0);
    for (index, &(offset, current)) in chars.iter().enumerate().skip(1) {
        let previous = chars[index - 1].1;
        // `SEOTool` has a boundary before `Tool`, but the plural `URLs` has none.
        let ends_acronym = previous.is_uppercase()
            && chars.get(index + 1).is_some_and(|(_, next)| next.is_lowercase())
            && &word[offset + current.len_utf8()..] != "s";
        if current.is_uppercase() && (previous.is_lowercase() || ends_acronym)
            || previous.is_numeric() != current.is_numeric()
            || is_unspaced(previous)
            || is_unspaced(current)
        {
            parts.push(&word[start..offset]);
            start = offset;
        }
    }
    parts.push(&word[start..]);
    parts
}
