//! Ownership of instances by principals and sessions, their limits and their expiry.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use mcp_client::Client;
use mcp_core::names::method;
use mcp_core::{Era, Handler, Identity, Json, Payload, Request, RequestId, Session, SessionId};
use mcp_host::{Config, ConfigLoader, Host, HostErrorKind, Isolation, ServerConfig, ServerState};
use mcp_http::HttpService;
use mcp_server::Server;
use mcp_tools::{Context, Tool};
use serde_json::json;
use tokio::time::sleep;

use crate::gateway::{ERAS, client_builder};
use crate::support::*;

#[tokio::test]
async fn isolation_decides_which_callers_share_state() {
    for (isolation, expected) in [
        (Isolation::User, ["ada", "ada", ""]),
        (Isolation::Session, ["ada", "", ""]),
        (Isolation::Shared, ["ada", "ada", "ada"]),
    ] {
        let gateway = Host::builder().gateway(stateful_server("a").isolation(isolation));
        let mut clients = Vec::new();
        for (name, era) in [("ada", Era::Legacy), ("ada", Era::Modern), ("bob", Era::Legacy)] {
            clients.push(client_builder(era).connect(as_user(&gateway, name)).await.unwrap());
        }
        add_item(&clients[0], "ada").await;
        for (client, expected) in clients.iter().zip(expected) {
            assert_eq!(add_item(client, "").await, expected, "{isolation:?}");
        }
    }
}

#[tokio::test]
async fn instance_of_a_session_stops_with_it() {
    let gateway = Host::builder().gateway(child_server("a", &[]).isolation(Isolation::Session));
    let client = Client::connect(gateway.clone()).await.unwrap();
    let pid = assert_call_succeeds(&client, "a__pid", Json::default()).await;
    client.close().await.unwrap();
    wait_until("the process exits", async || !is_running(&pid)).await;
    assert_eq!(gateway.host().status("a").unwrap().instance_count, 0);
}

#[tokio::test]
async fn new_owner_past_max_instances_gets_an_error() {
    let gateway = Host::builder().connections_per_server(2).gateway(stateful_server("a"));
    let connect = async |name| Client::connect(as_user(&gateway, name)).await.unwrap();
    let (ada, bob) = (connect("ada").await, connect("bob").await);
    assert_eq!([add_item(&ada, "ada").await, add_item(&bob, "bob").await], ["ada", "bob"]);
    let result = connect("cy").await.call_tool("a__add_item", text_arguments("")).await.unwrap();
    assert!(result.is_error() && result.text().contains("`max_instances`"), "{}", result.text());
    assert_eq!(add_item(&ada, "").await, "ada");
}

#[tokio::test]
async fn sessions_of_one_principal_cannot_take_every_instance() {
    let server = stateful_server("a").isolation(Isolation::Session).max_instances(4);
    let (gateway, mut sessions) = (Host::builder().gateway(server), Vec::new());
    for index in 0..4 {
        let client = Client::connect(as_user(&gateway, "ada")).await.unwrap();
        let result = client.call_tool("a__add_item", text_arguments("ada")).await.unwrap();
        assert_eq!(result.is_error(), index == 3);
        sessions.push(client);
    }
    assert_eq!(add_item(&Client::connect(as_user(&gateway, "bob")).await.unwrap(), "").await, "");
}

#[tokio::test(start_paused = true)]
async fn idle_principal_expires_unless_it_is_the_only_one() {
    for era in ERAS {
        let gateway = Host::builder().gateway(stateful_server("a").max_instances(2));
        let connect =
            async |name| client_builder(era).connect(as_user(&gateway, name)).await.unwrap();
        let ada = connect("ada").await;
        add_item(&ada, "ada").await;
        sleep(Duration::from_hours(3)).await;
        assert_eq!(add_item(&ada, "").await, "ada");

        let bob = connect("bob").await;
        for _ in 0..4 {
            add_item(&bob, "b").await;
            sleep(Duration::from_mins(30)).await;
        }
        assert_eq!(gateway.host().status("a").unwrap().instance_count, 1);
        assert_eq!([add_item(&bob, "").await, add_item(&ada, "").await], ["b,b,b,b", ""]);
    }
}

#[tokio::test(start_paused = true)]
async fn client_that_follows_list_changes_does_not_restart_its_expired_instance() {
    for era in ERAS {
        let gateway = Host::builder().gateway(stateful_server("a"));
        let follow_changes = async |name| {
            let client = client_builder(era).connect(as_user(&gateway, name)).await.unwrap();
            let mut changes = client.changes().await.unwrap();
            while changes.recv().await.is_some() {
                client.list_tools().await.unwrap();
            }
        };
        tokio::select! {
            _ = async { tokio::join!(follow_changes("ada"), follow_changes("bob")) } => panic!("a change stream ended"),
            () = sleep(Duration::from_mins(90)) => {}
        }
        assert_eq!(gateway.host().status("a").unwrap().instance_count, 0, "{era:?}");
    }
}

