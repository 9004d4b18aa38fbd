//! Interactive login flows, and logout.

use std::assert_matches;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use mcp_core::http_client::{AuthorizedClient, ServerUrl};
use mcp_core::{Era, FixedToken};
use mcp_http::HttpService;
use mcp_oauth::LogoutOutcome;
use mcp_server::Server;

use super::*;

fn create_paste_oauth(edit: fn(Url) -> String) -> OAuth {
    OAuth::paste(move |url| async move { Ok(edit(grant_consent(url).await)) })
        .store(MemoryTokenStore::new())
}

/// Creates a browser flow whose user takes `delay` of simulated time.
fn create_slow_browser_oauth(delay: Duration) -> OAuth {
    let open = move |url| async move {
        tokio::time::pause();
        tokio::time::sleep(delay).await;
        tokio::time::resume();
        send_get_request(grant_consent(url).await).await.map(drop)
    };
    OAuth::browser_with(open).store(MemoryTokenStore::new())
}

#[tokio::test]
async fn user_interaction_is_excluded_from_connect_and_call_timeouts() {
    let mock = Mock::start().await;
    mock.state().tool_scope = Some("write");
    let oauth = create_slow_browser_oauth(Duration::from_secs(1000))
        .login_timeout(Duration::from_secs(2000));
    connect_and_call(&mock, &oauth).await.unwrap();
    assert_eq!(mock.count_logins(), 2);
}

#[tokio::test]
async fn user_interaction_is_limited_by_login_timeout() {
    let mock = Mock::start().await;
    assert_contains_all(
        &assert_error_kind(
            connect_and_call(&mock, &create_slow_browser_oauth(Duration::MAX)).await,
            Kind::TimedOut,
        ),
        &["600s"],
    );
}

#[tokio::test]
async fn unrelated_callback_requests_do_not_end_login() {
    let mock = Mock::start().await;
    let oauth = OAuth::browser_with(|url| async {
        let redirect_url = grant_consent(url).await;
        let _idle =
            tokio::net::TcpStream::connect(("127.0.0.1", redirect_url.port().unwrap())).await?;
        for unrelated_url in ["/favicon.ico", "?code=forged&state=wrong", "?error=access_denied"] {
            assert_eq!(send_get_request(redirect_url.join(unrelated_url)?).await?.status(), 400);
        }
        send_get_request(redirect_url).await.map(drop)
    });
    connect_and_call(&mock, &oauth.store(MemoryTokenStore::new())).await.unwrap();
}

#[tokio::test]
async fn calls_waiting_for_one_login_share_its_error() {
    let mock = Mock::start().await;
    let (all_rejected, notify) = create_notify_pair();
    let oauth = OAuth::paste(move |url: Url| {
        let notify = notify.clone();
        async move {
            notify.notified().await;
            tokio::time::sleep(Duration::from_millis(200)).await;
            Ok(format!(
                "{}&error=access_denied&error_description=no%1B[2J",
                grant_consent(url).await
            ))
        }
    });
    let mut rejection_count = 0;
    mock.set_route("/mcp", move |_| {
        rejection_count += 1;
        (rejection_count == 4).then(|| all_rejected.notify_one());
        None
    });
    let oauth = oauth.store(MemoryTokenStore::new()).login_timeout(Duration::from_secs(30));
    for result in join_all((0..4).map(|_| connect_and_call(&mock, &oauth))).await {
        assert_contains_all(
            &assert_error_kind(result, Kind::Rejected),
            &["access_denied (no [2J)"],
        );
    }
    assert_eq!(mock.count_logins(), 1);
}

