//! Authenticates the callers of `serve --http`.

use std::sync::Arc;

use mcp_core::{BoxFuture, Identity, ProtectedResource, TokenError, TokenVerifier};
use mcp_host::ApiKeys;
use tokio::sync::watch;

/// Accepts the current config's API keys, and any token that `fallback` accepts.
pub struct GatewayVerifier {
    pub api_keys: watch::Receiver<Arc<ApiKeys>>,
    pub fallback: Option<Box<dyn TokenVerifier>>,
}

impl TokenVerifier for GatewayVerifier {
    fn verify<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<Identity, TokenError>> {
        let api_keys = self.api_keys.borrow().clone();
        match &self.fallback {
            Some(fallback) if api_keys.is_empty() => fallback.verify(token),
            fallback => Box::pin(async move {
                match (api_keys.verify(token).await, fallback) {
                    (Err(_), Some(fallback)) => fallback.verify(token).await,
                    (result, _) => result,
                }
            }),
        }
    }

    fn resource(&self) -> Option<ProtectedResource> {
        self.fallback.as_ref()?.resource()
    }
}
