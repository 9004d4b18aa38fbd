//! Keeps the users of playwright-mcp out of each other's browser profile.
//!
//! By default all of its processes use one profile on disk, so a second process either fails to
//! lock it or gets the first one's logins.

use super::owner::Owner;
use crate::{Endpoint, ServerConfig};

const ISOLATED_VARIABLE: &str = "PLAYWRIGHT_MCP_ISOLATED";
/// Options by which an entry selects its own profile or browser, as in `--user-data-dir` and
/// `PLAYWRIGHT_MCP_USER_DATA_DIR`.
const PROFILE_OPTIONS: [&str; 4] = ["isolated", "user-data-dir", "extension", "cdp-endpoint"];

/// Returns the environment variable that gives the instance of `owner` an in-memory profile, if it
/// needs one. A gateway's only principal, which has no issuer, keeps the persistent profile.
pub(super) fn create_profile_variable(
    server: &ServerConfig,
    owner: &Owner,
    is_gateway: bool,
) -> Option<(&'static str, &'static str)> {
    let Endpoint::Command(command) = server.endpoint() else { return None };
    let has_other_owners = owner.key.session.is_some()
        || owner.identity.as_ref().is_some_and(|user| user.issuer.is_some() || !is_gateway);
    let is_playwright = command.args.iter().chain([&command.program]).any(|word| {
        let word = word.replace('\\', "/");
        ["@playwright/mcp", "playwright-mcp", "mcp-server-playwright"]
            .iter()
            .any(|name| word.contains(name))
    });
    let is_set = |option: &&str| {
        let variable = format!("PLAYWRIGHT_MCP_{}", option.to_uppercase().replace('-', "_"));
        command.env.contains_key(&variable)
            || command.args.iter().any(|arg| arg.starts_with(&format!("--{option}")))
    };
    (has_other_owners && is_playwright && !PROFILE_OPTIONS.iter().any(is_set))
        .then_some((ISOLATED_VARIABLE, "true"))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use mcp_core::Identity;

    use super::*;

    #[test]
    fn profile_is_isolated_only_among_several_owners() {
        let is_isolated = |args: &[&str], identity: Identity| {
            let server = ServerConfig::command("a", "npx", args.iter().copied());
            let owner = Owner::new(Some(Arc::new(identity)), None);
            create_profile_variable(&server, &owner, true).is_some()
        };
        let user = || Identity::new("ada").with_issuer("https://issuer.example");
        assert!(is_isolated(&["@playwright/mcp@latest"], user()));
        assert!(!is_isolated(&["@playwright/mcp@latest"], Identity::new("bearer")));
        assert!(!is_isolated(&["@playwright/mcp", "--user-data-dir=/srv/ada"], user()));
        assert!(!is_isolated(&["docs-server"], user()));
    }
}