#[tokio::test]
async fn cancelled_login_releases_port_and_discards_registration() {
    let (mock, store) = (Mock::start().await, MemoryTokenStore::new());
    create_browser_oauth().store(store.clone()).login(mock.url()).await.unwrap();
    let (opened, notify) = create_notify_pair();
    let stalled_oauth = OAuth::browser_with(move |_| {
        opened.notify_one();
        async { Ok(()) }
    })
    .store(store.clone());
    tokio::select! {
        result = stalled_oauth.login(mock.url()) => panic!("{result:?}"),
        () = notify.notified() => {}
    }
    let redirect_url =
        Url::parse(&mock.collect_param_values("/authorize", "redirect_uri")[0]).unwrap();
    drop(tokio::net::TcpListener::bind(("127.0.0.1", redirect_url.port().unwrap())).await.unwrap());
    create_browser_oauth().store(store).login(mock.url()).await.unwrap();
    assert_eq!(mock.find_requests("/register").len(), 2);
}

#[tokio::test]
async fn pasted_url_or_query_is_accepted_unless_modified() {
    let mock = Mock::start().await;
    connect_and_call(&mock, &create_paste_oauth(|url| format!("  {url}#_=_\r\n"))).await.unwrap();
    connect_and_call(&mock, &create_paste_oauth(|url| url.query().unwrap().to_owned()))
        .await
        .unwrap();
    assert_error_kind(
        connect_and_call(
            &mock,
            &create_paste_oauth(|url| url.as_str().replace("state=", "state=x")),
        )
        .await,
        Kind::Untrusted,
    );
    let wrong_issuer_oauth =
        create_paste_oauth(|url| format!("{url}&iss=https://other.example&error=injected"));
    assert!(
        !assert_error_kind(connect_and_call(&mock, &wrong_issuer_oauth).await, Kind::Untrusted)
            .contains("injected")
    );
    mock.state().metadata["authorization_response_iss_parameter_supported"] = json!(true);
    assert_error_kind(
        connect_and_call(&mock, &create_paste_oauth(String::from)).await,
        Kind::Untrusted,
    );
    assert_eq!(mock.find_requests("/token").len(), 2);
}

#[tokio::test]
async fn device_flow_displays_code_and_polls_for_token() {
    let mock = Mock::start().await;
    let device_response = json!({ "device_code": "d", "user_code": "AB\u{1b}CD", "verification_url": mock.build_url("/enter"), "interval": 1 });
    mock.set_response("/device", 200, device_response);
    let mut error_codes = ["authorization_pending", "", "expired_token"].into_iter();
    mock.set_route("/token", move |_| {
        error_codes.next().filter(|code| !code.is_empty()).map(MockResponse::error)
    });
    let displayed_text = Arc::new(Mutex::new(String::new()));
    let display_sink = displayed_text.clone();
    let oauth = OAuth::device_code(move |code| *display_sink.lock().unwrap() = code.to_string())
        .store(MemoryTokenStore::new());
    connect_and_call(&mock, &oauth).await.unwrap();
    assert_contains_all(&displayed_text.lock().unwrap(), &[&mock.build_url("/enter"), "AB CD"]);
    assert_error_kind(oauth.login(mock.url()).await, Kind::TimedOut);
    assert_eq!(mock.collect_param_values("/token", "device_code"), ["d"; 3]);
}

#[tokio::test]
async fn stored_flow_fails_immediately_then_loads_external_login() {
    let (mock, store) = (Mock::start().await, MemoryTokenStore::new());
    let stored = OAuth::stored().store(store.clone());
    assert_contains_all(
        &assert_error_kind(connect_and_call(&mock, &stored).await, Kind::LoginRequired),
        &[&mock.url(), "login required"],
    );
    assert_eq!(mock.find_requests("/").len(), 1);
    create_browser_oauth().store(store).login(mock.build_url("/mcp")).await.unwrap();
    connect_and_call(&mock, &stored).await.unwrap();
}

#[tokio::test]
async fn login_to_unprotected_server_is_a_discovery_error() {
    let mock = Mock::start().await;
    for path in ["/mcp", mock::RESOURCE_METADATA, mock::SERVER_METADATA] {
        mock.set_response(path, 200, "{}");
    }
    assert_contains_all(
        &assert_error_kind(create_browser_oauth().login(mock.url()).await, Kind::Discovery),
        &[&mock.url(), "requires no login"],
    );
}

