//! Exports spans, and propagates their context in the W3C Trace Context format.

use std::collections::HashMap;

use mcp_core::__private::trace::{PROPAGATOR, Propagator};
use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{TraceContextExt, Tracer};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::{Level, Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::registry::LookupSpan;

/// Returns a layer that exports spans of level `INFO` and above to `tracer`, and calls
/// [`enable_propagation`]. It exports no log events, because their messages can quote arguments.
pub fn build_trace_layer<S, T>(tracer: T) -> impl Layer<S>
where
    S: Subscriber + for<'span> LookupSpan<'span>,
    T: Tracer + 'static,
    T::Span: Send + Sync,
{
    enable_propagation();
    let filter = filter_fn(|metadata| metadata.is_span() && *metadata.level() <= Level::INFO);
    tracing_opentelemetry::layer()
        .with_tracer(tracer)
        .with_location(false)
        .with_threads(false)
        .with_tracked_inactivity(false)
        .with_filter(filter.with_max_level_hint(Level::INFO))
}

/// Makes every client in the process send `traceparent` and `tracestate` in `_meta` and as HTTP
/// headers, and every server use them as its span's parent. `_meta` takes precedence.
///
/// Call it directly if the subscriber already has a `tracing-opentelemetry` layer.
///
/// ```
/// mcp_otel::enable_propagation();
/// ```
pub fn enable_propagation() {
    PROPAGATOR.get_or_init(|| &W3cPropagator);
}

struct W3cPropagator;

impl Propagator for W3cPropagator {
    fn inject_context(&self, set_field: &mut dyn FnMut(&str, &str)) {
        let mut fields = HashMap::new();
        TraceContextPropagator::new().inject_context(&Span::current().context(), &mut fields);
        for (key, value) in fields.iter().filter(|(_, value)| !value.is_empty()) {
            set_field(key, value);
        }
    }

    fn set_parent(&self, span: &Span, get_field: &dyn Fn(&str) -> Option<String>) -> bool {
        let propagator = TraceContextPropagator::new();
        let fields: HashMap<_, _> =
            propagator.fields().filter_map(|key| Some((key.to_owned(), get_field(key)?))).collect();
        let parent = propagator.extract_with_context(&Context::new(), &fields);
        parent.has_active_span() && span.set_parent(parent).is_ok()
    }
}
