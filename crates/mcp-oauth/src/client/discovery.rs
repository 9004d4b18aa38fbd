//! Discovery of protected resource metadata (RFC 9728) and authorization server metadata (RFC
//! 8414).

use url::{Position, Url};

use super::address_scope::AddressScope;
use super::challenge::Challenge;
use super::document::Document;
use super::error::{OAuthErrorKind, Result, fail, redact_url, sanitize_for_display};
use super::http_client::OAuthHttpClient;
use super::login::Provider;
use super::settings::{Resource, Settings};
use super::validate::{is_resource_for_server, parse_url};
use super::vendor;
use crate::issuer::{build_metadata_urls, replace_path};

/// Servers typically list one or two issuers. The limit bounds the requests that a malicious list
/// causes.
const MAX_ISSUERS: usize = 4;

pub(crate) struct DiscoveryResult {
    pub(crate) provider: Provider,
    /// The authorization server's metadata, with the application's overrides.
    pub(crate) metadata: Document,
    /// The MCP server's metadata; empty if it has none.
    pub(crate) resource_metadata: Document,
    pub(crate) resource: Option<String>,
    /// The HTTP client for requests to this provider.
    pub(crate) http_client: OAuthHttpClient,
}

pub(crate) struct Discovery<'a> {
    settings: &'a Settings,
    server: &'a Url,
    http_client: &'a OAuthHttpClient,
    /// Each URL that returned no metadata, with the reason.
    failed_lookups: Vec<String>,
    /// Whether any lookup failed with a transient error, so that the metadata may exist.
    has_outage: bool,
}

impl<'a> Discovery<'a> {
    pub(crate) fn new(
        settings: &'a Settings,
        server: &'a Url,
        http_client: &'a OAuthHttpClient,
    ) -> Self {
        Self { settings, server, http_client, failed_lookups: Vec::new(), has_outage: false }
    }

    /// Discovers the authorization server. `challenge` is `None` if the server did not require
    /// authorization. `previous_issuer`, from an earlier login, is preferred if the server still
    /// lists it.
    pub(crate) async fn discover_provider(
        mut self,
        challenge: Option<&Challenge>,
        previous_issuer: Option<&str>,
    ) -> Result<DiscoveryResult> {
        let settings = self.settings;
        self.http_client.validate_url("server", self.server)?;
        let published = match self.fetch_resource_metadata(challenge).await {
            Err(_) if settings.is_pinned() => None,
            result => result?,
        };
        let resource_metadata = published.unwrap_or_default();
        let resource = self.select_resource(&resource_metadata)?;
        let advertised = resource_metadata.get_list("authorization_servers");

        // URLs from the application's settings are exempt from SSRF checks.
        let trusted_client = self.http_client.with_address_scope(AddressScope::Local);
        let http_client = if settings.is_pinned() { &trusted_client } else { self.http_client };
        let origin = self.server.origin().ascii_serialization();
        let mut issuers =
            Vec::from_iter(advertised.iter().copied().map(vendor::canonicalize_issuer));
        issuers.extend(advertised.is_empty().then_some(origin.as_str()));
        issuers.sort_by_key(|&issuer| Some(issuer) != previous_issuer);
        issuers.truncate(MAX_ISSUERS);

        let lookup = if settings.issuer.is_some() || settings.metadata_url.is_some() {
            self.find_configured_issuer(&trusted_client, &issuers).await
        } else {
            self.find_first_issuer(&issuers).await
        };
        let first_issuer = settings.issuer.as_deref().unwrap_or(issuers[0]);
        let (issuer, mut metadata) = match lookup {
            Ok(Some(issuer_and_metadata)) => issuer_and_metadata,
            _ if settings.token_endpoint.is_some() => {
                (first_issuer.to_owned(), build_fallback_metadata([]))
            }
            Err(error) => return Err(error),
            // Servers of protocol version 2025-03-26 may have no metadata, and use these default
            // endpoints.
            Ok(None)
                if advertised.is_empty()
                    && !settings.is_pinned()
                    && challenge.is_some()
                    && !self.has_outage =>
            {
                let paths = [
                    ("authorization", "authorize"),
                    ("token", "token"),
                    ("registration", "register"),
                ];
                let endpoints = paths
                    .map(|(name, path)| (format!("{name}_endpoint"), format!("{origin}/{path}")));
                (first_issuer.to_owned(), build_fallback_metadata(endpoints))
            }
            Ok(None) if self.has_outage => {
                fail!(
                    Unavailable,
                    "no OAuth metadata could be read; {}",
                    self.format_failed_lookups()
                )
            }
            Ok(None) if advertised.is_empty() && challenge.is_none() => {
                fail!(
                    Discovery,
                    "the server requires no login and has no OAuth metadata; {}",
                    self.format_failed_lookups()
                )
            }
            Ok(None) => fail!(
                Discovery,
                "found no metadata for the authorization server `{}`; {}; set `issuer`, `metadata_url`, or \
                 `authorization_endpoint` and `token_endpoint`",
                sanitize_for_display(first_issuer),
                self.format_failed_lookups()
            ),
        };
        self.apply_overrides(&mut metadata)?;

        let provider = Provider {
            issuer,
            has_entra_metadata: vendor::is_entra_metadata(&metadata),
            advertised: advertised.into_iter().map(str::to_owned).collect(),
            token_endpoint: http_client.get_required_endpoint(&metadata, "token_endpoint")?,
            revocation_endpoint: http_client
                .get_endpoint(&metadata, "revocation_endpoint")
                .ok()
                .flatten(),
            address_scope: http_client.address_scope(),
        };
        Ok(DiscoveryResult {
            provider,
            metadata,
            resource_metadata,
            resource,
            http_client: http_client.clone(),
        })
    }