#[tokio::test]
async fn logout_revokes_tokens_and_always_removes_login() {
    let (mock, store) = (Mock::start().await, MemoryTokenStore::new());
    let (login, stored) =
        (create_browser_oauth().store(store.clone()), OAuth::stored().store(store));
    login.login(mock.url()).await.unwrap();
    let client = connect_client(&mock.url(), &stored).await.unwrap();
    assert_matches!(stored.logout(mock.url()).await.unwrap(), LogoutOutcome::Revoked);
    assert_eq!(
        mock.collect_param_values("/revoke", "token_type_hint"),
        ["refresh_token", "access_token"]
    );
    assert!(
        mock.state().refresh_tokens.len() == 1
            && mock.find_requests("/revoke")[0].param("token").contains("refresh")
    );
    assert_error_kind(call_tool(&client).await, Kind::LoginRequired);

    login.login(mock.url()).await.unwrap();
    mock.set_response("/revoke", 500, "");
    assert_matches!(stored.logout(mock.url()).await.unwrap(), LogoutOutcome::RevocationFailed(_));
    assert_matches!(stored.logout(mock.url()).await.unwrap(), LogoutOutcome::NotLoggedIn);
}

#[tokio::test]
async fn web_logins_are_shared_between_processes_but_not_users() {
    let (mock, store) = (Mock::start().await, MemoryTokenStore::new());
    let create_replica = || OAuth::web("https://app.example/back").store(store.clone());
    assert_error_kind(create_replica().begin(mock.url()).await, Kind::Settings);
    assert_error_kind(
        connect_and_call(&mock, &create_replica().user("first")).await,
        Kind::LoginRequired,
    );

    let first_redirect =
        grant_consent(create_replica().user("first").begin(mock.url()).await.unwrap()).await;
    let second_redirect =
        grant_consent(create_replica().user("second").begin(mock.url()).await.unwrap()).await;
    assert_error_kind(
        create_replica().user("second").finish(&first_redirect).await,
        Kind::Untrusted,
    );
    assert_eq!(
        create_replica().user("first").finish(&first_redirect).await.unwrap().as_str(),
        mock.url()
    );
    assert_error_kind(
        create_replica().user("first").finish(&first_redirect).await,
        Kind::Untrusted,
    );

    let web = create_replica();
    let client = connect_client(&mock.url(), &web.user("first")).await.unwrap();
    assert_error_kind(connect_and_call(&mock, &web.user("second")).await, Kind::LoginRequired);
    web.user("second").finish(second_redirect).await.unwrap();
    web.user("first").logout(mock.url()).await.unwrap();
    assert_error_kind(call_tool(&client).await, Kind::LoginRequired);
    connect_and_call(&mock, &web.user("second")).await.unwrap();

    let [registration] = &mock.find_requests("/register")[..] else {
        panic!("users should share one client")
    };
    assert_eq!(registration.json["application_type"], "web");
}

#[tokio::test]
async fn pending_web_login_expires() {
    let mock = Mock::start().await;
    let web = OAuth::web("https://app.example/back").store(MemoryTokenStore::new());
    let user = web.login_timeout(Duration::ZERO).user("first");
    let redirect_url = grant_consent(user.begin(mock.url()).await.unwrap()).await;
    assert_contains_all(
        &assert_error_kind(user.finish(redirect_url).await, Kind::Untrusted),
        &["expired"],
    );
}

