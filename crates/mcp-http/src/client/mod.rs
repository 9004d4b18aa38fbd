//! The Streamable HTTP client transport.

mod address;
mod backoff;
mod body;
mod call;
mod cookies;
mod decode;
pub(crate) mod endpoint;
mod error;
mod error_response;
mod events;
mod hyper_client;
mod listener;
mod response_reader;
mod session;
mod settings;

pub use hyper_client::{HyperClient, HyperClientBuilder, Redirects, Resolve};
pub use settings::Http;
