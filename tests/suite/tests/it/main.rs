//! Client behaviour against non-conforming and faulty servers, on every transport, for legacy and
//! modern protocol versions.

mod cancellation;
mod child;
mod connections;
mod cookies;
mod decoding_limits;
mod encodings;
mod event_streams;
mod headers;
mod helpers;
mod http_limits;
mod http_responses;
mod legacy_sse;
mod limits;
mod line_framing;
mod memory;
mod mock;
mod negotiation;
mod network;
mod output_schemas;
mod pagination;
mod parsing;
mod queue_limits;
mod redirects;
mod retries;
mod secrets;
mod server_requests;
mod sessions;
mod slow_start;
mod subscriptions;
mod timeouts;
mod toolkit_server;