#[tokio::test]
async fn background_streams_and_session_termination_do_not_prompt() {
    let mock = Mock::start().await;
    let http =
        AuthorizedClient::new(Arc::new(HyperClient::new()), Arc::new(create_browser_oauth()));
    let build_request = |method| http::Request::builder().method(method).uri(mock.url());
    for request in
        [build_request("DELETE"), build_request("GET").header("mcp-protocol-version", "2025-11-25")]
    {
        assert_error_kind(
            http.send(request.body(Bytes::new()).unwrap()).await.map(drop),
            Kind::LoginRequired,
        );
    }
    // This GET opens an HTTP+SSE connection, whose messages are then posted to a different URL.
    assert_eq!(
        http.send(build_request("GET").body(Bytes::new()).unwrap()).await.unwrap().status(),
        200
    );
    let message = http::Request::post(mock.build_url("/v2/mcp?session=1"))
        .extension(ServerUrl(mock.url().parse().unwrap()));
    assert_eq!(http.send(message.body(Bytes::new()).unwrap()).await.unwrap().status(), 200);
    assert_eq!(mock.count_logins(), 1);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn defaults_open_system_browser_once_and_use_per_user_store() {
    use std::os::unix::fs::PermissionsExt;
    if let Ok(url) = std::env::var("HELPER_JOB") {
        return call_tool(&connect_client(&url, &OAuth::browser()).await.unwrap()).await.unwrap();
    }
    let (mock, home) = (Mock::start().await, tempfile::tempdir().unwrap());
    let (program, url_file) = (home.path().join("browser"), home.path().join("page"));
    std::fs::write(&program, "#!/bin/sh\ncd && printf %s \"$1\" > page.tmp && mv page.tmp page\n")
        .unwrap();
    std::fs::set_permissions(&program, std::fs::Permissions::from_mode(0o700)).unwrap();
    let mut helper = store::build_helper_command(&mock.url());
    helper
        .env("HOME", home.path())
        .env("BROWSER", program)
        .env_remove("XDG_DATA_HOME")
        .env_remove("MCP_TOKEN_DIR");

    let simulated_user = async {
        wait_until(|| url_file.exists()).await;
        send_get_request(
            grant_consent(std::fs::read_to_string(&url_file).unwrap().parse().unwrap()).await,
        )
        .await
        .unwrap();
    };
    let (first_run, ()) = tokio::join!(helper.output(), simulated_user);
    assert!(first_run.unwrap().status.success());
    assert!(helper.output().await.unwrap().status.success());
    assert_eq!(mock.count_logins(), 1);
    store::read_stored_login(&home.path().join(".local/share/mcp-stack/tokens"));
}

#[tokio::test]
async fn one_login_suffices_on_each_transport_and_protocol_generation() {
    let service =
        HttpService::new(Server::new("notes", "1")).protect(FixedToken::new("shared")).legacy_sse();
    let listener = service.bind("127.0.0.1:0").await.unwrap();
    let url = listener.url();
    tokio::spawn(listener.run_until(std::future::pending()));

    for (url, era) in [
        (url.clone(), Era::Modern),
        (url.clone(), Era::Legacy),
        (url.replace("/mcp", "/sse"), Era::Legacy),
    ] {
        let provider = Mock::start().await;
        provider.state().token_fields = json!({ "access_token": "shared" });
        let oauth = create_slow_browser_oauth(Duration::from_secs(300)).issuer(&provider.origin);
        let client = Client::builder()
            .era(era)
            .connect(mcp_sse::detect(Http::new(&url).auth(oauth)))
            .await
            .unwrap();
        client.close().await.unwrap();
        assert_eq!((provider.count_logins(), provider.count_refreshes()), (1, 0), "{url}");
    }
}

#[tokio::test]
async fn token_exchange_sends_subject_token_type() {
    let mock = Mock::start().await;
    mock.state().token_fields =
        json!({ "issued_token_type": "urn:ietf:params:oauth:token-type:id-jag" });
    let provider = || {
        mcp_oauth::IdentityProvider::new(mock.build_url("/token"), "idp", async || Ok("me".into()))
    };
    for (provider, kind) in [(provider(), "id_token"), (provider().saml(), "saml2")] {
        let oauth = OAuth::enterprise(provider).client_id("mine").client_secret("s");
        connect_and_call(&mock, &oauth.store(MemoryTokenStore::new())).await.unwrap();
        let kinds = mock.collect_param_values("/token", "subject_token_type");
        let last = kinds.iter().rfind(|kind| !kind.is_empty());
        assert_eq!(last, Some(&format!("urn:ietf:params:oauth:token-type:{kind}")));
    }
}
