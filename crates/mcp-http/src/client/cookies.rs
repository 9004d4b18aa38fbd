//! The cookies of one connection, which load balancers use to route a session to its replica.

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue, Uri};
use mcp_core::__private::lock;
use mcp_core::http_client::HttpResponse;

use super::hyper_client::Redirected;

/// The minimum limits of RFC 6265, section 6.1.
const MAX_COOKIES: usize = 50;
const MAX_COOKIE_BYTES: usize = 4096;

/// Cookies are accepted from and sent to one origin only, so `Domain` and `Secure` have no effect.
pub(super) struct CookieJar {
    origin: Uri,
    cookies: Mutex<Vec<Cookie>>,
}

struct Cookie {
    name: String,
    value: String,
    path: String,
    expires_at: Option<SystemTime>,
}

impl CookieJar {
    pub(super) fn new(origin: Uri) -> Self {
        Self { origin, cookies: Mutex::default() }
    }

    /// Stores the cookies that `response` sets, unless a redirect led to another origin.
    pub(super) fn store_cookies(&self, response: &HttpResponse) {
        let is_foreign = |Redirected(uri): &Redirected| {
            uri.scheme() != self.origin.scheme() || uri.authority() != self.origin.authority()
        };
        for header in response.headers().get_all(SET_COOKIE) {
            if response.extensions().get().is_some_and(is_foreign) {
                return;
            }
            self.store_cookie(header);
        }
    }

    /// Stores the cookie in `header`, which has `Set-Cookie` syntax.
    pub(super) fn store_cookie(&self, header: &HeaderValue) {
        let Some(cookie) = Cookie::parse(header) else { return };
        let mut cookies = lock(&self.cookies);
        cookies.retain(|stored| (&stored.name, &stored.path) != (&cookie.name, &cookie.path));
        if cookie.is_expired(SystemTime::now()) {
            return;
        }
        if cookies.len() == MAX_COOKIES {
            cookies.remove(0);
        }
        cookies.push(cookie);
    }

    /// Returns the cookies in `Set-Cookie` syntax, without their expiry times.
    pub(super) fn export_cookies(&self) -> Vec<HeaderValue> {
        let to_header = |Cookie { name, value, path, .. }: &Cookie| {
            let mut header = HeaderValue::try_from(format!("{name}={value}; Path={path}")).ok()?;
            header.set_sensitive(true);
            Some(header)
        };
        lock(&self.cookies).iter().filter_map(to_header).collect()
    }

    /// Appends the cookies for `path` to the `Cookie` header, except those that it already names.
    pub(super) fn add_cookies(&self, path: &str, headers: &mut HeaderMap) {
        let mut cookies = lock(&self.cookies);
        if cookies.is_empty() {
            return;
        }
        let now = SystemTime::now();
        cookies.retain(|cookie| !cookie.is_expired(now));
        let configured = headers.get(COOKIE).map_or(&b""[..], HeaderValue::as_bytes);
        let is_configured = |name: &str| {
            configured.split(|byte| *byte == b';').any(|pair| {
                pair.trim_ascii().split(|byte| *byte == b'=').next() == Some(name.as_bytes())
            })
        };
        let mut line = configured.to_vec();
        for cookie in cookies.iter() {
            if cookie.matches_path(path) && !is_configured(&cookie.name) {
                let separator = if line.is_empty() { "" } else { "; " };
                line.extend([separator, &cookie.name, "=", &cookie.value].concat().bytes());
            }
        }
        if !line.is_empty()
            && let Ok(mut value) = HeaderValue::try_from(line)
        {
            value.set_sensitive(true);
            headers.insert(COOKIE, value);
        }
    }
}

impl Cookie {
    fn parse(header: &HeaderValue) -> Option<Self> {
        let text = header.to_str().ok().filter(|text| text.len() <= MAX_COOKIE_BYTES)?;
        let mut pairs = text
            .split(';')
            .map(|pair| pair.split_once('=').map(|(name, value)| (name.trim(), value.trim())));
        let (name, value) = pairs.next()?.filter(|(name, _)| !name.is_empty())?;
        let (mut path, mut expires_at, mut max_age) = ("/", None, None);
        for (attribute, value) in pairs.flatten() {
            match &*attribute.to_ascii_lowercase() {
                "path" if value.starts_with('/') => path = value,
                "max-age" => max_age = value.parse::<i64>().ok(),
                // The Netscape format is `Thu, 01-Jan-1970 00:00:00 GMT`.
                "expires" => {
                    let parse = httpdate::parse_http_date;
                    expires_at = parse(value).or_else(|_| parse(&value.replace('-', " "))).ok();
                }
                _ => {}
            }
        }
        if let Some(seconds) = max_age {
            expires_at = match u64::try_from(seconds) {
                Ok(seconds @ 1..) => SystemTime::now().checked_add(Duration::from_secs(seconds)),
                _ => Some(SystemTime::UNIX_EPOCH),
            };
        }
        Some(Self { name: name.into(), value: value.into(), path: path.into(), expires_at })
    }

    fn is_expired(&self, now: SystemTime) -> bool {
        self.expires_at.is_some_and(|expires_at| expires_at <= now)
    }

    fn matches_path(&self, path: &str) -> bool {
        let rest = path.strip_prefix(self.path.trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}
