use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use mcp_client::{Change, ChangeStream, Client, ClientErrorKind};
use mcp_core::Era;
use mcp_core::types::Resource;
use mcp_server::Server;
use mcp_tools::Tool;
use serde_json::json;
use tokio::time::sleep;

use crate::scripted::{ERAS, ScriptedServer};

async fn connect(era: Era) -> (Server, Client) {
    let server = Server::new("s", "1").tool(Tool::new("a", "", async || Ok(())));
    let server = ["note://a", "note://ab"]
        .into_iter()
        .fold(server, |server, uri| server.resource(Resource::new(uri, uri), async || Ok("")));
    (server.clone(), Client::builder().era(era).connect(server).await.unwrap())
}

async fn drain_changes(changes: &mut ChangeStream) -> Vec<String> {
    sleep(Duration::from_secs(1)).await;
    std::iter::from_fn(|| changes.recv().now_or_never()?)
        .map(|change| format!("{change:?}"))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn duplicate_changes_are_coalesced_per_stream() {
    for era in ERAS {
        let (server, client) = connect(era).await;
        let mut streams = [client.changes().await.unwrap(), client.changes().await.unwrap()];
        for _ in 0..20 {
            server.publisher().tools_changed();
            server.publisher().resources_changed();
        }
        for changes in &mut streams {
            assert_eq!(drain_changes(changes).await, ["Tools", "Resources"], "{era:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn watch_filters_by_uri_and_survives_drop_of_duplicate_watch() {
    for era in ERAS {
        let (server, client) = connect(era).await;
        let mut watch = client.watch_resource("note://a").await.unwrap();
        let _sibling = client.watch_resource("note://ab").await.unwrap();
        drop(client.watch_resource("note://a").await.unwrap());
        assert!(drain_changes(&mut watch).await.is_empty());
        server.publisher().tools_changed();
        server.publisher().resource_updated("note://ab");
        server.publisher().resource_updated("note://a");
        assert_eq!(drain_changes(&mut watch).await, [r#"Resource("note://a")"#], "{era:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_watch_unsubscribes() {
    let (server, client) = connect(Era::Legacy).await;
    let mut all_changes = client.changes().await.unwrap();
    let watch = client.watch_resource("note://a").await.unwrap();
    server.publisher().resource_updated("note://a");
    assert_eq!(drain_changes(&mut all_changes).await.len(), 1);
    drop(watch);
    sleep(Duration::from_secs(1)).await;
    server.publisher().resource_updated("note://a");
    assert!(drain_changes(&mut all_changes).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn queue_overflow_yields_lagged() {
    let (server, client) = connect(Era::Legacy).await;
    let mut changes = client.changes().await.unwrap();
    let mut watches = Vec::new();
    for number in 0..300 {
        let uri = format!("note://{number}");
        server.update(|server| server.resource(Resource::new(&uri, "n"), async || Ok("")));
        watches.push(client.watch_resource(&uri).await.unwrap());
        server.publisher().resource_updated(uri);
        sleep(Duration::from_millis(1)).await;
    }
    let queued = drain_changes(&mut changes).await;
    assert_eq!((queued.len(), queued.last().unwrap().as_str()), (257, "Lagged"));
}

#[tokio::test(start_paused = true)]
async fn closing_the_client_ends_its_streams() {
    for era in ERAS {
        let (_server, client) = connect(era).await;
        let changes = client.changes().await.unwrap();
        client.close().await.unwrap();
        assert!(changes.collect::<Vec<Change>>().await.is_empty());
    }
}

#[tokio::test]
async fn no_subscription_is_sent_without_list_changed_capability() {
    let server = ScriptedServer::new(|_, _| Ok(json!({})));
    let client = server.connect_client().await;
    client.changes().await.unwrap();
    assert_eq!(client.watch_resource("a").await.unwrap_err().kind(), ClientErrorKind::Unsupported);
    assert!(server.requests("subscriptions/listen").is_empty());
}
