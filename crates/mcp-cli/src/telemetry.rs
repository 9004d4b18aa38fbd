//! Exports spans and metrics over OTLP/HTTP, as the standard `OTEL_*` variables configure.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use mcp_core::Bytes;
use mcp_core::http_client::{HttpClient, read_body};
use mcp_host::Gateway;
use mcp_http::HyperClient;
use mcp_otel::{GenAiMetrics, RequestMetrics};
use opentelemetry::metrics::{Meter, MeterProvider};
use opentelemetry::trace::TracerProvider;
use opentelemetry::{Key, KeyValue};
use opentelemetry_http::HttpError;
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tokio::runtime::{Builder, Runtime};
use tracing_subscriber::{Layer, Registry};

use crate::output;

const SERVICE_NAME: &str = "mcpctl";
const DEFAULT_EXPORT_TIMEOUT_MS: u64 = 10_000;
const MAX_RESPONSE_SIZE: usize = 1 << 20;

static TRACER_PROVIDER: LazyLock<Option<SdkTracerProvider>> = LazyLock::new(|| {
    build_provider("TRACES", |client, resource| {
        let exporter = SpanExporter::builder().with_http().with_http_client(client).build()?;
        Ok(SdkTracerProvider::builder()
            .with_resource(resource)
            .with_batch_exporter(exporter)
            .build())
    })
});

static METER_PROVIDER: LazyLock<Option<SdkMeterProvider>> = LazyLock::new(|| {
    build_provider("METRICS", |client, resource| {
        let exporter = MetricExporter::builder().with_http().with_http_client(client).build()?;
        let builder = SdkMeterProvider::builder().with_resource(resource);
        Ok(builder.with_periodic_exporter(exporter).build())
    })
});

/// Returns the layer for the enabled signals. Call it outside of an async runtime.
pub fn build_layer() -> impl Layer<Registry> {
    let mut layers = Vec::new();
    if let Some(provider) = &*TRACER_PROVIDER {
        layers.push(mcp_otel::build_trace_layer(provider.tracer(SERVICE_NAME)).boxed());
    }
    layers.extend(get_meter().map(|meter| GenAiMetrics::new(&meter).into_layer().boxed()));
    (!layers.is_empty()).then_some(layers)
}

/// Returns the middleware for clients and the gateway, if metrics are exported.
pub fn build_request_metrics() -> Option<RequestMetrics> {
    get_meter().map(|meter| RequestMetrics::new(&meter))
}

/// Adds [`build_request_metrics`] to `gateway`. Call it before adding other middleware.
pub fn add_request_metrics(gateway: Gateway) -> Gateway {
    match build_request_metrics() {
        Some(metrics) => gateway.server(|server| server.layer(metrics)),
        None => gateway,
    }
}

/// Exports what is buffered. The SDK waits at most five seconds for each signal.
pub fn flush_exporters() {
    let results = [
        TRACER_PROVIDER.as_ref().map(SdkTracerProvider::shutdown),
        METER_PROVIDER.as_ref().map(SdkMeterProvider::shutdown),
    ];
    if results.iter().flatten().any(Result::is_err) {
        tracing::warn!("some telemetry was not exported before the exit");
    }
}

fn get_meter() -> Option<Meter> {
    METER_PROVIDER.as_ref().map(|provider| provider.meter(SERVICE_NAME))
}

fn read_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Reads the exporter option `name` of `signal`, or else of all signals.
fn read_exporter_option(signal: &str, name: &str) -> Option<String> {
    read_variable(&format!("OTEL_EXPORTER_OTLP_{signal}_{name}"))
        .or_else(|| read_variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// Builds the provider of `signal` if the variables enable it. An invalid configuration disables the
/// signal with a warning, as the OpenTelemetry specification requires.
fn build_provider<P>(signal: &str, build: fn(ExportClient, Resource) -> Result<P>) -> Option<P> {
    let is_enabled = match read_variable(&format!("OTEL_{signal}_EXPORTER")) {
        Some(names) => names.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp")),
        None => read_exporter_option(signal, "ENDPOINT").is_some(),
    };
    let is_sdk_disabled =
        read_variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    if !is_enabled || is_sdk_disabled {
        return None;
    }
    let provider = ExportClient::new(signal).and_then(|client| build(client, build_resource()));
    let report_error = |error: &anyhow::Error| {
        let signal = signal.to_lowercase();
        output::print_status(format_args!("warning: {signal} are not exported: {error}"));
    };
    provider.inspect_err(report_error).ok()
}

fn build_resource() -> Resource {
    let detected = Resource::builder().build();
    let name = detected.get(&Key::new("service.name"));
    if name.is_some_and(|name| !name.as_str().starts_with("unknown_service")) {
        return detected;
    }
    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    Resource::builder().with_service_name(SERVICE_NAME).with_attribute(version).build()
}

/// Sends an exporter's requests. It has its own runtime, because the SDK exports from plain threads,
/// and also after the command's runtime has shut down.
#[derive(Debug)]
struct ExportClient {
    client: Arc<HyperClient>,
    runtime: Runtime,
    timeout: Duration,
}

impl ExportClient {
    fn new(signal: &str) -> Result<Self> {
        if let Some(protocol) = read_exporter_option(signal, "PROTOCOL") {
            ensure!(
                protocol.eq_ignore_ascii_case("http/protobuf"),
                "the OTLP protocol {protocol:?} is not supported; use \"http/protobuf\""
            );
        }
        let timeout_ms = read_exporter_option(signal, "TIMEOUT").and_then(|text| text.parse().ok());
        Ok(Self {
            client: Arc::new(HyperClient::new()),
            runtime: Builder::new_multi_thread().worker_threads(1).enable_all().build()?,
            timeout: Duration::from_millis(timeout_ms.unwrap_or(DEFAULT_EXPORT_TIMEOUT_MS)),
        })
    }
}

#[async_trait::async_trait]
impl opentelemetry_http::HttpClient for ExportClient {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        let (client, timeout) = (self.client.clone(), self.timeout);
        let send = async move {
            let (head, body) = client.send(request).await?.into_parts();
            Ok(http::Response::from_parts(head, read_body(body, MAX_RESPONSE_SIZE).await?))
        };
        let task = self.runtime.spawn(async move { tokio::time::timeout(timeout, send).await? });
        let result: Result<_, HttpError> = task.await?;
        match &result {
            Ok(response) if response.status().is_success() => {}
            Ok(response) => {
                tracing::warn!("the OTLP endpoint responded with {}", response.status())
            }
            Err(error) => tracing::warn!(%error, "the OTLP export failed"),
        }
        result
    }
}
