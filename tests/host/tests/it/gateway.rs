//! Forwarding through the gateway, for each combination of legacy and modern client and server.

use std::assert_matches;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use mcp_client::{Change, Client, ClientBuilder, Step};
use mcp_core::__private::lock;
use mcp_core::types::{ElicitRequest, ElicitResult, LogLevel, TaskStatus};
use mcp_core::{Era, FixedToken, Json, RpcError};
use mcp_host::{Config, Gateway, Host, ServerConfig};
use mcp_host_tests::{Legacy, create_server};
use mcp_http::{Http, HttpService};
use mcp_server::Server;
use mcp_tools::__private::serving;
use mcp_tools::{Context, Tool, ToolError, ToolOutput};
use serde_json::json;

use crate::support::*;

pub const SERVERS: [&str; 4] = ["legacy-pipe", "modern-pipe", "legacy-http", "modern-http"];
pub const ERAS: [Era; 2] = [Era::Legacy, Era::Modern];

/// Starts a gateway to legacy and modern test servers, on both stdio and HTTP.
pub async fn start_gateway_to_all_servers() -> (Gateway, String) {
    let config = Config::from_iter([
        child_server("legacy-pipe", &["--legacy"]),
        child_server("modern-pipe", &[]),
        ServerConfig::url(
            "legacy-http",
            serve_http(HttpService::new(Legacy(create_server("")))).await,
        ),
        ServerConfig::url("modern-http", serve_http(HttpService::new(create_server(""))).await),
    ]);
    start_gateway(config).await
}

pub fn client_builder(era: Era) -> ClientBuilder {
    Client::builder().era(era)
}

#[tokio::test]
async fn calls_progress_and_elicitation_are_forwarded_across_protocol_versions() {
    let (gateway, url) = start_gateway_to_all_servers().await;
    for era in ERAS {
        let client = client_builder(era)
            .input(elicitation_handler("ada", |_| async {}))
            .connect(Http::new(&url))
            .await
            .unwrap();
        for server in SERVERS {
            assert_eq!(
                assert_call_succeeds(&client, &format!("{server}__echo"), text_arguments("上海\n"))
                    .await,
                "上海\n"
            );
            for tool in ["ask", "ask_in_task"] {
                assert_eq!(
                    assert_call_succeeds(
                        &client,
                        &format!("{server}__{tool}"),
                        text_arguments("q")
                    )
                    .await,
                    "ada:q ada:q?",
                    "{era:?} {server}"
                );
            }
            let progress_values = Arc::new(Mutex::new(Vec::new()));
            let sink = progress_values.clone();
            let call = client.call_tool(&format!("{server}__work"), text_arguments("x"));
            call.on_progress(move |step| lock(&sink).push(step.progress)).await.unwrap();
            assert_eq!(*lock(&progress_values), [1.0, 2.0, 3.0], "{era:?} {server}");
        }
    }
    gateway.host().shutdown().await;
}

#[tokio::test]
async fn cancellation_is_forwarded_upstream() {
    let (gateway, url) = start_gateway_to_all_servers().await;
    for era in ERAS {
        let client = client_builder(era).connect(Http::new(&url)).await.unwrap();
        for server in SERVERS {
            let active_call_count = async || {
                assert_call_succeeds(&client, &format!("{server}__waiting"), Json::default()).await
            };
            let call =
                tokio::spawn(client.call_tool(&format!("{server}__wait"), json!({})).into_future());
            wait_until("the call runs", async || active_call_count().await == "1").await;
            call.abort();
            wait_until(&format!("{server} stops for {era:?}"), async || {
                active_call_count().await == "0"
            })
            .await;
        }
    }
    gateway.host().shutdown().await;
}

#[tokio::test]
async fn caller_can_cancel_upstream_task() {
    let (gateway, url) = start_gateway_to_all_servers().await;
    for era in ERAS {
        let client = client_builder(era).connect(Http::new(&url)).await.unwrap();
        client.list_tools().await.unwrap();
        for server in SERVERS {
            let active_call_count = async || {
                assert_call_succeeds(&client, &format!("{server}__waiting"), Json::default()).await
            };
            let step = client
                .call_tool(&format!("{server}__wait_in_task"), json!({}))
                .as_task()
                .step()
                .await
                .unwrap();
            let Step::Task(task) = step else { panic!("{era:?} {server}: no task") };
            wait_until("the task runs", async || active_call_count().await == "1").await;
            task.cancel().await.unwrap();
            wait_until(&format!("{server} stops for {era:?}"), async || {
                active_call_count().await == "0"
            })
            .await;
        }
    }
    gateway.host().shutdown().await;
}

