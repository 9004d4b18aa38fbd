use std::fmt::Write;
use std::io::{Read, Seek};

use mcp_oauth::{FileTokenStore, IdentityProvider};

use super::store::build_helper_command;
use super::*;

/// Runs every flow against servers that echo rejected credentials. Returns all errors and `Debug`
/// output.
async fn run_all_flows() -> String {
    let (mock, store) = (Mock::start().await, MemoryTokenStore::new());
    let url = mock.build_url("/mcp?key=SECRET-query");
    let provider = IdentityProvider::new(mock.build_url("/token"), "idp", async || {
        Ok("SECRET-id-token".into())
    });
    let provider = provider.client_secret("SECRET-idp");
    let mut text = format!("{provider:?}");
    let flows = [
        create_browser_oauth().client_id("mine").client_secret("SECRET-client").dpop(),
        OAuth::client_credentials("mine", "SECRET-client").param("key", "SECRET-param"),
        OAuth::workload_identity(async |_| Ok("SECRET-workload".into())),
        OAuth::enterprise(provider).client_id("mine").client_secret("SECRET-client"),
    ];
    mock.state().token_fields =
        json!({ "issued_token_type": "urn:ietf:params:oauth:token-type:id-jag" });
    let echo_credentials = |request: &mock::RecordedRequest| {
        let description =
            format!("{} {:?}", request.header("authorization"), request.params.values());
        Some(MockResponse::json(
            400,
            json!({ "error": "invalid_request", "error_description": description }),
        ))
    };
    for oauth in flows.map(|oauth| oauth.store(store.clone())) {
        let http = Http::new(&url).auth(oauth.clone());
        write!(text, "{oauth:?} {http:?}").unwrap();
        let client = Client::connect(http).await.unwrap();
        mock.expire_access_tokens();
        call_tool(&client).await.unwrap();
        write!(text, "{oauth:?} {client:?} {store:?}").unwrap();

        mock.set_route("/mcp", |request| {
            let description = format!("bad token: {}", request.header("authorization"));
            Some(MockResponse::challenge(
                401,
                &format!(r#"Bearer error="invalid_token", error_description="{description}""#),
            ))
        });
        mock.set_route("/token", echo_credentials);
        let provider_error = call_tool(&client).await.unwrap_err();
        mock.remove_route("/token");
        let server_error = call_tool(&client).await.unwrap_err();
        for error in [provider_error, server_error] {
            assert_contains_all(&error.to_string(), &["[redacted]"]);
            write!(text, "{error} {error:?}").unwrap();
        }
        mock.remove_route("/mcp");
        mock.set_route("/revoke", echo_credentials);
        write!(text, "{:?}", oauth.logout(&url).await.unwrap()).unwrap();
    }

    let directory = tempfile::tempdir().unwrap();
    let create_oauth = || create_browser_oauth().store(FileTokenStore::new(directory.path()));
    create_oauth().login(&url).await.unwrap();
    std::fs::write(
        store::read_stored_login(directory.path()).0,
        r#"{"format":1,"record":"SECRET-corrupt"}"#,
    )
    .unwrap();
    mock.set_response("/token", 500, "SECRET-in-a-page");
    let error = create_oauth().login(&url).await.unwrap_err();
    text + &format!("{error} {error:?}")
}

#[tokio::test]
async fn logs_errors_and_debug_output_contain_no_secrets() {
    // Run in a child process, where a global subscriber captures every thread and crate.
    if std::env::var("HELPER_JOB").is_ok() {
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).init();
        return println!("{}", run_all_flows().await);
    }
    let mut output = tempfile::tempfile().unwrap();
    let status =
        build_helper_command("log").stdout(output.try_clone().unwrap()).status().await.unwrap();
    let mut text = String::new();
    output.rewind().and_then(|()| output.read_to_string(&mut text)).unwrap();
    assert!(status.success());
    assert_contains_all(
        &text,
        &["renewed the token", "a new login is required", "corrupt record", "RevocationFailed"],
    );
    let leaks = Vec::from_iter(
        text.match_indices("SECRET").map(|(index, _)| &text[index.saturating_sub(150)..index + 20]),
    );
    assert!(leaks.is_empty(), "{leaks:#?}");
}
