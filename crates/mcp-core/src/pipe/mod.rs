//! Request multiplexing over a duplex channel, for clients and servers.
//!
//! A channel is a `Stream` of incoming frames as bytes, and a `Sink` of outgoing messages. A client
//! wraps it in a [`Multiplexer`]; a server passes it to [`serve`].

mod driver;
mod message_queue;
mod multiplexer;
mod pending_requests;
mod serve;
mod stream_set;

pub use driver::Driver;
pub use multiplexer::Multiplexer;
pub use serve::serve;

/// Maximum number of messages that a loop handles before it yields to other tasks. This lets
/// consumers drain a burst as it arrives, while a full window of small requests is still sent in
/// one write.
const POLL_BUDGET: usize = 256;
