//! Discovered URLs are untrusted. Every host name here resolves to 127.0.0.1 and every IP literal
//! is loopback, so a failed SSRF check can reach only these mocks.

use std::io;
use std::net::{IpAddr, Ipv4Addr};

use mcp_core::http_client::{HttpRequest, HttpResponse, PeerAddress};
use mcp_core::{BoxFuture, TransportError};

use super::mock::RESOURCE_METADATA;
use super::*;

/// The real HTTP client, but it reports `peer` as the peer address. It never connects to `peer`.
struct FakePeerClient {
    client: HyperClient,
    peer: IpAddr,
}

impl HttpClient for FakePeerClient {
    fn send(
        &self,
        request: HttpRequest,
    ) -> BoxFuture<'static, Result<HttpResponse, TransportError>> {
        let (response, peer) = (self.client.send(request), self.peer);
        Box::pin(async move {
            let mut response = response.await?;
            response.extensions_mut().insert(PeerAddress(peer));
            Ok(response)
        })
    }
}

const PUBLIC_ADDRESS: [u8; 4] = [203, 0, 113, 1];

async fn connect_with_peer(
    peer: [u8; 4],
    server: &Mock,
    oauth: OAuth,
) -> Result<Client, ClientError> {
    let client = HyperClient::builder()
        .no_proxy()
        .resolver(|_: &str| Ok(vec![Ipv4Addr::LOCALHOST.into()]))
        .build()
        .unwrap();
    Client::connect(
        Http::new(server.url())
            .http_client(FakePeerClient { client, peer: peer.into() })
            .auth(oauth),
    )
    .await
}

/// Starts an MCP server and a separate authorization server whose access token it accepts.
async fn start_server_and_provider() -> (Mock, Mock) {
    let (server, provider) = (Mock::start().await, Mock::start().await);
    server.state().resource_metadata["authorization_servers"] = json!([provider.origin]);
    provider.state().token_fields = json!({ "access_token": "shared" });
    server.state().access_tokens.insert("shared".into(), String::new());
    (server, provider)
}