    /// Whether the server no longer lists the issuer of `provider`.
    pub(crate) async fn has_issuer_changed(
        mut self,
        challenge: &Challenge,
        provider: &Provider,
    ) -> bool {
        if self.settings.is_pinned() {
            return false;
        }
        let Ok(Some(metadata)) = self.fetch_resource_metadata(Some(challenge)).await else {
            return false;
        };
        let listed_issuers = metadata.get_list("authorization_servers");
        !listed_issuers.is_empty()
            && listed_issuers != provider.advertised
            && !listed_issuers.contains(&provider.issuer.as_str())
    }

    async fn fetch_resource_metadata(
        &mut self,
        challenge: Option<&Challenge>,
    ) -> Result<Option<Document>> {
        let challenge_url = challenge
            .and_then(|challenge| self.server.join(challenge.resource_metadata.as_ref()?).ok());
        let path = self.server.path().trim_end_matches('/');
        let well_known = [path, ""].map(|path| {
            replace_path(self.server, &format!("/.well-known/oauth-protected-resource{path}"))
        });
        let candidates = challenge_url.into_iter().chain(well_known);
        let fields = ["resource", "authorization_servers"];
        let lookup = self.fetch_first_document(self.http_client, candidates, &fields).await?;
        Ok(lookup.map(|(_, metadata)| metadata))
    }

    fn select_resource(&self, metadata: &Document) -> Result<Option<String>> {
        if let Resource::Fixed(resource) = &self.settings.resource {
            return Ok(Some(resource.clone()));
        }
        let published = metadata.get_list("resource");
        let resource = match published
            .iter()
            .find(|resource| is_resource_for_server(resource, self.server))
        {
            Some(resource) => *resource,
            None if published.is_empty() && self.server.path() == "/" => {
                &self.server[..Position::BeforePath]
            }
            None if published.is_empty() => &self.server[..Position::AfterPath],
            None => fail!(
                Untrusted,
                "the server's metadata is for the resource `{}`, which does not match the server URL; if you trust that resource, set \
                 `resource` to it",
                sanitize_for_display(published[0])
            ),
        };
        Ok(matches!(self.settings.resource, Resource::Published).then(|| resource.to_owned()))
    }

