//! Parses `.env` files, compatibly with the editors that support `envFile`.
//!
//! The dotenv crates use shell syntax instead: they reject `NAME=two words` and `DIR=C:\tools`, and
//! silently truncate `PASSWORD=ab$cd` at the dollar sign.

use std::collections::BTreeMap;

use super::ConfigError;

pub(super) fn parse(text: &str) -> Result<BTreeMap<String, String>, ConfigError> {
    let mut variables = BTreeMap::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let start = text.len() - rest.len();
        let error = |message: &str| {
            ConfigError::new(message).at_line(text[..start].matches('\n').count() + 1)
        };
        let (line, mut next) = split_first_line(rest);
        if !line.starts_with('#') {
            let (name, raw) = line.split_once('=').ok_or_else(|| error("expected NAME=value"))?;
            let name = name.strip_prefix("export ").unwrap_or(name).trim();
            if name.is_empty() || name.contains(char::is_whitespace) {
                return Err(error("expected NAME=value"));
            }
            let value = if raw.trim_start().starts_with(['"', '\'']) {
                let (value, after) = parse_quoted(&rest[line.len() - raw.trim_start().len()..])
                    .ok_or_else(|| error("unterminated quoted value"))?;
                let tail;
                (tail, next) = split_first_line(after);
                if !strip_comment(tail).is_empty() {
                    return Err(error("unexpected text after the closing quote"));
                }
                value
            } else {
                strip_comment(raw).to_owned()
            };
            variables.insert(name.to_owned(), value);
        }
        rest = next.trim_start();
    }
    Ok(variables)
}

fn split_first_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// Strips a trailing comment. A `#` inside a word is part of the value.
fn strip_comment(text: &str) -> &str {
    let comment =
        text.match_indices('#').find(|&(offset, _)| text[..offset].ends_with([' ', '\t']));
    text[..comment.map_or(text.len(), |(offset, _)| offset)].trim()
}

/// Parses the quoted value at the start of `text`, which may span lines. Returns the value and the
/// remaining text.
fn parse_quoted(text: &str) -> Option<(String, &str)> {
    let mut chars = text.chars();
    let quote = chars.next()?;
    // The `\n` in "C:\new" is not an escape sequence.
    let has_escapes = quote == '"'
        && chars
            .as_str()
            .get(1..)
            .is_none_or(|rest| !rest.starts_with(":\\") || rest.starts_with(":\\\\"));
    let mut value = String::new();
    loop {
        match chars.next()? {
            c if c == quote => return Some((value, chars.as_str())),
            '\\' if has_escapes && chars.as_str().starts_with(['n', '"', '\\']) => {
                value.push(chars.next().map(|c| if c == 'n' { '\n' } else { c })?);
            }
            c => value.push(c),
        }
    }
}
