//! Creates the credentials of a remote entry.

use mcp_core::http_client::Authorizer;
use mcp_http::Http;

use super::ServerConfig;

impl ServerConfig {
    /// Applies the entry's OAuth settings to `base`, such as `OAuth::browser()` or
    /// `OAuth::stored().user(id)`. A host uses the logins that the result stores. The entry's name
    /// is the account, so that two entries with one URL have separate logins.
    ///
    /// Returns `None` if the entry is not remote, disables OAuth, or has an `Authorization` header.
    #[cfg(feature = "oauth")]
    pub fn create_oauth(&self, base: mcp_oauth::OAuth) -> Option<mcp_oauth::OAuth> {
        let super::Endpoint::Url(remote) = &self.endpoint else { return None };
        let settings =
            remote.oauth.as_ref().filter(|_| !remote.headers.contains_key("authorization"))?;
        Some(settings.apply(match self.shares_url {
            true => base.exclusive_account(&self.name),
            false => base.account(&self.name),
        }))
    }

    /// Adds the entry's dynamic credentials to `http`.
    pub(crate) fn authorize_http(&self, http: Http, oauth: Option<impl Authorizer>) -> Http {
        #[cfg(feature = "stdio")]
        if let super::Endpoint::Url(remote) = &self.endpoint
            && let Some(helper) = &remote.headers_helper
        {
            return http.auth(super::headers_helper::HelperAuthorizer::new(helper, oauth));
        }
        oauth.into_iter().fold(http, Http::auth)
    }
}