#[tokio::test]
async fn list_changes_and_reloads_notify_callers() {
    for era in ERAS {
        let (upstream, set_tools) = create_dynamic_server(constant_tool("old", ""));
        let upstream = ServerConfig::connect("a", upstream);
        let (gateway, _) = start_gateway(upstream.clone()).await;
        let client = client_builder(era).connect(gateway.clone()).await.unwrap();
        let mut changes = client.changes().await.unwrap();
        let mut wait_for_tool_list = async |expected: &[&str]| loop {
            if matches!(changes.next().await.unwrap(), Change::Tools)
                && client
                    .list_tools()
                    .await
                    .unwrap()
                    .iter()
                    .map(|tool| &*tool.name)
                    .eq(expected.iter().copied())
            {
                break;
            }
        };
        set_tools(constant_tool("new", "").into());
        wait_for_tool_list(&["a__new"]).await;
        gateway.host().reload(Config::from_iter([
            upstream,
            ServerConfig::connect("b", create_dynamic_server(constant_tool("x", "")).0),
        ]));
        wait_for_tool_list(&["a__new", "b__x"]).await;
    }
}

#[tokio::test]
async fn payloads_and_errors_are_forwarded_unchanged() {
    let mirror = Tool::raw(
        mcp_core::types::ToolDefinition::new("mirror"),
        async |arguments: Json, cx: Context| {
            let result = format!(
                r#"{{"content":[{{"type":"table"}}],"structuredContent":{arguments},"_meta":{{"trace":{}}}}}"#,
                cx.meta().get::<Json>("trace").unwrap()
            );
            Ok(ToolOutput::raw(result.parse::<Json>()?.into()))
        },
    );
    let reject = Tool::new("reject", "", async || {
        Err::<(), _>(ToolError::protocol(RpcError::new(-7, "no").with_data("why")))
    });
    let (gateway, _) =
        start_gateway(ServerConfig::connect("a", Server::new("a", "1").tools([mirror, reject])))
            .await;
    let client = Client::connect(gateway).await.unwrap();

    let arguments = r#"{"z":123456789012345678901234567890,"a":1.10,"s":"\u00e9"}"#;
    let result = client
        .call_tool("a__mirror", arguments.parse::<Json>().unwrap())
        .meta("trace", "t1")
        .await
        .unwrap();
    assert_eq!(result.structured_content.unwrap().as_str(), arguments);
    assert_eq!(result.meta.unwrap().get("trace"), Some("t1"));
    let error = client.call_tool("a__reject", json!({})).await.unwrap_err();
    assert_eq!(error.rpc_error(), Some(&RpcError::new(-7, "no").with_data("why")));
    let error = client.call_tool("a__absent", json!({})).await.unwrap_err();
    assert_eq!(error.rpc_error().unwrap().code, RpcError::INVALID_PARAMS);
}

#[tokio::test]
async fn caller_token_is_not_forwarded_upstream() {
    let headers = Tool::new("headers", "", async |cx: Context| {
        Ok(format!("{:?} {:?}", cx.header("authorization"), cx.header("cookie")))
    });
    let upstream = serve_http(HttpService::new(Server::new("a", "1").tool(headers))).await;
    let gateway = Host::builder()
        .gateway(ServerConfig::url("a", upstream).header("Authorization", "Bearer the-configs"));
    let url = serve_http(HttpService::new(gateway).protect(FixedToken::new("the-callers"))).await;
    assert!(Client::connect(Http::new(&url)).await.is_err());
    let client = Client::connect(Http::new(&url).bearer("the-callers").header("Cookie", "c=1"))
        .await
        .unwrap();
    assert_eq!(
        assert_call_succeeds(&client, "a__headers", Json::default()).await,
        r#"Some("Bearer the-configs") None"#
    );
}

#[tokio::test(start_paused = true)]
async fn unresponsive_server_does_not_block_other_servers() {
    #[derive(Clone)]
    struct UnresponsiveServer;
    impl mcp_core::Handler for UnresponsiveServer {
        fn call(&self, _: mcp_core::Request, _: mcp_core::Caller) -> mcp_core::Exchange {
            mcp_core::Exchange::respond(std::future::pending())
        }
    }

    let gateway = Host::builder().gateway(Config::from_iter([
        ServerConfig::connect("a", create_server("A")),
        ServerConfig::connect("b", UnresponsiveServer),
    ]));
    let client = Client::connect(gateway.clone()).await.unwrap();
    assert!(client.server().instructions.as_ref().unwrap().contains("Use A with care."));
    assert!(client.list_tools().await.unwrap().iter().any(|tool| tool.name == "a__echo"));
    assert_eq!(get_state(gateway.host(), "b"), mcp_host::ServerState::Starting);
}

