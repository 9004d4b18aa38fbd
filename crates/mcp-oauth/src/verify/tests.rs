use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use futures_util::{StreamExt, stream};
use jsonwebtoken::get_current_timestamp as now;
use mcp_core::TransportError;
use mcp_core::http_client::{HttpRequest, HttpResponse};
use ring::hmac;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as P256, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};
use tokio::time::advance;

use super::*;

const ISSUER: &str = "https://login.example.com/realms/demo";
const RESOURCE: &str = "https://mcp.example.com/mcp";

struct TestKey {
    id: &'static str,
    key_pair: EcdsaKeyPair,
    jwk: Value,
}

impl TestKey {
    fn new(id: &'static str) -> Self {
        let random = SystemRandom::new();
        let der = EcdsaKeyPair::generate_pkcs8(&P256, &random).unwrap();
        let pair = EcdsaKeyPair::from_pkcs8(&P256, der.as_ref(), &random).unwrap();
        let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
        let jwk = json!({"kty": "EC", "crv": "P-256", "kid": id, "x": BASE64.encode(x), "y": BASE64.encode(y)});
        Self { id, key_pair: pair, jwk }
    }

    /// Signs a valid token with `overrides` applied to its claims. A `null` value removes the
    /// claim.
    fn sign_token(&self, overrides: Value) -> String {
        let sign = |message: &[u8]| self.key_pair.sign(&SystemRandom::new(), message).unwrap();
        build_token(json!({"alg": "ES256", "kid": self.id}), overrides, sign)
    }
}

fn build_token<S: AsRef<[u8]>>(
    header: Value,
    overrides: Value,
    sign: impl Fn(&[u8]) -> S,
) -> String {
    let message =
        [header, build_claims(overrides)].map(|part| BASE64.encode(part.to_string())).join(".");
    format!("{message}.{}", BASE64.encode(sign(message.as_bytes())))
}

fn build_claims(overrides: Value) -> Value {
    let mut claims = json!({"iss": ISSUER, "aud": RESOURCE, "sub": "ada", "exp": now() + 600});
    let fields = claims.as_object_mut().unwrap();
    fields.extend(overrides.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    claims
}

/// Publishes metadata only at the last of the three well-known URLs, as Keycloak does.
#[derive(Default)]
struct MockIssuer {
    keys: Mutex<Vec<Value>>,
    jwks_fetch_count: AtomicUsize,
    is_unavailable: AtomicBool,
}

impl HttpClient for MockIssuer {
    fn send(
        &self,
        request: HttpRequest,
    ) -> BoxFuture<'static, Result<HttpResponse, TransportError>> {
        let (status, body) = match request.uri().path() {
            _ if self.is_unavailable.load(Ordering::Relaxed) => (503, json!({})),
            "/realms/demo/.well-known/openid-configuration" => {
                (200, json!({"issuer": ISSUER, "jwks_uri": "https://login.example.com/keys"}))
            }
            "/keys" => {
                self.jwks_fetch_count.fetch_add(1, Ordering::Relaxed);
                (200, json!({"keys": *lock(&self.keys)}))
            }
            _ => (404, json!({})),
        };
        let body = stream::iter([Ok(body.to_string().into())]).boxed();
        Box::pin(async move { Ok(http::Response::builder().status(status).body(body).unwrap()) })
    }
}

fn create_fixture() -> (JwtVerifier, Arc<MockIssuer>, TestKey) {
    let (issuer, key) = (Arc::new(MockIssuer::default()), TestKey::new("first"));
    let secret = json!({"kty": "oct", "kid": "shared", "k": BASE64.encode("secret")});
    *lock(&issuer.keys) = vec![json!({"kty": "novel"}), secret, key.jwk.clone()];
    (JwtVerifier::new(ISSUER, RESOURCE).http_client(issuer.clone()), issuer, key)
}

