//! TLS, HTTP/2, proxies and DNS resolution.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::future::try_join_all;
use mcp_client::{Client, Outcome};
use mcp_core::http_client::{AllowAddress, HttpClient, NoRedirect, PeerAddress};
use mcp_http::{Http, HyperClient, Redirects};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::helpers::*;
use crate::mock::{
    MAX_HTTP2_REQUESTS, MAX_HTTP2_STREAMS, MockConfig, MockServer, ResponseBuilder, TransportKind,
    for_each_config, serve_http1, serve_http2,
};

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// A server behind TLS, with a certificate from a private CA.
struct TlsServer {
    address: SocketAddr,
    ca: String,
}

impl TlsServer {
    async fn start(server: &MockServer, http2: bool) -> Self {
        Self::start_with(server, http2, IsCa::NoCa).await
    }

    async fn start_with(server: &MockServer, http2: bool, leaf_constraint: IsCa) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, "Test CA");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let mut leaf =
            CertificateParams::new(["127.0.0.1".to_owned(), "mcp.test".to_owned()]).unwrap();
        leaf.is_ca = leaf_constraint;
        leaf.extended_key_usages.push(rcgen::ExtendedKeyUsagePurpose::ServerAuth);
        let leaf = leaf.signed_by(&key, &authority).unwrap();

        #[allow(deprecated, reason = "the client is built on ring too")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![leaf.der().clone()], key.into())
            .unwrap();
        config.alpn_protocols.extend(http2.then(|| b"h2".to_vec()));
        let acceptor = TlsAcceptor::from(Arc::new(config));

        let server = server.clone();
        let address = spawn_listener(move |socket| {
            let (server, accept) = (server.clone(), acceptor.accept(socket));
            async move {
                match accept.await {
                    Ok(io) if http2 => serve_http2(server, io).await,
                    Ok(io) => serve_http1(server, io).await,
                    Err(_) => {}
                }
            }
        });
        Self { address: address.await, ca: authority.pem() }
    }

    fn http_without_ca(&self) -> Http {
        Http::new(format!("https://{}/team/sse", self.address))
    }

    fn http(&self) -> Http {
        self.http_without_ca().root_certificates(self.ca.clone())
    }
}

async fn spawn_listener<F: Future<Output = ()> + Send + 'static>(
    serve: impl Fn(TcpStream) -> F + Send + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).unwrap();
            tokio::spawn(serve(socket));
        }
    });
    address
}

/// Starts a proxy that responds to every CONNECT with `status` and tunnels to `target`. Returns its
/// address and the request heads that it receives.
async fn spawn_connect_proxy(target: SocketAddr, status: u16) -> (SocketAddr, Arc<Mutex<String>>) {
    let request_heads = Arc::new(Mutex::new(String::new()));
    let shared_heads = Arc::clone(&request_heads);
    let address = spawn_listener(move |mut socket| {
        let request_heads = Arc::clone(&shared_heads);
        async move {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                head.push(socket.read_u8().await.unwrap().into());
            }
            request_heads.lock().unwrap().push_str(&head);
            socket.write_all(format!("HTTP/1.1 {status} X\r\n\r\n").as_bytes()).await.unwrap();
            let mut target = TcpStream::connect(target).await.unwrap();
            let _ = tokio::io::copy_bidirectional(&mut socket, &mut target).await;
        }
    });
    (address.await, request_heads)
}

#[tokio::test]
async fn private_ca_is_trusted_only_when_configured() {
    for http2 in [false, true] {
        for_each_config(MockConfig::is_http, async |server| {
            let tls_server = TlsServer::start(&server, http2).await;
            let error = assert_error_contains(
                Client::connect(server.connector_with(tls_server.http_without_ca())).await,
                &["certificate"],
            );
            assert_eq!(error.outcome(), Outcome::NotRun);
            assert!(server.request_log().is_empty());
            assert_calls_succeed(
                &Client::connect(server.connector_with(tls_server.http())).await.unwrap(),
            )
            .await;
        })
        .await;
    }
}

#[tokio::test]
async fn tls_errors_name_the_cause() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    let tls_server = TlsServer::start(&server, false).await;
    let http_client = HyperClient::builder().no_proxy().root_certificates(tls_server.ca.clone());
    let http_client = http_client.resolver(|_: &str| Ok(vec![LOOPBACK])).build().unwrap();
    let build_transport = |host| {
        Http::new(format!("https://{host}:{}/mcp", tls_server.address.port()))
            .http_client(http_client.clone())
    };
    assert_calls_succeed(&Client::connect(build_transport("mcp.test")).await.unwrap()).await;
    assert_error_contains(
        Client::connect(build_transport("other.test")).await,
        &["certificate", "other.test"],
    );

    let plaintext = spawn_listener(async |mut socket: TcpStream| {
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
        let _ = socket.read_to_end(&mut Vec::new()).await;
    });
    assert_error_contains(
        Client::connect(Http::new(format!("https://{}/", plaintext.await))).await,
        &["TLS", "http://"],
    );
    assert_error_contains(
        Client::connect(server.http().root_certificates("ca.pem")).await,
        &["PEM"],
    );
}

