//! Wire-format tests against loopback mocks of each provider's API.

mod errors;
mod mock;
mod outcomes;
mod replies;
mod settings;
mod wire;
