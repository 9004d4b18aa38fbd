use mcp_client::{Client, ClientErrorKind};
use mcp_core::types::{Skill, SkillFile, SkillFiles};
use mcp_server::Server;
use serde_json::json;

use crate::scripted::ScriptedServer;

const MANIFEST: &str = "\u{feff}---\r\nname: refunds\r\ndescription: >-\r\n  Refund an\r\n  order.\r\nmetadata:\r\n  strict: no\r\n---\r\nAsk first.";
const URI: &str = "skill://refunds/SKILL.md";

fn server_with_manifest(manifest: &'static str) -> ScriptedServer {
    ScriptedServer::new(move |_, params| {
        Ok(json!({"contents": [{"uri": params["uri"], "text": manifest}]}))
    })
}

fn build_entry(files: SkillFiles) -> Skill {
    let frontmatter =
        json!({"description": "Refund an order.", "name": "refunds", "metadata": {"strict": "no"}});
    Skill { uri: URI.into(), frontmatter: frontmatter.into(), files, ..Skill::default() }
}

#[tokio::test]
async fn a_served_skill_is_listed_loaded_and_read() {
    let files = [("SKILL.md", MANIFEST.as_bytes()), ("assets/logo.bin", &[0, 159, 255])];
    let client = Client::connect(Server::new("s", "1").skill(files).unwrap()).await.unwrap();
    let listed = client.list_skills().await.unwrap();
    assert_eq!(listed, [client.get_skill(URI).await.unwrap()]);
    assert_eq!(listed[0].description(), "Refund an order.");
    let skill = client.load_skill(&listed[0]).await.unwrap();
    assert_eq!(skill.instructions(), "Ask first.");
    assert_eq!(skill.read("./assets/logo.bin").await.unwrap(), [0, 159, 255]);
    assert_eq!(client.list_directory("skill://refunds/assets").await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_skill_that_differs_from_its_entry_is_not_loaded() {
    let listed_files =
        |contents: &str| SkillFiles::Listed(vec![SkillFile::new(URI, contents.as_bytes())]);
    let renamed =
        Skill { uri: "skill://other/SKILL.md".into(), ..build_entry(SkillFiles::Dynamic) };
    let mismatched = Skill {
        frontmatter: json!({"name": "refunds"}).into(),
        ..build_entry(listed_files(MANIFEST))
    };
    let client = server_with_manifest(MANIFEST).connect_client().await;
    client.load_skill(&build_entry(listed_files(MANIFEST))).await.unwrap();
    for (entry, expected) in [
        (build_entry(listed_files(&MANIFEST.replace("first", "later"))), "digest"),
        (build_entry(listed_files("short")), "bytes"),
        (build_entry(SkillFiles::Listed(Vec::new())), "does not list"),
        (mismatched, "front matter"),
        (renamed, "skill's name"),
    ] {
        let error = client.load_skill(&entry).await.unwrap_err();
        assert_eq!(error.kind(), ClientErrorKind::Unverified);
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[tokio::test]
async fn unlisted_file_and_path_traversal_are_rejected_without_request() {
    let server = server_with_manifest(MANIFEST);
    let client = server.connect_client().await;
    let listed = build_entry(SkillFiles::Listed(vec![SkillFile::new(URI, MANIFEST.as_bytes())]));
    client.load_skill(&listed).await.unwrap().read("new.md").await.unwrap_err();
    let dynamic = client.load_skill(&build_entry(SkillFiles::Dynamic)).await.unwrap();
    for path in ["../other/SKILL.md", "a/%2E%2e/../b", "..\\b"] {
        assert_eq!(dynamic.read(path).await.unwrap_err().kind(), ClientErrorKind::Unverified);
    }
    assert_eq!(server.requests("resources/read").len(), 2);
    let undeclared = client.list_directory("skill://refunds").await.unwrap_err();
    assert_eq!(undeclared.kind(), ClientErrorKind::Unsupported);
}

#[test]
fn front_matter_with_exponential_alias_expansion_is_rejected() {
    let levels = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}, *a{0}]\n", n - 1));
    let text = format!("---\na0: &a0 [x]\n{}---\n", levels.collect::<String>());
    assert!(Skill::split(&text).is_err());
}
