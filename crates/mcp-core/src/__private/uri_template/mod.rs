//! Matches URIs against RFC 6570 templates.

#[cfg(feature = "uri-variables")]
mod variables;

#[cfg(feature = "uri-variables")]
pub use variables::UriTemplate;

/// Splits `template` into literals, each with the expression that follows it. The last literal,
/// which may be empty, has no expression.
fn split_template(template: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let mut rest = Some(template);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let Some((literal, (expression, tail))) =
            text.split_once('{').and_then(|(literal, tail)| Some((literal, tail.split_once('}')?)))
        else {
            return Some((text, None));
        };
        rest = Some(tail);
        Some((literal, Some(expression)))
    })
}

/// The length of the literals of `template` if they all occur in `uri`, in order and from its start.
/// A more specific template scores higher.
///
/// Expressions match any text, because a host must route every URI that the template's server may accept.
///
/// ```
/// use mcp_core::__private::uri_template::score_match;
///
/// assert_eq!(score_match("db://{table}/rows", "db://a/b/rows"), Some(10));
/// assert_eq!(score_match("db://{table}/rows", "db://a"), None);
/// ```
pub fn score_match(template: &str, uri: &str) -> Option<usize> {
    if template == uri {
        return Some(usize::MAX);
    }
    let mut literals = split_template(template).map(|(literal, _)| literal);
    let first = literals.next()?;
    let mut rest = uri.strip_prefix(first)?;
    literals.try_fold(first.len(), |length, literal| {
        rest = rest.split_once(literal)?.1;
        Some(length + literal.len())
    })
}
