use super::mock::{RESOURCE_METADATA, SERVER_METADATA};
use super::*;

fn get_well_known_paths(mock: &Mock) -> Vec<String> {
    mock.find_requests("/.well-known").into_iter().map(|request| request.path).collect()
}

#[tokio::test]
async fn discovery_skips_html_and_404_and_falls_back_to_origin_metadata() {
    let mock = Mock::start().await;
    mock.set_response(
        "/.well-known/oauth-protected-resource/v2/mcp",
        200,
        "<!doctype html><title>App</title>",
    );
    connect_client(&mock.build_url("/v2/mcp"), &create_browser_oauth()).await.unwrap();
    let resource = "/.well-known/oauth-protected-resource";
    assert_eq!(
        get_well_known_paths(&mock),
        [&format!("{resource}/v2/mcp"), resource, SERVER_METADATA]
    );
    assert_eq!(mock.collect_param_values("/token", "resource"), [mock.build_url("/v2/mcp")]);
    assert!(mock.find_requests("/").iter().all(|request| !request.header("user-agent").is_empty()));
}

#[tokio::test]
async fn missing_metadata_url_in_challenge_falls_back_to_well_known_url() {
    let mock = Mock::start().await;
    let challenge =
        format!(r#"Bearer resource_metadata="{}""#, mock.build_url("/.well-known/gone"));
    mock.set_route("/mcp", move |request| {
        request.header("authorization").is_empty().then(|| MockResponse::challenge(401, &challenge))
    });
    connect_and_call(&mock, &create_browser_oauth()).await.unwrap();
    assert_eq!(
        get_well_known_paths(&mock),
        ["/.well-known/gone", RESOURCE_METADATA, SERVER_METADATA]
    );
}

#[tokio::test]
async fn default_endpoints_are_used_without_metadata_but_not_during_outage() {
    let mock = Mock::start().await;
    mock.set_response(RESOURCE_METADATA, 503, "");
    mock.set_response(SERVER_METADATA, 404, "");
    assert_contains_all(
        &assert_error_kind(
            connect_and_call(&mock, &create_browser_oauth()).await,
            Kind::Unavailable,
        ),
        &["503"],
    );
    assert_eq!(mock.count_logins(), 0);

    mock.set_response(RESOURCE_METADATA, 404, "");
    connect_and_call(&mock, &create_browser_oauth()).await.unwrap();
}

#[tokio::test]
async fn issuer_with_path_uses_three_well_known_urls_and_no_default_endpoints() {
    let mock = Mock::start().await;
    let issuer = mock.build_url("/realms/demo");
    mock.state().resource_metadata["authorization_servers"] = json!([issuer]);
    let expected_paths = [
        "/.well-known/oauth-authorization-server/realms/demo",
        "/.well-known/openid-configuration/realms/demo",
        "/realms/demo/.well-known/openid-configuration",
    ];
    assert_contains_all(
        &assert_error_kind(connect_and_call(&mock, &create_browser_oauth()).await, Kind::Discovery),
        &expected_paths,
    );
    assert_eq!(get_well_known_paths(&mock)[1..], expected_paths);
    assert!(mock.find_requests("/register").is_empty());

    let mut metadata = mock.state().metadata.clone();
    metadata["issuer"] = issuer.into();
    mock.set_response(expected_paths[2], 200, metadata);
    connect_and_call(&mock, &create_browser_oauth()).await.unwrap();
}

#[tokio::test]
async fn mismatched_or_missing_issuer_is_rejected_unless_configured() {
    let mock = Mock::start().await;
    let issuer_with_slash = mock.build_url("/");
    mock.state().metadata["issuer"] = json!(issuer_with_slash);
    let message =
        assert_error_kind(connect_and_call(&mock, &create_browser_oauth()).await, Kind::Untrusted);
    assert_contains_all(
        &message,
        &[&format!("`{}`", mock.origin), &format!("`{issuer_with_slash}`"), "set `issuer`"],
    );
    assert_eq!(mock.count_logins(), 0);
    connect_and_call(&mock, &create_browser_oauth().issuer(issuer_with_slash)).await.unwrap();

    mock.state().metadata["issuer"] = json!(null);
    assert_contains_all(
        &assert_error_kind(connect_and_call(&mock, &create_browser_oauth()).await, Kind::Untrusted),
        &["has no `issuer`"],
    );
    connect_and_call(&mock, &create_browser_oauth().issuer(&mock.origin)).await.unwrap();
    let manually_configured = create_browser_oauth()
        .authorization_endpoint(mock.build_url("/authorize"))
        .token_endpoint(mock.build_url("/token"));
    connect_and_call(&mock, &manually_configured.client_id("mine")).await.unwrap();
}

#[tokio::test]
async fn unadvertised_pkce_requires_opt_in_and_uses_s256() {
    let mock = Mock::start().await;
    for methods in [json!(null), json!(["plain"])] {
        mock.state().metadata["code_challenge_methods_supported"] = methods;
        assert_contains_all(
            &assert_error_kind(
                connect_and_call(&mock, &create_browser_oauth()).await,
                Kind::Untrusted,
            ),
            &["assume_pkce"],
        );
    }
    connect_and_call(&mock, &create_browser_oauth().assume_pkce()).await.unwrap();
    assert_eq!(mock.collect_param_values("/authorize", "code_challenge_method"), ["S256"]);
}

#[tokio::test]
async fn published_resource_is_sent_verbatim_in_every_request() {
    for suffix in ["", "/", "/mcp/"] {
        let mock = Mock::start().await;
        let resource = mock.build_url(suffix);
        mock.state().resource_metadata["resource"] = json!(resource);
        let client = connect_client(&mock.url(), &create_browser_oauth()).await.unwrap();
        mock.expire_access_tokens();
        call_tool(&client).await.unwrap();
        assert_eq!(mock.collect_param_values("/authorize", "resource"), [resource.as_str()]);
        assert_eq!(mock.collect_param_values("/token", "resource"), [resource.as_str(); 2]);
    }
}

#[tokio::test]
async fn resource_that_does_not_match_server_is_rejected() {
    let mock = Mock::start().await;
    for path in ["/other", "/mcp#part"] {
        mock.state().resource_metadata["resource"] = json!(mock.build_url(path));
        assert_contains_all(
            &assert_error_kind(
                connect_and_call(&mock, &create_browser_oauth()).await,
                Kind::Untrusted,
            ),
            &[path, "`resource`"],
        );
    }
    assert_eq!(mock.count_logins(), 0);
}

#[tokio::test]
async fn resource_can_be_overridden_or_omitted_and_audience_added() {
    let mock = Mock::start().await;
    let server_url = mock.url();
    mock.set_route("/token", move |request| {
        (request.param("resource") == server_url).then(|| MockResponse::error("invalid_target"))
    });
    assert_contains_all(
        &assert_error_kind(connect_and_call(&mock, &create_browser_oauth()).await, Kind::Rejected),
        &["invalid_target", "omit_resource"],
    );
    connect_and_call(&mock, &create_browser_oauth().resource("api://demo")).await.unwrap();
    connect_and_call(
        &mock,
        &create_browser_oauth()
            .omit_resource()
            .param("audience", "demo-api")
            .param("state", "fixed"),
    )
    .await
    .unwrap();
    for path in ["/authorize", "/token"] {
        assert_eq!(mock.collect_param_values(path, "resource"), [&mock.url(), "api://demo", ""]);
    }
    assert_eq!(mock.collect_param_values("/authorize", "audience"), ["", "", "demo-api"]);
}

#[tokio::test]
async fn next_authorization_server_is_used_if_first_has_no_metadata() {
    let mock = Mock::start().await;
    mock.state().resource_metadata["authorization_servers"] =
        json!([mock.build_url("/gone"), mock.origin]);
    connect_and_call(&mock, &create_browser_oauth()).await.unwrap();
}

#[tokio::test]
async fn client_id_priority_is_pre_registered_then_document_then_dynamic() {
    const DOCUMENT_URL: &str = "https://app.example/client.json";
    let mock = Mock::start().await;
    connect_and_call(&mock, &create_browser_oauth().client_metadata_url(DOCUMENT_URL))
        .await
        .unwrap();
    mock.state().metadata["client_id_metadata_document_supported"] = json!(true);
    connect_and_call(&mock, &create_browser_oauth().client_metadata_url(DOCUMENT_URL))
        .await
        .unwrap();
    connect_and_call(
        &mock,
        &create_browser_oauth().client_metadata_url(DOCUMENT_URL).client_id("mine"),
    )
    .await
    .unwrap();
    let ids = mock.collect_param_values("/authorize", "client_id");
    assert!(ids[0].starts_with("client-"));
    assert_eq!(ids[1..], [DOCUMENT_URL, "mine"]);
    assert_eq!(mock.find_requests("/register").len(), 1);

    mock.state().metadata["registration_endpoint"] = json!(null);
    assert_contains_all(
        &assert_error_kind(connect_and_call(&mock, &create_browser_oauth()).await, Kind::Settings),
        &["set `client_id`"],
    );
}

#[tokio::test]
async fn invalid_client_metadata_urls_are_rejected() {
    let mock = Mock::start().await;
    mock.state().metadata["client_id_metadata_document_supported"] = json!(true);
    for url in [
        "http://app.example/client.json",
        "https://app.example",
        "https://app.example/a/../client.json",
        "https://app.example/client.json#part",
        "https://user@app.example/client.json",
    ] {
        let result =
            connect_and_call(&mock, &create_browser_oauth().client_metadata_url(url)).await;
        assert_contains_all(&assert_error_kind(result, Kind::Settings), &["client metadata URL"]);
    }
    assert_eq!(mock.count_logins(), 0);
}

#[tokio::test]
async fn registration_is_reused_unless_its_port_is_in_use() {
    let (mock, oauth) = (Mock::start().await, create_browser_oauth());
    oauth.login(mock.url()).await.unwrap();
    oauth.login(mock.url()).await.unwrap();
    assert_eq!(mock.find_requests("/register").len(), 1);

    let port = Url::parse(&mock.collect_param_values("/authorize", "redirect_uri")[0])
        .unwrap()
        .port()
        .unwrap();
    let _port_holder = tokio::net::TcpListener::bind(("127.0.0.1", port)).await;
    oauth.login(mock.url()).await.unwrap();
    let registered = Vec::from_iter(
        mock.find_requests("/register")
            .iter()
            .map(|request| request.json["redirect_uris"][0].clone()),
    );
    assert_eq!(registered, mock.collect_param_values("/authorize", "redirect_uri")[1..]);
    assert_ne!(registered[0], registered[1]);
}

#[tokio::test]
async fn configured_redirect_uri_is_sent_verbatim_and_port_in_use_is_an_error() {
    let mock = Mock::start().await;
    let port_holder = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let redirect_uri = format!("http://LOCALHOST:{}", port_holder.local_addr().unwrap().port());
    let oauth = create_browser_oauth().redirect_uri(&redirect_uri);
    assert_contains_all(
        &assert_error_kind(connect_and_call(&mock, &oauth).await, Kind::Settings),
        &["cannot listen", &redirect_uri],
    );
    drop(port_holder);
    connect_and_call(&mock, &oauth).await.unwrap();
    assert_eq!(mock.collect_param_values("/authorize", "redirect_uri"), [redirect_uri]);
}
