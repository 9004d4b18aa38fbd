//! Secrets are redacted from errors, logs and `Debug` output.

use std::io;
use std::sync::{Arc, Mutex};

use mcp_client::Client;
use mcp_core::http_client::BearerToken;
use mcp_http::Http;
use tracing::Level;

use crate::helpers::*;
use crate::mock::{MockConfig, ResponseBuilder, ResponseRule, TransportKind, for_each_config};

#[derive(Clone, Default)]
struct CapturedOutput(Arc<Mutex<Vec<u8>>>);

impl io::Write for CapturedOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn secrets_never_appear_in_errors_logs_or_debug_output() {
    let output = CapturedOutput::default();
    let log = output.clone();
    let subscriber =
        tracing_subscriber::fmt().with_max_level(Level::TRACE).with_writer(move || log.clone());
    let _logging = tracing::subscriber::set_default(subscriber.finish());
    let capture = |text: String| output.0.lock().unwrap().extend(text.bytes());

    for_each_config(
        |config| config.transport != TransportKind::Pipe,
        async |server| {
            let client = if server.config().transport == TransportKind::Child {
                let command = server.command().arg("--key=SECRET").env("KEY", "SECRET");
                capture(format!("{command:?}"));
                Client::connect(command).await.unwrap()
            } else {
                let url = server.url().replace("://", "://ann:SECRET@") + "?key=SECRET";
                let http = Http::new(&url).header("x-key", "SECRET").bearer("SECRET");
                capture(format!("{http:?} {:?}", mcp_sse::detect(http.clone())));
                for invalid_url in [url.replace("http:", "ftp:"), url.replace("127.0.0.1", "[")] {
                    let error = Client::connect(Http::new(invalid_url)).await.unwrap_err();
                    capture(format!("{error} {error:?}"));
                }
                Client::connect(server.connector_with(http)).await.unwrap()
            };
            assert_calls_succeed(&client).await;
            capture(format!("{client:?}"));
            let rules: [ResponseRule; 3] = [
                |reply| {
                    reply.status(307).header("location", "http://localhost:1/?key=SECRET").exit(1)
                },
                |reply| reply.http_response(500, "text/plain", "no").exit(1),
                ResponseBuilder::disconnect,
            ];
            for rule in rules {
                server.on("tools/call", rule);
                let error = add_row(&client).await.unwrap_err();
                capture(format!("{error} {error:?}"));
            }
        },
    )
    .await;

    let output = String::from_utf8(output.0.lock().unwrap().clone()).unwrap();
    assert!(output.contains("127.0.0.1"));
    assert_eq!(output.lines().find(|line| line.contains("SECRET")), None);
}

#[tokio::test]
async fn secret_echoed_by_the_server_is_redacted() {
    for_each_config(MockConfig::is_http, async |server| {
        let http = Http::new(server.url() + "?key=SECRET-query").header("x-key", "SECRET-header");
        let http = http.auth(BearerToken::new("SECRET-token"));
        server.on("*", |reply| {
            let quoted = ["x-key", "authorization"].map(|name| reply.request.header(name).unwrap());
            let page = format!("rejected {} with {quoted:?}", reply.request.target);
            reply.http_response(403, "text/plain", page)
        });
        let error = assert_error_contains(
            Client::connect(server.connector_with(http)).await,
            &["rejected /"],
        );
        assert!(!error.to_string().contains("SECRET"), "{error}");
    })
    .await;
}