    /// Returns the first of `issuers` that has valid metadata, otherwise the first error, if any.
    async fn find_first_issuer(&mut self, issuers: &[&str]) -> Result<Option<(String, Document)>> {
        let mut first_error = None;
        for &issuer in issuers {
            match self.fetch_issuer_metadata(self.http_client, issuer).await {
                Ok(Some((url, metadata))) => match self.check_issuer(issuer, &url, &metadata, true)
                {
                    Ok(()) => return Ok(Some((issuer.to_owned(), metadata))),
                    Err(error) => first_error = first_error.or(Some(error)),
                },
                result => first_error = first_error.or(result.err()),
            }
        }
        first_error.map_or(Ok(None), Err)
    }

    /// Returns the metadata for the configured `issuer` or `metadata_url`.
    async fn find_configured_issuer(
        &mut self,
        http_client: &OAuthHttpClient,
        listed_issuers: &[&str],
    ) -> Result<Option<(String, Document)>> {
        let issuer = self.settings.issuer.as_deref().unwrap_or_default();
        let lookup = match &self.settings.metadata_url {
            Some(url) => {
                let url = parse_url("metadata URL", url)?;
                self.fetch_first_document(http_client, [url], &["token_endpoint"]).await?
            }
            None => {
                // A multi-tenant provider publishes one issuer's metadata under each tenant's path,
                // and only that document has the tenant's endpoints.
                let origin = parse_url("issuer", issuer)?.origin();
                for &listed in listed_issuers.iter().filter(|_| !listed_issuers.contains(&issuer)) {
                    if Url::parse(listed).is_ok_and(|url| url.origin() == origin)
                        && let Ok(Some((url, metadata))) =
                            self.fetch_issuer_metadata(http_client, listed).await
                        && metadata.get_str("issuer") == Some(issuer)
                        && is_on_issuer_origin(&url, &metadata)
                    {
                        return Ok(Some((issuer.to_owned(), metadata)));
                    }
                }
                self.fetch_issuer_metadata(http_client, issuer).await?
            }
        };
        let Some((url, metadata)) = lookup else { return Ok(None) };
        let issuer = self.settings.issuer.as_deref().or(metadata.get_str("issuer"));
        let Some(issuer) = issuer.map(str::to_owned) else {
            fail!(Untrusted, "the metadata at {} has no `issuer`; set `issuer`", redact_url(&url))
        };
        self.check_issuer(&issuer, &url, &metadata, listed_issuers.contains(&issuer.as_str()))?;
        Ok(Some((issuer, metadata)))
    }

    async fn fetch_issuer_metadata(
        &mut self,
        http_client: &OAuthHttpClient,
        issuer: &str,
    ) -> Result<Option<(Url, Document)>> {
        let Ok(url) = Url::parse(issuer) else {
            fail!(Discovery, "the issuer `{}` is not a URL", sanitize_for_display(issuer))
        };
        self.fetch_first_document(http_client, build_metadata_urls(&url), &["token_endpoint"]).await
    }

    /// Checks that the `metadata` from `url` is that of `issuer`. The error names the settings with
    /// which the same document is accepted. `is_listed` is whether the MCP server lists `issuer`.
    fn check_issuer(
        &self,
        issuer: &str,
        url: &Url,
        metadata: &Document,
        is_listed: bool,
    ) -> Result<()> {
        let expected = sanitize_for_display(issuer);
        match metadata.get_str("issuer") {
            Some(actual) if actual != issuer => {
                let is_discoverable = is_listed && is_on_issuer_origin(url, metadata);
                let location = match is_discoverable || self.settings.metadata_url.is_some() {
                    true => String::new(),
                    false => format!(", and `metadata_url` to `{}`", redact_url(url)),
                };
                fail!(
                    Untrusted,
                    "expected the issuer `{expected}`, but its metadata has `{}`; if you trust that, set `issuer` to it{location}",
                    sanitize_for_display(actual)
                )
            }
            None if self.settings.issuer.is_none() => fail!(
                Untrusted,
                "expected the issuer `{expected}`, but its metadata has no `issuer`; if you trust it, set `issuer`"
            ),
            _ => Ok(()),
        }
    }

