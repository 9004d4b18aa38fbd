//! Spans and metrics of a run that calls a server, as the OpenTelemetry SDK's exporters receive them.

use mcp_client::Client;
use mcp_core::{Caller, Handler, Payload, Request};
use mcp_otel::{GenAiMetrics, RequestMetrics, build_trace_layer};
use mcp_server::Server;
use mcp_tools::model::ScriptedModel;
use mcp_tools::{ClientTools, Tool, generate_text};
use opentelemetry::metrics::MeterProvider;
use opentelemetry::trace::{SpanKind, Status, TracerProvider};
use opentelemetry_sdk::metrics::{InMemoryMetricExporter, SdkMeterProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use serde_json::{Value, json};
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::layer::SubscriberExt;

struct Collector {
    spans: InMemorySpanExporter,
    metrics: InMemoryMetricExporter,
    meter_provider: SdkMeterProvider,
    request_metrics: RequestMetrics,
    _guard: DefaultGuard,
}

impl Collector {
    fn install() -> Self {
        let (spans, metrics) = (InMemorySpanExporter::default(), InMemoryMetricExporter::default());
        let tracer_provider = SdkTracerProvider::builder().with_simple_exporter(spans.clone());
        let meter_provider =
            SdkMeterProvider::builder().with_periodic_exporter(metrics.clone()).build();
        let meter = meter_provider.meter("test");
        let subscriber = tracing_subscriber::registry()
            .with(build_trace_layer(tracer_provider.build().tracer("test")))
            .with(GenAiMetrics::new(&meter).into_layer());
        let _guard = tracing::subscriber::set_default(subscriber);
        Self {
            spans,
            metrics,
            meter_provider,
            request_metrics: RequestMetrics::new(&meter),
            _guard,
        }
    }

    fn build_server(&self) -> Server {
        let echo = Tool::new("echo", "Echoes.", async |arguments: Value| Ok(arguments.to_string()));
        Server::new("test", "1").tool(echo).layer(self.request_metrics.clone())
    }

    fn find_span(&self, name: &str, kind: SpanKind) -> SpanData {
        let mut spans = self.spans.get_finished_spans().unwrap().into_iter();
        spans.find(|span| span.name == name && span.span_kind == kind).expect(name)
    }

    fn format_metrics(&self) -> String {
        self.meter_provider.force_flush().unwrap();
        format!("{:?}", self.metrics.get_finished_metrics().unwrap())
    }
}

#[tokio::test]
async fn run_is_one_trace_with_metrics_and_no_content() {
    let collector = Collector::install();
    let builder = Client::builder()
        .name("https://shop.example/secret/mcp")
        .layer(collector.request_metrics.clone());
    let client = builder.connect(collector.build_server()).await.unwrap();
    let tools = client.tools().await.unwrap();
    let model = ScriptedModel::new().call("echo", json!({"key": "secret"})).text("secret");
    generate_text(&model).tools(tools).prompt("secret").await.unwrap();

    let ancestors = [
        ("tools/call echo", SpanKind::Server),
        ("tools/call echo", SpanKind::Client),
        ("execute_tool echo", SpanKind::Internal),
        ("step", SpanKind::Internal),
        ("invoke_agent", SpanKind::Internal),
    ]
    .map(|(name, kind)| collector.find_span(name, kind));
    for [child, parent] in ancestors.array_windows() {
        assert_eq!(child.parent_span_id, parent.span_context.span_id(), "{}", child.name);
    }
    assert!(ancestors[0].parent_span_is_remote);
    let chat = collector.find_span("chat", SpanKind::Client);
    assert_eq!(chat.parent_span_id, ancestors[3].span_context.span_id());

    let metrics = collector.format_metrics();
    for name in [
        "mcp.client.operation.duration",
        "mcp.server.operation.duration",
        "gen_ai.invoke_agent.duration",
        "gen_ai.execute_tool.duration",
        "gen_ai.client.inference.duration",
        "gen_ai.client.inference.operation.input_tokens",
        "gen_ai.client.inference.operation.output_tokens",
    ] {
        assert!(metrics.contains(name), "{name}");
    }
    assert!(!format!("{metrics}{:?}", collector.spans.get_finished_spans()).contains("secret"));
}

#[tokio::test]
async fn unknown_tool_fails_only_the_client_span_and_creates_no_time_series() {
    let collector = Collector::install();
    let client = Client::connect(collector.build_server()).await.unwrap();
    client.call_tool("missing", ()).await.unwrap_err();

    let get_status = |kind| collector.find_span("tools/call missing", kind).status;
    assert_eq!(get_status(SpanKind::Client), Status::error(""));
    assert_eq!(get_status(SpanKind::Server), Status::Unset);
    let metrics = collector.format_metrics();
    assert!(metrics.contains("-32602") && !metrics.contains("missing"), "{metrics}");
}

#[tokio::test]
async fn server_prefers_a_valid_traceparent_in_meta_to_the_header() {
    let format_traceparent =
        |digit: &str| format!("00-{}-{}-01", digit.repeat(32), digit.repeat(16));
    for (traceparent, expected_digit) in
        [(json!(format_traceparent("1")), "1"), (json!("invalid"), "2"), (json!(7), "2")]
    {
        let collector = Collector::install();
        let head = http::Request::builder().header("traceparent", format_traceparent("2"));
        let mut caller = Caller::new();
        caller.http = Some(head.body(()).unwrap().into_parts().0.into());
        let params = Payload::encode(&json!({"_meta": {"traceparent": traceparent}})).unwrap();
        let exchange = collector.build_server().call(Request::new(1, "ping", params), caller);
        drop(exchange.outcome().await.unwrap());

        let span = collector.find_span("ping", SpanKind::Server);
        assert_eq!(span.parent_span_id.to_string(), expected_digit.repeat(16));
    }
}
