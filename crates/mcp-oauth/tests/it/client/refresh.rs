use std::path::Path;
use std::process::Stdio;

use futures_util::future::try_join_all;
use mcp_oauth::FileTokenStore;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::store::{build_helper_command, read_stored_login};
use super::*;

fn create_stored_oauth(directory: impl AsRef<Path>) -> OAuth {
    OAuth::stored().store(FileTokenStore::new(directory.as_ref()))
}

async fn start_mock_and_log_in() -> (Mock, tempfile::TempDir) {
    let (mock, directory) = (Mock::start().await, tempfile::tempdir().unwrap());
    create_browser_oauth()
        .store(FileTokenStore::new(directory.path()))
        .login(mock.url())
        .await
        .unwrap();
    (mock, directory)
}

fn edit_tokens(directory: &Path, edit: impl FnOnce(&mut Value)) {
    let (path, mut login) = read_stored_login(directory);
    edit(&mut login["record"]["tokens"]);
    std::fs::write(path, login.to_string()).unwrap();
}

/// Subtracts `seconds` from the stored token's timestamps, to simulate elapsed time.
fn backdate_tokens(directory: &Path, seconds: u64) {
    edit_tokens(directory, |tokens| {
        for time in ["expires_at", "renew_at"] {
            tokens[time] = json!(tokens[time].as_u64().unwrap() - seconds);
        }
    });
}

#[tokio::test]
async fn concurrent_tasks_and_processes_use_refresh_token_once() {
    if let Ok(job) = std::env::var("HELPER_JOB") {
        let (url, directory) = job.split_once(' ').unwrap();
        let (url, oauth) = (url.to_owned(), create_stored_oauth(directory));
        let spawn_call = |_| {
            let (url, oauth) = (url.clone(), oauth.clone());
            tokio::spawn(async move {
                call_tool(&connect_client(&url, &oauth).await.unwrap()).await.unwrap()
            })
        };
        let tasks = Vec::from_iter((0..8).map(spawn_call));
        println!("\nstarted");
        try_join_all(tasks).await.unwrap();
        return;
    }
    // The client detects the expiry either from `expires_at` or from a 401.
    for is_expiry_known in [true, false] {
        let (mock, directory) = start_mock_and_log_in().await;
        mock.expire_access_tokens();
        backdate_tokens(directory.path(), if is_expiry_known { 4000 } else { 0 });

        // Delay the refresh response until both processes have started their tasks.
        let gate = mock.state().token_gate.clone();
        let guard = gate.lock().await;
        let mut helpers = Vec::new();
        for _ in 0..2 {
            let job = format!("{} {}", mock.url(), directory.path().display());
            let mut helper = build_helper_command(&job).stdout(Stdio::piped()).spawn().unwrap();
            let mut lines = BufReader::new(helper.stdout.take().unwrap()).lines();
            while lines.next_line().await.unwrap().unwrap() != "started" {}
            helpers.push((helper, lines));
        }
        wait_until(|| mock.count_refreshes() > 0).await;
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        drop(guard);

        for (mut helper, _stdout) in helpers {
            assert!(helper.wait().await.unwrap().success());
        }
        assert_eq!((mock.count_logins(), mock.count_refreshes()), (1, 1));
        assert_eq!(
            mock.find_requests("/mcp")
                .iter()
                .filter(|request| request.json["method"] == "tools/call")
                .count(),
            16
        );
    }
}

#[tokio::test]
async fn token_is_renewed_before_expiry_without_discovery() {
    let (mock, directory) = start_mock_and_log_in().await;
    let old_token = read_stored_login(directory.path()).1["record"]["tokens"]["access"]
        .as_str()
        .unwrap()
        .to_owned();
    let discovery_count = mock.find_requests("/.well-known").len();
    backdate_tokens(directory.path(), 3550);
    connect_and_call(&mock, &create_stored_oauth(&directory)).await.unwrap();
    assert_eq!(
        (mock.count_refreshes(), mock.find_requests("/.well-known").len()),
        (1, discovery_count)
    );
    assert!(
        mock.find_requests("/mcp")
            .iter()
            .all(|request| !request.header("authorization").ends_with(&old_token))
    );
}

#[tokio::test]
async fn non_rotating_refresh_token_persists_across_restarts() {
    let (mock, directory) = start_mock_and_log_in().await;
    mock.state().token_fields =
        json!({ "refresh_token": null, "token_type": null, "expires_in": 60 });
    for seconds in [4000, 120] {
        backdate_tokens(directory.path(), seconds);
        mock.expire_access_tokens();
        connect_and_call(
            &mock,
            &create_browser_oauth().store(FileTokenStore::new(directory.path())),
        )
        .await
        .unwrap();
    }
    assert_eq!((mock.count_logins(), mock.count_refreshes()), (1, 2));
}

