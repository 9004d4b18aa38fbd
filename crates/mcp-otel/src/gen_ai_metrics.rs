//! The histograms of runs, model requests and tools, derived from their spans.

use std::fmt;
use std::time::Instant;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Histogram, Meter};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use crate::build_duration_histogram;

const REQUEST_BOUNDS: &[f64] =
    &[0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];
const RUN_BOUNDS: &[f64] = &[
    0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0, 7200.0,
    21600.0, 43200.0, 86400.0,
];

/// The span fields that are also metric attributes.
const ATTRIBUTE_KEYS: &[&str] = &[
    "gen_ai.operation.name",
    "gen_ai.provider.name",
    "gen_ai.request.model",
    "gen_ai.tool.name",
    "error.type",
];

/// The duration histograms of the tool loop's runs, model requests and tools, and the token
/// histograms of its model requests. The [crate documentation](crate) has an example.
#[derive(Clone, Debug)]
pub struct GenAiMetrics {
    run_duration: Histogram<f64>,
    inference_duration: Histogram<f64>,
    tool_duration: Histogram<f64>,
    input_tokens: Histogram<u64>,
    output_tokens: Histogram<u64>,
}

impl GenAiMetrics {
    /// Creates the histograms in `meter`.
    pub fn new(meter: &Meter) -> Self {
        let build_duration = |name, bounds| build_duration_histogram(meter, name, bounds);
        let build_tokens = |name: &'static str| {
            let bounds = (0..14).map(|exponent| f64::from(4_u32.pow(exponent))).collect();
            meter.u64_histogram(name).with_unit("{token}").with_boundaries(bounds).build()
        };
        Self {
            run_duration: build_duration("gen_ai.invoke_agent.duration", RUN_BOUNDS),
            inference_duration: build_duration("gen_ai.client.inference.duration", REQUEST_BOUNDS),
            tool_duration: build_duration("gen_ai.execute_tool.duration", REQUEST_BOUNDS),
            input_tokens: build_tokens("gen_ai.client.inference.operation.input_tokens"),
            output_tokens: build_tokens("gen_ai.client.inference.operation.output_tokens"),
        }
    }

    /// Returns the `tracing` layer that records the histograms. Trace sampling does not affect it.
    pub fn into_layer<S: Subscriber + for<'span> LookupSpan<'span>>(self) -> impl Layer<S> {
        let filter = filter_fn(|metadata| {
            metadata.target().starts_with("mcp_tools") && metadata.name().starts_with("gen_ai.")
        });
        MetricsLayer(self).with_filter(filter.with_max_level_hint(Level::INFO))
    }
}

struct MetricsLayer(GenAiMetrics);

impl<S: Subscriber + for<'span> LookupSpan<'span>> Layer<S> for MetricsLayer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, cx: Context<'_, S>) {
        let Some(span) = cx.span(id) else { return };
        let mut measurement = Measurement {
            started_at: Instant::now(),
            attributes: Vec::new(),
            input_tokens: None,
            output_tokens: None,
        };
        attributes.record(&mut measurement);
        span.extensions_mut().replace(measurement);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, cx: Context<'_, S>) {
        if let Some(span) = cx.span(id)
            && let Some(measurement) = span.extensions_mut().get_mut::<Measurement>()
        {
            values.record(measurement);
        }
    }

    fn on_close(&self, id: Id, cx: Context<'_, S>) {
        let Some(span) = cx.span(&id) else { return };
        let extensions = span.extensions();
        let Some(measurement) = extensions.get::<Measurement>() else { return };
        let duration = match span.name() {
            "gen_ai.chat" => &self.0.inference_duration,
            "gen_ai.execute_tool" => &self.0.tool_duration,
            _ => &self.0.run_duration,
        };
        duration.record(measurement.started_at.elapsed().as_secs_f64(), &measurement.attributes);
        for (histogram, token_count) in [
            (&self.0.input_tokens, measurement.input_tokens),
            (&self.0.output_tokens, measurement.output_tokens),
        ] {
            if let Some(token_count) = token_count {
                histogram.record(token_count, &measurement.attributes);
            }
        }
    }
}

struct Measurement {
    started_at: Instant,
    attributes: Vec<KeyValue>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
}

impl Visit for Measurement {
    fn record_str(&mut self, field: &Field, value: &str) {
        if ATTRIBUTE_KEYS.contains(&field.name()) {
            self.attributes.push(KeyValue::new(field.name(), value.to_owned()));
        }
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        match field.name() {
            "gen_ai.usage.input_tokens" => self.input_tokens = value.try_into().ok(),
            "gen_ai.usage.output_tokens" => self.output_tokens = value.try_into().ok(),
            _ => {}
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}
