//! Server start, failure, restart, reload and shutdown.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use mcp_core::names::method;
use mcp_core::{
    BoxFuture, Caller, Connect, ConnectOptions, Exchange, Handler, Request, Transport,
    TransportError, TransportErrorKind,
};
use mcp_host::{Config, ConfigLoader, Host, HostErrorKind, ServerConfig, ServerState};
use mcp_host_tests::{Legacy, create_server};
use mcp_http::HttpService;
use mcp_server::Server;
use mcp_tools::{Context, Tool};
use serde_json::json;
use tokio::time::sleep;

use crate::support::*;

/// A connector that takes `delay` to connect, and fails the first `failure_count` attempts.
struct FlakyConnector {
    delay: Duration,
    failure_count: u32,
    attempts: Arc<AtomicU32>,
}

impl Connect for FlakyConnector {
    fn connect(
        &self,
        options: ConnectOptions,
    ) -> BoxFuture<'_, Result<Box<dyn Transport>, TransportError>> {
        Box::pin(async {
            sleep(self.delay).await;
            if self.attempts.fetch_add(1, Ordering::SeqCst) < self.failure_count {
                return Err(TransportError::not_run(
                    TransportErrorKind::Config,
                    "simulated failure",
                ));
            }
            create_server("flaky").connect(options).await
        })
    }

    fn label(&self) -> String {
        "flaky".to_owned()
    }
}

fn slow_server(name: &str, seconds: u64) -> ServerConfig {
    ServerConfig::connect(
        name,
        FlakyConnector {
            delay: Duration::from_secs(seconds),
            failure_count: 0,
            attempts: Arc::default(),
        },
    )
}

#[tokio::test]
async fn healthy_servers_are_exposed_despite_unresponsive_and_missing_servers() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("pids");
    let url = serve_http(HttpService::new(create_server("c"))).await;
    let host = Host::start(Config::from_iter([
        child_server("a", &["a"]),
        child_server("b", &["--legacy", "b"]),
        ServerConfig::url("c", url),
        child_server("hangs", &["--pids", file.to_str().unwrap(), "--hang"]),
        ServerConfig::command("missing", "no-such-mcp-server", ["x"]),
    ]));
    let tools = host.tools().only(["*__label"]);
    wait_until("three servers are ready", async || {
        tool_names(&tools).len() == 3 && get_state(&host, "missing") == ServerState::Failed
    })
    .await;
    for name in ["a", "b", "c"] {
        assert_eq!(call_tool(&tools, &format!("{name}__label")).await.unwrap(), name);
    }
    assert_eq!(get_state(&host, "hangs"), ServerState::Starting);
    let error = host.status("missing").unwrap().error.unwrap().to_string();
    assert!(error.contains("`missing`") && error.contains("no-such-mcp-server"), "{error}");

    wait_until("the unresponsive process has started", async || read_pids(&file).len() == 1).await;
    host.shutdown().await;
    assert!(!is_running(&read_pids(&file)[0]));
    assert_eq!(tool_names(&tools), [""; 0]);
    assert_eq!(host.client("a").await.unwrap_err().kind(), HostErrorKind::Stopped);
}

#[tokio::test(start_paused = true)]
async fn slow_server_becomes_ready_unless_start_timeout_expires() {
    let host = Host::start(Config::from_iter([
        slow_server("now", 0),
        slow_server("later", 40),
        slow_server("never", 61),
    ]));
    let tools = host.tools().only(["*__echo"]);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(tool_names(&tools), ["now__echo"]);
    host.ready().await.unwrap();
    assert_eq!(tool_names(&tools), ["later__echo", "now__echo"]);
    assert_eq!(get_state(&host, "never"), ServerState::Failed);
}

