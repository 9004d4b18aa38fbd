//! OAuth for the Model Context Protocol.
//!
//! With the `client` feature, `OAuth` obtains, stores and refreshes access tokens for protected
//! servers. With the `verify` feature, `JwtVerifier` verifies the access tokens that a server
//! receives.

#[cfg(feature = "client")]
mod client;
#[cfg(feature = "client")]
pub use client::*;
#[cfg(any(feature = "client", feature = "verify"))]
mod issuer;
#[cfg(feature = "verify")]
mod verify;
#[cfg(feature = "verify")]
pub use verify::JwtVerifier;
