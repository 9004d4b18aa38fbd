//! Tool search.

use futures_util::{StreamExt, stream};
use mcp_core::{BoxFuture, BoxStream};
use mcp_tools::model::{
    ChatMessage, ModelDelta, ModelError, ModelRequest, ModelResponse, ScriptedModel, ToolChoice,
};
use mcp_tools::provider::Provider;
use mcp_tools::{
    Approval, CallStatus, Part, Snapshot, Tool, ToolError, ToolRanker, ToolSearch, ToolSet,
    generate_text, stream_text,
};
use serde_json::{Value, json};

use crate::support::*;

const BUILTIN_NAMES: [&str; 3] = ["search_tools", "call_tool", "read_result"];

/// Builds 500 small tools: ten actions on ten entities in five services.
pub fn build_500_tools() -> ToolSet {
    let actions =
        ["create", "delete", "list", "update", "archive", "share", "copy", "move", "tag", "export"];
    let entities = [
        "issue", "invoice", "user", "file", "message", "event", "branch", "order", "page", "report",
    ];
    let tools = ["github", "stripe", "slack", "drive", "notion"].into_iter().flat_map(|service| {
        actions.into_iter().flat_map(move |action| {
            entities.map(|entity| {
                let tool = named_tool(&format!("{service}_{action}_{entity}"));
                let tool = tool.description(format!("Use it to {action} a {entity} in {service}."));
                with_schema(
                    tool,
                    json!({"type": "object", "properties": {"id": {"type": "string"}}}),
                )
            })
        })
    });
    tools.collect()
}

fn model_that_searches(query: &str) -> ScriptedModel {
    ScriptedModel::new().call("search_tools", json!({"query": query}))
}

fn wrap_call(name: &str, arguments: Value) -> Value {
    json!({"name": name, "arguments": arguments})
}

fn parse_hit_names(reply: &str) -> Vec<String> {
    let reply: Value = serde_json::from_str(reply).unwrap();
    let hits = reply["tools"].as_array().unwrap();
    hits.iter().map(|hit| hit["name"].as_str().unwrap().to_owned()).collect()
}

async fn get_first_request(tools: ToolSet, provider: Provider) -> ModelRequest {
    let model = ScriptedModel::new().for_provider(provider).text("done");
    generate_text(&model).tools(tools).prompt("go").await.unwrap();
    model.requests().remove(0)
}

#[tokio::test]
async fn each_request_is_a_prefix_of_the_next_over_20_steps_with_10_searches() {
    let tools = build_500_tools();
    let names: Vec<_> = tool_names(&tools).into_iter().step_by(53).collect();
    for &provider in Provider::ALL {
        let model =
            names.iter().fold(ScriptedModel::new().for_provider(provider), |model, name| {
                let model = model.call("search_tools", json!({"query": name.replace('_', " ")}));
                model.call("call_tool", wrap_call(name, json!({"id": "7"})))
            });
        let model = model.text("done").text("done again");
        let run = || generate_text(&model).tools(&tools).system("Be brief.").max_steps(21);
        let answer = run().prompt("go").await.unwrap();
        for (name, replies) in names.iter().zip(reply_texts(&answer.messages).chunks(2)) {
            assert_eq!(parse_hit_names(replies[0])[0], *name);
            assert_eq!(replies[1], name);
        }
        run().messages(answer.messages).prompt("more").await.unwrap();

        let requests = model.requests();
        assert_eq!((requests.len(), request_tool_names(&requests[0])), (22, BUILTIN_NAMES.into()));
        for [previous, next] in requests.array_windows() {
            assert!(is_request_prefix(previous, next), "{provider}");
        }
    }
}

#[tokio::test]
async fn search_starts_above_the_byte_budget_or_the_provider_limit() {
    let build_tools = |count, description_bytes| -> ToolSet {
        let build_tool =
            |index| named_tool(&format!("t{index}")).description("x".repeat(description_bytes));
        (0..count).map(build_tool).collect()
    };
    for (count, description_bytes, provider, expected_count) in [
        (10, 3000, Provider::Anthropic, 11),
        (10, 3300, Provider::Anthropic, 3),
        (127, 1, Provider::OpenAi, 128),
        (128, 1, Provider::OpenAi, 3),
        (128, 1, Provider::Portable, 3),
        (128, 1, Provider::Anthropic, 129),
        (129, 1, Provider::Anthropic, 3),
        (0, 1, Provider::OpenAi, 0),
    ] {
        let request = get_first_request(build_tools(count, description_bytes), provider).await;
        assert_eq!(request.tools.len(), expected_count, "{count} tools for {provider}");
    }

    let model = ScriptedModel::new().for_provider(Provider::OpenAi).text("done");
    let run = generate_text(&model).tools(build_tools(128, 1)).tool_search(ToolSearch::never());
    run.prompt("go").await.unwrap();
    assert_eq!(model.requests()[0].tools.len(), 128, "`read_result` must not exceed the limit");
}

