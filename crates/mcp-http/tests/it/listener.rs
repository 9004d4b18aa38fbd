use std::io::ErrorKind;
use std::net::SocketAddr;

use http::Method;
use http_body_util::{BodyExt, Full};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tower_service::Service;

use crate::support::*;

async fn send_over_tcp(address: SocketAddr, call: TestRequest) -> TcpStream {
    let (head, body) = call.0.into_parts();
    let mut text =
        format!("{} {} HTTP/1.1\r\ncontent-length: {}\r\n", head.method, head.uri, body.len());
    for (name, value) in &head.headers {
        text += &format!("{name}: {}\r\n", value.to_str().unwrap());
    }
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(&[text.as_bytes(), b"\r\n", &body].concat()).await.unwrap();
    socket
}

async fn read_all(mut socket: TcpStream) -> String {
    let mut text = String::new();
    socket.read_to_string(&mut text).await.unwrap();
    text
}

async fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        yield_to_tasks().await;
    }
}

#[tokio::test]
async fn path_is_served_with_or_without_trailing_slash() {
    let listener = create_service().0.bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr();
    assert_eq!(listener.url(), format!("http://{address}/mcp"));
    tokio::spawn(listener.run_until(std::future::pending()));
    for (path, status) in
        [("/mcp", 200), ("/mcp/", 200), ("/mcp?a=1", 200), ("/", 404), ("/sse", 404)]
    {
        let call = TestRequest::modern("echo", json!({})).uri(path).header("connection", "close");
        let reply = read_all(send_over_tcp(address, call).await).await;
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{path}: {reply}");
    }
}

#[tokio::test]
async fn client_that_writes_oversized_body_before_reading_receives_413() {
    let listener = create_service().0.bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr();
    tokio::spawn(listener.run_until(std::future::pending()));
    let reply =
        read_all(send_over_tcp(address, TestRequest::post(" ".repeat(17 << 20))).await).await;
    assert!(reply.starts_with("HTTP/1.1 413") && reply.contains("max_message_size"), "{reply}");
}

#[tokio::test]
async fn public_address_is_rejected_before_binding() {
    for address in ["0.0.0.0:0", "[::]:0"] {
        let error = create_service().0.bind(address).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
        assert!(error.to_string().contains("allow_unauthenticated"), "{error}");
    }
}

#[tokio::test]
async fn closing_the_socket_cancels_a_modern_call() {
    let (service, handler) = create_service();
    let listener = service.bind("127.0.0.1:0").await.unwrap();
    let socket =
        send_over_tcp(listener.local_addr(), TestRequest::modern("sleep", json!({"seconds": 10})))
            .await;
    tokio::spawn(listener.run_until(std::future::pending()));
    wait_until(|| load_count(&handler.running) == 1).await;
    drop(socket);
    wait_until(|| load_count(&handler.running) == 0).await;
    assert_eq!(load_count(&handler.finished), 0);
}

#[tokio::test]
async fn connection_is_closed_when_the_client_does_not_read() {
    let (service, handler) = create_service();
    let service = service.transfer_timeout(std::time::Duration::from_millis(50));
    let listener =
        service.shutdown_timeout(std::time::Duration::MAX).bind("127.0.0.1:0").await.unwrap();
    let call = TestRequest::modern("large", json!({"size": 16 << 20}));
    let socket = send_over_tcp(listener.local_addr(), call).await;
    // Shutdown completes only when the connection is closed.
    listener.run_until(wait_until(|| load_count(&handler.finished) == 1)).await;
    assert!(read_all(socket).await.len() < 16 << 20);
}

#[tokio::test]
async fn shutdown_completes_in_flight_requests_and_closes_connections() {
    let (service, handler) = create_service();
    let listener = service.bind("127.0.0.1:0").await.unwrap();
    let (address, (stop, stopped)) = (listener.local_addr(), oneshot::channel());
    let server = tokio::spawn(listener.run_until(async { stopped.await.unwrap() }));
    let call = send_over_tcp(address, TestRequest::modern("sleep", json!({"seconds": 1}))).await;
    let subscription =
        send_over_tcp(address, TestRequest::modern("subscriptions/listen", json!({}))).await;
    wait_until(|| load_count(&handler.running) == 2).await;
    stop.send(()).unwrap();

    let reply = read_all(call).await;
    assert!(reply.contains("connection: close") && reply.contains(r#""result""#), "{reply}");
    assert!(read_all(subscription).await.contains("subscriptionId"));
    server.await.unwrap();
}

#[tokio::test]
async fn connection_in_accept_backlog_is_served_at_shutdown() {
    let listener = create_service().0.bind("127.0.0.1:0").await.unwrap();
    let backlog_socket =
        send_over_tcp(listener.local_addr(), TestRequest::modern("echo", json!({}))).await;
    listener.run_until(async {}).await;
    assert!(read_all(backlog_socket).await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn service_mounts_in_axum_and_reads_middleware_extensions() {
    let resource =
        mcp_core::ProtectedResource { url: "http://localhost/api/mcp".into(), issuers: vec![] };
    let service = create_service().0.resource(resource);
    let identity = mcp_core::Identity { subject: "ada".into(), ..Default::default() };
    let mut router = axum::Router::new()
        .nest_service("/api/mcp", service.clone())
        .route_service("/.well-known/oauth-protected-resource/api/mcp", service)
        .layer(axum::Extension("from middleware"))
        .layer(axum::Extension(identity));
    for (call, expected) in [
        (TestRequest::modern("extension", json!({})).uri("/api/mcp"), "from middleware"),
        (TestRequest::modern("whoami", json!({})).uri("/api/mcp/"), "ada"),
        (
            TestRequest::new(Method::GET).uri("/.well-known/oauth-protected-resource/api/mcp"),
            "authorization_servers",
        ),
    ] {
        let body =
            router.call(call.0.map(Full::new)).await.unwrap().collect().await.unwrap().to_bytes();
        assert!(String::from_utf8_lossy(&body).contains(expected), "{body:?}");
    }
}
