use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use mcp_core::http_client::{HttpRequest, HttpResponse};
use mcp_core::{BoxFuture, TransportError};
use mcp_oauth::{FileTokenStore, StoreLock, TokenStore};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::*;

/// Builds a command that runs the current test in a child process, with `HELPER_JOB` set to `job`.
pub fn build_helper_command(job: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let test = std::thread::current().name().unwrap().to_owned();
    command.args([&test, "--exact", "--nocapture"]).env("HELPER_JOB", job).kill_on_drop(true);
    command
}

fn list_files(directory: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Returns the path and content of the only login file in `directory`.
pub fn read_stored_login(directory: &Path) -> (PathBuf, Value) {
    let is_login = |name: &str| name.starts_with("login-") && name.ends_with(".json");
    let path = list_files(directory)
        .into_iter()
        .find(|path| is_login(path.file_name().unwrap().to_str().unwrap()))
        .unwrap();
    let login = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    (path, login)
}

#[tokio::test]
async fn kill_during_save_leaves_complete_value_and_releases_lock() {
    let build_value = |iteration: usize| ["a", "b"][iteration % 2].repeat(1 << 20);
    if let Ok(directory) = std::env::var("HELPER_JOB") {
        let store = FileTokenStore::new(directory);
        let _lock = store.lock("key").await.unwrap();
        for iteration in 0..2000 {
            store.save("key", build_value(iteration)).await.unwrap();
            println!("\nsaved");
        }
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    let store = FileTokenStore::new(directory.path());
    // Repeat until a kill interrupts a save, which leaves a temporary file in addition to the value
    // and lock files.
    for iteration in 0..200 {
        let mut helper = build_helper_command(directory.path().to_str().unwrap())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(helper.stdout.take().unwrap()).lines();
        while lines.next_line().await.unwrap().unwrap() != "saved" {}
        std::thread::sleep(std::time::Duration::from_micros(iteration % 10 * 300));
        helper.kill().await.unwrap();

        let _lock = store.lock("key").await.unwrap();
        assert!(
            [build_value(0), build_value(1)].contains(&store.load("key").await.unwrap().unwrap())
        );
        if iteration >= 4 && list_files(directory.path()).len() > 2 {
            store.remove("key").await.unwrap();
            return assert_eq!(list_files(directory.path()), [directory.path().join("key.lock")]);
        }
    }
    panic!("no kill interrupted a save");
}

#[cfg(unix)]
#[tokio::test]
async fn files_have_owner_only_permissions() {
    use std::os::unix::fs::PermissionsExt;
    let (mock, parent) = (Mock::start().await, tempfile::tempdir().unwrap());
    let directory = parent.path().join("tokens");
    connect_and_call(&mock, &create_browser_oauth().store(FileTokenStore::new(&directory)))
        .await
        .unwrap();
    let get_mode = |path: &PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(get_mode(&directory), 0o700);
    assert_eq!(Vec::from_iter(list_files(&directory).iter().map(get_mode)), [0o600; 4]);
    assert!(FileTokenStore::new(&directory).save("../escape", String::new()).await.is_err());
}

#[tokio::test]
async fn corrupt_record_is_replaced_but_newer_format_is_an_error() {
    let (mock, directory) = (Mock::start().await, tempfile::tempdir().unwrap());
    let create_oauth = || create_browser_oauth().store(FileTokenStore::new(directory.path()));
    connect_and_call(&mock, &create_oauth()).await.unwrap();
    let (path, _) = read_stored_login(directory.path());
    std::fs::write(&path, r#"{"format":1,"rec"#).unwrap();
    connect_and_call(&mock, &create_oauth()).await.unwrap();

    std::fs::write(&path, r#"{"format":3,"record":{}}"#).unwrap();
    assert_contains_all(
        &assert_error_kind(connect_and_call(&mock, &create_oauth()).await, Kind::Store),
        &["format 3"],
    );
    assert_eq!(mock.count_logins(), 2);
}

struct FailingSaveStore<S>(S, AtomicBool);

impl<S: TokenStore> TokenStore for FailingSaveStore<S> {
    fn load<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<Option<String>>> {
        self.0.load(key)
    }

    fn save<'a>(&'a self, key: &'a str, build_value: String) -> BoxFuture<'a, io::Result<()>> {
        match self.1.load(Ordering::Relaxed) {
            true => Box::pin(async { Err(io::ErrorKind::StorageFull.into()) }),
            false => self.0.save(key, build_value),
        }
    }

    fn remove<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<()>> {
        self.0.remove(key)
    }

    fn lock<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<StoreLock>> {
        self.0.lock(key)
    }
}

#[tokio::test]
async fn rotated_tokens_stay_in_memory_while_saves_fail() {
    let (mock, store) =
        (Mock::start().await, Arc::new(FailingSaveStore(MemoryTokenStore::new(), false.into())));
    let client =
        connect_client(&mock.url(), &create_browser_oauth().store(store.clone())).await.unwrap();
    for is_full in [true, true, false] {
        store.1.store(is_full, Ordering::Relaxed);
        mock.expire_access_tokens();
        call_tool(&client).await.unwrap();
    }
    connect_and_call(&mock, &OAuth::stored().store(store)).await.unwrap();
    assert_eq!((mock.count_logins(), mock.count_refreshes()), (1, 3));
}

#[tokio::test]
async fn new_session_does_not_refresh_while_saves_fail() {
    let (mock, store) =
        (Mock::start().await, Arc::new(FailingSaveStore(MemoryTokenStore::new(), false.into())));
    create_browser_oauth().store(store.clone()).login(mock.url()).await.unwrap();
    mock.expire_access_tokens();
    store.1.store(true, Ordering::Relaxed);
    assert_error_kind(
        connect_and_call(&mock, &OAuth::stored().store(store.clone())).await,
        Kind::Store,
    );
    assert_eq!(mock.count_refreshes(), 0);
    store.1.store(false, Ordering::Relaxed);
    connect_and_call(&mock, &OAuth::stored().store(store)).await.unwrap();
}

#[tokio::test]
async fn unsaved_tokens_are_saved_when_the_store_recovers() {
    let (mock, directory) = (Mock::start().await, tempfile::tempdir().unwrap());
    let store = Arc::new(FailingSaveStore(FileTokenStore::new(directory.path()), false.into()));
    let client =
        connect_client(&mock.url(), &create_browser_oauth().store(store.clone())).await.unwrap();
    store.1.store(true, Ordering::Relaxed);
    mock.expire_access_tokens();
    call_tool(&client).await.unwrap();
    drop(client);
    store.1.store(false, Ordering::Relaxed);
    let refresh_token = mock.state().refresh_tokens.keys().next().unwrap().clone();
    let has_token =
        |path| std::fs::read_to_string(path).is_ok_and(|text| text.contains(&refresh_token));
    wait_until(|| list_files(directory.path()).into_iter().any(has_token)).await;
    mock.expire_access_tokens();
    connect_and_call(&mock, &OAuth::stored().store(store)).await.unwrap();
}

#[test]
fn unsaved_tokens_are_saved_when_the_runtime_shuts_down() {
    let directory = tempfile::tempdir().unwrap();
    let store = Arc::new(FailingSaveStore(FileTokenStore::new(directory.path()), false.into()));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mock = runtime.block_on(async {
        let mock = Mock::start().await;
        let oauth = create_browser_oauth().store(store.clone());
        let client = connect_client(&mock.url(), &oauth).await.unwrap();
        store.1.store(true, Ordering::Relaxed);
        mock.expire_access_tokens();
        call_tool(&client).await.unwrap();
        mock
    });
    let refresh_token = mock.state().refresh_tokens.keys().next().unwrap().clone();
    let has_token =
        |path| std::fs::read_to_string(path).is_ok_and(|text| text.contains(&refresh_token));
    assert!(!list_files(directory.path()).into_iter().any(has_token));
    store.1.store(false, Ordering::Relaxed);
    drop(runtime);
    assert!(list_files(directory.path()).into_iter().any(has_token));
}

#[tokio::test]
async fn logout_takes_precedence_over_unsaved_tokens() {
    let (mock, store) =
        (Mock::start().await, Arc::new(FailingSaveStore(MemoryTokenStore::new(), false.into())));
    create_browser_oauth().store(store.clone()).login(mock.url()).await.unwrap();
    let client = connect_client(&mock.url(), &OAuth::stored().store(store.clone())).await.unwrap();
    store.1.store(true, Ordering::Relaxed);
    mock.expire_access_tokens();
    call_tool(&client).await.unwrap();
    OAuth::stored().store(store.clone()).logout(mock.url()).await.unwrap();
    store.1.store(false, Ordering::Relaxed);
    mock.expire_access_tokens();
    assert_error_kind(call_tool(&client).await, Kind::LoginRequired);
}

#[tokio::test]
async fn format_2_account_record_is_readable() {
    let (mock, directory) = (Mock::start().await, tempfile::tempdir().unwrap());
    for file in
        list_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/store-format-2"))
    {
        std::fs::copy(&file, directory.path().join(file.file_name().unwrap())).unwrap();
    }
    mock.set_response(mock::RESOURCE_METADATA, 404, "");
    mock.state().refresh_tokens.insert("stored-refresh".into(), String::new());
    let oauth =
        OAuth::stored().store(FileTokenStore::new(directory.path())).exclusive_account("work");
    let http = Http::new(format!("{FIXED_ORIGIN}/mcp"))
        .http_client(FixedOriginClient(mock.origin.clone()));
    call_tool(&Client::connect(http.auth(oauth)).await.unwrap()).await.unwrap();
    assert_eq!(mock.collect_param_values("/token", "scope"), ["notes"]);
}

/// Maps `FIXED_ORIGIN` to the mock's origin, because stored keys and records contain URLs.
#[derive(Clone)]
struct FixedOriginClient(String);

const FIXED_ORIGIN: &str = "http://127.0.0.1:1";

impl HttpClient for FixedOriginClient {
    fn send(
        &self,
        mut request: HttpRequest,
    ) -> BoxFuture<'static, Result<HttpResponse, TransportError>> {
        *request.uri_mut() = format!("{}{}", self.0, request.uri().path()).parse().unwrap();
        HyperClient::new().send(request)
    }
}

#[tokio::test]
async fn format_1_records_are_readable() {
    let (mock, directory) = (Mock::start().await, tempfile::tempdir().unwrap());
    for file in
        list_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/store-format-1"))
    {
        std::fs::copy(&file, directory.path().join(file.file_name().unwrap())).unwrap();
    }
    let metadata = mock.state().metadata.to_string().replace(&mock.origin, FIXED_ORIGIN);
    mock.set_response(mock::SERVER_METADATA, 200, metadata);
    mock.set_response(mock::RESOURCE_METADATA, 404, "");
    let (url, http) = (format!("{FIXED_ORIGIN}/mcp"), FixedOriginClient(mock.origin.clone()));
    let web = OAuth::web("https://app.example/back").store(FileTokenStore::new(directory.path()));
    let web = web.scopes(["notes"]).http_client(http.clone());

    mock.state().refresh_tokens.insert("stored-refresh".into(), String::new());
    mock.state().token_fields = json!({ "token_type": "DPoP" });
    Client::connect(Http::new(&url).http_client(http).auth(web.user("first"))).await.unwrap();
    assert_eq!(mock.collect_param_values("/token", "client_secret"), ["stored-secret"]);
    assert!(!mock.find_requests("/mcp")[0].header("dpop").is_empty());

    mock.set_response("/token", 200, r#"{"access_token":"t"}"#);
    web.user("second").finish("code=c&state=stored-state").await.unwrap();
    assert_eq!(mock.collect_param_values("/token", "code_verifier")[1], "stored-verifier");

    assert_contains_all(
        web.user("third").begin(&url).await.unwrap().as_str(),
        &["client_id=stored-client"],
    );
}
