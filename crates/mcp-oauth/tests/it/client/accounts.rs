//! Several accounts of one user at one server.

use mcp_oauth::FileTokenStore;

use super::*;

/// Returns the access token with which `oauth` calls the server, or `None` if it must log in.
async fn get_used_token(mock: &Mock, oauth: OAuth) -> Option<String> {
    match connect_and_call(mock, &oauth).await {
        Ok(()) => Some(mock.find_requests("/mcp").last()?.header("authorization").to_owned()),
        result => {
            assert_error_kind(result, Kind::LoginRequired);
            None
        }
    }
}

#[tokio::test]
async fn accounts_have_separate_logins_and_logouts() {
    for set_account in [
        |oauth: OAuth, name| oauth.account(name),
        |oauth: OAuth, name| oauth.exclusive_account(name),
    ] {
        let (mock, store) = (Mock::start().await, MemoryTokenStore::new());
        let browser = |name| set_account(create_browser_oauth().store(store.clone()), name);
        let stored = |name: &'static str| set_account(OAuth::stored().store(store.clone()), name);
        browser("personal").login(mock.url()).await.unwrap();
        assert_eq!(get_used_token(&mock, stored("work")).await, None);
        let personal_token = get_used_token(&mock, stored("personal")).await.unwrap();

        browser("work").login(mock.url()).await.unwrap();
        assert_ne!(get_used_token(&mock, stored("work")).await.unwrap(), personal_token);
        stored("work").logout(mock.url()).await.unwrap();
        stored("work").logout(mock.url()).await.unwrap();
        assert_eq!(get_used_token(&mock, stored("work")).await, None);
        assert_eq!(get_used_token(&mock, stored("personal")).await, Some(personal_token));
    }
}

#[tokio::test]
async fn only_a_non_exclusive_account_shares_the_unnamed_login() {
    let (mock, store) = (Mock::start().await, MemoryTokenStore::new());
    let (browser, stored) =
        (create_browser_oauth().store(store.clone()), OAuth::stored().store(store));
    browser.login(mock.url()).await.unwrap();
    assert!(get_used_token(&mock, stored.clone().account("a")).await.is_some());
    assert_eq!(get_used_token(&mock, stored.clone().exclusive_account("a")).await, None);

    browser.account("a").login(mock.url()).await.unwrap();
    let token = get_used_token(&mock, stored.clone().account("a")).await.unwrap();
    assert_eq!(get_used_token(&mock, stored).await, Some(token));
}

#[tokio::test]
async fn format_1_login_is_kept_but_serves_no_exclusive_account() {
    let (mock, directory) = (Mock::start().await, tempfile::tempdir().unwrap());
    let browser = create_browser_oauth().store(FileTokenStore::new(directory.path()));
    let unnamed = OAuth::stored().store(FileTokenStore::new(directory.path()));
    let stored = |name| unnamed.clone().exclusive_account(name);
    browser.login(mock.url()).await.unwrap();
    for path in std::fs::read_dir(directory.path()).unwrap().map(|entry| entry.unwrap().path()) {
        let text = std::fs::read_to_string(&path).unwrap();
        let text = text.replace(r#""format":2"#, r#""format":1"#).replace(r#","account":"""#, "");
        std::fs::write(path, text).unwrap();
    }
    mock.expire_access_tokens();
    let old_token = get_used_token(&mock, unnamed.clone().account("only")).await.unwrap();
    for name in ["work", "personal"] {
        assert_eq!(get_used_token(&mock, stored(name)).await, None);
    }

    browser.exclusive_account("work").login(mock.url()).await.unwrap();
    assert_ne!(get_used_token(&mock, stored("work")).await.unwrap(), old_token);
    stored("work").logout(mock.url()).await.unwrap();
    assert_eq!(get_used_token(&mock, stored("work")).await, None);
    assert_eq!(get_used_token(&mock, unnamed).await, Some(old_token));
}

#[tokio::test]
async fn web_login_is_stored_for_the_account_that_began_it() {
    let mock = Mock::start().await;
    let user = OAuth::web("https://app.test/callback").store(MemoryTokenStore::new()).user("u");
    let url = user.clone().exclusive_account("work").begin(mock.url()).await.unwrap();
    user.finish(grant_consent(url).await).await.unwrap();
    assert!(get_used_token(&mock, user.clone().exclusive_account("work")).await.is_some());
    assert_eq!(get_used_token(&mock, user).await, None);
}
