use http::Method;
use mcp_core::{FixedToken, Identity, ProtectedResource, TokenError};
use mcp_http::HttpService;
use serde_json::json;

use crate::support::*;

const METADATA: &str =
    r#"resource_metadata="https://mcp.example/.well-known/oauth-protected-resource/v2/mcp""#;

/// Creates a service whose tokens consist of a subject and its scopes, separated by dots.
fn create_authenticated_service() -> HttpService {
    let verifier = |token: String| async move {
        let mut parts = token.split('.').map(str::to_owned);
        match parts.next().unwrap().as_str() {
            "bad" => Err(TokenError::Invalid("a \"quoted\"\r\nreason".into())),
            "outage" => Err(TokenError::Unavailable("no keys".into())),
            subject => {
                // JWT timestamps may be fractional.
                let exp = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as f64 + 600.5;
                let claims = json!({"exp": exp}).to_string().parse().unwrap();
                Ok(Identity {
                    subject: subject.into(),
                    scopes: parts.collect(),
                    claims,
                    ..Identity::default()
                })
            }
        }
    };
    let resource = ProtectedResource {
        url: "https://mcp.example/v2/mcp".into(),
        issuers: vec!["https://login.example".into()],
    };
    create_service().0.protect(verifier).resource(resource).require_scopes(["read"])
}

fn with_bearer_token(token: &str, call: TestRequest) -> TestRequest {
    call.header("authorization", &format!("bearer {token}"))
}

#[tokio::test]
async fn each_authentication_failure_has_its_own_challenge() {
    let service = create_authenticated_service();
    let call = |method| TestRequest::modern(method, json!({}));
    for (call, status, challenge) in [
        (call("echo"), 401, r#"scope="read""#),
        (call("echo").uri("/mcp?access_token=ada.read"), 401, r#"scope="read""#),
        (call("echo").header("authorization", "Basic ada.read"), 401, r#"scope="read""#),
        (
            with_bearer_token("bad", call("echo")),
            401,
            r#"error="invalid_token", error_description="a quotedreason", scope="read""#,
        ),
        (
            with_bearer_token("ada", call("echo")),
            403,
            r#"error="insufficient_scope", scope="read""#,
        ),
        (
            with_bearer_token("ada.read", call("write")),
            403,
            r#"error="insufficient_scope", scope="read write""#,
        ),
    ] {
        let reply = call.send(&service).await;
        assert_eq!(reply.status, status);
        assert_eq!(reply.header("www-authenticate"), format!("Bearer {challenge}, {METADATA}"));
    }
    assert_eq!(with_bearer_token("outage", call("echo")).send(&service).await.status, 503);
    assert_eq!(
        with_bearer_token("ada.read", call("whoami")).send(&service).await.json().await["result"],
        "ada"
    );
}

#[tokio::test]
async fn resource_metadata_needs_no_token_and_its_host_is_allowed() {
    let call = TestRequest::new(Method::GET).uri("/.well-known/oauth-protected-resource/v2/mcp");
    let metadata =
        call.header("host", "mcp.example").send(&create_authenticated_service()).await.json().await;
    assert_eq!(metadata["resource"], "https://mcp.example/v2/mcp");
    assert_eq!(metadata["authorization_servers"], json!(["https://login.example"]));
    assert_eq!(metadata["scopes_supported"], json!(["read"]));
}

#[tokio::test]
async fn static_token_must_match_exactly() {
    let get_status = async |secret: &str, token: &str| {
        let service = create_service().0.protect(FixedToken::new(secret));
        with_bearer_token(token, TestRequest::modern("echo", json!({}))).send(&service).await.status
    };
    assert_eq!(get_status("secret\n", "secret").await, 200);
    for (secret, token) in
        [("secret", "secre"), ("secret", "secrets"), ("secret", "secreT"), ("secret", ""), ("", "")]
    {
        assert_eq!(get_status(secret, token).await, 401, "{secret:?} and {token:?}");
    }
}

#[tokio::test]
async fn session_is_inaccessible_to_another_principal() {
    let service = create_authenticated_service();
    let reply =
        with_bearer_token("ada.read", TestRequest::initialize(LATEST_LEGACY)).send(&service).await;
    let session = reply.header("mcp-session-id");
    for call in [
        TestRequest::legacy("echo", json!({})),
        TestRequest::new(Method::GET),
        TestRequest::new(Method::DELETE),
    ] {
        assert_eq!(
            with_bearer_token("bob.read", call.clone().session(session))
                .send(&service)
                .await
                .status,
            404
        );
        assert_eq!(call.session(session).send(&service).await.status, 401);
    }
    let with_renewed_token = |method| {
        with_bearer_token("ada.read.more", TestRequest::legacy(method, json!({})).session(session))
    };
    assert_eq!(with_renewed_token("echo").send(&service).await.status, 200);
    assert_eq!(with_renewed_token("write").send(&service).await.status, 403);
}

#[tokio::test(start_paused = true)]
async fn subscription_ends_when_its_token_expires() {
    let call =
        with_bearer_token("ada.read", TestRequest::modern("subscriptions/listen", json!({})));
    let mut subscription = call.send(&create_authenticated_service()).await;
    subscription.next_message().await.unwrap();
    assert_eq!(subscription.next_message().await.unwrap()["result"]["resultType"], "complete");
}