#[tokio::test]
async fn provider_outage_does_not_require_new_login() {
    let (mock, directory) = start_mock_and_log_in().await;
    backdate_tokens(directory.path(), 3550);
    mock.set_response("/token", 503, "");
    let client = connect_client(
        &mock.url(),
        &create_browser_oauth().store(FileTokenStore::new(directory.path())),
    )
    .await
    .unwrap();
    call_tool(&client).await.unwrap();

    mock.expire_access_tokens();
    assert_error_kind(call_tool(&client).await, Kind::Unavailable);
    mock.remove_route("/token");
    call_tool(&client).await.unwrap();
    assert_eq!(mock.count_logins(), 1);
}

#[tokio::test]
async fn invalid_refresh_token_is_sent_once_then_login_is_required() {
    let (mock, directory) = start_mock_and_log_in().await;
    mock.expire_access_tokens();
    mock.state().refresh_tokens.clear();
    for _ in 0..2 {
        assert_error_kind(
            connect_and_call(&mock, &create_stored_oauth(&directory)).await,
            Kind::LoginRequired,
        );
    }
    connect_and_call(&mock, &create_browser_oauth().store(FileTokenStore::new(directory.path())))
        .await
        .unwrap();
    assert_eq!((mock.count_logins(), mock.count_refreshes()), (2, 1));
}

#[tokio::test]
async fn rejected_refresh_keeps_concurrently_stored_tokens() {
    let (mock, directory) = start_mock_and_log_in().await;
    mock.expire_access_tokens();
    mock.state().access_tokens.insert("concurrent-token".into(), String::new());
    let path = directory.path().to_owned();
    mock.set_route("/token", move |_| {
        edit_tokens(&path, |tokens| {
            (tokens["access"], tokens["refresh"]) = (json!("concurrent-token"), json!("r2"))
        });
        Some(MockResponse::error("invalid_grant"))
    });
    connect_and_call(&mock, &create_stored_oauth(&directory)).await.unwrap();
    assert_eq!(read_stored_login(directory.path()).1["record"]["tokens"]["refresh"], "r2");
}

#[tokio::test]
async fn cancelling_call_during_refresh_keeps_new_token() {
    let (mock, directory) = start_mock_and_log_in().await;
    let client = connect_client(&mock.url(), &create_stored_oauth(&directory)).await.unwrap();
    mock.expire_access_tokens();
    let gate = mock.state().token_gate.clone();
    let guard = gate.lock().await;
    tokio::select! {
        result = call_tool(&client) => panic!("{result:?}"),
        () = wait_until(|| mock.count_refreshes() == 1) => drop(guard),
    }
    call_tool(&client).await.unwrap();
    assert_eq!(mock.count_refreshes(), 1);
}

#[tokio::test]
async fn client_deleted_by_provider_is_registered_again() {
    let mock = Mock::start().await;
    let client = connect_client(&mock.url(), &create_browser_oauth()).await.unwrap();
    let deleted_client_id = mock.collect_param_values("/authorize", "client_id").remove(0);
    mock.set_route("/token", move |request| {
        (request.param("client_id") == deleted_client_id)
            .then(|| MockResponse::error("invalid_client"))
    });
    mock.expire_access_tokens();
    call_tool(&client).await.unwrap();
    assert_eq!(mock.find_requests("/register").len(), 2);
}

#[tokio::test]
async fn server_that_rejects_every_token_triggers_one_login() {
    let (mock, oauth) = (Mock::start().await, create_browser_oauth());
    mock.set_route("/mcp", |_| {
        Some(MockResponse::challenge(
            401,
            r#"Bearer error="invalid_token", error_description="bad aud""#,
        ))
    });
    for _ in 0..3 {
        assert_contains_all(
            &assert_error_kind(connect_and_call(&mock, &oauth).await, Kind::Rejected),
            &["bad aud"],
        );
    }
    assert_eq!(mock.count_logins(), 1);
}

#[tokio::test]
async fn non_interactive_flows_renew_by_repeating_the_grant() {
    let (mock, directory) = (Mock::start().await, tempfile::tempdir().unwrap());
    let path = directory.path().join("jwt");
    std::fs::write(&path, "first\n").unwrap();
    let client = connect_client(&mock.url(), &OAuth::workload_identity_file(&mock.origin, &path))
        .await
        .unwrap();
    std::fs::write(&path, "second").unwrap();
    mock.expire_access_tokens();
    try_join_all((0..8).map(|_| call_tool(&client))).await.unwrap();
    assert_eq!(mock.collect_param_values("/token", "assertion"), ["first", "second"]);
}