#[tokio::test]
async fn http2_multiplexes_calls_and_cancels_one_stream() {
    for_each_config(MockConfig::is_http, async |server| {
        let tls_server = TlsServer::start(&server, true).await;
        let client = Client::connect(server.connector_with(tls_server.http())).await.unwrap();
        server.once("tools/call", ResponseBuilder::hang);
        tokio::select! {
            _ = add_row(&client) => panic!("the request completed although the server hangs"),
            _ = server.wait_for_request("tools/call", 1) => {}
        }
        server
            .on("tools/call", |reply| reply.wait_for_request("tools/call", 21).default_response());
        try_join_all((0..20).map(|_| add_row(&client))).await.unwrap();
        assert_eq!(server.connection_count(), 1);
    })
    .await;
}

#[tokio::test]
async fn calls_beyond_the_http2_stream_limit_use_further_connections() {
    const CALL_COUNT: usize = 3 * MAX_HTTP2_STREAMS as usize;
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    let client = Client::connect(TlsServer::start(&server, true).await.http()).await.unwrap();
    server.on("tools/call", |reply| {
        reply.wait_for_request("tools/call", CALL_COUNT).default_response()
    });
    try_join_all((0..CALL_COUNT).map(|_| add_row(&client))).await.unwrap();
    assert_eq!(server.connection_count(), 3);
}

#[tokio::test]
async fn graceful_goaway_fails_no_call_and_duplicates_none() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    let client = Client::connect(TlsServer::start(&server, true).await.http()).await.unwrap();
    let send_calls = async || {
        for _ in 0..MAX_HTTP2_REQUESTS / 10 {
            add_row(&client).await.unwrap();
        }
    };
    futures_util::future::join_all((0..50).map(|_| send_calls())).await;
    assert_eq!(server.count_requests("tools/call"), 5 * MAX_HTTP2_REQUESTS);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn server_certificate_that_is_a_ca_fails_with_a_hint() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    let constraint = IsCa::Ca(BasicConstraints::Unconstrained);
    let tls_server = TlsServer::start_with(&server, false, constraint).await;
    assert_error_contains(Client::connect(tls_server.http()).await, &["CA:FALSE"]);
}

#[tokio::test]
async fn unresponsive_http2_connection_keeps_pending_calls_but_gets_no_new_ones() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    let client = Client::connect(TlsServer::start(&server, true).await.http()).await.unwrap();
    let advance_clock = async |seconds| {
        tokio::time::pause();
        tokio::time::advance(std::time::Duration::from_secs(seconds)).await;
        tokio::time::resume();
    };
    advance_clock(25).await;
    server.once("tools/call", |reply| reply.wait_for_request("tools/call", 2).default_response());
    let second_call = async {
        server.wait_for_request("tools/call", 1).await;
        assert_eq!(server.connection_count(), 1);
        advance_clock(25).await;
        add_row(&client).await
    };
    tokio::try_join!(add_row(&client), second_call).unwrap();
    assert_eq!(server.connection_count(), 2);
}

#[tokio::test]
async fn http2_stream_reset_is_an_unknown_outcome() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    let client = Client::connect(TlsServer::start(&server, true).await.http()).await.unwrap();
    server.once("tools/call", ResponseBuilder::reset);
    assert_error_contains(add_row(&client).await, &["outcome unknown"]);
    assert_calls_succeed(&client).await;
    assert_eq!(server.count_requests("tools/call"), 2);
}

#[tokio::test]
async fn https_to_http_redirect_is_always_rejected() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    let tls_server = TlsServer::start(&server, false).await;
    let plaintext = server.url();
    server.on("*", move |reply| reply.status(307).header("location", &plaintext));
    for redirects in [Redirects::SameOrigin, Redirects::All] {
        assert_error_contains(
            Client::connect(tls_server.http().redirects(redirects)).await,
            &["TLS"],
        );
    }
    assert_eq!(server.request_log().len(), 2);
}

#[tokio::test]
async fn plain_http_is_proxied_with_an_absolute_url() {
    let proxy = MockServer::start(MockConfig::legacy(TransportKind::Events)).await;
    let http = Http::new("http://mcp.test/mcp?a=1")
        .proxy(format!("http://ann:p%40ss@{}", proxy.address()));
    assert_calls_succeed(&Client::connect(http).await.unwrap()).await;
    let call = &proxy.find_requests("tools/call")[0];
    assert_eq!((&*call.target, call.header("host")), ("http://mcp.test/mcp?a=1", Some("mcp.test")));
    assert_eq!(call.header("proxy-authorization"), Some("Basic YW5uOnBAc3M="));
}

