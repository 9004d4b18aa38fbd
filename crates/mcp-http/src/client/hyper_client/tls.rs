//! TLS with the platform's root certificates, which are loaded on first use.

use std::sync::{Arc, OnceLock};

use mcp_core::TransportError;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls_platform_verifier::Verifier;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::socket::Io;
use crate::client::error;

type TlsConfigResult = Result<Arc<ClientConfig>, rustls::Error>;

/// Loading the system's root certificates takes milliseconds and half a megabyte, so clients
/// without extra roots share one configuration.
static SYSTEM_CONFIG: OnceLock<TlsConfigResult> = OnceLock::new();

pub(super) struct Tls {
    extra_roots: Vec<CertificateDer<'static>>,
    config: OnceLock<TlsConfigResult>,
}

impl Tls {
    pub(super) fn new(extra_roots: Vec<CertificateDer<'static>>) -> Self {
        Self { extra_roots, config: OnceLock::new() }
    }

    /// Performs the TLS handshake on `io`, advertising the protocols in `alpn`.
    pub(super) async fn handshake(
        &self,
        io: Box<dyn Io>,
        host: &str,
        alpn: &[&[u8]],
    ) -> Result<TlsStream<Box<dyn Io>>, TransportError> {
        let cell = if self.extra_roots.is_empty() { &SYSTEM_CONFIG } else { &self.config };
        let config =
            cell.get_or_init(|| build_config(&self.extra_roots)).clone().map_err(|error| {
                error::config(format!("cannot load the trusted certificates: {error}"))
            })?;
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| error::config(format!("`{host}` is not a valid host name")))?;
        let alpn = alpn.iter().map(|protocol| protocol.to_vec()).collect();
        let connector = TlsConnector::from(config);
        connector
            .with_alpn(alpn)
            .connect(name, io)
            .await
            .map_err(|error| map_handshake_error(host, &error))
    }
}

fn build_config(extra_roots: &[CertificateDer<'static>]) -> TlsConfigResult {
    // Select the provider explicitly: the process-wide default panics if another crate enables a
    // second provider.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = match extra_roots {
        [] => Verifier::new(Arc::clone(&provider))?,
        roots => Verifier::new_with_extra_roots(roots.iter().cloned(), Arc::clone(&provider))?,
    };
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    Ok(Arc::new(config))
}

fn map_handshake_error(host: &str, error: &std::io::Error) -> TransportError {
    let message = format!("TLS with {host} failed: {error}");
    match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => {
            error::config(format!(
                "{message}; if it has a private CA, add that to the system's store, \
                 to SSL_CERT_FILE or with `root_certificates`"
            ))
        }
        // rustls has no variant for this error of its verifier.
        Some(rustls::Error::InvalidCertificate(rustls::CertificateError::Other(cause)))
            if format!("{cause:?}").contains("CaUsedAsEndEntity") =>
        {
            error::config(format!(
                "{message}; the server's certificate is marked as a CA, as `openssl req -x509` does \
                 by default: create it with `-addext basicConstraints=critical,CA:FALSE` and a \
                 `subjectAltName`, and add it to SSL_CERT_FILE or with `root_certificates`"
            ))
        }
        Some(rustls::Error::InvalidMessage(_)) => {
            error::config(format!("{message}; does the server use plain `http://`?"))
        }
        Some(_) => error::config(message),
        None => error::connect_failed(message),
    }
}

pub(super) fn parse_roots(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, TransportError> {
    let roots: Vec<_> = CertificateDer::pem_slice_iter(pem)
        .collect::<Result<_, _>>()
        .map_err(|error| error::config(format!("cannot read the root certificates: {error}")))?;
    if roots.is_empty() {
        return Err(error::config(
            "the root certificates contain no `BEGIN CERTIFICATE` block; pass the text of a PEM file",
        ));
    }
    Ok(roots)
}
