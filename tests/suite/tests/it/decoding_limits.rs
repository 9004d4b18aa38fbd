//! Messages within the size limit that would expand to far more memory when decoded.

use std::assert_matches;

use mcp_client::Client;
use mcp_core::__private::routing::HeaderParams;
use mcp_core::Payload;
use mcp_core::types::{
    CallToolResult, Content, GetPromptResult, InputRequest, Page, ReadResourceResult, Reply,
    SamplingResult, ToolDefinition,
};
use mcp_tools::provider::Provider;
use mcp_tools::{Context, Tool, ToolOutput};
use serde_json::json;

use crate::helpers::*;
use crate::mock::{MockConfig, MockServer, TransportKind};

const MIB: usize = 1 << 20;

/// Replaces the `@` in `template` with `count` comma-separated copies of `item`.
fn fill_template(template: &str, item: &str, count: usize) -> String {
    template.replace('@', &(format!("{item},").repeat(count - 1) + item))
}

fn build_payload(template: &str, item: &str, count: usize) -> Payload {
    Payload::from_encoded(fill_template(template, item, count))
}

/// Returns the result of `operation` and its peak heap usage in bytes.
pub fn measure_peak_memory<T>(operation: impl FnOnce() -> T) -> (T, usize) {
    let mut result = None;
    let max_bytes = allocation_counter::measure(|| result = Some(operation())).bytes_max;
    (result.unwrap(), max_bytes as usize)
}

pub fn build_paused_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

