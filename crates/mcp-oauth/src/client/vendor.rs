//! Identification of the providers that deviate from OAuth 2.1.

use url::Url;

use super::document::Document;

const GOOGLE_ISSUER: &str = "https://accounts.google.com";

/// Whether `metadata` describes Microsoft Entra ID, directly or through a proxy.
pub(crate) fn is_entra_metadata(metadata: &Document) -> bool {
    let endpoint = metadata.get_str("authorization_endpoint").and_then(|url| url.parse().ok());
    endpoint.is_some_and(|url| is_entra_url(&url))
        || ["cloud_instance_name", "msgraph_host"]
            .iter()
            .any(|name| metadata.get_str(name).is_some())
}

pub(crate) fn is_entra_url(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    ["login.microsoftonline.com", "login.microsoftonline.us", "login.partner.microsoftonline.cn"]
        .contains(&host)
        || host.ends_with(".ciamlogin.com")
}

pub(crate) fn is_google_url(url: &Url) -> bool {
    url.origin().ascii_serialization() == GOOGLE_ISSUER
}

/// Returns the issuer that a listed authorization server stands for. Google's issuer is also listed
/// with a trailing slash, which its metadata does not have.
pub(crate) fn canonicalize_issuer(listed: &str) -> &str {
    listed.strip_suffix('/').filter(|issuer| *issuer == GOOGLE_ISSUER).unwrap_or(listed)
}

/// If `issuer` is Entra ID's multi-tenant template and `received` is that template with a tenant ID
/// substituted, returns `received`. Otherwise returns `issuer`.
pub(crate) fn resolve_issuer_template<'a>(issuer: &'a str, received: Option<&'a str>) -> &'a str {
    let resolve = || {
        let (prefix, suffix) = issuer.split_once("/{tenantid}")?;
        let tenant = received?.strip_prefix(prefix)?.strip_prefix('/')?.strip_suffix(suffix)?;
        let is_id = tenant.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        received.filter(|_| is_id && !tenant.is_empty())
    };
    resolve().unwrap_or(issuer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_google_issuer_is_canonicalized() {
        assert_eq!(canonicalize_issuer("https://accounts.google.com/"), GOOGLE_ISSUER);
        assert_eq!(canonicalize_issuer("https://id.test/"), "https://id.test/");
    }

    #[test]
    fn issuer_template_matches_one_path_segment() {
        let template = "https://id.test/{tenantid}/v2.0";
        let tenant = "https://id.test/9188-0d/v2.0";
        assert_eq!(resolve_issuer_template(template, Some(tenant)), tenant);
        for other in
            ["https://id.test/a/b/v2.0", "https://id.test//v2.0", "https://id.test.x/a/v2.0"]
        {
            assert_eq!(resolve_issuer_template(template, Some(other)), template);
        }
    }
}