#[tokio::test]
async fn logs_are_routed_to_the_originating_caller() {
    let (gateway, _) = start_gateway(child_server("a", &["--legacy"])).await;
    let mut callers = Vec::new();
    for name in ["ada", "bob"] {
        let logs = Arc::new(Mutex::new(Vec::new()));
        let sink = logs.clone();
        let builder = client_builder(Era::Legacy)
            .log_level(LogLevel::Info)
            .on_log(move |log| lock(&sink).push(log.data));
        callers.push((name, builder.connect(as_user(&gateway, name)).await.unwrap(), logs));
    }
    futures_util::future::join_all(
        callers
            .iter()
            .map(|(name, client, _)| assert_call_succeeds(client, "a__work", text_arguments(name))),
    )
    .await;
    for (name, _, logs) in callers {
        let logs = lock(&logs);
        assert!(!logs.is_empty() && logs.iter().all(|log| *log == name.into()), "{name}: {logs:?}");
    }
    gateway.host().shutdown().await;
}

/// Creates a tool that sends `count` elicitation requests in one round.
fn eliciting_tool(count: usize) -> Tool {
    Tool::new("elicit", "", move |cx: Context| async move {
        let form = || ElicitRequest::form("Go on?", Json::default().with("type", "object"));
        let elicit = |key: usize| cx.ask::<ElicitResult>(&key.to_string(), form());
        Ok((0..count)
            .map(elicit)
            .collect::<Vec<_>>()
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?
            .len())
    })
}

#[tokio::test]
async fn cancelling_input_required_task_is_forwarded_upstream() {
    let cancelled = Arc::new(Mutex::new(false));
    let flag = cancelled.clone();
    let tool = eliciting_tool(1).task().wrap(move |tool: Tool, arguments, cx| {
        let flag = flag.clone();
        serving::on_input_abandoned(&cx, move || *lock(&flag) = true);
        tool.call(arguments, cx)
    });
    let (_gateway, url) =
        start_gateway(ServerConfig::connect("a", Server::new("a", "1").tool(tool))).await;
    let client = client_builder(Era::Modern).input(elicitation_handler("ada", |_| async {}));
    let client = client.connect(Http::new(url)).await.unwrap();
    let Step::Task(mut task) = client.call_tool("a__elicit", ()).step().await.unwrap() else {
        panic!()
    };
    wait_until("the task requires input", async || {
        task.poll().await.unwrap().status == TaskStatus::InputRequired
    })
    .await;
    assert!(!*lock(&cancelled));
    task.cancel().await.unwrap();
    wait_until("the server's task is cancelled", async || *lock(&cancelled)).await;
}

#[tokio::test]
async fn exceeding_input_request_limit_fails_the_call() {
    let server = Server::new("a", "1")
        .tool(eliciting_tool(1024).rename("at_limit"))
        .tool(eliciting_tool(1025));
    let (_gateway, url) = start_gateway(ServerConfig::connect("a", server)).await;
    let client = client_builder(Era::Modern).input(elicitation_handler("ada", |_| async {}));
    let client = client.connect(Http::new(url)).await.unwrap();
    let step = client.call_tool("a__at_limit", ()).step().await.unwrap();
    assert_matches!(step, Step::InputRequired(_));
    let rejected = client.call_tool("a__elicit", ()).await.unwrap();
    assert!(
        rejected.is_error()
            && rejected.text().contains("1025 input requests in one round; the limit is 1024")
    );
}

#[tokio::test]
async fn configuring_a_gateway_clone_does_not_change_the_original() {
    let (upstream, set_tools) = create_dynamic_server(constant_tool("old", ""));
    let (base, _) = start_gateway(ServerConfig::connect("a", upstream)).await;
    let derived = base.clone().server(|server| server.tool(constant_tool("admin", "")));

    let base_client = Client::connect(base).await.unwrap();
    let derived_client = Client::connect(derived).await.unwrap();
    let list_names = async |client: &Client| {
        let tools = client.list_tools().fresh().await.unwrap();
        let mut names: Vec<_> = tools.into_iter().map(|tool| tool.name).collect();
        names.sort();
        names
    };
    assert_eq!(list_names(&base_client).await, ["a__old"]);
    assert_eq!(list_names(&derived_client).await, ["a__old", "admin"]);

    // The derived gateway still receives the host's list changes.
    let mut changes = derived_client.changes().await.unwrap();
    set_tools(constant_tool("new", "").into());
    let change = tokio::time::timeout(Duration::from_secs(30), changes.next()).await.unwrap();
    assert_matches!(change, Some(Change::Tools));
    let expected = ["a__new", "admin"];
    wait_until("the list changes", async || list_names(&derived_client).await == expected).await;
}
