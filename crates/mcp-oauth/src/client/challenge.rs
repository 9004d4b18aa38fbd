use std::collections::BTreeSet;

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;

/// The parameters of the `Bearer` and `DPoP` challenges in a response's `WWW-Authenticate` headers.
///
/// ```
/// let mut headers = http::HeaderMap::new();
/// headers.insert("www-authenticate", r#"Bearer error="insufficient_scope", scope="a b""#.parse()?);
/// let challenge = mcp_oauth::Challenge::parse(&headers);
/// assert_eq!(challenge.error.as_deref(), Some("insufficient_scope"));
/// assert!(challenge.scopes.contains("b"));
/// # Ok::<(), http::header::InvalidHeaderValue>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Challenge {
    /// The URL of the protected resource metadata.
    pub resource_metadata: Option<String>,
    /// The scopes that the request requires.
    pub scopes: BTreeSet<String>,
    /// The error code, such as `invalid_token`.
    pub error: Option<String>,
    /// The server's human-readable error description.
    pub error_description: Option<String>,
    /// Whether the server accepts `DPoP` but not `Bearer`.
    pub requires_dpop: bool,
}

impl Challenge {
    /// Parses the headers of a 401 or 403 response. Other schemes and malformed parts are skipped;
    /// missing commas and quotes are tolerated.
    pub fn parse(headers: &HeaderMap) -> Self {
        let mut challenge = Self::default();
        let (mut has_bearer, mut has_dpop) = (false, false);
        for header in headers.get_all(WWW_AUTHENTICATE) {
            let header = String::from_utf8_lossy(header.as_bytes());
            let mut rest = &*header;
            let mut is_oauth_scheme = false;
            while let Some((name, value)) = parse_next_item(&mut rest) {
                match (name.to_ascii_lowercase().as_str(), value) {
                    ("bearer", None) => (is_oauth_scheme, has_bearer) = (true, true),
                    ("dpop", None) => (is_oauth_scheme, has_dpop) = (true, true),
                    (_, None) => is_oauth_scheme = false,
                    (name, Some(value)) if is_oauth_scheme && !value.is_empty() => {
                        challenge.set_param(name, value)
                    }
                    _ => {}
                }
            }
        }
        challenge.requires_dpop = has_dpop && !has_bearer;
        challenge
    }

    fn set_param(&mut self, name: &str, value: String) {
        let field = match name {
            "resource_metadata" => &mut self.resource_metadata,
            "error" => &mut self.error,
            "error_description" => &mut self.error_description,
            "scope" => return self.scopes.extend(value.split_whitespace().map(str::to_owned)),
            _ => return,
        };
        field.get_or_insert(value);
    }

    pub(crate) fn has_error(&self, error: &str) -> bool {
        self.error.as_deref() == Some(error)
    }
}

/// Consumes a scheme (which has no value) or a parameter from the start of `rest`.
fn parse_next_item<'a>(rest: &mut &'a str) -> Option<(&'a str, Option<String>)> {
    let is_separator = |c: char| c == ',' || c.is_whitespace();
    *rest = rest.trim_start_matches(is_separator);
    if rest.is_empty() {
        return None;
    }
    let name = take_until(rest, |c| c == '=' || is_separator(c));
    let Some(value) = rest.trim_start().strip_prefix('=') else {
        return Some((name, None));
    };
    *rest = value.trim_start();
    let Some(quoted) = rest.strip_prefix('"') else {
        return Some((name, Some(take_until(rest, is_separator).to_owned())));
    };
    let mut chars = quoted.chars();
    let mut value = String::new();
    while let Some(c) = chars.next() {
        match c {
            '"' => break,
            '\\' => value.extend(chars.next()),
            c => value.push(c),
        }
    }
    *rest = chars.as_str();
    Some((name, Some(value)))
}

fn take_until<'a>(rest: &mut &'a str, is_end: impl Fn(char) -> bool) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(rest.find(is_end).unwrap_or(rest.len()));
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(values: &[&str]) -> Challenge {
        Challenge::parse(
            &values.iter().map(|value| (WWW_AUTHENTICATE, value.parse().unwrap())).collect(),
        )
    }

    #[test]
    fn parses_resource_metadata_in_every_syntax() {
        for values in [
            &[r#"Bearer resource_metadata="https://a.test/m""#][..],
            &["bearer RESOURCE_METADATA=https://a.test/m"],
            &[
                r#"Bearer realm="x, resource_metadata=\"no\"" resource_metadata = "https://a.test/m""#,
            ],
            &[
                r#"Basic resource_metadata="no", Negotiate YQ==, Bearer resource_metadata="https://a.test/m""#,
            ],
            &["Basic realm=x", r#"Bearer scope="", resource_metadata="https://a.test/m"#],
        ] {
            assert_eq!(
                parse(values).resource_metadata.as_deref(),
                Some("https://a.test/m"),
                "{values:?}"
            );
        }
    }

    #[test]
    fn dpop_is_required_only_without_bearer_challenge() {
        assert!(parse(&[r#"DPoP algs="ES256""#]).requires_dpop);
        assert!(!parse(&[r#"DPoP algs="ES256", Bearer"#]).requires_dpop);
        assert!(!parse(&[]).requires_dpop);
    }

    #[test]
    fn malformed_header_yields_empty_challenge() {
        for value in ["", "=", "===\"", ",,,", "Bearer =\"\\", "\"", "Bearer scope"] {
            assert_eq!(parse(&[value]), Challenge::default(), "{value}");
        }
    }
}