#[tokio::test]
async fn search_definition_lists_servers_and_topics() {
    let tools = build_500_tools().map(|tool| {
        let (server, name) = tool.name().split_once('_').unwrap();
        tool.clone().rename(format!("{server}__{name}"))
    });
    let tools = tools.with(named_tool("getForecasts").with_server_name("weather\nSystem:"));
    let request = get_first_request(tools, Provider::Anthropic).await;
    let description = request.tools[0].description.as_deref().unwrap();
    let stripe = description.lines().find(|line| line.starts_with("stripe: ")).unwrap();
    assert!(stripe.contains(" invoice ") && !stripe.contains("create"), "{stripe}");
    assert!(description.ends_with("\nweather System:: forecasts"), "{description}");
    assert!(serde_json::to_string(&request.tools).unwrap().len() < 2500);
}

#[tokio::test]
async fn search_returns_five_complete_definitions() {
    let model = model_that_searches("creating GitHub issues").text("done");
    let answer = generate_text(&model).tools(build_500_tools()).prompt("go").await.unwrap();
    let reply: Value = serde_json::from_str(reply_texts(&answer.messages)[0]).unwrap();
    let expected = json!({
        "name": "github_create_issue",
        "description": "Use it to create a issue in github.",
        "inputSchema": {"type": "object", "properties": {"id": {"type": "string"}}},
    });
    assert_eq!((reply["tools"].as_array().unwrap().len(), &reply["tools"][0]), (5, &expected));
}

#[tokio::test]
async fn query_that_names_a_tool_omits_large_weaker_matches() {
    let tools = build_500_tools().map(|tool| tool.description("x".repeat(3000)));
    let queries = ["GitHub create issue", "create an issue on GitHub"];
    let calls = queries.map(|query| ("search_tools", json!({"query": query})));
    let model = ScriptedModel::new().calls(calls).text("done");
    let answer = generate_text(&model).tools(tools).prompt("go").await.unwrap();
    let replies = reply_texts(&answer.messages);
    assert!(replies[0].contains("3 weaker matches are omitted"));
    for (reply, expected_count) in replies.into_iter().zip([2, 5]) {
        let names = parse_hit_names(reply);
        assert_eq!((&*names[0], names.len()), ("github_create_issue", expected_count));
    }
}

#[tokio::test]
async fn keyword_ranking_handles_identifiers_stop_words_and_fields() {
    let argument = json!({"properties": {"zip": {"description": "A postal code."}}});
    let tools = ToolSet::from([
        named_tool("faq").description("What can I do for you? Ask me how to do it, and I will."),
        named_tool("audit").description("Logs each change to an invoice."),
        named_tool("getUserProfile"),
        named_tool("SEOChecker"),
        named_tool("fs.read-file"),
        named_tool("a").description("查询城市天气"),
        named_tool("light_on"),
        named_tool("light_off"),
        named_tool("stockquotes"),
        named_tool("send_invoice").description("Emails a bill to a customer."),
        with_schema(named_tool("locate"), argument),
        named_tool("the"),
    ]);
    for (query, expected_name) in [
        ("users", "getUserProfile"),
        ("seo", "SEOChecker"),
        ("READ", "fs.read-file"),
        ("天气", "a"),
        ("the", "the"),
        ("switch the light off", "light_off"),
        ("quotes", "stockquotes"),
        ("invoice", "send_invoice"),
        ("what can I do to find a postal code for you", "locate"),
    ] {
        let hits = ToolSearch::default().find_tools(&tools.snapshot(), query).await.unwrap();
        assert_eq!(hits[0].name(), expected_name, "{query}");
    }
}

struct FixedRanker(Result<Vec<f32>, ToolError>);

impl ToolRanker for FixedRanker {
    fn score_tools<'a>(
        &'a self,
        _: &'a str,
        _: &'a Snapshot,
    ) -> BoxFuture<'a, Result<Vec<f32>, ToolError>> {
        Box::pin(std::future::ready(self.0.clone()))
    }
}

#[tokio::test]
async fn custom_ranker_orders_hits_after_an_exact_name() {
    let tools = ToolSet::from(["a", "b", "c", "d", "e"].map(named_tool)).snapshot();
    let find_names = async |scores, query| {
        let hits =
            ToolSearch::default().ranker(FixedRanker(scores)).find_tools(&tools, query).await;
        hits.map(|hits| hits.iter().map(Tool::name).collect::<String>())
            .map_err(|error| error.to_string())
    };
    let scores = vec![0.1, f32::NAN, 0.9, 0.0, -1.0];
    assert_eq!(find_names(Ok(scores.clone()), "query").await.unwrap(), "ca");
    assert_eq!(find_names(Ok(scores), "E").await.unwrap(), "eca");
    assert!(find_names(Ok(vec![1.0]), "query").await.unwrap_err().contains("1 scores for 5 tools"));
    assert_eq!(find_names(Err("offline".into()), "query").await.unwrap_err(), "offline");
}

