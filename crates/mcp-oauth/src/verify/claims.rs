//! Converts the claims of a verified token to an `Identity`, accepting provider-specific claim
//! names.

use std::time::{Duration, SystemTime};

use mcp_core::{Identity, Json, TokenError};

use super::invalid_token_error;

pub(super) fn build_identity(
    claims: Json,
    issuer: &str,
    scope_implications: &[(String, Vec<String>)],
) -> Result<Identity, TokenError> {
    // Accepting a sender-constrained token without a proof of possession would defeat the
    // constraint.
    if claims.get::<Json>("cnf").is_some_and(|key| !key.is_null()) {
        return Err(invalid_token_error(
            "the token is bound to a key (`cnf`), but this server accepts only bearer tokens",
        ));
    }
    let get_string = |name| claims.get::<String>(name).filter(|text| !text.is_empty());
    let client_id = ["client_id", "azp", "appid", "cid"].into_iter().find_map(get_string);
    let subject = get_string("sub")
        .or_else(|| client_id.clone())
        .ok_or_else(|| invalid_token_error("the token has no `sub` claim"))?;

    let split_claim =
        |name| get_string(name).map(|text| text.split_whitespace().map(str::to_owned).collect());
    let get_scopes = |name| split_claim(name).or_else(|| claims.get::<Vec<String>>(name));
    let mut scopes = ["scope", "scp"].into_iter().find_map(get_scopes).unwrap_or_default();
    // Compute the transitive closure: the loop also visits the scopes that it appends.
    let mut index = 0;
    while let Some(scope) = scopes.get(index).cloned() {
        for implied_scope in scope_implications
            .iter()
            .filter(|(source_scope, _)| *source_scope == scope)
            .flat_map(|(_, scopes)| scopes)
        {
            if !scopes.contains(implied_scope) {
                scopes.push(implied_scope.clone());
            }
        }
        index += 1;
    }
    Ok(Identity { client_id, scopes, claims, ..Identity::new(subject).with_issuer(issuer) })
}

/// Returns the values of `aud`, or the `client_id` of a Cognito access token that has no `aud`.
pub(super) fn read_audiences(claims: &Json) -> Result<Vec<String>, TokenError> {
    let has_audience = claims.get::<Json>("aud").is_some_and(|value| !value.is_null());
    let name = match claims.get::<String>("token_use").as_deref() {
        // The `aud` of a Cognito ID token equals the `client_id` of the access token.
        Some("id") => {
            return Err(invalid_token_error("the token is an ID token; send the access token"));
        }
        _ if has_audience => "aud",
        Some("access") => "client_id",
        _ => return Err(invalid_token_error("the token has no `aud` claim")),
    };
    (claims.get::<String>(name).map(|audience| vec![audience]).or_else(|| claims.get(name)))
        .ok_or_else(|| invalid_token_error(format!("the token's `{name}` claim is malformed")))
}

/// Returns the time until the `exp` claim.
pub(super) fn get_remaining_lifetime(claims: &Json) -> Duration {
    let expiry = Duration::from_secs(claims.get::<f64>("exp").unwrap_or_default() as u64);
    expiry.saturating_sub(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}