#[tokio::test]
async fn https_is_tunnelled_without_leaking_credentials_to_proxy_or_origin() {
    for http2 in [false, true] {
        let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
        let tls_server = TlsServer::start(&server, http2).await;
        let (proxy, request_heads) = spawn_connect_proxy(tls_server.address, 200).await;
        let http = Http::new("https://mcp.test/mcp").root_certificates(tls_server.ca).bearer("t1");
        assert_calls_succeed(
            &Client::connect(http.proxy(format!("ann:p%40ss@{proxy}"))).await.unwrap(),
        )
        .await;
        let request_heads = request_heads.lock().unwrap();
        assert!(request_heads.starts_with("CONNECT mcp.test:443 HTTP/1.1\r\n"), "{request_heads}");
        assert!(request_heads.contains("Basic YW5uOnBAc3M=") && !request_heads.contains("t1"));
        assert!(
            server
                .request_log()
                .iter()
                .all(|request| request.header("proxy-authorization").is_none())
        );
    }
}

#[tokio::test]
async fn proxy_errors_name_the_proxy() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    let (proxy, _) = spawn_connect_proxy(server.address(), 407).await;
    let connect_via =
        |proxy: String| Client::connect(Http::new("https://mcp.test/mcp").proxy(proxy));
    assert_error_contains(
        connect_via(proxy.to_string()).await,
        &["proxy", &proxy.to_string(), "407"],
    );
    assert_error_contains(connect_via(format!("socks5://{proxy}")).await, &["not an HTTP proxy"]);
    assert_error_contains(connect_via("not a url".to_owned()).await, &["proxy URL"]);
}

/// Re-executes the test binary with the variables set, because `set_var` is unsafe in a
/// multi-threaded process.
#[tokio::test]
async fn proxy_variables_apply_except_to_loopback_and_no_proxy() {
    if let Ok(port) = std::env::var("SUITE_DIRECT_PORT") {
        let http_client =
            HyperClient::builder().resolver(|_: &str| Ok(vec![LOOPBACK])).build().unwrap();
        for host in ["localhost", "127.0.0.1", "a.inside.test", "outside.test"] {
            let http =
                Http::new(format!("http://{host}:{port}/mcp")).http_client(http_client.clone());
            Client::connect(http).await.unwrap();
        }
        return;
    }
    // An empty variable does not hide its lower-case form.
    for [proxy_name, no_proxy_name] in [["HTTP_PROXY", "NO_PROXY"], ["http_proxy", "no_proxy"]] {
        let config = MockConfig::modern(TransportKind::Json);
        let (direct, proxy) = (MockServer::start(config).await, MockServer::start(config).await);
        let run = tokio::process::Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "network::proxy_variables_apply_except_to_loopback_and_no_proxy"])
            .env("SUITE_DIRECT_PORT", direct.address().port().to_string())
            .envs([("HTTP_PROXY", ""), ("NO_PROXY", "")])
            .env(proxy_name, format!("http://{}", proxy.address()))
            .env(no_proxy_name, "example.test, .inside.test")
            .output();
        let output = run.await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
        assert_eq!((direct.request_log().len(), proxy.request_log().len()), (3, 1));
        assert!(proxy.request_log()[0].target.starts_with("http://outside.test:"));
    }
}

#[tokio::test]
async fn address_filter_applies_to_resolved_addresses_and_pooled_connections() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    let client =
        HyperClient::builder().no_proxy().resolver(|_: &str| Ok(vec![LOOPBACK])).build().unwrap();
    for host in ["public.test", "127.0.0.1", "[::ffff:127.0.0.1]"] {
        let get = || http::Request::get(format!("http://{host}:{}/", server.address().port()));
        if !host.starts_with('[') {
            let response =
                client.send(get().extension(NoRedirect).body(Bytes::new()).unwrap()).await;
            assert_eq!(response.unwrap().extensions().get::<PeerAddress>().unwrap().0, LOOPBACK);
        }
        let restricted_request = get().extension(AllowAddress(|address| !address.is_loopback()));
        let error =
            client.send(restricted_request.body(Bytes::new()).unwrap()).await.err().unwrap();
        assert!(error.to_string().contains("is not allowed for this request"), "{error}");
    }
    assert_eq!(server.count_requests("GET"), 2);
    assert!(server.find_requests("GET")[0].header("user-agent").is_some());
}

#[tokio::test]
async fn each_resolved_address_is_tried() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    let resolver = |_: &str| Ok(vec![std::net::Ipv6Addr::LOCALHOST.into(), LOOPBACK]);
    let client = HyperClient::builder().resolver(resolver).build().unwrap();
    let http = Http::new(server.url().replace("127.0.0.1", "localhost")).http_client(client);
    assert_calls_succeed(&Client::connect(http).await.unwrap()).await;
}