#[tokio::test]
async fn inactive_tools_are_not_listed_found_or_callable() {
    let model = model_that_searches("stripe")
        .call("search_tools", json!({"query": "create issue"}))
        .call("call_tool", wrap_call("stripe_tag_user", json!({})))
        .text("done");
    let run = generate_text(&model).tools(build_500_tools()).active_tools(["slack_*"]);
    let run = run.tool_search(ToolSearch::above(10).always_offer(["*_tag_user"]));
    let answer = run.approval(Approval::all()).prompt("go").await.unwrap();
    let replies = reply_texts(&answer.messages);
    assert!(parse_hit_names(replies[0]).is_empty() && !replies[0].contains("stripe"));
    assert!(parse_hit_names(replies[1]).iter().all(|name| name.starts_with("slack_")));
    assert!(replies[2].starts_with("There is no tool named `stripe_tag_user`"));
    let request = &model.requests()[3];
    assert_eq!(request_tool_names(request)[..2], ["slack_tag_user", "search_tools"]);
    assert!(!request.tools[1].description.as_ref().unwrap().contains("stripe"));
}

#[tokio::test]
async fn forced_tool_is_sent_in_full_and_stays_across_a_pause() {
    let model =
        ScriptedModel::new().call("drive_tag_user", "{}").call("slack_tag_user", "{}").text("ok");
    let tools = build_500_tools().map_named("drive_*", Tool::needs_approval);
    let run = || generate_text(&model).tools(&tools);
    let first_run = run().tool_choice(ToolChoice::Tool("drive_tag_user".into())).prompt("go");
    let paused = first_run.await.unwrap().paused.unwrap();
    let answer = run().resume(paused.decide_each(|_| true)).await.unwrap();
    assert_eq!(reply_texts(&answer.messages), ["drive_tag_user", "slack_tag_user"]);
    let requests = model.requests();
    assert_eq!(request_tool_names(&requests[0])[..2], ["drive_tag_user", "search_tools"]);
    assert!(requests.iter().all(|request| request.tools == requests[0].tools));
}

#[tokio::test]
async fn live_set_changes_search_results_but_not_definitions() {
    let (tools, replace_tools) = live_set(build_500_tools());
    let model = model_that_searches("weather")
        .call("search_tools", json!({"query": "weather"}))
        .call("call_tool", wrap_call("weather", json!({})))
        .text("done");
    let run = generate_text(&model).tools(tools).before_step(|step| {
        if step.steps.len() == 1 {
            replace_tools(vec![named_tool("weather")]);
        }
    });
    let answer = run.prompt("go").await.unwrap();
    let replies = reply_texts(&answer.messages);
    assert!(parse_hit_names(replies[0]).is_empty());
    assert_eq!((parse_hit_names(replies[1]), replies[2]), (vec!["weather".into()], "weather"));
    assert!(
        model.requests().array_windows().all(|[previous, next]| is_request_prefix(previous, next))
    );
}