#[tokio::test]
async fn public_server_cannot_direct_requests_to_private_address() {
    let target = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    target.set_nonblocking(true).unwrap();
    let port = target.local_addr().unwrap().port();
    let hosts = [
        "http://127.0.0.1",
        "http://localhost",
        "https://[::ffff:127.0.0.1]",
        "https://intranet.test",
    ];
    for internal_url in hosts.map(|host| format!("{host}:{port}")) {
        for url_source in
            ["challenge", "redirect", "issuer", "registration_endpoint", "token_endpoint"]
        {
            let (server, internal_url) = (Mock::start().await, internal_url.clone());
            match url_source {
                "challenge" => server.set_route("/mcp", move |_| {
                    Some(MockResponse::challenge(
                        401,
                        &format!(r#"Bearer resource_metadata="{internal_url}""#),
                    ))
                }),
                "redirect" => server.set_route(RESOURCE_METADATA, move |_| {
                    Some(MockResponse::text(302, "").header("location", &internal_url))
                }),
                "issuer" => {
                    server.state().resource_metadata["authorization_servers"] =
                        json!([internal_url])
                }
                endpoint => server.state().metadata[endpoint] = json!(internal_url),
            }
            let message = assert_error_kind(
                connect_with_peer(PUBLIC_ADDRESS, &server, create_browser_oauth()).await,
                Kind::Untrusted,
            );
            assert_contains_all(&message, &["allow_private_addresses"]);
            assert_eq!(
                target.accept().unwrap_err().kind(),
                io::ErrorKind::WouldBlock,
                "{url_source}"
            );
        }
    }
}

#[tokio::test]
async fn private_provider_requires_same_address_scope_or_opt_in() {
    let (server, provider) = start_server_and_provider().await;
    assert_error_kind(
        connect_with_peer([10, 0, 0, 1], &server, create_browser_oauth()).await,
        Kind::Untrusted,
    );
    assert!(provider.find_requests("/").is_empty());
    connect_with_peer([127, 0, 0, 1], &server, create_browser_oauth()).await.unwrap();
    connect_with_peer(PUBLIC_ADDRESS, &server, create_browser_oauth().allow_private_addresses())
        .await
        .unwrap();
    connect_with_peer(PUBLIC_ADDRESS, &server, create_browser_oauth().issuer(&provider.origin))
        .await
        .unwrap();
}

#[tokio::test]
async fn non_https_urls_are_rejected_except_on_loopback() {
    let (server, provider) = start_server_and_provider().await;
    let named_origin = provider.origin.replace("127.0.0.1", "id.test");
    for (endpoint, url) in
        [("token_endpoint", &*named_origin), ("authorization_endpoint", "file:///notes.txt")]
    {
        let original = std::mem::replace(&mut provider.state().metadata[endpoint], json!(url));
        let message = assert_error_kind(
            connect_with_peer([127, 0, 0, 1], &server, create_browser_oauth()).await,
            Kind::Untrusted,
        );
        assert_contains_all(&message, &["HTTPS"]);
        provider.state().metadata[endpoint] = original;
    }
    assert_eq!(provider.count_logins(), 0);

    // This also verifies that OAuth requests use the transport's resolver.
    provider.state().metadata["token_endpoint"] = json!(format!("{named_origin}/token"));
    connect_with_peer([127, 0, 0, 1], &server, create_browser_oauth().allow_insecure_http())
        .await
        .unwrap();
}

#[tokio::test]
async fn requests_with_credentials_do_not_follow_redirects() {
    let mock = Mock::start().await;
    mock.set_route("/token", |_| {
        Some(MockResponse::text(307, "").header("location", "/elsewhere"))
    });
    assert_contains_all(
        &assert_error_kind(connect_and_call(&mock, &create_browser_oauth()).await, Kind::Untrusted),
        &["redirect"],
    );
    assert!(mock.find_requests("/elsewhere").is_empty());
}

#[tokio::test]
async fn issuer_change_registers_new_client_and_reuses_no_credentials() {
    let (server, provider) = start_server_and_provider().await;
    server.state().resource_metadata["authorization_servers"] = json!([server.origin]);
    let client = connect_client(&server.url(), &create_browser_oauth()).await.unwrap();

    server.state().resource_metadata["authorization_servers"] = json!([provider.origin]);
    server.state().access_tokens.retain(|token, _| token == "shared");
    call_tool(&client).await.unwrap();
    assert_eq!(
        (
            provider.find_requests("/register").len(),
            provider.count_refreshes(),
            server.count_refreshes()
        ),
        (1, 0, 0)
    );
}

#[tokio::test]
async fn client_secret_is_bound_to_issuer_across_servers_and_restarts() {
    let (server, (other_server, provider)) =
        (Mock::start().await, start_server_and_provider().await);
    let store = MemoryTokenStore::new();
    let create_oauth = || OAuth::client_credentials("mine", "s").store(store.clone());
    let oauth = create_oauth();
    connect_and_call(&server, &oauth).await.unwrap();
    assert_contains_all(
        &assert_error_kind(connect_and_call(&other_server, &oauth).await, Kind::Untrusted),
        &[&server.origin, &provider.origin],
    );
    assert!(
        other_server
            .find_requests("/mcp")
            .iter()
            .all(|request| request.header("authorization").is_empty())
    );

    server.state().resource_metadata["authorization_servers"] = json!([provider.origin]);
    server.expire_access_tokens();
    assert_error_kind(connect_and_call(&server, &create_oauth()).await, Kind::Untrusted);
    assert!(provider.find_requests("/token").is_empty());
}

#[tokio::test]
async fn client_secret_stays_bound_to_issuer_without_a_stored_login() {
    let (server, provider) = start_server_and_provider().await;
    let list_issuers =
        |issuers| server.state().resource_metadata["authorization_servers"] = issuers;
    let store = MemoryTokenStore::new();
    let create_oauth = || OAuth::client_credentials("mine", "s").store(store.clone());
    list_issuers(json!([server.origin]));
    create_oauth().login(server.url()).await.unwrap();
    create_oauth().logout(server.url()).await.unwrap();

    list_issuers(json!([provider.origin]));
    for oauth in [create_oauth(), create_oauth().user("new"), create_oauth().account("new")] {
        assert_error_kind(oauth.login(server.url()).await, Kind::Untrusted);
    }
    list_issuers(json!([provider.origin, server.origin]));
    create_oauth().user("second").login(server.url()).await.unwrap();
    assert!(provider.find_requests("/token").is_empty());

    list_issuers(json!([provider.origin]));
    create_oauth().issuer(&provider.origin).login(server.url()).await.unwrap();
    create_oauth().user("third").login(server.url()).await.unwrap();
}

#[tokio::test]
async fn server_metadata_cannot_redirect_tokens_of_configured_endpoint() {
    let (server, provider) = start_server_and_provider().await;
    server.state().resource_metadata["authorization_servers"] = json!([server.origin]);
    let oauth = OAuth::client_credentials("mine", "s").token_endpoint(provider.build_url("/token"));
    connect_and_call(&server, &oauth).await.unwrap();
    oauth.logout(server.url()).await.unwrap();
    assert!(
        server.find_requests("/token").is_empty() && server.find_requests("/revoke").is_empty()
    );
}
