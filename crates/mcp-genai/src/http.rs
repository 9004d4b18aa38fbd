//! The HTTP client that genai uses.

use std::sync::Arc;
use std::time::Duration;

use mcp_core::__private::bypasses_proxy;
use mcp_tools::model::ModelError;
use reqwest::{Url, redirect};
use rustls_platform_verifier::BuilderVerifierExt;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A non-streaming request to a reasoning model can be idle for minutes.
const READ_TIMEOUT: Duration = Duration::from_secs(600);

/// Whether connections to an endpoint need root certificates and may use a proxy.
#[derive(Clone, Copy)]
pub(crate) struct ConnectionOptions {
    needs_root_certificates: bool,
    use_proxy: bool,
}

impl ConnectionOptions {
    pub const LOCAL: Self = Self { needs_root_certificates: false, use_proxy: false };
    pub const INTERNET: Self = Self { needs_root_certificates: true, use_proxy: true };

    pub fn for_url(url: &Url) -> Self {
        let is_direct = url.host_str().is_some_and(bypasses_proxy);
        Self { needs_root_certificates: url.scheme() == "https", use_proxy: !is_direct }
    }
}

pub(crate) fn build_client(options: ConnectionOptions) -> Result<genai::Client, ModelError> {
    let setup_error = |error: &dyn std::error::Error| {
        ModelError::new(format!("cannot create the model's HTTP client: {error}"))
    };
    let builder = genai::WebConfig::default()
        .apply_to_builder(reqwest::Client::builder())
        .tls_backend_preconfigured(build_tls_config(options).map_err(|error| setup_error(&error))?)
        .user_agent(concat!("mcp-genai/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        // reqwest would forward `x-api-key` on a cross-origin redirect.
        .redirect(redirect::Policy::none());
    let http = if options.use_proxy { builder } else { builder.no_proxy() }
        .build()
        .map_err(|error| setup_error(&error))?;
    genai::Client::builder().with_reqwest(http).build().map_err(|error| setup_error(&error))
}

/// Builds a TLS config on ring, like the rest of the toolkit, without installing a process-wide
/// default provider.
#[allow(deprecated, reason = "rustls deprecates ring for its lack of post-quantum key exchange")]
fn build_tls_config(options: ConnectionOptions) -> Result<rustls::ClientConfig, rustls::Error> {
    let builder = rustls::ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::ring::default_provider(),
    ))
    .with_safe_default_protocol_versions()?;
    let builder = if options.needs_root_certificates {
        builder.with_platform_verifier()?
    } else {
        builder.with_root_certificates(rustls::RootCertStore::empty())
    };
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

/// Parses `text` and adds the trailing slash that genai needs to join paths.
pub(crate) fn parse_base_url(text: &str) -> Result<Url, ModelError> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| {
        ModelError::new("the model's base URL is not an http or https URL; expected a value such as `http://127.0.0.1:8080/v1`")
    })?;
    url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    Ok(url)
}
