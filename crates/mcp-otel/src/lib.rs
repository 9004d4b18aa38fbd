//! OpenTelemetry for MCP clients, servers, gateways and tool loops.
//!
//! The other crates create `tracing` spans. This one exports them, propagates their context between
//! processes, and records histograms.
//!
//! ```
//! use mcp_otel::{GenAiMetrics, RequestMetrics};
//! use opentelemetry::global;
//! use tracing_subscriber::layer::SubscriberExt;
//!
//! // Set the global tracer and meter providers first.
//! let meter = global::meter("shop");
//! let subscriber = tracing_subscriber::registry()
//!     .with(mcp_otel::build_trace_layer(global::tracer("shop")))
//!     .with(GenAiMetrics::new(&meter).into_layer());
//! tracing::subscriber::set_global_default(subscriber)?;
//!
//! let server = mcp_server::Server::new("shop", "1.0").layer(RequestMetrics::new(&meter));
//! let client = mcp_client::Client::builder().layer(RequestMetrics::new(&meter));
//! # Ok::<(), tracing::subscriber::SetGlobalDefaultError>(())
//! ```

mod gen_ai_metrics;
mod request_metrics;
mod trace;

pub use gen_ai_metrics::GenAiMetrics;
/// The version of the OpenTelemetry API that this crate's signatures use.
pub use opentelemetry;
use opentelemetry::metrics::{Histogram, Meter};
pub use request_metrics::RequestMetrics;
pub use trace::{build_trace_layer, enable_propagation};

fn build_duration_histogram(meter: &Meter, name: &'static str, bounds: &[f64]) -> Histogram<f64> {
    meter.f64_histogram(name).with_unit("s").with_boundaries(bounds.to_vec()).build()
}
