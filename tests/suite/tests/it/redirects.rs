//! Redirect policies and credential forwarding.

use mcp_client::{Client, Outcome};
use mcp_http::Redirects;

use crate::helpers::*;
use crate::mock::{MockConfig, MockServer, TransportKind, for_each_config};

#[tokio::test]
async fn same_origin_redirect_keeps_method_body_and_credentials() {
    for (status, absolute) in [(307, false), (308, true)] {
        for_each_config(MockConfig::is_http, async |server| {
            let origin =
                if absolute { format!("http://{}", server.address()) } else { String::new() };
            server.on("*", move |reply| match reply.request.target.clone() {
                target if target.ends_with("moved") => reply.default_response(),
                target => {
                    let separator = if target.contains('?') { '&' } else { '?' };
                    reply
                        .status(status)
                        .header("location", format!("{origin}{target}{separator}moved"))
                }
            });
            let http = server.http().bearer("t1").header("x-api-key", "k1");
            assert_calls_succeed(&Client::connect(server.connector_with(http)).await.unwrap())
                .await;
            for request in server.request_log() {
                assert_eq!(request.header("authorization"), Some("Bearer t1"));
                assert_eq!(request.header("x-api-key"), Some("k1"));
            }
        })
        .await;
    }
}

#[tokio::test]
async fn cross_origin_redirect_is_rejected_by_default() {
    for_each_config(MockConfig::is_http, async |server| {
        let other = MockServer::start(server.config()).await;
        let port = server.address().port();
        let locations = [
            other.url() + "?key=hidden",
            format!("//{}/mcp", other.address()),
            format!("http://localhost:{port}/mcp"),
            format!("http://{}@{}/mcp", server.address(), other.address()),
        ];
        for location in locations {
            server.on("*", move |reply| reply.status(307).header("location", &location));
            let error =
                assert_error_contains(server.try_connect().await, &["redirect", "another origin"]);
            assert_eq!(error.outcome(), Outcome::NotRun);
            assert!(!error.to_string().contains("hidden"));
        }
        assert_eq!(other.connection_count(), 0);
        assert_eq!(
            server.request_log().len(),
            4,
            "a rejected redirect must cause neither a retry nor a fallback"
        );
    })
    .await;
}

#[tokio::test]
async fn method_changing_redirects_and_redirect_loops_are_rejected() {
    for (status, expected) in [(301, "301"), (302, "302"), (303, "303"), (307, "loop")] {
        for_each_config(MockConfig::is_streamable, async |server| {
            let client = server.connect().await;
            server.on("tools/call", move |reply| reply.status(status).header("location", "/mcp/"));
            let error = assert_error_contains(add_row(&client).await, &[expected, "/mcp/"]);
            assert_eq!(error.outcome() == Outcome::Unknown, status == 303);
            assert!(server.count_requests("tools/call") <= 6);
        })
        .await;
    }
}

#[tokio::test]
async fn redirects_can_be_disabled() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    server.on("*", |reply| reply.status(307).header("location", "/mcp/"));
    assert_error_contains(
        Client::connect(server.http().redirects(Redirects::Refuse)).await,
        &["redirects are disabled"],
    );
    assert_eq!(server.request_log().len(), 1);
}

#[tokio::test]
async fn cross_origin_redirect_strips_credentials() {
    for_each_config(MockConfig::is_streamable, async |server| {
        let other = MockServer::start(server.config()).await;
        let url = other.url();
        server.on("*", move |reply| reply.status(302).header("location", &url));
        let http = server.http().bearer("t1").header("x-api-key", "k1").header("cookie", "c=1");
        assert_calls_succeed(&Client::connect(http.redirects(Redirects::All)).await.unwrap()).await;
        for request in other.request_log() {
            assert!(
                ["authorization", "x-api-key", "cookie"]
                    .iter()
                    .all(|h| request.header(h).is_none())
            );
            assert_eq!(request.header("host"), Some(&*other.address().to_string()));
        }
    })
    .await;
}

#[tokio::test]
async fn status_after_a_followed_303_is_an_unknown_outcome() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    server.on("tools/call", |reply| reply.status(303).header("location", "/result"));
    server.on("GET", |reply| reply.status(429));
    let client = Client::connect(server.http().redirects(Redirects::All)).await.unwrap();
    assert_error_contains(add_row(&client).await, &["429", "outcome unknown"]);
    assert_eq!(server.count_requests("tools/call"), 1);
}
