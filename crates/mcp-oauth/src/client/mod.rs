//! The OAuth 2.1 client.
//!
//! An [`OAuth`] holds the settings and one `Session` per server. A session authorizes requests and
//! renews tokens. When a new login is required, it builds an `AuthorizationPlan` (discovery and
//! scope selection) and runs a flow.

mod address_scope;
mod authorizer;
mod challenge;
mod discovery;
mod document;
mod dpop;
mod error;
mod flow;
mod http_client;
mod jwt;
mod login;
mod oauth;
mod registration;
mod secret;
mod session;
mod settings;
mod store;
mod token;
mod validate;
mod vendor;

pub use challenge::Challenge;
pub use error::{OAuthError, OAuthErrorKind};
pub use flow::{DeviceCode, IdentityProvider};
pub use jwt::SigningKey;
pub use login::ClientAuth;
pub use oauth::OAuth;
pub use session::LogoutOutcome;
pub use store::{FileTokenStore, MemoryTokenStore, StoreLock, TokenStore};
pub use validate::{validate_issuer, validate_redirect_uri};