    /// Returns the first JSON object from `candidates` that has one of `identifying_fields`.
    /// Catch-all routes return 200 for any path, so any other body is a failed lookup instead of an
    /// error.
    async fn fetch_first_document(
        &mut self,
        http_client: &OAuthHttpClient,
        candidates: impl IntoIterator<Item = Url>,
        identifying_fields: &[&str],
    ) -> Result<Option<(Url, Document)>> {
        let mut visited_urls = Vec::new();
        for url in candidates {
            if visited_urls.contains(&url) {
                continue;
            }
            let failure = match http_client.get(&url).await {
                Ok(response) if response.status.is_success() => {
                    match Document::from_json(&response.body) {
                        Some(document)
                            if identifying_fields
                                .iter()
                                .any(|field| !document.get_list(field).is_empty()) =>
                        {
                            return Ok(Some((url, document)));
                        }
                        _ => format!("{} (not metadata)", redact_url(&url)),
                    }
                }
                Ok(response) => {
                    self.has_outage |= response.is_outage();
                    format!("{} ({})", redact_url(&url), response.status)
                }
                Err(error) if error.kind() == OAuthErrorKind::Unavailable => {
                    self.has_outage = true;
                    error.to_string()
                }
                Err(error) => return Err(error),
            };
            self.failed_lookups.push(failure);
            visited_urls.push(url);
        }
        Ok(None)
    }

    fn apply_overrides(&self, metadata: &mut Document) -> Result<()> {
        if let Some(endpoint) = &self.settings.token_endpoint {
            let provider_origin = parse_url("token endpoint", endpoint)?.origin();
            metadata.set("token_endpoint", endpoint.as_str());
            if self.settings.issuer.is_none() && self.settings.metadata_url.is_none() {
                // The MCP server selected this metadata, so it must not redirect the configured
                // provider's credentials to another origin.
                for name in ["authorization", "registration", "revocation", "device_authorization"]
                {
                    let name = format!("{name}_endpoint");
                    if metadata
                        .get_str(&name)
                        .and_then(|url| Url::parse(url).ok())
                        .is_none_or(|url| url.origin() != provider_origin)
                    {
                        metadata.remove(&name);
                    }
                }
            }
        }
        if let Some(endpoint) = &self.settings.authorization_endpoint {
            if !self.settings.is_pinned() {
                // Otherwise the MCP server could direct the authorization code to its own token
                // endpoint.
                fail!(Settings, "`authorization_endpoint` requires `token_endpoint` or `issuer`");
            }
            metadata.set("authorization_endpoint", endpoint.as_str());
        }
        Ok(())
    }

    fn format_failed_lookups(&self) -> String {
        format!("tried {}", self.failed_lookups.join(", "))
    }
}

/// Whether `url`, from which `metadata` was read, and every endpoint that receives credentials have
/// the origin of the metadata's issuer. The MCP server selects `url`, so without this check it could
/// direct a configured issuer's credentials to another host.
fn is_on_issuer_origin(url: &Url, metadata: &Document) -> bool {
    let has_same_origin =
        |text: &str| Url::parse(text).is_ok_and(|other| other.origin() == url.origin());
    metadata.get_str("issuer").is_some_and(has_same_origin)
        && ["authorization", "token", "registration", "revocation", "device_authorization"]
            .iter()
            .all(|name| metadata.get_str(&format!("{name}_endpoint")).is_none_or(has_same_origin))
}

/// Builds substitute metadata for a provider that has none, and so cannot advertise PKCE.
fn build_fallback_metadata<const N: usize>(endpoints: [(String, String); N]) -> Document {
    let mut metadata = Document::default();
    metadata.set("code_challenge_methods_supported", "S256");
    for (name, url) in endpoints {
        metadata.set(&name, url);
    }
    metadata
}
