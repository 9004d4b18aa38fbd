use super::*;

#[tokio::test]
async fn insufficient_scope_triggers_login_with_union_of_scopes() {
    let mock = Mock::start().await;
    mock.state().tool_scope = Some("notes.write");
    mock.state().metadata["scopes_supported"] = json!(["offline_access", "admin"]);
    let challenge = r#"Bearer scope="notes.read""#;
    mock.set_route("/mcp", |request| {
        request.header("authorization").is_empty().then(|| MockResponse::challenge(401, challenge))
    });
    let client =
        connect_client(&mock.url(), &create_browser_oauth().scopes(["profile"])).await.unwrap();
    futures_util::future::try_join_all((0..4).map(|_| call_tool(&client))).await.unwrap();
    let expected_scopes =
        ["notes.read offline_access profile", "notes.read notes.write offline_access profile"];
    assert_eq!(mock.collect_param_values("/authorize", "scope"), expected_scopes);
    assert_eq!(mock.count_refreshes(), 0);
}

#[tokio::test]
async fn supported_scopes_are_requested_only_if_none_are_configured() {
    let mock = Mock::start().await;
    mock.state().resource_metadata["scopes_supported"] = json!(["read", "write"]);
    connect_and_call(&mock, &create_browser_oauth()).await.unwrap();
    connect_and_call(&mock, &create_browser_oauth().scopes(["read"])).await.unwrap();
    assert_eq!(mock.collect_param_values("/authorize", "scope"), ["read write", "read"]);
}

#[tokio::test]
async fn builder_methods_do_not_affect_other_clones() {
    let mock = Mock::start().await;
    let base = create_browser_oauth().scopes(["read"]);
    let derived = base.clone().scopes(["admin"]).param("audience", "api");
    connect_and_call(&mock, &base).await.unwrap();
    derived.login(mock.url()).await.unwrap();
    assert_eq!(mock.collect_param_values("/authorize", "scope"), ["read", "admin read"]);
    assert_eq!(mock.collect_param_values("/authorize", "audience"), ["", "api"]);
}

#[tokio::test]
async fn scope_that_is_never_granted_is_requested_once() {
    let mock = Mock::start().await;
    let client = connect_client(&mock.url(), &create_browser_oauth()).await.unwrap();
    mock.set_route("/mcp", |_| {
        Some(MockResponse::challenge(403, r#"Bearer error="insufficient_scope", scope="admin""#))
    });
    for _ in 0..3 {
        assert_contains_all(
            &assert_error_kind(call_tool(&client).await, Kind::Rejected),
            &["`admin`"],
        );
    }
    assert_eq!(mock.count_logins(), 2);
}

#[tokio::test]
async fn step_up_is_limited_to_two_logins_per_request() {
    let mock = Mock::start().await;
    let client = connect_client(&mock.url(), &create_browser_oauth()).await.unwrap();
    let mut sequence_number = 0;
    mock.set_route("/mcp", move |_| {
        sequence_number += 1;
        Some(MockResponse::challenge(
            403,
            &format!(r#"Bearer error="insufficient_scope", scope="s{sequence_number}""#),
        ))
    });
    assert_error_kind(call_tool(&client).await, Kind::Rejected);
    assert_eq!(mock.count_logins(), 3);
}

#[tokio::test]
async fn status_403_without_challenge_triggers_no_login() {
    let mock = Mock::start().await;
    let client = connect_client(&mock.url(), &create_browser_oauth()).await.unwrap();
    mock.set_response("/mcp", 403, "seat limit reached");
    assert_contains_all(
        &call_tool(&client).await.unwrap_err().to_string(),
        &["403", "seat limit reached"],
    );
    assert_eq!((mock.count_logins(), mock.count_refreshes()), (1, 0));
}

#[tokio::test]
async fn scope_missing_from_stored_login_is_requested_at_next_login() {
    let (mock, store) = (Mock::start().await, MemoryTokenStore::new());
    let login = create_browser_oauth().store(store.clone());
    login.login(mock.url()).await.unwrap();
    mock.state().tool_scope = Some("write");
    let client = connect_client(&mock.url(), &OAuth::stored().store(store)).await.unwrap();
    assert_contains_all(
        &assert_error_kind(call_tool(&client).await, Kind::LoginRequired),
        &["`write`"],
    );
    login.login(mock.url()).await.unwrap();
    call_tool(&client).await.unwrap();
}
