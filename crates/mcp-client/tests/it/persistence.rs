use mcp_client::{Client, ClientErrorKind, SavedSession, SavedTask};
use mcp_core::{Era, Version};
use serde_json::json;

use crate::scripted::{ScriptedServer, text_result};

const SESSION: &str = include_str!("../saved/session-1.json");
const TASK: &str = include_str!("../saved/task-1.json");

#[tokio::test]
async fn format_1_session_resumes_without_handshake_or_id_reuse() {
    let saved: SavedSession = serde_json::from_str(SESSION).unwrap();
    assert!(!format!("{saved:?}").contains("s1"));
    let server = ScriptedServer::new(|_, _| Ok(text_result("done")));
    let client = server.connect_with(Client::builder().resume(saved)).await;
    client.call_tool("t", ()).await.unwrap();
    assert_eq!(client.version(), Version::V2025_06_18);
    assert_eq!(client.server().instructions.as_deref(), Some("Be brief."));
    assert!(
        server.requests("initialize").is_empty() && server.requests("server/discover").is_empty()
    );
    assert!(json!(server.requests("tools/call")[0].id).as_i64() > Some(1_000_000));
    assert_eq!(serde_json::to_string(&client.detach().await.unwrap()).unwrap(), SESSION.trim());
}

#[tokio::test]
async fn session_is_not_resumed_for_other_server_or_pinned_era() {
    let foreign = SESSION.replace("scripted", "elsewhere");
    for (builder, saved) in
        [(Client::builder(), &*foreign), (Client::builder().era(Era::Modern), SESSION)]
    {
        let saved: SavedSession = serde_json::from_str(saved).unwrap();
        let client =
            ScriptedServer::new(|_, _| Ok(json!({}))).connect_with(builder.resume(saved)).await;
        assert_eq!((client.version(), client.session()), (Version::LATEST, None));
    }
}

#[tokio::test(start_paused = true)]
async fn format_1_task_resumes_only_in_same_era() {
    let saved: SavedTask = serde_json::from_str(TASK).unwrap();
    assert_eq!(serde_json::to_string(&saved).unwrap(), TASK.trim());
    let server = ScriptedServer::new(|_, params| {
        Ok(
            json!({"taskId": params["taskId"], "status": "completed", "result": text_result(params["taskId"].as_str().unwrap())}),
        )
    });
    assert_eq!(
        server.connect_client().await.resume_task(saved.clone()).wait().await.unwrap().text(),
        "t1"
    );
    let legacy = server.connect_with(Client::builder().era(Era::Legacy)).await;
    assert_eq!(
        legacy.resume_task(saved).poll().await.unwrap_err().kind(),
        ClientErrorKind::InvalidRequest
    );
}

#[test]
fn unsupported_format_version_is_rejected() {
    let error = serde_json::from_str::<SavedTask>(&TASK.replace(":1,", ":2,")).unwrap_err();
    assert!(error.to_string().contains("format 2"), "{error}");
}

#[test]
fn format_2_session_keeps_its_cookies_and_hides_them_from_debug() {
    let stored = include_str!("../saved/session-2.json").trim();
    let saved: SavedSession = serde_json::from_str(stored).unwrap();
    assert!(!format!("{saved:?}").contains("route"));
    assert_eq!(serde_json::to_string(&saved).unwrap(), stored);
}
