//! The deviations of Entra ID, Google, Keycloak and Atlassian.

use super::mock::{RecordedRequest, SERVER_METADATA};
use super::*;

async fn start_openid_mock() -> Mock {
    let mock = Mock::start().await;
    mock.state().resource_metadata["scopes_supported"] = json!(["read"]);
    mock.state().metadata["scopes_supported"] = json!(["read", "offline_access"]);
    mock
}

/// Rejects the authorization requests for which `is_rejected` is true with the error `code`.
fn reject_authorization(
    mock: &Mock,
    code: &'static str,
    is_rejected: fn(&RecordedRequest) -> bool,
) {
    mock.set_route("/authorize", move |request| {
        let params = [("error", code), ("state", request.param("state"))];
        let url = Url::parse_with_params(request.param("redirect_uri"), params).unwrap();
        is_rejected(request).then(|| MockResponse::text(302, "").header("location", url.as_str()))
    });
}

fn requests_offline_access(request: &RecordedRequest) -> bool {
    request.param("scope").contains("offline_access")
}

#[tokio::test]
async fn entra_id_needs_only_a_client_id() {
    let mock = start_openid_mock().await;
    mock.state().metadata["cloud_instance_name"] = json!("microsoftonline.com");
    mock.state().metadata["code_challenge_methods_supported"] = json!(null);
    mock.state().resource_metadata["scopes_supported"] = json!(["read", "write"]);
    mock.state().token_fields = json!({ "scope": "read" });
    reject_authorization(&mock, "invalid_target", |request| !request.param("resource").is_empty());
    let client =
        connect_client(&mock.url(), &create_browser_oauth().client_id("app")).await.unwrap();
    mock.expire_access_tokens();
    call_tool(&client).await.unwrap();
    assert_eq!(mock.collect_param_values("/authorize", "prompt"), ["", ""]);
    assert_eq!(mock.collect_param_values("/authorize", "code_challenge_method"), ["S256", "S256"]);
    assert_eq!(mock.collect_param_values("/token", "scope"), ["", "offline_access read"]);
    assert_eq!(mock.collect_param_values("/token", "resource"), ["", ""]);
}

#[tokio::test]
async fn entra_metadata_that_lists_only_plain_pkce_is_rejected() {
    let mock = Mock::start().await;
    mock.state().metadata["cloud_instance_name"] = json!("microsoftonline.com");
    mock.state().metadata["code_challenge_methods_supported"] = json!(["plain"]);
    assert_error_kind(create_browser_oauth().login(mock.url()).await, Kind::Untrusted);
}

#[tokio::test]
async fn refresh_sends_scope_only_after_a_rejection() {
    let mock = Mock::start().await;
    let client =
        connect_client(&mock.url(), &create_browser_oauth().scopes(["read"])).await.unwrap();
    mock.set_route("/token", |request| {
        request.param("scope").is_empty().then(|| MockResponse::error("invalid_request"))
    });
    mock.expire_access_tokens();
    call_tool(&client).await.unwrap();
    assert_eq!(mock.collect_param_values("/token", "scope"), ["", "", "read"]);
    assert_eq!(mock.count_logins(), 1);
}

#[tokio::test]
async fn access_type_is_sent_if_offline_access_is_not_supported() {
    let mock = Mock::start().await;
    connect_and_call(&mock, &create_browser_oauth()).await.unwrap();
    connect_and_call(&mock, &create_browser_oauth().param("access_type", "online")).await.unwrap();
    mock.state().metadata["scopes_supported"] = json!(["offline_access"]);
    connect_and_call(&mock, &create_browser_oauth()).await.unwrap();
    assert_eq!(mock.collect_param_values("/authorize", "access_type"), ["offline", "online", ""]);
}

#[tokio::test]
async fn rejected_offline_access_is_omitted_and_remembered() {
    let mock = start_openid_mock().await;
    reject_authorization(&mock, "invalid_scope", requests_offline_access);
    let oauth = create_browser_oauth();
    oauth.login(mock.url()).await.unwrap();
    oauth.login(mock.url()).await.unwrap();
    assert_eq!(
        mock.collect_param_values("/authorize", "scope"),
        ["offline_access read", "read", "read"]
    );

    let explicit = create_browser_oauth().scopes(["read offline_access"]);
    assert_error_kind(explicit.login(mock.url()).await, Kind::Rejected);
}

#[tokio::test]
async fn offline_access_rejected_at_the_code_exchange_is_omitted() {
    let mock = start_openid_mock().await;
    let mut error = Some(MockResponse::error("not_allowed"));
    mock.set_route("/token", move |_| error.take());
    connect_and_call(&mock, &create_browser_oauth()).await.unwrap();
    assert_eq!(mock.collect_param_values("/authorize", "scope"), ["offline_access read", "read"]);
}

#[tokio::test]
async fn web_login_omits_rejected_offline_access_at_the_next_begin() {
    let mock = start_openid_mock().await;
    reject_authorization(&mock, "invalid_scope", requests_offline_access);
    let user = OAuth::web("https://app.test/callback").store(MemoryTokenStore::new()).user("u");
    let log_in =
        async || user.finish(grant_consent(user.begin(mock.url()).await.unwrap()).await).await;
    assert_error_kind(log_in().await, Kind::LoginRequired);
    log_in().await.unwrap();
    connect_and_call(&mock, &user).await.unwrap();
}