#[tokio::test(start_paused = true)]
async fn start_timeout_includes_tool_listing() {
    #[derive(Clone)]
    struct UnresponsiveToolList(Server);
    impl Handler for UnresponsiveToolList {
        fn call(&self, request: Request, caller: Caller) -> Exchange {
            if request.method == method::LIST_TOOLS {
                Exchange::respond(std::future::pending())
            } else {
                self.0.call(request, caller)
            }
        }
    }

    let unresponsive =
        ServerConfig::connect("unresponsive", UnresponsiveToolList(create_server("")))
            .start_timeout(Duration::from_secs(5))
            .required(true);
    let error = Host::builder().connect(unresponsive).await.unwrap_err();
    assert_eq!(error.kind(), HostErrorKind::Timeout);
    assert!(
        error.to_string().starts_with(
            "`unresponsive`: `tools/list` did not complete within the start timeout of 5s"
        ),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn failed_server_is_retried_with_backoff() {
    let attempts = Arc::new(AtomicU32::new(0));
    let host = Host::start(ServerConfig::connect(
        "s",
        FlakyConnector { delay: Duration::ZERO, failure_count: 10, attempts: attempts.clone() },
    ));
    sleep(Duration::from_secs(20)).await;
    assert_eq!((get_state(&host, "s"), attempts.load(Ordering::SeqCst)), (ServerState::Failed, 6));
    sleep(Duration::from_secs(400)).await;
    assert_eq!(call_tool(&host.tools(), "s__label").await.unwrap(), "flaky");
    assert!(host.status("s").unwrap().error.is_none());
}

#[tokio::test]
async fn unset_variable_fails_startup_only_for_required_server() {
    let config = |required| {
        let docs = json!({"command": FIXTURE, "env": {"KEY": "${DOCS_KEY}"}, "required": required});
        let disabled = json!({"command": "${UNSET}", "disabled": true, "required": true});
        ConfigLoader::new()
            .ignore_process_env()
            .parse(&json!({"mcpServers": {"docs": docs, "off": disabled}}).to_string())
            .unwrap()
    };
    let host = Host::builder().connect(config(false)).await.unwrap();
    assert_eq!(
        (get_state(&host, "docs"), get_state(&host, "off")),
        (ServerState::Invalid, ServerState::Disabled)
    );
    let error = Host::builder().connect(config(true)).await.unwrap_err();
    assert_eq!(error.config_error().unwrap().missing_variable(), Some("DOCS_KEY"));
}

#[tokio::test]
async fn killed_server_restarts_on_next_call_and_crash_fails_one_call() {
    for era in [&["--legacy"][..], &[]] {
        let host = Host::builder()
            .connect(Config::from_iter([child_server("a", era), child_server("b", &[])]))
            .await
            .unwrap();
        let tools = host.tools();
        let (first_pid, other_pid) = (
            call_tool(&tools, "a__pid").await.unwrap(),
            call_tool(&tools, "b__pid").await.unwrap(),
        );
        kill_process(&first_pid);
        wait_until("the host detects the exit", async || {
            get_state(&host, "a") == ServerState::Restarting
        })
        .await;
        assert_ne!(call_tool(&tools, "a__pid").await.unwrap(), first_pid);

        let error = call_tool(&tools, "a__crash").await.unwrap_err();
        assert!(error.contains("`a`") && error.contains("code 3"), "{error}");
        call_tool(&tools, "a__pid").await.unwrap();
        assert_eq!(call_tool(&tools, "b__pid").await.unwrap(), other_pid);
        wait_until("the server is ready again", async || {
            get_state(&host, "a") == ServerState::Ready
        })
        .await;
        host.shutdown().await;
    }
}

#[tokio::test]
async fn reload_restarts_only_changed_servers_without_overlap() {
    let directory = tempfile::tempdir().unwrap();
    let lock = directory.path().join("lock");
    let edited = |label| child_server("edited", &["--lock", lock.to_str().unwrap(), label]);
    let before =
        Config::from_iter([edited("old"), child_server("kept", &[]), child_server("removed", &[])]);
    let host = Host::builder().connect(before).await.unwrap();
    let tools = host.tools();
    let removed_pid = call_tool(&tools, "removed__pid").await.unwrap();
    let in_flight =
        tokio::spawn(host.client("kept").await.unwrap().call_tool("wait", json!({})).into_future());
    wait_until("the call runs", async || call_tool(&tools, "kept__waiting").await.unwrap() == "1")
        .await;

    host.reload(Config::from_iter([
        edited("new"),
        child_server("kept", &[]).deny_tools(["e*"]),
        child_server("added", &["added"]),
    ]));
    host.ready().await.unwrap();
    assert_eq!(call_tool(&tools, "edited__label").await.unwrap(), "new");
    assert_eq!(tool_names(&tools.clone().only(["*__echo"])), ["added__echo", "edited__echo"]);
    assert_eq!(call_tool(&tools, "kept__waiting").await.unwrap(), "1");
    assert!(!in_flight.is_finished());
    wait_until("the removed server exits", async || !is_running(&removed_pid)).await;

    let previous_pid = call_tool(&tools, "edited__pid").await.unwrap();
    host.restart("edited").await.unwrap();
    assert_ne!(call_tool(&tools, "edited__pid").await.unwrap(), previous_pid);
    host.shutdown().await;
}

#[tokio::test]
async fn list_change_is_applied_without_list_changed_capability() {
    let (modern, set_modern_tools) = create_dynamic_server(constant_tool("old", ""));
    let (legacy, set_legacy_tools) = create_dynamic_server(constant_tool("old", ""));
    let legacy = Legacy(legacy.capabilities(|capabilities| {
        capabilities.tools = Some(json!({"listChanged": false}).into())
    }));
    let config = Config::from_iter([
        ServerConfig::connect("legacy", legacy),
        ServerConfig::connect("modern", modern),
    ]);
    let tools = Host::builder().connect(config).await.unwrap().tools();
    assert_eq!(tool_names(&tools), ["legacy__old", "modern__old"]);
    set_modern_tools(constant_tool("new", "").into());
    set_legacy_tools(constant_tool("new", "").into());
    wait_until("both tool lists are refreshed", async || {
        tool_names(&tools) == ["legacy__new", "modern__new"]
    })
    .await;
}

#[tokio::test]
async fn lazy_host_starts_only_the_server_matching_the_tool_name() {
    let host = Host::builder()
        .lazy(true)
        .connect(Config::from_iter([slow_server("a", 0), slow_server("b", 0), slow_server("c", 0)]))
        .await
        .unwrap();
    let tool = host.find_tool("b__echo").await.unwrap();
    assert_eq!((&*tool.server, &*tool.definition.name), ("b", "echo"));
    assert_eq!(host.find_tool("d__echo").await.unwrap_err().kind(), HostErrorKind::NotFound);
    let states: Vec<_> = host.statuses().iter().map(|status| status.state).collect();
    assert_eq!(states, [ServerState::Idle, ServerState::Ready, ServerState::Idle]);
    assert_eq!(tool_names(&host.tools_of("c").await.only(["*echo"])), ["c__echo"]);
}

#[tokio::test]
async fn headers_and_input_handler_apply_to_every_server() {
    let headers = Tool::new("headers", "", async |cx: Context| {
        Ok(format!("{:?} {:?}", cx.header("x-own"), cx.header("x-all")))
    });
    let url = serve_http(HttpService::new(Server::new("remote", "1.0").tool(headers))).await;
    let remote = ServerConfig::url("remote", url).header("X-Own", "1");
    let builder = Host::builder()
        .header("x-all", "2")
        .header("x-own", "3")
        .input(elicitation_handler("ada", |_| async {}));
    let host = builder
        .connect(Config::from_iter([remote, child_server("local", &["--legacy"])]))
        .await
        .unwrap();
    assert_eq!(
        call_tool(&host.tools(), "remote__headers").await.unwrap(),
        r#"Some("1") Some("2")"#
    );
    assert_eq!(
        assert_call_succeeds(&host.client("local").await.unwrap(), "ask", text_arguments("q"))
            .await,
        "ada:q ada:q?"
    );
    host.shutdown().await;
}

#[tokio::test]
async fn fifty_servers_start_respond_and_exit_on_shutdown() {
    let config: Config = (0..50)
        .map(|n| child_server(&format!("s{n}"), if n % 2 == 0 { &["--legacy"] } else { &[] }))
        .collect();
    let host = Host::builder().connect(config).await.unwrap();
    let mut pids = std::collections::HashSet::new();
    for n in 0..50 {
        pids.insert(call_tool(&host.tools(), &format!("s{n}__pid")).await.unwrap());
    }
    assert_eq!(pids.iter().filter(|pid| is_running(pid)).count(), 50);
    host.shutdown().await;
    assert_eq!(pids.iter().filter(|pid| is_running(pid)).count(), 0);
}

#[tokio::test]
async fn servers_run_until_host_and_tool_sets_are_dropped() {
    let tools = Host::builder().connect(child_server("a", &[])).await.unwrap().tools();
    let pid = call_tool(&tools, "a__pid").await.unwrap();
    drop(tools);
    wait_until("the process exits", async || !is_running(&pid)).await;
}

#[tokio::test(start_paused = true)]
async fn long_call_timeout_applies_but_does_not_override_explicit_max_timeout() {
    let slow = Server::new("s", "1").tool(Tool::new("work", "", async || {
        sleep(Duration::from_mins(20)).await;
        Ok("done")
    }));
    let config = || ServerConfig::connect("s", slow.clone()).call_timeout(Duration::from_mins(30));
    let host = Host::builder().connect(config()).await.unwrap();
    assert_eq!(call_tool(&host.tools(), "s__work").await.unwrap(), "done");
    let capped = Host::builder().client(|client| client.max_timeout(Duration::from_mins(15)));
    let host = capped.connect(config()).await.unwrap();
    assert!(call_tool(&host.tools(), "s__work").await.unwrap_err().contains("max_timeout"));
}