#[test]
fn result_may_have_two_million_values() {
    // The result object and its `content` field account for the other four values.
    let build_blocks = |count| build_payload(r#"{"content":[@]}"#, r#""""#, count);
    let largest = build_blocks(1_999_996);
    let (decoded, peak_bytes) = measure_peak_memory(|| Reply::<CallToolResult>::decode(&largest));
    assert_matches!(decoded, Ok(Reply::Complete(result)) if result.content.len() == 1_999_996);
    assert!(peak_bytes < 320 * MIB, "{peak_bytes}");
    assert!(Reply::<CallToolResult>::decode(&build_blocks(1_999_997)).is_err());
}

#[test]
fn too_many_values_are_rejected_before_allocation() {
    type Decode = fn(&Payload) -> Option<String>;
    let tool: Decode = |result| Some(Reply::<CallToolResult>::decode(result).err()?.to_string());
    let cases: [(&str, &str, Decode); 11] = [
        (r#"{"content":[@]}"#, "{}", tool),
        (r#"{"content":[@]}"#, "null", tool),
        (r#"{"content":[{"type":"text","text":"",@}]}"#, r#""":0"#, tool),
        (r#"{"content":[{"text":[@]}]}"#, r#"{"":0}"#, tool),
        (r#"{"content":[{"text":{"structuredContent":[@]}}]}"#, r#"{"":0}"#, tool),
        (r#"{"structuredContent":[],"a":"\\","content":[@],"content":[]}"#, "{}", tool),
        (r#"{"content":[@]}"#, "{}", |result| {
            Some(ToolOutput::Raw(result.clone()).into_result().err()?.to_string())
        }),
        (r#"{"contents":[@]}"#, "{}", |result| {
            Some(Reply::<ReadResourceResult>::decode(result).err()?.to_string())
        }),
        (r#"{"messages":[@]}"#, r#"{"role":"","content":{}}"#, |result| {
            Some(Reply::<GetPromptResult>::decode(result).err()?.to_string())
        }),
        (r#"{"maxTokens":1,"messages":[@]}"#, r#"{"role":"","content":[{}]}"#, |params| {
            Some(InputRequest::decode("sampling/createMessage", params).err()?.message)
        }),
        (r#"{"role":"user","content":[@]}"#, "{}", |result| {
            Some(result.decode::<SamplingResult>().err()?.to_string())
        }),
    ];
    for (template, item, decode) in cases {
        let message = build_payload(template, item, 12 * MIB / (item.len() + 1));
        let (error, peak_bytes) = measure_peak_memory(|| decode(&message));
        assert!(peak_bytes < 16 * MIB, "{template} of {item}: peak of {peak_bytes} bytes");
        assert!(
            error.is_some_and(|error| error.contains("2000000 values")),
            "{template} of {item}"
        );
    }
}

#[test]
fn strings_and_raw_json_do_not_count_toward_the_value_limit() {
    for (template, item) in [
        (r#"{"content":[{"type":"text","text":"\\\"@"}]}"#, "{}"),
        (r#"{"content":[],"structuredContent":{"rows":[@]}}"#, "{}"),
        (r#"{"_meta" : {"rows":[@]},"content":[]}"#, "{}"),
    ] {
        let result = build_payload(template, item, 500_000);
        let (decoded, peak_bytes) =
            measure_peak_memory(|| Reply::<CallToolResult>::decode(&result));
        assert!(decoded.is_ok() && peak_bytes < 8 * MIB, "{template}: peak of {peak_bytes} bytes");
    }
}

#[test]
fn nested_tool_results_are_not_copied_at_each_level() {
    let wrap = |inner| format!(r#"{{"type":"tool_result","toolUseId":"a","content":[{inner}]}}"#);
    let text = json!({"type": "text", "text": "x".repeat(MIB)}).to_string();
    let nested = (0..60).fold(text, |inner, _| wrap(inner));
    let (block, peak_bytes) =
        measure_peak_memory(|| serde_json::from_str::<Content>(&nested).unwrap());
    assert!(peak_bytes < 10 * MIB, "{peak_bytes}");
    assert_matches!(block, Content::ToolResult(_));
    assert!(serde_json::to_string(&block).unwrap() == nested);
}

#[test]
fn errors_for_invalid_page_entries_are_capped() {
    let result = build_payload(r#"{"tools":[{"name":"a"},@]}"#, "0", 199_999);
    let ((page, errors), peak_bytes) =
        measure_peak_memory(|| Page::<ToolDefinition>::decode(&result).unwrap());
    assert!(peak_bytes < 16 * MIB, "{peak_bytes}");
    assert_eq!((page.items.len(), errors.len()), (1, 101));
    assert!(errors[100].contains("199899 more"), "{}", errors[100]);
}

#[test]
fn page_of_small_fields_expands_at_most_35_times() {
    // One more than a power of two, where a doubling `Vec` has the most unused capacity.
    const COUNT: usize = (1 << 18) + 1;
    for (template, item) in [
        (r#"{"tools":[{"name":"",@}]}"#, r#""":0"#),
        (r#"{"tools":[{"name":"","annotations":{@}}]}"#, r#""":0"#),
        (r#"{"tools":[{"name":"","icons":[@]}]}"#, r#"{"src":""}"#),
        (r#"{"tools":[{"name":"","icons":[{"src":"","sizes":[@]}]}]}"#, r#""""#),
    ] {
        let result = build_payload(template, item, COUNT);
        let (page, peak_bytes) =
            measure_peak_memory(|| Page::<ToolDefinition>::decode(&result).unwrap());
        assert_eq!(page.0.items.len(), 1);
        assert!(
            peak_bytes < 35 * result.as_bytes().len(),
            "{template}: peak of {peak_bytes} bytes"
        );
    }
}

#[test]
fn page_beyond_the_list_entry_limit_is_an_error() {
    for (sent_count, expected) in [(200_000, Some(200_000)), (200_001, None)] {
        let result = build_payload(r#"{"tools":[@]}"#, r#"{"name":""}"#, sent_count);
        let decoded = Page::<ToolDefinition>::decode(&result);
        assert_eq!(decoded.ok().map(|(page, _)| page.items.len()), expected);
    }
}

#[test]
fn long_property_name_is_not_copied_for_each_nested_property() {
    let inner: serde_json::Map<_, _> = (0..5000).map(|n| (n.to_string(), json!({}))).collect();
    let schema = json!({"properties": {
        "a": {"type": "string", "x-mcp-header": "A"},
        "n".repeat(100_000): {"properties": inner},
    }});
    let schema = schema.into();
    let parse_schema = || assert!(!HeaderParams::from_schema(&schema).unwrap().is_empty());
    let allocated = allocation_counter::measure(parse_schema).bytes_total;
    assert!(allocated < 16 << 20, "{allocated}");
}

/// Fills `template` with 3.5 MB of JSON, which would occupy 330 MB as a `Value`.
fn build_dense_json(template: &str) -> String {
    fill_template(template, r#"{"":0}"#, 500_000)
}

#[test]
fn schema_over_the_value_limit_is_rejected_before_allocation() {
    let schema = build_dense_json(r#"{"x-mcp-header":"A","examples":[@]}"#).parse().unwrap();
    let (rejected, peak_bytes) = measure_peak_memory(|| {
        [HeaderParams::from_schema(&schema).is_err(), Provider::Portable.convert(&schema).is_err()]
    });
    assert!(rejected == [true; 2] && peak_bytes < MIB, "{rejected:?} {peak_bytes}");
}

#[test]
fn local_tool_result_over_the_value_limit_skips_validation() {
    let output_schema = Some(json!({"type": "array", "minItems": 1}).into());
    let definition = ToolDefinition { output_schema, ..ToolDefinition::new("t") };
    let tool = Tool::with_definition(definition, async || Ok(vec![0u8; 2_000_001]));
    let output = build_paused_runtime().block_on(tool.call(Default::default(), Context::default()));
    assert!(!output.unwrap().into_result().unwrap().is_error());
}

#[test]
fn field_named_like_a_schema_keyword_does_not_trigger_validation() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Search {
        pattern: String,
    }
    let tool = Tool::new("search", "", async |Search { pattern }| Ok(pattern));
    let arguments = build_dense_json(r#"{"pattern":"a","other":[@]}"#).parse().unwrap();
    let output = build_paused_runtime().block_on(tool.call(arguments, Context::default()));
    assert_eq!(output.unwrap().into_result().unwrap().text(), "a");
}

#[test]
fn input_requests_of_a_raw_call_share_one_value_limit() {
    let params =
        fill_template(r#"{"maxTokens":1,"messages":[{"role":"","content":[@]}]}"#, "{}", 300_000);
    let input_request = format!(r#"{{"method":"sampling/createMessage","params":{params}}}"#);
    let result = format!(
        r#"{{"resultType":"input_required","inputRequests":{{"a":{input_request},"b":{input_request}}}}}"#
    );
    let runtime = build_paused_runtime();
    let server = runtime.block_on(MockServer::start(MockConfig::modern(TransportKind::Pipe)));
    server.on("tools/call", move |reply| reply.raw_result(&result));
    let client = runtime.block_on(server.connect());
    let error = runtime.block_on(client.call_tool("t", ()).raw().step()).unwrap_err();
    assert!(error.to_string().contains("2000000 values"), "{error}");
}

#[test]
fn arguments_over_the_value_limit_are_rejected_before_allocation() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Order {
        count: u8,
    }
    let tool = Tool::new("order", "", async |Order { count }| Ok(count));
    let arguments = build_dense_json(r#"{"count":"many","a":[@]}"#).parse().unwrap();
    let (result, peak_bytes) = measure_peak_memory(|| {
        build_paused_runtime().block_on(tool.call(arguments, Context::default()))
    });
    assert!(peak_bytes < MIB, "{peak_bytes}");
    assert!(result.unwrap_err().to_string().contains("2000000 values"));
}

#[test]
fn large_structured_content_is_truncated_without_full_parsing() {
    let result = build_dense_json(r#"{"content":["1"],"structuredContent":{"a":1,"b":[@]}}"#);
    let result: CallToolResult = serde_json::from_str(&result).unwrap();
    let tool = Tool::raw(ToolDefinition::new("t"), move |_, _| {
        std::future::ready(Ok(result.clone().into()))
    });
    let tool = tool.max_result_size(1000);
    let (output, peak_bytes) = measure_peak_memory(|| {
        build_paused_runtime().block_on(tool.call(Default::default(), Context::default()))
    });
    assert!(peak_bytes < 32 * MIB, "{peak_bytes}");
    assert!(output.unwrap().into_result().unwrap().text().contains("[Truncated"));
}

#[test]
fn result_or_output_schema_over_the_value_limit_skips_validation_with_a_warning() {
    let (string_schema, empty_array) = (r#"{"type":"string"}"#.to_owned(), "[]".to_owned());
    for (schema, content) in [
        (string_schema, build_dense_json("[@]")),
        (build_dense_json(r#"{"type":"string","examples":[@]}"#), empty_array),
    ] {
        let runtime = build_paused_runtime();
        let server = runtime.block_on(MockServer::start(MockConfig::modern(TransportKind::Pipe)));
        let result = format!(r#"{{"structuredContent":{content}}}"#);
        server.on("tools/call", move |reply| reply.raw_result(&result));
        let (error_sender, error_receiver) = std::sync::mpsc::channel();
        let builder = Client::builder().on_error(move |error| drop(error_sender.send(error)));
        let client = runtime.block_on(server.connect_with(builder));
        let output_schema = Some(schema.parse().unwrap());
        let tool = ToolDefinition { output_schema, ..ToolDefinition::new("t") };
        let (result, peak_bytes) =
            measure_peak_memory(|| runtime.block_on(async { client.call(&tool, ()).await }));
        assert!(peak_bytes < 64 * MIB, "{peak_bytes}");
        assert!(result.is_ok());
        assert_error_contains(
            Err::<(), _>(error_receiver.try_recv().unwrap()),
            &["2000000 values"],
        );
    }
}