#[tokio::test]
async fn registration_omits_only_the_rejected_part() {
    for (rejected_text, grant_count, scope) in [
        ("nothing", 2, "offline_access read"),
        ("offline_access", 2, "read"),
        ("refresh_token", 1, "offline_access read"),
        (r#""scope""#, 2, "offline_access read"),
    ] {
        let mock = start_openid_mock().await;
        mock.state().metadata["grant_types_supported"] = json!(["authorization_code"]);
        mock.set_route("/register", move |request| {
            let is_rejected = request.json.to_string().contains(rejected_text);
            is_rejected.then(|| MockResponse::error("invalid_client_metadata"))
        });
        connect_and_call(&mock, &create_browser_oauth()).await.unwrap();
        let registration = mock.find_requests("/register").pop().unwrap().json;
        assert_eq!(
            registration["grant_types"].as_array().unwrap().len(),
            grant_count,
            "{rejected_text}"
        );
        assert_eq!(mock.collect_param_values("/authorize", "scope"), [scope], "{rejected_text}");
    }
}

#[tokio::test]
async fn rejected_step_up_does_not_affect_later_logins_or_calls() {
    let (mock, store) = (Mock::start().await, MemoryTokenStore::new());
    reject_authorization(&mock, "invalid_scope", |request| {
        request.param("scope").contains("admin")
    });
    let browser = create_browser_oauth().store(store.clone()).scopes(["read"]);
    browser.login(mock.url()).await.unwrap();
    mock.state().tool_scope = Some("admin");
    assert_error_kind(
        connect_and_call(&mock, &OAuth::stored().store(store)).await,
        Kind::LoginRequired,
    );
    assert_error_kind(browser.login(mock.url()).await, Kind::Rejected);
    browser.login(mock.url()).await.unwrap();

    let client = connect_client(&mock.url(), &browser).await.unwrap();
    for _ in 0..3 {
        assert_error_kind(call_tool(&client).await, Kind::Rejected);
    }
    mock.state().tool_scope = None;
    call_tool(&client).await.unwrap();
    assert_eq!(
        mock.collect_param_values("/authorize", "scope"),
        ["read", "admin read", "read", "admin read"]
    );
}

#[tokio::test]
async fn revoked_scope_of_previous_login_is_omitted() {
    let mock = Mock::start().await;
    let oauth = create_browser_oauth().scopes(["read"]);
    oauth.clone().scopes(["admin"]).login(mock.url()).await.unwrap();
    reject_authorization(&mock, "invalid_scope", |request| {
        request.param("scope").contains("admin")
    });
    oauth.login(mock.url()).await.unwrap();
    assert_eq!(
        mock.collect_param_values("/authorize", "scope"),
        ["admin read", "admin read", "read"]
    );
}

/// Lists `{origin}/tenant`, whose metadata has `issuer`. No other metadata exists.
fn publish_tenant_metadata(mock: &Mock, issuer: &str) {
    let mut metadata = mock.state().metadata.clone();
    metadata["issuer"] = issuer.into();
    mock.state().resource_metadata["authorization_servers"] = json!([mock.build_url("/tenant")]);
    mock.set_response(&format!("{SERVER_METADATA}/tenant"), 200, metadata);
    mock.set_response(SERVER_METADATA, 404, "");
}

#[tokio::test]
async fn issuer_from_the_mismatch_error_is_accepted() {
    for issuer_path in ["", "/{tenantid}/v2.0"] {
        let mock = Mock::start().await;
        let issuer = mock.build_url(issuer_path);
        publish_tenant_metadata(&mock, &issuer);
        let message =
            assert_error_kind(create_browser_oauth().login(mock.url()).await, Kind::Untrusted);
        assert!(
            message.ends_with(&format!("has `{issuer}`; if you trust that, set `issuer` to it")),
            "{message}"
        );
        connect_and_call(&mock, &create_browser_oauth().issuer(issuer)).await.unwrap();
    }
}

#[tokio::test]
async fn issuer_on_another_origin_requires_metadata_url() {
    let (mock, other) = (Mock::start().await, Mock::start().await);
    other.set_response(SERVER_METADATA, 404, "");
    publish_tenant_metadata(&mock, &other.origin);
    let metadata_url = mock.build_url(&format!("{SERVER_METADATA}/tenant"));
    let message =
        assert_error_kind(create_browser_oauth().login(mock.url()).await, Kind::Untrusted);
    assert_contains_all(&message, &[&format!("`metadata_url` to `{metadata_url}`")]);

    let oauth = create_browser_oauth().issuer(&other.origin);
    assert_error_kind(oauth.login(mock.url()).await, Kind::Discovery);
    assert_eq!(mock.count_logins(), 0);
    connect_and_call(&mock, &oauth.metadata_url(metadata_url)).await.unwrap();
}