#[tokio::test]
async fn instance_stops_when_its_client_disconnects_during_initialize() {
    let upstream = intercept(Server::new("a", "1"), |_| Some(never_respond()));
    let server = ServerConfig::connect("a", upstream).isolation(Isolation::Session);
    let gateway = Host::builder().gateway(server);
    let session = Session::new(SessionId::from("abandoned"), Default::default());
    let request =
        Request::new(RequestId::from("1".to_owned()), method::INITIALIZE, Payload::default());
    let mut exchange = gateway.call(request, session.into());
    assert!(exchange.next().now_or_never().is_none());
    assert_eq!(gateway.host().status("a").unwrap().instance_count, 1);
    drop(exchange);
    assert_eq!(gateway.host().status("a").unwrap().instance_count, 0);
}

#[tokio::test(start_paused = true)]
async fn user_variables_receive_the_latest_identity() {
    let (sender, receiver) = std::sync::mpsc::channel();
    let builder = Host::builder().user_variables(move |user, _| {
        sender.send(user.scopes.clone()).unwrap();
        std::future::ready(Ok::<_, Infallible>([("NAME", "value")]))
    });
    let host = builder.start(stateful_server("a").idle_timeout(Duration::from_secs(10)));
    for scope in ["first", "second", "third"] {
        let mut identity = Identity::new("ada");
        identity.scopes = vec![scope.to_owned()];
        let user = host.for_user(&identity);
        user.ready().await.unwrap();
        call_tool(&user.tools(), "a__label").await.unwrap();
        assert_eq!(receiver.try_recv().unwrap(), [scope]);
        sleep(Duration::from_secs(11)).await;
    }
}

#[tokio::test]
async fn tool_added_at_run_time_is_listed_for_its_owner_only() {
    let create_server = || {
        let server = Server::new("a", "1");
        let handle = server.clone();
        server.add_tool(Tool::new("extend", "", move || {
            handle.add_tool(constant_tool("added", ""));
            std::future::ready(Ok(""))
        }));
        server
    };
    let host = Host::start(ServerConfig::connect("a", ServerFactory(create_server)));
    host.ready().await.unwrap();
    let [ada, bob] = ["ada", "bob"].map(|name| host.for_user(&Identity::new(name)).tools());
    call_tool(&ada, "a__extend").await.unwrap();
    wait_until("the tool is added", async || tool_names(&ada).len() == 2).await;
    assert_eq!([tool_names(&bob), tool_names(&host.tools())], [["a__extend"]; 2]);
}

#[tokio::test]
async fn users_get_their_own_variables_and_processes() {
    let entries = json!({"a": {"command": FIXTURE, "args": ["${LABEL}"], "required": true}});
    let config = ConfigLoader::new().ignore_process_env().parse(&entries.to_string()).unwrap();
    let builder = Host::builder().user_variables(async |user, _| {
        Ok::<_, Infallible>((user.subject != "cy").then(|| ("LABEL", user.subject.clone())))
    });
    let host = builder.clone().connect(config.clone()).await.unwrap();
    let gateway = builder.gateway(config.clone());
    for name in ["ada", "bob"] {
        let user = host.for_user(&Identity::new(name));
        user.ready().await.unwrap();
        assert_eq!(call_tool(&user.tools(), "a__label").await.unwrap(), name);
        let pid = call_tool(&user.tools(), "a__pid").await.unwrap();
        host.reload(config.clone());
        assert_eq!(call_tool(&user.tools(), "a__pid").await.unwrap(), pid);
        let client = Client::connect(as_user(&gateway, name)).await.unwrap();
        assert_eq!(assert_call_succeeds(&client, "a__label", Json::default()).await, name);
    }
    let error = host.for_user(&Identity::new("cy")).ready().await.unwrap_err();
    assert_eq!(error.config_error().unwrap().missing_variable(), Some("LABEL"));
    assert_eq!(host.status("a").unwrap().instance_count, 2);
    tokio::join!(host.shutdown(), gateway.host().shutdown());
}

#[tokio::test]
async fn unused_instance_of_the_host_yields_to_a_user_at_the_limit() {
    let host = Host::builder().connect(stateful_server("a").max_instances(1)).await.unwrap();
    host.for_user(&Identity::new("ada")).client("a").await.unwrap();
    let error = host.for_user(&Identity::new("bob")).client("a").await.unwrap_err();
    assert_eq!(error.kind(), HostErrorKind::Limit);
}

#[tokio::test]
async fn credential_header_of_the_builder_goes_to_one_url_only() {
    let serve = async |name: &str| {
        let tool =
            Tool::new("key", "", async |cx: Context| Ok(format!("{:?}", cx.header("x-api-key"))));
        ServerConfig::url(
            name,
            serve_http(HttpService::new(Server::new(name, "1").tool(tool))).await,
        )
    };
    let (a, b) = (serve("a").await, serve("b").await);
    let builder = Host::builder().header("X-Api-Key", "k1");
    let host = builder.clone().connect(a.clone()).await.unwrap();
    host.reload(Config::from_iter([a.clone(), b.clone()]));
    host.ready().await.unwrap();
    assert_eq!(call_tool(&host.tools(), "a__key").await.unwrap(), r#"Some("k1")"#);
    assert_eq!(call_tool(&host.tools(), "b__key").await.unwrap(), "None");

    let host = builder.connect(Config::from_iter([a, b.header("x-api-key", "k2")])).await.unwrap();
    assert_eq!(get_state(&host, "a"), ServerState::Invalid);
    assert_eq!(call_tool(&host.tools(), "b__key").await.unwrap(), r#"Some("k2")"#);
}