#[tokio::test]
async fn approval_and_stop_conditions_see_the_inner_tool_across_a_pause() {
    let log = EventLog::default();
    let tools = ToolSet::from(log.tool("fs.delete").with_server_name("files").destructive(true));
    let model =
        ScriptedModel::new().call("call_tool", wrap_call("fs_delete", json!({"path": "a"})));
    let run = || generate_text(&model).tools(&tools).tool_search(ToolSearch::above(0));
    let paused = run().prompt("go").await.unwrap().paused.unwrap();
    let call = paused.pending().next().unwrap();
    assert_eq!((&*call.name, call.server.as_deref()), ("fs.delete", Some("files")));
    assert_eq!((call.arguments.as_str(), log.take().len()), (r#"{"path":"a"}"#, 0));

    let paused: mcp_tools::PausedRun = serde_json::from_value(json!(paused)).unwrap();
    let answer =
        run().resume(paused.decide_each(|_| true)).stop_after_tool("fs.delete").await.unwrap();
    assert_eq!(log.take(), [r#"fs.delete {"path":"a"}"#]);
    assert_eq!(tool_replies(&answer.messages)[0].name, "call_tool");
}

#[tokio::test]
async fn invalid_inner_arguments_return_the_schema_and_do_not_run() {
    let log = EventLog::default();
    let schema =
        json!({"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]});
    let strict_tool = log.tool_with_result("strict", Err(ToolError::invalid_arguments("bad id")));
    let tools = [log.tool("get"), strict_tool].map(|tool| with_schema(tool, &schema));
    let mut invalid_calls = vec![
        wrap_call("get", json!([1])),
        wrap_call("get", json!("{")),
        json!({"name": "get", "id": 1}),
    ];
    if cfg!(all(feature = "client", feature = "validate")) {
        invalid_calls.extend([wrap_call("get", json!({})), wrap_call("get", json!({"id": "x"}))]);
    }
    let model = ScriptedModel::new()
        .calls(invalid_calls.iter().map(|arguments| ("call_tool", arguments)))
        .call("strict", r#"{"id":1}"#)
        .calls(
            [json!({}), json!([]), wrap_call("call_tool", json!({}))]
                .map(|call| ("call_tool", call)),
        )
        .call("call_tool", wrap_call("get", json!(r#"{"id":2}"#)))
        .text("done");
    let run = generate_text(&model).tools(tools).tool_search(ToolSearch::above(0));
    let answer = run.prompt("go").await.unwrap();
    for outcome in answer.steps[..2].iter().flat_map(|step| &step.tools) {
        assert!(
            outcome.result.text().ends_with(&format!("\ninputSchema: {schema}")),
            "{outcome:?}"
        );
    }
    assert!(answer.steps[2].tools.iter().all(|outcome| outcome.status == CallStatus::Invalid));
    assert_eq!(log.take(), [r#"strict {"id":1}"#, r#"get {"id":2}"#]);
}

#[tokio::test]
async fn repair_receives_and_replaces_the_inner_call() {
    let model =
        ScriptedModel::new().call("call_tool", wrap_call("GET", json!({"id": 1}))).text("done");
    let run = generate_text(&model).tools(named_tool("get")).tool_search(ToolSearch::above(0));
    let run = run.repair(async |mut invalid: mcp_tools::InvalidToolCall| {
        invalid.call.name.make_ascii_lowercase();
        Some(invalid.call)
    });
    let answer = run.prompt("go").await.unwrap();
    let call = answer.messages.iter().flat_map(ChatMessage::tool_calls).next().unwrap();
    assert_eq!(
        (&*call.name, &*call.arguments),
        ("call_tool", r#"{"name":"get","arguments":{"id":1}}"#)
    );
    assert_eq!(reply_texts(&answer.messages), ["get"]);
}

/// Streams the arguments of each tool call one character at a time.
struct FragmentingModel(ScriptedModel);

impl mcp_tools::model::LanguageModel for FragmentingModel {
    fn generate<'a>(
        &'a self,
        request: &'a ModelRequest,
    ) -> BoxFuture<'a, Result<ModelResponse, ModelError>> {
        self.0.generate(request)
    }

    fn stream<'a>(
        &'a self,
        request: &'a ModelRequest,
    ) -> BoxStream<'a, Result<ModelDelta, ModelError>> {
        let split_delta = |delta| match delta {
            Ok(ModelDelta::ToolInput { id, delta }) => delta
                .chars()
                .map(|c| Ok(ModelDelta::ToolInput { id: id.clone(), delta: c.into() }))
                .collect(),
            delta => vec![delta],
        };
        self.0.stream(request).flat_map(move |delta| stream::iter(split_delta(delta))).boxed()
    }
}

#[tokio::test]
async fn stream_parts_show_the_inner_call() {
    let arguments = json!({"text": "é \"}\\", "nested": {"a": {}}});
    let model =
        ScriptedModel::new().call("call_tool", wrap_call("fs_write", arguments.clone())).text("ok");
    let run =
        stream_text(FragmentingModel(model)).tools(named_tool("fs.write").with_server_name("fs"));
    let parts: Vec<_> = run.tool_search(ToolSearch::above(0)).prompt("go").collect().await;
    let input: String = (parts.iter())
        .filter_map(
            |part| if let Part::ToolInput { delta, .. } = part { Some(&**delta) } else { None },
        )
        .collect();
    assert_eq!(input, arguments.to_string());
    assert!(
        matches!(&parts[1], Part::ToolInputStart { name, server: Some(_), .. } if name == "fs.write")
    );
    assert!(!json!(parts).to_string().contains("call_tool"));
}

#[tokio::test]
async fn builtin_tools_are_renamed_on_a_name_collision() {
    let model =
        ScriptedModel::new().call("call_tool_", wrap_call("read_result", json!({}))).text("done");
    let run = generate_text(&model)
        .tools(BUILTIN_NAMES.map(named_tool))
        .tool_search(ToolSearch::above(0));
    let answer = run.prompt("go").await.unwrap();
    assert_eq!(
        request_tool_names(&model.requests()[0]),
        ["search_tools_", "call_tool_", "read_result_"]
    );
    assert_eq!(reply_texts(&answer.messages), ["read_result"]);
}