async fn get_rejection_reason(verifier: &JwtVerifier, token: &str) -> String {
    match verifier.verify(token).await {
        Err(TokenError::Invalid(reason)) => reason,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn subject_and_scopes_are_read_from_provider_specific_claims() {
    let (verifier, _, key) = create_fixture();
    let verifier = verifier.scope_implies("write", ["read"]).scope_implies("admin", ["write"]);
    for (overrides, subject, scopes) in [
        (json!({"scope": "a b"}), "ada", &["a", "b"][..]),
        (json!({"scp": ["a", "b"], "aud": ["other", RESOURCE]}), "ada", &["a", "b"]),
        (json!({"scp": "admin"}), "ada", &["admin", "write", "read"]),
        (json!({"sub": null, "client_id": "robot"}), "robot", &[]),
    ] {
        let identity = verifier.verify(&key.sign_token(overrides)).await.unwrap();
        assert_eq!(
            (identity.subject.as_str(), identity.issuer.as_deref()),
            (subject, Some(ISSUER))
        );
        assert_eq!(identity.scopes, scopes);
    }
}

#[tokio::test]
async fn invalid_claims_are_rejected() {
    let (verifier, _, key) = create_fixture();
    for (overrides, reason) in [
        (json!({"aud": "https://mcp.example.com/other"}), "audience"),
        (json!({"aud": null}), "`aud`"),
        (json!({"aud": []}), "audience"),
        (json!({"iss": "https://login.example.com"}), "issuer"),
        (json!({"iss": null}), "`iss`"),
        (json!({"exp": now() - 60}), "expired"),
        (json!({"exp": null}), "`exp`"),
        (json!({"nbf": now() + 600}), "not valid yet"),
        (json!({"nbf": "99999999999"}), "`nbf`"),
        (json!({"exp": "99999999999"}), "`exp`"),
        (json!({"sub": null}), "`sub`"),
        (json!({"cnf": {"jkt": "abc"}}), "bound to a key"),
    ] {
        let message = get_rejection_reason(&verifier, &key.sign_token(overrides)).await;
        assert!(message.contains(reason), "{message}");
    }
}

#[tokio::test]
async fn forged_symmetric_and_unsigned_tokens_are_rejected() {
    let (verifier, _, _) = create_fixture();
    assert!(
        get_rejection_reason(&verifier, &TestKey::new("first").sign_token(json!({})))
            .await
            .contains("signature")
    );

    let secret = hmac::Key::new(hmac::HMAC_SHA256, b"secret");
    let header = json!({"alg": "HS256", "kid": "shared"});
    let symmetric_token = build_token(header, json!({}), |message| hmac::sign(&secret, message));
    assert!(get_rejection_reason(&verifier, &symmetric_token).await.contains("does not publish"));

    let unsigned = build_token(json!({"alg": "none"}), json!({}), |_| "");
    assert!(get_rejection_reason(&verifier, &unsigned).await.contains("not a signed JWT"));
}

#[tokio::test]
async fn each_algorithm_accepts_valid_and_rejects_tampered_tokens() {
    let fixture: Value = serde_json::from_str(include_str!("signed_by_node.json")).unwrap();
    let (verifier, issuer, _) = create_fixture();
    *lock(&issuer.keys) = fixture["keys"].as_array().unwrap().clone();
    let tokens = fixture["tokens"].as_object().unwrap();
    assert_eq!(tokens.len(), 9);
    for (algorithm, token) in tokens {
        let token = token.as_str().unwrap();
        assert_eq!(verifier.verify(token).await.unwrap().subject, *algorithm);
        let parts: Vec<_> = token.split('.').collect();
        let other_claims = BASE64.encode(build_claims(json!({})).to_string());
        let tampered_token = [parts[0], &other_claims, parts[2]].join(".");
        assert!(
            get_rejection_reason(&verifier, &tampered_token).await.contains("signature"),
            "{algorithm}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn new_key_is_accepted_immediately_and_removed_key_expires() {
    let (verifier, issuer, old_key) = create_fixture();
    let token = old_key.sign_token(json!({}));
    verifier.verify(&token).await.unwrap();

    let new_key = TestKey::new("second");
    lock(&issuer.keys).push(new_key.jwk.clone());
    advance(Duration::from_secs(6)).await;
    verifier.verify(&new_key.sign_token(json!({}))).await.unwrap();

    *lock(&issuer.keys) = vec![new_key.jwk];
    advance(Duration::from_secs(601)).await;
    assert!(get_rejection_reason(&verifier, &token).await.contains("does not publish"));
}

#[tokio::test(start_paused = true)]
async fn unknown_key_ids_cause_one_jwks_fetch() {
    let (verifier, issuer, _) = create_fixture();
    let token = TestKey::new("unknown").sign_token(json!({}));
    futures_util::future::join_all((0..50).map(|_| get_rejection_reason(&verifier, &token))).await;
    assert_eq!(issuer.jwks_fetch_count.load(Ordering::Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn issuer_outage_is_not_reported_as_invalid_token() {
    let (verifier, issuer, key) = create_fixture();
    let token = key.sign_token(json!({}));
    issuer.is_unavailable.store(true, Ordering::Relaxed);
    assert!(
        matches!(verifier.verify(&token).await, Err(TokenError::Unavailable(reason)) if reason.contains("503"))
    );

    issuer.is_unavailable.store(false, Ordering::Relaxed);
    advance(Duration::from_secs(6)).await;
    verifier.verify(&token).await.unwrap();

    issuer.is_unavailable.store(true, Ordering::Relaxed);
    advance(Duration::from_secs(3600)).await;
    verifier.verify(&token).await.expect("cached keys are used during an outage");
}

#[tokio::test]
async fn builder_methods_do_not_affect_other_clones() {
    let (base, _, key) = create_fixture();
    let derived = base.clone().audience("other").scope_implies("write", ["read"]);

    let token = key.sign_token(json!({"aud": "other"}));
    derived.verify(&token).await.unwrap();
    assert!(get_rejection_reason(&base, &token).await.contains("audience"));

    let token = key.sign_token(json!({"scope": "write"}));
    assert_eq!(derived.verify(&token).await.unwrap().scopes, ["write", "read"]);
    assert_eq!(base.verify(&token).await.unwrap().scopes, ["write"]);
}

#[tokio::test]
async fn jwks_url_requires_https() {
    let (verifier, issuer, key) = create_fixture();
    let verifier = verifier.jwks_url("http://login.example.com/keys");
    let error = verifier.verify(&key.sign_token(json!({}))).await.unwrap_err();
    assert!(error.to_string().contains("HTTPS"), "{error}");
    assert_eq!(issuer.jwks_fetch_count.load(Ordering::Relaxed), 0);
}

#[tokio::test]
async fn cognito_access_token_is_matched_by_client_id() {
    let (verifier, _, key) = create_fixture();
    let verifier = verifier.audience("app");
    let token = key.sign_token(json!({"aud": null, "token_use": "access", "client_id": "app"}));
    assert_eq!(verifier.verify(&token).await.unwrap().subject, "ada");
    for (overrides, reason) in [
        (json!({"aud": null, "token_use": "access", "client_id": "other"}), "audience"),
        (json!({"aud": "other", "token_use": "access", "client_id": "app"}), "audience"),
        (json!({"aud": 7, "token_use": "access", "client_id": "app"}), "malformed"),
        (json!({"aud": null, "client_id": "app"}), "no `aud`"),
        (json!({"aud": "app", "token_use": "id"}), "ID token"),
    ] {
        let actual = get_rejection_reason(&verifier, &key.sign_token(overrides)).await;
        assert!(actual.contains(reason), "{actual}");
    }
}
