//! Provider-specific behavior of the token endpoint.

use mcp_oauth::ClientAuth;

use super::*;

#[tokio::test]
async fn form_responses_and_missing_fields_are_accepted() {
    for body in [
        "access_token=t1&token_type=bearer&scope=",
        r#"{"access_token":"t1"}"#,
        r#"{"access_token":"t1","token_type":"user","expires_in":"3600","refresh_token":null,"scope":["a"]}"#,
        r#"{"access_token":"t1","expires_in":0,"refresh_token":""}"#,
        r#"{"access_token":"t1","expires_in":1e300}"#,
    ] {
        let mock = Mock::start().await;
        mock.state().access_tokens.insert("t1".into(), String::new());
        mock.set_response("/token", 200, body);
        connect_and_call(&mock, &create_browser_oauth()).await.unwrap();
        let [request] = &mock.find_requests("/token")[..] else {
            panic!("more than one token request after {body}")
        };
        assert_eq!(request.header("accept"), "application/json");
        assert_eq!(mock.find_requests("/mcp").last().unwrap().header("authorization"), "Bearer t1");
    }
}

#[tokio::test]
async fn responses_without_usable_token_are_errors() {
    let mock = Mock::start().await;
    let oversized_body = format!(r#"{{"access_token":"{}"}}"#, "a".repeat(2 << 20));
    for (status, body, kind, expected_text) in [
        (200, "error=bad_verification_code", Kind::Rejected, "bad_verification_code"),
        (
            200,
            r#"{"access_token":"a\r\nx: y"}"#,
            Kind::Unavailable,
            "without a usable access token",
        ),
        (502, "<h1>Bad gateway</h1>", Kind::Unavailable, "502"),
        (200, &oversized_body, Kind::Unavailable, "/token"),
    ] {
        mock.set_response("/token", status, body);
        assert_contains_all(
            &assert_error_kind(connect_and_call(&mock, &create_browser_oauth()).await, kind),
            &[expected_text],
        );
    }
}

#[tokio::test]
async fn rejected_basic_auth_falls_back_to_post_permanently() {
    let mock = Mock::start().await;
    mock.state().metadata["token_endpoint_auth_methods_supported"] = json!(["client_secret_basic"]);
    mock.set_route("/token", |request| {
        request.param("client_secret").is_empty().then(|| MockResponse::error("invalid_client"))
    });
    let oauth = create_browser_oauth().client_id("a b").client_secret("c:d");
    let client = connect_client(&mock.url(), &oauth).await.unwrap();
    mock.expire_access_tokens();
    call_tool(&client).await.unwrap();
    // The ID and the secret are form-encoded before Base64 encoding: `a+b:c%3Ad`.
    assert_eq!(mock.find_requests("/token")[0].header("authorization"), "Basic YStiOmMlM0Fk");
    assert_eq!(mock.collect_param_values("/token", "client_secret"), ["", "c:d", "c:d"]);
}

#[tokio::test]
async fn registered_auth_method_takes_precedence_unless_overridden() {
    let mock = Mock::start().await;
    mock.state().metadata["token_endpoint_auth_methods_supported"] = json!(["client_secret_basic"]);
    let client = json!({ "client_id": "c", "client_secret": "s", "token_endpoint_auth_method": "client_secret_post" });
    mock.set_response("/register", 201, client);
    connect_and_call(&mock, &create_browser_oauth()).await.unwrap();
    connect_and_call(&mock, &create_browser_oauth().client_auth(ClientAuth::ClientSecretBasic))
        .await
        .unwrap();
    assert_eq!(mock.collect_param_values("/token", "client_secret"), ["s", ""]);
    assert_eq!(mock.find_requests("/token")[1].header("authorization"), "Basic Yzpz");
}

#[tokio::test]
async fn dpop_proofs_are_unique_and_use_latest_nonce() {
    use base64::prelude::*;
    fn decode_proof_claims(request: &mock::RecordedRequest) -> serde_json::Value {
        let segment = request.header("dpop").split('.').nth(1).unwrap_or("e30");
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(segment).unwrap()).unwrap()
    }
    let mock = Mock::start().await;
    mock.state().token_fields = json!({ "token_type": "dpop" });
    mock.state().resource_metadata["dpop_bound_access_tokens_required"] = json!(true);
    mock.set_route("/token", |request| {
        (decode_proof_claims(request)["nonce"] != "n0")
            .then(|| MockResponse::error("use_dpop_nonce").header("dpop-nonce", "n0"))
    });
    mock.set_route("/mcp", |request| match (request.json["method"].as_str()?, decode_proof_claims(request)["nonce"].as_str()) {
        ("tools/call", None) => {
            Some(MockResponse::challenge(401, r#"DPoP error="use_dpop_nonce""#).header("dpop-nonce", "n1"))
        }
        ("tools/call", Some("n1")) => {
            let response =
                json!({ "jsonrpc": "2.0", "id": request.json["id"], "result": { "content": [] } });
            Some(MockResponse::json(200, response).header("dpop-nonce", "n2"))
        }
        _ => None,
    });
    let client =
        connect_client(&mock.build_url("/mcp?key=1"), &create_browser_oauth()).await.unwrap();
    call_tool(&client).await.unwrap();
    call_tool(&client).await.unwrap();

    let calls = Vec::from_iter(
        mock.find_requests("/mcp")
            .into_iter()
            .filter(|request| request.json["method"] == "tools/call"),
    );
    assert!(calls.iter().all(|request| request.header("authorization").starts_with("DPoP ")));
    let proofs = Vec::from_iter(calls.iter().map(decode_proof_claims));
    assert_eq!(
        json!(Vec::from_iter(proofs.iter().map(|proof| &proof["nonce"]))),
        json!([null, "n1", "n2"])
    );
    assert_eq!(proofs[0]["htu"], mock.url());
    assert_ne!(proofs[0]["jti"], proofs[1]["jti"]);
    assert_eq!(mock.count_refreshes(), 0);
}
